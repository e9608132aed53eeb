//! Executors, the ring, lanes, listeners and signals: everything that makes a system call.

mod plan;

pub use plan::{Listener, Plan, Services};
