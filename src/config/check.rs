//! Checks flags against each other and the host, and turns them into the settings of each layer.

use std::time::Duration;

use super::access;
use super::extended::Extended;
use super::flags::Flags;
use super::layout::{self, Placement};
use super::sources::Variables;
use super::values::anchor;
use crate::client::prefixes;
use crate::protocol::{self, CounterRules};
use crate::service::MemoryFileSettings;
use crate::service::{self, HostCpus, Listen, PasswordFile};
use crate::{shard, store};

/// What HOT and WARM may take together. The rest is COLD, which eviction draws on.
const MAX_HOT_AND_WARM_PERCENT: u8 = 95;

pub fn settings(
    flags: &Flags,
    variables: &mut Variables,
    host: &HostCpus,
) -> Result<service::Settings, String> {
    let extended = Extended::parse(&flags.extended)?;
    refuse_conflicts(flags)?;
    let mut notices = notices(flags, &extended);
    let flash_shards = extended.flash.shards_to_keep(flags);
    let layout = layout::place_shards(flags, host, flash_shards, &mut notices)?;
    let warnings = Vec::from_iter(layout.warning());
    let Placement { cpus, choices, usable_cpus } = layout;
    let sasl_file = variables.take_path(PasswordFile::SASL_VARIABLE);
    Ok(service::Settings {
        shard: shard_settings(flags, &extended, cpus.len())?,
        cpus,
        io: flags.io,
        cpu_choices: choices,
        usable_cpus,
        spin: Duration::from_micros(flags.spin_us),
        listen: Listen {
            endpoints: flags.listen.concat(),
            port: flags.port,
            unix_socket: anchor(&flags.unix_socket)?,
            unix_mode: flags.unix_mask,
            backlog: flags.listen_backlog,
        },
        metrics: flags.metrics_listen.clone(),
        tls: access::tls(flags, &extended, &mut notices)?,
        password_file: access::password_file(flags, sasl_file, &mut notices)?,
        memory_file: anchor(&flags.memory_file)?
            .map(|path| MemoryFileSettings { path, max_age: flags.memory_file_max_age }),
        flash_paths: extended.flash.paths,
        handover: anchor(&flags.handover)?,
        if_changed: flags.if_changed,
        user: flags.user.clone(),
        daemon: flags.daemon,
        pid_file: anchor(&flags.pidfile)?,
        port_file: anchor(&variables.take_path(service::Settings::PORT_FILE_VARIABLE))?,
        lock_memory: flags.lock_memory,
        core_dumps: flags.enable_coredumps,
        verbosity: flags.verbose.into(),
        notices,
        warnings,
    })
}

fn refuse_conflicts(flags: &Flags) -> Result<(), &'static str> {
    if flags.udp_port.is_some_and(|port| port != 0) {
        Err("utsuwa lacks UDP: use -U 0, and point clients at the TCP port")
    } else if flags.handover.is_some() && flags.handover == flags.unix_socket {
        Err("--handover and -s name the same socket: give each its own")
    } else {
        Ok(())
    }
}

/// The row of `stats settings` from which the metrics endpoint learns the prefixes to export.
fn metrics_prefixes(flags: &Flags) -> Result<Option<String>, &'static str> {
    let names = flags.metrics_prefixes.iter().map(|name| name.trim()).filter(|it| !it.is_empty());
    let names = Vec::from_iter(names.map(prefixes::encode));
    let list = names.join(",");
    if names.is_empty() {
        Ok(None)
    } else if names.len() > 32 || list.len() > 4096 {
        Err("--metrics-prefixes takes up to 32 prefixes and 4,096 bytes: name fewer")
    } else if flags.metrics_listen.is_none() {
        Err("--metrics-prefixes needs an endpoint: add --metrics-listen")
    } else if flags.disable_dumping {
        Err("-X forbids the listing that --metrics-prefixes needs: remove one of them")
    } else {
        Ok(Some(list))
    }
}

/// Says which flags were accepted but change nothing.
fn notices(flags: &Flags, extended: &Extended) -> Vec<String> {
    let inert_flags = [
        ("-f", flags.slab_growth_factor.is_some()),
        ("-n", flags.slab_min_size.is_some()),
        ("-N", flags.napi_ids.is_some()),
    ];
    let inert = inert_flags.into_iter().filter_map(|(flag, given)| given.then_some(flag));
    let inert = inert.chain(extended.inert.iter().map(String::as_str)).collect::<Vec<_>>();
    let tuning = format!("ignoring what only tunes memcached's insides: {}", inert.join(", "));

    let unix = flags.unix_socket.is_some();
    [
        (!inert.is_empty(), tuning.as_str()),
        (unix && !flags.listen.is_empty(), "ignoring -l, since -s turns TCP off"),
        (
            flags.counter_ttl.is_some() && flags.counters == CounterRules::Memcached,
            "ignoring --counter-ttl: only --counters create and signed create counters",
        ),
    ]
    .into_iter()
    .filter(|&(applies, _)| applies)
    .map(|(_, notice)| notice)
    .chain(extended.flash.notice())
    .map(str::to_owned)
    .collect()
}

fn shard_settings(
    flags: &Flags,
    extended: &Extended,
    shards: usize,
) -> Result<shard::Settings, String> {
    let defaults = shard::Settings::default();
    let (hot_percent, warm_percent) = lru_shares(extended, &defaults.store)?;
    let buffer_budget_bytes =
        flags.buffer_budget.unwrap_or(shard::Settings::default_buffer_budget(flags.max_item_size));
    Ok(shard::Settings {
        store: store::Settings {
            shards: shards as u16,
            limit_bytes: flags.memory_limit / shards,
            max_value_bytes: flags.max_item_size,
            evict: !flags.disable_evictions,
            cas: !flags.disable_cas,
            hot_percent,
            warm_percent,
            temporary_ttl_secs: extended
                .temporary_ttl_secs
                .unwrap_or(defaults.store.temporary_ttl_secs),
            expected_items: extended.hashpower.map_or(0, |power| (1 << power) / shards),
            huge_pages: flags.enable_largepages,
            flash: extended.flash.settings(flags, shards, buffer_budget_bytes)?,
            ..defaults.store
        },
        protocol: protocol::Settings {
            dialects: flags.protocol,
            max_value_bytes: flags.max_item_size,
            counters: flags.counters,
            counter_ttl_secs: flags.counter_ttl.unwrap_or(0),
        },
        memory_bytes: flags.memory_limit,
        max_connections: flags.conn_limit,
        commands_per_turn: flags.max_reqs_per_event,
        buffer_budget_bytes,
        lend: flags.lend,
        compress: flags.compress,
        idle_timeout: Some(extended.idle_timeout).filter(|timeout| !timeout.is_zero()),
        require_login: flags.auth_file.is_some() || flags.enable_sasl,
        allow_flush: !flags.disable_flush_all,
        allow_dumps: !flags.disable_dumping,
        allow_watch: !flags.disable_watch,
        allow_shutdown: flags.enable_shutdown,
        detail: flags.prefix_delimiter.is_some(),
        prefix_delimiter: flags.prefix_delimiter.unwrap_or(defaults.prefix_delimiter),
        reported: Vec::from_iter(metrics_prefixes(flags)?.map(|list| ("metrics_prefixes", list))),
        start_up_rows: Vec::new(),
    })
}

/// Returns HOT's and WARM's shares. If only one was given, the other's default is lowered to fit
/// beside it.
fn lru_shares(extended: &Extended, defaults: &store::Settings) -> Result<(u8, u8), String> {
    let beside = |other: Option<u8>| MAX_HOT_AND_WARM_PERCENT - other.unwrap_or(0);
    let (hot, warm) = (extended.hot_percent, extended.warm_percent);
    let (hot, warm) = (
        hot.unwrap_or(defaults.hot_percent.min(beside(warm))),
        warm.unwrap_or(defaults.warm_percent.min(beside(hot))),
    );
    if hot + warm > MAX_HOT_AND_WARM_PERCENT {
        return Err(format!(
            "-o hot_lru_pct={hot},warm_lru_pct={warm} leaves too little to evict from: keep the \
             sum at {MAX_HOT_AND_WARM_PERCENT} or less"
        ));
    }
    Ok((hot, warm))
}
