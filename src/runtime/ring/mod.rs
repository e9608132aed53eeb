//! One core's io_uring, behind a safe interface. It uses nothing newer than Linux 6.1.
//!
//! The ring owns all memory that the kernel may touch, for as long as it may. Descriptors are the
//! caller's: it keeps each open until the last completion of every operation on it.
#![allow(unsafe_code)]

mod buffers;
#[cfg(test)]
mod tests;
mod token;

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};

pub use buffers::Filled;

use crate::op::ShardId;
use crate::shard::{Buffer, ConnId};
use buffers::{GROUP, ReceiveBuffers};
use token::Token;

const SUBMISSION_SLOTS: u32 = 256;

/// The kernel keeps completions past these in a list of its own, and ends multishot operations.
const COMPLETION_SLOTS: u32 = 2048;

/// Bytes to send, which stay put on the heap while their owner moves.
#[derive(Debug)]
pub enum Payload {
    Plain(Buffer),
    /// TLS records, and how much of them has been sent.
    Records(Vec<u8>, usize),
}

impl Payload {
    pub fn pending(&self) -> &[u8] {
        match self {
            Self::Plain(buffer) => buffer.pending(),
            Self::Records(records, sent) => &records[*sent..],
        }
    }

    pub fn advance(&mut self, len: usize) {
        match self {
            Self::Plain(buffer) => buffer.advance(len),
            Self::Records(_, sent) => *sent += len,
        }
    }
}

#[derive(Debug)]
pub enum Event {
    /// `last` says that the operation has ended.
    Accepted {
        listener: usize,
        result: io::Result<OwnedFd>,
        last: bool,
    },
    Received {
        conn: ConnId,
        result: Received,
        last: bool,
    },
    Sent {
        conn: ConnId,
        payload: Payload,
        result: io::Result<usize>,
    },
    /// The descriptor given to [`Ring::watch`] has something to say.
    Watched,
    WakeFailed(ShardId),
    /// A wake-up, or a cancellation that came too late.
    Nothing,
}

#[derive(Debug)]
pub enum Received {
    Data(Filled),
    /// The client has closed, or the connection has failed.
    End,
    NoBuffer,
    Cancelled,
}

pub struct Ring {
    ring: IoUring,
    /// The kernel lets go of a closed ring only some time later, so these two are never freed.
    buffers: ManuallyDrop<ReceiveBuffers>,
    /// What each connection is sending.
    payloads: ManuallyDrop<Vec<Option<Payload>>>,
    /// Entries for which the kernel had no room, which go first when it has.
    backlog: Vec<squeue::Entry>,
    has_new_sends: bool,
}

/// Makes each of io_uring's three system calls once, on a ring of the kind that the cores use.
pub fn probe_ring() -> io::Result<()> {
    let ring = set_up()?;
    ring.submitter().register_probe(&mut io_uring::Probe::new())?;
    ring.submit().map(drop)
}

fn set_up() -> io::Result<IoUring> {
    let mut builder = IoUring::builder();
    builder
        .setup_single_issuer()
        .setup_defer_taskrun()
        .setup_submit_all()
        .setup_cqsize(COMPLETION_SLOTS);
    builder.build(SUBMISSION_SLOTS)
}

impl Ring {
    /// Only the calling thread can use the ring.
    pub fn new() -> io::Result<Self> {
        let ring = set_up()?;
        let buffers = ManuallyDrop::new(ReceiveBuffers::register(&ring)?);
        Ok(Self {
            ring,
            buffers,
            payloads: ManuallyDrop::default(),
            backlog: Vec::new(),
            has_new_sends: false,
        })
    }

    pub fn fd(&self) -> RawFd {
        self.ring.as_raw_fd()
    }

    pub fn buffers(&mut self) -> &mut ReceiveBuffers {
        &mut self.buffers
    }

    /// Gives the receive buffers' memory back to the system, unless one may hold unread bytes.
    pub fn release_buffers(&mut self) -> bool {
        let idle = self.ring.completion().is_empty() && !self.ring.submission().cq_overflow();
        if idle {
            self.buffers.release();
        }
        idle
    }

    /// Accepts connections until cancelled.
    pub fn accept(&mut self, listener: usize, fd: RawFd) {
        self.push(
            opcode::AcceptMulti::new(Fd(fd)).flags(libc::SOCK_CLOEXEC).build(),
            Token::Accept(listener),
        );
    }

    pub fn cancel_accept(&mut self, listener: usize) {
        self.cancel(Token::Accept(listener));
    }

    /// Receives until cancelled.
    pub fn receive(&mut self, conn: ConnId, fd: RawFd) {
        self.push(opcode::RecvMulti::new(Fd(fd), GROUP).build(), Token::Receive(conn));
    }

    pub fn receive_once(&mut self, conn: ConnId, fd: RawFd, most_bytes: usize) {
        let len = most_bytes.min(buffers::BUFFER_BYTES) as u32;
        let entry = opcode::Recv::new(Fd(fd), std::ptr::null_mut(), len).buf_group(GROUP).build();
        self.push(entry.flags(squeue::Flags::BUFFER_SELECT), Token::Receive(conn));
    }

    pub fn cancel_receive(&mut self, conn: ConnId) {
        self.cancel(Token::Receive(conn));
    }

    /// Sends some of `payload`, and gives it back in [`Event::Sent`]. One at a time for each `conn`.
    #[inline]
    pub fn send(&mut self, conn: ConnId, fd: RawFd, payload: Payload) {
        if self.payloads.len() <= conn.index() {
            self.payloads.resize_with(conn.index() + 1, || None);
        }
        let slot = &mut self.payloads[conn.index()];
        assert!(slot.is_none(), "the kernel is still reading this connection's last payload");
        let bytes = slot.insert(payload).pending();
        let len = bytes.len().min(i32::MAX as usize) as u32;
        let entry =
            opcode::Send::new(Fd(fd), bytes.as_ptr(), len).flags(libc::MSG_NOSIGNAL).build();
        self.push(entry, Token::Send(conn));
        self.has_new_sends = true;
    }

    /// Reports once when `fd` is readable or hung up.
    pub fn watch(&mut self, fd: RawFd) {
        self.push(opcode::PollAdd::new(Fd(fd), libc::POLLIN as u32).build(), Token::Watch);
    }

    /// Ends the wait of the peer whose ring is `ring_fd`.
    pub fn wake(&mut self, peer: ShardId, ring_fd: RawFd) {
        let entry = opcode::MsgRingData::new(Fd(ring_fd), 0, Token::Nothing.into(), None).build();
        self.push(entry.flags(squeue::Flags::SKIP_SUCCESS), Token::Wake(peer));
    }

    /// Whether the next [`Self::enter`] is likely to have completions at once.
    pub fn expects_completions(&self) -> bool {
        self.has_new_sends || !self.backlog.is_empty()
    }

    /// Submits what is queued and lets the kernel finish what it can. Unless `wait` is zero, sleeps
    /// until there is a completion, for at most that long. Returns how many there are.
    pub fn enter(&mut self, wait: Option<Duration>) -> io::Result<usize> {
        self.buffers.publish();
        self.has_new_sends = false;
        for entry in std::mem::take(&mut self.backlog) {
            self.queue(entry);
        }
        let result = match wait {
            Some(Duration::ZERO) => {
                let queued = self.ring.submission().len() as u32;
                // SAFETY: no argument is passed, and every queued entry was valid for `queue`.
                unsafe {
                    self.ring.submitter().enter::<libc::sigset_t>(
                        queued,
                        0,
                        EnterFlags::GETEVENTS.bits(),
                        None,
                    )
                }
            }
            _ => {
                let timeout = wait.map(Timespec::from);
                let args = timeout
                    .as_ref()
                    .map_or(SubmitArgs::new(), |timeout| SubmitArgs::new().timespec(timeout));
                // Waiting for clients is idleness, which the kernel would report as iowait.
                let mut flags = EnterFlags::empty();
                flags.set(EnterFlags::NO_IOWAIT, self.ring.params().is_feature_no_iowait());
                self.ring.submitter().submit_with_args_and_flags(1, &args, flags)
            }
        };
        match result {
            // A time-out, a signal, or a kernel that wants completions reaped before it takes more.
            Err(error)
                if !matches!(
                    error.raw_os_error(),
                    Some(libc::ETIME | libc::EINTR | libc::EBUSY | libc::EAGAIN)
                ) =>
            {
                Err(error)
            }
            _ => Ok(self.ring.completion().len()),
        }
    }

    #[inline]
    pub fn next_event(&mut self) -> Option<Event> {
        let entry = self.ring.completion().next()?;
        let (code, last) = (entry.result(), !cqueue::more(entry.flags()));
        let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
        Some(match Token::from(entry.user_data()) {
            Token::Receive(conn) => {
                let filled = cqueue::buffer_select(entry.flags())
                    .and_then(|id| self.buffers.claim(id, code));
                let result = match (filled, -code) {
                    (Some(filled), _) => Received::Data(filled),
                    (None, libc::ENOBUFS) => Received::NoBuffer,
                    (None, libc::ECANCELED | libc::EINTR | libc::EAGAIN) => Received::Cancelled,
                    (None, _) => Received::End,
                };
                Event::Received { conn, result, last }
            }
            Token::Send(conn) => {
                Event::Sent { conn, payload: self.payloads[conn.index()].take()?, result }
            }
            Token::Accept(listener) => {
                // SAFETY: the result of an accept is a new descriptor that nothing else owns.
                let result = result.map(|_| unsafe { OwnedFd::from_raw_fd(code) });
                Event::Accepted { listener, result, last }
            }
            Token::Watch => Event::Watched,
            Token::Wake(peer) => Event::WakeFailed(peer),
            Token::Nothing => Event::Nothing,
        })
    }

    /// Entries run in the order they were queued, so this cannot hit a later operation that
    /// happens to have the same token.
    fn cancel(&mut self, token: Token) {
        self.push(
            opcode::AsyncCancel::new(token.into()).build().flags(squeue::Flags::SKIP_SUCCESS),
            Token::Nothing,
        );
    }

    #[inline]
    fn push(&mut self, entry: squeue::Entry, token: Token) {
        self.queue(entry.user_data(token.into()));
    }

    #[inline]
    fn queue(&mut self, entry: squeue::Entry) {
        if self.backlog.is_empty() && self.ring.submission().is_full() {
            self.buffers.publish();
            // A failure leaves the queue full, and shows again at the next `enter`.
            let _ = self.ring.submit();
        }
        // SAFETY: the only memory that an entry points to is a payload, which `payloads` keeps
        // unchanged until the entry's completion, or a receive buffer, which is never freed.
        if !self.backlog.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.backlog.push(entry);
        }
    }
}
