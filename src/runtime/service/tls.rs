//! Reads certificates and keys into a rustls configuration. No message quotes a file.

use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{RootCertStore, ServerConfig, version};

use super::access::read_secret;
use super::{ClientCertificates, Error, TlsSettings, TlsVersion};

pub fn load(settings: &TlsSettings) -> Result<ServerConfig, Error> {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but is small and quick to build"
    )]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let versions: &[_] = match settings.min_version {
        TlsVersion::V1_2 => &[&version::TLS13, &version::TLS12],
        TlsVersion::V1_3 => &[&version::TLS13],
    };
    let chain = certificates("ssl_chain_cert", &settings.chain_file)?;
    let key = private_key(&settings.key_file)?;
    let verifier = client_verifier(settings, provider.clone())?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(versions)
        .and_then(|builder| {
            builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)
        })
        .map_err(|error| {
            let (chain, key) = (settings.chain_file.display(), settings.key_file.display());
            Error::new(
                format!("cannot use the certificate {chain} with the key {key} ({error})"),
                "the chain must begin with that key's X.509 v3 certificate, and the key be ECDSA, \
                 Ed25519 or RSA of 2048 bits or more",
            )
        })?;
    // The session cache is a lock that all cores share, so it is there only on request.
    if !settings.resumption {
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
    }
    Ok(config)
}

fn client_verifier(
    settings: &TlsSettings,
    provider: Arc<CryptoProvider>,
) -> Result<Arc<dyn ClientCertVerifier>, Error> {
    let Some(path) = &settings.authorities_file else {
        return Ok(WebPkiClientVerifier::no_client_auth());
    };
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(certificates("ssl_ca_cert", path)?);
    let mut builder = WebPkiClientVerifier::builder_with_provider(authorities.into(), provider);
    if settings.client_certificates == ClientCertificates::Optional {
        builder = builder.allow_unauthenticated();
    }
    builder.build().map_err(|error| {
        let cause = format!("cannot use ssl_ca_cert {} ({error})", path.display());
        Error::new(cause, "give the certificate of the authority that signs clients")
    })
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = CertificateDer::pem_slice_iter(&read_secret(option, path)?).collect();
    Result::ok(certificates).filter(|found: &Vec<_>| !found.is_empty()).ok_or_else(|| {
        let cause = format!("{option} {} holds no whole certificate", path.display());
        Error::new(cause, "give a PEM file, with BEGIN CERTIFICATE and END CERTIFICATE lines")
    })
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    PrivateKeyDer::from_pem_slice(&read_secret("ssl_key", path)?).map_err(|_| {
        let cause = format!("{} holds no private key", path.display());
        Error::new(cause, "give -o ssl_key a PEM file without a passphrase")
    })
}
