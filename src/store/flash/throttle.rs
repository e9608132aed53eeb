//! The cap on the write rate: a token bucket, kept as the time at which it will be full again.

use std::time::Duration;

use crate::op::Time;

/// How far writing may run ahead of the rate.
const BURST: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Throttle {
    bytes_per_sec: Option<u64>,
    full_at_nanos: u64,
}

impl Throttle {
    pub fn new(bytes_per_sec: Option<u64>) -> Self {
        Self { bytes_per_sec: bytes_per_sec.map(|rate| rate.max(1)), full_at_nanos: 0 }
    }

    pub fn allows(&self, now: Time) -> bool {
        self.full_at_nanos < (now + BURST).micros() * 1000
    }

    pub fn charge(&mut self, bytes: u64, now: Time) {
        if let Some(rate) = self.bytes_per_sec {
            let nanos = bytes * 1_000_000_000 / rate;
            self.full_at_nanos = self.full_at_nanos.max(now.micros() * 1000) + nanos;
        }
    }
}
