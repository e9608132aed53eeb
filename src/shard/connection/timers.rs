//! When a frontend's periodic work is due. A timer runs only while there is a reason for it, so an
//! idle core never wakes.

use std::time::Duration;

use super::pace;
use super::state::{Connection, Phase};
use super::table::Connections;
use crate::op::Time;
use crate::shard::host::Network;
use crate::shard::ids::ConnId;

/// A spare buffer is freed after one to two of these without use. The page faults of a new one cost
/// more than the request that needs it, so it should outlast a client's short pauses.
const TRIM_INTERVAL: Duration = Duration::from_secs(1);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

pub struct Timers {
    /// For the check of slow clients.
    pub pace: Timer,
    pub trim: Timer,
    idle: Option<IdleTimeout>,
}

impl Timers {
    pub fn new(idle_timeout: Option<Duration>) -> Self {
        let idle = |timeout| IdleTimeout {
            timeout,
            timer: Timer::every(IDLE_CHECK_INTERVAL),
            watching_since: Time::START,
        };
        let (pace, trim) = (Timer::every(pace::CHECK_INTERVAL), Timer::every(TRIM_INTERVAL));
        Self { pace, trim, idle: idle_timeout.map(idle) }
    }

    pub fn next_due(&self, checks_pace: bool, may_trim: bool, has_clients: bool) -> Option<Time> {
        let idle = self.idle.as_ref().filter(|_| has_clients).map(|idle| idle.timer.due);
        let (pace, trim) =
            (checks_pace.then_some(self.pace.due), may_trim.then_some(self.trim.due));
        [pace, trim, idle].into_iter().flatten().min()
    }

    /// The connections that have been idle for too long, if a check is due.
    #[inline]
    pub fn idle_connections(
        &mut self,
        connections: &Connections,
        now: Time,
        network: &dyn Network,
    ) -> Vec<ConnId> {
        let Some(idle) = &mut self.idle else { return Vec::new() };
        if !idle.fires(now) {
            return Vec::new();
        }
        let is_idle = |conn| idle.is_idle(conn, now, network);
        connections.ids().filter(|&id| connections.get(id).is_some_and(is_idle)).collect()
    }
}

#[derive(Debug)]
pub struct Timer {
    interval: Duration,
    due: Time,
}

impl Timer {
    fn every(interval: Duration) -> Self {
        Self { interval, due: Time::START }
    }

    /// Whether it is due, in which case its next interval starts.
    #[inline]
    pub fn fires(&mut self, now: Time) -> bool {
        (self.due <= now).then(|| self.due = now + self.interval).is_some()
    }
}

/// `-o idle_timeout`.
#[derive(Debug)]
struct IdleTimeout {
    timeout: Duration,
    timer: Timer,
    /// When the core last resumed after a long pause. Idle time counts from here at the earliest.
    watching_since: Time,
}

impl IdleTimeout {
    #[inline]
    fn fires(&mut self, now: Time) -> bool {
        if now.since(self.timer.due) > IDLE_CHECK_INTERVAL {
            self.watching_since = now;
        }
        self.timer.fires(now)
    }

    /// A connection whose socket holds unread input is not idle.
    fn is_idle(&self, conn: &Connection, now: Time, network: &dyn Network) -> bool {
        matches!(conn.phase(), Phase::Reading { .. })
            && conn.may_be_dropped()
            && now.since(conn.last_active().max(self.watching_since)) > self.timeout
            && network.unread_bytes(conn.origin().socket).is_none_or(|unread| unread == 0)
    }
}
