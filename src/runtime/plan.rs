//! What the cores are started with.

use std::fs::File;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use crate::op::{ShardId, Time};
use crate::protocol::{Dialects, Role};
use crate::shard;

pub struct Plan {
    pub shard: shard::Settings,
    pub origin: StartingPoint,
    /// One entry a shard: the CPU to pin it to, if any.
    pub cpus: Vec<Option<usize>>,
    pub listeners: Vec<Listener>,
    /// Connections from the process to itself, for metrics and the watchdog. They speak text, need
    /// no login, never time out and are not counted as clients.
    pub internal: Vec<UnixStream>,
    /// Whether the cores accept clients at once. If not, they wait for an order to resume.
    pub accepts: bool,
    pub io: IoChoice,
    /// How long a core looks for work before it sleeps.
    pub spin: Duration,
    /// Open for direct I/O, in the order of the store's settings.
    pub flash_files: Option<Arc<[File]>>,
    pub services: Arc<dyn Services>,
}

/// The seed of a server's hash and the start of its clock. A server that keeps another's items
/// inherits both.
#[derive(Clone, Copy, Debug)]
pub struct StartingPoint {
    pub hash_seed: u64,
    pub started: Instant,
}

impl StartingPoint {
    /// What the cores' clock reads at `instant`.
    pub fn time_at(self, instant: Instant) -> Time {
        Time::START + (instant - self.started)
    }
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
    pub rules: Rules,
}

/// What a listener asks of its clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// Present if it speaks TLS.
    pub tls: Option<ClientCertificates>,
    /// Takes the place of the server's own setting.
    pub dialects: Option<Dialects>,
}

impl Rules {
    /// A connection that one listener has accepted meets the rules of any that is no stricter.
    pub fn strictness(self) -> u8 {
        self.tls.map_or(0, |certificates| 1 + certificates as u8)
    }
}

/// Numbered as `ssl_verify_mode` is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ClientCertificates {
    #[default]
    Ignored = 0,
    Optional = 1,
    Required = 2,
}

/// What the cores ask of the process around them. None of it is on the path of a cache request,
/// and none of it waits.
pub trait Services: Send + Sync {
    /// The certificates for a new connection that `core` is to serve.
    fn tls(&self, rule: ClientCertificates, core: ShardId) -> Option<Arc<rustls::ServerConfig>>;

    /// Checks a login, in constant time.
    fn verify(&self, user: &[u8], password: &[u8]) -> bool;

    /// The role of a user, or `None` if the password file does not name it now.
    fn role(&self, user: &[u8]) -> Option<Role>;

    /// Has another thread read certificates and passwords again, and send the outcome. Whichever
    /// cannot be read stays as it was.
    fn reload(&self) -> Receiver<Result<(), String>>;

    /// The process's own rows of `stats`.
    fn stats_rows(&self) -> Vec<(&'static str, u64)>;

    fn verbosity(&self) -> u32;

    fn set_verbosity(&self, level: u32);

    /// Ends the process as SIGTERM would.
    fn shut_down(&self);
}
