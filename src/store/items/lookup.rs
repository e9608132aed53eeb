//! Finding an item, and what a use or a touch changes in it.

use super::Items;
use super::stats::Stat;
use crate::op::{Deadline, ItemInfo, KeyHash, Lease};
use crate::store::arena::chain::StoredValue;
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header, Item};
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::{Lru, Segment};
use crate::store::expiry::epoch::{Death, Epoch};
use crate::store::index::Probe;
use crate::store::work::Work;

impl Items {
    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: KeyHash) -> Probe {
        self.index.prefetch_bucket(&self.slab, hash)
    }

    /// Starts loading each key's item, or if there is none what storing it would need.
    #[inline(always)]
    pub fn prefetch_items(&self, probes: &[Probe]) {
        let prefetch_item = self.slab.item_prefetcher(self.last_hit_bytes);
        for &probe in probes {
            match self.index.likely_item(&self.slab, probe) {
                Some(chunk) => prefetch_item(chunk),
                None => self.ghosts.prefetch(&self.slab, probe.hash),
            }
        }
    }

    /// The key's live item. A dead one is removed on the way.
    #[inline(always)]
    pub fn find(&mut self, key: &[u8], hash: KeyHash) -> Option<Chunk> {
        match self.index.find(&self.slab, hash, key) {
            Some(chunk) if self.epoch.is_alive(self.header(chunk)) => return Some(chunk),
            Some(chunk) => self.reclaim_found(chunk, hash),
            None => {}
        }
        self.stats.count(match self.departed.recall(hash)? {
            Death::Expired => Stat::GetExpired,
            Death::Flushed => Stat::GetFlushed,
        });
        None
    }

    #[cold]
    fn reclaim_found(&mut self, chunk: Chunk, hash: KeyHash) {
        let links = self.reclaim(chunk, hash);
        self.meter.add_work(links * Work::HOP);
    }

    #[inline(always)]
    pub fn describe(&self, chunk: Chunk) -> ItemInfo {
        describe(self.item(chunk), &self.epoch)
    }

    pub fn describe_created(&self, chunk: Chunk) -> ItemInfo {
        ItemInfo { created: true, deadline: Deadline::NEVER, ..self.describe(chunk) }
    }

    /// The real bytes of a live item. A stub's value must have been fetched.
    #[inline(always)]
    pub fn value(&mut self, chunk: Chunk) -> StoredValue<'_> {
        if let Some(trailer) = self.item(chunk).trailer() {
            let (slab, real) = self.unpack(chunk, trailer);
            return StoredValue::elsewhere(slab, real);
        }
        let item = self.item(chunk);
        match (item.span(), &self.tier) {
            (Some(span), Some(tier)) => {
                StoredValue::elsewhere(&self.slab, tier.value(span, item.key().len()))
            }
            _ => StoredValue::of(&self.slab, item),
        }
    }

    #[inline(always)]
    pub fn count_hit(&mut self, segment: Segment, footprint_bytes: usize) {
        self.stats.count_hit(ShownClass::of_item(footprint_bytes), segment);
        self.last_hit_bytes = footprint_bytes;
    }

    /// Records a use that reads the value.
    #[inline(always)]
    pub fn note_fetch(&mut self, chunk: Chunk) {
        let header: &mut Header = self.slab.get_mut(chunk);
        header.set(Field::FETCHED, true);
        self.epoch.set_idle_secs(header, 0);
        if Lru::count_use(header) {
            self.lru.promote(&mut self.slab, chunk);
        }
    }

    #[inline(always)]
    pub fn note_use(&mut self, chunk: Chunk) {
        self.epoch.set_idle_secs(self.slab.get_mut(chunk), 0);
        self.lru.note_use(&mut self.slab, chunk);
    }

    /// Sets one of the marks that clients see.
    #[inline(always)]
    pub fn mark(&mut self, chunk: Chunk, mark: Field, value: bool) {
        self.slab.get_mut::<Header>(chunk).set(mark, value);
    }

    pub fn set_cas(&mut self, chunk: Chunk, cas: u64) {
        self.slab.get_mut::<Header>(chunk).cas = cas;
    }

    pub fn set_deadline(&mut self, chunk: Chunk, deadline: Deadline) {
        let header: &mut Header = self.slab.get_mut(chunk);
        self.epoch.set_deadline(header, deadline);
        // TEMP and LOCK move only when they overflow, so an item that no longer belongs must leave.
        let segment = Segment::of(header);
        if matches!(segment, Segment::Temp | Segment::Lock)
            && self.lru.entrance(segment == Segment::Lock, deadline, self.epoch.now()) != segment
        {
            self.requeue(chunk, Segment::Hot);
        }
        self.deadlines.note(chunk.page(), deadline);
    }

    /// Makes an item the newest of a queue.
    pub fn requeue(&mut self, chunk: Chunk, segment: Segment) {
        self.lru.relink(&mut self.slab, chunk, segment);
    }
}

/// What a dump shows of an item in memory, which is its size with the real value.
pub fn describe_unpacked(item: Item<'_>, epoch: &Epoch) -> ItemInfo {
    let saved_bytes = if item.header.is_stub() { 0 } else { item.saved_bytes() as u32 };
    let info = describe(item, epoch);
    ItemInfo { footprint_bytes: info.footprint_bytes + saved_bytes, ..info }
}

#[inline(always)]
fn describe(item: Item<'_>, epoch: &Epoch) -> ItemInfo {
    let header = item.header;
    ItemInfo {
        len: item.value_len() as u32,
        flags: item.flags(),
        cas: header.cas,
        deadline: epoch.deadline(header),
        idle_secs: epoch.idle_secs(header),
        fetched: header.is(Field::FETCHED),
        stale: header.is(Field::STALE),
        lease: if header.is(Field::LEASED) { Lease::Taken } else { Lease::Free },
        created: false,
        binary_key: header.is(Field::BINARY_KEY),
        class: item.shown_class().id(),
        footprint_bytes: item.footprint_bytes() as u32,
    }
}
