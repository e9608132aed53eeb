//! `stats prefixes` and `delete_prefix`, which both go through a store a slice at a time.

use std::collections::BTreeMap;

use percent_encoding::percent_decode;

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::protocol::Escaped;
use crate::shard::observe::{Level, PrefixEvents};
use crate::store::{DumpCursor, Survey};

/// With this many probes over all shards, the estimate for a prefix that holds a tenth of the
/// memory has a standard error of 2.4%.
const PROBES: usize = 16384;
const LEAST_PROBES_PER_SHARD: usize = 256;

/// When twice this many prefixes have been seen, the lighter half is dropped.
const PREFIXES_KEPT: usize = 1024;
const PREFIXES_SHOWN: usize = 50;

pub struct PrefixSurvey {
    level: Level,
    /// The survey of the current shard.
    survey: Option<Survey>,
    table: PrefixTable,
}

impl PrefixSurvey {
    /// Lists the level below `parent`, which is escaped as the rows are.
    pub fn new(parent: &[u8], delimiter: u8) -> Self {
        let level = Level::below(percent_decode(parent).collect(), delimiter);
        Self { level, survey: None, table: PrefixTable::default() }
    }
}

impl Task for PrefixSurvey {
    fn visit(&mut self, parts: &mut Parts, controls: &mut Controls, _: &mut Response) -> Visit {
        let (shards, now) = (controls.settings.store.shards, parts.backend.clock().now);
        let probes = (PROBES / usize::from(shards)).max(LEAST_PROBES_PER_SHARD);
        let survey = self.survey.get_or_insert_with(|| Survey::new(probes, now.micros()));
        let is_done = parts.backend.store().survey(survey, now, |key, items, bytes_each| {
            if let Some(prefix) = self.level.prefix_of(key) {
                self.table.add(prefix, |figures| {
                    figures.items += items;
                    figures.bytes += items * bytes_each as f64;
                });
            }
        });
        if !is_done {
            return Visit::Partial;
        }
        self.survey = None;
        for (prefix, rates) in parts.backend.observers().prefixes.rates(&self.level, now) {
            self.table.add(prefix, |figures| figures.rates.add(rates));
        }
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        let largest = self.table.take_largest(PREFIXES_SHOWN);
        let is_alive = |(_, Figures { bytes, rates, .. }): &&(_, Figures)| {
            *bytes > 0.0 || rates.gets + rates.sets + rates.evictions >= 0.05
        };
        for (rank, (prefix, figures)) in (1..).zip(largest.iter().filter(is_alive)) {
            match **prefix {
                [] => response.row_of(rank, "prefix", "%none"),
                _ => response.row_of(rank, "prefix", Escaped::lightly(prefix)),
            }
            let mut row = |name, figure: f64| response.row_of(rank, name, figure.round());
            row("bytes", figures.bytes);
            row("items", figures.items);
            row("gets_per_sec", figures.rates.gets);
            row("misses_per_sec", figures.rates.misses);
            row("sets_per_sec", figures.rates.sets);
            row("evictions_per_sec", figures.rates.evictions);
        }
        response.end_rows()
    }
}

#[derive(Clone, Copy, Default)]
struct Figures {
    bytes: f64,
    items: f64,
    rates: PrefixEvents,
}

/// Figures by prefix, in bounded memory.
#[derive(Default)]
struct PrefixTable(BTreeMap<Box<[u8]>, Figures>);

impl PrefixTable {
    fn add(&mut self, prefix: &[u8], add: impl FnOnce(&mut Figures)) {
        if let Some(figures) = self.0.get_mut(prefix) {
            return add(figures);
        }
        if self.0.len() == 2 * PREFIXES_KEPT {
            self.0 = self.take_largest(PREFIXES_KEPT).into_iter().collect();
        }
        add(self.0.entry(prefix.into()).or_default());
    }

    /// Sorts by bytes. Prefixes without items come last, in the order of their gets.
    fn take_largest(&mut self, count: usize) -> Vec<(Box<[u8]>, Figures)> {
        let mut all = Vec::from_iter(std::mem::take(&mut self.0));
        all.sort_by(|(_, a), (_, b)| {
            b.bytes.total_cmp(&a.bytes).then(b.rates.gets.total_cmp(&a.rates.gets))
        });
        all.truncate(count);
        all
    }
}

pub struct PrefixDeletion {
    prefix: Box<[u8]>,
    cursor: DumpCursor,
    deleted: u64,
}

impl PrefixDeletion {
    pub fn new(prefix: Box<[u8]>) -> Self {
        Self { prefix, cursor: DumpCursor::default(), deleted: 0 }
    }
}

impl Task for PrefixDeletion {
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        let (deleted, next) = parts.backend.delete_prefix(&self.prefix, self.cursor);
        self.deleted += deleted;
        self.cursor = next.unwrap_or_default();
        if next.is_some() { Visit::Partial } else { Visit::Complete }
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        response.status(&format!("DELETED {}", self.deleted));
        Conclusion::Done
    }
}
