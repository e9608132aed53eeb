//! From a key to its item: a chained hash table whose buckets are one cache line each.
//!
//! ```text
//! 0      4           16                  64
//! | next | 12 tags   | 12 item handles   |
//! ```
//!
//! A tag is 8 bits of the hash, and 0 in an empty slot. Every bucket of a chain but the last is
//! full, and an overflow bucket is never empty.

pub mod table;
mod tags;

use bytemuck::{Pod, Zeroable};

use self::table::Table;
use crate::op::{KeyHash, KeyHasher};
use crate::store::arena::class::{BUCKET_BYTES, PAGE_BYTES, SizeClass};
use crate::store::arena::item::Item;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::{Chunk, Slab};

const SLOTS: usize = 12;

/// Items per bucket. The index is sparse, and so faster, while that costs no more than
/// `1 / SPARSE_SHARE` of the limit; for very small items it packs as far as the dense load.
const SPARSE_LOAD: usize = 6;
const DENSE_LOAD: usize = 9;
const SPARSE_SHARE: usize = 40;

#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
struct Bucket {
    next: Chunk,
    tags: [u8; SLOTS],
    items: [Chunk; SLOTS],
}

const _: () = assert!(size_of::<Bucket>() == BUCKET_BYTES);

impl Bucket {
    /// The slots with this tag.
    #[inline(always)]
    fn matching(&self, tag: u8) -> Matches {
        let [first_bytes, ..] = bytemuck::cast_ref::<_, [[u8; 16]; 4]>(self);
        Matches(tags::matching(first_bytes, tag) >> size_of::<Chunk>())
    }

    fn entries(&self) -> impl Iterator<Item = (u8, Chunk)> {
        self.tags.into_iter().zip(self.items).filter(|&(tag, _)| tag != 0)
    }
}

/// A bit for each slot.
struct Matches(u32);

impl Iterator for Matches {
    type Item = usize;

    #[inline(always)]
    fn next(&mut self) -> Option<usize> {
        (self.0 != 0).then(|| {
            let slot = self.0.trailing_zeros() as usize;
            self.0 &= self.0 - 1;
            slot
        })
    }
}

#[inline(always)]
fn tag_of(hash: KeyHash) -> u8 {
    ((hash.store_bits() >> 40) as u8).max(1)
}

/// The buckets of the chain that starts at `home`, which may be the arena's first byte.
#[inline(always)]
fn chain(slab: &Slab, home: Chunk) -> impl Iterator<Item = (Chunk, &Bucket)> {
    let mut next = Some(home);
    std::iter::from_fn(move || {
        let at = next?;
        let bucket: &Bucket = slab.get(at);
        next = bucket.next.some();
        Some((at, bucket))
    })
}

/// A key's hash with the place of its bucket, which holds until the index next changes.
#[derive(Clone, Copy, Debug)]
pub struct Probe {
    pub(in crate::store) hash: KeyHash,
    bucket: Chunk,
}

#[derive(Debug)]
pub struct Index {
    table: Table<Bucket>,
    items: usize,
    expected_items: usize,
    most_sparse_buckets: usize,
    /// The table keeps its size while its count of items is between these two.
    shrinks_below: usize,
    grows_at: usize,
    /// Holds a chain's entries while it is split or merged.
    scratch: Vec<(u8, Chunk)>,
}

impl Index {
    pub const BUCKETS_PER_PAGE: usize = Table::<Bucket>::PER_PAGE;

    /// Takes the first page of a new slab, and starts with some or all of its buckets.
    pub fn new(slab: &mut Slab, buckets: usize, expected_items: usize) -> Self {
        let table = Table::on_first_page(slab, buckets);
        let scratch = Vec::with_capacity(8 * SLOTS);
        let mut index = Self {
            table,
            items: 0,
            expected_items,
            most_sparse_buckets: 0,
            shrinks_below: 0,
            grows_at: 0,
            scratch,
        };
        index.review();
        index
    }

    pub fn set_limit(&mut self, limit_bytes: usize) {
        self.most_sparse_buckets = limit_bytes / SPARSE_SHARE / BUCKET_BYTES;
        self.review();
    }

    pub fn items(&self) -> usize {
        self.items
    }

    pub fn buckets(&self) -> usize {
        self.table.len()
    }

    pub fn bytes(&self, slab: &Slab) -> usize {
        (self.table.pages() + slab.pages_of(SizeClass::OVERFLOW)) * PAGE_BYTES
    }

    #[inline(always)]
    pub fn prefetch_bucket(&self, slab: &Slab, hash: KeyHash) -> Probe {
        let bucket = self.table.home(hash.store_bits());
        slab.prefetch(bucket, 1);
        Probe { hash, bucket }
    }

    /// The first item in the key's own bucket that could be the key's. If there is none, the
    /// chain's next bucket starts loading.
    #[inline(always)]
    pub fn likely_item(&self, slab: &Slab, Probe { hash, bucket }: Probe) -> Option<Chunk> {
        let bucket: &Bucket = slab.get(bucket);
        let slot = bucket.matching(tag_of(hash)).next();
        if slot.is_none() {
            slab.prefetch(bucket.next, 1);
        }
        slot.map(|slot| bucket.items[slot])
    }

    /// Starts loading the second bucket of a chain whose first has arrived.
    #[inline(always)]
    pub fn prefetch_overflow(&self, slab: &Slab, hash: KeyHash) {
        slab.prefetch(slab.get::<Bucket>(self.table.home(hash.store_bits())).next, 1);
    }

    #[inline(always)]
    pub fn find(&self, slab: &Slab, hash: KeyHash, key: &[u8]) -> Option<Chunk> {
        let mut at = self.table.home(hash.store_bits());
        loop {
            let bucket: &Bucket = slab.get(at);
            for slot in bucket.matching(tag_of(hash)) {
                if Item::at(slab, bucket.items[slot]).has_key(key) {
                    return Some(bucket.items[slot]);
                }
            }
            at = bucket.next.some()?;
        }
    }

    /// Whether [`Self::insert`] would take an overflow chunk.
    pub fn is_chain_full(&self, slab: &Slab, hash: KeyHash) -> bool {
        chain(slab, self.table.home(hash.store_bits()))
            .last()
            .is_none_or(|(_, last)| last.matching(0).next().is_none())
    }

    /// May take an overflow chunk.
    #[inline(always)]
    pub fn insert(&mut self, slab: &mut Slab, hash: KeyHash, item: Chunk) {
        place(slab, self.table.home(hash.store_bits()), tag_of(hash), item);
        self.items += 1;
    }

    #[inline]
    pub fn replace(&self, slab: &mut Slab, hash: KeyHash, old: Chunk, new: Chunk) {
        let (at, slot) = slot_of(slab, self.table.home(hash.store_bits()), tag_of(hash), old);
        slab.get_mut::<Bucket>(at).items[slot] = new;
    }

    #[inline(always)]
    pub fn remove(&mut self, slab: &mut Slab, hash: KeyHash, item: Chunk) {
        let home = self.table.home(hash.store_bits());
        let (at, slot) = slot_of(slab, home, tag_of(hash), item);
        slab.get_mut::<Bucket>(at).tags[slot] = 0;
        self.items -= 1;
        if slab.get::<Bucket>(home).next != Chunk::NONE {
            close_gap(slab, home, at, slot);
        }
    }

    #[inline]
    fn ideal_buckets(&self, items: usize) -> usize {
        let sparse = items.max(self.expected_items) / SPARSE_LOAD;
        sparse.min(self.most_sparse_buckets).max(items / DENSE_LOAD)
    }

    #[inline]
    pub fn is_too_small(&self) -> bool {
        self.items >= self.grows_at
    }

    #[inline]
    pub fn is_too_small_for(&self, items: usize) -> bool {
        self.table.len() < self.ideal_buckets(items)
    }

    #[inline]
    pub fn is_too_large(&self) -> bool {
        self.items < self.shrinks_below
    }

    /// Works out the counts of items at which the table wants another size.
    fn review(&mut self) {
        // The fewest items for which `ideal_buckets` is at least this.
        let fewest_items = |buckets: usize| match buckets {
            _ if buckets > self.most_sparse_buckets => buckets * DENSE_LOAD,
            _ if buckets * SPARSE_LOAD > self.expected_items => buckets * SPARSE_LOAD,
            _ => 0,
        };
        // It may be a quarter and a page larger than the ideal.
        let least_ideal =
            (self.table.len().saturating_sub(Table::<Bucket>::PER_PAGE) * 4).div_ceil(5);
        (self.grows_at, self.shrinks_below) =
            (fewest_items(self.table.len() + 1), fewest_items(least_ideal));
    }

    /// The pages that [`Self::split`] would take: 0 or 1.
    #[inline]
    pub fn pages_to_split(&self) -> usize {
        self.table.is_full().into()
    }

    /// Adds one bucket. Two chains never need more overflow buckets than the one they came from.
    pub fn split(&mut self, slab: &mut Slab, hasher: &KeyHasher) {
        let parent = Table::<Bucket>::parent(self.table.len());
        self.table.push(slab, Bucket::zeroed());
        self.review();
        self.take_entries(slab, parent);
        self.scratch.iter().for_each(|&(_, item)| slab.prefetch(item, 2));
        for (tag, item) in self.scratch.drain(..) {
            let hash = hasher.hash(Item::at(slab, item).key());
            place(slab, self.table.home(hash.store_bits()), tag, item);
        }
    }

    /// Takes one bucket away. May take an overflow chunk.
    pub fn merge(&mut self, slab: &mut Slab) {
        let last = self.table.len() - 1;
        self.take_entries(slab, last);
        self.table.truncate(slab, last);
        self.review();
        let home = self.table.bucket(Table::<Bucket>::parent(last));
        self.scratch.drain(..).for_each(|(tag, item)| place(slab, home, tag, item));
    }

    fn take_entries(&mut self, slab: &mut Slab, position: usize) {
        let mut bucket =
            std::mem::replace(slab.get_mut(self.table.bucket(position)), Bucket::zeroed());
        self.scratch.extend(bucket.entries());
        while let Some(overflow) = bucket.next.some() {
            bucket = *slab.get(overflow);
            self.scratch.extend(bucket.entries());
            slab.free(overflow);
        }
    }

    /// The items that share a bucket with hashes like `bits`, and how many low bits they share.
    pub fn neighbours<'a>(
        &self,
        slab: &'a Slab,
        bits: u64,
    ) -> (impl Iterator<Item = Chunk> + use<'a>, u32) {
        let position = self.table.position(bits);
        let entries = chain(slab, self.table.bucket(position)).flat_map(|(_, b)| b.entries());
        (entries.map(|(_, item)| item), self.table.depth(position))
    }

    /// Updates the chain of an overflow bucket that was copied from `old` to `new`.
    pub fn overflow_moved(&self, slab: &mut Slab, hasher: &KeyHasher, old: Chunk, new: Chunk) {
        let (_, item) = slab.get::<Bucket>(new).entries().next().expect("never empty");
        let home = self.table.home(hasher.hash(Item::at(slab, item).key()).store_bits());
        let (before, _) =
            chain(slab, home).find(|(_, bucket)| bucket.next == old).expect("in its items' chain");
        slab.get_mut::<Bucket>(before).next = new;
    }

    pub fn relocate(&mut self, slab: &mut Slab, page: PageId, position: usize) {
        self.table.relocate(slab, page, position);
    }

    /// Checks every entry, and returns the items, the overflow buckets and the number of pages.
    pub fn check(&self, slab: &Slab, hasher: &KeyHasher) -> (Vec<Chunk>, Vec<Chunk>, usize) {
        self.table.check(slab);
        let (mut items, mut overflow) = (Vec::new(), Vec::new());
        for position in 0..self.table.len() {
            for (depth, (at, bucket)) in chain(slab, self.table.bucket(position)).enumerate() {
                let before = items.len();
                for (tag, item) in bucket.entries() {
                    let key = Item::at(slab, item).key();
                    let hash = hasher.hash(key);
                    assert_eq!(
                        (tag, position),
                        (tag_of(hash), self.table.position(hash.store_bits()))
                    );
                    assert_eq!(self.find(slab, hash, key), Some(item), "a key is stored twice");
                    items.push(item);
                }
                assert!(bucket.next == Chunk::NONE || items.len() == before + SLOTS);
                assert!(depth == 0 || items.len() > before);
                overflow.extend((depth > 0).then_some(at));
            }
        }
        assert_eq!(items.len(), self.items);
        let (len, ideal) = (self.table.len(), self.ideal_buckets(self.items));
        assert_eq!(self.is_too_small(), len < ideal);
        assert_eq!(self.is_too_large(), len > ideal * 5 / 4 + Table::<Bucket>::PER_PAGE);
        (items, overflow, self.table.pages())
    }
}

#[inline(always)]
fn slot_of(slab: &Slab, home: Chunk, tag: u8, item: Chunk) -> (Chunk, usize) {
    for (at, bucket) in chain(slab, home) {
        if let Some(slot) = bucket.matching(tag).find(|&slot| bucket.items[slot] == item) {
            return (at, slot);
        }
    }
    unreachable!("every item is in the index")
}

#[inline(always)]
fn place(slab: &mut Slab, home: Chunk, tag: u8, item: Chunk) {
    let mut last = home;
    while let Some(next) = slab.get::<Bucket>(last).next.some() {
        last = next;
    }
    let bucket: &mut Bucket = slab.get_mut(last);
    match bucket.matching(0).next() {
        Some(slot) => (bucket.tags[slot], bucket.items[slot]) = (tag, item),
        None => extend(slab, last, tag, item),
    }
}

/// Puts an entry into a new bucket behind a full one.
fn extend(slab: &mut Slab, last: Chunk, tag: u8, item: Chunk) {
    let (overflow, mut bucket) = (slab.allocate(SizeClass::OVERFLOW), Bucket::zeroed());
    (bucket.tags[0], bucket.items[0]) = (tag, item);
    *slab.get_mut(overflow) = bucket;
    slab.get_mut::<Bucket>(last).next = overflow;
}

/// Refills an emptied slot from the chain's last bucket, which goes if that empties it.
fn close_gap(slab: &mut Slab, home: Chunk, gap: Chunk, slot: usize) {
    let (before, last) = chain(slab, home).fold((home, home), |(_, last), (at, _)| (last, at));
    if gap != last {
        let donor: &mut Bucket = slab.get_mut(last);
        let from = donor.tags.iter().take_while(|&&tag| tag == 0).count();
        let entry = (std::mem::take(&mut donor.tags[from]), donor.items[from]);
        let bucket: &mut Bucket = slab.get_mut(gap);
        (bucket.tags[slot], bucket.items[slot]) = entry;
    }
    if slab.get::<Bucket>(last).tags == [0; SLOTS] {
        slab.get_mut::<Bucket>(before).next = Chunk::NONE;
        slab.free(last);
    }
}
