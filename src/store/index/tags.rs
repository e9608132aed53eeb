//! Comparing all the tags of a bucket at once.
#![allow(unsafe_code)]

/// Bit `n` of the answer says whether `bytes[n]` equals `tag`.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub fn matching(bytes: &[u8; 16], tag: u8) -> u32 {
    use std::arch::x86_64::{_mm_cmpeq_epi8, _mm_movemask_epi8, _mm_set1_epi8};
    let bytes = bytemuck::cast(*bytes);
    // SAFETY: every x86-64 has SSE2, and these instructions touch no memory.
    unsafe { _mm_movemask_epi8(_mm_cmpeq_epi8(bytes, _mm_set1_epi8(tag as i8))) as u32 }
}

#[cfg(not(target_arch = "x86_64"))]
pub use portable as matching;

/// The same with ordinary arithmetic, eight bytes at a time.
#[cfg(any(test, not(target_arch = "x86_64")))]
#[inline(always)]
pub fn portable(bytes: &[u8; 16], tag: u8) -> u32 {
    const ONES: u64 = u64::MAX / 0xff;
    const LOW_BITS: u64 = ONES * 0x7f;
    /// Multiplying by this gathers the top bit of each byte in the highest byte.
    const GATHER: u64 = 0x0002_0408_1020_4081;
    let [low, high] = bytemuck::cast::<_, [[u8; 8]; 2]>(*bytes).map(|half| {
        let unequal = u64::from_le_bytes(half) ^ (ONES * u64::from(tag));
        let equal = !(((unequal & LOW_BITS) + LOW_BITS) | unequal | LOW_BITS);
        (equal.wrapping_mul(GATHER) >> 56) as u32
    });
    high << 8 | low
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_ways_find_exactly_the_bytes_with_the_tag() {
        let mut rng = fastrand::Rng::with_seed(1);
        let tricky = [0, 1, 0x7f, 0x80, 0x81, 0xff];
        for _ in 0..2000 {
            let bytes = [(); 16].map(|()| tricky[rng.usize(..tricky.len())]);
            for tag in tricky {
                let expected = (0..16).map(|at| u32::from(bytes[at] == tag) << at).sum();
                assert_eq!((matching(&bytes, tag), portable(&bytes, tag)), (expected, expected));
            }
        }
    }
}
