//! The reader of the saved-cache format, behind its checksums and on into the stores.
#![no_main]

#[path = "../../tests/restart/forge.rs"]
mod forge;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    forge::play(input);
});
