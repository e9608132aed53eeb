//! How keys divide into prefixes that nest, and the recent traffic of the busiest, from samples.
//!
//! `a:b:c` lies under the prefix `a`, and within that under `a:b`. No part of a prefix is empty, so
//! Django's `:1:report:17` lies under `:1` and `:1:report`.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

use super::heavy_hitters::{FadingCounts, HeavyHitters};
use crate::op::Time;
use crate::protocol;

/// Traffic is counted for this many levels of a key.
const MOST_LEVELS: usize = 8;

/// The prefixes directly below a parent.
pub struct Level {
    /// With its last delimiter, and empty at the top.
    parent: Vec<u8>,
    delimiter: u8,
}

impl Level {
    pub fn below(mut parent: Vec<u8>, delimiter: u8) -> Self {
        if parent.last().is_some_and(|&last| last != delimiter) {
            parent.push(delimiter);
        }
        Self { parent, delimiter }
    }

    /// The prefix of a key that lies under the parent. It is empty if no delimiter follows.
    pub fn prefix_of<'k>(&self, key: &'k [u8]) -> Option<&'k [u8]> {
        key.starts_with(&self.parent)
            .then(|| &key[..part_end(key, self.parent.len(), self.delimiter).unwrap_or(0)])
    }
}

/// Where the delimiter is that ends the part from `start`.
fn part_end(key: &[u8], start: usize, delimiter: u8) -> Option<usize> {
    Some(start + 1 + protocol::find_any(key.get(start + 1..)?, [delimiter])?)
}

/// Counts of events, or their rates.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct PrefixEvents {
    pub gets: f64,
    pub misses: f64,
    pub sets: f64,
    pub evictions: f64,
}

impl PrefixEvents {
    pub fn add(&mut self, other: Self) {
        self.gets += other.gets;
        self.misses += other.misses;
        self.sets += other.sets;
        self.evictions += other.evictions;
    }
}

impl FadingCounts for PrefixEvents {
    fn fade(&mut self, kept: f64) {
        let Self { gets, misses, sets, evictions } = self;
        [gets, misses, sets, evictions].into_iter().for_each(|count| *count *= kept);
    }
}

/// The recent traffic of the busiest prefixes. `a:b:c` counts under `a` and `a:b`, and also under
/// `a:b:`, which stands for the keys that have no deeper prefix.
pub struct BusyPrefixes {
    /// The top level has a table to itself, so that a crowd of deeper prefixes cannot push it out.
    top: HeavyHitters<PrefixEvents>,
    nested: HeavyHitters<PrefixEvents>,
    delimiter: u8,
}

impl BusyPrefixes {
    pub(super) fn new(delimiter: u8) -> Self {
        Self { top: HeavyHitters::new(), nested: HeavyHitters::new(), delimiter }
    }

    pub(super) fn add(&mut self, key: &[u8], events: PrefixEvents, weight: f64, now: Time) {
        let (mut table, mut start) = (&mut self.top, 0);
        for _ in 0..MOST_LEVELS {
            let end = part_end(key, start, self.delimiter);
            let name = &key[..end.unwrap_or(start)];
            let hash = FixedState::default().hash_one(name);
            let has_place = table.add(hash, name, weight, now, |sum| sum.add(events));
            // Nothing below a rare prefix can be busy.
            let Some(end) = end.filter(|_| has_place) else { return };
            (table, start) = (&mut self.nested, end + 1);
        }
    }

    /// The events a second for each name that [`Level::prefix_of`] gives, in no order.
    pub fn rates(
        &mut self,
        level: &Level,
        now: Time,
    ) -> impl Iterator<Item = (&[u8], PrefixEvents)> {
        [&mut self.top, &mut self.nested].into_iter().flat_map(move |table| {
            let (secs, _, names) = table.list(now);
            // A name that has a prefix of this level belongs to a deeper one.
            let names = names.filter(|(name, _)| level.prefix_of(name) == Some(&[]));
            names.map(move |(name, mut events)| {
                events.fade(1.0 / secs);
                (if name == level.parent { &[][..] } else { name }, events)
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_and_traffic_fall_under_the_same_prefix_at_each_level() {
        for (key, parent, prefix) in [
            ("plain", "", Some("")),
            (":1:report:17", "", Some(":1")),
            (":1:report:17", ":", Some(":1")),
            (":1:report:17", ":1:", Some(":1:report")),
            (":1:report:17", ":1", Some(":1:report")),
            (":1:report:17", ":1:report:", Some("")),
            (":10:report:17", ":1", None),
            ("WANCache:wiki:page:1|#|v", "WANCache:wiki:", Some("WANCache:wiki:page")),
            ("a::b:c", "a:", Some("a::b")),
            ("a:", "a:", Some("")),
            (":", "", Some("")),
        ] {
            let (level, prefix) = (Level::below(parent.into(), b':'), prefix.map(str::as_bytes));
            assert_eq!(level.prefix_of(key.as_bytes()), prefix, "{key} under {parent}");
            let mut busy = BusyPrefixes::new(b':');
            busy.add(key.as_bytes(), PrefixEvents::default(), 1.0, Time::START);
            let listed = Vec::from_iter(busy.rates(&level, Time::START).map(|(name, _)| name));
            assert_eq!(listed, prefix.as_slice(), "{key} under {parent}");
        }
    }

    #[test]
    fn a_nested_prefix_keeps_its_rate_among_a_million_others() {
        let (mut busy, mut rng) = (BusyPrefixes::new(b':'), fastrand::Rng::with_seed(1));
        for sample in 0..40_000 {
            let key = match sample % 100 {
                0 => format!(":1:report:{sample}"),
                _ => format!(":1:user:{}:profile:name", rng.u32(..1_000_000)),
            };
            let get = PrefixEvents { gets: 1.0, ..PrefixEvents::default() };
            busy.add(key.as_bytes(), get, 1.0, Time::from_micros(sample * 125));
        }
        let level = Level::below(":1:".into(), b':');
        let mut rates = Vec::from_iter(busy.rates(&level, Time::from_micros(5_000_000)));
        rates.sort_by_key(|(name, _)| *name);
        assert_eq!(
            Vec::from_iter(rates.iter().map(|(name, _)| *name)),
            [&b":1:report"[..], b":1:user"]
        );
        for ((_, rate), truth) in rates.iter().zip([80.0, 7920.0]) {
            assert!((rate.gets / truth - 1.0).abs() < 0.05, "{rate:?}");
        }
    }
}
