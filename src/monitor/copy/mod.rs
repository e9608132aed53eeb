//! `utsuwa copy`: warms one server from another, with commands that memcached has too.
//!
//! One connection lists the source's keys, and hands them to workers in batches. Each worker reads
//! the values on a connection of its own, and adds them to the target on another.

mod batches;
mod counts;
mod link;
mod listing;
mod side;
mod transfer;

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::Instant;

use indicatif::{ProgressBar, ProgressStyle};

use self::batches::Batches;
use self::counts::Counts;
use self::link::Link;
use self::listing::Listing;
use self::side::{Accesses, Side};
use self::transfer::Transfer;
use super::{Access, Address, Connector, Error, Stats};

/// One connection's writes take effect in order, so only several can keep many shards busy.
const WORKERS: usize = 8;

const BAR: &str = "{wide_bar} {human_pos} of {human_len} keys, {eta} left";

/// Copy the items of a running utsuwa or memcached to another, which keeps any that it has
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The server to read: HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    from: Address,

    /// The server to add to
    to: Address,

    /// Copy only the keys that begin with this; may be given several times
    #[arg(long, value_name = "TEXT")]
    prefix: Vec<OsString>,

    /// Copy at most this many items a second [default: no limit]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    #[command(flatten)]
    access: Accesses,
}

/// Prints the counts, even of a copy that breaks off. Any failed item makes it an error.
pub fn run(args: Args) -> Result<(), Error> {
    let (listing, source_stats) = connect(Side::FROM, &args.from, &args.access.from)?;
    let transfer = |_| {
        let (source, _) = connect(Side::FROM, &args.from, &args.access.from)?;
        let (target, target_stats) = connect(Side::TO, &args.to, &args.access.to)?;
        Transfer::new(source, target, &target_stats)
    };
    let transfers = (0..WORKERS).map(transfer).collect::<Result<Vec<_>, _>>()?;

    let bar = ProgressBar::new(source_stats.number("curr_items").unwrap_or(0.0) as u64)
        .with_style(ProgressStyle::with_template(BAR).expect("the template is valid"));
    let (mut counts, begun) = (Counts::default(), Instant::now());
    let batches =
        &Mutex::new(Batches::new(Listing::begin(listing)?, &args.prefix, args.rate, &bar));
    let mut results = Vec::new();
    thread::scope(|scope| {
        let start = |transfer| scope.spawn(move || work(transfer, batches));
        for worker in transfers.into_iter().map(start).collect::<Vec<_>>() {
            let (own_counts, result) = worker.join().expect("a panic ends the process");
            counts.add(own_counts);
            results.push(result);
        }
    });
    bar.finish_and_clear();
    let _ = writeln!(io::stdout(), "{counts}, in {:.1} s", begun.elapsed().as_secs_f64());
    results.into_iter().collect::<Result<(), _>>()?;
    counts
        .first_failure()
        .map_or(Ok(()), |why| Err(Error(format!("some items failed; first, {why}"))))
}

fn connect(side: Side, address: &Address, access: &Access) -> Result<(Link, Stats), Error> {
    let connect = || {
        let connector = Connector::new(address.clone(), access)?;
        let mut connection = connector.connect()?;
        let mut ask = |group| connection.stats(group).map_err(|error| connector.explain(&error));
        let mut stats = ask("")?;
        stats.insert("item_size_max", ask("settings")?.get("item_size_max").unwrap_or_default());
        Ok((Link::new(address, connection), stats))
    };
    connect().map_err(|Error(text)| Error(side.reword(&text)))
}

/// Copies batches until none is left. An error ends the other workers too.
fn work(mut transfer: Transfer, batches: &Mutex<Batches<'_>>) -> (Counts, Result<(), Error>) {
    let batches = || batches.lock().unwrap_or_else(PoisonError::into_inner);
    let mut counts = Counts::default();
    let result = std::iter::from_fn(|| batches().next().transpose())
        .try_for_each(|keys| transfer.copy(keys?, &mut counts));
    batches().end();
    (counts, result)
}
