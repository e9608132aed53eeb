//! The `flash` command: what a server keeps in a file many times its memory, and at what cost.
//!
//! Each trial has a new server and a new file, and an item counts only if it reads back intact.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use nix::fcntl::{PosixFadviseAdvice, posix_fadvise};
use tempfile::NamedTempFile;

use crate::client::write_get;
use crate::items::{Items, Pace};
use crate::server::{Pair, Server, Setup};
use crate::table::{Figures, Table};
use crate::{Result, units};

const MEGABYTES: u32 = 64;
const PAYLOAD_BYTES: f64 = 600e6;
const MODERATE_BYTES_PER_SEC: f64 = 40e6;

/// memcached sets its reserve of free memory, and writes out its cold items, in its own time.
const SETTLING: Duration = Duration::from_secs(2);

const READING: Duration = Duration::from_secs(3);
const KEYS_UNDER_WAY: usize = 32;

/// The file leaves the page cache after this many keys.
const KEYS_PER_ROUND: usize = 2048;

#[derive(clap::Args)]
pub struct Args {
    /// A folder on the disk to test, with 2 GiB free
    #[arg(long, default_value = env!("CARGO_TARGET_TMPDIR"))]
    dir: PathBuf,
    /// The servers' -t
    #[arg(long, default_value_t = 2)]
    threads: u32,
    #[arg(long, value_delimiter = ',', default_value = "paced,burst,capacity,churn,large")]
    trials: Vec<Trial>,
    #[command(flatten)]
    pair: Pair,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Trial {
    /// 600 MB at 40 MB/s, and then uncached reads
    Paced,
    /// 600 MB as fast as one connection takes them
    Burst,
    /// More small values than the memory can point to
    Capacity,
    /// Three laps of uniform overwrites
    Churn,
    /// One get of more than the memory
    Large,
}

pub fn run(args: &Args) -> Result<()> {
    let setup = Setup::new(MEGABYTES, args.threads);
    let columns = args.pair.each(|program| {
        let mut figures = Figures::new();
        for trial in &args.trials {
            let (size, trial): (_, fn(&Server, &Path) -> _) = match trial {
                Trial::Paced => ("1G", paced),
                Trial::Burst => ("1G", burst),
                Trial::Capacity => ("2G", capacity),
                Trial::Churn => ("1G", churn),
                Trial::Large => ("1G", large),
            };
            let file = NamedTempFile::new_in(&args.dir)?;
            let option = format!("ext_path={}:{size}", file.path().display());
            let server = program.with_args(&["-o", &option]).start(&setup)?;
            thread::sleep(SETTLING);
            let rows: Vec<(&str, String)> = trial(&server, file.path())?;
            figures.extend(rows.into_iter().map(|(name, figure)| (name.to_owned(), figure)));
        }
        Ok(figures)
    })?;
    print!("{}", Table::side_by_side(&setup.heading(), &columns));
    Ok(())
}

type Rows = Result<Vec<(&'static str, String)>>;

fn moderately(items: &Items) -> Pace {
    Pace::new(MODERATE_BYTES_PER_SEC / items.payload_bytes(0) as f64)
}

/// Writes the items, and returns those that read back.
fn write(server: &Server, items: &Items, indexes: &[usize], pace: Pace) -> Result<Vec<usize>> {
    let client = &mut server.client()?;
    items.store(client, indexes, pace)?;
    thread::sleep(SETTLING);
    items.present(client, indexes)
}

fn share(kept: &[usize], written: &[usize]) -> String {
    units::percent(kept.len() as f64 / written.len() as f64)
}

fn paced(server: &Server, file: &Path) -> Rows {
    let items = Items::new('f', 4000);
    let written = items.filling(PAYLOAD_BYTES);
    let kept = write(server, &items, &written, moderately(&items))?;
    Ok(vec![
        ("Kept when written at 40 MB/s", share(&kept, &written)),
        ("Peak RSS, MiB", units::mib(server.process().peak_rss_bytes()?)),
        ("Page cache, MiB", units::mib(cached_bytes(file)?)),
        ("Uncached hits per CPU-second, single", read(server, file, &items, &kept, 1)?),
        ("Uncached hits per CPU-second, 16 keys", read(server, file, &items, &kept, 16)?),
    ])
}

fn burst(server: &Server, _: &Path) -> Rows {
    let items = Items::new('f', 4000);
    let written = items.filling(PAYLOAD_BYTES);
    let kept = write(server, &items, &written, Pace::flat_out())?;
    Ok(vec![("Kept when written flat out", share(&kept, &written))])
}

fn capacity(server: &Server, _: &Path) -> Rows {
    let items = Items::new('c', 600);
    let kept = write(server, &items, &Vec::from_iter(0..1_600_000), moderately(&items))?;
    Ok(vec![("Items that 64 MiB can index", kept.len().to_string())])
}

fn churn(server: &Server, _: &Path) -> Rows {
    let (items, mut rng) = (Items::new('o', 4000), fastrand::Rng::with_seed(1));
    let (all, client) = (items.filling(PAYLOAD_BYTES), &mut server.client()?);
    items.store(client, &all, moderately(&items))?;
    let mut lap_bytes = 0;
    for _ in 0..3 {
        let before = server.process().written_bytes()?;
        let lap = Vec::from_iter(all.iter().map(|_| rng.usize(..all.len())));
        items.store(client, &lap, moderately(&items))?;
        lap_bytes = server.process().written_bytes()? - before;
    }
    Ok(vec![
        ("Kept after three laps of overwrites", share(&items.present(client, &all)?, &all)),
        ("Bytes written for each byte set", format!("{:.2}", lap_bytes as f64 / PAYLOAD_BYTES)),
    ])
}

fn large(server: &Server, _: &Path) -> Rows {
    let (items, client) = (Items::new('l', 1_000_000), &mut server.client()?);
    let mut pace = moderately(&items);
    for index in 0..600 {
        items.store(client, &[index], Pace::flat_out())?;
        pace.did(1);
    }
    thread::sleep(SETTLING);
    let served = items.present(client, &Vec::from_iter(0..100));
    let served = served.map_or("an error".into(), |served| served.len().to_string());
    Ok(vec![("Served of one get of 100 values of 1 MB", served)])
}

/// Uniform gets of `width` keys each, and their hits for each second of the server's CPU.
fn read(
    server: &Server,
    file: &Path,
    items: &Items,
    kept: &[usize],
    width: usize,
) -> Result<String> {
    let clients = (0..KEYS_UNDER_WAY / width).map(|_| server.client());
    let (mut clients, mut rng) =
        (clients.collect::<Result<Vec<_>>>()?, fastrand::Rng::with_seed(1));
    let (file, cpu_time, start) = (File::open(file)?, server.process().cpu_time()?, Instant::now());
    let (mut hits, count) = (0, clients.len());
    while start.elapsed() < READING {
        file.sync_data()?;
        posix_fadvise(&file, 0, 0, PosixFadviseAdvice::POSIX_FADV_DONTNEED)?;
        let keys = (0..KEYS_PER_ROUND).map(|_| items.key(kept[rng.usize(..kept.len())]));
        let keys = Vec::from_iter(keys);
        let gets = Vec::from_iter(keys.chunks(width));
        for turn in 0..gets.len() + count {
            let client = &mut clients[turn % count];
            if let Some(answered) = turn.checked_sub(count) {
                hits += client.values(gets[answered])?.iter().flatten().count();
            }
            if let Some(keys) = gets.get(turn) {
                let mut request = Vec::new();
                write_get(&mut request, keys);
                client.send(&request)?;
            }
        }
    }
    Ok(units::count(hits as f64 / (server.process().cpu_time()? - cpu_time).as_secs_f64()))
}

/// How much of the file is in the kernel's page cache, which RSS does not show.
fn cached_bytes(file: &Path) -> Result<u64> {
    let fincore = Command::new("fincore").args(["-bn", "-o", "RES"]).arg(file).output();
    let output = fincore.map_err(|error| format!("cannot run util-linux's fincore ({error})"))?;
    Ok(String::from_utf8(output.stdout)?.trim().parse()?)
}
