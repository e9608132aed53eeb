//! One core's epoll, for hosts that refuse io_uring. It uses nothing newer than Linux 4.5.
//!
//! A socket is registered once, edge-triggered, and a short read is taken to have emptied it. A
//! lone request therefore costs three system calls: the wait, one read and one send. Sends are made
//! when they are started, and reads when their event is taken, all into the same buffer.

mod calls;
mod disk;
mod socket_state;

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{AsRawFd, RawFd};
use std::sync::Arc;
use std::time::Duration;

use nix::sys::eventfd::{EfdFlags, EventFd};
use socket2::Socket;

use super::kernel::Common;
use super::{AttachFiles, Buffers, Event, Io, Payload, Received};
use crate::op::{Clock, ShardId, Time};
use crate::shard::ConnId;
use crate::store::flash::DiskRequest;
use calls::{EventSource, Poller};
use disk::Helpers;
use socket_state::{Receive, SocketState};

const BUFFER_BYTES: usize = 64 << 10;

/// A turn reads no more than this, so that the shard can pause its clients before it holds more.
const TURN_BYTES: usize = 512 << 10;

/// The most connections that a turn accepts from one listener.
const TURN_ACCEPTS: usize = 64;

/// What has yet to be reported.
enum Due {
    Read(ConnId),
    HangUp(ConnId),
    Event(Event<Epoll>),
}

pub struct Epoll {
    common: Arc<Common>,
    poller: Poller,
    /// Never read: each write is an edge of its own.
    waker: EventFd,
    helpers: Option<Helpers>,
    /// The listeners on which this core is accepting.
    listeners: Vec<Option<RawFd>>,
    states: Vec<SocketState>,
    due: VecDeque<Due>,
    buffer: ReadBuffer,
    turn_bytes: usize,
    polled_last_turn: bool,
}

/// Holds the bytes of the latest event, which must be consumed before the next is taken.
pub struct ReadBuffer(Box<[u8]>);

impl Buffers for ReadBuffer {
    type Filled = usize;

    #[inline]
    fn consume(&mut self, len: usize, read: impl FnOnce(&[u8])) {
        read(&self.0[..len]);
    }

    fn count(&self) -> usize {
        1
    }
}

impl Io for Epoll {
    type Socket = Socket;
    type Buffers = ReadBuffer;

    #[inline]
    fn now(&self) -> Time {
        self.common.now()
    }

    #[inline]
    fn clock(&self) -> Clock {
        self.common.clock()
    }

    fn accept(&mut self, listener: usize, socket: &Socket) {
        self.listeners.resize(self.listeners.len().max(listener + 1), None);
        let fd = socket.as_raw_fd();
        self.listeners[listener] = Some(fd);
        // A new connection wakes one sleeping core, and not all of them.
        let mask = libc::EPOLLIN | libc::EPOLLEXCLUSIVE;
        let added = socket
            .set_nonblocking(true)
            .and_then(|()| self.poller.add(fd, mask, EventSource::Listener(listener)));
        if let Err(error) = added {
            self.end_accept(listener, error);
        }
    }

    fn cancel_accept(&mut self, listener: usize) {
        self.end_accept(listener, io::Error::from_raw_os_error(libc::ECANCELED));
    }

    fn receive(&mut self, conn: ConnId, socket: &Socket) {
        self.state_of(conn, socket).start_receive(Receive::Continuously);
        self.queue_read(conn);
    }

    fn receive_once(&mut self, conn: ConnId, socket: &Socket, most_bytes: usize) {
        self.state_of(conn, socket).start_receive(Receive::Once { most_bytes });
        self.queue_read(conn);
    }

    fn await_input(&mut self, conn: ConnId, socket: &Socket) {
        self.state_of(conn, socket);
        self.states[conn.index()].await_input(conn, &self.poller);
        self.queue_read(conn);
    }

    fn cancel_receive(&mut self, conn: ConnId) {
        if self.states[conn.index()].cancel_receive() {
            self.report(Event::Received { conn, result: Received::Nothing, last: true });
        }
    }

    #[inline]
    fn send(&mut self, conn: ConnId, socket: &Socket, payload: Payload) {
        self.state_of(conn, socket);
        self.try_send(conn, payload);
    }

    fn take_blocked_send(&mut self, conn: ConnId) -> Option<Payload> {
        self.states[conn.index()].take_blocked_send()
    }

    fn watch_hang_up(&mut self, conn: ConnId, socket: &Socket) {
        self.state_of(conn, socket).set_watched(true);
        self.queue_hang_up(conn);
    }

    fn unwatch_hang_up(&mut self, conn: ConnId) {
        self.states[conn.index()].set_watched(false);
    }

    /// Closing the descriptor takes it out of the epoll set.
    fn close(&mut self, conn: ConnId, _socket: Socket) {
        if let Some(state) = self.states.get_mut(conn.index()) {
            state.clear();
        }
    }

    fn forget(&mut self, conn: ConnId, socket: &Socket) {
        self.poller.remove(socket.as_raw_fd());
        self.states.get_mut(conn.index()).into_iter().for_each(SocketState::clear);
    }

    fn transfer(&mut self, request: DiskRequest) {
        self.helpers.as_mut().expect("the files were attached").submit(request);
    }

    fn wake(&mut self, peer: ShardId) {
        if let Some(eventfd) = self.common.waker(peer) {
            calls::signal(eventfd);
        }
    }

    fn expects_events(&self) -> bool {
        !self.due.is_empty()
    }

    /// A turn that already has events, as after a send, may skip `epoll_wait`. But no two turns in
    /// a row may, so that busy clients cannot starve the others.
    fn enter(&mut self, wait: Option<Duration>) -> io::Result<usize> {
        self.turn_bytes = 0;
        self.polled_last_turn = self.due.is_empty() || !self.polled_last_turn;
        if self.polled_last_turn {
            let wait = if self.due.is_empty() { wait } else { Some(Duration::ZERO) };
            for index in 0..self.poller.wait(wait)? {
                match self.poller.event(index) {
                    (EventSource::Connection(conn), mask) => self.note_readiness(conn, mask),
                    (EventSource::Listener(listener), _) => self.accept_waiting(listener),
                    (EventSource::Bell, _) if self.common.bell.is_stop() => {
                        self.report(Event::Stop)
                    }
                    (EventSource::Bell, _) => {}
                    (EventSource::Waker, _) => self.woken(),
                }
            }
        }
        Ok(self.due.len())
    }

    #[inline]
    fn next_event(&mut self) -> Option<Event<Self>> {
        if self.turn_bytes >= TURN_BYTES {
            return None;
        }
        Some(match self.due.pop_front()? {
            Due::Read(conn) => self.read(conn),
            Due::HangUp(conn) => {
                let how = self.states[conn.index()].hang_up_to_report();
                how.map_or(Event::Nothing, |how| Event::HungUp { conn, how })
            }
            Due::Event(event) => event,
        })
    }

    fn buffers(&mut self) -> &mut ReadBuffer {
        &mut self.buffer
    }
}

impl AttachFiles for Epoll {
    fn attach_files(&mut self, files: Arc<[File]>) -> io::Result<()> {
        self.helpers = Some(Helpers::start(&files, self.waker.as_raw_fd())?);
        Ok(())
    }
}

impl Epoll {
    pub fn new(core: ShardId, common: Arc<Common>) -> io::Result<Self> {
        let poller = Poller::new()?;
        let waker = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        poller.add(waker.as_raw_fd(), libc::EPOLLIN | libc::EPOLLET, EventSource::Waker)?;
        poller.add(common.bell.fd.as_raw_fd(), libc::EPOLLIN | libc::EPOLLET, EventSource::Bell)?;
        common.set_waker(core, waker.as_raw_fd());
        Ok(Self {
            common,
            poller,
            waker,
            helpers: None,
            listeners: Vec::new(),
            states: Vec::new(),
            due: VecDeque::new(),
            buffer: ReadBuffer(vec![0; BUFFER_BYTES].into()),
            turn_bytes: 0,
            polled_last_turn: false,
        })
    }

    #[inline]
    fn report(&mut self, event: Event<Self>) {
        self.due.push_back(Due::Event(event));
    }

    /// Handles a wake-up from a peer, or from a disk helper that has a result.
    fn woken(&mut self) {
        self.report(Event::Nothing);
        while let Some((request, result)) = self.helpers.as_mut().and_then(Helpers::poll) {
            self.report(Event::Transferred { request, result });
        }
    }

    /// Registers the socket if this is its first operation.
    #[inline(always)]
    fn state_of(&mut self, conn: ConnId, socket: &Socket) -> &mut SocketState {
        if self.states.len() <= conn.index() {
            self.states.resize_with(conn.index() + 1, SocketState::default);
        }
        let state = &mut self.states[conn.index()];
        state.register(conn, socket, &self.poller);
        state
    }

    #[inline]
    fn note_readiness(&mut self, conn: ConnId, mask: i32) {
        if let Some(payload) = self.states[conn.index()].note_readiness(mask) {
            self.try_send(conn, payload);
        }
        self.queue_read(conn);
        self.queue_hang_up(conn);
    }

    #[inline]
    fn queue_read(&mut self, conn: ConnId) {
        if self.states[conn.index()].claim_read() {
            self.due.push_back(Due::Read(conn));
        }
    }

    fn queue_hang_up(&mut self, conn: ConnId) {
        if self.states[conn.index()].hang_up_to_report().is_some() {
            self.due.push_back(Due::HangUp(conn));
        }
    }

    /// A socket with more to read goes to the back of the line.
    #[inline]
    fn read(&mut self, conn: ConnId) -> Event<Self> {
        let outcome = self.states[conn.index()].read(&mut self.buffer.0);
        self.queue_read(conn);
        let Some((result, last)) = outcome else { return Event::Nothing };
        if let Received::Data(len) = result {
            self.turn_bytes += len;
        }
        Event::Received { conn, result, last }
    }

    #[inline(always)]
    fn try_send(&mut self, conn: ConnId, payload: Payload) {
        if let Some((payload, result)) = self.states[conn.index()].send(conn, payload, &self.poller)
        {
            self.report(Event::Sent { conn, payload, result });
        }
    }

    fn accept_waiting(&mut self, listener: usize) {
        let Some(fd) = self.listeners[listener] else { return };
        for _ in 0..TURN_ACCEPTS {
            match calls::accept(fd) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                Err(error) if error.kind() == ErrorKind::ConnectionAborted => {}
                Err(error) => return self.end_accept(listener, error),
                result => self.report(Event::Accepted { listener, result, last: false }),
            }
        }
    }

    fn end_accept(&mut self, listener: usize, error: io::Error) {
        if let Some(fd) = self.listeners.get_mut(listener).and_then(Option::take) {
            self.poller.remove(fd);
            self.report(Event::Accepted { listener, result: Err(error), last: true });
        }
    }
}
