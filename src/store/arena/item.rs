//! The layout of an item's own chunk.
//!
//! ```text
//! 0       4       8     16         20      24     28
//! | newer | older | CAS |  expiry  | stamp | bits | key | flags? | chain? | end of the value |
//! ```
//!
//! Client flags take 4 bytes unless they are 0. An item too large for one chunk has a chain field,
//! its first link and the value's whole length, and keeps only what does not fill a link.

use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::class::{BLOCK_DATA_BYTES, LARGEST_HEAD_BYTES, PAGE_DATA_BYTES, ShownClass, SizeClass};
use super::slab::{Chunk, Slab};
use crate::op::MAX_KEY_BYTES;
use crate::store::flash::Span;

/// The value of [`Field::SEGMENT`] that marks a stub, whose value is the span of a record on flash.
pub const STUB_SEGMENT: u32 = 4;

const HEADER_BYTES: usize = size_of::<Header>();
const FLAGS_BYTES: usize = size_of::<u32>();
const CHAIN_BYTES: usize = size_of::<ChainField>();

const _: () =
    assert!(HEADER_BYTES == 28 && LARGEST_HEAD_BYTES <= Field::INLINE_LEN.most() as usize);
const _: () = assert!(
    HEADER_BYTES + MAX_KEY_BYTES + FLAGS_BYTES + CHAIN_BYTES + BLOCK_DATA_BYTES
        <= LARGEST_HEAD_BYTES
);

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C, packed(4))]
pub struct Header {
    pub newer: Chunk,
    pub older: Chunk,
    pub cas: u64,
    /// Only the [`Epoch`](crate::store::expiry::epoch::Epoch) can read or write these two,
    /// but for the lowest bit of `stamp`, which is [`Field::BINARY_KEY`].
    pub expiry: u32,
    pub stamp: u32,
    bits: u32,
}

/// Some of a header's bits.
#[derive(Clone, Copy, Debug)]
pub struct Field {
    shift: u32,
    width: u32,
    /// Whether they are in `stamp`, since `bits` is full.
    is_in_stamp: bool,
}

impl Field {
    const KEY_LEN: Self = Self { shift: 0, width: 8, is_in_stamp: false };
    const INLINE_LEN: Self = Self::KEY_LEN.then(12);
    const HAS_FLAGS: Self = Self::INLINE_LEN.then(1);
    const CHAINED: Self = Self::HAS_FLAGS.then(1);
    /// `HAS_FLAGS` and `CHAINED` as one number: the 4-byte words between the key and the value.
    const FLAGS_AND_CHAIN: Self = Self::INLINE_LEN.then(2);
    pub const SEGMENT: Self = Self::CHAINED.then(3);
    /// Recent uses, which count when the item reaches the old end of its queue.
    pub const HITS: Self = Self::SEGMENT.then(2);
    /// The item has been in WARM.
    pub const WAS_WARM: Self = Self::HITS.then(1);
    pub const FETCHED: Self = Self::WAS_WARM.then(1);
    pub const STALE: Self = Self::FETCHED.then(1);
    pub const LEASED: Self = Self::STALE.then(1);
    /// The stored bytes are codes of a dictionary, and end in a [`Trailer`].
    pub const PACKED: Self = Self::LEASED.then(1);
    pub const BINARY_KEY: Self = Self { shift: 0, width: 1, is_in_stamp: true };

    const fn then(self, width: u32) -> Self {
        assert!(self.shift + self.width + width <= u32::BITS);
        Self { shift: self.shift + self.width, width, ..self }
    }

    pub const fn most(self) -> u32 {
        (1 << self.width) - 1
    }
}

impl Header {
    #[inline(always)]
    pub fn get(&self, field: Field) -> u32 {
        (if field.is_in_stamp { self.stamp } else { self.bits }) >> field.shift & field.most()
    }

    #[inline(always)]
    pub fn is(&self, field: Field) -> bool {
        self.get(field) != 0
    }

    #[inline(always)]
    pub fn set(&mut self, field: Field, value: impl Into<u32>) {
        let value = value.into();
        debug_assert!(value <= field.most());
        let word = if field.is_in_stamp { &mut self.stamp } else { &mut self.bits };
        *word = *word & !(field.most() << field.shift) | value << field.shift;
    }

    #[inline(always)]
    pub fn is_stub(&self) -> bool {
        self.get(Field::SEGMENT) == STUB_SEGMENT
    }

    /// Adds one to a field, unless it is at its most.
    #[inline(always)]
    pub fn increment(&mut self, field: Field) {
        let mask = field.most() << field.shift;
        self.bits += u32::from(self.bits & mask != mask) << field.shift;
    }

    /// Whether the real value is in the item's own chunk, and not in a chain, on flash or packed.
    #[inline(always)]
    pub fn holds_value(&self) -> bool {
        !(self.is(Field::CHAINED) | self.is(Field::PACKED)) && !self.is_stub()
    }

    #[inline(always)]
    pub fn inline_len(&self) -> usize {
        self.get(Field::INLINE_LEN) as usize
    }

    /// Where in the chunk the part of the value lies that follows the chain.
    #[inline(always)]
    pub fn inline_range(&self) -> Range<usize> {
        self.inline_offset()..self.inline_offset() + self.inline_len()
    }

    /// Takes over all of `old` that does not describe its layout or its place in a queue.
    pub fn inherit(&mut self, old: &Self) {
        (self.cas, self.expiry, self.stamp) = (old.cas, old.expiry, old.stamp);
        for mark in
            [Field::WAS_WARM, Field::FETCHED, Field::STALE, Field::LEASED, Field::BINARY_KEY]
        {
            self.set(mark, old.get(mark));
        }
    }

    #[inline(always)]
    fn flags_offset(&self) -> usize {
        HEADER_BYTES + self.get(Field::KEY_LEN) as usize
    }

    #[inline(always)]
    fn chain_offset(&self) -> usize {
        self.flags_offset() + self.get(Field::HAS_FLAGS) as usize * FLAGS_BYTES
    }

    #[inline(always)]
    fn inline_offset(&self) -> usize {
        const { assert!(CHAIN_BYTES == 2 * FLAGS_BYTES) };
        self.flags_offset() + self.get(Field::FLAGS_AND_CHAIN) as usize * FLAGS_BYTES
    }
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct ChainField {
    first: Chunk,
    len: u32,
}

/// The end of a packed item's chunk, and of its stub's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Trailer {
    /// The slot of the item's dictionary.
    pub slot: u8,
    /// The length of the real value.
    pub len: u16,
}

impl Trailer {
    pub const BYTES: usize = 3;

    pub fn encode(self) -> [u8; Self::BYTES] {
        let [low, high] = self.len.to_le_bytes();
        [low, high, self.slot]
    }

    /// Reads the trailer at the end of `stored`.
    #[inline(always)]
    pub fn decode(stored: &[u8]) -> Option<Self> {
        let &[low, high, slot] = stored.last_chunk()?;
        Some(Self { slot, len: u16::from_le_bytes([low, high]) })
    }

    #[inline]
    pub fn set_slot(stored: &mut [u8], slot: u8) {
        stored[stored.len() - 1] = slot;
    }
}

/// The chunks that an item takes. [`Slab::class_for`] may choose a larger head.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    pub head: SizeClass,
    pub pages: usize,
    pub blocks: usize,
    pub inline_len: usize,
    pub len: usize,
    pub footprint_bytes: usize,
}

impl Shape {
    #[inline(always)]
    pub fn new(key_len: usize, flags: u32, len: usize) -> Self {
        let fixed = Self::fixed_bytes(key_len, flags);
        let (fixed, pages, blocks, inline_len) = if fixed + len <= LARGEST_HEAD_BYTES {
            (fixed, 0, 0, len)
        } else {
            let (pages, rest) = (len / PAGE_DATA_BYTES, len % PAGE_DATA_BYTES);
            (fixed + CHAIN_BYTES, pages, rest / BLOCK_DATA_BYTES, rest % BLOCK_DATA_BYTES)
        };
        let head = SizeClass::holding(fixed + inline_len);
        Self { head, pages, blocks, inline_len, len, footprint_bytes: fixed + len }
    }

    /// The footprint of such a shape.
    #[inline(always)]
    pub fn footprint(key_len: usize, flags: u32, len: usize) -> usize {
        let bytes = Self::fixed_bytes(key_len, flags) + len;
        if bytes <= LARGEST_HEAD_BYTES { bytes } else { bytes + CHAIN_BYTES }
    }

    #[inline(always)]
    fn fixed_bytes(key_len: usize, flags: u32) -> usize {
        HEADER_BYTES + key_len + usize::from(flags != 0) * FLAGS_BYTES
    }

    #[inline]
    pub fn is_chained(&self) -> bool {
        self.inline_len < self.len
    }
}

/// Lays out an item in `chunk`, with the rest of its header as given. Returns the place for the
/// part of the value that follows the chain.
#[inline(always)]
pub fn format<'a>(
    slab: &'a mut Slab,
    chunk: Chunk,
    shape: &Shape,
    (key, flags): (&[u8], u32),
    mut header: Header,
) -> &'a mut [u8] {
    header.set(Field::KEY_LEN, key.len() as u32);
    header.set(Field::INLINE_LEN, shape.inline_len as u32);
    header.set(Field::HAS_FLAGS, flags != 0);
    header.set(Field::CHAINED, shape.is_chained());
    *slab.get_mut(chunk) = header;
    let bytes = slab.bytes_mut(chunk);
    bytes[HEADER_BYTES..HEADER_BYTES + key.len()].copy_from_slice(key);
    if flags != 0 {
        bytes[header.flags_offset()..][..FLAGS_BYTES].copy_from_slice(&flags.to_ne_bytes());
    }
    if shape.is_chained() {
        let field = ChainField { first: Chunk::NONE, len: shape.len as u32 };
        bytes[header.chain_offset()..][..CHAIN_BYTES].copy_from_slice(bytemuck::bytes_of(&field));
    }
    let start = shape.footprint_bytes - shape.len;
    &mut bytes[start..start + shape.inline_len]
}

#[inline(always)]
pub fn inline_mut(slab: &mut Slab, chunk: Chunk) -> &mut [u8] {
    let header: Header = *slab.get(chunk);
    &mut slab.bytes_mut(chunk)[header.inline_range()]
}

pub fn set_first_link(slab: &mut Slab, chunk: Chunk, first: Chunk) {
    let offset = slab.get::<Header>(chunk).chain_offset();
    slab.bytes_mut(chunk)[offset..][..size_of::<Chunk>()]
        .copy_from_slice(bytemuck::bytes_of(&first));
}

/// A stored item, to read.
#[derive(Clone, Copy)]
pub struct Item<'a> {
    pub header: &'a Header,
    bytes: &'a [u8],
}

impl<'a> Item<'a> {
    #[inline(always)]
    pub fn at(slab: &'a Slab, chunk: Chunk) -> Self {
        Self { header: slab.get(chunk), bytes: slab.bytes(chunk) }
    }

    #[inline(always)]
    pub fn key(self) -> &'a [u8] {
        &self.bytes[HEADER_BYTES..self.header.flags_offset()]
    }

    #[inline(always)]
    pub fn has_key(self, key: &[u8]) -> bool {
        self.header.get(Field::KEY_LEN) as usize == key.len()
            && are_equal(&self.bytes[HEADER_BYTES..HEADER_BYTES + key.len()], key)
    }

    #[inline(always)]
    pub fn flags(self) -> u32 {
        if self.header.is(Field::HAS_FLAGS) { self.read(self.header.flags_offset()) } else { 0 }
    }

    /// The part of the value that follows the chain.
    #[inline(always)]
    pub fn inline(self) -> &'a [u8] {
        &self.bytes[self.header.inline_range()]
    }

    #[inline(always)]
    pub fn first_link(self) -> Option<Chunk> {
        self.chain().and_then(|chain| chain.first.some())
    }

    #[inline(always)]
    pub fn len(self) -> usize {
        self.chain().map_or(self.header.get(Field::INLINE_LEN), |chain| chain.len) as usize
    }

    /// Where the value is, if this is a stub.
    #[inline(always)]
    pub fn span(self) -> Option<Span> {
        let span = || Span::decode(self.inline().get(..Span::ENCODED_BYTES)?);
        if self.header.is_stub() { span() } else { None }
    }

    #[inline(always)]
    pub fn trailer(self) -> Option<Trailer> {
        if self.header.is(Field::PACKED) { Trailer::decode(self.inline()) } else { None }
    }

    /// The length of the stored bytes, in memory or on flash. For a stub, [`Self::len`] is that of
    /// its span.
    #[inline(always)]
    pub fn stored_len(self) -> usize {
        self.span().map_or_else(|| self.len(), |span| span.value_len(self.key().len()))
    }

    /// The length of the value as clients know it.
    #[inline(always)]
    pub fn value_len(self) -> usize {
        self.trailer().map_or_else(|| self.stored_len(), |trailer| trailer.len.into())
    }

    /// The length of the value of its stub.
    pub fn stub_len(self) -> usize {
        Span::ENCODED_BYTES + self.trailer().map_or(0, |_| Trailer::BYTES)
    }

    /// How much shorter packing has made the value.
    #[inline]
    pub fn saved_bytes(self) -> usize {
        self.value_len() - self.stored_len()
    }

    #[inline(always)]
    pub fn footprint_bytes(self) -> usize {
        self.header.inline_offset() + self.len()
    }

    #[inline(always)]
    pub fn shown_class(self) -> ShownClass {
        ShownClass::of_item(self.footprint_bytes())
    }

    #[inline]
    pub fn shape(self) -> Shape {
        self.shape_with(self.len())
    }

    /// The shape that it would have with a value of `len` bytes.
    #[inline]
    pub fn shape_with(self, len: usize) -> Shape {
        Shape::new(self.key().len(), self.flags(), len)
    }

    #[inline(always)]
    fn chain(self) -> Option<ChainField> {
        if !self.header.is(Field::CHAINED) {
            return None;
        }
        std::hint::cold_path();
        Some(self.read(self.header.chain_offset()))
    }

    #[inline(always)]
    fn read<T: Pod>(self, offset: usize) -> T {
        bytemuck::pod_read_unaligned(&self.bytes[offset..][..size_of::<T>()])
    }
}

/// Keys of the usual lengths are compared by their two ends, which may overlap. That saves a call.
#[inline(always)]
fn are_equal(a: &[u8], b: &[u8]) -> bool {
    #[inline(always)]
    fn ends_match<const N: usize>(a: &[u8], b: &[u8]) -> bool {
        (a.first_chunk::<N>() == b.first_chunk()) & (a.last_chunk::<N>() == b.last_chunk())
    }
    a.len() == b.len()
        && match b.len() {
            16..=32 => ends_match::<16>(a, b),
            8..16 => ends_match::<8>(a, b),
            _ => a == b,
        }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_differ_in_any_byte_or_in_length_are_told_apart() {
        for len in 1..=70 {
            let key = vec![b'k'; len];
            assert!(are_equal(&key, &key.clone()) && !are_equal(&key, &key[1..]));
            for at in 0..len {
                let mut other = key.clone();
                other[at] ^= 1;
                assert!(!are_equal(&key, &other), "{at} of {len}");
            }
        }
    }
}
