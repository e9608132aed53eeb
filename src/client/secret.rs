//! Reads files of passwords, certificates and keys, for the tools and for the server. No message
//! quotes a file.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use x509_cert::der::asn1::ObjectIdentifier;
use x509_cert::der::{self, Decode, Reader, SliceReader, TagMode, TagNumber};

use super::Error;

const FILE_LIMIT_BYTES: u64 = 4 << 20;

/// The extended key usages of RFC 5280 for which an authority may be trusted.
pub const SIGNS_SERVERS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.1");
pub const SIGNS_CLIENTS: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.3.6.1.5.5.7.3.2");
const ANY_PURPOSE: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.29.37.0");

/// The contents of a file, without the byte order mark that Windows editors write.
pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let mut contents = Vec::new();
    let read = File::open(path)
        .and_then(|file| file.take(FILE_LIMIT_BYTES + 1).read_to_end(&mut contents));
    read.map_err(|error| unusable(path, error, "check the path, and that this user may read it"))?;
    if contents.len() as u64 > FILE_LIMIT_BYTES {
        return Err(unusable(path, "it is over 4 MiB", "check that it is the right file"));
    }
    Ok(contents.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&contents).to_vec())
}

pub fn private_key(path: &Path) -> Result<PrivateKeyDer<'static>, Error> {
    let contents = read(path)?;
    PrivateKeyDer::from_pem_slice(&contents).or_else(|_| contents.try_into()).map_err(|_| {
        unusable(path, "it holds no private key", "give a PEM or DER key without a passphrase")
    })
}

/// At least one certificate. With a `purpose` they are authorities, and any that the file says not
/// to trust for it are left out.
pub fn certificates(
    path: &Path,
    purpose: Option<ObjectIdentifier>,
) -> Result<Vec<CertificateDer<'static>>, Error> {
    // OpenSSL's own kind of block is a certificate, and after it what that is trusted for.
    let text = String::from_utf8_lossy(&read(path)?).replace("TRUSTED CERTIFICATE", "CERTIFICATE");
    let broken = || {
        let cure = "give a PEM file, with BEGIN CERTIFICATE and END CERTIFICATE lines";
        unusable(path, "it holds no whole certificate", cure)
    };
    let blocks = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    let blocks = blocks.ok().filter(|blocks| !blocks.is_empty()).ok_or_else(broken)?;
    let certificates = Vec::from_iter(blocks.iter().filter_map(|block| {
        let mut reader = SliceReader::new(block).ok()?;
        let certificate = reader.tlv_bytes().ok()?.to_vec();
        let trusted =
            |purpose| reader.is_finished() || is_trusted(&mut reader, purpose) == Ok(true);
        purpose.is_none_or(trusted).then(|| certificate.into())
    }));
    match (certificates.is_empty(), purpose) {
        (false, _) => Ok(certificates),
        (true, None) => Err(broken()),
        (true, Some(_)) => Err(unusable(
            path,
            "it trusts none of its certificates for this use",
            "see `openssl x509 -addtrust`",
        )),
    }
}

/// Reads OpenSSL's trust settings, which may list the purposes to allow and those to reject.
fn is_trusted(reader: &mut SliceReader<'_>, purpose: ObjectIdentifier) -> der::Result<bool> {
    let covers = |list: Vec<_>| list.contains(&purpose) || list.contains(&ANY_PURPOSE);
    reader.sequence(|fields| {
        let allowed = Option::decode(fields)?;
        let rejected = fields.context_specific(TagNumber(0), TagMode::Implicit)?;
        fields.drain(fields.remaining_len())?;
        Ok(allowed.is_none_or(covers) && !rejected.is_some_and(covers))
    })
}

pub(super) fn unusable(path: &Path, cause: impl Display, cure: impl Display) -> Error {
    Error(format!("cannot use {} ({cause}): {cure}", path.display()))
}
