//! The ghost list: the keys evicted lately, as 15-bit fingerprints in buckets of eight.
//!
//! A key that comes back while it is remembered has shown that it is used again. This is only a
//! hint: a wrong answer costs hit ratio and never correctness, so resizing may lose entries.

use super::balance::Balance;
use crate::op::KeyHash;
use crate::store::arena::class::PAGE_BYTES;
use crate::store::arena::item::{Field, Header};
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::Slab;
use crate::store::index::table::Table;

const WAYS: usize = 8;

/// Newest first; 0 is an empty place. The lowest bit of an entry says that it was in WARM.
type GhostBucket = [u16; WAYS];

/// The ghost list never takes more than `1 / MOST_SHARE` of the limit.
const MOST_SHARE: usize = 64;

#[derive(Debug, Default)]
pub struct GhostList {
    table: Table<GhostBucket>,
    ideal_buckets: usize,
    affordable_buckets: usize,
}

#[inline(always)]
fn fingerprint(hash: KeyHash) -> u16 {
    ((hash.store_bits() >> 32) as u16 & !1).max(2)
}

impl GhostList {
    pub fn bytes(&self) -> usize {
        self.table.pages() * PAGE_BYTES
    }

    /// Sets how many keys to remember. The table follows by [`Self::grow`] and [`Self::shrink`].
    pub fn aim_for(&mut self, keys: usize) {
        self.ideal_buckets = keys.div_ceil(WAYS).min(self.affordable_buckets);
    }

    pub fn set_limit(&mut self, limit_bytes: usize) {
        self.affordable_buckets = limit_bytes / MOST_SHARE / size_of::<GhostBucket>();
        self.ideal_buckets = self.ideal_buckets.min(self.affordable_buckets);
    }

    #[inline(always)]
    pub fn prefetch(&self, slab: &Slab, hash: KeyHash) {
        if self.table.len() > 0 {
            slab.prefetch(self.table.home(hash.store_bits()), 1);
        }
    }

    /// Remembers an evicted key, if the balance wants it to.
    #[inline(always)]
    pub fn note_eviction(
        &self,
        slab: &mut Slab,
        balance: &mut Balance,
        hash: KeyHash,
        header: &Header,
    ) {
        let was_warm = header.is(Field::WAS_WARM);
        if balance.note_eviction(was_warm) && self.table.len() > 0 {
            let bucket: &mut GhostBucket = slab.get_mut(self.table.home(hash.store_bits()));
            bucket.copy_within(..WAYS - 1, 1);
            bucket[0] = fingerprint(hash) | u16::from(was_warm);
        }
    }

    /// Whether a key that is being stored was evicted lately, and so deserves WARM. Its entry is
    /// removed.
    ///
    /// A key that was evicted after a stay in WARM does not deserve it, and starts over. That lets
    /// part of a loop stay cached when the whole of it does not fit.
    #[inline(always)]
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
        let bucket: &mut GhostBucket = slab.get_mut(self.table.home(hash.store_bits()));
        let is_match = |entry: &u16| entry & !1 == fingerprint(hash);
        // Most keys are not here, and this test of all entries compiles to vector instructions.
        if !bucket.iter().fold(false, |found, entry| found | is_match(entry)) {
            return false;
        }
        let at = bucket.iter().take_while(|entry| !is_match(entry)).count();
        let was_warm = std::mem::take(&mut bucket[at]) & 1 == 1;
        // Only the bucket's newest entry is recent enough to adjust WARM's share.
        if at == 0 {
            balance.note_return(was_warm, bytes);
        }
        !was_warm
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
            0 => GhostBucket::default(),
            len => *slab.get(self.table.bucket(Table::<GhostBucket>::parent(len))),
        };
        self.table.push(slab, bucket);
    }

    /// Forgets up to a page of buckets.
    pub fn shrink(&mut self, slab: &mut Slab) {
        let len = self.table.len().saturating_sub(Table::<GhostBucket>::PER_PAGE);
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
