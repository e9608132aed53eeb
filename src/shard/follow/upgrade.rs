//! What an upgrade adds to the Take phase: a shard asks the old process for keys to move, and keeps
//! the memory of the two processes together near `-m`.
//!
//! Each list of keys comes with the memory that both processes hold. Once that exceeds `-m` by
//! 1/32, the old one evicts as much as clients write, and writes wait if it falls behind. Under
//! `-M` nothing is evicted, so a write is refused unless it leaves room for all items yet to move.

use std::fmt::Write;
use std::time::Duration;

use super::link::Link;
use crate::op::Time;
use crate::store::Store;

/// While only other shards have keys left, the pause between two lists doubles within these bounds.
const IDLE_PAUSES: (Duration, Duration) = (Duration::from_millis(1), Duration::from_millis(32));

/// The most that the old process evicts before it answers, so that no move waits long for that.
const MOST_EVICTED_BYTES: i64 = 4 << 20;

/// A list names items of about this many bytes at most.
pub const LIST_BYTES: usize = 512 << 10;

/// Whether a write may take more memory now.
#[derive(PartialEq, Eq)]
pub enum Headroom {
    Enough,
    /// Not before the next list has come.
    Later,
    Refused,
}

pub struct Upgrade {
    /// `None` while a list is awaited.
    next_list: Option<Time>,
    pause: Duration,
    /// What this shard's writes may take until the next list. Unknown before the first.
    credit_bytes: Option<i64>,
    /// What those writes have taken, less what the old process has been asked to evict.
    owed_bytes: i64,
    /// What the next list asks it to evict.
    evict_bytes: i64,
    /// Whether the old process's items were within this one's `-m` at the start.
    should_fit: Option<bool>,
}

impl Upgrade {
    pub fn new() -> Self {
        Self {
            next_list: Some(Time::START),
            pause: Duration::ZERO,
            credit_bytes: None,
            owed_bytes: 0,
            evict_bytes: 0,
            should_fit: None,
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.next_list
    }

    /// Asks for the next list if that is due, and says whether it did.
    pub fn ask(&mut self, link: &mut Link, store: &Store, now: Time) -> bool {
        let is_due = self.next_list.take_if(|at| *at <= now).is_some();
        if is_due {
            let (shard, shards) = (store.settings().shard.0, store.settings().shards);
            let (used, evict) = (store.wanted_bytes(now), self.evict_bytes);
            let _ = write!(link.send(1), "follow list {shard} {shards} {used} {evict}\r\n");
        }
        is_due
    }

    pub fn handle_list(&mut self, total_bytes: u64, has_keys: bool, store: &Store, now: Time) {
        let (settings, total) = (store.settings(), total_bytes.min(1 << 62).cast_signed());
        let shards = i64::from(settings.shards);
        let limit = settings.limit_bytes as i64 * shards;
        self.should_fit.get_or_insert(total <= limit + limit / 32);
        let free_bytes = match settings.evict {
            // Items that find no memory go to flash, so none need be evicted for them.
            _ if settings.flash.is_some() => limit,
            true => limit + limit / 32 - total,
            // Neither process counts the items that are on their way.
            false => limit - (shards * LIST_BYTES as i64).min(limit / 8) - total,
        };
        // Two processes have more part-empty pages than one. No item is evicted for those.
        self.owed_bytes = self.owed_bytes.min((-free_bytes).max(0));
        let credit_bytes = match settings.evict {
            true => (free_bytes.max(0) + limit / 32) / shards - self.owed_bytes,
            false => free_bytes / shards,
        };
        self.credit_bytes = Some(credit_bytes);
        self.evict_bytes = if settings.evict { self.owed_bytes.min(MOST_EVICTED_BYTES) } else { 0 };
        self.owed_bytes -= self.evict_bytes;
        let idle_pause = (2 * self.pause).clamp(IDLE_PAUSES.0, IDLE_PAUSES.1);
        self.pause = if has_keys { Duration::ZERO } else { idle_pause };
        self.next_list = Some(now + self.pause);
    }

    /// Charges a write of `bytes` to the credit, or says that it must wait or fail.
    pub fn admit(&mut self, bytes: usize, store: &Store) -> Headroom {
        let evicts = store.settings().evict;
        match &mut self.credit_bytes {
            Some(credit) if *credit > if evicts { 0 } else { bytes as i64 } => {
                *credit -= bytes as i64;
                self.owed_bytes += bytes as i64;
                Headroom::Enough
            }
            Some(_) if !evicts => Headroom::Refused,
            _ => {
                self.pause = Duration::ZERO;
                Headroom::Later
            }
        }
    }

    /// Whether the old process's items fit this one's `-m`, in which case none may be refused.
    pub fn should_fit(&self) -> bool {
        self.should_fit == Some(true)
    }
}
