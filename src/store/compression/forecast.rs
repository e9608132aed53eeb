//! What `--compress` would make of values that are not in a store, for `utsuwa estimate`.

use super::dictionary::Dictionary;
use super::samples::{LONGEST_SAMPLE_BYTES, Samples};
use super::trainer::{LESSON_BYTES, looks_random};
use super::{packing, training};
use crate::store::arena::class::{BLOCK_BYTES, PAGE_BYTES};
use crate::store::arena::item::Shape;

/// About what an item takes in the index and the ghost list.
const TABLE_BYTES: usize = 9;

/// The samples that a server would take.
#[derive(Default)]
pub struct TrainingSet(Samples);

impl TrainingSet {
    pub fn add(&mut self, value: &[u8]) {
        if packing::is_packable(value) && !looks_random(value) {
            let len = value.len().min(LONGEST_SAMPLE_BYTES);
            self.0.push(0, &value[fastrand::usize(..=value.len() - len)..][..len]);
        }
    }

    pub fn is_full(&self) -> bool {
        self.0.memory_bytes() >= LESSON_BYTES
    }
}

pub struct Forecast(Dictionary);

impl Forecast {
    pub fn new(set: &TrainingSet) -> Self {
        Self(training::train(set.0.iter().map(|(_, sample)| sample)))
    }

    /// The memory that an item would take without `--compress`, and with it.
    pub fn memory_bytes(&self, key_len: usize, flags: u32, value: &[u8]) -> [usize; 2] {
        [value.len(), packing::stored_len(Some(&self.0), value, &mut Vec::new())].map(|len| {
            let Shape { head, pages, blocks, .. } = Shape::new(key_len, flags, len);
            head.chunk_bytes() + pages * PAGE_BYTES + blocks * BLOCK_BYTES + TABLE_BYTES
        })
    }
}
