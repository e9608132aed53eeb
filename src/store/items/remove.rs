//! Taking an item out of the slab, the index and its queue: deleted, dead or evicted.

use super::Items;
use super::stats::ClassStat;
use crate::op::KeyHash;
use crate::store::arena::item::Field;
use crate::store::arena::slab::Chunk;
use crate::store::expiry::epoch::Death;
use crate::store::work::Work;

impl Items {
    /// Removes an item at a client's request.
    #[inline]
    pub fn delete(&mut self, chunk: Chunk, hash: KeyHash) {
        let links = self.remove(chunk, hash);
        self.meter.add_work(links * Work::HOP);
    }

    /// Removes an item that has expired or was flushed, and says how many links it had.
    pub fn reclaim(&mut self, chunk: Chunk, hash: KeyHash) -> usize {
        let item = self.item(chunk);
        let (header, class) = (*item.header, item.shown_class());
        self.departed.remember(hash, self.epoch.death(&header).unwrap_or(Death::Expired));
        self.count_in(class, ClassStat::Reclaimed);
        if !header.is(Field::FETCHED) {
            self.count_in(class, ClassStat::ExpiredUnfetched);
        }
        self.remove(chunk, hash)
    }

    /// Remembers the key of an item that had expired before it could be stored.
    pub fn note_expired(&mut self, hash: KeyHash) {
        self.departed.remember(hash, Death::Expired);
    }

    /// The item that the queues would evict next, if they find one within `work`.
    #[inline(always)]
    pub fn victim(&mut self, work: &mut Work) -> Option<Chunk> {
        self.lru.victim(&mut self.slab, self.exempt, &self.epoch, work)
    }

    /// Removes a victim, alive or not, and says how many links it had.
    #[inline(always)]
    pub fn evict(&mut self, chunk: Chunk) -> usize {
        let item = self.item(chunk);
        let (header, class, hash) = (*item.header, item.shown_class(), self.hash(item.key()));
        self.evicted_bytes += item.footprint_bytes() as u64;
        if !self.epoch.is_alive(&header) {
            return self.reclaim(chunk, hash);
        }
        self.stats.count_eviction(class, &header, &self.epoch);
        // A stub left the queues long ago, so its return would say nothing about them.
        if !header.is_stub() {
            self.ghosts.note_eviction(&mut self.slab, self.lru.balance(), hash, &header);
        }
        if self.eviction_log.wants(hash) {
            self.log_eviction(chunk);
        }
        self.remove(chunk, hash)
    }

    #[cold]
    fn log_eviction(&mut self, chunk: Chunk) {
        let info = self.describe(chunk);
        self.eviction_log.note(super::Item::at(&self.slab, chunk).key(), info);
    }

    /// Has the ghost list remember about as many keys as the store holds.
    pub fn size_ghost_list(&mut self) {
        self.ghosts.aim_for(self.lru.capacity_outside_warm());
    }

    /// Forgets what was learned from evictions, as after a flush.
    pub fn forget_evictions(&mut self) {
        self.ghosts.aim_for(0);
        self.lru.balance().reset();
    }

    /// Runs `reclaim` with `chunk` safe from eviction, and returns where that item is afterwards.
    #[inline(always)]
    pub fn with_exempt<T>(
        &mut self,
        chunk: Option<Chunk>,
        reclaim: impl FnOnce(&mut Self) -> T,
    ) -> (Option<Chunk>, T) {
        self.exempt = chunk;
        let result = reclaim(self);
        (chunk.and(self.exempt.take()), result)
    }

    #[inline(always)]
    pub fn exempt(&self) -> Option<Chunk> {
        self.exempt
    }

    /// Starts loading all that points at an item, and returns its hash.
    #[inline]
    pub fn prepare_to_unlink(&self, chunk: Chunk) -> KeyHash {
        let item = self.item(chunk);
        let hash = self.hash(item.key());
        self.prefetch_bucket(hash);
        self.slab.prefetch(item.header.newer, 1);
        self.slab.prefetch(item.header.older, 1);
        hash
    }

    /// Removes an item, and says how many links it had.
    #[inline(always)]
    pub fn remove(&mut self, chunk: Chunk, hash: KeyHash) -> usize {
        let first = self.item(chunk).first_link();
        // The index compares handles, and so does not read the item.
        self.free_head(chunk);
        self.index.remove(&mut self.slab, hash, chunk);
        first.map_or(0, |first| self.pins.release_chain(&mut self.slab, first))
    }

    #[inline(always)]
    pub(super) fn free_head(&mut self, chunk: Chunk) {
        let span = self.item(chunk).span();
        if self.header(chunk).is(Field::PACKED) {
            self.forget_packed(chunk);
        }
        self.sizes.remove(self.lru.remove(&mut self.slab, chunk));
        self.slab.free(chunk);
        if let Some((span, tier)) = span.zip(self.tier.as_mut()) {
            tier.forget(span);
        }
    }
}
