//! A server as the copy meets it: each error names it.

use std::fmt::Display;
use std::io::{self, ErrorKind};
use std::time::Duration;

use super::side::Side;
use crate::client::connector::Connection;
use crate::client::{Access, Address, Connector, Error, Stats};

/// The longest wait for a connection, a read or a write. A follower bears as long a silence.
pub const TIMEOUT: Duration = Duration::from_secs(5);

/// One of the servers on the command line.
pub struct Endpoint {
    side: Side,
    connector: Connector,
}

impl Endpoint {
    pub fn new(side: Side, address: &Address, access: &Access) -> Result<Self, Error> {
        let connector =
            Connector::new(address.clone(), access).map_err(|error| side.error(error))?;
        Ok(Self { side, connector: connector.with_timeout(TIMEOUT) })
    }

    pub fn address(&self) -> &Address {
        self.connector.address()
    }

    pub fn connect(&self) -> Result<Server, Error> {
        let client = self.connector.connect().map_err(|error| self.side.error(error))?;
        Ok(Server::new(self.address(), client))
    }
}

pub struct Server {
    name: String,
    client: Connection,
}

impl Server {
    pub fn new(name: impl Display, client: Connection) -> Self {
        Self { name: name.to_string(), client }
    }

    /// Runs a command whose reply is rows of `stats`, or `OK`.
    pub fn ask(&mut self, command: &str) -> Result<Stats, Error> {
        self.client.ask(command).map_err(|error| self.broken(&error))
    }

    /// One row of `stats` or `stats settings` that the copy cannot do without.
    pub fn number(&self, stats: &Stats, name: &str) -> Result<u64, Error> {
        let number = stats.get(name).and_then(|text| text.parse().ok());
        number.ok_or_else(|| self.error(format_args!("has no {name} in its stats")))
    }

    /// Commands that [`Self::send`] will send.
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.client.output()
    }

    pub fn send(&mut self) -> Result<(), Error> {
        self.client.send().map_err(|error| self.broken(&error))
    }

    pub fn has_input(&self) -> bool {
        self.client.has_input()
    }

    /// Reads a line into `line`, and returns it without its end.
    pub fn read_line<'l>(&mut self, line: &'l mut Vec<u8>) -> Result<&'l [u8], Error> {
        self.client.read_raw_line(line).map_err(|error| self.broken(&error))?;
        Ok(line.trim_ascii_end())
    }

    /// Appends the next `len` bytes to `bytes`.
    pub fn read_bytes(&mut self, len: u64, bytes: &mut Vec<u8>) -> Result<(), Error> {
        self.client.read_bytes(len, bytes).map_err(|error| self.broken(&error))
    }

    pub fn unexpected(&self, line: &[u8], wanted: &str) -> Error {
        self.error(format_args!("sent \"{}\" in place of {wanted}", quote(line)))
    }

    pub fn refused(&self, key: &[u8], line: &[u8]) -> Error {
        self.error(format_args!("said \"{}\" to the key {}", quote(line), quote(key)))
    }

    pub fn error(&self, what: impl Display) -> Error {
        Error(format!("{} {what}", self.name))
    }

    fn broken(&self, error: &io::Error) -> Error {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => self.error("stopped answering"),
            ErrorKind::UnexpectedEof => self.error("closed the connection"),
            ErrorKind::Unsupported => self.error(format_args!("said \"{error}\"")),
            _ => self.error(format_args!("was cut off ({error})")),
        }
    }
}

/// The start of a server's line, safe for a terminal.
pub fn quote(line: &[u8]) -> String {
    line[..line.len().min(80)].escape_ascii().to_string()
}

/// The numbers of a line such as `ITEMS 120`, if it has that word and exactly `N` of them.
pub fn numbers<const N: usize>(word: &str, line: &[u8]) -> Option<[u64; N]> {
    let rest = str::from_utf8(line).ok()?.strip_prefix(word)?.strip_prefix(' ')?;
    let numbers: Option<Vec<_>> = rest.split(' ').map(|word| word.parse().ok()).collect();
    numbers?.try_into().ok()
}
