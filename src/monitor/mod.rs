//! Looking at a server from outside: the Prometheus endpoint, `utsuwa top` and the other tools.
//!
//! Everything here learns about the server through its commands alone, as any client
//! could. So it shares no state with the cores, and costs them nothing between two looks.

mod address;
mod client;
mod connector;
pub mod copy;
pub mod metrics;
pub mod ping;
mod prefixes;
mod stats;
pub mod top;
pub mod watch;

pub use address::Address;
pub use client::Client;
pub use connector::{Access, Connector};
pub use stats::Stats;

/// One line with a cause and, where there is one, the cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// Whether the server refused a command because of the login's role.
fn is_denial(error: &std::io::Error) -> bool {
    error.to_string().starts_with("CLIENT_ERROR permission denied")
}
