//! Emptying a page by moving what is on it, so that no memory is stuck in a class or above the
//! limit. Whatever points at a moved chunk is updated before anything else runs.

use crate::op::{Deadline, KeyHash};
use crate::store::arena::chain;
use crate::store::arena::class::{PAGE_BYTES, SizeClass};
use crate::store::arena::item::Header;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::{Chunk, PageUse};
use crate::store::items::Items;
use crate::store::items::stats::Stat;
use crate::store::work::Work;

/// The most pages returned to the kernel in one call.
const RELEASED_PER_STEP: usize = 32;

#[derive(Debug, Default)]
pub struct Compactor {
    /// Scratch space for one page's items.
    batch: Vec<(Chunk, KeyHash)>,
}

impl Compactor {
    /// Frees a page of a class that has a page's worth of free chunks, if there is one.
    #[inline(always)]
    pub fn compact(&mut self, items: &mut Items, work: &mut Work) -> bool {
        items.slab.can_compact()
            && items.slab.page_to_compact().map(|page| self.vacate(items, page, work)).is_some()
    }

    /// Takes a step towards a lower top. There must be a free page below it.
    pub fn lower_top(&mut self, items: &mut Items, work: &mut Work) {
        let (top, highest) = (items.slab.pages().top(), items.slab.pages().highest());
        self.vacate(items, highest, work);
        items.slab.lower_top(RELEASED_PER_STEP);
        let released = items.slab.pages().top()..top;
        work.spend((released.len() + 1) * Work::RELEASE);
        items.deadlines.release(released);
    }

    fn vacate(&mut self, items: &mut Items, page: PageId, work: &mut Work) {
        match items.slab.use_of(page) {
            PageUse::Free => return,
            PageUse::Table { position } => {
                items.index.relocate(&mut items.slab, page, position);
                items.ghosts.relocate(&mut items.slab, page, position);
                work.spend(PAGE_BYTES / Work::COPIED_BYTES_PER_UNIT);
            }
            PageUse::Chunks(class) => {
                items.slab.withdraw(class, page);
                let moved = if class.holds_items() {
                    self.move_items(items, page, class)
                } else {
                    move_links(items, page, class)
                };
                work.spend(
                    moved * (Work::ITEM + class.chunk_bytes() / Work::COPIED_BYTES_PER_UNIT),
                );
            }
        }
        items.slab.give_page(page);
        items.stats.count(Stat::PageMoved);
    }

    fn move_items(&mut self, items: &mut Items, page: PageId, class: SizeClass) -> usize {
        let batch = &mut self.batch;
        batch.reserve_exact(SizeClass::MOST_PER_PAGE);
        batch.extend(
            items.slab.chunks_on(page).map(|chunk| (chunk, items.prepare_to_unlink(chunk))),
        );
        let moved = batch.len();
        for (old, hash) in batch.drain(..) {
            let new = copy_chunk(items, old, class);
            items.index.replace(&mut items.slab, hash, old, new);
            items.lru.item_moved(&mut items.slab, new);
            chain::item_moved(&mut items.slab, new);
            // The sweep after a flush may have passed the new page already.
            let header: &Header = items.slab.get(new);
            let deadline =
                items.epoch.death(header).map_or(items.epoch.deadline(header), |_| Deadline::PAST);
            items.deadlines.note(new.page(), deadline);
            if items.exempt == Some(old) {
                items.exempt = Some(new);
            }
            items.stats.count(Stat::ItemMoved);
        }
        moved
    }
}

/// Moves the links of values, or of the index's chains.
fn move_links(items: &mut Items, page: PageId, class: SizeClass) -> usize {
    let mut moved = 0;
    let mut last = Chunk::NONE;
    while let Some(old) = items.slab.next_chunk_on(page, last) {
        let new = copy_chunk(items, old, class);
        if class == SizeClass::OVERFLOW {
            items.index.overflow_moved(&mut items.slab, &items.hasher, old, new);
        } else {
            chain::link_moved(&mut items.slab, new);
            items.pins.link_moved(old, new);
            items.stats.count(Stat::LinkMoved);
        }
        (moved, last) = (moved + 1, old);
    }
    moved
}

fn copy_chunk(items: &mut Items, old: Chunk, class: SizeClass) -> Chunk {
    let new = items.slab.allocate(class);
    items.slab.copy(old, new, class.chunk_bytes());
    new
}
