//! Replies that need nothing from the store.

use super::packet::{Head, Status, is_quiet};
use super::wire::Output;

/// The memcached release whose protocol this is. libmemcached needs exactly three numbers.
pub const VERSION: &str = "1.6.45";

/// A reply that is known as soon as its request is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Silence,
    Line(&'static str),
    Packet(Head, &'static str),
    Version,
}

impl Reply {
    /// No reply of this kind is longer.
    pub const LONGEST_BYTES: usize = 128;

    /// An empty success, which a quiet opcode leaves out.
    pub(super) fn success(head: Head) -> Self {
        if is_quiet(head.opcode) { Self::Silence } else { Self::Packet(head, "") }
    }

    pub(super) fn failure(head: Head, status: Status) -> Self {
        Self::Packet(Head { status, ..head }, status.text())
    }

    /// What it says, if it is an error.
    pub fn error(self) -> Option<&'static str> {
        match self {
            Self::Line(text) if text.contains("ERROR") => Some(text),
            Self::Packet(head, text) if head.status != Status::Success => Some(text),
            _ => None,
        }
    }

    pub fn write(self, out: &mut impl Output) {
        match self {
            Self::Silence => {}
            Self::Line(text) => _ = out.line(text),
            Self::Packet(head, body) => head.write(&[], body.as_bytes(), out),
            Self::Version => _ = out.bytes(b"VERSION ").line(VERSION),
        }
    }
}
