//! What the process says of itself: the start-up line, warnings, and its rows of `stats settings`.
//!
//! All of it describes the sockets as they are really bound, and none of it holds a secret.

use std::net::SocketAddr;
use std::path::Path;

use super::host::{self, CpuList};
use super::listen::{Listening, tcp_address};
use super::settings::Settings;
use crate::protocol::{Dialects, Escaped};
use crate::runtime::{ClientCertificates, Listener};

const MIB: usize = 1 << 20;

pub fn start_up_line(settings: &Settings, listening: &Listening, io_driver: &str) -> String {
    let addresses: Vec<_> = listening.listeners().iter().map(describe).collect();
    let metrics = listening.metrics_address();
    let listen = &settings.listen;
    let origin = if listening.are_inherited() {
        " (from systemd, in place of -l, -p and -s)"
    } else if listen.endpoints.is_empty() && listen.unix_socket.is_none() {
        " (loopback only; -l chooses others)"
    } else {
        ""
    };
    let mut cpus: Vec<_> = settings.cpus.iter().flatten().copied().collect();
    cpus.sort_unstable();
    cpus.dedup();
    let cores = match cpus.len() {
        0 => "not pinned".into(),
        1 => format!("pinned to core {}", CpuList(&cpus)),
        _ => format!("pinned to cores {}", CpuList(&cpus)),
    };
    let shards = settings.cpus.len();
    format!(
        "version {} listening on {}{origin}; {shards} shard{}, {cores}; \
         {io_driver}, lending {}; {} MiB{}{}{}",
        env!("CARGO_PKG_VERSION"),
        addresses.join(", "),
        if shards == 1 { "" } else { "s" },
        if settings.shard.lend { "on" } else { "off" },
        settings.shard.memory_bytes / MIB,
        if settings.shard.compress { ", compressed" } else { "" },
        if settings.password_file.is_some() { "; login required" } else { "" },
        metrics.map(|address| format!("; metrics on http://{address}/metrics")).unwrap_or_default(),
    )
}

fn describe(listener: &Listener) -> String {
    let address = tcp_address(listener).map(|address| address.to_string());
    let address = address.or_else(|| unix_path(listener)).unwrap_or("an unnamed socket".into());
    let tls = listener.rules.tls.map(|rule| match rule {
        ClientCertificates::Required => "mutual TLS",
        _ => "TLS",
    });
    let dialects = listener.rules.dialects.map(|dialects| match dialects {
        Dialects::Any => "any protocol",
        Dialects::Text => "ascii only",
        Dialects::Binary => "binary only",
    });
    let rules = tls.into_iter().chain(dialects).collect::<Vec<_>>().join(", ");
    if rules.is_empty() { address } else { format!("{address} ({rules})") }
}

fn unix_path(listener: &Listener) -> Option<String> {
    Some(listener.socket.local_addr().ok()?.as_pathname()?.display().to_string())
}

/// TLS alone checks no client, so only passwords or required certificates close a listener.
pub fn exposure_warning(listeners: &[Listener], passwords: bool) -> Option<String> {
    let is_open = |listener: &&Listener| listener.rules.tls != Some(ClientCertificates::Required);
    let open = listeners.iter().filter(is_open).filter_map(tcp_address);
    let exposed = open.filter(|address| !address.ip().to_canonical().is_loopback());
    let exposed = exposed.map(|address| address.to_string()).collect::<Vec<_>>().join(" or ");
    (!exposed.is_empty() && !passwords).then(|| {
        format!(
            "whoever reaches {exposed} can read and change every item: require passwords (-Y) or \
             client certificates (-Z with ssl_verify_mode=2), or keep the port behind a firewall"
        )
    })
}

pub fn memory_warning(settings: &Settings) -> Option<String> {
    let limits = [
        (host::cgroup_memory_bytes(), "the cgroup's memory limit", "raise the limit"),
        (host::memory_bytes(), "the host's memory", "add memory"),
    ];
    let limits = limits.into_iter().filter_map(|(bytes, what, cure)| Some((bytes?, what, cure)));
    let (limit_bytes, what, cure) = limits.min()?;
    let (limit_mib, memory_mib) = (limit_bytes / MIB, settings.shard.memory_bytes / MIB);
    // The program itself and each core's rings and stack come on top of -m.
    let overhead_mib = 4 + settings.cpus.len();
    (memory_mib + overhead_mib > limit_mib).then(|| {
        format!(
            "-m {memory_mib} and {overhead_mib} MiB of overhead do not fit {what} of {limit_mib} \
             MiB, so the kernel will kill a full cache: lower -m or {cure}"
        )
    })
}

pub fn settings_rows(settings: &Settings, listeners: &[Listener]) -> Vec<(&'static str, String)> {
    let yes_no = |on| if on { "yes" } else { "no" }.to_owned();
    // Tools split these rows at spaces and expect three words.
    let word = |text: Option<String>| match text.filter(|text| !text.is_empty()) {
        Some(text) => Escaped::lightly(text.as_bytes()).to_string(),
        None => "NULL".into(),
    };
    let file = |path: Option<&Path>| word(path.map(|path| path.display().to_string()));
    let tcp: Vec<_> = listeners.iter().filter_map(tcp_address).collect();
    let interfaces = tcp.iter().map(SocketAddr::to_string).collect::<Vec<_>>().join(",");
    let logins_unless =
        |dialects| settings.password_file.is_some() && settings.shard.protocol.dialects != dialects;
    let mut rows = vec![
        ("tcpport", tcp.first().map_or(0, SocketAddr::port).to_string()),
        ("udpport", "0".into()),
        ("inter", word(Some(interfaces))),
        ("domain_socket", word(listeners.iter().find_map(unix_path))),
        ("umask", format!("{:o}", settings.listen.unix_mode)),
        ("tcp_backlog", settings.listen.backlog.to_string()),
        ("auth_enabled_sasl", yes_no(logins_unless(Dialects::Text))),
        ("auth_enabled_ascii", yes_no(logins_unless(Dialects::Binary))),
        ("memory_file", file(settings.memory_file.as_ref().map(|file| &*file.path))),
        ("handover", file(settings.handover.as_deref())),
        ("compress", yes_no(settings.shard.compress)),
        ("spin_us", settings.spin.as_micros().to_string()),
        ("ssl_enabled", yes_no(settings.tls.is_some())),
    ];
    if let Some(flash) = &settings.shard.store.flash {
        rows.extend([
            ("ext_item_size", flash.item_bytes.to_string()),
            ("ext_write_rate", flash.write_rate.unwrap_or(0).to_string()),
        ]);
    }
    if let Some(tls) = &settings.tls {
        rows.extend([
            ("ssl_chain_cert", file(Some(&tls.chain_file))),
            ("ssl_ca_cert", file(tls.authorities_file.as_deref())),
            ("ssl_verify_mode", (tls.client_certificates as u8).to_string()),
            ("ssl_ciphers", tls.ciphers.to_string()),
            ("ssl_session_cache", yes_no(tls.session_cache)),
            ("ssl_min_version", tls.min_version.to_string()),
        ]);
    }
    rows
}

#[cfg(test)]
mod tests {
    use socket2::{Domain, Socket, Type};

    use super::*;
    use crate::runtime::Rules;

    /// Bound but never listening, so that the test exposes nothing.
    fn bound(address: &str, tls: Option<ClientCertificates>) -> Listener {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&address.parse::<SocketAddr>().unwrap().into()).unwrap();
        Listener { socket, rules: Rules { tls, dialects: None } }
    }

    #[test]
    fn a_listener_beyond_loopback_is_warned_of_unless_it_requires_passwords_or_certificates() {
        for (address, tls, passwords, warned) in [
            ("0.0.0.0:0", None, false, true),
            ("0.0.0.0:0", Some(ClientCertificates::Ignored), false, true),
            ("0.0.0.0:0", Some(ClientCertificates::Optional), false, true),
            ("0.0.0.0:0", Some(ClientCertificates::Required), false, false),
            ("0.0.0.0:0", None, true, false),
            ("127.0.0.1:0", None, false, false),
        ] {
            let listeners = [bound("127.0.0.1:0", None), bound(address, tls)];
            assert_eq!(exposure_warning(&listeners, passwords).is_some(), warned, "{address}");
        }
    }
}
