//! What the main thread does whenever it waits: it reloads secrets, samples the contention for CPUs,
//! and notes a signal to stop.

use std::os::fd::BorrowedFd;
use std::time::Duration;

use super::access::Reloader;
use super::contention::Contention;
use super::supervisor::{self, Signals, Wakeup};

pub struct Duties {
    signals: Signals,
    reloader: Reloader,
    contention: Contention,
    must_stop: bool,
}

impl Duties {
    pub fn new(signals: Signals, reloader: Reloader, contention: Contention) -> Self {
        Self { signals, reloader, contention, must_stop: false }
    }

    /// Waits for one event, for at most `limit`. Returns whether the event is input on `watched`.
    pub fn wait(&mut self, limit: Option<Duration>, watched: Option<BorrowedFd>) -> bool {
        match self.signals.wait(limit.or(self.contention.next_sample_in()), watched) {
            Wakeup::Input => return true,
            Wakeup::Timeout if limit.is_none() => self.contention.sample(),
            Wakeup::Timeout => {}
            Wakeup::Reload => supervisor::reloading(|| self.reloader.reload()),
            Wakeup::Stop => self.must_stop = true,
        }
        false
    }

    /// Waits until `watched` has input, and returns false if the server must stop first.
    pub fn wait_for(&mut self, watched: Option<BorrowedFd>) -> bool {
        while !self.must_stop && !self.wait(None, watched) {}
        !self.must_stop
    }

    pub fn must_stop(&self) -> bool {
        self.must_stop
    }

    /// Ends the duties. A `refresh_certs` that comes later fails at once.
    pub fn into_signals(self) -> Signals {
        self.signals
    }
}
