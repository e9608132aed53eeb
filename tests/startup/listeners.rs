//! Where the server listens.

use std::fs;
use std::net::{Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use nix::sys::signal::Signal;

use crate::common::binary::{NOOP, Packet};
use crate::common::{Client, Port, Server};
use crate::{STARTED, assert_refused, started, utsuwa};

/// The addresses that the server says it has, each checked to serve.
fn served_addresses(server: &Server) -> Vec<SocketAddr> {
    let log = server.stderr();
    let listed = log.split_once("listening on ").unwrap().1.split([';', '(']).next().unwrap();
    let addresses: Vec<_> = listed.split(',').map(|text| text.trim().parse().unwrap()).collect();
    for &address in &addresses {
        Client::connect(address).set("k", "v");
    }
    addresses
}

#[test]
fn the_default_is_loopback_in_each_family_that_the_host_has() {
    let server = started(utsuwa(&[]));
    let mut expected = vec![server.addr()];
    if TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok() {
        expected.push((Ipv6Addr::LOCALHOST, server.port()).into());
    }
    assert_eq!(served_addresses(&server), expected);
    assert!(server.stderr().contains("loopback only"));
}

#[test]
fn lists_and_repeats_add_up_and_name_each_address_once() {
    let other = Port::reserve();
    let server = started(utsuwa(&["-l", &format!("127.0.0.1,{}", other.addr()), "-l127.1"]));
    assert_eq!(served_addresses(&server), [server.addr(), other.addr()]);
}

#[test]
fn port_0_picks_a_port_and_reports_it() {
    let server = Server::spawn_on(Port::reserve(), utsuwa(&["-p0", "-l127.0.0.1"]));
    server.wait_for_log(STARTED);
    let address = served_addresses(&server)[0];
    let settings = Client::connect(address).stats_of("settings");
    assert_eq!(settings.number("tcpport"), u64::from(address.port()));
    assert_eq!(settings.text("inter"), address.to_string());
}

#[test]
fn a_server_that_was_killed_can_be_restarted_at_once() {
    let port = Port::reserve();
    for _ in 0..3 {
        let command = utsuwa(&["-l", &port.addr().to_string()]);
        let server = started(command);
        let mut client = Client::connect(port.addr());
        client.set("k", "v");
        drop(server);
    }
}

#[test]
fn a_unix_socket_replaces_tcp_and_an_abandoned_file_and_is_removed_at_the_end() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("a socket");
    drop(UnixListener::bind(&path).unwrap());
    let mut server = started(utsuwa(&["-s", path.to_str().unwrap(), "-a", "0660"]));
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o660);
    assert!(TcpStream::connect(server.addr()).is_err());

    assert_refused(utsuwa(&["-s", path.to_str().unwrap()]), 71, &["in use", "-s"]);
    let settings = Client::over(UnixStream::connect(&path).unwrap()).stats_of("settings");
    assert!(settings.text("domain_socket").ends_with("/a%20socket"));

    server.signal(Signal::SIGTERM);
    assert!(server.wait().success() && !path.exists());
}

#[test]
fn a_file_in_the_place_of_the_socket_is_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    assert_refused(utsuwa(&["-s", file.path().to_str().unwrap()]), 71, &["no socket", "-s"]);
    assert!(file.path().is_file());
}

#[test]
fn a_listeners_protocol_overrides_the_servers_and_a_tag_changes_nothing() {
    let [text, any, tagged] = [(); 3].map(|()| Port::reserve());
    let [text, any, tagged] = [&text, &any, &tagged].map(Port::addr);
    let listeners = format!("proto[ascii]:{text},proto[negotiating]:tag_a_:{any},tag[b]:{tagged}");
    let _server = started(utsuwa(&["-B", "binary", "-t16", "-l", &listeners]));
    let answers = |address, request: &[u8], reply: &[u8]| {
        let mut client = Client::connect(address);
        client.send(request);
        client.finish().starts_with(reply)
    };
    let noop = Packet::new(NOOP).encode();
    for (address, speaks) in [(text, [true, false]), (any, [true, true]), (tagged, [false, true])] {
        assert_eq!([answers(address, b"mn\r\n", b"MN"), answers(address, &noop, b"\x81")], speaks);
    }
}
