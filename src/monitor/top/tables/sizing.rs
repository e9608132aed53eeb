//! Whether more memory would help.

use super::Table;
use super::Value::{Bar, Bytes, Count, Ratio, Text};
use crate::monitor::Stats;
use crate::monitor::stats::Histogram;
use crate::monitor::top::history::{History, share};
use crate::monitor::top::units;

pub fn sizing(history: &History) -> Table {
    let limit_bytes = history.latest.general.number("limit_maxbytes");
    let rows = history.latest.sizing.rows().into_keys().map(|percent| {
        let count = |stats: &Stats, field| stats.number(&format!("{percent}:{field}"));
        let total = |field| count(&history.latest.sizing, field);
        let lately = |field| Some(total(field)? - count(&history.baseline.sizing, field)?);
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
    Table::new("Sizing", rows)
        .noting("estimates, from models of the cache")
        .or_else("This server does not model other sizes.")
}

pub fn eviction_ages(history: &History) -> Table {
    let ages = Histogram::read(&history.latest.sizing, "eviction_age");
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
    Table::new("Age at eviction", rows).noting("since start-up or reset").or_else(match ages {
        Some(_) => "Nothing was evicted.",
        None => "This server does not report it.",
    })
}
