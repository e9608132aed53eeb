//! What the cores are started with.

use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use crate::shard;

pub struct Plan {
    pub shard: shard::Settings,
    /// One entry a shard: the CPU to pin it to, if any.
    pub cpus: Vec<Option<usize>>,
    pub listeners: Vec<Listener>,
    /// Connections from the process to itself, for metrics and the watchdog. They speak text, need
    /// no login, never time out and are not counted as clients.
    pub internal: Vec<UnixStream>,
    pub io: IoChoice,
    /// How long a core looks for work before it sleeps.
    pub spin: Duration,
    pub services: Arc<dyn Services>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IoChoice {
    /// io_uring if every core can have it, and otherwise epoll.
    Auto,
    Uring,
    Epoll,
}

/// A bound and listening stream socket, TCP or Unix.
pub struct Listener<S = socket2::Socket> {
    pub socket: S,
    pub tls: bool,
}

/// What the cores ask of the process around them. None of it is on the path of a cache request.
pub trait Services: Send + Sync {
    /// The certificates for a new connection on a TLS listener.
    fn tls(&self) -> Option<Arc<rustls::ServerConfig>>;

    /// Checks a login, in constant time.
    fn verify(&self, user: &[u8], password: &[u8]) -> bool;

    /// Reads certificates and passwords again. On an error the old ones stay in force.
    fn reload(&self) -> Result<(), String>;

    fn verbosity(&self) -> u32;

    fn set_verbosity(&self, level: u32);

    /// Ends the process as SIGTERM would.
    fn shut_down(&self);
}
