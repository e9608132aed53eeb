//! How fast a client moves bytes, as far as the slow-client checks have seen.
//!
//! Time is counted in checks, so no client looks slow because the server itself was paused.

use std::time::Duration;

pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The bytes that a client must move between two checks. That is 40 KiB a second, well below the 64
/// KiB that the docs call safe.
const BYTES_PER_CHECK: u32 = 4 << 10;

/// A client is stalled once it is three seconds behind that rate.
const STALLED_CHECKS: u8 = 30;

/// A client is silent after five seconds in which it has moved nothing.
const SILENT_CHECKS: u8 = 50;

#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    /// The bytes read and written. The count wraps, and only differences are used.
    moved_bytes: u32,
    /// `moved_bytes` at the last check, less what the socket still held. `None` before the first
    /// check of this wait.
    position: Option<u32>,
    /// The remainder, below `BYTES_PER_CHECK`, that counts towards the next check.
    change_bytes: u32,
    behind_checks: u8,
    silent_checks: u8,
}

impl Pace {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.moved_bytes = self.moved_bytes.wrapping_add(bytes as u32);
    }

    #[inline]
    pub fn restart(&mut self) {
        self.position = None;
    }

    /// Notes a check, at which `queued_bytes` of what was sent had not reached the client.
    pub fn check(&mut self, queued_bytes: usize) {
        let position = self.moved_bytes.wrapping_sub(queued_bytes as u32);
        let Some(before) = self.position else {
            return *self = Self {
                position: Some(position),
                moved_bytes: self.moved_bytes,
                ..Self::default()
            };
        };
        // The socket may hold bytes whose send has not been reported, which looks like a step back.
        let moved = position.wrapping_sub(before).cast_signed().max(0).cast_unsigned();
        self.position = Some(before.wrapping_add(moved));
        let paid = (self.change_bytes + moved) / BYTES_PER_CHECK;
        self.change_bytes = (self.change_bytes + moved) % BYTES_PER_CHECK;
        let behind = (u32::from(self.behind_checks) + 1).saturating_sub(paid);
        self.behind_checks = behind.min(STALLED_CHECKS.into()) as u8;
        self.silent_checks = if moved > 0 { 0 } else { self.silent_checks.saturating_add(1) };
    }

    pub fn is_stalled(&self) -> bool {
        self.position.is_some() && self.behind_checks >= STALLED_CHECKS
    }

    pub fn is_silent(&self) -> bool {
        self.position.is_some() && self.silent_checks >= SILENT_CHECKS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first check in a minute at which a client that moves so much before each is stalled.
    fn stalls_at(bytes_before: impl Fn(u32) -> usize) -> Option<u32> {
        let mut pace = Pace { moved_bytes: u32::MAX - 100_000, ..Pace::default() };
        (0..600).find(|&check| {
            pace.add(bytes_before(check));
            pace.check(0);
            pace.is_stalled()
        })
    }

    #[test]
    fn a_client_that_moves_64_kib_a_second_or_pauses_for_two_is_never_stalled() {
        assert_eq!(stalls_at(|_| 6554), None);
        assert_eq!(stalls_at(|check| if check % 21 == 0 { 128 << 10 } else { 0 }), None);
    }

    #[test]
    fn neither_a_head_start_nor_a_trickle_buys_much_time() {
        assert_eq!(stalls_at(|check| if check < 2 { 10 << 20 } else { 0 }), Some(31));
        assert_eq!(stalls_at(|_| 100), Some(30));
    }
}
