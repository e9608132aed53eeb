//! Checks client certificates against the authorities of `ssl_ca_cert`.
//!
//! rustls does the checking, but would trust an authority after its own certificate has expired.
//! OpenSSL does not, so each check uses only the authorities that are still valid.

use std::path::Path;
use std::sync::Arc;

use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, TrustAnchor, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{
    CertificateError, DigitallySignedStruct, DistinguishedName, RootCertStore, SignatureScheme,
    crypto,
};

use super::identity::inspect;
use super::provider::PROVIDER;
use crate::client::secret;
use crate::service::error::Error;

#[derive(Clone, Debug)]
pub struct Authorities {
    /// Each with the Unix time at which it expires.
    anchors: Vec<(TrustAnchor<'static>, u64)>,
    names: Vec<DistinguishedName>,
    is_mandatory: bool,
}

impl Authorities {
    /// Reads a verifier that requires a certificate.
    pub fn read(path: &Path) -> Result<Self, Error> {
        let certificates = secret::certificates(path, Some(secret::SIGNS_CLIENTS));
        let certificates = certificates.map_err(|error| Error::new("ssl_ca_cert", error))?;
        let anchors = Vec::from_iter(certificates.iter().filter_map(|certificate| {
            let expires =
                inspect(certificate).map_or(u64::MAX, |(_, at)| at.unix_duration().as_secs());
            Some((webpki::anchor_from_trusted_cert(certificate).ok()?.to_owned(), expires))
        }));
        if anchors.is_empty() {
            let cause = format!("ssl_ca_cert {} holds no usable certificate", path.display());
            return Err(Error::new(cause, "give that of the authority that signs clients"));
        }
        let names = anchors.iter().map(|(it, _)| DistinguishedName::in_sequence(&it.subject));
        Ok(Self { names: names.collect(), anchors, is_mandatory: true })
    }

    /// A verifier that also admits clients that show no certificate.
    pub fn optional(&self) -> Self {
        Self { is_mandatory: false, ..self.clone() }
    }
}

impl ClientCertVerifier for Authorities {
    fn verify_client_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<ClientCertVerified, rustls::Error> {
        let valid = self.anchors.iter().filter(|(_, expires)| now.as_secs() <= *expires);
        let roots = Arc::new(RootCertStore::from_iter(valid.map(|(anchor, _)| anchor.clone())));
        let verifier = WebPkiClientVerifier::builder_with_provider(roots, PROVIDER.clone()).build();
        let verifier = verifier.map_err(|_| CertificateError::UnknownIssuer)?;
        verifier.verify_client_cert(certificate, intermediates, now)
    }

    fn client_auth_mandatory(&self) -> bool {
        self.is_mandatory
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &self.names
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls12_signature(message, certificate, signed, algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        let algorithms = &PROVIDER.signature_verification_algorithms;
        crypto::verify_tls13_signature(message, certificate, signed, algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        PROVIDER.signature_verification_algorithms.supported_schemes()
    }
}
