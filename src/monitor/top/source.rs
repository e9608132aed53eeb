//! Takes samples from a server, connecting again whenever it has to.

use std::io::{self, ErrorKind};
use std::time::Instant;

use super::history::Sample;
use crate::monitor::connector::Connection;
use crate::monitor::{Connector, Error, Stats};

/// Listing more connections than this is work for the server, so it is done only on demand.
const FEW_CONNECTIONS: f64 = 256.0;

pub struct Source {
    connector: Connector,
    connection: Option<Connection>,
}

impl Source {
    pub fn new(connector: Connector) -> Self {
        Self { connector, connection: None }
    }

    pub fn sample(&mut self, needs_clients: bool) -> Result<Sample, Error> {
        let take = |connection: &mut Connection| take_sample(connection, needs_clients);
        // A connection that the server closed as idle is no reason to miss a sample.
        if let Some(Ok(sample)) = self.connection.as_mut().map(take) {
            return Ok(sample);
        }
        self.connection = None;
        let mut connection = self.connector.connect()?;
        let sample = take(&mut connection).map_err(|error| self.connector.explain(&error))?;
        self.connection = Some(connection);
        Ok(sample)
    }
}

fn take_sample(connection: &mut Connection, needs_clients: bool) -> io::Result<Sample> {
    let general = connection.stats("")?;
    let taken = Instant::now();
    let lists_clients =
        needs_clients || general.number("curr_connections") <= Some(FEW_CONNECTIONS);
    // memcached has none of utsuwa's groups, and `-X` hides those that show keys.
    let mut group = |name| match connection.stats(name) {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        reply => reply.map(Some),
    };
    let ranked = |stats: Stats| stats.rows().into_values().collect();
    Ok(Sample {
        taken: Some(taken),
        general,
        settings: group("settings")?.unwrap_or_default(),
        shards: group("shards")?.unwrap_or_default().rows(),
        connections: if lists_clients { group("conns")?.map(|stats| stats.rows()) } else { None },
        hot_keys: group("hotkeys")?.map(ranked),
        latency: group("latency")?.unwrap_or_default(),
        sizing: group("sizing")?.unwrap_or_default(),
        prefixes: group("prefixes")?.map(ranked),
    })
}
