//! Where a connection stands in its input, and which protocol reads the next bytes.

use super::text::retrieval::Retrieval;
use super::{Call, Command, Dialects, Settings, binary, meta, text};
use crate::op::{Clock, MAX_KEY_BYTES, Ttl};

/// A retrieval line up to this long is checked whole before any key runs; a longer one streams.
pub const LONGEST_BUFFERED_LINE_BYTES: usize = 8 << 10;

/// What all the parsers of a core share.
#[derive(Debug)]
pub struct Context {
    pub settings: Settings,
    pub clock: Clock,
    /// Whether the server has passwords.
    pub(super) logins: bool,
    /// Holds a key that came in base64, until the next command is read.
    pub(super) decoded_key: [u8; MAX_KEY_BYTES],
}

impl Context {
    pub fn new(settings: Settings, logins: bool) -> Self {
        Self { settings, clock: Clock::default(), logins, decoded_key: [0; MAX_KEY_BYTES] }
    }

    pub(super) fn ttl(&self, exptime: i64) -> Ttl {
        Ttl::from_exptime(exptime, self.clock)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step<'a> {
    /// Nothing can be read until the input is this long.
    Need(usize),
    /// The first so many bytes held this command.
    Took(usize, Command<'a>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Parser {
    pub(super) state: State,
    /// Bytes to throw away first: the value behind a refused header.
    pub(super) skip_bytes: u32,
    pub(super) logged_in: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    /// The first byte will settle the protocol.
    Fresh,
    Line,
    Keys(Retrieval),
    /// In a streamed line that turned out bad.
    RestOfLine,
    Packet,
}

impl Parser {
    pub fn new(context: &Context) -> Self {
        let state = match context.settings.dialects {
            Dialects::Any => State::Fresh,
            Dialects::Text => State::Line,
            Dialects::Binary => State::Packet,
        };
        Self { state, skip_bytes: 0, logged_in: !context.logins }
    }

    /// A parser for the process's own connections, which speak text and need no login.
    pub fn trusted() -> Self {
        Self { state: State::Line, skip_bytes: 0, logged_in: true }
    }

    /// Records the verdict on a [`Command::Login`].
    pub fn set_logged_in(&mut self, logged_in: bool) {
        self.logged_in = logged_in;
    }

    /// Whether the next step goes on with a retrieval's keys, and so starts no new command.
    pub fn is_among_keys(&self) -> bool {
        matches!(self.state, State::Keys(_))
    }

    /// Reads the next key of a plain get in any protocol, if that is what comes next and nothing
    /// about it is unusual. This is [`Self::next`] for most of the traffic, at a fraction of the cost.
    #[inline(always)]
    pub fn next_read<'a>(&mut self, input: &'a [u8]) -> Option<(usize, Call<'a>)> {
        match self.state {
            _ if !self.logged_in || self.skip_bytes > 0 => None,
            State::Line if input.starts_with(b"m") => meta::parse::plain_get(input),
            State::Line => text::retrieval::only_key(input),
            State::Packet => binary::plain_get(input),
            State::Keys(retrieval) => retrieval.plain_key(self, input),
            _ => None,
        }
    }

    /// Reads one command from the front of `input`. A [`Step::Need`] takes nothing.
    #[inline]
    pub fn next<'a>(&mut self, input: &'a [u8], context: &'a mut Context) -> Step<'a> {
        let Some(&first) = input.first() else { return Step::Need(1) };
        if self.skip_bytes > 0 {
            let skipped = input.len().min(self.skip_bytes as usize);
            self.skip_bytes -= skipped as u32;
            return Step::Took(skipped, Command::Nothing);
        }
        if self.state == State::Fresh {
            self.state = if first == binary::REQUEST_MAGIC { State::Packet } else { State::Line };
        }
        match self.state {
            State::Fresh | State::Line => text::parse(self, input, context),
            State::Keys(retrieval) => retrieval.next_key(self, input, 0),
            State::RestOfLine => text::retrieval::skip_line(self, input),
            State::Packet => binary::parse(self, input, context),
        }
    }
}
