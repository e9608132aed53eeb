//! Reads certificates and keys into rustls configurations.

mod authorities;
mod ciphers;
mod identity;
mod provider;
mod resumption;
mod settings;

use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rustls::crypto::CryptoProvider;
use rustls::server::{NoClientAuth, NoServerSessionStorage, StoresServerSessions};
use rustls::sign::SingleCertAndKey;
use rustls::{ServerConfig, SupportedCipherSuite};
use x509_cert::der::DateTime;

use self::authorities::Authorities;
pub use self::ciphers::CipherList;
use self::identity::ServerIdentity;
use self::provider::PROVIDER;
use self::resumption::{SessionCache, Ticketer, Verifier};
pub use self::settings::{TlsSettings, TlsVersion};
use super::error::Error;
use crate::op::ShardId;
use crate::runtime::ClientCertificates;

/// The server's TLS configurations, from one reading of the files.
pub struct Certificates {
    /// For each rule that a listener may have, each core's configuration.
    configs: Vec<(ClientCertificates, Vec<Arc<ServerConfig>>)>,
    expires: DateTime,
    loaded: Instant,
}

impl Certificates {
    pub fn load(settings: &TlsSettings, cores: usize) -> Result<Self, Error> {
        let identity = ServerIdentity::read(settings, cores, &PROVIDER)?;
        let provider = choose_suites(settings, &identity)?;
        let mut verifiers: Vec<(_, Verifier)> =
            vec![(ClientCertificates::Ignored, Arc::new(NoClientAuth))];
        if let Some(path) = &settings.authorities_file {
            let authorities = Authorities::read(path)?;
            verifiers.push((ClientCertificates::Optional, Arc::new(authorities.optional())));
            verifiers.push((ClientCertificates::Required, Arc::new(authorities)));
        }
        let configs = verifiers
            .into_iter()
            .map(|(rule, verifier)| {
                Ok((rule, configure(settings, &provider, &identity, verifier)?))
            })
            .collect::<Result<_, Error>>()?;
        Ok(Self { configs, expires: identity.expires, loaded: Instant::now() })
    }

    pub fn config(&self, rule: ClientCertificates, core: ShardId) -> Option<Arc<ServerConfig>> {
        let (_, by_core) = self.configs.iter().find(|(known, _)| *known == rule)?;
        by_core.get(core.index()).cloned()
    }

    pub fn expiry_warning(&self) -> Option<String> {
        (self.expires.to_system_time() < SystemTime::now()).then(|| {
            format!(
                "the certificate expired at {}, so clients that check it will refuse it: renew \
                 ssl_chain_cert, and reload",
                self.expires
            )
        })
    }

    pub fn stats_rows(&self) -> [(&'static str, u64); 2] {
        [
            ("time_since_server_cert_refresh", self.loaded.elapsed().as_secs()),
            ("ssl_cert_expiry_time", self.expires.unix_duration().as_secs()),
        ]
    }
}

/// A provider with the suites that `ssl_ciphers`, `ssl_min_version` and the key allow.
fn choose_suites(
    settings: &TlsSettings,
    identity: &ServerIdentity,
) -> Result<Arc<CryptoProvider>, Error> {
    let is_tls13 = |suite: &SupportedCipherSuite| suite.tls13().is_some();
    let (ciphers, speaks_tls12) = (settings.ciphers, settings.min_version == TlsVersion::V1_2);
    let mut provider = CryptoProvider::clone(&PROVIDER);
    let suites = &mut provider.cipher_suites;
    suites.retain(|suite| {
        ciphers.allows(suite.suite())
            && suite.usable_for_signature_algorithm(identity.keys[0].key.algorithm())
            && (speaks_tls12 || is_tls13(suite))
    });
    let loses_tls12 = speaks_tls12 && suites.iter().all(is_tls13) && !ciphers.names_tls13();
    if suites.is_empty() || loses_tls12 {
        return Err(Error::new(
            "ssl_ciphers leaves no suite that utsuwa has and that fits the certificate's key",
            "allow ECDHE+AESGCM or ECDHE+CHACHA20, or serve only TLS 1.3 with ssl_min_version=3",
        ));
    }
    Ok(provider.into())
}

/// Each core's configuration for one rule. A rule has a ticket key and a session cache of its own,
/// so a session resumes only under the rule that it began with.
fn configure(
    settings: &TlsSettings,
    provider: &Arc<CryptoProvider>,
    identity: &ServerIdentity,
    verifier: Verifier,
) -> Result<Vec<Arc<ServerConfig>>, Error> {
    let builder = ServerConfig::builder_with_provider(provider.clone())
        .with_safe_default_protocol_versions()
        .expect("the provider has a suite")
        .with_client_cert_verifier(verifier.clone());
    let ticketer = Arc::new(Ticketer::new(verifier.clone()).map_err(|_| {
        Error::new("cannot make a key for TLS tickets", "let the process call getrandom")
    })?);
    let sessions: Arc<dyn StoresServerSessions> = match settings.session_cache {
        true => Arc::new(SessionCache::new(verifier)),
        false => Arc::new(NoServerSessionStorage {}),
    };
    let configs = identity.keys.iter().map(|key| {
        let resolver = Arc::new(SingleCertAndKey::from(key.clone()));
        let mut config = builder.clone().with_cert_resolver(resolver);
        config.ticketer = ticketer.clone();
        config.session_storage = sessions.clone();
        Arc::new(config)
    });
    Ok(configs.collect())
}
