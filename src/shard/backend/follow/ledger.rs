//! The keys that were asked for, missed or written in the rounds that the source has yet to confirm.
//!
//! Keys go by their hashes. Two that collide can only cost one of them a miss.

use std::collections::{HashMap, VecDeque};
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
    /// With the round that must be confirmed before the entry may go.
    entries: HashMap<KeyHash, (State, u64), FixedState>,
    /// Oldest first. It also lists entries that have since gone, or moved to a later round.
    by_age: VecDeque<(KeyHash, u64, Time)>,
    limit: usize,
}

impl Ledger {
    pub fn new(shards: u16) -> Self {
        let limit = (MOST_ENTRIES / usize::from(shards)).max(LEAST_ENTRIES_PER_SHARD);
        Self { entries: HashMap::default(), by_age: VecDeque::new(), limit }
    }

    pub fn get(&self, hash: KeyHash) -> Option<State> {
        self.entries.get(&hash).map(|&(state, _)| state)
    }

    pub fn set(&mut self, hash: KeyHash, state: State, round: u64, now: Time) {
        self.entries.insert(hash, (state, round));
        self.by_age.push_back((hash, round, now));
    }

    pub fn remove(&mut self, hash: KeyHash) {
        self.entries.remove(&hash);
    }

    /// Forgets the rounds up to `done`, and says whether that made room.
    pub fn retire(&mut self, done: u64, now: Time) -> bool {
        let len = self.len();
        while let Some((hash, round, _)) =
            self.by_age.pop_front_if(|&mut (_, round, at)| round <= done && at + LEAST_AGE <= now)
        {
            if self.entries.get(&hash).is_some_and(|&(_, latest)| latest == round) {
                self.entries.remove(&hash);
            }
        }
        self.len() < len
    }

    pub fn len(&self) -> usize {
        self.by_age.len()
    }

    /// The end of a fetch is noted even then, so the length stays below twice the limit.
    pub fn is_full(&self) -> bool {
        self.len() >= self.limit
    }
}
