//! The prefixes that were deleted while following. No key under one is taken from the source.

use std::collections::BTreeSet;
use std::ops::Bound::{Included, Unbounded};

const MOST_PREFIXES: usize = 4096;

/// No prefix in the set begins with another, so only the last one that sorts before a key can match
/// it.
#[derive(Default)]
pub struct DeletedPrefixes(BTreeSet<Box<[u8]>>);

impl DeletedPrefixes {
    pub fn covers(&self, key: &[u8]) -> bool {
        let before = self.0.range::<[u8], _>((Unbounded, Included(key))).next_back();
        before.is_some_and(|prefix| key.starts_with(prefix))
    }

    /// Says whether the set is still within its limit.
    pub fn add(&mut self, prefix: &[u8]) -> bool {
        if !self.covers(prefix) {
            self.0.retain(|longer| !longer.starts_with(prefix));
            self.0.insert(prefix.into());
        }
        self.0.len() <= MOST_PREFIXES
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_longer_prefix_never_hides_a_shorter_one() {
        for order in [["ab", "a", "c"], ["a", "c", "ab"]] {
            let mut prefixes = DeletedPrefixes::default();
            assert!(order.iter().all(|prefix| prefixes.add(prefix.as_bytes())));
            let covered =
                ["a", "abc", "az", "b", "cc", "A"].map(|key| prefixes.covers(key.as_bytes()));
            assert_eq!(covered, [true, true, true, false, true, false]);
        }
    }
}
