//! `stats prefixes` and `delete_prefix`, which both go through a store a slice at a time.

use super::broadcast::{Broadcast, Visit};
use super::parts::{Controls, Parts};
use crate::shard::observe::prefix_of;
use crate::store::Survey;

/// With this many over all shards, a tenth of the memory has a standard error of 2.4%.
const PROBES: usize = 16384;
const LEAST_PROBES_PER_SHARD: usize = 256;

pub fn survey(broadcast: &mut Broadcast, controls: &Controls, parts: &mut Parts) -> Visit {
    let Broadcast { cursor, gathered, .. } = broadcast;
    let (settings, now) = (&controls.settings, parts.backend.clock().now);
    let probes = (PROBES / usize::from(settings.store.shards)).max(LEAST_PROBES_PER_SHARD);
    let survey = cursor.survey.get_or_insert_with(|| Survey::new(probes, now.micros()));
    let is_done = parts.backend.store().survey(survey, now, |key, items, bytes_each| {
        gathered.prefixes.add(prefix_of(key, settings.prefix_delimiter), |figures| {
            figures.items += items;
            figures.bytes += items * bytes_each as f64;
        });
    });
    if !is_done {
        return Visit::Partial;
    }
    for (prefix, traffic) in parts.backend.observers().prefixes.list(now) {
        gathered.prefixes.add(prefix, |figures| figures.traffic.add(traffic));
    }
    Visit::Complete
}

pub fn delete(broadcast: &mut Broadcast, parts: &mut Parts) -> Visit {
    let (deleted, next) = parts.backend.delete_prefix(&broadcast.prefix, broadcast.cursor.items);
    broadcast.gathered.deleted += deleted;
    let Some(next) = next else { return Visit::Complete };
    broadcast.cursor.items = next;
    Visit::Partial
}
