//! The `ssl_` options, already checked against each other.

use std::fmt;
use std::path::PathBuf;

use super::ciphers::CipherList;
use crate::runtime::ClientCertificates;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TlsSettings {
    pub chain_file: PathBuf,
    pub key_file: PathBuf,
    /// Present unless every listener ignores client certificates.
    pub authorities_file: Option<PathBuf>,
    pub client_certificates: ClientCertificates,
    pub min_version: TlsVersion,
    pub ciphers: CipherList,
    pub session_cache: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsVersion {
    #[default]
    V1_2,
    V1_3,
}

impl fmt::Display for TlsVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::V1_2 => "tlsv1.2",
            Self::V1_3 => "tlsv1.3",
        })
    }
}
