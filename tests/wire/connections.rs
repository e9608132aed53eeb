//! How many connections are served, for how long, and over what.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use crate::common::binary::{GET, Packet};
use crate::common::{Client, Port, Server, command, eventually};
use crate::table::on_each_shard_count;

/// Whether a new connection is served, rather than refused.
fn is_served(client: &mut Client) -> bool {
    client.try_send("mn\r\n").is_ok() && client.try_expect(b"MN\r\n").is_ok()
}

/// Otherwise a run of these tests in another mode would only repeat the first.
#[test]
fn the_server_is_in_the_mode_that_this_run_asks_for() {
    let asks_for = |name, value| std::env::var(name).is_ok_and(|given| given == value);
    let settings = Server::with_shards(2, &[]).connect().stats_of("settings");
    assert!(settings.text("io_driver") == "epoll" || !asks_for("UTSUWA_IO", "epoll"));
    assert!(settings.text("lend") == "yes" || !asks_for("UTSUWA_LEND", "true"));
}

#[test]
fn the_connection_limit_holds_for_the_whole_server() {
    const LIMIT: usize = 50;
    on_each_shard_count(&["-c", &LIMIT.to_string()], |server| {
        let mut clients = Vec::new();
        // The server may take a moment to forget the connection that proved it had started.
        while clients.len() < LIMIT {
            eventually("a place is free", || {
                let mut client = server.connect();
                is_served(&mut client).then(|| clients.push(client)).is_some()
            });
        }
        let rejected = clients[0].stats().number("rejected_connections");
        for _ in 0..10 {
            assert_eq!(server.connect().rest(), b"ERROR Too many open connections\r\n");
        }
        assert!(clients.iter_mut().all(is_served));
        eventually("the refusals are counted", || {
            clients[0].stats().number("rejected_connections") == rejected + 10
        });
        assert_eq!(clients[0].stats().number("curr_connections"), LIMIT as u64);

        clients.pop();
        eventually("the freed place is given out", || is_served(&mut server.connect()));
    });
}

#[test]
fn an_idle_connection_is_closed_after_its_timeout_and_counted() {
    let server = Server::with_shards(2, &["-o", "idle_timeout=1"]);
    let start = Instant::now();
    let mut clients: Vec<_> = (0..4).map(|_| server.connect()).collect();
    clients[0].send("get half-a-li");
    for client in &mut clients {
        client.expect_closed();
        assert!(start.elapsed() >= Duration::from_secs(1));
    }
    assert!(server.connect().stats().number("idle_kicks") >= 4);
}

#[test]
fn each_command_starts_the_idle_timeout_afresh() {
    let server = Server::with_shards(2, &["-o", "idle_timeout=1"]);
    let mut last_sent = Instant::now();
    let mut client = server.connect();
    for _ in 0..6 {
        std::thread::sleep(Duration::from_millis(250));
        let sent = Instant::now();
        if !is_served(&mut client) {
            // Right only if this thread was itself held up for the whole timeout.
            assert!(last_sent.elapsed() >= Duration::from_secs(1));
            break;
        }
        last_sent = sent;
    }
}

#[test]
fn a_unix_socket_serves_both_protocols_with_the_given_mode() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("socket");
    let mut command = command();
    command.args(["-t", "2", "-a", "0660", "-s"]).arg(&path);
    let mut server = Server::spawn_on(Port::reserve(), command);
    let connect = || UnixStream::connect(&path).ok().map(Client::over);
    server.wait_until_serving(connect);

    assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o660);
    let (mut text, mut binary) = (connect().unwrap(), connect().unwrap());
    let value = vec![b'v'; 1 << 20];
    for key in ["a", "b", "c", "d"] {
        text.set(key, &value);
        assert!(binary.call(Packet::new(GET).key(key)).value == value);
    }
    assert_eq!(text.stats_of("settings").text("domain_socket"), path.to_str().unwrap());
    assert!(text.stats_of("conns").values().any(|addr| addr.starts_with("unix:")));
}
