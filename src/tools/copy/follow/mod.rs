//! The source's side of following. [`relay`] carries out the target's orders, while a job beside it
//! copies the rest or waits for the time to pass.

mod filler;
mod moving;
mod pool;
mod quiet;
mod relay;
mod session;

use std::time::{Duration, Instant};

pub use self::moving::Move;

use self::filler::Filler;
use self::pool::Pool;
use self::quiet::{OwnDeletes, Writes};
use self::relay::Relay;
use self::session::Session;
use super::batches::Batches;
use super::counts::Counts;
use super::meta::{Answer, Reader};
use super::server::Endpoint;
use super::source::Source;
use super::{Args, say};
use crate::client::Error;
use crate::protocol::follow::{Ending, Record};

const WORKERS: usize = 4;

/// Follows one source, and copies all it has once its clients have left.
pub fn migrate(from: &Endpoint, to: &Endpoint, args: &Args) -> Result<(), Error> {
    let (source, own_deletes) = ([Source::inspect(from)?], OwnDeletes::default());
    source[0].check_listing()?;
    let (mut counts, mut copied_in) = (Counts::default(), None);
    let result = follow(&source, to, args, &own_deletes, |session| {
        let (address, quiet_for) = (from.address(), args.quiet_for);
        say(format_args!("waiting until the clients of {address} write nothing for {quiet_for:?}"));
        let Some(writes) = Writes::await_quiet(from, &own_deletes, quiet_for, session)? else {
            return Ok(());
        };
        say("copying the rest");
        let (begun, result);
        (begun, (counts, result)) = (Instant::now(), copy_rest(&source[0], to, args, session)?);
        copied_in = Some(begun.elapsed());
        result?;
        if writes.have_risen(from)? {
            say(format_args!("clients wrote to {address} during the copy: that may be missing"));
        }
        Ok(())
    });
    if let Some(time) = copied_in {
        say(format_args!("{counts}, in {:.1} s", time.as_secs_f64()));
        source[0].report_evictions();
    }
    result.and_then(|()| counts.verdict())
}

/// Follows the hosts of a pool for a time, and takes only what the target's clients ask for.
pub fn grow(from: &[Endpoint], to: &Endpoint, time: Duration, args: &Args) -> Result<(), Error> {
    let sources = from.iter().map(Source::inspect).collect::<Result<Vec<_>, _>>()?;
    follow(&sources, to, args, &OwnDeletes::default(), |session| {
        session.sleep(time);
        Ok(())
    })
}

fn follow(
    sources: &[Source],
    to: &Endpoint,
    args: &Args,
    own_deletes: &OwnDeletes,
    job: impl FnOnce(&Session) -> Result<(), Error> + Send,
) -> Result<(), Error> {
    let last_cas = sources.iter().try_fold(0, |last, source| Ok(source.last_cas()?.max(last)))?;
    let pool = || Pool::connect(sources, args, own_deletes);
    let (mut fetcher, deleter) = (pool()?, pool()?);
    let relay = Relay::attach(to.connect()?, to.connect()?, last_cas, 0)?;
    // Only now does a source that is the target under another name show as one.
    for source in sources {
        let mut server = source.endpoint.connect()?;
        if server.ask("stats utsuwa").is_ok_and(|own| own.get("following") == Some("1")) {
            let cure = "name another server as FROM, or wait until that has ended";
            return Err(server.error(format_args!("is TO itself, or follows a source: {cure}")));
        }
    }
    let names = Vec::from_iter(sources.iter().map(|source| source.endpoint.address().to_string()));
    let (names, target) = (names.join(", "), to.address());
    say(format_args!("following {names}: clients may now be switched to {target}"));
    let (ending, result) = match relay.run(&mut fetcher, deleter, job) {
        Ok(Ending::Flushed) => (", because it was flushed", Ok(())),
        result => ("", result.map(drop)),
    };
    let (found, asked) = fetcher.hits();
    say(format_args!("{target} has stopped following{ending}; {found} of {asked} fetches hit"));
    result
}

fn copy_rest(
    source: &Source,
    to: &Endpoint,
    args: &Args,
    session: &Session,
) -> Result<(Counts, Result<(), Error>), Error> {
    let batches = Batches::list(source, args)?;
    let worker =
        |_| Ok((Reader::new(source.endpoint.connect()?), Filler::new(to.connect()?, session)));
    let workers = (0..source.workers(WORKERS)).map(worker).collect::<Result<_, Error>>()?;
    Ok(batches.share(workers, |(reader, filler), keys, counts| {
        let _hold = session.hold();
        reader.ask(keys)?;
        for key in keys {
            match reader.answer(key)? {
                Answer::Found(found) => {
                    filler.push(&Record::Item(pool::item(key, found, reader.value())), counts)?
                }
                Answer::Missing => counts.gone += 1,
                Answer::Refused(error) => counts.fail(1, || error.to_string()),
            }
        }
        reader.finish()?;
        filler.finish(0, counts)?;
        Ok(session.goes_on())
    }))
}
