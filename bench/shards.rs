//! What decides how the server scales: `cargo bench --bench shards`.
//!
//! The real cores take turns on one thread, over a simulated kernel. So the CPU time is that of parsing,
//! routing, storing and copying replies, and leaves out system calls, wake-ups and cache lines that
//! cross between cores. All shards share one core's caches, which counts against large numbers.

#[path = "../tests/simulation/cluster/mod.rs"]
mod cluster;
#[allow(dead_code, reason = "only the popularity of keys is needed")]
#[path = "versus/load/keys.rs"]
mod keys;

use std::hint::black_box;
use std::io::Write;
use std::time::Duration;

use clap::Parser;
use fastrand::Rng;
use nix::time::{ClockId, clock_gettime};
use utsuwa::shard::Settings;
use utsuwa::store;

use crate::cluster::chance::Calm;
use crate::cluster::{Cluster, Link, figure};
use crate::keys::Popularity;

/// A debug build only shows that the benchmark runs.
const TIMED_KEYS: u32 = if cfg!(debug_assertions) { 2000 } else { 1_000_000 };
const COUNTED_KEYS: u32 = 20_000;
const CONNECTIONS_PER_SHARD: usize = 25;
const ZIPF_ALPHA: f64 = 0.99;
const VALUE: &[u8] = &[b'v'; 100];
const LARGE_VALUE: &[u8] = &[b'v'; 100_000];
const LARGE_KEYS: u32 = 500;

#[derive(Clone, Copy)]
enum Command {
    /// A get of so many keys, or in this percentage of cases a set.
    GetOrSet {
        keys: usize,
        set_percent: u8,
    },
    /// An `mg` that would create a missing item or win an early lease, but finds no cause to.
    Lease,
    LargeSet,
}

/// A name, and the commands that a connection has under way.
type Shape = (&'static str, usize, Command);
const SHAPES: [Shape; 5] = [
    ("No pipeline", 1, Command::GetOrSet { keys: 1, set_percent: 10 }),
    ("Pipeline 16", 16, Command::GetOrSet { keys: 1, set_percent: 10 }),
    ("32-key get", 1, Command::GetOrSet { keys: 32, set_percent: 0 }),
    ("64 sets", 64, Command::GetOrSet { keys: 1, set_percent: 100 }),
    ("32 leases", 32, Command::Lease),
];

/// It is only counted: its time would be that of copying into the simulated socket.
const LARGE_SET: Shape = ("100 kB set", 1, Command::LargeSet);

#[derive(Parser)]
#[command(bin_name = "cargo bench --bench shards --")]
struct Args {
    /// The numbers of shards
    #[arg(default_values_t = [1, 2, 8, 32, 64], value_parser = clap::value_parser!(u16).range(1..=512))]
    shards: Vec<u16>,
    /// Leave out the skewed keys
    #[arg(long)]
    uniform: bool,
    /// Time nothing, but run short loads for .ci/count-instructions
    #[arg(long)]
    count: bool,
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    // The arguments of `cargo test --all-targets` are test filters.
    let args = if cfg!(debug_assertions) && std::env::var_os("CARGO").is_some() {
        Args::parse_from(["shards"])
    } else {
        Args::parse()
    };
    if args.count { count(&args.shards) } else { time(&args.shards, args.uniform) }
}

fn time(shard_counts: &[u16], is_uniform: bool) {
    println!(
        "{CONNECTIONS_PER_SHARD} busy connections per shard, {TIMED_KEYS} keys, {}-byte values. One \
         command in ten of the first two loads is a set. Each key of a get counts as a request. \
         A shard's load is the requests for its keys.\n",
        VALUE.len()
    );
    println!(
        "| Shards | Load | Keys | CPU ns per request | Messages per request | Busiest shard's \
         share | Times an even share |\n|---:|---|---|---:|---:|---:|---:|"
    );
    let skews = [("Uniform".into(), 0.0), (format!("Zipf {ZIPF_ALPHA}"), ZIPF_ALPHA)];
    for &shards in shard_counts {
        let mut bench = Bench::new(shards, TIMED_KEYS);
        for shape in SHAPES {
            for (keys, alpha) in &skews[..if is_uniform { 1 } else { 2 }] {
                let (popularity, requests) =
                    (Popularity::new(TIMED_KEYS, *alpha), TIMED_KEYS as usize);
                bench.measure(shape, &popularity, requests / 8);
                let Figures { cpu_nanos, messages, busiest_share } =
                    bench.measure(shape, &popularity, requests);
                println!(
                    "| {shards} | {} | {keys} | {cpu_nanos:.0} | {messages:.3} | {:.1}% | {:.2} |",
                    shape.0,
                    100.0 * busiest_share,
                    f64::from(shards) * busiest_share
                );
            }
        }
    }
}

/// Prints each load with its number of requests. Only their serving lies between the two marks.
fn count(shard_counts: &[u16]) {
    for &shards in shard_counts {
        let mut bench = Bench::new(shards, COUNTED_KEYS);
        let small = SHAPES.map(|shape| (shape, COUNTED_KEYS));
        for (shape, keys) in small.into_iter().chain([(LARGE_SET, LARGE_KEYS)]) {
            let (popularity, requests) = (Popularity::new(keys, 0.0), keys as usize);
            bench.measure(shape, &popularity, requests / 4);
            bench.loads.fill(0);
            let mut rounds = Vec::new();
            while bench.requests() < requests {
                rounds.push(bench.compose_round(shape, &popularity));
            }
            start_counting();
            for round in &rounds {
                bench.play(round);
            }
            stop_counting();
            println!("-t {shards}, {}\t{}", shape.0, bench.requests());
        }
    }
}

/// callgrind knows the marks by name. Their bodies differ so that they are not merged.
#[inline(never)]
fn start_counting() {
    black_box(true);
}

#[inline(never)]
fn stop_counting() {
    black_box(false);
}

/// For each connection, its commands and the length of their replies.
type Round = Vec<(Vec<u8>, usize)>;

struct Figures {
    cpu_nanos: f64,
    messages: f64,
    busiest_share: f64,
}

struct Bench {
    cluster: Cluster,
    links: Vec<Link>,
    rng: Rng,
    /// How many requests each shard has been sent.
    loads: Vec<usize>,
}

impl Bench {
    fn new(shards: u16, keys: u32) -> Self {
        let limit_bytes = (512 << 20) / usize::from(shards);
        let store = store::Settings { shards, limit_bytes, ..Default::default() };
        let connections = usize::from(shards) * CONNECTIONS_PER_SHARD;
        let settings = Settings { store, max_connections: 2 * connections, ..Default::default() };
        let cluster = Cluster::new(&settings, shards, 1, Calm);
        let links: Vec<_> = (0..connections).map(|_| cluster.connect()).collect();
        for first in (0..keys).step_by(1000) {
            let mut sets = Vec::new();
            (first..first + 1000).for_each(|key| _ = write_set(&name(key), VALUE, &mut sets));
            assert!(cluster.ask(links[0], &sets) == b"STORED\r\n".repeat(1000));
        }
        Self { cluster, links, rng: Rng::with_seed(1), loads: vec![0; shards.into()] }
    }

    fn measure(&mut self, shape: Shape, popularity: &Popularity, requests: usize) -> Figures {
        let (mut cpu, messages_before) = (Duration::ZERO, self.messages());
        self.loads.fill(0);
        while self.requests() < requests {
            let round = self.compose_round(shape, popularity);
            cpu += self.play(&round);
        }
        let requests = self.requests() as f64;
        Figures {
            cpu_nanos: cpu.as_nanos() as f64 / requests,
            messages: (self.messages() - messages_before) as f64 / requests,
            busiest_share: self.loads.iter().copied().fold(0, usize::max) as f64 / requests,
        }
    }

    fn requests(&self) -> usize {
        self.loads.iter().sum()
    }

    /// Every connection sends its commands, and all are answered. Returns the cores' CPU time.
    fn play(&self, round: &Round) -> Duration {
        for (&link, (commands, _)) in self.links.iter().zip(round) {
            self.cluster.client(link, |socket| socket.write(commands));
        }
        let start = thread_cpu();
        self.cluster.settle();
        let cpu = thread_cpu() - start;
        for (&link, &(_, due)) in self.links.iter().zip(round) {
            assert_eq!(self.cluster.client(link, |socket| socket.replies.drain(..).len()), due);
        }
        cpu
    }

    /// How many have passed between cores.
    fn messages(&self) -> u64 {
        let stats = self.cluster.report("stats shards");
        (0..self.cluster.cores()).map(|shard| figure(&stats, &format!("{shard}:batches"))).sum()
    }

    fn compose_round(&mut self, shape: Shape, popularity: &Popularity) -> Round {
        (0..self.links.len()).map(|_| self.compose(shape, popularity)).collect()
    }

    fn compose(&mut self, (_, depth, command): Shape, popularity: &Popularity) -> (Vec<u8>, usize) {
        let (mut out, mut reply_bytes) = (Vec::new(), 0);
        let width = if let Command::GetOrSet { keys, .. } = command { keys } else { 1 };
        for _ in 0..depth {
            let keys: Vec<_> = (0..width).map(|_| name(popularity.draw(&mut self.rng))).collect();
            keys.iter().for_each(|key| self.loads[self.cluster.owner(key.as_bytes())] += 1);
            reply_bytes += match command {
                Command::GetOrSet { set_percent, .. } if self.rng.u8(..100) < set_percent => {
                    write_set(&keys[0], VALUE, &mut out)
                }
                Command::GetOrSet { .. } => {
                    write!(out, "get {}\r\n", keys.join(" ")).expect("memory");
                    let hit_bytes = "VALUE  0 100\r\n\r\n".len() + keys[0].len() + VALUE.len();
                    width * hit_bytes + "END\r\n".len()
                }
                Command::Lease => {
                    write!(out, "mg {} v f t N30 R10\r\n", keys[0]).expect("memory");
                    "VA 100 f0 t-1\r\n\r\n".len() + VALUE.len()
                }
                Command::LargeSet => write_set(&keys[0], LARGE_VALUE, &mut out),
            };
        }
        (out, reply_bytes)
    }
}

fn name(key: u32) -> String {
    format!("key:{key:012}")
}

/// Returns the length of the reply.
fn write_set(key: &str, value: &[u8], out: &mut Vec<u8>) -> usize {
    write!(out, "set {key} 0 0 {}\r\n", value.len()).expect("memory");
    out.extend_from_slice(value);
    out.extend_from_slice(b"\r\n");
    "STORED\r\n".len()
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("a CPU clock").into()
}
