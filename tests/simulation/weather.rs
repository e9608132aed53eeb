//! A kernel that is late and short at seeded odds.

use std::time::Duration;

use fastrand::Rng;

use crate::cluster::chance::Chance;
use crate::cluster::disk::{Fate, Fault};
use crate::scenario::{MAX_VALUE_BYTES, pick};

#[derive(Clone)]
pub struct Weather {
    rng: Rng,
    short: f32,
    late_event: f32,
    preemption: f32,
    /// The longest that the disk usually takes, and the odds of a fault or a stall.
    disk_micros: u64,
    disk_trouble: f32,
}

impl Weather {
    pub fn draw(rng: &mut Rng) -> Self {
        Self {
            short: pick(rng, &[0.0, 0.2, 0.6]),
            late_event: pick(rng, &[0.0, 0.1, 0.3]),
            preemption: pick(rng, &[0.05, 0.3, 0.5]),
            disk_micros: 0,
            disk_trouble: 0.0,
            rng: rng.fork(),
        }
    }

    /// A disk that `is_sound` is quick, and has no fault.
    pub fn with_disk(mut self, is_sound: bool) -> Self {
        self.disk_micros =
            pick(&mut self.rng, if is_sound { &[20, 500] } else { &[20, 500, 20_000] });
        self.disk_trouble =
            if is_sound { 0.0 } else { pick(&mut self.rng, &[0.0, 0.02, 0.02, 0.3]) };
        self
    }
}

impl Chance for Weather {
    fn shorten(&mut self, len: usize) -> usize {
        if self.rng.f32() >= self.short {
            return len;
        }
        let most = pick(&mut self.rng, &[3, 40, len, len]);
        self.rng.usize(1..=len.min(most))
    }

    fn delays_event(&mut self) -> bool {
        self.rng.f32() < self.late_event
    }

    fn direct_bytes(&mut self) -> usize {
        let most = pick(&mut self.rng, &[0, 40, 20_000, 20_000, 2 * MAX_VALUE_BYTES]);
        self.rng.usize(..=most)
    }

    fn overshoots(&mut self) -> bool {
        self.rng.bool()
    }

    fn preempts(&mut self) -> bool {
        self.rng.f32() < self.preemption
    }

    fn acceptor(&mut self, cores: usize) -> usize {
        self.rng.usize(..cores)
    }

    fn disk_fate(&mut self) -> Fate {
        let delay = Duration::from_micros(self.rng.u64(..=self.disk_micros));
        if self.rng.f32() >= self.disk_trouble {
            return Fate { delay, fault: None };
        }
        let faults = [Some(Fault::Error), Some(Fault::Short), Some(Fault::Torn), None];
        let fault = pick(&mut self.rng, &faults);
        // A read times out after a second.
        let stall_millis =
            if fault.is_none() { pick(&mut self.rng, &[200, 900, 1300, 1500]) } else { 0 };
        Fate { delay: delay + Duration::from_millis(stall_millis), fault }
    }

    fn receive_buffers(&mut self) -> usize {
        pick(&mut self.rng, &[2, 16, 16])
    }
}
