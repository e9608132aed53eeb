//! Reads certificates and keys into rustls configurations.

mod identity;
mod provider;
mod resumption;

use std::path::Path;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, StoresServerSessions, WebPkiClientVerifier};
use rustls::sign::SingleCertAndKey;
use rustls::{RootCertStore, ServerConfig, version};
use x509_cert::der::DateTime;

use self::identity::{Identity, certificates};
use self::provider::PROVIDER;
use self::resumption::{SessionCache, Ticketer};
use super::error::Error;
use super::settings::{TlsSettings, TlsVersion};
use crate::op::ShardId;
use crate::runtime::ClientCertificates;

/// What one reading of the files gave.
pub struct Certificates {
    /// For each rule that a listener may have, each core's configuration.
    configs: Vec<(ClientCertificates, Vec<Arc<ServerConfig>>)>,
    expires: DateTime,
    loaded: Instant,
}

impl Certificates {
    pub fn load(settings: &TlsSettings, cores: usize) -> Result<Self, Error> {
        let identity = Identity::read(settings, cores, &PROVIDER)?;
        let mut verifiers =
            vec![(ClientCertificates::Ignored, WebPkiClientVerifier::no_client_auth())];
        if let Some(path) = &settings.authorities_file {
            verifiers.extend(client_verifiers(path)?);
        }
        let configs = verifiers
            .into_iter()
            .map(|(rule, verifier)| Ok((rule, configure(settings, &identity, &verifier)?)))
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

type Verifier = Arc<dyn ClientCertVerifier>;

/// Each call makes a ticket key and a cache of its own. Resuming skips the verifier, so a session
/// from a listener that asks for no certificate must mean nothing to one that does.
fn configure(
    settings: &TlsSettings,
    identity: &Identity,
    verifier: &Verifier,
) -> Result<Vec<Arc<ServerConfig>>, Error> {
    let versions: &[_] = match settings.min_version {
        TlsVersion::V1_2 => &[&version::TLS13, &version::TLS12],
        TlsVersion::V1_3 => &[&version::TLS13],
    };
    let builder = ServerConfig::builder_with_provider(PROVIDER.clone())
        .with_protocol_versions(versions)
        .expect("the provider has suites for both versions")
        .with_client_cert_verifier(verifier.clone());
    let ticketer = Arc::new(Ticketer::new().map_err(|_| {
        Error::new("cannot make a key for TLS tickets", "let the process call getrandom")
    })?);
    let sessions: Arc<dyn StoresServerSessions> = match settings.session_cache {
        true => Arc::new(SessionCache::new()),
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

fn client_verifiers(path: &Path) -> Result<[(ClientCertificates, Verifier); 2], Error> {
    let mut authorities = RootCertStore::empty();
    authorities.add_parsable_certificates(certificates("ssl_ca_cert", path)?);
    let builder = WebPkiClientVerifier::builder_with_provider(authorities.into(), PROVIDER.clone());
    let unusable = |error| {
        let cause = format!("cannot use ssl_ca_cert {} ({error})", path.display());
        Error::new(cause, "give the certificate of the authority that signs clients")
    };
    let optional = builder.clone().allow_unauthenticated().build().map_err(unusable)?;
    let required = builder.build().map_err(unusable)?;
    Ok([(ClientCertificates::Optional, optional), (ClientCertificates::Required, required)])
}
