//! The clocks that outlive a process.

use std::fs;
use std::time::{Duration, Instant, SystemTime};

use nix::time::{ClockId, clock_gettime};

use crate::snapshot::Moment;

/// Reads the boot clock and the wall clock, together with the process's monotonic clock.
pub fn now() -> (Moment, Instant) {
    let boot_id = boot_id().unwrap_or(0);
    let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let since_boot = clock_gettime(ClockId::CLOCK_BOOTTIME).map_or(unix, Duration::from);
    let [boot_micros, unix_micros] = [since_boot, unix].map(|span| span.as_micros() as u64);
    (Moment { boot_id, boot_micros, unix_micros }, Instant::now())
}

fn boot_id() -> Option<u128> {
    let text = fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u128::from_str_radix(&text.trim().replace('-', ""), 16).ok()
}
