//! What the drivers for a real kernel have in common: sockets, clocks and the main thread's bell.

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant, SystemTime};

use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::socket::setsockopt;
use nix::sys::socket::sockopt::SetUsize;

use super::{HangUp, Socket};
use crate::op::{Clock, ShardId, Time};
use crate::shard::SocketId;

pub const SEND_FLAGS: i32 = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;

/// How the main thread wakes all cores. Each watches it edge-triggered, and nobody reads it.
pub struct Bell {
    pub(super) fd: EventFd,
    is_stop: AtomicBool,
}

impl Bell {
    pub fn new() -> io::Result<Arc<Self>> {
        let fd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC)?;
        Ok(Arc::new(Self { fd, is_stop: false.into() }))
    }

    pub fn ring(&self) {
        self.fd.write(1).expect("the counter has room for 2^64 rings");
    }

    /// Tells the cores to stop, unless they have been told.
    pub fn ring_stop(&self) {
        if !self.is_stop.swap(true, Ordering::Release) {
            self.ring();
        }
    }

    pub(super) fn is_stop(&self) -> bool {
        self.is_stop.load(Ordering::Acquire)
    }
}

/// What the I/O drivers of all cores share.
pub struct Common {
    started: Instant,
    pub(super) bell: Arc<Bell>,
    /// The descriptor through which each core is woken. All are set before any core serves.
    wakers: Box<[OnceLock<RawFd>]>,
}

impl Common {
    pub fn new(cores: usize, bell: Arc<Bell>, started: Instant) -> Self {
        Self { started, bell, wakers: (0..cores).map(|_| OnceLock::new()).collect() }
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

#[derive(Clone, Copy)]
struct LowWater;

nix::setsockopt_impl!(LowWater, libc::SOL_SOCKET, libc::SO_RCVLOWAT, usize, SetUsize);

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

    fn set_low_water(&self, bytes: usize) {
        let _ = setsockopt(self, LowWater, &bytes);
    }

    fn is_connected(&self) -> bool {
        self.peer_addr().is_ok()
    }

    fn send_last_words(&self, bytes: &[u8]) {
        let _ = self.send_with_flags(bytes, SEND_FLAGS);
    }
}
