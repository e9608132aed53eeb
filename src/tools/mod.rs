//! The subcommands that an operator runs against a server. They know only its commands.

pub mod copy;
pub mod estimate;
pub mod ping;
pub mod top;
pub mod watch;
