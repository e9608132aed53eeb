//! The `trace` command: replays requests as a look-aside client would, and counts the misses.
//!
//! The trace is read once, and each window of it goes to both servers.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::path::{Path, PathBuf};

use crate::client::{self, Client};
use crate::items::{MAX_VALUE_BYTES, noise};
use crate::records::Kind;
use crate::server::{Pair, Server, Size};
use crate::table::{Figures, Table};
use crate::{Result, units};

/// Requests in one multiget. A key repeated within it counts as a hit after its first use.
const WINDOW: usize = 32;
/// Shorter keys are padded with zeros.
const KEY_BYTES: usize = 20;
const MAX_KEY_BYTES: usize = 250;

#[derive(clap::Args)]
#[command(mut_arg("megabytes", |arg| arg.default_value("16")))]
pub struct Args {
    /// Lines of KEY SIZE, the size counting key and value; - is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
    /// Cut the values from made-up JSON records, and not from random bytes
    #[arg(long)]
    records: bool,
    #[command(flatten)]
    size: Size,
    #[command(flatten)]
    pair: Pair,
}

#[derive(PartialEq, Eq, Debug)]
pub struct Request {
    pub key: String,
    pub value_bytes: usize,
}

pub fn run(args: &Args) -> Result<()> {
    let mut trace = requests(open(&args.file)?).peekable();
    if trace.peek().is_none() {
        return Err("the trace is empty: give lines of KEY SIZE".into());
    }
    let setup = args.size.setup();
    let mut replays =
        args.pair.each(|program| Replay::new(program.start(&setup)?, args.records))?;
    while trace.peek().is_some() {
        let window: Vec<Request> = trace.by_ref().take(WINDOW).collect::<Result<_>>()?;
        for (name, replay) in &mut replays {
            replay.play(&window).map_err(|error| format!("{name}: {error}"))?;
        }
    }
    let columns = replays.iter().map(|(name, replay)| Ok((*name, replay.figures()?)));
    print!("{}", Table::side_by_side(&setup.heading(), &columns.collect::<Result<Vec<_>>>()?));
    Ok(())
}

fn open(path: &Path) -> Result<Box<dyn BufRead>> {
    if path == "-" {
        return Ok(Box::new(io::stdin().lock()));
    }
    let file =
        File::open(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
    Ok(Box::new(BufReader::new(file)))
}

pub fn requests(trace: impl BufRead) -> impl Iterator<Item = Result<Request>> {
    let parse = |line: io::Result<String>| -> Result<Option<Request>> {
        let line =
            line.map_err(|error| format!("{error}: give plain text, through xzcat if need be"))?;
        match line.trim_start_matches('\u{feff}').split_whitespace().collect::<Vec<_>>()[..] {
            [] => Ok(None),
            [key, size]
                if key.len() <= MAX_KEY_BYTES
                    && let Ok(size) = size.parse::<usize>() =>
            {
                let key = format!("{key:0>KEY_BYTES$}");
                Ok(Some(Request { value_bytes: size.saturating_sub(key.len()).max(1), key }))
            }
            _ => Err(format!("use KEY SIZE, with a key of up to {MAX_KEY_BYTES} bytes").into()),
        }
    };
    (1_u64..).zip(trace.lines()).filter_map(move |(number, line)| {
        parse(line)
            .map_err(|error| format!("line {number} of the trace: {error}").into())
            .transpose()
    })
}

struct Replay {
    server: Server,
    client: Client,
    /// The value of this length for a key with this seed.
    value: fn(usize, usize) -> Cow<'static, [u8]>,
    requests: usize,
    misses: usize,
}

impl Replay {
    fn new(server: Server, has_records: bool) -> Result<Self> {
        let value = match has_records {
            true => |seed, len| Kind::Session.cut(seed, len).into(),
            false => |seed, len| noise(seed, len).into(),
        };
        Ok(Self { client: server.client()?, server, value, requests: 0, misses: 0 })
    }

    fn play(&mut self, window: &[Request]) -> Result<()> {
        let (mut keys, mut sizes) = (Vec::new(), Vec::new());
        for Request { key, value_bytes } in window {
            if !keys.contains(key) {
                keys.push(key.clone());
                sizes.push(*value_bytes);
            }
        }
        let mut sets = Vec::new();
        for ((key, value_bytes), value) in keys.iter().zip(sizes).zip(self.client.get(&keys)?) {
            let seed =
                key.bytes().fold(0, |seed: usize, byte| seed.wrapping_mul(31) ^ usize::from(byte));
            match value {
                Some(value)
                    if value.len() <= MAX_VALUE_BYTES
                        && value == *(self.value)(seed, value.len()) =>
                {
                    continue;
                }
                Some(_) => return Err(format!("wrong value for {}", key.escape_debug()).into()),
                None if value_bytes > MAX_VALUE_BYTES => {}
                None => client::write_set(
                    &mut sets,
                    key,
                    0,
                    "noreply",
                    &(self.value)(seed, value_bytes),
                ),
            }
            self.misses += 1;
        }
        self.requests += window.len();
        self.client.send(&sets)
    }

    fn figures(&self) -> Result<Figures> {
        Ok(vec![
            ("Requests".into(), self.requests.to_string()),
            ("Miss ratio".into(), format!("{:.4}", self.misses as f64 / self.requests as f64)),
            ("Peak RSS, MiB".into(), units::mib(self.server.process().peak_rss_bytes()?)),
        ])
    }
}
