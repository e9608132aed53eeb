//! The side of a shard that owns keys: runs batches against the store and words their replies.

use bytes::BytesMut;

use super::batch::{Answer, Batch, Run, State};
use super::calls::Calls;
use super::hotkeys::HotKeys;
use super::prefixes::Prefixes;
use super::window::returns_value;
use super::{Host, Settings, direct};
use crate::op::{Clock, KeyHash, Outcome, Postponed, Request};
use crate::protocol::{Call, Style};
use crate::store::Store;

/// Buckets and then items are fetched into the CPU's cache for this many calls at a time. A
/// prefetch that misses the TLB holds up what follows it, so they overlap only in a tight loop.
const PREFETCH_GROUP: usize = 32;

pub struct Owner {
    pub store: Store,
    pub hot_keys: HotKeys,
    pub prefixes: Prefixes,
    pub requests: u64,
    pub meta_requests: u64,
    /// Scratch space for what stands around a value that is sent directly.
    frame: BytesMut,
}

/// Where one reply goes.
struct Target<'a> {
    out: &'a mut BytesMut,
    /// The longest value that it can take.
    room_bytes: usize,
    /// The run, if this is its first reply.
    first_of: Option<&'a mut Run>,
}

impl Owner {
    pub fn new(store: Store, settings: &Settings) -> Self {
        let prefixes = Prefixes::new(settings.detail, settings.prefix_delimiter);
        Self {
            store,
            hot_keys: HotKeys::new(),
            prefixes,
            requests: 0,
            meta_requests: 0,
            frame: BytesMut::new(),
        }
    }

    pub fn run(&mut self, batch: &mut Batch, clock: Clock, host: &dyn Host) {
        let Batch { calls, runs, answers, replies, reply_limit_bytes, .. } = batch;
        self.hot_keys.age(clock.now);
        for run in runs {
            let (first, start) = (answers.len(), replies.len());
            let allowed_end = (start + run.allowed_bytes as usize).min(*reply_limit_bytes);
            let end = allowed_end.max(start + run.assured_bytes as usize);
            let mut state = State::Done;
            for index in first..run.end as usize {
                if index % PREFETCH_GROUP == 0 {
                    self.prefetch(calls, index);
                }
                let room_bytes = end.saturating_sub(replies.len());
                let target =
                    Target { out: replies, room_bytes, first_of: (index == first).then_some(run) };
                state = if state != State::Done {
                    // Running on would let a set overtake a get of the same key.
                    State::Postponed { need: 0 }
                } else if let Some((hash, call)) = calls.get_read(index) {
                    self.call(hash, &call, target, clock, host)
                } else {
                    self.call_any(calls, index, target, clock, host)
                };
                answers.push(Answer { end: replies.len() as u32, state });
            }
        }
    }

    /// Fetches the items of the group that starts at `index`, and the buckets of the next.
    #[inline(never)]
    fn prefetch(&self, calls: &Calls, index: usize) {
        let buckets = |index| {
            calls.hashes(index, PREFETCH_GROUP).for_each(|hash| self.store.prefetch_bucket(hash))
        };
        if index == 0 {
            buckets(0);
        }
        calls.hashes(index, PREFETCH_GROUP).for_each(|hash| self.store.prefetch_item(hash));
        buckets(index + PREFETCH_GROUP);
    }

    /// Runs any call, also a get that brings a buffer of its own for its reply.
    #[inline(never)]
    fn call_any(
        &mut self,
        calls: &mut Calls,
        index: usize,
        target: Target,
        clock: Clock,
        host: &dyn Host,
    ) -> State {
        let brings_room = calls.bulk(index).is_some() && returns_value(&calls.get(index).1.op);
        let mut room = brings_room.then(|| calls.take_bulk(index)).flatten();
        let target = match &mut room {
            Some(room) => Target {
                room_bytes: room.size() - Call::REPLY_OVERHEAD_BYTES,
                out: &mut room.bytes,
                ..target
            },
            None => target,
        };
        let (hash, call) = calls.get(index);
        let state = self.call(hash, &call, target, clock, host);
        if brings_room && let Some(place) = calls.bulk(index) {
            *place = room;
        }
        state
    }

    #[inline(always)]
    fn call(
        &mut self,
        hash: KeyHash,
        call: &Call,
        target: Target,
        clock: Clock,
        host: &dyn Host,
    ) -> State {
        let Target { out, room_bytes, first_of } = target;
        let request = Request { key: call.key, hash, op: &call.op, value: call.value };
        let outcome = self.store.execute(request, room_bytes, clock.now);
        let (before, mut sent_bytes) = (out.len(), 0);
        match (&outcome, first_of) {
            (&Outcome::Postponed(Postponed::NeedsRoom(need)), _) => {
                return State::Postponed { need };
            }
            (Outcome::Postponed(Postponed::Evicting), _) => return State::Postponed { need: 0 },
            (
                &Outcome::Found(item, Some(value)),
                Some(run @ &mut Run { socket: Some(socket), .. }),
            ) if item.len >= direct::SHORTEST_VALUE_BYTES => {
                self.frame.clear();
                let gap = call.frame(item, clock, &mut self.frame);
                sent_bytes = direct::send(host, socket, self.frame.split_at(gap), &value, out);
                run.sent_bytes = sent_bytes as u32;
            }
            _ => call.answer(&outcome, clock, out),
        }
        self.requests += 1;
        self.meta_requests += u64::from(matches!(call.style, Style::Meta(_)));
        self.hot_keys.observe(hash, call.key, call.value.len() + out.len() - before + sent_bytes);
        self.prefixes.observe(call.key, &call.op, matches!(outcome, Outcome::Found(..)));
        State::Done
    }
}
