//! The start of the file: whose it is, how far its server got, and what holds for all its items.
//!
//! It is written twice, so that no single damaged page costs the whole cache.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use bytes::{Buf, BufMut};

use super::checksum::{checksum, seal, unseal};
use crate::op::{KeyHasher, MAX_KEY_BYTES, ShardId, Time};
use crate::store::Summary;

/// Headers and blocks start at multiples of this, so that a block's pages can be freed whole.
pub const ALIGNMENT: usize = 4096;

const MAGIC: &[u8; 16] = b"\x89utsuwa cache\r\n\x1a";

/// Version 2 added packed items. A file without any says 1, so that earlier releases load it.
const PLAIN_VERSION: u32 = 1;
const VERSION: u32 = 2;

const SEALED_BYTES: usize = 112;

/// Stands for the delay of a `flush_all` if none is pending.
const NO_FLUSH: u64 = u64::MAX;

/// How far the last server to hold the file got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FileState {
    /// The file holds no items.
    #[default]
    Serving = 0,
    /// The same, but a save is about to begin.
    Stopping = 1,
    Saving = 2,
    Saved = 3,
    /// Blocks that were loaded may be gone. Nothing was served since, so the others still hold.
    Loading = 4,
}

impl FileState {
    const ALL: [Self; 5] =
        [Self::Serving, Self::Stopping, Self::Saving, Self::Saved, Self::Loading];
}

/// The machine's clocks, read together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    /// 0 if unknown.
    pub boot_id: u128,
    pub boot_micros: u64,
    pub unix_micros: u64,
}

impl Moment {
    /// Within one boot, setting the wall clock changes nothing. Across two it is all there is, and
    /// if it went back there is no answer.
    pub fn since(self, earlier: Self) -> Option<Duration> {
        let same_boot = self.boot_id != 0 && self.boot_id == earlier.boot_id;
        let by_boot_clock = self.boot_micros.checked_sub(earlier.boot_micros).filter(|_| same_boot);
        by_boot_clock
            .or(self.unix_micros.checked_sub(earlier.unix_micros))
            .map(Duration::from_micros)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileHeader {
    pub state: FileState,
    pub shards: u16,
    /// Random and secret. It seeds the blocks' checksums, so that neither a block of another save
    /// nor a client's value can pass for one of this file's.
    pub nonce: u64,
    pub hash_seed: u64,
    /// Tells whether this build hashes keys as the one that saved did.
    pub hash_check: u64,
    /// When serving ended, by the machine's clocks and by the server's own.
    pub stopped: Moment,
    pub now: Time,
    pub last_cas: u64,
    pub flush_in: Option<Duration>,
    /// Until the save is complete, this counts items that it will find dead too.
    pub items: u64,
    pub has_dictionaries: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Unreadable {
    #[error("it is not a file of utsuwa's")]
    Foreign,
    #[error("a newer release wrote it, in format {0}")]
    Newer(u32),
    #[error("its header is damaged")]
    Damaged,
    #[error("it cannot be read ({0})")]
    Io(#[from] io::Error),
}

impl FileHeader {
    /// The file's size before its first block.
    pub const BYTES: u64 = 2 * ALIGNMENT as u64;

    /// The header for a save of the stores that leave these `summaries` at `now`.
    pub fn new(summaries: &[Summary], hash_seed: u64, nonce: u64, now: Time, at: Moment) -> Self {
        let flush = summaries.iter().filter_map(|summary| summary.pending_flush).min();
        Self {
            state: FileState::Saving,
            shards: summaries.len() as u16,
            nonce,
            hash_seed,
            hash_check: hash_check(&KeyHasher::new(hash_seed)),
            stopped: at,
            now,
            last_cas: summaries.iter().map(|summary| summary.last_cas).max().unwrap_or(0),
            flush_in: flush.map(|at| at.since(now)),
            items: summaries.iter().map(|summary| summary.items).sum(),
            has_dictionaries: summaries.iter().any(|summary| summary.has_dictionaries),
        }
    }

    /// `None` for an empty file.
    pub fn read(file: &File) -> Result<Option<Self>, Unreadable> {
        let mut bytes = vec![0; file.metadata()?.len().min(Self::BYTES) as usize];
        file.read_exact_at(&mut bytes, 0)?;
        if bytes.is_empty() {
            return Ok(None);
        }
        let (first, second) = bytes.split_at(bytes.len().min(ALIGNMENT));
        Self::decode(first).or_else(|why| Self::decode(second).map_err(|_| why)).map(Some)
    }

    pub fn write(&self, file: &File) -> io::Result<()> {
        let mut page = Vec::with_capacity(ALIGNMENT);
        page.put_slice(MAGIC);
        page.put_u32_le(if self.has_dictionaries { VERSION } else { PLAIN_VERSION });
        page.put_u16_le(self.state as u16);
        page.put_u16_le(self.shards);
        page.put_u64_le(self.nonce);
        page.put_u64_le(self.hash_seed);
        page.put_u64_le(self.hash_check);
        page.put_u128(self.stopped.boot_id);
        page.put_u64_le(self.stopped.boot_micros);
        page.put_u64_le(self.stopped.unix_micros);
        page.put_u64_le(self.now.micros());
        page.put_u64_le(self.last_cas);
        page.put_u64_le(self.flush_in.map_or(NO_FLUSH, |delay| delay.as_micros() as u64));
        page.put_u64_le(self.items);
        debug_assert_eq!(page.len(), SEALED_BYTES);
        seal(0, &mut page);
        page.resize(ALIGNMENT, 0);
        file.write_all_at(&page.repeat(2), 0)
    }

    fn decode(page: &[u8]) -> Result<Self, Unreadable> {
        let mut rest = page.strip_prefix(MAGIC).ok_or(Unreadable::Foreign)?;
        let version = rest.try_get_u32_le().unwrap_or_default();
        if version > VERSION {
            return Err(Unreadable::Newer(version));
        }
        let sealed = page.get(..SEALED_BYTES + size_of::<u64>());
        sealed.and_then(|sealed| unseal(0, sealed)).ok_or(Unreadable::Damaged)?;
        let header = Self {
            state: *FileState::ALL
                .get(usize::from(rest.get_u16_le()))
                .ok_or(Unreadable::Damaged)?,
            shards: rest.get_u16_le(),
            nonce: rest.get_u64_le(),
            hash_seed: rest.get_u64_le(),
            hash_check: rest.get_u64_le(),
            stopped: Moment {
                boot_id: rest.get_u128(),
                boot_micros: rest.get_u64_le(),
                unix_micros: rest.get_u64_le(),
            },
            now: Time::from_micros(rest.get_u64_le()),
            last_cas: rest.get_u64_le(),
            flush_in: Some(rest.get_u64_le())
                .filter(|&micros| micros != NO_FLUSH)
                .map(Duration::from_micros),
            items: rest.get_u64_le(),
            has_dictionaries: version > PLAIN_VERSION,
        };
        // No real server reaches these values, and the next one's CAS must have room to rise.
        let is_sane = usize::from(header.shards) <= ShardId::LIMIT && header.last_cas < 1 << 63;
        is_sane.then_some(header).ok_or(Unreadable::Damaged)
    }
}

/// A checksum of how `hasher` hashes keys of every length. It changes if the hash function does.
pub fn hash_check(hasher: &KeyHasher) -> u64 {
    let key: [u8; MAX_KEY_BYTES] = std::array::from_fn(|at| at as u8);
    let shards = (1..=MAX_KEY_BYTES).map(|len| hasher.hash(&key[..len]).shard(u16::MAX));
    checksum(0, &shards.flat_map(|shard| shard.0.to_le_bytes()).collect::<Vec<_>>())
}
