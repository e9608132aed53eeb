//! Listing keys: `lru_crawler metadump`, `lru_crawler mgdump` and `stats cachedump`.

use std::collections::BTreeSet;
use std::thread;

use crate::common::binary::{GETQ, Packet, SET};
use crate::common::{Client, Server, eventually};
use crate::table::{converse, on_each_shard_count, play};

/// Stores items of several sizes, and returns their keys.
fn fill(client: &mut Client, prefix: &str, count: usize) -> BTreeSet<String> {
    let keys: BTreeSet<_> = (0..count).map(|n| format!("{prefix}{n}")).collect();
    let set = |(n, key)| format!("ms {key} {0} q\r\n{1:0$}\r\n", 1 + n % 5 * 60, "x");
    client.check(keys.iter().enumerate().map(set).collect::<String>() + "mn\r\n", "MN\r\n");
    keys
}

/// The second word of each line, where `=` ends a word too.
fn keys_of(lines: Vec<String>) -> Vec<String> {
    let mut keys: Vec<_> =
        lines.iter().map(|l| l.split([' ', '=']).nth(1).unwrap().into()).collect();
    keys.sort();
    keys
}

fn class_of(client: &mut Client, key: &str) -> String {
    let about = client.ask(&format!("me {key}"));
    about.split(' ').find_map(|word| word.strip_prefix("cls=")).unwrap().into()
}

fn metadump(client: &mut Client, classes: &str) -> Vec<String> {
    assert_eq!(client.ask(&format!("lru_crawler metadump {classes}")), "OK");
    keys_of(client.lines_until("END"))
}

#[test]
fn a_dump_line_has_memcacheds_shape() {
    play(&[
        ("lru_crawler metadump all|", "OK|END|"),
        ("ms a/b%c 1 F3 E77|a|", "HD|"),
        (
            "lru_crawler metadump all|",
            "OK|key=a%2Fb%25c exp=-1 la=# cas=77 fetch=no cls=# size=# flags=3 \nEND|",
        ),
        ("lru_crawler mgdump all|", "OK|mg a/b%c|EN|"),
        ("md a/b%c|ms YSBi 1 b|a|", "HD|HD|"),
        ("lru_crawler mgdump all|", "OK|mg YSBi b|EN|"),
        ("lru_crawler metadump 99|", "BADCLASS invalid class id|"),
    ]);
}

#[test]
fn a_dump_gives_times_as_dates() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    let later = client.stats().number("time") + 60;
    let line = format!("key=k exp=~{} la=~{} cas=# fetch=no", later + 995, later - 5);
    converse(&mut client, &[("ms k 0 T1000||lru_crawler metadump all|", &format!("HD|OK|{line}"))]);
}

#[test]
fn every_kind_of_dump_lists_each_live_key_once() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        fill(&mut client, "flushed", 50);
        converse(&mut client, &[("flush_all|ms expired 0 T-1||", "OK|HD|")]);
        let keys = Vec::from_iter(fill(&mut client, "k", 2000));

        assert_eq!(metadump(&mut client, "all"), keys);
        assert_eq!(metadump(&mut client, "hash"), keys);
        assert_eq!(client.ask("lru_crawler mgdump all"), "OK");
        assert_eq!(keys_of(client.lines_until("EN")), keys);

        let mut lines = Vec::new();
        for class in 0..64 {
            client.send(format!("stats cachedump {class} 0\r\n"));
            lines.extend(client.lines_until("END"));
        }
        assert_eq!(keys_of(lines), keys);
    });
}

#[test]
fn a_dump_can_be_narrowed_to_a_class_and_a_count() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        fill(&mut client, "k", 100);
        let large: Vec<_> = (10..30).map(|n| format!("large{n}")).collect();
        large.iter().for_each(|key| client.set(key, [b'x'; 5000]));
        let class = class_of(&mut client, "large10");

        assert_eq!(metadump(&mut client, &class), large);
        let three = "ITEM large# [5000 b; 0 s]|".repeat(3) + "END|";
        converse(
            &mut client,
            &[
                (&format!("stats cachedump {class} 3|"), &three),
                ("stats cachedump 64 0|", "CLIENT_ERROR Illegal slab id|"),
                ("stats cachedump 1|", "CLIENT_ERROR bad command line|"),
            ],
        );
    });
}

#[test]
fn a_dump_goes_on_through_long_stretches_with_nothing_to_list() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        fill(&mut client, "k", 10_000);
        client.set("rare", [b'x'; 5000]);
        let class = class_of(&mut client, "rare");

        assert_eq!(metadump(&mut client, &class), ["rare"]);
        let cachedump = format!("stats cachedump {class} 0|");
        converse(&mut client, &[(&cachedump, "ITEM rare [5000 b; 0 s]|END|")]);
        converse(&mut client, &[("flush_all|lru_crawler mgdump all|", "OK|OK|EN|")]);
    });
}

#[test]
fn a_dump_lists_every_item_that_lives_through_it() {
    on_each_shard_count(&[], |server| {
        let (mut client, mut writer) = (server.connect(), server.connect());
        let lasting = fill(&mut client, "lasting", 3000);
        thread::scope(|scope| {
            // Enough new keys to grow every shard's index under the dumps.
            let writing = scope.spawn(|| fill(&mut writer, "new", 20_000));
            loop {
                let listed = BTreeSet::from_iter(metadump(&mut client, "all"));
                assert_eq!(lasting.difference(&listed).next(), None);
                if writing.is_finished() {
                    break;
                }
            }
        });
    });
}

#[test]
fn an_abandoned_dump_leaves_the_next_one_whole() {
    let server = Server::with_shards(2, &[]);
    let mut client = server.connect();
    let keys = Vec::from_iter(fill(&mut client, "k", 5000));
    assert_eq!(server.connect().ask("lru_crawler metadump all"), "OK");
    assert_eq!(metadump(&mut client, "all"), keys);
}

#[test]
fn a_longest_key_cannot_forge_a_line_of_a_listing_or_of_the_log() {
    let key = &format!("a\r\nFORGED {}[2J:b", "\x1b".repeat(235));
    assert_eq!(key.len(), 250);
    let server = Server::with_shards(2, &["-vv", "-D", ":"]);
    let mut binary = server.connect();
    assert_eq!(binary.call(Packet::store(SET, key, "x")).status, 0);
    let listings =
        (0..64).map(|class| format!("stats cachedump {class} 0\r\n")).collect::<String>()
            + "lru_crawler metadump all\r\nlru_crawler mgdump all\r\n"
            + "stats detail dump\r\nstats hotkeys\r\n";
    eventually("the key is hot", || {
        binary.send(Packet::new(GETQ).key(key).encode().repeat(500));
        (0..500).for_each(|_| _ = binary.packet());
        server.connect().stats_of("hotkeys").contains_key("1:key")
    });

    let mut client = server.connect();
    client.send(listings);
    let listed = String::from_utf8(client.finish()).unwrap();
    let escaped = "%1B".repeat(235);
    assert_eq!(listed.matches(&format!("a%0D%0AFORGED%20{escaped}")).count(), 4, "{listed}");
    eventually("the key is logged whole", || server.stderr().contains(&escaped));
    let shown = listed + &server.stderr();
    assert!(!shown.contains("\nFORGED") && !shown.contains('\x1b'), "{shown}");
}
