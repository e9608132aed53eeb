//! Outcomes in the words of the meta protocol. Return flags come in the order they were asked for.

use crate::op::{Clock, ItemInfo, Lease, Op, Outcome, Ttl, Value};
use crate::protocol::call::{Call, MetaStyle, Style};
use crate::protocol::listing;
use crate::protocol::wire::{LONG_OPAQUE, Output, Words, Writer, failure, fits_in_a_line, signed};

/// What the return flags can draw on.
#[derive(Clone, Copy)]
enum Facts<'a> {
    /// Only what the client sent.
    None,
    Item(&'a ItemInfo),
    Counter(&'a ItemInfo),
    Put {
        cas: u64,
        len: usize,
    },
}

#[inline]
pub fn write(
    call: &Call,
    style: MetaStyle,
    outcome: &Outcome<impl Value>,
    clock: Clock,
    out: &mut impl Output,
) {
    let reply = MetaReply { call, style, clock };
    let failed = match call.op {
        Op::Put(_) => Facts::Put { cas: 0, len: call.value.len() },
        _ => Facts::None,
    };
    match (outcome, &call.op) {
        _ if style.long_opaque => _ = out.line(LONG_OPAQUE),
        (Outcome::Found(item, _), Op::Inspect) => reply.inspection(item, out),
        (Outcome::Miss, Op::Inspect) => _ = out.line("EN"),
        (Outcome::Found(item, Some(value)), _) => {
            reply.flags(Facts::Item(item), out.bytes(b"VA ").number(item.len));
            out.value(value).bytes(b"\r\n");
        }
        (Outcome::Found(item, None), _) => reply.flags(Facts::Item(item), out.bytes(b"HD")),
        (Outcome::Miss, Op::Read { .. } | Op::Get(_))
        | (Outcome::Stored { .. } | Outcome::Deleted | Outcome::Counted { .. }, _)
            if style.quiet => {}
        (Outcome::Miss, Op::Read { .. } | Op::Get(_)) => reply.flags(Facts::None, out.bytes(b"EN")),
        (Outcome::Counted { number, item }, _) if style.value => {
            let mut digits = itoa::Buffer::new();
            let digits = digits.format(*number);
            reply.flags(Facts::Counter(item), out.bytes(b"VA ").number(digits.len()));
            out.line(digits);
        }
        (Outcome::Counted { item, .. }, _) => reply.flags(Facts::Counter(item), out.bytes(b"HD")),
        (&Outcome::Stored { cas, len }, _) => {
            reply.flags(Facts::Put { cas, len: len as usize }, out.bytes(b"HD"))
        }
        (Outcome::Deleted, _) => reply.flags(Facts::None, out.bytes(b"HD")),
        (Outcome::Miss, _) => reply.flags(failed, out.bytes(b"NF")),
        (Outcome::Exists, _) => reply.flags(failed, out.bytes(b"EX")),
        (Outcome::NotStored, _) => reply.flags(failed, out.bytes(b"NS")),
        _ => _ = out.line(failure(&call.op, outcome)),
    }
}

/// The fast path for the reply to a plain `mg` with the flags `asked`. Each returns the reply's
/// length.
impl MetaStyle {
    #[inline(always)]
    pub fn write_hit(
        self,
        (key, asked): (&[u8], &[u8]),
        (flags, cas, value): (u32, u64, &[u8]),
        to: &mut [u8],
    ) -> usize {
        let (out, len) = (&mut Writer::new(to), value.len() as u32);
        out.bytes(b"VA ").length(len);
        for word in Words::new(asked) {
            match word {
                [b'O', ..] => out.bytes(b" ").bytes(word),
                [b'k', ..] => out.bytes(b" k").bytes(key),
                [b'c', ..] => out.bytes(b" c").number(cas),
                [b's', ..] => out.bytes(b" s").length(len),
                [b'f', ..] if flags == 0 => out.bytes(b" f0"),
                [b'f', ..] => out.bytes(b" f").number(flags),
                _ => continue,
            };
        }
        out.bytes(b"\r\n").bytes(value).bytes(b"\r\n").written_bytes()
    }

    pub fn write_miss(self, (key, asked): (&[u8], &[u8]), to: &mut [u8]) -> usize {
        let call = Call { flags: asked, ..Call::new(key, Op::READ, Style::Meta(self)) };
        let mut out = Writer::new(to);
        write(&call, self, &Outcome::<&[u8]>::Miss, Clock::default(), &mut out);
        out.written_bytes()
    }
}

struct MetaReply<'a> {
    call: &'a Call<'a>,
    style: MetaStyle,
    clock: Clock,
}

impl MetaReply<'_> {
    /// Writes the return flags and ends the line.
    fn flags(&self, facts: Facts, out: &mut impl Output) {
        // Flags act from left to right, so `t` tells of the last `T` or `N` before it.
        let mut exptime = None;
        for word in Words::new(self.call.flags) {
            match (word, facts) {
                ([b'O', ..], _) => out.bytes(b" ").bytes(word),
                ([b'k', ..], _) if self.shows_base64(facts) => {
                    out.bytes(b" k").base64(self.call.key).bytes(b" b")
                }
                ([b'k', ..], _) => out.bytes(b" k").bytes(self.call.key),
                (
                    [b'c', ..],
                    Facts::Item(&ItemInfo { cas, .. })
                    | Facts::Counter(&ItemInfo { cas, .. })
                    | Facts::Put { cas, .. },
                ) => out.bytes(b" c").number(cas),
                ([b's', ..], Facts::Put { len, .. }) => out.bytes(b" s").number(len),
                ([b's', ..], Facts::Item(item)) => out.bytes(b" s").number(item.len),
                ([b'f', ..], Facts::Item(item)) => out.bytes(b" f").number(item.flags),
                ([b'l', ..], Facts::Item(item)) => out.bytes(b" l").number(item.idle_secs),
                ([b'h', ..], Facts::Item(item)) => out.bytes(b" h").number(u8::from(item.fetched)),
                ([b't', ..], Facts::Item(item) | Facts::Counter(item)) => {
                    out.bytes(b" t").number(self.ttl(item, exptime))
                }
                ([b'T', digits @ ..], _)
                | (
                    [b'N', digits @ ..],
                    Facts::Item(ItemInfo { created: true, .. })
                    | Facts::Counter(ItemInfo { created: true, .. }),
                ) => {
                    exptime = signed(digits);
                    continue;
                }
                _ => continue,
            };
        }
        if let Facts::Item(item) = facts {
            out.bytes(match (item.lease, item.stale) {
                (Lease::Free, false) => b"",
                (Lease::Free, true) => b" X",
                (Lease::Taken, false) => b" Z",
                (Lease::Taken, true) => b" Z X",
                (Lease::Won, false) => b" W",
                (Lease::Won, true) => b" X W",
            });
        }
        out.bytes(b"\r\n");
    }

    fn ttl(&self, item: &ItemInfo, exptime: Option<i64>) -> i64 {
        let now = self.clock.now;
        let set = exptime.map(|exptime| Ttl::from_exptime(exptime, self.clock).deadline(now));
        set.unwrap_or(item.deadline).secs_left(now).map_or(-1, u64::cast_signed)
    }

    /// A hit shows the key as it was stored; anything else, as it was sent.
    fn shows_base64(&self, facts: Facts) -> bool {
        match facts {
            Facts::Item(item) => {
                item.binary_key || (self.style.base64 && !fits_in_a_line(self.call.key))
            }
            _ => self.style.base64,
        }
    }

    fn inspection(&self, item: &ItemInfo, out: &mut impl Output) {
        out.bytes(b"ME ");
        if self.shows_base64(Facts::Item(item)) {
            out.base64(self.call.key)
        } else {
            out.bytes(self.call.key)
        };
        listing::describe(
            item,
            item.deadline.secs_left(self.clock.now),
            item.idle_secs.into(),
            out.bytes(b" "),
        );
        out.bytes(b"\r\n");
    }
}
