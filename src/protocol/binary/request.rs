//! Lowers binary packets to commands. Every length is judged from the header alone, before any of
//! the body is waited for.

use std::num::NonZeroU64;

use super::opcode::Verb;
use crate::op::{Count, Delete, Get, MAX_KEY_BYTES, Missing, Op, Put, PutMode, Ttl};
use crate::protocol::admin::{Admin, ReplyFormat};
use crate::protocol::call::{Call, PlainGet, Style};
use crate::protocol::command::{Command, Login, Parsed};
use crate::protocol::context::Context;
use crate::protocol::cursor::Cursor;
use crate::protocol::packet::{HEADER_BYTES, Head, REQUEST_MAGIC, Status};
use crate::protocol::reply::{Reply, VERSION};
use crate::protocol::wire::Words;

/// A body declared longer than this is taken for a broken stream, and not skipped.
const LONGEST_BODY_BYTES: usize = 1 << 30;

/// The exptime with which a count asks not to create its key.
const DO_NOT_CREATE: u64 = u32::MAX as u64;

struct Packet<'a> {
    verb: Verb,
    head: Head,
    cas: Option<NonZeroU64>,
    extras: &'a [u8],
    key: &'a [u8],
    value: &'a [u8],
}

#[inline]
pub fn parse<'a>(cursor: &mut Cursor, input: &'a [u8], context: &Context) -> Parsed<'a> {
    if input.first() != Some(&REQUEST_MAGIC) {
        return Parsed::Took(1, Command::Close(Reply::Silence));
    }
    let Some(header) = input.first_chunk::<HEADER_BYTES>() else {
        return Parsed::Need(HEADER_BYTES);
    };
    let head = Head::new(header[1], big_endian(&header[12..16]) as u32);
    let verb = Some(Verb::of(header[1]))
        .filter(|verb| context.logins || !verb.is_sasl())
        .unwrap_or(Verb::Unknown);
    let [key_len, extras_len, body_len] =
        [&header[2..4], &header[4..5], &header[8..12]].map(|len| big_endian(len) as usize);

    let close = |status| Parsed::Took(HEADER_BYTES, Command::Close(Reply::failure(head, status)));
    let Some(value_len) = body_len.checked_sub(key_len + extras_len) else {
        return close(Status::UnknownCommand);
    };
    if body_len > LONGEST_BODY_BYTES
        || key_len > MAX_KEY_BYTES
        || !verb.allows(extras_len, key_len, value_len)
    {
        return close(Status::InvalidArguments);
    }
    if !(cursor.is_logged_in() || verb.is_sasl() || matches!(verb, Verb::Version | Verb::Quit)) {
        return close(Status::AuthFailure);
    }

    let oversize = match verb {
        Verb::Unknown => true,
        Verb::Authenticate => value_len > Login::MAX_BYTES,
        _ => value_len > context.settings.max_value_bytes,
    };
    let end = HEADER_BYTES + body_len - if oversize { value_len } else { 0 };
    let Some(body) = input.get(HEADER_BYTES..end) else { return Parsed::Need(end) };
    let (extras, rest) = body.split_at(extras_len);
    let (key, value) = rest.split_at(key_len);
    let packet =
        Packet { verb, head, cas: NonZeroU64::new(big_endian(&header[16..])), extras, key, value };
    if oversize {
        cursor.skip_bytes = value_len as u32;
    }
    Parsed::Took(end, packet.lower(oversize, context))
}

/// Reads a get, if that is what the input starts with and it is whole and well formed.
#[inline(always)]
pub fn plain_get(input: &[u8]) -> Option<(usize, PlainGet<'_>)> {
    let (header, body) = input.split_first_chunk::<HEADER_BYTES>()?;
    let [REQUEST_MAGIC, opcode, 0, key_len, 0, _, _, _, 0, 0, 0, body_len, ..] = *header else {
        return None;
    };
    let key = body.get(..key_len.into())?;
    let is_get = matches!(Verb::of(opcode), Verb::Get { .. });
    (is_get && body_len == key_len && (1..=MAX_KEY_BYTES).contains(&key.len())).then(|| {
        let style = Style::Binary { opcode, opaque: big_endian(&header[12..16]) as u32 };
        (HEADER_BYTES + key.len(), PlainGet { key, style, flags_len: 0 })
    })
}

#[inline]
fn big_endian(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

impl<'a> Packet<'a> {
    /// Lowers a packet whose shape [`Verb::allows`].
    #[inline]
    fn lower(&self, oversize: bool, context: &Context) -> Command<'a> {
        let (head, format) = (self.head, ReplyFormat::Binary(self.head));
        let exptime = || big_endian(self.extras.last_chunk::<4>().unwrap_or(&[0; 4]));
        let ttl = || context.ttl(exptime().cast_signed());
        let put = |mode| {
            let mode =
                self.cas.map_or(mode, |cas| PutMode::Swap { cas: cas.get(), allow_stale: false });
            let flags = big_endian(&self.extras[..4]) as u32;
            Op::Put(Put { mode, flags, ttl: ttl(), new_cas: None, binary_key: false })
        };
        let op = match self.verb {
            Verb::Get { .. } => Op::READ,
            Verb::GetAndTouch { .. } => Op::Get(Get { touch: Some(ttl()), ..Get::READ }),
            Verb::Touch => Op::Get(Get { with_value: false, touch: Some(ttl()), ..Get::READ }),
            Verb::Set | Verb::Add | Verb::Replace | Verb::Concat(_) if oversize => {
                Op::Oversize { evict: self.verb == Verb::Set }
            }
            Verb::Set => put(PutMode::Set),
            Verb::Add => put(PutMode::Add),
            Verb::Replace => put(PutMode::Replace),
            Verb::Concat(end) => {
                let mode = PutMode::Concat { end, if_cas: self.cas, vivify: false };
                Op::Put(Put { mode, flags: 0, ttl: Ttl::FOREVER, new_cas: None, binary_key: false })
            }
            Verb::Delete => {
                Op::Delete(Delete { if_cas: self.cas.map(NonZeroU64::get), ..Delete::default() })
            }
            Verb::Count(direction) => {
                let (delta, initial) =
                    (big_endian(&self.extras[..8]), big_endian(&self.extras[8..16]));
                let missing = if exptime() == DO_NOT_CREATE {
                    Missing::Miss
                } else {
                    Missing::Initial(initial, ttl())
                };
                Op::Count(Count {
                    direction,
                    delta,
                    signed: false,
                    missing,
                    if_cas: self.cas,
                    new_cas: None,
                    touch: None,
                })
            }
            Verb::Flush => {
                return Command::Admin(Admin::flush(exptime().cast_signed(), context), format, b"");
            }
            Verb::Stat => return self.stat(),
            Verb::Noop => return Command::Reply(Reply::success(head)),
            Verb::Version => return Command::Reply(Reply::Packet(head, VERSION)),
            Verb::Quit => return Command::Close(Reply::success(head)),
            Verb::ListMechanisms => return Command::Reply(Reply::Packet(head, "PLAIN")),
            Verb::Authenticate => return Command::Login(self.login()),
            Verb::Unknown => return Command::Reply(Reply::failure(head, Status::UnknownCommand)),
        };
        let style = Style::Binary { opcode: head.opcode, opaque: head.opaque };
        Command::Call(Call { value: self.value, ..Call::new(self.key, op, style) })
    }

    fn stat(&self) -> Command<'a> {
        let mut words = Words::new(self.key);
        let (group, argument) = (words.next(), words.next());
        match Admin::stats(group, argument) {
            Some(admin) => {
                Command::Admin(admin, ReplyFormat::Binary(self.head), argument.unwrap_or_default())
            }
            None => Command::Reply(Reply::failure(self.head, Status::NotFound)),
        }
    }

    /// SASL PLAIN is `<ignored> NUL <user> NUL <password>`. Anything else logs in as nobody.
    fn login(&self) -> Login<'a> {
        let mut parts = self.value.splitn(3, |&byte| byte == 0).skip(1);
        let (user, password) =
            parts.next().zip(parts.next()).filter(|_| self.key == b"PLAIN").unwrap_or_default();
        Login { user, password, format: ReplyFormat::Binary(self.head) }
    }
}
