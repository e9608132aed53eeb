//! Chooses the protocol that reads a connection's next bytes.

use super::call::{Call, PlainGet};
use super::command::{Command, Parsed};
use super::context::Context;
use super::cursor::{Cursor, State};
use super::packet::REQUEST_MAGIC;
use super::role::{self, Role};
use super::settings::Dialects;
use super::{binary, follow, meta, text};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parser {
    pub(super) cursor: Cursor,
}

impl Parser {
    pub fn new(context: &Context) -> Self {
        Self::speaking(context.settings.dialects, context)
    }

    /// A parser for a client of a listener that has its own rule for protocols.
    pub fn speaking(dialects: Dialects, context: &Context) -> Self {
        let state = match dialects {
            Dialects::Any => State::Fresh,
            Dialects::Text => State::Line,
            Dialects::Binary => State::Packet,
        };
        let role = if context.logins { Role::Anonymous } else { Role::Admin };
        Self { cursor: Cursor { state, skip_bytes: 0, role } }
    }

    /// A parser for the process's own connections, which speak text and need no login.
    pub fn trusted() -> Self {
        Self { cursor: Cursor { state: State::Line, skip_bytes: 0, role: Role::Admin } }
    }

    /// Records the verdict on a [`Command::Login`].
    pub fn set_role(&mut self, role: Role) {
        self.cursor.role = role;
    }

    /// Whether what comes next goes on with a retrieval's keys, and so starts no new command.
    pub fn is_among_keys(&self) -> bool {
        matches!(self.cursor.state, State::Keys(_))
    }

    /// Reads the next key of a plain get in any protocol, if that is what comes next and nothing
    /// about it is unusual. This is [`Self::next`] for most of the traffic, at a fraction of the cost.
    #[inline(always)]
    pub fn next_get<'a>(&mut self, input: &'a [u8]) -> Option<(usize, PlainGet<'a>)> {
        let cursor = &mut self.cursor;
        match cursor.state {
            _ if !cursor.role.may_use_items() || cursor.skip_bytes > 0 => None,
            State::Line if input.starts_with(b"m") => meta::parse::plain_get(input),
            State::Line => text::retrieval::only_key(input),
            State::Packet => binary::plain_get(input),
            State::Keys(retrieval) => text::retrieval::plain_key(retrieval, cursor, input),
            _ => None,
        }
    }

    /// The same for a plain `set` of the text protocol.
    #[inline(always)]
    pub fn next_set<'a>(&self, input: &'a [u8], context: &Context) -> Option<(usize, Call<'a>)> {
        let Cursor { state: State::Line, skip_bytes: 0, role } = self.cursor else { return None };
        role.may_use_items().then(|| text::keyed::plain_set(input, context))?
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
        if cursor.state == State::Fresh {
            cursor.state = if first == REQUEST_MAGIC { State::Packet } else { State::Line };
        }
        let mut step = match cursor.state {
            State::Fresh | State::Line => text::parse(cursor, input, context),
            State::Keys(retrieval) => text::retrieval::next_key(retrieval, cursor, input, 0),
            State::RestOfLine => text::retrieval::skip_line(cursor, input),
            State::Block { left_bytes } => follow::piece(cursor, left_bytes, input),
            State::Packet => binary::parse(cursor, input, context),
        };
        if cursor.role != Role::Admin
            && let Parsed::Took(_, command) = &mut step
        {
            role::enforce(cursor, command);
        }
        step
    }
}
