//! The real machine, as a shard sees it.
#![allow(unsafe_code)]

use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::socket::{MsgFlags, recvmsg};
use nix::sys::time::{TimeVal, TimeValLike};
use socket2::{SockAddr, SockRef};

use crate::op::Time;
use crate::protocol::Role;
use crate::runtime::io::Socket;
use crate::runtime::shared::Shared;
use crate::shard::{Network, Peer, Process, SocketId, Usage};

/// Allocations from this size up are mappings of their own, which `free` returns at once. That
/// spares `malloc_trim`, which would lock every core's arena. rustls grows and shrinks a buffer of
/// 32 KiB for each long record, which must stay below it.
#[cfg(target_env = "gnu")]
const MAPPED_ALLOCATION_BYTES: i32 = 40 << 10;

pub struct Machine {
    shared: Arc<Shared>,
    /// The start of the cores' clock.
    started: Instant,
}

impl Machine {
    /// `now` is a fresh reading of the cores' clock.
    pub fn new(shared: Arc<Shared>, now: Time) -> Self {
        Self { shared, started: Instant::now() - now.since(Time::START) }
    }
}

/// Keeps glibc from raising its threshold for mappings, after which it would hoard large buffers.
pub fn tune_allocator() {
    #[cfg(target_env = "gnu")]
    // SAFETY: this only sets a parameter, under the allocator's own lock.
    if unsafe { libc::mallopt(libc::M_MMAP_THRESHOLD, MAPPED_ALLOCATION_BYTES) } == 0 {
        tracing::warn!("the allocator refuses M_MMAP_THRESHOLD, and may hoard large buffers");
    }
}

/// The node of the CPU that this thread runs on, or 0 if the kernel will not say.
pub fn numa_node() -> u32 {
    let (mut node, none) = (0u32, std::ptr::null_mut::<u32>());
    // SAFETY: this call writes one `unsigned` through each pointer that is not null.
    if unsafe { libc::syscall(libc::SYS_getcpu, none, &raw mut node, none) } != 0 {
        let error = std::io::Error::last_os_error();
        tracing::warn!("--lend takes no heed of NUMA nodes, since getcpu failed ({error})");
    }
    node
}

impl Process for Machine {
    fn usage(&self) -> Usage {
        let duration =
            |time: TimeVal| Duration::from_micros(time.num_microseconds().cast_unsigned());
        let (Ok(process), Ok(thread)) =
            (getrusage(UsageWho::RUSAGE_SELF), getrusage(UsageWho::RUSAGE_THREAD))
        else {
            return Usage { pid: std::process::id(), ..Usage::default() };
        };
        Usage {
            pid: std::process::id(),
            user_time: duration(process.user_time()),
            system_time: duration(process.system_time()),
            thread_time: duration(thread.user_time() + thread.system_time()),
            thread_wake_ups: thread.voluntary_context_switches() as u64,
        }
    }

    fn listeners(&self) -> Vec<SocketId> {
        self.shared.listeners.iter().map(|listener| SocketId(listener.socket.as_raw_fd())).collect()
    }

    fn rows(&self) -> Vec<(&'static str, u64)> {
        self.shared.services.stats_rows()
    }

    fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        self.shared.services.verify(user, password)
    }

    fn role(&self, user: &[u8]) -> Option<Role> {
        self.shared.services.role(user)
    }

    fn verbosity(&self) -> u32 {
        self.shared.services.verbosity()
    }
}

impl Network for Machine {
    fn now(&self) -> Time {
        Time::START + self.started.elapsed()
    }

    fn peer(&self, socket: SocketId) -> Peer {
        Peer(with_socket(socket, |socket| socket.peer()))
    }

    fn local_address(&self, socket: SocketId) -> Option<String> {
        with_socket(socket, |socket| socket.local_addr().ok()).as_ref().and_then(describe)
    }

    fn queued_bytes(&self, socket: SocketId) -> Option<usize> {
        let mut bytes: libc::c_int = -1;
        // SAFETY: this request writes one `int`, or nothing if it fails.
        unsafe { libc::ioctl(socket.0, libc::TIOCOUTQ, &raw mut bytes) };
        bytes.try_into().ok()
    }

    fn unread_bytes(&self, socket: SocketId) -> Option<usize> {
        let mut bytes: libc::c_int = -1;
        // SAFETY: this request writes one `int`, or nothing if it fails.
        unsafe { libc::ioctl(socket.0, libc::FIONREAD, &raw mut bytes) };
        bytes.try_into().ok()
    }

    fn send_now(&self, socket: SocketId, pieces: &[IoSlice], has_more: bool) -> usize {
        // A failure shows again when the connection's own core sends the rest.
        let flags =
            libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL | if has_more { libc::MSG_MORE } else { 0 };
        with_socket(socket, |socket| socket.send_vectored_with_flags(pieces, flags).unwrap_or(0))
    }

    fn reset_low_water(&self, socket: SocketId) {
        with_socket(socket, |socket| socket.set_low_water(1));
    }

    fn receive_now(&self, socket: SocketId, pieces: &mut [IoSliceMut]) -> usize {
        // A failure, or the end of the input, shows again in the receive that follows.
        recvmsg::<()>(socket.0, pieces, None, MsgFlags::MSG_DONTWAIT).map_or(0, |it| it.bytes)
    }
}

fn with_socket<T>(socket: SocketId, look: impl FnOnce(SockRef) -> T) -> T {
    // SAFETY: a shard names only listeners, its own connections and those whose calls it is
    // running. None of those is closed before its shard has released it, with no call under way.
    let fd = unsafe { BorrowedFd::borrow_raw(socket.0) };
    look(SockRef::from(&fd))
}

fn describe(address: &SockAddr) -> Option<String> {
    match address.as_socket() {
        Some(address) => {
            Some(format!("{}:{address}", if address.is_ipv6() { "tcp6" } else { "tcp" }))
        }
        None => address.as_pathname().map(|path| format!("unix:{}", path.display())),
    }
}
