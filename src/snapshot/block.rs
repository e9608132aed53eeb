//! A block: a label, and a payload that one checksum covers.
//!
//! ```text
//! 0      2       4      8         12    16                 24               32
//! | kind | shard | rank | records | len | payload checksum | label checksum | payload
//! ```
//!
//! The label's checksum depends on the block's offset. So after a damaged label the reader can try
//! each aligned offset in turn, and believe the first label that checks.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Once;

use bytes::{Buf, BufMut};
use nix::fcntl::{FallocateFlags, fallocate};

use super::checksum::{checksum, seal, unseal};
use super::header::{ALIGNMENT, FileHeader};
use crate::op::ShardId;

pub const LABEL_BYTES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BlockKind {
    Items = 1,
    /// What a shard's flash tier needs to take up its log again.
    FlashState = 2,
    /// How a shard that may not evict had laid its items out.
    Layout = 3,
    /// What a shard's packed items are unpacked with.
    Dictionaries = 4,
}

#[derive(Clone, Copy, Debug)]
pub struct BlockLabel {
    pub kind: BlockKind,
    pub shard: ShardId,
    /// Blocks are loaded in order of this, which never falls within a shard.
    pub rank: u32,
    pub records: u32,
}

impl BlockLabel {
    /// Fills in the first [`LABEL_BYTES`] of a block that is to lie at `offset`.
    pub fn stamp(self, block: &mut [u8], nonce: u64, offset: u64) {
        let (place, payload) = block.split_at_mut(LABEL_BYTES);
        let mut label = Vec::with_capacity(LABEL_BYTES);
        label.put_u16_le(self.kind as u16);
        label.put_u16_le(self.shard.0);
        label.put_u32_le(self.rank);
        label.put_u32_le(self.records);
        label.put_u32_le(payload.len() as u32);
        label.put_u64_le(checksum(nonce, payload));
        seal(nonce ^ offset, &mut label);
        place.copy_from_slice(&label);
    }
}

/// A block in a file, whose label checks.
#[derive(Clone, Copy, Debug)]
pub struct Block {
    pub label: BlockLabel,
    offset: u64,
    pub payload_bytes: usize,
    payload_checksum: u64,
}

impl Block {
    /// Every block that ends within the file, in the file's order. `advance` is told how many bytes
    /// have been passed.
    pub fn find_all(
        file: &File,
        header: &FileHeader,
        mut advance: impl FnMut(u64),
    ) -> io::Result<Vec<Self>> {
        let (size, mut offset, mut blocks) =
            (file.metadata()?.len(), FileHeader::BYTES, Vec::new());
        while offset < size {
            let block = Self::at(file, header, offset)
                .filter(|block| offset + (LABEL_BYTES + block.payload_bytes) as u64 <= size);
            offset += block.map_or(ALIGNMENT, |block| block.span_bytes()) as u64;
            blocks.extend(block);
            advance(offset);
        }
        Ok(blocks)
    }

    fn at(file: &File, header: &FileHeader, offset: u64) -> Option<Self> {
        let mut bytes = [0; LABEL_BYTES];
        read_at(file, &mut bytes, offset)?;
        let mut fields = unseal(header.nonce ^ offset, &bytes)?;
        let kind = fields.get_u16_le();
        let label = BlockLabel {
            kind: [
                BlockKind::Items,
                BlockKind::FlashState,
                BlockKind::Layout,
                BlockKind::Dictionaries,
            ]
            .into_iter()
            .find(|&known| known as u16 == kind)?,
            shard: ShardId(Some(fields.get_u16_le()).filter(|&shard| shard < header.shards)?),
            rank: fields.get_u32_le(),
            records: fields.get_u32_le(),
        };
        let (payload_bytes, payload_checksum) = (fields.get_u32_le() as usize, fields.get_u64_le());
        Some(Self { label, offset, payload_bytes, payload_checksum })
    }

    /// The distance to the next block.
    fn span_bytes(&self) -> usize {
        (LABEL_BYTES + self.payload_bytes).next_multiple_of(ALIGNMENT)
    }

    /// Frees the block's pages. On a file system that cannot punch holes, they stay until the load
    /// is over.
    pub fn discard(&self, file: &File) {
        let punch = FallocateFlags::FALLOC_FL_PUNCH_HOLE | FallocateFlags::FALLOC_FL_KEEP_SIZE;
        if let Err(error) = fallocate(file, punch, self.offset as i64, self.span_bytes() as i64) {
            static WARNED: Once = Once::new();
            WARNED.call_once(|| {
                tracing::warn!(
                    "the memory file cannot shrink while it is loaded ({error}): if it is in \
                     memory, allow for twice -m"
                );
            });
        }
    }

    /// The payload, unless it is damaged or cannot be read.
    pub fn read<'b>(&self, file: &File, nonce: u64, buffer: &'b mut Vec<u8>) -> Option<&'b [u8]> {
        buffer.resize(buffer.len().max(self.payload_bytes), 0);
        let payload = &mut buffer[..self.payload_bytes];
        read_at(file, payload, self.offset + LABEL_BYTES as u64)?;
        (checksum(nonce, payload) == self.payload_checksum).then_some(payload)
    }
}

/// Warns once of a read error. Reaching the end of a truncated file is not worth a warning.
fn read_at(file: &File, bytes: &mut [u8], offset: u64) -> Option<()> {
    static WARNED: Once = Once::new();
    let error = match file.read_exact_at(bytes, offset) {
        Ok(()) => return Some(()),
        Err(error) => Some(error).filter(|error| error.kind() != io::ErrorKind::UnexpectedEof)?,
    };
    WARNED.call_once(|| {
        tracing::warn!("cannot read all of the memory file ({error}): check its disk")
    });
    None
}
