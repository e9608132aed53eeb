//! Executors, I/O, lanes, listeners and signals: everything that makes a system call.

mod acceptor;
mod cores;
mod doorbell;
mod driver;
mod executor;
mod halt;
mod host;
pub mod io;
mod lanes;
mod lending;
mod memory_file;
mod plan;
mod polling;
mod reloads;
mod seed;
pub mod service;
mod shared;
mod slot;
mod sockets;
mod start_error;
mod threads;
mod tls;
mod yield_backoff;

use std::sync::atomic;

pub use cores::Cores;
pub use memory_file::MemoryFileSettings;
pub use plan::{ClientCertificates, IoChoice, Listener, Plan, Rules, Services};
pub use start_error::StartError;

/// The parts of a core that the simulation runs over an [`io::Io`] of its own.
pub mod parts {
    pub use super::driver::{Driver, Mail};
    pub use super::lanes::{Lanes, mesh};
    pub use super::lending::Slots;
    pub use super::shared::{Census, Shared};
    pub use super::sockets::Arrival;
}
