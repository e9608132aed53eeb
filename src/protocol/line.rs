//! A line of the text or meta protocol, and the value behind it.

use super::call::Call;
use super::command::{Command, Parsed};
use super::cursor::Cursor;
use super::scan;
use super::wire::{BAD_CHUNK, Words, unsigned};
use crate::op::{MAX_KEY_BYTES, Op};

/// A key with the end of its line.
pub const LONGEST_WORD_BYTES: usize = MAX_KEY_BYTES + b"\r\n".len();

/// A longer declared length is a format error, and no value is skipped for it.
const LONGEST_DECLARED_BYTES: u32 = i32::MAX as u32 - 2;

/// A complete line at the front of the input.
#[derive(Clone, Debug)]
pub struct Line<'a> {
    pub input: &'a [u8],
    /// With its newline.
    pub len: usize,
    /// The words after the verb.
    pub words: Words<'a>,
}

#[inline(always)]
pub fn well_formed_key(input: &[u8]) -> Option<(&[u8], bool, usize)> {
    word_at(input).filter(|(key, ..)| (1..=MAX_KEY_BYTES).contains(&key.len()))
}

/// The word at the very front, if it ends within a key's length; whether it ends the line; and
/// the bytes that it takes.
#[inline(always)]
pub fn word_at(input: &[u8]) -> Option<(&[u8], bool, usize)> {
    let end = scan::find_any(&input[..input.len().min(LONGEST_WORD_BYTES)], *b" \n")?;
    Some(match &input[..=end] {
        [word @ .., b' '] => (word, false, end + 1),
        [word @ .., b'\r', _] | [word @ .., _] => (word, true, end + 1),
        [] => return None,
    })
}

/// Reads the length of a value.
pub fn declared_len(word: Option<&[u8]>) -> Option<u32> {
    unsigned(word?).filter(|&len| len <= LONGEST_DECLARED_BYTES)
}

impl<'a> Line<'a> {
    pub fn means(&self, command: Command<'a>) -> Parsed<'a> {
        Parsed::Took(self.len, command)
    }

    /// Ends in `command` at once, and throws away the value that the line declared.
    pub fn refuses_value(&self, cursor: &mut Cursor, len: u32, command: Command<'a>) -> Parsed<'a> {
        cursor.skip_bytes = len + 2;
        self.means(command)
    }

    /// Refuses the value of `call` as too large.
    pub fn oversize(
        &self,
        cursor: &mut Cursor,
        len: u32,
        call: Call<'a>,
        evict: bool,
    ) -> Parsed<'a> {
        self.refuses_value(cursor, len, Command::Call(Call { op: Op::Oversize { evict }, ..call }))
    }

    /// Waits for the value behind the line, and makes a command of it.
    #[inline]
    pub fn with_value(
        &self,
        len: u32,
        noreply: bool,
        command: impl FnOnce(&'a [u8]) -> Command<'a>,
    ) -> Parsed<'a> {
        let end = self.len + len as usize + 2;
        match self.input.get(self.len..end) {
            None => Parsed::Need(end),
            Some([value @ .., b'\r', b'\n']) => Parsed::Took(end, command(value)),
            Some(_) => Parsed::Took(end, Command::line(BAD_CHUNK, noreply)),
        }
    }
}
