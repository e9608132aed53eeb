//! Sockets that are to be looked at again, all together, at the end of an interval.

use std::time::Duration;

use crate::op::Time;
use crate::shard::ConnId;

pub struct Revisits {
    interval: Duration,
    due: Time,
    ids: Vec<ConnId>,
    /// By id, whether it is in `ids`.
    is_listed: Vec<bool>,
}

impl Revisits {
    pub fn every(interval: Duration) -> Self {
        Self { interval, due: Time::START, ids: Vec::new(), is_listed: Vec::new() }
    }

    /// Makes space for a new connection's id.
    pub fn admit(&mut self, id: ConnId) {
        self.is_listed.resize(self.is_listed.len().max(id.index() + 1), false);
    }

    #[inline]
    pub fn add(&mut self, id: ConnId) {
        if !std::mem::replace(&mut self.is_listed[id.index()], true) {
            self.ids.push(id);
        }
    }

    pub fn next_deadline(&self) -> Option<Time> {
        (!self.ids.is_empty()).then_some(self.due)
    }

    /// Empties the list into `visit`, if the interval has ended. An id may have been reused since.
    #[inline]
    pub fn run(&mut self, now: Time, mut visit: impl FnMut(ConnId)) {
        if now >= self.due {
            self.due = now + self.interval;
            for id in self.ids.drain(..) {
                self.is_listed[id.index()] = false;
                visit(id);
            }
        }
    }
}
