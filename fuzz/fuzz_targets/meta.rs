//! The meta protocol, through a shard to its store.
#![no_main]

#[path = "../../tests/simulation/cluster/mod.rs"]
mod cluster;
#[path = "../../tests/simulation/script.rs"]
mod script;

use libfuzzer_sys::Corpus;
use utsuwa::protocol::Dialects;

libfuzzer_sys::fuzz_target!(|input: &[u8]| -> Corpus {
    // Meta shares its connections with text, to which the fuzzer would otherwise drift.
    if !input.starts_with(b"m") {
        return Corpus::Reject;
    }
    script::play(Dialects::Text, input);
    Corpus::Keep
});
