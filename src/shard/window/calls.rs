//! A window's commands, parsed once, as an array of entries that point into its input.

use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};

use crate::op::prefetch::prefetch;
use crate::op::{Deadline, Get, ItemInfo, KeyHash, Op, ShardId, Time, Ttl};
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
    /// A get that touches its item or asks for a lease. It is a read unless it creates the item,
    /// wins the lease or ends the item, which only the owner can tell.
    MayWrite,
    /// The same with a value in its reply, such as `gat`.
    MayWriteWithValue,
    /// Any other call that changes an item. Its reply has no value.
    Write,
    /// A put whose value was thrown away, since the system had no memory for it.
    Unbuffered,
    /// Needs no store: its reply is known.
    Answered,
}

/// One command, in a cache line of its own, so that two cores never write to the same line.
#[derive(Debug)]
#[repr(align(64))]
pub struct Entry {
    pub hash: KeyHash,
    pub owner: ShardId,
    pub effect: Effect,
    pub style: Style,
    /// The next call of the same shard in a parallel step.
    pub next: u16,
    /// It ran in a parallel step, but must run again because an earlier call could not. It is not
    /// counted twice.
    pub is_repeat: bool,
    key_len: u8,
    key_at: u32,
    flags_at: u32,
    flags_len: u16,
    value: (u32, u32),
    /// An index into `Calls::ops`, or into `Calls::replies` for an answered call.
    index: u16,
    pub slot: ReplySlot,
}

const _: () = assert!(size_of::<Entry>() == 64);

/// Where a call's reply lies after a parallel step. The key's owner writes this, and the core that
/// merges the replies reads it once every share has finished.
#[derive(Debug, Default)]
pub struct ReplySlot {
    at: AtomicU32,
    /// One more than the reply's length, or 0 if the call has not run.
    len: AtomicU32,
    /// The low bits of the CAS of the item that the call has found.
    seen_cas: AtomicU32,
    /// That item's idle seconds, and in the lowest bit whether it had been fetched.
    seen_use: AtomicU32,
    /// The seconds that it had left before the call, or `u32::MAX` if it never expires.
    seen_ttl_secs: AtomicU32,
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

    /// Records the item that a parallel read has found, in case the read has to run again.
    #[inline]
    pub fn remember(&self, item: &ItemInfo, now: Time) {
        let ttl_secs = item.deadline.secs_left(now).map_or(u32::MAX, |secs| secs as u32);
        self.seen_cas.store(item.cas as u32, Relaxed);
        self.seen_use.store(item.idle_secs << 1 | u32::from(item.fetched), Relaxed);
        self.seen_ttl_secs.store(ttl_secs, Relaxed);
    }

    /// Whether this is the item that was remembered.
    pub fn has_seen(&self, item: &ItemInfo) -> bool {
        self.seen_cas.load(Relaxed) == item.cas as u32
    }

    /// A repeated get must report the `h`, `l` and `t` flags that its first run saw, and not what
    /// that run or the reads behind it have made of them.
    pub fn recall(&self, item: &mut ItemInfo, now: Time) {
        let seen_use = self.seen_use.load(Relaxed);
        if item.fetched {
            (item.idle_secs, item.fetched) = (seen_use >> 1, seen_use & 1 == 1);
        }
        item.deadline = match self.seen_ttl_secs.load(Relaxed) {
            // Under `-C` this may be another item, but there no touch runs in parallel.
            _ if item.cas == 0 => item.deadline,
            u32::MAX => Deadline::NEVER,
            secs => Ttl::Secs(secs).deadline(now),
        };
    }
}

impl Entry {
    #[inline]
    pub fn is_read(&self) -> bool {
        matches!(self.effect, Effect::PlainRead { .. }) || self.effect == Effect::Read
    }

    #[inline]
    pub fn may_write(&self) -> bool {
        matches!(self.effect, Effect::MayWrite | Effect::MayWriteWithValue)
    }

    /// Whether it can be part of a run of writes, in which no reply has a value.
    #[inline]
    pub fn fits_a_run(&self) -> bool {
        matches!(self.effect, Effect::Write | Effect::MayWrite)
    }

    #[inline]
    pub fn returns_value(&self) -> bool {
        self.is_read() || self.effect == Effect::MayWriteWithValue
    }

    /// The length of the value that it brings.
    #[inline]
    pub fn value_bytes(&self) -> usize {
        self.value.1 as usize
    }

    /// Where in the input that value lies.
    pub(super) fn value_range(&self) -> Range<usize> {
        self.value.0 as usize..self.value.0 as usize + self.value_bytes()
    }
}

#[derive(Debug, Default)]
pub struct Calls {
    /// The front of the connection's inbox, which travels with its calls.
    pub input: Buffer,
    /// How much of the end of `input` is still in the socket.
    pub(super) missing_bytes: u32,
    pub entries: Vec<Entry>,
    ops: Vec<Op>,
    replies: Vec<Reply>,
    /// Where in the input decoded keys were placed, and the bytes that they replaced.
    placed_keys: Vec<Range<usize>>,
    overwritten: Vec<u8>,
    /// Whether the gets that may write are expected to, as in the connection's previous window.
    pub(super) expects_writes: bool,
    /// Whether one of them has turned out to be a write.
    has_written: AtomicBool,
}

impl Calls {
    /// Notes that a get has turned out to be a write.
    pub fn note_write(&self) {
        self.has_written.store(true, Relaxed);
    }

    #[inline]
    pub(super) fn has_written(&self) -> bool {
        self.has_written.load(Relaxed)
    }

    /// Whether the gets that may write are run as parallel reads. Where they do write, as on a cold
    /// cache, each would cost a parallel step for nothing, so they run in order like other writes.
    #[inline]
    pub(super) fn expects_reads(&self) -> bool {
        !(self.expects_writes || self.has_written())
    }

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
                    Op::Get(Get { with_value: true, .. }) => Effect::MayWriteWithValue,
                    Op::Get(_) => Effect::MayWrite,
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
            flags_at: at(call.flags),
            flags_len: call.flags.len() as u16,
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
            flags_at: key_at + get.key.len() as u32,
            flags_len: get.flags_len.into(),
            value: (0, 0),
            index: 0,
            slot: ReplySlot::default(),
        });
    }

    /// Adds a call that differs from the previous one only in its key.
    #[inline(always)]
    pub fn push_alike(&mut self, input: &[u8], key: &[u8], hash: KeyHash, owner: ShardId) {
        let key_at = (key.as_ptr().addr() - input.as_ptr().addr()) as u32;
        let (latest, slot) =
            (self.entries.last().expect("a call came before"), ReplySlot::default());
        self.entries.push(Entry { hash, owner, key_len: key.len() as u8, key_at, slot, ..*latest });
    }

    /// Writes the latest call's decoded key over the start of its command, at `at` in `input`. The
    /// encoded key is longer, so nothing that is still needed lies there.
    pub fn place_key(&mut self, input: &mut [u8], at: usize, key: &[u8]) {
        let place = &mut input[at..][..key.len()];
        self.placed_keys.push(at..at + key.len());
        self.overwritten.extend_from_slice(place);
        place.copy_from_slice(key);
        self.entries.last_mut().into_iter().for_each(|entry| entry.key_at = at as u32);
    }

    /// Undoes [`Self::place_key`], so that the input can be parsed again.
    pub fn restore_input(&mut self) {
        let mut overwritten = self.overwritten.drain(..);
        for at in self.placed_keys.drain(..).flatten() {
            self.input.whole_mut()[at] = overwritten.next().expect("each byte was kept");
        }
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

    /// A meta command's flags as they were sent.
    #[inline(always)]
    pub fn flags(&self, entry: &Entry) -> &[u8] {
        self.bytes(entry.flags_at, entry.flags_len.into())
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
            flags: self.flags(entry),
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

    /// The calls of one shard in a parallel step: `first`, and those that its `next` links lead to.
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
            + self.overwritten.capacity()
    }

    #[inline]
    pub fn clear(&mut self) {
        self.entries.clear();
        self.ops.clear();
        self.replies.clear();
        self.placed_keys.clear();
        self.overwritten.clear();
        *self.has_written.get_mut() = false;
    }

    #[inline(always)]
    fn bytes(&self, at: u32, len: usize) -> &[u8] {
        &self.input.whole()[at as usize..at as usize + len]
    }
}
