//! Where a shard's log lies in the files. `docs/flash-internals.md` describes the format.
//!
//! ```text
//! file 0   | label | shard 0's extent | shard 1's extent | ...
//! file 1   | label | shard 0's extent | shard 1's extent | ...
//! ```
//!
//! A shard's extents, end to end, make one circular log. A *position* counts the bytes that have
//! gone into that log and never wraps, so it names one record for good.

use std::ops::Range;

use super::buffer::{AlignedBuffer, BLOCK_BYTES};
use super::record;
use crate::op::{MAX_KEY_BYTES, ShardId};

/// Rises with any change to the label, the extents, the records or what is saved at a stop.
const FORMAT_VERSION: u32 = 1;

const MAGIC: &[u8; 12] = b"utsuwa flash";
const BLOCK: u64 = BLOCK_BYTES as u64;

/// No run begins above 2^62, and no disk takes another 2^61 bytes.
const MOST_POSITION: u64 = 3 << 61;

/// A stretch of the log, usually one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Span {
    pub position: u64,
    pub len: u32,
}

impl Span {
    pub const ENCODED_BYTES: usize = 12;

    pub fn encode(self) -> [u8; Self::ENCODED_BYTES] {
        let both = u128::from(self.len) << u64::BITS | u128::from(self.position);
        std::array::from_fn(|at| both.to_le_bytes()[at])
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (position, len) = bytes.split_first_chunk()?;
        let len = u32::from_le_bytes(len.try_into().ok()?);
        Some(Self { position: u64::from_le_bytes(*position), len })
    }

    pub fn end(self) -> u64 {
        self.position + u64::from(self.len)
    }

    /// The length of the value in a record with this span.
    pub fn value_len(self, key_len: usize) -> usize {
        self.len as usize - record::overhead_bytes(key_len)
    }

    pub fn covers(self, other: Self) -> bool {
        self.position <= other.position && other.end() <= self.end()
    }

    /// The whole blocks that this span touches.
    pub fn blocks(self) -> Self {
        let position = self.position / BLOCK * BLOCK;
        Self { position, len: (self.end().next_multiple_of(BLOCK) - position) as u32 }
    }

    /// Where this span lies in a buffer that holds the log from `start` on.
    pub fn within(self, start: u64) -> Range<usize> {
        (self.position - start) as usize..(self.end() - start) as usize
    }
}

#[derive(Clone, Copy, Debug)]
struct FileExtent {
    file: usize,
    offset: u64,
    len: u64,
}

#[derive(Debug)]
pub struct Layout {
    extents: Vec<FileExtent>,
    log_bytes: u64,
    shortest_bytes: u64,
}

impl Layout {
    /// A shorter extent would lose too much to padding.
    const LEAST_EXTENT_BYTES: u64 = 1 << 20;

    pub fn least_file_bytes(shards: u16) -> u64 {
        BLOCK + u64::from(shards) * Self::LEAST_EXTENT_BYTES
    }

    /// Each shard begins with another file, so that all disks are written at once.
    pub fn new(file_bytes: &[u64], shard: ShardId, shards: u16) -> Self {
        let extent = |(file, &bytes): (usize, &u64)| {
            assert!(bytes >= Self::least_file_bytes(shards));
            let len = (bytes - BLOCK) / u64::from(shards) / BLOCK * BLOCK;
            FileExtent { file, offset: BLOCK + u64::from(shard.0) * len, len }
        };
        let mut extents: Vec<_> = file_bytes.iter().enumerate().map(extent).collect();
        extents.rotate_left(shard.index() % file_bytes.len());
        let lens = || extents.iter().map(|extent| extent.len);
        let (log_bytes, shortest_bytes) = (lens().sum(), lens().min().unwrap_or(0));
        Self { extents, log_bytes, shortest_bytes }
    }

    pub fn log_bytes(&self) -> u64 {
        self.log_bytes
    }

    /// Each run begins at a lap of its own, so no record of an earlier run has a position of this one.
    pub fn first_position(&self, run: u64) -> u64 {
        (run >> 2) / self.log_bytes * self.log_bytes
    }

    /// Half of the shortest extent, since a larger record would push out nearly all others.
    pub fn most_record_bytes(&self) -> usize {
        (self.shortest_bytes / 2).min(1 << 30) as usize
    }

    /// The largest value that goes to flash whatever its key.
    pub fn most_value_bytes(&self) -> usize {
        self.most_record_bytes() - record::overhead_bytes(MAX_KEY_BYTES)
    }

    /// The size that each file needs for such values to go to flash.
    pub fn file_bytes_for(value_bytes: usize, shards: u16) -> u64 {
        let record_bytes = (value_bytes + record::overhead_bytes(MAX_KEY_BYTES)) as u64;
        BLOCK + u64::from(shards) * (2 * record_bytes).next_multiple_of(BLOCK)
    }

    /// How much goes to the disk in one write, unless a single record is larger.
    pub fn write_bytes(&self) -> usize {
        1 << (self.shortest_bytes / 32).min(256 << 10).ilog2()
    }

    /// The file and the offset of a position.
    pub fn locate(&self, position: u64) -> (usize, u64) {
        let (extent, inside) = self.extent_at(position);
        (extent.file, extent.offset + inside)
    }

    /// The position at which the extent ends. No record and no transfer crosses it.
    pub fn extent_end(&self, position: u64) -> u64 {
        let (extent, inside) = self.extent_at(position);
        position - inside + extent.len
    }

    fn extent_at(&self, position: u64) -> (FileExtent, u64) {
        let mut inside = position % self.log_bytes;
        for &extent in &self.extents {
            match inside.checked_sub(extent.len) {
                Some(further) => inside = further,
                None => return (extent, inside),
            }
        }
        unreachable!("the extents add up to the log")
    }
}

/// The first block of a file, which says who wrote the rest and how it is divided.
#[derive(Clone, Copy, Debug)]
pub struct FileLabel<'a> {
    /// The size of each of the tier's files.
    pub file_bytes: &'a [u64],
    pub shards: u16,
    pub file: usize,
}

impl FileLabel<'_> {
    pub fn encode(self, run: u64) -> AlignedBuffer {
        let sizes = self.file_bytes;
        let numbers =
            [run, self.shards.into(), sizes.len() as u64, self.file as u64, sizes[self.file]];
        let numbers = numbers.map(u64::to_le_bytes);
        let label = [MAGIC, &FORMAT_VERSION.to_le_bytes()[..], numbers.as_flattened()].concat();
        let mut block = AlignedBuffer::one_block();
        block[..label.len()].copy_from_slice(&label);
        block
    }

    /// The run that wrote `block`, if it is this label in all else.
    pub fn run_of(self, block: &[u8]) -> Option<u64> {
        Self::number(block, 0).filter(|&run| *self.encode(run) == *block)
    }

    /// The count of shards in `block`, if it is the label of the first of files with these sizes.
    pub fn shards_of(block: &[u8], file_bytes: &[u64]) -> Option<u16> {
        let shards = Self::number(block, 1)?.try_into().ok()?;
        let fits = |&bytes: &u64| shards > 0 && bytes >= Layout::least_file_bytes(shards);
        let label = FileLabel { file_bytes, shards, file: 0 };
        (label.run_of(block).is_some() && file_bytes.iter().all(fits)).then_some(shards)
    }

    fn number(block: &[u8], index: usize) -> Option<u64> {
        let numbers = block.get(MAGIC.len() + size_of_val(&FORMAT_VERSION)..)?.as_chunks().0;
        numbers.get(index).copied().map(u64::from_le_bytes)
    }
}

/// What a shard saves of its log beside the stubs.
#[derive(Clone, Copy, Debug)]
pub struct SavedState {
    pub run: u64,
    pub head: u64,
}

impl SavedState {
    pub fn encode(self) -> Vec<u8> {
        [FORMAT_VERSION.into(), self.run, self.head].map(u64::to_le_bytes).concat()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (&[version, run, head], []) = bytes.as_chunks() else { return None };
        let [version, run, head] = [version, run, head].map(u64::from_le_bytes);
        let is_sound =
            version == u64::from(FORMAT_VERSION) && head % BLOCK == 0 && head < MOST_POSITION;
        is_sound.then_some(Self { run, head })
    }
}
