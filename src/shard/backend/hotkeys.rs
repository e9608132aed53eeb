//! The keys that a shard has lately been asked for most.
//!
//! Requests are sampled ever more thinly as each second goes on, so that a quiet server sees them
//! all and a busy one spends the same few thousand samples. Samples go into a Space-Saving table,
//! whose counts fade by the second.

use std::time::Duration;

use crate::op::{KeyHash, MAX_KEY_BYTES, Time};

/// A key with more than one in this many requests is sure to be in the table.
const TRACKED_KEYS: usize = 64;
const SAMPLES_PER_STRIDE: u32 = 128;
const KEPT_PER_SEC: f64 = 0.7;

/// A key whose count has faded below this is forgotten.
const LEAST_REQUESTS: f64 = 0.1;

#[derive(Clone, Debug)]
pub struct HotKey {
    pub key: Vec<u8>,
    pub requests_per_sec: f64,
    pub bytes_per_sec: f64,
}

#[derive(Debug)]
struct Tracked {
    hash: Option<KeyHash>,
    key: Vec<u8>,
    /// What the key is sure to have had since it entered the table.
    requests: f64,
    bytes: f64,
    /// The count of the key that it replaced, which it may or may not have had too.
    inherited: f64,
}

#[derive(Debug)]
pub struct HotKeys {
    table: Vec<Tracked>,
    rng: fastrand::Rng,
    /// Requests until the next sample.
    countdown: u32,
    /// How many requests the next sample stands for.
    gap: u32,
    samples_this_sec: u32,
    sec_began: Time,
    /// The seconds before this one, faded as the counts are.
    faded_secs: f64,
}

impl HotKeys {
    pub fn new() -> Self {
        let empty = || Tracked {
            hash: None,
            key: Vec::with_capacity(MAX_KEY_BYTES),
            requests: 0.0,
            bytes: 0.0,
            inherited: 0.0,
        };
        let table = std::iter::repeat_with(empty).take(TRACKED_KEYS).collect();
        let rng = fastrand::Rng::with_seed(0);
        Self {
            table,
            rng,
            countdown: 1,
            gap: 1,
            samples_this_sec: 0,
            sec_began: Time::START,
            faded_secs: 0.0,
        }
    }

    #[inline]
    pub fn observe(&mut self, hash: KeyHash, key: &[u8], bytes: usize) {
        self.countdown -= 1;
        if self.countdown == 0 {
            self.sample(hash, key, bytes);
        }
    }

    /// Fades the counts for each second that has ended.
    #[inline]
    pub fn age(&mut self, now: Time) {
        let secs = now.since(self.sec_began).as_secs();
        if secs == 0 {
            return;
        }
        let kept = KEPT_PER_SEC.powi(secs.min(100) as i32);
        for tracked in &mut self.table {
            [&mut tracked.requests, &mut tracked.bytes, &mut tracked.inherited]
                .into_iter()
                .for_each(|count| *count *= kept);
        }
        self.faded_secs =
            self.faded_secs * kept + KEPT_PER_SEC * (1.0 - kept) / (1.0 - KEPT_PER_SEC);
        self.sec_began = self.sec_began + Duration::from_secs(secs);
        (self.countdown, self.gap, self.samples_this_sec) = (1, 1, 0);
    }

    /// In no order.
    pub fn list(&mut self, now: Time) -> impl Iterator<Item = HotKey> {
        self.age(now);
        let secs = (self.faded_secs + now.since(self.sec_began).as_secs_f64()).max(0.1);
        self.table.iter().filter(|tracked| tracked.requests >= LEAST_REQUESTS).map(move |tracked| {
            HotKey {
                key: tracked.key.clone(),
                requests_per_sec: tracked.requests / secs,
                bytes_per_sec: tracked.bytes / secs,
            }
        })
    }

    #[cold]
    fn sample(&mut self, hash: KeyHash, key: &[u8], bytes: usize) {
        let count = |tracked: &Tracked| tracked.requests + tracked.inherited;
        let index =
            self.table.iter().position(|tracked| tracked.hash == Some(hash)).unwrap_or_else(|| {
                let least = (0..TRACKED_KEYS)
                    .min_by(|&a, &b| count(&self.table[a]).total_cmp(&count(&self.table[b])));
                let index = least.unwrap_or(0);
                let tracked = &mut self.table[index];
                (tracked.hash, tracked.inherited, tracked.requests, tracked.bytes) =
                    (Some(hash), count(tracked), 0.0, 0.0);
                key.clone_into(&mut tracked.key);
                index
            });
        self.table[index].requests += f64::from(self.gap);
        self.table[index].bytes += f64::from(self.gap) * bytes as f64;

        // A random gap, so that no rhythm in the traffic can hide a key.
        self.samples_this_sec += 1;
        let stride = 1 << (self.samples_this_sec / SAMPLES_PER_STRIDE).min(10);
        self.gap = self.rng.u32(1..2 * stride);
        self.countdown = self.gap;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::KeyHasher;

    #[test]
    fn a_hot_key_is_found_at_its_rate_and_fades_when_it_cools() {
        let (hasher, mut hot_keys) = (KeyHasher::new(1), HotKeys::new());
        for tick in 0..500_000u64 {
            hot_keys.age(Time::from_micros(tick * 20));
            let key = if tick % 4 == 0 { [0; 8] } else { tick.to_le_bytes() };
            hot_keys.observe(hasher.hash(&key), &key, 100);
        }
        let now = Time::from_micros(10_000_000);
        let hottest = hot_keys
            .list(now)
            .max_by(|a, b| a.requests_per_sec.total_cmp(&b.requests_per_sec))
            .unwrap();
        assert_eq!(hottest.key, [0; 8]);
        assert!((10_000.0..15_000.0).contains(&hottest.requests_per_sec), "{hottest:?}");
        assert!((hottest.bytes_per_sec / hottest.requests_per_sec - 100.0).abs() < 0.01);
        assert_eq!(hot_keys.list(now + Duration::from_secs(60)).count(), 0);
    }
}
