//! `get`, `gets`, `gat` and `gats`, read one key at a time so that a line may be of any length.

use crate::op::{Get, MAX_KEY_BYTES, Op};
use crate::protocol::call::{Call, PlainGet, Style};
use crate::protocol::command::{Command, Parsed};
use crate::protocol::context::Context;
use crate::protocol::cursor::{Cursor, ParserState, Retrieval};
use crate::protocol::line::{LONGEST_WORD_BYTES, Line, well_formed_key, word_at};
use crate::protocol::wire::{BAD_EXPTIME, BAD_FORMAT, Words, signed};

#[inline]
pub(super) fn starts(input: &[u8]) -> bool {
    matches!(input, [b'g', b'e' | b'a', b't', b' ', ..] | [b'g', b'e' | b'a', b't', b's', b' ', ..])
}

/// Reads `get <key>`, if that is the whole line.
#[inline(always)]
pub fn only_key(input: &[u8]) -> Option<(usize, PlainGet<'_>)> {
    let (key, true, len) = well_formed_key(input.strip_prefix(b"get ")?)? else { return None };
    let style = Style::Values { cas: false, last: true };
    Some((b"get ".len() + len, PlainGet { key, style, flags_len: 0 }))
}

/// Starts on a line that is all there, unless any part of it is bad.
#[inline]
pub(super) fn begin<'a>(
    cursor: &mut Cursor,
    verb: &[u8],
    line: Line<'a>,
    context: &Context,
) -> Parsed<'a> {
    let mut words = line.words.clone();
    let retrieval = match read_options(verb, &mut words, context) {
        Ok(_) if has_long_word(words.rest()) => {
            return line.means(Command::line(BAD_FORMAT, false));
        }
        Ok(retrieval) => retrieval,
        Err(error) => return line.means(Command::line(error, false)),
    };
    let keys_at = verb.len() + line.words.rest().len() - words.rest().len();
    cursor.state = ParserState::Keys(retrieval);
    next_key(retrieval, cursor, line.input, keys_at)
}

/// Starts on a line of which `front` is all that will be buffered.
pub(super) fn stream<'a>(cursor: &mut Cursor, front: &'a [u8], context: &Context) -> Parsed<'a> {
    let mut words = Words::new(front);
    let verb = words.next().unwrap_or_default();
    let (state, command) = match read_options(verb, &mut words, context) {
        Ok(retrieval) => (ParserState::Keys(retrieval), Command::Nothing),
        Err(error) => (ParserState::RestOfLine, Command::line(error, false)),
    };
    cursor.state = state;
    Parsed::Took(front.len() - words.rest().len(), command)
}

pub fn skip_line<'a>(cursor: &mut Cursor, input: &[u8]) -> Parsed<'a> {
    let Some(newline) = memchr::memchr(b'\n', input) else {
        return Parsed::Took(input.len(), Command::Nothing);
    };
    cursor.state = ParserState::Line;
    Parsed::Took(newline + 1, Command::Nothing)
}

/// Looks for a word longer than a key, in strides of a key's length.
fn has_long_word(mut words: &[u8]) -> bool {
    while let Some(stride) = words.get(..=MAX_KEY_BYTES) {
        let Some(space) = memchr::memrchr(b' ', stride) else { return true };
        words = &words[space + 1..];
    }
    false
}

/// Reads what stands before the keys, and makes sure that there is one.
#[inline]
fn read_options(
    verb: &[u8],
    words: &mut Words,
    context: &Context,
) -> Result<Retrieval, &'static str> {
    let exptime = if verb.starts_with(b"gat") { words.next() } else { None };
    if words.rest().iter().all(|&byte| byte == b' ') {
        return Err(BAD_FORMAT);
    }
    let touch = exptime.map(|word| signed(word).ok_or(BAD_EXPTIME)).transpose()?;
    Ok(Retrieval { cas: verb.ends_with(b"s"), touch: touch.map(|exptime| context.ttl(exptime)) })
}

/// Reads a key at the very front, unless it is to be touched.
#[inline(always)]
pub fn plain_key<'a>(
    retrieval: Retrieval,
    cursor: &mut Cursor,
    input: &'a [u8],
) -> Option<(usize, PlainGet<'a>)> {
    let (key, last, len) = retrieval.touch.is_none().then(|| well_formed_key(input))??;
    if last {
        cursor.state = ParserState::Line;
    }
    Some((len, PlainGet { key, style: Style::Values { cas: retrieval.cas, last }, flags_len: 0 }))
}

/// Reads the first key at or behind `from`, or the end of the line.
#[inline]
pub fn next_key<'a>(
    retrieval: Retrieval,
    cursor: &mut Cursor,
    input: &'a [u8],
    from: usize,
) -> Parsed<'a> {
    let start = from + input[from..].iter().take_while(|&&byte| byte == b' ').count();
    let ahead = &input[start..input.len().min(start + LONGEST_WORD_BYTES)];
    let (key, last, taken) = match word_at(ahead) {
        Some(word) => word,
        None if ahead.len() == LONGEST_WORD_BYTES => (ahead, false, ahead.len()),
        None if start > 0 => return Parsed::Took(start, Command::Nothing),
        None => return Parsed::Need(input.len() + 1),
    };
    if last {
        cursor.state = ParserState::Line;
    } else if key.len() > MAX_KEY_BYTES {
        cursor.state = ParserState::RestOfLine;
    }
    let command = match key.len() {
        0 => Command::line("END", false),
        1..=MAX_KEY_BYTES => {
            let op = retrieval
                .touch
                .map_or(Op::READ, |ttl| Op::Get(Get { touch: Some(ttl), ..Get::READ }));
            Command::Call(Call::new(key, op, Style::Values { cas: retrieval.cas, last }))
        }
        _ => Command::line(BAD_FORMAT, false),
    };
    Parsed::Took(start + taken, command)
}
