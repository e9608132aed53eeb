//! How much of the store WARM gets, learned from the keys that come back just after eviction.
//!
//! If a newcomer returns, a longer stay outside WARM would have been a hit, so WARM shrinks by its
//! size. If a veteran of WARM returns, WARM grows. The share settles where both kinds are equally
//! likely to return: high where popularity lasts, and low where only recent keys are used.

/// WARM keeps at least this much, so that there is always a place that scans cannot reach.
const LEAST_PERCENT: usize = 40;

/// The counts of evictions are halved when they reach this, to follow the present.
const WINDOW: usize = 1024;

/// The most newcomers that one veteran's return outweighs.
const MOST_WEIGHT: usize = 32;

/// Whether an item has ever been in WARM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    Newcomer,
    Veteran,
}

#[derive(Debug)]
pub struct Balance {
    most_percent: usize,
    percent: usize,
    limit_bytes: usize,
    /// How far WARM's share is below the most that it may have.
    ceded_bytes: usize,
    /// Recent evictions that went into the history.
    newcomers: usize,
    veterans: usize,
    last_remembered: Standing,
}

impl Balance {
    pub fn new(most_percent: usize) -> Self {
        Self {
            most_percent,
            percent: most_percent,
            limit_bytes: 0,
            ceded_bytes: 0,
            newcomers: 0,
            veterans: 0,
            last_remembered: Standing::Veteran,
        }
    }

    /// Starts afresh, with the most that WARM may have.
    pub fn reset(&mut self) {
        *self = Self { limit_bytes: self.limit_bytes, ..Self::new(self.most_percent) };
    }

    /// Keeps what has been learned.
    pub fn set_limit(&mut self, limit_bytes: usize) {
        let scaled =
            self.ceded_bytes as u128 * limit_bytes as u128 / self.limit_bytes.max(1) as u128;
        (self.ceded_bytes, self.limit_bytes) = (scaled as usize, limit_bytes);
    }

    #[inline(always)]
    pub fn warm_percent(&self) -> usize {
        self.percent
    }

    /// Says whether to remember an evicted key. Veterans are only a sample to compare with, never
    /// two in a row, or a working set that is on its way out would flood the history.
    #[inline]
    pub fn note_eviction(&mut self, standing: Standing) -> bool {
        match (standing, std::mem::replace(&mut self.last_remembered, standing)) {
            (Standing::Veteran, Standing::Veteran) => return false,
            (Standing::Veteran, _) => self.veterans += 1,
            (Standing::Newcomer, _) => self.newcomers += 1,
        }
        if self.newcomers == WINDOW {
            (self.newcomers, self.veterans) = (WINDOW / 2, self.veterans / 2);
        }
        true
    }

    pub fn note_return(&mut self, standing: Standing, bytes: usize) {
        let most_ceded = self.limit_bytes * self.most_percent.saturating_sub(LEAST_PERCENT) / 100;
        self.ceded_bytes = match standing {
            Standing::Newcomer => (self.ceded_bytes + bytes).min(most_ceded),
            Standing::Veteran => {
                let weighted = bytes * self.newcomers / self.veterans.max(1);
                self.ceded_bytes.saturating_sub(weighted.min(bytes * MOST_WEIGHT))
            }
        };
        self.percent = self.most_percent - self.ceded_bytes * 100 / self.limit_bytes;
    }
}
