//! The keys that a shard has lately been asked for most, by requests or by bytes.

use super::heavy_hitters::{FadingCounts, HeavyHitters};
use super::sampler::Sample;
use crate::op::{KeyHash, Time};

/// A key is listed if it has this share of its shard's requests or bytes,
const LEAST_SHARE: f64 = 0.001;
/// its count is this many times the error that sampling may have made in it,
const LEAST_STANDARD_ERRORS: f64 = 4.0;
/// and it has not faded below this.
const LEAST_REQUESTS: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct HotKey {
    pub key: Vec<u8>,
    pub requests_per_sec: f64,
    pub bytes_per_sec: f64,
}

#[derive(Clone, Copy, Debug, Default)]
struct Load {
    requests: f64,
    bytes: f64,
    /// The estimated variance of `requests`.
    variance: f64,
}

impl FadingCounts for Load {
    fn fade(&mut self, kept: f64) {
        self.requests *= kept;
        self.bytes *= kept;
        self.variance *= kept * kept;
    }
}

#[derive(Debug)]
pub struct HotKeys(HeavyHitters<Load>);

impl HotKeys {
    pub(super) fn new() -> Self {
        Self(HeavyHitters::new())
    }

    pub(super) fn add(
        &mut self,
        hash: KeyHash,
        key: &[u8],
        bytes: usize,
        sample: Sample,
        now: Time,
    ) {
        let Sample { requests, weight } = sample;
        self.0.add(hash.store_bits(), key, weight, now, |load| {
            load.requests += requests;
            load.bytes += requests * bytes as f64;
            load.variance += requests * (requests - 1.0);
        });
    }

    /// In no order.
    pub fn list(&mut self, now: Time) -> impl Iterator<Item = HotKey> {
        let (secs, total, keys) = self.0.list(now);
        let stands_out = move |(_, load): &(_, Load)| {
            (load.requests >= LEAST_SHARE * total.requests
                || load.bytes > LEAST_SHARE * total.bytes)
                && load.requests >= LEAST_REQUESTS.max(LEAST_STANDARD_ERRORS * load.variance.sqrt())
        };
        keys.filter(stands_out).map(move |(key, load)| HotKey {
            key: key.to_vec(),
            requests_per_sec: load.requests / secs,
            bytes_per_sec: load.bytes / secs,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::op::KeyHasher;
    use crate::shard::observe::observers::samples_per_sec;
    use crate::shard::observe::sampler::Sampler;

    const END: Time = Time::from_micros(4_000_000);

    /// Four seconds of 100,000 requests a second, each for the key and bytes that `next` gives.
    fn after(next: impl FnMut(u64, &mut fastrand::Rng) -> (u32, usize)) -> HotKeys {
        one_shard_after(1, next)
    }

    /// The same for one shard of so many.
    fn one_shard_after(
        shards: u16,
        mut next: impl FnMut(u64, &mut fastrand::Rng) -> (u32, usize),
    ) -> HotKeys {
        let (hasher, mut rng) = (KeyHasher::new(1), fastrand::Rng::with_seed(1));
        let (mut sampler, mut hot_keys) = (Sampler::new(samples_per_sec(shards)), HotKeys::new());
        for request in 0..400_000 {
            let (now, (key, bytes)) = (Time::from_micros(request * 10), next(request, &mut rng));
            sampler.handle_time(now);
            if sampler.chooses(bytes) {
                let (key, sample) = (key.to_le_bytes(), sampler.take(bytes, now));
                hot_keys.add(hasher.hash(&key), &key, bytes, sample, now);
            }
        }
        hot_keys
    }

    #[track_caller]
    fn assert_near(estimate: f64, truth: f64, error: f64) {
        assert!((estimate / truth - 1.0).abs() < error, "{estimate} is not near {truth}");
    }

    #[test]
    fn a_rare_large_key_and_a_small_share_of_the_requests_are_listed_and_nothing_else() {
        let mut hot_keys = after(|request, rng| match request {
            _ if request % 20_000 == 7 => (0, 900_000),
            _ if request % 333 == 0 => (1, 20),
            _ => (rng.u32(2..100_000), 20),
        });
        let mut listed = Vec::from_iter(hot_keys.list(END));
        listed.sort_by(|a, b| a.key.cmp(&b.key));
        assert_eq!(Vec::from_iter(listed.iter().map(|hot| &hot.key[..])), [[0; 4], [1, 0, 0, 0]]);
        assert_near(listed[0].bytes_per_sec, 4.5e6, 0.05);
        assert_near(listed[1].requests_per_sec, 300.0, 0.4);
    }

    #[test]
    fn three_thousandths_of_all_requests_are_found_at_any_number_of_shards() {
        for shards in [2, 16, 64, 256] {
            let share = 0.003 * f64::from(shards);
            let mut hot_keys = one_shard_after(shards, |_, rng| match rng.f64() < share {
                true => (0, 100),
                false => (rng.u32(1..100_000), 100),
            });
            let listed = Vec::from_iter(hot_keys.list(END));
            assert_eq!(Vec::from_iter(listed.iter().map(|hot| &hot.key[..])), [[0; 4]], "{shards}");
            assert_near(listed[0].requests_per_sec, 1e5 * share, 0.3);
        }
    }

    #[test]
    fn a_key_that_turns_hot_is_found_among_thousands_of_warm_ones_and_fades_when_it_cools() {
        let mut hot_keys = after(|request, rng| match request {
            100_000.. if request % 200 == 0 => (0, 100),
            _ => (1e6_f64.powf(rng.f64()) as u32, 100),
        });
        let mut rate = |id: u32| {
            hot_keys.list(END).find(|hot| hot.key == id.to_le_bytes()).unwrap().requests_per_sec
        };
        assert_near(rate(1), 1e5 * 2_f64.ln() / 1e6_f64.ln(), 0.1);
        assert_near(rate(0), 500.0, 0.5);
        assert_eq!(hot_keys.list(END + Duration::from_secs(60)).count(), 0);
    }

    #[test]
    fn even_traffic_lists_nothing() {
        for keys in [5000, 1_000_000] {
            assert_eq!(after(|_, rng| (rng.u32(..keys), 100)).list(END).count(), 0);
        }
    }
}
