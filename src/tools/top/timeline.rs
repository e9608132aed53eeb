//! Turns samples of counters into rates, and remembers them for the charts.
//!
//! No rate spans a restart, a `stats reset` or an outage: those leave a gap, never a spike.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use crate::client::prefixes::{Breakdown, Prefix};
use crate::client::stats::Histogram;
use crate::client::{Address, Error, Stats};

/// The points that are kept, which is more than the widest chart shows.
const MAX_POINTS: usize = 1024;

/// A client's host and its login name, which is empty if it has not logged in.
pub type HostId = (String, String);

/// One server's replies to one round of `stats` commands.
#[derive(Clone, Default)]
pub struct StatsSample {
    /// `None` until the server has answered once.
    pub taken: Option<Instant>,
    pub general: Stats,
    pub settings: Stats,
    pub shards: BTreeMap<u32, Stats>,
    /// By descriptor, or `None` if they were not asked for.
    pub connections: Option<BTreeMap<u32, Stats>>,
    /// `None` if they were not asked for, or the server does not count them.
    pub hosts: Option<BTreeMap<HostId, Stats>>,
    /// In the server's order, or `None` if it does not tell.
    pub hot_keys: Option<Vec<Stats>>,
    pub prefixes: Option<Breakdown>,
    pub latency: Stats,
    pub sizing: Stats,
    /// Whether the login's role hides the keys, the clients and the latency.
    pub is_denied: bool,
}

/// What the charts show of one interval.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Point {
    pub requests_per_sec: Option<f64>,
    pub hit_ratio: Option<f64>,
    pub evictions_per_sec: Option<f64>,
    pub used_bytes: Option<f64>,
    pub read_p99_micros: Option<f64>,
    pub write_p99_micros: Option<f64>,
}

pub struct Timeline {
    pub address: Address,
    pub interval: Duration,
    pub latest: StatsSample,
    /// The oldest sample whose counters can be compared with the latest.
    pub baseline: StatsSample,
    /// Why the last attempt gave no sample.
    pub error: Option<Error>,
    /// Newest first, one for each attempt.
    pub points: VecDeque<Point>,
    /// The sample before the latest, if their counters can be compared.
    previous: Option<StatsSample>,
}

impl Timeline {
    pub fn new(address: Address, interval: Duration, first: Result<StatsSample, Error>) -> Self {
        let mut timeline = Self {
            address,
            interval,
            latest: StatsSample::default(),
            baseline: StatsSample::default(),
            error: None,
            points: VecDeque::new(),
            previous: None,
        };
        timeline.record(first);
        timeline
    }

    pub fn record(&mut self, sample: Result<StatsSample, Error>) {
        match sample {
            Ok(sample) => {
                let before = std::mem::replace(&mut self.latest, sample);
                let unbroken = self.error.take().is_none() && self.latest.continues(&before);
                self.previous = unbroken.then_some(before);
                if !unbroken {
                    self.baseline = self.latest.clone();
                }
            }
            Err(error) => (self.error, self.previous) = (Some(error), None),
        }
        self.add_point();
    }

    /// How fast a field of the general stats rose, per second.
    pub fn rate(&self, field: &str) -> Option<f64> {
        self.rate_of(|sample| sample.general.number(field))
    }

    pub fn shard_rate(&self, shard: u32, field: &str) -> Option<f64> {
        self.rate_of(|sample| sample.shards.get(&shard)?.number(field))
    }

    pub fn connection_rate(&self, id: u32, field: &str) -> Option<f64> {
        let peer = self.latest.connections.as_ref()?.get(&id)?.get("addr");
        self.rate_of(|sample| match sample.connections.as_ref()?.get(&id) {
            Some(connection) if connection.get("addr") == peer => connection.number(field),
            // The connection is newer than this sample, and may have reused a descriptor.
            _ => Some(0.0),
        })
    }

    pub fn host_rate(&self, id: &HostId, field: &str) -> Option<f64> {
        self.rate_of(|sample| {
            sample.hosts.as_ref()?.get(id).map_or(Some(0.0), |host| host.number(field))
        })
    }

    fn p99_micros(&self, kind: &str) -> Option<f64> {
        let before = Histogram::read(&self.previous.as_ref()?.latency, kind)?;
        Histogram::read(&self.latest.latency, kind)?.since(&before).quantile(0.99)
    }

    fn rate_of(&self, counter: impl Fn(&StatsSample) -> Option<f64>) -> Option<f64> {
        let previous = self.previous.as_ref()?;
        let rise = counter(&self.latest)? - counter(previous)?;
        share(Some(rise), Some((self.latest.taken? - previous.taken?).as_secs_f64()))
    }

    fn add_point(&mut self) {
        let hits = self.rate("get_hits");
        let reads = hits.zip(self.rate("get_misses")).map(|(hits, misses)| hits + misses);
        self.points.truncate(MAX_POINTS - 1);
        self.points.push_front(Point {
            requests_per_sec: self.rate_of(|sample| Some(sample.requests())),
            hit_ratio: share(hits, reads),
            evictions_per_sec: self.rate("evictions"),
            used_bytes: self.latest.general.number("bytes").filter(|_| self.error.is_none()),
            read_p99_micros: self.p99_micros("reads"),
            write_p99_micros: self.p99_micros("writes"),
        });
    }
}

impl StatsSample {
    pub fn prefix_rows(&self) -> &[Prefix] {
        self.prefixes.as_ref().map_or(&[], |breakdown| &breakdown.prefixes)
    }

    fn requests(&self) -> f64 {
        if self.shards.is_empty() {
            request_fields().filter_map(|field| self.general.number(field)).sum()
        } else {
            self.shards.values().filter_map(|shard| shard.number("requests")).sum()
        }
    }

    /// Whether this comes from the same run of the server as `before`, with no reset between.
    fn continues(&self, before: &Self) -> bool {
        let rose = |field: &&str| self.general.number(field) >= before.general.number(field);
        before.taken.is_some()
            && self.general.get("pid") == before.general.get("pid")
            && ["uptime", "bytes_read"].iter().chain(request_fields()).all(rose)
    }
}

/// The counters that add up to the requests of memcached, which has no `stats shards`.
fn request_fields() -> impl Iterator<Item = &'static &'static str> {
    ["cmd_get"].iter().chain(Stats::WRITE_COUNTERS)
}

/// `part / whole`, where that is known, finite and not negative.
pub fn share(part: Option<f64>, whole: Option<f64>) -> Option<f64> {
    Some(part? / whole?).filter(|share| share.is_finite() && *share >= 0.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The newest point after samples two seconds apart, where `-` is a failed attempt.
    fn newest_point(samples: &[&str]) -> Point {
        let (start, interval) = (Instant::now(), Duration::from_secs(2));
        let mut samples = samples.iter().zip(0..).map(|(fields, index)| match *fields {
            "-" => Err(Error("down".to_owned())),
            _ => Ok(StatsSample {
                taken: Some(start + interval * index),
                general: Stats::of(fields),
                ..StatsSample::default()
            }),
        });
        let mut timeline =
            Timeline::new("cache".parse().unwrap(), interval, samples.next().unwrap());
        samples.for_each(|sample| timeline.record(sample));
        timeline.points[0]
    }

    #[test]
    fn rates_and_the_hit_ratio_cover_the_last_interval_only() {
        let point = newest_point(&[
            "cmd_get=100 cmd_set=10 get_hits=0 get_misses=100 evictions=1 bytes=5",
            "cmd_get=140 cmd_set=30 get_hits=30 get_misses=110 evictions=7 bytes=9",
        ]);
        let expected = Point {
            requests_per_sec: Some(30.0),
            hit_ratio: Some(0.75),
            evictions_per_sec: Some(3.0),
            used_bytes: Some(9.0),
            ..Point::default()
        };
        assert_eq!(point, expected);
    }

    #[test]
    fn an_interval_without_reads_has_no_hit_ratio() {
        assert_eq!(newest_point(&["get_hits=1 get_misses=1"; 2]).hit_ratio, None);
    }

    #[test]
    fn a_reset_a_restart_or_an_outage_leaves_one_gap() {
        for broken in [
            &["pid=2 cmd_get=5 cmd_set=9", "pid=2 cmd_get=50"][..],
            &["pid=1 cmd_get=5", "pid=2 cmd_get=50"],
            &["pid=2 cmd_get=5 uptime=9", "pid=2 cmd_get=50"],
            &["pid=2 cmd_get=5", "-", "pid=2 cmd_get=50"],
        ] {
            assert_eq!(newest_point(broken).requests_per_sec, None, "{broken:?}");
            let mended = [broken, &["pid=2 cmd_get=60"]].concat();
            assert_eq!(newest_point(&mended).requests_per_sec, Some(5.0), "{broken:?}");
        }
    }
}
