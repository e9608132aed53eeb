//! Telling from a source's `stats` whether its own clients still write.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use super::session::Session;
use crate::client::Error;
use crate::tools::copy::server::{Endpoint, Server};

const INTERVAL: Duration = Duration::from_millis(200);

const WRITE_COUNTERS: [&str; 9] = [
    "cmd_set",
    "cmd_touch",
    "cmd_flush",
    "delete_hits",
    "delete_misses",
    "incr_hits",
    "incr_misses",
    "decr_hits",
    "decr_misses",
];

/// How many deletes the tool itself has sent. It is locked while any are under way.
#[derive(Default)]
pub struct OwnDeletes(Mutex<u64>);

impl OwnDeletes {
    pub fn lock(&self) -> MutexGuard<'_, u64> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The count of the writes of a source's clients, at one moment.
pub struct Writes<'a> {
    count: u64,
    own_deletes: &'a OwnDeletes,
}

impl<'a> Writes<'a> {
    /// Waits until the count has stood still for `time`. Gives nothing if the session ends first.
    pub fn await_quiet(
        source: &Endpoint,
        own_deletes: &'a OwnDeletes,
        time: Duration,
        session: &Session,
    ) -> Result<Option<Self>, Error> {
        let server = &mut source.connect()?;
        let (mut last, mut since) = (count(server, own_deletes)?, Instant::now());
        while since.elapsed() < time && session.goes_on() {
            session.sleep(INTERVAL.min(time));
            let now = count(server, own_deletes)?;
            if now != last {
                (last, since) = (now, Instant::now());
            }
        }
        Ok(session.goes_on().then_some(Self { count: last, own_deletes }))
    }

    pub fn have_risen(&self, source: &Endpoint) -> Result<bool, Error> {
        Ok(count(&mut source.connect()?, self.own_deletes)? != self.count)
    }
}

fn count(source: &mut Server, own_deletes: &OwnDeletes) -> Result<u64, Error> {
    let own_deletes = own_deletes.lock();
    let stats = source.ask("stats")?;
    let add = |sum: u64, name| Ok(sum.wrapping_add(source.number(&stats, name)?));
    WRITE_COUNTERS.into_iter().try_fold(own_deletes.wrapping_neg(), add)
}
