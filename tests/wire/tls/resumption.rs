//! Which sessions resume, and where.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use rcgen::{CertificateParams, KeyPair};
use rustls::client::{Resumption, Tls12Resumption};
use rustls::crypto::aws_lc_rs;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind};

use super::{Authority, Secured, stream};
use crate::common::Port;

/// Whether the session was resumed, if the client was served. The connection stays open, so that
/// the next goes to another core.
fn visit(address: SocketAddr, config: &Arc<ClientConfig>) -> Option<(bool, impl Sized + use<>)> {
    let mut stream = stream(address, config.clone());
    stream.write_all(b"mn\r\n").and_then(|()| stream.read_exact(&mut [0; 4])).ok()?;
    Some((stream.conn.handshake_kind() == Some(HandshakeKind::Resumed), stream))
}

fn resumptions(secured: &Secured, config: ClientConfig) -> [bool; 16] {
    let config = Arc::new(config);
    [(); 16].map(|()| visit(secured.server.addr(), &config).unwrap()).map(|(resumed, _)| resumed)
}

fn all_but_the_first() -> [bool; 16] {
    std::array::from_fn(|index| index > 0)
}

#[test]
fn sessions_resume_by_ticket_on_every_core_by_default() {
    let secured = Secured::start(16, &[]);
    for version in [&TLS12, &TLS13] {
        let config = secured.authority.client(version, None);
        assert_eq!(resumptions(&secured, config), all_but_the_first(), "{version:?}");
    }
}

#[test]
fn sessions_resume_by_id_only_with_the_session_cache() {
    for (flags, expected) in
        [(&[][..], [false; 16]), (&["-o", "ssl_session_cache"], all_but_the_first())]
    {
        let secured = Secured::start(16, flags);
        let mut config = secured.authority.client(&TLS12, None);
        config.resumption = Resumption::default().tls12_resumption(Tls12Resumption::SessionIdOnly);
        assert_eq!(resumptions(&secured, config), expected);
    }
}

#[test]
fn a_session_without_a_certificate_does_not_resume_where_one_is_required() {
    let mutual = Port::reserve();
    let listener = format!("mtls:{}", mutual.addr());
    let secured =
        Secured::start(2, &["-l", &listener, "-o", "ssl_ca_cert=DIR/ca.pem,ssl_session_cache"]);
    for version in [&TLS12, &TLS13] {
        let config = Arc::new(secured.authority.client(version, None));
        let resumed = [(); 2].map(|()| visit(secured.server.addr(), &config).unwrap().0);
        assert_eq!(resumed, [false, true]);
        assert!(visit(mutual.addr(), &config).is_none(), "{version:?}");
    }
}

#[test]
fn a_reload_ends_resumption_since_it_may_have_withdrawn_an_authority() {
    let secured = Secured::start(2, &[]);
    let config = Arc::new(secured.authority.client(&TLS13, None));
    let resumes = || visit(secured.server.addr(), &config).unwrap().0;
    assert_eq!([resumes(), resumes()], [false, true]);
    assert_eq!(secured.connect().ask("refresh_certs"), "OK");
    assert_eq!([resumes(), resumes()], [false, true]);
}

#[test]
fn a_session_resumes_only_until_its_certificate_or_its_authority_expires() {
    let options = "ssl_ca_cert=DIR/ca.pem,ssl_session_cache,ssl_verify_mode=1";
    let mutual = Port::reserve();
    let secured = Secured::start(2, &["-o", options, "-l", &format!("mtls:{}", mutual.addr())]);
    let end = SystemTime::now() + Duration::from_secs(5);
    let (lasting, mut brief) = (CertificateParams::default(), CertificateParams::default());
    brief.not_after = end.into();
    let brief_authority = Authority::with("brief", brief.clone());
    let authorities = secured.authority.0.pem() + &brief_authority.0.pem();
    fs::write(secured.dir.path().join("ca.pem"), authorities).unwrap();
    assert_eq!(secured.connect().ask("refresh_certs"), "OK");

    let mut clients = Vec::new();
    for (address, params, authority, lasts) in [
        (mutual.addr(), &brief, &secured.authority, false),
        (secured.server.addr(), &brief, &secured.authority, false),
        (mutual.addr(), &lasting, &brief_authority, false),
        (mutual.addr(), &lasting, &secured.authority, true),
    ] {
        let key = KeyPair::generate().unwrap();
        let chain = vec![params.signed_by(&key, &authority.0).unwrap().into()];
        let (key, provider) =
            (key.serialize_der().try_into().unwrap(), aws_lc_rs::default_provider());
        let certified = CertifiedKey::from_der(chain, key, &provider).unwrap();
        let resolver = Arc::new(SingleCertAndKey::from(certified));
        let (by_ticket, by_id) =
            (Tls12Resumption::SessionIdOrTickets, Tls12Resumption::SessionIdOnly);
        for (version, way) in [(&TLS13, by_ticket), (&TLS12, by_ticket), (&TLS12, by_id)] {
            let mut config = secured.authority.client(version, None);
            config.client_auth_cert_resolver = resolver.clone();
            config.resumption = Resumption::default().tls12_resumption(way);
            let config = Arc::new(config);
            let resumed = [(); 2].map(|()| visit(address, &config).unwrap().0);
            assert_eq!(resumed, [false, true], "{version:?} {way:?}");
            clients.push((address, config, lasts));
        }
    }
    std::thread::sleep(end.duration_since(SystemTime::now()).unwrap() + Duration::from_secs(1));
    for (index, (address, config, lasts)) in clients.iter().enumerate() {
        let resumed = visit(*address, config).map(|(resumed, _)| resumed);
        assert_eq!(resumed, lasts.then_some(true), "client {index}");
    }
}
