//! Statistics are real counts, summed over all shards, in the shape that tools parse.

use std::time::SystemTime;

use crate::common::{Client, Server, Stats, eventually};
use crate::table::{converse, on_each_shard_count, play};

const KEYS: u64 = 64;

/// Stores `KEYS` items in each of two size classes.
fn fill(client: &mut Client) {
    for n in 0..KEYS {
        client.set(&format!("small{n:02}"), "x");
        client.set(&format!("large{n:02}"), [b'x'; 1000]);
    }
}

/// One field of `stats items` or `stats slabs` by class, or of `stats shards` by shard.
fn by_id(stats: &Stats, field: &str) -> Vec<(u64, u64)> {
    let row = |name: &String| {
        let (class, rest) = name.trim_start_matches("items:").split_once(':')?;
        (rest == field).then(|| (class.parse().unwrap(), stats.number(name)))
    };
    stats.keys().filter_map(row).collect()
}

fn total(stats: &Stats, field: &str) -> u64 {
    by_id(stats, field).iter().map(|(_, count)| count).sum()
}

#[test]
fn the_server_describes_itself() {
    let server = Server::with_shards(8, &["-m", "128", "-c", "500"]);
    let stats = server.connect().stats();
    assert_eq!(stats.number("pid"), u64::from(server.pid()));
    assert_eq!(stats.text("version"), "1.6.45");
    assert_eq!(stats.text("utsuwa_version"), env!("CARGO_PKG_VERSION"));
    assert_eq!(stats.number("threads"), 8);
    assert_eq!(stats.number("limit_maxbytes"), 128 << 20);
    assert_eq!(stats.number("max_connections"), 500);
    assert_eq!(stats.number("pointer_size"), u64::from(usize::BITS));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    assert!(stats.number("time").abs_diff(now) < 120 && stats.number("uptime") < 120);
    for name in ["rusage_user", "rusage_system"] {
        let (secs, micros) = stats.text(name).split_once('.').unwrap();
        assert!(secs.parse::<u32>().is_ok() && micros.len() == 6, "{name} in {stats:?}");
    }
}

#[test]
fn utsuwas_own_rows_are_in_a_group_of_their_own() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        let (general, own) = (client.stats_of(""), client.stats_of("utsuwa"));
        for name in ["buffer_bytes", "eviction_history_bytes", "last_reload_failed"] {
            assert!(own.contains_key(name), "{name}");
        }
        assert_eq!(own.keys().find(|name| general.contains_key(*name)), None);
    });
}

#[test]
fn settings_report_the_flags() {
    let flags = ["-m", "128", "-c", "500", "-I", "2m", "-M", "-C", "-F", "-o", "idle_timeout=900"];
    let server = Server::with_shards(2, &flags);
    let settings = server.connect().stats_of("settings");
    for (name, value) in [
        ("maxbytes", "134217728"),
        ("maxconns", "500"),
        ("tcpport", &server.port().to_string()),
        ("udpport", "0"),
        ("num_threads", "2"),
        ("item_size_max", "2097152"),
        ("evictions", "off"),
        ("cas_enabled", "no"),
        ("flush_enabled", "no"),
        ("dump_enabled", "yes"),
        ("idle_timeout", "900"),
        ("binding_protocol", "auto-negotiate"),
    ] {
        assert_eq!(settings.text(name), value, "{name}");
    }
}

#[test]
fn every_line_of_every_group_is_three_words() {
    let server = Server::with_shards(2, &[]);
    let mut client = server.connect();
    fill(&mut client);
    for group in ["", "utsuwa", "settings", "items", "slabs", "sizes", "conns"] {
        let stats = client.stats_of(group);
        assert!(!stats.is_empty(), "stats {group}");
        for (name, value) in stats.iter() {
            assert!(!value.is_empty() && !value.contains(' '), "stats {group}: {name} {value}");
        }
    }
    converse(&mut client, &[("stats bogus|", "ERROR|")]);
}

#[test]
fn the_groups_that_memcached_lets_one_abbreviate_may_be_abbreviated() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    assert_eq!(client.stats_of("s").number("tcpport"), u64::from(server.port()));
    converse(
        &mut client,
        &[
            ("stats res|", "RESET|"),
            ("stats d of|stats det du|", "OK|END|"),
            ("stats c 1 0|", "END|"),
            ("stats sl|stats item|stats settingsx|", "ERROR|ERROR|ERROR|"),
        ],
    );
    client.send("stats co\r\n");
    assert!(client.lines_until("END").iter().any(|line| line.contains(":addr tcp:")));
}

#[test]
fn each_command_is_counted_once_until_a_reset() {
    let script = "ms K 1 q E9999999|1|cas K 0 0 1 9999999 noreply|2|cas K 0 0 1 9999999 noreply|3|\
        cas missing 0 0 1 1 noreply|4|incr K 1 noreply|incr K 1 noreply|decr K 1 noreply|\
        incr missing 1 noreply|decr missing 1 noreply|touch K 0 noreply|touch missing 0 noreply|\
        get K missing K|delete K noreply|delete K noreply|mg K q|";
    let counts = [
        ("cmd_get", 4),
        ("get_hits", 2),
        ("get_misses", 2),
        ("cmd_set", 4),
        ("total_items", 2),
        ("cas_hits", 1),
        ("cas_badval", 1),
        ("cas_misses", 1),
        ("incr_hits", 2),
        ("incr_misses", 1),
        ("decr_hits", 1),
        ("decr_misses", 1),
        ("cmd_touch", 2),
        ("touch_hits", 1),
        ("touch_misses", 1),
        ("delete_hits", 1),
        ("delete_misses", 1),
    ];
    on_each_shard_count(&[], |server| {
        for n in 0..KEYS {
            let key = format!("k{n}");
            let hit = format!("VALUE {key} 0 1|3|");
            let reply = format!("{hit}{hit}END|");
            converse(
                &mut server.connect(),
                &[(&script.replace('K', &key), &reply), ("mn|", "MN|")],
            );
        }
        let mut client = server.connect();
        converse(&mut client, &[("flush_all|", "OK|")]);
        let before = client.stats();
        assert_eq!(before.number("cmd_flush"), 1);
        converse(&mut client, &[("stats reset|", "RESET|")]);
        let after = client.stats();
        for (name, each) in counts {
            assert_eq!((before.number(name), after.number(name)), (each * KEYS, 0), "{name}");
        }
    });
}

#[test]
fn items_and_bytes_follow_what_is_stored() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        fill(&mut client);
        converse(&mut client, &[("stats reset|", "RESET|")]);
        let stats = client.stats();
        assert_eq!(stats.number("curr_items"), 2 * KEYS);
        assert!((1015 * KEYS..1300 * KEYS).contains(&stats.number("bytes")), "{stats:?}");
        converse(&mut client, &[("flush_all|", "OK|")]);
        eventually("the flushed items are gone", || {
            let stats = client.stats();
            (stats.number("curr_items"), stats.number("bytes")) == (0, 0)
        });
    });
}

#[test]
fn traffic_is_counted_to_the_byte() {
    let server = Server::with_shards(8, &[]);
    for _ in 0..10 {
        let mut client = server.connect();
        client.set("k", [b'x'; 1000]);
        assert!(client.get("k").is_some() && client.finish().is_empty());
    }
    let stats = server.connect().stats();
    let requests = "set k 0 0 1000\r\n\r\nget k\r\n".len() + 1000;
    let replies = "STORED\r\nVALUE k 0 1000\r\n\r\nEND\r\n".len() + 1000;
    assert_eq!(stats.number("bytes_read"), (10 * requests + "stats \r\n".len()) as u64);
    assert_eq!(stats.number("bytes_written"), 10 * replies as u64);
}

#[test]
fn items_slabs_and_sizes_agree_on_the_classes() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        fill(&mut client);
        assert!(client.get("small00").is_some());
        let (items, slabs) = (client.stats_of("items"), client.stats_of("slabs"));
        let classes = by_id(&items, "number");
        assert!(matches!(classes[..], [(1..=63, KEYS), (1..=63, KEYS)]), "{classes:?}");
        assert_eq!(by_id(&slabs, "used_chunks"), classes);
        assert_eq!(by_id(&slabs, "cmd_set"), classes);
        assert_eq!(total(&slabs, "get_hits"), 1);
        assert_eq!(slabs.number("active_slabs"), 2);
        assert!(slabs.number("total_malloced") >= client.stats().number("bytes"));
        for (class, _) in classes {
            let field = |name: &str| slabs.number(&format!("{class}:{name}"));
            assert_eq!(field("total_chunks"), field("used_chunks") + field("free_chunks"));
            assert_eq!((field("cas_hits"), field("cas_badval")), (0, 0));
        }

        let sizes = client.stats_of("sizes");
        let mut sizes: Vec<(u64, u64)> = sizes
            .keys()
            .filter_map(|size| Some((size.parse().ok()?, sizes.number(size))))
            .collect();
        sizes.sort_unstable();
        assert!(matches!(sizes[..], [(8..200, KEYS), (1007..1400, KEYS)]), "{sizes:?}");
    });
}

#[test]
fn the_largest_value_has_a_class_that_tools_can_name() {
    let server = Server::with_shards(2, &["-I", "4m"]);
    let mut client = server.connect();
    client.set("k", vec![0; 4 << 20]);
    let classes = by_id(&client.stats_of("items"), "number");
    assert!(matches!(classes[..], [(1..=63, 1)]), "{classes:?}");
}

#[test]
fn conns_lists_the_clients_of_every_shard() {
    on_each_shard_count(&[], |server| {
        let mut clients: Vec<_> = (0..20).map(|_| server.connect()).collect();
        clients.iter_mut().for_each(|client| client.check("mn\r\n", "MN\r\n"));
        let conns = clients[0].stats_of("conns");
        for client in &clients {
            let addr =
                format!("tcp:{}", client.socket().local_addr().unwrap().as_socket().unwrap());
            let (name, _) = conns.iter().find(|(_, value)| **value == addr).expect(&addr);
            assert!(conns.number(&name.replace(":addr", ":secs_since_last_cmd")) < 120);
        }
        let stats = clients[0].stats();
        assert_eq!(stats.number("curr_connections"), 20);
        assert!(stats.number("total_connections") >= 20);
        clients.truncate(1);
        eventually("one client is left", || clients[0].stats().number("curr_connections") == 1);
    });
}

#[test]
fn detail_counts_by_prefix_while_it_is_on() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        converse(&mut client, &[("get user:early|stats detail on|", "END|OK|")]);
        for n in 0..KEYS {
            client.set(&format!("user:{n}"), "x");
            client.get(&format!("user:{n}"));
            client.get(&format!("user:missing{n}"));
            client.ask(&format!("delete user:{n}"));
        }
        converse(
            &mut client,
            &[
                ("stats detail off|get user:late|", "OK|END|"),
                ("stats detail dump|", "PREFIX user get 128 hit 64 set 64 del 64|END|"),
                ("stats reset|stats detail dump|", "RESET|END|"),
            ],
        );
    });
}

#[test]
fn detail_names_its_arguments() {
    let usage = "CLIENT_ERROR usage: stats detail on|off|dump";
    let server = Server::start(&[]);
    assert_eq!(server.connect().ask("stats detail"), usage);
    assert_eq!(server.connect().ask("stats detail x"), usage);
}

#[test]
fn an_empty_cache_has_no_classes() {
    play(&[
        ("stats items|", "END|"),
        ("stats slabs |", "STAT active_slabs 0|STAT total_malloced #|END|"),
    ]);
}

#[test]
fn the_shards_figures_add_up_to_the_servers() {
    let server = Server::with_shards(8, &[]);
    let mut client = server.connect();
    fill(&mut client);
    let (whole, shards) = (client.stats(), client.stats_of("shards"));
    assert_eq!(by_id(&shards, "items").len(), 8);
    for (part, sum) in [
        ("items", "curr_items"),
        ("bytes", "bytes"),
        ("requests", "cmd_set"),
        ("forwarded", "forwarded_requests"),
        ("connections", "curr_connections"),
        ("limit_bytes", "limit_maxbytes"),
    ] {
        assert_eq!(total(&shards, part), whole.number(sum), "{part}");
    }
}

#[test]
fn hot_keys_are_listed_busiest_first() {
    let requests = ("mg star q\r\n".repeat(9) + "mg extra q\r\n").repeat(500);
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        eventually("both keys are listed in order", || {
            client.send(&requests);
            let hot = client.stats_of("hotkeys");
            let key = |rank| hot.get(&format!("{rank}:key")).map(String::as_str);
            (key(1), key(2)) == (Some("star"), Some("extra"))
                && hot.number("1:requests_per_sec") > hot.number("2:requests_per_sec")
        });
    });
}
