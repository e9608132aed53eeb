//! `stats hotkeys` and `stats latency`: the worst that any shard has lately seen.

use super::parts::Row;
use crate::op::{ShardId, Time};
use crate::protocol::Escaped;
use crate::shard::observe::HotKey;
use crate::shard::observe::{Latency, ReadsAndWrites, SLOWEST_KEPT, Slow, Times};

/// So many keys are listed for their requests, and as many for their bytes.
const HOT_KEYS_SHOWN: usize = 20;

const PERCENTILES: [(&str, f64); 5] =
    [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("max", 1.0)];

/// The buckets end at the powers of two up to this one, which is about 4 s.
const LAST_BUCKET_POWER: u32 = 22;

#[derive(Debug, Default)]
pub struct HotKeyRanking(Vec<(HotKey, ShardId)>);

impl HotKeyRanking {
    pub fn add(&mut self, keys: impl Iterator<Item = HotKey>, shard: ShardId) {
        let by_requests = |(a, _): &(HotKey, _), (b, _): &(HotKey, _)| {
            b.requests_per_sec.total_cmp(&a.requests_per_sec)
        };
        self.0.extend(keys.map(|key| (key, shard)));
        let mut bytes = Vec::from_iter(self.0.iter().map(|(hot, _)| hot.bytes_per_sec));
        bytes.sort_by(|a, b| b.total_cmp(a));
        let unremarkable_bytes = bytes.get(HOT_KEYS_SHOWN).copied().unwrap_or(0.0);
        self.0.sort_by(by_requests);
        let mut rank = 0;
        self.0.retain(|(hot, _)| {
            rank += 1;
            rank <= HOT_KEYS_SHOWN || hot.bytes_per_sec > unremarkable_bytes
        });
    }

    pub fn rows(&self, row: Row) {
        for (rank, (hot, shard)) in (1..).zip(&self.0) {
            row(&format_args!("{rank}:key"), &Escaped::lightly(&hot.key));
            row(&format_args!("{rank}:requests_per_sec"), &hot.requests_per_sec.ceil());
            row(&format_args!("{rank}:bytes_per_sec"), &hot.bytes_per_sec.ceil());
            row(&format_args!("{rank}:shard"), &shard.0);
        }
    }
}

#[derive(Debug, Default)]
pub struct LatencyRanking {
    times: Option<ReadsAndWrites<Times>>,
    slowest: Vec<Slow>,
}

impl LatencyRanking {
    pub fn add(&mut self, latency: &Latency, now: Time) {
        let sums = self.times.get_or_insert_default().iter_mut();
        sums.zip(latency.times()).for_each(|(sum, times)| sum.merge(times));
        self.slowest.extend(latency.slowest(now));
        self.slowest.sort_by_key(|slow| std::cmp::Reverse(slow.took));
        self.slowest.truncate(SLOWEST_KEPT);
    }

    pub fn rows(&self, shows_keys: bool, now: Time, row: Row) {
        for (kind, times) in ["reads", "writes"].into_iter().zip(self.times.iter().flatten()) {
            let Times { histogram, sum_micros } = times;
            row(&format_args!("{kind}:count"), &histogram.len());
            row(&format_args!("{kind}:sum"), sum_micros);
            for (name, share) in PERCENTILES {
                row(&format_args!("{kind}:{name}_us"), &histogram.value_at_quantile(share));
            }
            // Times are cut down to whole microseconds, so these lie below the bound.
            for bound in (0..=LAST_BUCKET_POWER).map(|power| 1 << power) {
                row(&format_args!("{kind}:le_{bound}"), &histogram.count_between(0, bound - 1));
            }
        }
        for (rank, Slow { took, ended, largest, requests, peer }) in (1..).zip(&self.slowest) {
            row(&format_args!("{rank}:latency_us"), &took.as_micros());
            row(&format_args!("{rank}:kind"), if largest.is_read { &"read" } else { &"write" });
            if shows_keys {
                row(&format_args!("{rank}:key"), &Escaped::lightly(largest.key()));
            }
            row(&format_args!("{rank}:bytes"), &largest.bytes);
            row(&format_args!("{rank}:peer"), peer);
            row(&format_args!("{rank}:requests"), requests);
            row(&format_args!("{rank}:secs_ago"), &now.since(*ended).as_secs());
        }
    }
}
