//! `utsuwa copy`: warms one server from another, with commands that memcached has too.
//!
//! One connection lists the source's keys, a second reads their values, and a third adds them to
//! the target.

mod counts;
mod link;
mod listing;
mod side;
mod transfer;

use std::ffi::OsString;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use self::counts::Counts;
use self::link::Link;
use self::listing::Listing;
use self::side::{Accesses, Side};
use self::transfer::Transfer;
use super::{Access, Address, Connector, Error, Stats};

/// A batch's commands, and the target's replies, fit the smallest buffers that sockets have.
const BATCH_KEYS: usize = 1000;
const BATCH_KEY_BYTES: usize = 24 << 10;

/// Under `--rate`, batches are small enough for this many a second.
const PACED_BATCHES_PER_SEC: u32 = 50;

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
    let (source, _) = connect(Side::FROM, &args.from, &args.access.from)?;
    let (target, target_stats) = connect(Side::TO, &args.to, &args.access.to)?;
    let mut transfer = Transfer::new(source, target, &target_stats)?;

    let bar = ProgressBar::new(source_stats.number("curr_items").unwrap_or(0.0) as u64)
        .with_style(ProgressStyle::with_template(BAR).expect("the template is valid"));
    let (mut counts, begun) = (Counts::default(), Instant::now());
    let result = copy(&args, Listing::begin(listing)?, &mut transfer, &bar, &mut counts);
    bar.finish_and_clear();
    let _ = writeln!(io::stdout(), "{counts}, in {:.1} s", begun.elapsed().as_secs_f64());
    result?;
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

fn copy(
    args: &Args,
    mut listing: Listing,
    transfer: &mut Transfer,
    bar: &ProgressBar,
    counts: &mut Counts,
) -> Result<(), Error> {
    let is_wanted = |key: &[u8]| {
        args.prefix.is_empty()
            || args.prefix.iter().any(|text| key.starts_with(text.as_encoded_bytes()))
    };
    let paced_keys = args.rate.map(|rate| rate.get().div_ceil(PACED_BATCHES_PER_SEC) as usize);
    let most_keys = BATCH_KEYS.min(paced_keys.unwrap_or(BATCH_KEYS));
    let mut not_before = Instant::now();
    loop {
        let (mut keys, mut key_bytes) = (Vec::with_capacity(most_keys), 0);
        while keys.len() < most_keys
            && key_bytes < BATCH_KEY_BYTES
            && let Some(key) = listing.next_key()?
        {
            bar.inc(1);
            if is_wanted(&key) {
                key_bytes += key.len();
                keys.push(key);
            }
        }
        if keys.is_empty() {
            return Ok(());
        }
        if let Some(rate) = args.rate {
            // Time that was lost is not made up for by a burst.
            not_before = (not_before + Duration::from_secs(keys.len() as u64) / rate.get())
                .max(Instant::now());
            std::thread::sleep(not_before.saturating_duration_since(Instant::now()));
        }
        transfer.copy(keys, counts)?;
    }
}
