//! `--compress` on the real binary: what clients see, and what outlives the process.

use std::ops::Range;

use crate::common::records::Kind;
use crate::common::{self, Client, Server, eventually};
use crate::damage::{self, SAMPLE, SAMPLE_KEYS};
use crate::rig::{Rig, stop};

pub fn fill(client: &mut Client, kind: Kind, ids: Range<usize>) {
    for id in ids {
        let value = kind.record(id);
        client.send(
            [format!("ms key:{id} {} q\r\n", value.len()).as_bytes(), &value, b"\r\n"].concat(),
        );
    }
    client.check("mn\r\n", "MN\r\n");
}

/// Writes records until most of a fresh lot are packed to half their size or less.
pub fn teach(client: &mut Client, kind: Kind, ids: Range<usize>) {
    let real_bytes: usize = ids.clone().map(|id| kind.record(id).len()).sum();
    let before = client.stats().number("compress_saved_bytes");
    eventually("the server has learned", || {
        fill(client, kind, ids.clone());
        client.stats().number("compress_saved_bytes") > before + real_bytes as u64 / 2
    });
}

/// Counts the records that the server has, without using them. A wrong value fails the test.
pub fn present(client: &mut Client, kind: Kind, ids: Range<usize>) -> usize {
    let mut found = 0;
    for batch in Vec::from_iter(ids).chunks(200) {
        client.send(String::from_iter(batch.iter().map(|id| format!("mg key:{id} v u\r\n"))));
        for &id in batch {
            if client.line() != "EN" {
                client.expect([&kind.record(id)[..], b"\r\n"].concat());
                found += 1;
            }
        }
    }
    found
}

#[test]
fn commands_on_packed_values_get_the_replies_of_a_server_without_the_flag() {
    let servers =
        [&["--compress", "-I", "4k"][..], &["-I", "4k"]].map(|it| Server::with_shards(16, it));
    let [mut packing, mut plain] = servers.each_ref().map(Server::connect);
    teach(&mut packing, Kind::Order, 0..400);
    let value = String::from_utf8(Kind::Order.record(1000)).unwrap();
    let set =
        |key: &str, value: &str| format!("ms {key} {} E7 F5 T900\r\n{value}\r\n", value.len());
    let script = [
        set("a", &value) + "get a\r\ngets a\r\nmg a s v f c k\r\ngat 0 a\r\n",
        set("b", &value) + "append b 0 0 1\r\n!\r\nmg b s v f\r\n",
        set("c", &value) + "ms c 1 MP C7 s\r\n!\r\nget c\r\n",
        set("d", &format!("41 {value}")) + "incr d 1\r\nget d\r\n",
        set("e", &value) + "cas e 0 0 1 6\r\n!\r\nmd e I E8\r\nmg e v c\r\nmg e v\r\n",
        set("Zg==", &value).replace(" E7", " b E7") + "mg Zg== b k v\r\n",
        set("h", &value.repeat(9)[..4090]) + "append h 0 0 7\r\n1234567\r\nmg h s\r\n",
    ];
    let before = packing.stats().number("compress_items");
    let [with, without] = [&mut packing, &mut plain].map(|client| {
        client.send(script.concat() + "mn\r\n");
        let sizes = |line: &str| line.rsplit(' ').next().unwrap().to_owned();
        let replies = client.lines_until("MN");
        let refusals =
            ["incr a 1", set("g", &value.repeat(9)[..4097]).trim_end()].map(|it| client.ask(it));
        (replies, refusals, sizes(&client.ask("me a")))
    });
    assert_eq!(with, without);
    assert_eq!(packing.stats().number("compress_items") - before, 4, "a, e, f and h are packed");

    packing.check("flush_all\r\n", "OK\r\n");
    assert_eq!(packing.stats().number("compress_dictionaries"), 0);
    eventually("the sweep is over", || packing.stats().number("compress_saved_bytes") == 0);
}

#[test]
fn a_full_cache_comes_back_packed_with_any_count_of_shards_and_without_the_flag() {
    const KEYS: usize = 40_000;
    let rig = Rig::new();
    let server = rig.start("--compress -t 2 -m 8");
    let client = &mut server.connect();
    teach(client, Kind::Order, 0..1000);
    fill(client, Kind::Order, 0..KEYS);
    let (held, stats) = (present(client, Kind::Order, 0..KEYS), client.stats());
    assert!(stats.number("evictions") > 0 && stats.number("compress_saved_bytes") > 12 << 20);
    stop(server);
    assert!(rig.header().has_dictionaries && rig.file().metadata().unwrap().len() < 9 << 20);

    for flags in ["--compress -t 2 -m 9", "-t 16 -m 64", "--compress -t 1 -m 9"] {
        let server = rig.start(flags);
        let client = &mut server.connect();
        assert_eq!(present(client, Kind::Order, 0..KEYS), held, "{flags}");
        let saved_bytes = client.stats().number("compress_saved_bytes");
        assert!(saved_bytes >= stats.number("compress_saved_bytes"));
        // Only a server with the flag packs, and it needs no lesson first.
        fill(client, Kind::Order, KEYS..KEYS + 1);
        let packs = client.stats().number("compress_saved_bytes") > saved_bytes;
        assert_eq!(packs, flags.contains("--compress"));
        client.check(format!("md key:{KEYS}\r\n"), "HD\r\n");
        stop(server);
    }
}

#[test]
fn a_file_holds_nothing_of_what_was_flushed_and_is_then_of_version_1() {
    let rig = Rig::new();
    let server = rig.start("--compress -t 2");
    teach(&mut server.connect(), Kind::Order, 0..400);
    server.connect().check("flush_all\r\n", "OK\r\n");
    stop(server);
    let file = std::fs::read(rig.path()).unwrap();
    assert_eq!((file.len(), &file[16..20]), (8192, &[1, 0, 0, 0][..]));
}

#[test]
fn packed_values_on_flash_survive_a_restart() {
    const KEYS: usize = 30_000;
    let rig = Rig::new();
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let flash =
        format!("-t 1 -m 4 -o ext_item_size=64,ext_path={}/flash:64m", folder.path().display());
    let server = rig.start(&format!("--compress {flash}"));
    let client = &mut server.connect();
    teach(client, Kind::Order, 0..1000);
    fill(client, Kind::Order, 0..KEYS);
    let held = present(client, Kind::Order, 0..KEYS);
    assert!(client.stats().number("extstore_objects_used") > 10_000);
    stop(server);
    let server = rig.start(&flash.replace("-m 4", "-m 8"));
    assert!(present(&mut server.connect(), Kind::Order, 0..KEYS) >= held * 99 / 100);
}

#[test]
fn a_file_of_version_2_loads_whole() {
    assert_eq!(SAMPLE[16..20], [2, 0, 0, 0]);
    for shards in [1, 2, 5] {
        let (found, counts) = damage::load_sample(SAMPLE, shards);
        assert_eq!((found, counts.restored, counts.lost), (SAMPLE_KEYS, SAMPLE_KEYS as u64, 0));
    }
}

#[test]
fn a_damaged_dictionary_loses_its_items_and_no_dictionary_gives_a_wrong_value() {
    assert_eq!(damage::play(&[]).lost, 0);
    let (seed, mut rng) =
        (include_bytes!("../../fuzz/seeds/dictionaries/tokens"), fastrand::Rng::with_seed(1));
    for _ in 0..100 {
        let mut input = seed.to_vec();
        input[rng.usize(..seed.len())] = rng.u8(..20);
        let counts = damage::play(&input);
        assert!(counts.lost > 0 && counts.restored > 2, "the other shard keeps its items");
    }
}

#[test]
fn the_estimate_is_close_to_what_the_flag_gains_and_uses_no_item() {
    const KEYS: usize = 30_000;
    let servers =
        [&["-m", "4"][..], &["-m", "4", "--compress"]].map(|it| Server::with_shards(1, it));
    let [mut plain, mut packing] = servers.each_ref().map(Server::connect);
    let estimate =
        || common::command().args(["estimate", &servers[0].addr().to_string()]).output().unwrap();
    let refusal = estimate();
    assert!(!refusal.status.success() && common::show(&refusal.stderr).contains("too few items"));

    teach(&mut packing, Kind::Page, 0..4000);
    let [without, with] = [&mut plain, &mut packing].map(|client| {
        fill(client, Kind::Page, 0..KEYS);
        client.stats().number("curr_items") as f64
    });
    let output = String::from_utf8(estimate().stdout).unwrap();
    let times: f64 = output.split(' ').find_map(|word| word.parse().ok()).unwrap();
    assert!(
        times > 1.5 && (times * without / with - 1.0).abs() < 0.15,
        "{output} {with} {without}"
    );
    plain.send("lru_crawler metadump all\r\n");
    let items = plain.lines_until("END");
    assert!(items.len() > 1000);
    assert_eq!(items.iter().find(|item| item.contains("fetch=yes")), None);
}
