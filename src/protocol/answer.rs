//! Words the outcome of a call in the protocol that made it.

use bytes::BytesMut;

use super::call::{Call, Style};
use super::{binary, meta, text};
use crate::op::{Clock, ItemInfo, Outcome, Value};

impl Call<'_> {
    /// Appends the reply, if the client wants one. A postponed call has none yet.
    #[inline(always)]
    pub fn answer(&self, outcome: &Outcome<impl Value>, clock: Clock, out: &mut BytesMut) {
        match self.style {
            _ if matches!(outcome, Outcome::Postponed(_)) => {}
            Style::Values { cas, last } => text::reply::value(self.key, outcome, cas, last, out),
            Style::Text { noreply: true } => {}
            Style::Text { noreply: false } => text::reply::status(&self.op, outcome, out),
            Style::Meta(style) => meta::reply::write(self, style, outcome, clock, out),
            Style::Binary { opcode, opaque } => {
                binary::reply::write(self, opcode, opaque, outcome, out)
            }
        }
    }

    /// Appends the reply to a hit without the bytes of its value, and returns where they belong.
    pub fn frame(&self, item: ItemInfo, clock: Clock, out: &mut BytesMut) -> usize {
        self.answer(&Outcome::Found(item, Some(&[][..])), clock, out);
        let behind = match self.style {
            Style::Values { last: true, .. } => "\r\nEND\r\n",
            Style::Values { .. } | Style::Text { .. } | Style::Meta(_) => "\r\n",
            Style::Binary { .. } => "",
        };
        out.len() - behind.len()
    }
}
