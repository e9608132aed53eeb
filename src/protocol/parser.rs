//! Chooses the protocol that reads a connection's next bytes.

use super::call::{Call, PlainGet};
use super::command::{Command, Parsed};
use super::context::Context;
use super::cursor::{Cursor, ParserState};
use super::line::well_formed_key;
use super::packet::REQUEST_MAGIC;
use super::role::{self, Role};
use super::settings::Dialects;
use super::{binary, meta, text};
use crate::op::Op;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parser {
    pub(super) cursor: Cursor,
}

/// Reads the commands that make up most of the traffic, at a fraction of the cost of
/// [`Parser::next`]. They change nothing in their parser.
#[derive(Clone, Copy, Debug)]
pub struct PlainParser {
    is_binary: bool,
}

impl PlainParser {
    /// Reads a get of one key in any protocol, unless anything about it is unusual.
    #[inline(always)]
    pub fn next_get(self, input: &[u8]) -> Option<(usize, PlainGet<'_>)> {
        match input {
            _ if self.is_binary => binary::plain_get(input),
            [b'm', ..] => meta::parse::plain_get(input),
            _ => text::retrieval::only_key(input),
        }
    }

    /// The same for a `set` of the text protocol.
    #[inline(always)]
    pub fn next_set<'a>(self, input: &'a [u8], context: &Context) -> Option<(usize, Call<'a>)> {
        if self.is_binary { None } else { text::keyed::plain_set(input, context) }
    }
}

/// A command with a gap for its key. A client's batch of touches, leases, counters or deletes is
/// mostly one line over and over, and each that fits means the same operation in the same style.
#[derive(Clone, Copy, Debug)]
pub struct Template<'a> {
    before_key: &'a [u8],
    behind_key: &'a [u8],
}

impl Template<'_> {
    /// With any key in its gap, such a command is still within the limit of a line.
    const LONGEST_BYTES: usize = 1024;
    /// As the last word of a line, this key is also taken for the option.
    const NOREPLY: &'static [u8] = b"noreply";

    /// Reads a command that fits, and returns its length and its key.
    #[inline(always)]
    pub fn next(self, input: &[u8]) -> Option<(usize, &[u8])> {
        let rest = input.strip_prefix(self.before_key)?;
        let (key, ..) = well_formed_key(rest)?;
        let rest = rest[key.len()..].strip_prefix(self.behind_key)?;
        (key != Self::NOREPLY).then_some((input.len() - rest.len(), key))
    }
}

impl Parser {
    pub fn new(context: &Context) -> Self {
        Self::speaking(context.settings.dialects, context)
    }

    /// A parser for a client of a listener that has its own rule for protocols.
    pub fn speaking(dialects: Dialects, context: &Context) -> Self {
        let state = match dialects {
            Dialects::Any => ParserState::Fresh,
            Dialects::Text => ParserState::Line,
            Dialects::Binary => ParserState::Packet,
        };
        let role = if context.logins { Role::Anonymous } else { Role::Admin };
        Self { cursor: Cursor { state, skip_bytes: 0, role } }
    }

    /// A parser for the process's own connections, which speak text and need no login.
    pub fn trusted() -> Self {
        Self { cursor: Cursor { state: ParserState::Line, skip_bytes: 0, role: Role::Admin } }
    }

    /// Records the verdict on a [`Command::Login`].
    pub fn set_role(&mut self, role: Role) {
        self.cursor.role = role;
    }

    /// Whether what comes next goes on with a retrieval's keys, and so starts no new command.
    pub fn is_among_keys(&self) -> bool {
        matches!(self.cursor.state, ParserState::Keys(_))
    }

    /// Reads the next key of a text retrieval, if that comes next and nothing about it is unusual.
    #[inline(always)]
    pub fn next_key<'a>(&mut self, input: &'a [u8]) -> Option<(usize, PlainGet<'a>)> {
        let ParserState::Keys(retrieval) = self.cursor.state else { return None };
        let cursor = &mut self.cursor;
        cursor.role.may_use_items().then(|| text::retrieval::plain_key(retrieval, cursor, input))?
    }

    /// The parser of the fast path, if a new command comes next and the client may use items.
    #[inline(always)]
    pub fn between_commands(&self) -> Option<PlainParser> {
        let Cursor { state, skip_bytes, role } = self.cursor;
        (matches!(state, ParserState::Line | ParserState::Packet)
            && skip_bytes == 0
            && role.may_use_items())
        .then_some(PlainParser { is_binary: state == ParserState::Packet })
    }

    /// The template of the `call` that it has just read from the bytes of `command`. There is none if
    /// that has a value, or has changed the parser from what it was `before`.
    #[inline]
    pub fn template<'a>(
        &self,
        before: Self,
        command: &'a [u8],
        call: &Call,
    ) -> Option<Template<'a>> {
        let is_fit = *self == before
            && self.cursor.state != ParserState::Packet
            && !matches!(call.op, Op::Put(_) | Op::Oversize { .. })
            && command.len() <= Template::LONGEST_BYTES
            && call.key != Template::NOREPLY;
        // A key that came in base64 lies outside the command.
        let key_at = call.key.as_ptr().addr().checked_sub(command.as_ptr().addr());
        let (before_key, rest) = command.split_at_checked(key_at.filter(|_| is_fit)?)?;
        Some(Template { before_key, behind_key: rest.get(call.key.len()..)? })
    }

    /// Reads one command from the front of `input`. A [`Parsed::Need`] takes nothing.
    #[inline]
    pub fn next<'a>(&mut self, input: &'a [u8], context: &'a mut Context) -> Parsed<'a> {
        let cursor = &mut self.cursor;
        let Some(&first) = input.first() else { return Parsed::Need(1) };
        if cursor.skip_bytes > 0 {
            let skipped = input.len().min(cursor.skip_bytes as usize);
            cursor.skip_bytes -= skipped as u32;
            return Parsed::Took(skipped, Command::Nothing);
        }
        if cursor.state == ParserState::Fresh {
            cursor.state =
                if first == REQUEST_MAGIC { ParserState::Packet } else { ParserState::Line };
        }
        let mut step = match cursor.state {
            ParserState::Fresh | ParserState::Line => text::parse(cursor, input, context),
            ParserState::Keys(retrieval) => text::retrieval::next_key(retrieval, cursor, input, 0),
            ParserState::RestOfLine => text::retrieval::skip_line(cursor, input),
            ParserState::Packet => binary::parse(cursor, input, context),
        };
        if cursor.role != Role::Admin
            && let Parsed::Took(_, command) = &mut step
            && role::enforce(cursor.role, command)
            && let ParserState::Keys(_) = cursor.state
        {
            // A retrieval gets one denial for all its keys.
            cursor.state = ParserState::RestOfLine;
        }
        step
    }
}
