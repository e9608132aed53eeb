//! Which stats field becomes which metric.
//!
//! Every `memcached_` name, label and type is memcached_exporter's, even where that breaks
//! Prometheus's naming rules, so that dashboards written for it go on working.

pub struct Family {
    pub name: &'static str,
    pub kind: &'static str,
    pub help: &'static str,
}

/// A family with one series for each row of a reply, taken from the named field.
pub type Metric = (Family, &'static str);

const fn counter(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "counter", help }
}

const fn gauge(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "gauge", help }
}

const fn histogram(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "histogram", help }
}

/// Lists metrics as `TYPE NAME = STATS_FIELD, HELP;`.
macro_rules! metrics {
    ($($kind:ident $name:ident = $field:ident, $help:literal;)*) => {
        &[$(($kind(stringify!($name), $help), stringify!($field))),*]
    };
}

pub const UP: Family = gauge("memcached_up", "1 if every shard answered.");
pub const VERSION: Family = gauge("memcached_version", "The memcached version that clients see.");
pub const BUILD: Family = gauge("utsuwa_build_info", "The version of utsuwa.");
pub const COMMANDS: Family = counter("memcached_commands_total", "Commands by kind and outcome.");
pub const SLAB_COMMANDS: Family =
    counter("memcached_slab_commands_total", "Commands by kind and outcome.");

pub const RESIDENT: Family =
    gauge("memcached_process_resident_memory_bytes", "The process's resident memory.");
pub const LATENCY: Family = histogram(
    "utsuwa_request_duration_seconds",
    "Time inside the server, estimated from a sample.",
);
pub const EVICTION_AGE: Family =
    histogram("utsuwa_eviction_age_seconds", "How long evicted items had been unused.");
pub const RESTORE_STATUS: Family = gauge("utsuwa_restore_status", "What came of -e at start-up.");
pub const LRU_HITS: Family = counter("memcached_slab_lru_hits_total", "Hits by segment.");

/// The `lru` label, and its field in `stats items`.
pub const SEGMENTS: &[(&str, &str)] = &[
    ("hot", "hits_to_hot"),
    ("warm", "hits_to_warm"),
    ("cold", "hits_to_cold"),
    ("temporary", "hits_to_temp"),
];

/// The `command` and `status` labels, and their field. `set` is missing because it is computed.
pub const OUTCOMES: &[(&str, &str, &str)] = &[
    ("get", "hit", "get_hits"),
    ("get", "miss", "get_misses"),
    ("delete", "hit", "delete_hits"),
    ("delete", "miss", "delete_misses"),
    ("incr", "hit", "incr_hits"),
    ("incr", "miss", "incr_misses"),
    ("decr", "hit", "decr_hits"),
    ("decr", "miss", "decr_misses"),
    ("touch", "hit", "touch_hits"),
    ("touch", "miss", "touch_misses"),
    ("cas", "hit", "cas_hits"),
    ("cas", "miss", "cas_misses"),
    ("cas", "badval", "cas_badval"),
    ("flush", "hit", "cmd_flush"),
];

/// The tables whose fields are in `stats` or `stats utsuwa`.
pub const WHOLE_SERVER: &[&[Metric]] = &[GENERAL, COMPRESSION, FLASH, TLS, RESTART, FOLLOWING];

/// What every server has.
pub const GENERAL: &[Metric] = metrics! {
    counter memcached_uptime_seconds = uptime, "Time since the server started.";
    gauge memcached_time_seconds = time, "The server's clock, as Unix time.";
    counter memcached_process_user_cpu_seconds_total = rusage_user, "CPU time in user mode.";
    counter memcached_process_system_cpu_seconds_total = rusage_system, "CPU time in the kernel.";
    counter memcached_read_bytes_total = bytes_read, "Bytes received from clients.";
    counter memcached_written_bytes_total = bytes_written, "Bytes sent to clients.";
    gauge memcached_current_connections = curr_connections, "Open connections.";
    counter memcached_connections_total = total_connections, "Connections accepted.";
    counter memcached_connections_rejected_total = rejected_connections, "Connections past -c.";
    counter memcached_connections_listener_disabled_total = listen_disabled_num,
        "Times that accepting was paused.";
    gauge memcached_accepting_connections = accepting_conns, "1 while accepting connections.";
    gauge memcached_current_bytes = bytes, "Memory that items occupy.";
    gauge memcached_limit_bytes = limit_maxbytes, "The memory limit.";
    gauge memcached_current_items = curr_items, "Items held.";
    counter memcached_items_total = total_items, "Items stored.";
    counter memcached_items_evicted_total = evictions, "Live items removed to free memory.";
    counter memcached_items_reclaimed_total = reclaimed, "Dead items whose memory was reused.";
    counter memcached_item_too_large_total = store_too_large, "Writes refused as over -I.";
    counter memcached_item_no_memory_total = store_no_memory, "Writes refused for lack of memory.";
    counter memcached_lru_crawler_moves_to_cold_total = moves_to_cold, "Items moved to COLD.";
    counter memcached_lru_crawler_moves_to_warm_total = moves_to_warm, "Items moved to WARM.";
    counter memcached_lru_crawler_moves_within_lru_total = moves_within_lru,
        "Items moved to the head of their own segment.";
    counter utsuwa_forwarded_requests_total = forwarded_requests,
        "Operations sent to another shard.";
    gauge utsuwa_index_bytes = hash_bytes, "Memory in the hash index.";
    gauge utsuwa_eviction_history_bytes = eviction_history_bytes,
        "Memory that remembers evicted keys.";
    counter utsuwa_page_moves_total = slabs_moved, "Pages taken from one size class for other use.";
    counter utsuwa_auth_errors_total = auth_errors, "Failed logins.";
    counter utsuwa_auth_denied_total = auth_denied, "Commands refused for the login's role.";
    counter utsuwa_reloads_total = reloads, "Reloads of the passwords and the certificate.";
    counter utsuwa_reload_failures_total = reload_failures, "Reloads that failed.";
    gauge utsuwa_last_reload_failed = last_reload_failed, "1 if the last reload failed.";
    gauge utsuwa_buffer_bytes = buffer_bytes, "Memory in connection buffers.";
    gauge utsuwa_buffer_limit_bytes = buffer_limit_bytes, "The budget for connection buffers.";
    gauge utsuwa_buffer_waiters = buffer_waiters, "Connections waiting for buffer memory.";
    counter utsuwa_buffer_waits_total = buffer_waits, "Waits for buffer memory.";
    counter utsuwa_slow_kicks_total = slow_kicks, "Slow connections dropped to free their buffers.";
    counter utsuwa_idle_kicks_total = idle_kicks, "Connections closed by idle_timeout.";
    counter utsuwa_log_lines_dropped_total = log_lines_dropped,
        "Log lines that were not read in time.";
    counter memcached_connections_yielded_total = conn_yields, "Turns given up to other clients.";
    counter memcached_direct_reclaims_total = direct_reclaims, "Writes that had to free memory.";
    counter memcached_lru_crawler_starts_total = lru_crawler_starts, "Rounds of the sweep.";
    counter memcached_lru_crawler_reclaimed_total = crawler_reclaimed, "Dead items swept.";
    counter memcached_lru_crawler_items_checked_total = crawler_items_checked,
        "Items that the sweep saw.";
    counter memcached_round_robin_fallback_total = round_robin_fallback, "Always 0.";
    counter memcached_unexpected_napi_ids_total = unexpected_napi_ids, "Always 0.";
    counter utsuwa_wake_ups_total = wake_ups, "Times that a core slept and was woken.";
    counter utsuwa_borrowed_batches_total = borrowed_batches, "Jobs run on a borrowed store.";
    counter utsuwa_buffer_failures_total = buffer_failures, "Buffers that the system refused.";
    gauge utsuwa_shards_under_pressure = shards_under_pressure, "Shards short of buffer memory.";
    gauge utsuwa_wake_ups_dominate = wake_ups_dominate, "1 while the shards mostly sleep and wake.";
    gauge utsuwa_cpu_waits_dominate = cpu_waits_dominate,
        "1 while the shards mostly wait for a CPU.";
    gauge utsuwa_watchers = log_watchers, "Connections that run watch.";
    counter utsuwa_watcher_skipped_lines_total = log_watcher_skipped, "Lines that watchers lost.";
};

/// Only if the server has a memory file.
pub const RESTART: &[Metric] = metrics! {
    gauge utsuwa_memory_file_usable = memory_file_usable,
        "Whether the cache will be saved at the stop.";
    gauge utsuwa_restored_items = restored_items, "Items loaded at start-up.";
    gauge utsuwa_restore_expired = restore_expired, "Saved items that had expired.";
    gauge utsuwa_restore_flushed = restore_flushed, "Saved items that a delayed flush ended.";
    gauge utsuwa_restore_no_room = restore_no_room, "Saved items that did not fit.";
    gauge utsuwa_restore_too_large = restore_too_large, "Saved items larger than -I.";
    gauge utsuwa_restore_no_flash = restore_no_flash, "Saved items whose flash tier was gone.";
    gauge utsuwa_restore_lost = restore_lost, "Items in damaged or unwritten blocks.";
};

/// About following another server.
pub const FOLLOWING: &[Metric] = metrics! {
    gauge utsuwa_following = following, "1 while a source is attached.";
    counter utsuwa_follow_passed_total = follow_passed, "Calls passed on to the source.";
    counter utsuwa_follow_fetches_total = follow_fetches, "Moves that a client waited for.";
    counter utsuwa_follow_hits_total = follow_hits, "Fetches that brought an item.";
    counter utsuwa_follow_deletes_total = follow_deletes, "Deletes that the source has answered.";
    counter utsuwa_follow_copied_total = follow_copied, "Items that the bulk copy stored.";
    counter utsuwa_follow_refused_total = follow_refused, "Items that did not fit or were unreadable.";
    gauge utsuwa_follow_backlog = follow_backlog, "Commands that the source has yet to answer.";
    counter utsuwa_follow_failures_total = follow_failures, "Links lost while items were moving.";
};

/// Only under `--compress`, or if the server has loaded packed items.
pub const COMPRESSION: &[Metric] = metrics! {
    gauge utsuwa_compress_saved_bytes = compress_saved_bytes,
        "The real length of the packed values, less their stored length.";
    gauge utsuwa_compress_items = compress_items, "Items whose values are packed.";
    gauge utsuwa_compress_dictionaries = compress_dictionaries,
        "The most dictionaries that any shard has.";
};

/// Only if the server speaks TLS.
pub const TLS: &[Metric] = metrics! {
    counter utsuwa_tls_handshake_errors_total = ssl_handshake_errors, "Failed handshakes.";
    counter utsuwa_tls_protocol_errors_total = ssl_proto_errors, "Errors after a handshake.";
    gauge utsuwa_tls_certificate_age_seconds = time_since_server_cert_refresh,
        "Time since the certificate was loaded.";
    gauge utsuwa_tls_certificate_expiry_timestamp_seconds = ssl_cert_expiry_time,
        "When the certificate expires.";
};

/// Only if the server has a flash tier.
pub const FLASH: &[Metric] = metrics! {
    counter memcached_extstore_compact_lost_total = extstore_compact_lost,
        "Live items that could not be read for a rescue.";
    counter memcached_extstore_compact_rescued_total = extstore_compact_rescues,
        "Live items moved from the log's tail to its head.";
    counter memcached_extstore_compact_skipped_total = extstore_compact_skipped,
        "Live items dropped at the log's tail.";
    counter memcached_extstore_pages_allocated_total = extstore_page_allocs,
        "MiB that the log has taken.";
    counter memcached_extstore_pages_evicted_total = extstore_page_evictions,
        "MiB of live items dropped from flash.";
    counter memcached_extstore_pages_reclaimed_total = extstore_page_reclaims,
        "MiB of flash freed without a loss.";
    gauge memcached_extstore_pages_free = extstore_pages_free, "MiB ahead of the log's head.";
    gauge memcached_extstore_pages_used = extstore_pages_used,
        "MiB between the log's tail and its head.";
    counter memcached_extstore_objects_evicted_total = extstore_objects_evicted,
        "Live items dropped from flash.";
    counter memcached_extstore_objects_read_total = extstore_objects_read,
        "Values read from flash.";
    counter memcached_extstore_objects_written_total = extstore_objects_written,
        "Values written to flash.";
    gauge memcached_extstore_objects_used = extstore_objects_used, "Items on flash.";
    counter memcached_extstore_bytes_evicted_total = extstore_bytes_evicted,
        "Bytes of live items dropped from flash.";
    counter memcached_extstore_bytes_written_total = extstore_bytes_written,
        "Bytes written to flash.";
    counter memcached_extstore_bytes_read_total = extstore_bytes_read,
        "Bytes read from flash for requests.";
    gauge memcached_extstore_bytes_used = extstore_bytes_used, "Bytes of live items on flash.";
    gauge memcached_extstore_bytes_fragmented = extstore_bytes_fragmented,
        "Dead bytes between the log's tail and its head.";
    gauge memcached_extstore_bytes_limit = extstore_limit_maxbytes, "The size of the flash tier.";
    gauge memcached_extstore_io_queue_depth = extstore_io_queue,
        "Reads and writes that wait for the disk.";
    counter utsuwa_flash_gets_total = get_extstore, "Requests that needed a value from flash.";
    counter utsuwa_flash_misses_total = miss_from_extstore,
        "Requests whose value the disk did not give back.";
    counter utsuwa_flash_bad_checksums_total = badcrc_from_extstore, "Records that were damaged.";
    counter utsuwa_flash_recached_total = recache_from_extstore, "Items brought back to memory.";
    counter utsuwa_flash_io_errors_total = extstore_io_errors, "Reads and writes that failed.";
    counter utsuwa_flash_io_timeouts_total = extstore_io_timeouts, "Reads that took over a second.";
    counter utsuwa_flash_skipped_busy_total = extstore_skipped_busy,
        "Items evicted because the disk was behind.";
    counter utsuwa_flash_skipped_write_rate_total = extstore_skipped_write_rate,
        "Items evicted because of ext_write_rate.";
    gauge utsuwa_flash_shards_off = extstore_shards_off,
        "Shards that have turned their flash tier off.";
};

/// From `stats settings`.
pub const SETTINGS: &[Metric] = metrics! {
    gauge memcached_max_connections = maxconns, "The connection limit.";
    gauge memcached_lru_crawler_hot_percent = hot_lru_pct, "HOT's share of the memory.";
    gauge memcached_lru_crawler_warm_percent = warm_lru_pct, "WARM's share of the memory.";
    gauge memcached_lru_crawler_enabled = lru_crawler, "1, since the sweep always runs.";
    gauge memcached_lru_crawler_sleep = lru_crawler_sleep, "Always 0.";
    gauge memcached_lru_crawler_to_crawl = lru_crawler_tocrawl, "Always 0.";
    gauge memcached_lru_crawler_maintainer_thread = lru_maintainer_thread, "Always 0.";
    gauge memcached_lru_crawler_hot_max_factor = hot_max_factor, "Always 0.";
    gauge memcached_lru_crawler_warm_max_factor = warm_max_factor, "Always 0.";
};

/// From the totals of `stats slabs`.
pub const SLAB_TOTALS: &[Metric] = metrics! {
    gauge memcached_malloced_bytes = total_malloced, "Memory in slab pages.";
};

/// From each size class of `stats slabs`.
pub const SLABS: &[Metric] = metrics! {
    gauge memcached_slab_chunk_size_bytes = chunk_size, "The size of one chunk.";
    gauge memcached_slab_chunks_per_page = chunks_per_page, "Chunks in one page.";
    gauge memcached_slab_current_pages = total_pages, "Pages of the class.";
    gauge memcached_slab_current_chunks = total_chunks, "Chunks of the class.";
    gauge memcached_slab_chunks_used = used_chunks, "Chunks in use.";
    gauge memcached_slab_chunks_free = free_chunks, "Chunks not in use.";
    gauge memcached_slab_chunks_free_end = free_chunks_end, "Always 0.";
};

/// From each size class of `stats items`.
pub const ITEMS: &[Metric] = metrics! {
    gauge memcached_slab_current_items = number, "Items held.";
    gauge memcached_slab_hot_items = number_hot, "Items in HOT.";
    gauge memcached_slab_warm_items = number_warm, "Items in WARM.";
    gauge memcached_slab_cold_items = number_cold, "Items in COLD.";
    gauge memcached_slab_temporary_items = number_temp, "Items in TEMP.";
    gauge memcached_slab_items_age_seconds = age, "Idle time of the oldest item.";
    counter memcached_slab_mem_requested_bytes = mem_requested, "Memory that items occupy.";
    counter memcached_slab_items_evicted_total = evicted, "Live items removed to free memory.";
    counter memcached_slab_items_evicted_nonzero_total = evicted_nonzero,
        "Evicted items with a TTL.";
    counter memcached_slab_items_evicted_time_seconds = evicted_time,
        "Idle time of the last item evicted.";
    counter memcached_slab_items_evicted_unfetched_total = evicted_unfetched,
        "Items evicted unread.";
    counter memcached_slab_items_expired_unfetched_total = expired_unfetched,
        "Items expired unread.";
    counter memcached_slab_items_outofmemory_total = outofmemory,
        "Writes refused for lack of memory.";
    counter memcached_slab_items_reclaimed_total = reclaimed, "Dead items whose memory was reused.";
    gauge memcached_slab_hot_age_seconds = age_hot, "Idle time of HOT's oldest item.";
    gauge memcached_slab_warm_age_seconds = age_warm, "Idle time of WARM's oldest item.";
    counter memcached_slab_items_crawler_reclaimed_total = crawler_reclaimed, "Dead items swept.";
    counter memcached_slab_items_tailrepairs_total = tailrepairs, "Always 0.";
    counter memcached_slab_items_moves_to_cold = moves_to_cold, "Items moved to COLD.";
    counter memcached_slab_items_moves_to_warm = moves_to_warm, "Items moved to WARM.";
    counter memcached_slab_items_moves_within_lru = moves_within_lru, "Items moved within WARM.";
};

/// From each shard of `stats shards`.
pub const SHARDS: &[Metric] = metrics! {
    counter utsuwa_shard_requests_total = requests, "Operations run by the shard's store.";
    counter utsuwa_shard_received_total = received, "Operations parsed from its connections.";
    counter utsuwa_shard_forwarded_total = forwarded, "Operations sent to another shard.";
    counter utsuwa_shard_batches_total = batches, "Messages sent to other shards.";
    counter utsuwa_shard_cpu_seconds_total = cpu_seconds, "CPU time of the shard's thread.";
    gauge utsuwa_shard_connections = connections, "Open connections.";
    gauge utsuwa_shard_items = items, "Items held.";
    gauge utsuwa_shard_used_bytes = bytes, "Memory that items occupy.";
    gauge utsuwa_shard_committed_bytes = committed_bytes, "Memory taken from the system.";
    gauge utsuwa_shard_limit_bytes = limit_bytes, "The shard's part of the memory limit.";
    counter utsuwa_shard_evictions_total = evictions, "Live items removed to free memory.";
    gauge utsuwa_shard_buffer_bytes = buffer_bytes, "Memory in connection buffers.";
    counter utsuwa_shard_wake_ups_total = wake_ups, "Times that it slept and was woken.";
    counter utsuwa_shard_borrowed_batches_total = borrowed_batches,
        "Jobs that it ran on a borrowed store.";
    gauge utsuwa_shard_under_pressure = under_pressure, "1 while it is short of buffer memory.";
};

/// From each amount of memory of `stats sizing`. An estimate can fall, so it is no counter.
pub const SIZING: &[Metric] = metrics! {
    counter utsuwa_sizing_gets_total = gets, "Reads that the estimates cover.";
    gauge utsuwa_sizing_misses = misses, "Estimated misses with this percent of the memory.";
};

/// From `stats prefixes`, for each of `--metrics-prefixes`. The rates cover the last few seconds.
pub const PREFIXES: &[Metric] = metrics! {
    gauge utsuwa_prefix_bytes = bytes, "Estimated memory of the prefix's items.";
    gauge utsuwa_prefix_items = items, "Estimated items.";
    gauge utsuwa_prefix_gets_per_second = gets_per_sec, "Estimated reads.";
    gauge utsuwa_prefix_misses_per_second = misses_per_sec, "Estimated misses.";
    gauge utsuwa_prefix_sets_per_second = sets_per_sec, "Estimated writes.";
    gauge utsuwa_prefix_evictions_per_second = evictions_per_sec, "Estimated evictions.";
};
