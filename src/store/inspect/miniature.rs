//! A scaled-down cache without values, which runs the store's own queues and ghost list.
//!
//! An entry is an item whose key is a hash, and whose value has a length but no links. So the
//! queues weigh it as they would the real item, and it takes 48 bytes.

use std::io;

use bytemuck::Zeroable;

use crate::op::{Deadline, KeyHash, KeyHasher};
use crate::store::arena::class::{PAGE_BYTES, SizeClass};
use crate::store::arena::item::{self, Field, Header, Item, Shape};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::eviction::ghosts::GhostList;
use crate::store::eviction::lru::{Lru, Standing};
use crate::store::expiry::epoch::Epoch;
use crate::store::index::Index;
use crate::store::settings::Settings;
use crate::store::work::Work;

/// A header, a key of eight bytes and a chain field.
const ENTRY_BYTES: usize = 44;

/// More than an entry takes with its part of the index and the ghost list.
const RESERVED_BYTES_PER_ENTRY: usize = 96;
const RESERVED_PAGES: usize = 8;

/// As many as share one page of the kernel's.
const FIRST_BUCKETS: usize = 64;

/// Dead entries are looked for in this many buckets before each eviction.
const SWEPT_BUCKETS: u64 = 2;

/// A sampled key, as every miniature of a store knows it.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    bytes: [u8; 8],
    hash: KeyHash,
}

impl Key {
    pub fn new(id: u64, hasher: &KeyHasher) -> Self {
        let bytes = id.to_ne_bytes();
        Self { bytes, hash: hasher.hash(&bytes) }
    }
}

#[derive(Debug)]
pub struct Miniature {
    slab: Slab,
    index: Index,
    lru: Lru,
    ghosts: GhostList,
    hasher: KeyHasher,
    capacity_bytes: usize,
    most_entries: usize,
    /// The bucket that the search for dead entries has reached.
    hand: u64,
    /// Scratch space for the entries that are about to go.
    doomed: Vec<Chunk>,
}

impl Miniature {
    pub fn new(most_entries: usize, settings: &Settings, hasher: KeyHasher) -> io::Result<Self> {
        let pages = most_entries * RESERVED_BYTES_PER_ENTRY / PAGE_BYTES + RESERVED_PAGES;
        let mut slab = Slab::new(pages)?;
        // The index stays dense, since its limit is never set, and so touches the least memory.
        Ok(Self {
            index: Index::new(&mut slab, FIRST_BUCKETS, 0),
            slab,
            lru: Lru::new(settings),
            ghosts: GhostList::default(),
            hasher,
            capacity_bytes: 0,
            most_entries,
            hand: 0,
            doomed: Vec::with_capacity(64),
        })
    }

    /// A lower capacity is reached with the next new entry.
    pub fn set_capacity(&mut self, bytes: usize) {
        self.capacity_bytes = bytes.max(1);
        self.lru.set_limit(self.capacity_bytes, self.capacity_bytes);
        self.ghosts.set_limit(self.capacity_bytes);
    }

    /// Says whether the key is here, and if so counts a use and applies `touch`.
    pub fn get(&mut self, key: &Key, touch: Option<Deadline>, epoch: &Epoch) -> bool {
        let Some(chunk) = self.find(key, epoch) else { return false };
        let header: &mut Header = self.slab.get_mut(chunk);
        header.stamp = epoch.stamp();
        touch.inspect(|&deadline| epoch.set_deadline(header, deadline));
        self.lru.note_use(&mut self.slab, chunk);
        true
    }

    /// Stores the key as an item that takes `bytes`. `makes_lock` counts only if the key is new.
    pub fn put(
        &mut self,
        key: &Key,
        (bytes, makes_lock): (usize, bool),
        deadline: Deadline,
        epoch: &Epoch,
    ) {
        let bytes = bytes.max(ENTRY_BYTES + 1);
        let old = self.find(key, epoch);
        let past: Option<Header> = old.map(|old| *self.slab.get(old));
        old.inspect(|&old| self.remove(old));
        while self.is_full_for(bytes) && self.free_some(epoch) {}

        let mut header = Header::zeroed();
        header.stamp = epoch.stamp();
        epoch.set_deadline(&mut header, deadline);
        header.set(Field::HITS, past.map_or(0, |past| past.get(Field::HITS)));
        let Self { slab, lru, ghosts, index, .. } = self;
        let (head, len) = (SizeClass::holding(ENTRY_BYTES), bytes - ENTRY_BYTES);
        let shape = Shape { head, pages: 0, blocks: 0, inline_len: 0, len, footprint_bytes: bytes };
        let chunk = slab.allocate(head);
        item::format(slab, chunk, &shape, (&key.bytes, 0), header);
        let standing = past.as_ref().map(Standing::of).unwrap_or_else(|| Standing {
            is_lock: makes_lock,
            is_proven: ghosts.was_evicted_too_soon(slab, lru.balance(), key.hash, bytes),
        });
        index.insert(slab, key.hash, chunk);
        lru.admit(slab, (chunk, bytes), standing, (deadline, epoch.now()));
        self.resize_tables();
    }

    pub fn delete(&mut self, key: &Key, epoch: &Epoch) {
        if let Some(chunk) = self.find(key, epoch) {
            self.remove(chunk);
        }
    }

    /// Keeps only the keys whose id `is_kept`.
    pub fn retain(&mut self, is_kept: impl Fn(u64) -> bool) {
        for bucket in 0..self.index.buckets() as u64 {
            self.purge(bucket, |item| !is_kept(bytemuck::pod_read_unaligned(item.key())));
        }
    }

    fn find(&mut self, key: &Key, epoch: &Epoch) -> Option<Chunk> {
        let chunk = self.index.find(&self.slab, key.hash, &key.bytes)?;
        if epoch.death(self.slab.get(chunk)).is_some() {
            self.remove(chunk);
            return None;
        }
        Some(chunk)
    }

    fn is_full_for(&self, bytes: usize) -> bool {
        self.lru.bytes() + bytes > self.capacity_bytes || self.index.items() >= self.most_entries
    }

    /// Removes dead entries, or else evicts one, unless there is none.
    fn free_some(&mut self, epoch: &Epoch) -> bool {
        let entries = self.index.items();
        for _ in 0..SWEPT_BUCKETS {
            self.hand = (self.hand + 1) % self.index.buckets() as u64;
            self.purge(self.hand, |item| epoch.death(item.header).is_some());
        }
        if self.index.items() == entries
            && let Some(chunk) = self.lru.victim(&mut self.slab, None, epoch, &mut Work::request())
        {
            let Self { slab, lru, ghosts, .. } = self;
            let item = Item::at(slab, chunk);
            let (header, hash) = (*item.header, self.hasher.hash(item.key()));
            ghosts.note_eviction(slab, lru.balance(), hash, &header);
            ghosts.aim_for(lru.capacity_outside_warm().min(self.most_entries));
            self.remove(chunk);
        }
        self.index.items() < entries
    }

    fn purge(&mut self, bucket: u64, is_doomed: impl Fn(Item<'_>) -> bool) {
        let (entries, _) = self.index.neighbours(&self.slab, bucket);
        self.doomed.extend(entries.filter(|&chunk| is_doomed(Item::at(&self.slab, chunk))));
        while let Some(chunk) = self.doomed.pop() {
            self.remove(chunk);
        }
    }

    fn remove(&mut self, chunk: Chunk) {
        let hash = self.hasher.hash(Item::at(&self.slab, chunk).key());
        self.index.remove(&mut self.slab, hash, chunk);
        self.lru.remove(&mut self.slab, chunk);
        self.slab.free(chunk);
    }

    fn resize_tables(&mut self) {
        if self.index.is_too_small() {
            self.index.split(&mut self.slab, &self.hasher);
        }
        if self.ghosts.is_too_small() {
            self.ghosts.grow(&mut self.slab);
        } else if self.ghosts.is_too_large() {
            self.ghosts.shrink(&mut self.slab);
        }
    }
}
