//! Emptying a page by moving what is on it, so that no memory is stuck in a class or above the
//! limit. Whatever points at a moved chunk is updated before anything else runs.

use super::class::{Class, PAGE_BYTES};
use super::item::{Header, Item};
use super::pages::PageId;
use super::slab::{Chunk, PageUse};
use super::tally::Event;
use super::work::Work;
use super::{Store, chain};
use crate::op::{Deadline, KeyHash};

/// The most pages returned to the kernel in one call.
const RELEASED_PER_STEP: usize = 32;

impl Store {
    /// Frees a page of a class that has a page's worth of free chunks, if there is one.
    #[inline(always)]
    pub(super) fn pack(&mut self, work: &mut Work) -> bool {
        self.slab.page_to_pack().map(|page| self.vacate(page, work)).is_some()
    }

    /// Takes a step towards a lower top. There must be a free page below it.
    pub(super) fn lower_top(&mut self, work: &mut Work) {
        let (top, highest) = (self.slab.pages().top(), self.slab.pages().highest());
        self.vacate(highest, work);
        self.slab.lower_top(RELEASED_PER_STEP);
        let released = self.slab.pages().top()..top;
        work.spend((released.len() + 1) * Work::RELEASE);
        self.deadlines.release(released);
    }

    fn vacate(&mut self, page: PageId, work: &mut Work) {
        match self.slab.use_of(page) {
            PageUse::Free => return,
            PageUse::Table { position } => {
                self.index.relocate(&mut self.slab, page, position);
                self.history.relocate(&mut self.slab, page, position);
                work.spend(PAGE_BYTES / Work::COPIED_BYTES_PER_UNIT);
            }
            PageUse::Chunks(class) => {
                self.slab.withdraw(class, page);
                let moved = if class.holds_items() {
                    self.move_items(page, class)
                } else {
                    self.move_links(page, class)
                };
                work.spend(
                    moved * (Work::ITEM + class.chunk_bytes() / Work::COPIED_BYTES_PER_UNIT),
                );
            }
        }
        self.slab.give_page(page);
        self.tally.count(Event::PageMoved);
    }

    fn move_items(&mut self, page: PageId, class: Class) -> usize {
        let mut batch = std::mem::take(&mut self.batch);
        batch.extend(self.slab.chunks_on(page).map(|chunk| (chunk, self.prepare_to_unlink(chunk))));
        let moved = batch.len();
        for (old, hash) in batch.drain(..) {
            let new = self.copy_chunk(old, class);
            self.index.replace(&mut self.slab, hash, old, new);
            self.lru.item_moved(&mut self.slab, new);
            chain::item_moved(&mut self.slab, new);
            // The sweep after a flush may have passed the new page already.
            let header: &Header = self.slab.get(new);
            let deadline = self.epoch.death(header).map_or(header.deadline(), |_| Deadline::PAST);
            self.deadlines.note(new.page(), deadline);
            if self.spared == Some(old) {
                self.spared = Some(new);
            }
            self.tally.count(Event::ItemMoved);
        }
        self.batch = batch;
        moved
    }

    /// Moves the links of values, or of the index's chains.
    fn move_links(&mut self, page: PageId, class: Class) -> usize {
        let mut moved = 0;
        let mut last = Chunk::NONE;
        while let Some(old) = self.slab.next_chunk_on(page, last) {
            let new = self.copy_chunk(old, class);
            if class == Class::OVERFLOW {
                self.index.overflow_moved(&mut self.slab, &self.hasher, old, new);
            } else {
                chain::link_moved(&mut self.slab, new);
            }
            (moved, last) = (moved + 1, old);
        }
        moved
    }

    fn copy_chunk(&mut self, old: Chunk, class: Class) -> Chunk {
        let new = self.slab.allocate(class);
        self.slab.copy(old, new, class.chunk_bytes());
        new
    }

    /// Starts loading all that points at an item, and returns its hash.
    #[inline]
    pub(super) fn prepare_to_unlink(&self, chunk: Chunk) -> KeyHash {
        let item = Item::at(&self.slab, chunk);
        let hash = self.hasher.hash(item.key());
        self.index.prefetch_bucket(&self.slab, hash);
        self.slab.prefetch(item.header.newer, 1);
        self.slab.prefetch(item.header.older, 1);
        hash
    }
}
