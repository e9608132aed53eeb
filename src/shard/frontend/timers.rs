//! When a frontend's periodic work is due. A timer runs only while there is a reason for it, so an
//! idle core never wakes.

use std::time::Duration;

use super::connection::{Connection, Phase};
use crate::op::Time;
use crate::shard::host::Network;

const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug)]
pub struct Timer {
    interval: Duration,
    due: Time,
}

impl Timer {
    pub fn every(interval: Duration) -> Self {
        Self { interval, due: Time::START }
    }

    #[inline]
    pub fn due_if(&self, is_wanted: bool) -> Option<Time> {
        is_wanted.then_some(self.due)
    }

    /// Whether it is due, in which case its next interval starts.
    #[inline]
    pub fn fires(&mut self, now: Time) -> bool {
        (self.due <= now).then(|| self.due = now + self.interval).is_some()
    }
}

/// `-o idle_timeout`.
#[derive(Debug)]
pub struct IdleTimeout {
    timeout: Duration,
    timer: Timer,
    /// The end of the latest time in which the core did not run, and so could not see activity.
    watching_since: Time,
}

impl IdleTimeout {
    pub fn new(timeout: Duration) -> Self {
        Self { timeout, timer: Timer::every(IDLE_CHECK_INTERVAL), watching_since: Time::START }
    }

    pub fn due_if(&self, has_clients: bool) -> Option<Time> {
        self.timer.due_if(has_clients)
    }

    #[inline]
    pub fn fires(&mut self, now: Time) -> bool {
        if now.since(self.timer.due) > IDLE_CHECK_INTERVAL {
            self.watching_since = now;
        }
        self.timer.fires(now)
    }

    /// Input that has not been read is not idleness.
    pub fn is_idle(&self, conn: &Connection, now: Time, network: &dyn Network) -> bool {
        matches!(conn.phase(), Phase::Reading { .. })
            && !conn.origin().internal
            && now.since(conn.last_active().max(self.watching_since)) > self.timeout
            && network.unread_bytes(conn.origin().socket).is_none_or(|unread| unread == 0)
    }
}
