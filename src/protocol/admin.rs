//! Commands that concern the whole server, and the formatting of their replies.

use std::fmt::{Display, Write};

use bytes::BytesMut;

use super::context::Context;
use super::follow_step::Follow;
use super::listing::{Escaped, Listing};
use super::packet::{Head, Status};
use super::reply::Reply;
use super::watch::Filter;
use super::wire::{Output, UNKNOWN};
use crate::op::Ttl;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admin {
    /// Drops all items, at once or when the delay ends.
    Flush(Option<Ttl>),
    DeletePrefix,
    Watch(Filter),
    Follow(Follow),
    Stats(Group),
    ResetStats,
    Detail(DetailCommand),
    /// Lists at most `limit` items of these classes.
    Dump {
        listing: Listing,
        classes: Classes,
        limit: u64,
    },
    /// Asks for the sweep of expired items, which runs all the time.
    Crawl,
    MemoryLimit {
        mebibytes: u32,
    },
    Automove(u8),
    Verbosity(u32),
    RefreshCerts,
    /// Closes the connections of users who are no longer in the password file.
    CheckLogins,
    Shutdown {
        valid_mode: bool,
    },
}

/// The argument of `stats`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// memcached's rows, and `utsuwa_version`.
    General,
    /// The rows that only utsuwa has. collectd ignores a `stats` reply of over 4,096 bytes, so they
    /// must stay out of `General`.
    Utsuwa,
    Settings,
    Items,
    Slabs,
    Sizes,
    Extstore,
    Conns,
    Clients,
    Shards,
    HotKeys,
    Prefixes,
    Latency,
    Sizing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DetailCommand {
    On,
    Off,
    Dump,
}

/// A set of size classes, which clients know by the ids 0 to 63.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classes(pub(super) u64);

impl Classes {
    pub const ALL: Self = Self(u64::MAX);

    pub(super) fn only(class: u32) -> Option<Self> {
        1u64.checked_shl(class).map(Self)
    }

    pub fn contains(self, class: u8) -> bool {
        Self::only(class.into()).is_some_and(|only| self.0 & only.0 != 0)
    }
}

impl Admin {
    pub(super) fn flush(exptime: i64, context: &Context) -> Self {
        Self::Flush((exptime > 0).then(|| context.ttl(exptime)))
    }

    /// Reads the arguments of `stats` that text and binary have in common.
    pub(super) fn stats(group: Option<&[u8]>, argument: Option<&[u8]>) -> Option<Self> {
        Some(match (group.unwrap_or_default(), argument) {
            (b"", _) => Self::Stats(Group::General),
            (b"utsuwa", _) => Self::Stats(Group::Utsuwa),
            (b"settings", _) => Self::Stats(Group::Settings),
            (b"items", _) => Self::Stats(Group::Items),
            (b"slabs", _) => Self::Stats(Group::Slabs),
            (b"extstore", _) => Self::Stats(Group::Extstore),
            (b"sizes", _) => Self::Stats(Group::Sizes),
            (b"conns", _) => Self::Stats(Group::Conns),
            (b"clients", _) => Self::Stats(Group::Clients),
            (b"shards", _) => Self::Stats(Group::Shards),
            (b"hotkeys", _) => Self::Stats(Group::HotKeys),
            (b"prefixes", _) => Self::Stats(Group::Prefixes),
            (b"latency", _) => Self::Stats(Group::Latency),
            (b"sizing", _) => Self::Stats(Group::Sizing),
            (b"reset", _) => Self::ResetStats,
            (b"detail", Some(b"on")) => Self::Detail(DetailCommand::On),
            (b"detail", Some(b"off")) => Self::Detail(DetailCommand::Off),
            (b"detail", Some(b"dump")) => Self::Detail(DetailCommand::Dump),
            _ => return None,
        })
    }

    /// The first word of its text command.
    pub fn verb(self) -> &'static str {
        match self {
            Self::Flush(_) => "flush_all",
            Self::DeletePrefix => "delete_prefix",
            Self::Watch(_) => "watch",
            Self::Follow(_) => "follow",
            Self::Stats(_) | Self::ResetStats | Self::Detail(_) => "stats",
            Self::Dump { listing: Listing::Cache, .. } => "stats",
            Self::Dump { .. } | Self::Crawl => "lru_crawler",
            Self::MemoryLimit { .. } => "cache_memlimit",
            Self::Automove(_) => "slabs",
            Self::Verbosity(_) => "verbosity",
            Self::RefreshCerts => "refresh_certs",
            Self::CheckLogins => "check_logins",
            Self::Shutdown { .. } => "shutdown",
        }
    }

    /// The answer to a command that a flag has turned off.
    pub fn disabled(self) -> AdminError {
        AdminError::Fixed(match self {
            Self::Flush(_) => return AdminError::FlushDisabled,
            Self::Shutdown { .. } => "SERVER_ERROR: shutdown not enabled",
            Self::DeletePrefix => "CLIENT_ERROR delete_prefix not allowed",
            Self::Follow(_) => "CLIENT_ERROR follow not allowed",
            Self::Watch(_) => "CLIENT_ERROR watch commands not allowed",
            Self::Stats(Group::Prefixes) => "CLIENT_ERROR stats prefixes not allowed",
            Self::Detail(_) => "CLIENT_ERROR stats detail not allowed",
            Self::Stats(Group::HotKeys) => "CLIENT_ERROR stats hotkeys not allowed",
            Self::Dump { listing: Listing::Cache, .. } => {
                "CLIENT_ERROR stats cachedump not allowed"
            }
            Self::Dump { listing: Listing::Meta, .. } => "ERROR metadump not allowed",
            Self::Dump { listing: Listing::Keys, .. } => "ERROR key dump not allowed",
            _ => UNKNOWN,
        })
    }
}

/// Why an admin command was not carried out.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AdminError {
    Fixed(&'static str),
    FlushDisabled,
    BadShutdownMode,
    MemoryBelow { mebibytes: usize },
    MemoryAbove { mebibytes: usize },
    Reload(String),
}

/// The protocol in which an admin command is answered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyFormat {
    Text { noreply: bool },
    Binary(Head),
}

impl ReplyFormat {
    pub fn row(self, name: impl Display, value: impl Display, out: &mut BytesMut) {
        match self {
            Self::Text { .. } => _ = write!(out, "STAT {name} {value}\r\n"),
            Self::Binary(head) => {
                head.write(name.to_string().as_bytes(), value.to_string().as_bytes(), out)
            }
        }
    }

    /// One line of `stats detail dump`. No escaped prefix can read as the row for all others.
    pub fn prefix_row(
        self,
        prefix: Option<&[u8]>,
        [gets, hits, sets, deletes]: [u64; 4],
        out: &mut BytesMut,
    ) {
        let prefix =
            prefix.map_or("%other".to_owned(), |prefix| Escaped::lightly(prefix).to_string());
        let line =
            format_args!("PREFIX {prefix} get {gets} hit {hits} set {sets} del {deletes}\r\n");
        match self {
            Self::Text { .. } => _ = out.write_fmt(line),
            Self::Binary(_) => self.row("detailed", line, out),
        }
    }

    pub fn failure(self, error: &AdminError, out: &mut BytesMut) {
        let _ = match (self, error) {
            (Self::Text { noreply: true }, _) => return,
            (Self::Binary(head), AdminError::FlushDisabled) => {
                return Reply::failure(head, Status::AuthFailure).write(out);
            }
            (Self::Binary(head), _) => return Reply::failure(head, Status::NotFound).write(out),
            (_, AdminError::Fixed(line)) => out.write_str(line),
            (_, AdminError::FlushDisabled) => out.write_str("CLIENT_ERROR flush_all not allowed"),
            (_, AdminError::BadShutdownMode) => out.write_str("CLIENT_ERROR invalid shutdown mode"),
            (_, AdminError::MemoryBelow { mebibytes }) => {
                write!(out, "MEMLIMIT_TOO_SMALL cannot set maxbytes to less than {mebibytes}m")
            }
            (_, AdminError::MemoryAbove { mebibytes }) => {
                write!(out, "MEMLIMIT_ADJUST_FAILED cannot set maxbytes to more than {mebibytes}m")
            }
            (_, AdminError::Reload(cause)) => {
                write!(out, "SERVER_ERROR {}", cause.replace(['\r', '\n'], " "))
            }
        };
        out.bytes(b"\r\n");
    }

    /// Ends a reply. Only text shows the `line`.
    pub fn success(self, line: &str, out: &mut BytesMut) {
        match self {
            Self::Text { noreply: true } => {}
            Self::Text { noreply: false } => _ = out.line(line),
            Self::Binary(head) => Reply::success(head).write(out),
        }
    }
}
