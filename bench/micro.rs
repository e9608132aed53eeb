//! The parts of a request, each alone: `cargo bench --bench micro`.

use std::hint::black_box;
use std::time::Duration;

use nix::time::{ClockId, clock_gettime};
use utsuwa::op::{KeyHasher, Op, Outcome, Put, PutMode, Request, Time, Ttl};
use utsuwa::protocol::{self, Context, Dialects, Parser};
use utsuwa::store::{self, Store};

/// A debug build only shows that the benchmark runs.
const STEPS: u64 = if cfg!(debug_assertions) { 20_000 } else { 2_000_000 };
const ROUNDS: u64 = 5;
const VALUE: &[u8] = &[b'v'; 100];
const SET: Op = Op::Put(Put {
    mode: PutMode::Set,
    flags: 0,
    ttl: Ttl::FOREVER,
    new_cas: None,
    binary_key: false,
});

fn main() {
    println!("| Step | CPU ns, median of {ROUNDS} rounds |\n|---|---:|");
    let key = "key:0123456789ab";
    let binary_get = [&[0x80, 0, 0, 16, 0, 0, 0, 0, 0, 0, 0, 16][..], &[0; 12], key.as_bytes()];
    parse("text get", format!("get {key}\r\n").as_bytes());
    parse("text set", &[format!("set {key} 0 0 100\r\n").as_bytes(), VALUE, b"\r\n"].concat());
    parse("meta get", format!("mg {key} v f t\r\n").as_bytes());
    parse("binary get", &binary_get.concat());
    look_up(1000);
    look_up(STEPS / 2);
    set_with_eviction();
}

fn report(name: &str, mut step: impl FnMut(u64)) {
    let cpu = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("a clock"));
    let time = |round| {
        let start = cpu();
        (round * STEPS..(round + 1) * STEPS).for_each(&mut step);
        cpu() - start
    };
    let mut times: Vec<_> = (0..ROUNDS).map(time).collect();
    times.sort();
    println!("| {name} | {:.1} |", times[times.len() / 2].as_nanos() as f64 / STEPS as f64);
}

/// Takes the fast paths that a window's reader tries first.
fn parse(name: &str, request: &[u8]) {
    let context = Context::new(protocol::Settings::default(), false);
    let dialects = if request[0].is_ascii() { Dialects::Text } else { Dialects::Binary };
    let parser =
        Parser::speaking(dialects, &context).between_commands().expect("it needs no login");
    report(&format!("Parse a {name}"), |_| {
        let input = black_box(request);
        let get = black_box(parser.next_get(input)).map(|(len, _)| len);
        let len = get.or_else(|| black_box(parser.next_set(input, &context)).map(|(len, _)| len));
        assert_eq!(len, Some(request.len()));
    });
}

/// A store whose 16-byte keys are numbers. Requests come one by one, with no prefetching.
struct Numbered {
    store: Store,
    hasher: KeyHasher,
}

impl Numbered {
    fn filled(limit_bytes: usize, keys: u64) -> Self {
        let (settings, hasher) =
            (store::Settings { limit_bytes, ..Default::default() }, KeyHasher::new(1));
        let mut new = Self { store: Store::new(settings, hasher.clone()).expect("memory"), hasher };
        (0..keys).for_each(|key| assert!(new.run(key, &SET, VALUE)));
        new
    }

    /// Returns whether an item was found or stored.
    fn run(&mut self, key: u64, op: &Op, value: &[u8]) -> bool {
        let key = &u128::from(key).to_le_bytes();
        let request = Request { key, hash: self.hasher.hash(key), op, value };
        loop {
            match black_box(self.store.execute(request, usize::MAX, Time::START)) {
                Outcome::Postponed(_) => {}
                outcome => return matches!(outcome, Outcome::Found(..) | Outcome::Stored { .. }),
            }
        }
    }
}

fn look_up(keys: u64) {
    let (mut store, mut rng) = (Numbered::filled(256 << 20, keys), fastrand::Rng::with_seed(1));
    report(&format!("Hash and find a key among {keys}"), |_| {
        assert!(store.run(rng.u64(..keys), &Op::READ, &[]));
    });
    report(&format!("Hash and miss a key among {keys}"), |step| {
        assert!(!store.run(keys + step, &Op::READ, &[]));
    });
}

fn set_with_eviction() {
    let mut store = Numbered::filled(STEPS as usize * VALUE.len() / 2, STEPS);
    assert!(store.store.report(Time::START).evictions() > 0);
    report("Set a new key in a full store", |step| assert!(store.run(STEPS + step, &SET, VALUE)));
}
