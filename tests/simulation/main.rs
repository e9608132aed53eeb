//! Deterministic simulation: the real drivers, shards and stores on one thread, with everything
//! else drawn from a seed. `docs/testing.md` says what is varied and checked.

mod audit;
mod client;
mod cluster;
mod graph;
mod history;
mod hostile;
mod linearize;
mod model;
mod order;
mod replies;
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

/// Runs and checks one seed, and returns its history and its last `stats`.
fn simulate(seed: u64, with_flash: bool) -> (History, String) {
    let mut rng = Rng::with_seed(seed);
    let scenario = Scenario::draw(&mut rng);
    let scenario = if with_flash { scenario.with_flash(&mut rng) } else { scenario };
    let run = panic::catch_unwind(|| {
        let (history, stats) = World::new(&scenario, rng.clone()).run();
        let may_evict = scenario.evicts && !scenario.ample_memory;
        assert!(may_evict || figure(&stats, "evictions") == 0, "a needless eviction");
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
        let (history, stats) = simulate(seed, false);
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
        let (_, stats) = simulate(seed, true);
        hardships.iter_mut().for_each(|(name, sum)| *sum += figure(&stats, name));
    }
    println!("seeds {seeds:?}: {hardships:?}");
    let is_thorough = hardships.iter().all(|&(_, sum)| sum > 0);
    assert!(is_thorough || seeds != QUICK_SEEDS, "the quick seeds no longer reach every hardship");
}

#[test]
fn a_seed_replays_exactly() {
    assert!(simulate(1, false) == simulate(1, false));
    assert!(simulate(1, true) == simulate(1, true));
}
