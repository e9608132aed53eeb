//! Shows that the store's cost does not grow with its size.
//!
//! `cargo bench --bench store_steps [-- steps|twice|bytes|speed] [MILLIONS_OF_ITEMS]`
//!
//! - `steps`: the longest single call through a store's whole life, with 30 million items.
//! - `twice`: `steps`, and then again with each step's better time. The store is deterministic, so
//!   this leaves out the pauses of a hypervisor, which count as CPU time.
//! - `bytes`: memory per item in full stores of 64, 640 and 6400 MiB.
//! - `speed`: nanoseconds per request, in prefetched batches as a shard runs them.
//!
//! Times are this thread's CPU time, so other processes on the machine disturb them little.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::Duration;

use hdrhistogram::Histogram;
use nix::time::{ClockId, clock_gettime};
use utsuwa::op::{KeyHasher, Op, Outcome, Put, PutMode, Request, Time, Ttl, Value};
use utsuwa::store::{DumpCursor, Settings, Store};

const MIB: usize = 1 << 20;
const KEY_BYTES: usize = 20;
const SMALL_BYTES: usize = 32;
const BATCH: usize = 16;

/// About what a small item takes, with its share of the index.
const SMALL_COST_BYTES: usize = 91;

/// The length of each key's value.
type Lengths = fn(usize) -> usize;

/// The nanoseconds of each step that took more than [`QUICK_NANOS`], by the step's number.
type SlowSteps = HashMap<u64, u64>;
const QUICK_NANOS: u64 = 20_000;

fn cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has this clock").into()
}

fn rss_mib() -> usize {
    let status = std::fs::read_to_string("/proc/self/status").expect("/proc is mounted");
    let kib = status.split("VmRSS:").nth(1).and_then(|rest| rest.split_whitespace().next());
    kib.and_then(|kib| kib.parse::<usize>().ok()).expect("the status has VmRSS") / 1024
}

fn key(id: usize) -> [u8; KEY_BYTES] {
    let mut key = [b'k'; KEY_BYTES];
    key[..size_of::<usize>()].copy_from_slice(&id.to_le_bytes());
    key
}

fn set(ttl: Ttl) -> Op {
    Op::Put(Put { mode: PutMode::Set, flags: 0, ttl, new_cas: None, binary_key: false })
}

struct Bench {
    store: Store,
    hasher: KeyHasher,
    now: Time,
    value: Vec<u8>,
    rng: fastrand::Rng,
    steps: u64,
    slow: SlowSteps,
    slow_last_time: Option<SlowSteps>,
}

impl Bench {
    fn new(limit_bytes: usize) -> Self {
        let hasher = KeyHasher::new(1);
        let settings = Settings { limit_bytes, ..Settings::default() };
        let store = Store::new(settings, hasher.clone()).expect("address space for the store");
        Self {
            store,
            hasher,
            now: Time::START,
            value: vec![1; MIB],
            rng: fastrand::Rng::with_seed(1),
            steps: 0,
            slow: SlowSteps::with_capacity(1 << 19),
            slow_last_time: None,
        }
    }

    /// Returns false if the request was postponed.
    fn try_once(&mut self, id: usize, op: &Op, len: usize) -> bool {
        let key = key(id);
        let request =
            Request { key: &key, hash: self.hasher.hash(&key), op, value: &self.value[..len] };
        !matches!(self.store.execute(request, MIB, self.now), Outcome::Postponed(_))
    }

    fn run_batch(&mut self, requests: [(usize, &Op, usize); BATCH], replies: &mut Vec<u8>) {
        let keys = requests.map(|(id, ..)| key(id));
        let hashes = keys.each_ref().map(|key| self.hasher.hash(key));
        self.store.prefetch_items(&hashes.map(|hash| self.store.prefetch_bucket(hash)));
        replies.clear();
        for (((_, op, len), key), hash) in requests.into_iter().zip(&keys).zip(hashes) {
            let request = Request { key, hash, op, value: &self.value[..len] };
            loop {
                match self.store.execute(request, MIB, self.now) {
                    Outcome::Postponed(_) => continue,
                    Outcome::Found(_, Some(value)) => {
                        value.pieces(|piece| replies.extend_from_slice(piece))
                    }
                    _ => {}
                }
                break;
            }
        }
        black_box(replies);
    }

    fn fill(&mut self, ids: std::ops::Range<usize>, len: Lengths) {
        let (op, mut replies) = (set(Ttl::FOREVER), Vec::new());
        for first in ids.step_by(BATCH) {
            self.run_batch(
                std::array::from_fn(|at| (first + at, &op, len(first + at))),
                &mut replies,
            );
        }
    }

    fn better_time(&mut self, nanos: u64) -> u64 {
        self.steps += 1;
        match &self.slow_last_time {
            _ if nanos <= QUICK_NANOS => nanos,
            Some(slow) => nanos.min(*slow.get(&self.steps).unwrap_or(&QUICK_NANOS)),
            None => *self.slow.entry(self.steps).or_insert(nanos),
        }
    }

    /// Times each call of `step` until it returns false, and prints a row.
    fn phase(&mut self, name: &str, mut step: impl FnMut(&mut Self) -> bool) {
        let mut nanos = Histogram::<u64>::new_with_max(60_000_000_000, 2).expect("valid bounds");
        let (mut before, mut goes_on) = (cpu_time(), true);
        while goes_on {
            goes_on = step(self);
            let after = cpu_time();
            nanos.saturating_record(self.better_time((after - before).as_nanos() as u64));
            before = after;
        }
        let [median, p9999, longest] =
            [0.5, 0.9999, 1.0].map(|q| nanos.value_at_quantile(q) as f64 / 1e3);
        let slow = nanos.count_between(1_000_000, u64::MAX);
        let (steps, items, rss) =
            (nanos.len(), self.store.report(self.now).item_count(), rss_mib());
        println!(
            "{name:<22}{steps:>10}{median:>9.1}{p9999:>9.1}{longest:>9.1}{slow:>8}{items:>10}{rss:>9}"
        );
    }

    fn requests(
        &mut self,
        name: &str,
        count: usize,
        mut next: impl FnMut(&mut Self, usize) -> (usize, Op, usize),
    ) {
        let (mut done, mut request) = (0, next(self, 0));
        self.phase(name, |bench| {
            if bench.try_once(request.0, &request.1, request.2) {
                done += 1;
                request = next(bench, done);
            }
            done < count
        });
    }

    fn maintenance(&mut self, name: &str) {
        self.phase(name, |bench| {
            bench.store.maintain(bench.now);
            bench.store.maintenance_due().is_some_and(|due| due <= bench.now)
        });
    }
}

fn steps(items: usize, slow_last_time: Option<SlowSteps>) -> SlowSteps {
    println!(
        "{:<22}{:>10}{:>9}{:>9}{:>9}{:>8}{:>10}{:>9}",
        "µs per step", "steps", "median", "99.99%", "longest", "> 1 ms", "items", "RSS MiB"
    );
    let limit_bytes = items * SMALL_COST_BYTES;
    let mut bench = Bench { slow_last_time, ..Bench::new(limit_bytes) };
    let ttl = |id: usize| if id.is_multiple_of(4) { Ttl::Secs(100) } else { Ttl::FOREVER };
    // The kernel, and under it any hypervisor, supplies the memory here and in no later phase.
    bench.requests("first touch of memory", limit_bytes / 8192, |_, id| {
        (5 * items + id, set(Ttl::FOREVER), 8192)
    });
    bench.requests("index growth", items, |_, id| (id, set(ttl(id)), SMALL_BYTES));
    bench.requests("reads", items / 4, |bench, _| (bench.rng.usize(..items), Op::READ, 0));
    bench.requests("eviction", items / 4, |_, id| (items + id, set(ttl(id)), SMALL_BYTES));
    bench.requests("1 MiB values", limit_bytes / MIB / 20, |_, id| {
        (2 * items + id, set(Ttl::FOREVER), MIB)
    });
    let mut cursor = Some(DumpCursor::default());
    bench.phase("dump", |bench| {
        cursor =
            cursor.and_then(|from| bench.store.dump(from, bench.now, |key, _| _ = black_box(key)));
        cursor.is_some()
    });
    bench.now = bench.now + Duration::from_secs(101);
    bench.maintenance("sweep");
    bench.requests("page moves", limit_bytes / 8192 / 10, |_, id| {
        (3 * items + id, set(Ttl::FOREVER), 8192)
    });
    assert!(bench.store.set_limit(limit_bytes / 2));
    bench.maintenance("halving the limit");
    assert!(bench.store.set_limit(limit_bytes));
    bench.fill(4 * items..5 * items, |_| SMALL_BYTES);
    bench.phase("doubling the limit", |bench| {
        assert!(bench.store.set_limit(2 * limit_bytes));
        false
    });
    bench.phase("flush_all", |bench| {
        bench.store.flush(None, bench.now);
        false
    });
    bench.maintenance("sweep after the flush");
    bench.slow
}

/// From 10 bytes to 16 KiB, with every doubling equally likely.
fn mixed_len(id: usize) -> usize {
    (10.0 * 1638.4_f64.powf(fastrand::Rng::with_seed(id as u64).f64())) as usize
}

fn bytes() {
    println!(
        "{:<12}{:>10}{:>12}{:>16}{:>16}",
        "values", "limit MiB", "items", "bytes per item", "payload share"
    );
    let shapes: [(_, Lengths); 2] = [("32 B", |_| SMALL_BYTES), ("10 B-16 KiB", mixed_len)];
    for (name, len) in shapes {
        let mean_bytes = KEY_BYTES + (0..10_000).map(len).sum::<usize>() / 10_000;
        for limit_mib in [64, 640, 6400] {
            let mut bench = Bench::new(limit_mib * MIB);
            bench.fill(0..limit_mib * MIB / (mean_bytes + 40) * 5 / 4, len);
            let (mut cursor, mut payload_bytes) = (Some(DumpCursor::default()), 0);
            while let Some(from) = cursor {
                cursor = bench.store.dump(from, bench.now, |key, item| {
                    payload_bytes += key.len() + item.len as usize
                });
            }
            let report = bench.store.report(bench.now);
            let (items, committed) = (report.item_count(), report.committed_bytes() as f64);
            let (each, share) = (committed / items as f64, payload_bytes as f64 / committed);
            println!("{name:<12}{limit_mib:>10}{items:>12}{each:>16.1}{share:>16.3}");
        }
    }
}

fn speed() {
    const KEYS: usize = 1_000_000;
    const REQUESTS: usize = 4_000_000;
    let (read, write) = (Op::READ, set(Ttl::FOREVER));
    // The limit, the keys that requests choose from, the share of sets, and the values' lengths.
    let loads: [(_, _, _, _, Lengths); 6] = [
        ("get, hit", 512, 0..KEYS, 0, |_| 100),
        ("get, miss", 512, KEYS..usize::MAX, 0, |_| 100),
        ("10% sets", 512, 0..KEYS, 10, |_| 100),
        ("set, overwriting", 512, 0..KEYS, 100, |_| 100),
        ("set, evicting", 128, 0..usize::MAX, 100, |_| 100),
        ("set, evicting, mixed", 128, 0..usize::MAX, 100, |id| 10 + id % 500),
    ];
    for (name, limit_mib, ids, set_percent, len) in loads {
        let (mut bench, mut replies) = (Bench::new(limit_mib * MIB), Vec::new());
        bench.fill(0..KEYS, len);
        let mut round = || {
            let start = cpu_time();
            for _ in 0..REQUESTS / BATCH {
                let batch = [(); BATCH].map(|()| {
                    let id = bench.rng.usize(ids.clone());
                    if bench.rng.u8(..100) < set_percent {
                        (id, &write, len(id))
                    } else {
                        (id, &read, 0)
                    }
                });
                bench.run_batch(batch, &mut replies);
            }
            cpu_time() - start
        };
        let best = round().min(round()).min(round());
        println!("{name:<22}{:>7.1} ns", best.as_nanos() as f64 / REQUESTS as f64);
    }
}

fn main() {
    let mut parts = Vec::new();
    let mut millions = 30;
    for word in std::env::args().skip(1).filter(|word| word != "--bench") {
        match (word.as_str(), word.parse()) {
            ("steps" | "twice" | "bytes" | "speed", _) => parts.push(word),
            (_, Ok(count @ 1..=300)) => millions = count,
            _ => {
                eprintln!(
                    "{word:?} is not steps, twice, bytes, speed or millions of items from 1 to 300"
                );
                std::process::exit(2);
            }
        }
    }
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    if wants("steps") || wants("twice") {
        let slow = steps(millions * 1_000_000, None);
        if wants("twice") {
            steps(millions * 1_000_000, Some(slow));
        }
    }
    if wants("bytes") {
        bytes();
    }
    if wants("speed") {
        speed();
    }
}
