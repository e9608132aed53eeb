//! The recent traffic of the busiest key prefixes, from samples.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::heavy_hitters::{Counts, HeavyHitters};
use crate::op::Time;

/// Counts of events, or their rates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Traffic {
    pub gets: f64,
    pub misses: f64,
    pub sets: f64,
    pub evictions: f64,
}

impl Traffic {
    pub fn add(&mut self, other: Self) {
        self.gets += other.gets;
        self.misses += other.misses;
        self.sets += other.sets;
        self.evictions += other.evictions;
    }
}

impl Counts for Traffic {
    fn fade(&mut self, kept: f64) {
        let Self { gets, misses, sets, evictions } = self;
        [gets, misses, sets, evictions].into_iter().for_each(|count| *count *= kept);
    }
}

/// The part of a key before the delimiter, or nothing if it has none.
pub fn prefix_of(key: &[u8], delimiter: u8) -> &[u8] {
    &key[..memchr::memchr(delimiter, key).unwrap_or(0)]
}

#[derive(Debug)]
pub struct PrefixTraffic {
    table: HeavyHitters<Traffic>,
    delimiter: u8,
}

impl PrefixTraffic {
    pub(super) fn new(delimiter: u8) -> Self {
        Self { table: HeavyHitters::new(), delimiter }
    }

    pub(super) fn add(&mut self, key: &[u8], traffic: Traffic, weight: f64, now: Time) {
        let prefix = prefix_of(key, self.delimiter);
        let hash = FixedState::default().hash_one(prefix);
        self.table.add(hash, prefix, weight, now, |sum| sum.add(traffic));
    }

    /// Each prefix with its events a second, in no order.
    pub fn list(&mut self, now: Time) -> impl Iterator<Item = (&[u8], Traffic)> {
        let (secs, _, prefixes) = self.table.list(now);
        prefixes.map(move |(prefix, mut traffic)| {
            traffic.fade(1.0 / secs);
            (prefix, traffic)
        })
    }
}
