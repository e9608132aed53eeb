//! `utsuwa ping`.

use std::fs;
use std::os::unix::net::UnixStream;

use nix::sys::signal::Signal;

use crate::common::{Client, Port, Server};
use crate::{assert_refused, started, utsuwa};

#[track_caller]
fn assert_healthy(arguments: &[&str], variables: &[(&str, &str)]) {
    let output = utsuwa(&["ping"]).args(arguments).envs(variables.iter().copied()).output();
    let output = output.unwrap();
    assert!(
        output.status.success() && output.stderr.is_empty() && output.stdout.is_empty(),
        "{output:?}"
    );
}

#[test]
fn a_server_passes_whatever_protocol_or_login_it_demands() {
    let logins = tempfile::NamedTempFile::new().unwrap();
    fs::write(&logins, "ann:secret\n").unwrap();
    let logins = logins.path().to_str().unwrap();
    for flags in [&["-t16"][..], &["-Bascii"], &["-Bbinary"], &["-Y", logins]] {
        let server = Server::start(flags);
        assert_healthy(&[&server.addr().to_string()], &[]);
    }
}

#[test]
fn tls_takes_the_flags_of_the_other_tools() {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, identity.cert.pem() + &identity.signing_key.serialize_pem()).unwrap();
    let file = file.path().to_str().unwrap();
    let server = started(utsuwa(&["-Z", "-o", &format!("ssl_chain_cert={file}")]));
    let port = server.port().to_string();
    assert_healthy(&[&port, "--tls-ca", file], &[]);
    assert_refused(utsuwa(&["ping", &port]), 1, &["--tls-ca"]);
}

#[test]
fn a_server_at_its_connection_limit_passes_and_is_called_full() {
    let dir = tempfile::tempdir().unwrap();
    let [pem, logins, socket] =
        ["pem", "logins", "socket"].map(|name| dir.path().join(name).display().to_string());
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(&pem, identity.cert.pem() + &identity.signing_key.serialize_pem()).unwrap();
    fs::write(&logins, "ann:secret\n").unwrap();
    for (server_flags, ping_flags) in [
        (&["-t16"][..], &[][..]),
        (&["-Bbinary"], &[]),
        (&["-s", &socket], &[]),
        (&["-Y", &logins], &[]),
        (&["-Y", &logins], &["--user", "ann", "--password-file", &logins]),
        (&["-Z", "-o", &format!("ssl_chain_cert={pem}")], &["--tls-ca", &pem]),
    ] {
        let server = started(utsuwa(&[&["-c", "1"], server_flags].concat()));
        let (address, _only_client) = match server_flags[0] {
            "-s" => (socket.clone(), Client::over(UnixStream::connect(&socket).unwrap())),
            _ => (server.port().to_string(), server.connect()),
        };
        // The server's close races with the first request, so both orders should get a turn.
        for _ in 0..10 {
            let output = utsuwa(&["ping", &address]).args(ping_flags).output().unwrap();
            let is_full = String::from_utf8_lossy(&output.stdout).contains("is alive but full");
            assert!(output.status.success() && is_full, "{server_flags:?}: {output:?}");
        }
        assert_refused(
            utsuwa(&[&["top", "--once", &address], ping_flags].concat()),
            1,
            &["is full"],
        );
    }
}

#[test]
fn the_default_address_follows_the_servers_variables() {
    let server = started(utsuwa(&[]));
    assert_healthy(&[], &[("UTSUWA_PORT", &server.port().to_string())]);

    let dir = tempfile::tempdir().unwrap();
    let socket = dir.path().join("socket").display().to_string();
    let _server = started(utsuwa(&["-s", &socket]));
    assert_healthy(&[], &[("UTSUWA_UNIX_SOCKET", &socket)]);
}

#[test]
fn a_server_that_is_absent_or_hangs_fails() {
    let vacant = Port::reserve();
    assert_refused(utsuwa(&["ping", &vacant.addr().to_string()]), 1, &["cannot connect"]);

    let server = Server::start(&[]);
    server.signal(Signal::SIGSTOP);
    assert_refused(utsuwa(&["ping", &server.addr().to_string()]), 1, &["no reply within"]);
}

/// A server that loads has opened its listener, and does not accept yet.
#[test]
fn a_server_that_is_still_loading_is_not_taken_for_one_with_tls() {
    let loading = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let output = utsuwa(&["ping", &loading.local_addr().unwrap().to_string()]).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap().to_lowercase();
    assert_eq!(output.status.code(), Some(1));
    assert!(message.contains("loading its saved cache") && !message.contains("tls"), "{message}");
}
