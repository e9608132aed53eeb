//! TLS on one connection: records in and plain bytes out, and the other way round.

use std::io::{BufRead, Write};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use rustls::{
    CertificateError, Error, InvalidMessage, PeerMisbehaved, ServerConfig, ServerConnection,
};

use crate::shard::Buffer;

/// Output is encrypted this much at a time, which bounds the records that a connection holds.
const SLICE_BYTES: usize = 32 << 10;

static HANDSHAKE_ERRORS: AtomicU64 = AtomicU64::new(0);
static PROTOCOL_ERRORS: AtomicU64 = AtomicU64::new(0);

/// How many connections have failed in their handshake, and how many after it, as rows of `stats`.
pub fn failure_rows() -> [(&'static str, u64); 2] {
    [("ssl_handshake_errors", &HANDSHAKE_ERRORS), ("ssl_proto_errors", &PROTOCOL_ERRORS)]
        .map(|(name, count)| (name, count.load(Ordering::Relaxed)))
}

pub struct Session {
    connection: ServerConnection,
    peer: Option<SocketAddr>,
    /// rustls repeats an error for all further input, but it is reported once.
    failed: bool,
    /// The shard's output, until the last record of it has been sent.
    pub output: Option<Buffer>,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>, peer: Option<SocketAddr>) -> Option<Box<Self>> {
        let connection = ServerConnection::new(config).ok()?;
        Some(Box::new(Self { connection, peer, failed: false, output: None }))
    }

    /// Passes the plain bytes in `records` to `each`. Returns false once the session has ended.
    pub fn decrypt(&mut self, mut records: &[u8], mut each: impl FnMut(&[u8])) -> bool {
        while !records.is_empty() {
            if !matches!(self.connection.read_tls(&mut records), Ok(1..)) {
                return false;
            }
            let state = self.connection.process_new_packets();
            let mut reader = self.connection.reader();
            while let Ok(plain @ [_, ..]) = reader.fill_buf() {
                each(plain);
                let len = plain.len();
                reader.consume(len);
            }
            let state = state.inspect_err(|error| self.report(error));
            if !state.is_ok_and(|state| !state.peer_has_closed()) {
                return false;
            }
        }
        true
    }

    /// Appends the records that are due, with the next slice of the output. Returns the length of
    /// that slice, or `None` if the session can no longer encrypt.
    pub fn encrypt(&mut self, records: &mut Vec<u8>) -> Option<usize> {
        let mut taken = Some(0);
        if let Some(output) = &mut self.output {
            let slice = &output.pending()[..output.pending().len().min(SLICE_BYTES)];
            taken = self.connection.writer().write(slice).ok().filter(|&len| len > 0);
            output.advance(taken.unwrap_or(0));
        }
        while self.connection.wants_write() && self.connection.write_tls(records).is_ok() {}
        taken
    }

    /// Appends the records that are due, with all of `plain`, which is at most one slice long.
    pub fn encrypt_all(&mut self, plain: &[u8], records: &mut Vec<u8>) {
        // This fails only after an error that has ended the session, and that has been reported.
        let _ = self.connection.writer().write_all(plain);
        self.encrypt(records);
    }

    /// The last records: an alert that is due, or the notice of an orderly close.
    pub fn farewell(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        self.connection.send_close_notify();
        self.encrypt(&mut records);
        records
    }

    fn report(&mut self, error: &Error) {
        if std::mem::replace(&mut self.failed, true) {
            return;
        }
        let peer = self.peer.map(tracing::field::display);
        if self.connection.is_handshaking() {
            HANDSHAKE_ERRORS.fetch_add(1, Ordering::Relaxed);
            match diagnose(error) {
                Some(diagnosis) => tracing::warn!(peer, "TLS handshake failed: {diagnosis}"),
                None => tracing::warn!(peer, "TLS handshake failed: {error}"),
            }
        } else {
            PROTOCOL_ERRORS.fetch_add(1, Ordering::Relaxed);
            tracing::warn!(peer, "TLS connection failed: {error}");
        }
    }
}

/// The cause and the cure of common failures, for which rustls's own message is unclear.
fn diagnose(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::InvalidMessage(InvalidMessage::InvalidContentType) => {
            "the client does not speak TLS: turn it on there, or add a listener with -l notls:ADDR"
        }
        Error::NoCertificatesPresented => {
            "the client showed no certificate: give it one that ssl_ca_cert has signed"
        }
        Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
            "the client's certificate is from an unknown or expired authority: add that to \
             ssl_ca_cert, or renew it there"
        }
        Error::PeerMisbehaved(PeerMisbehaved::ServerNameMustContainOneHostName) => {
            "the client's server name (SNI) is no host name, as when it has a port like \
             cache:11211: set the client's TLS server name to the host alone"
        }
        Error::InvalidCertificate(CertificateError::Other(other)) => {
            match other.0.downcast_ref()? {
                webpki::Error::UnsupportedCertVersion => {
                    "the client's certificate is X.509 v1: issue it again with an extension, such \
                     as extendedKeyUsage=clientAuth, which makes it v3"
                }
                webpki::Error::CaUsedAsEndEntity => {
                    "the client's certificate is an authority's: issue it one of its own, with \
                     basicConstraints=CA:FALSE"
                }
                _ => return None,
            }
        }
        _ => return None,
    })
}
