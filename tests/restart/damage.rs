//! Stored dictionaries that are damaged or made up. The fuzzer uses this too.

use std::io::Write;
use std::time::Duration;

use twox_hash::XxHash3_64;
use utsuwa::op::{KeyHasher, Op, Outcome, Put, PutMode, Request, Time, Ttl, Value};
use utsuwa::snapshot::{FileHeader, Gap, LoadCounts};
use utsuwa::store::compression::Trainer;
use utsuwa::store::{Settings, Store};

use crate::forge;

/// From `--compress -t 2`. Never change it: `docs/memory-file.md` promises to load it.
pub const SAMPLE: &[u8] = include_bytes!("samples/version-2");

/// The sample has the keys `k0` to `k39`. The first two were stored before there was a dictionary.
pub const SAMPLE_KEYS: usize = 40;

pub fn sample_value(id: usize) -> Vec<u8> {
    let line = |line| format!("{{\"id\":{id},\"line\":{line},\"state\":\"shipped\"}}\n");
    // The last is packed into a chain.
    let lines = if id == SAMPLE_KEYS - 1 { 400 } else { [1, 3, 7, 12][id % 4] };
    String::from_iter((0..lines).map(line)).into()
}

/// Loads `file`, and counts the sample's items in it. A wrong value panics.
pub fn load_sample(file: &[u8], shards: u16) -> (usize, LoadCounts) {
    let mut copy = tempfile::tempfile().unwrap();
    copy.write_all(file).unwrap();
    let (header, down) = (FileHeader::read(&copy).unwrap().unwrap(), Duration::ZERO);
    let settings = Settings { shards, limit_bytes: 2 << 20, ..Settings::default() };
    let (mut stores, counts) = forge::load(&copy, header, down, &settings);
    let mut is_there = |&id: &usize| {
        let key = format!("k{id}").into_bytes();
        let store = &mut stores[KeyHasher::new(header.hash_seed).hash(&key).shard(shards).index()];
        let value = run(store, &key, Op::READ, &[], Gap::after(&header, down).now);
        value.inspect(|value| assert!(*value == sample_value(id), "k{id} is wrong")).is_some()
    };
    ((0..SAMPLE_KEYS).filter(&mut is_there).count(), counts)
}

/// Uses `input` twice: as damage to the sample's first dictionaries, which gets past the checksums
/// of their block, and as the dictionaries of another server, with a right checksum of their own.
pub fn play(input: &[u8]) -> LoadCounts {
    let mut file = SAMPLE.to_vec();
    let nonce = u64::from_le_bytes(*file[24..].first_chunk().unwrap());
    let offset = (8192..).step_by(4096).find(|&at| file[at..].starts_with(&[4, 0])).unwrap();
    let (label, rest) = file[offset..].split_at_mut(32);
    let payload = &mut rest[..u32::from_le_bytes(*label[12..].first_chunk().unwrap()) as usize];
    for &[low, high, bits] in input.as_chunks().0 {
        payload[usize::from(u16::from_le_bytes([low, high])) % payload.len()] ^= bits;
    }
    label[16..24].copy_from_slice(&XxHash3_64::oneshot_with_seed(nonce, payload).to_le_bytes());
    let seal = XxHash3_64::oneshot_with_seed(nonce ^ offset as u64, &label[..24]);
    label[24..].copy_from_slice(&seal.to_le_bytes());
    let (found, counts) = load_sample(&file, 2);
    assert_eq!((counts.restored, counts.lost), (found as u64, (SAMPLE_KEYS - found) as u64));

    let mut store = Store::new(Settings::default(), KeyHasher::new(0)).unwrap();
    store.compress(Trainer::new(1).1.remove(0));
    store.adopt_dictionaries(
        &[input, &XxHash3_64::oneshot(input).to_le_bytes()].concat(),
        Time::START,
    );
    let put =
        Put { mode: PutMode::Set, flags: 0, ttl: Ttl::FOREVER, new_cas: None, binary_key: false };
    for value in [input.to_vec(), input.repeat(20), input.get(2..).unwrap_or_default().repeat(3)] {
        run(&mut store, b"key", Op::Put(put), &value, Time::START);
        assert!(run(&mut store, b"key", Op::READ, &[], Time::START) == Some(value));
    }
    store.check();
    counts
}

fn run(store: &mut Store, key: &[u8], op: Op, value: &[u8], now: Time) -> Option<Vec<u8>> {
    let request = Request { key, hash: store.hash(key), op: &op, value };
    let Outcome::Found(_, Some(value)) = store.execute(request, usize::MAX, now) else {
        return None;
    };
    let mut bytes = Vec::new();
    value.pieces(|piece| bytes.extend_from_slice(piece));
    Some(bytes)
}
