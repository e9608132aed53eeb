//! How long requests spend inside the server.

use super::Figure::{Bytes, Count, Micros, Secs, Text};
use super::{DataTable, Figure, why_empty};
use crate::tools::top::timeline::Timeline;

const UNREPORTED: &str = "This server does not report latency.";

pub fn latency(timeline: &Timeline) -> DataTable {
    let rows = ["reads", "writes"].into_iter().filter_map(|kind| {
        let field = |name| timeline.latest.latency.number(&format!("{kind}:{name}"));
        Some(vec![
            ("kind", "kind", Text(kind.to_owned())),
            ("p50_us", "p50", Micros(field("p50_us"))),
            ("p90_us", "p90", Micros(field("p90_us"))),
            ("p99_us", "p99", Micros(field("p99_us"))),
            ("p999_us", "p99.9", Micros(field("p999_us"))),
            ("max_us", "max", Micros(field("max_us"))),
            ("requests", "requests", Count(Some(field("count")?))),
        ])
    });
    DataTable::new("Latency", rows)
        .noting("estimates, since start-up or reset")
        .or_else(why_empty(timeline, UNREPORTED))
}

pub fn slowest(timeline: &Timeline) -> DataTable {
    let stats = &timeline.latest.latency;
    let rows = stats.rows().into_values().map(|request| {
        vec![
            ("key", "key", Figure::key(&request, "key")),
            ("latency_us", "took", Micros(request.number("latency_us"))),
            ("bytes", "size", Bytes(request.number("bytes"))),
            ("peer", "peer", Figure::text(&request, "peer")),
            ("kind", "kind", Figure::text(&request, "kind")),
            ("requests", "in window", Count(request.number("requests"))),
            ("secs_ago", "ago", Secs(request.number("secs_ago"))),
        ]
    });
    let reports = stats.get("reads:count").is_some();
    DataTable::new("Slowest requests", rows).noting("last minute").or_else(if reports {
        "No request was timed lately."
    } else {
        why_empty(timeline, UNREPORTED)
    })
}
