//! A log of a sample of the evicted items, which the shard drains for `watch` and `stats prefixes`.

use crate::op::{ItemInfo, KeyHash};

/// Evictions past this many between two drains are only counted.
const MOST_NOTES: usize = 8192;

/// Reserved with the first note, and kept after a burst.
const USUAL_NOTES: usize = 256;
const USUAL_KEY_BYTES: usize = 64 * USUAL_NOTES;

#[derive(Debug)]
pub struct EvictionLog {
    /// An eviction is noted if its hash has none of these bits.
    mask: u64,
    /// Each with the length of its key.
    notes: Vec<(ItemInfo, u8)>,
    keys: Vec<u8>,
    missed: u64,
}

impl EvictionLog {
    /// It notes nothing until it is given a stride.
    pub(in crate::store) fn new() -> Self {
        Self { mask: u64::MAX, notes: Vec::new(), keys: Vec::new(), missed: 0 }
    }

    /// Notes one eviction in at least `stride`, chosen by the key's hash.
    pub fn set_stride(&mut self, stride: u32) {
        self.mask = u64::from(stride).next_power_of_two() - 1;
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.notes.is_empty()
    }

    /// Shows `each` the notes, oldest first, and how many evictions each stands for. Returns how
    /// many more there would have been without the limit.
    pub fn drain(&mut self, mut each: impl FnMut(&[u8], &ItemInfo, f64)) -> u64 {
        let chosen = self.notes.len() as f64 + self.missed as f64;
        let weight = (self.mask as f64 + 1.0) * chosen / self.notes.len() as f64;
        let mut keys = &self.keys[..];
        for (item, key_len) in self.notes.drain(..) {
            let key;
            (key, keys) = keys.split_at(key_len.into());
            each(key, &item, weight);
        }
        self.keys.clear();
        self.keys.shrink_to(USUAL_KEY_BYTES);
        self.notes.shrink_to(USUAL_NOTES);
        std::mem::take(&mut self.missed)
    }

    #[inline(always)]
    pub(in crate::store) fn wants(&self, hash: KeyHash) -> bool {
        hash.store_bits() & self.mask == 0
    }

    #[cold]
    pub(in crate::store) fn note(&mut self, key: &[u8], item: ItemInfo) {
        if self.notes.len() == MOST_NOTES {
            return self.missed += 1;
        }
        if self.notes.capacity() == 0 {
            self.notes.reserve_exact(USUAL_NOTES);
            self.keys.reserve_exact(USUAL_KEY_BYTES);
        }
        self.notes.push((item, key.len() as u8));
        self.keys.extend_from_slice(key);
    }
}
