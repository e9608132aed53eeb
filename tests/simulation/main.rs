//! Deterministic simulation: the real drivers, shards and stores on one thread, with everything
//! else drawn from a seed. `docs/testing.md` says what is varied and checked.

mod audit;
mod client;
mod cluster;
#[allow(dead_code, reason = "only its loader is needed here")]
#[path = "../restart/forge.rs"]
mod forge;
mod graph;
mod history;
mod hostile;
mod linearize;
mod model;
mod order;
mod replies;
mod restart;
mod scenario;
mod scenes;
mod script;
mod weather;
mod wire;
mod workload;
mod world;

use std::ops::Range;
use std::{env, panic};

use fastrand::Rng;
use utsuwa::snapshot::Tally;

use crate::cluster::figure;
use crate::history::History;
use crate::scenario::Scenario;
use crate::world::World;

const QUICK_SEEDS: Range<u64> = 0..16;

/// The `stats` that show what the seeds have put the server through.
const HARDSHIPS: [&str; 13] = [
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
];

/// The same for the flash tier.
const DISK_HARDSHIPS: [&str; 8] = [
    "get_extstore",
    "recache_from_extstore",
    "miss_from_extstore",
    "badcrc_from_extstore",
    "extstore_compact_rescues",
    "extstore_compact_skipped",
    "extstore_io_errors",
    "extstore_io_timeouts",
];

/// Changes the scenario that a seed draws.
type Twist = fn(Scenario, &mut Rng) -> Scenario;

/// Runs and checks one seed, and returns its history and its last `stats`.
fn simulate(seed: u64, twists: &[Twist]) -> (History, String) {
    let mut rng = Rng::with_seed(seed);
    let drawn = Scenario::draw(&mut rng);
    let scenario = twists.iter().fold(drawn, |scenario, twist| twist(scenario, &mut rng));
    let run = panic::catch_unwind(|| {
        let (history, stats) = World::new(&scenario, rng.clone()).run();
        let may_evict = scenario.evicts && !scenario.ample_memory;
        let earlier: u64 = history.servers.iter().flat_map(|it| &it.last_evictions).sum();
        assert!(may_evict || earlier + figure(&stats, "evictions") == 0, "a needless eviction");
        audit::check(&history);
        (history, stats)
    });
    run.unwrap_or_else(|_| {
        panic!(
            "{scenario:?}\nreplay with: UTSUWA_SEEDS={seed} cargo test --test simulation promise"
        )
    })
}

fn chosen_seeds() -> Option<Range<u64>> {
    let text = env::var("UTSUWA_SEEDS").ok()?;
    let seed =
        |text: &str| text.trim().parse().expect("UTSUWA_SEEDS is a seed or a range: 7, 0..500");
    Some(match text.split_once("..") {
        Some((first, end)) => seed(first)..seed(end),
        None => seed(&text)..seed(&text) + 1,
    })
}

#[test]
fn every_promise_holds_under_seeded_faults() {
    let seeds = chosen_seeds().unwrap_or(QUICK_SEEDS);
    assert!(!seeds.is_empty(), "UTSUWA_SEEDS names no seed: the end of a range is left out");
    let (mut calls, mut saw_pressure, mut hardships) = (0, false, HARDSHIPS.map(|name| (name, 0)));
    for seed in seeds.clone() {
        let (history, stats) = simulate(seed, &[]);
        calls += history.calls.len();
        saw_pressure |= history.saw_pressure();
        hardships.iter_mut().for_each(|(name, sum)| *sum += figure(&stats, name));
    }
    println!("seeds {seeds:?}: {calls} calls, {hardships:?}");
    let is_thorough = saw_pressure && hardships.iter().all(|&(_, sum)| sum > 0);
    assert!(is_thorough || seeds != QUICK_SEEDS, "the quick seeds no longer reach every hardship");
}

#[test]
fn every_promise_holds_on_a_slow_and_failing_disk() {
    let (seeds, mut hardships) =
        (chosen_seeds().unwrap_or(QUICK_SEEDS), DISK_HARDSHIPS.map(|name| (name, 0)));
    for seed in seeds.clone() {
        let (_, stats) = simulate(seed, &[Scenario::with_flash]);
        hardships.iter_mut().for_each(|(name, sum)| *sum += figure(&stats, name));
    }
    println!("seeds {seeds:?}: {hardships:?}");
    let is_thorough = hardships.iter().all(|&(_, sum)| sum > 0);
    assert!(is_thorough || seeds != QUICK_SEEDS, "the quick seeds no longer reach every hardship");
}

#[test]
fn every_promise_holds_across_restarts_with_other_shard_counts() {
    let seeds = chosen_seeds().unwrap_or(QUICK_SEEDS);
    let (mut tallies, mut cut_off, mut flash_reads) = (Vec::new(), 0, 0);
    for seed in seeds.clone() {
        let twists: &[Twist] = &[Scenario::with_restarts, Scenario::with_flash];
        let has_flash = seed % 2 == 1;
        let (history, stats) = simulate(seed, &twists[..1 + usize::from(has_flash)]);
        tallies.extend(history.servers[1..].iter().map(|server| server.tally));
        cut_off += history.calls.iter().filter(|call| history.was_cut_off(call)).count() as u64;
        flash_reads += if has_flash { figure(&stats, "get_extstore") } else { 0 };
    }
    let sum = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum();
    let hardships = [
        ("restored", sum(|tally| tally.restored)),
        ("expired", sum(|tally| tally.expired)),
        ("no_room", sum(|tally| tally.no_room)),
        ("no_flash", sum(|tally| tally.no_flash)),
        ("calls cut off", cut_off),
        ("get_extstore", flash_reads),
    ];
    println!("seeds {seeds:?}: {} restarts, {hardships:?}", tallies.len());
    let is_thorough = hardships.iter().all(|&(_, sum)| sum > 0);
    assert!(is_thorough || seeds != QUICK_SEEDS, "the quick seeds no longer reach every hardship");
}

#[test]
fn a_seed_replays_exactly() {
    let twists: &[Twist] = &[Scenario::with_flash, Scenario::with_restarts];
    for count in 0..=twists.len() {
        assert!(simulate(1, &twists[..count]) == simulate(1, &twists[..count]));
    }
}
