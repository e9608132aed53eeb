//! Who uses the server, and what each sends and takes.

use std::array;
use std::collections::BTreeMap;

use super::Figure::{BytesPerSec, Count, Secs, Text};
use super::{Cell, DataTable, Figure, sum, why_empty};
use crate::client::Stats;
use crate::tools::top::timeline::Timeline;

const NOBODY: &str = "No client is listed yet.";

/// The open connections of a client or of a group, and the rates of their counters.
#[derive(Clone, Copy, Default)]
struct Traffic {
    open: Option<f64>,
    /// In the order of [`Self::COUNTERS`].
    rates: [Option<f64>; 5],
}

impl Traffic {
    const COUNTERS: [&str; 5] =
        ["requests", "bytes_read", "bytes_written", "total_connections", "auth_denied"];

    fn new(open: Option<f64>, rate: impl Fn(&str) -> Option<f64>) -> Self {
        Self { open, rates: Self::COUNTERS.map(rate) }
    }

    fn add(&mut self, other: Self) {
        self.open = sum([self.open, other.open]);
        self.rates = array::from_fn(|at| sum([self.rates[at], other.rates[at]]));
    }

    fn load_cells(self) -> [Cell; 4] {
        let [requests, read_bytes, written_bytes, ..] = self.rates;
        [
            ("requests_per_sec", "req/s", Count(requests)),
            ("bytes_per_sec", "traffic", BytesPerSec(sum([read_bytes, written_bytes]))),
            ("bytes_read_per_sec", "in", BytesPerSec(read_bytes)),
            ("bytes_written_per_sec", "out", BytesPerSec(written_bytes)),
        ]
    }

    fn connection_cells(self) -> [Cell; 3] {
        let [.., connects, denials] = self.rates;
        [
            ("connections", "conns", Count(self.open)),
            ("connections_per_sec", "new/s", Count(connects)),
            ("denied_per_sec", "denied/s", Count(denials)),
        ]
    }
}

pub fn connections(timeline: &Timeline) -> DataTable {
    let rows = open_connections(timeline).map(|(id, client, traffic)| {
        let mut row = vec![("peer", "peer", Text(peer(client).to_owned()))];
        row.extend(traffic.load_cells());
        row.extend([
            ("user", "user", Figure::key(client, "user")),
            ("fd", "fd", Text(id.to_string())),
            ("idle_secs", "idle", Secs(client.number("secs_since_last_cmd"))),
        ]);
        row
    });
    DataTable::new("Connections", rows)
        .sorted_by("bytes_per_sec")
        .noting("open now")
        .or_else(why_empty(timeline, NOBODY))
}

/// A row for each pair of host and login.
pub fn hosts(timeline: &Timeline) -> DataTable {
    let rows = by_host(timeline).into_iter().map(|((host, user), traffic)| {
        let host = if host == "%other" { Text("(others)".to_owned()) } else { Figure::name(host) };
        let mut row = vec![("host", "host", host)];
        row.extend(traffic.load_cells());
        row.push(("user", "user", Figure::name(user)));
        row.extend(traffic.connection_cells());
        row
    });
    totals("Hosts", rows, timeline).or_else(why_empty(timeline, NOBODY))
}

/// A row for each login, since one application runs on many hosts.
pub fn users(timeline: &Timeline) -> DataTable {
    let mut users = BTreeMap::<_, Traffic>::new();
    for ((_, user), traffic) in by_host(timeline).into_iter().filter(|row| !row.0.1.is_empty()) {
        users.entry(user).or_default().add(traffic);
    }
    let rows = users.into_iter().map(|(user, traffic)| {
        let name = [("user", "user", Figure::name(user))];
        name.into_iter().chain(traffic.load_cells()).chain(traffic.connection_cells()).collect()
    });
    totals("Users", rows, timeline).or_else(why_empty(timeline, "Nobody has logged in."))
}

fn totals(
    title: &'static str,
    rows: impl Iterator<Item = Vec<Cell>>,
    timeline: &Timeline,
) -> DataTable {
    DataTable::new(title, rows).sorted_by("bytes_per_sec").noting(match timeline.latest.hosts {
        Some(_) => "closed connections included",
        None => "open connections only",
    })
}

/// A server without `stats clients`, such as memcached, can tell only of its open connections.
fn by_host(timeline: &Timeline) -> BTreeMap<(&str, &str), Traffic> {
    if let Some(hosts) = &timeline.latest.hosts {
        let rows = hosts.iter().map(|(id, row)| {
            let rate = |field: &str| timeline.host_rate(id, field);
            ((&*id.0, &*id.1), Traffic::new(row.number("curr_connections"), rate))
        });
        return rows.collect();
    }
    let mut hosts = BTreeMap::<_, Traffic>::new();
    for (_, client, traffic) in open_connections(timeline) {
        let host = peer(client).rsplit_once(':').map_or(peer(client), |(host, _port)| host);
        hosts.entry((host, client.get("user").unwrap_or_default())).or_default().add(traffic);
    }
    hosts
}

fn open_connections(timeline: &Timeline) -> impl Iterator<Item = (u32, &Stats, Traffic)> {
    let rows = timeline.latest.connections.iter().flatten();
    rows.filter(|(_, row)| row.get("state") != Some("conn_listening")).map(|(&id, row)| {
        (id, row, Traffic::new(Some(1.0), |field| timeline.connection_rate(id, field)))
    })
}

fn peer(client: &Stats) -> &str {
    let address = client.get("addr").filter(|address| address.is_ascii()).unwrap_or_default();
    ["tcp:", "tcp6:"].iter().find_map(|scheme| address.strip_prefix(scheme)).unwrap_or(address)
}
