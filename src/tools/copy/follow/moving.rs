//! Moving all items from one utsuwa process to its successor, which serves meanwhile.

use std::io::{self, Read, Write};
use std::time::Duration;

use super::filler::Filler;
use super::relay::{Relay, Sink, Upstream};
use super::session::Session;
use crate::client::{Client, Error};
use crate::protocol::follow::{Record, VERSION};
use crate::tools::copy::counts::{self, Counts};
use crate::tools::copy::server::{self, Server, numbers};

/// Enough for both servers and the relay to have a parcel in hand at once.
const WORKERS: usize = 3;

/// Items keep all that a restart keeps of them but their idle time, and go hottest first. Values on
/// the old server's flash stay behind.
pub struct Move {
    relay: Relay,
    fetcher: Predecessor,
    deleter: Predecessor,
    workers: Vec<(Predecessor, Server)>,
}

impl Move {
    /// How many streams it opens to each server.
    pub const STREAMS: usize = 2 + WORKERS;

    /// The time-out that each stream should have for reads and writes.
    pub const TIMEOUT: Duration = server::TIMEOUT;

    /// From its return, the new server acts as if it held the old one's items. The old one must run
    /// no more commands for clients. Nothing changes there before [`Self::run`].
    pub fn attach<O, N>(
        mut to_old: impl FnMut() -> io::Result<O>,
        mut to_new: impl FnMut() -> io::Result<N>,
    ) -> Result<Self, Error>
    where
        O: Read + Write + Send + 'static,
        N: Read + Write + Send + 'static,
    {
        let mut old = || connect("the old server", &mut to_old).map(Predecessor::new);
        let mut new = || connect("the new server", &mut to_new);
        let (mut fetcher, deleter) = (old()?, old()?);
        let workers = (0..WORKERS).map(|_| Ok((old()?, new()?))).collect::<Result<_, Error>>()?;
        let about = fetcher.server.ask("follow describe")?;
        let number = |name| fetcher.server.number(&about, name);
        let version = number("version")?;
        if version != VERSION {
            return Err(fetcher.server.error(format!("speaks version {version}, not {VERSION}")));
        }
        let relay = Relay::attach(new()?, new()?, number("last_cas")?, number("flush_at")?)?;
        Ok(Self { relay, fetcher, deleter, workers })
    }

    /// Returns when the old server is empty, or the new one has been flushed. The items that did
    /// not fit are counted as failed, and are no error.
    pub fn run(self) -> Result<Counts, Error> {
        let Self { relay, mut fetcher, deleter, workers } = self;
        let mut moved = Counts::default();
        relay.run(&mut fetcher, deleter, |session| {
            let result;
            (moved, result) = counts::in_parallel(workers, |(old, new), counts| {
                move_parcels(old, Filler::new(new, session), session, counts)
            });
            result
        })?;
        Ok(moved)
    }
}

fn connect<S: Read + Write + Send + 'static>(
    name: &str,
    open: &mut impl FnMut() -> io::Result<S>,
) -> Result<Server, Error> {
    let stream = open().map_err(|error| Error(format!("cannot reach {name}: {error}")))?;
    Ok(Server::new(name, Client::new(Box::new(stream))))
}

fn move_parcels(
    mut old: Predecessor,
    mut filler: Filler,
    session: &Session,
    counts: &mut Counts,
) -> Result<(), Error> {
    let mut has_more = true;
    while has_more && session.goes_on() {
        let _hold = session.hold();
        old.server.output().extend(b"follow take\r\n");
        has_more = old.exchange(&mut |record| filler.push(record, counts))?;
        // The next `take` lets go of these items, so they must have arrived.
        filler.finish(0, counts)?;
    }
    Ok(())
}

/// One connection to the old server.
struct Predecessor {
    server: Server,
    line: Vec<u8>,
    block: Vec<u8>,
}

impl Predecessor {
    fn new(server: Server) -> Self {
        Self { server, line: Vec::new(), block: Vec::new() }
    }

    fn serve<'k>(
        &mut self,
        orders: impl Iterator<Item = Record<'k>>,
        sink: Sink,
    ) -> Result<(), Error> {
        self.block.clear();
        orders.for_each(|order| order.write(&mut self.block));
        let _ = write!(self.server.output(), "follow serve {}\r\n", self.block.len());
        self.server.output().extend(&self.block);
        self.exchange(sink).map(drop)
    }

    /// Sends the output, and gives `sink` the records of the reply. Returns whether items are left.
    fn exchange(&mut self, sink: Sink) -> Result<bool, Error> {
        self.server.send()?;
        loop {
            let len = match self.server.read_line(&mut self.line)? {
                b"END" => return Ok(true),
                b"EMPTY" => return Ok(false),
                line => numbers("ITEMS", line).ok_or_else(|| self.server.unexpected(line, "items")),
            };
            let [len] = len?;
            self.block.clear();
            self.server.read_bytes(len, &mut self.block)?;
            let mut rest = &self.block[..];
            while !rest.is_empty() {
                let record = Record::read(&mut rest);
                sink(&record.ok_or_else(|| self.server.error("sent a malformed item"))?)?;
            }
        }
    }
}

impl Upstream for Predecessor {
    fn fetch(&mut self, keys: &[&[u8]], sink: Sink) -> Result<(), Error> {
        self.serve(keys.iter().map(|key| Record::Fetch(key)), sink)
    }

    fn delete(&mut self, keys: &[&[u8]]) -> Result<(), Error> {
        self.serve(keys.iter().map(|key| Record::Delete(key)), &mut |_| Ok(()))
    }
}
