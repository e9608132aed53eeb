//! What black-box tests share: the real binary on a port of its own, and a small blocking client.
//!
//! Every helper panics where a test should fail, and waits long enough for a loaded machine.

#![allow(dead_code, reason = "each test target uses its own part of these helpers")]

pub mod binary;
mod client;
mod not_run;
pub mod records;
mod server;

use std::time::{Duration, Instant};

#[allow(unused_imports, reason = "each test target uses its own part of these helpers")]
pub use self::{
    client::{Client, Stats, show},
    not_run::say_not_run,
    server::{Port, Server, command},
};

/// How long anything may take before a test calls it a hang.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for something that the server does in its own time.
#[track_caller]
pub fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
