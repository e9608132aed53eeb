//! Commands that steer the server, and flags that change what clients may do.

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::common::binary::{FLUSH, NOOP, Packet, SET};
use crate::common::{Client, Server, eventually};
use crate::table::{converse, on_each_shard_count, play, play_with};

const MIB: u64 = 1 << 20;
const VALUE: [u8; 16_000] = [b'v'; 16_000];

/// Stores about that many MiB under new keys, and returns how many items that took.
fn write_mib(client: &mut Client, prefix: &str, mib: u64) -> u64 {
    let count = mib * MIB / VALUE.len() as u64;
    for n in 0..count {
        let header = format!("set {prefix}{n} 0 0 {} noreply\r\n", VALUE.len());
        client.send([header.as_bytes(), &VALUE, b"\r\n"].concat());
    }
    client.check("mn\r\n", "MN\r\n");
    count
}

/// Counts only the process's own memory, not the pages of its binary.
fn resident_bytes(server: &Server) -> u64 {
    memory_bytes(server, "RssAnon:")
}

fn memory_bytes(server: &Server, row: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).unwrap();
    let kib = status.split_whitespace().skip_while(|word| *word != row).nth(1).unwrap();
    kib.parse::<u64>().unwrap() << 10
}

#[test]
fn a_full_cache_evicts_to_stay_within_its_limit() {
    on_each_shard_count(&["-m", "32"], |server| {
        let mut client = server.connect();
        let written = write_mib(&mut client, "k", 48);
        let stats = client.stats();
        assert!((20 * MIB..=32 * MIB).contains(&stats.number("bytes")), "{stats:?}");
        assert_eq!(stats.number("curr_items") + stats.number("evictions"), written);
        assert!(client.get(&format!("k{}", written - 1)).is_some_and(|value| value == VALUE));
    });
}

#[test]
fn cache_memlimit_really_grows_and_shrinks_the_cache() {
    let server = Server::with_shards(2, &["-m", "8"]);
    let mut client = server.connect();

    assert_eq!(client.ask("cache_memlimit 48"), "OK");
    let written = write_mib(&mut client, "k", 24);
    let stats = client.stats();
    assert_eq!((stats.number("limit_maxbytes"), stats.number("curr_items")), (48 * MIB, written));

    let grown_bytes = resident_bytes(&server);
    assert_eq!(client.ask("cache_memlimit 8"), "OK");
    assert_eq!(server.connect().stats_of("settings").number("maxbytes"), 8 * MIB);
    eventually("the cache has shrunk", || {
        client.stats_of("slabs").number("total_malloced") <= 8 * MIB
    });
    eventually("the system has the memory back", || {
        resident_bytes(&server) < grown_bytes - 12 * MIB
    });
    write_mib(&mut client, "later", 12);
    assert!((4 * MIB..=8 * MIB).contains(&client.stats().number("bytes")));
}

#[test]
fn cache_memlimit_refuses_what_the_shards_cannot_have() {
    let server = Server::with_shards(8, &[]);
    let mut client = server.connect();
    assert!(client.ask("cache_memlimit 31").starts_with("MEMLIMIT_TOO_SMALL "));
    assert!(client.ask("cache_memlimit 4000000000").starts_with("MEMLIMIT_ADJUST_FAILED "));
    converse(&mut client, &[("cache_memlimit|cache_memlimit x|", "ERROR|ERROR|")]);
    assert_eq!(client.stats().number("limit_maxbytes"), 64 * MIB);
    client.send("cache_memlimit 32 noreply\r\n");
    assert_eq!(client.stats().number("limit_maxbytes"), 32 * MIB);
}

#[test]
fn cache_memlimit_changes_nothing_if_only_some_shards_can_have_it() {
    let server = Server::with_shards(8, &[]);
    let mut client = server.connect();
    write_mib(&mut client, "k", 1);
    let before = memory_bytes(&server, "VmSize:");
    let limit = Some(before + 1024 * MIB);
    let pid = Pid::from_raw(server.pid() as i32);
    prlimit(pid, Resource::As, Rlimit { current: limit, maximum: limit }).unwrap();

    assert!(client.ask("cache_memlimit 2048").starts_with("MEMLIMIT_ADJUST_FAILED "));
    assert_eq!(client.stats().number("limit_maxbytes"), 64 * MIB);
    let shards = client.stats_of("shards");
    assert!((0..8).all(|shard| shards.number(&format!("{shard}:limit_bytes")) == 8 * MIB));
    assert!(memory_bytes(&server, "VmSize:") < before + 200 * MIB);
    assert_eq!(client.ask("cache_memlimit 256"), "OK");
    let written = write_mib(&mut client, "k", 80);
    assert_eq!(client.stats().number("curr_items"), written);
}

#[test]
fn small_shards_lose_no_large_value_until_the_whole_cache_is_nearly_full() {
    for flags in [&[][..], &["-M"], &["--lend"]] {
        let server = Server::with_shards(16, flags);
        let (mut client, value) = (server.connect(), vec![b'v'; 1_000_000]);
        (0..57).for_each(|n| client.set(&format!("k{n}"), &value));
        assert_eq!(client.stats().number("curr_items"), 57);
        let shards = client.stats_of("shards");
        let limits = (0..16).map(|shard| shards.number(&format!("{shard}:limit_bytes")));
        assert_eq!(limits.sum::<u64>(), 64 * MIB);
    }
}

#[test]
fn with_evictions_off_a_full_cache_refuses_and_keeps_what_it_has() {
    let server = Server::with_shards(2, &["-m", "8", "-M"]);
    let mut client = server.connect();
    let kept = write_mib(&mut client, "kept", 2);
    write_mib(&mut client, "k", 16);
    client.send([b"set more 0 0 16000\r\n", &VALUE[..], b"\r\n"].concat());
    assert_eq!(client.line(), "SERVER_ERROR out of memory storing object");
    assert_eq!(server.connect().call(Packet::store(SET, "more", VALUE)).status, 0x82);
    assert_eq!(client.stats().number("evictions"), 0);
    assert!((0..kept).all(|n| client.get(&format!("kept{n}")).is_some()));

    assert_eq!(client.ask("flush_all"), "OK");
    client.set("more", VALUE);
}

#[test]
fn a_raised_item_limit_is_met_to_the_byte() {
    let server = Server::with_shards(2, &["-I", "5m"]);
    let mut client = server.connect();
    let value = "0123456789".repeat(1 << 19);
    client.set("k", &value);
    assert!(client.get("k").unwrap() == value.as_bytes());
    let reply = client.ask(&format!("set k 0 0 {}\r\n{value}x", value.len() + 1));
    assert_eq!(reply, "SERVER_ERROR object too large for cache");
}

#[test]
fn slabs_automove_takes_memcacheds_three_modes() {
    play(&[
        ("slabs automove 0|slabs automove 2|slabs automove 1|", "OK|OK|OK|"),
        ("slabs automove 3|slabs automove x|", "BADFMT|BADFMT|"),
    ]);
}

#[test]
fn verbosity_is_one_setting_for_all_shards() {
    let server = Server::with_shards(8, &[]);
    converse(&mut server.connect(), &[("verbosity|verbosity x|verbosity 1|", "BADFMT|BADFMT|OK|")]);
    let mut clients: Vec<_> = (0..8).map(|_| server.connect()).collect();
    assert!(clients.iter_mut().all(|client| client.stats_of("settings").number("verbosity") == 1));
}

#[test]
fn shutdown_is_refused_by_default() {
    play(&[("shutdown|shutdown graceful|", &"SERVER_ERROR: shutdown not enabled|".repeat(2))]);
}

#[test]
fn an_enabled_shutdown_answers_what_came_before_and_exits_cleanly() {
    for command in ["shutdown", "shutdown graceful"] {
        let mut server = Server::with_shards(8, &["-A"]);
        let (mut client, mut idle) = (server.connect(), server.connect());
        assert!(client.ask("shutdown now").starts_with("CLIENT_ERROR "));
        idle.check("mn\r\n", "MN\r\n");
        converse(&mut client, &[(&format!("set k 0 0 1|a|{command}|"), "STORED|")]);
        client.expect_closed();
        idle.expect_closed();
        assert!(server.wait().success());
    }
}

#[test]
fn flushing_can_be_forbidden_in_both_protocols() {
    let server = Server::with_shards(2, &["-F"]);
    let mut client = server.connect();
    client.set("k", "a");
    assert_eq!(client.ask("flush_all"), "CLIENT_ERROR flush_all not allowed");
    client.check("flush_all noreply\r\nmn\r\n", "MN\r\n");
    assert_eq!(server.connect().call(Packet::new(FLUSH)).status, 0x20);
    assert!(client.get("k").is_some());
}

#[test]
fn dumping_can_be_forbidden() {
    play_with(
        &["-X"],
        &[
            ("set k 0 0 1|a|", "STORED|"),
            ("stats cachedump 1 0|", "CLIENT_ERROR stats cachedump not allowed|"),
            ("stats hotkeys|", "CLIENT_ERROR stats hotkeys not allowed|"),
            ("stats detail dump|", "CLIENT_ERROR stats detail not allowed|"),
            ("lru_crawler metadump all|", "ERROR metadump not allowed|"),
            ("lru_crawler mgdump all|", "ERROR key dump not allowed|"),
        ],
    );
}

#[test]
fn with_cas_off_every_cas_is_zero_and_flushing_still_works() {
    play_with(
        &["-C"],
        &[
            ("ms k 1 c|a|gets k|", "HD c0|VALUE k 0 1 0|a|END|"),
            ("cas k 0 0 1 1|b|", "EXISTS|"),
            ("flush_all|set n 0 0 1|a|get k n|", "OK|STORED|VALUE n 0 1|a|END|"),
        ],
    );
}

#[test]
fn a_server_bound_to_one_protocol_runs_nothing_of_the_other() {
    let text_only = Server::start(&["-B", "ascii"]);
    let mut client = text_only.connect();
    client.send([&Packet::store(SET, "k", "a").encode()[..], b"\r\n"].concat());
    assert_eq!(client.line(), "ERROR");
    assert_eq!(text_only.connect().ask("mg k"), "EN");

    let binary_only = Server::start(&["-B", "binary"]);
    let mut client = binary_only.connect();
    client.send("set a-key-as-long-as-a-header 0 0 1\r\na\r\n");
    client.expect_closed();
    assert_eq!(binary_only.connect().call(Packet::new(NOOP)), Packet::new(NOOP));
}
