//! The servers of a pool, and the shards of a server.

use super::Figure::{Bar, Bytes, Count, Micros, Ratio, Text};
use super::{Cell, DataTable, sum};
use crate::tools::top::timeline::{Timeline, share};

/// A shard with this many times the mean load stands out in colour.
const HOT_FACTOR: f64 = 1.5;

/// A row for each server, and for several a last one with their total.
pub fn pool(servers: &[Timeline]) -> DataTable {
    let is_up = |server: &&Timeline| server.error.is_none();
    let rows = servers.chunks(1).map(|server| {
        let state = server[0].error.as_ref().map_or("up", |_| "down");
        pool_row(server[0].address.to_string(), state.to_owned(), server)
    });
    let total = (servers.len() > 1).then(|| {
        let state = format!("{}/{}", servers.iter().filter(is_up).count(), servers.len());
        pool_row("total".to_owned(), state, servers)
    });
    DataTable::new("Pool", rows.chain(total))
}

fn pool_row(name: String, state: String, servers: &[Timeline]) -> Vec<Cell> {
    let up = || servers.iter().filter(|server| server.error.is_none());
    let level = |field| sum(up().map(|server| server.latest.general.number(field)));
    let rate = |field| sum(up().map(|server| server.rate(field)));
    let points = || up().map(|server| server.points[0]);
    let reads = sum(["get_hits", "get_misses"].map(rate));
    let slowest = points().filter_map(|point| point.read_p99_micros).reduce(f64::max);
    vec![
        ("address", "server", Text(name.as_bytes().escape_ascii().to_string())),
        ("state", "state", Text(state)),
        ("requests_per_sec", "req/s", Count(sum(points().map(|point| point.requests_per_sec)))),
        ("hit_ratio", "hits", Ratio(share(rate("get_hits"), reads))),
        ("evictions_per_sec", "evict/s", Count(rate("evictions"))),
        ("bytes", "memory", Bytes(level("bytes"))),
        ("limit_bytes", "limit", Bytes(level("limit_maxbytes"))),
        ("read_p99_us", "read p99", Micros(slowest)),
        ("items", "items", Count(level("curr_items"))),
        ("connections", "conns", Count(level("curr_connections"))),
        ("cpu", "cpu", Ratio(sum(["rusage_user", "rusage_system"].map(rate)))),
    ]
}

pub fn shards(timeline: &Timeline) -> DataTable {
    let shards = &timeline.latest.shards;
    let load = |id: u32| timeline.shard_rate(id, "requests");
    let mean = share(sum(shards.keys().copied().map(load)), Some(shards.len() as f64));
    let loads = shards.keys().filter_map(|&id| Some((id, load(id)?)));
    let busiest = loads.max_by(|a, b| a.1.total_cmp(&b.1));
    let peak = busiest.map(|(_, load)| load);
    let rows = shards.iter().map(|(&id, shard)| {
        let is_hot = share(load(id), mean) > Some(HOT_FACTOR);
        vec![
            ("shard", "#", Count(Some(id.into()))),
            ("", "load", Bar(share(load(id), peak), is_hot)),
            ("requests_per_sec", "req/s", Count(load(id))),
            ("cpu", "cpu", Ratio(timeline.shard_rate(id, "cpu_seconds"))),
            ("items", "items", Count(shard.number("items"))),
            ("bytes", "memory", Bytes(shard.number("bytes"))),
            ("connections", "conns", Count(shard.number("connections"))),
            ("evictions_per_sec", "evict/s", Count(timeline.shard_rate(id, "evictions"))),
            ("wake_ups_per_sec", "wakes/s", Count(timeline.shard_rate(id, "wake_ups"))),
            (
                "borrowed_batches_per_sec",
                "borrows/s",
                Count(timeline.shard_rate(id, "borrowed_batches")),
            ),
        ]
    });
    let note = match busiest.zip(share(peak, mean)) {
        Some(((id, _), factor)) if shards.len() > 1 => format!("#{id} at {factor:.1}× mean"),
        _ => String::new(),
    };
    DataTable::new("Shards", rows).noting(note).or_else("This server does not report shards.")
}
