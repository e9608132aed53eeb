//! Finds the end of a word, which for a plain get is most of the parsing.
#![allow(unsafe_code)]

/// The position of the first space or newline.
#[inline(always)]
pub fn word_end(bytes: &[u8]) -> Option<usize> {
    let (blocks, rest) = bytes.as_chunks::<16>();
    for (index, block) in blocks.iter().enumerate() {
        if let ends @ 1.. = word_ends(block) {
            return Some(16 * index + ends.trailing_zeros() as usize);
        }
    }
    let Some(last) = bytes.last_chunk() else { return rest.iter().position(|&it| ends_word(it)) };
    let ends = word_ends(last);
    (ends != 0).then(|| bytes.len() - 16 + ends.trailing_zeros() as usize)
}

#[inline(always)]
fn ends_word(byte: u8) -> bool {
    matches!(byte, b' ' | b'\n')
}

/// A bit for each byte that ends a word.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
fn word_ends(block: &[u8; 16]) -> u32 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_or_si128, _mm_set1_epi8};
    // SAFETY: every x86-64 processor has SSE2.
    unsafe {
        let matches = |byte: u8| _mm_cmpeq_epi8(bytemuck::cast(*block), _mm_set1_epi8(byte as i8));
        _mm_movemask_epi8(_mm_or_si128(matches(b' '), matches(b'\n'))) as u32
    }
}

#[cfg(not(target_arch = "x86_64"))]
use portable_word_ends as word_ends;

/// The same for the first such byte, which is all that is needed.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
fn portable_word_ends(block: &[u8; 16]) -> u32 {
    memchr::memchr2(b' ', b'\n', block).map_or(0, |at| 1 << at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_space_or_newline_is_found_at_any_place_in_any_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        for len in (0..70).cycle().take(20_000) {
            let draw = |_| if rng.u8(..30) == 0 { b" \n"[rng.usize(..2)] } else { rng.u8(..) };
            let bytes = Vec::from_iter((0..len).map(draw));
            assert_eq!(word_end(&bytes), bytes.iter().position(|&byte| ends_word(byte)));
            if let Some(block) = bytes.first_chunk() {
                let first = |ends: u32| ends.trailing_zeros();
                assert_eq!(first(word_ends(block)), first(portable_word_ends(block)));
            }
        }
    }
}
