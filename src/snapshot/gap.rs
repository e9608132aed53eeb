//! The time between the writing of a record and its reading.

use std::time::Duration;

use super::header::FileHeader;
use crate::op::Time;

#[derive(Clone, Copy, Debug)]
pub struct Gap {
    pub down: Duration,
    /// When the gap ended, on the new server's clock.
    pub now: Time,
}

impl Gap {
    /// Starts the new clock within its first second, in step with the old one. Deadlines then
    /// round to the same ticks as before, so that no number of restarts lengthens a TTL.
    pub fn after(header: &FileHeader, down: Duration) -> Self {
        Self { down, now: Time::from_micros((header.now + down).micros() % 1_000_000) }
    }

    /// When a span of time ends, of which `left` remained at the save. The result is never before
    /// `now`.
    pub fn end_of(self, left: Duration) -> Time {
        self.now + left.saturating_sub(self.down)
    }
}
