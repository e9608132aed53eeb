//! The server's I/O interface over the simulated kernel.
//!
//! It does the least that the interface promises: nothing completes outside [`Io::enter`], and a
//! wake-up leaves as late as it may.

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::time::Duration;

use utsuwa::op::{Clock, ShardId, Time};
use utsuwa::runtime::io::{Event, HangUp, Io, Payload, Socket};
use utsuwa::shard::{ConnId, SocketId};
use utsuwa::store::flash::DiskRequest;

use super::disk::Disk;
use super::kernel::{Connection, Kernel, Link, State};
use super::operations::{Completion, Operations, Pool, Receive};
use super::thread;

pub struct SimulatedIo {
    kernel: Kernel,
    core: usize,
    /// By connection id.
    links: Vec<Link>,
    events: VecDeque<Event<Self>>,
    pool: Pool,
    disk: Disk,
    wake_ups: Vec<ShardId>,
    accepting: bool,
    has_new_sends: bool,
}

impl SimulatedIo {
    pub fn new(kernel: Kernel, core: usize) -> Self {
        let pool = Pool::new(kernel.state().chance.receive_buffers());
        Self {
            kernel,
            core,
            links: Vec::new(),
            events: VecDeque::new(),
            pool,
            disk: Disk::default(),
            wake_ups: Vec::new(),
            accepting: false,
            has_new_sends: false,
        }
    }

    fn start(&mut self, id: ConnId, socket: &Descriptor, act: impl FnOnce(&mut Operations)) {
        let link = self.kernel.state().resolve(socket.id());
        self.links.resize(self.links.len().max(id.index() + 1), link);
        self.links[id.index()] = link;
        self.kernel.state().change(link, |connection| {
            (connection.core, connection.id) = (self.core, id);
            act(&mut connection.operations);
        });
    }

    fn amend(&mut self, id: ConnId, act: impl FnOnce(&mut Operations)) {
        let link = self.links[id.index()];
        self.kernel.state().change(link, |connection| act(&mut connection.operations));
    }

    fn collect(&mut self, link: Link, state: &mut State) {
        let Connection { socket, operations, accepted, id, noticed, .. } =
            &mut state.connections[link.0];
        *noticed = false;
        if socket.is_released() || !(*accepted || self.accepting) {
            return;
        }
        if state.chance.delays_event() {
            return state.notice(link);
        }
        if !*accepted {
            let result = Ok(Descriptor(Some((self.kernel.clone(), state.accept(link)))));
            return self.events.push_back(Event::Accepted { listener: 0, result, last: false });
        }
        let conn = *id;
        operations.complete(socket, &mut self.pool, &mut *state.chance, |completion| {
            self.events.push_back(match completion {
                Completion::Received { result, last } => Event::Received { conn, result, last },
                Completion::Sent { payload, result } => Event::Sent { conn, payload, result },
                Completion::HungUp(how) => Event::HungUp { conn, how },
            });
        });
        state.notice(link);
    }
}

impl Io for SimulatedIo {
    type Socket = Descriptor;
    type Buffers = Pool;

    fn now(&self) -> Time {
        self.clock().now
    }

    /// The reading may be old by the time that it is used.
    fn clock(&self) -> Clock {
        let clock = self.kernel.state().clock;
        self.kernel.preempt();
        clock
    }

    fn set_short_slices(&mut self, _: bool) {}

    fn yield_now(&mut self) {
        self.kernel.preempt();
    }

    fn accept(&mut self, _listener: usize, _socket: &Descriptor) {
        self.accepting = true;
        let state = &mut *self.kernel.state();
        (0..state.connections.len()).for_each(|link| state.notice(Link(link)));
    }

    fn cancel_accept(&mut self, _listener: usize) {
        if std::mem::take(&mut self.accepting) {
            let result = Err(io::ErrorKind::Interrupted.into());
            self.events.push_back(Event::Accepted { listener: 0, result, last: true });
        }
    }

    fn receive(&mut self, conn: ConnId, socket: &Descriptor) {
        self.start(conn, socket, |operations| operations.receive(Receive::Continuously));
    }

    fn receive_once(&mut self, conn: ConnId, socket: &Descriptor, most_bytes: usize) {
        self.start(conn, socket, |operations| operations.receive(Receive::Once { most_bytes }));
    }

    fn await_input(&mut self, conn: ConnId, socket: &Descriptor) {
        self.start(conn, socket, |operations| operations.receive(Receive::Await));
    }

    fn cancel_receive(&mut self, conn: ConnId) {
        self.amend(conn, Operations::cancel_receive);
    }

    fn send(&mut self, conn: ConnId, socket: &Descriptor, payload: Payload) {
        self.has_new_sends = true;
        self.start(conn, socket, |operations| operations.send(payload));
    }

    fn take_blocked_send(&mut self, conn: ConnId) -> Option<Payload> {
        let link = self.links[conn.index()];
        self.kernel.state().change(link, |it| it.operations.take_blocked_send(&it.socket))
    }

    fn watch_hang_up(&mut self, conn: ConnId, socket: &Descriptor) {
        self.start(conn, socket, |operations| operations.watch(true));
    }

    fn unwatch_hang_up(&mut self, conn: ConnId) {
        self.amend(conn, |operations| operations.watch(false));
        self.events.iter_mut().for_each(|event| match event {
            Event::HungUp { conn: watched, .. } if *watched == conn => *event = Event::Nothing,
            _ => {}
        });
    }

    fn close(&mut self, _conn: ConnId, socket: Descriptor) {
        let is_busy = socket.with(|connection| connection.operations.are_under_way());
        assert!(!is_busy, "a socket is closed with an operation under way");
    }

    fn forget(&mut self, _conn: ConnId, socket: &Descriptor) {
        let is_busy = socket.with(|connection| connection.operations.are_under_way());
        assert!(!is_busy, "a socket leaves with an operation under way");
        assert_eq!(socket.with(|connection| connection.socket.low_water_bytes), 1);
    }

    fn transfer(&mut self, request: DiskRequest) {
        let state = &mut *self.kernel.state();
        let fate = state.chance.disk_fate();
        state.had_disk_trouble |= fate.is_trouble();
        self.disk.start(request, fate, state.clock.now);
    }

    fn wake(&mut self, peer: ShardId) {
        self.wake_ups.push(peer);
        self.kernel.preempt();
    }

    fn flush_wake_ups(&mut self) {
        for peer in self.wake_ups.drain(..) {
            self.kernel.state().cores[peer.index()].woken = true;
        }
        self.kernel.preempt();
    }

    fn expects_events(&self) -> bool {
        self.has_new_sends
    }

    fn enter(&mut self, wait: Option<Duration>) -> io::Result<usize> {
        self.flush_wake_ups();
        self.has_new_sends = false;
        let kernel = self.kernel.clone();
        let alarm = wait.map(|wait| kernel.state().clock.now + wait);
        let alarm = alarm.into_iter().chain(self.disk.next_end()).min();
        kernel.state().cores[self.core].fall_asleep(alarm);
        kernel.state().cores[self.core].awaits_disk = self.disk.next_end().is_some();
        thread::suspend();

        let state = &mut *kernel.state();
        state.cores[self.core].wake_up();
        for _ in 0..state.cores[self.core].eventful.len() {
            let Some(link) = state.cores[self.core].eventful.pop_front() else { break };
            self.collect(link, state);
        }
        while let Some((request, result)) = self.disk.poll(state.clock.now) {
            self.events.push_back(Event::Transferred { request, result });
        }
        Ok(self.events.len())
    }

    fn next_event(&mut self) -> Option<Event<Self>> {
        self.events.pop_front()
    }

    fn buffers(&mut self) -> &mut Pool {
        &mut self.pool
    }
}

/// The server's handle on a connection, which it closes by dropping.
pub struct Descriptor(Option<(Kernel, SocketId)>);

impl Descriptor {
    pub const LISTENER: Self = Self(None);

    /// Takes a connection that has just been made, before a core can accept it.
    pub fn accept(kernel: &Kernel, link: Link) -> Self {
        let state = &mut *kernel.state();
        let connection = &mut state.connections[link.0];
        connection.noticed = false;
        state.cores[connection.core].eventful.retain(|&other| other != link);
        Self(Some((kernel.clone(), state.accept(link))))
    }

    fn with<T>(&self, act: impl FnOnce(&mut Connection) -> T) -> T {
        let (kernel, id) = self.0.as_ref().expect("a listener only accepts");
        kernel.with(*id, act)
    }
}

impl Socket for Descriptor {
    fn id(&self) -> SocketId {
        self.0.as_ref().map_or(SocketId(-1), |(_, id)| *id)
    }

    fn shut_down(&self, direction: Shutdown) {
        self.with(|connection| connection.socket.shut_down(direction));
    }

    fn reset_on_close(&self) {}

    fn set_low_water(&self, bytes: usize) {
        self.with(|connection| connection.socket.low_water_bytes = bytes);
    }

    fn is_connected(&self) -> bool {
        self.with(|connection| connection.socket.how_hung_up() != Some(HangUp::Gone))
    }

    fn send_last_words(&self, bytes: &[u8]) {
        self.with(|connection| connection.socket.put_output(bytes));
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        if let Some((kernel, id)) = &self.0 {
            kernel.state().release(*id);
        }
    }
}
