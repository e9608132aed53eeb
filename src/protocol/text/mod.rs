//! The text protocol: finds a line and hands it to the reader of its verb.

mod admin;
pub mod keyed;
mod login;
pub mod reply;
pub mod retrieval;

use super::command::{Command, Parsed};
use super::context::Context;
use super::cursor::Cursor;
use super::line::Line;
use super::reply::Reply;
use super::wire::{BAD_FORMAT, Words};
use super::{follow, meta};
use crate::op::{End, PutMode};

/// Any line but a retrieval's must end within this many bytes.
const LONGEST_LINE_BYTES: usize = 2049;

/// A retrieval line up to this long is checked whole before any key runs; a longer one streams.
pub const LONGEST_BUFFERED_LINE_BYTES: usize = 8 << 10;

#[inline]
pub fn parse<'a>(cursor: &mut Cursor, input: &'a [u8], context: &'a mut Context) -> Parsed<'a> {
    let streams = cursor.is_logged_in() && retrieval::starts(input);
    let limit = if streams { LONGEST_BUFFERED_LINE_BYTES } else { LONGEST_LINE_BYTES };
    let Some(newline) = memchr::memchr(b'\n', &input[..input.len().min(limit)]) else {
        return match input.get(..limit) {
            None => Parsed::Need(input.len() + 1),
            Some(front) if streams => retrieval::stream(cursor, front, context),
            Some(_) => Parsed::Took(limit, Command::Close(Reply::Silence)),
        };
    };
    let text = input[..newline].strip_suffix(b"\r").unwrap_or(&input[..newline]);
    let (verb, rest) =
        text.split_at(text.iter().position(|&byte| byte == b' ').unwrap_or(text.len()));
    let line = Line { input, len: newline + 1, words: Words::new(rest) };
    let concat = |end| PutMode::Concat { end, if_cas: None, vivify: false };
    match verb {
        _ if !cursor.is_logged_in() => login::parse(cursor, verb, line),
        b"get" | b"gets" | b"gat" | b"gats" => retrieval::begin(cursor, verb, line, context),
        b"set" => keyed::put(cursor, PutMode::Set, line, context),
        b"add" => keyed::put(cursor, PutMode::Add, line, context),
        b"replace" => keyed::put(cursor, PutMode::Replace, line, context),
        b"append" => keyed::put(cursor, concat(End::Back), line, context),
        b"prepend" => keyed::put(cursor, concat(End::Front), line, context),
        b"cas" => keyed::put(cursor, PutMode::Swap { cas: 0, allow_stale: false }, line, context),
        b"delete" | b"incr" | b"decr" | b"touch" => {
            Parsed::Took(line.len, keyed::simple(verb, line.words, context))
        }
        _ if line.len < 4 => line.means(Command::line(BAD_FORMAT, false)),
        b"ms" => meta::parse::put(cursor, line, context),
        b"mg" | b"md" | b"ma" | b"me" => {
            Parsed::Took(line.len, meta::parse::simple(verb, line.words, context))
        }
        b"follow" => Parsed::Took(line.len, follow::parse(line.words, context)),
        b"mn" => line.means(Command::line("MN", false)),
        _ => Parsed::Took(line.len, admin::parse(verb, line.words, context)),
    }
}
