//! Looking at a server from outside: the Prometheus endpoint and `utsuwa top`.
//!
//! Everything here learns about the server through its `stats` commands alone, as any client
//! could. So it shares no state with the cores, and costs them nothing between two looks.

mod client;
pub mod metrics;
mod stats;
pub mod top;

pub use client::Client;
pub use stats::Stats;
