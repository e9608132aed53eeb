//! How busy each server's own clients are while TO passes its calls on to FROM.

use std::time::{Duration, Instant};

use super::prompt::REPORT_INTERVAL;
use crate::client::Stats;

/// The requests of each server's own clients so far, at one moment.
#[derive(Clone, Copy)]
pub struct RequestCounts {
    at: Instant,
    from: u64,
    to: u64,
}

impl RequestCounts {
    /// Takes TO's reply to `follow hold`, and FROM's `stats` from during that hold. FROM counts what
    /// TO passes on too, and TO says how much that is.
    pub fn new(held: &Stats, from: &Stats) -> Self {
        let all = from.sum(Stats::WRITE_COUNTERS).wrapping_add(from.count("cmd_get"));
        let from = all.wrapping_sub(held.count("counted"));
        Self { at: Instant::now(), from, to: held.count("passed") }
    }
}

pub struct ClientTraffic {
    first: RequestCounts,
    latest: RequestCounts,
    reported: RequestCounts,
    /// When FROM's count was first seen to be what it is now.
    quiet_since: Instant,
}

impl ClientTraffic {
    /// TO's counts may go on from an earlier run of the tool, so they are taken from `first`.
    pub fn new(first: RequestCounts) -> Self {
        Self { first, latest: first, reported: first, quiet_since: first.at }
    }

    pub fn note(&mut self, counts: RequestCounts) {
        if counts.from != self.latest.from {
            self.quiet_since = counts.at;
        }
        self.latest = counts;
    }

    /// How long FROM is known to have had no request of its own. `None` until TO has had one.
    pub fn quiet_time(&self) -> Option<Duration> {
        (self.latest.to != self.first.to).then(|| self.latest.at - self.quiet_since)
    }

    /// FROM's and TO's requests a second since they were last given, if it is time for a report.
    pub fn rates(&mut self) -> Option<[f64; 2]> {
        let (now, then) = (self.latest, self.reported);
        let is_first = then.at == self.first.at;
        if now.at - then.at < if is_first { Duration::from_secs(1) } else { REPORT_INTERVAL } {
            return None;
        }
        self.reported = now;
        // A count falls if somebody resets the statistics.
        let rate = |now: u64, before: u64| now.wrapping_sub(before).cast_signed().max(0) as f64;
        let secs = (now.at - then.at).as_secs_f64();
        Some([rate(now.from, then.from) / secs, rate(now.to, then.to) / secs])
    }
}
