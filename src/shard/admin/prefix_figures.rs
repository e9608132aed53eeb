//! What `stats prefixes` has gathered for each prefix, in bounded memory.

use std::collections::BTreeMap;

use super::parts::Row;
use crate::protocol::Escaped;
use crate::shard::observe::Traffic;

/// When twice this many prefixes have been seen, the lighter half is dropped.
const PREFIXES_KEPT: usize = 1024;
const PREFIXES_SHOWN: usize = 50;

#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub bytes: f64,
    pub items: f64,
    pub traffic: Traffic,
}

/// The empty prefix stands for keys that have none.
#[derive(Debug, Default)]
pub struct PrefixFigures(BTreeMap<Box<[u8]>, Figures>);

impl PrefixFigures {
    pub fn add(&mut self, prefix: &[u8], add: impl FnOnce(&mut Figures)) {
        if let Some(figures) = self.0.get_mut(prefix) {
            return add(figures);
        }
        if self.0.len() == 2 * PREFIXES_KEPT {
            self.0 = self.take_largest(PREFIXES_KEPT).into_iter().collect();
        }
        add(self.0.entry(prefix.into()).or_default());
    }

    /// Those that hold nothing come last, by their gets.
    fn take_largest(&mut self, count: usize) -> Vec<(Box<[u8]>, Figures)> {
        let mut all = Vec::from_iter(std::mem::take(&mut self.0));
        all.sort_by(|(_, a), (_, b)| {
            b.bytes.total_cmp(&a.bytes).then(b.traffic.gets.total_cmp(&a.traffic.gets))
        });
        all.truncate(count);
        all
    }

    pub fn rows(&mut self, row: Row) {
        let all = self.take_largest(PREFIXES_SHOWN);
        let is_alive = |(_, Figures { bytes, traffic, .. }): &&(_, Figures)| {
            *bytes > 0.0 || traffic.gets + traffic.sets + traffic.evictions >= 0.05
        };
        for (rank, (prefix, figures)) in (1..).zip(all.iter().filter(is_alive)) {
            match **prefix {
                [] => row(&format_args!("{rank}:prefix"), &"%none"),
                _ => row(&format_args!("{rank}:prefix"), &Escaped::lightly(prefix)),
            }
            let Traffic { gets, misses, sets, evictions } = figures.traffic;
            let mut figure =
                |name, figure: f64| row(&format_args!("{rank}:{name}"), &figure.round());
            figure("bytes", figures.bytes);
            figure("items", figures.items);
            figure("gets_per_sec", gets);
            figure("misses_per_sec", misses);
            figure("sets_per_sec", sets);
            figure("evictions_per_sec", evictions);
        }
    }
}
