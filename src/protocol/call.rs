//! An operation on a key as a client asked for it.

use crate::op::{MAX_KEY_BYTES, Op};

/// An operation on one key, with all that is needed to format its reply on another core.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Call<'a> {
    pub key: &'a [u8],
    pub op: Op,
    pub value: &'a [u8],
    pub style: Style,
    /// A meta command's flags as they were sent, since the reply follows their order. For
    /// [`Style::Record`], whoever runs the call puts the head of the record here.
    pub flags: &'a [u8],
}

impl<'a> Call<'a> {
    /// The most that a reply adds to the value it carries.
    pub const MOST_OVERHEAD_BYTES: usize = 2 * MAX_KEY_BYTES + 192;

    #[inline]
    pub(super) fn new(key: &'a [u8], op: Op, style: Style) -> Self {
        Self { key, op, value: &[], style, flags: &[] }
    }
}

/// A call of [`Op::Read`], which is most of the traffic and needs less to describe it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PlainGet<'a> {
    pub key: &'a [u8],
    pub style: Style,
    /// The length of a meta command's flags, which lie right behind its key.
    pub flags_len: u8,
}

/// How a call's reply is formatted.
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
    Meta(MetaStyle),
    Binary {
        opcode: u8,
        opaque: u32,
    },
    /// The item's record, for a server that follows this one.
    Record,
}

impl Style {
    /// The most that a reply of this style adds to the value that it carries.
    #[inline]
    pub fn overhead_bytes(self, key_len: usize) -> usize {
        match self {
            Self::Text { .. } => 72,
            Self::Values { .. } | Self::Binary { .. } => Self::hit_overhead_bytes(key_len),
            Self::Meta(_) | Self::Record => 2 * key_len + 192,
        }
    }

    /// The same for a retrieval of the text or binary protocol.
    #[inline(always)]
    pub const fn hit_overhead_bytes(key_len: usize) -> usize {
        key_len + 72
    }
}

/// What the reply needs to know of a meta command, beside its operation and its flags.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MetaStyle {
    /// `q`: leave out the reply to a miss of `mg`, or to a success of any other command.
    pub(super) quiet: bool,
    /// `v`
    pub(super) value: bool,
    /// `b`
    pub(super) base64: bool,
    /// `O` was too long, and that is all the reply says.
    pub(super) long_opaque: bool,
    /// No `b`, `h`, `l` or `t`, so [`Self::write_hit`] and [`Self::write_miss`] can format the
    /// reply.
    pub is_plain: bool,
}
