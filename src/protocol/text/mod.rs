//! The text protocol: finds a line and hands it to the reader of its verb.

mod admin;
mod keyed;
mod login;
pub mod reply;
pub mod retrieval;

use super::wire::{BAD_CHUNK, BAD_FORMAT, Words, unsigned};
use super::{Call, Command, Context, LONGEST_BUFFERED_LINE_BYTES, Parser, Reply, Step, meta};
use crate::op::{End, Op, PutMode};

/// Any line but a retrieval's must end within this many bytes.
const LONGEST_LINE_BYTES: usize = 2049;

/// Behind a longer length than this, nothing is taken for a value.
const LONGEST_DECLARED_BYTES: u32 = i32::MAX as u32 - 2;

/// A complete line at the front of the input.
#[derive(Clone, Debug)]
pub struct Line<'a> {
    input: &'a [u8],
    /// With its newline.
    len: usize,
    /// Those behind the verb.
    pub words: Words<'a>,
}

#[inline]
pub fn parse<'a>(parser: &mut Parser, input: &'a [u8], context: &'a mut Context) -> Step<'a> {
    let streams = parser.logged_in && retrieval::starts(input);
    let limit = if streams { LONGEST_BUFFERED_LINE_BYTES } else { LONGEST_LINE_BYTES };
    let Some(newline) = memchr::memchr(b'\n', &input[..input.len().min(limit)]) else {
        return match input.get(..limit) {
            None => Step::Need(input.len() + 1),
            Some(front) if streams => retrieval::stream(parser, front, context),
            Some(_) => Step::Took(limit, Command::Close(Reply::Silence)),
        };
    };
    let text = input[..newline].strip_suffix(b"\r").unwrap_or(&input[..newline]);
    let (verb, rest) =
        text.split_at(text.iter().position(|&byte| byte == b' ').unwrap_or(text.len()));
    let line = Line { input, len: newline + 1, words: Words::new(rest) };
    let concat = |end| PutMode::Concat { end, if_cas: None, vivify: false };
    match verb {
        _ if !parser.logged_in => login::parse(parser, verb, line),
        b"get" | b"gets" | b"gat" | b"gats" => retrieval::begin(parser, verb, line, context),
        b"set" => keyed::put(parser, PutMode::Set, line, context),
        b"add" => keyed::put(parser, PutMode::Add, line, context),
        b"replace" => keyed::put(parser, PutMode::Replace, line, context),
        b"append" => keyed::put(parser, concat(End::Back), line, context),
        b"prepend" => keyed::put(parser, concat(End::Front), line, context),
        b"cas" => keyed::put(parser, PutMode::Swap { cas: 0, allow_stale: false }, line, context),
        b"delete" | b"incr" | b"decr" | b"touch" => {
            Step::Took(line.len, keyed::simple(verb, line.words, context))
        }
        _ if line.len < 4 => line.means(Command::line(BAD_FORMAT, false)),
        b"ms" => meta::parse::put(parser, line, context),
        b"mg" | b"md" | b"ma" | b"me" => {
            Step::Took(line.len, meta::parse::simple(verb, line.words, context))
        }
        b"mn" => line.means(Command::line("MN", false)),
        _ => Step::Took(line.len, admin::parse(verb, line.words, context)),
    }
}

/// Reads the length of a value.
pub fn declared_len(word: Option<&[u8]>) -> Option<u32> {
    unsigned(word?).filter(|&len| len <= LONGEST_DECLARED_BYTES)
}

impl<'a> Line<'a> {
    pub fn means(&self, command: Command<'a>) -> Step<'a> {
        Step::Took(self.len, command)
    }

    /// Ends in `command` at once, and throws away the value that the line declared.
    pub fn refuses_value(&self, parser: &mut Parser, len: u32, command: Command<'a>) -> Step<'a> {
        parser.skip_bytes = len + 2;
        self.means(command)
    }

    /// Refuses the value of `call` as too large.
    pub fn oversize(&self, parser: &mut Parser, len: u32, call: Call<'a>, evict: bool) -> Step<'a> {
        self.refuses_value(parser, len, Command::Call(Call { op: Op::Oversize { evict }, ..call }))
    }

    /// Waits for the value behind the line, and makes a command of it.
    #[inline]
    pub fn with_value(
        &self,
        len: u32,
        noreply: bool,
        command: impl FnOnce(&'a [u8]) -> Command<'a>,
    ) -> Step<'a> {
        let end = self.len + len as usize + 2;
        match self.input.get(self.len..end) {
            None => Step::Need(end),
            Some([value @ .., b'\r', b'\n']) => Step::Took(end, command(value)),
            Some(_) => Step::Took(end, Command::line(BAD_CHUNK, noreply)),
        }
    }
}
