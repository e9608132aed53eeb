//! `stats hotkeys` and `stats latency`: the worst that any shard has lately seen.

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::op::ShardId;
use crate::protocol::Escaped;
use crate::shard::observe::{HotKey, ReadsAndWrites, SLOWEST_KEPT, Slow, Times};

/// The report has this many top keys by requests, and as many by bytes.
const HOT_KEYS_SHOWN: usize = 20;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

/// The buckets end at the powers of two up to this one, which is about 4 s.
const LAST_BUCKET_POWER: u32 = 22;

#[derive(Default)]
pub struct HotKeyRanking(Vec<(HotKey, ShardId)>);

impl Task for HotKeyRanking {
    fn visit(&mut self, parts: &mut Parts, controls: &mut Controls, _: &mut Response) -> Visit {
        let now = parts.backend.clock().now;
        let by_requests = |(a, _): &(HotKey, _), (b, _): &(HotKey, _)| {
            b.requests_per_sec.total_cmp(&a.requests_per_sec)
        };
        self.0.extend(parts.backend.observers().hot_keys.list(now).map(|key| (key, controls.id)));
        let mut bytes = Vec::from_iter(self.0.iter().map(|(hot, _)| hot.bytes_per_sec));
        bytes.sort_by(|a, b| b.total_cmp(a));
        let unremarkable_bytes = bytes.get(HOT_KEYS_SHOWN).copied().unwrap_or(0.0);
        self.0.sort_by(by_requests);
        let mut rank = 0;
        self.0.retain(|(hot, _)| {
            rank += 1;
            rank <= HOT_KEYS_SHOWN || hot.bytes_per_sec > unremarkable_bytes
        });
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        for (rank, (hot, shard)) in (1..).zip(&self.0) {
            response.row_of(rank, "key", Escaped::lightly(&hot.key));
            response.row_of(rank, "requests_per_sec", hot.requests_per_sec.ceil());
            response.row_of(rank, "bytes_per_sec", hot.bytes_per_sec.ceil());
            response.row_of(rank, "shard", shard.0);
        }
        response.end_rows()
    }
}

#[derive(Default)]
pub struct LatencyRanking {
    times: ReadsAndWrites<Times>,
    slowest: Vec<Slow>,
}

impl Task for LatencyRanking {
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        let (latency, now) = (&parts.frontend.journal.latency, parts.backend.clock().now);
        self.times.iter_mut().zip(latency.times()).for_each(|(sum, times)| sum.merge(times));
        self.slowest.extend(latency.slowest(now));
        self.slowest.sort_by_key(|slow| std::cmp::Reverse(slow.took));
        self.slowest.truncate(SLOWEST_KEPT);
        Visit::Complete
    }

    fn conclude(&mut self, home: &Home, response: &mut Response) -> Conclusion {
        for (kind, times) in ["reads", "writes"].into_iter().zip(&self.times) {
            let Times { histogram, sum_micros } = times;
            response.row_of(kind, "count", histogram.len());
            response.row_of(kind, "sum", sum_micros);
            for (name, share) in PERCENTILES {
                response.row_of(
                    kind,
                    format_args!("{name}_us"),
                    histogram.value_at_quantile(share),
                );
            }
            // Times are cut down to whole microseconds, so these lie below the bound.
            for bound in (0..=LAST_BUCKET_POWER).map(|power| 1 << power) {
                response.row_of(
                    kind,
                    format_args!("le_{bound}"),
                    histogram.count_between(0, bound - 1),
                );
            }
        }
        for (rank, Slow { took, ended, largest, requests, peer }) in (1..).zip(&self.slowest) {
            response.row_of(rank, "latency_us", took.as_micros());
            response.row_of(rank, "kind", if largest.is_read { "read" } else { "write" });
            if home.controls.settings.allow_dumps {
                response.row_of(rank, "key", Escaped::lightly(largest.key()));
            }
            response.row_of(rank, "bytes", largest.bytes);
            response.row_of(rank, "peer", peer);
            response.row_of(rank, "requests", requests);
            response.row_of(rank, "secs_ago", home.clock.now.since(*ended).as_secs());
        }
        response.end_rows()
    }
}
