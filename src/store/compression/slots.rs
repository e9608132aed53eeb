//! One store's dictionaries. An item names its own by the number of a *slot*.
//!
//! A slot keeps its dictionary while that is the current one or any item uses it.

use std::sync::Arc;

use twox_hash::XxHash3_64;

use super::dictionary::{self, Dictionary};
use super::packing;
use crate::store::arena::item::Trailer;

pub const SLOTS: usize = 16;

#[derive(Debug, Default)]
pub struct DictionarySlots {
    /// A flush empties them all, since no dead item is ever unpacked.
    dictionaries: [Option<Arc<Dictionary>>; SLOTS],
    /// The items that name each slot, dead or alive.
    users: [usize; SLOTS],
    /// The one that new values are packed with.
    current: Option<u8>,
}

impl DictionarySlots {
    #[inline]
    pub fn get(&self, slot: u8) -> Option<&Arc<Dictionary>> {
        self.dictionaries.get(usize::from(slot))?.as_ref()
    }

    #[inline]
    pub fn current(&self) -> Option<(u8, &Arc<Dictionary>)> {
        self.current.and_then(|slot| Some((slot, self.get(slot)?)))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u8, &Arc<Dictionary>)> {
        (0..SLOTS as u8).filter_map(|slot| Some((slot, self.get(slot)?)))
    }

    pub fn users(&self) -> &[usize; SLOTS] {
        &self.users
    }

    /// The slot that has this dictionary, or else a free one, which then has it. The caller must
    /// [`Self::acquire`] it.
    pub fn install(&mut self, dictionary: &Arc<Dictionary>) -> Option<u8> {
        if let Some((slot, _)) = self.iter().find(|(_, own)| Arc::ptr_eq(own, dictionary)) {
            return Some(slot);
        }
        let equal = self.dictionaries.iter().position(|own| own.as_ref() == Some(dictionary));
        let is_free = |&slot: &usize| self.users[slot] == 0 && self.dictionaries[slot].is_none();
        let slot = equal.or_else(|| (0..SLOTS).find(is_free))?;
        self.dictionaries[slot] = Some(dictionary.clone());
        Some(slot as u8)
    }

    /// Says whether there was a slot for it.
    pub fn make_current(&mut self, dictionary: &Arc<Dictionary>) -> bool {
        let Some(slot) = self.install(dictionary) else { return false };
        self.current.replace(slot).into_iter().for_each(|old| self.drop_if_unused(old));
        true
    }

    #[inline]
    pub fn acquire(&mut self, slot: u8) {
        self.users[usize::from(slot)] += 1;
    }

    #[inline]
    pub fn release(&mut self, slot: u8) {
        self.users[usize::from(slot)] -= 1;
        self.drop_if_unused(slot);
    }

    #[inline]
    fn drop_if_unused(&mut self, slot: u8) {
        if self.users[usize::from(slot)] == 0 && self.current != Some(slot) {
            self.dictionaries[usize::from(slot)] = None;
        }
    }

    pub fn flush(&mut self) {
        (self.dictionaries, self.current) = Default::default();
    }

    #[inline]
    pub fn are_full(&self) -> bool {
        self.dictionaries.iter().all(Option::is_some)
    }

    /// The slot with the fewest items, other than the current one.
    pub fn least_used(&self) -> Option<u8> {
        let others = self.iter().map(|(slot, _)| slot).filter(|&slot| self.current != Some(slot));
        others.min_by_key(|&slot| self.users[usize::from(slot)])
    }

    /// What [`SavedDictionaries::decode`] reads, or nothing if there is no dictionary.
    /// `docs/memory-file.md` describes the bytes.
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let others = self.iter().filter(|&(slot, _)| self.current != Some(slot));
        for (slot, dictionary) in self.current().into_iter().chain(others) {
            bytes.push(slot);
            dictionary.encode(&mut bytes);
        }
        if !bytes.is_empty() {
            bytes.extend(XxHash3_64::oneshot(&bytes).to_le_bytes());
        }
        bytes
    }
}

/// The dictionaries of another store with their slots there, the current one first.
#[derive(Clone, Debug, Default)]
pub struct SavedDictionaries(Vec<(u8, Arc<Dictionary>)>);

impl SavedDictionaries {
    /// `None` if the bytes are damaged. A dictionary that `others` have too is shared with them.
    pub fn decode(bytes: &[u8], others: &[Self]) -> Option<Self> {
        let (mut bytes, checksum) = bytes.split_last_chunk()?;
        if XxHash3_64::oneshot(bytes).to_le_bytes() != *checksum {
            return None;
        }
        let mut all = Vec::new();
        while let Some(&slot) = bytes.split_off_first() {
            let new = Arc::new(Dictionary::decode(&mut bytes).filter(|_| all.len() < SLOTS)?);
            let equal = others.iter().flat_map(Self::iter).find(|&other| *other == new);
            all.push((slot, equal.cloned().unwrap_or(new)));
        }
        Some(Self(all))
    }

    /// Whether an item of that store, with a value of this length and this trailer, can be read.
    pub(in crate::store) fn can_unpack(&self, stored_len: usize, trailer: Trailer) -> bool {
        self.get(trailer.slot).is_some() && packing::is_well_formed(stored_len, trailer)
    }

    pub(in crate::store) fn unpack(&self, stored: &[u8], trailer: Trailer) -> Option<Vec<u8>> {
        let mut unpacked = dictionary::zeroes();
        self.get(trailer.slot)?.unpack(stored, trailer.len.into(), &mut unpacked);
        Some(unpacked.get(..trailer.len.into())?.to_vec())
    }

    pub(super) fn get(&self, slot: u8) -> Option<&Arc<Dictionary>> {
        self.0.iter().find(|(own, _)| *own == slot).map(|(_, dictionary)| dictionary)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Arc<Dictionary>> {
        self.0.iter().map(|(_, dictionary)| dictionary)
    }
}
