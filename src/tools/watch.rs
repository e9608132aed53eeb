//! `utsuwa watch`: prints a server's events as they happen.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::num::NonZeroU32;

use clap::ValueEnum;
use percent_encoding::percent_decode_str;

use crate::client::connector::ToolClient;
use crate::client::{Access, Address, Connector, Error, is_denial};

/// Print a running server's reads, writes, deletions, evictions and connections as they happen
#[derive(Clone, Debug, clap::Args)]
pub struct WatchArgs {
    /// The server: HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    #[arg(value_name = "ADDR", default_value = "localhost:11211")]
    address: Address,

    /// The kinds of event, separated by commas [default: all that the server has]
    #[arg(short, long, value_name = "KINDS", value_delimiter = ',', ignore_case = true)]
    kinds: Vec<EventKind>,

    /// Only the keys that start with this
    #[arg(short, long, value_parser = parse_prefix)]
    prefix: Option<String>,

    /// Only one event in N, chosen at random
    #[arg(short, long, value_name = "N")]
    sample: Option<NonZeroU32>,

    /// Stop after N lines
    #[arg(short = 'n', long, value_name = "N")]
    lines: Option<u64>,

    #[command(flatten)]
    access: Access,
}

/// In the order in which memcached gained them.
#[derive(Clone, Copy, Debug, ValueEnum)]
enum EventKind {
    Fetchers,
    Mutations,
    Evictions,
    Connevents,
    Deletions,
}

/// Every memcached that has `watch` knows this many of the kinds, from the first.
const OLDEST_KINDS: usize = 3;

/// The prefix becomes a word of a command, so nothing in it may end that word.
fn parse_prefix(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains([' ', '\r', '\n']) {
        return Err("use the start of a key, without spaces");
    }
    Ok(text.to_owned())
}

impl WatchArgs {
    /// Starts the stream. memcached answers a bare `ERROR` to a word that it does not know, so the
    /// default kinds are tried again without the newest.
    fn subscribe(&self, server: &mut ToolClient, server_filters: bool) -> io::Result<()> {
        let mut kinds =
            if self.kinds.is_empty() { EventKind::value_variants() } else { &self.kinds };
        let prefix = self.prefix.iter().map(|prefix| format!("prefix={prefix}"));
        let filters = prefix.chain(self.sample.map(|sample| format!("sample={sample}")));
        let filters = filters.filter(|_| server_filters);
        loop {
            let names = kinds.iter().filter_map(EventKind::to_possible_value);
            let names = names.map(|kind| kind.get_name().to_owned());
            let words = Vec::from_iter(names.chain(filters.clone())).join(" ");
            match server.watch(&words) {
                Err(error) if error.to_string() == "ERROR" => {}
                outcome => return outcome,
            }
            if !self.kinds.is_empty() || kinds.len() == OLDEST_KINDS {
                let cure = "without --kinds, you get all the kinds that it has";
                return Err(io::Error::other(format!("it refuses `watch {words}`; {cure}")));
            }
            kinds = &kinds[..kinds.len() - 1];
        }
    }

    /// Applies --prefix and --sample for memcached, which has neither.
    fn keeps(&self, line: &str) -> bool {
        let key = line.split(' ').find_map(|field| field.strip_prefix("key="));
        let has_prefix = key.zip(self.prefix.as_ref()).is_none_or(|(key, prefix)| {
            percent_decode_str(key).take(prefix.len()).eq(prefix.bytes())
        });
        let is_drawn = self.sample.is_none_or(|sample| fastrand::u32(..sample.get()) == 0);
        // A line without a time stamp reports lost events, and is always kept.
        !line.starts_with("ts=") || has_prefix && is_drawn
    }
}

/// Runs until it has printed enough, its output is closed, or the server goes away.
pub fn run(args: WatchArgs) -> Result<(), Error> {
    let address = &args.address;
    let mut server = Connector::new(address.clone(), &args.access)?.connect()?;
    let failure = |cause| match is_denial(&cause) {
        true => {
            Error(format!("this login may not watch {address}: use one of its --monitor-users"))
        }
        false => Error(format!("cannot watch {address}: {cause}")),
    };
    let server_filters = server.stats("").map_err(failure)?.get("utsuwa_version").is_some();
    args.subscribe(&mut server, server_filters).map_err(failure)?;

    let mut output = BufWriter::new(io::stdout().lock());
    let mut left = args.lines.unwrap_or(u64::MAX);
    while left > 0 {
        let event = match server.next_event() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            event => event.map_err(failure)?,
        };
        let is_kept = server_filters || args.keeps(&event);
        left -= u64::from(is_kept);
        let pauses = left == 0 || !server.has_input();
        let written = if is_kept { writeln!(output, "{event}") } else { Ok(()) };
        match written.and_then(|()| if pauses { output.flush() } else { Ok(()) }) {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| Error(format!("cannot print: {error}")))?,
        }
    }
    Ok(())
}
