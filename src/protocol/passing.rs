//! Passing a client's call on to a source, and formatting the source's reply for that client.
//!
//! A meta command travels with the flags that it came with, and its reply comes back as it is. Any
//! other call becomes a text command where one says the same, and otherwise a meta command. Its
//! reply is turned into an outcome, which is then formatted like one from the store.

use std::fmt::Write;

use bytes::BytesMut;

use super::call::{Call, MetaStyle, Style};
use super::follow_step::SourceKind;
use super::source::{SourceReply, exptime, fits_meta_command, is_plain, write_meta};
use super::wire::{Output, Words, failure, unsigned};
use crate::op::{
    Clock, Count, Deadline, Direction, End, Get, ItemInfo, Lease, Missing, Op, Outcome, Put,
    PutMode,
};

/// The answer to a command for which the source has none.
pub const SOURCE_CANNOT: &[u8] = b"SERVER_ERROR the server that this one follows cannot run that";

/// With more flags, memcached 1.6.18 refuses an `ms` and runs its value as commands.
const MOST_FLAGS: usize = 15;

impl Call<'_> {
    /// Whether a source of this kind has a command for it.
    pub fn can_pass(&self, kind: SourceKind) -> bool {
        let has_command = match self.op {
            Op::Oversize { evict } => evict,
            Op::Count(Count { signed: true, .. }) => {
                kind == SourceKind::Utsuwa && is_plain(self.key)
            }
            _ => self.style != Style::Record,
        };
        let has_safe_flags =
            !self.flags.contains(&0) && Words::new(self.flags).count() <= MOST_FLAGS;
        has_command && has_safe_flags && fits_meta_command(self.key)
    }

    /// Writes the one command that does at the source what this call would do here.
    pub fn pass(&self, clock: Clock, out: &mut BytesMut) {
        match (self.op, self.style) {
            (Op::Oversize { .. }, _) => write_meta("md", self.key, format_args!(""), out),
            (_, Style::Meta(style)) => self.write_as_sent(style, out),
            _ if is_plain(self.key) && self.write_text(clock, out) => {}
            _ => self.write_meta(clock, out),
        }
        if let Op::Put(_) = self.op {
            out.bytes(self.value).bytes(b"\r\n");
        }
    }

    /// Formats the source's reply for the client, or the refusal of a call that could not be
    /// passed.
    pub fn answer_passed(&self, reply: Option<&SourceReply>, clock: Clock, out: &mut BytesMut) {
        let outcome = match (self.op, self.style, reply) {
            (Op::Oversize { .. }, ..) => Some(Outcome::TooLarge),
            (_, Style::Meta(style), Some(reply)) => return self.relay(style, reply, out),
            (.., Some(reply)) => self.outcome(reply),
            (.., None) => None,
        };
        match (outcome, self.style) {
            (Some(outcome), _) => self.answer(&outcome, clock, out),
            (None, Style::Text { noreply: false } | Style::Meta(_)) => {
                out.bytes(reply.map_or(SOURCE_CANNOT, SourceReply::line)).bytes(b"\r\n");
            }
            // The other styles have no place for the source's words.
            (None, _) => self.answer(&Outcome::<&[u8]>::OutOfMemory, clock, out),
        }
    }

    /// Whether the source has added it to one of its counters of gets, sets, touches, deletes,
    /// increments and decrements. A tool subtracts these to see whether the source has other clients.
    pub fn is_counted(&self, reply: &SourceReply, kind: SourceKind) -> bool {
        match self.op {
            _ if reply.is_error() => false,
            Op::Inspect => false,
            Op::Delete(delete) => !(delete.invalidate && reply.status() == b"HD"),
            // memcached does not count an `ma` that creates its item.
            Op::Count(count) => {
                let is_new = initial(&count)
                    .is_some_and(|(initial, _)| reply.value().and_then(unsigned) == Some(initial));
                reply.status() != b"EX" && !(is_new && kind != SourceKind::Utsuwa)
            }
            _ => true,
        }
    }

    /// `q` is left out, since every command must get a reply. `v` is added to an `ma`, so that
    /// [`Self::is_counted`] can see the number.
    fn write_as_sent(&self, style: MetaStyle, out: &mut BytesMut) {
        out.bytes(match self.op {
            Op::Put(_) => b"ms ",
            Op::Delete(_) => b"md ",
            Op::Count(_) => b"ma ",
            Op::Inspect => b"me ",
            _ => b"mg ",
        });
        let is_encoded = style.base64 || !is_plain(self.key);
        if is_encoded {
            out.base64(self.key)
        } else {
            out.bytes(self.key)
        };
        if let Op::Put(_) = self.op {
            out.bytes(b" ").number(self.value.len());
        }
        if is_encoded {
            out.bytes(b" b");
        }
        for flag in Words::new(self.flags).filter(|flag| !matches!(flag[0], b'q' | b'b')) {
            out.bytes(b" ").bytes(flag);
        }
        let adds_value = matches!(self.op, Op::Count(_)) && !style.value;
        out.line(if adds_value { " v" } else { "" });
    }

    fn relay(&self, style: MetaStyle, reply: &SourceReply, out: &mut BytesMut) {
        match (self.op, reply.status()) {
            (Op::Read { .. } | Op::Get(_), b"EN")
            | (Op::Put(_) | Op::Delete(_) | Op::Count(_), b"HD" | b"OK" | b"VA")
                if style.quiet => {}
            (Op::Count(_), b"VA") if !style.value => {
                let mut flags = Words::new(reply.line());
                flags.nth(1);
                out.bytes(b"HD").bytes(flags.rest()).bytes(b"\r\n");
            }
            _ => _ = out.bytes(reply.bytes()),
        }
    }

    /// Says whether a text command will do. Unlike `mg`, `gets` never wins a lease, and unlike `ms`,
    /// an `append` that is too large keeps the old value.
    fn write_text(&self, clock: Clock, out: &mut BytesMut) -> bool {
        let (key, is_text) = (self.key, matches!(self.style, Style::Text { .. }));
        let _ = match self.op {
            Op::Get(Get { touch: Some(ttl), .. }) if is_text => {
                write!(out.bytes(b"touch ").bytes(key), " {}", exptime(ttl, clock))
            }
            Op::Get(Get { touch: Some(ttl), .. }) => {
                out.bytes(b"gats ").number(exptime(ttl, clock)).bytes(b" ").bytes(key).write_str("")
            }
            Op::Read { .. } | Op::Get(_) => out.bytes(b"gets ").bytes(key).write_str(""),
            Op::Put(Put { mode, flags, ttl, .. }) if is_text => {
                out.bytes(verb_and_mode(mode).0).bytes(key).bytes(b" ").number(flags).bytes(b" ");
                out.number(exptime(ttl, clock)).bytes(b" ").number(self.value.len());
                self.cas().map_or(Ok(()), |cas| write!(out, " {cas}"))
            }
            Op::Count(Count { signed: true, direction, delta, .. }) => {
                let verb = if direction == Direction::Up { b"incr " } else { b"decr " };
                write!(out.bytes(verb).bytes(key), " {delta}")
            }
            _ => return false,
        };
        out.bytes(b"\r\n");
        true
    }

    fn write_meta(&self, clock: Clock, out: &mut BytesMut) {
        let cas = optional(" C", self.cas());
        match self.op {
            Op::Put(Put { mode, flags, ttl, .. }) => {
                let (len, mode, ttl) =
                    (self.value.len(), verb_and_mode(mode).1, exptime(ttl, clock));
                write_meta(
                    "ms",
                    self.key,
                    format_args!(" {len} c M{mode} F{flags} T{ttl}{cas}"),
                    out,
                )
            }
            Op::Count(count @ Count { direction, delta, .. }) => {
                let mode = if direction == Direction::Up { 'I' } else { 'D' };
                let ttl = optional(" N", initial(&count).map(|(_, ttl)| exptime(ttl, clock)));
                let start = optional(" J", initial(&count).map(|(start, _)| start));
                let flags = format_args!(" v c M{mode} D{delta}{cas}{ttl}{start}");
                write_meta("ma", self.key, flags, out)
            }
            Op::Delete(_) => write_meta("md", self.key, format_args!("{cas}"), out),
            op => {
                let touch = if let Op::Get(get) = op { get.touch } else { None };
                let touch = optional(" T", touch.map(|ttl| exptime(ttl, clock)));
                write_meta("mg", self.key, format_args!(" v f c{touch}"), out)
            }
        }
    }

    /// The CAS that the item must have.
    fn cas(&self) -> Option<u64> {
        match self.op {
            Op::Put(Put { mode: PutMode::Swap { cas, .. }, .. }) => Some(cas),
            Op::Put(Put { mode: PutMode::Concat { if_cas, .. }, .. })
            | Op::Count(Count { if_cas, .. }) => if_cas.map(u64::from),
            Op::Delete(delete) => delete.if_cas,
            _ => None,
        }
    }

    /// The outcome of a call of the text or binary protocol, unless the reply is an error that no
    /// outcome stands for.
    fn outcome<'r>(&self, reply: &'r SourceReply) -> Option<Outcome<&'r [u8]>> {
        let flag = |letter| reply.flag(letter).and_then(unsigned);
        let (flags, cas) = match reply.status() {
            b"VALUE" => (reply.number(2), reply.number(4)),
            _ => (flag(b'f'), flag(b'c')),
        };
        let item = ItemInfo {
            len: reply.value().map_or(0, |value| value.len() as u32),
            flags: flags.unwrap_or(0) as u32,
            cas: cas.unwrap_or(0),
            // These two protocols show nothing else.
            deadline: Deadline::NEVER,
            idle_secs: 0,
            fetched: false,
            stale: false,
            lease: Lease::Free,
            created: false,
            binary_key: false,
            class: 0,
            footprint_bytes: 0,
        };
        let number = |digits| str::from_utf8(digits).ok()?.trim_end().parse().ok();
        Some(match (reply.status(), self.op) {
            (b"END" | b"EN" | b"NF" | b"NOT_FOUND", _) => Outcome::Miss,
            (b"EX" | b"EXISTS", _) => Outcome::Exists,
            (b"NS" | b"NOT_STORED", _) => Outcome::NotStored,
            (b"HD" | b"OK", Op::Delete(_)) => Outcome::Deleted,
            (b"HD" | b"OK" | b"STORED", _) => Outcome::Stored { cas: item.cas, len: 0 },
            _ if reply.is_error() => {
                let errors = [Outcome::NotNumeric, Outcome::Overflow, Outcome::TooLarge];
                let says = |error: &_| failure(&self.op, error).as_bytes() == reply.line();
                return errors.into_iter().find(says);
            }
            (_, Op::Count(_)) => {
                Outcome::Counted { number: number(reply.value().unwrap_or(reply.line()))?, item }
            }
            (b"VALUE" | b"VA" | b"TOUCHED", op) => {
                Outcome::Found(item, reply.value().filter(|_| op.returns_value()))
            }
            _ => return None,
        })
    }
}

/// The text command for a put, and the `M` flag of `ms`.
fn verb_and_mode(mode: PutMode) -> (&'static [u8], char) {
    match mode {
        PutMode::Set => (b"set ", 'S'),
        PutMode::Add => (b"add ", 'E'),
        PutMode::Replace => (b"replace ", 'R'),
        PutMode::Swap { .. } => (b"cas ", 'S'),
        PutMode::Concat { end: End::Back, .. } => (b"append ", 'A'),
        PutMode::Concat { end: End::Front, .. } => (b"prepend ", 'P'),
    }
}

/// The value and the lifetime of the counter that a call creates on a miss.
fn initial(count: &Count) -> Option<(u64, crate::op::Ttl)> {
    match count.missing {
        Missing::Miss => None,
        Missing::Initial(start, ttl) => Some((start, ttl)),
        Missing::FromZero(ttl) if count.direction == Direction::Up => Some((count.delta, ttl)),
        Missing::FromZero(ttl) => Some((0, ttl)),
    }
}

/// A flag with its argument, or nothing.
fn optional(flag: &str, argument: Option<impl std::fmt::Display>) -> impl std::fmt::Display {
    std::fmt::from_fn(move |f| argument.as_ref().map_or(Ok(()), |it| write!(f, "{flag}{it}")))
}
