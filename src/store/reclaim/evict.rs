//! Evicting the item that the queues name, while loading what the next evictions will need.

use crate::op::{KeyHash, KeyHasher, Time};
use crate::store::eviction::lru::Segment;
use crate::store::flash::{self, Demotion};
use crate::store::items::Items;
use crate::store::work::Work;

/// The ghost list's size is reconsidered once in this many evictions.
const EVICTIONS_PER_REVIEW: u32 = 64;

/// The next victims' age is judged by this many of them.
const JUDGED_VICTIMS: usize = 16;

#[derive(Debug)]
pub struct Evictor {
    evictions_to_review: u32,
    /// A guess at the hashes of the next two victims, for prefetching.
    next_victims: [KeyHash; 2],
}

impl Evictor {
    pub fn new(hasher: &KeyHasher) -> Self {
        Self { evictions_to_review: 0, next_victims: [hasher.hash(&[]); 2] }
    }

    /// Removes one item or moves it to flash, unless the search for one uses up `work`. Returns
    /// false if there is no item but the exempt one.
    #[inline(always)]
    pub fn evict(&mut self, items: &mut Items, work: &mut Work) -> bool {
        let victim = match items.tier() {
            None => items.victim(work).map(Demotion::Evict),
            Some(_) => flash::demote(items, work),
        };
        match victim {
            Some(Demotion::Evict(chunk)) => {
                if self.evictions_to_review == 0 {
                    self.evictions_to_review = EVICTIONS_PER_REVIEW;
                    items.size_ghost_list();
                }
                self.evictions_to_review -= 1;
                work.spend(Work::ITEM + items.evict(chunk) * Work::HOP);
            }
            Some(Demotion::Done) => {}
            None => return work.is_spent(),
        }
        self.prefetch_victims(items);
        true
    }

    /// Prefetches for later evictions, as a pipeline: the fourth victim from now, the buckets of
    /// the third, and the overflow bucket of the next.
    #[inline(always)]
    fn prefetch_victims(&mut self, items: &Items) -> Option<()> {
        let slab = items.slab();
        let newer = |chunk| items.header(chunk).newer.some();
        let third = newer(newer(items.lru().oldest(Segment::Cold)?)?)?;
        let fourth = newer(third)?;
        slab.prefetch(fourth, 2);
        slab.prefetch(third.extrapolate(fourth), 3);
        slab.prefetch_page_of(third);
        let hash = items.hash(items.item(third).key());
        items.prefetch_bucket(hash);
        items.ghosts().prefetch(slab, hash);
        let [next, second] = self.next_victims;
        self.next_victims = [second, hash];
        items.index().prefetch_overflow(slab, next);
        Some(())
    }
}

/// How long the youngest of the next few items to be lost has been idle.
pub fn victims_idle_secs(items: &Items, now: Time) -> u32 {
    let epoch = items.epoch().at(now);
    let in_queues =
        || Segment::EVICTION_ORDER.into_iter().find_map(|segment| items.lru().oldest(segment));
    let first = flash::next_loss(items).or_else(in_queues);
    let victims = std::iter::successors(first, |&chunk| items.header(chunk).newer.some());
    let idle_secs = victims.take(JUDGED_VICTIMS).map(|chunk| epoch.idle_secs(items.header(chunk)));
    idle_secs.min().unwrap_or(0)
}
