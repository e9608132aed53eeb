//! utsuwa is a memcached-compatible cache server in which no two cores share a lock or an item.
//!
//! The product is the `utsuwa` binary. The modules are visible only so that the project's own
//! tests and benchmarks can reach them, and may change in any release.
#![deny(unsafe_code)]

#[doc(hidden)]
pub mod op;

#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub mod protocol;

#[doc(hidden)]
pub mod snapshot;

#[doc(hidden)]
pub mod shard;

#[doc(hidden)]
pub mod runtime;

#[doc(hidden)]
pub mod client;

#[doc(hidden)]
pub mod service;

#[doc(hidden)]
pub mod tools;

mod config;

pub use config::run;
