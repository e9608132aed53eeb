//! One thread of the load: its connections, its schedule and its clock.
//!
//! The clock is read once a turn. A reply counts if it arrives inside the window, and its latency
//! runs from the time when its request was due, whether or not a connection was free then.

use std::collections::VecDeque;
use std::net::TcpStream;
use std::ops::Range;
use std::time::{Duration, Instant};

use hdrhistogram::Histogram;

use super::session::{Session, Tally, Traffic};
use super::workload::Workload;
use crate::Result;
use crate::ring::{Event, LinkId, Ring};

/// How long the last replies may take once the window has closed.
const DRAIN_TIME: Duration = Duration::from_secs(10);
const MAX_LATENCY_NANOS: u64 = 3_600_000_000_000;

/// When batches are due.
pub enum Schedule {
    /// As soon as a connection is free.
    FlatOut,
    Fixed {
        first: Instant,
        interval_secs: f64,
        taken: u64,
    },
}

impl Schedule {
    fn due(&self, now: Instant) -> Instant {
        match *self {
            Self::FlatOut => now,
            Self::Fixed { first, interval_secs, taken } => {
                first + Duration::from_nanos((interval_secs * 1e9 * taken as f64) as u64)
            }
        }
    }

    /// The time at which the oldest batch not yet sent fell due, if it has.
    pub fn take(&mut self, now: Instant) -> Option<Instant> {
        let due = Some(self.due(now)).filter(|&due| due <= now)?;
        if let Self::Fixed { taken, .. } = self {
            *taken += 1;
        }
        Some(due)
    }
}

pub struct Worker {
    ring: Ring,
    traffic: Traffic,
    /// By link: the session, and when its batch was due.
    sessions: Vec<(Session, Instant)>,
    idle: VecDeque<LinkId>,
    latency_nanos: Histogram<u64>,
}

impl Worker {
    pub fn new(workload: &Workload, sockets: Vec<TcpStream>) -> Result<Self> {
        let mut ring = Ring::new(sockets.len() as u32)?;
        let sessions = sockets.iter().map(|_| (Session::default(), Instant::now())).collect();
        let idle = sockets.into_iter().map(|socket| ring.add(socket)).collect::<Result<_>>()?;
        // Fresh keys in every run: a repeated sequence would overwrite items, not evict them.
        let traffic = Traffic::new(workload, fastrand::Rng::new());
        let latency_nanos = Histogram::new_with_max(MAX_LATENCY_NANOS, 3)?;
        Ok(Self { ring, traffic, sessions, idle, latency_nanos })
    }

    pub fn run(
        mut self,
        mut schedule: Schedule,
        window: Range<Instant>,
    ) -> Result<(Tally, Histogram<u64>)> {
        self.drive(&mut schedule, window.start)?;
        self.traffic.tally = Tally::default();
        self.latency_nanos.reset();
        self.drive(&mut schedule, window.end)?;
        let counted = (self.traffic.tally, self.latency_nanos.clone());
        self.drain(window.end + DRAIN_TIME)?;
        Ok(counted)
    }

    fn drive(&mut self, schedule: &mut Schedule, until: Instant) -> Result<()> {
        let mut now = Instant::now();
        while now < until {
            while let Some(&link) = self.idle.front()
                && let Some(due) = schedule.take(now)
            {
                self.idle.pop_front();
                let (session, since) = &mut self.sessions[link.index()];
                session.ask(&mut self.traffic, self.ring.output(link));
                *since = due;
            }
            let wake = if self.idle.is_empty() { until } else { schedule.due(now).min(until) };
            now = self.turn(wake - now)?;
        }
        Ok(())
    }

    /// Waits for what is still in flight, so that a reply which never comes is an error.
    fn drain(&mut self, until: Instant) -> Result<()> {
        while self.idle.len() < self.sessions.len() {
            if self.turn(DRAIN_TIME)? >= until {
                let waiting = self.sessions.len() - self.idle.len();
                return Err(
                    format!("{waiting} connections got no whole reply in {DRAIN_TIME:?}").into()
                );
            }
        }
        Ok(())
    }

    fn turn(&mut self, timeout: Duration) -> Result<Instant> {
        self.ring.wait(Some(timeout))?;
        let now = Instant::now();
        self.ring.reap(|event| {
            let Event::Received { link, bytes, .. } = event else {
                return Err("the server closed a connection".into());
            };
            let (session, since) = &mut self.sessions[link.index()];
            let before = self.traffic.tally.requests;
            session.receive(bytes, &mut self.traffic)?;
            let replies = self.traffic.tally.requests - before;
            if replies > 0 {
                self.latency_nanos.saturating_record_n((now - *since).as_nanos() as u64, replies);
                self.idle.extend(session.is_idle().then_some(link));
            }
            Ok(())
        })?;
        Ok(now)
    }
}
