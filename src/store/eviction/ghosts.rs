//! The keys that were evicted lately, as 15-bit fingerprints in buckets of eight.
//!
//! A key that comes back while it is remembered has shown that it is used again. This is only a
//! hint: a wrong answer costs hit ratio and never correctness, so resizing may lose entries.

use super::balance::{Balance, Standing};
use crate::op::KeyHash;
use crate::store::arena::class::PAGE_BYTES;
use crate::store::arena::item::{Field, Header};
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::Slab;
use crate::store::index::table::Table;

const WAYS: usize = 8;

/// Newest first; 0 is an empty place. The lowest bit of an entry marks a veteran.
type Bucket = [u16; WAYS];

/// The history never takes more than `1 / MOST_SHARE` of the limit.
const MOST_SHARE: usize = 64;

#[derive(Debug)]
pub struct History {
    table: Table<Bucket>,
    ideal_buckets: usize,
    affordable_buckets: usize,
}

#[inline(always)]
fn fingerprint(hash: KeyHash) -> u16 {
    ((hash.store_bits() >> 32) as u16 & !1).max(2)
}

fn standing(is_veteran: bool) -> Standing {
    if is_veteran { Standing::Veteran } else { Standing::Newcomer }
}

impl History {
    pub fn new() -> Self {
        Self { table: Table::new(), ideal_buckets: 0, affordable_buckets: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.table.pages() * PAGE_BYTES
    }

    /// Sets how many keys to remember. The table follows by [`Self::grow`] and [`Self::shrink`].
    pub fn aim_for(&mut self, keys: usize) {
        self.ideal_buckets = keys.div_ceil(WAYS).min(self.affordable_buckets);
    }

    pub fn set_limit(&mut self, limit_bytes: usize) {
        self.affordable_buckets = limit_bytes / MOST_SHARE / size_of::<Bucket>();
        self.ideal_buckets = self.ideal_buckets.min(self.affordable_buckets);
    }

    #[inline(always)]
    pub fn prefetch(&self, slab: &Slab, hash: KeyHash) {
        if self.table.len() > 0 {
            slab.prefetch(self.table.home(hash.store_bits()), 1);
        }
    }

    /// Remembers an evicted key, if the balance wants it to.
    #[inline]
    pub fn note_eviction(
        &self,
        slab: &mut Slab,
        balance: &mut Balance,
        hash: KeyHash,
        header: &Header,
    ) {
        let is_veteran = header.is(Field::VETERAN);
        if balance.note_eviction(standing(is_veteran)) && self.table.len() > 0 {
            let bucket: &mut Bucket = slab.get_mut(self.table.home(hash.store_bits()));
            bucket.copy_within(..WAYS - 1, 1);
            bucket[0] = fingerprint(hash) | u16::from(is_veteran);
        }
    }

    /// Whether a key that is stored again has earned WARM by that. It is then forgotten.
    ///
    /// A veteran that returns has had its time in WARM and wasted it, so it starts over. That is
    /// what lets part of a loop stay when the whole of it does not fit.
    #[inline]
    pub fn was_evicted_too_soon(
        &self,
        slab: &mut Slab,
        balance: &mut Balance,
        hash: KeyHash,
        bytes: usize,
    ) -> bool {
        if self.table.len() == 0 {
            return false;
        }
        let bucket: &mut Bucket = slab.get_mut(self.table.home(hash.store_bits()));
        let Some(at) = bucket.iter().position(|&entry| entry & !1 == fingerprint(hash)) else {
            return false;
        };
        let is_veteran = std::mem::take(&mut bucket[at]) & 1 == 1;
        // The balance learns only from a key that was the last of its bucket to go.
        if at == 0 {
            balance.note_return(standing(is_veteran), bytes);
        }
        !is_veteran
    }

    #[inline]
    pub fn is_too_small(&self) -> bool {
        self.table.len() < self.ideal_buckets
    }

    #[inline]
    pub fn is_too_large(&self) -> bool {
        self.table.len() > self.most_buckets()
    }

    fn most_buckets(&self) -> usize {
        self.ideal_buckets * 5 / 4
    }

    /// The pages that [`Self::grow`] would take: 0 or 1.
    #[inline]
    pub fn pages_to_grow(&self) -> usize {
        self.table.is_full().into()
    }

    /// Adds a bucket. A fingerprint does not tell which half it belongs to, so both keep it.
    pub fn grow(&mut self, slab: &mut Slab) {
        let bucket = match self.table.len() {
            0 => Bucket::default(),
            len => *slab.get(self.table.bucket(Table::<Bucket>::parent(len))),
        };
        self.table.push(slab, bucket);
    }

    /// Forgets up to a page of buckets.
    pub fn shrink(&mut self, slab: &mut Slab) {
        let len = self.table.len().saturating_sub(Table::<Bucket>::PER_PAGE);
        self.table.truncate(slab, len.max(self.most_buckets()));
    }

    pub fn relocate(&mut self, slab: &mut Slab, page: PageId, position: usize) {
        self.table.relocate(slab, page, position);
    }

    /// Returns the number of pages.
    pub fn check(&self, slab: &Slab) -> usize {
        self.table.check(slab);
        self.table.pages()
    }
}
