//! Checks flags against each other and the host, and turns them into the settings of each layer.

use std::path::PathBuf;
use std::time::Duration;

use super::extended::Extended;
use super::flags::Flags;
use super::layout;
use crate::protocol::{self, Counters, Dialects};
use crate::runtime::service::{self, ClientCertificates, Host, Listen, TlsSettings};
use crate::{shard, store};

/// What HOT and WARM may take together. The rest is COLD, which eviction draws on.
const MAX_HOT_AND_WARM_PERCENT: u8 = 95;

pub fn settings(flags: &Flags, host: &Host) -> Result<service::Settings, String> {
    let extended = Extended::parse(&flags.extended)?;
    refuse_conflicts(flags)?;
    let mut notices = notices(flags, &extended);
    let cpus = layout::place_shards(flags, host, &mut notices)?;
    Ok(service::Settings {
        shard: shard_settings(flags, &extended, cpus.len())?,
        cpus,
        io: flags.io,
        spin: Duration::from_micros(flags.spin_us),
        listen: Listen {
            endpoints: flags.listen.concat(),
            port: flags.port,
            unix_socket: anchor(&flags.unix_socket)?,
            unix_mode: flags.unix_mask,
            backlog: flags.listen_backlog,
        },
        metrics: flags.metrics_listen.clone(),
        tls: flags.enable_ssl.then(|| tls_settings(&extended)).transpose()?,
        password_file: anchor(&flags.auth_file)?,
        user: flags.user.clone(),
        daemon: flags.daemon,
        pid_file: anchor(&flags.pidfile)?,
        lock_memory: flags.lock_memory,
        core_dumps: flags.enable_coredumps,
        verbosity: flags.verbose.into(),
        notices,
    })
}

fn refuse_conflicts(flags: &Flags) -> Result<(), &'static str> {
    if flags.udp_port.is_some_and(|port| port != 0) {
        Err("utsuwa lacks UDP: use -U 0, and point clients at the TCP port")
    } else if flags.memory_file.is_some() {
        Err("utsuwa lacks a restartable cache (-e, --memory-file): remove the flag")
    } else if flags.enable_sasl && flags.auth_file.is_none() {
        Err("-S needs passwords: add -Y FILE, with a USER:PASSWORD on each line")
    } else if flags.enable_sasl && flags.protocol == Dialects::Text {
        Err("-S needs the binary protocol, which -B ascii turns off: remove one of them")
    } else if !flags.enable_ssl && flags.listen.iter().flatten().any(|endpoint| endpoint.plain) {
        Err("-l notls: exempts a listener from TLS, which is off: add -Z or remove the prefix")
    } else {
        Ok(())
    }
}

/// Says which flags were accepted but change nothing.
fn notices(flags: &Flags, extended: &Extended) -> Vec<String> {
    let inert_flags = [
        ("-f", flags.slab_growth_factor.is_some()),
        ("-n", flags.slab_min_size.is_some()),
        ("-N", flags.napi_ids.is_some()),
        ("-W", flags.disable_watch),
    ];
    let inert = inert_flags.into_iter().filter_map(|(flag, given)| given.then_some(flag));
    let inert = inert.chain(extended.inert.iter().map(String::as_str)).collect::<Vec<_>>();
    let tuning = format!("ignoring what only tunes memcached's insides: {}", inert.join(", "));

    let unix = flags.unix_socket.is_some();
    let verifies = extended.client_certificates != ClientCertificates::Ignored;
    [
        (!inert.is_empty(), tuning.as_str()),
        (unix && !flags.listen.is_empty(), "ignoring -l, since -s turns TCP off"),
        (unix && flags.enable_ssl, "the Unix socket speaks no TLS: -Z applies to TCP only"),
        (
            !flags.enable_ssl && (extended.chain_file.is_some() || verifies),
            "ignoring the ssl_ options: add -Z to turn TLS on",
        ),
        (
            flags.enable_ssl && extended.authorities_file.is_some() && !verifies,
            "ignoring ssl_ca_cert: add -o ssl_verify_mode=2 to require client certificates",
        ),
        (
            flags.counter_ttl.is_some() && flags.counters == Counters::Memcached,
            "ignoring --counter-ttl: only --counters create and signed create counters",
        ),
    ]
    .into_iter()
    .filter(|&(applies, _)| applies)
    .map(|(_, notice)| notice.to_owned())
    .collect()
}

fn shard_settings(
    flags: &Flags,
    extended: &Extended,
    shards: usize,
) -> Result<shard::Settings, String> {
    let defaults = shard::Settings::default();
    let (hot_percent, warm_percent) = lru_shares(extended, &defaults.store)?;
    let idle_timeout = Duration::from_secs(extended.idle_timeout_secs.into());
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
        buffer_budget_bytes: flags.buffer_budget,
        idle_timeout: Some(idle_timeout).filter(|timeout| !timeout.is_zero()),
        require_login: flags.auth_file.is_some(),
        allow_flush: !flags.disable_flush_all,
        allow_dumps: !flags.disable_dumping,
        allow_shutdown: flags.enable_shutdown,
        detail: flags.prefix_delimiter.is_some(),
        prefix_delimiter: flags.prefix_delimiter.unwrap_or(defaults.prefix_delimiter),
        reported: Vec::new(),
    })
}

/// A share that was not given yields to the one that was.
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

fn tls_settings(extended: &Extended) -> Result<TlsSettings, String> {
    let chain_file = anchor(&extended.chain_file)?
        .ok_or("-Z needs a certificate: add -o ssl_chain_cert=FILE,ssl_key=FILE")?;
    let authorities_file = match extended.client_certificates {
        ClientCertificates::Ignored => None,
        _ => Some(anchor(&extended.authorities_file)?.ok_or(
            "ssl_verify_mode needs the authority that signs clients: add -o ssl_ca_cert=FILE",
        )?),
    };
    Ok(TlsSettings {
        key_file: anchor(&extended.key_file)?.unwrap_or_else(|| chain_file.clone()),
        chain_file,
        authorities_file,
        client_certificates: extended.client_certificates,
        min_version: extended.min_version,
        resumption: extended.resumption,
    })
}

/// Files are read again and removed later, when `-d` has left the working directory.
fn anchor(path: &Option<PathBuf>) -> Result<Option<PathBuf>, String> {
    let absolute = path.as_ref().map(std::path::absolute).transpose();
    absolute.map_err(|error| format!("no working directory ({error}): give absolute paths"))
}
