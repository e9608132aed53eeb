//! TLS connections stay open, carried by the process that accepted them.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use nix::sys::signal::Signal;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::{READY, Site};
use crate::common::{Client, PATIENCE, Server};
use crate::rig::stop;
use crate::{fill, value};

const TLS: &str = "-Z -o ssl_chain_cert=@/pem";

/// Gives the site a certificate, and returns a client's settings that trust it.
fn certify(site: &Site) -> Arc<ClientConfig> {
    let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    let both = identity.cert.pem() + &identity.signing_key.serialize_pem();
    fs::write(site.rig.beside("pem"), both).unwrap();
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    builder.unwrap().with_root_certificates(roots).with_no_client_auth().into()
}

/// The handshake waits for the first request.
fn connect(site: &Site, config: &Arc<ClientConfig>) -> Client {
    let tls = ClientConnection::new(config.clone(), "localhost".try_into().unwrap()).unwrap();
    Client::layered(TcpStream::connect(site.port.addr()).unwrap(), |it| StreamOwned::new(tls, it))
}

/// Returns once the `old` server has given up its items, and only carries connections.
fn replace_carrier(site: &Site, old: &Server, flags: &str) -> Server {
    let new = site.start(flags);
    old.wait_for_log("handed all items over");
    new
}

#[test]
fn tls_connections_keep_their_login_and_their_place_through_several_upgrades() {
    for io in ["--io auto", "--io epoll"] {
        let (site, flags) = (Site::new(), format!("{TLS} -Y @/users {io}"));
        let config = certify(&site);
        fs::write(site.rig.beside("users"), "ann:a\nbob:b\n").unwrap();
        let mut first = site.start(&flags);
        let mut unshaken = connect(&site, &config);
        let [mut ann, mut bob, mut stalled] = ["ann a", "bob b", "ann a"].map(|login| {
            let mut client = connect(&site, &config);
            client.set("login", login);
            client
        });
        fill(&mut ann, 0..1, 30_000);
        ann.set("session", "in");
        ann.send("delete sess");
        stalled.send("mg key:0 v\r\n".repeat(1000));

        // A successor that gives up leaves them with the first server.
        site.knock().write_all(READY).unwrap();
        first.wait_for_log("did not take over");
        let second = replace_carrier(&site, &first, &format!("{flags} -t 16"));
        let third = site.replace(second, &format!("{flags} -t 1"));

        ann.check("ion noreply\r\nmg session\r\n", "EN\r\n");
        let hit = [&b"VA 30000\r\n"[..], &value(0, 30_000), b"\r\n"].concat();
        stalled.expect(hit.repeat(1000));
        unshaken.set("login", "ann a");
        fill(&mut unshaken, 1..2, 1_000_000);
        assert!(ann.get("key:1") == Some(value(1, 1_000_000)));
        assert_eq!(ann.stats_of("clients").text("1:host"), "127.0.0.1");

        fs::write(site.rig.beside("users"), "ann:a\n").unwrap();
        third.signal(Signal::SIGHUP);
        bob.expect_closed();
        drop((stalled, unshaken));
        assert!(first.is_running());
        ann.send("quit\r\n");
        ann.expect_closed();
        assert!(first.wait().success());
    }
}

#[test]
fn a_carrier_ends_with_its_server_even_if_a_client_takes_no_replies() {
    let site = Site::new();
    let (config, mut old) = (certify(&site), site.start(TLS));
    let [mut idle, mut stalled] = [(); 2].map(|()| connect(&site, &config));
    fill(&mut idle, 0..1, 30_000);
    stalled.send("mg key:0 v\r\n".repeat(1000));
    stop(replace_carrier(&site, &old, TLS));
    idle.expect_closed();
    assert!(old.wait().success());
}

#[test]
fn a_signal_stops_a_carrier_and_leaves_the_server_running() {
    let site = Site::new();
    let (config, mut old) = (certify(&site), site.start(TLS));
    let mut client = connect(&site, &config);
    client.set("k", "v");
    let _new = replace_carrier(&site, &old, TLS);
    old.signal(Signal::SIGTERM);
    assert!(old.wait().success());
    assert_eq!(connect(&site, &config).get("k"), Some(b"v".into()));
}

#[test]
fn a_connection_closes_if_its_listener_now_asks_more_of_it() {
    let site = Site::new();
    let (config, old) = (certify(&site), site.start(""));
    let mut plain = site.connect();
    plain.set("k", "v");
    let old = site.replace(old, TLS);
    plain.expect_closed();

    let mut uncertified = connect(&site, &config);
    uncertified.check("mn\r\n", "MN\r\n");
    let _new = site.replace(old, &format!("{TLS},ssl_verify_mode=2,ssl_ca_cert=@/pem"));
    uncertified.socket().set_read_timeout(Some(PATIENCE)).unwrap();
    uncertified.socket().read_to_end(&mut Vec::new()).unwrap();
}
