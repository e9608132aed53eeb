//! The keys that were asked for, missed or written in the rounds that the source has yet to confirm.
//!
//! Keys go by their hashes. Two that collide can only cost one of them a miss.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU64;
use std::time::Duration;

use foldhash::fast::FixedState;

use crate::op::{KeyHash, Time};

/// An entry stays at least this long, so that a call which was woken by a miss still finds it.
const LEAST_AGE: Duration = Duration::from_millis(50);

/// The shards share this many entries.
const MOST_ENTRIES: usize = 1 << 17;
const LEAST_ENTRIES_PER_SHARD: usize = 2048;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Asked(Time),
    /// The source has nothing that this shard could use.
    Missing,
    /// Whatever the source has is out of date, and it has been told to delete that.
    Deleted,
}

pub struct Ledger {
    /// With the serial number of its place in `by_age`.
    entries: HashMap<KeyHash, (State, u64), FixedState>,
    /// Oldest first, each with the round that must be confirmed before it may go, once that is
    /// known. It also lists entries that have since gone or been replaced.
    by_age: VecDeque<(KeyHash, Option<NonZeroU64>, Time)>,
    /// The serial number of the oldest.
    retired: u64,
    limit: usize,
}

impl Ledger {
    pub fn new(shards: u16) -> Self {
        let limit = (MOST_ENTRIES / usize::from(shards)).max(LEAST_ENTRIES_PER_SHARD);
        Self { entries: HashMap::default(), by_age: VecDeque::new(), retired: 0, limit }
    }

    pub fn get(&self, hash: KeyHash) -> Option<State> {
        self.entries.get(&hash).map(|&(state, _)| state)
    }

    pub fn set(&mut self, hash: KeyHash, state: State, now: Time) {
        self.entries.insert(hash, (state, self.retired + self.len() as u64));
        self.by_age.push_back((hash, None, now));
    }

    pub fn remove(&mut self, hash: KeyHash) {
        self.entries.remove(&hash);
    }

    /// Ties the entries since the last round to this one.
    pub fn leave_in(&mut self, round: u64) {
        let newest = self.by_age.iter_mut().rev().take_while(|(_, round, _)| round.is_none());
        newest.for_each(|(_, place, _)| *place = NonZeroU64::new(round));
    }

    /// Forgets the rounds up to `done`, and says whether that made room.
    pub fn retire(&mut self, done: u64, now: Time) -> bool {
        let before = self.retired;
        while let Some((hash, ..)) = self.by_age.pop_front_if(|&mut (_, round, at)| {
            round.is_some_and(|round| round.get() <= done) && at + LEAST_AGE <= now
        }) {
            if self.entries.get(&hash).is_some_and(|&(_, serial)| serial == self.retired) {
                self.entries.remove(&hash);
            }
            self.retired += 1;
        }
        self.retired > before
    }

    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    /// The end of a fetch is noted even then, so the length stays below twice the limit.
    pub fn is_full(&self) -> bool {
        self.len() >= self.limit
    }
}
