//! One core's io_uring, behind a safe interface. It uses nothing newer than Linux 6.1.
//!
//! The ring owns all memory that the kernel may touch, for as long as it may. Descriptors are the
//! caller's: it keeps each open until the last completion of every operation on it.
#![allow(unsafe_code)]

mod buffers;
mod disk;
mod memlock;
mod polls;
mod refusal;
#[cfg(test)]
mod tests;
mod token;

use std::fs::File;
use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::{AsRawFd, FromRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use io_uring::types::{Fd, SubmitArgs, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use socket2::Socket;

pub use memlock::unregister_buffers_made_by;
pub use refusal::Refusal;

use super::kernel::{self, Common, SEND_FLAGS};
use super::{AttachFiles, Event, HangUp, Io, Payload, Received};
use crate::op::{Clock, ShardId, Time};
use crate::shard::ConnId;
use crate::store::flash::DiskRequest;
use buffers::{GROUP, ReceiveBuffers};
use disk::Transfers;
use polls::{PollId, Polls};
use token::RingToken;

const SUBMISSION_SLOTS: u32 = 256;

/// The kernel keeps completions past these in a list of its own, and ends multishot operations.
const COMPLETION_SLOTS: u32 = 2048;

pub struct Ring {
    ring: IoUring,
    common: Arc<Common>,
    /// The kernel lets go of a closed ring only some time later, so these three are never freed.
    buffers: ManuallyDrop<ReceiveBuffers>,
    /// What each connection is sending, and where.
    payloads: ManuallyDrop<Vec<Option<(RawFd, Payload)>>>,
    transfers: ManuallyDrop<Transfers>,
    /// The sends that found their socket full.
    blocked: Polls,
    watched: Polls,
    /// Entries for which the kernel had no space, which go first when it has.
    backlog: Vec<squeue::Entry>,
    has_new_sends: bool,
    has_wake_ups: bool,
}

impl Io for Ring {
    type Socket = Socket;
    type Buffers = ReceiveBuffers;

    #[inline]
    fn now(&self) -> Time {
        self.common.now()
    }

    #[inline]
    fn clock(&self) -> Clock {
        self.common.clock()
    }

    fn accept(&mut self, listener: usize, socket: &Socket) {
        let accept = opcode::AcceptMulti::new(Fd(socket.as_raw_fd())).flags(libc::SOCK_CLOEXEC);
        self.push(accept.build(), RingToken::Accept(listener));
    }

    fn cancel_accept(&mut self, listener: usize) {
        self.cancel(RingToken::Accept(listener));
    }

    fn receive(&mut self, conn: ConnId, socket: &Socket) {
        let receive = opcode::RecvMulti::new(Fd(socket.as_raw_fd()), GROUP);
        self.push(receive.build(), RingToken::Receive(conn));
    }

    fn receive_once(&mut self, conn: ConnId, socket: &Socket, most_bytes: usize) {
        let len = most_bytes.min(buffers::BUFFER_BYTES) as u32;
        let receive = opcode::Recv::new(Fd(socket.as_raw_fd()), std::ptr::null_mut(), len);
        let entry = receive.buf_group(GROUP).build().flags(squeue::Flags::BUFFER_SELECT);
        self.push(entry, RingToken::Receive(conn));
    }

    fn await_input(&mut self, conn: ConnId, socket: &Socket) {
        let poll = opcode::PollAdd::new(Fd(socket.as_raw_fd()), libc::POLLIN as u32);
        self.push(poll.build(), RingToken::Receive(conn));
    }

    fn cancel_receive(&mut self, conn: ConnId) {
        self.cancel(RingToken::Receive(conn));
    }

    #[inline]
    fn send(&mut self, conn: ConnId, socket: &Socket, payload: Payload) {
        if self.payloads.len() <= conn.index() {
            self.payloads.resize_with(conn.index() + 1, || None);
        }
        let slot = &mut self.payloads[conn.index()];
        assert!(slot.is_none(), "the kernel is still reading this connection's last payload");
        *slot = Some((socket.as_raw_fd(), payload));
        self.try_send(conn);
    }

    fn take_blocked_send(&mut self, conn: ConnId) -> Option<Payload> {
        let poll = self.blocked.stop(conn)?;
        self.cancel(RingToken::Writable(poll));
        self.payloads[conn.index()].take().map(|(_, payload)| payload)
    }

    fn watch_hang_up(&mut self, conn: ConnId, socket: &Socket) {
        self.poll_hang_up(conn, socket.as_raw_fd());
    }

    fn unwatch_hang_up(&mut self, conn: ConnId) {
        if let Some(poll) = self.watched.stop(conn) {
            self.cancel(RingToken::HangUp(poll));
        }
    }

    fn transfer(&mut self, request: DiskRequest) {
        let (entry, slot) = self.transfers.start(request);
        self.push(entry, RingToken::Transfer(slot));
    }

    fn wake(&mut self, peer: ShardId) {
        let Some(ring) = self.common.waker(peer) else { return };
        let entry = opcode::MsgRingData::new(Fd(ring), 0, RingToken::Nothing.into(), None).build();
        self.push(entry.flags(squeue::Flags::SKIP_SUCCESS), RingToken::Wake(peer));
        self.has_wake_ups = true;
    }

    #[inline]
    fn flush_wake_ups(&mut self) {
        if self.has_wake_ups {
            self.submit();
        }
    }

    fn expects_events(&self) -> bool {
        self.has_new_sends || !self.backlog.is_empty()
    }

    fn enter(&mut self, wait: Option<Duration>) -> io::Result<usize> {
        self.buffers.publish();
        (self.has_new_sends, self.has_wake_ups) = (false, false);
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
    fn next_event(&mut self) -> Option<Event<Self>> {
        let entry = self.ring.completion().next()?;
        let (code, last) = (entry.result(), !cqueue::more(entry.flags()));
        let result = usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code));
        Some(match RingToken::from(entry.user_data()) {
            RingToken::Receive(conn) => {
                let filled = cqueue::buffer_select(entry.flags())
                    .and_then(|id| self.buffers.claim(id, code));
                let result = match (filled, -code) {
                    (Some(filled), _) => Received::Data(filled),
                    (None, libc::ENOBUFS) => Received::NoBuffer,
                    (None, libc::ECANCELED | libc::EINTR | libc::EAGAIN) => Received::Nothing,
                    // Only a poll has a positive result and no buffer.
                    (None, ..0) => Received::Nothing,
                    (None, _) => Received::End,
                };
                Event::Received { conn, result, last }
            }
            RingToken::Send(conn) if code == -libc::EAGAIN => {
                self.poll_writable(conn);
                Event::Nothing
            }
            RingToken::Send(conn) => {
                Event::Sent { conn, payload: self.payloads[conn.index()].take()?.1, result }
            }
            RingToken::Writable(poll) => {
                self.resume_send(poll, code, last);
                Event::Nothing
            }
            RingToken::HangUp(poll) => self.hung_up(poll, code, last),
            RingToken::Accept(listener) => {
                // SAFETY: the result of an accept is a new descriptor that nothing else owns.
                let result = result.map(|_| unsafe { Socket::from_raw_fd(code) });
                Event::Accepted { listener, result, last }
            }
            RingToken::Transfer(slot) => {
                Event::Transferred { request: self.transfers.finish(slot)?, result }
            }
            RingToken::Bell if self.common.bell.is_stop() => Event::Stop,
            RingToken::Bell => {
                if last {
                    self.watch_bell();
                }
                Event::Nothing
            }
            // Only a failure is reported, and nobody else will wake that peer.
            RingToken::Wake(peer) => {
                self.wake(peer);
                Event::Nothing
            }
            RingToken::Nothing => Event::Nothing,
        })
    }

    fn buffers(&mut self) -> &mut ReceiveBuffers {
        &mut self.buffers
    }

    fn release_buffers(&mut self) -> bool {
        let idle = self.ring.completion().is_empty() && !self.ring.submission().cq_overflow();
        if idle {
            self.buffers.release();
        }
        idle
    }
}

impl AttachFiles for Ring {
    fn attach_files(&mut self, files: Arc<[File]>) -> io::Result<()> {
        self.transfers.attach(files);
        Ok(())
    }
}

impl Ring {
    /// Only the calling thread can use the ring. This makes each of io_uring's three system calls,
    /// so it fails wherever one of them is refused.
    pub fn new(core: ShardId, common: Arc<Common>) -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_single_issuer()
            .setup_defer_taskrun()
            .setup_submit_all()
            .setup_cqsize(COMPLETION_SLOTS)
            .build(SUBMISSION_SLOTS)?;
        let buffers = ManuallyDrop::new(ReceiveBuffers::register(&ring)?);
        common.set_waker(core, ring.as_raw_fd());
        let mut ring = Self {
            ring,
            common,
            buffers,
            payloads: ManuallyDrop::default(),
            transfers: ManuallyDrop::default(),
            blocked: Polls::default(),
            watched: Polls::default(),
            backlog: Vec::new(),
            has_new_sends: false,
            has_wake_ups: false,
        };
        ring.watch_bell();
        ring.enter(Some(Duration::ZERO))?;
        Ok(ring)
    }

    fn watch_bell(&mut self) {
        let poll = opcode::PollAdd::new(Fd(self.common.bell.fd.as_raw_fd()), libc::POLLIN as u32);
        self.push(poll.multi(true).build(), RingToken::Bell);
    }

    /// The send fails if the socket is full. Left to wait in the kernel, it would take a thread
    /// there for each client that has closed its own side.
    #[inline]
    fn try_send(&mut self, conn: ConnId) {
        let Some((fd, payload)) = &self.payloads[conn.index()] else { return };
        let bytes = payload.pending();
        let len = bytes.len().min(i32::MAX as usize) as u32;
        let send = opcode::Send::new(Fd(*fd), bytes.as_ptr(), len).flags(SEND_FLAGS);
        self.push(send.build(), RingToken::Send(conn));
        self.has_new_sends = true;
    }

    fn poll_writable(&mut self, conn: ConnId) {
        let Some((fd, _)) = self.payloads[conn.index()] else { return };
        let poll = self.blocked.start(conn, fd);
        self.push(polls::entry(fd, libc::EPOLLOUT), RingToken::Writable(poll));
    }

    fn resume_send(&mut self, poll: PollId, mask: i32, last: bool) {
        let is_ready = last || mask & (libc::EPOLLOUT | libc::EPOLLHUP | libc::EPOLLERR) != 0;
        if is_ready && self.blocked.descriptor(poll).is_some() {
            self.blocked.stop(poll.conn);
            self.cancel(RingToken::Writable(poll));
            self.try_send(poll.conn);
        }
    }

    fn poll_hang_up(&mut self, conn: ConnId, fd: RawFd) {
        let poll = self.watched.start(conn, fd);
        self.push(polls::entry(fd, libc::EPOLLRDHUP), RingToken::HangUp(poll));
    }

    fn hung_up(&mut self, poll: PollId, mask: i32, last: bool) -> Event<Self> {
        let Some(fd) = self.watched.descriptor(poll).filter(|_| mask >= 0) else {
            return Event::Nothing;
        };
        let how = kernel::hang_up(mask);
        if last && how != Some(HangUp::Gone) {
            self.poll_hang_up(poll.conn, fd);
        }
        how.map_or(Event::Nothing, |how| Event::HungUp { conn: poll.conn, how })
    }

    /// Hands the queued entries to the kernel, and takes no completion. A failure leaves them
    /// queued, and shows again at the next `enter`.
    fn submit(&mut self) {
        self.has_wake_ups = false;
        self.buffers.publish();
        let _ = self.ring.submit();
    }

    /// Entries run in the order they were queued, so this cannot hit a later operation that
    /// happens to have the same token.
    fn cancel(&mut self, token: RingToken) {
        self.push(
            opcode::AsyncCancel::new(token.into()).build().flags(squeue::Flags::SKIP_SUCCESS),
            RingToken::Nothing,
        );
    }

    #[inline]
    fn push(&mut self, entry: squeue::Entry, token: RingToken) {
        self.queue(entry.user_data(token.into()));
    }

    #[inline]
    fn queue(&mut self, entry: squeue::Entry) {
        if self.backlog.is_empty() && self.ring.submission().is_full() {
            self.submit();
        }
        // SAFETY: the only memory that an entry points to is a payload or a disk buffer, which
        // `payloads` and `transfers` keep untouched until the entry's completion, or a receive
        // buffer, which is never freed.
        if !self.backlog.is_empty() || unsafe { self.ring.submission().push(&entry) }.is_err() {
            self.backlog.push(entry);
        }
    }
}
