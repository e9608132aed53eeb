//! Formats the outcome of a call in the protocol that made it.

use super::call::{Call, Style};
use super::wire::{Output, Writer, failure};
use super::{binary, meta, text};
use crate::op::{Clock, Outcome, Value};

impl Call<'_> {
    /// Appends the reply, if the client wants one. A postponed call has none yet.
    #[inline(always)]
    pub fn answer(&self, outcome: &Outcome<impl Value>, clock: Clock, out: &mut impl Output) {
        match self.style {
            _ if matches!(outcome, Outcome::Postponed(_)) => {}
            Style::Values { cas, last } => text::reply::value(self.key, outcome, cas, last, out),
            Style::Text { noreply: true } => {}
            Style::Text { noreply: false } => text::reply::status(&self.op, outcome, out),
            Style::Meta(style) => meta::reply::write(self, style, outcome, clock, out),
            Style::Record => self.write_record(outcome, clock, out),
            Style::Binary { opcode, opaque } => {
                binary::reply::write(self.key, opcode, opaque, outcome, out)
            }
        }
    }

    #[cold]
    fn write_record(&self, outcome: &Outcome<impl Value>, clock: Clock, out: &mut impl Output) {
        match outcome {
            Outcome::Found(item, Some(value)) => {
                let len = self.flags.len() + self.key.len() + item.len as usize;
                out.bytes(b"VA ").number(len).bytes(b" ").number(clock.now.micros()).line("");
                out.bytes(self.flags).bytes(self.key).value(value).line("")
            }
            Outcome::Miss => out.line("EN"),
            _ => out.line(failure(&self.op, outcome)),
        };
    }
}

impl Style {
    /// What stands behind the value in the reply to a hit.
    pub fn trailer(self) -> &'static [u8] {
        match self {
            Self::Values { last: true, .. } => b"\r\nEND\r\n",
            Self::Values { .. } | Self::Text { .. } | Self::Meta(_) | Self::Record => b"\r\n",
            Self::Binary { .. } => b"",
        }
    }
}

/// The fast path for the reply to a plain text or binary get. Each method returns the reply's
/// length.
impl Style {
    #[inline(always)]
    pub fn write_hit(self, key: &[u8], flags: u32, cas: u64, value: &[u8], to: &mut [u8]) -> usize {
        let len = value.len() as u32;
        // Each arm has a writer of its own, so that the first can keep it in registers.
        match self {
            Self::Values { cas: shows_cas, last } => {
                let out = &mut Writer::new(to);
                text::reply::hit(key, flags, len, shows_cas.then_some(cas), out).bytes(value);
                if last { out.bytes(b"\r\nEND\r\n") } else { out.bytes(b"\r\n") }.written_bytes()
            }
            Self::Binary { opcode, opaque } => {
                let out = &mut Writer::new(to);
                binary::reply::hit(opcode, opaque, key, (flags, cas, len), out)
                    .bytes(value)
                    .written_bytes()
            }
            _ => unreachable!("no plain get has this style"),
        }
    }

    #[inline]
    pub fn write_miss(self, key: &[u8], to: &mut [u8]) -> usize {
        let (mut out, miss) = (Writer::new(to), &Outcome::<&[u8]>::Miss);
        match self {
            Self::Binary { opcode, opaque } => {
                binary::reply::write(key, opcode, opaque, miss, &mut out)
            }
            Self::Values { last: true, .. } => _ = out.bytes(b"END\r\n"),
            _ => {}
        }
        out.written_bytes()
    }
}
