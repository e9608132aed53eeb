//! Loading: every shard reads the blocks that may hold its keys, and keeps those that are its own.
//!
//! The hash's seed outlives the restart, and a shard owns one range of hashes. So with as many
//! shards as before each block has one reader, and with any other number it has a few.
//!
//! The blocks of all shards are ranked hottest first and loaded in rounds. If all shards end each
//! round together, the coldest items are the ones left without memory, and the file shrinks as fast
//! as the stores grow.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::block::{Block, BlockKind};
use super::counts::LoadCounts;
use super::gap::Gap;
use super::header::{FileHeader, hash_check};
use super::quota::Quota;
use super::record;
use crate::op::{KeyHasher, ShardId};
use crate::store::compression::SavedDictionaries;
use crate::store::{FIRST_RESTORE_BYTES, Restore, SavedLayout, Settings, Store};

/// At most one round's blocks are in the file and in a store at once.
const ROUNDS: usize = 32;

/// Items enter the index this many at a time, so that their buckets load side by side.
const GROUP: usize = 32;

/// About what an item takes in a store beyond its record: its place in the index, and rounding.
const STORED_EXTRA_BYTES: usize = 10;

struct BlockEntry {
    block: Block,
    /// The shards that may own some of its keys.
    readers: Range<u16>,
    readers_left: AtomicUsize,
}

/// One load, which all shards share.
pub struct Loader<'f> {
    file: &'f File,
    header: FileHeader,
    gap: Gap,
    hasher: KeyHasher,
    shards: u16,
    /// Hottest first.
    entries: Vec<BlockEntry>,
    /// The blocks with each shard's flash state and layout. They are used only if the shards own
    /// the same keys as at the save.
    notes: Vec<Block>,
    /// The dictionaries, indexed by the shard that saved them.
    dictionaries: Vec<SavedDictionaries>,
    /// One for each shard, if all are there and fit the memory together.
    layouts: Option<Vec<SavedLayout>>,
    /// How many items each store is likely to get.
    expected_items: usize,
    quota: Quota,
    read_items: AtomicU64,
}

impl<'f> Loader<'f> {
    /// Finds the blocks. The stores must hash with the header's seed, and each start out with
    /// `settings`. `advance` is told how many bytes of the file have been scanned.
    pub fn new(
        file: &'f File,
        header: FileHeader,
        gap: Gap,
        settings: &Settings,
        advance: impl FnMut(u64),
    ) -> io::Result<Self> {
        let (hasher, shards) = (KeyHasher::new(header.hash_seed), settings.shards);
        let hashes_alike = hash_check(&hasher) == header.hash_check;
        let mut blocks = if is_flushed(&header, gap) {
            Vec::new()
        } else {
            Block::find_all(file, &header, advance)?
        };
        blocks.sort_by_key(|block| block.label.rank);
        let mut notes: Vec<_> =
            blocks.extract_if(.., |block| block.label.kind != BlockKind::Items).collect();
        let mut dictionaries = Vec::new();
        for shard in (0..header.shards).map(ShardId) {
            let bytes = read_note(file, &header, &notes, BlockKind::Dictionaries, shard);
            let own = bytes.and_then(|bytes| SavedDictionaries::decode(&bytes, &dictionaries));
            dictionaries.push(own.unwrap_or_default());
        }
        notes.retain(|_| hashes_alike && shards == header.shards);

        let total_bytes = settings.limit_bytes * usize::from(shards);
        let layout = |shard| {
            SavedLayout::decode(&read_note(file, &header, &notes, BlockKind::Layout, shard)?)
        };
        let layouts = (0..shards).map(ShardId).map(layout).collect::<Option<Vec<_>>>();
        let layouts = layouts
            .filter(|all| all.iter().map(SavedLayout::limit_bytes).sum::<usize>() <= total_bytes);
        let expected_items = items_that_fit(&blocks, total_bytes) / usize::from(shards);
        let entry = |block: Block| {
            let readers = match hashes_alike {
                true => block.label.shard.heirs(header.shards, shards),
                false => 0..shards,
            };
            BlockEntry { block, readers_left: readers.len().into(), readers }
        };
        Ok(Self {
            file,
            header,
            gap,
            hasher,
            shards,
            entries: blocks.into_iter().map(entry).collect(),
            notes,
            dictionaries,
            layouts,
            expected_items,
            quota: Quota::new(
                total_bytes,
                shards,
                FIRST_RESTORE_BYTES,
                Settings::LEAST_LIMIT_BYTES,
            ),
            read_items: 0.into(),
        })
    }

    /// How many items lie in the blocks that are done with.
    pub fn read_items(&self) -> u64 {
        self.read_items.load(Relaxed)
    }

    /// Loads one shard's empty store. Every shard calls `end_round` equally often, and should
    /// wait there for the others.
    pub fn load(&self, store: &mut Store, mut end_round: impl FnMut()) -> LoadCounts {
        let (shard, gap) = (store.settings().shard, self.gap);
        let flush_in = self.header.flush_in.filter(|_| !is_flushed(&self.header, gap));
        let mut restore = store.restore(|bytes| self.quota.take(shard, bytes), gap.now);
        restore.inherit(self.header.last_cas, flush_in.map(|left| gap.end_of(left)));
        read_note(self.file, &self.header, &self.notes, BlockKind::FlashState, shard)
            .inspect(|state| restore.resume_flash(state));
        self.dictionaries.iter().for_each(|saved| restore.inherit_dictionary(saved));
        match &self.layouts {
            Some(layouts) => restore.follow(layouts[shard.index()].clone()),
            None => restore.expect(self.expected_items),
        }

        let (mut buffer, mut counts) = (Vec::new(), LoadCounts::default());
        for round in self.entries.chunks(self.entries.len().div_ceil(ROUNDS).max(1)) {
            for BlockEntry { block, readers, readers_left } in round {
                if !readers.contains(&shard.0) {
                    continue;
                }
                if let Some(payload) = block.read(self.file, self.header.nonce, &mut buffer) {
                    let dictionaries = &self.dictionaries[block.label.shard.index()];
                    self.load_block((payload, dictionaries), shard, &mut restore, &mut counts);
                }
                if readers_left.fetch_sub(1, AcqRel) == 1 {
                    block.discard(self.file);
                    self.read_items.fetch_add(block.label.records.into(), Relaxed);
                }
            }
            end_round();
        }
        counts
    }

    /// Gives a store its share of the memory, once every shard has loaded.
    pub fn settle(&self, store: &mut Store) {
        store.set_allowance(self.quota.share(store.settings().shard));
    }

    /// Adds up what every shard's load returned.
    pub fn counts(&self, parts: impl IntoIterator<Item = LoadCounts>) -> LoadCounts {
        let flushed = if is_flushed(&self.header, self.gap) { self.header.items } else { 0 };
        let mut sum = LoadCounts { flushed, ..LoadCounts::default() };
        parts.into_iter().for_each(|part| sum.add(part));
        sum.out_of(self.header.items)
    }

    fn load_block(
        &self,
        (mut payload, dictionaries): (&[u8], &SavedDictionaries),
        shard: ShardId,
        restore: &mut Restore<'_, impl FnMut(usize) -> bool>,
        counts: &mut LoadCounts,
    ) {
        let mut own = std::iter::from_fn(|| record::decode(&mut payload, self.gap))
            .map(|item| (self.hasher.hash(item.key), item))
            .filter(|(hash, _)| hash.shard(self.shards) == shard)
            .fuse()
            .peekable();
        let mut group = Vec::with_capacity(GROUP);
        while own.peek().is_some() {
            group.extend(own.by_ref().take(GROUP).inspect(|&(hash, _)| restore.prefetch(hash)));
            group
                .drain(..)
                .for_each(|(hash, item)| counts.count(restore.add(&item, hash, dictionaries)));
        }
    }
}

fn read_note(
    file: &File,
    header: &FileHeader,
    notes: &[Block],
    kind: BlockKind,
    shard: ShardId,
) -> Option<Vec<u8>> {
    let block =
        notes.iter().find(|block| (block.label.kind, block.label.shard) == (kind, shard))?;
    block.read(file, header.nonce, &mut Vec::new()).map(<[u8]>::to_vec)
}

fn is_flushed(header: &FileHeader, gap: Gap) -> bool {
    header.flush_in.is_some_and(|left| left <= gap.down)
}

fn items_that_fit(blocks: &[Block], mut left_bytes: usize) -> usize {
    let fitting = blocks.iter().map_while(|block| {
        let items = (block.label.records as usize).min(block.payload_bytes / record::FIXED_BYTES);
        left_bytes = left_bytes.checked_sub(block.payload_bytes + items * STORED_EXTRA_BYTES)?;
        Some(items)
    });
    fitting.sum()
}
