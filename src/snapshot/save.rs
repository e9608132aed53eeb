//! Saving: every shard turns its own store into blocks, and gives its memory back on the way.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::block::{BlockKind, BlockLabel, LABEL_BYTES};
use super::header::{ALIGNMENT, FileHeader, FileState};
use super::record;
use crate::op::ShardId;
use crate::store::Store;

/// A block stays in the processor's cache from its first record to its write.
const LARGEST_BLOCK_BYTES: usize = 256 << 10;
const SMALLEST_BLOCK_BYTES: usize = 4 * ALIGNMENT;

/// A smaller store has smaller blocks, since a loader merges the shards' orders block by block.
const BLOCKS_PER_STORE: usize = 256;

/// One save, which all shards share.
pub struct Saver<'f> {
    file: &'f File,
    header: FileHeader,
    /// Where the next block goes.
    end: AtomicU64,
    items: AtomicU64,
}

impl<'f> Saver<'f> {
    /// Writes the header first, so that the blocks of a save that is cut short can be loaded.
    pub fn begin(file: &'f File, header: FileHeader) -> io::Result<Self> {
        header.write(file)?;
        Ok(Self { file, header, end: FileHeader::BYTES.into(), items: 0.into() })
    }

    pub fn saved_items(&self) -> u64 {
        self.items.load(Relaxed)
    }

    pub fn save(&self, mut store: Store) -> io::Result<()> {
        let (shard, now) = (store.settings().shard, self.header.now);
        let block_bytes = (store.settings().limit_bytes / BLOCKS_PER_STORE)
            .next_multiple_of(ALIGNMENT)
            .clamp(SMALLEST_BLOCK_BYTES, LARGEST_BLOCK_BYTES);
        if let Some(state) = store.flash_state() {
            self.save_note(BlockKind::FlashState, shard, &state)?;
        }
        if !store.settings().evict {
            self.save_note(BlockKind::Layout, shard, &store.layout().encode())?;
        }
        let dictionaries = store.export_dictionaries(now);
        if !dictionaries.is_empty() {
            self.save_note(BlockKind::Dictionaries, shard, &dictionaries)?;
        }
        let mut drain = store.drain(now);
        let mut block = Vec::with_capacity(block_bytes);
        loop {
            let mut label =
                BlockLabel { kind: BlockKind::Items, shard, rank: drain.rank(), records: 0 };
            block.resize(LABEL_BYTES, 0);
            drain.take_while(|item| {
                let fits = label.records == 0 || block.len() + record::len(item) <= block_bytes;
                if fits {
                    record::encode(item, now, &mut block);
                    label.records += 1;
                }
                fits
            });
            if label.records == 0 {
                return Ok(());
            }
            self.append(label, &mut block)?;
        }
    }

    /// Saves what a shard has beside its items.
    fn save_note(&self, kind: BlockKind, shard: ShardId, bytes: &[u8]) -> io::Result<()> {
        let label = BlockLabel { kind, shard, rank: 0, records: 0 };
        self.append(label, &mut [&[0; LABEL_BYTES], bytes].concat())
    }

    /// Marks the save as complete. Every shard's part must be.
    pub fn finish(&self) -> io::Result<()> {
        FileHeader { state: FileState::Saved, items: self.saved_items(), ..self.header }
            .write(self.file)
    }

    fn append(&self, label: BlockLabel, block: &mut [u8]) -> io::Result<()> {
        let offset = self.end.fetch_add(block.len().next_multiple_of(ALIGNMENT) as u64, Relaxed);
        label.stamp(block, self.header.nonce, offset);
        self.file.write_all_at(block, offset)?;
        self.items.fetch_add(label.records.into(), Relaxed);
        Ok(())
    }
}
