//! Freeing a dictionary's slot once all are in use, so that old items never stop the learning.
//!
//! The dictionary with the fewest items goes. Maintenance walks the pages, and packs each of its
//! items with the best of the others. An item on flash would need a read for that, and is evicted.

use std::mem;
use std::time::Duration;

use super::{Need, Reclaimer};
use crate::op::Time;
use crate::store::arena::item::Shape;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::{Chunk, PageUse};
use crate::store::compression::PACKING_WORK;
use crate::store::eviction::lru::Segment;
use crate::store::items::Items;
use crate::store::work::Work;

/// A walk misses items that move behind it or find no memory. The next begins this much later.
const WALK_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, Default)]
pub struct Retirement {
    /// The slot to free, and the page that the walk has reached.
    walk: Option<(u8, usize)>,
    not_before: Time,
}

impl Retirement {
    #[inline]
    pub fn due(&self, items: &Items) -> Option<Time> {
        items.compression()?.needs_slot().then_some(self.not_before)
    }
}

impl Reclaimer {
    /// Deals with one item or one page, if a walk is due.
    pub(super) fn retire(&mut self, items: &mut Items, work: &mut Work) -> bool {
        let now = items.now();
        if self.retirement.due(items).is_none_or(|due| due > now) {
            self.retirement.walk = None;
            return false;
        }
        let begin = || Some((items.compression()?.slots().least_used()?, 0));
        let Some((slot, page)) = self.retirement.walk.or_else(begin) else { return false };
        if page >= items.slab().pages().top() {
            self.retirement = Retirement { walk: None, not_before: now + WALK_INTERVAL };
            return false;
        }
        let found = find_user(items, PageId::from_index(page), slot, work);
        let is_gone = found.is_some_and(|chunk| self.repack(items, chunk, work));
        self.retirement.walk = Some((slot, page + usize::from(!is_gone)));
        true
    }

    /// Says whether the item has let go of its dictionary.
    fn repack(&mut self, items: &mut Items, chunk: Chunk, work: &mut Work) -> bool {
        let item = items.item(chunk);
        let (hash, key_len, flags) = (items.hash(item.key()), item.key().len(), item.flags());
        let old = Shape { head: items.slab().class_of(chunk), ..item.shape() };
        let trailer = item.trailer().expect("the item is packed");
        work.spend(Work::ITEM);
        if item.header.is_stub() || !items.epoch().is_alive(item.header) {
            items.evict(chunk);
            return true;
        }

        let real = items.unpack(chunk, trailer).1.to_vec();
        let compression = items.enable_compression();
        work.spend(real.len() * PACKING_WORK * compression.slots().iter().count());
        let slot = compression.pack_best(&real, Some(trailer.slot));
        let value = if slot.is_some() { mem::take(compression.buffer()) } else { real };
        let need = Need::new(&Shape::new(key_len, flags, value.len()), Some(old), false);
        let (chunk, has_room) = self.try_reclaim_for(items, &need, chunk);
        match (has_room, slot) {
            (true, _) => {
                _ = items.replace_value(
                    chunk,
                    hash,
                    (&value, slot),
                    Segment::of(items.header(chunk)),
                )
            }
            (false, Some(slot)) => items.enable_compression().release(slot),
            (false, None) => {}
        }
        has_room
    }
}

fn find_user(items: &Items, page: PageId, slot: u8, work: &mut Work) -> Option<Chunk> {
    work.spend(Work::HOP);
    let holds_items =
        matches!(items.slab().use_of(page), PageUse::Chunks(class) if class.holds_items());
    let chunks = holds_items.then(|| items.slab().chunks_on(page))?;
    chunks
        .inspect(|_| work.spend(Work::LOOK))
        .find(|&chunk| items.item(chunk).trailer().is_some_and(|trailer| trailer.slot == slot))
}
