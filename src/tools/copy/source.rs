//! What a source says of itself, and what follows from that for the copy.

use super::meta::MOST_KEYS;
use super::server::Endpoint;
use super::{listing, say};
use crate::client::{Error, Stats};

/// The first memcached with `lru_crawler metadump hash` and today's `mg`.
const OLDEST_VERSION: [u32; 3] = [1, 6, 9];

/// memcached takes memory for each value that it reads from extstore, and evicts to get it.
const READS_FROM_EXTSTORE: usize = 4;
const WORKERS_FOR_EXTSTORE: usize = 2;

pub struct Source<'a> {
    pub endpoint: &'a Endpoint,
    stats: Stats,
    settings: Stats,
}

impl<'a> Source<'a> {
    pub fn inspect(endpoint: &'a Endpoint) -> Result<Self, Error> {
        let mut server = endpoint.connect()?;
        let (stats, settings) = (server.ask("stats")?, server.ask("stats settings")?);
        let version = stats.get("version").unwrap_or_default();
        if is_too_old(version) {
            let cure = "upgrade it to 1.6.9 or later first";
            return Err(
                server.error(format_args!("is memcached {version}, which is too old: {cure}"))
            );
        }
        Ok(Self { endpoint, stats, settings })
    }

    pub fn check_listing(&self) -> Result<(), Error> {
        if ["dump_enabled", "lru_crawler"].iter().any(|name| self.settings.get(name) == Some("no"))
        {
            let address = self.endpoint.address();
            return Err(Error(format!("{address} does not list its keys: {}", listing::CURE)));
        }
        Ok(())
    }

    /// The most reads that one connection may have in flight.
    pub fn most_reads(&self) -> usize {
        if self.has_extstore() { READS_FROM_EXTSTORE } else { MOST_KEYS }
    }

    pub fn workers(&self, wanted: usize) -> usize {
        if self.has_extstore() { WORKERS_FOR_EXTSTORE } else { wanted }
    }

    /// The highest CAS that it has chosen, if it tells.
    pub fn last_cas(&self) -> Result<u64, Error> {
        let mut server = self.endpoint.connect()?;
        let about = self.stats.get("following").and_then(|_| server.ask("follow describe").ok());
        about.map_or(Ok(0), |about| server.number(&about, "last_cas"))
    }

    /// Says how many items it has evicted since it was inspected, if any.
    pub fn report_evictions(&self) {
        let stats = self.endpoint.connect().and_then(|mut server| server.ask("stats"));
        let evictions = |stats: &Stats| stats.number("evictions").unwrap_or(0.0) as u64;
        let evicted = stats.map_or(0, |now| evictions(&now).saturating_sub(evictions(&self.stats)));
        if evicted > 0 {
            let address = self.endpoint.address();
            say(format_args!(
                "{address} evicted {evicted} items meanwhile; some may not have been copied"
            ));
        }
    }

    fn has_extstore(&self) -> bool {
        self.stats.get("utsuwa_version").is_none()
            && self.stats.get("extstore_limit_maxbytes").is_some()
    }
}

/// A version that is no three numbers gets the benefit of the doubt.
fn is_too_old(version: &str) -> bool {
    let parts = version.split(|letter: char| !letter.is_ascii_digit()).take(3);
    let numbers: Vec<u32> = parts.map_while(|part| part.parse().ok()).collect();
    numbers.len() == 3 && numbers[..] < OLDEST_VERSION[..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_compare_by_their_numbers() {
        let versions = ["1.4.25 Ubuntu", "1.6.8", "1.6.9", "1.6.18", "1.10.0-rc1", "UNKNOWN"];
        assert_eq!(versions.map(is_too_old), [true, true, false, false, false, false]);
    }
}
