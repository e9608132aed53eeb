//! Which values are packed, and what a packed one is stored as: its codes, any padding, and a
//! [`Trailer`].

use super::dictionary::{Dictionary, LONGEST_VALUE_BYTES};
use crate::store::arena::class::{BLOCK_DATA_BYTES, PAGE_DATA_BYTES};
use crate::store::arena::item::Trailer;

/// A shorter value would seldom take a smaller chunk.
const SHORTEST_VALUE_BYTES: usize = 16;

/// Packing must save this part of a value.
const LEAST_GAIN: usize = 8;

pub fn is_packable(value: &[u8]) -> bool {
    (SHORTEST_VALUE_BYTES..=LONGEST_VALUE_BYTES).contains(&value.len())
}

/// Replaces `packed` by the stored form of a value that [`is_packable`], if that gains enough.
#[inline]
pub fn pack(dictionary: &Dictionary, slot: u8, value: &[u8], packed: &mut Vec<u8>) -> bool {
    let most_bytes = value.len() - value.len().div_ceil(LEAST_GAIN) - Trailer::BYTES;
    if !dictionary.pack(value, most_bytes, packed) {
        return false;
    }
    while splits_trailer(packed.len() + Trailer::BYTES) {
        packed.push(0);
    }
    packed.extend(Trailer { slot, len: value.len() as u16 }.encode());
    true
}

/// Whether a value that is said to be packed is safe to store and to unpack.
pub fn is_well_formed(stored_len: usize, trailer: Trailer) -> bool {
    (stored_len..=LONGEST_VALUE_BYTES).contains(&trailer.len.into()) && !splits_trailer(stored_len)
}

/// The trailer must lie in the item's own chunk, and not in its chain.
fn splits_trailer(stored_len: usize) -> bool {
    stored_len % PAGE_DATA_BYTES % BLOCK_DATA_BYTES < Trailer::BYTES
}

/// The length that a value would be stored with.
pub fn stored_len(dictionary: Option<&Dictionary>, value: &[u8], buffer: &mut Vec<u8>) -> usize {
    let packs = |dictionary| is_packable(value) && pack(dictionary, 0, value, buffer);
    if dictionary.is_some_and(packs) { buffer.len() } else { value.len() }
}
