//! `copy --follow`: leads TO through the phases of following FROM.
//!
//! First TO passes every call on to FROM, so that clients may use either. Then it takes over: it
//! answers by itself, and moves each item when that is first needed. The tool carries the links,
//! chooses the moment for the take-over, and names the keys that no client asks for.

use std::thread;
use std::time::{Duration, Instant};

use super::batches::{Batches, BulkOptions};
use super::counts::CopyCounts;
use super::links::LinkThreads;
use super::prompt::{REPORT_INTERVAL, TakeOverPrompt, say};
use super::remote::Remote;
use super::source::{self, SourceServer};
use super::traffic::{ClientTraffic, RequestCounts};
use crate::client::{Connector, Error, Stats, is_denial};

/// How often the tool looks for a closed link or the operator's word while it waits.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// TO's clients wait while FROM's counters are read. That happens at most this often, and never for
/// more than one part in `PAUSE_PER_HOLD` of the time.
const SAMPLE_INTERVAL: Duration = Duration::from_millis(500);
const PAUSE_PER_HOLD: u32 = 30;

pub enum Schedule {
    /// Take over once FROM's own clients have been quiet for this long, and move these items.
    WhenQuiet(Duration, BulkOptions),
    /// Take over after this long, and for as long again move the items that clients ask for.
    Timed(Duration),
}

pub fn run(source: &SourceServer, to: &Connector, schedule: &Schedule) -> Result<(), Error> {
    // The -X that hides the keys of an utsuwa forbids the commands of links too.
    if matches!(schedule, Schedule::WhenQuiet(..)) || source.kind() == "utsuwa" {
        source.check_listing()?;
    }
    let (old, new) = (source.connector.address(), to.address());
    let mut migration = Migration::link(source, to)?;
    let baseline = migration.pass(schedule).and_then(|()| migration.take_over());
    let baseline = baseline.map_err(|error| {
        let cause = migration.links.check().err().unwrap_or(error);
        Error(format!("{cause}. No item has moved: send all clients to {old}"))
    })?;
    say(format_args!("{new} has taken over, so it is now too late to roll back"));
    let ended_early = |error| {
        Error(format!("{error}. {new} goes on alone, without the items that had yet to move"))
    };
    match schedule {
        Schedule::Timed(time) => {
            migration.wait(*time, || false).map_err(ended_early)?;
            let moved = migration.end().map_err(ended_early)?;
            let (found, asked) = (moved("follow_hits"), moved("follow_fetches"));
            say(format_args!("{new} has stopped following; {found} of {asked} fetches hit"));
            Ok(())
        }
        Schedule::WhenQuiet(_, options) => {
            let begun = Instant::now();
            let mut counts = migration.move_rest(options).map_err(ended_early)?;
            let moved = migration.end().map_err(ended_early)?;
            // `me` tells only whether TO has an item now. Its counters tell how that came about.
            let refused = moved("follow_refused");
            counts.copied = moved("follow_copied");
            counts.present = counts.present.saturating_sub(counts.copied);
            counts.gone = counts.gone.saturating_sub(refused);
            if refused > 0 {
                counts.fail(refused, Error(format!("{new} had no room for one: raise its -m")));
            }
            say(format_args!("{counts}, in {:.1} s", begun.elapsed().as_secs_f64()));
            let stats = Remote::connect(source.connector)?.ask("stats")?;
            source.report_evictions(&stats);
            if writes(&stats).wrapping_sub(baseline) != moved("follow_deletes") {
                return Err(Error(format!(
                    "a client wrote to {old} after the take-over, and {new} may lack that write: \
                     switch that client, and flush what it may have changed"
                )));
            }
            counts.verdict()
        }
    }
}

fn writes(stats: &Stats) -> u64 {
    stats.sum(Stats::WRITE_COUNTERS).wrapping_add(stats.count("cmd_flush"))
}

struct Migration<'a> {
    source: &'a SourceServer<'a>,
    target: &'a Connector,
    /// The connections for the tool's own commands.
    from: Remote,
    to: Remote,
    /// TO's statistics at the start.
    before: Stats,
    session: u64,
    links: LinkThreads,
}

impl<'a> Migration<'a> {
    /// Checks both servers and links them. A refusal leaves both as they were, since TO forgets a
    /// link when it closes.
    fn link(source: &'a SourceServer, target: &'a Connector) -> Result<Self, Error> {
        let (mut from, mut to) = (Remote::connect(source.connector)?, Remote::connect(target)?);
        let (before, settings) = to.inspect()?;
        check_target(source, &to, &before, &settings)?;
        // Only an admin may send this. It does nothing, since FROM has no such session.
        if !source.is_memcached()
            && let Some(denial) = from.connection.ask("follow end 0").err().filter(is_denial)
        {
            return Err(from.broken(&denial));
        }
        let (session, mut links) = (fastrand::u64(..), LinkThreads::default());
        for shard in 0..before.count("threads") {
            let mut far = Remote::connect(source.connector)?;
            if source.kind() == "utsuwa" {
                far.ask("follow serve")?;
            }
            let mut near = Remote::connect(target)?;
            near.ask(&format!("follow link {session} {shard} {}", source.kind()))?;
            links
                .carry(far, near)
                .map_err(|error| Error(format!("cannot carry a link: {error}")))?;
        }
        // Only now does a source that is the target under another name show as one.
        if from.stats()?.count("following") > 0 {
            let cure = "name another server as FROM, or wait until that has ended";
            return Err(from.error(format_args!("is TO itself, or follows a source: {cure}")));
        }
        Ok(Self { source, target, from, to, before, session, links })
    }

    /// Has TO pass its calls on until it is time to take over. Returns with those calls on hold.
    fn pass(&mut self, schedule: &Schedule) -> Result<(), Error> {
        let prompt = TakeOverPrompt::new().map_err(|error| Error(error.to_string()))?;
        let (old, new) = (self.source.connector.address(), self.target.address());
        self.resume()?;
        let mut traffic = ClientTraffic::new(self.hold()?);
        self.resume()?;
        say(format_args!("following {old}: clients may now be switched to {new}, and back"));
        let (begun, pid) = (Instant::now(), std::process::id());
        let when = match schedule {
            Schedule::WhenQuiet(time, _) => format!("once {old} has had no client for {time:?}"),
            Schedule::Timed(time) => format!("in {time:?}"),
        };
        say(format_args!("{new} takes over {when}, or at Enter or `kill -USR1 {pid}`"));
        let mut pause = SAMPLE_INTERVAL;
        loop {
            let is_timed_out =
                || matches!(schedule, Schedule::Timed(time) if begun.elapsed() >= *time);
            let is_due = self.wait(pause, || is_timed_out() || prompt.is_answered())?;
            let held_at = Instant::now();
            traffic.note(self.hold()?);
            let quiet = traffic.quiet_time();
            if is_due || matches!(schedule, Schedule::WhenQuiet(time, _) if quiet >= Some(*time)) {
                return Ok(());
            }
            self.resume()?;
            pause =
                (held_at.elapsed() * PAUSE_PER_HOLD).clamp(SAMPLE_INTERVAL, 6 * REPORT_INTERVAL);
            match traffic.rates() {
                // A proxy's counters leave out the requests that it routes.
                Some([_, to]) if self.source.is_proxy() => {
                    say(format_args!("requests a second: {to:.1} at {new}"));
                }
                Some([from, to]) => {
                    say(format_args!("requests a second: {from:.1} at {old}, {to:.1} at {new}"));
                }
                None => {}
            }
        }
    }

    /// Makes TO's new calls wait. Once the others are answered, FROM's counters can be read exactly.
    fn hold(&mut self) -> Result<RequestCounts, Error> {
        let begun = Instant::now();
        loop {
            let held = self.to.ask(&format!("follow hold {}", self.session))?;
            if held.count("unanswered") == 0 {
                return Ok(RequestCounts::new(&held, &self.from.ask("stats")?));
            }
            thread::sleep((begun.elapsed() / 4).min(POLL_INTERVAL));
        }
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.to.ask(&format!("follow pass {}", self.session)).map(drop)
    }

    /// Ends a hold by having TO take over. Returns FROM's count of writes at that moment.
    fn take_over(&mut self) -> Result<u64, Error> {
        let from = &mut self.from;
        let (last_cas, flush_in_ms) = match self.source.kind() {
            // TO asks an utsuwa for both by itself.
            "utsuwa" => (0, 0),
            _ => (source::probe_last_cas(from)?, source::pending_flush_ms(from)?),
        };
        let writes = writes(&from.ask("stats")?);
        self.to.ask(&format!("follow take {} {last_cas} {flush_in_ms}", self.session))?;
        Ok(writes)
    }

    /// Asks TO about each of FROM's keys, which makes it move the item if there is room. Any that it
    /// has afterwards is counted as `present`.
    fn move_rest(&self, options: &BulkOptions) -> Result<CopyCounts, Error> {
        // To give up would lose the items, and TO serves them all meanwhile.
        let (batches, workers) = loop {
            let ready = Batches::list(self.source, options).and_then(|batches| {
                let workers = (0..batches.workers).map(|_| Remote::connect(self.target));
                Ok((batches, workers.collect::<Result<_, _>>()?))
            });
            self.links.check()?;
            match ready {
                Ok(ready) => break ready,
                Err(error) => say(format_args!("{error}; trying again")),
            }
            self.wait(REPORT_INTERVAL, || false)?;
        };
        let (counts, result) = batches.share(workers, |to, keys, counts| {
            keys.iter().for_each(|key| to.queue("me", key, format_args!("")));
            for key in keys {
                match &to.line()?[..] {
                    [b'M', b'E', ..] => counts.present += 1,
                    b"EN" => counts.gone += 1,
                    line => counts.fail(1, to.refused(key, line)),
                }
            }
            self.links.check()
        });
        result.map(|()| counts)
    }

    /// Has TO close the links. Returns by how much each of its counters has risen since the start.
    fn end(self) -> Result<impl Fn(&str) -> u64, Error> {
        let mut to = Remote::connect(self.target)?;
        self.links.check()?;
        to.ask(&format!("follow end {}", self.session))?;
        self.links.wait_until_closed();
        let (before, after) = (self.before, to.stats()?);
        let risen = move |name: &str| after.count(name).saturating_sub(before.count(name));
        if risen("follow_failures") > 0 { Err(to.error("lost a link")) } else { Ok(risen) }
    }

    /// Sleeps for `time`, or until `is_due`, and says which. Fails if a link closes.
    fn wait(&self, time: Duration, is_due: impl Fn() -> bool) -> Result<bool, Error> {
        let begun = Instant::now();
        while !is_due() {
            self.links.check()?;
            let Some(left) = time.checked_sub(begun.elapsed()) else { return Ok(false) };
            thread::sleep(left.min(POLL_INTERVAL));
        }
        Ok(true)
    }
}

/// Refuses a TO that cannot follow this source, and warns of one that is too small for it.
fn check_target(
    source: &SourceServer,
    to: &Remote,
    stats: &Stats,
    settings: &Stats,
) -> Result<(), Error> {
    let largest = source.settings.count("item_size_max");
    let refusal = match stats.get("written") {
        None => "cannot follow: it must be utsuwa 0.4.0 or later".into(),
        _ if settings.get("dump_enabled") == Some("no") => "must run without -X".into(),
        _ if stats.count("following") > 0 => "is already following a source: stop that copy".into(),
        Some("1") => "has been written to, so following could bring back what clients deleted \
                      there: send its clients to the old server, and restart it empty"
            .into(),
        _ if settings.count("item_size_max") < largest => {
            format!("would refuse the old server's largest values: restart it with -I {largest}")
        }
        _ => {
            let room = stats.sum(&["limit_maxbytes", "extstore_limit_maxbytes"]);
            let (room_mib, need_mib) = (room >> 20, source.item_bytes() >> 20);
            if need_mib > room_mib {
                eprintln!(
                    "{} has room for {room_mib} MiB of about {need_mib} MiB of items, so the \
                     coldest may not fit: to keep them, raise its -m and begin again",
                    to.name
                );
            }
            return Ok(());
        }
    };
    Err(to.error(refusal))
}
