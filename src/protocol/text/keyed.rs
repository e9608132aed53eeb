//! The text commands that change one key.

use crate::op::{Count, Delete, Direction, Get, MAX_KEY_BYTES, Missing, Op, Put, PutMode, Ttl};
use crate::protocol::call::{Call, Style};
use crate::protocol::command::{Command, Parsed};
use crate::protocol::context::Context;
use crate::protocol::cursor::Cursor;
use crate::protocol::line::{Line, declared_len, well_formed_key};
use crate::protocol::settings::CounterRules;
use crate::protocol::wire::{BAD_EXPTIME, BAD_FORMAT, Words, signed, unsigned};

/// Reads a `set` that is all there, with single spaces and no signs, as every client writes it.
#[inline(always)]
pub fn plain_set<'a>(input: &'a [u8], context: &Context) -> Option<(usize, Call<'a>)> {
    let rest = input.strip_prefix(b"set ")?;
    let (key, false, key_bytes) = well_formed_key(rest)? else { return None };
    let (flags, rest) = leading_number(&rest[key_bytes..])?;
    let (exptime, rest) = leading_number(rest.strip_prefix(b" ")?)?;
    let (len, rest) = leading_number(rest.strip_prefix(b" ")?)?;
    let (noreply, rest) = match rest.strip_prefix(b"\r\n") {
        Some(rest) => (false, rest),
        None => (true, rest.strip_prefix(b" noreply\r\n")?),
    };
    let (value, rest) = rest.split_at_checked(len as usize)?;
    let taken = input.len() - rest.strip_prefix(b"\r\n")?.len();
    let (mode, ttl) = (PutMode::Set, context.ttl(exptime.into()));
    let put = Put { mode, flags, ttl, new_cas: None, binary_key: false };
    let call = Call { value, ..Call::new(key, Op::Put(put), Style::Text { noreply }) };
    (value.len() <= context.settings.max_value_bytes).then_some((taken, call))
}

/// A number of up to nine digits, and what follows them.
#[inline(always)]
fn leading_number(bytes: &[u8]) -> Option<(u32, &[u8])> {
    // Flags and exptime are mostly 0.
    if let [b'0', rest @ ..] = bytes
        && rest.starts_with(b" ")
    {
        return Some((0, rest));
    }
    let mut number = 0u32;
    for (len, byte) in bytes.iter().enumerate().take(10) {
        match byte.wrapping_sub(b'0') {
            digit @ 0..=9 => number = number.wrapping_mul(10).wrapping_add(digit.into()),
            _ => return (len > 0).then_some((number, &bytes[len..])),
        }
    }
    None
}

/// `<verb> <key> <flags> <exptime> <bytes> [<cas>] [noreply]`, and the value.
#[inline]
pub fn put<'a>(
    cursor: &mut Cursor,
    mode: PutMode,
    line: Line<'a>,
    context: &Context,
) -> Parsed<'a> {
    let mut words = line.words.clone();
    let (key, flags, exptime, len) =
        (words.key(), words.next(), words.next(), declared_len(words.next()));
    let (Some(key), Some(flags), Some(exptime), Some(len)) = (key, flags, exptime, len) else {
        return line.means(Command::line(BAD_FORMAT, false));
    };
    let noreply = words.end_in_noreply();
    let mode = match mode {
        PutMode::Swap { allow_stale, .. } => {
            words.next().and_then(unsigned).map(|cas| PutMode::Swap { cas, allow_stale })
        }
        _ => Some(mode),
    };
    // memcached lets these two numbers, and no others, have a plus sign.
    let plain = |word: &'a [u8]| word.strip_prefix(b"+").unwrap_or(word);
    let (Some(mode), Some(flags), Some(exptime), ..=MAX_KEY_BYTES) =
        (mode, unsigned(plain(flags)), signed(plain(exptime)), key.len())
    else {
        return line.refuses_value(cursor, len, Command::line(BAD_FORMAT, noreply));
    };
    let put = Put { mode, flags, ttl: context.ttl(exptime), new_cas: None, binary_key: false };
    let call = Call::new(key, Op::Put(put), Style::Text { noreply });
    if len as usize > context.settings.max_value_bytes {
        return line.oversize(cursor, len, call, mode == PutMode::Set);
    }
    line.with_value(len, noreply, |value| Command::Call(Call { value, ..call }))
}

/// `delete <key>`, `touch <key> <exptime>`, `incr <key> <delta>` and `decr <key> <delta>`.
pub fn simple<'a>(verb: &[u8], mut words: Words<'a>, context: &Context) -> Command<'a> {
    let noreply = words.end_in_noreply();
    let Some(key) = words.key() else { return Command::line(BAD_FORMAT, false) };
    let op = match (verb, words.next()) {
        (b"touch" | b"incr" | b"decr", None) => return Command::line(BAD_FORMAT, false),
        _ if key.len() > MAX_KEY_BYTES => Err(BAD_FORMAT),
        (b"touch", Some(exptime)) => touch(exptime, context),
        (b"incr", Some(delta)) => count(Direction::Up, delta, context),
        (b"decr", Some(delta)) => count(Direction::Down, delta, context),
        _ => Ok(Op::Delete(Delete::default())),
    };
    match op {
        Ok(op) => Command::Call(Call::new(key, op, Style::Text { noreply })),
        Err(error) => Command::line(error, noreply),
    }
}

fn touch(exptime: &[u8], context: &Context) -> Result<Op, &'static str> {
    let ttl = context.ttl(signed(exptime).ok_or(BAD_EXPTIME)?);
    Ok(Op::Get(Get { with_value: false, touch: Some(ttl), ..Get::READ }))
}

fn count(direction: Direction, delta: &[u8], context: &Context) -> Result<Op, &'static str> {
    let counters = context.settings.counters;
    let signed = counters == CounterRules::Signed;
    let (direction, delta) = match (delta, direction) {
        ([b'-', digits @ ..], Direction::Up) if signed => (Direction::Down, digits),
        ([b'-', digits @ ..], Direction::Down) if signed => (Direction::Up, digits),
        _ => (direction, delta),
    };
    let delta = unsigned(delta).ok_or("CLIENT_ERROR invalid numeric delta argument")?;
    let missing = match (counters, context.settings.counter_ttl_secs) {
        (CounterRules::Memcached, _) => Missing::Miss,
        (_, 0) => Missing::FromZero(Ttl::FOREVER),
        (_, secs) => Missing::FromZero(Ttl::Secs(secs)),
    };
    Ok(Op::Count(Count {
        direction,
        delta,
        signed,
        missing,
        if_cas: None,
        new_cas: None,
        touch: None,
    }))
}
