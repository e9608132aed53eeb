//! Packets of the binary protocol, written from its specification and not with the server's code.

use std::fmt;

use super::{Client, show};

pub const GET: u8 = 0x00;
pub const SET: u8 = 0x01;
pub const ADD: u8 = 0x02;
pub const REPLACE: u8 = 0x03;
pub const DELETE: u8 = 0x04;
pub const INCR: u8 = 0x05;
pub const DECR: u8 = 0x06;
pub const QUIT: u8 = 0x07;
pub const FLUSH: u8 = 0x08;
pub const GETQ: u8 = 0x09;
pub const NOOP: u8 = 0x0a;
pub const VERSION: u8 = 0x0b;
pub const GETK: u8 = 0x0c;
pub const GETKQ: u8 = 0x0d;
pub const APPEND: u8 = 0x0e;
pub const PREPEND: u8 = 0x0f;
pub const STAT: u8 = 0x10;
pub const SETQ: u8 = 0x11;
pub const ADDQ: u8 = 0x12;
pub const REPLACEQ: u8 = 0x13;
pub const DELETEQ: u8 = 0x14;
pub const INCRQ: u8 = 0x15;
pub const DECRQ: u8 = 0x16;
pub const QUITQ: u8 = 0x17;
pub const FLUSHQ: u8 = 0x18;
pub const APPENDQ: u8 = 0x19;
pub const PREPENDQ: u8 = 0x1a;
pub const TOUCH: u8 = 0x1c;
pub const GAT: u8 = 0x1d;
pub const GATQ: u8 = 0x1e;
pub const SASL_LIST: u8 = 0x20;
pub const SASL_AUTH: u8 = 0x21;
pub const SASL_STEP: u8 = 0x22;
pub const GATK: u8 = 0x23;
pub const GATKQ: u8 = 0x24;

/// A request or a response. In a request `status` is the unused vbucket field.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Packet {
    pub opcode: u8,
    pub status: u16,
    pub opaque: u32,
    pub cas: u64,
    pub extras: Vec<u8>,
    pub key: Vec<u8>,
    pub value: Vec<u8>,
}

impl Packet {
    pub fn new(opcode: u8) -> Self {
        Self { opcode, ..Self::default() }
    }

    /// A set, add or replace with no flags and no expiry.
    pub fn store(opcode: u8, key: impl AsRef<[u8]>, value: impl AsRef<[u8]>) -> Self {
        Self::new(opcode).extras([0; 8]).key(key).value(value)
    }

    pub fn status(self, status: u16) -> Self {
        Self { status, ..self }
    }

    pub fn opaque(self, opaque: u32) -> Self {
        Self { opaque, ..self }
    }

    pub fn cas(self, cas: u64) -> Self {
        Self { cas, ..self }
    }

    pub fn extras(self, extras: impl AsRef<[u8]>) -> Self {
        Self { extras: extras.as_ref().into(), ..self }
    }

    pub fn key(self, key: impl AsRef<[u8]>) -> Self {
        Self { key: key.as_ref().into(), ..self }
    }

    pub fn value(self, value: impl AsRef<[u8]>) -> Self {
        Self { value: value.as_ref().into(), ..self }
    }

    /// The bytes of this packet as a request.
    pub fn encode(&self) -> Vec<u8> {
        let body_len = self.extras.len() + self.key.len() + self.value.len();
        [
            &[0x80, self.opcode][..],
            &u16::try_from(self.key.len()).unwrap().to_be_bytes(),
            &[u8::try_from(self.extras.len()).unwrap(), 0],
            &self.status.to_be_bytes(),
            &u32::try_from(body_len).unwrap().to_be_bytes(),
            &self.opaque.to_be_bytes(),
            &self.cas.to_be_bytes(),
            &self.extras,
            &self.key,
            &self.value,
        ]
        .concat()
    }
}

impl fmt::Debug for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { opcode, status, opaque, cas, extras, key, value } = self;
        write!(f, "opcode {opcode:#x}, status {status:#x}, opaque {opaque:#x}, cas {cas}, ")?;
        write!(f, "extras {extras:?}, key {}, value {}", show(key), show(value))
    }
}

impl Client {
    /// Reads one response.
    #[track_caller]
    pub fn packet(&mut self) -> Packet {
        let header = self.read(24);
        assert_eq!((header[0], header[5]), (0x81, 0), "not a response: {}", show(&header));
        let key_len = usize::from(u16::from_be_bytes([header[2], header[3]]));
        let extras_len = usize::from(header[4]);
        let body_len = u32::from_be_bytes(header[8..12].try_into().unwrap()) as usize;
        Packet {
            opcode: header[1],
            status: u16::from_be_bytes([header[6], header[7]]),
            opaque: u32::from_be_bytes(header[12..16].try_into().unwrap()),
            cas: u64::from_be_bytes(header[16..].try_into().unwrap()),
            extras: self.read(extras_len),
            key: self.read(key_len),
            value: self.read(body_len - extras_len - key_len),
        }
    }

    /// Sends one request and reads one response.
    #[track_caller]
    pub fn call(&mut self, request: Packet) -> Packet {
        self.send(request.encode());
        self.packet()
    }
}
