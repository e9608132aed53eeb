//! What each shard adds to the answer to `stats`, and how the sum is laid out.

use std::fmt::{self, Display};
use std::time::Duration;

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::op::ShardId;
use crate::protocol::{self, Dialects, Escaped, Group};
use crate::store::Report;

/// The rows of `Process::rows` that memcached has too, and that therefore go in plain `stats`.
const MEMCACHED_HOST_ROWS: [&str; 3] =
    ["ssl_handshake_errors", "ssl_proto_errors", "time_since_server_cert_refresh"];

/// Seconds and microseconds, as memcached writes CPU time.
struct Seconds(Duration);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0.as_secs(), self.0.subsec_micros())
    }
}

/// A group whose figures are sums over the shards.
pub struct Sums {
    group: Group,
    store: Report,
    /// The sums that the stores do not keep, for `stats` or `stats utsuwa`.
    figures: Vec<(&'static str, u64)>,
}

impl Sums {
    pub fn new(group: Group) -> Self {
        Self { group, store: Report::default(), figures: Vec::new() }
    }
}

impl Task for Sums {
    fn visit(&mut self, parts: &mut Parts, controls: &mut Controls, _: &mut Response) -> Visit {
        let now = parts.backend.clock().now;
        self.store.merge(&parts.backend.store().report(now));
        let figures = match self.group {
            Group::General => general_figures(controls, parts),
            Group::Utsuwa => own_figures(controls, parts),
            _ => Vec::new(),
        };
        self.figures.resize(figures.len(), ("", 0));
        for (sum, (name, figure)) in self.figures.iter_mut().zip(figures) {
            // These two say whether something holds for any shard.
            let is_flag = matches!(name, "following" | "written");
            *sum = (name, if is_flag { sum.1 | figure } else { sum.1 + figure });
        }
        Visit::Complete
    }

    fn conclude(&mut self, home: &Home, response: &mut Response) -> Conclusion {
        match self.group {
            Group::General => general_process_rows(home, response),
            Group::Utsuwa => own_process_rows(home, response),
            _ => {}
        }
        self.figures.iter().for_each(|(name, figure)| response.row(name, figure));
        let store_rows = match self.group {
            Group::Utsuwa => Report::own,
            Group::Items => Report::items,
            Group::Slabs => Report::slabs,
            Group::Sizes => Report::sizes,
            Group::Sizing => Report::sizing,
            Group::Extstore => Report::extstore,
            _ => Report::general,
        };
        store_rows(&self.store, &mut |name, figure| response.row(name, figure));
        response.end_rows()
    }
}

pub struct ShardRows;

impl Task for ShardRows {
    fn visit(
        &mut self,
        parts: &mut Parts,
        controls: &mut Controls,
        response: &mut Response,
    ) -> Visit {
        shard_rows(controls.id, parts, response);
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        response.end_rows()
    }
}

#[derive(Default)]
pub struct SettingsRows {
    is_detailed: bool,
}

impl Task for SettingsRows {
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        self.is_detailed = parts.backend.observers().is_detailed();
        Visit::Complete
    }

    fn conclude(&mut self, home: &Home, response: &mut Response) -> Conclusion {
        settings_rows(home, self.is_detailed, response);
        response.end_rows()
    }
}

/// One shard's part of the sums in `stats`.
fn general_figures(controls: &Controls, parts: &mut Parts) -> Vec<(&'static str, u64)> {
    let (counters, gauges) = (parts.frontend.journal.counters, parts.frontend.gauges());
    // Every shard knows of every watcher, so only the first counts them.
    let watchers = parts.backend.observers().feeds.watchers() as u64;
    vec![
        ("curr_connections", gauges.clients as u64),
        ("total_connections", counters.total_connections),
        ("rejected_connections", counters.rejected_connections),
        ("connection_structures", parts.frontend.connections.ids().count() as u64),
        ("conn_yields", counters.conn_yields),
        ("idle_kicks", counters.idle_kicks),
        ("auth_cmds", counters.auth_cmds),
        ("auth_errors", counters.auth_errors),
        ("bytes_read", counters.bytes_read),
        ("bytes_written", counters.bytes_written),
        ("malloc_fails", counters.buffer_failures),
        ("log_watchers", if controls.id == ShardId(0) { watchers } else { 0 }),
        ("log_watcher_sent", controls.counts.watch_lines_sent),
        ("log_watcher_skipped", controls.counts.watch_lines_skipped),
        ("cmd_flush", controls.counts.flushes),
        ("cmd_meta", parts.backend.observers().meta_requests()),
    ]
}

/// One shard's part of the sums in `stats utsuwa`.
fn own_figures(controls: &Controls, parts: &mut Parts) -> Vec<(&'static str, u64)> {
    let (counters, gauges) = (parts.frontend.journal.counters, parts.frontend.gauges());
    let intents = *parts.backend.intent_counts();
    let mut figures = vec![
        ("slow_kicks", counters.slow_kicks),
        ("auth_denied", counters.auth_denied),
        ("buffer_bytes", gauges.buffer_bytes as u64),
        ("buffer_limit_bytes", controls.settings.buffer_budget_bytes as u64),
        ("buffer_waiters", gauges.buffer_waiters as u64),
        ("buffer_waits", counters.buffer_waits),
        ("buffer_failures", counters.buffer_failures),
        ("shards_under_pressure", gauges.under_pressure.into()),
        ("forwarded_requests", counters.forwarded_calls),
        ("borrowed_batches", parts.activity.borrowed_batches),
        ("intent_runs", intents.runs),
        ("intent_conflicts", intents.conflicts),
        ("intent_waits", intents.waits),
        ("wake_ups", parts.host.usage().thread_wake_ups),
    ];
    figures.extend(parts.backend.following().0.figures());
    figures
}

fn shard_rows(ShardId(id): ShardId, parts: &mut Parts, response: &mut Response) {
    let (now, usage) = (parts.backend.clock().now, parts.host.usage());
    let (counters, gauges) = (parts.frontend.journal.counters, parts.frontend.gauges());
    let report = parts.backend.store().report(now);
    response.row_of(id, "requests", parts.backend.observers().requests());
    response.row_of(id, "received", counters.received_calls);
    response.row_of(id, "forwarded", counters.forwarded_calls);
    response.row_of(id, "batches", parts.activity.messages);
    response.row_of(id, "borrowed_batches", parts.activity.borrowed_batches);
    response.row_of(id, "wake_ups", usage.thread_wake_ups);
    response.row_of(id, "connections", gauges.clients);
    response.row_of(id, "items", report.item_count());
    response.row_of(id, "bytes", report.bytes());
    response.row_of(id, "committed_bytes", report.committed_bytes());
    response.row_of(id, "limit_bytes", parts.backend.store().limit_bytes());
    response.row_of(id, "evictions", report.evictions());
    response.row_of(id, "buffer_bytes", gauges.buffer_bytes);
    response.row_of(id, "under_pressure", u8::from(gauges.under_pressure));
    response.row_of(id, "cpu_seconds", Seconds(usage.thread_time));
}

fn general_process_rows(Home { controls, host, clock, .. }: &Home, response: &mut Response) {
    let (usage, settings) = (host.usage(), &controls.settings);
    response.row("pid", usage.pid);
    response.row("uptime", clock.now.secs());
    response.row("time", clock.unix_secs());
    response.row("version", protocol::VERSION);
    response.row("utsuwa_version", env!("CARGO_PKG_VERSION"));
    response.row("pointer_size", usize::BITS);
    response.row("rusage_user", Seconds(usage.user_time));
    response.row("rusage_system", Seconds(usage.system_time));
    response.row("threads", settings.store.shards);
    response.row("limit_maxbytes", settings.memory_bytes);
    response.row("max_connections", settings.max_connections);
    // Listening never stops: a client past the limit is accepted and told so.
    response.row("accepting_conns", 1);
    response.row("listen_disabled_num", 0);
    response.row("time_in_listen_disabled_us", 0);
    // Monitoring tools expect these rows. They count things that only memcached has.
    for name in [
        "reserved_fds",
        "unexpected_napi_ids",
        "round_robin_fallback",
        "log_worker_dropped",
        "log_worker_written",
    ] {
        response.row(name, 0);
    }
    let rows = host.rows().into_iter().filter(|(name, _)| MEMCACHED_HOST_ROWS.contains(name));
    rows.for_each(|(name, value)| response.row(name, value));
}

fn own_process_rows(Home { controls, host, .. }: &Home, response: &mut Response) {
    controls.settings.start_up_rows.iter().for_each(|(name, value)| response.row(name, value));
    let rows = host.rows().into_iter().filter(|(name, _)| !MEMCACHED_HOST_ROWS.contains(name));
    rows.for_each(|(name, value)| response.row(name, value));
}

fn settings_rows(Home { controls, host, .. }: &Home, is_detailed: bool, response: &mut Response) {
    let (settings, store) = (&controls.settings, &controls.settings.store);
    let yes_no = |switch| if switch { "yes" } else { "no" };
    let dialects = match settings.protocol.dialects {
        Dialects::Any => "auto-negotiate",
        Dialects::Text => "ascii",
        Dialects::Binary => "binary",
    };
    response.row("maxbytes", settings.memory_bytes);
    response.row("maxconns", settings.max_connections);
    settings.reported.iter().for_each(|(name, value)| response.row(name, value));
    response.row("verbosity", host.verbosity());
    response.row("evictions", if store.evict { "on" } else { "off" });
    response.row("shutdown_command", yes_no(settings.allow_shutdown));
    response.row("num_threads", store.shards);
    response.row("stat_key_prefix", Escaped::lightly(&[settings.prefix_delimiter]));
    response.row("detail_enabled", yes_no(is_detailed));
    response.row("reqs_per_event", settings.commands_per_turn);
    response.row("cas_enabled", yes_no(store.cas));
    response.row("binding_protocol", dialects);
    response.row("item_size_max", store.max_value_bytes);
    response.row("slab_automove", controls.automove);
    response.row("flush_enabled", yes_no(settings.allow_flush));
    response.row("dump_enabled", yes_no(settings.allow_dumps));
    response.row("watch_enabled", yes_no(settings.allow_watch));
    // The sweep does a crawler's work on each shard's own thread, and no queue is limited by age.
    response.row("lru_crawler", "yes");
    response.row("lru_maintainer_thread", "no");
    for name in ["lru_crawler_sleep", "lru_crawler_tocrawl", "hot_max_factor", "warm_max_factor"] {
        response.row(name, 0);
    }
    response.row("lru_segmented", "yes");
    response.row("hot_lru_pct", store.hot_percent);
    response.row("warm_lru_pct", store.warm_percent);
    response.row("temp_lru", yes_no(store.temporary_ttl_secs > 0));
    response.row("temporary_ttl", store.temporary_ttl_secs);
    response.row("idle_timeout", settings.idle_timeout.map_or(0, |timeout| timeout.as_secs()));
    response.row("counters", settings.protocol.counters.name());
    response.row("counter_ttl", settings.protocol.counter_ttl_secs);
    response.row("buffer_budget", settings.buffer_budget_bytes);
    response.row("lend", yes_no(settings.lend));
}
