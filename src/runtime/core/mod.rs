//! One core's thread, from its start to its halt: the executor, and the driver that it runs.

mod cores;
pub mod driver;
mod executor;
mod halt;
mod host;
mod launch;
pub mod orders;
mod polling;
mod reloads;
mod threads;
mod yield_backoff;

pub use cores::{Cores, Standby};
