//! While the new server passes its calls on, clients may use either server.

use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{Old, Tool, far_away, for_each_pair};
use crate::common::binary::{self, Packet};
use crate::common::{Client, Server, eventually};
use crate::copy::assert_ends;
use crate::{fill, present};

/// Each protocol's way to count, to take a lock, to free it, and to add 1 with a CAS token.
#[derive(Clone, Copy)]
enum Dialect {
    Text,
    Meta,
    Binary,
}

impl Dialect {
    fn count(self, client: &mut Client) -> u64 {
        match self {
            Self::Text => client.ask("incr count 1").parse().unwrap(),
            Self::Meta => {
                assert!(client.ask("ma count v").starts_with("VA"));
                client.line().parse().unwrap()
            }
            Self::Binary => {
                let extras = [&1u64.to_be_bytes()[..], &[0; 8], &[0xff; 4]].concat();
                let reply = client.call(Packet::new(binary::INCR).key("count").extras(extras));
                u64::from_be_bytes(reply.value.try_into().unwrap())
            }
        }
    }

    fn lock(self, client: &mut Client) -> bool {
        match self {
            Self::Text => client.ask("add lock 0 0 1\r\nx") == "STORED",
            Self::Meta => client.ask("ms lock 1 ME\r\nx") == "HD",
            Self::Binary => client.call(Packet::store(binary::ADD, "lock", "x")).status == 0,
        }
    }

    fn unlock(self, client: &mut Client) -> bool {
        match self {
            Self::Text => client.ask("delete lock") == "DELETED",
            Self::Meta => client.ask("md lock") == "HD",
            Self::Binary => client.call(Packet::new(binary::DELETE).key("lock")).status == 0,
        }
    }

    fn swap(self, client: &mut Client) -> bool {
        let (cas, number) = if let Self::Binary = self {
            let reply = client.call(Packet::new(binary::GET).key("swapped"));
            (reply.cas, String::from_utf8(reply.value).unwrap())
        } else {
            client.ask("mg swapped c\r\nmg swapped v").strip_prefix("HD c").map_or_else(
                || panic!("the item is gone"),
                |cas| (cas.parse().unwrap(), (client.line(), client.line()).1),
            )
        };
        let next = (number.parse::<u64>().unwrap() + 1).to_string();
        let len = next.len();
        match self {
            Self::Text => client.ask(&format!("cas swapped 0 0 {len} {cas}\r\n{next}")) == "STORED",
            Self::Meta => client.ask(&format!("ms swapped {len} C{cas}\r\n{next}")) == "HD",
            Self::Binary => {
                client.call(Packet::store(binary::SET, "swapped", next).cas(cas)).status == 0
            }
        }
    }
}

#[test]
fn a_counter_a_lock_and_tokens_stay_exact_while_clients_move_one_at_a_time() {
    const CLIENTS: usize = 12;
    for_each_pair(&[], |_, from, to| {
        let mut source = from.connect();
        fill(&mut source, 0..2000, 100);
        ["count", "swapped"].iter().for_each(|key| source.set(key, "0"));
        let mut tool = Tool::start(from, to, &["--quiet-for", "1s"]);
        let (moved, swaps, is_locked) =
            (AtomicUsize::new(0), AtomicU64::new(0), AtomicBool::new(false));
        let work = |id: usize| {
            let dialect = [Dialect::Text, Dialect::Meta, Dialect::Binary][id % 3];
            let (mut clients, mut counts) = ([from.connect(), to.connect()], Vec::new());
            while let moved @ ..=CLIENTS = moved.load(SeqCst) {
                let client = &mut clients[usize::from(id < moved)];
                counts.push(dialect.count(client));
                swaps.fetch_add(dialect.swap(client).into(), SeqCst);
                if dialect.lock(client) {
                    assert!(!is_locked.swap(true, SeqCst), "the lock has two holders");
                    counts.push(dialect.count(client));
                    is_locked.store(false, SeqCst);
                    assert!(dialect.unlock(client));
                }
                thread::sleep(Duration::from_millis(1));
            }
            counts
        };
        let (mut counts, end) = thread::scope(|scope| {
            let workers = Vec::from_iter((0..CLIENTS).map(|id| scope.spawn(move || work(id))));
            for _ in 0..CLIENTS {
                thread::sleep(Duration::from_millis(50));
                moved.fetch_add(1, SeqCst);
            }
            let end = scope.spawn(|| tool.wait()).join();
            moved.fetch_add(1, SeqCst);
            (Vec::from_iter(workers.into_iter().flat_map(|it| it.join().unwrap())), end.unwrap())
        });
        assert_ends(end, 0, "0 failed");
        counts.sort_unstable();
        assert!(counts.iter().copied().eq(1..=counts.len() as u64));
        let mut target = to.connect();
        assert_eq!(target.get("swapped").unwrap(), swaps.into_inner().to_string().as_bytes());
        assert_eq!(present(&mut target, 0..2000, 100).len(), 2000);
        assert_eq!(source.stats().number("curr_items"), 0);
    });
}

#[test]
fn rolling_back_loses_nothing_and_the_move_can_begin_again() {
    for_each_pair(&[], |_, from, to| {
        let (mut source, mut target) = (from.connect(), to.connect());
        source.set("session", "in");
        for round in 0..2 {
            let tool = Tool::start(from, to, &[]);
            fill(&mut target, round * 10..round * 10 + 10, 900_000);
            assert_eq!(target.ask("delete session"), ["DELETED", "NOT_FOUND"][round]);
            drop(tool);
            eventually("following ends", || target.stats().number("following") == 0);
            assert_eq!(target.stats().number("curr_items"), 0);
        }
        assert_eq!((present(&mut source, 0..20, 900_000).len(), source.get("session")), (20, None));
    });
}

#[test]
fn the_take_over_waits_for_clients_on_the_new_server_and_none_on_the_old() {
    for_each_pair(&[], |_, from, to| {
        let (mut source, mut target) = (from.connect(), to.connect());
        source.set("price", "10");
        let mut tool = Tool::start(from, to, &["--quiet-for", "1s"]);
        thread::sleep(Duration::from_secs(2));
        assert!(
            tool.line_with("requests a second")
                .contains(&format!(": 0.0 at {}, 0.0 at", from.addr()))
        );
        // A reader is a client too.
        for _ in 0..200 {
            assert!(source.get("price").is_some() && target.get("price").is_some());
            thread::sleep(Duration::from_millis(10));
        }
        assert_ends(tool.wait(), 0, "1 copied");
    });
}

#[test]
fn the_rates_tell_each_servers_own_clients_apart() {
    let (from, to) = (Server::with_shards(2, &[]), Server::with_shards(2, &[]));
    let mut tool = Tool::start(&from, &to, &[]);
    fill(&mut to.connect(), 0..1000, 10);
    let mut rates = std::iter::repeat_with(|| tool.line_with("requests a second"));
    let line = rates.find(|line| !line.contains(", 0.0 at")).unwrap();
    assert!(line.contains(": 0.0 at"), "{line}");
    fill(&mut from.connect(), 0..1000, 10);
    assert!(rates.take(3).any(|line| !line.contains(": 0.0 at")));
}

#[test]
fn a_flush_is_passed_on_and_what_the_old_server_cannot_do_gets_an_error() {
    for_each_pair(&[], |old, from, to| {
        let (mut source, mut target) = (from.connect(), to.connect());
        fill(&mut source, 0..20, 10);
        let _tool = Tool::start(from, to, &[]);
        let (reply, left) =
            (target.ask("delete_prefix key:1"), present(&mut source, 0..20, 10).len());
        match old {
            Old::Memcached => assert!(reply.starts_with("SERVER_ERROR") && left == 20, "{reply}"),
            Old::Utsuwa(_) => assert_eq!((&*reply, left), ("DELETED 11", 9)),
        }
        assert_eq!(target.ask("flush_all"), "OK");
        assert!(present(&mut source, 0..20, 10).is_empty());
    });
}

#[test]
fn a_burst_of_writes_to_a_distant_server_loses_nothing() {
    for_each_pair(&[], |_, from, to| {
        let mut target = to.connect();
        fill(&mut from.connect(), 0..100, 10);
        let far = far_away(from, Duration::from_millis(10));
        let mut tool = Tool::between(far, to.addr(), super::ON_DEMAND, std::process::Stdio::null());
        fill(&mut target, 100..2000, 10);
        tool.take_over();
        fill(&mut target, 2000..4000, 10);
        assert_eq!(present(&mut target, 0..100, 10).len(), 100);
        assert_eq!(present(&mut target, 1000..4000, 10).len(), 3000);
    });
}

#[test]
fn hundreds_of_clients_pass_large_values_both_ways_at_once() {
    for_each_pair(&["-m", "256"], |_, from, to| {
        let _tool = Tool::start(from, to, &[]);
        thread::scope(|scope| {
            for id in 0..200 {
                scope.spawn(move || {
                    let mut client = to.connect();
                    fill(&mut client, id..id + 1, 300_000);
                    assert_eq!(present(&mut client, id..id + 1, 300_000), [id]);
                });
            }
        });
    });
}

#[test]
fn losing_the_terminal_ends_nothing_and_losing_the_old_server_ends_the_tool() {
    let (from, to) = (Server::with_shards(2, &[]), Server::with_shards(2, &[]));
    let mut tool = Tool::start(&from, &to, &[]);
    tool.signal(Signal::SIGHUP);
    tool.line_with("requests a second");
    to.connect().set("key", "value");
    assert!(from.connect().get("key").is_some());
    drop(from);
    assert_ends(tool.wait(), 1, "No item has moved");
    eventually("following ends", || to.connect().stats().number("following") == 0);
}
