//! What each shard adds to the answer to `stats`, and how the sum is laid out.

use std::fmt::{self, Display};
use std::time::Duration;

use super::broadcast::{Broadcast, Gathered, Visit};
use super::parts::{Controls, Parts, Row};
use super::{clients, listings, prefixes};
use crate::op::{Clock, ShardId};
use crate::protocol::{self, Dialects, Escaped, Group};
use crate::shard::host::Host;

/// Seconds and microseconds, as memcached writes CPU time.
struct Seconds(Duration);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0.as_secs(), self.0.subsec_micros())
    }
}

/// Adds one shard's part.
pub fn gather(
    group: Group,
    broadcast: &mut Broadcast,
    controls: &Controls,
    parts: &mut Parts,
) -> Visit {
    let (now, gathered) = (parts.backend.clock().now, &mut broadcast.gathered);
    match group {
        Group::General
        | Group::Items
        | Group::Slabs
        | Group::Sizes
        | Group::Extstore
        | Group::Sizing => {
            gathered.report.merge(&parts.backend.store().report(now));
            let figures = figures(controls, parts);
            gathered.figures.resize(figures.len(), ("", 0));
            for (sum, (name, figure)) in gathered.figures.iter_mut().zip(figures) {
                *sum = (name, sum.1 + figure);
            }
        }
        Group::HotKeys => {
            gathered.hot_keys.add(parts.backend.observers().hot_keys.list(now), controls.id)
        }
        Group::Latency => gathered.latency.add(parts.frontend.latency(), now),
        Group::Prefixes => return prefixes::survey(broadcast, controls, parts),
        Group::Shards => {
            let Broadcast { format, output, .. } = broadcast;
            shard_rows(parts, &mut |name, value| {
                format.row(format_args!("{}:{name}", controls.id.0), value, output)
            });
        }
        Group::Conns => return listings::connections(broadcast, controls.id, parts),
        Group::Clients => clients::gather(&mut gathered.clients, parts.frontend),
        Group::Settings => gathered.detail_enabled = parts.backend.observers().is_detailed(),
    }
    Visit::Complete
}

/// Writes what has been gathered, back on the shard of the connection.
pub fn conclude(
    group: Group,
    broadcast: &mut Broadcast,
    controls: &Controls,
    host: &dyn Host,
    clock: Clock,
) {
    let Broadcast { format, gathered, output, .. } = broadcast;
    let row: Row = &mut |name, value| format.row(name, value, output);
    let report = &gathered.report;
    match group {
        Group::General => {
            process_rows(controls, host, clock, row);
            gathered.figures.iter().for_each(|(name, figure)| row(name, figure));
            report.general(&mut |name, figure| row(&name, &figure));
        }
        Group::Items => report.items(&mut |name, figure| row(&name, &figure)),
        Group::Slabs => report.slabs(&mut |name, figure| row(&name, &figure)),
        Group::Sizes => report.sizes(&mut |name, figure| row(&name, &figure)),
        Group::Sizing => report.sizing(&mut |name, figure| row(&name, &figure)),
        Group::Extstore => report.extstore(&mut |name, figure| row(&name, &figure)),
        Group::Settings => settings_rows(controls, gathered, host, row),
        Group::HotKeys => gathered.hot_keys.rows(row),
        Group::Latency => gathered.latency.rows(controls.settings.allow_dumps, clock.now, row),
        Group::Prefixes => gathered.prefixes.rows(row),
        Group::Clients => clients::rows(&gathered.clients, clock.now, row),
        Group::Shards | Group::Conns => {}
    }
    format.end_rows(output);
}

/// One shard's part of the general figures that add up.
fn figures(controls: &Controls, parts: &mut Parts) -> Vec<(&'static str, u64)> {
    let ((counters, traffic), gauges) = (parts.frontend.counters(), parts.frontend.gauges());
    // Every shard knows of every watcher.
    let watchers = parts.backend.observers().feeds.watchers() as u64;
    let mut figures = vec![
        ("curr_connections", gauges.clients as u64),
        ("total_connections", counters.total_connections),
        ("rejected_connections", counters.rejected_connections),
        ("connection_structures", parts.frontend.connections().ids().count() as u64),
        ("conn_yields", counters.conn_yields),
        ("idle_kicks", counters.idle_kicks),
        ("slow_kicks", counters.slow_kicks),
        ("auth_cmds", counters.auth_cmds),
        ("auth_errors", counters.auth_errors),
        ("auth_denied", counters.auth_denied),
        ("bytes_read", counters.bytes_read),
        ("bytes_written", counters.bytes_written),
        ("buffer_bytes", gauges.buffer_bytes as u64),
        ("buffer_limit_bytes", controls.settings.buffer_budget_bytes as u64),
        ("buffer_waiters", gauges.buffer_waiters as u64),
        ("buffer_waits", counters.buffer_waits),
        ("buffer_failures", counters.buffer_failures),
        ("shards_under_pressure", gauges.under_pressure.into()),
        ("forwarded_requests", traffic.forwarded_calls),
        ("borrowed_batches", parts.activity.borrowed_batches),
        ("wake_ups", parts.host.usage().thread_wake_ups),
        ("malloc_fails", counters.buffer_failures),
        ("log_watchers", if controls.id == ShardId(0) { watchers } else { 0 }),
        ("log_watcher_sent", controls.watched.sent_lines),
        ("log_watcher_skipped", controls.watched.skipped_lines),
        ("cmd_flush", controls.cmd_flush),
        ("cmd_meta", parts.backend.observers().meta_requests()),
    ];
    figures.extend(parts.backend.following().0.figures());
    figures
}

fn shard_rows(parts: &mut Parts, row: Row) {
    let (now, usage) = (parts.backend.clock().now, parts.host.usage());
    let ((_, traffic), gauges) = (parts.frontend.counters(), parts.frontend.gauges());
    let report = parts.backend.store().report(now);
    row(&"requests", &parts.backend.observers().requests());
    row(&"received", &traffic.calls);
    row(&"forwarded", &traffic.forwarded_calls);
    row(&"batches", &parts.activity.messages);
    row(&"borrowed_batches", &parts.activity.borrowed_batches);
    row(&"wake_ups", &usage.thread_wake_ups);
    row(&"connections", &gauges.clients);
    row(&"items", &report.item_count());
    row(&"bytes", &report.bytes());
    row(&"committed_bytes", &report.committed_bytes());
    row(&"limit_bytes", &parts.backend.store().limit_bytes());
    row(&"evictions", &report.evictions());
    row(&"buffer_bytes", &gauges.buffer_bytes);
    row(&"under_pressure", &u8::from(gauges.under_pressure));
    row(&"cpu_seconds", &Seconds(usage.thread_time));
}

fn process_rows(controls: &Controls, host: &dyn Host, clock: Clock, row: Row) {
    let (usage, settings) = (host.usage(), &controls.settings);
    row(&"pid", &usage.pid);
    row(&"uptime", &clock.now.secs());
    row(&"time", &clock.unix_secs());
    row(&"version", &protocol::VERSION);
    row(&"utsuwa_version", &env!("CARGO_PKG_VERSION"));
    row(&"pointer_size", &usize::BITS);
    row(&"rusage_user", &Seconds(usage.user_time));
    row(&"rusage_system", &Seconds(usage.system_time));
    row(&"threads", &settings.store.shards);
    row(&"limit_maxbytes", &settings.memory_bytes);
    row(&"max_connections", &settings.max_connections);
    // Listening never stops: a client past the limit is accepted and told so.
    row(&"accepting_conns", &1);
    row(&"listen_disabled_num", &0);
    row(&"time_in_listen_disabled_us", &0);
    // Tools read these, which count what only memcached has.
    for name in [
        "reserved_fds",
        "unexpected_napi_ids",
        "round_robin_fallback",
        "log_worker_dropped",
        "log_worker_written",
    ] {
        row(&name, &0);
    }
    settings.start_up_rows.iter().for_each(|(name, value)| row(name, value));
    host.rows().iter().for_each(|(name, value)| row(name, value));
}

fn settings_rows(controls: &Controls, gathered: &Gathered, host: &dyn Host, row: Row) {
    let (settings, store) = (&controls.settings, &controls.settings.store);
    let yes_no = |switch| if switch { &"yes" } else { &"no" };
    let dialects = match settings.protocol.dialects {
        Dialects::Any => "auto-negotiate",
        Dialects::Text => "ascii",
        Dialects::Binary => "binary",
    };
    row(&"maxbytes", &settings.memory_bytes);
    row(&"maxconns", &settings.max_connections);
    settings.reported.iter().for_each(|(name, value)| row(name, value));
    row(&"verbosity", &host.verbosity());
    row(&"evictions", if store.evict { &"on" } else { &"off" });
    row(&"shutdown_command", yes_no(settings.allow_shutdown));
    row(&"num_threads", &store.shards);
    row(&"stat_key_prefix", &Escaped::lightly(&[settings.prefix_delimiter]));
    row(&"detail_enabled", yes_no(gathered.detail_enabled));
    row(&"reqs_per_event", &settings.commands_per_turn);
    row(&"cas_enabled", yes_no(store.cas));
    row(&"binding_protocol", &dialects);
    row(&"item_size_max", &store.max_value_bytes);
    row(&"slab_automove", &controls.automove);
    row(&"flush_enabled", yes_no(settings.allow_flush));
    row(&"dump_enabled", yes_no(settings.allow_dumps));
    row(&"watch_enabled", yes_no(settings.allow_watch));
    // The sweep does a crawler's work on each shard's own thread, and no queue is limited by age.
    row(&"lru_crawler", &"yes");
    row(&"lru_maintainer_thread", &"no");
    for name in ["lru_crawler_sleep", "lru_crawler_tocrawl", "hot_max_factor", "warm_max_factor"] {
        row(&name, &0);
    }
    row(&"lru_segmented", &"yes");
    row(&"hot_lru_pct", &store.hot_percent);
    row(&"warm_lru_pct", &store.warm_percent);
    row(&"temp_lru", yes_no(store.temporary_ttl_secs > 0));
    row(&"temporary_ttl", &store.temporary_ttl_secs);
    row(&"idle_timeout", &settings.idle_timeout.map_or(0, |timeout| timeout.as_secs()));
    row(&"counters", &settings.protocol.counters.name());
    row(&"counter_ttl", &settings.protocol.counter_ttl_secs);
    row(&"buffer_budget", &settings.buffer_budget_bytes);
    row(&"lend", yes_no(settings.lend));
}
