//! Whether more memory would help.

use super::DataTable;
use super::Figure::{Bar, Bytes, Count, Ratio, Text};
use crate::client::Stats;
use crate::client::stats::Histogram;
use crate::tools::top::timeline::{Timeline, share};
use crate::tools::top::units;

pub fn sizing(timeline: &Timeline) -> DataTable {
    let limit_bytes = timeline.latest.general.number("limit_maxbytes");
    let rows = timeline.latest.sizing.rows().into_keys().map(|percent| {
        let count = |stats: &Stats, field| stats.number(&format!("{percent}:{field}"));
        let total = |field| count(&timeline.latest.sizing, field);
        let lately = |field| Some(total(field)? - count(&timeline.baseline.sizing, field)?);
        let (overall, recent) =
            (share(total("misses"), total("gets")), share(lately("misses"), lately("gets")));
        vec![
            ("percent", "% of -m", Count(Some(percent.into()))),
            ("bytes", "memory", Bytes(limit_bytes.map(|bytes| bytes * f64::from(percent) / 100.0))),
            ("recent_miss_ratio", "misses while watched", Ratio(recent)),
            ("", "", Bar(recent.or(overall), percent == 100)),
            ("miss_ratio", "since start-up", Ratio(overall)),
        ]
    });
    let table = DataTable::new("Sizing", rows);
    // With flash the server gives only the real size, which is a count.
    let note = match table.rows.len() {
        1 => "no estimate for other sizes with a flash tier",
        _ => "estimates, from models of the cache",
    };
    table.noting(note).or_else("This server does not model other sizes.")
}

pub fn eviction_ages(timeline: &Timeline) -> DataTable {
    let ages = Histogram::read(&timeline.latest.sizing, "eviction_age");
    let (mut floor, mut below, mut rows) = (0.0, 0.0, Vec::new());
    for &(bound, count) in ages.iter().flat_map(|ages| &ages.buckets) {
        let of_all = share(Some(count - below), ages.as_ref().map(Histogram::count));
        let age = match bound {
            f64::INFINITY => format!("over {}", units::duration(Some(floor))),
            _ => format!("up to {}", units::duration(Some(bound))),
        };
        if count > below {
            rows.push(vec![
                ("age", "unused for", Text(age)),
                ("evictions", "items", Count(Some(count - below))),
                ("share", "share", Ratio(of_all)),
                ("", "", Bar(of_all, false)),
            ]);
        }
        (floor, below) = (bound, count);
    }
    DataTable::new("Age at eviction", rows).noting("since start-up or reset").or_else(match ages {
        Some(_) => "Nothing was evicted.",
        None => "This server does not report it.",
    })
}
