//! One shard's log on flash, as a state machine without I/O.
//!
//! The log hands out [`DiskRequest`]s, takes them back with their results, and names by tickets the
//! waits that have ended. It knows records but no items: `stubs/` ties the two together, and
//! `docs/flash-internals.md` has the design.
//!
//! The rest of the store meets flash at these points:
//!
//! | When | What |
//! |---|---|
//! | A request finds a stub, or soon will | [`fetch`], [`read_ahead`] |
//! | Memory is reclaimed | [`demote`], [`is_congested`], [`spare_pages`], [`next_loss`] |
//! | Maintenance runs, or the disk answers | [`maintenance_due`], [`free_tail`], [`handle_disk`] |
//! | A stub is removed | [`Tier::forget`] |
//! | A saved stub is loaded | [`saved_span`], [`Tier::adopt`] |
//! | Somebody looks inside | [`report`], [`check`] |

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
mod stubs;
mod throttle;
mod tier;
mod writes;

pub use self::buffer::AlignedBuffer;
use self::counters::Counter;
pub use self::disk::{DiskRequest, Transfer};
pub(super) use self::layout::Span;
pub use self::layout::{FileLabel, Layout};
pub(super) use self::report::FlashReport;
pub use self::settings::Settings;
pub(super) use self::stubs::demote::{
    Demotion, LEAST_RESIDENT_SHARE, demote, is_congested, next_loss, spare_pages,
};
pub(super) use self::stubs::fetch::{fetch, read_ahead};
pub(super) use self::stubs::rescue::{free_tail, handle_disk, maintenance_due};
pub(super) use self::stubs::{check, report, saved_span};
pub(super) use self::tier::{Tier, WRITE_BUFFER};
