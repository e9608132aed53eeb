//! Copying one batch of keys: `mg` them all from the source, and `ms` each in add mode to the target.

use std::io::Write;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};

use super::counts::Counts;
use super::link::{Link, quote};
use crate::monitor::{Error, Stats};

/// A longer TTL must be given as a Unix time.
const LONGEST_RELATIVE_SECS: i64 = 30 * 24 * 60 * 60;

/// A key as a meta command has it, and the flag that says how.
struct Spelled(Vec<u8>, &'static str);

impl Spelled {
    fn new(key: Vec<u8>) -> Self {
        // Other control bytes may stand in a line, and base64 would make a long key too long.
        if key.iter().any(|byte| b" \r\n\0".contains(byte)) {
            Self(BASE64_STANDARD.encode(key).into_bytes(), " b")
        } else {
            Self(key, "")
        }
    }

    fn command(&self, verb: &str, rest: std::fmt::Arguments<'_>, link: &mut Link) {
        link.output.extend(verb.bytes().chain([b' ']));
        link.output.extend(&self.0);
        let _ = write!(link.output, " {rest}{}\r\n", self.1);
    }
}

/// The line before a value.
#[derive(Default)]
struct Found {
    len: u32,
    flags: u32,
    /// -1 is forever.
    ttl_secs: i64,
    cas: u64,
    is_stale: bool,
    is_leased: bool,
    won_lease: bool,
}

impl Found {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut words = str::from_utf8(line.strip_prefix(b"VA ")?).ok()?.split_ascii_whitespace();
        let mut found = Self { len: words.next()?.parse().ok()?, ..Self::default() };
        for word in words {
            match word.split_at_checked(1)? {
                ("f", flags) => found.flags = flags.parse().ok()?,
                ("t", secs) => found.ttl_secs = secs.parse().ok()?,
                ("c", cas) => found.cas = cas.parse().ok()?,
                ("X", _) => found.is_stale = true,
                ("Z", _) => found.is_leased = true,
                ("W", _) => found.won_lease = true,
                _ => {}
            }
        }
        Some(found)
    }
}

pub struct Transfer {
    source: Link,
    target: Link,
    /// The target's Unix time, and when it was that.
    target_clock: (i64, Instant),
    /// Offering a larger value would cost the target its own.
    target_max_bytes: u32,
    line: Vec<u8>,
    value: Vec<u8>,
}

impl Transfer {
    pub fn new(source: Link, target: Link, about_target: &Stats) -> Result<Self, Error> {
        let number = |name| {
            about_target
                .number(name)
                .ok_or_else(|| target.error(format!("has no {name} in its stats")))
        };
        let target_clock = (number("time")? as i64, Instant::now());
        let target_max_bytes = number("item_size_max")? as u32;
        Ok(Self {
            source,
            target,
            target_clock,
            target_max_bytes,
            line: Vec::new(),
            value: Vec::new(),
        })
    }

    /// The commands for `keys` must fit a socket's buffer, since no reply is read until all are sent.
    pub fn copy(&mut self, keys: Vec<Vec<u8>>, counts: &mut Counts) -> Result<(), Error> {
        let keys: Vec<_> = keys.into_iter().map(Spelled::new).collect();
        // With `u`, the read does not count as a use.
        keys.iter().for_each(|key| key.command("mg", format_args!("v f t c u"), &mut self.source));
        self.source.send()?;

        let (mut added, mut leases) = (Vec::new(), 0);
        for key in &keys {
            let Some(found) = self.read(key, counts)? else { continue };
            if found.won_lease {
                // Reading a stale item wins the right to renew it, which some real client must get.
                key.command("md", format_args!("I C{}", found.cas), &mut self.source);
                leases += 1;
            }
            if found.is_stale || found.is_leased && found.len == 0 {
                counts.stale += 1;
            } else if found.len > self.target_max_bytes {
                counts.fail(|| {
                    format!("the value of {} is larger than the target's -I", quote(&key.0))
                });
            } else if let Some(exptime) = self.exptime(found.ttl_secs) {
                let Found { len, flags, .. } = found;
                key.command("ms", format_args!("{len} ME F{flags} T{exptime}"), &mut self.target);
                self.target.output.extend(&self.value);
                self.target.send_if_full()?;
                added.push(key);
            } else {
                counts.gone += 1;
            }
        }
        self.target.send()?;
        self.source.send()?;
        (0..leases).try_for_each(|_| self.source.read_line(&mut self.line).map(drop))?;

        for key in added {
            match self.target.read_line(&mut self.line)? {
                b"HD" => counts.copied += 1,
                b"NS" => counts.present += 1,
                line if line.starts_with(b"SERVER_ERROR") => {
                    counts.fail(|| refusal(&self.target, key, line))
                }
                line => return Err(self.target.unexpected(line, "a reply to ms")),
            }
        }
        Ok(())
    }

    /// Reads the reply to one `mg`, and counts it unless it has a value.
    fn read(&mut self, key: &Spelled, counts: &mut Counts) -> Result<Option<Found>, Error> {
        let line = self.source.read_line(&mut self.line)?;
        if let Some(found) = Found::parse(line) {
            return self.source.read_value(found.len, &mut self.value).map(|()| Some(found));
        }
        match line.split(|&byte| byte == b' ').next() {
            Some(b"EN") => counts.gone += 1,
            Some(b"CLIENT_ERROR" | b"SERVER_ERROR") => {
                counts.fail(|| refusal(&self.source, key, line))
            }
            _ => {
                return Err(self
                    .source
                    .unexpected(line, "a reply to mg, which memcached has from 1.6"));
            }
        }
        Ok(None)
    }

    /// Nothing for an item in its last moment, as 0 would keep it for ever.
    fn exptime(&self, ttl_secs: i64) -> Option<i64> {
        let (unix_secs, then) = self.target_clock;
        match ttl_secs {
            -1 => Some(0),
            ..=0 => None,
            1..=LONGEST_RELATIVE_SECS => Some(ttl_secs),
            _ => {
                let left = ttl_secs.saturating_add(then.elapsed().as_secs() as i64);
                Some(unix_secs.saturating_add(left).min(i32::MAX.into()))
            }
        }
    }
}

fn refusal(link: &Link, key: &Spelled, line: &[u8]) -> String {
    link.error(format_args!("said \"{}\" to the key {}", quote(line), quote(&key.0))).to_string()
}
