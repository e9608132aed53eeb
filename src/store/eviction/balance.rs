//! How much of the store WARM gets, learned from the keys that come back just after eviction.
//!
//! If a key returns that was never in WARM, a longer stay outside WARM would have been a hit, so
//! WARM shrinks by its size. If one returns that was in WARM, WARM grows. The share settles where
//! both kinds are equally likely to return: high where popularity lasts, and low where only recent
//! keys are used.

/// WARM keeps at least this much, so that there is always a place that scans cannot reach.
const LEAST_PERCENT: usize = 40;

/// The counts of evictions are halved when they reach this, to follow the present.
const WINDOW: usize = 1024;

/// The return of a key that was in WARM counts for at most this many returns of other keys.
const MOST_WEIGHT: usize = 32;

#[derive(Debug)]
pub struct Balance {
    most_percent: usize,
    percent: usize,
    limit_bytes: usize,
    /// How far WARM's share is below the most that it may have.
    ceded_bytes: usize,
    /// Recent evictions that went into the ghost list.
    never_warm: usize,
    once_warm: usize,
    last_was_warm: bool,
}

impl Balance {
    pub fn new(most_percent: usize) -> Self {
        Self {
            most_percent,
            percent: most_percent,
            limit_bytes: 0,
            ceded_bytes: 0,
            never_warm: 0,
            once_warm: 0,
            last_was_warm: true,
        }
    }

    /// Starts afresh, with the most that WARM may have.
    pub fn reset(&mut self) {
        *self = Self { limit_bytes: self.limit_bytes, ..Self::new(self.most_percent) };
    }

    /// Changes the limit, and keeps WARM's learned share of it.
    pub fn set_limit(&mut self, limit_bytes: usize) {
        let scaled =
            self.ceded_bytes as u128 * limit_bytes as u128 / self.limit_bytes.max(1) as u128;
        (self.ceded_bytes, self.limit_bytes) = (scaled as usize, limit_bytes);
    }

    #[inline(always)]
    pub fn warm_percent(&self) -> usize {
        self.percent
    }

    /// Says whether to remember an evicted key. Those that were in WARM are only a sample to compare
    /// with, never two in a row, or a working set that is on its way out would flood the list.
    #[inline]
    pub fn note_eviction(&mut self, was_warm: bool) -> bool {
        match (was_warm, std::mem::replace(&mut self.last_was_warm, was_warm)) {
            (true, true) => return false,
            (true, _) => self.once_warm += 1,
            (false, _) => self.never_warm += 1,
        }
        if self.never_warm == WINDOW {
            (self.never_warm, self.once_warm) = (WINDOW / 2, self.once_warm / 2);
        }
        true
    }

    pub fn note_return(&mut self, was_warm: bool, bytes: usize) {
        let most_ceded = self.limit_bytes * self.most_percent.saturating_sub(LEAST_PERCENT) / 100;
        self.ceded_bytes = match was_warm {
            false => (self.ceded_bytes + bytes).min(most_ceded),
            true => {
                let weighted = bytes * self.never_warm / self.once_warm.max(1);
                self.ceded_bytes.saturating_sub(weighted.min(bytes * MOST_WEIGHT))
            }
        };
        self.percent = self.most_percent - self.ceded_bytes * 100 / self.limit_bytes;
    }
}
