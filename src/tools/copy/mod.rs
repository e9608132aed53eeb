//! `utsuwa copy`: warms one server from another, which may be memcached.
//!
//! A plain copy reads the items that FROM lists and adds them to TO. Under `--follow` TO does that
//! work itself, over links to FROM that the tool carries.

mod batches;
mod counts;
mod follow;
mod links;
pub(super) mod listing;
mod plain;
mod prompt;
pub(super) mod reading;
pub(super) mod remote;
mod room;
mod side;
mod source;
mod traffic;

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::time::Duration;

use self::batches::BulkOptions;
use self::follow::Schedule;
use self::side::{FromAccess, ToAccess};
use self::source::SourceServer;
use crate::client::{Address, Connector, Error};

/// Copy the items of a running utsuwa or memcached to another, or move its clients there too
#[derive(Clone, Debug, clap::Args)]
#[command(override_usage = "utsuwa copy [--follow [--for TIME]] [OPTIONS] FROM TO")]
pub struct Args {
    /// The old server and the new one: HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    #[arg(value_name = "FROM TO", required = true)]
    servers: Vec<Address>,

    /// Make both servers one cache while clients are switched, then move the items to TO
    #[arg(long)]
    follow: bool,

    /// Let TO take over after this long, such as 10m, and then for as long again move only the
    /// items that its clients ask for. FROM may be memcached's proxy
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration, requires = "follow")]
    #[arg(conflicts_with_all = ["quiet_for", "rate"])]
    duration: Option<Duration>,

    /// Let TO take over once FROM's own clients have used no item for this long. Enter or SIGUSR1
    /// does it at once
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "follow")]
    #[arg(default_value = "5m")]
    quiet_for: Duration,

    /// Copy only the keys that begin with this; may be given several times
    #[arg(long, value_name = "TEXT")]
    prefix: Vec<OsString>,

    /// Copy at most this many items a second [default: no limit]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    /// Add to a TO that clients have written to, although that may bring back what they deleted
    #[arg(long, conflicts_with = "follow")]
    merge: bool,

    /// Go on when TO is full, although it then evicts
    #[arg(long, conflicts_with = "follow")]
    evict: bool,

    #[command(flatten)]
    from: FromAccess,

    #[command(flatten)]
    to: ToAccess,
}

/// Prints the counts, even of a copy that breaks off. Any failed item makes it an error.
pub fn run(args: Args) -> Result<(), Error> {
    let (from, to) = match &args.servers[..] {
        [from, to] => (from.clone(), to.clone()),
        [_] => return Err(Error("name two servers: utsuwa copy FROM TO".into())),
        _ => {
            let cause = "several sources are refused, since only the clients' ring tells which \
                         has the current value of a key";
            return Err(Error(format!("{cause}: name memcached's proxy with that ring as FROM")));
        }
    };
    let from = Connector::new(from, &args.from.into())?;
    let to = Connector::new(to, &args.to.into())?;
    let source = SourceServer::inspect(&from)?;
    // A target that evicts drops the first arrivals, so there the hottest items go last.
    let options = BulkOptions { prefixes: args.prefix, rate: args.rate, hottest_last: args.evict };
    match args.duration {
        Some(time) => follow::run(&source, &to, &Schedule::Timed(time)),
        None if args.follow => {
            follow::run(&source, &to, &Schedule::WhenQuiet(args.quiet_for, options))
        }
        None => {
            let target = plain::CopyTarget::inspect(&to, args.merge, args.evict)?;
            plain::run(&source, &target, &options)
        }
    }
}

fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let unit = match &*text[digits.len()..].to_lowercase() {
        "ms" => Some(Duration::from_millis(1)),
        "" | "s" => Some(Duration::from_secs(1)),
        "m" | "min" => Some(Duration::from_secs(60)),
        "h" => Some(Duration::from_secs(60 * 60)),
        "d" => Some(Duration::from_secs(24 * 60 * 60)),
        _ => None,
    };
    let duration = unit.zip(digits.parse::<u32>().ok()).map(|(unit, count)| unit * count);
    duration.ok_or("use a whole number and a unit, such as 90s, 10m or 2h")
}
