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

pub const fn counter(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "counter", help }
}

pub const fn gauge(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "gauge", help }
}

const fn histogram(name: &'static str, help: &'static str) -> Family {
    Family { name, kind: "histogram", help }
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

/// From `stats`.
pub const GENERAL: &[Metric] = &[
    (counter("memcached_uptime_seconds", "Time since the server started."), "uptime"),
    (gauge("memcached_time_seconds", "The server's clock, as Unix time."), "time"),
    (counter("memcached_process_user_cpu_seconds_total", "CPU time in user mode."), "rusage_user"),
    (
        counter("memcached_process_system_cpu_seconds_total", "CPU time in the kernel."),
        "rusage_system",
    ),
    (counter("memcached_read_bytes_total", "Bytes received from clients."), "bytes_read"),
    (counter("memcached_written_bytes_total", "Bytes sent to clients."), "bytes_written"),
    (gauge("memcached_current_connections", "Open connections."), "curr_connections"),
    (counter("memcached_connections_total", "Connections accepted."), "total_connections"),
    (
        counter("memcached_connections_rejected_total", "Connections past -c."),
        "rejected_connections",
    ),
    (
        counter(
            "memcached_connections_listener_disabled_total",
            "Times that accepting was paused.",
        ),
        "listen_disabled_num",
    ),
    (gauge("memcached_accepting_connections", "1 while accepting connections."), "accepting_conns"),
    (gauge("memcached_current_bytes", "Memory that items occupy."), "bytes"),
    (gauge("memcached_limit_bytes", "The memory limit."), "limit_maxbytes"),
    (gauge("memcached_current_items", "Items held."), "curr_items"),
    (counter("memcached_items_total", "Items stored."), "total_items"),
    (counter("memcached_items_evicted_total", "Live items removed to free memory."), "evictions"),
    (
        counter("memcached_items_reclaimed_total", "Dead items whose memory was reused."),
        "reclaimed",
    ),
    (counter("memcached_item_too_large_total", "Writes refused as over -I."), "store_too_large"),
    (
        counter("memcached_item_no_memory_total", "Writes refused for lack of memory."),
        "store_no_memory",
    ),
    (counter("memcached_lru_crawler_moves_to_cold_total", "Items moved to COLD."), "moves_to_cold"),
    (counter("memcached_lru_crawler_moves_to_warm_total", "Items moved to WARM."), "moves_to_warm"),
    (
        counter(
            "memcached_lru_crawler_moves_within_lru_total",
            "Items moved to the head of their own segment.",
        ),
        "moves_within_lru",
    ),
    (
        counter("utsuwa_forwarded_requests_total", "Operations sent to another shard."),
        "forwarded_requests",
    ),
    (gauge("utsuwa_index_bytes", "Memory in the hash index."), "hash_bytes"),
    (
        gauge("utsuwa_eviction_history_bytes", "Memory that remembers evicted keys."),
        "eviction_history_bytes",
    ),
    (
        counter("utsuwa_page_moves_total", "Pages taken from one size class for other use."),
        "slabs_moved",
    ),
    (counter("utsuwa_auth_errors_total", "Failed logins."), "auth_errors"),
    (counter("utsuwa_auth_denied_total", "Commands refused for the login's role."), "auth_denied"),
    (counter("utsuwa_reloads_total", "Reloads of the passwords and the certificate."), "reloads"),
    (counter("utsuwa_reload_failures_total", "Reloads that failed."), "reload_failures"),
    (gauge("utsuwa_last_reload_failed", "1 if the last reload failed."), "last_reload_failed"),
    (gauge("utsuwa_buffer_bytes", "Memory in connection buffers."), "buffer_bytes"),
    (
        gauge("utsuwa_buffer_limit_bytes", "The budget for connection buffers."),
        "buffer_limit_bytes",
    ),
    (gauge("utsuwa_buffer_waiters", "Connections waiting for buffer memory."), "buffer_waiters"),
    (counter("utsuwa_buffer_waits_total", "Waits for buffer memory."), "buffer_waits"),
    (
        counter("utsuwa_slow_kicks_total", "Slow connections dropped to free their buffers."),
        "slow_kicks",
    ),
    (counter("utsuwa_idle_kicks_total", "Connections closed by idle_timeout."), "idle_kicks"),
    (
        counter("utsuwa_log_lines_dropped_total", "Log lines that were not read in time."),
        "log_lines_dropped",
    ),
    (
        counter("memcached_connections_yielded_total", "Turns given up to other clients."),
        "conn_yields",
    ),
    (
        counter("memcached_direct_reclaims_total", "Writes that had to free memory."),
        "direct_reclaims",
    ),
    (counter("memcached_lru_crawler_starts_total", "Rounds of the sweep."), "lru_crawler_starts"),
    (counter("memcached_lru_crawler_reclaimed_total", "Dead items swept."), "crawler_reclaimed"),
    (
        counter("memcached_lru_crawler_items_checked_total", "Items that the sweep saw."),
        "crawler_items_checked",
    ),
    (counter("memcached_round_robin_fallback_total", "Always 0."), "round_robin_fallback"),
    (counter("memcached_unexpected_napi_ids_total", "Always 0."), "unexpected_napi_ids"),
    (counter("utsuwa_wake_ups_total", "Times that a core slept and was woken."), "wake_ups"),
    (counter("utsuwa_borrowed_batches_total", "Jobs run on a borrowed store."), "borrowed_batches"),
    (
        counter("utsuwa_buffer_failures_total", "Buffers that the system refused."),
        "buffer_failures",
    ),
    (
        gauge("utsuwa_shards_under_pressure", "Shards short of buffer memory."),
        "shards_under_pressure",
    ),
    (
        gauge("utsuwa_wake_ups_dominate", "1 while the shards mostly sleep and wake."),
        "wake_ups_dominate",
    ),
    (
        gauge("utsuwa_cpu_waits_dominate", "1 while the shards mostly wait for a CPU."),
        "cpu_waits_dominate",
    ),
    (gauge("utsuwa_watchers", "Connections that run watch."), "log_watchers"),
    (
        counter("utsuwa_watcher_skipped_lines_total", "Lines that watchers lost."),
        "log_watcher_skipped",
    ),
];

/// From `stats`, if the server has a memory file.
pub const RESTART: &[Metric] = &[
    (
        gauge("utsuwa_memory_file_usable", "Whether the cache will be saved at the stop."),
        "memory_file_usable",
    ),
    (gauge("utsuwa_restored_items", "Items loaded at start-up."), "restored_items"),
    (gauge("utsuwa_restore_expired", "Saved items that had expired."), "restore_expired"),
    (gauge("utsuwa_restore_flushed", "Saved items that a delayed flush ended."), "restore_flushed"),
    (gauge("utsuwa_restore_no_room", "Saved items that did not fit."), "restore_no_room"),
    (gauge("utsuwa_restore_too_large", "Saved items larger than -I."), "restore_too_large"),
    (
        gauge("utsuwa_restore_no_flash", "Saved items whose flash tier was gone."),
        "restore_no_flash",
    ),
    (gauge("utsuwa_restore_lost", "Items in damaged or unwritten blocks."), "restore_lost"),
];

/// From `stats`: following another server.
pub const FOLLOWING: &[Metric] = &[
    (gauge("utsuwa_following", "1 while a source is attached."), "following"),
    (counter("utsuwa_follow_fetches_total", "Keys asked of the source."), "follow_fetches"),
    (counter("utsuwa_follow_hits_total", "Fetches that brought an item."), "follow_hits"),
    (counter("utsuwa_follow_timeouts_total", "Fetches that took too long."), "follow_timeouts"),
    (counter("utsuwa_follow_deletes_total", "Deletes sent to the source."), "follow_deletes"),
    (counter("utsuwa_follow_copied_total", "Items that the bulk copy stored."), "follow_copied"),
    (counter("utsuwa_follow_refused_total", "Items that did not fit."), "follow_refused"),
    (gauge("utsuwa_follow_backlog", "Keys that the source has yet to confirm."), "follow_backlog"),
    (counter("utsuwa_follow_failures_total", "Times that following failed."), "follow_failures"),
];

/// From `stats`, if the server speaks TLS.
pub const TLS: &[Metric] = &[
    (counter("utsuwa_tls_handshake_errors_total", "Failed handshakes."), "ssl_handshake_errors"),
    (counter("utsuwa_tls_protocol_errors_total", "Errors after a handshake."), "ssl_proto_errors"),
    (
        gauge("utsuwa_tls_certificate_age_seconds", "Time since the certificate was loaded."),
        "time_since_server_cert_refresh",
    ),
    (
        gauge("utsuwa_tls_certificate_expiry_timestamp_seconds", "When the certificate expires."),
        "ssl_cert_expiry_time",
    ),
];

/// From `stats settings`.
pub const SETTINGS: &[Metric] = &[
    (gauge("memcached_max_connections", "The connection limit."), "maxconns"),
    (gauge("memcached_lru_crawler_hot_percent", "HOT's share of the memory."), "hot_lru_pct"),
    (gauge("memcached_lru_crawler_warm_percent", "WARM's share of the memory."), "warm_lru_pct"),
    (gauge("memcached_lru_crawler_enabled", "1, since the sweep always runs."), "lru_crawler"),
    (gauge("memcached_lru_crawler_sleep", "Always 0."), "lru_crawler_sleep"),
    (gauge("memcached_lru_crawler_to_crawl", "Always 0."), "lru_crawler_tocrawl"),
    (gauge("memcached_lru_crawler_maintainer_thread", "Always 0."), "lru_maintainer_thread"),
    (gauge("memcached_lru_crawler_hot_max_factor", "Always 0."), "hot_max_factor"),
    (gauge("memcached_lru_crawler_warm_max_factor", "Always 0."), "warm_max_factor"),
];

/// From the totals of `stats slabs`.
pub const SLAB_TOTALS: &[Metric] =
    &[(gauge("memcached_malloced_bytes", "Memory in slab pages."), "total_malloced")];

/// From each size class of `stats slabs`.
pub const SLABS: &[Metric] = &[
    (gauge("memcached_slab_chunk_size_bytes", "The size of one chunk."), "chunk_size"),
    (gauge("memcached_slab_chunks_per_page", "Chunks in one page."), "chunks_per_page"),
    (gauge("memcached_slab_current_pages", "Pages of the class."), "total_pages"),
    (gauge("memcached_slab_current_chunks", "Chunks of the class."), "total_chunks"),
    (gauge("memcached_slab_chunks_used", "Chunks in use."), "used_chunks"),
    (gauge("memcached_slab_chunks_free", "Chunks not in use."), "free_chunks"),
    (gauge("memcached_slab_chunks_free_end", "Always 0."), "free_chunks_end"),
];

/// From each size class of `stats items`.
pub const ITEMS: &[Metric] = &[
    (gauge("memcached_slab_current_items", "Items held."), "number"),
    (gauge("memcached_slab_hot_items", "Items in HOT."), "number_hot"),
    (gauge("memcached_slab_warm_items", "Items in WARM."), "number_warm"),
    (gauge("memcached_slab_cold_items", "Items in COLD."), "number_cold"),
    (gauge("memcached_slab_temporary_items", "Items in TEMP."), "number_temp"),
    (gauge("memcached_slab_items_age_seconds", "Idle time of the oldest item."), "age"),
    (counter("memcached_slab_mem_requested_bytes", "Memory that items occupy."), "mem_requested"),
    (
        counter("memcached_slab_items_evicted_total", "Live items removed to free memory."),
        "evicted",
    ),
    (
        counter("memcached_slab_items_evicted_nonzero_total", "Evicted items with a TTL."),
        "evicted_nonzero",
    ),
    (
        counter("memcached_slab_items_evicted_time_seconds", "Idle time of the last item evicted."),
        "evicted_time",
    ),
    (
        counter("memcached_slab_items_evicted_unfetched_total", "Items evicted unread."),
        "evicted_unfetched",
    ),
    (
        counter("memcached_slab_items_expired_unfetched_total", "Items expired unread."),
        "expired_unfetched",
    ),
    (
        counter("memcached_slab_items_outofmemory_total", "Writes refused for lack of memory."),
        "outofmemory",
    ),
    (
        counter("memcached_slab_items_reclaimed_total", "Dead items whose memory was reused."),
        "reclaimed",
    ),
    (gauge("memcached_slab_hot_age_seconds", "Idle time of HOT's oldest item."), "age_hot"),
    (gauge("memcached_slab_warm_age_seconds", "Idle time of WARM's oldest item."), "age_warm"),
    (
        counter("memcached_slab_items_crawler_reclaimed_total", "Dead items swept."),
        "crawler_reclaimed",
    ),
    (counter("memcached_slab_items_tailrepairs_total", "Always 0."), "tailrepairs"),
    (counter("memcached_slab_items_moves_to_cold", "Items moved to COLD."), "moves_to_cold"),
    (counter("memcached_slab_items_moves_to_warm", "Items moved to WARM."), "moves_to_warm"),
    (
        counter("memcached_slab_items_moves_within_lru", "Items moved within WARM."),
        "moves_within_lru",
    ),
];

/// From each shard of `stats shards`.
pub const SHARDS: &[Metric] = &[
    (counter("utsuwa_shard_requests_total", "Operations run by the shard's store."), "requests"),
    (counter("utsuwa_shard_received_total", "Operations parsed from its connections."), "received"),
    (counter("utsuwa_shard_forwarded_total", "Operations sent to another shard."), "forwarded"),
    (counter("utsuwa_shard_batches_total", "Messages sent to other shards."), "batches"),
    (counter("utsuwa_shard_cpu_seconds_total", "CPU time of the shard's thread."), "cpu_seconds"),
    (gauge("utsuwa_shard_connections", "Open connections."), "connections"),
    (gauge("utsuwa_shard_items", "Items held."), "items"),
    (gauge("utsuwa_shard_used_bytes", "Memory that items occupy."), "bytes"),
    (gauge("utsuwa_shard_committed_bytes", "Memory taken from the system."), "committed_bytes"),
    (gauge("utsuwa_shard_limit_bytes", "The shard's part of the memory limit."), "limit_bytes"),
    (counter("utsuwa_shard_evictions_total", "Live items removed to free memory."), "evictions"),
    (gauge("utsuwa_shard_buffer_bytes", "Memory in connection buffers."), "buffer_bytes"),
    (counter("utsuwa_shard_wake_ups_total", "Times that it slept and was woken."), "wake_ups"),
    (
        counter("utsuwa_shard_borrowed_batches_total", "Jobs that it ran on a borrowed store."),
        "borrowed_batches",
    ),
    (
        gauge("utsuwa_shard_under_pressure", "1 while it is short of buffer memory."),
        "under_pressure",
    ),
];

/// From each amount of memory of `stats sizing`. An estimate can fall, so it is no counter.
pub const SIZING: &[Metric] = &[
    (counter("utsuwa_sizing_gets_total", "Reads that the estimates cover."), "gets"),
    (gauge("utsuwa_sizing_misses", "Estimated misses with this percent of the memory."), "misses"),
];

/// From each of the largest prefixes of `stats prefixes`. The rates cover the last few seconds.
pub const PREFIXES: &[Metric] = &[
    (gauge("utsuwa_prefix_bytes", "Estimated memory of the prefix's items."), "bytes"),
    (gauge("utsuwa_prefix_items", "Estimated items."), "items"),
    (gauge("utsuwa_prefix_gets_per_second", "Estimated reads."), "gets_per_sec"),
    (gauge("utsuwa_prefix_misses_per_second", "Estimated misses."), "misses_per_sec"),
    (gauge("utsuwa_prefix_sets_per_second", "Estimated writes."), "sets_per_sec"),
    (gauge("utsuwa_prefix_evictions_per_second", "Estimated evictions."), "evictions_per_sec"),
];
