//! A window's replies on their way to the socket.

use super::calls::{Calls, Entry};
use crate::op::ShardId;
use crate::protocol::{Reply, Writer};
use crate::shard::budget::{Budget, Buffer};
use crate::store::PinId;

/// A longer value is streamed. A shorter one is cheaper to copy than to send by itself.
pub const LARGE_VALUE_BYTES: usize = 32 << 10;

/// What a streamed value counts as where the length of replies limits a window or a step.
const STREAM_WEIGHT_BYTES: usize = 4 << 10;

/// The space to plan for a reply of this length.
#[inline(always)]
pub(super) fn planned_bytes(reply_bytes: usize) -> usize {
    if reply_bytes > LARGE_VALUE_BYTES { STREAM_WEIGHT_BYTES } else { reply_bytes }
}

/// The rest of a reply, which lies pinned in the store of its `owner`.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub owner: ShardId,
    pub pin: PinId,
    pub left_bytes: usize,
    /// What the owner was last told of the client.
    pub(super) is_stalled: bool,
    /// The owner has taken the memory back, so the reply can never be finished.
    pub is_revoked: bool,
    /// The window goes home once the stream is complete.
    pub ends_trip: bool,
}

/// What a connection's home tells the owner of its pin, while the window is at home.
#[derive(Clone, Copy, Debug)]
pub enum PinNote {
    /// The client has stalled, or reads again.
    Stalled(PinId, bool),
    Closed(PinId),
}

/// The replies so far, in request order.
#[derive(Debug, Default)]
pub struct Replies {
    pub(super) output: Buffer,
    /// The first call that has no reply.
    pub(super) next: usize,
    /// If the reply to that call did not fit the output, the length of its value.
    pub(super) wanted_bytes: Option<usize>,
    /// Set if that call has run, and its reply is still incomplete.
    pub stream: Option<Stream>,
    /// The calls before this one take no part in a parallel step.
    pub(super) in_order_until: usize,
    /// The length of all replies, with those that have left the output.
    pub(super) total_bytes: usize,
    /// What other cores have written to the socket since it was last at home.
    pub(super) sent_bytes: usize,
    /// The length of the longest reply, and its call.
    pub(super) longest: (usize, usize),
}

impl Replies {
    #[inline]
    pub fn next(&self) -> usize {
        self.next
    }

    /// Where the next reply goes.
    #[inline]
    pub fn space(&mut self) -> &mut [u8] {
        self.output.spare_mut()
    }

    #[inline]
    pub fn unsent(&self) -> &[u8] {
        self.output.pending()
    }

    /// Whether every reply so far has reached the socket.
    #[inline]
    pub fn are_all_sent(&self) -> bool {
        self.output.pending().is_empty()
    }

    /// Adds the next reply, which lies at the front of [`Self::space`].
    #[inline]
    pub fn push(&mut self, len: usize) {
        self.output.extend(len);
        self.total_bytes += len;
        if len > self.longest.0 {
            self.longest = (len, self.next);
        }
        self.next += 1;
    }

    /// Adds the next replies, for as long as `answer` writes one and gives its length.
    #[inline(always)]
    pub fn push_while(
        &mut self,
        calls: &Calls,
        mut answer: impl FnMut(&Entry, &mut [u8]) -> Option<usize>,
    ) {
        let (mut space, mut total_bytes) = (self.output.spare_mut(), 0);
        for entry in &calls.entries[self.next..] {
            let Some(len) = answer(entry, space) else { break };
            (space, total_bytes) = (&mut space[len..], total_bytes + len);
            if len > self.longest.0 {
                self.longest = (len, self.next);
            }
            self.next += 1;
        }
        self.output.extend(total_bytes);
        self.total_bytes += total_bytes;
    }

    /// Adds a source's `replies` to the next `calls` calls. The output may have to grow, so the
    /// window must be at home.
    pub fn push_passed(&mut self, calls: usize, replies: &[u8], budget: &mut Budget) {
        budget.append(&mut self.output, replies);
        (self.next, self.total_bytes) = (self.next + calls, self.total_bytes + replies.len());
    }

    /// Begins the next reply with `len` bytes at the front of [`Self::space`]. Its other
    /// `left_bytes` are pinned.
    pub fn begin_stream(&mut self, len: usize, (owner, pin): (ShardId, PinId), left_bytes: usize) {
        self.output.extend(len);
        self.total_bytes += len + left_bytes;
        self.longest = self.longest.max((len + left_bytes, self.next));
        self.stream = Some(Stream {
            owner,
            pin,
            left_bytes,
            is_stalled: false,
            is_revoked: false,
            ends_trip: false,
        });
        // The next value is likely to be large too, and a parallel step would be in vain.
        self.in_order_until = self.in_order_until.max(self.next + 2);
    }

    /// Adds a piece of the stream, which lies at the front of [`Self::space`].
    pub fn extend(&mut self, len: usize) {
        self.output.extend(len);
    }

    /// Notes a send that began with [`Self::unsent`]. Returns how far it went beyond that.
    #[inline]
    pub fn note_sent(&mut self, len: usize) -> usize {
        let of_output = len.min(self.unsent().len());
        self.output.advance(of_output);
        self.sent_bytes += len;
        len - of_output
    }

    /// Notes that the next reply does not fit, with a value of this length.
    pub fn set_full(&mut self, value_bytes: usize) {
        self.wanted_bytes = Some(value_bytes);
    }

    /// Adds a reply that needs no store, if it fits.
    pub fn push_known(&mut self, reply: Reply) -> bool {
        let fits = self.space().len() >= Reply::LONGEST_BYTES;
        if fits {
            let mut writer = Writer::new(self.space());
            reply.write(&mut writer);
            let len = writer.written_bytes();
            self.push(len);
        } else {
            self.set_full(0);
        }
        fits
    }
}
