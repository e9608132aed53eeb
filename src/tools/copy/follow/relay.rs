//! Carries the target's orders to a source, and the answers back.
//!
//! Fetches and deletes have a thread and a connection each, so that no client waits behind a backlog
//! of deletes. They need no order between them: the target asks for no key whose delete has yet to be
//! confirmed.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant, SystemTime};

use super::filler::Filler;
use super::session::{Session, Stage};
use crate::client::Error;
use crate::protocol::follow::{Ending, Record, VERSION};
use crate::tools::copy::counts::Counts;
use crate::tools::copy::meta::{MOST_KEY_BYTES, MOST_KEYS};
use crate::tools::copy::server::{Server, numbers};

/// How many more CAS values a source may hand out while it is followed.
const CAS_MARGIN: u64 = 1 << 40;

/// Rounds that have piled up are handled together, up to about this much of them.
const MERGED_BYTES: usize = 64 << 10;

/// A confirmation visits every shard of the target, and answers visit only their keys' owners.
const CONFIRM_INTERVAL: Duration = Duration::from_millis(20);

pub type Sink<'a> = &'a mut dyn FnMut(&Record) -> Result<(), Error>;

/// A connection to where the items are. It must prove itself alive even when given no keys.
pub trait Upstream: Send {
    /// The most keys in one fetch.
    fn most_reads(&self) -> usize {
        MOST_KEYS
    }

    /// Gives `sink` one answer for each key.
    fn fetch(&mut self, keys: &[&[u8]], sink: Sink) -> Result<(), Error>;

    fn delete(&mut self, keys: &[&[u8]]) -> Result<(), Error>;
}

/// The orders of one or more rounds, with the number of the last.
#[derive(Default)]
struct Rounds {
    last: u64,
    orders: Vec<u8>,
}

pub struct Relay {
    session: Session,
    orders: Server,
    answers: Server,
}

impl Relay {
    /// Takes two connections to the target. `flush_at` is in Unix microseconds, or 0.
    pub fn attach(
        mut orders: Server,
        answers: Server,
        last_cas: u64,
        flush_at: u64,
    ) -> Result<Self, Error> {
        let settings = orders.ask("stats settings")?;
        if orders.ask("stats utsuwa").is_err() {
            return Err(orders.error("cannot follow: it must be utsuwa, of this release or later"));
        }
        let max_value_bytes = orders.number(&settings, "item_size_max")? as u32;
        // memcached does not tell its last CAS, but counts from 0 and is far below the clock.
        let unix_micros = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64;
        let (id, cas_floor) = (fastrand::u64(..), unix_micros.max(last_cas + CAS_MARGIN));
        let attached = orders.ask(&format!("follow attach {VERSION} {id} {cas_floor} {flush_at}"));
        match attached {
            Ok(_) => Ok(Self { session: Session::new(id, max_value_bytes), orders, answers }),
            Err(error) if settings.get("dump_enabled") == Some("no") => {
                Err(Error(format!("{error}: it must run without -X")))
            }
            Err(error) => Err(error),
        }
    }

    /// Serves the target until `job` has ended, or the target has ended the session for a good reason.
    pub fn run(
        self,
        fetcher: &mut impl Upstream,
        deleter: impl Upstream,
        job: impl FnOnce(&Session) -> Result<(), Error> + Send,
    ) -> Result<Ending, Error> {
        let Self { ref session, orders, answers } = self;
        let (to_deleter, deletes) = mpsc::channel();
        let note = |is_ok| session.enter(if is_ok { Stage::Ending } else { Stage::Failed });
        let noted = move |result: Result<(), Error>| {
            note(result.is_ok());
            result
        };
        thread::scope(|scope| {
            let threads = [
                scope.spawn(move || noted(delete(deleter, &deletes, session))),
                scope.spawn(move || noted(job(session))),
            ];
            let ending =
                answer(orders, Filler::new(answers, session), fetcher, to_deleter, session);
            note(ending.is_ok());
            let results = threads.map(|thread| thread.join().expect("a panic ends the process"));
            let ending = ending?;
            results.into_iter().collect::<Result<(), _>>().map(|()| ending)
        })
    }
}

/// The queue of deletes is bounded by the target, whose writes wait while too many are unconfirmed.
fn answer(
    mut target: Server,
    mut filler: Filler,
    fetcher: &mut impl Upstream,
    to_deleter: Sender<Rounds>,
    session: &Session,
) -> Result<Ending, Error> {
    let (mut line, counts) = (Vec::new(), &mut Counts::default());
    let mut confirmed_at = Instant::now();
    loop {
        let (mut rounds, mut ending) = (Rounds::default(), None);
        while ending.is_none()
            && (rounds.last == 0 || target.has_input() && rounds.orders.len() < MERGED_BYTES)
        {
            let line = target.read_line(&mut line)?;
            if let Some([round, len]) = numbers("ORDERS", line) {
                rounds.last = round;
                target.read_bytes(len, &mut rounds.orders)?;
            } else {
                let named = line.strip_prefix(b"END ").and_then(Ending::named);
                ending = Some(named.ok_or_else(|| target.unexpected(line, "its orders"))?);
            }
        }
        let (mut keys, mut deletes, mut rest) = (Vec::new(), Vec::new(), &rounds.orders[..]);
        while !rest.is_empty() {
            match Record::read(&mut rest) {
                Some(Record::Fetch(key)) => keys.push(key),
                Some(record @ Record::Delete(_)) => record.write(&mut deletes),
                _ => return Err(target.error("sent a malformed order")),
            }
        }
        // A deleter that has failed says why itself.
        let _ = to_deleter.send(Rounds { last: rounds.last, orders: deletes });
        match ending {
            Some(ending) if ending.is_failure() => {
                return Err(target.error(format_args!("gave up, because {}", ending.cause())));
            }
            Some(ending) => return Ok(ending),
            None => {}
        }
        for keys in pipelines(&keys, fetcher.most_reads()) {
            fetcher.fetch(keys, &mut |record| filler.push(record, counts))?;
        }
        if confirmed_at.elapsed() >= CONFIRM_INTERVAL {
            confirmed_at = Instant::now();
            filler.finish(session.done(), counts)?;
        } else {
            filler.finish(0, counts)?;
        }
        match session.stage() {
            Stage::Following => {}
            Stage::Ending => filler.end_session()?,
            Stage::Failed => return Ok(Ending::Left),
        }
    }
}

fn delete(
    mut source: impl Upstream,
    queue: &Receiver<Rounds>,
    session: &Session,
) -> Result<(), Error> {
    while let Ok(mut rounds) = queue.recv() {
        while rounds.orders.len() < MERGED_BYTES
            && let Ok(Rounds { last, orders }) = queue.try_recv()
        {
            rounds.last = last;
            rounds.orders.extend(orders);
        }
        let mut rest = &rounds.orders[..];
        let keys = Vec::from_iter(std::iter::from_fn(|| Some(Record::read(&mut rest)?.key())));
        pipelines(&keys, MOST_KEYS).try_for_each(|keys| source.delete(keys))?;
        session.note_deleted(rounds.last);
    }
    Ok(())
}

/// Cuts keys into runs that may be sent before any reply is read. There is always at least one.
fn pipelines<'a, 'k>(
    keys: &'a [&'k [u8]],
    most_keys: usize,
) -> impl Iterator<Item = &'a [&'k [u8]]> {
    let mut rest = Some(keys);
    std::iter::from_fn(move || {
        let (keys, mut bytes) = (rest?, 0);
        let fits = |key: &&&[u8]| {
            bytes += key.len();
            bytes <= MOST_KEY_BYTES
        };
        let (run, others) = keys.split_at(keys.iter().take(most_keys).take_while(fits).count());
        rest = Some(others).filter(|others| !others.is_empty());
        Some(run)
    })
}
