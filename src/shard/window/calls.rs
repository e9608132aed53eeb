//! A window's commands, parsed once, as an array of entries that point into its input.

use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use crate::op::prefetch::prefetch;
use crate::op::{Get, ItemInfo, KeyHash, Op, ShardId};
use crate::protocol::{Call, PlainGet, Reply, Style};
use crate::shard::budget::Buffer;

/// An index that no call has.
pub const NO_CALL: u16 = u16::MAX;

/// What a command asks of its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effect {
    /// [`Op::Read`], which is most of the traffic and is not kept in [`Calls::ops`].
    PlainRead { leases: bool },
    /// Any other call that changes nothing.
    Read,
    /// A write whose reply has no value.
    Write,
    /// A write whose reply may have one, such as `gat`.
    ReadingWrite,
    /// A put whose value was thrown away, since the system had no memory for it.
    Unbuffered,
    /// Needs no store: its reply is known.
    Answered,
}

/// One command, in a cache line of its own, so that owners on different cores never write to the
/// same.
#[derive(Debug)]
#[repr(align(64))]
pub struct Entry {
    pub hash: KeyHash,
    pub owner: ShardId,
    pub effect: Effect,
    pub style: Style,
    /// The next call of the same shard in a parallel step.
    pub next: u16,
    /// It has run before, behind a call that could not, and must not be counted again.
    pub is_repeat: bool,
    key_len: u8,
    key_at: u32,
    flags: (u32, u16),
    value: (u32, u32),
    /// Into the operations or the replies.
    index: u16,
    pub slot: ReplySlot,
}

const _: () = assert!(size_of::<Entry>() == 64);

/// What an owner leaves for the core that ends a parallel step. Finishing a share publishes it.
#[derive(Debug, Default)]
pub struct ReplySlot {
    at: AtomicU32,
    /// One more than the reply's length, or 0 if the call has not run.
    len: AtomicU32,
    /// The item's idle seconds, and in the lowest bit whether it had been fetched.
    first_sight: AtomicU32,
}

impl ReplySlot {
    #[inline]
    pub fn fill(&self, at: u32, len: usize) {
        self.at.store(at, Relaxed);
        self.len.store(len as u32 + 1, Relaxed);
    }

    /// Notes that the call has not run, and the length of the value that it had no space for.
    pub fn leave(&self, value_bytes: u32) {
        self.at.store(value_bytes, Relaxed);
    }

    /// Where the reply lies in the scratch buffer, or else what [`Self::leave`] was told.
    #[inline]
    pub fn take(&mut self) -> Result<Range<usize>, u32> {
        let at = std::mem::take(self.at.get_mut());
        let len = std::mem::take(self.len.get_mut()).checked_sub(1).ok_or(at)?;
        Ok(at as usize..at as usize + len as usize)
    }

    /// Keeps what a read changes by running, in case it has to run again.
    pub fn remember(&self, item: &ItemInfo) {
        self.first_sight.store(item.idle_secs << 1 | u32::from(item.fetched), Relaxed);
    }

    /// Takes the marks of a call's own first run off the item that its second run has found.
    pub fn recall(&self, item: &mut ItemInfo) {
        let first_sight = self.first_sight.load(Relaxed);
        if item.fetched {
            (item.idle_secs, item.fetched) = (first_sight >> 1, first_sight & 1 == 1);
        }
    }
}

impl Entry {
    #[inline]
    pub fn is_read(&self) -> bool {
        matches!(self.effect, Effect::PlainRead { .. } | Effect::Read)
    }

    #[inline]
    pub fn returns_value(&self) -> bool {
        !matches!(self.effect, Effect::Write | Effect::Unbuffered | Effect::Answered)
    }

    /// The length of the value that it brings.
    #[inline]
    pub fn value_bytes(&self) -> usize {
        self.value.1 as usize
    }
}

#[derive(Debug, Default)]
pub struct Calls {
    /// The front of the connection's inbox, which travels with its calls.
    pub input: Buffer,
    pub entries: Vec<Entry>,
    ops: Vec<Op>,
    replies: Vec<Reply>,
}

impl Calls {
    /// Adds a call whose bytes lie in `input`. A key that does not must be given its place by
    /// [`Self::place_key`].
    #[inline(always)]
    pub fn push(&mut self, input: &[u8], call: &Call, hash: KeyHash, owner: ShardId) {
        let index = self.ops.len() as u16;
        let effect = match call.op {
            Op::Read { leases } => Effect::PlainRead { leases },
            op => {
                self.ops.push(op);
                match op {
                    _ if op.is_read() => Effect::Read,
                    Op::Get(Get { with_value: true, .. }) => Effect::ReadingWrite,
                    _ => Effect::Write,
                }
            }
        };
        let at = |part: &[u8]| match part {
            [] => 0,
            _ => part.as_ptr().addr().wrapping_sub(input.as_ptr().addr()) as u32,
        };
        self.entries.push(Entry {
            hash,
            owner,
            effect,
            style: call.style,
            next: NO_CALL,
            is_repeat: false,
            key_len: call.key.len() as u8,
            key_at: at(call.key),
            flags: (at(call.flags), call.flags.len() as u16),
            value: (at(call.value), call.value.len() as u32),
            index,
            slot: ReplySlot::default(),
        });
    }

    #[inline(always)]
    pub fn push_get(&mut self, input: &[u8], get: PlainGet, hash: KeyHash, owner: ShardId) {
        let key_at = (get.key.as_ptr().addr() - input.as_ptr().addr()) as u32;
        self.entries.push(Entry {
            hash,
            owner,
            effect: Effect::PlainRead { leases: matches!(get.style, Style::Meta(_)) },
            style: get.style,
            next: NO_CALL,
            is_repeat: false,
            key_len: get.key.len() as u8,
            key_at,
            flags: (key_at + get.key.len() as u32, get.flags_len.into()),
            value: (0, 0),
            index: 0,
            slot: ReplySlot::default(),
        });
    }

    /// Writes the latest call's decoded key over the start of its command, at `at` in `input`. The
    /// encoded key is longer, so nothing that is still needed lies there.
    pub fn place_key(&mut self, input: &mut [u8], at: usize, key: &[u8]) {
        input[at..][..key.len()].copy_from_slice(key);
        self.entries.last_mut().into_iter().for_each(|entry| entry.key_at = at as u32);
    }

    pub fn push_reply(&mut self, reply: Reply) {
        let style = Style::Text { noreply: true };
        let call = Call { key: &[], op: Op::READ, value: &[], style, flags: &[] };
        self.push(&[], &call, KeyHash::default(), ShardId::default());
        let entry = self.entries.last_mut().expect("it has just been pushed");
        (entry.effect, entry.index) = (Effect::Answered, self.replies.len() as u16);
        self.replies.push(reply);
    }

    #[inline(always)]
    pub fn key(&self, entry: &Entry) -> &[u8] {
        self.bytes(entry.key_at, entry.key_len.into())
    }

    #[inline(always)]
    pub fn prefetch_key(&self, entry: &Entry) {
        prefetch(self.input.whole().as_ptr().wrapping_add(entry.key_at as usize));
    }

    /// The call of any entry but an answered one.
    #[inline(always)]
    pub fn call(&self, entry: &Entry) -> Call<'_> {
        Call {
            key: self.key(entry),
            op: match entry.effect {
                Effect::PlainRead { leases } => Op::Read { leases },
                _ => self.ops[usize::from(entry.index)],
            },
            value: self.bytes(entry.value.0, entry.value.1 as usize),
            style: entry.style,
            flags: self.bytes(entry.flags.0, entry.flags.1.into()),
        }
    }

    pub fn reply(&self, entry: &Entry) -> Reply {
        self.replies[usize::from(entry.index)]
    }

    /// The most that an entry's reply takes, beside the value that it may return.
    #[inline]
    pub fn overhead_bytes(&self, entry: &Entry) -> usize {
        match entry.effect {
            Effect::Answered => Reply::LONGEST_BYTES,
            _ => entry.style.overhead_bytes(entry.key_len.into()),
        }
    }

    /// The calls from `start` on, for as long as `shard` owns them.
    #[inline]
    pub fn owned_from(&self, start: usize, shard: ShardId) -> impl Iterator<Item = &Entry> {
        let keyed = self.entries[start..].iter().filter(|entry| entry.effect != Effect::Answered);
        keyed.take_while(move |entry| entry.owner == shard)
    }

    /// The calls that are linked to `first`, and that one.
    #[inline]
    pub fn linked(&self, first: u16) -> impl Iterator<Item = &Entry> {
        let get = |index: u16| self.entries.get(usize::from(index));
        std::iter::successors(get(first), move |entry| get(entry.next))
    }

    /// The memory that the lists take.
    pub fn footprint_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>()
            + self.ops.capacity() * size_of::<Op>()
            + self.replies.capacity() * size_of::<Reply>()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.ops.clear();
        self.replies.clear();
    }

    #[inline(always)]
    fn bytes(&self, at: u32, len: usize) -> &[u8] {
        &self.input.whole()[at as usize..at as usize + len]
    }
}
