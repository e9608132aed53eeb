//! The addresses of `-l` and `--metrics-listen`, with memcached's prefixes for one listener.

use std::net::Ipv6Addr;

use super::values;
use crate::protocol::Dialects;
use crate::runtime::ClientCertificates;
use crate::service::{Endpoint, Security};

const SECURITY_PREFIXES: [(&str, Security); 3] = [
    ("notls:", Security::Plain),
    ("btls:", Security::Tls(ClientCertificates::Ignored)),
    ("mtls:", Security::Tls(ClientCertificates::Required)),
];

pub fn endpoints(text: &str) -> Result<Vec<Endpoint>, String> {
    let entries = text.split([',', ';', ' ']).filter(|entry| !entry.is_empty());
    let endpoints = entries.map(endpoint).collect::<Result<Vec<_>, _>>()?;
    if endpoints.is_empty() {
        return Err("name a host, or leave -l out to listen on loopback".into());
    }
    Ok(endpoints)
}

fn endpoint(mut entry: &str) -> Result<Endpoint, String> {
    let (mut security, mut dialects) = (None, None);
    loop {
        let secured = |&(prefix, security)| Some((security, strip_prefix(entry, prefix)?));
        let enclosed = |open, close| strip_prefix(entry, open)?.split_once(close);
        if let Some((rule, rest)) = SECURITY_PREFIXES.iter().find_map(secured) {
            if security.replace(rule).is_some() {
                return Err("give a listener only one of notls:, btls: and mtls:".into());
            }
            entry = rest;
        } else if let Some((name, rest)) = enclosed("proto[", "]:") {
            (dialects, entry) = (Some(protocol(name)?), rest);
        } else if let Some((_, rest)) = enclosed("tag[", "]:").or_else(|| enclosed("tag_", "_:")) {
            // Only memcached's proxy reads a tag.
            entry = rest;
        } else {
            let (host, port) = host_and_port(entry)?;
            return Ok(Endpoint { host: host.to_owned(), port, security, dialects });
        }
    }
}

fn strip_prefix<'a>(text: &'a str, prefix: &str) -> Option<&'a str> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

fn protocol(name: &str) -> Result<Dialects, &'static str> {
    match &*name.to_ascii_lowercase() {
        "ascii" => Ok(Dialects::Text),
        "binary" => Ok(Dialects::Binary),
        "negotiating" | "auto" => Ok(Dialects::Any),
        "proxy" => Err("utsuwa lacks the built-in proxy: remove the listener"),
        _ => Err("use proto[ascii], proto[binary] or proto[negotiating]"),
    }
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
    Ok(Endpoint { host: host.to_owned(), port, security: None, dialects: None })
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
    Ok((host, port.map(values::port).transpose().map_err(|_| FORMS)?))
}
