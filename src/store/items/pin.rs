//! Pinning an item's value for a reader, and taking a pin away from one that has stalled.

use super::Items;
use crate::store::arena::pins::{PinId, Pins};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::work::Work;

impl Items {
    /// Pins a large value. A stub's must have been fetched, and there must be free pages for it.
    pub fn pin(&mut self, chunk: Chunk, suffix: &[u8]) -> PinId {
        let item = super::Item::at(&self.slab, chunk);
        let Some((span, tier)) = item.span().zip(self.tier.as_ref()) else {
            return self.pins.add(item, suffix);
        };
        let value = tier.value(span, item.key().len());
        self.pins.add_copy(&mut self.slab, value, suffix)
    }

    #[inline(always)]
    pub fn is_pinned(&self, chunk: Chunk) -> bool {
        self.item(chunk).first_link().is_some_and(|first| self.pins.has(first))
    }

    /// Ends the pin of one stalled reader, if any holds an orphan or the value of `or_item`.
    #[cold]
    pub fn revoke_pin(&mut self, or_item: Option<Chunk>, work: &mut Work) -> bool {
        let or_first = or_item.and_then(|chunk| self.item(chunk).first_link());
        let Some(pin) = self.pins.stalled(or_first) else { return false };
        work.spend(Work::ITEM + self.pins.remove(&mut self.slab, pin) * Work::HOP);
        true
    }

    /// The pins and their slab, to advance, stall or end a reader.
    pub fn pins_mut(&mut self) -> (&mut Pins, &mut Slab) {
        (&mut self.pins, &mut self.slab)
    }
}
