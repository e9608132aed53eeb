//! `stats detail`: every request, counted by the part of its key before a delimiter.

use std::collections::BTreeMap;

/// Prefixes first seen after this many are counted together.
const MOST_PREFIXES: usize = 1024;

/// Gets, hits, sets and deletes.
pub type DetailCounts = [u64; 4];

#[derive(Clone, Debug, Default)]
pub struct DetailStats {
    listed: BTreeMap<Box<[u8]>, DetailCounts>,
    unlisted: DetailCounts,
}

impl DetailStats {
    pub fn merge(&mut self, other: &Self) {
        other.rows().for_each(|(prefix, counts)| self.add(prefix, counts));
    }

    /// A row without a prefix sums up the requests whose prefixes did not fit the table.
    pub fn rows(&self) -> impl Iterator<Item = (Option<&[u8]>, DetailCounts)> {
        let listed = self.listed.iter().map(|(prefix, counts)| (Some(&**prefix), *counts));
        listed.chain((self.unlisted != [0; 4]).then_some((None, self.unlisted)))
    }

    pub(super) fn add(&mut self, prefix: Option<&[u8]>, counts: DetailCounts) {
        let has_room = self.listed.len() < MOST_PREFIXES;
        let sums = match prefix.map(|prefix| (prefix, self.listed.get_mut(prefix))) {
            Some((_, Some(sums))) => sums,
            Some((prefix, None)) if has_room => self.listed.entry(prefix.into()).or_default(),
            _ => &mut self.unlisted,
        };
        sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
    }
}
