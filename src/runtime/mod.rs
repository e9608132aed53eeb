//! Executors, I/O, lanes, listeners and signals: everything that makes a system call.

mod core;
pub mod io;
mod memory_file;
mod mesh;
mod net;
mod plan;
pub mod service;
mod shared;
mod start_error;

pub use self::core::Cores;
pub use self::memory_file::MemoryFileSettings;
pub use self::plan::{ClientCertificates, IoChoice, Listener, Plan, Rules, Services};
pub use self::start_error::StartError;

/// The parts of a core that the simulation runs over an [`io::Io`] of its own.
pub mod parts {
    pub use super::core::driver::{Driver, Mail};
    pub use super::mesh::lanes::{Lanes, mesh};
    pub use super::mesh::lending::Slots;
    pub use super::net::sockets::Arrival;
    pub use super::shared::{Census, Shared};
}
