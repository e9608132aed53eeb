//! What a core runs on: executors, I/O drivers, the queues between cores, and sockets.

mod core;
pub mod io;
mod mesh;
mod net;
mod plan;
mod shared;
mod start_error;

pub use self::core::{Cores, Standby};
pub(crate) use self::net::tls;
pub use self::plan::{
    ClientCertificates, IoChoice, Listener, Plan, Rules, Services, StartingPoint,
};
pub use self::start_error::StartError;

/// The parts of a core that the simulation runs over an [`io::Io`] of its own.
pub mod parts {
    pub use super::core::driver::{Driver, Envelope};
    pub use super::core::orders::{Commander, Departures, Orders};
    pub use super::mesh::channels::{Channels, mesh};
    pub use super::mesh::lending::Slots;
    pub use super::net::sockets::{Arrival, Departure};
    pub use super::shared::{Census, Shared};
}
