//! Talking to a server as any client does: connecting, logging in and reading `stats`.
//!
//! The tools and the metrics endpoint learn about a server through its commands alone. So they
//! share no state with the cores, and cost them nothing between two requests.

mod address;
mod admission;
pub(crate) mod connector;
pub(crate) mod prefixes;
pub(crate) mod secret;
mod session;
pub(crate) mod stats;
pub(crate) mod transport;

use std::fmt::Display;

pub use address::Address;
pub use connector::{Access, Connector, FlagNames, Liveness};
pub use session::Client;
pub use stats::Stats;

/// One line for an operator to read, with a cause and, where there is one, the cure. The tools and
/// the server's start-up both fail with it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Error(pub(crate) String);

impl Error {
    pub(crate) fn new(cause: impl Display, cure: impl Display) -> Self {
        Self(format!("{cause}: {cure}"))
    }
}

/// Whether the server refused a command because of the login's role.
pub(crate) fn is_denial(error: &std::io::Error) -> bool {
    error.to_string().starts_with("CLIENT_ERROR permission denied")
}
