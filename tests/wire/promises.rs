//! What clients may rely on however keys and connections are spread over shards.

use std::collections::HashSet;
use std::thread;

use crate::common::binary::{GETKQ, NOOP, Packet, SET, SETQ};
use crate::common::{Client, Server, eventually};
use crate::table::on_each_shard_count;

const KEYS: usize = 200;
const RACERS: usize = 8;

fn for_each_key(text: impl Fn(usize) -> String) -> String {
    (0..KEYS).map(text).collect()
}

fn quiet_sets(value: char) -> String {
    for_each_key(|n| format!("set k{n} 0 0 1 noreply\r\n{value}\r\n"))
}

fn multiget() -> String {
    format!("get{}\r\n", for_each_key(|n| format!(" k{n}")))
}

fn hits(value: char) -> String {
    for_each_key(|n| format!("VALUE k{n} 0 1\r\n{value}\r\n")) + "END\r\n"
}

/// Runs `work` on many connections at once, and gathers what they return.
fn race<T: Send>(server: &Server, work: impl Fn(usize, &mut Client) -> T + Sync) -> Vec<T> {
    let mut clients: Vec<_> = (0..RACERS).map(|_| server.connect()).collect();
    thread::scope(|scope| {
        let work = &work;
        let racers = clients.iter_mut().enumerate();
        let racers: Vec<_> = racers.map(|(n, c)| scope.spawn(move || work(n, c))).collect();
        racers.into_iter().map(|racer| racer.join().unwrap()).collect()
    })
}

#[test]
fn concurrent_increments_each_get_a_number_of_their_own() {
    const EACH: usize = 500;
    on_each_shard_count(&["--counters", "create"], |server| {
        let mut seen = race(server, |_, client| {
            client.send("incr n 1\r\n".repeat(EACH));
            let numbers: Vec<usize> = (0..EACH).map(|_| client.line().parse().unwrap()).collect();
            assert!(numbers.is_sorted());
            numbers
        })
        .concat();
        seen.sort_unstable();
        assert!(seen.into_iter().eq(1..=RACERS * EACH));
    });
}

#[test]
fn concurrent_cas_loops_lose_no_update() {
    const EACH: usize = 25;
    on_each_shard_count(&[], |server| {
        server.connect().set("n", "0");
        race(server, |_, client| {
            let mut stored = 0;
            while stored < EACH {
                let header = client.ask("gets n");
                let cas = header.rsplit(' ').next().unwrap();
                let next = (client.line().parse::<usize>().unwrap() + 1).to_string();
                client.expect("END\r\n");
                match &*client.ask(&format!("cas n 0 0 {} {cas}\r\n{next}", next.len())) {
                    "STORED" => stored += 1,
                    other => assert_eq!(other, "EXISTS"),
                }
            }
        });
        assert_eq!(server.connect().get("n").unwrap(), (RACERS * EACH).to_string().as_bytes());
    });
}

#[test]
fn each_lock_and_each_lease_has_one_winner() {
    on_each_shard_count(&[], |server| {
        let wins = race(server, |_, client| {
            client.send(for_each_key(|n| format!("add a{n} 0 0 0\r\n\r\nmg m{n} N1000\r\n")));
            (0..2 * KEYS)
                .filter(|_| matches!(&*client.line(), "STORED" | "HD W"))
                .collect::<Vec<_>>()
        });
        let mut wins = wins.concat();
        wins.sort_unstable();
        assert!(wins.into_iter().eq(0..2 * KEYS));
    });
}

#[test]
fn a_large_value_is_never_read_half_written() {
    const LEN: usize = 200_000;
    on_each_shard_count(&[], |server| {
        race(server, |racer, client| {
            for _ in 0..5 {
                client.set("k", vec![racer as u8; LEN]);
                let value = client.get("k").unwrap();
                assert!(value == vec![value[0]; LEN], "a value of mixed bytes");
            }
        });
    });
}

#[test]
fn a_deep_pipeline_is_answered_in_order_and_keeps_each_keys_order() {
    on_each_shard_count(&[], |server| {
        race(server, |racer, client| {
            let requests = for_each_key(|n| {
                let key = format!("{racer}:{}", n % 16);
                format!("set {key} {n} 0 1\r\n1\r\nincr {key} {n}\r\nmn\r\nmg {key} f\r\nxx\r\n")
            });
            let replies =
                for_each_key(|n| format!("STORED\r\n{}\r\nMN\r\nHD f{n}\r\nERROR\r\n", n + 1));
            client.check(requests, replies);
        });
    });
}

#[test]
fn a_write_does_not_overtake_large_reads_of_its_key() {
    let value = "v".repeat(500_000);
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        client.set("k", &value);
        client.send("get k\r\n".repeat(20) + "set k 0 0 1\r\nx\r\nget k\r\n");
        for _ in 0..20 {
            client.expect("VALUE k 0 500000\r\n");
            assert!(client.read(value.len()) == value.as_bytes());
            client.expect("\r\nEND\r\n");
        }
        client.expect("STORED\r\nVALUE k 0 1\r\nx\r\nEND\r\n");
    });
}

#[test]
fn a_quiet_binary_multiget_is_answered_in_order() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        let keys: Vec<_> = (0..KEYS).map(|n| format!("k{n}")).collect();
        let sets = keys.iter().step_by(2).map(|key| Packet::store(SETQ, key, key));
        let gets = keys.iter().map(|key| Packet::new(GETKQ).key(key));
        let requests = sets.chain(gets).chain([Packet::new(NOOP)]);
        client.send(requests.flat_map(|packet| packet.encode()).collect::<Vec<_>>());
        for key in keys.iter().step_by(2) {
            let reply = client.packet();
            assert_eq!((&reply.key[..], &reply.value[..]), (key.as_bytes(), key.as_bytes()));
        }
        assert_eq!(client.packet(), Packet::new(NOOP));
    });
}

#[test]
fn any_reply_proves_that_the_silent_commands_before_it_have_run() {
    on_each_shard_count(&[], |server| {
        let (mut writer, mut reader) = (server.connect(), server.connect());
        let fences =
            [("mn", "MN"), ("version", "VERSION 1.6.45"), ("get x", "END"), ("xx", "ERROR")];
        for ((fence, reply), value) in fences.into_iter().cycle().zip('a'..='p') {
            writer.send(format!("{}{fence}\r\n", quiet_sets(value)));
            assert_eq!(writer.line(), reply);
            reader.check(multiget(), hits(value));
        }
    });
}

#[test]
fn the_first_line_of_a_large_reply_proves_that_silent_commands_have_run() {
    let large = "v".repeat(100_000);
    on_each_shard_count(&[], |server| {
        let (mut writer, mut reader) = (server.connect(), server.connect());
        for value in 'a'..='p' {
            writer.set(&format!("large-{value}"), &large);
            writer.check(format!("{}mg large-{value} v\r\n", quiet_sets(value)), "VA 100000\r\n");
            reader.check(multiget(), hits(value));
            writer.expect(format!("{large}\r\n"));
        }
    });
}

#[test]
fn large_and_small_replies_of_every_protocol_keep_their_order() {
    let values: Vec<_> =
        (0..24).map(|n| format!("{n:02}").repeat([1, 4096, 150_000][n % 3])).collect();
    on_each_shard_count(&[], |server| {
        let (mut text, mut binary) = (server.connect(), server.connect());
        values.iter().enumerate().for_each(|(n, value)| text.set(&format!("k{n}"), value));
        // Each key in turn is the first of a pipeline.
        for first in 0..values.len() - 2 {
            let keys = || (first..first + 3).map(|n| (format!("k{n}"), &values[n]));
            let (mut get, mut hits) = ("get".to_owned(), String::new());
            let (mut meta_gets, mut meta_hits) = (String::new(), String::new());
            for (key, value) in keys() {
                get += &format!(" {key}");
                hits += &format!("VALUE {key} 0 {}\r\n{value}\r\n", value.len());
                meta_gets += &format!("mg {key} v k\r\n");
                meta_hits += &format!("VA {} k{key}\r\n{value}\r\n", value.len());
            }
            text.check(get + "\r\n", hits + "END\r\n");
            text.check(meta_gets, meta_hits);

            binary.send(
                keys()
                    .flat_map(|(key, _)| Packet::new(GETKQ).key(key).encode())
                    .collect::<Vec<_>>(),
            );
            for (key, value) in keys() {
                let reply = binary.packet();
                assert!(
                    reply.key == key.as_bytes() && reply.value == value.as_bytes(),
                    "{reply:?}"
                );
            }
        }
    });
}

#[test]
fn commands_before_a_half_close_run_and_are_answered() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        client.send(quiet_sets('a') + &multiget() + "set cut 0 0 5\r\nab");
        assert_eq!(String::from_utf8(client.finish()).unwrap(), hits('a'));
        assert_eq!(server.connect().get("cut"), None);
    });
}

#[test]
fn commands_before_a_close_run() {
    on_each_shard_count(&[], |server| {
        server.connect().send(quiet_sets('a'));
        let mut reader = server.connect();
        eventually("every set has run", || reader.stats().number("curr_items") == KEYS as u64);
        reader.check(multiget(), hits('a'));
    });
}

#[test]
fn flush_all_and_stats_are_barriers_across_shards() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        client.send(quiet_sets('a'));
        assert_eq!(client.stats().number("curr_items"), KEYS as u64);
        let flush = "flush_all noreply\r\n";
        client.check(quiet_sets('b') + flush + &multiget(), "END\r\n");
        client.check(flush.to_owned() + &quiet_sets('c') + &multiget(), hits('c'));
        client.check(multiget() + flush + &multiget(), hits('c') + "END\r\n");
    });
}

#[test]
fn cas_values_are_unique_across_shards_and_rise_for_a_key() {
    on_each_shard_count(&[], |server| {
        let mut client = server.connect();
        let mut seen = HashSet::from([0]);
        let mut latest = [0; 50];
        for n in (0..latest.len()).cycle().take(KEYS) {
            let cas = client.call(Packet::store(SET, format!("k{n}"), "a")).cas;
            assert!(seen.insert(cas) && cas > latest[n], "{cas} after {}", latest[n]);
            latest[n] = cas;
        }
    });
}
