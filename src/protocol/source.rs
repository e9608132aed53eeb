//! The client's side of the protocol, as a follower speaks it to its source: commands to bytes,
//! and bytes to replies.
//!
//! Every command here gets exactly one reply, and memcached has understood it since 1.6.10.

use std::fmt::{self, Write};

use bytes::BytesMut;

use super::follow_step::SourceKind;
use super::wire::{Output, Words, signed, unsigned};
use crate::op::{Clock, Deadline, MAX_KEY_BYTES, Ttl};

/// A reply with a longer line or value is not from a cache.
const LONGEST_LINE_BYTES: usize = 8 << 10;
const LONGEST_VALUE_BYTES: usize = (1 << 30) + (1 << 10);

/// One reply of the source: a line, and the value that it announces.
#[derive(Debug)]
pub struct SourceReply {
    bytes: BytesMut,
    line_len: usize,
    value_len: Option<usize>,
}

#[derive(Debug)]
pub struct MalformedReply;

impl SourceReply {
    /// Takes the reply at the front of `input`, if all of it is there.
    pub fn read(input: &mut BytesMut) -> Result<Option<Self>, MalformedReply> {
        let Some(newline) = memchr::memchr(b'\n', input) else {
            return if input.len() > LONGEST_LINE_BYTES { Err(MalformedReply) } else { Ok(None) };
        };
        let line = input[..newline].strip_suffix(b"\r").ok_or(MalformedReply)?;
        let mut words = Words::new(line);
        let (len, ending) = match words.next() {
            Some(b"VA") => (words.next(), "\r\n"),
            Some(b"VALUE") => (words.nth(2), "\r\nEND\r\n"),
            _ => (None, ""),
        };
        let value_len = len.and_then(unsigned).filter(|&len| len <= LONGEST_VALUE_BYTES);
        let len = newline + 1 + value_len.unwrap_or(0) + ending.len();
        match input.get(..len) {
            _ if value_len.is_none() && !ending.is_empty() => Err(MalformedReply),
            None => Ok(None),
            Some(bytes) if !bytes.ends_with(ending.as_bytes()) => Err(MalformedReply),
            Some(_) => {
                Ok(Some(Self { line_len: line.len(), value_len, bytes: input.split_to(len) }))
            }
        }
    }

    pub fn line(&self) -> &[u8] {
        &self.bytes[..self.line_len]
    }

    pub fn value(&self) -> Option<&[u8]> {
        self.value_len.map(|len| &self.bytes[self.line_len + 2..][..len])
    }

    /// The first word, such as `HD` or `STORED`.
    pub fn status(&self) -> &[u8] {
        Words::new(self.line()).next().unwrap_or_default()
    }

    /// The word at this index as a number, where the status has index 0.
    pub fn number(&self, index: usize) -> Option<u64> {
        unsigned(Words::new(self.line()).nth(index)?)
    }

    /// What follows the letter of a meta flag, if the reply has that flag.
    pub fn flag(&self, letter: u8) -> Option<&[u8]> {
        Words::new(self.line()).skip(1).find_map(|word| word.strip_prefix(&[letter]))
    }

    pub fn flag_number(&self, letter: u8) -> Option<i128> {
        let digits = self.flag(letter)?;
        unsigned::<u64>(digits).map(i128::from).or_else(|| signed(digits).map(i128::from))
    }

    pub fn is_error(&self) -> bool {
        self.status().ends_with(b"ERROR")
    }

    pub(super) fn bytes(&self) -> &[u8] {
        &self.bytes
    }
}

impl SourceKind {
    /// Whether a command can name this key. memcached limits a key's length in base64 too.
    pub fn can_move(self, key: &[u8]) -> bool {
        self == Self::Utsuwa || fits_meta_command(key)
    }

    /// Asks for all that is known of an item, without counting as a use of it.
    pub fn write_read(self, key: &[u8], out: &mut BytesMut) {
        match self {
            Self::Utsuwa => _ = out.bytes(b"follow read ").base64(key).line(""),
            _ => write_meta("mg", key, format_args!(" v f t c h l u"), out),
        }
    }

    pub fn write_delete(self, key: &[u8], out: &mut BytesMut) {
        match self {
            Self::Utsuwa => _ = out.bytes(b"follow delete ").base64(key).line(""),
            _ => write_meta("md", key, format_args!(""), out),
        }
    }
}

/// Whether a key can stand in a line as it is. In 1.6.18 a NUL ends memcached's reading of a
/// line, and it would run the value behind that line as commands.
pub(super) fn is_plain(key: &[u8]) -> bool {
    !key.iter().any(|byte| matches!(byte, b' ' | b'\r' | b'\n' | 0))
}

pub(super) fn fits_meta_command(key: &[u8]) -> bool {
    key.len().div_ceil(3) * 4 <= MAX_KEY_BYTES || is_plain(key)
}

/// Writes the line of a meta command, with the key in base64 if it needs that.
pub fn write_meta(verb: &str, key: &[u8], flags: fmt::Arguments, out: &mut BytesMut) {
    out.bytes(verb.as_bytes()).bytes(b" ");
    let _ = match is_plain(key) {
        true => write!(out.bytes(key), "{flags}\r\n"),
        false => write!(out.base64(key), "{flags} b\r\n"),
    };
}

/// The exptime that stands for a lifetime.
pub fn exptime(ttl: Ttl, clock: Clock) -> i64 {
    match (ttl, ttl.deadline(clock.now)) {
        (_, Deadline::NEVER) => 0,
        (_, deadline) if deadline.has_passed(clock.now) => -1,
        (Ttl::Secs(secs @ ..=2_592_000), _) => secs.into(),
        (_, deadline) => {
            let unix_micros = clock.unix_micros + (deadline.time().micros() - clock.now.micros());
            ((unix_micros + 500_000) / 1_000_000).min(i32::MAX as u64).cast_signed()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_is_taken_only_once_it_is_whole() {
        for (bytes, value) in [
            (&b"HD c7\r\n"[..], None),
            (b"VA 4 t-1\r\nEN\r\n\r\n", Some(&b"EN\r\n"[..])),
            (b"VALUE k 0 2 9\r\nhi\r\nEND\r\n", Some(b"hi")),
        ] {
            for end in 0..bytes.len() {
                assert!(SourceReply::read(&mut bytes[..end].into()).unwrap().is_none());
            }
            let mut input = BytesMut::from(&[bytes, b"MN"].concat()[..]);
            assert_eq!(SourceReply::read(&mut input).unwrap().unwrap().value(), value);
            assert_eq!(input, "MN");
        }
    }

    #[test]
    fn what_no_cache_would_say_is_malformed() {
        let endless = [b'x'; LONGEST_LINE_BYTES + 1];
        for bytes in [&b"HD\n"[..], b"VA\r\n", b"VA 9999999999\r\n", b"VA 1\r\nabc", &endless] {
            assert!(SourceReply::read(&mut bytes.into()).is_err());
        }
    }
}
