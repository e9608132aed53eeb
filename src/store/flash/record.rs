//! One value as it lies in the log.
//!
//! ```text
//! 0          8
//! | checksum | key | value |
//! ```
//!
//! The lengths are in the item's stub. The checksum is seeded with the record's position, so what
//! an earlier lap or run left in the same place never passes for it.

use twox_hash::XxHash3_64;

use crate::op::{Value, bulk};

const CHECKSUM_BYTES: usize = size_of::<u64>();

/// What a record takes beside its value.
pub const fn overhead_bytes(key_len: usize) -> usize {
    CHECKSUM_BYTES + key_len
}

/// Fills all of `record`.
pub fn write(record: &mut [u8], position: u64, key: &[u8], value: &impl Value) {
    let (checksum, body) = record.split_at_mut(CHECKSUM_BYTES);
    let mut at = 0;
    let mut add = |piece: &[u8]| {
        bulk::copy(&mut body[at..][..piece.len()], piece);
        at += piece.len();
    };
    add(key);
    value.pieces(add);
    checksum.copy_from_slice(&XxHash3_64::oneshot_with_seed(position, body).to_le_bytes());
}

pub fn is_intact(record: &[u8], position: u64, key: &[u8]) -> bool {
    record.split_first_chunk().is_some_and(|(checksum, body)| {
        body.starts_with(key)
            && u64::from_le_bytes(*checksum) == XxHash3_64::oneshot_with_seed(position, body)
    })
}
