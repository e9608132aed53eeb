//! `stats detail`: requests counted by the part of their key before a delimiter.

use std::collections::BTreeMap;

use crate::op::Op;

/// Prefixes first seen after this many are not counted.
const MOST_PREFIXES: usize = 1024;

/// Gets, hits, sets and deletes, by prefix.
#[derive(Clone, Debug, Default)]
pub struct PrefixCounts(pub BTreeMap<Box<[u8]>, [u64; 4]>);

impl PrefixCounts {
    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(prefix, counts)| self.add(prefix, *counts));
    }

    fn add(&mut self, prefix: &[u8], counts: [u64; 4]) {
        if let Some(sums) = self.0.get_mut(prefix) {
            sums.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        } else if self.0.len() < MOST_PREFIXES {
            self.0.insert(prefix.into(), counts);
        }
    }
}

#[derive(Debug)]
pub struct Prefixes {
    pub enabled: bool,
    pub counts: PrefixCounts,
    delimiter: u8,
}

impl Prefixes {
    pub fn new(enabled: bool, delimiter: u8) -> Self {
        Self { enabled, counts: PrefixCounts::default(), delimiter }
    }

    #[inline]
    pub fn observe(&mut self, key: &[u8], op: &Op, hit: bool) {
        if self.enabled {
            self.count(key, op, hit);
        }
    }

    #[cold]
    fn count(&mut self, key: &[u8], op: &Op, hit: bool) {
        let counts = match op {
            Op::Read { .. } | Op::Get(_) => [1, hit.into(), 0, 0],
            Op::Put(_) | Op::Oversize { .. } => [0, 0, 1, 0],
            Op::Delete(_) => [0, 0, 0, 1],
            Op::Count(_) | Op::Inspect => return,
        };
        if let Some(end) = memchr::memchr(self.delimiter, key) {
            self.counts.add(&key[..end], counts);
        }
    }
}
