//! Who uses the server, and what each sends and takes.

use std::collections::BTreeMap;

use super::Value::{BytesPerSec, Count, Secs, Text};
use super::{Cell, Table, Value, sum};
use crate::client::Stats;
use crate::tools::top::timeline::Timeline;

const NOBODY: &str = "No client is listed yet.";

/// What one connection does, or several together. All but `open` are rates.
#[derive(Clone, Copy, Default)]
struct Usage {
    requests: Option<f64>,
    read_bytes: Option<f64>,
    written_bytes: Option<f64>,
    connects: Option<f64>,
    denials: Option<f64>,
    open: Option<f64>,
}

impl Usage {
    fn new(open: Option<f64>, rate: impl Fn(&str) -> Option<f64>) -> Self {
        Self {
            requests: rate("requests"),
            read_bytes: rate("bytes_read"),
            written_bytes: rate("bytes_written"),
            connects: rate("total_connections"),
            denials: rate("auth_denied"),
            open,
        }
    }

    fn add(&mut self, other: Self) {
        *self = Self {
            requests: sum([self.requests, other.requests]),
            read_bytes: sum([self.read_bytes, other.read_bytes]),
            written_bytes: sum([self.written_bytes, other.written_bytes]),
            connects: sum([self.connects, other.connects]),
            denials: sum([self.denials, other.denials]),
            open: sum([self.open, other.open]),
        }
    }

    fn traffic(self) -> [Cell; 4] {
        let both = sum([self.read_bytes, self.written_bytes]);
        [
            ("requests_per_sec", "req/s", Count(self.requests)),
            ("bytes_per_sec", "traffic", BytesPerSec(both)),
            ("bytes_read_per_sec", "in", BytesPerSec(self.read_bytes)),
            ("bytes_written_per_sec", "out", BytesPerSec(self.written_bytes)),
        ]
    }

    fn connections(self) -> [Cell; 3] {
        [
            ("connections", "conns", Count(self.open)),
            ("connections_per_sec", "new/s", Count(self.connects)),
            ("denied_per_sec", "denied/s", Count(self.denials)),
        ]
    }
}

pub fn connections(timeline: &Timeline) -> Table {
    let rows = open_connections(timeline).map(|(id, client, usage)| {
        let mut row = vec![("peer", "peer", Text(peer(client).to_owned()))];
        row.extend(usage.traffic());
        row.extend([
            ("user", "user", Value::key(client, "user")),
            ("fd", "fd", Text(id.to_string())),
            ("idle_secs", "idle", Secs(client.number("secs_since_last_cmd"))),
        ]);
        row
    });
    Table::new("Connections", rows)
        .sorted_by("bytes_per_sec")
        .noting("open now")
        .or_else(super::why_empty(timeline, NOBODY))
}

/// A row for each pair of host and login.
pub fn hosts(timeline: &Timeline) -> Table {
    let rows = by_host(timeline).into_iter().map(|((host, user), usage)| {
        let host = if host == "%other" { Text("(others)".to_owned()) } else { Value::name(host) };
        let mut row = vec![("host", "host", host)];
        row.extend(usage.traffic());
        row.push(("user", "user", Value::name(user)));
        row.extend(usage.connections());
        row
    });
    totals("Hosts", rows, timeline).or_else(super::why_empty(timeline, NOBODY))
}

/// A row for each login, since one application runs on many hosts.
pub fn users(timeline: &Timeline) -> Table {
    let mut users = BTreeMap::<_, Usage>::new();
    for ((_, user), usage) in by_host(timeline).into_iter().filter(|row| !row.0.1.is_empty()) {
        users.entry(user).or_default().add(usage);
    }
    let rows = users.into_iter().map(|(user, usage)| {
        let name = [("user", "user", Value::name(user))];
        name.into_iter().chain(usage.traffic()).chain(usage.connections()).collect()
    });
    totals("Users", rows, timeline).or_else(super::why_empty(timeline, "Nobody has logged in."))
}

fn totals(
    title: &'static str,
    rows: impl Iterator<Item = Vec<Cell>>,
    timeline: &Timeline,
) -> Table {
    Table::new(title, rows).sorted_by("bytes_per_sec").noting(match timeline.latest.hosts {
        Some(_) => "closed connections included",
        None => "open connections only",
    })
}

/// A server without `stats clients`, such as memcached, can tell only of its open connections.
fn by_host(timeline: &Timeline) -> BTreeMap<(&str, &str), Usage> {
    if let Some(hosts) = &timeline.latest.hosts {
        let rows = hosts.iter().map(|(id, row)| {
            let rate = |field: &str| timeline.host_rate(id, field);
            ((&*id.0, &*id.1), Usage::new(row.number("curr_connections"), rate))
        });
        return rows.collect();
    }
    let mut hosts = BTreeMap::<_, Usage>::new();
    for (_, client, usage) in open_connections(timeline) {
        let host = peer(client).rsplit_once(':').map_or(peer(client), |(host, _port)| host);
        hosts.entry((host, client.get("user").unwrap_or_default())).or_default().add(usage);
    }
    hosts
}

fn open_connections(timeline: &Timeline) -> impl Iterator<Item = (u32, &Stats, Usage)> {
    let rows = timeline.latest.connections.iter().flatten();
    rows.filter(|(_, row)| row.get("state") != Some("conn_listening")).map(|(&id, row)| {
        (id, row, Usage::new(Some(1.0), |field| timeline.connection_rate(id, field)))
    })
}

fn peer(client: &Stats) -> &str {
    let address = client.get("addr").filter(|address| address.is_ascii()).unwrap_or_default();
    ["tcp:", "tcp6:"].iter().find_map(|scheme| address.strip_prefix(scheme)).unwrap_or(address)
}
