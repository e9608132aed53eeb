//! The wire formats: bytes to commands, and outcomes to bytes.
//!
//! A [`Parser`] yields the same commands however its input is split, allocates nothing, and never
//! asks for more bytes than one line or one permitted value.

mod admin;
mod binary;
mod command;
mod listing;
mod meta;
mod parser;
mod settings;
mod text;
mod wire;

#[cfg(test)]
mod tests;

pub use admin::{Admin, Classes, Detail, Group, Refusal, Voice};
pub use command::{Call, Command, Login, Reply, Style};
pub use listing::{Escaped, Listing};
pub use parser::{Context, LONGEST_BUFFERED_LINE_BYTES, Parser, Step};
pub use settings::{Counters, Dialects, Settings};

/// The memcached release whose protocol this is. libmemcached needs exactly three numbers.
pub const VERSION: &str = "1.6.45";

/// What a client past the connection limit is told.
pub const TOO_MANY_CONNECTIONS: &[u8] = b"ERROR Too many open connections\r\n";
