//! A list of calls that owns their bytes, packed so that few cache lines cross between cores.

use crate::op::{KeyHash, Op};
use crate::protocol::{Call, Style};
use crate::shard::buffer::Buffer;

const NONE: u16 = u16::MAX;

/// Where a call's value lies. A large one travels in a buffer of its own, to spare a copy.
#[derive(Debug, Default)]
pub enum Payload {
    /// A put's value is among the calls, and a get's among the replies.
    #[default]
    Inline,
    /// The value of a put.
    Value(Buffer),
    /// Room for the reply to a get.
    Room(Buffer),
    /// The system had no memory for the buffer, so the call must fail.
    Unavailable,
}

impl Payload {
    pub fn into_buffer(self) -> Option<Buffer> {
        match self {
            Self::Value(buffer) | Self::Room(buffer) => Some(buffer),
            Self::Inline | Self::Unavailable => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Entry {
    hash: KeyHash,
    style: Style,
    /// Where key, flags and value lie in `bytes`, one behind the other.
    at: u32,
    value_len: u32,
    flags_len: u16,
    /// An index into `ops`, or `NONE` for a plain read with these `leases`.
    op: u16,
    leases: bool,
    /// An index into `payloads`, or `NONE` for [`Payload::Inline`].
    payload: u16,
    key_len: u8,
}

const _: () = assert!(size_of::<Entry>() == 32);

#[derive(Debug, Default)]
pub struct Calls {
    entries: Vec<Entry>,
    ops: Vec<Op>,
    bytes: Vec<u8>,
    payloads: Vec<Payload>,
}

impl Calls {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether any get has written to the room that it brought.
    pub(super) fn holds_a_reply(&self) -> bool {
        let is_reply =
            |payload: &_| matches!(payload, Payload::Room(room) if !room.pending().is_empty());
        self.payloads.iter().any(is_reply)
    }

    pub(super) fn inline_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The memory that the list takes, without its payloads.
    pub fn footprint_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<Entry>()
            + self.ops.capacity() * size_of::<Op>()
            + self.bytes.capacity()
    }

    #[inline(always)]
    pub fn push(&mut self, hash: KeyHash, call: &Call) {
        let mut op = NONE;
        if !matches!(call.op, Op::Read { .. }) {
            op = self.ops.len() as u16;
            self.ops.push(call.op);
        }
        self.entries.push(Entry {
            hash,
            style: call.style,
            at: self.bytes.len() as u32,
            value_len: call.value.len() as u32,
            flags_len: call.flags.len() as u16,
            op,
            leases: matches!(call.op, Op::Read { leases: true }),
            payload: NONE,
            key_len: call.key.len() as u8,
        });
        self.bytes.extend_from_slice(call.key);
        for part in [call.flags, call.value] {
            if !part.is_empty() {
                self.bytes.extend_from_slice(part);
            }
        }
    }

    /// Gives the call that was pushed last its payload.
    #[inline(always)]
    pub fn attach(&mut self, payload: Payload) {
        if !matches!(payload, Payload::Inline)
            && let Some(entry) = self.entries.last_mut()
        {
            entry.payload = self.payloads.len() as u16;
            self.payloads.push(payload);
        }
    }

    /// The hashes of the first `count` calls from `start` on.
    #[inline]
    pub fn hashes(&self, start: usize, count: usize) -> impl Iterator<Item = KeyHash> {
        self.entries.iter().skip(start).take(count).map(|entry| entry.hash)
    }

    /// A call with its hash, if it is a plain read whose reply goes inline.
    #[inline(always)]
    pub fn get_read(&self, index: usize) -> Option<(KeyHash, Call<'_>)> {
        let entry = &self.entries[index];
        (entry.op == NONE && entry.payload == NONE).then(|| {
            let (key, rest) = self.bytes[entry.at as usize..].split_at(entry.key_len.into());
            let (op, flags) = (Op::Read { leases: entry.leases }, &rest[..entry.flags_len.into()]);
            (entry.hash, Call { key, op, value: &[], style: entry.style, flags })
        })
    }

    /// A call with its hash. A put whose payload has been taken has no value.
    #[inline(always)]
    pub fn get(&self, index: usize) -> (KeyHash, Call<'_>) {
        let entry = &self.entries[index];
        let (key, rest) = self.bytes[entry.at as usize..].split_at(entry.key_len.into());
        let (flags, rest) = rest.split_at(entry.flags_len.into());
        let value = match self.payloads.get(usize::from(entry.payload)) {
            Some(Payload::Value(value)) => value.pending(),
            _ => &rest[..entry.value_len as usize],
        };
        let op = self.ops.get(usize::from(entry.op)).copied();
        let op = op.unwrap_or(Op::Read { leases: entry.leases });
        (entry.hash, Call { key, op, value, style: entry.style, flags })
    }

    /// The place of a call's payload, unless it has always been inline.
    #[inline]
    pub fn payload(&mut self, index: usize) -> Option<&mut Payload> {
        self.payloads.get_mut(usize::from(self.entries[index].payload))
    }

    #[inline]
    pub fn take_payload(&mut self, index: usize) -> Payload {
        self.payload(index).map(std::mem::take).unwrap_or_default()
    }

    /// Empties the list, and hands `each` the buffers that were still in it.
    #[inline]
    pub fn clear(&mut self, each: impl FnMut(Buffer)) {
        self.entries.clear();
        self.ops.clear();
        self.bytes.clear();
        self.payloads.drain(..).filter_map(Payload::into_buffer).for_each(each);
    }
}
