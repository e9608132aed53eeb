//! Executors, the ring, lanes, listeners and signals: everything that makes a system call.

mod acceptor;
mod cores;
mod courtesy;
mod doorbell;
mod driver;
mod executor;
mod host;
mod lanes;
mod plan;
mod ring;
pub mod service;
mod shared;
mod sockets;
mod tls;

use std::sync::atomic;

pub use cores::{Cores, StartError};
pub use plan::{Listener, Plan, Services};
pub use ring::probe_ring;
