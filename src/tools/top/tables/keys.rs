//! The keys and prefixes that take the most of a server.

use super::Figure::{Bar, Bytes, BytesPerSec, Count, Ratio};
use super::{DataTable, Figure, HIDDEN, why_empty};
use crate::client::Stats;
use crate::client::prefixes::Prefix;
use crate::tools::top::timeline::{Timeline, share};

/// A prefix with more of the memory than this stands out in colour.
const LARGE_SHARE: f64 = 1.0 / 3.0;

pub fn busiest_keys(timeline: &Timeline) -> DataTable {
    hot_keys("Hot keys", timeline).sorted_by("requests_per_sec")
}

pub fn heaviest_keys(timeline: &Timeline) -> DataTable {
    let mut table = hot_keys("Heavy keys", timeline).sorted_by("bytes_per_sec");
    table.rows.iter_mut().for_each(|row| row.swap(1, 2));
    table
}

fn hot_keys(title: &'static str, timeline: &Timeline) -> DataTable {
    let row = |key: &Stats| {
        vec![
            ("key", "key", Figure::key(key, "key")),
            ("requests_per_sec", "req/s", Count(key.number("requests_per_sec"))),
            ("bytes_per_sec", "traffic", BytesPerSec(key.number("bytes_per_sec"))),
            ("shard", "shard", Count(key.number("shard"))),
        ]
    };
    let keys = &timeline.latest.hot_keys;
    DataTable::new(title, keys.iter().flatten().map(row))
        .noting("estimates")
        .or_else(if keys.is_some() { "No key stands out." } else { why_empty(timeline, HIDDEN) })
}

pub fn prefixes(timeline: &Timeline) -> DataTable {
    // The prefixes are listed later than the total, so in a cache that fills they can exceed it.
    let listed_bytes: f64 = timeline.latest.prefix_rows().iter().map(Prefix::bytes).sum();
    let used_bytes = timeline.latest.general.number("bytes").map(|bytes| bytes.max(listed_bytes));
    let row = |Prefix { name, figures: prefix }: &Prefix| {
        let (bytes, gets) = (prefix.number("bytes"), prefix.number("gets_per_sec"));
        let of_memory = share(bytes, used_bytes);
        let missing = share(prefix.number("misses_per_sec"), gets);
        vec![
            ("prefix", "prefix", Figure::name(name)),
            ("bytes", "memory", Bytes(bytes)),
            ("memory_share", "share", Ratio(of_memory)),
            ("", "", Bar(of_memory, of_memory > Some(LARGE_SHARE))),
            ("gets_per_sec", "gets/s", Count(gets)),
            ("sets_per_sec", "sets/s", Count(prefix.number("sets_per_sec"))),
            ("hit_ratio", "hits", Ratio(missing.map(|missing| 1.0 - missing))),
            ("evictions_per_sec", "evict/s", Count(prefix.number("evictions_per_sec"))),
            ("items", "items", Count(prefix.number("items"))),
        ]
    };
    let table = DataTable::new("Prefixes", timeline.latest.prefix_rows().iter().map(row));
    match timeline.latest.prefixes.as_ref().map(|prefixes| &*prefixes.query.level) {
        None => table.or_else(why_empty(timeline, HIDDEN)),
        Some("") => table.noting("estimates").or_else("The cache is empty."),
        Some(level) => table
            .noting(format!("estimates, under {}", Figure::name(level).show()))
            .or_else("Nothing is listed under this prefix."),
    }
}
