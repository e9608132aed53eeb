//! Time as the cache sees it: monotonic, counted from start-up, and always passed in.

use std::ops::Add;
use std::time::Duration;

const MICROS_PER_SEC: u64 = 1_000_000;

/// An exptime above 30 days is a Unix time.
const LONGEST_RELATIVE_SECS: i64 = 30 * 24 * 60 * 60;

/// A moment on the monotonic clock that all shards share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// When the process started.
    pub const START: Self = Self(0);

    pub const fn from_micros(micros: u64) -> Self {
        Self(micros)
    }

    pub const fn micros(self) -> u64 {
        self.0
    }

    pub const fn secs(self) -> u64 {
        self.0 / MICROS_PER_SEC
    }

    /// How long ago `earlier` was, or zero if it lies ahead.
    pub const fn since(self, earlier: Self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_micros()).unwrap_or(u64::MAX)))
    }
}

/// The monotonic clock and the wall clock, read together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Clock {
    pub now: Time,
    pub unix_micros: u64,
}

impl Clock {
    pub const fn unix_secs(self) -> u64 {
        self.unix_micros / MICROS_PER_SEC
    }
}

/// The first moment at which an item is gone.
///
/// The store rounds it up, so that nothing expires early: to a fine tick while it
/// [is near](Self::is_near), and otherwise to a coarse one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Deadline(Time);

impl Deadline {
    pub const PAST: Self = Self(Time::START);
    /// Nearly 16 years past start-up.
    pub const FARTHEST: Self = Self(Time(((15 << 28) - 2) * Self::COARSE_TICK_MICROS));
    pub const NEVER: Self = Self(Time(u64::MAX));

    pub const FINE_TICK_MICROS: u64 = 100;
    pub const COARSE_TICK_MICROS: u64 = 125_000;
    pub const NEAR_SECS: u64 = 60 * 60;

    #[inline]
    pub fn at(time: Time) -> Self {
        Self(time).min(Self::FARTHEST)
    }

    pub const fn time(self) -> Time {
        self.0
    }

    pub const fn has_passed(self, now: Time) -> bool {
        self.0.0 <= now.0
    }

    /// Whether it is at most an hour ahead, but for rounding.
    pub const fn is_near(self, now: Time) -> bool {
        self.0.0 < now.0 + Self::NEAR_SECS * MICROS_PER_SEC + Self::FINE_TICK_MICROS
    }

    /// The TTL to report, or `None` for [`Self::NEVER`]. The tick that rounding may have added is
    /// taken off again, so the answer never exceeds the TTL that was set.
    pub fn secs_left(self, now: Time) -> Option<u64> {
        let tick =
            if self.is_near(now) { Self::FINE_TICK_MICROS } else { Self::COARSE_TICK_MICROS };
        let micros = self.0.0.saturating_sub(now.0 + tick - 1);
        (self != Self::NEVER).then_some(micros.div_ceil(MICROS_PER_SEC))
    }
}

/// A lifetime that a client asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ttl {
    /// Counted from the moment the operation runs.
    Secs(u32),
    Until(Deadline),
}

impl Ttl {
    pub const FOREVER: Self = Self::Until(Deadline::NEVER);
    pub const EXPIRED: Self = Self::Until(Deadline::PAST);

    /// Reads memcached's exptime: 0 is forever, a negative one has passed, one up to 30 days is
    /// relative and anything larger is a Unix time.
    pub fn from_exptime(exptime: i64, clock: Clock) -> Self {
        match exptime {
            0 => Self::FOREVER,
            ..0 => Self::EXPIRED,
            1..=LONGEST_RELATIVE_SECS => Self::Secs(exptime as u32),
            _ => match (exptime as u64)
                .saturating_mul(MICROS_PER_SEC)
                .saturating_sub(clock.unix_micros)
            {
                0 => Self::EXPIRED,
                ahead => Self::Until(Deadline::at(clock.now + Duration::from_micros(ahead))),
            },
        }
    }

    pub fn deadline(self, now: Time) -> Deadline {
        match self {
            Self::Secs(secs) => Deadline::at(Time(now.0 + u64::from(secs) * MICROS_PER_SEC)),
            Self::Until(deadline) => deadline,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLOCK: Clock = Clock { now: Time(7_300_000), unix_micros: 1_800_000_000_400_000 };

    #[test]
    fn thirty_days_is_relative_and_a_second_more_is_a_date_in_1970() {
        assert_eq!(Ttl::from_exptime(2_592_000, CLOCK), Ttl::Secs(2_592_000));
        assert_eq!(Ttl::from_exptime(2_592_001, CLOCK), Ttl::EXPIRED);
        assert_eq!(Ttl::from_exptime(-1, CLOCK), Ttl::EXPIRED);
    }

    #[test]
    fn a_unix_time_becomes_a_monotonic_deadline() {
        let deadline = Ttl::from_exptime(1_800_000_010, CLOCK).deadline(CLOCK.now);
        assert_eq!(deadline.time(), Time(16_900_000));
    }

    #[test]
    fn a_far_date_stays_far() {
        let deadline = Ttl::from_exptime(i64::MAX, CLOCK).deadline(CLOCK.now);
        assert!(deadline.secs_left(CLOCK.now) > Some(15 * 365 * 24 * 60 * 60));
    }
}
