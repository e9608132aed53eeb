//! What the drivers for a real kernel have in common: sockets, clocks and the signal to stop.

use std::io::PipeReader;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::OnceLock;
use std::time::{Duration, Instant, SystemTime};

use super::{HangUp, Socket};
use crate::op::{Clock, ShardId, Time};
use crate::shard::SocketId;

pub const SEND_FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// The same for every core of a server.
pub struct Common {
    started: Instant,
    /// Hangs up when the server is to stop.
    stop: PipeReader,
    /// The descriptor through which each core is woken. All are set before any core serves.
    wakers: Box<[OnceLock<RawFd>]>,
}

impl Common {
    pub fn new(cores: usize, stop: PipeReader, started: Instant) -> Self {
        Self { started, stop, wakers: (0..cores).map(|_| OnceLock::new()).collect() }
    }

    pub fn cores(&self) -> usize {
        self.wakers.len()
    }

    #[inline]
    pub(super) fn now(&self) -> Time {
        Time::START + self.started.elapsed()
    }

    #[inline]
    pub(super) fn clock(&self) -> Clock {
        let unix = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        Clock { now: self.now(), unix_micros: unix.as_micros() as u64 }
    }

    pub(super) fn stop(&self) -> &PipeReader {
        &self.stop
    }

    pub(super) fn set_waker(&self, core: ShardId, fd: RawFd) {
        self.wakers[core.index()].get_or_init(|| fd);
    }

    pub(super) fn waker(&self, core: ShardId) -> Option<RawFd> {
        self.wakers[core.index()].get().copied()
    }
}

/// Reads a mask of `poll` or epoll, which use the same bits.
pub fn hang_up(mask: i32) -> Option<HangUp> {
    if mask & (libc::EPOLLHUP | libc::EPOLLERR) != 0 {
        return Some(HangUp::Gone);
    }
    (mask & libc::EPOLLRDHUP != 0).then_some(HangUp::InputClosed)
}

impl Socket for socket2::Socket {
    fn id(&self) -> SocketId {
        SocketId(self.as_raw_fd())
    }

    fn peer(&self) -> Option<SocketAddr> {
        self.peer_addr().ok()?.as_socket()
    }

    fn shut_down(&self, direction: Shutdown) {
        let _ = self.shutdown(direction);
    }

    fn reset_on_close(&self) {
        let _ = self.set_linger(Some(Duration::ZERO));
    }

    fn is_connected(&self) -> bool {
        self.peer_addr().is_ok()
    }

    fn send_last_words(&self, bytes: &[u8]) {
        let _ = self.send_with_flags(bytes, SEND_FLAGS);
    }
}
