//! The header of memcached's binary protocol, as a client writes and reads it.

pub const HEADER_BYTES: usize = 24;
/// A hit's extras: the client's flags.
pub const FLAGS_BYTES: usize = 4;

pub const GET: u8 = 0x00;
pub const SET: u8 = 0x01;
pub const DELETE: u8 = 0x04;
pub const GET_QUIET: u8 = 0x09;
pub const NOOP: u8 = 0x0a;
pub const APPEND: u8 = 0x0e;

pub const OK: u16 = 0x00;
pub const NOT_FOUND: u16 = 0x01;
pub const NOT_STORED: u16 = 0x05;
pub const OUT_OF_MEMORY: u16 = 0x82;

const REQUEST_MAGIC: u8 = 0x80;
const REPLY_MAGIC: u8 = 0x81;

pub fn request(
    opcode: u8,
    extras_bytes: usize,
    key_bytes: usize,
    value_bytes: usize,
) -> [u8; HEADER_BYTES] {
    let body_bytes = (extras_bytes + key_bytes + value_bytes) as u32;
    let mut header = [0; HEADER_BYTES];
    header[..5].copy_from_slice(&[REQUEST_MAGIC, opcode, 0, key_bytes as u8, extras_bytes as u8]);
    header[8..12].copy_from_slice(&body_bytes.to_be_bytes());
    header
}

pub fn set_extras(flags: u32, ttl_secs: u32) -> [u8; 8] {
    ((u64::from(flags) << 32) | u64::from(ttl_secs)).to_be_bytes()
}

/// What a reply's header says.
pub struct Header {
    pub opcode: u8,
    pub status: u16,
    pub body_bytes: usize,
}

impl Header {
    pub fn parse(bytes: &[u8; HEADER_BYTES]) -> Option<Self> {
        (bytes[0] == REPLY_MAGIC).then(|| Self {
            opcode: bytes[1],
            status: u16::from_be_bytes([bytes[6], bytes[7]]),
            body_bytes: u32::from_be_bytes([bytes[8], bytes[9], bytes[10], bytes[11]]) as usize,
        })
    }
}
