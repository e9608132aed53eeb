//! The formats in which keys are listed, and the escaping that keeps a key from forging a line.

use std::fmt::{self, Display, Write};

use bytes::BytesMut;
use percent_encoding::{AsciiSet, CONTROLS, NON_ALPHANUMERIC, percent_encode};

use super::wire::{Output, fits_in_a_line};
use crate::op::{Clock, ItemInfo};

/// A key in percent-encoding.
#[derive(Clone, Copy, Debug)]
pub struct Escaped<'a>(&'a [u8], &'static AsciiSet);

impl<'a> Escaped<'a> {
    /// Leaves only what a URI may hold anywhere, as memcached's metadump does.
    pub(super) fn as_uri(key: &'a [u8]) -> Self {
        const RESERVED: &AsciiSet =
            &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        Self(key, RESERVED)
    }

    /// Leaves all visible ASCII but `%`, for people to read.
    pub fn lightly(key: &'a [u8]) -> Self {
        const HIDDEN: &AsciiSet = &CONTROLS.add(b' ').add(b'%');
        Self(key, HIDDEN)
    }
}

impl Display for Escaped<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        percent_encode(self.0, self.1).fmt(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing {
    /// `stats cachedump`
    Cache,
    /// `lru_crawler metadump`
    Meta,
    /// `lru_crawler mgdump`
    Keys,
}

impl Listing {
    pub fn opening(self) -> &'static [u8] {
        match self {
            Self::Cache => b"",
            Self::Meta | Self::Keys => b"OK\r\n",
        }
    }

    pub fn ending(self) -> &'static [u8] {
        match self {
            Self::Cache | Self::Meta => b"END\r\n",
            Self::Keys => b"EN\r\n",
        }
    }

    pub fn item(self, key: &[u8], item: &ItemInfo, clock: Clock, out: &mut BytesMut) {
        let expires_at = item.deadline.secs_left(clock.now).map(|secs| clock.unix_secs() + secs);
        match self {
            Self::Cache => {
                out.bytes(b"ITEM ");
                // Tools send these keys back as they are, so only those that would break the line
                // or a terminal are escaped.
                if key.iter().any(|byte| byte.is_ascii_control() || *byte == b' ') {
                    let _ = write!(out, "{}", Escaped::lightly(key));
                } else {
                    out.bytes(key);
                }
                let _ = write!(out, " [{} b; {} s]\r\n", item.len, expires_at.unwrap_or(0));
            }
            Self::Meta => {
                let last_use = clock.unix_secs().saturating_sub(item.idle_secs.into());
                let _ = write!(out, "key={} ", Escaped::as_uri(key));
                describe(item, expires_at, last_use, out);
                let _ = writeln!(out, " flags={} ", item.flags);
            }
            Self::Keys if item.binary_key || !fits_in_a_line(key) => {
                _ = out.bytes(b"mg ").base64(key).line(" b")
            }
            Self::Keys => _ = out.bytes(b"mg ").bytes(key).line(""),
        }
    }
}

/// The fields that `me` and a metadump share. `me` gives relative times, and a metadump Unix times.
pub(super) fn describe(item: &ItemInfo, expiry: Option<u64>, last_use: u64, out: &mut impl Output) {
    out.bytes(b"exp=").number(expiry.map_or(-1, u64::cast_signed));
    out.bytes(b" la=").number(last_use).bytes(b" cas=").number(item.cas);
    out.bytes(if item.fetched { b" fetch=yes" } else { b" fetch=no" });
    out.bytes(b" cls=").number(item.class).bytes(b" size=").number(item.footprint_bytes);
}
