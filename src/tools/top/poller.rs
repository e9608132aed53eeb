//! Takes samples from a server, connecting again whenever it has to.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::time::Instant;

use super::timeline::{HostId, StatsSample};
use crate::client::connector::ToolClient;
use crate::client::prefixes::{Breakdown, Query};
use crate::client::{Connector, Error, Stats, is_denial};

/// Listing more connections or hosts than this is work for the server, so it is done on demand.
const FEW_CLIENTS: usize = 256;

/// What the screen needs beyond the figures that every sample has.
#[derive(Clone, Debug, PartialEq)]
pub struct Demand {
    pub all_clients: bool,
    pub prefixes: Query,
}

pub struct StatsPoller {
    connector: Connector,
    session: Option<PollSession>,
}

impl StatsPoller {
    pub fn new(connector: Connector) -> Self {
        Self { connector, session: None }
    }

    pub fn sample(&mut self, demand: &Demand) -> Result<StatsSample, Error> {
        // A connection that the server closed as idle is no reason to miss a sample.
        if let Some(Ok(sample)) = self.session.as_mut().map(|session| session.sample(demand)) {
            return Ok(sample);
        }
        self.session = None;
        let connection = self.connector.connect()?;
        let mut session = PollSession { connection, is_denied: false, hosts_listed: 0 };
        let sample = session.sample(demand).map_err(|error| self.connector.explain(&error))?;
        self.session = Some(session);
        Ok(sample)
    }

    /// The prefixes alone, between two samples. A failure is left for the next sample to report.
    pub fn prefixes(&mut self, query: &Query) -> Option<Breakdown> {
        let session = self.session.as_mut()?;
        let settings = session.connection.stats("settings").ok()?;
        session.prefixes(query, &settings).ok()?
    }
}

/// A connection to the server, and what its earlier replies have shown.
struct PollSession {
    connection: ToolClient,
    /// The server counts each refusal, so a login that was refused once does not ask again.
    is_denied: bool,
    hosts_listed: usize,
}

impl PollSession {
    fn sample(&mut self, demand: &Demand) -> io::Result<StatsSample> {
        let general = self.connection.all_stats()?;
        let taken = Some(Instant::now());
        let mut public =
            |group| self.connection.optional_stats(group).map(Option::unwrap_or_default);
        let (settings, shards, sizing) =
            (public("settings")?, public("shards")?, public("sizing")?);

        let is_wanted = |count: usize| demand.all_clients || count <= FEW_CLIENTS;
        let connection_count = general.number("curr_connections").unwrap_or(0.0) as usize;
        let hosts = self.restricted_if(is_wanted(self.hosts_listed), "clients")?.map(by_host);
        let connections = self.restricted_if(is_wanted(connection_count), "conns")?;
        self.hosts_listed = hosts.as_ref().map_or(self.hosts_listed, BTreeMap::len);
        let hot_keys = self.restricted_if(true, "hotkeys")?;
        Ok(StatsSample {
            taken,
            general,
            shards: shards.rows(),
            hosts,
            connections: connections.map(|stats| stats.rows()),
            hot_keys: hot_keys.map(|stats| stats.rows().into_values().collect()),
            latency: self.restricted_if(true, "latency")?.unwrap_or_default(),
            prefixes: self.prefixes(&demand.prefixes, &settings)?,
            is_denied: self.is_denied,
            settings,
            sizing,
        })
    }

    fn prefixes(&mut self, query: &Query, settings: &Stats) -> io::Result<Option<Breakdown>> {
        self.restricted(|server| query.run(settings, |group| server.stats(group)))
    }

    fn restricted_if(&mut self, is_wanted: bool, group: &str) -> io::Result<Option<Stats>> {
        if is_wanted { self.restricted(|connection| connection.stats(group)) } else { Ok(None) }
    }

    /// Asks for what only monitors and admins may see, where the server has roles.
    fn restricted<T>(
        &mut self,
        ask: impl FnOnce(&mut ToolClient) -> io::Result<T>,
    ) -> io::Result<Option<T>> {
        if self.is_denied {
            return Ok(None);
        }
        match ask(&mut self.connection) {
            // Apart from a role, `-X` forbids some groups, and memcached lacks some.
            Err(error) if error.kind() == ErrorKind::Unsupported => {
                self.is_denied = is_denial(&error);
                Ok(None)
            }
            reply => reply.map(Some),
        }
    }
}

/// The rows of `stats clients` are numbered by rank, which changes from one sample to the next.
fn by_host(clients: Stats) -> BTreeMap<HostId, Stats> {
    let text = |row: &Stats, field| row.get(field).unwrap_or_default().to_owned();
    let rows = clients.rows().into_values();
    rows.map(|row| ((text(&row, "host"), text(&row, "user")), row)).collect()
}
