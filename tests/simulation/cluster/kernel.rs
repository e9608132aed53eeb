//! The state of the simulated machine: its clocks, its connections and who is asleep.
//!
//! Like Linux it gives out the lowest free descriptor, so a stale one names another client's socket.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use utsuwa::op::{Clock, Time};
use utsuwa::shard::{ConnId, SocketId};

use super::chance::{Calm, Chance};
use super::operations::Operations;
use super::socket::Socket;
use super::thread;

const START: Clock = Clock { now: Time::START, unix_micros: 1_800_000_000_000_000 };

/// Names a connection for good, unlike its descriptor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link(pub(super) usize);

pub struct Connection {
    pub socket: Socket,
    pub operations: Operations,
    /// The core that is to accept it, and then the one that has started operations on it.
    pub core: usize,
    pub accepted: bool,
    /// That core's name for it.
    pub id: ConnId,
    /// Whether it stands in that core's queue.
    pub noticed: bool,
}

#[derive(Default)]
pub struct Core {
    /// The connections with an event, each once.
    pub eventful: VecDeque<Link>,
    asleep: bool,
    pub alarm: Option<Time>,
    /// Whether the disk had any of its requests when it fell asleep.
    pub awaits_disk: bool,
    /// A wake-up stays until the core next leaves the kernel.
    pub woken: bool,
    /// Whether it is to check its shard's accounts after this turn.
    pub audit_due: bool,
}

impl Core {
    pub fn fall_asleep(&mut self, alarm: Option<Time>) {
        (self.asleep, self.alarm) = (true, alarm);
    }

    pub fn wake_up(&mut self) {
        (self.asleep, self.alarm, self.woken) = (false, None, false);
    }
}

pub struct State {
    pub clock: Clock,
    pub chance: Box<dyn Chance>,
    pub cores: Vec<Core>,
    pub connections: Vec<Connection>,
    pub had_disk_trouble: bool,
    pub halts_between_rounds: u64,
    descriptors: Vec<Option<Link>>,
}

#[derive(Clone)]
pub struct Kernel(Rc<RefCell<State>>);

impl Kernel {
    pub fn new(cores: u16) -> Self {
        Self(Rc::new(RefCell::new(State {
            clock: START,
            chance: Box::new(Calm),
            cores: (0..cores).map(|_| Core::default()).collect(),
            connections: Vec::new(),
            had_disk_trouble: false,
            halts_between_rounds: 0,
            descriptors: Vec::new(),
        })))
    }

    pub fn state(&self) -> RefMut<'_, State> {
        self.0.borrow_mut()
    }

    /// Acts on the connection that a descriptor names now.
    pub fn with<T>(&self, descriptor: SocketId, act: impl FnOnce(&mut Connection) -> T) -> T {
        let link = self.state().resolve(descriptor);
        self.state().change(link, act)
    }

    /// A point at which the running core may lose its CPU, for any length of time.
    pub fn preempt(&self) {
        if self.state().chance.preempts() {
            thread::suspend();
        }
    }
}

impl State {
    pub fn pass(&mut self, span: Duration) {
        self.clock.now = self.clock.now + span;
        self.clock.unix_micros += span.as_micros() as u64;
    }

    pub fn is_runnable(&self, core: usize) -> bool {
        let Core { eventful, asleep, alarm, woken, .. } = &self.cores[core];
        !asleep || *woken || !eventful.is_empty() || alarm.is_some_and(|at| at <= self.clock.now)
    }

    pub fn connect(&mut self) -> Link {
        let link = Link(self.connections.len());
        self.connections.push(Connection {
            socket: Socket::new(),
            operations: Operations::default(),
            core: self.chance.acceptor(self.cores.len()),
            accepted: false,
            id: ConnId(0),
            noticed: false,
        });
        self.notice(link);
        link
    }

    pub fn accept(&mut self, link: Link) -> SocketId {
        self.connections[link.0].accepted = true;
        let free = self.descriptors.iter().position(Option::is_none).unwrap_or_else(|| {
            self.descriptors.push(None);
            self.descriptors.len() - 1
        });
        self.descriptors[free] = Some(link);
        SocketId(free as i32)
    }

    pub fn release(&mut self, descriptor: SocketId) {
        let link = self.resolve(descriptor);
        self.descriptors[descriptor.0 as usize] = None;
        self.connections[link.0].socket.released = true;
    }

    pub fn resolve(&self, descriptor: SocketId) -> Link {
        self.descriptors[descriptor.0 as usize].expect("a closed descriptor is in use")
    }

    /// Acts on a connection, and queues any event that comes of it.
    pub fn change<T>(&mut self, link: Link, act: impl FnOnce(&mut Connection) -> T) -> T {
        let result = act(&mut self.connections[link.0]);
        self.notice(link);
        result
    }

    pub fn notice(&mut self, link: Link) {
        let Connection { socket, operations, core, accepted, noticed, .. } =
            &mut self.connections[link.0];
        if !*noticed && !socket.released && (!*accepted || operations.can_complete(socket)) {
            *noticed = true;
            self.cores[*core].eventful.push_back(link);
        }
    }
}
