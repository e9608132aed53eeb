//! The commands that answer an incident's questions: which keys, which client, and how slow.

use std::thread;
use std::time::Duration;

use crate::common::{Client, Server, Stats, eventually};
use crate::terminal::Top;

fn fill(client: &mut Client, keys: impl Iterator<Item = String>, len: usize) {
    let value = "x".repeat(len);
    keys.for_each(|key| client.send(format!("set {key} 0 0 {len} noreply\r\n{value}\r\n")));
    client.check("mn\r\n", "MN\r\n");
}

/// The number of the row whose `field` is `value`.
fn row_with(stats: &Stats, field: &str, value: &str) -> Option<String> {
    let mut matching = stats.iter().filter(|(_, text)| *text == value);
    matching.find_map(|(name, _)| Some(name.strip_suffix(field)?.strip_suffix(':')?.to_owned()))
}

fn address_of(client: &Client) -> String {
    client.socket().local_addr().unwrap().as_socket().unwrap().to_string()
}

#[test]
fn a_rare_large_key_is_listed_behind_busier_ones() {
    let server = Server::with_shards(2, &[]);
    let mut client = server.connect();
    client.set("BIG", vec![b'x'; 900_000]);
    let small: String = (0..3000).map(|n| format!("mg k{} q\r\n", n % 30)).collect();
    eventually("the large key is listed", || {
        client.send(&small);
        client.get("BIG");
        row_with(&client.stats_of("hotkeys"), "key", "BIG").is_some_and(|rank| rank == "21")
    });
}

#[test]
fn the_largest_prefix_is_found_among_thousands_and_detail_owns_up_to_the_rest() {
    for shards in [2, 16] {
        let server = Server::with_shards(shards, &["-D", "/"]);
        let mut client = server.connect();
        fill(&mut client, (0..20_000).map(|n| format!("user{n}/profile")), 400);
        let others = client.stats().number("bytes");
        fill(&mut client, (0..1000).map(|n| format!("batch/{n}")), 950);
        let truth = client.stats().number("bytes") - others;
        client.set("plain", vec![b'x'; 100_000]);
        client.check("mg batch/none q\r\n".repeat(2000) + "mn\r\n", "MN\r\n");

        let prefixes = client.stats_of("prefixes");
        assert_eq!([1, 2].map(|n| prefixes.text(&format!("{n}:prefix"))), ["batch", "%none"]);
        assert!(prefixes.number("1:bytes").abs_diff(truth) < truth / 10, "{truth}: {prefixes:?}");
        assert!(prefixes.number("1:items").abs_diff(1000) < 100);
        assert!(prefixes.number("1:gets_per_sec") > 0);
        assert_eq!(prefixes.number("1:gets_per_sec"), prefixes.number("1:misses_per_sec"));

        client.send("stats detail dump\r\n");
        let rows = client.lines_until("END");
        let sets = rows.iter().map(|row| row.split(' ').nth(7).unwrap().parse::<u64>().unwrap());
        assert_eq!(sets.sum::<u64>(), 21_000);
        assert!(rows[1024].starts_with("PREFIX %other get 2000 hit 0 set "), "{}", rows[1024]);
    }
}

#[test]
fn delete_prefix_takes_what_was_stored_before_it_and_nothing_else() {
    for shards in [1, 16] {
        let server = Server::with_shards(shards, &[]);
        let mut client = server.connect();
        let keys = ["a*:", "a*", "ab:"].map(|start| (0..3000).map(move |n| format!("{start}{n}")));
        fill(&mut client, keys.into_iter().flatten(), 1);
        client.check(
            "ms a*:last 1 q\r\nx\r\nms a*:dead 1 q T-1\r\nx\r\ndelete_prefix a*:\r\nmg a*:7\r\n\
             ms a*:7 1\r\nx\r\nmg a*:7\r\n",
            "DELETED 3001\r\nEN\r\nHD\r\nHD\r\n",
        );
        client.check("delete_prefix ab noreply\r\ndelete_prefix ab\r\n", "DELETED 0\r\n");
        assert_eq!(client.stats().number("curr_items"), 3001);

        client.send("delete_prefix a noreply\r\n");
        drop(client);
        let mut other = server.connect();
        eventually("it runs to its end", || other.stats().number("curr_items") == 0);
    }
}

#[test]
fn a_bad_prefix_and_the_flags_that_hide_or_protect_keys_are_respected() {
    let server = Server::with_shards(2, &["-F", "-X"]);
    let mut client = server.connect();
    client.set("secret", "x");
    for arguments in ["", " ", " a b", &format!(" {}", "a".repeat(251))] {
        let reply = client.ask(&format!("delete_prefix{arguments}"));
        assert_eq!(reply, "CLIENT_ERROR a prefix is one word of 1 to 250 bytes");
    }
    assert_eq!(client.ask("delete_prefix s"), "CLIENT_ERROR delete_prefix not allowed");
    assert_eq!(client.ask("stats prefixes"), "CLIENT_ERROR stats prefixes not allowed");
    let latency = client.stats_of("latency");
    assert!(latency.contains_key("1:peer") && !latency.contains_key("1:key"));
}

#[test]
fn a_connection_shows_its_requests_its_bytes_and_its_login() {
    let passwords = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&passwords, "ann:secret\n").unwrap();
    let server = Server::with_shards(4, &["-Y", passwords.path().to_str().unwrap()]);
    let [mut client, mut operator] = [server.connect(), server.connect()];
    let (login, stored) = ("set x 0 0 10\r\nann secret\r\n", "STORED\r\n");
    let (request, reply) = ("ms k 1\r\nx\r\nget a b c\r\n", "HD\r\nEND\r\n");
    [&mut client, &mut operator].into_iter().for_each(|each| each.check(login, stored));
    client.check(request, reply);
    eventually("all of it is counted", || {
        let conns = operator.stats_of("conns");
        let fd = row_with(&conns, "addr", &format!("tcp:{}", address_of(&client))).unwrap();
        let counts = ["requests", "bytes_read", "bytes_written"];
        assert_eq!(conns.text(&format!("{fd}:user")), "ann");
        counts.map(|name| conns.number(&format!("{fd}:{name}")) as usize)
            == [4, login.len() + request.len(), stored.len() + reply.len()]
    });
}

#[test]
fn latency_counts_every_request_of_a_quiet_server_and_not_the_time_between_them() {
    for shards in [1, 16] {
        let server = Server::with_shards(shards, &[]);
        let mut client = server.connect();
        client.set("large", vec![b'x'; 500_000]);
        let pause = Duration::from_millis(25);
        for n in 0..20 {
            client.get(&format!("key{n}"));
            thread::sleep(pause);
        }
        let latency = client.stats_of("latency");
        assert_eq!(
            ["reads", "writes"].map(|kind| latency.number(&format!("{kind}:count"))),
            [20, 1]
        );
        assert!((1..pause.as_micros() as u64).contains(&latency.number("reads:p50_us")));
        assert!(latency.number("1:latency_us") >= latency.number("2:latency_us"));
        assert_eq!(latency.text("1:peer"), address_of(&client));

        assert_eq!(client.ask("stats reset"), "RESET");
        client.check("mg a q\r\nmg large q s\r\nmg b q\r\n", "HD s500000\r\n");
        client.get("large");
        let latency = client.stats_of("latency");
        assert_eq!((latency.text("1:key"), latency.number("writes:count")), ("large", 0));
        assert!((1..=2).any(|rank| latency.number(&format!("{rank}:bytes")) > 500_000));
    }
}

#[test]
fn top_names_the_prefix_that_floods_the_cache_and_its_client() {
    let server = Server::with_shards(4, &["-m", "16"]);
    let top = Top::start(&[&server.addr().to_string()], None);
    top.wait_for("Requests");
    let (mut client, mut next) = (server.connect(), 0..);
    let peer = address_of(&client);
    for (key, wanted) in [("3", "batch"), ("4", &peer), ("5", "batch:")] {
        top.press(key);
        eventually(&format!("view {key} shows {wanted}"), || {
            fill(&mut client, next.by_ref().take(200).map(|n| format!("batch:{n}")), 20_000);
            top.screen().contains(wanted)
        });
    }
    eventually("its evictions are counted", || {
        fill(&mut client, next.by_ref().take(200).map(|n| format!("batch:{n}")), 20_000);
        client.stats_of("prefixes").number("1:evictions_per_sec") > 0
    });
}
