//! Loading: every shard reads the blocks that may hold its keys, and keeps those that are its own.
//!
//! The hash's seed outlives the restart, and a shard owns one range of hashes. So with as many
//! shards as before each block has one reader, and with any other number it has a few.
//!
//! The blocks of all shards are ranked hottest first and loaded in rounds. If all shards end each
//! round together, the coldest items are the ones left without room, and the file shrinks as fast
//! as the stores grow.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::allowance::Allowance;
use super::block::{Block, Kind};
use super::gap::Gap;
use super::header::{Header, hash_check};
use super::record;
use super::tally::Tally;
use crate::op::{KeyHasher, ShardId};
use crate::store::{Restore, Settings, Store, least_restore_bytes};

/// At most one round's blocks are in the file and in a store at once.
const ROUNDS: usize = 32;

/// Items enter the index this many at a time, so that their buckets load side by side.
const GROUP: usize = 32;

/// About what an item takes in a store beyond its record: its place in the index, and rounding.
const STORED_EXTRA_BYTES: usize = 10;

struct Entry {
    block: Block,
    /// The shards that may own some of its keys.
    readers: Range<u16>,
    readers_left: AtomicUsize,
}

/// One load, which all shards share.
pub struct Loader<'f> {
    file: &'f File,
    header: Header,
    gap: Gap,
    hasher: KeyHasher,
    shards: u16,
    /// Hottest first.
    entries: Vec<Entry>,
    flash_states: Vec<Block>,
    /// How many items each store is likely to get.
    expected_items: usize,
    allowance: Allowance,
    read_items: AtomicU64,
}

impl<'f> Loader<'f> {
    /// Finds the blocks. The stores must hash with the header's seed, and each start out with
    /// `settings`.
    pub fn new(file: &'f File, header: Header, gap: Gap, settings: &Settings) -> io::Result<Self> {
        Self::with_progress(file, header, gap, settings, |_| {})
    }

    /// The same, and tells `advance` how many bytes of the file it has scanned.
    pub fn with_progress(
        file: &'f File,
        header: Header,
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
        let mut flash_states: Vec<_> =
            blocks.extract_if(.., |block| block.label.kind == Kind::FlashState).collect();
        flash_states.retain(|_| hashes_alike && shards == header.shards);

        let total_bytes = settings.limit_bytes * usize::from(shards);
        let least_bytes = Settings::min_limit_bytes(settings.max_value_bytes);
        let expected_items = items_that_fit(&blocks, total_bytes) / usize::from(shards);
        let entry = |block: Block| {
            let readers = match hashes_alike {
                true => block.label.shard.heirs(header.shards, shards),
                false => 0..shards,
            };
            Entry { block, readers_left: readers.len().into(), readers }
        };
        Ok(Self {
            file,
            header,
            gap,
            hasher,
            shards,
            entries: blocks.into_iter().map(entry).collect(),
            flash_states,
            expected_items,
            allowance: Allowance::new(
                total_bytes,
                shards,
                least_restore_bytes(settings),
                least_bytes,
            ),
            read_items: 0.into(),
        })
    }

    /// How many items lie in the blocks that are done with.
    pub fn read_items(&self) -> u64 {
        self.read_items.load(Relaxed)
    }

    /// What the shard saved for its flash tier, if it owns the same keys as it did then.
    fn flash_state(&self, shard: ShardId) -> Option<Vec<u8>> {
        let block = self.flash_states.iter().find(|block| block.label.shard == shard)?;
        block.read(self.file, self.header.nonce, &mut Vec::new()).map(<[u8]>::to_vec)
    }

    /// Loads one shard's empty store. Every shard calls `end_round` equally often, and should
    /// wait there for the others.
    pub fn load(&self, store: &mut Store, mut end_round: impl FnMut()) -> Tally {
        let (shard, gap) = (store.settings().shard, self.gap);
        let flush_in = self.header.flush_in.filter(|_| !is_flushed(&self.header, gap));
        let mut restore = store.restore(|bytes| self.allowance.take(shard, bytes), gap.now);
        restore.inherit(self.header.last_cas, flush_in.map(|left| gap.end_of(left)));
        self.flash_state(shard).inspect(|state| restore.resume_flash(state));
        restore.expect(self.expected_items);

        let (mut buffer, mut tally) = (Vec::new(), Tally::default());
        for round in self.entries.chunks(self.entries.len().div_ceil(ROUNDS).max(1)) {
            for Entry { block, readers, readers_left } in round {
                if !readers.contains(&shard.0) {
                    continue;
                }
                if let Some(payload) = block.read(self.file, self.header.nonce, &mut buffer) {
                    self.load_block(payload, shard, &mut restore, &mut tally);
                }
                if readers_left.fetch_sub(1, AcqRel) == 1 {
                    block.discard(self.file);
                    self.read_items.fetch_add(block.label.records.into(), Relaxed);
                }
            }
            end_round();
        }
        tally
    }

    /// Gives a store its share of the memory, once every shard has loaded.
    pub fn settle(&self, store: &mut Store) {
        store.set_limit(self.allowance.share(store.settings().shard));
    }

    /// Adds up what every shard's load returned.
    pub fn tally(&self, parts: impl IntoIterator<Item = Tally>) -> Tally {
        let flushed = if is_flushed(&self.header, self.gap) { self.header.items } else { 0 };
        let mut sum = Tally { flushed, ..Tally::default() };
        parts.into_iter().for_each(|part| sum.add(part));
        sum.out_of(self.header.items)
    }

    fn load_block(
        &self,
        mut payload: &[u8],
        shard: ShardId,
        restore: &mut Restore<'_, impl FnMut(usize) -> bool>,
        tally: &mut Tally,
    ) {
        let mut own = std::iter::from_fn(|| record::decode(&mut payload, self.gap))
            .map(|item| (self.hasher.hash(item.key), item))
            .filter(|(hash, _)| hash.shard(self.shards) == shard)
            .fuse()
            .peekable();
        let mut group = Vec::with_capacity(GROUP);
        while own.peek().is_some() {
            group.extend(own.by_ref().take(GROUP).inspect(|&(hash, _)| restore.prefetch(hash)));
            group.drain(..).for_each(|(hash, item)| tally.count(restore.add(&item, hash)));
        }
    }
}

fn is_flushed(header: &Header, gap: Gap) -> bool {
    header.flush_in.is_some_and(|left| left <= gap.down)
}

fn items_that_fit(blocks: &[Block], mut room_bytes: usize) -> usize {
    let fitting = blocks.iter().map_while(|block| {
        let items = (block.label.records as usize).min(block.payload_bytes / record::FIXED_BYTES);
        room_bytes = room_bytes.checked_sub(block.payload_bytes + items * STORED_EXTRA_BYTES)?;
        Some(items)
    });
    fitting.sum()
}
