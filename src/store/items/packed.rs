//! Items whose values are packed.
//!
//! Each holds its dictionary's slot, from before it is stored until it is freed. Everything else
//! treats its stored bytes like any other value.

use super::Items;
use crate::op::{ItemInfo, KeyHash, Outcome};
use crate::store::arena::chain::StoredValue;
use crate::store::arena::item::{self, Field, Header, Item, Trailer};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::compression::Compression;
use crate::store::items::ChunkOutcome;

impl Items {
    /// `None` unless the store packs values, or has loaded packed ones.
    #[inline(always)]
    pub fn compression(&self) -> Option<&Compression> {
        self.compression.as_deref()
    }

    #[inline(always)]
    pub fn compression_mut(&mut self) -> Option<&mut Compression> {
        self.compression.as_deref_mut()
    }

    pub fn enable_compression(&mut self) -> &mut Compression {
        self.compression.get_or_insert_default()
    }

    /// The real bytes of a live item. A stub's value must have been fetched.
    #[inline]
    pub fn unpack(&mut self, chunk: Chunk, trailer: Trailer) -> (&Slab, &[u8]) {
        let item = Item::at(&self.slab, chunk);
        let stored = match item.span().zip(self.tier.as_ref()) {
            Some((span, tier)) => {
                StoredValue::elsewhere(&self.slab, tier.value(span, item.key().len()))
            }
            None => StoredValue::of(&self.slab, item),
        };
        let compression = self.compression.as_mut().expect("a packed item has its dictionary");
        (&self.slab, compression.unpack(&stored, item.stored_len(), trailer))
    }

    /// Ends the write of a value that was packed into `buffer`, whether it was `stored` or not.
    #[inline]
    pub fn finish_packing(&mut self, stored: Option<Chunk>, slot: u8, buffer: Vec<u8>) {
        *self.enable_compression().buffer() = buffer;
        match stored {
            Some(chunk) => self.mark_packed(chunk, slot),
            None => self.enable_compression().release(slot),
        }
    }

    /// Completes an item that was just stored with packed bytes, for which `slot` was acquired.
    #[inline]
    pub(super) fn mark_packed(&mut self, chunk: Chunk, slot: u8) {
        self.slab.get_mut::<Header>(chunk).set(Field::PACKED, true);
        Trailer::set_slot(item::inline_mut(&mut self.slab, chunk), slot);
        let saved_bytes = self.item(chunk).saved_bytes();
        self.enable_compression().add_item(saved_bytes);
    }

    /// Acquires the slot of a packed item once more, for the item that is to take its place.
    pub(super) fn share_slot(&mut self, chunk: Chunk) -> Option<u8> {
        let slot = self.item(chunk).trailer()?.slot;
        self.enable_compression().acquire(slot);
        Some(slot)
    }

    /// Lets go of the slot of an item that is about to be freed.
    #[inline(never)]
    pub(super) fn forget_packed(&mut self, chunk: Chunk) {
        let item = self.item(chunk);
        let (slot, saved_bytes) = (item.trailer().expect("it is packed").slot, item.saved_bytes());
        self.enable_compression().remove_item(slot, saved_bytes);
    }

    /// Replaces the value's length in an outcome by its stored length, which is less if it is
    /// packed.
    pub fn with_stored_sizes(
        &self,
        key: &[u8],
        hash: KeyHash,
        outcome: ChunkOutcome,
    ) -> ChunkOutcome {
        let found = self.compression().and_then(|_| self.index.find(&self.slab, hash, key));
        let Some(len) = found.map(|chunk| self.item(chunk).len() as u32) else { return outcome };
        match outcome {
            Outcome::Found(item, value) => Outcome::Found(ItemInfo { len, ..item }, value),
            Outcome::Stored { cas, .. } => Outcome::Stored { cas, len },
            other => other,
        }
    }
}
