//! The lean load generator, and its `load` command.
//!
//! The command prints [`WINDOW_OPENS`], [`WINDOW_CLOSES`] and then a [`Report`], a line each, so
//! that whoever runs it, from whichever host, can read the server's CPU clock at the same moments.

pub mod keys;
pub mod session;
pub mod wire;
pub mod worker;
pub mod workload;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::num::NonZeroU32;
use std::str::FromStr;
use std::time::{Duration, Instant};
use std::{fmt, thread};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;

use self::keys::Stamp;
use self::session::Tally;
use self::wire::Wire;
use self::worker::{Schedule, Worker};
use self::workload::{Protocol, Workload};
use crate::client::{self, Client};
use crate::{Error, Result, binary, units};

pub const WINDOW_OPENS: &str = "measuring";
pub const WINDOW_CLOSES: &str = "measured";

#[derive(clap::Args)]
pub struct Args {
    /// The server, as HOST:PORT
    address: String,
    /// Store every key first, so that gets hit
    #[arg(long)]
    preload: bool,
    #[arg(long, default_value = "1")]
    threads: NonZeroU32,
    /// Seconds of load before measuring
    #[arg(long, default_value = "0.2", value_parser = units::seconds)]
    warm_up: Duration,
    /// Seconds to measure
    #[arg(long, default_value = "5", value_parser = units::seconds)]
    seconds: Duration,
    #[command(flatten)]
    workload: Workload,
}

pub fn run(args: &Args) -> Result<()> {
    let address = (args.address.to_socket_addrs().ok().and_then(|mut found| found.next()))
        .ok_or_else(|| format!("cannot resolve {}: give HOST:PORT", args.address))?;
    let Workload { verb, protocol, .. } = args.workload;
    if !verb.is_in(protocol) {
        return Err(format!("the load has no --verb {verb:?} for --protocol {protocol:?}").into());
    }
    if args.preload {
        preload(&mut Client::connect(address)?, &args.workload)?;
    }
    let timing = Timing { warm_up: args.warm_up, window: args.seconds };
    let report =
        generate(address, &args.workload, args.threads, timing, |mark| println!("{mark}"))?;
    println!("{report}");
    Ok(())
}

#[derive(Clone, Copy)]
pub struct Timing {
    pub warm_up: Duration,
    pub window: Duration,
}

/// What a load saw in its window. A get of many keys is one request.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub struct Report {
    pub ops_per_sec: f64,
    pub hits_per_sec: f64,
    pub misses_per_sec: f64,
    pub refused_per_sec: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub p999_us: f64,
    /// CPU time that the generator itself spent on a request.
    pub load_ns_per_op: f64,
}

impl Report {
    /// Not a number if there were no gets.
    pub fn hit_ratio(&self) -> f64 {
        self.hits_per_sec / (self.hits_per_sec + self.misses_per_sec)
    }

    fn fields(&mut self) -> [(&'static str, &mut f64); 8] {
        [
            ("ops/s", &mut self.ops_per_sec),
            ("hits/s", &mut self.hits_per_sec),
            ("misses/s", &mut self.misses_per_sec),
            ("refused/s", &mut self.refused_per_sec),
            ("p50_us", &mut self.p50_us),
            ("p99_us", &mut self.p99_us),
            ("p99.9_us", &mut self.p999_us),
            ("load_ns/op", &mut self.load_ns_per_op),
        ]
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(
            &{ *self }.fields().map(|(name, value)| format!("{name}={value:.1}")).join(" "),
        )
    }
}

impl FromStr for Report {
    type Err = Error;

    fn from_str(line: &str) -> Result<Self> {
        let (mut report, mut words) = (Self::default(), line.split_whitespace());
        for (name, value) in report.fields() {
            let text = words.next().and_then(|word| word.strip_prefix(name)?.strip_prefix('='));
            *value =
                text.ok_or_else(|| format!("no {name} in the load's report: {line}"))?.parse()?;
        }
        Ok(report)
    }
}

/// Stores each of the workload's keys once, with its first TTL.
pub fn preload(client: &mut Client, workload: &Workload) -> Result<()> {
    const BATCH_BYTES: u32 = 256 << 10;
    let wire = Wire::new(&Workload { protocol: Protocol::Text, ..workload.clone() });
    let batch_keys = (BATCH_BYTES / workload.value_bytes).clamp(1, 1000);
    let mut requests = Vec::new();
    for first in (0..workload.keys).step_by(batch_keys as usize) {
        let batch = first..workload.keys.min(first + batch_keys);
        requests.clear();
        batch.clone().for_each(|key| wire.write_set(Stamp::of(key), 0, &mut requests));
        client.send(&requests)?;
        client.refusals(batch.len())?;
    }
    Ok(())
}

/// Runs the load, calling `mark` as the window opens and as it closes.
pub fn generate(
    address: SocketAddr,
    workload: &Workload,
    threads: NonZeroU32,
    timing: Timing,
    mut mark: impl FnMut(&str),
) -> Result<Report> {
    let threads = threads.get().min(workload.connections);
    let mut shares: Vec<Vec<TcpStream>> = (0..threads).map(|_| Vec::new()).collect();
    // In blocks: servers deal connections out in turn, and so would pair our threads with theirs.
    for nth in 0..u64::from(workload.connections) {
        let thread = nth * u64::from(threads) / u64::from(workload.connections);
        shares[thread as usize].push(connect(address, workload.protocol)?);
    }
    let start = Instant::now();
    let window = start + timing.warm_up..start + timing.warm_up + timing.window;
    thread::scope(|scope| {
        let spawn = |(thread, sockets)| {
            let (schedule, window) = (schedule(workload, start, thread, threads), window.clone());
            scope.spawn(move || Worker::new(workload, sockets)?.run(schedule, window))
        };
        let workers: Vec<_> = (0..).zip(shares).map(spawn).collect();
        let mut cpu_at = |moment: Instant, name| {
            thread::sleep(moment.saturating_duration_since(Instant::now()));
            mark(name);
            own_cpu_time()
        };
        let cpu_before = cpu_at(window.start, WINDOW_OPENS)?;
        let cpu_time = cpu_at(window.end, WINDOW_CLOSES)? - cpu_before;
        let counts = workers.into_iter().map(|worker| worker.join().expect("a worker panicked"));
        summarise(&counts.collect::<Result<Vec<_>>>()?, timing.window, cpu_time)
    })
}

/// The threads take turns, so that together they send at even intervals.
fn schedule(workload: &Workload, start: Instant, thread: u32, threads: u32) -> Schedule {
    workload.rate.map_or(Schedule::FlatOut, |rate| {
        let gap_secs = f64::from(workload.pipeline) / f64::from(rate.get());
        let first = start + Duration::from_secs_f64(gap_secs * f64::from(thread));
        Schedule::Fixed { first, interval_secs: gap_secs * f64::from(threads), taken: 0 }
    })
}

/// A connection that the server has answered once, so that none waits in a listen queue.
fn connect(address: SocketAddr, protocol: Protocol) -> Result<TcpStream> {
    let mut socket = client::dial(address)?;
    // Thousands of connections a run would otherwise use up the ports in TIME_WAIT.
    client::reset_on_close(&socket)?;
    let mut reply = Vec::new();
    let welcome = if protocol == Protocol::Binary {
        socket.write_all(&binary::request(binary::NOOP, 0, 0, 0))?;
        (&socket).take(binary::HEADER_BYTES as u64).read_to_end(&mut reply)?;
        reply.len() == binary::HEADER_BYTES && !reply.starts_with(b"ERROR")
    } else {
        socket.write_all(b"version\r\n")?;
        BufReader::new(&socket).take(128).read_until(b'\n', &mut reply)?;
        reply.starts_with(b"VERSION ")
    };
    if welcome { Ok(socket) } else { Err(client::unexpected(&reply)) }
}

/// Unlike a sum over `/proc`, this keeps the workers that have just ended.
fn own_cpu_time() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_SELF)?;
    Ok(Duration::from_micros((usage.user_time() + usage.system_time()).num_microseconds() as u64))
}

fn summarise(
    counts: &[(Tally, hdrhistogram::Histogram<u64>)],
    window: Duration,
    cpu_time: Duration,
) -> Result<Report> {
    let total =
        |field: fn(&Tally) -> u64| counts.iter().map(|(tally, _)| field(tally)).sum::<u64>();
    let requests = total(|tally| tally.requests) as f64;
    if requests == 0.0 {
        return Err("no reply arrived while measuring: measure for longer".into());
    }
    let mut latency_nanos = counts[0].1.clone();
    counts[1..].iter().try_for_each(|(_, more)| latency_nanos.add(more))?;
    let micros = |quantile| latency_nanos.value_at_quantile(quantile) as f64 / 1e3;
    let secs = window.as_secs_f64();
    Ok(Report {
        ops_per_sec: requests / secs,
        hits_per_sec: total(|tally| tally.hits) as f64 / secs,
        misses_per_sec: total(|tally| tally.misses) as f64 / secs,
        refused_per_sec: total(|tally| tally.refused) as f64 / secs,
        p50_us: micros(0.5),
        p99_us: micros(0.99),
        p999_us: micros(0.999),
        load_ns_per_op: cpu_time.as_nanos() as f64 / requests,
    })
}
