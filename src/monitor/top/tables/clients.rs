//! Who is connected, and what each sends and takes.

use std::collections::BTreeMap;

use super::Value::{BytesPerSec, Count, Secs, Text};
use super::{Cell, Table, Value};
use crate::monitor::Stats;
use crate::monitor::top::history::History;

const COUNTERS: [&str; 3] = ["requests", "bytes_read", "bytes_written"];
const NOBODY: &str = "No connection is listed yet.";

/// How fast each of [`COUNTERS`] rose.
type Rates = [Option<f64>; 3];

pub fn connections(history: &History) -> Table {
    let rows = clients(history).map(|(id, client, rates)| {
        let mut row = vec![("peer", "peer", Text(peer(client).to_owned()))];
        row.extend(traffic(rates));
        row.extend([
            ("user", "user", Value::key(client, "user")),
            ("fd", "fd", Text(id.to_string())),
            ("idle_secs", "idle", Secs(client.number("secs_since_last_cmd"))),
        ]);
        row
    });
    Table::new("Connections", rows).sorted_by("bytes_per_sec").or_else(NOBODY)
}

/// The connections of one host and login together, since clients keep pools.
pub fn hosts(history: &History) -> Table {
    let mut hosts = BTreeMap::<_, (&Stats, f64, Rates)>::new();
    for (_, client, rates) in clients(history) {
        let host = peer(client).rsplit_once(':').map_or(peer(client), |(host, _port)| host);
        let (_, connections, sums) =
            hosts.entry((host, client.get("user"))).or_insert((client, 0.0, [None; 3]));
        *connections += 1.0;
        sums.iter_mut().zip(rates).for_each(|(sum, rate)| *sum = super::sum([*sum, rate]));
    }
    let rows = hosts.into_iter().map(|((host, _), (client, connections, rates))| {
        let mut row = vec![("host", "host", Text(host.to_owned()))];
        row.extend(traffic(rates));
        row.extend([
            ("user", "user", Value::key(client, "user")),
            ("connections", "conns", Count(Some(connections))),
        ]);
        row
    });
    Table::new("Hosts", rows).sorted_by("bytes_per_sec").or_else(NOBODY)
}

fn clients(history: &History) -> impl Iterator<Item = (u32, &Stats, Rates)> {
    let rows = history.latest.connections.iter().flatten();
    rows.filter(|(_, row)| row.get("state") != Some("conn_listening"))
        .map(|(&id, row)| (id, row, COUNTERS.map(|field| history.connection_rate(id, field))))
}

fn peer(client: &Stats) -> &str {
    let address = client.get("addr").filter(|address| address.is_ascii()).unwrap_or_default();
    ["tcp:", "tcp6:"].iter().find_map(|scheme| address.strip_prefix(scheme)).unwrap_or(address)
}

fn traffic([requests, read, written]: Rates) -> [Cell; 4] {
    [
        ("requests_per_sec", "req/s", Count(requests)),
        ("bytes_per_sec", "traffic", BytesPerSec(super::sum([read, written]))),
        ("bytes_read_per_sec", "in", BytesPerSec(read)),
        ("bytes_written_per_sec", "out", BytesPerSec(written)),
    ]
}
