//! Large sets that their owners read straight from the socket.

use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;

use crate::common::binary::Packet;
use crate::common::{Client, Server, command, eventually};
use crate::rig::{LARGE_BYTES, MIB, Rig, Transport, reset, value};

/// A socket takes a set of this length at once, even while the server is stopped.
const LEN: usize = 70_000;

fn set(key: &str, value: &[u8], ending: &str) -> Vec<u8> {
    [format!("set {key} 0 0 {}\r\n", value.len()).as_bytes(), value, ending.as_bytes()].concat()
}

/// A client that has sent large values before, so that its next is expected.
fn writer(rig: &Rig) -> Client {
    let mut client = rig.connect();
    (0..3).for_each(|_| client.set("first", value(0, LARGE_BYTES)));
    client
}

#[test]
fn values_of_each_protocol_arrive_whole_and_so_do_the_commands_behind_them() {
    for (shards, flags) in [(1, &[][..]), (2, &[]), (16, &[]), (16, &["--lend"])] {
        let mut rig = Rig::start(Transport::Plain, shards, &[flags, &["-m", "1024"]].concat());
        let (mut text, mut binary) = (rig.connect(), Client::connect(rig.addr()));
        let lens = [LEN, 5 * 16_376, 5 * 16_376 - 1, 100_000, 333_333, LARGE_BYTES, MIB];
        for (seed, len) in lens.into_iter().cycle().take(21).enumerate() {
            let key = format!("key{}", seed % 5);
            text.check(set(&key, value(seed, len), "\r\nmn\r\n"), "STORED\r\nMN\r\n");
            assert!(rig.observer.get(&key).unwrap() == value(seed, len));

            let line = format!("ms {key} {len} F7 q\r\n");
            let rest = format!("\r\nmg {key} f s\r\n");
            let request = [line.as_bytes(), value(seed + 1, len), rest.as_bytes()].concat();
            text.check(request, format!("HD f7 s{len}\r\n"));

            assert_eq!(binary.call(Packet::store(0x01, &key, value(seed + 2, len))).status, 0);
            assert!(rig.observer.get(&key).unwrap() == value(seed + 2, len));
        }
        assert!(rig.stat("direct_sets") > 0);
        assert_eq!(rig.stat("cmd_set"), 3 * 21);
        drop((text, binary));
        rig.wait_until_left_alone();
    }
}

#[test]
fn a_value_that_is_longer_than_declared_is_refused_and_the_old_one_stays() {
    let mut rig = Rig::start(Transport::Plain, 2, &[]);
    let mut client = writer(&rig);
    for key in (0..8).map(|id| format!("key{id}")) {
        client.set(&key, value(1, LEN));
        rig.freeze();
        client.send(set(&key, value(2, LEN), "xxmn\r\n"));
        rig.thaw();
        client.expect("CLIENT_ERROR bad data chunk\r\nMN\r\n");
        assert!(rig.observer.get(&key).unwrap() == value(1, LEN));
    }
}

#[test]
fn a_whole_value_is_stored_although_its_client_has_gone_and_half_a_value_is_not() {
    let mut rig = Rig::start(Transport::Plain, 2, &[]);
    let (mut whole, mut half, mut broken) = (writer(&rig), writer(&rig), writer(&rig));
    rig.observer.set("kept", "old");
    let before = rig.stat("direct_sets");
    rig.freeze();
    whole.send(set("whole", value(3, LEN), "\r\n"));
    half.send(&set("kept", value(4, 2 * LEN), "")[..LEN]);
    broken.send(&set("kept", value(5, 2 * LEN), "")[..LEN]);
    [&whole, &half].iter().for_each(|it| it.socket().shutdown(Shutdown::Write).unwrap());
    reset(broken);
    rig.thaw();
    whole.expect("STORED\r\n");
    rig.wait_until_left_alone();
    assert_eq!(rig.stat("direct_sets"), before + 1);
    assert!(rig.observer.get("whole").unwrap() == value(3, LEN));
    assert_eq!(rig.observer.get("kept").unwrap(), b"old");
}

#[test]
fn a_value_that_stops_halfway_does_not_stay_in_the_kernel() {
    let mut rig = Rig::start(Transport::Plain, 2, &[]);
    let (mut client, request) = (writer(&rig), set("slow", value(6, LARGE_BYTES), "\r\n"));
    let before = rig.stat("bytes_read");
    client.send(&request[..LARGE_BYTES / 2]);
    eventually("the first half is read", || {
        rig.stat("bytes_read") - before >= LARGE_BYTES as u64 / 2
    });
    client.check(&request[LARGE_BYTES / 2..], "STORED\r\n");
    assert!(rig.observer.get("slow").unwrap() == value(6, LARGE_BYTES));
}

#[test]
fn a_unix_socket_takes_values_that_are_larger_than_its_buffer() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("socket");
    let mut command = command();
    command.args(["-t", "2", "-s"]).arg(&path);
    let connect = || UnixStream::connect(&path).ok().map(|it| Client::over(OwnedFd::from(it)));
    let mut server = Server::spawn(command);
    server.wait_until_serving(connect);
    let mut client = connect().unwrap();
    for (seed, len) in [LEN, LARGE_BYTES].into_iter().cycle().take(12).enumerate() {
        client.set(&format!("key{seed}"), value(seed, len));
        assert!(client.get(&format!("key{seed}")).unwrap() == value(seed, len));
    }
}
