//! How cores reach each other: lanes for messages, doorbells to wake a sleeper, and lending.

mod doorbell;
pub mod lanes;
pub mod lending;
mod slot;

use std::sync::atomic;
