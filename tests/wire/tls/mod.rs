//! TLS: traffic, client certificates, protocol versions, and reloading certificates.

mod certificates;
mod ciphers;
mod resumption;

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use nix::sys::signal::Signal;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::crypto::aws_lc_rs;
use rustls::version::{TLS12, TLS13};
use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned, SupportedProtocolVersion,
};
use tempfile::TempDir;

use crate::common::binary::{GET, Packet};
use crate::common::{Client, PATIENCE, Port, Server, eventually};
use crate::table::{SHARD_COUNTS, converse};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    fn new(name: &str) -> Self {
        Self::with(name, CertificateParams::default())
    }

    fn with(name: &str, mut params: CertificateParams) -> Self {
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        Self(CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap())
    }

    fn issue(&self) -> (rcgen::Certificate, KeyPair) {
        let key = KeyPair::generate().unwrap();
        let params = CertificateParams::new(["localhost".into()]).unwrap();
        (params.signed_by(&key, &self.0).unwrap(), key)
    }

    /// A client that trusts only this authority, and shows a certificate from `sponsor`.
    fn client(
        &self,
        version: &'static SupportedProtocolVersion,
        sponsor: Option<&Self>,
    ) -> ClientConfig {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_protocol_versions(&[version])
            .unwrap()
            .with_root_certificates(roots);
        match sponsor.map(Self::issue) {
            Some((cert, key)) => {
                let key = key.serialize_der().try_into().unwrap();
                builder.with_client_auth_cert(vec![cert.der().clone()], key).unwrap()
            }
            None => builder.with_no_client_auth(),
        }
    }

    fn install(&self, dir: &TempDir) {
        let (cert, key) = self.issue();
        fs::write(dir.path().join("cert.pem"), cert.pem()).unwrap();
        fs::write(dir.path().join("key.pem"), key.serialize_pem()).unwrap();
        fs::write(dir.path().join("ca.pem"), self.0.pem()).unwrap();
    }
}

struct Secured {
    server: Server,
    authority: Authority,
    dir: TempDir,
}

impl Secured {
    /// `DIR` in a flag is the directory with the certificates.
    fn start(shards: usize, flags: &[&str]) -> Self {
        let (authority, dir) = (Authority::new("first"), tempfile::tempdir().unwrap());
        authority.install(&dir);
        fs::write(dir.path().join("users"), "alice:secret\n").unwrap();
        let flags =
            [&["-Z", "-o", "ssl_chain_cert=DIR/cert.pem,ssl_key=DIR/key.pem"], flags].concat();
        let flags: Vec<_> =
            flags.iter().map(|f| f.replace("DIR", dir.path().to_str().unwrap())).collect();
        let server =
            Server::with_shards(shards, &flags.iter().map(String::as_str).collect::<Vec<_>>());
        Self { server, authority, dir }
    }

    fn connect_with(&self, config: ClientConfig) -> Client {
        connect(self.server.addr(), config)
    }

    fn connect(&self) -> Client {
        self.connect_with(self.authority.client(&TLS13, None))
    }

    fn serves(&self, config: ClientConfig) -> bool {
        serves(self.server.addr(), config)
    }

    fn is_certified_by(&self, authority: &Authority) -> bool {
        self.serves(authority.client(&TLS13, None))
    }
}

fn stream(
    address: SocketAddr,
    config: Arc<ClientConfig>,
) -> StreamOwned<ClientConnection, TcpStream> {
    let tls = ClientConnection::new(config, "localhost".try_into().unwrap()).unwrap();
    let socket = TcpStream::connect(address).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    StreamOwned::new(tls, socket)
}

fn connect(address: SocketAddr, config: ClientConfig) -> Client {
    let (tls, socket) = stream(address, config.into()).into_parts();
    Client::layered(socket, |socket| StreamOwned::new(tls, socket))
}

fn serves(address: SocketAddr, config: ClientConfig) -> bool {
    let mut client = connect(address, config);
    client.try_send("mn\r\n").is_ok() && client.try_expect(b"MN\r\n").is_ok()
}

#[test]
fn small_and_large_values_travel_in_both_protocols() {
    let mut large = vec![0; 1 << 20];
    fastrand::Rng::with_seed(1).fill(&mut large);
    for shards in SHARD_COUNTS {
        let secured = Secured::start(shards, &[]);
        let mut text = secured.connect();
        let mut binary = secured.connect_with(secured.authority.client(&TLS12, None));
        for len in [0, 100, 16_383, 16_384, 16_385, large.len()] {
            let key = format!("k{len}");
            text.set(&key, &large[..len]);
            assert!(text.get(&key).unwrap() == large[..len]);
            assert!(binary.call(Packet::new(GET).key(key)).value == large[..len]);
        }
    }
}

#[test]
fn a_deep_pipeline_of_large_replies_arrives_whole_before_quit_closes() {
    let secured = Secured::start(2, &[]);
    let mut client = secured.connect();
    let value = "0123456789".repeat(100_000);
    client.set("k", &value);
    client.send("mg k v\r\n".repeat(12) + "quit\r\n");
    assert!(client.rest() == format!("VA 1000000\r\n{value}\r\n").repeat(12).as_bytes());
}

#[test]
fn a_request_may_come_in_records_of_one_byte() {
    let secured = Secured::start(2, &[]);
    let mut client = secured.connect();
    b"set k 0 0 1\r\na\r\nget k\r\n".iter().for_each(|byte| client.send([*byte]));
    client.expect("STORED\r\nVALUE k 0 1\r\na\r\nEND\r\n");
}

#[test]
fn plain_text_on_a_tls_port_runs_nothing() {
    let secured = Secured::start(2, &[]);
    let mut plain = secured.server.connect();
    plain.send("set k 0 0 1\r\na\r\n");
    assert!(!plain.rest().starts_with(b"STORED"));
    assert_eq!(secured.connect().get("k"), None);
}

#[test]
fn a_notls_listener_serves_the_same_items_in_the_clear() {
    let port = Port::reserve();
    let secured = Secured::start(2, &["-l", &format!("notls:{}", port.addr())]);
    secured.connect().set("k", "a");
    assert_eq!(Client::connect(port.addr()).get("k").unwrap(), b"a");
}

#[test]
fn the_minimum_version_turns_older_clients_away() {
    let secured = Secured::start(1, &["-o", "ssl_min_version=3"]);
    assert!(secured.serves(secured.authority.client(&TLS13, None)));
    assert!(!secured.serves(secured.authority.client(&TLS12, None)));
}

#[test]
fn the_verify_mode_decides_which_clients_are_served() {
    let stranger = Authority::new("stranger");
    for (mode, without_certificate, with_strangers) in
        [(0, true, true), (1, true, false), (2, false, false)]
    {
        let secured =
            Secured::start(2, &["-o", &format!("ssl_ca_cert=DIR/ca.pem,ssl_verify_mode={mode}")]);
        for version in [&TLS12, &TLS13] {
            let serves = |sponsor| secured.serves(secured.authority.client(version, sponsor));
            assert_eq!(
                [serves(Some(&secured.authority)), serves(None), serves(Some(&stranger))],
                [true, without_certificate, with_strangers],
                "mode {mode}, {version:?}"
            );
        }
    }
}

#[test]
fn a_listeners_prefix_overrides_the_verify_mode() {
    for mode in [0, 2] {
        let [mutual, basic] = [(); 2].map(|()| Port::reserve());
        let listeners = format!("mtls:{},btls:{}", mutual.addr(), basic.addr());
        let options = format!("ssl_ca_cert=DIR/ca.pem,ssl_verify_mode={mode}");
        let Secured { server, authority, dir: _dir } =
            Secured::start(2, &["-l", &listeners, "-o", &options]);
        let served = |sponsor| {
            [mutual.addr(), basic.addr(), server.addr()]
                .map(|address| serves(address, authority.client(&TLS13, sponsor)))
        };
        assert_eq!(served(Some(&authority)), [true; 3]);
        assert_eq!(served(None), [false, true, mode == 0]);
    }
}

#[test]
fn openstacks_optional_client_certificates_need_no_authority() {
    let secured = Secured::start(2, &["-o", "ssl_verify_mode=1"]);
    assert!(secured.is_certified_by(&secured.authority));
    secured.server.wait_for_log("asking for no client certificates");
}

#[test]
fn tls_does_not_stand_in_for_a_login() {
    let secured = Secured::start(2, &["-Y", "DIR/users"]);
    converse(
        &mut secured.connect(),
        &[
            ("get k|", "CLIENT_ERROR unauthenticated|"),
            ("set auth 0 0 12|alice secret|get k|", "STORED|END|"),
        ],
    );
}

#[test]
fn refresh_certs_and_sighup_change_the_certificate_for_new_connections_only() {
    let secured = Secured::start(8, &[]);
    let mut session = secured.connect();
    session.set("k", "a");

    let second = Authority::new("second");
    second.install(&secured.dir);
    assert_eq!(session.ask("refresh_certs"), "OK");
    assert!((0..8).all(|_| secured.is_certified_by(&second)));
    assert!(!secured.is_certified_by(&secured.authority));

    let third = Authority::new("third");
    third.install(&secured.dir);
    secured.server.signal(Signal::SIGHUP);
    eventually("the third certificate is served", || secured.is_certified_by(&third));
    assert_eq!(session.get("k").unwrap(), b"a");
}

#[test]
fn a_bad_file_leaves_the_old_certificate_in_force() {
    let secured = Secured::start(2, &[]);
    let mut session = secured.connect();
    let other_key = KeyPair::generate().unwrap().serialize_pem();
    for (file, content) in
        [("key.pem", &*other_key), ("key.pem", ""), ("cert.pem", "not a certificate")]
    {
        Authority::new("second").install(&secured.dir);
        fs::write(secured.dir.path().join(file), content).unwrap();
        let reply = session.ask("refresh_certs");
        assert!(reply.contains("ERROR"), "{file}: {reply}");

        let logged = secured.server.stderr().len();
        secured.server.signal(Signal::SIGHUP);
        eventually("the failure is logged", || secured.server.stderr().len() > logged);
        assert!(secured.is_certified_by(&secured.authority));
    }
    assert!(!secured.server.stderr().contains(other_key.lines().nth(1).unwrap()));
}

#[test]
fn a_bad_certificate_does_not_keep_a_removed_password_valid() {
    let secured = Secured::start(2, &["-Y", "DIR/users"]);
    let (mut session, login) = (secured.connect(), "set auth 0 0 12\r\nalice secret");
    assert_eq!(session.ask(login), "STORED");
    fs::write(secured.dir.path().join("cert.pem"), "not a certificate").unwrap();
    fs::write(secured.dir.path().join("users"), "bob:other").unwrap();
    secured.server.signal(Signal::SIGHUP);
    session.expect_closed();
    assert_eq!(secured.connect().ask(login), "CLIENT_ERROR authentication failure");
    secured.server.wait_for_log("error: keeping the old certificates");
}

#[test]
fn failures_are_counted_and_logged_with_the_clients_address() {
    let secured = Secured::start(2, &[]);
    let mut plain = secured.server.connect();
    let peer = plain.socket().local_addr().unwrap().as_socket().unwrap();
    plain.send("version\r\n");
    plain.rest();
    secured.server.wait_for_log(&format!("with -l notls:ADDR peer={peer}"));

    let mut broken = secured.connect();
    broken.set("k", "a");
    broken.socket().send(b"not a record").unwrap();
    secured.server.wait_for_log("TLS connection failed");

    let stats = secured.connect().stats();
    assert_eq!((stats.number("ssl_handshake_errors"), stats.number("ssl_proto_errors")), (1, 1));
    // rcgen's certificates last until the year 4096.
    assert_eq!(stats.number("ssl_cert_expiry_time"), 67_090_118_400);
}

#[test]
fn the_certificates_age_starts_again_at_a_reload() {
    let secured = Secured::start(2, &[]);
    let mut client = secured.connect();
    let age = |client: &mut Client| client.stats().number("time_since_server_cert_refresh");
    eventually("the certificate ages", || age(&mut client) >= 1);
    let asked = std::time::Instant::now();
    assert_eq!(client.ask("refresh_certs"), "OK");
    assert!(age(&mut client) <= asked.elapsed().as_secs());
}
