//! `utsuwa watch`: prints a server's events as they happen.

use std::io::{self, BufWriter, ErrorKind, Write};
use std::num::NonZeroU32;

use clap::ValueEnum;

use super::{Access, Address, Connector, Error};

/// Print a running server's reads, writes, deletions, evictions and connections as they happen
#[derive(Clone, Debug, clap::Args)]
pub struct Args {
    /// The server: HOST, HOST:PORT, [IPV6]:PORT or the path of a Unix socket
    #[arg(value_name = "ADDR", default_value = "localhost:11211")]
    address: Address,

    /// The kinds of event, separated by commas [default: all]
    #[arg(short, long, value_name = "KINDS", value_delimiter = ',', ignore_case = true)]
    kinds: Vec<Kind>,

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

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Kind {
    Fetchers,
    Mutations,
    Deletions,
    Evictions,
    Connevents,
}

/// The prefix becomes a word of a command, so nothing in it may end that word.
fn parse_prefix(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains([' ', '\r', '\n']) {
        return Err("use the start of a key, without spaces");
    }
    Ok(text.to_owned())
}

impl Args {
    /// The arguments of the server's `watch` command.
    fn words(&self) -> String {
        let kinds = if self.kinds.is_empty() { Kind::value_variants() } else { &self.kinds };
        let kinds = kinds.iter().filter_map(Kind::to_possible_value);
        let words = kinds
            .map(|kind| kind.get_name().to_owned())
            .chain(self.prefix.iter().map(|prefix| format!("prefix={prefix}")))
            .chain(self.sample.map(|sample| format!("sample={sample}")));
        Vec::from_iter(words).join(" ")
    }
}

/// Runs until it has printed enough, its output is closed, or the server goes away.
pub fn run(args: Args) -> Result<(), Error> {
    let (address, words) = (&args.address, args.words());
    let mut server = Connector::new(address.clone(), &args.access)?.connect()?;
    let failure = |cause| Error(format!("cannot watch {address}: {cause}"));
    server.watch(&words).map_err(failure)?;

    let mut output = BufWriter::new(io::stdout().lock());
    let mut left = args.lines.unwrap_or(u64::MAX);
    while left > 0 {
        let event = match server.next_event() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => continue,
            event => event.map_err(failure)?,
        };
        left -= 1;
        let pauses = left == 0 || !server.has_input();
        match writeln!(output, "{event}")
            .and_then(|()| if pauses { output.flush() } else { Ok(()) })
        {
            Err(error) if error.kind() == ErrorKind::BrokenPipe => break,
            written => written.map_err(|error| Error(format!("cannot print: {error}")))?,
        }
    }
    Ok(())
}
