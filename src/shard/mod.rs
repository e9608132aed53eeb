//! One core's logic, as a state machine with no sockets and no clock.
//!
//! A connection goes round one loop. It reads a *window* of commands, whose calls travel in
//! batches to the shards that own their keys. When all have come back, it sends their replies in
//! request order, and only then reads the next window. Reply order, barriers, fairness and
//! back-pressure all follow from there being one window at a time.
//!
//! The caller drives a turn: [`Shard::begin_turn`], any number of events (`open`, `receive`,
//! `sent`, `deliver` and so on), [`Shard::seal`], [`Shard::run_own`], and then it carries out what
//! [`Shard::next_message`] and [`Shard::next_changed`] ask for.

mod admin;
mod batch;
mod buffers;
mod calls;
mod conn;
mod direct;
mod host;
mod hotkeys;
mod input;
mod output;
mod owner;
mod prefixes;
mod pressure;
mod reader;
mod router;
mod settings;
mod stats;
mod stock;
mod window;

use std::collections::VecDeque;
use std::io;

pub use buffers::Buffer;
pub use conn::{ConnId, Intake};
pub use host::{Host, Process, SocketId};
pub use settings::Settings;

use crate::op::{Clock, KeyHasher, ShardId, Time};
use crate::protocol::{Context, Parser};
use crate::store::Store;
use admin::Tour;
use batch::Batch;
use buffers::Buffers;
use conn::{Conn, Conns, Phase};
use owner::Owner;
use pressure::Pressure;
use router::Router;
use stats::Counters;
use stock::Stock;
use window::Window;

/// What one shard sends to another. Messages between two shards must keep their order.
pub struct Message(Parcel);

impl Message {
    /// Whether it only says that all its replies have reached their clients. The receiver need
    /// not be woken for that, unless it [`Shard::awaits_receipts`].
    pub fn is_receipt(&self) -> bool {
        matches!(&self.0, Parcel::Replies(batch) if batch.is_receipt)
    }
}

enum Parcel {
    /// Calls for the receiver to run.
    Calls(Box<Batch>),
    /// The receiver's own batch, back with its replies.
    Replies(Box<Batch>),
    Tour(Box<Tour>),
}

pub struct Shard {
    id: ShardId,
    settings: Settings,
    host: Box<dyn Host>,
    /// Also holds the time of this turn.
    context: Context,
    owner: Owner,
    router: Router,
    conns: Conns,
    /// Connections that can go on without any event, in the order in which they will.
    ready: VecDeque<ConnId>,
    windows: Stock<Box<Window>>,
    buffers: Buffers,
    pressure: Pressure,
    counters: Counters,
    /// What `slabs automove` last chose. Pages move as needed at any level.
    automove: u8,
    at_leisure: bool,
}

impl Shard {
    /// Call this on the thread that will run the shard, so that its memory is near.
    pub fn new(
        id: ShardId,
        mut settings: Settings,
        hasher: KeyHasher,
        host: Box<dyn Host>,
    ) -> io::Result<Self> {
        settings.store.shard = id;
        Ok(Self {
            id,
            host,
            context: Context::new(settings.protocol, settings.require_login),
            owner: Owner::new(Store::new(settings.store.clone(), hasher.clone())?, &settings),
            router: Router::new(id, settings.store.shards, hasher),
            conns: Conns::default(),
            ready: VecDeque::new(),
            windows: Stock::default(),
            buffers: Buffers::new(settings.buffer_budget_bytes),
            pressure: Pressure::default(),
            counters: Counters::default(),
            automove: 1,
            at_leisure: false,
            settings,
        })
    }

    /// Starts a turn. Read the clock after the events that the turn will handle have happened.
    pub fn begin_turn(&mut self, clock: Clock) {
        self.catch_up(clock);
        self.do_chores();
        for _ in 0..self.ready.len() {
            if let Some(id) = self.ready.pop_front_if(|_| self.router.has_room()) {
                self.advance(id);
            }
        }
    }

    /// Says whether the core has time to spare. If so, it sends what replies it can for its peers,
    /// which saves waking them.
    pub fn set_at_leisure(&mut self, at_leisure: bool) {
        self.at_leisure = at_leisure;
    }

    /// Whether anything here would stall if a receipt lay unread.
    pub fn awaits_receipts(&self) -> bool {
        // A tight core does not read ahead, so it cannot tell that a client has more to say.
        let is_pressed = self.pressure.is_tight() || self.pressure.waiters() > 0;
        is_pressed || self.conns.any_impatient() || !self.router.has_room()
    }

    /// Takes on a client's connection.
    pub fn open(&mut self, socket: SocketId) -> ConnId {
        self.counters.total_connections += 1;
        self.conns.insert(Conn::new(socket, Parser::new(&self.context), self.now(), false))
    }

    /// Takes on a connection from the process itself, which is not counted as a client.
    pub fn open_internal(&mut self, socket: SocketId) -> ConnId {
        self.conns.insert(Conn::new(socket, Parser::trusted(), self.now(), true))
    }

    /// Notes that output must not reach this connection's socket except through the caller.
    pub fn set_encrypted(&mut self, id: ConnId) {
        self.conns[id].encrypted = true;
    }

    /// Counts a client that was turned away at the connection limit.
    pub fn count_rejection(&mut self) {
        self.counters.rejected_connections += 1;
    }

    /// Handles a message from another shard.
    pub fn deliver(&mut self, Message(parcel): Message) {
        match parcel {
            Parcel::Calls(mut batch) => {
                // The calls may have arrived after this turn read its clock.
                self.catch_up(batch.clock);
                self.owner.run(&mut batch, self.context.clock, &*self.host);
                if batch.origin != self.id {
                    direct::try_receipt(&*self.host, &mut batch, self.at_leisure);
                }
                self.router.send(batch.origin, Parcel::Replies(batch));
            }
            Parcel::Replies(batch) => self.collect(batch),
            Parcel::Tour(tour) => {
                self.catch_up(tour.clock);
                self.host_tour(tour);
            }
        }
    }

    /// Closes this turn's batches, so that peers can start on theirs before [`Self::run_own`].
    pub fn seal(&mut self) {
        self.admit_waiters();
        self.router.seal_all(self.context.clock);
    }

    /// Handles what this shard has sent to itself.
    pub fn run_own(&mut self) {
        while let Some(parcel) = self.router.next_own() {
            self.deliver(Message(parcel));
        }
    }

    pub fn next_message(&mut self) -> Option<(ShardId, Message)> {
        self.router.next_foreign().map(|(to, parcel)| (to, Message(parcel)))
    }

    /// A connection for which [`Self::take_output`], [`Self::intake`] or [`Self::is_closed`] may
    /// have a new answer.
    pub fn next_changed(&mut self) -> Option<ConnId> {
        self.conns.next_changed()
    }

    /// Whether the shard is done with this connection, and waits for [`Self::release`].
    pub fn is_closed(&self, id: ConnId) -> bool {
        self.conns[id].phase == Phase::Closed
    }

    /// Frees the id of a closed connection, of which no more events will come.
    pub fn release(&mut self, id: ConnId) {
        debug_assert!(self.is_closed(id));
        self.conns.remove(id);
    }

    /// Whether another turn would get something done even if no event came.
    pub fn has_work(&self) -> bool {
        self.router.has_unsent()
            || self.admissible_waiter().is_some()
            || (self.router.has_room() && !self.ready.is_empty())
    }

    /// When a turn must run at the latest, for chores or for maintenance.
    pub fn next_deadline(&self) -> Option<Time> {
        self.next_chore().into_iter().chain(self.owner.store.maintenance_due()).min()
    }

    pub fn is_maintenance_due(&self) -> bool {
        self.owner.store.maintenance_due().is_some_and(|due| due <= self.now())
    }

    /// Does one short slice of the store's background work.
    pub fn maintain(&mut self) {
        self.owner.store.maintain(self.now());
    }

    /// Panics if the store's accounts are off, or if anything is still held with no connection left.
    pub fn check(&self) {
        self.owner.store.check();
        if self.conns.iter().next().is_none() {
            assert_eq!(self.buffers.held_bytes(), 0, "a buffer is still held");
            assert_eq!(self.router.batches_out(), 0, "a batch is still out");
            assert_eq!(self.pressure.waiters(), 0, "a waiter is left");
        }
    }

    fn now(&self) -> Time {
        self.context.clock.now
    }

    fn catch_up(&mut self, clock: Clock) {
        if clock.now >= self.now() {
            self.context.clock = clock;
        }
    }

    /// Does the next thing for a connection that has nothing under way. The router must have room.
    fn advance(&mut self, id: ConnId) {
        let conn = &mut self.conns[id];
        if conn.window.is_some() {
            self.retry(id);
        } else if let Some(tour) = conn.tour.take() {
            self.send_on_tour(tour);
        } else if conn.quitting {
            self.close(id);
        } else {
            self.read_inbox(id);
        }
    }

    /// Advances a connection now, or as soon as there are batches for it.
    fn proceed(&mut self, id: ConnId) {
        if self.router.has_room() { self.advance(id) } else { self.proceed_next_turn(id) }
    }

    fn proceed_next_turn(&mut self, id: ConnId) {
        self.conns.enter(id, Phase::Ready);
        self.ready.push_back(id);
    }

    /// Ends a connection that has no calls on other shards.
    fn close(&mut self, id: ConnId) {
        let conn = &mut self.conns[id];
        debug_assert!(conn.phase != Phase::Running);
        conn.tour = None;
        for buffer in [conn.inbox.take(), conn.outbox.take()].into_iter().flatten() {
            self.buffers.put(buffer);
        }
        if let Some(window) = conn.window.take() {
            self.recycle(window);
        }
        self.conns.enter(id, Phase::Closed);
    }

    fn recycle(&mut self, mut window: Box<Window>) {
        window.clear(&mut self.buffers);
        self.windows.put(window);
    }
}
