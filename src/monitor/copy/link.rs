//! A connection for pipelined commands, whose errors name its server.

use std::fmt::Display;
use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};

use crate::monitor::connector::{Connection, Stream};
use crate::monitor::{Address, Error};

/// Room for a listing's line with the longest key, all of it percent-encoded.
const MAX_LINE_BYTES: u64 = 4 << 10;
const BUFFER_BYTES: usize = 64 << 10;

pub struct Link {
    address: Address,
    stream: BufReader<Box<dyn Stream>>,
    /// Commands that have yet to be sent.
    pub output: Vec<u8>,
}

impl Link {
    pub fn new(address: &Address, connection: Connection) -> Self {
        let stream = BufReader::with_capacity(BUFFER_BYTES, connection.into_stream());
        Self { address: address.clone(), stream, output: Vec::new() }
    }

    pub fn send(&mut self) -> Result<(), Error> {
        let stream = self.stream.get_mut();
        let sent = stream.write_all(&self.output).and_then(|()| stream.flush());
        self.output.clear();
        sent.map_err(|error| self.broken(&error))
    }

    pub fn send_if_full(&mut self) -> Result<(), Error> {
        if self.output.len() < BUFFER_BYTES { Ok(()) } else { self.send() }
    }

    /// Reads a line into `line`, and returns it without its end.
    pub fn read_line<'l>(&mut self, line: &'l mut Vec<u8>) -> Result<&'l [u8], Error> {
        line.clear();
        match self.stream.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', line) {
            Ok(_) if line.ends_with(b"\n") => Ok(line.trim_ascii_end()),
            Ok(bytes) if bytes as u64 == MAX_LINE_BYTES => Err(self.unexpected(line, "a line")),
            Ok(_) => Err(self.broken(&ErrorKind::UnexpectedEof.into())),
            Err(error) => Err(self.broken(&error)),
        }
    }

    /// Reads a value of `len` bytes into `value`, with the end of its line.
    pub fn read_value(&mut self, len: u32, value: &mut Vec<u8>) -> Result<(), Error> {
        let wanted = u64::from(len) + 2;
        value.clear();
        match self.stream.by_ref().take(wanted).read_to_end(value) {
            Ok(bytes) if (bytes as u64) < wanted => {
                Err(self.broken(&ErrorKind::UnexpectedEof.into()))
            }
            Ok(_) if value.ends_with(b"\r\n") => Ok(()),
            Ok(_) => Err(self.error("sent a value that is longer than it said")),
            Err(error) => Err(self.broken(&error)),
        }
    }

    pub fn unexpected(&self, line: &[u8], wanted: &str) -> Error {
        self.error(format_args!("sent \"{}\" in place of {wanted}", quote(line)))
    }

    pub fn error(&self, what: impl Display) -> Error {
        Error(format!("{} {what}", self.address))
    }

    fn broken(&self, error: &io::Error) -> Error {
        let cure = "run the copy again, which keeps what has arrived";
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => {
                self.error(format_args!("stopped answering: {cure}"))
            }
            ErrorKind::UnexpectedEof => self.error(format_args!("closed the connection: {cure}")),
            _ => self.error(format_args!("was cut off ({error}): {cure}")),
        }
    }
}

/// The start of a server's line, safe for a terminal.
pub fn quote(line: &[u8]) -> String {
    line[..line.len().min(80)].escape_ascii().to_string()
}
