//! What one client knows of the keys that it alone writes.
//!
//! A get may miss at any time. If it hits, it must return exactly what the last acknowledged writes
//! left: never an older version, another key's value, or one that was deleted, has expired, or was
//! already seen to be gone.

use std::time::{Duration, Instant};

use crate::Result;
use crate::items::noise;

/// How long an item may outlive its TTL. memcached's clock ticks in whole seconds.
const EXPIRY_SLACK: Duration = Duration::from_secs(2);

/// The bytes of one write, which no other write shares.
#[derive(Clone, Copy, Debug)]
pub struct Piece {
    owner: u32,
    version: usize,
    noise_bytes: usize,
}

impl Piece {
    pub fn bytes(self) -> Vec<u8> {
        let label = format!("<client {} write {}>", self.owner, self.version);
        [label.as_bytes(), noise(self.version, self.noise_bytes)].concat()
    }
}

#[derive(Clone, Default)]
struct Slot {
    /// Part of the key's name.
    generation: u32,
    /// Empty if the key is known to be absent.
    pieces: Vec<Piece>,
    gone_by: Option<Instant>,
}

pub struct Model {
    owner: u32,
    writes: usize,
    slots: Vec<Slot>,
}

impl Model {
    pub fn new(owner: u32, keys: usize) -> Self {
        Self { owner, writes: 0, slots: vec![Slot::default(); keys] }
    }

    pub fn keys(&self) -> usize {
        self.slots.len()
    }

    /// From about 10 bytes long to nearly the longest allowed.
    pub fn key(&self, slot: usize) -> String {
        let padding = if slot.is_multiple_of(16) { slot / 16 % 220 } else { 0 };
        format!("{}:{slot}:{}:{}", self.owner, self.slots[slot].generation, "k".repeat(padding))
    }

    pub fn new_piece(&mut self, noise_bytes: usize) -> Piece {
        self.writes += 1;
        Piece { owner: self.owner, version: self.writes, noise_bytes }
    }

    pub fn stored(&mut self, slot: usize, piece: Piece, ttl_secs: u32, now: Instant) {
        let slot = &mut self.slots[slot];
        slot.pieces = vec![piece];
        slot.gone_by =
            (ttl_secs > 0).then(|| now + Duration::from_secs(ttl_secs.into()) + EXPIRY_SLACK);
    }

    pub fn appended(&mut self, slot: usize, piece: Piece) -> Result<()> {
        if self.slots[slot].pieces.is_empty() {
            return Err(format!("appended to {}, which was absent", self.key(slot)).into());
        }
        self.slots[slot].pieces.push(piece);
        Ok(())
    }

    pub fn deleted(&mut self, slot: usize) {
        self.slots[slot].pieces.clear();
    }

    /// Gives up a key with a write that was never acknowledged, and so may land at any time.
    pub fn abandon(&mut self, slot: usize) {
        self.slots[slot].generation += 1;
        self.deleted(slot);
    }

    /// Judges the reply to a get that was sent at `asked`.
    pub fn read(&mut self, slot: usize, value: Option<&[u8]>, asked: Instant) -> Result<()> {
        let Some(value) = value else {
            self.deleted(slot);
            return Ok(());
        };
        let Slot { pieces, gone_by, .. } = &self.slots[slot];
        let expected = pieces.iter().map(|piece| piece.bytes()).collect::<Vec<_>>().concat();
        let fault = if pieces.is_empty() {
            "should be absent".to_owned()
        } else if value != expected {
            format!("should be {}", describe(&expected))
        } else if gone_by.is_some_and(|gone_by| asked > gone_by) {
            "should have expired".to_owned()
        } else {
            return Ok(());
        };
        Err(format!("wrong value: {} {fault}, but is {}", self.key(slot), describe(value)).into())
    }
}

fn describe(value: &[u8]) -> String {
    format!("{} bytes from \"{}\"", value.len(), value[..value.len().min(32)].escape_ascii())
}
