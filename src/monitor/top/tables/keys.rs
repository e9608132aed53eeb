//! The keys and prefixes that take the most of a server.

use super::Value::{Bar, Bytes, BytesPerSec, Count, Ratio};
use super::{HIDDEN, Table, Value};
use crate::monitor::Stats;
use crate::monitor::top::history::{History, share};

/// A prefix with more of the memory than this stands out in colour.
const LARGE_SHARE: f64 = 1.0 / 3.0;

pub fn busiest_keys(history: &History) -> Table {
    hot_keys("Hot keys", history).sorted_by("requests_per_sec")
}

pub fn heaviest_keys(history: &History) -> Table {
    let mut table = hot_keys("Heavy keys", history).sorted_by("bytes_per_sec");
    table.rows.iter_mut().for_each(|row| row.swap(1, 2));
    table
}

fn hot_keys(title: &'static str, history: &History) -> Table {
    let row = |key: &Stats| {
        vec![
            ("key", "key", Value::key(key, "key")),
            ("requests_per_sec", "req/s", Count(key.number("requests_per_sec"))),
            ("bytes_per_sec", "traffic", BytesPerSec(key.number("bytes_per_sec"))),
            ("shard", "shard", Count(key.number("shard"))),
        ]
    };
    let keys = &history.latest.hot_keys;
    Table::new(title, keys.iter().flatten().map(row))
        .noting("estimates")
        .or_else(if keys.is_some() { "No key stands out." } else { HIDDEN })
}

pub fn prefixes(history: &History) -> Table {
    let used_bytes = history.latest.general.number("bytes");
    let row = |prefix: &Stats| {
        let (bytes, gets) = (prefix.number("bytes"), prefix.number("gets_per_sec"));
        let of_memory = share(bytes, used_bytes).map(|share| share.min(1.0));
        let missing = share(prefix.number("misses_per_sec"), gets);
        vec![
            ("prefix", "prefix", Value::key(prefix, "prefix")),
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
    let prefixes = &history.latest.prefixes;
    Table::new("Prefixes", prefixes.iter().flatten().map(row))
        .noting("estimates")
        .or_else(if prefixes.is_some() { "The cache is empty." } else { HIDDEN })
}
