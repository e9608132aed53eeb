//! The items and every structure that knows of them.
//!
//! An item is in the slab, the index and one queue, or in none of them. Nothing here makes room or
//! applies a command's rules.

pub mod counters;

use std::io;
use std::num::NonZeroU64;

use self::counters::{ClassEvent, Event, Sizes, Tally};
use crate::op::{Deadline, End, ItemInfo, KeyHash, KeyHasher, Lease, Outcome, Request, Ttl};
use crate::store::arena::chain::{self, StoredValue, Writer};
use crate::store::arena::class::{PAGE_BYTES, PAGE_DATA_BYTES};
use crate::store::arena::item::{self, Field, Header, Item, Shape};
use crate::store::arena::slab::{Chunk, PAGE_COST_BYTES, Slab};
use crate::store::eviction::ghosts::History;
use crate::store::eviction::log::EvictionLog;
use crate::store::eviction::lru::{Lru, Segment};
use crate::store::expiry::deadlines::Deadlines;
use crate::store::expiry::departed::Departed;
use crate::store::expiry::epoch::{Death, Epoch};
use crate::store::flash::{Span, Tier};
use crate::store::index::Index;
use crate::store::settings::Settings;
use crate::store::work::{Meter, Work};

/// An outcome whose value is that of the item in the chunk.
pub type Reply = Outcome<Chunk>;

#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    Whole(&'a [u8]),
    /// A counter's next value, which does not count as a new item.
    Number(&'a [u8]),
    /// The old value with this at one end.
    Joined(End, &'a [u8]),
}

#[derive(Debug)]
pub struct Items {
    pub settings: Settings,
    pub hasher: KeyHasher,
    pub epoch: Epoch,
    pub last_cas: u64,
    /// What the store may take now. The settings have its even share.
    pub limit_bytes: usize,

    pub slab: Slab,
    pub index: Index,
    pub lru: Lru,
    pub history: History,
    pub deadlines: Deadlines,
    pub departed: Departed,
    pub flash: Option<Box<Tier>>,

    /// The item that a write is about to replace: not to be evicted, and followed if it moves.
    pub spared: Option<Chunk>,
    /// A guess at the size of the next hit, for prefetching.
    pub last_hit_bytes: usize,

    pub tally: Box<Tally>,
    pub sizes: Box<Sizes>,
    pub meter: Meter,
    pub eviction_log: EvictionLog,

    /// Scratch space for the end of a value that is being extended.
    loose_bytes: Vec<u8>,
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
            index: Index::new(&mut slab, settings.expected_items),
            slab,
            lru: Lru::new(&settings),
            history: History::new(),
            deadlines: Deadlines::new(limit_pages)?,
            flash: (settings.flash.as_ref())
                .map(|flash| Box::new(Tier::new(flash, settings.shard, settings.shards))),
            departed: Departed::new(),
            spared: None,
            last_hit_bytes: 0,
            tally: Box::default(),
            sizes: Box::default(),
            meter: Meter::default(),
            eviction_log: EvictionLog::new(),
            loose_bytes: Vec::with_capacity(PAGE_BYTES),
            settings,
        };
        items.set_limit(items.settings.limit_bytes)?;
        Ok(items)
    }

    pub fn reserve(&mut self, limit_bytes: usize) -> io::Result<()> {
        self.deadlines.grow(limit_bytes / PAGE_COST_BYTES)?;
        self.slab.reserve(limit_bytes / PAGE_COST_BYTES)
    }

    pub fn set_limit(&mut self, limit_bytes: usize) -> io::Result<()> {
        self.reserve(limit_bytes)?;
        self.slab.set_limit(limit_bytes / PAGE_COST_BYTES)?;
        self.limit_bytes = limit_bytes;
        self.index.set_limit(limit_bytes);
        self.lru.set_limit(limit_bytes);
        self.history.set_limit(limit_bytes);
        Ok(())
    }

    /// The key's live item. A dead one is removed on the way.
    #[inline(always)]
    pub fn find(&mut self, request: &Request<'_>) -> Option<Chunk> {
        let found = self.index.find(&self.slab, request.hash, request.key);
        if let Some(chunk) = found {
            if self.epoch.death(self.slab.get(chunk)).is_none() {
                return found;
            }
            let links = self.reclaim(chunk, request.hash);
            self.meter.add_work(links * Work::HOP);
        }
        self.tally.count(match self.departed.recall(request.hash)? {
            Death::Expired => Event::GetExpired,
            Death::Flushed => Event::GetFlushed,
        });
        None
    }

    pub fn describe_created(&self, chunk: Chunk) -> ItemInfo {
        let info = describe(Item::at(&self.slab, chunk), &self.epoch);
        ItemInfo { created: true, deadline: Deadline::NEVER, ..info }
    }

    /// A stub's value must have been fetched.
    #[inline(always)]
    pub fn value(&self, chunk: Chunk) -> StoredValue<'_> {
        let item = Item::at(&self.slab, chunk);
        match (item.span(), &self.flash) {
            (Some(span), Some(tier)) => {
                StoredValue::elsewhere(&self.slab, tier.value(span, item.key().len()))
            }
            _ => StoredValue::of(&self.slab, item),
        }
    }

    /// The oldest stub and its record.
    pub fn tail(&self) -> Option<(Chunk, Span)> {
        let chunk = self.lru.oldest(Segment::Flash)?;
        Some((chunk, Item::at(&self.slab, chunk).span()?))
    }

    #[inline(always)]
    pub fn note_use(&mut self, chunk: Chunk) {
        let header: &mut Header = self.slab.get_mut(chunk);
        if header.stamp != self.epoch.stamp() {
            header.stamp = self.epoch.stamp();
        }
        self.lru.note_use(&mut self.slab, chunk);
    }

    #[inline]
    pub fn deadline(&self, ttl: Ttl) -> Deadline {
        ttl.deadline(self.epoch.now())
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

    /// Sends a rewritten item back to where new ones enter, unless it is there or in WARM.
    #[inline(always)]
    pub fn renew(&mut self, chunk: Chunk, deadline: Deadline) {
        let (segment, entrance) =
            (Segment::of(self.slab.get(chunk)), self.lru.entrance(deadline, self.epoch.now()));
        if segment != Segment::Warm && segment != entrance {
            let bytes = self.lru.remove(&mut self.slab, chunk);
            self.lru.admit(&mut self.slab, chunk, bytes, entrance);
        }
    }

    pub fn set_deadline(&mut self, chunk: Chunk, deadline: Deadline) {
        let header: &mut Header = self.slab.get_mut(chunk);
        self.epoch.set_deadline(header, deadline);
        // TEMP moves only when it overflows, so an item that no longer expires soon must leave.
        if Segment::of(header) == Segment::Temp
            && self.lru.entrance(deadline, self.epoch.now()) == Segment::Hot
        {
            self.lru.relink(&mut self.slab, chunk, Segment::Hot);
        }
        self.deadlines.note(chunk.page(), deadline);
    }

    /// Frees `old`, which stays in the index, and writes the new item's key, flags and value.
    #[inline(always)]
    pub fn lay_out(
        &mut self,
        key: &[u8],
        old: Option<Chunk>,
        shape: &Shape,
        flags: u32,
        content: Content<'_>,
    ) -> Chunk {
        let (Content::Whole(value) | Content::Number(value) | Content::Joined(_, value)) = content;
        let mut kept = None;
        // All is copied but the whole pages before an append, which are only walked through.
        let is_append = matches!(content, Content::Joined(End::Back, _));
        self.meter.add_bytes(if is_append {
            value.len() + shape.len % PAGE_DATA_BYTES
        } else {
            shape.len
        });
        self.meter.add_work(shape.pages * Work::HOP);
        if let Some(old) = old {
            if let Content::Joined(end, _) = content {
                kept = Some((end, chain::dismantle(&mut self.slab, old, &mut self.loose_bytes)));
            } else {
                let first = Item::at(&self.slab, old).first_link();
                self.meter.add_work(chain::free(&mut self.slab, first) * Work::HOP);
            }
            self.free_head(old);
        }
        let slab = &mut self.slab;
        let chunk = slab.allocate(shape.head);
        item::format(slab, chunk, shape, key, flags);
        let mut writer = Writer::new(chunk, shape);
        match kept {
            None if !shape.is_chained() => item::inline_mut(slab, chunk).copy_from_slice(value),
            None => writer.write(slab, value),
            Some((End::Back, pages)) => {
                writer.adopt(slab, pages);
                writer.write(slab, &self.loose_bytes);
                writer.write(slab, value);
            }
            Some((End::Front, pages)) => {
                writer.write(slab, value);
                writer.drain(slab, pages);
                writer.write(slab, &self.loose_bytes);
            }
        }
        chunk
    }

    /// Removes an item at a client's request.
    #[inline]
    pub fn delete(&mut self, chunk: Chunk, hash: KeyHash) {
        let links = self.remove(chunk, hash);
        self.meter.add_work(links * Work::HOP);
    }

    /// Tells the log of a live item that is about to be evicted.
    #[inline(always)]
    pub fn log_eviction(&mut self, chunk: Chunk, hash: KeyHash) {
        if self.eviction_log.wants(hash) {
            let item = Item::at(&self.slab, chunk);
            self.eviction_log.note(item.key(), describe(item, &self.epoch));
        }
    }

    /// Removes an item, and says how many links it had.
    #[inline]
    pub fn remove(&mut self, chunk: Chunk, hash: KeyHash) -> usize {
        self.index.remove(&mut self.slab, hash, chunk);
        let first = Item::at(&self.slab, chunk).first_link();
        self.free_head(chunk);
        chain::free(&mut self.slab, first)
    }

    /// Removes an item that has expired or was flushed, and says how many links it had.
    pub fn reclaim(&mut self, chunk: Chunk, hash: KeyHash) -> usize {
        let item = Item::at(&self.slab, chunk);
        self.departed.remember(hash, self.epoch.death(item.header).unwrap_or(Death::Expired));
        self.tally.count_in(item.shown_class(), ClassEvent::Reclaimed);
        if !item.header.is(Field::FETCHED) {
            self.tally.count_in(item.shown_class(), ClassEvent::ExpiredUnfetched);
        }
        self.remove(chunk, hash)
    }

    #[inline(always)]
    fn free_head(&mut self, chunk: Chunk) {
        if let Some(tier) = &mut self.flash
            && let Some(span) = Item::at(&self.slab, chunk).span()
        {
            tier.forget(span);
        }
        self.sizes.remove(self.lru.remove(&mut self.slab, chunk));
        self.slab.free(chunk);
    }

    /// Starts loading all that points at an item, and returns its hash.
    #[inline]
    pub fn prepare_to_unlink(&self, chunk: Chunk) -> KeyHash {
        let item = Item::at(&self.slab, chunk);
        let hash = self.hasher.hash(item.key());
        self.index.prefetch_bucket(&self.slab, hash);
        self.slab.prefetch(item.header.newer, 1);
        self.slab.prefetch(item.header.older, 1);
        hash
    }
}

#[inline(always)]
pub fn describe(item: Item<'_>, epoch: &Epoch) -> ItemInfo {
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
