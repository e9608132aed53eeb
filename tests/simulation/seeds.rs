//! Runs seeds of each kind on all CPUs, and reports every one that fails.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;
use std::{env, panic, thread};

use fastrand::Rng;
use utsuwa::snapshot::LoadCounts;

use crate::audit;
use crate::cluster::figure;
use crate::history::{History, Server};
use crate::scenario::Scenario;
use crate::world::World;

/// The `stats` that show what the seeds have put the server through.
const HARDSHIPS: &[&str] = &[
    "buffer_waits",
    "slow_kicks",
    "idle_kicks",
    "auth_cmds",
    "store_no_memory",
    "evictions",
    "store_postponed",
    "slabs_moved",
    "slab_reassign_rescues",
    "reclaimed",
    "cmd_flush",
    "forwarded_requests",
    "borrowed_batches",
    "direct_sets",
    "intent_runs",
    "intent_conflicts",
    "intent_waits",
];

/// The same for the flash tier.
const DISK_HARDSHIPS: &[&str] = &[
    "get_extstore",
    "recache_from_extstore",
    "miss_from_extstore",
    "badcrc_from_extstore",
    "extstore_compact_rescues",
    "extstore_compact_skipped",
    "extstore_io_errors",
    "extstore_io_timeouts",
];

/// How often each hardship came about.
type Hardships = Vec<(&'static str, u64)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Memory,
    Flash,
    Restarts,
    Following,
    Handovers,
    Upgrades,
    /// Each of the others in turn, with `--compress` on most servers.
    Compression,
}

impl Kind {
    const ALL: [Self; 7] = [
        Self::Memory,
        Self::Flash,
        Self::Restarts,
        Self::Following,
        Self::Handovers,
        Self::Upgrades,
        Self::Compression,
    ];

    fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Few seeds wrap the flash log or hang the disk, so that kind needs more of them.
    fn quick_seeds(self) -> Range<u64> {
        if matches!(self, Self::Flash | Self::Upgrades) { 0..32 } else { 0..16 }
    }

    fn scenario(self, seed: u64, rng: &mut Rng) -> Scenario {
        if self == Self::Compression {
            let other = Self::ALL[seed as usize % (Self::ALL.len() - 1)].scenario(seed / 6, rng);
            return Scenario { compress: true, may_compress: true, ..other };
        }
        let drawn = Scenario::draw(rng);
        match self {
            Self::Memory | Self::Compression => drawn,
            Self::Flash => drawn.with_flash(rng),
            Self::Restarts if seed % 2 == 1 => drawn.with_restarts(rng).with_flash(rng),
            Self::Restarts => drawn.with_restarts(rng),
            Self::Following => drawn.with_following(rng),
            Self::Upgrades => drawn.with_upgrades(rng),
            Self::Handovers if seed % 4 == 3 => drawn.with_handovers(rng).with_flash(rng),
            Self::Handovers => drawn.with_handovers(rng),
        }
    }

    fn hardships(self, history: &History, stats: &str) -> Hardships {
        let rows = |names: &[&'static str]| -> Hardships {
            names.iter().map(|&name| (name, figure(stats, name))).collect()
        };
        let loads = |count: fn(&LoadCounts) -> u64| {
            history.servers.iter().map(|it| count(&it.counts)).sum()
        };
        let cut_off = history.calls.iter().filter(|call| history.was_cut_off(call));
        match self {
            Self::Memory => {
                [rows(HARDSHIPS), vec![("pressure", history.saw_pressure().into())]].concat()
            }
            Self::Flash => rows(DISK_HARDSHIPS),
            Self::Compression => {
                // A server without the flag has these too, if it has loaded packed items.
                let row = |name| if stats.contains(name) { figure(stats, name) } else { 0 };
                vec![
                    ("packed items", row("compress_items")),
                    ("retrained", row("compress_dictionaries").saturating_sub(1)),
                    ("restored", loads(|counts| counts.restored)),
                ]
            }
            Self::Handovers => {
                [rows(&["with_input", "with_output"]), vec![("restored", loads(|it| it.restored))]]
                    .concat()
            }
            Self::Following | Self::Upgrades => {
                let sum = |count: fn(&Server) -> u64| history.servers.iter().map(count).sum();
                let passed = (self == Self::Following).then(|| ("passed", sum(|it| it.passed)));
                let own = [
                    ("fetched", sum(|it| it.fetched)),
                    ("copied", loads(|counts| counts.restored)),
                    ("broken links", sum(|it| it.has_lost_source.into())),
                ];
                own.into_iter().chain(passed).collect()
            }
            Self::Restarts => {
                let own = vec![
                    ("restored", loads(|counts| counts.restored)),
                    ("expired", loads(|counts| counts.expired)),
                    ("no_room", loads(|counts| counts.no_memory)),
                    ("no_flash", loads(|counts| counts.no_flash)),
                    ("halts between two rounds", history.halts_between_rounds),
                    ("calls cut off", cut_off.count() as u64),
                ];
                let has_flash = stats.contains("STAT get_extstore ");
                [own, rows(if has_flash { &["get_extstore"] } else { &[] })].concat()
            }
        }
    }
}

/// Runs and checks one seed. Returns its history and its last `stats`, or else what went wrong.
fn simulate(kind: Kind, seed: u64) -> Result<(History, String), String> {
    let mut rng = Rng::with_seed(seed);
    let scenario = kind.scenario(seed, &mut rng);
    let run = panic::catch_unwind(|| {
        let (mut history, stats) = World::new(&scenario, rng.clone()).run();
        let may_evict = scenario.evicts && !scenario.ample_memory;
        let earlier: u64 = history.servers.iter().flat_map(|it| &it.last_evictions).sum();
        assert!(may_evict || earlier + figure(&stats, "evictions") == 0, "a needless eviction");
        history.infer_fates();
        audit::check(&history);
        (history, stats)
    });
    run.map_err(|cause| {
        let replay = format!("UTSUWA_KIND={} UTSUWA_SEEDS={seed}", kind.name());
        eprintln!("{replay} failed in {scenario:?}");
        format!("{replay}: {:.160}", message(&*cause).lines().next().unwrap_or_default())
    })
}

fn message(cause: &(dyn Any + Send)) -> &str {
    let literal = || cause.downcast_ref::<&str>().copied();
    cause.downcast_ref::<String>().map(String::as_str).or_else(literal).unwrap_or_default()
}

/// The outcome of each seed, in their order.
fn simulate_all(kind: Kind, seeds: &Range<u64>) -> Vec<Result<Hardships, String>> {
    let next = AtomicU64::new(seeds.start);
    let work = || {
        let take = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|seed| *seed < seeds.end);
        let run =
            |seed| simulate(kind, seed).map(|(history, stats)| kind.hardships(&history, &stats));
        std::iter::from_fn(take).map(|seed| (seed, run(seed))).collect::<Vec<_>>()
    };
    let cpus = thread::available_parallelism().map_or(1, usize::from);
    let outcomes: BTreeMap<_, _> = thread::scope(|scope| {
        let workers: Vec<_> = (0..cpus).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    outcomes.into_values().collect()
}

fn chosen_seeds(kind: Kind) -> Range<u64> {
    let Ok(text) = env::var("UTSUWA_SEEDS") else { return kind.quick_seeds() };
    let seed =
        |text: &str| text.trim().parse().expect("UTSUWA_SEEDS is a seed or a range: 7, 0..500");
    let seeds = match text.split_once("..") {
        Some((first, end)) => seed(first)..seed(end),
        None => seed(&text)..seed(&text) + 1,
    };
    assert!(!seeds.is_empty(), "UTSUWA_SEEDS names no seed: the end of a range is left out");
    seeds
}

fn chosen_kinds() -> Vec<Kind> {
    let Ok(name) = env::var("UTSUWA_KIND") else { return Kind::ALL.into() };
    let kind = Kind::ALL.into_iter().find(|kind| kind.name().eq_ignore_ascii_case(name.trim()));
    vec![kind.unwrap_or_else(|| panic!("UTSUWA_KIND is one of {:?}", Kind::ALL.map(Kind::name)))]
}

#[test]
fn every_promise_holds_under_seeded_faults() {
    let mut failures = Vec::new();
    for kind in chosen_kinds() {
        let seeds = chosen_seeds(kind);
        let (began, mut sums) = (Instant::now(), BTreeMap::<_, u64>::new());
        for outcome in simulate_all(kind, &seeds) {
            match outcome {
                Ok(counts) => {
                    counts.iter().for_each(|&(name, n)| *sums.entry(name).or_default() += n)
                }
                Err(failure) => failures.push(failure),
            }
        }
        println!("{}, seeds {seeds:?} in {:.1?}: {sums:?}", kind.name(), began.elapsed());
        let missed = sums.iter().filter(|&(_, &sum)| sum == 0 && seeds == kind.quick_seeds());
        failures
            .extend(missed.map(|(name, _)| format!("no quick seed of {kind:?} reaches {name}")));
    }
    let hint = "To replay a seed, put its variables before `cargo test --test simulation promise`.";
    assert!(failures.is_empty(), "{} failures:\n{}\n{hint}", failures.len(), failures.join("\n"));
}

/// These seeds reach cases that few others do.
#[test]
fn rare_cases_hold() {
    let cases = [
        ("a flush falls due while the new process is stopped", Kind::Upgrades, 101_426),
        ("a moved item waits for the memory of a reader", Kind::Compression, 101_067),
        ("a reply is cut off just before a handover", Kind::Handovers, 100_527),
        ("a write replaces the only item of the largest spared band", Kind::Following, 201_035),
        ("pressure ends while a core has no work", Kind::Following, 201_432),
    ];
    for (case, kind, seed) in cases {
        assert_eq!(simulate(kind, seed).err(), None, "{case}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    for kind in Kind::ALL {
        assert!(simulate(kind, 1).unwrap() == simulate(kind, 1).unwrap());
    }
}
