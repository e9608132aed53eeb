//! Lowers meta commands to operations.

use std::num::NonZeroU64;

use super::flags::MetaFlags;
use crate::op::{
    Count, Delete, Direction, End, Get, MAX_KEY_BYTES, Missing, Op, Put, PutMode, Ttl,
};
use crate::protocol::call::{Call, PlainGet, Style};
use crate::protocol::command::{Command, Parsed};
use crate::protocol::context::Context;
use crate::protocol::cursor::Cursor;
use crate::protocol::line::{Line, declared_len, well_formed_key};
use crate::protocol::wire::{BAD_FORMAT, LONG_OPAQUE, Words};

type Lowered = Result<Op, &'static str>;

const PLAIN_GET: Get = Get { leases: true, ..Get::READ };

/// Reads `mg <key> v`, if its other flags only shape the reply and take no argument.
#[inline(always)]
pub fn plain_get(input: &[u8]) -> Option<(usize, PlainGet<'_>)> {
    let (key, false, key_len) = well_formed_key(input.strip_prefix(b"mg ")?)? else { return None };
    let start = b"mg".len() + key_len;
    let (mut rest, mut flags) = (&input[start..], MetaFlags::default());
    while let [b' ', letter @ (b'c' | b'f' | b'h' | b'k' | b'l' | b'q' | b's' | b't' | b'v'), ..] =
        *rest
    {
        flags.note(letter).ok()?;
        rest = &rest[2..];
    }
    let end = input.len() - rest.len();
    let get = PlainGet { key, style: Style::Meta(flags.style()), flags_len: (end - start) as u8 };
    (flags.has(b'v') && rest.starts_with(b"\r\n")).then_some((end + 2, get))
}

/// `mg`, `md`, `ma` and `me`: a key and flags.
#[inline]
pub fn simple<'a>(verb: &[u8], mut words: Words<'a>, context: &'a mut Context) -> Command<'a> {
    let Some(key) = words.key() else { return Command::line(BAD_FORMAT, false) };
    let lower: fn(&MetaFlags) -> Lowered = match verb {
        b"mg" => lower_get,
        b"md" => lower_delete,
        b"ma" => lower_count,
        _ => |_| Ok(Op::Inspect),
    };
    let flag_error = (verb == b"ma").then_some("CLIENT_ERROR invalid or duplicate flag");
    match call(key, words, 2, flag_error, lower, context) {
        Ok(call) => Command::Call(call),
        Err(error) => Command::line(error, false),
    }
}

/// `ms <key> <bytes> <flags>*`, and the value.
pub fn put<'a>(cursor: &mut Cursor, line: Line<'a>, context: &'a mut Context) -> Parsed<'a> {
    let mut words = line.words.clone();
    let (Some(key), Some(len)) = (words.key(), declared_len(words.next())) else {
        return line.means(Command::line(BAD_FORMAT, false));
    };
    let too_large = len as usize > context.settings.max_value_bytes;
    match call(key, words, 3, None, lower_put, context) {
        Err(error) => line.refuses_value(cursor, len, Command::line(error, false)),
        Ok(call) if too_large => line.oversize(cursor, len, call, true),
        Ok(call) => line.with_value(len, false, |value| Command::Call(Call { value, ..call })),
    }
}

/// Makes a call of a key and its flags. `flag_error` stands in for any complaint about those two.
#[inline]
fn call<'a>(
    key: &'a [u8],
    words: Words<'a>,
    preceding: usize,
    flag_error: Option<&'static str>,
    lower: impl Fn(&MetaFlags) -> Lowered,
    context: &'a mut Context,
) -> Result<Call<'a>, &'static str> {
    let complain = |error| flag_error.unwrap_or(error);
    if key.len() > MAX_KEY_BYTES {
        return Err(complain(BAD_FORMAT));
    }
    let flags = MetaFlags::read(words.clone(), preceding, context).map_err(complain)?;
    let key = flags.key(key, &mut context.decoded_key).map_err(complain)?;
    let style = flags.style();
    let op = match lower(&flags)? {
        Op::Get(PLAIN_GET) if !style.long_opaque => Op::Read { leases: true },
        op if !style.long_opaque => op,
        // memcached notices only once it has read the item, which counts as a use.
        Op::Get(Get { bump, .. }) => Op::Get(Get { with_value: false, bump, ..Get::READ }),
        _ => return Err(LONG_OPAQUE),
    };
    Ok(Call { flags: words.rest(), ..Call::new(key, op, Style::Meta(style)) })
}

fn lower_get(flags: &MetaFlags) -> Lowered {
    Ok(Op::Get(Get {
        with_value: flags.has(b'v'),
        unless_cas: flags.cas,
        bump: !flags.has(b'u'),
        touch: flags.ttl,
        vivify: flags.created_ttl(),
        new_cas: flags.new_cas,
        recache: flags.recache,
        recache_after_touch: flags.recache_after_touch,
        leases: true,
        ..Get::READ
    }))
}

fn lower_put(flags: &MetaFlags) -> Lowered {
    let if_cas = flags.cas.and_then(NonZeroU64::new);
    let concat =
        |end| (PutMode::Concat { end, if_cas, vivify: flags.vivify.is_some() }, flags.vivify);
    let (mode, ttl) = match (flags.mode.unwrap_or(b'S'), flags.cas) {
        (b'S' | b'R', Some(cas)) => {
            (PutMode::Swap { cas, allow_stale: flags.has(b'I') }, flags.ttl)
        }
        (b'S', None) => (PutMode::Set, flags.ttl),
        (b'R', None) => (PutMode::Replace, flags.ttl),
        (b'E', _) => (PutMode::Add, flags.ttl),
        (b'A', _) => concat(End::Back),
        (b'P', _) => concat(End::Front),
        _ => return Err("CLIENT_ERROR invalid mode for ms M token"),
    };
    let ttl = ttl.unwrap_or(Ttl::FOREVER);
    Ok(Op::Put(Put {
        mode,
        flags: flags.client_flags,
        ttl,
        new_cas: flags.new_cas,
        binary_key: flags.has(b'b'),
    }))
}

fn lower_delete(flags: &MetaFlags) -> Lowered {
    Ok(Op::Delete(Delete {
        if_cas: flags.cas,
        empty: flags.has(b'x').then_some(flags.client_flags),
        invalidate: flags.has(b'I'),
        ttl: flags.ttl,
        new_cas: flags.new_cas,
    }))
}

fn lower_count(flags: &MetaFlags) -> Lowered {
    let direction = match flags.mode {
        None | Some(b'I' | b'+') => Direction::Up,
        Some(b'D' | b'-') => Direction::Down,
        Some(_) => return Err("CLIENT_ERROR invalid mode for ma M token"),
    };
    Ok(Op::Count(Count {
        direction,
        delta: flags.delta.unwrap_or(1),
        signed: false,
        missing: flags
            .created_ttl()
            .map_or(Missing::Miss, |ttl| Missing::Initial(flags.initial, ttl)),
        if_cas: flags.cas.and_then(NonZeroU64::new),
        new_cas: flags.new_cas,
        touch: flags.ttl,
    }))
}
