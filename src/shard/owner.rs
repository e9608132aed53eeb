//! The side of a shard that owns keys: runs batches against the store and words their replies.

use bytes::BytesMut;

use super::Settings;
use super::batch::{Answer, Batch, State};
use super::calls::Calls;
use super::hotkeys::HotKeys;
use super::prefixes::Prefixes;
use super::window::returns_value;
use crate::op::{Clock, Outcome, Postponed, Request};
use crate::protocol::{Call, Style};
use crate::store::Store;

/// How many calls ahead an item is fetched into the CPU's cache. Its bucket is fetched twice as
/// far ahead, since the item can be found only through it.
const PREFETCH_DISTANCE: usize = 8;

pub struct Owner {
    pub store: Store,
    pub hot_keys: HotKeys,
    pub prefixes: Prefixes,
    pub requests: u64,
    pub meta_requests: u64,
}

impl Owner {
    pub fn new(store: Store, settings: &Settings) -> Self {
        let prefixes = Prefixes::new(settings.detail, settings.prefix_delimiter);
        Self { store, hot_keys: HotKeys::new(), prefixes, requests: 0, meta_requests: 0 }
    }

    pub fn run(&mut self, batch: &mut Batch, clock: Clock) {
        let Batch { calls, runs, answers, replies, reply_limit_bytes, .. } = batch;
        self.hot_keys.age(clock.now);
        (0..2 * PREFETCH_DISTANCE)
            .map_while(|index| calls.hash(index))
            .for_each(|hash| self.store.prefetch_bucket(hash));
        (0..PREFETCH_DISTANCE)
            .map_while(|index| calls.hash(index))
            .for_each(|hash| self.store.prefetch_item(hash));

        for run in runs.iter() {
            let start = replies.len();
            let allowed_end = (start + run.allowed_bytes as usize).min(*reply_limit_bytes);
            let end = allowed_end.max(start + run.assured_bytes as usize);
            let mut state = State::Done;
            for index in answers.len()..run.end as usize {
                self.prefetch_ahead(calls, index);
                state = match state {
                    State::Done if calls.bulk(index).is_some() => {
                        self.call_with_bulk(calls, index, replies, clock)
                    }
                    State::Done => {
                        self.call(calls, index, end.saturating_sub(replies.len()), replies, clock)
                    }
                    // Running on would let a set overtake a get of the same key.
                    State::Postponed { .. } => State::Postponed { need: 0 },
                };
                answers.push(Answer { end: replies.len() as u32, state });
            }
        }
    }

    #[inline]
    fn prefetch_ahead(&self, calls: &Calls, index: usize) {
        if let Some(hash) = calls.hash(index + 2 * PREFETCH_DISTANCE) {
            self.store.prefetch_bucket(hash);
        }
        if let Some(hash) = calls.hash(index + PREFETCH_DISTANCE) {
            self.store.prefetch_item(hash);
        }
    }

    /// Runs a put that brings its value in a buffer, or a get that brings one for its reply.
    #[cold]
    fn call_with_bulk(
        &mut self,
        calls: &mut Calls,
        index: usize,
        replies: &mut BytesMut,
        clock: Clock,
    ) -> State {
        let is_get = returns_value(&calls.get(index).1.op);
        let Some(mut room) = is_get.then(|| calls.take_bulk(index)).flatten() else {
            return self.call(calls, index, 0, replies, clock);
        };
        let state = self.call(
            calls,
            index,
            room.size() - Call::REPLY_OVERHEAD_BYTES,
            &mut room.bytes,
            clock,
        );
        if let Some(place) = calls.bulk(index) {
            *place = Some(room);
        }
        state
    }

    #[inline(always)]
    fn call(
        &mut self,
        calls: &Calls,
        index: usize,
        room_bytes: usize,
        out: &mut BytesMut,
        clock: Clock,
    ) -> State {
        let (hash, call) = calls.get(index);
        let request = Request { key: call.key, hash, op: &call.op, value: call.value };
        let outcome = self.store.execute(request, room_bytes, clock.now);
        match outcome {
            Outcome::Postponed(Postponed::NeedsRoom(need)) => return State::Postponed { need },
            Outcome::Postponed(Postponed::Evicting) => return State::Postponed { need: 0 },
            _ => {}
        }
        let before = out.len();
        call.answer(&outcome, clock, out);

        self.requests += 1;
        self.meta_requests += u64::from(matches!(call.style, Style::Meta(_)));
        self.hot_keys.observe(hash, call.key, call.value.len() + out.len() - before);
        self.prefixes.observe(call.key, &call.op, matches!(outcome, Outcome::Found(..)));
        State::Done
    }
}
