//! Polls briefly, instead of sleeping, while a window goes to and fro between cores.
//!
//! A wake-up for each step costs many times the step. Beside busy programs it costs far more, since
//! the kernel makes a thread that has only just run wait for a whole time slice.

use std::time::Duration;

use crate::op::Time;

/// Enough for a peer to wake up and answer.
const LIMIT: Duration = Duration::from_micros(50);

/// The back-off doubles after each poll that finds no message, and halves after each that finds
/// one.
const MOST_BACKOFF: u8 = 255;
const BACKOFF_PER_SKIP: u8 = 4;

#[derive(Debug, Default)]
pub struct Polling {
    /// Whether this turn has seen a window that is likely to come by again.
    expects_message: bool,
    until: Option<Time>,
    backoff: u8,
    /// How many more polls are left out.
    skips: u8,
}

impl Polling {
    #[inline]
    pub fn expect_message(&mut self, is_likely: bool) {
        self.expects_message |= is_likely;
    }

    #[inline]
    pub fn end_turn(&mut self, now: Time, had_messages: bool) {
        if self.until.take_if(|end| had_messages || *end <= now).is_some() {
            (self.backoff, self.skips) = if had_messages {
                (self.backoff / 2, 0)
            } else {
                let backoff = self.backoff.saturating_mul(2).clamp(1, MOST_BACKOFF);
                (backoff, backoff / BACKOFF_PER_SKIP)
            };
        }
        if std::mem::take(&mut self.expects_message) {
            self.until = (self.skips == 0).then(|| now + LIMIT);
            self.skips = self.skips.saturating_sub(1);
        }
    }

    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.until.is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of a thousand expected messages are polled for, if one in `odds` comes in time.
    fn polls(odds: u64) -> usize {
        let mut polling = Polling::default();
        let is_polled = |&message: &u64| {
            let now = Time::from_micros(1000 * message);
            polling.expect_message(true);
            polling.end_turn(now, true);
            let is_polled = polling.is_under_way();
            polling.end_turn(now + LIMIT, message % odds == 0);
            assert!(!polling.is_under_way());
            is_polled
        };
        (1..=1000).filter(is_polled).count()
    }

    #[test]
    fn a_core_goes_on_polling_while_that_pays_and_all_but_stops_when_it_does_not() {
        assert_eq!((polls(1), polls(2)), (1000, 1000));
        assert!(polls(u64::MAX) < 30);
    }
}
