//! TLS on one connection: records in and plain bytes out, and the other way round.

use std::io::{BufRead, Write};
use std::sync::Arc;

use rustls::{ServerConfig, ServerConnection};

use crate::shard::Buffer;

/// Output is encrypted this much at a time, which bounds the records that a connection holds.
const SLICE_BYTES: usize = 32 << 10;

pub struct Session {
    connection: ServerConnection,
    /// The shard's output, until the last record of it has been sent.
    pub output: Option<Buffer>,
}

impl Session {
    pub fn new(config: Arc<ServerConfig>) -> Option<Box<Self>> {
        ServerConnection::new(config)
            .ok()
            .map(|connection| Box::new(Self { connection, output: None }))
    }

    /// Shows `each` what `records` hold, and returns whether more may follow.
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
            let state = state.inspect_err(|error| tracing::debug!("TLS failed: {error}"));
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

    /// The last records: an alert that is due, or the notice of an orderly close.
    pub fn farewell(&mut self) -> Vec<u8> {
        let mut records = Vec::new();
        self.connection.send_close_notify();
        self.encrypt(&mut records);
        records
    }
}
