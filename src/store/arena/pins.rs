//! Large values that clients are still reading.
//!
//! A *pin* is one reader's place in one value. The links of a pinned chain keep their contents, but
//! they may move. If the item is replaced or removed, its chain stays as an *orphan* until the last
//! reader is done. Making an orphan allocates nothing, so it cannot fail.

use super::chain;
use super::item::Item;
use super::slab::{Chunk, Slab};

/// How many buffers for tails are kept for reuse.
const SPARE_TAILS: usize = 64;

/// Names a pin. A store never uses a name twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PinId(std::num::NonZeroU64);

#[derive(Debug)]
struct Pin {
    id: PinId,
    /// The chain's first link, which all readers of one value have in common.
    first: Chunk,
    chain_bytes: usize,
    /// The link with the next byte to read. It is none once the reader has reached the tail.
    link: Chunk,
    /// How much has been read of that link, or of the tail.
    offset: usize,
    /// A copy of the end of the value, which lies in the item's own chunk and goes with the item,
    /// and then the suffix.
    tail: Vec<u8>,
    is_orphan: bool,
    is_stalled: bool,
}

/// There is at most one pin for each connection, and only slow readers keep theirs for long. So a
/// plain list is enough.
#[derive(Debug, Default)]
pub struct Pins {
    pins: Vec<Pin>,
    issued: u64,
    orphan_bytes: usize,
    spare_tails: Vec<Vec<u8>>,
    /// Whether a pin has ended or stalled since [`Self::take_change`].
    has_changed: bool,
}

impl Pins {
    #[inline(always)]
    pub fn count(&self) -> usize {
        self.pins.len()
    }

    /// The memory that only readers keep in use.
    #[inline(always)]
    pub fn orphan_bytes(&self) -> usize {
        self.orphan_bytes
    }

    /// Whether the chain that begins with `first` is pinned.
    pub fn has(&self, first: Chunk) -> bool {
        self.pins.iter().any(|pin| pin.first == first)
    }

    /// Pins the value of a chained item. Its reader gets `suffix` behind it.
    pub fn add(&mut self, item: Item<'_>, suffix: &[u8]) -> PinId {
        let first = item.first_link().expect("only a chained value is pinned");
        self.push(first, item.len(), [item.inline(), suffix], false)
    }

    /// Copies a value of more than a page into an orphan. The slab must have the pages for it.
    pub fn add_copy(&mut self, slab: &mut Slab, value: &[u8], suffix: &[u8]) -> PinId {
        let (first, tail) = chain::write_orphan(slab, value);
        self.orphan_bytes += value.len() - tail.len();
        self.push(first, value.len(), [tail, suffix], true)
    }

    /// The part of the value that has not been read, unless the pin was revoked.
    pub fn unread<'a>(
        &'a self,
        slab: &'a Slab,
        id: PinId,
    ) -> Option<impl Iterator<Item = &'a [u8]> + use<'a>> {
        let pin = &self.pins[self.position(id)?];
        let links = chain::links(slab, pin.link.some()).map(|link| chain::data(slab, link));
        let mut offset = pin.offset;
        Some(links.chain([&pin.tail[..]]).map(move |piece| &piece[std::mem::take(&mut offset)..]))
    }

    /// Moves a reader on by `len` bytes.
    pub fn advance(&mut self, slab: &Slab, id: PinId, len: usize) {
        let Some(pin) = self.position(id).map(|at| &mut self.pins[at]) else { return };
        pin.offset += len;
        while let Some(link) = pin.link.some()
            && let Some(beyond) = pin.offset.checked_sub(chain::data(slab, link).len())
        {
            (pin.link, pin.offset) = (chain::next(slab, link), beyond);
        }
    }

    pub fn set_stalled(&mut self, id: PinId, is_stalled: bool) {
        if let Some(at) = self.position(id) {
            self.pins[at].is_stalled = is_stalled;
            self.has_changed = true;
        }
    }

    /// The pin of a stalled reader, on an orphan or on the chain that begins with `or_first`.
    pub fn stalled(&self, or_first: Option<Chunk>) -> Option<PinId> {
        let is_wanted = |pin: &Pin| pin.is_orphan || Some(pin.first) == or_first;
        self.pins.iter().find(|pin| pin.is_stalled && is_wanted(pin)).map(|pin| pin.id)
    }

    /// Ends a pin, unless it has ended. Returns how many links that has freed.
    pub fn remove(&mut self, slab: &mut Slab, id: PinId) -> usize {
        let Some(pin) = self.position(id).map(|at| self.pins.swap_remove(at)) else { return 0 };
        self.has_changed = true;
        if self.spare_tails.len() < SPARE_TAILS {
            self.spare_tails.push(pin.tail);
        }
        if !pin.is_orphan || self.has(pin.first) {
            return 0;
        }
        self.orphan_bytes -= pin.chain_bytes;
        chain::free(slab, Some(pin.first))
    }

    /// Ends every pin.
    pub fn clear(&mut self, slab: &mut Slab) {
        while let Some(pin) = self.pins.last() {
            self.remove(slab, pin.id);
        }
    }

    /// Frees the chain of an item that goes, or makes it an orphan if it is pinned. Returns how many
    /// links it has freed.
    pub fn release_chain(&mut self, slab: &mut Slab, first: Chunk) -> usize {
        let readers = self.pins.iter_mut().filter(|pin| pin.first == first);
        let orphaned = readers.fold(None, |_, pin| {
            pin.is_orphan = true;
            Some(pin.chain_bytes)
        });
        let Some(chain_bytes) = orphaned else { return chain::free(slab, Some(first)) };
        self.orphan_bytes += chain_bytes;
        chain::disown(slab, first);
        0
    }

    /// Updates the pins on a link that was copied from `old` to `new`.
    pub fn link_moved(&mut self, old: Chunk, new: Chunk) {
        let places = self.pins.iter_mut().flat_map(|pin| [&mut pin.first, &mut pin.link]);
        places.filter(|place| **place == old).for_each(|place| *place = new);
    }

    /// Whether a write that waits for pinned memory should try again.
    pub fn take_change(&mut self) -> bool {
        std::mem::take(&mut self.has_changed)
    }

    /// Checks each pin against its chain, and adds the links of orphans to `owned`.
    pub fn check(&self, slab: &Slab, owned: &mut Vec<Chunk>) {
        let mut orphan_bytes = 0;
        for (at, pin) in self.pins.iter().enumerate() {
            let links = || chain::links(slab, Some(pin.first));
            let bytes: usize = links().map(|link| chain::data(slab, link).len()).sum();
            assert_eq!(bytes, pin.chain_bytes);
            assert!(pin.link.some().is_none_or(|place| links().any(|link| link == place)));
            assert_eq!(chain::toward_item(slab, pin.first).count(), 2 - pin.is_orphan as usize);
            if pin.is_orphan && self.pins[..at].iter().all(|other| other.first != pin.first) {
                owned.extend(links());
                orphan_bytes += bytes;
            }
        }
        assert_eq!(orphan_bytes, self.orphan_bytes);
    }

    fn push(
        &mut self,
        first: Chunk,
        len: usize,
        [end, suffix]: [&[u8]; 2],
        is_orphan: bool,
    ) -> PinId {
        let id = PinId(std::num::NonZeroU64::MIN.saturating_add(self.issued));
        self.issued += 1;
        let mut tail = self.spare_tails.pop().unwrap_or_default();
        end.clone_into(&mut tail);
        tail.extend_from_slice(suffix);
        let (chain_bytes, link, offset, is_stalled) = (len - end.len(), first, 0, false);
        self.pins.push(Pin { id, first, chain_bytes, link, offset, tail, is_orphan, is_stalled });
        id
    }

    /// The newest pins come last, and are the likeliest to be asked for.
    fn position(&self, id: PinId) -> Option<usize> {
        self.pins.iter().rposition(|pin| pin.id == id)
    }
}
