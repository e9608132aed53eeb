//! The store's present, and how an item's header tells in O(1) that it was flushed or has expired.
//!
//! Each item carries the stamp of its last use. Stamps rise by one every second and by one at
//! every flush, so an item is flushed exactly if it looks older than the last flush is. For any
//! other item the difference is its true idle time. A stamp takes the upper 31 bits of its field.
//!
//! A deadline takes 32 bits. Most of their values count coarse ticks since start-up. The others
//! count fine ticks and wrap around every 7.4 hours: they mean the first such moment after the
//! item's last use. So a header means the same however long nobody looks at it.

use crate::op::{Deadline, Time};
use crate::store::arena::item::Header;

/// An expiry of at least this is in fine ticks.
const FINE: u32 = 15 << 28;
const NO_EXPIRY: u32 = FINE - 1;
const FINE_TICKS_PER_SEC: u64 = 1_000_000 / Deadline::FINE_TICK_MICROS;

/// The longest that an item can have been idle when it is given a deadline in fine ticks.
const MOST_IDLE_SECS: u32 = (!FINE as u64 / FINE_TICKS_PER_SEC - Deadline::NEAR_SECS - 2) as u32;

const _: () =
    assert!(Deadline::FARTHEST.time().micros() / Deadline::COARSE_TICK_MICROS < NO_EXPIRY as u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Death {
    Expired,
    Flushed,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Epoch {
    now: Time,
    /// The whole seconds of `now`.
    secs: u64,
    /// Wraps around, which is harmless: the sweep removes a flushed item long before it could.
    /// It is even, as it stands in a header.
    stamp: u32,
    secs_since_flush: u32,
    pending_flush: Option<Time>,
    /// The next whole second or pending flush. Until then, [`Self::advance`] changes only `now`.
    steady_until: Time,
}

impl Epoch {
    /// Returns whether a pending flush took effect. Time never runs backwards here.
    #[inline(always)]
    pub fn advance(&mut self, now: Time) -> bool {
        self.now = now.max(self.now);
        self.now >= self.steady_until && self.turn()
    }

    #[cold]
    fn turn(&mut self) -> bool {
        let secs = (self.now.secs() - self.secs) as u32;
        self.secs = self.now.secs();
        let flushes = self.pending_flush.take_if(|at| *at <= self.now).is_some();
        self.stamp = self.stamp.wrapping_add((secs + u32::from(flushes)) << 1);
        self.secs_since_flush = if flushes { 0 } else { self.secs_since_flush + secs };
        let next_second = Time::from_micros((self.secs + 1) * 1_000_000);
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

    /// The stamp for a header whose marks are yet to be set.
    #[inline(always)]
    pub fn stamp(&self) -> u32 {
        self.stamp
    }

    #[inline(always)]
    pub fn idle_secs(&self, header: &Header) -> u32 {
        (self.stamp | 1).wrapping_sub(header.stamp) >> 1
    }

    /// Stamps an item as last used this long ago, and keeps the mark in the stamp's lowest bit.
    #[inline(always)]
    pub fn set_idle_secs(&self, header: &mut Header, idle_secs: u32) {
        header.stamp = self.stamp.wrapping_sub(idle_secs << 1) | header.stamp & 1;
    }

    /// Stamps an item that was last used before the store began. No flush may have happened yet.
    #[inline]
    pub fn backdate(&mut self, header: &mut Header, idle_secs: u32) {
        let idle_secs = idle_secs.min(u32::MAX / 8);
        self.set_idle_secs(header, idle_secs);
        self.secs_since_flush = self.secs_since_flush.max(idle_secs);
    }

    #[inline(always)]
    pub fn death(&self, header: &Header) -> Option<Death> {
        if self.idle_secs(header) > self.secs_since_flush {
            Some(Death::Flushed)
        } else {
            let has_expired =
                self.expires(header) && self.expiry_micros(header) <= self.now.micros();
            has_expired.then_some(Death::Expired)
        }
    }

    #[inline(always)]
    pub fn is_alive(&self, header: &Header) -> bool {
        self.death(header).is_none()
    }

    /// Whether the item has a deadline.
    #[inline(always)]
    pub fn expires(&self, header: &Header) -> bool {
        header.expiry != NO_EXPIRY
    }

    #[inline(always)]
    pub fn has_passed(&self, deadline: Deadline) -> bool {
        deadline.has_passed(self.now)
    }

    /// Has no meaning for an item that was flushed.
    #[inline(always)]
    pub fn deadline(&self, header: &Header) -> Deadline {
        match self.expires(header) {
            true => Deadline::at(Time::from_micros(self.expiry_micros(header))),
            false => Deadline::NEVER,
        }
    }

    #[inline(always)]
    fn expiry_micros(&self, header: &Header) -> u64 {
        if header.expiry < FINE {
            return u64::from(header.expiry) * Deadline::COARSE_TICK_MICROS;
        }
        let used = self.secs.saturating_sub(self.idle_secs(header).into()) * FINE_TICKS_PER_SEC;
        let later = header.expiry.wrapping_sub(used as u32) & !FINE;
        (used + u64::from(later)) * Deadline::FINE_TICK_MICROS
    }

    /// The header's stamp must be set already. It is brought forward if it is too old for a near
    /// deadline, which only a touch that does not count as a use can meet.
    #[inline(always)]
    pub fn set_deadline(&self, header: &mut Header, deadline: Deadline) {
        let micros = deadline.time().micros();
        header.expiry = if deadline == Deadline::NEVER {
            NO_EXPIRY
        } else if self.has_passed(deadline) {
            0
        } else if deadline.is_near(self.now) {
            self.set_idle_secs(header, self.idle_secs(header).min(MOST_IDLE_SECS));
            FINE | micros.div_ceil(Deadline::FINE_TICK_MICROS) as u32
        } else {
            micros.div_ceil(Deadline::COARSE_TICK_MICROS) as u32
        };
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use bytemuck::Zeroable;

    use super::*;
    use crate::op::Ttl;

    #[test]
    fn a_ttl_ends_on_time_and_stays_ended_at_any_uptime_and_after_any_pause() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut span = |most_bits| {
            let bits = rng.u32(..=most_bits);
            Duration::from_micros(rng.u64(..1 << bits))
        };
        for secs in [1, 59, 3599, 3600, 3601, 30 * 86_400].repeat(2000) {
            let used = Epoch::default().at(Time::START + span(47));
            let mut header = Header::zeroed();
            header.stamp = used.stamp();
            let epoch = used.at(used.now() + span(40));
            let asked = Ttl::Secs(secs).deadline(epoch.now());
            epoch.set_deadline(&mut header, asked);
            assert_eq!(epoch.deadline(&header).secs_left(epoch.now()), Some(secs.into()));

            let last = epoch.at(Time::from_micros(asked.time().micros() - 1));
            let slack = Duration::from_micros(if secs <= 3600 { 99 } else { 124_999 });
            assert_eq!(last.death(&header), None);
            for late in [slack, slack + span(46)] {
                assert_eq!(epoch.at(asked.time() + late).death(&header), Some(Death::Expired));
            }
            header.stamp = last.stamp();
            assert_eq!(last.death(&header), None);
            assert_eq!(last.at(asked.time() + slack).death(&header), Some(Death::Expired));
        }
    }
}
