//! Migrating and growing with `utsuwa copy --follow`.

use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;

use super::{NO_BULK, Tool};
use crate::common::binary::Packet;
use crate::common::{Client, Server, eventually};
use crate::copy::{assert_ends, copy};
use crate::{fill, present, ttl};

fn pair(flags: &[&str]) -> (Server, Server) {
    (Server::with_shards(2, &[]), Server::with_shards(3, flags))
}

fn await_no_backlog(target: &mut Client) {
    eventually("the source has confirmed all", || target.stats().number("follow_backlog") == 0);
}

/// Each is the first command to meet its key, and its reply is the one that a server gives which has
/// always had `10` under it, with the flags 7.
const FIRST_COMMANDS: [&str; 20] = [
    "get K",
    "gat 100 K",
    "touch K 100",
    "add K 0 0 1\r\nx",
    "replace K 0 0 1\r\nx",
    "append K 0 0 1\r\nx",
    "prepend K 0 0 1\r\nx",
    "cas K 0 0 1 999999\r\nx",
    "set K 0 -1 1\r\nx",
    "incr K 5",
    "decr K 5",
    "delete K",
    "mg K v f s h N30",
    "ms K 1 ME\r\nx",
    "ms K 1 MA N30\r\nx",
    "ma K v N30 J5",
    "md K",
    "md K I",
    "md K x",
    "md K C999999",
];

#[test]
fn every_command_acts_as_if_the_target_had_always_held_the_items() {
    for flags in [&[][..], &["--lend"], &["-M"]] {
        let ((from, to), plain) = (pair(flags), Server::with_shards(2, &[]));
        let [mut source, mut target, mut model] = [&from, &to, &plain].map(Server::connect);
        for key in (0..FIRST_COMMANDS.len()).map(|id| id.to_string()).chain(["binary".into()]) {
            for client in [&mut source, &mut model] {
                client.check(format!("set {key} 7 0 2\r\n10\r\n"), "STORED\r\n");
            }
        }
        let _tool = Tool::start(&[&from, &to], NO_BULK);
        for (id, command) in FIRST_COMMANDS.iter().enumerate() {
            for key in [id.to_string(), format!("absent{id}")] {
                let script = format!("{command}\r\nmg K v f\r\nmn\r\n").replace('K', &key);
                let [wanted, got] = [&mut model, &mut target].map(|client| {
                    client.send(&script);
                    client.lines_until("MN")
                });
                assert_eq!(got, wanted, "{script}");
            }
        }
        let get = || Packet::new(0).key("binary");
        let [wanted, got] = [&plain, &to].map(|server| server.connect().call(get()).cas(0));
        assert_eq!(got, wanted);
    }
}

#[test]
fn ttls_marks_and_cas_tokens_carry_over_and_no_token_succeeds_wrongly() {
    let (from, to) = (Server::with_shards(1, &[]), Server::with_shards(1, &[]));
    let (mut source, mut target) = (from.connect(), to.connect());
    // Both servers count from the same number.
    source.set("both", "old");
    target.set("both", "own");
    for command in ["same 1 T500", "changed 1", "stale 1", "YSBiDQo= 1 b"] {
        source.check(format!("ms {command}\r\nx\r\n"), "HD\r\n");
    }
    source.check("md stale I\r\nmg awaited N100\r\n", "HD\r\nHD W\r\n");
    let tokens = ["both", "same", "changed"].map(|key| source.ask(&format!("mg {key} c")));
    let _tool = Tool::start(&[&from, &to], NO_BULK);

    assert!((400..=500).contains(&ttl(&mut target, "same")));
    target.check("mg stale\r\nmg stale\r\nmg awaited N100\r\n", "HD X W\r\nHD Z X\r\nHD Z\r\n");
    target.check("mg YSBiDQo= b v\r\n", "VA 1\r\nx\r\n");
    target.set("changed", "y");
    for ((key, reply), token) in
        [("both", "EX"), ("same", "HD"), ("changed", "EX")].iter().zip(tokens)
    {
        assert_eq!(&target.ask(&format!("ms {key} 1 C{}\r\nz", &token[4..])), reply, "{key}");
    }
}

#[test]
fn what_is_written_is_deleted_at_the_source_and_stays_gone_after_eviction() {
    let (from, to) = pair(&["-m", "8"]);
    let (mut source, mut target) = (from.connect(), to.connect());
    fill(&mut source, 0..400, 10);
    source.set("lock", "held");
    let _tool = Tool::start(&[&from, &to], NO_BULK);
    fill(&mut target, 0..100, 20);
    (100..200).for_each(|id| assert_eq!(target.ask(&format!("delete key:{id}")), "DELETED"));
    (200..300).for_each(|id| assert_eq!(target.ask(&format!("touch key:{id} -1")), "TOUCHED"));
    assert_eq!(present(&mut target, 100..400, 10), Vec::from_iter(300..400));
    assert_eq!(target.ask("add lock 0 0 1\r\nx"), "NOT_STORED");

    // Items of the same size, since another size would not push these out.
    fill(&mut target, 100_000..112_000, 16);
    fill(&mut target, 1000..3000, 10_000);
    await_no_backlog(&mut target);
    assert!(present(&mut target, 0..100, 20).is_empty());
    for client in [&mut source, &mut target] {
        assert_eq!(present(client, 0..400, 10), Vec::from_iter(300..400));
        assert_eq!(client.get("lock").unwrap(), b"held");
    }
}

#[test]
fn a_deleted_prefix_stays_gone_and_a_flush_ends_following_when_it_takes_effect() {
    let (from, to) = pair(&[]);
    let mut target = to.connect();
    fill(&mut from.connect(), 0..40, 10);
    let mut tool = Tool::start(&[&from, &to], NO_BULK);
    target.check("delete_prefix key:1\r\nflush_all 1000\r\n", "DELETED 0\r\nOK\r\n");
    assert_eq!(present(&mut target, 0..21, 10), [0, 2, 3, 4, 5, 6, 7, 8, 9, 20]);
    assert_eq!(target.ask("flush_all 1"), "OK");
    assert_ends(tool.wait(), 0, "because it was flushed");
    assert!(present(&mut target, 0..40, 10).is_empty());
    assert_eq!(target.stats().number("follow_failures"), 0);
}

#[test]
fn the_rest_is_copied_once_the_sources_clients_have_stopped_writing() {
    let (from, to) = (Server::with_shards(1, &[]), Server::with_shards(16, &[]));
    let (mut source, mut target) = (from.connect(), to.connect());
    fill(&mut source, 0..5000, 100);
    fill(&mut source, 5000..5010, 500_000);
    let mut tool = Tool::start(&[&from, &to], &["--quiet-for", "2s"]);
    for _ in 0..50 {
        source.ask("delete straggler");
        thread::sleep(Duration::from_millis(50));
    }
    assert_eq!(target.stats().number("follow_copied"), 0);
    // The target's own writes, which the tool deletes at the source, do not hold it up.
    eventually("following ends", || {
        target.set("key:0", "new");
        target.stats().number("following") == 0
    });
    assert_ends(tool.wait(), 0, "5009 copied, 0 skipped, 0 failed");
    assert_eq!(present(&mut target, 1..5000, 100).len(), 4999);
    assert_eq!(present(&mut target, 5000..5010, 500_000).len(), 10);
    to.wait_for_log("stopped following: the source has finished");
}

#[test]
fn the_rest_never_evicts_the_targets_own_items() {
    let (from, to) = pair(&["-m", "8"]);
    let mut target = to.connect();
    fill(&mut from.connect(), 1000..1300, 50_000);
    fill(&mut target, 0..200, 5000);
    assert_ends(Tool::start(&[&from, &to], &["--quiet-for", "0"]).wait(), 1, "raise its -m");
    assert_eq!(present(&mut target, 0..200, 5000).len(), 200);
    assert_eq!(target.stats().number("evictions"), 0);
}

#[test]
fn a_new_host_takes_only_the_keys_that_it_is_asked_for_from_whichever_host_has_them() {
    let ((first, to), second) = (pair(&[]), Server::with_shards(2, &["-X"]));
    let [mut one, mut two, mut target] = [&first, &second, &to].map(Server::connect);
    fill(&mut one, 0..100, 10);
    fill(&mut two, 100..200, 10);
    one.set("disputed", "this");
    two.set("disputed", "that");
    let mut tool = Tool::start(&[&first, &second, &to], &["--for", "3s"]);
    assert_eq!(present(&mut target, 50..150, 10).len(), 100);
    assert_eq!((target.get("disputed"), target.ask("delete key:199")), (None, "DELETED".into()));
    assert_ends(tool.wait(), 0, "101 of 102 fetches hit");
    assert_eq!(present(&mut target, 0..200, 10), Vec::from_iter(50..150));
    assert_eq!(present(&mut two, 100..200, 10).len(), 99);
}

#[test]
fn a_slow_fetch_is_a_miss_for_good_and_a_silent_source_ends_following() {
    let (from, to) = pair(&[]);
    let mut target = to.connect();
    fill(&mut from.connect(), 0..3, 10);
    let mut tool = Tool::start(&[&from, &to], NO_BULK);
    from.signal(Signal::SIGSTOP);
    assert_eq!(target.get("key:0"), None);
    from.signal(Signal::SIGCONT);
    await_no_backlog(&mut target);
    assert_eq!(present(&mut target, 0..2, 10), [1]);
    assert_eq!(target.stats().number("follow_timeouts"), 1);

    from.signal(Signal::SIGSTOP);
    assert_ends(tool.wait(), 1, "stopped answering");
    to.wait_for_log("its other items are lost");
    from.signal(Signal::SIGCONT);
    assert_eq!((target.get("key:2"), target.stats().number("follow_failures")), (None, 1));
}

#[test]
fn following_ends_when_the_tool_or_the_source_is_killed_and_can_begin_again() {
    let (from, to) = pair(&[]);
    let tool = Tool::start(&[&from, &to], NO_BULK);
    assert_ends(copy(&from, &to, &["--follow"]), 1, "already following");
    drop(tool);
    to.wait_for_log("stopped following: the source has left");
    let mut tool = Tool::start(&[&from, &to], NO_BULK);
    drop(from);
    assert_eq!(tool.wait().0, 1);
    eventually("both are counted", || to.connect().stats().number("follow_failures") == 2);
}

#[test]
fn servers_that_cannot_take_part_are_refused_before_any_client_is_switched() {
    let (closed, open) = (Server::with_shards(2, &["-X"]), Server::with_shards(2, &[]));
    for (from, to, words) in [
        (&open, &closed, "without -X"),
        (&closed, &open, "without -X"),
        (&open, &open, "TO itself"),
    ] {
        let end = copy(from, to, &["--follow"]);
        assert!(!end.1.starts_with("following"));
        assert_ends(end, 1, words);
    }
}
