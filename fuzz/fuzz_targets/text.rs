//! The text protocol, through a shard to its store.
#![no_main]

#[path = "../../tests/simulation/cluster/mod.rs"]
mod cluster;
#[path = "../../tests/simulation/script.rs"]
mod script;

use utsuwa::protocol::Dialects;

libfuzzer_sys::fuzz_target!(|input: &[u8]| script::play(Dialects::Any, input));
