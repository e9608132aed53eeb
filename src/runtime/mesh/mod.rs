//! How cores reach each other: a queue of messages for each, which also wakes a sleeper, and lending.

pub mod channels;

pub mod lending;
mod queue;
mod slot;

use std::cell;
use std::sync::atomic;
