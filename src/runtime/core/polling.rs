//! Polls briefly, instead of sleeping, for a message that is about to come.
//!
//! A lone client's writes go to and fro between cores, one step at a time, and a wake-up for each
//! would cost many times the work. A poll that ends in vain makes the core skip the next few.

use std::time::Duration;

use crate::op::Time;
use crate::shard::Expected;

/// The owner may have to be woken first. The origin is polling, and sends its next step at once.
const REPLIES_LIMIT: Duration = Duration::from_micros(50);
const CALLS_LIMIT: Duration = Duration::from_micros(10);

const MOST_DOUBT: u8 = 255;
const DOUBT_PER_SKIP: u8 = 4;

#[derive(Clone, Copy, Debug, Default)]
struct Record {
    /// Doubles with each poll in vain, and halves with each that pays.
    doubt: u8,
    skips: u8,
}

#[derive(Debug, Default)]
pub struct Polling {
    under_way: Option<(Expected, Time)>,
    /// By [`Expected`].
    records: [Record; 2],
}

impl Polling {
    /// Notes what a turn brought, and what it makes likely.
    #[inline]
    pub fn note_turn(&mut self, now: Time, had_messages: bool, expected: Option<Expected>) {
        if let Some((kind, _)) = self.under_way.take_if(|&mut (_, end)| had_messages || end <= now)
        {
            let Record { doubt, skips } = &mut self.records[kind as usize];
            *doubt = if had_messages {
                *doubt / 2
            } else {
                doubt.saturating_mul(2).clamp(1, MOST_DOUBT)
            };
            *skips = if had_messages { 0 } else { *doubt / DOUBT_PER_SKIP };
        }
        let Some(kind) = expected else { return };
        let skips = &mut self.records[kind as usize].skips;
        let limit = if kind == Expected::Replies { REPLIES_LIMIT } else { CALLS_LIMIT };
        self.under_way = (*skips == 0).then(|| (kind, now + limit));
        *skips = skips.saturating_sub(1);
    }

    #[inline]
    pub fn is_under_way(&self) -> bool {
        self.under_way.is_some()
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
            polling.note_turn(now, true, Some(Expected::Replies));
            let is_polled = polling.is_under_way();
            polling.note_turn(now + REPLIES_LIMIT, message % odds == 0, None);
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
