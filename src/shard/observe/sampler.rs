//! Chooses about the same number of requests a second, however many there are.
//!
//! A quiet server sees them all. On a busy one, half of the samples fall evenly on the requests and
//! half evenly on their bytes, so that a rare request for a large value is seen too. The gaps are
//! random, so no rhythm in the traffic can hide a key, and each sample's probability is known.

use std::time::Duration;

use crate::op::Time;

/// The gaps are fitted to the traffic this often, and sooner if a burst brings too many samples.
const PERIOD: Duration = Duration::from_millis(250);

/// One fitting lowers the rate of sampling by at most this factor, since a burst may soon be over.
const MOST_THINNING: f64 = 8.0;
const MOST_REQUESTS_PER_SAMPLE: f64 = 16384.0;

#[derive(Debug)]
pub struct Sampler {
    /// The cost left until the next sample. A request costs `request_cost` plus its bytes.
    countdown: u64,
    request_cost: u64,
    /// The mean cost between two samples; 0 takes them all.
    stride: f64,
    samples_per_sec: f64,
    period: Period,
    rng: fastrand::Rng,
}

/// The traffic since the last fitting, as far as its samples tell.
#[derive(Debug, Default)]
struct Period {
    began: Time,
    samples: f64,
    requests: f64,
    bytes: f64,
}

/// A request that was chosen.
#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// How many requests it stands for: one over its probability.
    pub requests: f64,
    /// Its part of the traffic by requests and bytes together, in units of a typical sample.
    pub weight: f64,
}

impl Sampler {
    pub fn new(samples_per_sec: u32) -> Self {
        Self {
            countdown: 0,
            request_cost: 1,
            stride: 0.0,
            samples_per_sec: samples_per_sec.into(),
            period: Period::default(),
            rng: fastrand::Rng::with_seed(0),
        }
    }

    #[inline]
    pub fn handle_time(&mut self, now: Time) {
        if now.micros() >= self.period.began.micros() + PERIOD.as_micros() as u64 {
            self.fit(now);
        }
    }

    /// Whether this request is to be sampled, in which case [`Self::take`] must follow.
    #[inline(always)]
    pub fn chooses(&mut self, bytes: usize) -> bool {
        let is_due;
        (self.countdown, is_due) = self.countdown.overflowing_sub(self.request_cost + bytes as u64);
        is_due
    }

    pub fn take(&mut self, bytes: usize, now: Time) -> Sample {
        let bytes = f64::from(bytes as u32);
        let strides = (f64::from(self.request_cost as u32) + bytes) / self.stride;
        let requests = if self.stride > 0.0 { -1.0 / (-strides).exp_m1() } else { 1.0 };
        let period = &mut self.period;
        period.samples += 1.0;
        period.requests += requests;
        period.bytes += requests * bytes;
        let weight = match self.stride > 0.0 {
            true => requests * strides,
            false => 0.5 + 0.5 * bytes / (period.bytes / period.requests).max(1.0),
        };
        if period.samples >= 2.0 * self.samples_per_sec * PERIOD.as_secs_f64() {
            self.fit(now);
        }
        self.draw_gap();
        Sample { requests, weight }
    }

    #[cold]
    fn fit(&mut self, now: Time) {
        let Period { began, samples, requests, bytes } = self.period;
        let wanted = self.samples_per_sec * now.since(began).as_secs_f64();
        let thinnest = (MOST_THINNING * requests / samples).min(MOST_REQUESTS_PER_SAMPLE);
        let requests_per_sample = (requests / wanted).min(thinnest);
        let mean_bytes = bytes / requests.max(1.0);
        self.request_cost = (mean_bytes as u64).max(1);
        self.stride = match samples > 0.0 && requests_per_sample > 1.0 {
            true => requests_per_sample * (self.request_cost as f64 + mean_bytes),
            false => 0.0,
        };
        self.period = Period { began: now, ..Period::default() };
        self.draw_gap();
    }

    /// An exponential gap has no memory, so it may be drawn anew at any time.
    fn draw_gap(&mut self) {
        self.countdown = match self.stride > 0.0 {
            true => (-self.stride * f64::from((1.0 - self.rng.f32()).ln())) as i64 as u64,
            false => 0,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples taken of so many requests a second for four seconds, and what they stand for.
    fn sample(per_sec: u64, bytes: impl Fn(u64) -> usize) -> (f64, f64) {
        let (mut sampler, mut samples, mut requests) = (Sampler::new(4096), 0.0, 0.0);
        for request in 0..4 * per_sec {
            let now = Time::from_micros(request * 1_000_000 / per_sec);
            sampler.handle_time(now);
            if sampler.chooses(bytes(request)) {
                samples += 1.0;
                requests += sampler.take(bytes(request), now).requests;
            }
        }
        (samples, requests)
    }

    #[test]
    fn a_quiet_server_sees_every_request() {
        assert_eq!(sample(1000, |request| request as usize % 5000), (4000.0, 4000.0));
    }

    #[test]
    fn a_busy_server_takes_few_samples_which_stand_for_all_requests() {
        for bytes in [|_| 0, |_| 100, |request| if request % 1000 == 0 { 900_000 } else { 10 }] {
            let (samples, requests) = sample(250_000, bytes);
            assert!((8000.0..24_000.0).contains(&samples), "{samples}");
            assert!((0.96e6..1.04e6).contains(&requests), "{requests}");
        }
    }
}
