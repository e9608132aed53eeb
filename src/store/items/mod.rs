//! The items and every structure that knows of them.
//!
//! An item is in the slab, the index and one queue, or in none of them. Anybody may look at those,
//! but only the code in this folder changes them. Nothing here reclaims memory or applies a
//! command's rules.

pub mod compact;
mod insert;
mod lookup;
mod packed;
mod pin;
mod remove;
pub mod stats;
pub mod tables;

use std::io;
use std::num::NonZeroU64;

pub use self::insert::{Content, Draft};
pub use self::lookup::describe_unpacked;
use self::stats::{ClassStat, Sizes, Stat, StoreStats};
use crate::op::{Deadline, KeyHash, KeyHasher, Outcome, Time, Ttl};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Header, Item};
use crate::store::arena::pages::PageId;
use crate::store::arena::pins::Pins;
use crate::store::arena::slab::{Chunk, PAGE_COST_BYTES, Slab};
use crate::store::compression::Compression;
use crate::store::eviction::ghosts::GhostList;
use crate::store::eviction::log::EvictionLog;
use crate::store::eviction::lru::Lru;
use crate::store::expiry::deadlines::Deadlines;
use crate::store::expiry::departed::Departed;
use crate::store::expiry::epoch::Epoch;
use crate::store::flash::Tier;
use crate::store::index::Index;
use crate::store::settings::Settings;
use crate::store::work::Meter;

/// An outcome whose value is that of the item in the chunk.
pub type ChunkOutcome = Outcome<Chunk>;

#[derive(Debug)]
pub struct Items {
    settings: Settings,
    hasher: KeyHasher,
    epoch: Epoch,
    last_cas: u64,
    /// What the store may take now. The settings have its even share.
    limit_bytes: usize,

    slab: Slab,
    pins: Pins,
    index: Index,
    lru: Lru,
    ghosts: GhostList,
    deadlines: Deadlines,
    departed: Departed,
    tier: Option<Box<Tier>>,
    compression: Option<Box<Compression>>,

    /// The item that a write is about to replace: not to be evicted, and followed if it moves.
    exempt: Option<Chunk>,
    /// A guess at the size of the next hit, for prefetching.
    last_hit_bytes: usize,

    stats: Box<StoreStats>,
    sizes: Box<Sizes>,
    meter: Meter,
    /// The footprints of all items that were evicted since start-up.
    evicted_bytes: u64,
    eviction_log: EvictionLog,

    /// Holds the end of a value while that is extended.
    scratch: Vec<u8>,
}

impl Items {
    pub fn new(settings: Settings, hasher: KeyHasher) -> io::Result<Self> {
        let limit_pages = settings.limit_bytes / PAGE_COST_BYTES;
        let mut slab = Slab::new(limit_pages)?;
        slab.use_huge_pages(settings.wants_huge_pages());
        let mut items = Self {
            hasher,
            epoch: Epoch::default(),
            last_cas: settings.shard.0.into(),
            limit_bytes: 0,
            index: Index::new(&mut slab, Index::BUCKETS_PER_PAGE, settings.expected_items),
            slab,
            pins: Pins::default(),
            lru: Lru::new(&settings),
            ghosts: GhostList::default(),
            deadlines: Deadlines::new(limit_pages)?,
            departed: Departed::default(),
            tier: (settings.flash.as_ref())
                .map(|flash| Box::new(Tier::new(flash, settings.shard, settings.shards))),
            compression: None,
            exempt: None,
            last_hit_bytes: 0,
            stats: Box::default(),
            sizes: Box::default(),
            meter: Meter::default(),
            evicted_bytes: 0,
            eviction_log: EvictionLog::new(),
            scratch: Vec::new(),
            settings,
        };
        items.set_limit(items.settings.limit_bytes)?;
        Ok(items)
    }

    // The limit.

    #[inline(always)]
    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    /// Makes sure of the address space for a limit.
    pub fn reserve(&mut self, limit_bytes: usize) -> io::Result<()> {
        self.deadlines.grow(limit_bytes / PAGE_COST_BYTES)?;
        self.slab.reserve(limit_bytes / PAGE_COST_BYTES)
    }

    /// Gives back the address space that neither the limit nor the even share needs.
    pub fn unreserve(&mut self) -> io::Result<()> {
        self.slab.unreserve(self.settings.limit_bytes / PAGE_COST_BYTES)
    }

    pub fn set_limit(&mut self, limit_bytes: usize) -> io::Result<()> {
        self.set_page_limit(limit_bytes / PAGE_COST_BYTES)?;
        self.limit_bytes = limit_bytes;
        self.index.set_limit(limit_bytes);
        self.lru.set_limit(limit_bytes, self.settings.limit_bytes);
        self.ghosts.set_limit(limit_bytes);
        Ok(())
    }

    /// Sets the limit, and makes it the even share.
    pub fn set_share(&mut self, share_bytes: usize) -> io::Result<()> {
        self.set_limit(share_bytes)?;
        self.settings.limit_bytes = share_bytes;
        self.lru.set_limit(share_bytes, share_bytes);
        self.slab.use_huge_pages(self.settings.wants_huge_pages());
        Ok(())
    }

    /// Sets only the slab's limit. The tables and queues keep the sizes that suit `limit_bytes`.
    pub fn set_page_limit(&mut self, pages: usize) -> io::Result<()> {
        self.reserve(pages * PAGE_COST_BYTES)?;
        self.slab.set_limit(pages)
    }

    /// Overrides [`Settings::evict`].
    pub fn allow_evictions(&mut self, evicts: bool) {
        self.settings.evict = evicts;
    }

    // Time and CAS.

    /// Returns whether a flush took effect.
    #[inline(always)]
    pub fn advance(&mut self, now: Time) -> bool {
        self.epoch.advance(now)
    }

    #[inline(always)]
    pub fn now(&self) -> Time {
        self.epoch.now()
    }

    #[inline]
    pub fn deadline(&self, ttl: Ttl) -> Deadline {
        ttl.deadline(self.epoch.now())
    }

    pub fn plan_flush(&mut self, at: Time) {
        self.epoch.plan_flush(at);
    }

    /// Records the earliest deadline on a page that has just been swept.
    pub fn set_page_deadline(&mut self, page: PageId, earliest: Deadline) {
        self.deadlines.set(page, earliest);
    }

    #[inline]
    pub fn choose_cas(&mut self, wish: Option<NonZeroU64>) -> u64 {
        match wish {
            _ if !self.settings.cas => 0,
            Some(cas) => cas.get(),
            None => {
                self.last_cas += u64::from(self.settings.shards);
                self.last_cas
            }
        }
    }

    pub fn last_cas(&self) -> u64 {
        self.last_cas
    }

    /// Makes this store's next CAS values greater than `cas`.
    pub fn continue_cas_after(&mut self, cas: u64) {
        let Settings { shard, shards, .. } = self.settings;
        self.last_cas = self.last_cas.max(cas.next_multiple_of(shards.into()) + u64::from(shard.0));
    }

    // Counting.

    #[inline(always)]
    pub fn count(&mut self, stat: Stat) {
        self.stats.count(stat);
    }

    #[inline(always)]
    pub fn count_in(&mut self, class: ShownClass, stat: ClassStat) {
        self.stats.add_in(class, stat, 1);
    }

    /// Says how much of the next items to prefetch.
    #[inline(always)]
    pub fn expect_hits_of(&mut self, footprint_bytes: usize) {
        self.last_hit_bytes = footprint_bytes;
    }

    pub fn add_in(&mut self, class: ShownClass, stat: ClassStat, count: usize) {
        self.stats.add_in(class, stat, count);
    }

    pub fn reset_counters(&mut self) {
        *self.stats = StoreStats::default();
        self.lru.reset_moves();
        self.tier.iter_mut().for_each(|tier| tier.reset_counters());
    }

    #[inline(always)]
    pub fn meter(&mut self) -> &mut Meter {
        &mut self.meter
    }

    #[inline]
    pub fn work_done(&self) -> u64 {
        self.meter.read()
    }

    #[inline]
    pub fn evicted_bytes(&self) -> u64 {
        self.evicted_bytes
    }

    #[inline]
    pub fn eviction_log(&mut self) -> &mut EvictionLog {
        &mut self.eviction_log
    }

    // The parts, to look at.

    #[inline(always)]
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    pub fn hasher(&self) -> &KeyHasher {
        &self.hasher
    }

    #[inline(always)]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.hasher.hash(key)
    }

    #[inline(always)]
    pub fn epoch(&self) -> &Epoch {
        &self.epoch
    }

    #[inline(always)]
    pub fn slab(&self) -> &Slab {
        &self.slab
    }

    /// For pages that belong to no item.
    pub fn slab_mut(&mut self) -> &mut Slab {
        &mut self.slab
    }

    #[inline(always)]
    pub fn pins(&self) -> &Pins {
        &self.pins
    }

    #[inline(always)]
    pub fn item(&self, chunk: Chunk) -> Item<'_> {
        Item::at(&self.slab, chunk)
    }

    #[inline(always)]
    pub fn header(&self, chunk: Chunk) -> &Header {
        self.slab.get(chunk)
    }

    #[inline(always)]
    pub fn index(&self) -> &Index {
        &self.index
    }

    #[inline(always)]
    pub fn lru(&self) -> &Lru {
        &self.lru
    }

    #[inline(always)]
    pub fn ghosts(&self) -> &GhostList {
        &self.ghosts
    }

    #[inline(always)]
    pub fn deadlines(&self) -> &Deadlines {
        &self.deadlines
    }

    pub fn stats(&self) -> &StoreStats {
        &self.stats
    }

    pub fn sizes(&self) -> &Sizes {
        &self.sizes
    }

    // The flash tier. It does its own accounting, and is told from here when a stub goes.

    #[inline(always)]
    pub fn tier(&self) -> Option<&Tier> {
        self.tier.as_deref()
    }

    #[inline(always)]
    pub fn tier_mut(&mut self) -> Option<&mut Tier> {
        self.tier.as_deref_mut()
    }

    /// The tier beside the items that it copies from. Only a store with stubs may ask.
    pub fn slab_and_tier(&mut self) -> (&Slab, &mut Tier) {
        (&self.slab, self.tier.as_mut().expect("the store has a flash tier"))
    }
}
