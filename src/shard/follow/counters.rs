//! What one shard has counted of following, since start-up or `stats reset`.

use crate::op::Outcome;

#[derive(Clone, Copy, Debug, Default)]
pub struct FollowCounters {
    /// Calls that were passed on, and those of them that the source's `stats` count.
    pub passed: u64,
    pub counted: u64,
    /// Moves that a client waited for, and those of them that brought an item.
    pub fetches: u64,
    pub hits: u64,
    /// Items that the bulk copy has stored.
    pub copied: u64,
    /// Items that did not fit, or that the source could not read.
    pub refused: u64,
    /// Deletes that the source has answered.
    pub deletes: u64,
    /// Links that ended while the source still had items to give.
    pub failures: u64,
}

impl FollowCounters {
    /// Counts a move by the outcome of storing its item. It `is_needed` if a client waits for it.
    pub fn count_move(&mut self, outcome: Outcome<()>, is_needed: bool) {
        self.fetches += u64::from(is_needed);
        match outcome {
            Outcome::Stored { .. } if is_needed => self.hits += 1,
            Outcome::Stored { .. } => self.copied += 1,
            Outcome::OutOfMemory | Outcome::TooLarge => self.refused += 1,
            _ => {}
        }
    }
}
