//! The server's certificate chain and private key. No message quotes a file.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SigningKey};
use x509_cert::certificate::{CertificateInner, Raw};
use x509_cert::der::{self, DateTime, Decode, Encode};

use crate::service::error::Error;
use crate::service::secret::read_secret;
use crate::service::settings::TlsSettings;

pub struct Identity {
    /// A copy for each core, since an RSA key takes a lock of its own to sign.
    pub keys: Vec<Arc<CertifiedKey>>,
    pub expires: DateTime,
}

impl Identity {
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
        let chain = certificates("ssl_chain_cert", &settings.chain_file)?;
        let key = private_key(&settings.key_file)?;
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
fn inspect(certificate: &[u8]) -> der::Result<(Vec<u8>, DateTime)> {
    let certificate = CertificateInner::<Raw>::from_der(certificate)?;
    let fields = certificate.tbs_certificate();
    Ok((fields.subject_public_key_info().to_der()?, fields.validity().not_after.to_date_time()))
}

/// At least one certificate.
pub fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Error> {
    let certificates = CertificateDer::pem_slice_iter(&read_secret(option, path)?).collect();
    Result::ok(certificates).filter(|found: &Vec<_>| !found.is_empty()).ok_or_else(|| {
        let cause = format!("{option} {} holds no whole certificate", path.display());
        Error::new(cause, "give a PEM file, with BEGIN CERTIFICATE and END CERTIFICATE lines")
    })
}

fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let contents = read_secret("ssl_key", path)?;
    PrivateKeyDer::from_pem_slice(&contents).or_else(|_| contents.try_into()).map_err(|_| {
        let cause = format!("{} holds no private key", path.display());
        Error::new(cause, "give -o ssl_key a PEM or DER file without a passphrase")
    })
}
