//! FROM: what it says of itself, and what follows from that for the copy.

use std::time::SystemTime;

use super::prompt::say;
use super::remote::{Remote, field};
use crate::client::{Connector, Error, Stats};

/// Enough random keys to meet every host behind a proxy.
const CAS_PROBES: usize = 512;

/// memcached's clock, on which `oldest` is given, is this far ahead of its `uptime`.
const MEMCACHED_CLOCK_LEAD_SECS: u64 = 60;

/// About how much more an item's header takes in memcached than in utsuwa, with the index entry.
const MEMCACHED_EXTRA_ITEM_BYTES: u64 = 20;

pub struct SourceServer<'a> {
    pub connector: &'a Connector,
    pub stats: Stats,
    pub settings: Stats,
}

impl<'a> SourceServer<'a> {
    pub fn inspect(connector: &'a Connector) -> Result<Self, Error> {
        let (stats, settings) = Remote::connect(connector)?.inspect()?;
        Ok(Self { connector, stats, settings })
    }

    pub fn is_proxy(&self) -> bool {
        self.settings.get("proxy_enabled") == Some("yes")
    }

    /// The word for it in `follow link`. An utsuwa before 0.4.0 counts as memcached.
    pub fn kind(&self) -> &'static str {
        match self.stats.get("written") {
            Some(_) => "utsuwa",
            None if self.is_proxy() => "proxy",
            None => "memcached",
        }
    }

    pub fn is_memcached(&self) -> bool {
        self.stats.get("utsuwa_version").is_none()
    }

    pub fn check_listing(&self) -> Result<(), Error> {
        let is_off = |name| self.settings.get(name) == Some("no");
        let cure = match () {
            _ if self.is_proxy() => "it is a proxy, so use --follow --for TIME",
            _ if is_off("dump_enabled") => "it must run without -X",
            _ if is_off("lru_crawler") => "it must run with its LRU crawler",
            _ => return Ok(()),
        };
        Err(Error(format!("{} does not list its keys: {cure}", self.connector.address())))
    }

    /// About what its items would take in utsuwa, in memory and on flash.
    pub fn item_bytes(&self) -> u64 {
        let bytes = self.stats.sum(&["bytes", "extstore_bytes_used"]);
        if self.is_memcached() {
            bytes.saturating_sub(self.stats.count("curr_items") * MEMCACHED_EXTRA_ITEM_BYTES)
        } else {
            bytes + self.stats.count("hash_bytes")
        }
    }

    /// Says how many items it has evicted since it was inspected, if any.
    pub fn report_evictions(&self, now: &Stats) {
        let evicted = now.count("evictions").saturating_sub(self.stats.count("evictions"));
        if evicted > 0 {
            say(format_args!("{} evicted {evicted} items meanwhile", self.connector.address()));
        }
    }
}

/// The highest CAS value that a server has handed out. memcached does not tell, but it counts up,
/// so this stores and deletes some items to see what they get.
pub fn probe_last_cas(from: &mut Remote) -> Result<u64, Error> {
    for _ in 0..CAS_PROBES {
        let key = format!("utsuwa:{:x}", fastrand::u64(..));
        from.connection.output().extend(format!("ms {key} 1 T60 c\r\nx\r\nmd {key}\r\n").bytes());
    }
    let highest = (0..2 * CAS_PROBES).try_fold(None, |highest, _| {
        Ok::<_, Error>(field::<u64>(&from.line()?, "c").max(highest))
    })?;
    // A full server under -M stores no probe. Unix time in microseconds is then above any CAS.
    Ok(highest.unwrap_or_else(unix_micros))
}

/// Milliseconds until a delayed `flush_all` takes effect on a server, or 0 if none is pending.
pub fn pending_flush_ms(from: &mut Remote) -> Result<u64, Error> {
    let stats = from.ask("stats")?;
    if stats.get("utsuwa_version").is_some() {
        // Only an utsuwa before 0.4.0 is asked, and it tells the time here.
        let at = from.ask("follow describe").map_or(0, |about| about.count("flush_at"));
        return Ok(at.saturating_sub(unix_micros()).div_ceil(1000));
    }
    let now = stats.count("uptime") + MEMCACHED_CLOCK_LEAD_SECS;
    Ok(from.ask("stats settings")?.count("oldest").saturating_sub(now) * 1000)
}

fn unix_micros() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}
