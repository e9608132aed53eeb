//! Copies of values, which may be long.
//!
//! Above about 2 KiB glibc copies with `rep movsb`. On AMD's Zen 3 that takes 25 times as long if,
//! within their pages, the target lies 1 to 31 bytes past the source. Buffers and slab pages both
//! start near a page's edge, so values meet that case all the time. Such a copy is made in pieces.

use bytes::BytesMut;

const PIECE_BYTES: usize = 2 << 10;

/// As `to.copy_from_slice(from)`.
#[inline]
pub fn copy(to: &mut [u8], from: &[u8]) {
    if !is_slow(to.as_ptr(), from) {
        return to.copy_from_slice(from);
    }
    assert_eq!(to.len(), from.len());
    for (to, from) in to.chunks_mut(PIECE_BYTES).zip(from.chunks(PIECE_BYTES)) {
        to.copy_from_slice(from);
    }
}

/// As `to.extend_from_slice(from)`.
#[inline]
pub fn append(to: &mut BytesMut, from: &[u8]) {
    if !is_slow(to.as_ptr_range().end, from) {
        return to.extend_from_slice(from);
    }
    append_in_pieces(to, from);
}

#[cold]
fn append_in_pieces(to: &mut BytesMut, from: &[u8]) {
    to.reserve(from.len());
    from.chunks(PIECE_BYTES).for_each(|piece| to.extend_from_slice(piece));
}

#[inline]
fn is_slow(to: *const u8, from: &[u8]) -> bool {
    let lead = to.addr().wrapping_sub(from.as_ptr().addr()) % 4096;
    from.len() > PIECE_BYTES && (1..32).contains(&lead)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_arrives_at_any_distance_within_a_page() {
        let source: Vec<u8> = (0..10_000u32).map(|at| (at % 251) as u8).collect();
        let (mut target, mut buffer) = (vec![0; 5000], BytesMut::with_capacity(5001));
        let mut in_pieces = 0;
        for from in source.windows(target.len()).take(4096) {
            in_pieces += usize::from(is_slow(target.as_ptr(), from));
            copy(&mut target, from);
            buffer.clear();
            append(&mut buffer, b"x");
            append(&mut buffer, from);
            assert!(target == from && buffer[0] == b'x' && &buffer[1..] == from);
        }
        assert_eq!(in_pieces, 31);
    }
}
