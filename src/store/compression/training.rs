//! From samples to a dictionary.
//!
//! Each round packs some samples with the dictionary so far, and joins tokens that often follow
//! each other. Only a pair that stood in two samples is joined, and no two samples are of one key.
//! So **no token is a piece of only one key's value**, however often it is repeated there.

use std::cmp::Reverse;

use super::dictionary::{CODE_BITS, CODES, Dictionary, SINGLE_BYTES};

const ROUNDS: usize = 10;

/// The last rounds look at this many tokens, and the first at an eighth of that.
const TOKENS_PER_ROUND: usize = 128 << 10;

/// A use of a token counts for more than one of a pair, since pairs overlap.
const TOKEN_WEIGHT: u32 = 3;
const PAIR_WEIGHT: u32 = 2;

/// An occurrence is a pair of codes, above this many bits of its sample's number.
const SAMPLE_BITS: u32 = u32::BITS - 2 * CODE_BITS;

/// The samples must be of distinct keys.
pub fn train<'a>(samples: impl Iterator<Item = &'a [u8]> + Clone) -> Dictionary {
    let mut dictionary = Dictionary::new([]);
    let count = samples.clone().count();
    let mut samples = samples.enumerate().cycle();
    let mut occurrences: Vec<u32> = Vec::new();
    for round in 0..ROUNDS {
        let mut uses = vec![0; CODES];
        occurrences.clear();
        for (number, sample) in samples.by_ref().take(count) {
            let mut last = None;
            for (code, _) in dictionary.parse(sample) {
                uses[code] += 1;
                if let Some(last) = last.replace(code) {
                    let pair = (last << CODE_BITS | code) as u32;
                    occurrences.push((pair << SAMPLE_BITS) | (number as u32 % (1 << SAMPLE_BITS)));
                }
            }
            if occurrences.len() >= TOKENS_PER_ROUND >> 3_usize.saturating_sub(round / 2) {
                break;
            }
        }

        // A candidate is a token, or a pair of them.
        let used = (SINGLE_BYTES..CODES).filter(|&code| uses[code] > 0);
        let mut ranked = Vec::from_iter(
            used.map(|code| (Reverse(uses[code] * TOKEN_WEIGHT), code as u16, None)),
        );
        occurrences.sort_unstable();
        let by_pair = occurrences.chunk_by(|a, b| a >> SAMPLE_BITS == b >> SAMPLE_BITS);
        for of_pair in by_pair.filter(|of_pair| of_pair.first() != of_pair.last()) {
            let (pair, score) = (of_pair[0] >> SAMPLE_BITS, of_pair.len() as u32 * PAIR_WEIGHT);
            ranked.push((
                Reverse(score),
                (pair >> CODE_BITS) as u16,
                Some((pair % CODES as u32) as u16),
            ));
        }
        ranked.sort_unstable();
        let token = |code: u16| dictionary.token(code.into());
        let joined = |(_, first, second): (_, _, Option<_>)| {
            second.map_or(Some(token(first)), |second| token(first).join(token(second)))
        };
        dictionary = Dictionary::new(ranked.into_iter().filter_map(joined));
    }
    dictionary
}
