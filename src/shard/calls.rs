//! A list of calls that owns their bytes, packed so that few cache lines cross between cores.

use super::Buffer;
use super::buffers::Buffers;
use crate::op::{KeyHash, Op};
use crate::protocol::{Call, Style};

const NONE: u16 = u16::MAX;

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
    /// An index into `bulks`, or `NONE`.
    bulk: u16,
    key_len: u8,
}

const _: () = assert!(size_of::<Entry>() == 32);

#[derive(Debug, Default)]
pub struct Calls {
    entries: Vec<Entry>,
    ops: Vec<Op>,
    bytes: Vec<u8>,
    /// Large values travel in buffers of their own, to spare a copy: a put's value, or the room
    /// for the reply to a get.
    bulks: Vec<Option<Buffer>>,
}

impl Calls {
    #[inline]
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    /// Whether any get has written to its bulk.
    pub fn holds_a_reply(&self) -> bool {
        let is_reply =
            |(_, call): (_, Call)| !matches!(call.op, Op::Put(_)) && !call.value.is_empty();
        !self.bulks.is_empty() && (0..self.len()).map(|index| self.get(index)).any(is_reply)
    }

    pub fn inline_bytes(&self) -> usize {
        self.bytes.len()
    }

    /// The memory that the list takes, without its bulks.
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
            bulk: NONE,
            key_len: call.key.len() as u8,
        });
        self.bytes.extend_from_slice(call.key);
        for part in [call.flags, call.value] {
            if !part.is_empty() {
                self.bytes.extend_from_slice(part);
            }
        }
    }

    /// Gives the call that was pushed last a buffer of its own.
    pub fn attach(&mut self, bulk: Buffer) {
        if let Some(entry) = self.entries.last_mut() {
            entry.bulk = self.bulks.len() as u16;
        }
        self.bulks.push(Some(bulk));
    }

    /// The hashes of the first `count` calls from `start` on.
    #[inline]
    pub fn hashes(&self, start: usize, count: usize) -> impl Iterator<Item = KeyHash> {
        self.entries.iter().skip(start).take(count).map(|entry| entry.hash)
    }

    /// A call with its hash, if it is a plain read without a bulk.
    #[inline(always)]
    pub fn get_read(&self, index: usize) -> Option<(KeyHash, Call<'_>)> {
        let entry = &self.entries[index];
        (entry.op == NONE && entry.bulk == NONE).then(|| {
            let (key, rest) = self.bytes[entry.at as usize..].split_at(entry.key_len.into());
            let (op, flags) = (Op::Read { leases: entry.leases }, &rest[..entry.flags_len.into()]);
            (entry.hash, Call { key, op, value: &[], style: entry.style, flags })
        })
    }

    /// A call with its hash. A put whose bulk has been taken has no value.
    #[inline(always)]
    pub fn get(&self, index: usize) -> (KeyHash, Call<'_>) {
        let entry = &self.entries[index];
        let (key, rest) = self.bytes[entry.at as usize..].split_at(entry.key_len.into());
        let (flags, rest) = rest.split_at(entry.flags_len.into());
        let value = match self.bulks.get(usize::from(entry.bulk)) {
            Some(Some(bulk)) => bulk.pending(),
            _ => &rest[..entry.value_len as usize],
        };
        let op = self.ops.get(usize::from(entry.op)).copied();
        let op = op.unwrap_or(Op::Read { leases: entry.leases });
        (entry.hash, Call { key, op, value, style: entry.style, flags })
    }

    /// The place of a call's bulk, if it ever had one.
    #[inline]
    pub fn bulk(&mut self, index: usize) -> Option<&mut Option<Buffer>> {
        self.bulks.get_mut(usize::from(self.entries[index].bulk))
    }

    #[inline]
    pub fn take_bulk(&mut self, index: usize) -> Option<Buffer> {
        self.bulk(index)?.take()
    }

    pub fn clear(&mut self, buffers: &mut Buffers) {
        self.entries.clear();
        self.ops.clear();
        self.bytes.clear();
        self.bulks.drain(..).flatten().for_each(|bulk| buffers.put(bulk));
    }
}
