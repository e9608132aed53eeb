//! Evicting the item that the queues name, and remembering its key.

use crate::op::{Deadline, KeyHash, KeyHasher, Time};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header, Item};
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::flash::stubs::demote::{self, Step};
use crate::store::items::Items;
use crate::store::items::counters::ClassEvent;
use crate::store::work::Work;

/// The history's size is reconsidered once in this many evictions.
const EVICTIONS_PER_REVIEW: u32 = 64;

/// The next victims' age is judged by this many of them.
const JUDGED_VICTIMS: usize = 16;

#[derive(Debug)]
pub struct Evictor {
    /// The footprints of all its victims.
    evicted_bytes: u64,
    evictions_to_review: u32,
    /// A guess at the hashes of the next two victims, for prefetching.
    next_victims: [KeyHash; 2],
}

impl Evictor {
    pub fn new(hasher: &KeyHasher) -> Self {
        Self { evicted_bytes: 0, evictions_to_review: 0, next_victims: [hasher.hash(&[]); 2] }
    }

    #[inline]
    pub fn evicted_bytes(&self) -> u64 {
        self.evicted_bytes
    }

    /// Removes one item or moves it to flash, if there is any but the spared one.
    #[inline]
    pub fn evict(&mut self, items: &mut Items, work: &mut Work) -> bool {
        let step = match &items.settings.flash {
            None => items.lru.victim(&mut items.slab, items.spared, work).map(Step::Evict),
            Some(flash) => demote::step(items, flash.item_bytes, work),
        };
        match step {
            Some(Step::Evict(chunk)) => self.remove(items, chunk, work),
            Some(Step::Done) => {}
            None => return false,
        }
        self.prefetch_victims(items);
        true
    }

    #[inline(always)]
    fn remove(&mut self, items: &mut Items, chunk: Chunk, work: &mut Work) {
        let item = Item::at(&items.slab, chunk);
        self.evicted_bytes += item.footprint_bytes() as u64;
        let (header, class, hash) =
            (*item.header, item.shown_class(), items.hasher.hash(item.key()));
        let links = if items.epoch.death(&header).is_some() {
            items.reclaim(chunk, hash)
        } else {
            items.log_eviction(chunk, hash);
            self.count_eviction(items, &header, class);
            items.history.note_eviction(&mut items.slab, &mut items.lru.balance, hash, &header);
            items.remove(chunk, hash)
        };
        work.spend(Work::ITEM + links * Work::HOP);
    }

    #[inline(always)]
    fn count_eviction(&mut self, items: &mut Items, header: &Header, class: ShownClass) {
        items.tally.count_eviction(class, items.epoch.idle_secs(header));
        if header.is(Field::HITS) {
            items.tally.count_in(class, ClassEvent::EvictedActive);
        }
        if items.epoch.deadline(header) != Deadline::NEVER {
            items.tally.count_in(class, ClassEvent::EvictedWithTtl);
        }
        if !header.is(Field::FETCHED) {
            items.tally.count_in(class, ClassEvent::EvictedUnfetched);
        }
        if self.evictions_to_review == 0 {
            self.evictions_to_review = EVICTIONS_PER_REVIEW;
            items.history.aim_for(items.lru.capacity_in_newcomers());
        }
        self.evictions_to_review -= 1;
    }

    /// Starts loading what later evictions need, a stage for each: the fourth victim from now, the
    /// buckets of the third, and the overflow bucket of the next.
    #[inline(always)]
    fn prefetch_victims(&mut self, items: &Items) -> Option<()> {
        let slab = &items.slab;
        let newer = |chunk| slab.get::<Header>(chunk).newer.some();
        let third = newer(newer(items.lru.oldest(Segment::Cold)?)?)?;
        let fourth = newer(third)?;
        slab.prefetch(fourth, 2);
        slab.prefetch(third.extrapolate(fourth), 3);
        slab.prefetch_page_of(third);
        let hash = items.hasher.hash(Item::at(slab, third).key());
        items.index.prefetch_bucket(slab, hash);
        items.history.prefetch(slab, hash);
        let [next, second] = self.next_victims;
        self.next_victims = [second, hash];
        items.index.prefetch_overflow(slab, next);
        Some(())
    }
}

/// How long the youngest of the next few victims has been idle.
pub fn victims_idle_secs(items: &Items, now: Time) -> u32 {
    let (epoch, header) = (items.epoch.at(now), |chunk| items.slab.get::<Header>(chunk));
    let first = Segment::EVICTION_ORDER.into_iter().find_map(|segment| items.lru.oldest(segment));
    let victims = std::iter::successors(first, |&chunk| header(chunk).newer.some());
    victims.take(JUDGED_VICTIMS).map(|chunk| epoch.idle_secs(header(chunk))).min().unwrap_or(0)
}
