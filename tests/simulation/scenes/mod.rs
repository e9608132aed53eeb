//! Scripted clients against the simulated server, for rules that are about time or about crowds.
//! The clock is virtual, so a test may assert how long something took.

mod budget;
mod long_requests;
mod order;
mod peer;
mod recipes;
mod slow_readers;
mod stage;
mod time;
mod turns;
mod wake_ups;

use std::time::Duration;

use utsuwa::shard::Settings;
use utsuwa::store;

const MIB: usize = 1 << 20;

/// The defaults, with memory to spare.
fn settings(shards: u16) -> Settings {
    let store = store::Settings { shards, limit_bytes: 128 * MIB, ..Default::default() };
    Settings { store, ..Default::default() }
}

const fn millis(count: u64) -> Duration {
    Duration::from_millis(count)
}
