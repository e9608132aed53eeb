//! The stored format, without a server: old files, exact round trips, and arbitrary input.

use std::fs::File;
use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use utsuwa::op::{
    Delete, KeyHasher, Op, Outcome, Put, PutMode, Request, ShardId, Time, Ttl, Value,
};
use utsuwa::snapshot::{FileHeader, FileState, Gap, LoadCounts, Moment, Saver};
use utsuwa::store::{Marks, SavedQueue, Settings, Store};

use crate::forge;

/// All that a store knows of an item.
#[derive(Clone, Debug, PartialEq, Eq)]
struct Seen {
    key: Vec<u8>,
    value: Vec<u8>,
    flags: u32,
    cas: u64,
    ttl: Option<Duration>,
    idle_secs: u32,
    queue: SavedQueue,
    marks: Marks,
}

/// A store's items, hottest first.
fn contents(store: Store, now: Time) -> Vec<Seen> {
    let mut all = Vec::new();
    store.drain(now).take_while(|item| {
        let mut value = Vec::new();
        item.value.pieces(|piece| value.extend(piece));
        all.push(Seen {
            key: item.key.into(),
            value,
            flags: item.flags,
            cas: item.cas,
            ttl: item.expiry.map(|at| at.since(now)),
            idle_secs: item.idle_secs,
            queue: item.queue,
            marks: item.marks,
        });
        true
    });
    all
}

/// Never change or remove a sample: add one for each new version.
#[test]
fn a_file_of_version_1_loads_whole() {
    for shards in [1, 2, 5] {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(include_bytes!("samples/version-1")).unwrap();
        let header = FileHeader::read(&file).unwrap().unwrap();
        assert_eq!((header.state, header.shards), (FileState::Saved, 2));
        let down = Duration::from_secs(10);
        let (stores, counts) =
            forge::load(&file, header, down, &Settings { shards, ..Settings::default() });
        assert_eq!(counts, LoadCounts { restored: 13, ..LoadCounts::default() });

        // It was saved between one and two seconds after its writes and a `flush_all 1000`.
        let now = Gap::after(&header, down).now;
        let summary = stores[0].summary(now);
        assert_eq!(summary.pending_flush.unwrap().since(now).as_secs(), 988);
        let items: Vec<_> = stores.into_iter().flat_map(|store| contents(store, now)).collect();
        let none = Marks::default();
        for (key, copies, flags, ttl_secs, marks) in [
            (&b"plain"[..], 1, 0, None, none),
            (b"flags", 1, u32::MAX, None, none),
            (b"empty", 0, 0, None, none),
            (b"brief", 1, 0, Some(38), none),
            (b"hour", 1, 0, Some(2988), none),
            (b"week", 1, 0, Some(604_788), none),
            (b"stale", 1, 0, None, Marks { stale: true, ..none }),
            (b"read", 1, 0, None, Marks { fetched: true, hits: 2, ..none }),
            (b"leased", 0, 0, None, Marks { fetched: true, leased: true, ..none }),
            (b"\0\x01 ", 1, 0, None, Marks { binary_key: true, ..none }),
            (&[b'k'; 250], 1, 0, None, none),
            (b"large", 4000, 0, None, none),
            (b"chosen", 1, 0, None, none),
        ] {
            let item = items.iter().find(|item| item.key == key).unwrap();
            assert_eq!(item.value, b"value".repeat(copies));
            assert_eq!(
                (item.flags, item.ttl.map(|ttl| ttl.as_secs()), item.marks),
                (flags, ttl_secs, marks)
            );
            assert_eq!(
                item.queue,
                if key == b"brief" { SavedQueue::Temp } else { SavedQueue::Hot }
            );
            assert!((11..=12).contains(&item.idle_secs));
            assert!(if key == b"chosen" {
                item.cas == 123_456_789
            } else {
                (1..=summary.last_cas).contains(&item.cas)
            });
        }
    }
}

const SEED: u64 = 7;
const END: Time = Time::from_micros(30_123_456);

/// A store that has been full for a while, and is the same every time.
fn aged(settings: &Settings) -> Store {
    let (hasher, mut rng) = (KeyHasher::new(SEED), Rng::with_seed(1));
    let mut store = Store::new(settings.clone(), hasher.clone()).unwrap();
    let noise: Vec<_> = std::iter::repeat_with(|| rng.u8(..)).take(50_000).collect();
    for step in 0..30_000 {
        let keys = 1 << rng.u32(6..15);
        let key = format!("key:{}", rng.u32(..keys));
        let ttl =
            rng.choice([Ttl::FOREVER, Ttl::Secs(5), Ttl::Secs(900), Ttl::Secs(90_000)]).unwrap();
        let put =
            Put { mode: PutMode::Set, flags: step % 3, ttl, new_cas: None, binary_key: false };
        let (op, len) = match rng.u16(..1000) {
            0..2 => (Op::Put(put), rng.usize(..40_000)),
            2..500 => (Op::Put(put), rng.usize(..600)),
            500..550 => (Op::Delete(Delete { invalidate: rng.bool(), ..Delete::default() }), 0),
            _ => (Op::Read { leases: true }, 0),
        };
        let (key, value) = (key.as_bytes(), &noise[rng.usize(..10_000)..][..len]);
        let request = Request { key, hash: hasher.hash(key), op: &op, value };
        store.execute(request, usize::MAX, Time::from_micros(u64::from(step) * 1000));
    }
    store
}

fn save(store: Store, now: Time) -> (File, FileHeader) {
    save_all(vec![store], now)
}

fn save_all(stores: Vec<Store>, now: Time) -> (File, FileHeader) {
    let file = tempfile::tempfile().unwrap();
    let summaries: Vec<_> = stores.iter().map(|store| store.summary(now)).collect();
    let header = FileHeader::new(&summaries, SEED, 99, now, Moment::default());
    let saver = Saver::begin(&file, header).unwrap();
    stores.into_iter().for_each(|store| saver.save(store).unwrap());
    saver.finish().unwrap();
    let header = FileHeader::read(&file).unwrap().unwrap();
    (file, header)
}

/// Says whether the item was stored.
fn set(store: &mut Store, key: &[u8], value: &[u8]) -> bool {
    let (mode, ttl, hash) = (PutMode::Set, Ttl::FOREVER, KeyHasher::new(SEED).hash(key));
    let op = &Op::Put(Put { mode, flags: 0, ttl, new_cas: None, binary_key: false });
    let outcome = store.execute(Request { key, hash, op, value }, 0, Time::START);
    matches!(outcome, Outcome::Stored { .. })
}

/// Stores that may not evict, with these allowances, filled until not even small items fit.
fn brimful(settings: &Settings, allowances: &[usize], rng: &mut Rng) -> Vec<Store> {
    let (hasher, zeroes) = (KeyHasher::new(SEED), [0; 1 << 16]);
    let new_store = |(shard, &bytes)| {
        let settings = Settings { shard: ShardId(shard), ..settings.clone() };
        let mut store = Store::new(settings, hasher.clone()).unwrap();
        store.set_allowance(bytes);
        store
    };
    let mut stores: Vec<_> = (0..).zip(allowances).map(new_store).collect();
    let mut is_stored = |id: &usize| {
        let (key, value) = (&id.to_le_bytes(), &zeroes[..2_f64.powf(rng.f64() * 14.0) as usize]);
        set(&mut stores[hasher.hash(key).shard(settings.shards).index()], key, value)
    };
    assert!((0..12_000).filter(|id| !is_stored(id)).count() > 1000);
    stores
}

#[test]
fn full_stores_that_may_not_evict_get_every_item_back_within_the_same_memory() {
    const LEAST: usize = Settings::LEAST_LIMIT_BYTES;
    let cases = [[4 * LEAST; 3], [LEAST, LEAST + 20_000, 10 * LEAST - 20_000], [LEAST; 3]];
    for (seed, allowances) in (0..6).zip(cases.iter().cycle()) {
        let total_bytes: usize = allowances.iter().sum();
        let (limit_bytes, max_value_bytes) = (total_bytes / 3, total_bytes / 6);
        let settings = Settings {
            shards: 3,
            limit_bytes,
            max_value_bytes,
            evict: false,
            ..Settings::default()
        };
        let (file, header) =
            save_all(brimful(&settings, allowances, &mut Rng::with_seed(seed)), END);
        let (stores, counts) = forge::load(&file, header, Duration::ZERO, &settings);
        assert_eq!(counts, LoadCounts { restored: header.items, ..LoadCounts::default() });
        assert!(stores.iter().map(Store::limit_bytes).sum::<usize>() <= total_bytes);
    }
}

#[test]
fn a_store_that_has_given_every_spare_page_away_gets_every_item_back() {
    let settings = Settings { max_value_bytes: 1 << 16, evict: false, ..Settings::default() };
    let mut store = Store::new(settings.clone(), KeyHasher::new(SEED)).unwrap();
    // So few that the index has no overflow bucket, and no page for one.
    assert!((0..10_u8).all(|key| set(&mut store, &[key], &[0; 1 << 16])));
    let mut shrinks = std::iter::repeat_with(|| store.shrink(0, false, END));
    let limit_bytes = shrinks.find(|shrunk| shrunk.is_final).unwrap().bytes;
    let (file, header) = save(store, END);
    let (_, counts) =
        forge::load(&file, header, Duration::ZERO, &Settings { limit_bytes, ..settings });
    assert_eq!(counts, LoadCounts { restored: 10, ..LoadCounts::default() });
}

#[test]
fn no_number_of_restarts_changes_an_item_its_deadline_or_the_order_of_eviction() {
    let settings =
        Settings { limit_bytes: 1 << 20, max_value_bytes: 50_000, ..Settings::default() };
    let (mut store, mut now, mut elapsed) = (aged(&settings), END, Duration::ZERO);
    for down in [1, 12_345, 77_777, 333_333].map(Duration::from_micros) {
        let (file, header) = save(store, now);
        store = forge::load(&file, header, down, &settings).0.remove(0);
        (now, elapsed) = (Gap::after(&header, down).now, elapsed + down);
    }
    let [kept, twin] = [contents(store, now), contents(aged(&settings), END + elapsed)];
    for queue in [SavedQueue::Hot, SavedQueue::Warm, SavedQueue::Cold, SavedQueue::Temp] {
        assert!(twin.iter().any(|item| item.queue == queue), "no item is in {queue:?}");
    }
    assert_eq!(kept.len(), twin.len());
    kept.iter().zip(&twin).for_each(|(kept, twin)| assert_eq!(kept, twin));
}

#[test]
fn a_build_that_hashes_otherwise_still_finds_every_key() {
    let settings =
        Settings { limit_bytes: 1 << 20, max_value_bytes: 50_000, ..Settings::default() };
    let (file, header) = save(aged(&settings), END);
    // All the keys now look as if they came from the first of four shards.
    let header = FileHeader { shards: 4, hash_check: !header.hash_check, ..header };
    let (_, counts) =
        forge::load(&file, header, Duration::ZERO, &Settings { shards: 4, ..settings });
    assert_eq!(counts, LoadCounts { restored: header.items, ..LoadCounts::default() });
}

#[test]
fn no_bytes_behind_a_right_checksum_upset_the_loader_or_a_store() {
    let seed = include_bytes!("../../fuzz/seeds/snapshot/items");
    assert_eq!(forge::play(seed).unwrap().restored, 11);
    let mut rng = Rng::with_seed(1);
    for _ in 0..1000 {
        let mut input = seed.to_vec();
        for _ in 0..rng.u8(1..6) {
            let (at, any) = (rng.usize(..input.len()), rng.u8(..));
            let run = input[at..].iter_mut().take(rng.choice([1, 1, 4, 8]).unwrap());
            let new = rng.choice([0, 0xff, any]).unwrap();
            run.for_each(|byte| *byte = new);
        }
        forge::play(&input);
    }
}
