//! Lets another thread that wants this CPU go first, once, before the core sleeps.
//!
//! Clients that share the CPU can then queue several requests while the core is awake, and need not
//! wake it for each. On a CPU of its own, the core loses one system call. But a neighbour that
//! never blocks would keep the CPU for a whole time slice. So after each long absence the core
//! stops yielding for a pause, which doubles each time. During a long pause it asks for short time
//! slices, which let it preempt that neighbour.

use std::time::Duration;

use crate::op::Time;
use crate::runtime::io::Io;

/// An absence in this range means that a neighbour ran and then stopped by itself.
const USEFUL: std::ops::Range<Duration> = Duration::from_micros(5)..Duration::from_millis(1);

const SHORTEST_PAUSE: Duration = Duration::from_millis(2);
const LONG_PAUSE: Duration = Duration::from_millis(32);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Each useful absence shortens the pause by one part in this many.
const FORGIVENESS: u32 = 32;

/// This many events without a rest are about three requests.
const BUSY_SPELL_EVENTS: usize = 6;

#[derive(Debug, Default)]
pub struct YieldBackoff {
    /// Completions and messages since the core last ran out of work.
    events_in_spell: usize,
    resume_at: Time,
    pause: Duration,
    has_short_slices: bool,
}

impl YieldBackoff {
    #[inline]
    pub fn note_events(&mut self, count: usize) {
        self.events_in_spell += count;
    }

    /// Notes that the core has run out of work, and says whether it had been busy.
    pub fn end_spell(&mut self) -> bool {
        std::mem::take(&mut self.events_in_spell) >= BUSY_SPELL_EVENTS
    }

    /// Yields the CPU unless that has lately gone badly, and says whether it did.
    pub fn give_way(&mut self, now: Time, io: &mut impl Io) -> bool {
        if now < self.resume_at {
            return false;
        }
        io.flush_wake_ups();
        let left = io.now();
        io.yield_now();
        self.note_absence(left, io.now());
        true
    }

    /// Asks for short time slices only beside a busy neighbour, since they would also preempt
    /// clients that share the CPU.
    #[inline]
    pub fn review_slices(&mut self, now: Time, io: &mut impl Io) {
        let has_busy_neighbour = now < self.resume_at && self.pause >= LONG_PAUSE;
        if std::mem::replace(&mut self.has_short_slices, has_busy_neighbour) != has_busy_neighbour {
            io.set_short_slices(has_busy_neighbour);
        }
    }

    fn note_absence(&mut self, left: Time, back: Time) {
        let absence = back.since(left);
        if absence >= USEFUL.end {
            self.pause = (2 * self.pause).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            self.resume_at = back + self.pause;
        } else if absence >= USEFUL.start {
            self.pause -= self.pause / FORGIVENESS;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of a minute that is lost to time slices of 3 ms, which one yield in `odds` meets.
    fn lost_share(odds: u32) -> f64 {
        let (mut backoff, mut now, mut lost) =
            (YieldBackoff::default(), Time::START, Duration::ZERO);
        for turn in 0.. {
            if now.secs() >= 60 {
                break;
            }
            let absence = Duration::from_micros(if turn % odds == 0 { 3000 } else { 100 });
            lost += if turn % odds == 0 { absence } else { Duration::ZERO };
            backoff.note_absence(now, now + absence);
            now = backoff.resume_at.max(now + absence);
        }
        lost.as_secs_f64() / 60.0
    }

    #[test]
    fn a_greedy_neighbour_soon_costs_next_to_nothing() {
        assert!(lost_share(1) < 0.001);
        assert!(lost_share(10) < 0.002);
    }

    #[test]
    fn a_rare_long_absence_is_forgiven() {
        let mut backoff = YieldBackoff::default();
        for _ in 0..100 {
            backoff.note_absence(Time::START, Time::from_micros(3000));
            (0..50).for_each(|_| backoff.note_absence(Time::START, Time::from_micros(100)));
        }
        assert!(backoff.pause <= SHORTEST_PAUSE);
    }
}
