//! The server's certificate chain and private key.

use std::fmt::Display;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::sign::{CertifiedKey, SigningKey};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::{self, DateTime, Decode, Encode};

use super::settings::TlsSettings;
use crate::client::secret;
use crate::service::error::Error;

pub struct ServerIdentity {
    /// A copy for each core, since an RSA key takes a lock of its own to sign.
    pub keys: Vec<Arc<CertifiedKey>>,
    pub expires: DateTime,
}

impl ServerIdentity {
    pub fn read(
        settings: &TlsSettings,
        cores: usize,
        provider: &CryptoProvider,
    ) -> Result<Self, Error> {
        let unusable = |cause: &dyn Display| {
            let (chain, key) = (settings.chain_file.display(), settings.key_file.display());
            Error::new(
                format!("cannot use the certificate {chain} with the key {key} ({cause})"),
                "the chain must begin with that key's certificate, and the key be ECDSA (P-256, \
                 P-384 or P-521), Ed25519 or RSA of 2048 to 8192 bits",
            )
        };
        let chain = secret::certificates(&settings.chain_file, None);
        let chain = chain.map_err(|error| Error::new("ssl_chain_cert", error))?;
        let key = secret::private_key(&settings.key_file);
        let key = key.map_err(|error| Error::new("ssl_key", error))?;
        // rustls would compare the keys itself, but cannot read a certificate of X.509 v1.
        let (public_key, expires) = inspect(&chain[0]).map_err(|error| unusable(&error))?;
        let is_certified = |key: &dyn SigningKey| key.public_key().as_deref() == Some(&public_key);
        let copy = |_| match provider.key_provider.load_private_key(key.clone_key()) {
            Ok(key) if is_certified(&*key) => Ok(Arc::new(CertifiedKey::new(chain.clone(), key))),
            Ok(_) => Err(unusable(&"they do not match")),
            Err(error) => Err(unusable(&error)),
        };
        Ok(Self { keys: (0..cores).map(copy).collect::<Result<_, _>>()?, expires })
    }
}

/// A certificate's public key, and the end of its validity.
pub fn inspect(certificate: &[u8]) -> der::Result<(Vec<u8>, DateTime)> {
    let certificate = CertificateInner::<Raw>::from_der(certificate)?;
    let fields = certificate.tbs_certificate();
    Ok((fields.subject_public_key_info().to_der()?, fields.validity().not_after.to_date_time()))
}
