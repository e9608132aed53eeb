//! Filling an empty store with saved items, hottest first.
//!
//! Each item joins the old end of its queue, and nothing is evicted. The store starts from the
//! least memory that it can have, and asks for more a page at a time.

use super::insert::{self, NotRestored};
use super::layout::SavedLayout;
use super::saved::SavedItem;
use crate::op::{KeyHash, Time};
use crate::store::Store;
use crate::store::arena::slab::PAGE_COST_BYTES;
use crate::store::compression::SavedDictionaries;
use crate::store::eviction::lru::Segment;
use crate::store::items::{Items, tables};
use crate::store::reclaim::Need;
use crate::store::settings::Settings;

/// The memory that a store has before it asks for any.
pub const FIRST_RESTORE_BYTES: usize =
    Settings::LEAST_LIMIT_BYTES / PAGE_COST_BYTES * PAGE_COST_BYTES;

impl Store {
    /// After a load, whether any of what the flash files hold is still needed.
    pub fn has_items_on_flash(&self) -> bool {
        self.items.lru().bytes_in(Segment::Flash) > 0
    }
}

/// `G` is asked for more memory, in bytes, and says whether it grants that.
pub struct Restore<'s, G> {
    items: &'s mut Items,
    grant: G,
    layout: Option<SavedLayout>,
}

impl<'s, G: FnMut(usize) -> bool> Restore<'s, G> {
    pub(in crate::store) fn new(items: &'s mut Items, grant: G, now: Time) -> Self {
        debug_assert_eq!(items.index().items(), 0);
        items.advance(now);
        let pages = FIRST_RESTORE_BYTES / PAGE_COST_BYTES;
        items.set_page_limit(pages).expect("a lower limit needs no address space");
        Self { items, grant, layout: None }
    }

    /// Makes the store's next CAS values greater than `last_cas`, and adopts a pending flush.
    pub fn inherit(&mut self, last_cas: u64, pending_flush: Option<Time>) {
        self.items.continue_cas_after(last_cas);
        if let Some(at) = pending_flush {
            self.items.plan_flush(at);
        }
    }

    /// Takes over the log that `state` describes, if it is still on the disk. Until then, stubs
    /// are refused.
    pub fn resume_flash(&mut self, state: &[u8]) {
        self.items.tier_mut().into_iter().for_each(|tier| tier.resume(state));
    }

    /// Adopts the dictionary that the saved store was packing with, if this store packs and has
    /// none yet.
    pub fn inherit_dictionary(&mut self, saved: &SavedDictionaries) {
        self.items.compression_mut().into_iter().for_each(|compression| compression.inherit(saved));
    }

    /// Grows the index while it is empty, which spares hashing the keys again at every split.
    pub fn expect(&mut self, items: usize) {
        while self.items.index().is_too_small_for(items) && self.grow_index() {}
    }

    /// In place of [`Self::expect`], lays the items out as the store that saved them did.
    pub fn follow(&mut self, layout: SavedLayout) {
        while self.items.index().buckets() < layout.buckets() && self.grow_index() {}
        self.layout = Some(layout);
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        self.items.prefetch_bucket(hash);
    }

    /// `dictionaries` are those of the store that saved the item.
    pub fn add(
        &mut self,
        item: &SavedItem<'_, &[u8]>,
        hash: KeyHash,
        dictionaries: &SavedDictionaries,
    ) -> Result<(), NotRestored> {
        // A layout is sure to fit only if every item keeps its size.
        let mut checked =
            insert::check(self.items, item, hash, (dictionaries, self.layout.is_none()))?;
        let (shape, slab) = (&mut checked.shape, self.items.slab());
        shape.head = match &mut self.layout {
            Some(layout) => layout.take_place(shape.head, slab),
            None => slab.class_for(shape.head),
        };
        // Count only the pages that it really needs, since the store that saved it may have had
        // none to spare.
        let overflows = self.items.index().is_chain_full(slab, hash);
        let pages = Need::new(shape, None, false).overflowing(overflows).free_pages(slab);
        let grows =
            self.layout.is_none() && self.find_pages(pages + tables::pages_to_grow(self.items));
        if !grows && !self.find_pages(pages) {
            insert::abandon(self.items, checked);
            return Err(NotRestored::NoMemory);
        }

        insert::place(self.items, item, hash, checked);
        if grows {
            tables::grow(self.items);
        }
        Ok(())
    }

    fn grow_index(&mut self) -> bool {
        let has_page = self.find_pages(self.items.index().pages_to_split());
        has_page.then(|| tables::grow_index(self.items)).is_some()
    }

    /// Raises the limit if fewer than `pages` are free. Returns whether that many are free now.
    #[inline]
    fn find_pages(&mut self, pages: usize) -> bool {
        let lacking = pages.saturating_sub(self.items.slab().pages().available());
        lacking == 0 || self.raise_limit(lacking)
    }

    fn raise_limit(&mut self, more_pages: usize) -> bool {
        let pages = self.items.slab().pages().limit() + more_pages;
        pages * PAGE_COST_BYTES <= Settings::MAX_LIMIT_BYTES
            && (self.grant)(more_pages * PAGE_COST_BYTES)
            && self.items.set_page_limit(pages).is_ok()
    }
}
