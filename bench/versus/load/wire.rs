//! A workload's requests and replies as bytes, in each protocol.
//!
//! Everything is formatted once, up front. Making a request is a copy and a few stamps, and
//! recognising a reply is a comparison.

use super::keys::{KEY_PADDING, STAMP_BYTES, Stamp};
use super::workload::{Protocol, Verb, Workload};
use crate::Result;
use crate::binary::{self, HEADER_BYTES, Header};
use crate::client::{OUT_OF_MEMORY, unexpected};

/// No reply line is longer.
const MAX_LINE_BYTES: usize = 512;

/// Bytes with places for a key's stamp.
#[derive(Default)]
struct Template {
    bytes: Vec<u8>,
    stamps_at: Vec<usize>,
}

impl Template {
    fn then(mut self, bytes: impl AsRef<[u8]>) -> Self {
        self.bytes.extend_from_slice(bytes.as_ref());
        self
    }

    fn stamp(mut self) -> Self {
        self.stamps_at.push(self.bytes.len());
        self.then([0; STAMP_BYTES])
    }

    fn key(self, workload: &Workload) -> Self {
        self.then(key_padding(workload)).stamp()
    }

    fn value(self, workload: &Workload) -> Self {
        self.stamp().then(vec![b'v'; workload.value_bytes as usize - 2 * STAMP_BYTES]).stamp()
    }

    fn write(&self, stamp: Stamp, output: &mut Vec<u8>) {
        let start = output.len();
        output.extend_from_slice(&self.bytes);
        for at in &self.stamps_at {
            output[start + at..][..STAMP_BYTES].copy_from_slice(&stamp.0);
        }
    }
}

pub fn key_padding(workload: &Workload) -> String {
    char::from(KEY_PADDING).to_string().repeat(usize::from(workload.key_bytes) - STAMP_BYTES)
}

/// What a reply starts with.
#[derive(Clone, Copy, PartialEq, Eq, Debug)]
pub enum Head {
    /// A value of the right length. The head runs to the end of the value's first stamp.
    Value(Stamp),
    /// The end of a get, or the miss of a lone one.
    End,
    /// The reply to a set, or to any other request that has only a line of status.
    Stored,
    /// The server had no memory for a set.
    Refused,
}

pub struct Wire {
    protocol: Protocol,
    verb: Verb,
    get_opening: &'static [u8],
    get_key: Template,
    get_closing: Vec<u8>,
    /// One for each TTL.
    sets: Vec<Template>,
    /// The request of a verb that is no get.
    update: Template,
    /// A hit's line up to the key's stamp, and after it as far as it is known in advance. Meta does
    /// not echo the key.
    hit_opening: Vec<u8>,
    hit_closing: Vec<u8>,
    pub value_bytes: usize,
    /// Whether a get's reply ends with [`Head::End`] even after a hit.
    pub gets_have_end: bool,
}

impl Wire {
    pub fn new(workload: &Workload) -> Self {
        let Workload { protocol, verb, value_bytes, .. } = *workload;
        let many = workload.keys_per_get > 1;
        let start = Template::default();
        let (get_key, get_closing) = match protocol {
            Protocol::Text => (start.then(" ").key(workload), b"\r\n".to_vec()),
            Protocol::Meta => {
                let flags = match verb {
                    Verb::Gat => " f v T3000",
                    Verb::Lease => " f v c t N30 R10",
                    _ => " f v",
                };
                let end = if many { " q\r\n" } else { "\r\n" };
                (start.then("mg ").key(workload).then(flags).then(end), b"mn\r\n".to_vec())
            }
            Protocol::Binary => {
                let opcode = if many { binary::GET_QUIET } else { binary::GET };
                let header = binary::request(opcode, 0, workload.key_bytes.into(), 0);
                (start.then(header).key(workload), binary::request(binary::NOOP, 0, 0, 0).to_vec())
            }
        };
        let end = match verb {
            Verb::Gets => " ",
            Verb::Lease => " c",
            _ => "\r\n",
        };
        let (hit_opening, hit_closing) = match protocol {
            Protocol::Text => {
                (format!("VALUE {}", key_padding(workload)), format!(" 0 {value_bytes}{end}"))
            }
            _ => (format!("VA {value_bytes} f0"), end.to_owned()),
        };
        let gets_have_end = many || protocol == Protocol::Text;
        Self {
            protocol,
            verb,
            get_opening: match (protocol, verb) {
                (Protocol::Text, Verb::Gets) => b"gets",
                (Protocol::Text, Verb::Gat) => b"gat 3000",
                (Protocol::Text, _) => b"get",
                _ => b"",
            },
            get_key,
            get_closing: if gets_have_end { get_closing } else { Vec::new() },
            sets: workload.ttl_secs.iter().map(|&ttl_secs| set(workload, ttl_secs)).collect(),
            update: update(workload),
            hit_opening: hit_opening.into_bytes(),
            hit_closing: hit_closing.into_bytes(),
            value_bytes: value_bytes as usize,
            gets_have_end,
        }
    }

    pub fn write_get(&self, keys: impl Iterator<Item = Stamp>, output: &mut Vec<u8>) {
        output.extend_from_slice(self.get_opening);
        keys.for_each(|key| self.get_key.write(key, output));
        output.extend_from_slice(&self.get_closing);
    }

    /// Writes a set with the workload's `ttl_index`th TTL.
    pub fn write_set(&self, key: Stamp, ttl_index: usize, output: &mut Vec<u8>) {
        self.sets[ttl_index].write(key, output);
    }

    pub fn write_update(&self, key: Stamp, output: &mut Vec<u8>) {
        self.update.write(key, output);
    }

    /// Whether a value is followed by CRLF.
    pub fn has_lines(&self) -> bool {
        self.protocol != Protocol::Binary
    }

    /// The head that `bytes` start with and its length, or `None` if it is not all there yet.
    pub fn head(&self, bytes: &[u8]) -> Result<Option<(Head, usize)>> {
        match (self.protocol, bytes) {
            (Protocol::Binary, _) => self.binary_head(bytes),
            (_, [b'V', ..]) => self.hit_line(bytes),
            (Protocol::Text, [b'E', b'N', b'D', b'\r', b'\n', ..]) => Ok(Some((Head::End, 5))),
            (Protocol::Text, _) if bytes.starts_with(b"STORED\r\n") => Ok(Some((Head::Stored, 8))),
            (Protocol::Meta, [b'E' | b'M', b'N', b'\r', b'\n', ..]) => Ok(Some((Head::End, 4))),
            (Protocol::Meta, [b'H', b'D', b'\r', b'\n', ..]) => Ok(Some((Head::Stored, 4))),
            _ => match memchr::memchr(b'\n', bytes) {
                Some(end) if bytes.starts_with(OUT_OF_MEMORY.as_bytes()) => {
                    Ok(Some((Head::Refused, end + 1)))
                }
                Some(end) if self.is_status(&bytes[..=end]) => Ok(Some((Head::Stored, end + 1))),
                None if bytes.len() < MAX_LINE_BYTES => Ok(None),
                _ => Err(unexpected(bytes)),
            },
        }
    }

    fn is_status(&self, line: &[u8]) -> bool {
        match (self.verb, line.strip_suffix(b"\r\n")) {
            (Verb::Touch, Some(b"TOUCHED")) => true,
            (Verb::Incr, Some(digits @ [_, ..])) => digits.iter().all(u8::is_ascii_digit),
            // Two connections may want the same lock.
            (Verb::Lock, Some(b"DELETED" | b"NOT_STORED" | b"NOT_FOUND")) => true,
            _ => false,
        }
    }

    fn hit_line(&self, bytes: &[u8]) -> Result<Option<(Head, usize)>> {
        let key_at = self.hit_opening.len();
        let echoes_key = self.protocol == Protocol::Text;
        let closing_at = if echoes_key { key_at + STAMP_BYTES } else { key_at };
        let closing_end = closing_at + self.hit_closing.len();
        // The line ends with the known part, or behind a CAS and a TTL.
        let rest = bytes.get(closing_end - 1..).unwrap_or_default();
        let Some(more_bytes) = rest.iter().position(|&byte| byte == b'\n') else { return Ok(None) };
        let value_at = closing_end + more_bytes;
        let Some(stamp) = Stamp::at(bytes, value_at) else { return Ok(None) };
        if bytes[..key_at] == self.hit_opening
            && bytes[closing_at..closing_end] == self.hit_closing
            && (!echoes_key || Stamp::at(bytes, key_at) == Some(stamp))
        {
            Ok(Some((Head::Value(stamp), value_at + STAMP_BYTES)))
        } else {
            Err(unexpected(bytes))
        }
    }

    fn binary_head(&self, bytes: &[u8]) -> Result<Option<(Head, usize)>> {
        const VALUE_AT: usize = HEADER_BYTES + binary::FLAGS_BYTES;
        let Some(header) = bytes.first_chunk() else { return Ok(None) };
        let header = Header::parse(header).ok_or_else(|| unexpected(bytes))?;
        let head = match (header.opcode, header.status) {
            (binary::GET | binary::GET_QUIET, binary::OK)
                if header.body_bytes == binary::FLAGS_BYTES + self.value_bytes =>
            {
                let stamp = Stamp::at(bytes, VALUE_AT);
                return Ok(stamp.map(|stamp| (Head::Value(stamp), VALUE_AT + STAMP_BYTES)));
            }
            (binary::GET, binary::NOT_FOUND) | (binary::NOOP, binary::OK) => Head::End,
            (binary::SET, binary::OK) => Head::Stored,
            (binary::SET, binary::OUT_OF_MEMORY) => Head::Refused,
            _ => return Err(unexpected(bytes)),
        };
        let length = HEADER_BYTES + header.body_bytes;
        Ok((bytes.len() >= length).then_some((head, length)))
    }
}

fn update(workload: &Workload) -> Template {
    let start = Template::default();
    match workload.verb {
        Verb::Get | Verb::Gets | Verb::Gat | Verb::Lease => start,
        Verb::Touch => start.then("touch ").key(workload).then(" 3000\r\n"),
        Verb::Incr => start.then("incr ").key(workload).then(" 1\r\n"),
        Verb::Append => start.then("append ").key(workload).then(" 0 0 8\r\n").stamp().then("\r\n"),
        Verb::Lock => {
            let add = start.then("add lock:").key(workload).then(" 0 0 1\r\n1\r\n");
            add.then("delete lock:").key(workload).then("\r\n")
        }
    }
}

fn set(workload: &Workload, ttl_secs: u32) -> Template {
    let (start, value_bytes) = (Template::default(), workload.value_bytes);
    let line = match workload.protocol {
        Protocol::Text => {
            start.then("set ").key(workload).then(format!(" 0 {ttl_secs} {value_bytes}"))
        }
        Protocol::Meta => {
            start.then("ms ").key(workload).then(format!(" {value_bytes} T{ttl_secs}"))
        }
        Protocol::Binary => {
            let extras = binary::set_extras(0, ttl_secs);
            let key_bytes = workload.key_bytes.into();
            let header =
                binary::request(binary::SET, extras.len(), key_bytes, value_bytes as usize);
            return start.then(header).then(extras).key(workload).value(workload);
        }
    };
    line.then("\r\n").value(workload).then("\r\n")
}
