//! Locks on keys, for a *run*: one connection's consecutive writes, executed on several shards at
//! once. The first round records an *intent* on each key, and the second makes the writes.
//!
//! A run whose intents were all granted is atomic, since any other call on those keys waits for it.
//! A run never waits for an intent, and none that holds one waits for a client, so there is no
//! deadlock.

use std::collections::hash_map::Entry::Occupied;

use foldhash::HashMap;

use crate::op::{KeyHash, Ticket};
use crate::shard::window::{Caller, Entry, Part, Round};

/// Keys with the same hash count as one, which costs at most a needless wait.
#[derive(Debug, Default)]
pub struct Intents {
    runs: HashMap<KeyHash, Ticket>,
    /// Set once the server is halting, which it must not do between two rounds.
    is_closed: bool,
    pub counts: IntentCounts,
}

/// Since start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct IntentCounts {
    /// Runs that were committed, and runs that were withdrawn. Each counts on its first key's shard.
    pub runs: u64,
    pub conflicts: u64,
    pub waits: u64,
}

impl Intents {
    /// The run that a call on this key must wait for.
    #[inline(always)]
    pub fn holder(&self, hash: KeyHash) -> Option<Ticket> {
        if self.is_empty() { None } else { self.look_up(hash) }
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    /// Records an intent on each key of the part, and returns whether all were granted. If not, the
    /// caller must still release those that were.
    pub fn grant(&mut self, part: &Part) -> bool {
        let run = ticket_of(part.body().caller());
        let claim = |call: &Entry| *self.runs.entry(call.hash).or_insert(run) == run;
        !self.is_closed && part.calls().all(claim)
    }

    /// Drops a part's intents, and returns the ticket that others wait on.
    pub fn release(&mut self, part: &Part) -> Ticket {
        let run = ticket_of(part.body().caller());
        for call in part.all_calls() {
            if let Occupied(intent) = self.runs.entry(call.hash)
                && *intent.get() == run
            {
                intent.remove();
            }
        }
        if part.leads() {
            let is_commit = part.round() == Round::Commit;
            self.counts.runs += u64::from(is_commit);
            self.counts.conflicts += u64::from(!is_commit);
        }
        run
    }

    /// Refuses all further intents, so that the server can halt.
    pub fn close(&mut self) {
        self.is_closed = true;
    }

    #[inline(never)]
    fn look_up(&self, hash: KeyHash) -> Option<Ticket> {
        self.runs.get(&hash).copied()
    }
}

/// A connection has one run at a time, so its shard and its id name the run.
fn ticket_of(caller: &Caller) -> Ticket {
    Ticket(Ticket::FIRST_RUN.0 | u64::from(caller.home.0) << u32::BITS | u64::from(caller.conn.0))
}
