//! The `soak` command: mixed, verified traffic for a long time, while watching for leaks.
//!
//! It fails on a wrong value, on RSS that drifts upwards, and on descriptors or connections that
//! outlast their clients.

mod commands;
pub mod model;
mod visitor;

use std::num::NonZeroU32;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use clap::value_parser;

use self::visitor::Visitor;
use crate::client::Client;
use crate::items::{Items, Pace};
use crate::process::Process;
use crate::server::{Size, Subject};
use crate::speed::results::Spread;
use crate::table::Table;
use crate::{Result, units};

const SAMPLES: u32 = 20;
/// Growth of RSS that buffers in use at the moment of sampling can explain.
const RSS_TOLERANCE: f64 = 1.03;
/// Keys of all clients together, for each megabyte of memory: more than fit.
const KEYS_PER_MEGABYTE: usize = 2000;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value = "20", value_parser = units::minutes)]
    minutes: Duration,
    /// Most requests a second, of all clients together [default: flat out]
    #[arg(long)]
    rate: Option<NonZeroU32>,
    /// Clients, each a thread with keys of its own
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..=256))]
    clients: u32,
    #[command(flatten)]
    size: Size,
    #[command(flatten)]
    subject: Subject,
}

#[derive(Default)]
struct Progress {
    stopping: AtomicBool,
    requests: AtomicU64,
    values_checked: AtomicU64,
    connections: AtomicU64,
}

pub fn run(args: &Args) -> Result<()> {
    let server = args.subject.program().start(&args.size.setup())?;
    let (mut client, process) = (server.client()?, server.process());
    // A cache that is still filling would look like a leak.
    let filler = Items::new('f', 1000);
    filler.store(
        &mut client,
        &filler.filling(f64::from(args.size.megabytes) * units::MIB),
        Pace::flat_out(),
    )?;
    let at_rest = open_things(&mut client, process)?;

    let progress = &Progress::default();
    let keys = args.size.megabytes as usize * KEYS_PER_MEGABYTE / args.clients as usize;
    let rate =
        args.rate.map_or(f64::INFINITY, |rate| f64::from(rate.get()) / f64::from(args.clients));
    let rss_bytes = thread::scope(|scope| {
        let spawn = |owner| {
            scope.spawn(move || {
                let result =
                    Visitor::new(owner, keys, Pace::new(rate), progress).run(server.address);
                progress.stopping.store(true, Ordering::Relaxed);
                result
            })
        };
        let visitors: Vec<_> = (0..args.clients).map(spawn).collect();
        let watched = watch(args.minutes, &mut client, process, progress);
        progress.stopping.store(true, Ordering::Relaxed);
        visitors.into_iter().try_for_each(|visitor| visitor.join().expect("a client panicked"))?;
        watched
    })?;

    let checked = progress.values_checked.load(Ordering::Relaxed);
    if checked == 0 {
        return Err("no get hit, so nothing was checked: run for longer".into());
    }
    println!("\nAll {checked} values read were right.");
    println!("{}", judge_rss(&rss_bytes)?);
    await_rest(&mut client, process, at_rest)?;
    println!("Descriptors and connections are back at {at_rest:?}.");
    Ok(())
}

/// Prints samples until `length` has passed or a client has failed, and returns those of RSS.
fn watch(
    length: Duration,
    client: &mut Client,
    process: Process,
    progress: &Progress,
) -> Result<Vec<u64>> {
    let mut table = Table::new([
        "Seconds",
        "   Requests",
        "Values checked",
        "Connections made",
        "  Evictions",
        "RSS, MiB",
        "Descriptors",
        "Connections open",
    ]);
    let (start, mut samples) = (Instant::now(), Vec::new());
    for sample in 1..=SAMPLES {
        while let Some(left) = (length * sample / SAMPLES).checked_sub(start.elapsed()) {
            if progress.stopping.load(Ordering::Relaxed) {
                return Ok(samples);
            }
            thread::sleep(left.min(Duration::from_millis(250)));
        }
        let (rss_bytes, (descriptors, open)) =
            (process.rss_bytes()?, open_things(client, process)?);
        table.print_row([
            start.elapsed().as_secs().to_string(),
            progress.requests.load(Ordering::Relaxed).to_string(),
            progress.values_checked.load(Ordering::Relaxed).to_string(),
            progress.connections.load(Ordering::Relaxed).to_string(),
            client.stat("evictions")?.to_string(),
            units::mib(rss_bytes),
            descriptors.to_string(),
            open.to_string(),
        ]);
        samples.push(rss_bytes);
    }
    Ok(samples)
}

/// Compares the last quarter of the samples with the second; the first is the server's to warm up.
pub fn judge_rss(samples: &[u64]) -> Result<String> {
    let quarter = samples.len() / 4;
    let median = |from: usize| {
        let spread = Spread::of(samples[from..][..quarter].iter().map(|&bytes| bytes as f64));
        spread.map(|spread| spread.median).ok_or("too few samples of RSS")
    };
    let (early, late) = (median(quarter)?, median(samples.len() - quarter)?);
    let change =
        format!("from {} MiB to {} MiB", units::mib(early as u64), units::mib(late as u64));
    if late > early * RSS_TOLERANCE {
        return Err(format!("RSS drifted up {change}").into());
    }
    Ok(format!("RSS went {change}."))
}

/// The server's descriptors and connections. A socket registered with a ring is only the latter.
fn open_things(client: &mut Client, process: Process) -> Result<(usize, u64)> {
    let connections = client.stat("curr_connections")?;
    Ok((process.descriptors()?, connections))
}

fn await_rest(client: &mut Client, process: Process, at_rest: (usize, u64)) -> Result<()> {
    let start = Instant::now();
    loop {
        let open = open_things(client, process)?;
        if open.0 <= at_rest.0 && open.1 <= at_rest.1 {
            return Ok(());
        }
        if start.elapsed() > Duration::from_secs(10) {
            return Err(
                format!("descriptors and connections leaked: {at_rest:?} became {open:?}").into()
            );
        }
        thread::sleep(Duration::from_millis(100));
    }
}
