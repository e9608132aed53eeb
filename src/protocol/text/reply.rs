//! Outcomes in the words of the text protocol.

use crate::op::{Op, Outcome, Value};
use crate::protocol::wire::{Output, failure};

/// One key's part of a retrieval.
#[inline(always)]
pub fn value(
    key: &[u8],
    outcome: &Outcome<impl Value>,
    cas: bool,
    last: bool,
    out: &mut impl Output,
) {
    if let Outcome::Found(item, Some(value)) = outcome {
        hit(key, item.flags, item.len, cas.then_some(item.cas), out).value(value).bytes(b"\r\n");
    }
    match outcome {
        // An error in the middle would leave the rest as a stray reply, so there it is a miss.
        _ if !last => out,
        Outcome::OutOfMemory => out.line("SERVER_ERROR out of memory writing get response"),
        _ => out.bytes(b"END\r\n"),
    };
}

/// The line before a value.
#[inline(always)]
pub fn hit<'o, O: Output>(
    key: &[u8],
    flags: u32,
    len: u32,
    cas: Option<u64>,
    out: &'o mut O,
) -> &'o mut O {
    out.bytes(b"VALUE ").bytes(key);
    match flags {
        0 => out.bytes(b" 0 "),
        flags => out.bytes(b" ").number(flags).bytes(b" "),
    };
    out.length(len);
    if let Some(cas) = cas {
        out.bytes(b" ").number(cas);
    }
    out.bytes(b"\r\n")
}

/// The one line that answers any other command on a key.
#[inline(always)]
pub fn status(op: &Op, outcome: &Outcome<impl Value>, out: &mut impl Output) {
    match outcome {
        Outcome::Stored { .. } => out.bytes(b"STORED\r\n"),
        Outcome::Counted { number, .. } => out.number(*number).line(""),
        Outcome::Found(..) => out.line("TOUCHED"),
        Outcome::Deleted => out.line("DELETED"),
        Outcome::Miss => out.line("NOT_FOUND"),
        Outcome::Exists => out.line("EXISTS"),
        Outcome::NotStored => out.line("NOT_STORED"),
        _ => out.line(failure(op, outcome)),
    };
}
