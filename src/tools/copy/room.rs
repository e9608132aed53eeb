//! Keeps a plain copy from making the target evict, by what its `stats` say.

use std::time::{Duration, Instant};

use super::server::Server;
use crate::client::{Error, Stats};

const CURE: &str = "raise its -m, choose fewer keys with --prefix, or pass --evict";

/// The target's clients write too, so a measurement is trusted only this long.
const MEASUREMENT_LIFE: Duration = Duration::from_millis(100);

const MEMCACHED_PAGE_BYTES: u64 = 1 << 20;

pub struct Room {
    target: Server,
    first_evictions: u64,
    /// What may be claimed before the next measurement.
    free_bytes: u64,
    measured_at: Instant,
    /// Claims that the target may not have stored yet.
    claimed_bytes: u64,
}

impl Room {
    pub fn new(target: Server, stats: &Stats) -> Result<Self, Error> {
        let first_evictions = target.number(stats, "evictions")?;
        let measured_at = Instant::now();
        Ok(Self { target, first_evictions, free_bytes: 0, measured_at, claimed_bytes: 0 })
    }

    /// What an item may take at the target, with its header and in its size class.
    pub fn cost_bytes(key: &[u8], value: &[u8]) -> u64 {
        (key.len() + value.len() + 64) as u64 * 5 / 4
    }

    pub fn claim(&mut self, bytes: u64) -> Result<(), Error> {
        if bytes > self.free_bytes || self.measured_at.elapsed() > MEASUREMENT_LIFE {
            self.free_bytes = self.measure()?.saturating_sub(self.claimed_bytes);
            self.measured_at = Instant::now();
        }
        self.free_bytes = self.free_bytes.checked_sub(bytes).ok_or_else(|| {
            self.target.error(format_args!("is full, and would evict its own items: {CURE}"))
        })?;
        self.claimed_bytes += bytes;
        Ok(())
    }

    /// Notes that the target has answered for so much of what was claimed.
    pub fn release(&mut self, bytes: u64) {
        self.claimed_bytes -= bytes;
    }

    fn measure(&mut self) -> Result<u64, Error> {
        let (stats, slabs) = (self.target.ask("stats")?, self.target.ask("stats slabs")?);
        let figure = |name| stats.number(name).unwrap_or(0.0) as u64;
        if figure("evictions") > self.first_evictions {
            return Err(self.target.error(format_args!("has begun to evict: {CURE}")));
        }
        // Full memory only sends values to flash, so evictions are the one sign.
        if figure("extstore_limit_maxbytes") > 0 {
            return Ok(u64::MAX);
        }
        let limit_bytes = self.target.number(&stats, "limit_maxbytes")?;
        let taken_bytes = self.target.number(&slabs, "total_malloced")?;
        // Pages go to a shard or a class whole, so the last of the memory is not for every item.
        let unusable_bytes = if stats.get("utsuwa_version").is_some() {
            // utsuwa closes the gaps between items before it evicts.
            let tables_bytes = figure("hash_bytes") + figure("eviction_history_bytes");
            taken_bytes.min(figure("bytes") * 5 / 4 + tables_bytes + limit_bytes / 8)
                + limit_bytes / 32
        } else {
            taken_bytes.saturating_sub(figure("slab_global_page_pool") * MEMCACHED_PAGE_BYTES)
                + limit_bytes / 16
        };
        Ok(limit_bytes.saturating_sub(unusable_bytes))
    }
}
