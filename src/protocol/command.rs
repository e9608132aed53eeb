//! What a parser yields, whichever protocol it read.

use bytes::BytesMut;

use super::wire::Put;
use super::{Admin, Voice, binary, meta, text};
use crate::op::{Clock, ItemInfo, Op, Outcome, Value};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Command<'a> {
    Call(Call<'a>),
    /// Answered without the store.
    Reply(Reply),
    /// Concerns the whole server, and waits for all earlier commands of its connection.
    Admin(Admin, Voice),
    Login(Login<'a>),
    /// Ends the connection after this last reply.
    Close(Reply),
    /// Input that asks for nothing, such as the value behind a refused header.
    Nothing,
}

impl Command<'_> {
    /// A fixed line of text, or nothing under `noreply`.
    pub(super) fn line(text: &'static str, noreply: bool) -> Self {
        if noreply { Self::Nothing } else { Self::Reply(Reply::Line(text)) }
    }
}

/// An operation on one key, with all that is needed to word its reply on another core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    pub key: &'a [u8],
    pub op: Op,
    pub value: &'a [u8],
    pub style: Style,
    /// A meta command's flags as they were sent, since the reply follows their order.
    pub flags: &'a [u8],
}

impl<'a> Call<'a> {
    /// The most that a reply adds to the value it carries.
    pub const REPLY_OVERHEAD_BYTES: usize = 640;

    #[inline]
    pub(super) fn new(key: &'a [u8], op: Op, style: Style) -> Self {
        Self { key, op, value: &[], style, flags: &[] }
    }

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

/// How a call's reply is worded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Style {
    /// One key of a text retrieval. The last brings the `END`.
    Values {
        cas: bool,
        last: bool,
    },
    Text {
        noreply: bool,
    },
    Meta(meta::Style),
    Binary {
        opcode: u8,
        opaque: u32,
    },
}

/// A reply that is known as soon as its request is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reply {
    Silence,
    Line(&'static str),
    Packet(binary::reply::Head, &'static str),
    Version(Voice),
}

impl Reply {
    pub fn write(self, out: &mut BytesMut) {
        match self {
            Self::Silence => {}
            Self::Line(text) => _ = out.line(text),
            Self::Packet(head, body) => head.write(&[], body.as_bytes(), out),
            Self::Version(Voice::Text { .. }) => _ = out.bytes(b"VERSION ").line(super::VERSION),
            Self::Version(Voice::Binary(head)) => Self::Packet(head, super::VERSION).write(out),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Login<'a> {
    pub user: &'a [u8],
    pub password: &'a [u8],
    pub(super) voice: Voice,
}

impl Login<'_> {
    /// The longest user name and password, together.
    pub const MAX_BYTES: usize = 4096;

    pub fn verdict(&self, accepted: bool) -> Reply {
        match (self.voice, accepted) {
            (Voice::Text { .. }, true) => Reply::Line("STORED"),
            (Voice::Text { .. }, false) => Reply::Line("CLIENT_ERROR authentication failure"),
            (Voice::Binary(head), true) => Reply::Packet(head, "Authenticated"),
            (Voice::Binary(head), false) => head.fail(binary::Status::AuthFailure),
        }
    }
}

/// Shows neither name nor password, so that no log can.
impl std::fmt::Debug for Login<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Login").finish_non_exhaustive()
    }
}
