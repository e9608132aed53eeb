//! A server's address, as people type it.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;
use std::str::FromStr;

const DEFAULT_PORT: u16 = 11211;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Address {
    Tcp { host: String, port: u16 },
    Unix(PathBuf),
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text.contains("://") {
            return Err("use HOST:PORT or a socket's path, without a scheme");
        }
        if text.contains('/') || text.ends_with(".sock") {
            return Ok(Self::Unix(text.strip_prefix("unix:").unwrap_or(text).into()));
        }
        let (host, port) = match text.rsplit_once(':') {
            _ if text.parse::<Ipv6Addr>().is_ok() || text.ends_with(']') => (text, None),
            Some((host, port)) => (host, Some(port)),
            None if text.bytes().all(|byte| byte.is_ascii_digit()) => ("", Some(text)),
            None => (text, None),
        };
        let port = port.map_or(Ok(DEFAULT_PORT), str::parse);
        let port = port.ok().filter(|port| *port != 0).ok_or("use a port from 1 to 65535")?;
        let host = if host.is_empty() { "localhost" } else { host.trim_matches(['[', ']']) };
        Ok(Self::Tcp { host: host.to_owned(), port })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tcp { host, port } if host.contains(':') => write!(formatter, "[{host}]:{port}"),
            Self::Tcp { host, port } => write!(formatter, "{host}:{port}"),
            Self::Unix(path) => path.display().fmt(formatter),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_host_or_port_is_filled_in() {
        for (typed, meant) in [
            ("cache", "cache:11211"),
            ("cache:1", "cache:1"),
            ("10.0.0.1", "10.0.0.1:11211"),
            (":11212", "localhost:11212"),
            ("11212", "localhost:11212"),
            ("::1", "[::1]:11211"),
            ("[::1]", "[::1]:11211"),
            ("[::1]:7", "[::1]:7"),
            ("/run/a:b", "/run/a:b"),
            ("unix:/run/a", "/run/a"),
            ("cache.sock", "cache.sock"),
        ] {
            assert_eq!(typed.parse::<Address>().unwrap().to_string(), meant);
        }
    }

    #[test]
    fn bad_ports_and_urls_are_refused() {
        for typed in ["", "cache:", "cache:0", "cache:65536", "cache:x", "tcp://cache:1"] {
            assert!(typed.parse::<Address>().is_err(), "{typed}");
        }
    }
}
