//! Which records are read again so soon that they belong in memory.
//!
//! Bringing an item back to memory pushes another one out to flash. If any second read did that,
//! evenly spread reads would cause as many writes and gain no hits. This is only a hint: each slot
//! remembers the last record that hashed to it.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::layout::Span;

const SLOTS: usize = 2048;

#[derive(Clone, Copy, Debug, Default)]
struct LastRead {
    fingerprint: u32,
    /// The clock just after that read.
    read_at: u32,
}

#[derive(Debug)]
pub struct Rereads {
    slots: Box<[LastRead]>,
    /// The KiB that have been read, wrapping around.
    clock: u32,
}

impl Rereads {
    pub fn new() -> Self {
        Self { slots: vec![LastRead::default(); SLOTS].into(), clock: 0 }
    }

    /// Notes a read, and says whether less than `window_bytes` were read since the record's last.
    pub fn note(&mut self, span: Span, window_bytes: usize) -> bool {
        let hash = FixedState::default().hash_one(span.position);
        let (slot, fingerprint) = (&mut self.slots[hash as usize % SLOTS], (hash >> 32) as u32);
        let since_kib = self.clock.wrapping_sub(slot.read_at) as usize;
        let is_soon = slot.fingerprint == fingerprint && since_kib < window_bytes >> 10;
        self.clock = self.clock.wrapping_add(span.len.div_ceil(1 << 10));
        *slot = LastRead { fingerprint, read_at: self.clock };
        is_soon
    }
}
