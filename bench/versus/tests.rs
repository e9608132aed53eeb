//! Tests of the benchmark's own logic. They have a crate of their own because a bench without a
//! harness runs no `#[test]`.
#![allow(dead_code, reason = "only `main.rs` reaches the commands")]

mod binary;
mod client;
mod cpus;
mod driver;
mod floor;
mod items;
mod load;
#[path = "../../tests/common/not_run.rs"]
mod not_run;
mod process;
#[path = "../../tests/common/records.rs"]
mod records;
mod ring;
mod server;
mod soak;
mod speed;
mod summary;
mod table;
mod trace;
mod units;

mod tests {
    mod generator;
    mod judging;
}

type Error = Box<dyn std::error::Error + Send + Sync>;
type Result<T, E = Error> = std::result::Result<T, E>;
