//! `stats prefixes PREFIX`, on the keys that frameworks make.

use crate::common::binary::{Packet, STAT};
use crate::common::{Client, Server};

/// Each row's prefix and items, largest first.
fn level(client: &mut Client, parent: &str) -> Vec<(String, u64)> {
    let rows = client.stats_of(&format!("prefixes {parent}"));
    let row = |rank| {
        Some((rows.get(&format!("{rank}:prefix"))?.clone(), rows.number(&format!("{rank}:items"))))
    };
    (1..).map_while(row).collect()
}

#[test]
fn each_level_lists_the_one_below_it_by_whole_prefixes() {
    for shards in [2, 16] {
        let server = Server::with_shards(shards, &[]);
        let mut client = server.connect();
        for (key, count) in [
            (":1:report:#", 16),
            (":1:menu:#", 8),
            ("WANCache:wiki:page:#|v", 4),
            ("é%:a:#", 2),
            (":1:#", 1),
        ] {
            (0..count).for_each(|n| client.set(&key.replace('#', &n.to_string()), [b'x'; 5000]));
        }
        for (parent, rows) in [
            ("", &[(":1", 25), ("WANCache", 4), ("%C3%A9%25", 2)][..]),
            (":1:", &[(":1:report", 16), (":1:menu", 8), ("%none", 1)]),
            (":1:report", &[("%none", 16)]),
            ("WANCache:wiki:", &[("WANCache:wiki:page", 4)]),
            ("%C3%A9%25:", &[("%C3%A9%25:a", 2)]),
            ("WAN", &[]),
        ] {
            let rows = Vec::from_iter(rows.iter().map(|&(name, items)| (name.to_owned(), items)));
            assert_eq!(level(&mut client, parent), rows, "{parent} on {shards} shards");
        }
        let first = server.connect().call(Packet::new(STAT).key("prefixes :1:"));
        assert_eq!(first, Packet::new(STAT).key("1:prefix").value(":1:report"));
    }
}

#[test]
fn traffic_is_told_apart_at_each_level_and_a_miss_that_creates_is_a_miss() {
    let server = Server::with_shards(2, &[]);
    let mut client = server.connect();
    client.set(":1:menu:main", [b'x'; 100_000]);
    for n in 0..200 {
        client.ask("mg :1:menu:main");
        client.ask(&format!("mg :1:report:{n} N30"));
    }
    let rows = client.stats_of("prefixes :1:");
    assert_eq!([rows.text("1:prefix"), rows.text("2:prefix")], [":1:menu", ":1:report"]);
    assert!(rows.number("1:gets_per_sec") > 0 && rows.number("2:gets_per_sec") > 0, "{rows:?}");
    assert_eq!(rows.number("1:misses_per_sec"), 0);
    assert_eq!(rows.number("2:misses_per_sec"), rows.number("2:gets_per_sec"));
}
