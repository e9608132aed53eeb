//! The `follow` commands, by which a source lends a server its items, and the records they carry.
//!
//! A *block* is a run of records behind a line that gives its length. Numbers are little-endian.
//!
//! ```text
//! every record   tag:1  key_len:1  key
//! an item adds   marks:1  queue:1  hits:1  clock:1  expiry:8  cas:8  flags:4  len:4  value
//! ```
//!
//! Two releases speak this to each other in an upgrade, so any change needs a new [`VERSION`].

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::admin::{Admin, ReplyFormat};
use super::command::{Command, Parsed};
use super::context::Context;
use super::cursor::{Cursor, State};
use super::wire::{BAD_FORMAT, Words, unsigned};
use crate::op::{Clock, Deadline, MAX_KEY_BYTES, Time, Value};

pub const VERSION: u64 = 1;

/// A block may be this much longer than the largest value.
pub const BLOCK_SLACK_BYTES: usize = 512 << 10;

/// The highest floor for CAS values, which leaves them room to rise.
const MAX_CAS_FLOOR: u64 = 1 << 62;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// Makes the connection a stream of orders. `flush_at` is in Unix microseconds, or 0.
    Attach {
        session: u64,
        cas_floor: u64,
        flush_at: u64,
    },
    /// Brings items, and says that the orders of all rounds up to `done` have been carried out.
    Fill {
        session: u64,
        done: u64,
        block_bytes: u32,
    },
    End {
        session: u64,
    },
    /// Asks a source for what its follower must inherit.
    Describe,
    /// Has a source carry out orders.
    Serve {
        block_bytes: u32,
    },
    /// Has a source give up its hottest items.
    Take,
    /// What has arrived of a block. A block is never awaited whole, as a value is: that takes a
    /// reservation, and all of those may be held by calls that wait for this very block.
    Piece {
        is_last: bool,
    },
}

impl Follow {
    pub fn block_bytes(self) -> u32 {
        match self {
            Self::Fill { block_bytes, .. } | Self::Serve { block_bytes } => block_bytes,
            _ => 0,
        }
    }
}

/// Of a command with a block, only the last piece is answered.
pub(super) fn parse<'a>(cursor: &mut Cursor, mut words: Words, context: &Context) -> Command<'a> {
    let verb = words.next().unwrap_or_default();
    let mut numbers = [0; 4];
    let mut count = 0;
    for word in words {
        let Some((place, number)) = numbers.get_mut(count).zip(unsigned(word)) else {
            return Command::line(BAD_FORMAT, false);
        };
        (*place, count) = (number, count + 1);
    }
    let follow = match (verb, &numbers[..count]) {
        (b"attach", &[VERSION, session, cas_floor @ ..=MAX_CAS_FLOOR, flush_at]) => {
            Some(Follow::Attach { session, cas_floor, flush_at })
        }
        (b"attach", &[version, ..]) if version != VERSION => {
            return Command::line("CLIENT_ERROR follow speaks version 1", false);
        }
        (b"fill", &[session, done, len]) => {
            len.try_into().ok().map(|block_bytes| Follow::Fill { session, done, block_bytes })
        }
        (b"end", &[session]) => Some(Follow::End { session }),
        (b"describe", []) => Some(Follow::Describe),
        (b"serve", &[len]) => len.try_into().ok().map(|block_bytes| Follow::Serve { block_bytes }),
        (b"take", []) => Some(Follow::Take),
        _ => None,
    };
    let Some(follow) = follow else { return Command::line(BAD_FORMAT, false) };
    let left_bytes = follow.block_bytes();
    if left_bytes as usize > context.settings.max_value_bytes + BLOCK_SLACK_BYTES {
        cursor.skip_bytes = left_bytes;
        return Command::line("CLIENT_ERROR block too large", false);
    }
    if left_bytes > 0 {
        cursor.state = State::Block { left_bytes };
    }
    Command::Admin(Admin::Follow(follow), ReplyFormat::Text { noreply: left_bytes > 0 }, b"")
}

pub(super) fn piece<'a>(cursor: &mut Cursor, left_bytes: u32, input: &'a [u8]) -> Parsed<'a> {
    let piece = &input[..input.len().min(left_bytes as usize)];
    let left_bytes = left_bytes - piece.len() as u32;
    let is_last = left_bytes == 0;
    cursor.state = if is_last { State::Line } else { State::Block { left_bytes } };
    let (admin, format) =
        (Admin::Follow(Follow::Piece { is_last }), ReplyFormat::Text { noreply: !is_last });
    Parsed::Took(piece.len(), Command::Admin(admin, format, piece))
}

/// Why a server stopped following.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Finished,
    Flushed,
    Left,
    Silent,
    Behind,
    Prefixes,
}

impl Ending {
    const ALL: [Self; 6] =
        [Self::Finished, Self::Flushed, Self::Left, Self::Silent, Self::Behind, Self::Prefixes];

    pub fn named(word: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|ending| ending.word().as_bytes() == word)
    }

    pub fn word(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Flushed => "flushed",
            Self::Left => "left",
            Self::Silent => "silent",
            Self::Behind => "behind",
            Self::Prefixes => "prefixes",
        }
    }

    pub fn cause(self) -> &'static str {
        match self {
            Self::Finished => "the source has finished",
            Self::Flushed => "flush_all has ended all of the source's items",
            Self::Left => "the source has left",
            Self::Silent => "the source was silent",
            Self::Behind => "the source did not keep up with the deletes",
            Self::Prefixes => "delete_prefix was given too many prefixes",
        }
    }

    /// Whether items were left behind that the server should have had.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::Finished | Self::Flushed)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Record<'a> {
    /// An order: send this key's item.
    Fetch(&'a [u8]),
    /// An order: delete this key. As an answer: the source cannot say what it holds under it.
    Delete(&'a [u8]),
    Missing(&'a [u8]),
    Item(Item<'a, &'a [u8]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Item<'a, V> {
    pub key: &'a [u8],
    pub value: V,
    pub value_bytes: u32,
    pub flags: u32,
    /// 0 lets the server choose.
    pub cas: u64,
    pub expiry: Expiry,
    /// The sum of [`mark`]s.
    pub marks: u8,
    /// Cold, hot, warm and temporary are 0 to 3.
    pub queue: u8,
    /// Uses that the LRU has yet to reward.
    pub hits: u8,
}

pub mod mark {
    pub const FETCHED: u8 = 1;
    pub const STALE: u8 = 2;
    pub const LEASED: u8 = 4;
    pub const BINARY_KEY: u8 = 8;
    pub const WAS_WARM: u8 = 16;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expiry {
    Never,
    /// Microseconds from its arrival, for a source whose clock may differ.
    After(u64),
    /// Unix microseconds, which the time on the way does not add to.
    At(u64),
}

impl Expiry {
    pub fn of(time: Option<Time>, clock: Clock) -> Self {
        time.map_or(Self::Never, |time| Self::At(unix_micros(time, clock)))
    }

    pub fn time(self, clock: Clock) -> Option<Time> {
        let left_micros = match self {
            Self::Never => return None,
            Self::After(micros) => micros,
            Self::At(micros) => micros.saturating_sub(clock.unix_micros),
        };
        Some(Deadline::at(clock.now + Duration::from_micros(left_micros)).time())
    }
}

/// A time that lies ahead, on the wall clock.
pub fn unix_micros(time: Time, clock: Clock) -> u64 {
    clock.unix_micros.saturating_add(time.micros().saturating_sub(clock.now.micros()))
}

impl<'a> Record<'a> {
    pub fn key(&self) -> &'a [u8] {
        match *self {
            Self::Fetch(key) | Self::Delete(key) | Self::Missing(key) => key,
            Self::Item(item) => item.key,
        }
    }

    /// Takes the record at the front of `block`, unless that is malformed.
    pub fn read(block: &mut &'a [u8]) -> Option<Self> {
        let (tag, key_len) = (block.try_get_u8().ok()?, block.try_get_u8().ok()?.into());
        let key = block.split_off(..key_len).filter(|_| (1..=MAX_KEY_BYTES).contains(&key_len))?;
        match tag {
            b'F' => Some(Self::Fetch(key)),
            b'D' => Some(Self::Delete(key)),
            b'M' => Some(Self::Missing(key)),
            b'I' => Item::read(key, block).map(Self::Item),
            _ => None,
        }
    }

    pub fn write(&self, out: &mut impl BufMut) {
        match self {
            Self::Fetch(key) => write_key(b'F', key, out),
            Self::Delete(key) => write_key(b'D', key, out),
            Self::Missing(key) => write_key(b'M', key, out),
            Self::Item(item) => item.write(out),
        }
    }
}

impl<'a> Item<'a, &'a [u8]> {
    fn read(key: &'a [u8], block: &mut &'a [u8]) -> Option<Self> {
        let mut head = block.split_off(..28)?;
        let (marks, queue, hits) = (head.get_u8(), head.get_u8(), head.get_u8());
        let expiry = match (head.get_u8(), head.get_u64_le()) {
            (0, _) => Expiry::Never,
            (1, micros) => Expiry::After(micros),
            (2, micros) => Expiry::At(micros),
            _ => return None,
        };
        let (cas, flags, value_bytes) = (head.get_u64_le(), head.get_u32_le(), head.get_u32_le());
        let value = block.split_off(..value_bytes as usize)?;
        Some(Self { key, value, value_bytes, flags, cas, expiry, marks, queue, hits })
    }
}

impl<V: Value> Item<'_, V> {
    pub fn write(&self, out: &mut impl BufMut) {
        let (clock, micros) = match self.expiry {
            Expiry::Never => (0, 0),
            Expiry::After(micros) => (1, micros),
            Expiry::At(micros) => (2, micros),
        };
        write_key(b'I', self.key, out);
        out.put_slice(&[self.marks, self.queue, self.hits, clock]);
        out.put_u64_le(micros);
        out.put_u64_le(self.cas);
        out.put_u32_le(self.flags);
        out.put_u32_le(self.value_bytes);
        self.value.pieces(|piece| out.put_slice(piece));
    }
}

fn write_key(tag: u8, key: &[u8], out: &mut impl BufMut) {
    out.put_slice(&[tag, key.len() as u8]);
    out.put_slice(key);
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Version 1, byte for byte.
    const BLOCK: &[u8] =
        b"F\x01aD\x01bM\x01cI\x02ke\x03\x02\x01\x02\x09\0\0\0\0\0\0\0\x08\0\0\0\0\0\0\0\x07\0\0\0\x02\0\0\0hi";

    #[test]
    fn records_keep_the_bytes_of_version_1() {
        let item = Item {
            key: b"ke",
            value: &b"hi"[..],
            value_bytes: 2,
            flags: 7,
            cas: 8,
            expiry: Expiry::At(9),
            marks: mark::FETCHED | mark::STALE,
            queue: 2,
            hits: 1,
        };
        let records =
            [Record::Fetch(b"a"), Record::Delete(b"b"), Record::Missing(b"c"), Record::Item(item)];
        let (mut written, mut rest) = (Vec::new(), BLOCK);
        for record in records {
            record.write(&mut written);
            assert_eq!(Record::read(&mut rest), Some(record));
        }
        assert_eq!(written, BLOCK);
    }

    #[test]
    fn a_record_that_is_cut_or_has_no_key_is_malformed() {
        for end in 9..BLOCK.len() {
            assert_eq!(Record::read(&mut &BLOCK[9..end]), None);
        }
        assert_eq!(Record::read(&mut &b"F\0"[..]), None);
    }
}
