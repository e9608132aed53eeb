//! Outcomes as binary packets.

use bytes::BytesMut;

use super::opcode::{Verb, is_quiet};
use super::{HEADER_BYTES, REPLY_MAGIC};
use crate::op::{Outcome, Value};
use crate::protocol::wire::Put;
use crate::protocol::{Call, Reply};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Success = 0x00,
    NotFound = 0x01,
    Exists = 0x02,
    TooLarge = 0x03,
    InvalidArguments = 0x04,
    NotStored = 0x05,
    NotNumeric = 0x06,
    AuthFailure = 0x20,
    UnknownCommand = 0x81,
    OutOfMemory = 0x82,
}

impl Status {
    fn text(self) -> &'static str {
        match self {
            Self::Success => "",
            Self::NotFound => "Not found",
            Self::Exists => "Data exists for key.",
            Self::TooLarge => "Too large.",
            Self::InvalidArguments => "Invalid arguments",
            Self::NotStored => "Not stored.",
            Self::NotNumeric => "Non-numeric server-side value for incr or decr",
            Self::AuthFailure => "Auth failure.",
            Self::UnknownCommand => "Unknown command",
            Self::OutOfMemory => "Out of memory",
        }
    }
}

/// The fields of a reply's header that do not follow from its body.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub(super) opcode: u8,
    pub(super) opaque: u32,
    status: Status,
}

impl Head {
    pub(super) fn new(opcode: u8, opaque: u32) -> Self {
        Self { opcode, opaque, status: Status::Success }
    }

    /// An empty success, which a quiet opcode leaves out.
    pub fn succeed(self) -> Reply {
        if is_quiet(self.opcode) { Reply::Silence } else { Reply::Packet(self, "") }
    }

    pub fn fail(self, status: Status) -> Reply {
        Reply::Packet(Self { status, ..self }, status.text())
    }

    /// Writes a whole packet without a CAS.
    pub fn write(self, key: &[u8], value: &[u8], out: &mut BytesMut) {
        self.start(0, &[], key, value.len(), out).bytes(value);
    }

    fn write_with_cas(self, cas: u64, value: &[u8], out: &mut BytesMut) {
        self.start(cas, &[], &[], value.len(), out).bytes(value);
    }

    /// Writes all of a packet but its value.
    #[inline]
    fn start<'o>(
        self,
        cas: u64,
        extras: &[u8],
        key: &[u8],
        value_len: usize,
        out: &'o mut BytesMut,
    ) -> &'o mut BytesMut {
        let mut header = [0; HEADER_BYTES];
        header[0] = REPLY_MAGIC;
        header[1] = self.opcode;
        header[2..4].copy_from_slice(&(key.len() as u16).to_be_bytes());
        header[4] = extras.len() as u8;
        header[7] = self.status as u8;
        header[8..12]
            .copy_from_slice(&((extras.len() + key.len() + value_len) as u32).to_be_bytes());
        header[12..16].copy_from_slice(&self.opaque.to_be_bytes());
        header[16..].copy_from_slice(&cas.to_be_bytes());
        out.bytes(&header).bytes(extras).bytes(key)
    }
}

#[inline]
pub fn write(
    call: &Call,
    opcode: u8,
    opaque: u32,
    outcome: &Outcome<impl Value>,
    out: &mut BytesMut,
) {
    let (head, verb, quiet) = (Head::new(opcode, opaque), Verb::of(opcode), is_quiet(opcode));
    let (is_get, key) = match verb {
        Verb::Get { with_key } | Verb::GetAndTouch { with_key } => {
            (true, if with_key { call.key } else { &[] })
        }
        _ => (false, &[][..]),
    };
    let failure = match outcome {
        Outcome::Found(item, value) => {
            let len = if value.is_some() { item.len as usize } else { 0 };
            head.start(item.cas, &item.flags.to_be_bytes(), key, len, out);
            return value.iter().for_each(|value| _ = out.value(value));
        }
        Outcome::Stored { .. } | Outcome::Counted { .. } | Outcome::Deleted if quiet => return,
        Outcome::Stored { cas, .. } => return head.write_with_cas(*cas, &[], out),
        Outcome::Counted { number, item } => {
            return head.write_with_cas(item.cas, &(*number as u64).to_be_bytes(), out);
        }
        Outcome::Deleted => return head.write(&[], &[], out),
        Outcome::Miss if is_get && quiet => return,
        Outcome::Miss if !key.is_empty() => {
            return Head { status: Status::NotFound, ..head }.write(key, &[], out);
        }
        Outcome::Miss => Status::NotFound,
        Outcome::Exists => Status::Exists,
        Outcome::NotStored if verb == Verb::Add => Status::Exists,
        Outcome::NotStored if verb == Verb::Replace => Status::NotFound,
        Outcome::NotStored => Status::NotStored,
        Outcome::NotNumeric | Outcome::Overflow => Status::NotNumeric,
        Outcome::TooLarge => Status::TooLarge,
        Outcome::OutOfMemory | Outcome::Postponed(_) => Status::OutOfMemory,
    };
    head.fail(failure).write(out);
}
