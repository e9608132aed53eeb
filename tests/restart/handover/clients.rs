//! What clients see of a handover that succeeds.

use std::fs;
use std::io::Write;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;
use socket2::{Domain, Socket, Type};

use super::{READY, Site};
use crate::common::binary::{self, Packet};
use crate::common::{Client, Port};
use crate::rig::stop;
use crate::{fill, present, ttl, value};

/// Counts, writes and deletes until told to stop. Any command that is lost, runs twice or meets an
/// old value fails the test.
fn work(site: &Site, id: usize, is_done: &AtomicBool) {
    let mut client = site.connect();
    client.set(&format!("n{id}"), "0");
    for round in (1..).take_while(|_| !is_done.load(Ordering::Relaxed)) {
        if id.is_multiple_of(4) {
            client = site.connect();
        }
        let (key, gone) = (format!("k{id}:{}", round % 50), format!("k{id}:{}", (round + 25) % 50));
        client.send(format!(
            "incr n{id} 1\r\nms {key} 6 q\r\n{round:06}\r\ndelete {gone} noreply\r\n\
             mg {key} v\r\nmg {gone} v\r\n"
        ));
        client.expect(format!("{round}\r\nVA 6\r\n{round:06}\r\nEN\r\n"));
    }
}

/// Tells the workers to stop, even after a panic.
struct Finish<'a>(&'a AtomicBool);

impl Drop for Finish<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

#[test]
fn busy_clients_notice_nothing_whatever_the_flags_change_to() {
    let (site, is_done) = (&Site::new(), &AtomicBool::new(false));
    let mut server = site.start("-t 2");
    let mut idle: Vec<_> = (0..300).map(|_| site.connect()).collect();
    fill(&mut idle[0], 0..3000, 1000);
    let cas = idle[0].ask("ms token 1 c T1000\r\nx").strip_prefix("HD c").unwrap().to_owned();
    let _server = thread::scope(|scope| {
        let _finish = Finish(is_done);
        (0..6).for_each(|id| drop(scope.spawn(move || work(site, id, is_done))));
        for flags in ["-t 16 -m 128 --lend", "-t 1 -m 32 --io epoll", "-t 3 --io epoll", "-t 2"] {
            server = site.replace(server, flags);
        }
        server
    });
    idle.iter_mut().for_each(|client| client.check("mn\r\n", "MN\r\n"));
    assert_eq!(present(&mut idle[1], 0..3000, 1000).len(), 3000);
    assert!((700..=1000).contains(&ttl(&mut idle[1], "token")));
    let newer = idle[1].ask(&format!("ms token 1 c C{cas}\r\ny"));
    // Some clients keep only 32 bits of a CAS value.
    let newer: u32 = newer.strip_prefix("HD c").unwrap().parse().unwrap();
    assert!(newer > cas.parse().unwrap());
}

#[test]
fn a_connection_goes_on_from_the_middle_of_a_request_or_a_reply() {
    for (before, after) in [("--io auto", "--io epoll -t 3"), ("--io epoll", "--io auto -t 1")] {
        let site = Site::new();
        let old = site.start(before);
        fill(&mut site.connect(), 0..1, 100_000);
        let hit = [&b"VALUE key:0 0 100000\r\n"[..], &value(0, 100_000), b"\r\nEND\r\n"].concat();
        let counted_hit = |count: u32| {
            let count = format!("\r\nVA {}\r\n{count}\r\n", count.to_string().len());
            [&b"VA 100000\r\n"[..], &value(0, 100_000), count.as_bytes()].concat()
        };
        let (half, keys) = ("x".repeat(300_000), "none ".repeat(4000));
        let exchanges = [
            ("se".into(), "t a 0 0 1\r\nx\r\n".into(), b"STORED\r\n".to_vec()),
            (format!("set b 0 0 600000\r\n{half}"), format!("{half}\r\n"), b"STORED\r\n".into()),
            (format!("gat 500 {keys}"), "key:0\r\n".into(), hit.clone()),
            (
                format!("set c 0 0 1200000\r\n{half}"),
                format!("{half}{half}{half}\r\nmn\r\n"),
                b"SERVER_ERROR object too large for cache\r\nMN\r\n".into(),
            ),
            // Calls with encoded keys wait behind replies that the socket has not taken.
            (
                "mg a2V5OjA= b v\r\nma Y291bnQ= b N0 v\r\n".repeat(300),
                "mn\r\n".into(),
                (0..300).flat_map(counted_hit).chain(*b"MN\r\n").collect(),
            ),
            (
                "get key:0\r\n".repeat(300),
                "mn\r\n".into(),
                [hit.repeat(300), b"MN\r\n".into()].concat(),
            ),
        ];
        let mut clients = exchanges.each_ref().map(|(first, ..): &(String, String, _)| {
            let mut client = site.connect();
            client.send(first);
            client
        });
        let (mut packets, mut watcher) = (site.connect(), site.connect());
        packets.call(Packet::new(binary::NOOP));
        watcher.check("watch evictions\r\n", "OK\r\n");

        let _new = site.replace(old, after);
        for (client, (_, rest, reply)) in clients.iter_mut().zip(&exchanges) {
            client.send(rest);
            client.expect(reply);
        }
        assert!(ttl(&mut clients[0], "key:0") > 300);
        assert_eq!(clients[0].get("b"), Some(half.repeat(2).into()));
        assert_eq!(packets.call(Packet::new(binary::GET).key("a")).status, 0);
        watcher.expect_closed();
    }
}

#[test]
fn logins_pass_and_the_new_passwords_say_what_they_may_do() {
    let site = Site::new();
    fs::write(site.rig.beside("old"), "ann:a\nbob:b\ncat:c\n").unwrap();
    fs::write(site.rig.beside("new"), "ann:changed\nbob:b\n").unwrap();
    let old = site.start("-Y @/old");
    let [mut ann, mut bob, mut cat] = ["ann a", "bob b", "cat c"].map(|login| {
        let mut client = site.connect();
        client.set("login", login);
        client
    });
    let mut stranger = site.connect();
    ann.set("secret", "x");

    let _new = site.replace(old, "-Y @/new --monitor-users bob");
    assert_eq!(ann.get("secret"), Some(b"x".into()));
    assert!(bob.ask("get secret").contains("permission denied"));
    cat.expect_closed();
    assert!(stranger.ask("get secret").starts_with("CLIENT_ERROR"));
}

#[test]
fn files_and_other_sockets_pass_too_and_the_last_server_removes_them() {
    let (site, metrics) = (Site::new(), Port::reserve());
    let flags = format!("-s @/socket -P @/pid -e @/cache --metrics-listen {}", metrics.addr());
    let connect = || Client::over(UnixStream::connect(site.rig.beside("socket")).unwrap());
    let old = site.start(&flags);
    let mut client = connect();
    fill(&mut client, 0..100, 100);

    let new = site.replace(old, &flags);
    assert_eq!(fs::read_to_string(site.rig.beside("pid")).unwrap(), format!("{}\n", new.pid()));
    assert_eq!(present(&mut client, 0..100, 100).len(), 100);
    let stats = connect().stats();
    assert_eq!(
        (stats.text("restore_status"), stats.number("memory_file_usable")),
        ("handed_over", 1)
    );
    let mut scraper = Client::connect(metrics.addr());
    assert_eq!(scraper.ask("GET /healthz HTTP/1.1\r\n"), "HTTP/1.1 200 OK");

    assert!(stop(new).contains("saved 100 items"));
    assert_eq!(fs::read_dir(site.rig.folder()).unwrap().count(), 1);
}

#[test]
fn items_on_flash_are_kept_while_clients_wait() {
    let (site, flags) = (&Site::new(), "-m 8 -t 2 -o ext_path=@/flash:64m");
    let (old, is_done) = (site.start(flags), &AtomicBool::new(false));
    let mut client = site.connect();
    fill(&mut client, 0..800, 20_000);
    let kept = present(&mut client, 0..800, 20_000);
    assert!(client.stats().number("extstore_objects_used") > 100);
    let _new = thread::scope(|scope| {
        (0..2).for_each(|id| drop(scope.spawn(move || work(site, id, is_done))));
        let new = scope.spawn(|| site.replace(old, &format!("{flags} -m 16"))).join();
        is_done.store(true, Ordering::Relaxed);
        new.unwrap()
    });
    assert_eq!(present(&mut client, 0..800, 20_000), kept);
}

#[test]
fn items_on_flash_that_do_not_come_over_are_counted() {
    let (site, flags) = (Site::new(), "-m 8 -o ext_path=@/flash:64m");
    let old = site.start(&format!("{flags} -t 2"));
    let mut client = site.connect();
    fill(&mut client, 0..800, 20_000);
    let _new = site.replace(old, &format!("{flags} -t 1"));
    let (stats, kept) = (client.stats(), present(&mut client, 0..800, 20_000).len() as u64);
    assert_eq!(stats.text("restore_status"), "handed_over");
    assert!(
        stats.number("restore_no_flash") > 100 && kept + stats.number("restore_no_flash") <= 800
    );
}

/// The most memory that a running process has had, in MiB.
fn peak_mib(pid: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
    kib.unwrap().trim().parse::<usize>().unwrap() >> 10
}

/// A client for which the kernel holds little, as it does across a real network.
fn connect_narrowly(site: &Site) -> Client {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
    socket.set_recv_buffer_size(64 << 10).unwrap();
    socket.set_tcp_mss(1448).unwrap();
    socket.connect(&site.port.addr().into()).unwrap();
    Client::over(socket)
}

#[test]
fn replies_that_a_crowd_has_asked_for_are_not_piled_up() {
    for (len, gets) in [(20_000, 100), (1_000_000, 2)] {
        let (site, is_done) = (&Site::new(), &AtomicBool::new(false));
        let old = site.start("-t 2");
        fill(&mut site.connect(), 0..1, len);
        let hit = &[format!("VA {len}\r\n").as_bytes(), &value(0, len), b"\r\n"].concat();
        let crowd = Vec::from_iter((0..200).map(|_| connect_narrowly(site)));
        let (_new, peak_mib) = thread::scope(|scope| {
            let _finish = Finish(is_done);
            // Together they are owed up to 400 MB at any time.
            for mut client in crowd {
                scope.spawn(move || {
                    while !is_done.load(Ordering::Relaxed) {
                        client.send("mg key:0 v\r\n".repeat(gets));
                        (0..gets).for_each(|_| assert!(client.read(hit.len()) == *hit));
                    }
                });
            }
            let new = site.replace(old, "-t 2");
            let peak_mib = peak_mib(new.pid());
            (new, peak_mib)
        });
        assert!(peak_mib < 150, "{peak_mib} MiB for values of {len} bytes");
    }
}

#[test]
fn a_long_delete_prefix_delays_the_upgrade_but_no_other_client() {
    let site = Site::new();
    let old = site.start("-t 2 -m 256");
    let (mut deleter, mut other) = (site.connect(), site.connect());
    fill(&mut deleter, 0..300_000, 1);
    let mut door = site.knock();
    deleter.send("delete_prefix key:\r\n");
    old.wait_for_log("delete_prefix key:");
    door.write_all(READY).unwrap();
    for _ in 0..10 {
        thread::sleep(Duration::from_millis(2));
        other.check("mn\r\n", "MN\r\n");
    }
    assert!(other.stats().number("curr_items") > 0, "the other client has waited for the deletion");
    drop(door);
    let _new = site.replace(old, "");
    deleter.expect("DELETED 300000\r\n");
}

#[test]
fn clients_that_keep_asking_for_a_reload_hold_no_upgrade_up() {
    let (site, is_done) = (&Site::new(), &AtomicBool::new(false));
    let mut server = site.start("");
    let _server = thread::scope(|scope| {
        let _finish = Finish(is_done);
        for mut client in [site.connect(), site.connect()] {
            scope.spawn(move || {
                while !is_done.load(Ordering::Relaxed) {
                    client.check("refresh_certs\r\n", "OK\r\n");
                }
            });
        }
        for _ in 0..5 {
            server = site.replace(server, "");
        }
        server
    });
}

#[test]
fn a_stop_during_the_move_saves_every_item() {
    let (site, flags) = (Site::new(), "-t 2 -e @/cache");
    let mut old = site.start(flags);
    fill(&mut site.connect(), 0..50_000, 100);
    let new = site.start(flags);
    // As under systemd, both get the signal.
    old.signal(Signal::SIGTERM);
    assert!(stop(new).contains("saved 50000 items"));
    assert!(old.wait().success());
}

#[test]
fn a_pause_of_the_old_process_makes_calls_wait_and_loses_nothing() {
    let site = Site::new();
    let mut old = site.start("-t 2");
    let mut client = site.connect();
    fill(&mut client, 0..50_000, 100);
    let _new = site.start("-t 3");
    old.signal(Signal::SIGSTOP);
    thread::scope(|scope| {
        let reader = scope.spawn(|| present(&mut client, 0..50_000, 100).len());
        thread::sleep(Duration::from_secs(1));
        old.signal(Signal::SIGCONT);
        assert_eq!(reader.join().unwrap(), 50_000);
    });
    assert!(old.wait().success());
}

#[test]
fn items_on_flash_move_if_the_new_server_has_other_files() {
    let site = Site::new();
    let old = site.start("-m 8 -t 2 -o ext_path=@/flash:64m");
    let mut client = site.connect();
    fill(&mut client, 0..800, 20_000);
    let kept = present(&mut client, 0..800, 20_000);
    assert!(client.stats().number("extstore_objects_used") > 100);
    let _new = site.replace(old, "-m 64 -t 3 -o ext_path=@/other:64m");
    assert_eq!(present(&mut client, 0..800, 20_000), kept);
}

/// Calls wait behind a list of keys on its link, so no list may compact a whole store first.
#[test]
fn the_old_process_gives_its_free_memory_back_a_little_with_each_list() {
    let site = Site::new();
    let _old = site.start("-t 1");
    let mut client = site.connect();
    fill(&mut client, 0..4000, 10_000);
    assert_eq!(client.ask("delete_prefix key:"), "DELETED 4000");
    let mib_after_each = [(); 3].map(|()| {
        let line = client.ask("follow list 0 1 0 0");
        client.expect("\r\n");
        line.split(' ').nth(2).unwrap().parse::<usize>().unwrap() >> 20
    });
    assert!(matches!(mib_after_each, [30..50, _, 20..32]), "{mib_after_each:?}");
}
