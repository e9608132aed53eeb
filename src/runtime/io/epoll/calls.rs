//! The system calls of the epoll driver, none of which waits but [`Poller::wait`].
//!
//! Descriptors are the caller's, which keeps each open while it has an operation on it.
#![allow(unsafe_code)]

use std::ffi::c_long;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use socket2::Socket;

use crate::runtime::io::kernel::SEND_FLAGS;
use crate::shard::ConnId;

/// The most events of one wait. The kernel keeps the others, in order, for the next.
const EVENT_SLOTS: usize = 256;

/// Whom an event is about. In `epoll_data`, the kind is the high half and the subject the low.
#[derive(Clone, Copy)]
pub enum EventSource {
    Connection(ConnId),
    Listener(usize),
    Bell,
    Waker,
}

pub struct Poller {
    fd: OwnedFd,
    events: Box<[libc::epoll_event]>,
}

impl Poller {
    pub fn new() -> io::Result<Self> {
        // SAFETY: the call takes no pointer, and returns a new descriptor that nothing else owns.
        let fd = unsafe { OwnedFd::from_raw_fd(check(libc::epoll_create1(libc::EPOLL_CLOEXEC))?) };
        Ok(Self { fd, events: [libc::epoll_event { events: 0, u64: 0 }; EVENT_SLOTS].into() })
    }

    pub fn add(&self, fd: RawFd, mask: i32, source: EventSource) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_ADD, fd, mask, source)
    }

    pub fn modify(&self, fd: RawFd, mask: i32, source: EventSource) -> io::Result<()> {
        self.control(libc::EPOLL_CTL_MOD, fd, mask, source)
    }

    pub fn remove(&self, fd: RawFd) {
        // This fails only if the descriptor is not in the set, and it ignores the event.
        let _ = self.control(libc::EPOLL_CTL_DEL, fd, 0, EventSource::Waker);
    }

    /// Returns how many events there are. The time is rounded up to a whole millisecond.
    pub fn wait(&mut self, wait: Option<Duration>) -> io::Result<usize> {
        let millis = |wait: Duration| wait.as_micros().div_ceil(1000).min(i32::MAX as u128) as i32;
        let (fd, timeout) = (self.fd.as_raw_fd(), wait.map_or(-1, millis));
        // SAFETY: `events` has room for that many.
        let count =
            unsafe { libc::epoll_wait(fd, self.events.as_mut_ptr(), EVENT_SLOTS as i32, timeout) };
        match check(count) {
            Err(error) if error.kind() == ErrorKind::Interrupted => Ok(0),
            count => Ok(count? as usize),
        }
    }

    /// One of the events of the latest wait, with its mask.
    #[inline]
    pub fn event(&self, index: usize) -> (EventSource, i32) {
        let libc::epoll_event { events, u64: data } = self.events[index];
        let source = match (data >> 32, data as u32) {
            (0, conn) => EventSource::Connection(ConnId(conn)),
            (1, listener) => EventSource::Listener(listener as usize),
            (2, _) => EventSource::Bell,
            _ => EventSource::Waker,
        };
        (source, events.cast_signed())
    }

    fn control(&self, operation: i32, fd: RawFd, mask: i32, source: EventSource) -> io::Result<()> {
        let (kind, subject) = match source {
            EventSource::Connection(conn) => (0, conn.0.into()),
            EventSource::Listener(listener) => (1, listener as u64),
            EventSource::Bell => (2, 0),
            EventSource::Waker => (3, 0),
        };
        let mut event =
            libc::epoll_event { events: mask.cast_unsigned(), u64: kind << 32 | subject };
        // SAFETY: the kernel only reads `event`, and only during the call.
        check(unsafe { libc::epoll_ctl(self.fd.as_raw_fd(), operation, fd, &raw mut event) })
            .map(drop)
    }
}

pub fn accept(listener: RawFd) -> io::Result<Socket> {
    use std::ptr::null_mut;
    // SAFETY: no address is asked for, and the result is a new descriptor that nothing else owns.
    unsafe {
        let fd = check(libc::accept4(listener, null_mut(), null_mut(), libc::SOCK_CLOEXEC))?;
        Ok(Socket::from_raw_fd(fd))
    }
}

#[inline]
pub fn receive(fd: RawFd, buffer: &mut [u8]) -> io::Result<usize> {
    // SAFETY: the kernel writes only within `buffer`, and only during the call.
    unsafe { transfer(libc::SYS_recvfrom, fd, &raw mut *buffer, libc::MSG_DONTWAIT) }
}

#[inline]
pub fn send(fd: RawFd, bytes: &[u8]) -> io::Result<usize> {
    // SAFETY: the kernel reads only within `bytes`, and only during the call.
    unsafe { transfer(libc::SYS_sendto, fd, bytes, SEND_FLAGS) }
}

/// Goes past glibc's wrappers, which spend two atomic operations on cancelling threads.
///
/// # Safety
///
/// `call` is `recvfrom` or `sendto`, and `bytes` are valid for it.
#[inline(always)]
unsafe fn transfer(call: c_long, fd: RawFd, bytes: *const [u8], flags: i32) -> io::Result<usize> {
    let (fd, flags, no_address) = (c_long::from(fd), c_long::from(flags), 0usize);
    // SAFETY: the caller answers for `bytes`, and there is no other pointer.
    let len = unsafe {
        libc::syscall(call, fd, bytes.cast::<u8>(), bytes.len(), flags, no_address, no_address)
    };
    check(len).map(|len| len as usize)
}

pub fn signal(eventfd: RawFd) {
    // SAFETY: the call takes no pointer. It fails only when the counter reaches 2^64.
    unsafe { libc::eventfd_write(eventfd, 1) };
}

#[inline]
fn check<T: Default + PartialOrd>(result: T) -> io::Result<T> {
    if result < T::default() { Err(io::Error::last_os_error()) } else { Ok(result) }
}
