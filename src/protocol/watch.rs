//! `watch`: what a watcher may ask for, and the lines that it gets. They are memcached's.

use std::fmt::{self, Display, Write};
use std::net::SocketAddr;
use std::num::NonZeroU32;

use bytes::BytesMut;

use super::listing::Escaped;
use crate::op::{ItemInfo, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Topic {
    Fetchers,
    Mutations,
    Deletions,
    Evictions,
    Connections,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topics(u8);

impl Topics {
    pub const NONE: Self = Self(0);

    pub(super) fn named(name: &[u8]) -> Option<Self> {
        Some(Self::only(match name {
            b"fetchers" => Topic::Fetchers,
            b"mutations" => Topic::Mutations,
            b"deletions" => Topic::Deletions,
            b"evictions" => Topic::Evictions,
            b"connevents" => Topic::Connections,
            // memcached's other kinds tell of parts that this server does not have.
            b"rawcmds" | b"sysevents" | b"proxyreqs" | b"proxyevents" | b"proxyuser" => {
                return Some(Self::NONE);
            }
            _ => return None,
        }))
    }

    pub(super) const fn only(topic: Topic) -> Self {
        Self(1 << topic as u8)
    }

    pub const fn show_keys(self) -> bool {
        self.0 & !Self::only(Topic::Connections).0 != 0
    }

    pub const fn with(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    #[inline]
    pub const fn contains(self, topic: Topic) -> bool {
        self.0 & Self::only(topic).0 != 0
    }
}

/// Which events a watcher wants, apart from the prefix of their keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Filter {
    pub topics: Topics,
    pub one_in: NonZeroU32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloseReason {
    Normal,
    Error,
    IdleTimeout,
}

/// A client that has connected, or with a reason one that has gone.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionEvent {
    pub fd: i32,
    pub peer: Option<SocketAddr>,
    pub closed: Option<CloseReason>,
}

#[derive(Clone, Copy, Debug)]
pub enum LogEntry<'a> {
    /// A lookup, with the class and length of the item if it found one.
    Get {
        key: &'a [u8],
        found: Option<(u8, u32)>,
        fd: i32,
    },
    /// A put, with the class that its item has or would have had.
    Store {
        key: &'a [u8],
        status: StoreStatus,
        command: &'static str,
        /// 0 is forever.
        ttl_secs: u64,
        class: u8,
        len: u32,
        fd: i32,
    },
    Deleted {
        key: &'a [u8],
        command: &'static str,
        class: u8,
        len: u32,
    },
    Eviction {
        key: &'a [u8],
        item: &'a ItemInfo,
    },
    Connection(ConnectionEvent),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoreStatus {
    Stored,
    NotStored,
    Exists,
    NotFound,
    TooLarge,
    NoMemory,
}

impl Display for StoreStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Stored => "stored",
            Self::NotStored => "not_stored",
            Self::Exists => "exists",
            Self::NotFound => "not_found",
            Self::TooLarge => "too_large",
            Self::NoMemory => "no_memory",
        })
    }
}

impl<'a> LogEntry<'a> {
    pub fn topic(&self) -> Topic {
        match self {
            Self::Get { .. } => Topic::Fetchers,
            Self::Store { .. } => Topic::Mutations,
            Self::Deleted { .. } => Topic::Deletions,
            Self::Eviction { .. } => Topic::Evictions,
            Self::Connection(_) => Topic::Connections,
        }
    }

    pub fn key(&self) -> Option<&'a [u8]> {
        match *self {
            Self::Get { key, .. }
            | Self::Store { key, .. }
            | Self::Deleted { key, .. }
            | Self::Eviction { key, .. } => Some(key),
            Self::Connection(_) => None,
        }
    }

    /// Appends the line from its type on. [`write_stamp`] has what goes before.
    pub fn write(&self, now: Time, out: &mut BytesMut) {
        let key = Escaped::as_uri(self.key().unwrap_or_default());
        let _ = match *self {
            Self::Get { found, fd, .. } => {
                let (status, class, len) =
                    found.map_or(("not_found", 0, 0), |(class, len)| ("found", class, len));
                writeln!(
                    out,
                    "type=item_get key={key} status={status} clsid={class} cfd={fd} size={len}"
                )
            }
            Self::Store { status, command, ttl_secs, class, len, fd, .. } => {
                writeln!(
                    out,
                    "type=item_store key={key} status={status} cmd={command} ttl={ttl_secs} \
                     clsid={class} cfd={fd} size={len}"
                )
            }
            Self::Deleted { command, class, len, .. } => {
                writeln!(out, "type=deleted key={key} cmd={command} clsid={class} size={len}")
            }
            Self::Eviction { item, .. } => {
                let ItemInfo { idle_secs, class, len, .. } = item;
                let fetched = if item.fetched { "yes" } else { "no" };
                let ttl = item.deadline.secs_left(now).map_or(-1, u64::cast_signed);
                writeln!(
                    out,
                    "type=eviction key={key} fetch={fetched} ttl={ttl} la={idle_secs} \
                     clsid={class} size={len}"
                )
            }
            Self::Connection(event) => writeln!(out, "{event}"),
        };
    }
}

impl Display for ConnectionEvent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.closed.is_some() { "type=conn_close" } else { "type=conn_new" })?;
        match self.peer {
            Some(peer) => write!(f, " rip={} rport={} transport=tcp", peer.ip(), peer.port())?,
            None => f.write_str(" rip=unix rport=0 transport=local")?,
        }
        f.write_str(match self.closed {
            None => "",
            Some(CloseReason::Normal) => " reason=normal",
            Some(CloseReason::Error) => " reason=error",
            Some(CloseReason::IdleTimeout) => " reason=idle_timeout",
        })?;
        write!(f, " cfd={}", self.fd)
    }
}

/// Begins a line with its time and its number.
pub fn write_stamp(unix_micros: u64, number: u64, out: &mut BytesMut) {
    let _ =
        write!(out, "ts={}.{:06} gid={number} ", unix_micros / 1_000_000, unix_micros % 1_000_000);
}

/// Stands in the place of lines that were lost.
pub fn write_skipped(lines: u64, out: &mut BytesMut) {
    let _ = writeln!(out, "skipped={lines}");
}
