//! The tier's figures under memcached's names.
//!
//! A log has no pages. The fields that count them count MiB here, so that the ratios which
//! dashboards form keep their meaning.

use std::fmt;

use super::counters::{Counter, FlashCounters};

const PAGE_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, Default)]
pub struct FlashReport {
    pub(super) counters: FlashCounters,
    pub(super) limit_bytes: u64,
    /// From the tail to the head, live or not.
    pub(super) occupied_bytes: u64,
    /// For each shard.
    pub(super) live_bytes: Vec<u64>,
    pub(super) items: u64,
    pub(super) in_flight: u64,
    pub(super) shards_off: u64,
}

impl FlashReport {
    pub fn merge(&mut self, other: &Self) {
        self.counters.merge(&other.counters);
        self.limit_bytes += other.limit_bytes;
        self.occupied_bytes += other.occupied_bytes;
        self.live_bytes.extend(&other.live_bytes);
        self.items += other.items;
        self.in_flight += other.in_flight;
        self.shards_off += other.shards_off;
    }

    /// The tier's rows of `stats`.
    pub fn general(&self, row: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        let of = |counter| self.counters.of(counter);
        let live_bytes = self.live_bytes.iter().sum();
        let pages_used = self.occupied_bytes / PAGE_BYTES;
        let page_allocs = of(Counter::BytesAllocated) / PAGE_BYTES;
        let page_evictions = of(Counter::BytesEvicted) / PAGE_BYTES;
        let reclaimed_bytes = of(Counter::BytesFreed) - of(Counter::BytesEvicted);
        let rows = [
            ("get_extstore", of(Counter::Fetch)),
            ("get_aborted_extstore", of(Counter::Abandoned)),
            ("get_oom_extstore", of(Counter::NoMemory)),
            ("recache_from_extstore", of(Counter::Recached)),
            ("miss_from_extstore", of(Counter::Miss)),
            ("badcrc_from_extstore", of(Counter::BadChecksum)),
            ("extstore_compact_lost", of(Counter::RescueFailed)),
            ("extstore_compact_rescues", of(Counter::Rescued)),
            ("extstore_compact_resc_cold", 0),
            ("extstore_compact_resc_old", 0),
            ("extstore_compact_skipped", of(Counter::NotRescued)),
            ("extstore_page_allocs", page_allocs),
            ("extstore_page_evictions", page_evictions),
            ("extstore_page_reclaims", reclaimed_bytes / PAGE_BYTES),
            ("extstore_pages_free", self.limit_bytes / PAGE_BYTES - pages_used),
            ("extstore_pages_used", pages_used),
            ("extstore_objects_evicted", of(Counter::ItemEvicted)),
            ("extstore_objects_read", of(Counter::ItemRead)),
            ("extstore_objects_written", of(Counter::ItemWritten)),
            ("extstore_objects_used", self.items),
            ("extstore_bytes_evicted", of(Counter::BytesEvicted)),
            ("extstore_bytes_written", of(Counter::BytesWritten)),
            ("extstore_bytes_read", of(Counter::BytesRead)),
            ("extstore_bytes_used", live_bytes),
            ("extstore_bytes_fragmented", self.occupied_bytes.saturating_sub(live_bytes)),
            ("extstore_limit_maxbytes", self.limit_bytes),
            ("extstore_io_queue", self.in_flight),
        ];
        rows.into_iter().for_each(|(name, value)| row(format_args!("{name}"), value));
    }

    /// The tier's rows of `stats utsuwa`.
    pub fn own(&self, row: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        let of = |counter| self.counters.of(counter);
        let rows = [
            ("extstore_io_errors", of(Counter::IoError)),
            ("extstore_io_timeouts", of(Counter::Timeout)),
            ("extstore_skipped_busy", of(Counter::SkippedBusy)),
            ("extstore_skipped_write_rate", of(Counter::SkippedThrottled)),
            ("extstore_shards_off", self.shards_off),
        ];
        rows.into_iter().for_each(|(name, value)| row(format_args!("{name}"), value));
    }

    /// `stats extstore`, where memcached lists its pages. Each shard's log stands for one.
    pub fn logs(&self, row: &mut dyn FnMut(fmt::Arguments<'_>, u64)) {
        for (shard, &bytes) in self.live_bytes.iter().enumerate() {
            let rows = [("version", 1), ("bytes", bytes), ("bucket", 0), ("free_bucket", 0)];
            rows.into_iter().for_each(|(name, value)| row(format_args!("{shard}:{name}"), value));
        }
    }
}
