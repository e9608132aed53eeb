//! Keeps a plain copy from making TO evict, by what its `stats` say.

use std::time::{Duration, Instant};

use super::remote::Remote;
use crate::client::{Error, Stats};

const CURE: &str = "raise its -m, choose fewer keys with --prefix, or pass --evict";

/// TO's clients write too, so a measurement is trusted only this long.
const MEASUREMENT_LIFE: Duration = Duration::from_millis(100);

const MEMCACHED_PAGE_BYTES: u64 = 1 << 20;

pub struct FreeMemory {
    to: Remote,
    first_evictions: u64,
    /// What may be claimed before the next measurement.
    free_bytes: u64,
    measured_at: Instant,
    /// Claims that TO may not have stored yet.
    claimed_bytes: u64,
}

impl FreeMemory {
    pub fn new(to: Remote, stats: &Stats) -> Self {
        let (first_evictions, measured_at) = (stats.count("evictions"), Instant::now());
        Self { to, first_evictions, free_bytes: 0, measured_at, claimed_bytes: 0 }
    }

    /// What a key and a value of this length may take, with their header and in their size class.
    pub fn cost_bytes(len: usize) -> u64 {
        (len as u64 + 64) * 5 / 4
    }

    pub fn claim(&mut self, bytes: u64) -> Result<(), Error> {
        if bytes > self.free_bytes || self.measured_at.elapsed() > MEASUREMENT_LIFE {
            self.free_bytes = self.measure()?.saturating_sub(self.claimed_bytes);
            self.measured_at = Instant::now();
        }
        let full = || self.to.error(format_args!("is full, and would evict its own items: {CURE}"));
        self.free_bytes = self.free_bytes.checked_sub(bytes).ok_or_else(full)?;
        self.claimed_bytes += bytes;
        Ok(())
    }

    /// Notes that TO has answered the writes for `bytes` of what was claimed.
    pub fn release(&mut self, bytes: u64) {
        self.claimed_bytes -= bytes;
    }

    fn measure(&mut self) -> Result<u64, Error> {
        let (stats, slabs) = (self.to.stats()?, self.to.ask("stats slabs")?);
        if stats.count("evictions") > self.first_evictions {
            return Err(self.to.error(format_args!("has begun to evict: {CURE}")));
        }
        // With flash, full memory loses no item, so only evictions show that TO is full.
        if stats.count("extstore_limit_maxbytes") > 0 {
            return Ok(u64::MAX);
        }
        let (limit, taken) = (stats.count("limit_maxbytes"), slabs.count("total_malloced"));
        // Pages go to a shard or a class whole, so the last of the memory is not for every item.
        let unusable = if stats.get("utsuwa_version").is_some() {
            // utsuwa closes the gaps between items before it evicts.
            let tables = stats.sum(&["hash_bytes", "eviction_history_bytes"]);
            taken.min(stats.count("bytes") * 5 / 4 + tables + limit / 8) + limit / 32
        } else {
            let spare = stats.count("slab_global_page_pool") * MEMCACHED_PAGE_BYTES;
            taken.saturating_sub(spare) + limit / 16
        };
        Ok(limit.saturating_sub(unusable))
    }
}
