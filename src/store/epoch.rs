//! The store's present, and how it tells in O(1) that an item was flushed.
//!
//! Each item carries the stamp of its last use. Stamps rise by one every second and by one at
//! every flush, so an item is flushed exactly if it looks older than the last flush is. For any
//! other item the difference is its true idle time.

use bytemuck::{Pod, Zeroable};

use super::item::Header;
use crate::op::{Deadline, Time};

/// Wraps around, which is harmless: the sweep removes a flushed item long before it could.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct Stamp(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Expired,
    Flushed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Epoch {
    now: Time,
    stamp: Stamp,
    secs_since_flush: u32,
    pending_flush: Option<Time>,
    /// Until then only `now` changes.
    steady_until: Time,
}

impl Epoch {
    /// Returns whether a pending flush took effect.
    #[inline(always)]
    pub fn advance(&mut self, now: Time) -> bool {
        let before = std::mem::replace(&mut self.now, now);
        now >= self.steady_until && self.turn(before)
    }

    #[cold]
    fn turn(&mut self, before: Time) -> bool {
        let secs = self.now.secs().saturating_sub(before.secs()) as u32;
        let flushes = self.pending_flush.take_if(|at| *at <= self.now).is_some();
        self.stamp.0 = self.stamp.0.wrapping_add(secs).wrapping_add(flushes.into());
        self.secs_since_flush = if flushes { 0 } else { self.secs_since_flush + secs };
        let next_second = Time::from_micros((self.now.secs() + 1) * 1_000_000);
        self.steady_until = self.pending_flush.map_or(next_second, |at| at.min(next_second));
        flushes
    }

    /// Takes effect in the first [`Self::advance`] that reaches `at`.
    pub fn plan_flush(&mut self, at: Time) {
        self.pending_flush = Some(at);
        self.steady_until = self.steady_until.min(at);
    }

    pub fn pending_flush(&self) -> Option<Time> {
        self.pending_flush
    }

    /// This epoch as it will be at `now`.
    pub fn at(mut self, now: Time) -> Self {
        self.advance(now);
        self
    }

    #[inline(always)]
    pub fn now(&self) -> Time {
        self.now
    }

    #[inline(always)]
    pub fn stamp(&self) -> Stamp {
        self.stamp
    }

    #[inline(always)]
    pub fn idle_secs(&self, header: &Header) -> u32 {
        self.stamp.0.wrapping_sub(header.stamp.0)
    }

    #[inline(always)]
    pub fn death(&self, header: &Header) -> Option<Death> {
        if self.idle_secs(header) > self.secs_since_flush {
            Some(Death::Flushed)
        } else {
            self.has_passed(header.deadline()).then_some(Death::Expired)
        }
    }

    #[inline(always)]
    pub fn has_passed(&self, deadline: Deadline) -> bool {
        deadline.has_passed(self.now) && deadline != Deadline::NEVER
    }
}
