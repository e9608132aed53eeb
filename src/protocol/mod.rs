//! The wire formats.

mod settings;

pub use settings::{Counters, Dialects, Settings};
