//! Clients that read large values slowly, while others use the cache.

use utsuwa::shard::Settings;
use utsuwa::store;

use super::peer::{Item, Peer};
use super::stage::{Stage, actor, crowd};
use super::{MIB, millis};

const LARGE_BYTES: usize = 1_000_000;

fn with_limit(shards: u16, limit_bytes: usize) -> Settings {
    let store = store::Settings { shards, limit_bytes, ..Default::default() };
    Settings { store, memory_bytes: limit_bytes * usize::from(shards), ..Default::default() }
}

/// Its bytes differ by place and by `version`, so that a misplaced piece shows.
fn version(key: &str, version: usize) -> Item {
    let value = Vec::from_iter((0..LARGE_BYTES).map(|at| (at % 251 + version) as u8));
    Item::with_value(key, &value)
}

/// Stores `item`, and returns a client that has asked for it and read nothing.
async fn reader_of<'a>(stage: &'a Stage, item: &Item) -> Peer<'a> {
    let client = Peer::connect(stage);
    client.store(item).await;
    client.send(&item.get);
    stage.sleep(millis(10)).await;
    client
}

#[test]
fn a_crowd_of_slow_readers_keeps_nobody_waiting() {
    const READERS: usize = 40;
    let stage = Stage::calm(&Settings { buffer_budget_bytes: 4 * MIB, ..with_limit(2, 64 * MIB) });
    let items = Vec::from_iter((0..READERS).map(|number| version(&format!("k{number}"), number)));
    items.iter().for_each(|item| stage.solo(Peer::connect(&stage).store(item)));
    let reader = async |number: usize| {
        let (client, item) = (Peer::connect(&stage), &items[number]);
        client.send(&item.get);
        assert!(client.read_slowly(item.hit.len(), 200_000).await.as_ref() == Some(&item.hit));
    };
    let fast = actor(async {
        stage.sleep(millis(1000)).await;
        let client = Peer::connect(&stage);
        assert_eq!(client.stat("stats utsuwa", "pins").await, READERS as u64);
        assert!(client.stat("stats utsuwa", "buffer_bytes").await < (READERS as u64) << 15);
        for item in &items {
            assert!(stage.within(millis(10), client.fetch(item)).await.is_some());
            assert!(
                stage.within(millis(10), client.store(&version(&item.key, 99))).await.is_some()
            );
        }
    });
    stage.play(crowd(READERS, &reader).chain([fast]));
    assert_eq!((stage.stat("buffer_waits"), stage.stat("slow_kicks")), (0, 0));
    stage.finish();
}

#[test]
fn a_reader_gets_the_value_that_it_asked_for_whatever_becomes_of_the_item() {
    let flood = Vec::from_iter((0..40).map(|key| version(&format!("flood{key}"), 9).set)).concat();
    let changes: [(&[u8], &str); 8] = [
        (&version("k", 1).set, "STORED"),
        (b"append k 0 0 3\r\nend\r\n", "STORED"),
        (b"prepend k 0 0 5\r\nstart\r\n", "STORED"),
        (b"delete k\r\n", "DELETED"),
        (b"touch k -1\r\n", "TOUCHED"),
        (b"flush_all\r\n", "OK"),
        (b"flush_all noreply\r\ncache_memlimit 16\r\n", "OK"),
        (&flood, "STORED"),
    ];
    for stage in Stage::rough_in_both_modes(with_limit(2, 12 * MIB)) {
        let item = version("k", 0);
        for (change, reply) in changes {
            stage.solo(async {
                // These put the value high in its shard's memory, from where it has to move.
                let writer = Peer::connect(&stage);
                for key in 0..6 {
                    writer.store(&Item::new(&format!("below{key}"), LARGE_BYTES)).await;
                }
                let reader = reader_of(&stage, &item).await;
                reader.expect(&item.hit[..300_000]).await;
                writer.send([change, b"mn\r\n"].concat());
                while let Some(line) = writer.line().await.filter(|line| line != "MN") {
                    assert_eq!(line, reply);
                }
                stage.sleep(millis(1000)).await;
                reader.expect(&item.hit[300_000..]).await;
            });
        }
        stage.finish();
    }
}

#[test]
fn stalled_readers_of_old_values_are_dropped_only_past_a_quarter_of_the_memory() {
    for (readers, kept) in [(3, 3), (7, 4)] {
        let stage = Stage::calm(&with_limit(1, 16 * MIB));
        let items = Vec::from_iter((0..readers).map(|number| version("k", number)));
        stage.solo(async {
            let mut stalled = Vec::new();
            for item in &items {
                stalled.push(reader_of(&stage, item).await);
            }
            stage.sleep(millis(4000)).await;
            let writer = Peer::connect(&stage);
            writer.ask("delete k").await;
            for key in 0..40 {
                writer.store(&Item::new(&format!("flood{key}"), LARGE_BYTES)).await;
            }
            let mut whole = 0;
            for (client, item) in stalled.iter().zip(&items) {
                let read = client.read(item.hit.len()).await;
                assert!(read.as_ref().is_none_or(|read| *read == item.hit));
                whole += usize::from(read.is_some());
            }
            assert_eq!(whole, kept);
        });
        assert_eq!(stage.stat("slow_kicks"), (readers - kept) as u64);
        stage.finish();
    }
}

#[test]
fn old_values_take_about_half_of_a_full_cache_and_steady_readers_are_never_dropped() {
    const READERS: usize = 20;
    let stage = Stage::calm(&with_limit(1, 8 * MIB));
    for key in 0..100 {
        stage.solo(Peer::connect(&stage).store(&Item::new(&format!("resident{key}"), 100_000)));
    }
    let reader = async |number: usize| {
        stage.sleep(millis(number as u64 * 50)).await;
        let (client, item) = (Peer::connect(&stage), version(&format!("k{}", number % 2), 0));
        client.send([&item.set, item.get.as_bytes()].concat());
        client.expect("STORED\r\n").await;
        assert!(client.read_slowly(item.hit.len(), 64 << 10).await == Some(item.hit));
    };
    let observer = actor(async {
        stage.sleep(millis(5000)).await;
        let orphan_bytes = Peer::connect(&stage).stat("stats utsuwa", "orphan_bytes").await;
        assert!((4 * MIB..=5 * MIB).contains(&(orphan_bytes as usize)), "{orphan_bytes}");
    });
    stage.play(crowd(READERS, &reader).chain([observer]));
    assert_eq!(stage.stat("slow_kicks"), 0);
    stage.finish();
}

#[test]
fn a_write_that_finds_only_pinned_memory_waits_until_a_reader_stalls() {
    let stage = Stage::calm(&with_limit(1, 4 * MIB));
    stage.solo(async {
        let mut stalled = Vec::new();
        for key in 0..4 {
            stalled.push(reader_of(&stage, &version(&format!("k{key}"), key)).await);
        }
        let (writer, item) = (Peer::connect(&stage), version("new", 0));
        assert!(stage.within(millis(4000), writer.store(&item)).await.is_some());
        writer.fetch(&item).await;
    });
    stage.finish();
}
