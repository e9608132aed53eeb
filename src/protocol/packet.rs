//! A packet of the binary protocol: a 24-byte header, then extras, key and value.
//!
//! ```text
//! 0      1       2        4           5     6        8         12       16     24
//! magic  opcode  key len  extras len  type  status   body len  opaque   CAS
//! ```

use super::wire::Output;

pub const REQUEST_MAGIC: u8 = 0x80;
const REPLY_MAGIC: u8 = 0x81;
pub const HEADER_BYTES: usize = 24;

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
    pub(super) fn text(self) -> &'static str {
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
    pub(super) status: Status,
}

impl Head {
    pub(super) fn new(opcode: u8, opaque: u32) -> Self {
        Self { opcode, opaque, status: Status::Success }
    }

    /// Writes a whole packet without a CAS.
    pub fn write(self, key: &[u8], value: &[u8], out: &mut impl Output) {
        self.start(0, &[], key, value.len(), out).bytes(value);
    }

    pub(super) fn write_with_cas(self, cas: u64, value: &[u8], out: &mut impl Output) {
        self.start(cas, &[], &[], value.len(), out).bytes(value);
    }

    /// Writes all of a packet but its value.
    #[inline]
    pub(super) fn start<'o, O: Output>(
        self,
        cas: u64,
        extras: &[u8],
        key: &[u8],
        value_len: usize,
        out: &'o mut O,
    ) -> &'o mut O {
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

/// A quiet get hides a miss; any other quiet opcode hides success.
#[inline]
pub fn is_quiet(opcode: u8) -> bool {
    matches!(opcode, 0x09 | 0x0d | 0x11..=0x1a | 0x1e | 0x24)
}
