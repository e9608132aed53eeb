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

use std::io::Write;
use std::time::Duration;

use fastrand::Rng;
use nix::time::{ClockId, clock_gettime};
use utsuwa::shard::Settings;
use utsuwa::store;

use crate::cluster::chance::Calm;
use crate::cluster::{Cluster, Link, figure};
use crate::keys::Popularity;

/// A debug build only shows that the benchmark runs.
const KEYS: u32 = if cfg!(debug_assertions) { 2000 } else { 1_000_000 };
const REQUESTS: usize = KEYS as usize;
const CONNECTIONS_PER_SHARD: usize = 25;
const ZIPF_ALPHA: f64 = 0.99;
const VALUE: &[u8] = &[b'v'; 100];

/// A name, the commands that a connection has under way, and the keys in each get.
type Shape = (&'static str, usize, usize);
const SHAPES: [Shape; 3] = [("No pipeline", 1, 1), ("Pipeline 16", 16, 1), ("32-key get", 1, 32)];

fn main() {
    println!(
        "{CONNECTIONS_PER_SHARD} busy connections per shard, {KEYS} keys, {}-byte values. One \
         command in ten is a set, but for the 32-key get, where each key counts as a request. \
         A shard's load is the requests for its keys.\n",
        VALUE.len()
    );
    println!(
        "| Shards | Load | Keys | CPU ns per request | Messages per request | Busiest shard's \
         share | Times an even share |\n|---:|---|---|---:|---:|---:|---:|"
    );
    for shards in [1, 2, 8, 32, 64] {
        let mut bench = Bench::new(shards);
        for shape in SHAPES {
            for (keys, alpha) in
                [("Uniform".into(), 0.0), (format!("Zipf {ZIPF_ALPHA}"), ZIPF_ALPHA)]
            {
                let popularity = Popularity::new(KEYS, alpha);
                bench.measure(shape, &popularity, REQUESTS / 8);
                let Figures { cpu_nanos, messages, busiest_share } =
                    bench.measure(shape, &popularity, REQUESTS);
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
    fn new(shards: u16) -> Self {
        let limit_bytes = (512 << 20) / usize::from(shards);
        let store = store::Settings { shards, limit_bytes, ..Default::default() };
        let connections = usize::from(shards) * CONNECTIONS_PER_SHARD;
        let settings = Settings { store, max_connections: 2 * connections, ..Default::default() };
        let cluster = Cluster::new(&settings, shards, 1, Calm);
        let links: Vec<_> = (0..connections).map(|_| cluster.connect()).collect();
        for first in (0..KEYS).step_by(1000) {
            let mut sets = Vec::new();
            (first..first + 1000).for_each(|key| write_set(&name(key), &mut sets));
            assert!(cluster.ask(links[0], &sets) == b"STORED\r\n".repeat(1000));
        }
        Self { cluster, links, rng: Rng::with_seed(1), loads: vec![0; shards.into()] }
    }

    /// In each round, every connection sends its commands and all are answered.
    fn measure(&mut self, shape: Shape, popularity: &Popularity, requests: usize) -> Figures {
        let (mut cpu, messages_before) = (Duration::ZERO, self.messages());
        self.loads.fill(0);
        while self.loads.iter().sum::<usize>() < requests {
            let reply_bytes: usize =
                (0..self.links.len()).map(|at| self.send(self.links[at], shape, popularity)).sum();
            let start = thread_cpu();
            self.cluster.settle();
            cpu += thread_cpu() - start;
            let read = |&link| self.cluster.client(link, |socket| socket.replies.drain(..).len());
            assert_eq!(self.links.iter().map(read).sum::<usize>(), reply_bytes);
        }
        let requests = self.loads.iter().sum::<usize>() as f64;
        Figures {
            cpu_nanos: cpu.as_nanos() as f64 / requests,
            messages: (self.messages() - messages_before) as f64 / requests,
            busiest_share: self.loads.iter().copied().fold(0, usize::max) as f64 / requests,
        }
    }

    /// How many have passed between cores.
    fn messages(&self) -> u64 {
        let stats = self.cluster.report("stats shards");
        (0..self.cluster.cores()).map(|shard| figure(&stats, &format!("{shard}:batches"))).sum()
    }

    /// Returns the length of the replies that are due.
    fn send(&mut self, link: Link, (_, depth, width): Shape, popularity: &Popularity) -> usize {
        let (mut out, mut reply_bytes) = (Vec::new(), 0);
        for _ in 0..depth {
            let keys: Vec<_> = (0..width).map(|_| name(popularity.draw(&mut self.rng))).collect();
            keys.iter().for_each(|key| self.loads[self.cluster.owner(key.as_bytes())] += 1);
            if width == 1 && self.rng.u8(..10) == 0 {
                write_set(&keys[0], &mut out);
                reply_bytes += "STORED\r\n".len();
            } else {
                write!(out, "get {}\r\n", keys.join(" ")).expect("memory");
                let hit_bytes = "VALUE  0 100\r\n\r\n".len() + keys[0].len() + VALUE.len();
                reply_bytes += width * hit_bytes + "END\r\n".len();
            }
        }
        self.cluster.client(link, |socket| socket.write(&out));
        reply_bytes
    }
}

fn name(key: u32) -> String {
    format!("key:{key:012}")
}

fn write_set(key: &str, out: &mut Vec<u8>) {
    for piece in [b"set ", key.as_bytes(), b" 0 0 100\r\n", VALUE, b"\r\n"] {
        out.extend_from_slice(piece);
    }
}

fn thread_cpu() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("a CPU clock").into()
}
