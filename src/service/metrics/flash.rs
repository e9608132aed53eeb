//! The metrics of the flash tier. A server without one lacks their fields, and so shows none.

use super::catalogue::{Metric, counter, gauge};

/// From `stats`.
pub const FLASH: &[Metric] = &[
    (
        counter(
            "memcached_extstore_compact_lost_total",
            "Live items that could not be read for a rescue.",
        ),
        "extstore_compact_lost",
    ),
    (
        counter(
            "memcached_extstore_compact_rescued_total",
            "Live items moved from the log's tail to its head.",
        ),
        "extstore_compact_rescues",
    ),
    (
        counter(
            "memcached_extstore_compact_skipped_total",
            "Live items dropped at the log's tail.",
        ),
        "extstore_compact_skipped",
    ),
    (
        counter("memcached_extstore_pages_allocated_total", "MiB that the log has taken."),
        "extstore_page_allocs",
    ),
    (
        counter("memcached_extstore_pages_evicted_total", "MiB of live items dropped from flash."),
        "extstore_page_evictions",
    ),
    (
        counter("memcached_extstore_pages_reclaimed_total", "MiB of flash freed without a loss."),
        "extstore_page_reclaims",
    ),
    (gauge("memcached_extstore_pages_free", "MiB ahead of the log's head."), "extstore_pages_free"),
    (
        gauge("memcached_extstore_pages_used", "MiB between the log's tail and its head."),
        "extstore_pages_used",
    ),
    (
        counter("memcached_extstore_objects_evicted_total", "Live items dropped from flash."),
        "extstore_objects_evicted",
    ),
    (
        counter("memcached_extstore_objects_read_total", "Values read from flash."),
        "extstore_objects_read",
    ),
    (
        counter("memcached_extstore_objects_written_total", "Values written to flash."),
        "extstore_objects_written",
    ),
    (gauge("memcached_extstore_objects_used", "Items on flash."), "extstore_objects_used"),
    (
        counter(
            "memcached_extstore_bytes_evicted_total",
            "Bytes of live items dropped from flash.",
        ),
        "extstore_bytes_evicted",
    ),
    (
        counter("memcached_extstore_bytes_written_total", "Bytes written to flash."),
        "extstore_bytes_written",
    ),
    (
        counter("memcached_extstore_bytes_read_total", "Bytes read from flash for requests."),
        "extstore_bytes_read",
    ),
    (
        gauge("memcached_extstore_bytes_used", "Bytes of live items on flash."),
        "extstore_bytes_used",
    ),
    (
        gauge(
            "memcached_extstore_bytes_fragmented",
            "Dead bytes between the log's tail and its head.",
        ),
        "extstore_bytes_fragmented",
    ),
    (
        gauge("memcached_extstore_bytes_limit", "The size of the flash tier."),
        "extstore_limit_maxbytes",
    ),
    (
        gauge("memcached_extstore_io_queue_depth", "Reads and writes that wait for the disk."),
        "extstore_io_queue",
    ),
    (
        counter("utsuwa_flash_gets_total", "Requests that needed a value from flash."),
        "get_extstore",
    ),
    (
        counter("utsuwa_flash_misses_total", "Requests whose value the disk did not give back."),
        "miss_from_extstore",
    ),
    (
        counter("utsuwa_flash_bad_checksums_total", "Records that were damaged."),
        "badcrc_from_extstore",
    ),
    (
        counter("utsuwa_flash_recached_total", "Items brought back to memory."),
        "recache_from_extstore",
    ),
    (
        counter("utsuwa_flash_io_errors_total", "Reads and writes that failed."),
        "extstore_io_errors",
    ),
    (
        counter("utsuwa_flash_io_timeouts_total", "Reads that took over a second."),
        "extstore_io_timeouts",
    ),
    (
        counter("utsuwa_flash_skipped_busy_total", "Items evicted because the disk was behind."),
        "extstore_skipped_busy",
    ),
    (
        counter(
            "utsuwa_flash_skipped_write_rate_total",
            "Items evicted because of ext_write_rate.",
        ),
        "extstore_skipped_write_rate",
    ),
    (
        gauge("utsuwa_flash_shards_off", "Shards that have turned their flash tier off."),
        "extstore_shards_off",
    ),
];
