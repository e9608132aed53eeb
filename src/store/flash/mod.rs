//! One shard's log on flash, as a state machine without I/O.
//!
//! It hands out [`DiskRequest`]s, takes them back with their results, and names by tickets the
//! waits that have ended. It knows records but no items: `stubs/` ties the two together, and
//! `docs/flash.md` has the design.

mod buffer;
mod counters;
mod disk;
mod health;
mod layout;
mod reads;
mod record;
mod report;
mod rereads;
mod settings;
pub(super) mod stubs;
mod throttle;
mod tier;
mod writes;

pub use self::buffer::Buffer;
pub(super) use self::counters::Counter;
pub use self::disk::{DiskRequest, Transfer};
pub(super) use self::layout::Span;
pub use self::layout::{Label, Layout};
pub(super) use self::report::Report;
pub use self::settings::Settings;
pub(super) use self::tier::{Fetch, Rescue, Tier};
pub(super) use self::writes::Refusal;
