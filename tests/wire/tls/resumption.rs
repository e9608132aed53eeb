//! Which sessions resume, and where.

use std::io::{Read, Write};
use std::net::SocketAddr;
use std::sync::Arc;

use rustls::client::{Resumption, Tls12Resumption};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, HandshakeKind};

use super::{Secured, stream};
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
