//! Takes samples from a server, connecting again whenever it has to.

use std::io::{self, ErrorKind};
use std::time::Instant;

use super::Sample;
use crate::monitor::connector::Connection;
use crate::monitor::{Connector, Error, Stats};

pub struct Source {
    connector: Connector,
    connection: Option<Connection>,
}

impl Source {
    pub fn new(connector: Connector) -> Self {
        Self { connector, connection: None }
    }

    pub fn sample(&mut self) -> Result<Sample, Error> {
        // A connection that the server closed as idle is no reason to miss a sample.
        if let Some(Ok(sample)) = self.connection.as_mut().map(take_sample) {
            return Ok(sample);
        }
        self.connection = None;
        let mut connection = self.connector.connect()?;
        let sample =
            take_sample(&mut connection).map_err(|error| self.connector.explain(&error))?;
        self.connection = Some(connection);
        Ok(sample)
    }
}

fn take_sample(connection: &mut Connection) -> io::Result<Sample> {
    let general = connection.stats("")?;
    let taken = Instant::now();
    let shards = unless_refused(connection.stats("shards"))?.unwrap_or_default().rows();
    let hot_keys = unless_refused(connection.stats("hotkeys"))?;
    let hot_keys = hot_keys.map(|ranks| ranks.rows().into_values().collect());
    Ok(Sample { taken, general, shards, hot_keys })
}

/// memcached has neither of utsuwa's groups, and `-X` hides the hot keys.
fn unless_refused(reply: io::Result<Stats>) -> io::Result<Option<Stats>> {
    match reply {
        Err(error) if error.kind() == ErrorKind::Unsupported => Ok(None),
        reply => reply.map(Some),
    }
}
