//! The reader of stored dictionaries, and the codec with whatever that accepts.
#![no_main]

#[path = "../../tests/restart/damage.rs"]
mod damage;
#[path = "../../tests/restart/forge.rs"]
#[allow(dead_code, reason = "the target `snapshot` uses the rest")]
mod forge;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    damage::play(input);
});
