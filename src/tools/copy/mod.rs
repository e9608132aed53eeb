//! `utsuwa copy`: warms one server from another, which may be memcached.
//!
//! A plain copy adds the items that the source lists. Under `--follow` the target asks for items
//! as its clients need them, and has the source delete what they write. [`Move`] does the same
//! between two utsuwa processes, for an upgrade.

#[allow(dead_code)]
mod batches;
#[allow(dead_code)]
mod counts;
#[allow(dead_code)]
mod listing;
#[allow(dead_code)]
mod meta;
mod plain;
mod room;
#[allow(dead_code)]
mod server;
mod side;
#[allow(dead_code)]
mod source;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::num::NonZeroU32;
use std::time::Duration;

pub use self::counts::Counts;

use self::server::Endpoint;
use self::side::{Accesses, Side};
use crate::client::{Address, Error};

/// Copy the items of a running utsuwa or memcached to another, which keeps any that it has
#[derive(Clone, Debug, clap::Args)]
#[command(override_usage = "utsuwa copy [--follow] [OPTIONS] FROM TO
       utsuwa copy --follow --for TIME [OPTIONS] FROM... TO")]
pub struct Args {
    /// The server to read, and last the one to add to: HOST, HOST:PORT, [IPV6]:PORT or the path of
    /// a Unix socket
    #[arg(value_name = "FROM TO", required = true)]
    servers: Vec<Address>,

    /// Have TO act at once as if it held FROM's items, and delete at FROM whatever is written on TO
    #[arg(long)]
    follow: bool,

    /// Follow for this long, such as 10m, and take only the keys that TO's clients ask for
    #[arg(long = "for", value_name = "TIME", value_parser = parse_duration, requires = "follow")]
    #[arg(conflicts_with_all = ["quiet_for", "rate"])]
    duration: Option<Duration>,

    /// Copy the rest once FROM's own clients have written nothing for this long
    #[arg(long, value_name = "TIME", value_parser = parse_duration, requires = "follow")]
    #[arg(default_value = "5s")]
    quiet_for: Duration,

    /// Copy only the keys that begin with this; may be given several times
    #[arg(long, value_name = "TEXT")]
    prefix: Vec<OsString>,

    /// Copy at most this many items a second [default: no limit]
    #[arg(long, value_name = "N")]
    rate: Option<NonZeroU32>,

    /// Go on when TO is full, although it then evicts items of its own
    #[arg(long, conflicts_with = "follow")]
    evict: bool,

    #[command(flatten)]
    access: Accesses,
}

/// Prints the counts, even of a copy that breaks off. Any failed item makes it an error.
pub fn run(args: Args) -> Result<(), Error> {
    let Some((to, from @ [_, ..])) = args.servers.split_last() else {
        return Err(Error("name two servers: utsuwa copy FROM TO".into()));
    };
    let source = |address| Endpoint::new(Side::FROM, address, &args.access.from);
    let from = from.iter().map(source).collect::<Result<Vec<_>, _>>()?;
    let to = Endpoint::new(Side::TO, to, &args.access.to)?;
    match (&from[..], args.duration) {
        _ if args.follow => Err(Error("--follow is not available in this build".into())),
        ([from], None) => plain::copy(from, &to, &args),
        _ => Err(Error(
            "several sources need --follow and --for: name one FROM, or add those".into(),
        )),
    }
}

impl Args {
    fn wants(&self, key: &[u8]) -> bool {
        self.prefix.is_empty()
            || self.prefix.iter().any(|text| key.starts_with(text.as_encoded_bytes()))
    }
}

/// The work goes on if nobody reads the output any more.
fn say(line: impl Display) {
    let _ = writeln!(io::stdout(), "{line}");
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
