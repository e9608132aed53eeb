//! What each shard adds to the answer to `stats`, and how the sum is laid out.

use std::fmt::{self, Display};
use std::time::Duration;

use super::Shard;
use super::admin::{SLICE_BYTES, Tour, Visit};
use super::conn::Phase;
use super::hotkeys::HotKey;
use super::prefixes::PrefixCounts;
use crate::op::ShardId;
use crate::protocol::{self, Dialects, Escaped, Group};
use crate::store::Report;

const HOT_KEYS_SHOWN: usize = 20;

/// A shard's own counts since start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub total_connections: u64,
    pub rejected_connections: u64,
    pub cmd_flush: u64,
    pub auth_cmds: u64,
    pub auth_errors: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub idle_kicks: u64,
    pub slow_kicks: u64,
    pub buffer_waits: u64,
}

/// The sums of the shards that a tour has visited.
#[derive(Debug, Default)]
pub struct Findings {
    report: Report,
    figures: Vec<(&'static str, u64)>,
    hot_keys: Vec<(HotKey, ShardId)>,
    pub prefixes: PrefixCounts,
}

/// Seconds and microseconds, as memcached writes CPU time.
struct Seconds(Duration);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:06}", self.0.as_secs(), self.0.subsec_micros())
    }
}

impl Shard {
    pub(super) fn contribute(&mut self, group: Group, tour: &mut Tour) -> Visit {
        let (now, findings) = (self.now(), &mut tour.findings);
        match group {
            Group::General | Group::Items | Group::Slabs | Group::Sizes => {
                findings.report.merge(&self.owner.store.report(now));
                let figures = self.figures();
                findings.figures.resize(figures.len(), ("", 0));
                findings
                    .figures
                    .iter_mut()
                    .zip(figures)
                    .for_each(|(sum, (name, figure))| *sum = (name, sum.1 + figure));
            }
            Group::HotKeys => {
                findings.hot_keys.extend(self.owner.hot_keys.list(now).map(|key| (key, self.id)));
                findings
                    .hot_keys
                    .sort_by(|(a, _), (b, _)| b.requests_per_sec.total_cmp(&a.requests_per_sec));
                findings.hot_keys.truncate(HOT_KEYS_SHOWN);
            }
            Group::Shards => self.list_shard(tour),
            Group::Conns => return self.list_conns(tour),
            Group::Settings => {}
        }
        Visit::Complete
    }

    /// Writes what a tour found, back on the shard of its connection.
    pub(super) fn conclude(&self, group: Group, tour: &mut Tour) {
        let Tour { voice, findings, output, .. } = tour;
        let mut row = |name: &dyn Display, value: &dyn Display| voice.row(name, value, output);
        let report = &findings.report;
        match group {
            Group::General => {
                self.process_rows(&mut row);
                findings.figures.iter().for_each(|(name, figure)| row(name, figure));
                report.general(&mut |name, figure| row(&name, &figure));
            }
            Group::Items => report.items(&mut |name, figure| row(&name, &figure)),
            Group::Slabs => report.slabs(&mut |name, figure| row(&name, &figure)),
            Group::Sizes => report.sizes(&mut |name, figure| row(&name, &figure)),
            Group::Settings => self.settings_rows(&mut row),
            Group::HotKeys => {
                for (rank, (hot, shard)) in (1..).zip(&findings.hot_keys) {
                    row(&format_args!("{rank}:key"), &Escaped::lightly(&hot.key));
                    row(&format_args!("{rank}:requests_per_sec"), &hot.requests_per_sec.ceil());
                    row(&format_args!("{rank}:bytes_per_sec"), &hot.bytes_per_sec.ceil());
                    row(&format_args!("{rank}:shard"), &shard.0);
                }
            }
            Group::Shards | Group::Conns => {}
        }
        voice.end_rows(output);
    }

    /// This shard's part of the general figures that add up.
    fn figures(&self) -> [(&'static str, u64); 16] {
        let counters = &self.counters;
        [
            ("curr_connections", self.conns.clients() as u64),
            ("total_connections", counters.total_connections),
            ("rejected_connections", counters.rejected_connections),
            ("idle_kicks", counters.idle_kicks),
            ("slow_kicks", counters.slow_kicks),
            ("auth_cmds", counters.auth_cmds),
            ("auth_errors", counters.auth_errors),
            ("bytes_read", counters.bytes_read),
            ("bytes_written", counters.bytes_written),
            ("buffer_bytes", self.buffers.held_bytes() as u64),
            ("buffer_limit_bytes", self.settings.buffer_budget_bytes as u64),
            ("buffer_waiters", self.pressure.waiters() as u64),
            ("buffer_waits", counters.buffer_waits),
            ("forwarded_requests", self.router.traffic.forwarded_calls),
            ("cmd_flush", counters.cmd_flush),
            ("cmd_meta", self.owner.meta_requests),
        ]
    }

    fn process_rows(&self, row: &mut impl FnMut(&dyn Display, &dyn Display)) {
        let (process, clock, settings) = (self.host.process(), self.context.clock, &self.settings);
        row(&"pid", &process.pid);
        row(&"uptime", &clock.now.secs());
        row(&"time", &clock.unix_secs());
        row(&"version", &protocol::VERSION);
        row(&"utsuwa_version", &env!("CARGO_PKG_VERSION"));
        row(&"pointer_size", &usize::BITS);
        row(&"rusage_user", &Seconds(process.user_time));
        row(&"rusage_system", &Seconds(process.system_time));
        row(&"threads", &settings.store.shards);
        row(&"limit_maxbytes", &settings.memory_bytes);
        row(&"max_connections", &settings.max_connections);
        // Listening never stops: a client past the limit is accepted and told so.
        row(&"accepting_conns", &1);
        row(&"listen_disabled_num", &0);
    }

    fn settings_rows(&self, row: &mut impl FnMut(&dyn Display, &dyn Display)) {
        let (settings, store) = (&self.settings, &self.settings.store);
        let yes_no = |switch| if switch { &"yes" } else { &"no" };
        let dialects = match settings.protocol.dialects {
            Dialects::Any => "auto-negotiate",
            Dialects::Text => "ascii",
            Dialects::Binary => "binary",
        };
        row(&"maxbytes", &settings.memory_bytes);
        row(&"maxconns", &settings.max_connections);
        settings.reported.iter().for_each(|(name, value)| row(name, value));
        row(&"verbosity", &self.host.verbosity());
        row(&"evictions", if store.evict { &"on" } else { &"off" });
        row(&"shutdown_command", yes_no(settings.allow_shutdown));
        row(&"num_threads", &store.shards);
        row(&"stat_key_prefix", &Escaped::lightly(&[settings.prefix_delimiter]));
        row(&"detail_enabled", yes_no(self.owner.prefixes.enabled));
        row(&"reqs_per_event", &settings.commands_per_turn);
        row(&"cas_enabled", yes_no(store.cas));
        row(&"binding_protocol", &dialects);
        row(&"item_size_max", &store.max_value_bytes);
        row(&"slab_automove", &self.automove);
        row(&"flush_enabled", yes_no(settings.allow_flush));
        row(&"dump_enabled", yes_no(settings.allow_dumps));
        row(&"lru_segmented", &"yes");
        row(&"hot_lru_pct", &store.hot_percent);
        row(&"warm_lru_pct", &store.warm_percent);
        row(&"temp_lru", yes_no(store.temporary_ttl_secs > 0));
        row(&"temporary_ttl", &store.temporary_ttl_secs);
        row(&"idle_timeout", &settings.idle_timeout.map_or(0, |timeout| timeout.as_secs()));
        row(&"counters", &settings.protocol.counters.name());
        row(&"counter_ttl", &settings.protocol.counter_ttl_secs);
        row(&"buffer_budget", &settings.buffer_budget_bytes);
    }

    fn list_shard(&self, tour: &mut Tour) {
        let (report, traffic) = (self.owner.store.report(self.now()), self.router.traffic);
        let mut row = |name, value: &dyn Display| {
            tour.voice.row(format_args!("{}:{name}", self.id.0), value, &mut tour.output)
        };
        row("requests", &self.owner.requests);
        row("received", &traffic.calls);
        row("forwarded", &traffic.forwarded_calls);
        row("batches", &traffic.messages);
        row("connections", &self.conns.clients());
        row("items", &report.item_count());
        row("bytes", &report.bytes());
        row("committed_bytes", &report.committed_bytes());
        row("limit_bytes", &self.settings.store.limit_bytes);
        row("evictions", &report.evictions());
        row("buffer_bytes", &self.buffers.held_bytes());
        row("cpu_seconds", &Seconds(self.host.thread_time()));
    }

    fn list_conns(&self, tour: &mut Tour) -> Visit {
        let Tour { voice, output, conns_listed, .. } = tour;
        let row = |socket: super::SocketId, name, value: &dyn Display, output: &mut _| {
            voice.row(format_args!("{}:{name}", socket.0), value, output);
        };
        if self.id == ShardId(0) && *conns_listed == 0 {
            for socket in self.host.listeners() {
                self.host
                    .local_address(socket)
                    .inspect(|address| row(socket, "addr", address, output));
                row(socket, "state", &"conn_listening", output);
            }
        }
        for id in self.conns.ids().skip(*conns_listed) {
            let conn = &self.conns[id];
            *conns_listed += 1;
            let state = match conn.phase {
                _ if conn.internal => continue,
                Phase::Reading { .. } if conn.inbox.is_none() => "conn_waiting",
                Phase::Reading { .. } => "conn_nread",
                Phase::Ready | Phase::Running => "conn_parse_cmd",
                Phase::Waiting => "conn_buffer_wait",
                Phase::Sending { .. } => "conn_mwrite",
                Phase::Closed | Phase::Released => continue,
            };
            let socket = conn.socket;
            self.host.peer_address(socket).inspect(|address| row(socket, "addr", address, output));
            self.host
                .local_address(socket)
                .inspect(|address| row(socket, "listen_addr", address, output));
            row(socket, "state", &state, output);
            row(
                socket,
                "secs_since_last_cmd",
                &self.now().since(conn.last_active).as_secs(),
                output,
            );
            if output.len() >= SLICE_BYTES {
                return Visit::Partial;
            }
        }
        Visit::Complete
    }
}
