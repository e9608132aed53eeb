//! The cryptography: aws-lc-rs, with TLS 1.2 connections that may live as long as on memcached.
//!
//! rustls allows an AES-GCM key 2^24 records. TLS 1.3 then changes keys, but TLS 1.2 cannot, and
//! would close a pooled connection under its client within an hour. Even a close between two
//! requests fails the second, so the limit is lifted, as OpenSSL has it. It is no limit on nonces,
//! which are 64-bit sequence numbers. It keeps the chance of telling ciphertext from noise under
//! 2^-60; that chance grows with the square of the bytes sent, to 2^-37 after a pebibyte.

use std::sync::{Arc, LazyLock};

use rustls::crypto::{CipherSuiteCommon, CryptoProvider, aws_lc_rs};
use rustls::{SupportedCipherSuite, Tls12CipherSuite};

pub static PROVIDER: LazyLock<Arc<CryptoProvider>> =
    LazyLock::new(|| Arc::new(with_tls12_record_limit(u64::MAX)));

/// Leaks a few hundred bytes, since rustls wants its suites static.
fn with_tls12_record_limit(confidentiality_limit: u64) -> CryptoProvider {
    let mut provider = aws_lc_rs::default_provider();
    for suite in &mut provider.cipher_suites {
        if let SupportedCipherSuite::Tls12(suite) = suite {
            let common = CipherSuiteCommon { confidentiality_limit, ..suite.common };
            *suite = Box::leak(Box::new(Tls12CipherSuite { common, ..**suite }));
        }
    }
    provider
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rustls::version::TLS12;
    use rustls::{ClientConfig, ClientConnection, Connection, RootCertStore, ServerConfig};

    use super::*;

    /// How many of `wanted` replies a TLS 1.2 client gets, one record each.
    fn replies_delivered(provider: Arc<CryptoProvider>, wanted: usize) -> usize {
        let identity = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
        let key = identity.signing_key.serialize_der().try_into().unwrap();
        let builder = ServerConfig::builder_with_provider(provider);
        let builder = builder.with_protocol_versions(&[&TLS12]).unwrap().with_no_client_auth();
        let config = builder.with_single_cert(vec![identity.cert.der().clone()], key).unwrap();
        let mut server = rustls::ServerConnection::new(config.into()).unwrap().into();
        let mut roots = RootCertStore::empty();
        roots.add(identity.cert.der().clone()).unwrap();
        let builder = ClientConfig::builder_with_provider(PROVIDER.clone());
        let builder = builder.with_protocol_versions(&[&TLS12]).unwrap();
        let config = builder.with_root_certificates(roots).with_no_client_auth();
        let name = "localhost".try_into().unwrap();
        let mut client = ClientConnection::new(config.into(), name).unwrap().into();

        let carry = |from: &mut Connection, to: &mut Connection| {
            let mut records = Vec::new();
            from.write_tls(&mut records).unwrap();
            to.read_tls(&mut &records[..]).unwrap();
            to.process_new_packets().unwrap().plaintext_bytes_to_read()
        };
        for _ in 0..2 {
            carry(&mut client, &mut server);
            carry(&mut server, &mut client);
        }
        assert!(format!("{:?}", server.negotiated_cipher_suite()).contains("GCM"));
        (0..wanted).for_each(|_| _ = server.writer().write(b"x"));
        let mut delivered = 0;
        while server.wants_write() {
            delivered = carry(&mut server, &mut client);
        }
        delivered
    }

    #[test]
    fn the_limit_that_would_cut_a_tls12_connection_is_lifted_from_every_suite() {
        // The first record is the handshake's.
        assert_eq!(replies_delivered(with_tls12_record_limit(20).into(), 50), 19);
        assert_eq!(replies_delivered(PROVIDER.clone(), 50), 50);
        for suite in &PROVIDER.cipher_suites {
            if let SupportedCipherSuite::Tls12(suite) = suite {
                assert_eq!(suite.common.confidentiality_limit, u64::MAX, "{suite:?}");
            }
        }
    }
}
