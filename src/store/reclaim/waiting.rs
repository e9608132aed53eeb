//! The writes that were postponed for lack of memory, oldest first.
//!
//! Pages that are freed for one write cannot be taken by later ones, so each retry gets further
//! than the last.

use std::time::Duration;

use crate::op::{KeyHash, Time};

/// A postponed write that is not tried again for this long loses its place.
const PATIENCE: Duration = Duration::from_secs(1);

/// What a write is known by from one try to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WriteId {
    pub hash: KeyHash,
    pub footprint_bytes: usize,
}

#[derive(Clone, Copy, Debug)]
struct WaitingWrite {
    write: WriteId,
    pages: usize,
    first_try: Time,
    last_try: Time,
}

impl WaitingWrite {
    fn is_patient(&self, now: Time) -> bool {
        now.since(self.last_try) < PATIENCE
    }
}

#[derive(Debug, Default)]
pub struct WaitingWrites {
    waiters: Vec<WaitingWrite>,
}

impl WaitingWrites {
    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// The pages that the writes before this one wait for.
    pub fn pages_ahead(&mut self, write: WriteId, now: Time) -> usize {
        self.waiters.retain(|waiter| waiter.is_patient(now));
        let ahead = self.waiters.iter().take_while(|waiter| waiter.write != write);
        ahead.map(|waiter| waiter.pages).sum()
    }

    /// The pages that all the writes wait for, and the largest of their items.
    pub fn demand(&self, now: Time) -> (usize, usize) {
        let waiters = self.waiters.iter().filter(|waiter| waiter.is_patient(now));
        waiters
            .fold((0, 0), |(pages, most), w| (pages + w.pages, w.write.footprint_bytes.max(most)))
    }

    /// Keeps the write's place, or gives it the last.
    pub fn wait(&mut self, write: WriteId, pages: usize, now: Time) {
        match self.waiters.iter_mut().find(|waiter| waiter.write == write) {
            Some(waiter) => (waiter.pages, waiter.last_try) = (pages, now),
            None => self.waiters.push(WaitingWrite { write, pages, first_try: now, last_try: now }),
        }
    }

    pub fn waited(&self, write: WriteId, now: Time) -> Duration {
        let waiter = self.waiters.iter().find(|waiter| waiter.write == write);
        waiter.map_or(Duration::ZERO, |waiter| now.since(waiter.first_try))
    }

    pub fn leave(&mut self, write: WriteId) {
        self.waiters.retain(|waiter| waiter.write != write);
    }
}
