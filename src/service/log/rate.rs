//! Limits how often clients can make one thread log the same kind of line.

use std::time::{Duration, Instant};

const LINES_PER_PERIOD: u32 = 10;
const PERIOD: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct RateLimit {
    period_ends: Option<Instant>,
    admitted: u32,
    suppressed: u64,
}

impl RateLimit {
    /// If a line may be logged, how many were suppressed since the last that was.
    pub fn admit(&mut self, now: Instant) -> Option<u64> {
        if self.period_ends.is_none_or(|end| end <= now) {
            (self.period_ends, self.admitted) = (Some(now + PERIOD), 0);
        }
        if self.admitted == LINES_PER_PERIOD {
            self.suppressed += 1;
            return None;
        }
        self.admitted += 1;
        Some(std::mem::take(&mut self.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_cut_short_and_the_next_period_tells_by_how_much() {
        let (mut limit, start) = (RateLimit::default(), Instant::now());
        let admitted: Vec<_> = (0..25).filter_map(|_| limit.admit(start)).collect();
        assert_eq!(admitted, [0; 10]);
        assert_eq!(limit.admit(start + PERIOD / 2), None);
        assert_eq!([(); 2].map(|()| limit.admit(start + PERIOD)), [Some(16), Some(0)]);
    }
}
