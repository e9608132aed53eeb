//! What comes back after a clean stop.

use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use utsuwa::snapshot::FileState;

use crate::common::eventually;
use crate::rig::{Rig, stop};
use crate::{fill, present, ttl};

#[test]
fn every_way_to_stop_keeps_every_item_whatever_the_next_flags() {
    let rig = Rig::saved(3000, 300);
    for (flags, signal) in [
        ("-t 2", Some(Signal::SIGINT)),
        ("-t 16 --lend", Some(Signal::SIGUSR1)),
        ("-t 3 -m 200 --io epoll", Some(Signal::SIGTERM)),
        ("-t 1 -m 8 -A", None),
        ("-t 7", Some(Signal::SIGTERM)),
    ] {
        let mut server = rig.start(flags);
        let mut client = server.connect();
        assert_eq!(present(&mut client, 0..3000, 300).len(), 3000, "{flags}");
        let stats = client.stats();
        assert_eq!(
            (stats.text("restore_status"), stats.number("restored_items")),
            ("loaded", 3000)
        );
        match signal {
            Some(signal) => server.signal(signal),
            None => client.send("shutdown\r\n"),
        }
        assert!(server.wait().success());
        let log = server.stderr();
        assert!(log.contains("restored 3000 items") && log.contains("saved 3000 items"), "{log}");
    }
}

#[test]
fn a_lock_is_still_kept_through_a_flood_after_a_restart() {
    let (rig, value) = (Rig::new(), "x".repeat(4000));
    let add = format!("add lock 0 300 4000\r\n{value}\r\n");
    let server = rig.start("-t 2 -m 8");
    server.connect().check(&add, "STORED\r\n");
    stop(server);

    let server = rig.start("-t 2 -m 8");
    let mut client = server.connect();
    (0..4000).for_each(|id| client.send(format!("set k{id} 0 30 4000 noreply\r\n{value}\r\n")));
    assert_eq!(client.get("k0"), None);
    client.check(&add, "NOT_STORED\r\n");
}

#[test]
fn flags_cas_and_marks_survive_and_the_time_down_counts() {
    let rig = Rig::new();
    let server = rig.start("-t 2");
    let mut client = server.connect();
    client.set("flushed", "x");
    client.check("flush_all\r\n", "OK\r\n");
    for item in [
        "plain 1 F7",
        "long 1 T1000",
        "far 1 T100000",
        "brief 1 T1",
        "stale 1",
        "AAEC 1 b",
        "gone 1",
    ] {
        client.check(format!("ms {item}\r\nx\r\n"), "HD\r\n");
    }
    let cas = |reply: String| reply.strip_prefix("HD c").unwrap().parse::<u64>().unwrap();
    client.check("md stale I\r\nmg plain v\r\nmg awaited N100\r\n", "HD\r\nVA 1\r\nx\r\nHD W\r\n");
    let (plain_cas, last_cas) = (cas(client.ask("mg plain c")), cas(client.ask("mg gone c")));
    client.check("md gone\r\n", "HD\r\n");
    stop(server);
    thread::sleep(Duration::from_millis(2100));

    let server = rig.start("-t 5");
    let mut client = server.connect();
    client.check("mg flushed\r\nmg brief\r\nmg gone\r\n", "EN\r\nEN\r\nEN\r\n");
    assert!(client.ask("mg plain l u")["HD l".len()..].parse::<u32>().unwrap() >= 2);
    assert_eq!(client.ask("mg plain f h t c"), format!("HD f7 h1 t-1 c{plain_cas}"));
    assert!((900..=998).contains(&ttl(&mut client, "long")));
    assert!((99_900..=99_998).contains(&ttl(&mut client, "far")));
    client.check("mg AAEC b h\r\nmg awaited\r\nmg stale\r\n", "HD h0\r\nHD Z\r\nHD X W\r\n");
    for key in 0..20 {
        assert!(cas(client.ask(&format!("ms new:{key} 0 c\r\n"))) > last_cas);
    }
}

#[test]
fn a_delayed_flush_still_happens_whether_it_comes_due_while_down_or_later() {
    for (delay_secs, down) in [(2, Duration::from_millis(2100)), (3, Duration::ZERO)] {
        let rig = Rig::saved(100, 10);
        let server = rig.start("-t 2");
        server.connect().check(format!("flush_all {delay_secs}\r\n"), "OK\r\n");
        stop(server);
        thread::sleep(down);
        let server = rig.start("-t 3");
        let mut client = server.connect();
        if !down.is_zero() {
            assert_eq!(client.stats().number("restored_items"), 0);
        }
        eventually("the flush happens", || present(&mut client, 0..100, 10).is_empty());
    }
}

#[test]
fn less_memory_keeps_the_hottest_items_and_fills_up_with_the_newest() {
    let rig = Rig::new();
    let server = rig.start("-t 4 -m 64");
    let mut client = server.connect();
    fill(&mut client, 0..20_000, 1000);
    for id in (0..1000).chain(19_000..19_100) {
        client.get(&format!("key:{id}")).unwrap();
    }
    stop(server);

    let server = rig.start("-t 2 -m 8");
    let mut client = server.connect();
    let (kept, stats) = (present(&mut client, 0..20_000, 1000), client.stats());
    assert_eq!(stats.number("restore_no_room"), 20_000 - kept.len() as u64);
    assert!(kept[..1000].iter().copied().eq(0..1000) && kept[1000] > 10_000, "{}", kept[1000]);
    assert!(kept.ends_with(&Vec::from_iter(16_000..20_000)));
    server.wait_for_log("did not fit in -m");

    fill(&mut client, 20_000..40_000, 1000);
    assert!(kept.len() as u64 * 100 >= client.stats().number("curr_items") * 99);
}

#[test]
fn large_values_fit_again_however_unevenly_they_fall() {
    let rig = Rig::new();
    let server = rig.start("-t 1");
    fill(&mut server.connect(), 0..44, 1_000_000);
    stop(server);
    let server = rig.start("-t 16");
    assert_eq!(present(&mut server.connect(), 0..44, 1_000_000).len(), 44);
    stop(server);
    let server = rig.start("-t 2 -I 512k");
    assert_eq!(server.connect().stats().number("restore_too_large"), 44);
}

#[test]
fn every_acknowledged_write_and_delete_is_in_the_saved_cache() {
    let rig = Rig::new();
    for flags in ["-t 2", "-t 16 --lend", "-t 3 --io epoll"] {
        let server = rig.start(flags);
        let mut observer = server.connect();
        observer.check("flush_all\r\n", "OK\r\n");
        let writers = [0, 1, 2, 3].map(|writer| {
            let mut client = server.connect();
            thread::spawn(move || {
                let mut step = |n: &u64| {
                    let commands =
                        format!("ms {writer}:{} 0\r\n\r\nmd {writer}:{n}\r\nmn\r\n", n + 1);
                    let replies: &[u8] =
                        if *n == 0 { b"HD\r\nNF\r\nMN\r\n" } else { b"HD\r\nHD\r\nMN\r\n" };
                    client.try_send(commands).is_ok() && client.try_expect(replies).is_ok()
                };
                (0..).take_while(&mut step).count()
            })
        });
        eventually("the writers are busy", || observer.stats().number("cmd_set") > 200);
        stop(server);

        let server = rig.start("-t 4");
        let mut client = server.connect();
        let mut found = 0;
        for (writer, steps) in writers.map(|thread| thread.join().unwrap()).into_iter().enumerate()
        {
            // The step that got no reply may have run in part.
            let keys = [steps, steps + 1].map(|n| client.get(&format!("{writer}:{n}")));
            assert!(steps == 0 || keys.iter().any(Option::is_some), "{flags}: a write is lost");
            found += keys.iter().flatten().count() as u64;
        }
        assert_eq!(client.stats().number("curr_items"), found, "{flags}: a delete is lost");
        stop(server);
    }
}

#[test]
fn a_client_that_never_reads_is_cut_off_and_a_successor_waits_for_the_save() {
    let rig = Rig::new();
    let mut old = rig.start("-t 2");
    let mut client = old.connect();
    fill(&mut client, 0..10, 1_000_000);
    client.send("get key:0\r\n".repeat(200));
    client.expect("VALUE key:0");
    old.signal(Signal::SIGTERM);
    eventually("the old server stops", || rig.header().state != FileState::Serving);

    let new = rig.start("-t 3");
    assert_eq!(present(&mut new.connect(), 0..10, 1_000_000).len(), 10);
    assert!(old.wait().success());
}
