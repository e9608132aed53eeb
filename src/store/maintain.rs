//! What the store does between requests, in slices: sweeping, resizing its tables, and giving
//! memory back after a flush or under a lowered limit.

use super::Store;
use super::work::Work;
use crate::op::Time;

/// A split reads the key of every item in its bucket.
const SPLIT_WORK: usize = 4 * Work::HOP;

impl Store {
    /// When [`Self::maintain`] next has work. `None` means not before another request.
    #[inline]
    pub fn maintenance_due(&self) -> Option<Time> {
        let has_work = self.is_trimming
            || self.can_approach_limit()
            || self.history.is_too_large()
            || self.index_can_shrink()
            || self.index_can_grow();
        if has_work {
            return Some(Time::START);
        }
        self.sweep_due().into_iter().chain(self.epoch.pending_flush()).min()
    }

    /// Does about 50 µs of whatever is due.
    pub fn maintain(&mut self, now: Time) {
        self.advance(now);
        // Neither a stream of expiries nor a long shrink may keep the other waiting.
        self.sweeps_first = !self.sweeps_first;
        let work = &mut Work::slice();
        while !work.is_spent()
            && (self.sweeps_first && self.sweep_in_rounds(work)
                || self.resize_tables(work)
                || self.approach_limit(work)
                || self.sweep_in_rounds(work)
                || self.trim(work))
        {}
    }

    fn resize_tables(&mut self, work: &mut Work) -> bool {
        if self.index_can_grow() {
            self.index.split(&mut self.slab, &self.hasher);
            work.spend(SPLIT_WORK);
            return true;
        }
        self.shrink_tables(work)
    }

    /// A store that may not evict stays above a lowered limit until enough items have gone.
    #[inline]
    fn can_approach_limit(&self) -> bool {
        let pages = self.slab.pages();
        pages.excess() > 0
            && (pages.holes() > 0
                || self.slab.page_to_pack().is_some()
                || self.settings.evict && self.index.items() > 0)
    }

    /// Frees pages before it moves any, so that little is moved only to be evicted.
    fn approach_limit(&mut self, work: &mut Work) -> bool {
        if !self.can_approach_limit() {
            return false;
        }
        let pages = self.slab.pages();
        let must_free = pages.used() > pages.limit() && !pages.is_hole(pages.highest());
        if !(must_free && (self.sweep_for_room(work) || self.free_some(work))) {
            self.lower_top(work);
        }
        true
    }

    /// Once a flush has been swept, closes the gaps and returns the free pages.
    fn trim(&mut self, work: &mut Work) -> bool {
        if self.is_trimming && !self.pack(work) {
            self.is_trimming = self.slab.pages().holes() > 0;
            if self.is_trimming {
                self.lower_top(work);
            }
        }
        self.is_trimming
    }
}
