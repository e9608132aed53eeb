//! What a shard asks of the machine it runs on. Only [`Host::send_now`] is on the
//! path of a cache request.

use std::io::IoSlice;
use std::time::Duration;

/// The caller's name for a connection's socket, which `stats conns` shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SocketId(pub i32);

#[derive(Clone, Copy, Debug, Default)]
pub struct Process {
    pub pid: u32,
    pub user_time: Duration,
    pub system_time: Duration,
}

/// The defaults describe a host with nothing to tell, as in a simulation.
pub trait Host {
    fn process(&self) -> Process {
        Process::default()
    }

    /// The CPU time of the shard's own thread.
    fn thread_time(&self) -> Duration {
        Duration::ZERO
    }

    fn listeners(&self) -> Vec<SocketId> {
        Vec::new()
    }

    /// The near end of a socket, as in `tcp:127.0.0.1:11211`.
    fn local_address(&self, _socket: SocketId) -> Option<String> {
        None
    }

    fn peer_address(&self, _socket: SocketId) -> Option<String> {
        None
    }

    /// Output that was reported as sent but has not reached the client yet.
    fn queued_bytes(&self, _socket: SocketId) -> Option<usize> {
        None
    }

    /// Input that has arrived but has not been read yet.
    fn unread_bytes(&self, _socket: SocketId) -> Option<usize> {
        None
    }

    /// Sends what the socket takes without waiting, and returns how much that was. The socket may
    /// be another shard's, which keeps it open and has nothing else to send on it meanwhile.
    fn send_now(&self, _socket: SocketId, _pieces: &[IoSlice]) -> usize {
        0
    }

    /// Limits the output that a socket takes before it can pass it on, or lifts that limit.
    fn limit_queue(&self, _socket: SocketId, _bytes: Option<u32>) {}

    /// Told after buffers were freed, so that their memory can go back to the system.
    fn release_memory(&self) {}

    fn verify(&self, _user: &[u8], _password: &[u8]) -> bool {
        false
    }

    /// Reads certificates and passwords again.
    fn reload(&self) -> Result<(), String> {
        Ok(())
    }

    fn verbosity(&self) -> u32 {
        0
    }

    fn set_verbosity(&self, _level: u32) {}

    fn shut_down(&self) {}
}
