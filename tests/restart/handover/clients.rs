//! What clients see of a handover that succeeds.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use super::Site;
use crate::common::binary::{self, Packet};
use crate::common::{Client, PATIENCE, Port};
use crate::rig::stop;
use crate::{fill, present, ttl, value};

/// A fetch from the old process that takes this long is a miss, as it can be on a starved machine.
const FETCH_LIMIT: Duration = Duration::from_millis(500);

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
        let asked = Instant::now();
        client.send(format!(
            "incr n{id} 1\r\nms {key} 6 q\r\n{round:06}\r\ndelete {gone} noreply\r\n\
             mg {key} v\r\nmg {gone} v\r\n"
        ));
        let count = client.line();
        let has_timed_out = count == "NOT_FOUND" && asked.elapsed() >= FETCH_LIMIT;
        client.expect(format!("VA 6\r\n{round:06}\r\nEN\r\n"));
        if has_timed_out {
            client.set(&format!("n{id}"), round.to_string());
        } else {
            assert_eq!(count, round.to_string());
        }
    }
}

#[test]
fn busy_clients_notice_nothing_whatever_the_flags_change_to() {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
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
    assert!(newer.strip_prefix("HD c").unwrap().parse::<u64>().unwrap() > cas.parse().unwrap());
}

#[test]
fn a_connection_goes_on_from_the_middle_of_a_request_or_a_reply() {
    for (before, after) in [("--io auto", "--io epoll -t 3"), ("--io epoll", "--io auto -t 1")] {
        let site = Site::new();
        let old = site.start(before);
        fill(&mut site.connect(), 0..1, 100_000);
        let hit = [&b"VALUE key:0 0 100000\r\n"[..], &value(0, 100_000), b"\r\nEND\r\n"].concat();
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
fn tls_connections_are_closed_and_so_are_plain_ones_where_tls_is_now_demanded() {
    let site = Site::new();
    let identity = rcgen::generate_simple_self_signed([]).unwrap();
    let both = identity.cert.pem() + &identity.signing_key.serialize_pem();
    fs::write(site.rig.beside("pem"), both).unwrap();
    let (old, tls) = (site.start(""), "-Z -o ssl_chain_cert=@/pem");
    let mut plain = site.connect();
    plain.set("k", "v");
    let old = site.replace(old, tls);
    plain.expect_closed();

    // A client that stalls in its handshake holds nobody up. The refusal of the second shows that
    // the first has been accepted.
    let [stalled, mut refused] = [(); 2].map(|()| TcpStream::connect(site.port.addr()).unwrap());
    refused.write_all(b"version\r\n").unwrap();
    let _ = refused.read_to_end(&mut Vec::new());
    let _new = site.replace(old, tls);
    stalled.set_read_timeout(Some(PATIENCE)).unwrap();
    (&stalled).read_to_end(&mut Vec::new()).unwrap();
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
