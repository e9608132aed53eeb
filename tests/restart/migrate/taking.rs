//! The take-over, and the moving of items after it.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;
use std::thread;
use std::time::Duration;

use nix::pty::openpty;
use nix::sys::signal::Signal;

use super::{ON_DEMAND, Old, Tool, far_away, for_each_pair, has_memcached};
use crate::common::{Server, eventually};
use crate::copy::assert_ends;
use crate::{fill, present, ttl};

fn pair(flags: &[&str]) -> (Server, Server) {
    (Server::with_shards(2, &[]), Server::with_shards(3, flags))
}

#[test]
fn all_items_move_with_their_flags_ttls_leases_and_tokens() {
    for_each_pair(&["-m", "128"], |_, from, to| {
        let (mut source, mut target) = (from.connect(), to.connect());
        fill(&mut source, 0..5000, 100);
        fill(&mut source, 5000..5020, 900_000);
        for command in ["same 1 F7 T500", "changed 1", "stale 1", "YSBiDQo= 1 b"] {
            source.check(format!("ms {command}\r\nx\r\n"), "HD\r\n");
        }
        source.check("md stale I\r\nmg awaited N100\r\n", "HD\r\nHD W\r\n");
        let tokens = ["same", "changed"].map(|key| source.ask(&format!("mg {key} c")));
        let mut tool = Tool::start(from, to, &[]);
        tool.take_over();
        assert_ends(tool.wait(), 0, "5025 copied, 0 skipped, 0 failed");

        assert_eq!(source.stats().number("curr_items"), 0);
        assert_eq!(present(&mut target, 0..5000, 100).len(), 5000);
        assert_eq!(present(&mut target, 5000..5020, 900_000).len(), 20);
        assert!((400..=500).contains(&ttl(&mut target, "same")));
        target.check("mg stale\r\nmg stale\r\nmg awaited N100\r\n", "HD X W\r\nHD Z X\r\nHD Z\r\n");
        target.check("mg same f\r\nmg YSBiDQo= b v\r\n", "HD f7\r\nVA 1\r\nx\r\n");
        let cas = |reply: &str| reply[4..].parse::<u64>().unwrap();
        assert!(cas(&target.ask("ms changed 1 c\r\ny")) > cas(&tokens[1]));
        for ((key, reply), token) in [("same", "HD"), ("changed", "EX")].iter().zip(tokens) {
            assert_eq!(&target.ask(&format!("ms {key} 1 C{}\r\nz", cas(&token))), reply, "{key}");
        }
    });
}

#[test]
fn the_old_servers_pending_flush_still_happens() {
    for_each_pair(&[], |_, from, to| {
        let (mut source, mut target) = (from.connect(), to.connect());
        let mut tool = Tool::start(from, to, &[]);
        source.set("key", "value");
        assert_eq!(source.ask("flush_all 7"), "OK");
        tool.take_over();
        assert_ends(tool.wait(), 0, "1 copied");
        eventually("the flush happens", || target.get("key").is_none());
    });
}

#[test]
fn a_wide_get_on_a_slow_line_hits_and_frees_nobodys_lock() {
    for_each_pair(&["-m", "128"], |_, from, to| {
        let mut source = from.connect();
        fill(&mut source, 0..40, 1_000_000);
        source.set("lock", "held");
        let far = far_away(from, Duration::from_millis(4));
        let mut tool = Tool::between(far, to.addr(), ON_DEMAND, Stdio::null());
        tool.take_over();
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(present(&mut to.connect(), 0..40, 1_000_000).len(), 40));
            thread::sleep(Duration::from_millis(50));
            assert_eq!(to.connect().ask("add lock 0 0 1\r\nx"), "NOT_STORED");
        });
    });
}

#[test]
fn a_stopped_server_or_tool_makes_calls_wait_and_loses_nothing() {
    let (from, to) = pair(&[]);
    fill(&mut from.connect(), 0..300, 10);
    let mut tool = Tool::start(&from, &to, &["--rate", "100"]);
    let pause = |signal: &(dyn Fn(Signal) + Sync), secs, ids| {
        signal(Signal::SIGSTOP);
        thread::scope(|scope| {
            let found = scope.spawn(|| present(&mut to.connect(), ids, 10).len());
            thread::sleep(Duration::from_secs(secs));
            signal(Signal::SIGCONT);
            assert_eq!(found.join().unwrap(), 100);
        });
    };
    pause(&|signal| from.signal(signal), 6, 0..100);
    tool.take_over();
    pause(&|signal| from.signal(signal), 1, 100..200);
    let pid = nix::unistd::Pid::from_raw(tool.child.id().cast_signed());
    pause(&|signal| nix::sys::signal::kill(pid, signal).unwrap(), 1, 200..300);
    assert_ends(tool.wait(), 0, "0 failed");
    assert_eq!(present(&mut to.connect(), 0..300, 10).len(), 300);
}

#[test]
fn enter_at_a_terminal_takes_over_unless_it_was_typed_ahead() {
    let ((from, to), terminal) = (pair(&[]), openpty(None, None).unwrap());
    let mut keyboard = File::from(terminal.master);
    from.connect().set("key", "value");
    keyboard.write_all(b"\n").unwrap();
    let mut tool = Tool::between(from.addr(), to.addr(), &[], terminal.slave.into());
    tool.line_with("requests a second");
    assert!(from.connect().get("key").is_some());
    keyboard.write_all(b"\n").unwrap();
    assert_ends(tool.wait(), 0, "1 copied");
}

#[test]
fn a_write_to_the_old_server_after_the_take_over_fails_the_run() {
    for_each_pair(&[], |_, from, to| {
        fill(&mut from.connect(), 0..20, 10);
        let mut tool = Tool::start(from, to, &["--rate", "10"]);
        tool.take_over();
        from.connect().set("late", "write");
        assert_ends(tool.wait(), 1, "after the take-over");
        assert_eq!(present(&mut to.connect(), 0..20, 10).len(), 20);
    });
}

#[test]
fn the_hottest_items_go_first_and_the_tool_warns_if_not_all_will_fit() {
    for_each_pair(&[], |old, from, _| {
        let (mut source, to) = (from.connect(), Server::with_shards(2, &["-m", "16"]));
        fill(&mut source, 0..600, 50_000);
        thread::sleep(Duration::from_secs(3));
        fill(&mut source, 600..700, 50_000);
        let mut tool = Tool::start(from, &to, &[]);
        tool.take_over();
        let end = tool.wait();
        assert_ends(end.clone(), 1, "has room for 16 MiB of about 3");
        assert_ends(end, 1, "had no room");
        let mut target = to.connect();
        assert_eq!(present(&mut target, 600..700, 50_000).len(), 100, "{old:?}");
        assert_eq!(target.stats().number("evictions"), 0);
    });
}

#[test]
fn a_prefix_chooses_what_the_bulk_copy_moves() {
    let (from, to) = pair(&[]);
    fill(&mut from.connect(), 0..20, 10);
    let mut tool = Tool::start(&from, &to, &["--prefix", "key:1"]);
    tool.take_over();
    assert_ends(tool.wait(), 0, "11 copied");
    assert_eq!(present(&mut from.connect(), 0..20, 10), [0, 2, 3, 4, 5, 6, 7, 8, 9]);
}

#[test]
fn what_is_deleted_or_flushed_after_the_take_over_stays_gone() {
    for_each_pair(&[], |_, from, to| {
        let mut target = to.connect();
        fill(&mut from.connect(), 0..40, 10);
        let mut tool = Tool::start(from, to, ON_DEMAND);
        tool.take_over();
        target.check("delete_prefix key:1\r\ndelete key:2\r\n", "DELETED 0\r\nDELETED\r\n");
        assert_eq!(present(&mut target, 0..21, 10), [0, 3, 4, 5, 6, 7, 8, 9, 20]);
        assert_eq!(target.ask("flush_all"), "OK");
        assert!(present(&mut target, 0..40, 10).is_empty());
    });
}

#[test]
fn for_a_time_it_passes_and_for_as_long_again_it_moves_only_what_is_asked_for() {
    for_each_pair(&[], |_, from, to| {
        let (mut source, mut target) = (from.connect(), to.connect());
        fill(&mut source, 0..200, 10);
        let mut tool = Tool::start(from, to, &["--for", "3s"]);
        // The old server keeps clients, for the keys that stay its own.
        source.set("own", "before");
        tool.line_with("has taken over");
        assert_eq!(present(&mut target, 150..201, 10).len(), 50);
        source.set("own", "after");
        assert_ends(tool.wait(), 0, "50 of 51 fetches hit");
        assert_eq!(present(&mut target, 0..200, 10), Vec::from_iter(150..200));
        assert_eq!(present(&mut source, 0..200, 10), Vec::from_iter(0..150));
    });
}

#[test]
fn a_busy_crawler_only_delays_the_copy() {
    if !has_memcached() {
        return;
    }
    let (from, to) = (Old::Memcached.start(&[]), Server::with_shards(2, &[]));
    let (mut source, mut crawled) = (from.connect(), from.connect());
    fill(&mut source, 0..20_000, 10);
    // The crawler now sleeps for a second after each thousand items.
    source.check("lru_crawler sleep 1000000\r\n", "OK\r\n");
    let mut tool = Tool::start(&from, &to, &[]);
    eventually("a crawl begins", || crawled.ask("lru_crawler crawl all") == "OK");
    tool.take_over();
    tool.line_with("busy crawler");
    assert_eq!(present(&mut to.connect(), 0..10, 10).len(), 10);
    source.check("lru_crawler sleep 0\r\n", "OK\r\n");
    assert_ends(tool.wait(), 0, "19990 copied");
}

#[test]
fn the_new_server_goes_on_alone_if_the_old_one_dies() {
    let (from, to) = pair(&[]);
    let mut target = to.connect();
    fill(&mut from.connect(), 0..20, 10);
    let mut tool = Tool::start(&from, &to, ON_DEMAND);
    tool.take_over();
    assert_eq!(present(&mut target, 0..10, 10).len(), 10);
    drop(from);
    assert_ends(tool.wait(), 1, "goes on alone");
    assert_eq!(present(&mut target, 0..20, 10), Vec::from_iter(0..10));
    assert!(target.stats().number("follow_failures") > 0);
}
