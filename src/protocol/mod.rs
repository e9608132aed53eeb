//! The wire formats: bytes to commands, and outcomes to bytes.
//!
//! A [`Parser`] yields the same commands however its input is split, allocates nothing, and never
//! asks for more bytes than one line or one permitted value.
//!
//! Imports run one way. `parser` and `answer` choose among `text`, `meta` and `binary`, which build
//! on the other files.

mod admin;
mod answer;
mod binary;
mod call;
mod command;
mod context;
mod cursor;
mod follow;
mod follow_step;
mod line;
mod listing;
mod meta;
mod packet;
mod parser;
mod passing;
mod position;
mod reply;
mod role;
mod scan;
mod settings;
mod source;
mod text;
pub mod watch;
mod wire;

#[cfg(test)]
mod tests;

pub use admin::{Admin, AdminError, Classes, DetailCommand, Group, ReplyFormat};
pub use call::{Call, PlainGet, Style};
pub use command::{Command, Login, Parsed};
pub use context::Context;
pub use follow_step::{Follow, KeyRequest, SourceKind, Step};
pub use listing::{Escaped, Listing};
pub use parser::{Parser, Template};
pub use passing::SOURCE_CANNOT;
pub use position::{Place, Position};
pub use reply::{Reply, VERSION};
pub use role::Role;
pub use scan::find_any;
pub use settings::{CounterRules, Dialects, Settings};
pub use source::{SourceReply, exptime};
pub use text::LONGEST_BUFFERED_LINE_BYTES;
pub use wire::{Output, Writer};

/// What a client past the connection limit is told.
pub const TOO_MANY_CONNECTIONS: &[u8] = b"ERROR Too many open connections\r\n";
