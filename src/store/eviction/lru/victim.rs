//! Choosing the next item to evict: WARM is kept to its share, and rare sizes are spared.

use super::{Lru, MOVES_PER_STEP, Segment};
use crate::store::arena::item::{Field, Header, Item};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::eviction::shelter::Band;
use crate::store::expiry::epoch::Epoch;
use crate::store::work::Work;

/// A spared item loses its shelter once it has been idle for a day, plus this many times as long as
/// the item that would be evicted in its place.
const SHELTERED_SECS: u64 = 24 * 60 * 60;
const SHELTERED_AGES: u64 = 4;

/// The most items at the old end of WARM, or of COLD, that one eviction passes over.
const SKIPS_PER_STEP: usize = 256;

/// The same in a slice of maintenance, or once a request risks being postponed.
const SKIPS_IN_A_HURRY: usize = 4;

impl Lru {
    /// The item to evict next, which is never `exempt`. `None` if there is no other, or if `work`
    /// was spent on sparing items before one was found.
    #[inline(always)]
    pub fn victim(
        &mut self,
        slab: &mut Slab,
        exempt: Option<Chunk>,
        epoch: &Epoch,
        work: &mut Work,
    ) -> Option<Chunk> {
        let next = self.next_in_order(slab, exempt, work)?;
        let bytes = Item::at(slab, next).footprint_bytes();
        if self.shelter.lets_pass(bytes) {
            return Some(next);
        }
        self.victim_beside_shelter(slab, next, exempt, epoch, work)
    }

    /// Brings the queues nearer to their shares, and returns the item at the end of them all.
    #[inline(always)]
    fn next_in_order(
        &mut self,
        slab: &mut Slab,
        exempt: Option<Chunk>,
        work: &mut Work,
    ) -> Option<Chunk> {
        let mut moved = self.drain(slab, Segment::Lock) + self.drain(slab, Segment::Temp);
        moved += self.drain(slab, Segment::Hot);
        if self.is_warm_too_large() {
            moved += self.cool(slab, most_skips(work));
        }
        work.spend(moved * Work::HOP);
        self.oldest_but(slab, Segment::Cold, exempt).or_else(|| self.first_in_order(slab, exempt))
    }

    #[cold]
    fn first_in_order(&self, slab: &Slab, exempt: Option<Chunk>) -> Option<Chunk> {
        // The end of SPARED is that of its largest band, which may hold only the exempt item.
        let in_any_band = || self.spared.iter().find_map(|band| band.oldest_but(slab, exempt));
        Segment::EVICTION_ORDER.into_iter().find_map(|queue| {
            let oldest = self.oldest_but(slab, queue, exempt);
            if queue == Segment::Spared { oldest.or_else(in_any_band) } else { oldest }
        })
    }

    /// Spares the items of rare sizes from `next` on, until it finds an item that has to go.
    #[inline(never)]
    fn victim_beside_shelter(
        &mut self,
        slab: &mut Slab,
        mut next: Chunk,
        exempt: Option<Chunk>,
        epoch: &Epoch,
        work: &mut Work,
    ) -> Option<Chunk> {
        let bytes_of = |slab: &Slab, chunk| Item::at(slab, chunk).footprint_bytes();
        let idle_secs = |chunk| u64::from(epoch.idle_secs(slab.get(chunk)));
        let is_old =
            |&at: &Chunk| idle_secs(at) > SHELTERED_SECS + SHELTERED_AGES * idle_secs(next);
        let find_old =
            |band: Band| self.spared[band.index()].oldest_but(slab, exempt).filter(is_old);
        if let Some(chunk) = self.shelter.check_age(find_old) {
            return Some(chunk);
        }
        let mut skips = 0;
        loop {
            let Self { shelter, spared, .. } = self;
            let oldest_of = |band: Band| spared[band.index()].oldest_but(slab, exempt);
            let overflow = shelter.overflow(|band| bytes_of(slab, spared[band.index()].oldest));
            if let Some(chunk) = overflow.and_then(oldest_of) {
                return Some(chunk);
            }
            let (segment, bytes) = (Segment::of(slab.get(next)), bytes_of(slab, next));
            if matches!(segment, Segment::Spared | Segment::Lock) {
                return Some(next);
            } else if !shelter.spares(bytes) {
                // Items that were spared while this band was small are older, so they go first.
                return oldest_of(Band::of(bytes)).or(Some(next));
            }
            // A long run of rare items is spared a part at a time, so that no write waits for it.
            if skips >= most_skips(work) {
                let is_common = |&chunk: &Chunk| !self.shelter.spares(bytes_of(slab, chunk));
                let newest = self.newest(Segment::Cold).filter(|&chunk| Some(chunk) != exempt);
                if newest.filter(is_common).is_some() || work.is_spent() {
                    return newest.filter(is_common);
                }
            }
            self.relink(slab, next, Segment::Spared);
            work.spend(Work::HOP);
            skips += 1;
            next = self.next_in_order(slab, exempt, work)?;
        }
    }

    /// WARM is measured against COLD and not the limit, so that COLD keeps its part whatever else
    /// takes memory.
    #[inline(always)]
    fn is_warm_too_large(&self) -> bool {
        let (warm, cold) = (self.queue(Segment::Warm).bytes, self.queue(Segment::Cold).bytes);
        warm * (100 - self.hot_percent) > (warm + cold) * self.balance.warm_percent()
    }

    /// Moves a few items from WARM to COLD while WARM is too large. Returns how many it looked at.
    #[inline(never)]
    fn cool(&mut self, slab: &mut Slab, most_skips: usize) -> usize {
        let (mut demoted, mut skips) = (0, 0);
        while demoted < MOVES_PER_STEP && skips <= most_skips && self.is_warm_too_large() {
            let oldest = self.queue(Segment::Warm).ends.oldest;
            let header: &mut Header = slab.get_mut(oldest);
            let hits = header.get(Field::HITS);
            skips += usize::from(hits > 0);
            if hits > 0 && skips <= most_skips {
                header.set(Field::HITS, hits - 1);
                self.move_to(slab, oldest, Segment::Warm).within_warm += 1;
            } else {
                self.demote(slab, oldest);
                demoted += 1;
            }
            self.prefetch_second_oldest(slab, Segment::Warm);
        }
        demoted + skips
    }
}

#[inline(always)]
fn most_skips(work: &Work) -> usize {
    if work.is_short() { SKIPS_IN_A_HURRY } else { SKIPS_PER_STEP }
}
