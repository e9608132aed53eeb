//! Finds a delimiter in a short run of bytes, where a call of `memchr` would cost more than the search.
#![allow(unsafe_code)]

/// The position of the first byte that is among `needles`.
#[inline(always)]
pub fn find_any<const N: usize>(bytes: &[u8], needles: [u8; N]) -> Option<usize> {
    let Some(last) = bytes.last_chunk() else { return portable(bytes, needles) };
    let first = |at: usize, found: u32| (found != 0).then(|| at + found.trailing_zeros() as usize);
    let (blocks, mut done) = (bytes.as_chunks().0, 0);
    // Most keys end within two blocks, which then cost one branch.
    if let [low, high, ..] = blocks {
        if let Some(at) = first(0, matches(low, needles) | matches(high, needles) << 16) {
            return Some(at);
        }
        done = 2;
    }
    let mut rest = (done..).zip(&blocks[done..]);
    let found = rest.find_map(|(index, block)| first(16 * index, matches(block, needles)));
    found.or_else(|| first(bytes.len() - 16, matches(last, needles)))
}

#[inline(always)]
fn portable<const N: usize>(bytes: &[u8], needles: [u8; N]) -> Option<usize> {
    bytes.iter().position(|byte| needles.iter().any(|needle| needle == byte))
}

/// The lowest bit that is set in the answer is that of the first needle.
#[cfg(not(target_arch = "x86_64"))]
#[inline(always)]
fn matches<const N: usize>(block: &[u8; 16], needles: [u8; N]) -> u32 {
    portable(block, needles).map_or(0, |at| 1 << at)
}

#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn matches<const N: usize>(block: &[u8; 16], needles: [u8; N]) -> u32 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8};
    // SAFETY: every x86-64 processor has SSE2.
    unsafe {
        let mut matches = _mm_set1_epi8(0);
        for needle in needles {
            let equal = _mm_cmpeq_epi8(bytemuck::cast(*block), _mm_set1_epi8(needle as i8));
            matches = _mm_or_si128(matches, equal);
        }
        _mm_movemask_epi8(matches) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_needle_is_found_at_any_place_in_any_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..70).cycle().take(20_000) {
            let draw = |_| if rng.u8(..30) == 0 { b" \n"[rng.usize(..2)] } else { rng.u8(..) };
            let bytes = Vec::from_iter((0..len).map(draw));
            let expected = memchr::memchr2(b' ', b'\n', &bytes);
            assert_eq!([find_any(&bytes, *b" \n"), portable(&bytes, *b" \n")], [expected; 2]);
            assert_eq!(find_any(&bytes, [0x80]), memchr::memchr(0x80, &bytes));
        }
    }
}
