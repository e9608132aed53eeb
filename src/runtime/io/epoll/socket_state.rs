//! What is known of one connection's socket, and what has been asked of it.
//!
//! epoll reports each change once, so whatever it says is kept until a read or a send disproves it.

use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsRawFd, RawFd};

use socket2::Socket;

use super::calls::{self, EventSource, Poller};
use crate::runtime::io::{HangUp, Payload, Received, kernel};
use crate::shard::ConnId;

const INPUT: i32 = libc::EPOLLIN | libc::EPOLLPRI | libc::EPOLLRDHUP | libc::EPOLLET;
const FAILURE: i32 = libc::EPOLLHUP | libc::EPOLLERR;

/// After any of these, a short read may have stopped at urgent data or before the end of the input.
const IRREGULAR: i32 = libc::EPOLLPRI | libc::EPOLLRDHUP | FAILURE;

#[derive(Clone, Copy)]
pub enum Receive {
    Continuously,
    Once {
        most_bytes: usize,
    },
    /// It reads nothing, and ends once epoll has reported input again.
    Await {
        is_reported: bool,
    },
}

#[derive(Default)]
pub struct SocketState {
    fd: Option<RawFd>,
    /// Every bit that epoll has ever reported.
    seen: i32,
    may_have_input: bool,
    receive: Option<Receive>,
    /// Whether a [`Self::read`] is queued for the connection.
    read_claimed: bool,
    /// A send that waits for space.
    blocked: Option<Payload>,
    /// Whether epoll reports space. Otherwise a Unix socket would wake the core for each reply read.
    awaits_space: bool,
    watched: bool,
}

impl SocketState {
    #[inline]
    pub fn register(&mut self, conn: ConnId, socket: &Socket, poller: &Poller) {
        let fd = socket.as_raw_fd();
        if self.fd.replace(fd).is_none()
            && let Err(error) = poller.add(fd, INPUT, EventSource::Connection(conn))
        {
            tracing::debug!("connection {fd} cannot be added to epoll: {error}");
            // Now no operation on it has to wait.
            let _ = socket.shutdown(Shutdown::Both);
            self.note_readiness(libc::EPOLLHUP);
        }
    }

    /// Forgets the socket. A read that is already queued stays queued, for the next connection with
    /// this id.
    pub fn clear(&mut self) {
        *self = Self { read_claimed: self.read_claimed, ..Self::default() };
    }

    /// Returns the blocked send, if it can go on.
    #[inline]
    pub fn note_readiness(&mut self, mask: i32) -> Option<Payload> {
        self.seen |= mask;
        if mask & (libc::EPOLLIN | IRREGULAR) != 0 {
            self.may_have_input = true;
            if let Some(Receive::Await { is_reported }) = &mut self.receive {
                *is_reported = true;
            }
        }
        self.blocked.take_if(|_| mask & (libc::EPOLLOUT | FAILURE) != 0)
    }

    pub fn start_receive(&mut self, receive: Receive) {
        self.receive = Some(receive);
    }

    pub fn await_input(&mut self, conn: ConnId, poller: &Poller) {
        // To change a registration makes epoll look at the socket afresh.
        let (mask, source) = (mask(self.awaits_space), EventSource::Connection(conn));
        let will_report = self.fd.is_some_and(|fd| poller.modify(fd, mask, source).is_ok());
        self.receive = Some(Receive::Await { is_reported: !will_report });
        // Input below the low-water mark is not reported, but a later receive must find it.
        self.may_have_input = true;
    }

    /// Returns whether there was one.
    pub fn cancel_receive(&mut self) -> bool {
        self.receive.take().is_some()
    }

    /// Returns whether the caller should queue a [`Self::read`], and if so notes that it is queued.
    #[inline]
    pub fn claim_read(&mut self) -> bool {
        self.may_have_input
            && !matches!(self.receive, None | Some(Receive::Await { is_reported: false }))
            && !std::mem::replace(&mut self.read_claimed, true)
    }

    /// Returns what came, if anything, and whether it ends the receive.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> Option<(Received<usize>, bool)> {
        self.read_claimed = false;
        let (fd, receive) = self.fd.zip(self.receive)?;
        let (most_bytes, is_once) = match receive {
            Receive::Continuously => (buffer.len(), false),
            Receive::Once { most_bytes } => (most_bytes.clamp(1, buffer.len()), true),
            Receive::Await { is_reported } => {
                return self.receive.take_if(|_| is_reported).map(|_| (Received::Nothing, true));
            }
        };
        let (result, last) = match calls::receive(fd, &mut buffer[..most_bytes]) {
            Ok(len @ 1..) => {
                self.may_have_input = len == most_bytes || self.seen & IRREGULAR != 0;
                (Received::Data(len), is_once)
            }
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                self.may_have_input = false;
                return None;
            }
            Ok(0) | Err(_) => (Received::End, true),
        };
        self.receive.take_if(|_| last);
        Some((result, last))
    }

    /// Returns the payload with the result, or keeps it until the socket has space.
    #[inline]
    pub fn send(
        &mut self,
        conn: ConnId,
        payload: Payload,
        poller: &Poller,
    ) -> Option<(Payload, io::Result<usize>)> {
        let fd = self.fd?;
        let result = calls::send(fd, payload.pending());
        let is_full = result.as_ref().is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        let is_done = result.as_ref().is_ok_and(|&len| len == payload.pending().len());
        if (is_full && !self.awaits_space) || (is_done && self.awaits_space) {
            if let Err(error) = poller.modify(fd, mask(is_full), EventSource::Connection(conn)) {
                return Some((payload, Err(error)));
            }
            self.awaits_space = is_full;
        }
        if is_full {
            self.blocked = Some(payload);
            return None;
        }
        Some((payload, result))
    }

    pub fn take_blocked_send(&mut self) -> Option<Payload> {
        self.blocked.take()
    }

    pub fn set_watched(&mut self, watched: bool) {
        self.watched = watched;
    }

    pub fn hang_up_to_report(&self) -> Option<HangUp> {
        kernel::hang_up(self.seen).filter(|_| self.watched)
    }
}

fn mask(awaits_space: bool) -> i32 {
    if awaits_space { INPUT | libc::EPOLLOUT } else { INPUT }
}
