//! What a shard needs of the machine it runs on.
//!
//! Whatever can wait for the end of a turn is an [`Action`], which the driver polls for. The two
//! traits have what must be answered on the spot. Their default methods do nothing, which suits
//! tests.

use std::fmt;
use std::io::{IoSlice, IoSliceMut};
use std::net::SocketAddr;
use std::time::Duration;

use super::ids::{ConnId, SocketId};
use crate::op::Time;
use crate::protocol::Role;

/// What a shard wants done for the whole process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Read certificates and passwords again, and then call `handle_reloaded` for this connection.
    Reload(ConnId),
    SetVerbosity(u32),
    ShutDown,
}

pub trait Host: Network + Process {}

impl<T: Network + Process> Host for T {}

/// The clients' sockets. Only the first five calls are on the path of a cache request.
pub trait Network {
    /// A fresh reading of the clock, to time the hand-over of a reply.
    fn now(&self) -> Time {
        Time::START
    }

    /// Sends what the socket takes without waiting, and returns how much that was. The socket may
    /// be another shard's, which keeps it open and has nothing else to send on it meanwhile.
    /// If it `has_more`, the kernel may hold back the last bytes until the next send.
    fn send_now(&self, _socket: SocketId, _pieces: &[IoSlice], _has_more: bool) -> usize {
        0
    }

    /// Reads what has arrived, without waiting, and returns how much that was. The socket may be
    /// another shard's, which keeps it open. No other receive is under way on it.
    fn receive_now(&self, _socket: SocketId, _pieces: &mut [IoSliceMut]) -> usize {
        0
    }

    /// Makes a socket count as readable with any input, after its driver has raised the mark.
    fn reset_low_water(&self, _socket: SocketId) {}

    /// Input that has arrived but has not been read yet.
    fn unread_bytes(&self, _socket: SocketId) -> Option<usize> {
        None
    }

    /// Output that was reported as sent but has not reached the client yet.
    fn queued_bytes(&self, _socket: SocketId) -> Option<usize> {
        None
    }

    fn peer(&self, _socket: SocketId) -> Peer {
        Peer(None)
    }

    /// The near end of a socket, as in `tcp:127.0.0.1:11211`.
    fn local_address(&self, _socket: SocketId) -> Option<String> {
        None
    }
}

/// The process around the shards. Nothing here is on the path of a cache request.
pub trait Process {
    fn usage(&self) -> Usage {
        Usage::default()
    }

    fn listeners(&self) -> Vec<SocketId> {
        Vec::new()
    }

    /// Rows for `stats` that only the runtime and the service know.
    fn rows(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    fn verify(&self, _user: &[u8], _password: &[u8]) -> bool {
        false
    }

    /// The role of a user, or `None` if the password file does not name it now.
    fn role(&self, _user: &[u8]) -> Option<Role> {
        Some(Role::Admin)
    }

    fn verbosity(&self) -> u32 {
        0
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub pid: u32,
    pub user_time: Duration,
    pub system_time: Duration,
    /// The CPU time of the calling thread alone, and how often it has slept and been woken.
    pub thread_time: Duration,
    pub thread_wake_ups: u64,
}

/// A client's address. The client of a Unix socket has none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Peer(pub Option<SocketAddr>);

impl fmt::Display for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            Some(address) => address.fmt(f),
            None => f.write_str("local"),
        }
    }
}
