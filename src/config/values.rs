//! The values of single flags, read as people type them. Each error says what would be accepted.

use std::net::Ipv6Addr;

use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::op::ShardId;
use crate::protocol::{Counters, Dialects};
use crate::runtime::IoChoice;
use crate::runtime::service::{Endpoint, Host};
use crate::store;

const KIB: usize = 1 << 10;
pub const MIB: usize = 1 << 20;
const GIB: usize = 1 << 30;

/// A size with an optional unit, such as `512k`, `2G` or `64MiB`. Units are powers of 1024.
fn size(text: &str, bare_unit_bytes: usize) -> Result<usize, String> {
    let text = text.trim().to_ascii_lowercase();
    let (digits, unit) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    let unit_bytes = match unit.trim_start() {
        "" => Some(bare_unit_bytes),
        "k" | "kb" | "ki" | "kib" => Some(KIB),
        "m" | "mb" | "mi" | "mib" => Some(MIB),
        "g" | "gb" | "gi" | "gib" => Some(GIB),
        _ => None,
    };
    let unit_bytes = unit_bytes
        .filter(|_| !digits.is_empty())
        .ok_or("use a whole number, with k, m or g if you like")?;
    // What is too large to count is past every limit, and the caller names its own.
    Ok(digits.parse().unwrap_or(usize::MAX).saturating_mul(unit_bytes))
}

fn size_within(text: &str, bare_unit: usize, least: usize, most: usize) -> Result<usize, String> {
    let bytes = size(text, bare_unit)?;
    if !(least..=most).contains(&bytes) {
        return Err(format!("use {} to {}", format_size(least), format_size(most)));
    }
    Ok(bytes)
}

/// The shortest exact spelling that `-I` would read back.
pub fn format_size(bytes: usize) -> String {
    [(GIB, 'g'), (MIB, 'm'), (KIB, 'k')]
        .into_iter()
        .find(|&(unit, _)| bytes.is_multiple_of(unit))
        .map_or_else(|| bytes.to_string(), |(unit, letter)| format!("{}{letter}", bytes / unit))
}

pub fn memory(text: &str) -> Result<usize, String> {
    size_within(text, MIB, MIB, ShardId::LIMIT * store::Settings::MAX_LIMIT_BYTES)
}

pub fn item_size(text: &str) -> Result<usize, String> {
    size_within(text, 1, KIB, GIB)
}

pub fn buffer_budget(text: &str) -> Result<usize, String> {
    size_within(text, 1, 4 * MIB, 64 * GIB)
}

pub fn positive(text: &str) -> Result<usize, String> {
    let number = text.parse().ok().filter(|n| (1..=i32::MAX as usize).contains(n));
    number.ok_or_else(|| format!("use a whole number from 1 to {}", i32::MAX))
}

pub fn growth_factor(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|&factor| factor > 1.0).ok_or("use a number above 1")
}

pub fn file_mode(text: &str) -> Result<u32, &'static str> {
    let mode = u32::from_str_radix(text, 8).ok().filter(|&mode| mode <= 0o777);
    mode.ok_or("use octal permissions, such as 660")
}

pub fn delimiter(text: &str) -> Result<u8, &'static str> {
    match text.as_bytes() {
        &[byte] if byte.is_ascii_graphic() => Ok(byte),
        _ => Err("use one printable ASCII character"),
    }
}

pub fn counters() -> impl TypedValueParser<Value = Counters> {
    one_of([
        ("memcached", Counters::Memcached),
        ("create", Counters::Create),
        ("signed", Counters::Signed),
    ])
}

pub fn dialects() -> impl TypedValueParser<Value = Dialects> {
    one_of([("auto", Dialects::Any), ("ascii", Dialects::Text), ("binary", Dialects::Binary)])
}

pub fn io_driver() -> impl TypedValueParser<Value = IoChoice> {
    one_of([("auto", IoChoice::Auto), ("uring", IoChoice::Uring), ("epoll", IoChoice::Epoll)])
}

fn one_of<T, const N: usize>(choices: [(&'static str, T); N]) -> impl TypedValueParser<Value = T>
where
    T: Copy + Send + Sync + 'static,
{
    PossibleValuesParser::new(choices.map(|(name, _)| name)).try_map(move |given| {
        let choice = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given));
        choice.map(|&(_, value)| value).ok_or("not one of the choices")
    })
}

/// A list such as `0-3,8`, in the order given and without repeats.
pub fn cpus(text: &str) -> Result<Vec<usize>, String> {
    let number = |text: &str| text.trim().parse().ok().filter(|&cpu| cpu < Host::CPU_LIMIT);
    let mut cpus = Vec::new();
    for part in text.split(',') {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let range = number(first).zip(number(last)).filter(|(first, last)| first <= last);
        let (first, last) = range.ok_or_else(|| {
            format!("use CPU numbers below {} and rising ranges, such as 0-3,8", Host::CPU_LIMIT)
        })?;
        for cpu in first..=last {
            if !cpus.contains(&cpu) {
                cpus.push(cpu);
            }
        }
    }
    Ok(cpus)
}

pub fn endpoints(text: &str) -> Result<Vec<Endpoint>, String> {
    let entries = text.split([',', ';', ' ']).filter(|entry| !entry.is_empty());
    let endpoints = entries.map(endpoint).collect::<Result<Vec<_>, _>>()?;
    if endpoints.is_empty() {
        return Err("name a host, or leave -l out to listen on loopback".into());
    }
    Ok(endpoints)
}

fn endpoint(entry: &str) -> Result<Endpoint, String> {
    let (plain, address) = entry.strip_prefix("notls:").map_or((false, entry), |a| (true, a));
    for (prefix, cure) in [
        ("btls:", "-o ssl_verify_mode sets this for all"),
        ("mtls:", "-o ssl_verify_mode sets this for all"),
        ("proto[", "-B sets the protocol for all"),
        ("tag[", "leave the tag out"),
        ("tag_", "leave the tag out"),
    ] {
        if address.starts_with(prefix) {
            return Err(format!("utsuwa has no '{prefix}' setting for one listener: {cure}"));
        }
    }
    let (host, port) = host_and_port(address)?;
    Ok(Endpoint { host: host.to_owned(), port, plain })
}

/// `HOST:PORT`; or `PORT` for loopback; or `:PORT` for every interface, as exporters have it.
pub fn metrics_endpoint(text: &str) -> Result<Endpoint, String> {
    let (host, port) = match (text.parse(), text.strip_prefix(':').map(str::parse)) {
        (Ok(port), _) => ("127.0.0.1", Some(port)),
        (_, Some(Ok(port))) => ("*", Some(port)),
        _ => host_and_port(text)?,
    };
    if port.is_none() {
        return Err("add a port, as in 127.0.0.1:9150".into());
    }
    Ok(Endpoint { host: host.to_owned(), port, plain: true })
}

fn host_and_port(address: &str) -> Result<(&str, Option<u16>), &'static str> {
    const FORMS: &str = "use HOST, HOST:PORT or [IPV6]:PORT, with a port up to 65535";
    let is_ipv6 =
        |host: &str| host.split('%').next().is_some_and(|a| a.parse::<Ipv6Addr>().is_ok());
    let (host, port) = if let Some(bracketed) = address.strip_prefix('[') {
        match bracketed.split_once(']').ok_or(FORMS)? {
            (host, "") => (host, None),
            (host, rest) => (host, Some(rest.strip_prefix(':').ok_or(FORMS)?)),
        }
    } else if is_ipv6(address) {
        (address, None)
    } else {
        address.split_once(':').map_or((address, None), |(host, port)| (host, Some(port)))
    };
    // The resolver would read a port given by mistake, such as 11211, as the address 0.0.43.203.
    if host.is_empty() || host != "0" && host.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(FORMS);
    }
    Ok((host, port.map(str::parse).transpose().map_err(|_| FORMS)?))
}
