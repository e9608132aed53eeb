//! Loading files whose checksums are right and whose every other byte is arbitrary.
//!
//! It seals them as `docs/memory-file.md` says, without the server's code. The fuzzer uses it too.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use twox_hash::XxHash3_64;
use utsuwa::op::{KeyHasher, ShardId};
use utsuwa::snapshot::{FileHeader, Gap, LoadCounts, Loader};
use utsuwa::store::{Settings, Store};

const START: &[u8] = b"\x89utsuwa cache\r\n\x1a\x01\0\0\0";
const FIELDS_BYTES: usize = 92;

/// Loads all stores on this thread, one after another, and audits them.
pub fn load(
    file: &File,
    header: FileHeader,
    down: Duration,
    settings: &Settings,
) -> (Vec<Store>, LoadCounts) {
    let loader = Loader::new(file, header, Gap::after(&header, down), settings, |_| {}).unwrap();
    let new_store = |shard| {
        let settings = Settings { shard: ShardId(shard), ..settings.clone() };
        Store::new(settings, KeyHasher::new(header.hash_seed)).unwrap()
    };
    let mut stores: Vec<_> = (0..settings.shards).map(new_store).collect();
    let counts = loader.counts(stores.iter_mut().map(|store| loader.load(store, || {})));
    stores.iter_mut().for_each(|store| loader.settle(store));
    stores.iter().for_each(Store::check);
    (stores, counts)
}

/// The input is a byte for the new server, the header's fields, and then blocks: each the first 12
/// bytes of its label, its length in 2 bytes, and its payload.
pub fn play(mut input: &[u8]) -> Option<LoadCounts> {
    let (choice, fields) = (*input.split_off_first()?, input.split_off(..FIELDS_BYTES)?);
    let nonce = u64::from_le_bytes(*fields[4..].first_chunk()?);
    let sealed = |seed, bytes: &[u8]| [bytes, &checksum(seed, bytes)].concat();
    let file = tempfile::tempfile().unwrap();
    file.write_all_at(&sealed(0, &[START, fields].concat()), 0).unwrap();
    let mut offset = FileHeader::BYTES;
    while let Some((label, [low, high])) = input.split_off(..14).and_then(<[u8]>::split_last_chunk)
    {
        let payload =
            input.split_off(..input.len().min(u16::from_le_bytes([*low, *high]).into()))?;
        let label =
            [label, &(payload.len() as u32).to_le_bytes(), &checksum(nonce, payload)].concat();
        let block = [&sealed(nonce ^ offset, &label), payload].concat();
        file.write_all_at(&block, offset).unwrap();
        offset += block.len().next_multiple_of(4096) as u64;
    }

    let settings = Settings {
        shards: u16::from(choice % 4) + 1,
        limit_bytes: 512 << 10,
        max_value_bytes: 4 << 10,
        cas: choice & 4 == 0,
        ..Settings::default()
    };
    let down = Duration::from_millis(1 << (choice >> 3)) / 2;
    Some(load(&file, FileHeader::read(&file).ok()??, down, &settings).1)
}

fn checksum(seed: u64, bytes: &[u8]) -> [u8; 8] {
    XxHash3_64::oneshot_with_seed(seed, bytes).to_le_bytes()
}
