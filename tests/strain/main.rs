//! The real binary under strain: clients that stall, flood or vanish, and a process that is short
//! of descriptors or stopped. Each test first proves that its condition has come about, and then
//! asserts outcomes, never times.

#[path = "../common/mod.rs"]
mod common;

mod budget;
mod crowds;
mod direct_sets;
mod memory;
mod process;
mod rig;
mod sockets;
