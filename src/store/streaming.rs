//! Reading a large value piece by piece, at the pace of a client.

use super::Store;
use super::arena::pins::PinId;
use super::reclaim::Need;
use crate::op::{KeyHash, Outcome, Time};

impl Store {
    /// Frees the memory that [`Self::pin`] needs if the key's value is on flash. If that cannot be
    /// done now, it gives the outcome for the request that would read the value.
    pub fn prepare_pin<V>(
        &mut self,
        key: &[u8],
        hash: KeyHash,
        now: Time,
    ) -> Result<(), Outcome<V>> {
        self.advance(now);
        let items = &mut *self.items;
        let found = items.index().find(items.slab(), hash, key);
        let Some(stub) = found.filter(|&chunk| items.header(chunk).is_stub()) else {
            return Ok(());
        };
        let item = items.item(stub);
        let need = Need::beside_orphan(&item.shape_with(item.value_len()), Some(item.shape()));
        self.reclaimer.reclaim_for(items, &need, hash, Some(stub))?;
        Ok(())
    }

    /// Keeps the value that [`Self::execute`] has just returned for this key, whatever becomes of
    /// its item, until [`Self::unpin`]. The value must be longer than a page and not compressed.
    /// Its reader gets `suffix` behind it.
    pub fn pin(&mut self, key: &[u8], hash: KeyHash, suffix: &[u8]) -> PinId {
        let found = self.items.index().find(self.items.slab(), hash, key);
        self.items.pin(found.expect("the item has just been found"), suffix)
    }

    /// What is left of a pinned value, in pieces. It is none if the pin was revoked.
    pub fn unread(&self, pin: PinId) -> Option<impl Iterator<Item = &[u8]>> {
        self.items.pins().unread(self.items.slab(), pin)
    }

    /// Takes `len` bytes off the front of [`Self::unread`].
    pub fn mark_read(&mut self, pin: PinId, len: usize) {
        self.items.meter().add_bytes(len);
        let (pins, slab) = self.items.pins_mut();
        pins.advance(slab, pin, len);
    }

    /// The pin of a stalled reader may be revoked, if others need the memory that only it holds.
    pub fn set_stalled(&mut self, pin: PinId, is_stalled: bool) {
        self.items.pins_mut().0.set_stalled(pin, is_stalled);
    }

    pub fn unpin(&mut self, pin: PinId) {
        let (pins, slab) = self.items.pins_mut();
        pins.remove(slab, pin);
    }

    /// For a store that has stopped, and so has no readers left.
    pub fn unpin_all(&mut self) {
        let (pins, slab) = self.items.pins_mut();
        pins.clear(slab);
    }

    /// Whether the requests that were postponed with `Ticket::PINS` should run again.
    pub fn take_pin_change(&mut self) -> bool {
        self.items.pins_mut().0.take_change()
    }
}
