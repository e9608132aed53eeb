//! A connection to FROM or TO, whose errors name the server.

use std::fmt::{Arguments, Display};
use std::io::{self, ErrorKind, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::client::connector::ToolClient;
use crate::client::{Connector, Error, Stats};

/// The longest wait for a reply. It is longer than a follower waits for a silent source, so the
/// tool is never the first to give up.
const PATIENCE: Duration = Duration::from_secs(60);

/// The first memcached whose meta commands have today's syntax. Older ones would run the values of
/// `ms` as commands.
const OLDEST_VERSION: [u32; 3] = [1, 6, 10];

pub struct Remote {
    pub name: String,
    pub connection: ToolClient,
}

impl Remote {
    pub fn connect(connector: &Connector) -> Result<Self, Error> {
        let remote =
            Self { name: connector.address().to_string(), connection: connector.connect()? };
        remote.connection.stream().set_timeout(PATIENCE).map_err(|error| remote.broken(&error))?;
        Ok(remote)
    }

    /// Gives `stats` with `stats utsuwa`, and `stats settings`. Refuses a server that is too old.
    pub fn inspect(&mut self) -> Result<(Stats, Stats), Error> {
        let stats = self.stats()?;
        match stats.get("version") {
            Some(version) if is_too_old(version) => Err(self.error(format_args!(
                "is memcached {version}, which is too old: upgrade it to 1.6.10 or later first"
            ))),
            _ => Ok((stats, self.ask("stats settings")?)),
        }
    }

    /// `stats` together with `stats utsuwa`.
    pub fn stats(&mut self) -> Result<Stats, Error> {
        self.connection.all_stats().map_err(|error| self.broken(&error))
    }

    /// Runs a command whose reply is rows of `stats`, or `OK`.
    pub fn ask(&mut self, command: &str) -> Result<Stats, Error> {
        self.connection.ask(command).map_err(|error| self.broken(&error))
    }

    /// Adds a meta command to the pipeline. Each of `flags` has a space before it.
    pub fn queue(&mut self, verb: &str, key: &[u8], flags: Arguments<'_>) {
        let output = self.connection.output();
        // Other control bytes may stand in a line, and base64 would make a long key too long.
        let _ = if key.iter().any(|byte| b" \r\n\0".contains(byte)) {
            write!(output, "{verb} {}{flags} b\r\n", BASE64_STANDARD.encode(key))
        } else {
            output.extend(verb.bytes().chain([b' ']));
            output.extend(key);
            write!(output, "{flags}\r\n")
        };
    }

    /// Sends what is queued, and reads the next line of the replies, without its end.
    pub fn line(&mut self) -> Result<Vec<u8>, Error> {
        let mut line = Vec::new();
        let read = self.connection.send().and_then(|()| self.connection.read_raw_line(&mut line));
        read.map_err(|error| self.broken(&error))?;
        line.truncate(line.trim_ascii_end().len());
        Ok(line)
    }

    /// Reads a value, and passes over the line end behind it.
    pub fn value(&mut self, len: usize) -> Result<Vec<u8>, Error> {
        let mut value = Vec::new();
        let read = self.connection.read_bytes(len as u64 + 2, &mut value);
        read.map_err(|error| self.broken(&error))?;
        if value.split_off(len) == b"\r\n" {
            Ok(value)
        } else {
            Err(self.error("sent a broken value"))
        }
    }

    pub fn refused(&self, key: &[u8], line: &[u8]) -> Error {
        self.error(format_args!("said \"{}\" to the key {}", quote(line), quote(key)))
    }

    pub fn error(&self, what: impl Display) -> Error {
        Error(format!("{} {what}", self.name))
    }

    pub fn broken(&self, error: &io::Error) -> Error {
        match error.kind() {
            ErrorKind::WouldBlock | ErrorKind::TimedOut => self.error("stopped answering"),
            ErrorKind::UnexpectedEof => self.error("closed the connection"),
            ErrorKind::Unsupported if crate::client::is_denial(error) => {
                self.error("denies this to the user: log in as an admin")
            }
            ErrorKind::Unsupported => self.error(format_args!("said \"{error}\"")),
            _ => self.error(format_args!("was cut off ({error})")),
        }
    }
}

/// The start of a server's line, safe for a terminal.
pub fn quote(line: &[u8]) -> String {
    line[..line.len().min(80)].escape_ascii().to_string()
}

/// The number behind `name` among the words of a line, as in `c123` or `size=80`.
pub fn field<T: std::str::FromStr>(line: &[u8], name: &str) -> Option<T> {
    let text = line.split(|&byte| byte == b' ').find_map(|word| word.strip_prefix(name.as_bytes()));
    str::from_utf8(text?).ok()?.parse().ok()
}

/// A version that is not three numbers counts as new enough.
fn is_too_old(version: &str) -> bool {
    let parts = version.split(|letter: char| !letter.is_ascii_digit()).take(3);
    let numbers: Vec<u32> = parts.map_while(|part| part.parse().ok()).collect();
    numbers.len() == 3 && numbers[..] < OLDEST_VERSION[..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_their_numbers() {
        let versions = ["1.4.25 Ubuntu", "1.6.9", "1.6.10", "1.10.0-rc1", "UNKNOWN"];
        assert_eq!(versions.map(is_too_old), [true, true, false, false, false]);
    }
}
