//! How long requests spend inside the server: from when a window could start, because its input had
//! arrived and the replies before it had gone, until its own replies are handed over.
//!
//! A sample of the windows is timed on the real clock. All others are timed by their turns, which
//! costs nothing and is enough to catch a slow one.

use std::time::Duration;

use hdrhistogram::Histogram;

use super::sampler::Sampler;
use crate::op::{MAX_KEY_BYTES, Time};
use crate::shard::host::Peer;

const SAMPLES_PER_SEC: u32 = 1024;

/// A longer time counts as this.
const LONGEST_MICROS: u64 = 60_000_000;

/// A window outside the sample is listed among the slowest only if it takes at least this long.
const SLOW: Duration = Duration::from_millis(1);

pub const SLOWEST_KEPT: usize = 16;
const SLOWEST_KEPT_FOR: Duration = Duration::from_secs(60);

/// A pair of figures: one for reads, then one for writes.
pub type ReadsAndWrites<T> = [T; 2];

/// The timing of one connection's window.
#[derive(Clone, Copy, Debug, Default)]
pub struct Stopwatch {
    began: Time,
    requests: ReadsAndWrites<u32>,
    /// How many windows it stands for, or 0 if it is not in the sample.
    windows: f32,
}

/// The request with the most bytes in a window, which `stats latency` shows for that window.
#[derive(Clone, Copy, Debug)]
pub struct Largest {
    key: [u8; MAX_KEY_BYTES],
    key_len: usize,
    pub bytes: usize,
    pub is_read: bool,
}

impl Largest {
    pub fn new(key: &[u8], bytes: usize, is_read: bool) -> Self {
        let mut largest = Self { key: [0; MAX_KEY_BYTES], key_len: key.len(), bytes, is_read };
        largest.key[..key.len()].copy_from_slice(key);
        largest
    }

    pub fn key(&self) -> &[u8] {
        &self.key[..self.key_len]
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Slow {
    pub took: Duration,
    pub ended: Time,
    pub largest: Largest,
    /// The number of requests in its window.
    pub requests: u32,
    pub peer: Peer,
}

/// Microseconds, to within a sixteenth, with each request counted at its window's time.
#[derive(Clone, Debug)]
pub struct Times {
    pub histogram: Histogram<u64>,
    pub sum_micros: u64,
}

impl Default for Times {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(LONGEST_MICROS, 1).expect("the bounds are valid");
        Self { histogram, sum_micros: 0 }
    }
}

impl Times {
    pub fn merge(&mut self, other: &Self) {
        self.histogram += &other.histogram;
        self.sum_micros += other.sum_micros;
    }
}

#[derive(Debug)]
pub struct Latency {
    sampler: Sampler,
    /// Made with the first sample.
    times: Option<ReadsAndWrites<Times>>,
    /// The fractions of requests that samples stood for, and that have yet to be counted.
    remainders: ReadsAndWrites<f64>,
    slowest: Vec<Slow>,
    /// A time and a duration: until that time, only a slower window can enter `slowest`.
    bar: (Time, Duration),
}

impl Latency {
    pub fn new() -> Self {
        Self {
            sampler: Sampler::new(SAMPLES_PER_SEC),
            times: None,
            remainders: [0.0; 2],
            slowest: Vec::new(),
            bar: Default::default(),
        }
    }

    /// Adds a step's requests to their window, whose first step starts the stopwatch.
    #[inline]
    pub fn start_step(
        &mut self,
        watch: &mut Stopwatch,
        requests: ReadsAndWrites<u32>,
        ready: Time,
        now: Time,
    ) {
        if watch.requests == [0; 2] && requests != [0; 2] {
            self.sampler.handle_time(now);
            watch.began = ready;
            if self.sampler.chooses(0) {
                watch.windows = self.sampler.take(0, now).requests as f32;
            }
        }
        watch.requests = [watch.requests[0] + requests[0], watch.requests[1] + requests[1]];
    }

    /// Whether a window that ends in the turn of `now` is worth [`Self::record`].
    #[inline]
    pub fn wants(&self, watch: &Stopwatch, now: Time) -> bool {
        watch.windows > 0.0
            || now.micros().saturating_sub(watch.began.micros()) >= SLOW.as_micros() as u64
                && watch.requests != [0; 2]
                && self.is_among_slowest(now.since(watch.began), now)
    }

    #[cold]
    pub fn record(&mut self, watch: Stopwatch, ended: Time, largest: Largest, peer: Peer) {
        let took = ended.since(watch.began);
        let micros = (took.as_micros() as u64).min(LONGEST_MICROS);
        for (kind, times) in self.times.get_or_insert_default().iter_mut().enumerate() {
            let requests =
                self.remainders[kind] + f64::from(watch.windows) * f64::from(watch.requests[kind]);
            self.remainders[kind] = requests.fract();
            if requests >= 1.0 {
                times.histogram.saturating_record_n(micros, requests as u64);
                times.sum_micros += micros * requests as u64;
            }
        }
        if !self.is_among_slowest(took, ended) {
            return;
        }
        self.slowest.reserve_exact(SLOWEST_KEPT - self.slowest.len());
        self.slowest.retain(|slow| slow.is_recent(ended));
        self.slowest.truncate(SLOWEST_KEPT - 1);
        let place = self.slowest.partition_point(|slow| slow.took >= took);
        let requests = watch.requests.iter().sum();
        self.slowest.insert(place, Slow { took, ended, largest, requests, peer });
        let oldest = self.slowest.iter().map(|slow| slow.ended).min().unwrap_or(ended);
        self.bar = match self.slowest.get(SLOWEST_KEPT - 1) {
            Some(last) => (oldest + SLOWEST_KEPT_FOR, last.took),
            None => Default::default(),
        };
    }

    /// The times of reads and then those of writes. There are none before the first request.
    pub fn times(&self) -> impl Iterator<Item = &Times> {
        self.times.iter().flatten()
    }

    pub fn slowest(&self, now: Time) -> impl Iterator<Item = Slow> {
        self.slowest.iter().copied().filter(move |slow| slow.is_recent(now))
    }

    fn is_among_slowest(&self, took: Duration, now: Time) -> bool {
        now >= self.bar.0 || took > self.bar.1
    }
}

impl Slow {
    fn is_recent(&self, now: Time) -> bool {
        now.since(self.ended) < SLOWEST_KEPT_FOR
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs a window of three reads and a write, if it takes this long.
    fn window(latency: &mut Latency, began_micros: u64, took_micros: u64, key: &[u8]) {
        let (began, mut watch) = (Time::from_micros(began_micros), Stopwatch::default());
        let ended = Time::from_micros(began_micros + took_micros);
        latency.start_step(&mut watch, [3, 0], began, began);
        latency.start_step(&mut watch, [0, 1], ended, ended);
        if latency.wants(&watch, ended) {
            latency.record(watch, ended, Largest::new(key, 0, true), Peer(None));
        }
    }

    #[test]
    fn samples_give_the_percentiles_and_counts_of_all_requests() {
        let mut latency = Latency::new();
        for n in 0..400_000 {
            window(&mut latency, 20 * n, if n % 20 == 0 { 500 } else { 10 }, b"k");
        }
        assert_eq!(latency.times().count(), 2);
        for (times, requests) in latency.times().zip([1.2e6, 0.4e6]) {
            assert!((times.histogram.len() as f64 / requests - 1.0).abs() < 0.05);
            assert_eq!(
                [0.9, 0.99].map(|share| times.histogram.value_at_quantile(share)),
                [10, 511]
            );
        }
    }

    #[test]
    fn a_slow_window_is_never_missed_and_is_forgotten_after_a_minute() {
        let mut latency = Latency::new();
        for n in 0..100_000 {
            let (took, key) = if n == 77_777 { (2000, "slow") } else { (10 + n % 50, "quick") };
            window(&mut latency, 10 * n, took, key.as_bytes());
        }
        let keys = |latency: &Latency, secs: u64| {
            let slowest = latency.slowest(Time::from_micros(secs * 1_000_000));
            Vec::from_iter(slowest.map(|slow| slow.largest.key().to_vec()))
        };
        assert_eq!(
            (keys(&latency, 2).len(), &keys(&latency, 2)[0][..]),
            (SLOWEST_KEPT, &b"slow"[..])
        );
        window(&mut latency, 62_000_000, 1000, b"later");
        assert_eq!(keys(&latency, 63), [b"later"]);
    }
}
