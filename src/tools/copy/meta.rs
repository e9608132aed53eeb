//! Reading and deleting a source's items with the meta commands that memcached has too.

use std::fmt::Arguments;
use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::server::Server;
use crate::client::Error;

/// No reply is read until all commands are sent, so a pipeline must fit the smallest buffers that
/// sockets have.
pub const MOST_KEYS: usize = 1000;
pub const MOST_KEY_BYTES: usize = 24 << 10;

/// Other control bytes may stand in a line, and base64 would make a long key too long.
pub fn needs_base64(key: &[u8]) -> bool {
    key.iter().any(|byte| b" \r\n\0".contains(byte))
}

pub fn write_command(verb: &str, key: &[u8], flags: Arguments<'_>, out: &mut Vec<u8>) {
    let _ = if needs_base64(key) {
        write!(out, "{verb} {}{flags} b\r\n", BASE64_STANDARD.encode(key))
    } else {
        out.extend(verb.bytes().chain([b' ']));
        out.extend(key);
        write!(out, "{flags}\r\n")
    };
}

/// The line before a value.
#[derive(Clone, Copy, Default)]
pub struct Found {
    pub len: u32,
    pub flags: u32,
    /// `None` is forever.
    pub ttl_secs: Option<u32>,
    pub cas: u64,
    pub was_fetched: bool,
    pub is_stale: bool,
    pub is_leased: bool,
    won_lease: bool,
}

impl Found {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(line.strip_prefix(b"VA ")?).ok()?.split_ascii_whitespace();
        let mut found = Self { len: words.next()?.parse().ok()?, ..Self::default() };
        for word in words {
            match word.split_at_checked(1)? {
                ("f", flags) => found.flags = flags.parse().ok()?,
                ("t", "-1") => {}
                // An item that expires as it is read can show a TTL that has wrapped around.
                ("t", secs) => {
                    found.ttl_secs = Some(secs.parse::<i32>().map_or(0, |secs| secs.max(0) as u32))
                }
                ("c", cas) => found.cas = cas.parse().ok()?,
                ("h", hit) => found.was_fetched = hit == "1",
                ("X", _) => found.is_stale = true,
                ("Z", _) => found.is_leased = true,
                ("W", _) => found.won_lease = true,
                _ => {}
            }
        }
        Some(found)
    }
}

pub enum Answer {
    /// Its value is [`Reader::value`].
    Found(Found),
    Missing,
    Refused(Error),
}

/// A pipeline is [`Self::ask`], then [`Self::answer`] for each key in turn, then [`Self::finish`].
pub struct Reader {
    server: Server,
    line: Vec<u8>,
    value: Vec<u8>,
    /// How many leases the output hands back.
    leases: usize,
}

impl Reader {
    pub fn new(server: Server) -> Self {
        Self { server, line: Vec::new(), value: Vec::new(), leases: 0 }
    }

    pub fn ask(&mut self, keys: &[&[u8]]) -> Result<(), Error> {
        // With `u`, the read does not count as a use.
        self.send_all("mg", keys, " v f t c h u")
    }

    pub fn answer(&mut self, key: &[u8]) -> Result<Answer, Error> {
        let line = self.server.read_line(&mut self.line)?;
        let Some(found) = Found::parse(line) else {
            return match first_word(line) {
                b"EN" => Ok(Answer::Missing),
                b"CLIENT_ERROR" | b"SERVER_ERROR" => {
                    Ok(Answer::Refused(self.server.refused(key, line)))
                }
                _ => Err(self.server.unexpected(line, "a reply to mg")),
            };
        };
        self.value.clear();
        self.server.read_bytes(u64::from(found.len) + 2, &mut self.value)?;
        if !self.value.ends_with(b"\r\n") {
            return Err(self.server.error("sent a value that is longer than it said"));
        }
        self.value.truncate(found.len as usize);
        if found.won_lease {
            // Reading a stale item wins the right to renew it, which some real client must get.
            write_command("md", key, format_args!(" I C{}", found.cas), self.server.output());
            self.leases += 1;
        }
        Ok(if found.ttl_secs == Some(0) { Answer::Missing } else { Answer::Found(found) })
    }

    pub fn value(&self) -> &[u8] {
        &self.value
    }

    pub fn finish(&mut self) -> Result<(), Error> {
        match self.server.read_line(&mut self.line)? {
            b"MN" => self.server.send()?,
            line => return Err(self.server.unexpected(line, "a reply to mn")),
        }
        (0..std::mem::take(&mut self.leases))
            .try_for_each(|_| self.server.read_line(&mut self.line).map(drop))
    }

    pub fn begin_deleting(&mut self, keys: &[&[u8]]) -> Result<(), Error> {
        self.send_all("md", keys, "")
    }

    /// Returns how many of the deletes the source has counted in its `stats`.
    pub fn finish_deleting(&mut self, keys: &[&[u8]]) -> Result<u64, Error> {
        let mut counted = 0;
        for key in keys {
            let line = self.server.read_line(&mut self.line)?;
            match first_word(line) {
                // memcached 1.6.9 says `OK`.
                b"HD" | b"NF" | b"OK" => counted += 1,
                // A key that the source cannot be told cannot be fetched from it either.
                b"CLIENT_ERROR" if needs_base64(key) => {}
                _ => return Err(self.server.refused(key, line)),
            }
        }
        self.finish().map(|()| counted)
    }

    /// Even with no keys there is a reply, which shows that the source is still there.
    fn send_all(&mut self, verb: &str, keys: &[&[u8]], flags: &str) -> Result<(), Error> {
        let output = self.server.output();
        keys.iter().for_each(|key| write_command(verb, key, format_args!("{flags}"), output));
        output.extend(b"mn\r\n");
        self.server.send()
    }
}

fn first_word(line: &[u8]) -> &[u8] {
    line.split(|&byte| byte == b' ').next().unwrap_or_default()
}
