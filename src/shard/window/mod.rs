//! The commands that a connection runs before it sends their replies, on their way through the shards.
//!
//! A window is parsed once, on its connection's core, which is its *home*. It then travels from
//! owner to owner in *steps*, and whoever finishes a step starts the next. That there is one step
//! at a time is what makes commands take effect in the order sent. It comes home when every call
//! has its reply, or when its output is full.

mod calls;
mod direct_set;
mod job;
mod reader;
mod replies;
mod router;
mod share;

use std::io::IoSlice;
use std::sync::atomic::{self, AtomicBool};

pub use self::calls::{Calls, Effect, Entry};
pub use self::direct_set::MOST_DIRECT_BYTES;
pub use self::job::{Job, Part, Round};
pub use self::reader::{Extent, Limits, Reader, ReaderHost, WindowEnd};
pub use self::replies::{LARGE_VALUE_BYTES, PinNote, Replies, Stream};
pub use self::router::{Next, Router};

use self::share::Whole;
use crate::op::{Clock, ShardId, Time};
use crate::protocol::{Command, Context, Parsed, Parser};
use crate::shard::budget::Buffer;
use crate::shard::host::Network;
use crate::shard::ids::{ConnId, SocketId};
use crate::shard::observe::Largest;

/// What a reply is expected to take beside its value, when a buffer is chosen for it.
const USUAL_OVERHEAD_BYTES: usize = 128;

/// What the owners of its keys must know of a window's connection.
#[derive(Clone, Copy, Debug, Default)]
pub struct Caller {
    pub home: ShardId,
    pub conn: ConnId,
    pub socket: SocketId,
    /// Whether any core may write to the socket, as none may under TLS.
    pub may_send: bool,
    /// Whether the connection has nothing to do behind this window.
    pub is_caught_up: bool,
    /// Whether the client has stopped reading, so that no value need be copied for it.
    pub is_deaf: bool,
}

/// What all the cores of a parallel step can see.
#[derive(Debug, Default)]
pub struct Body {
    calls: Calls,
    /// The connection's parser as it was before the first call, for [`Window::rewind`].
    parser: Option<Parser>,
    caller: Caller,
    /// The latest time that any core on its way has read from the clock.
    clock: Clock,
    /// Whether an owner has refused the intents of the current run.
    has_conflict: AtomicBool,
    replies: Replies,
    /// The parallel step that is under way or has yet to be merged, and the call behind it.
    step: Option<(Round, usize)>,
    extent: Extent,
    /// The guess at the length of a reply with a value.
    reply_hint_bytes: usize,
    /// When its replies were handed to the socket on another core.
    acked_at: Option<Time>,
}

impl Body {
    #[inline]
    pub fn calls(&self) -> &Calls {
        &self.calls
    }

    #[inline]
    pub fn caller(&self) -> &Caller {
        &self.caller
    }

    #[inline]
    pub fn clock(&self) -> Clock {
        self.clock
    }

    /// Whether it has a write among other calls, which as a rule takes more than one step.
    #[inline]
    pub fn has_several_steps(&self) -> bool {
        let Extent { reads, writes, gets_that_may_write, .. } = self.extent;
        let as_reads = || if self.calls.expects_reads() { gets_that_may_write } else { 0 };
        writes > 0 && reads + writes > 1 && writes > as_reads()
    }

    pub fn note_conflict(&self) {
        self.has_conflict.store(true, atomic::Ordering::Relaxed);
    }
}

/// A window in the hands of one core. The scratch buffer takes the replies of parallel steps.
pub struct Window(Whole<Body, Buffer>);

/// What a window has held of its core's budget, given back when it comes home.
pub struct Return {
    pub output: Buffer,
    pub scratch: Buffer,
    pub sent_bytes: usize,
    pub acked_at: Option<Time>,
}

impl Default for Window {
    fn default() -> Self {
        Self(Whole::new(Body::default(), Buffer::default()))
    }
}

impl Window {
    /// Takes the commands at the front of `input`. The window must be new or closed.
    #[inline]
    pub fn open(
        &mut self,
        input: Buffer,
        reader: &mut Reader,
        client: &mut impl ReaderHost,
        limits: Limits,
    ) -> (Extent, WindowEnd) {
        let body = &mut *self.0;
        body.parser = Some(*client.parser());
        let (extent, end) = reader.read(input, &mut body.calls, client, limits);
        (body.extent, body.reply_hint_bytes) = (extent, limits.reply_bytes);
        body.replies.in_order_until = usize::from(limits.reply_bytes > LARGE_VALUE_BYTES);
        (extent, end)
    }

    /// Gives back the input, past the commands that were taken from it.
    #[inline]
    pub fn close(&mut self) -> Buffer {
        let Body { calls, replies, extent, .. } = &mut *self.0;
        calls.clear();
        *replies = Replies::default();
        calls.input.advance(extent.input_bytes);
        std::mem::take(&mut calls.input)
    }

    /// Has [`Self::close`] leave the calls that have no reply in the input. Returns a parser that
    /// stands before the first of them, which it finds by parsing the others again.
    #[cold]
    pub fn rewind(&mut self, context: &mut Context) -> Parser {
        let Body { calls, parser, replies, extent, .. } = &mut *self.0;
        let (mut parser, mut answered) = (parser.expect("the window is open"), replies.next);
        calls.restore_input();
        (extent.input_bytes, calls.missing_bytes) = (0, 0);
        while answered > 0
            && let input = &calls.input.pending()[extent.input_bytes..]
            && let Parsed::Took(len, command) = parser.next(input, context)
        {
            extent.input_bytes += len;
            answered -= usize::from(command != Command::Nothing);
        }
        parser
    }

    /// Makes it ready to leave home, for the first time or once more.
    #[inline]
    pub fn depart(&mut self, caller: Caller, clock: Clock, output: Buffer, scratch: Buffer) {
        let (body, place) = self.0.with_scratch();
        (body.caller, body.clock, *place) = (caller, clock, scratch);
        (body.replies.output, body.replies.wanted_bytes) = (output, None);
    }

    /// For a handover: makes a window with a stream come home as soon as that value is copied. It
    /// runs no further call, and writes nothing to the socket.
    #[cold]
    pub fn confine_to_stream(&mut self) {
        let Body { caller, replies, .. } = &mut *self.0;
        if let Some(stream) = &mut replies.stream {
            (stream.ends_trip, caller.may_send) = (true, false);
        }
    }

    /// Ends a trip.
    #[inline]
    pub fn arrive(&mut self) -> Return {
        self.merge();
        let (Body { replies, acked_at, .. }, scratch) = self.0.with_scratch();
        Return {
            output: std::mem::take(&mut replies.output),
            scratch: std::mem::take(scratch),
            sent_bytes: std::mem::take(&mut replies.sent_bytes),
            acked_at: acked_at.take(),
        }
    }

    #[inline]
    pub fn body(&self) -> &Body {
        &self.0
    }

    /// For the owner of the next call, which runs it and those of its own that follow.
    #[inline]
    pub fn parts(&mut self) -> (&Calls, &Caller, &mut Replies) {
        let Body { calls, caller, replies, .. } = &mut *self.0;
        (calls, caller, replies)
    }

    /// The calls that have no reply yet.
    pub fn unanswered(&self) -> &[Entry] {
        &self.0.calls.entries[self.0.replies.next..]
    }

    /// Whether every call has its reply.
    #[inline]
    pub fn is_done(&self) -> bool {
        self.calls_left() == 0
    }

    /// Whether any of its gets changed an item. `None` if it has no gets that may.
    #[inline]
    pub fn have_gets_written(&self) -> Option<bool> {
        (self.0.extent.gets_that_may_write > 0).then(|| self.0.calls.has_written())
    }

    /// The length of the value that did not fit the last output, or 0.
    #[inline]
    pub fn wanted_bytes(&self) -> usize {
        self.0.replies.wanted_bytes.unwrap_or(0)
    }

    /// What the remaining replies are likely to come to.
    #[inline]
    pub fn expected_bytes(&self) -> usize {
        let values = self.calls_left().min(self.0.extent.values as usize);
        // A stream passes through the output only if its owner cannot write to the socket.
        let stream = self.stream().filter(|_| !self.0.caller.may_send);
        let streamed_bytes = stream.map_or(0, |stream| stream.left_bytes);
        values * self.value_reply_bytes()
            + self.calls_left() * USUAL_OVERHEAD_BYTES
            + streamed_bytes
    }

    /// The length of a reply with a value, by the connection's past and by the replies so far.
    #[inline]
    pub fn value_reply_bytes(&self) -> usize {
        let Body { replies, reply_hint_bytes, .. } = &*self.0;
        let mean_bytes = (replies.total_bytes as u32).checked_div(replies.next as u32).unwrap_or(0);
        (mean_bytes as usize).max(*reply_hint_bytes)
    }

    /// The mean length of its replies with values, once it is done.
    #[inline]
    pub fn mean_reply_bytes(&self) -> Option<u32> {
        (self.0.replies.total_bytes as u32).checked_div(self.0.extent.values)
    }

    /// The large value of which its client has only a part so far.
    #[inline]
    pub fn stream(&self) -> Option<Stream> {
        self.0.replies.stream
    }

    /// Records whether the client of its stream has stalled. If that is news, it returns the note
    /// for the value's owner.
    pub fn set_stalled(&mut self, is_stalled: bool) -> Option<(ShardId, PinNote)> {
        let stream = self.0.replies.stream.as_mut()?;
        let is_news = std::mem::replace(&mut stream.is_stalled, is_stalled) != is_stalled;
        is_news.then_some((stream.owner, PinNote::Stalled(stream.pin, is_stalled)))
    }

    /// Whether a parallel step is possible, for which it needs a scratch buffer.
    #[inline]
    pub fn may_split(&self) -> bool {
        self.calls_left() > 1 && self.0.extent.foreign > 0
    }

    /// The call with the most bytes in its value or its reply.
    #[cold]
    pub fn largest(&self) -> Option<Largest> {
        let Body { calls, replies: Replies { longest, .. }, extent, .. } = &*self.0;
        // Only a write brings a value.
        let candidates = if extent.writes > 0 { &calls.entries[..] } else { &[] };
        let brought = candidates.iter().map(|entry| (entry.value_bytes(), entry));
        let returned = calls.entries.get(longest.1).map(|entry| (longest.0, entry));
        let keyed = brought.chain(returned).filter(|(_, entry)| entry.effect != Effect::Answered);
        let (bytes, entry) = keyed.max_by_key(|&(bytes, _)| bytes)?;
        Some(Largest::new(calls.key(entry), bytes, entry.is_read()))
    }

    /// The memory that it takes beside its buffers.
    #[inline]
    pub fn footprint_bytes(&self) -> usize {
        size_of::<Body>() + self.0.calls.footprint_bytes()
    }

    /// Whether all its replies have reached the client, so that nobody waits for its return.
    #[inline]
    pub fn is_ack(&self) -> bool {
        self.0.acked_at.is_some()
    }

    /// Tries to send a finished window's replies from this core. It then goes home as an *ack*, for
    /// which its home need not wake. Only a core with `time_to_spare` makes such a send.
    #[inline]
    pub fn try_to_ack(&mut self, network: &dyn Network, time_to_spare: bool) {
        let Body { caller, step, replies, .. } = &*self.0;
        let is_silent = step.is_none() && replies.are_all_sent();
        if !(caller.may_send && caller.is_caught_up && (time_to_spare || is_silent)) {
            return;
        }
        self.merge();
        if !self.is_done() {
            return;
        }
        let (Body { caller, replies, acked_at, .. }, now) = (&mut *self.0, network.now());
        if !replies.are_all_sent() {
            let sent = network.send_now(caller.socket, &[IoSlice::new(replies.unsent())], false);
            replies.note_sent(sent);
        }
        *acked_at = replies.are_all_sent().then_some(now);
    }

    #[inline]
    fn calls_left(&self) -> usize {
        self.0.calls.entries.len() - self.0.replies.next
    }

    /// Copies the replies of a parallel step to the output, in request order.
    #[inline]
    fn merge(&mut self) {
        if let Some((_, end)) = self.0.step.take() {
            self.merge_until(end);
        }
    }

    /// Stops at the first call that has not run, which then runs by itself. The reads behind it run
    /// again, since it may turn out to be a write.
    fn merge_until(&mut self, end: usize) {
        let (Body { calls, replies, .. }, scratch) = self.0.with_scratch();
        while replies.next < end {
            let entry = &calls.entries[replies.next];
            if entry.effect == Effect::Answered {
                match replies.push_known(calls.reply(entry)) {
                    true => continue,
                    false => break,
                }
            }
            match calls.entries[replies.next].slot.take() {
                Ok(reply) => {
                    let reply = &scratch.whole()[reply];
                    replies.space()[..reply.len()].copy_from_slice(reply);
                    replies.push(reply.len());
                }
                Err(value_bytes) => {
                    if (replies.space().len()..=LARGE_VALUE_BYTES).contains(&(value_bytes as usize))
                    {
                        replies.set_full(value_bytes as usize);
                    }
                    replies.in_order_until = replies.next + 1;
                    break;
                }
            }
        }
        for entry in &mut calls.entries[replies.next..end] {
            entry.is_repeat |= entry.slot.take().is_ok();
        }
    }
}
