//! One core's event loop: a turn is one system call, and all the work that it brings.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::halt::Halt;
use super::orders::{Core, Orders};
use super::polling::Polling;
use super::reloads::Reloads;
use super::yield_backoff::YieldBackoff;
use crate::op::{ShardId, Time};
use crate::runtime::io::{Buffers, Event, Io};
use crate::runtime::mesh::channels::{Channels, Urgency};
use crate::runtime::mesh::lending::Borrower;
use crate::runtime::net::acceptor::{Accepted, Acceptor};
use crate::runtime::net::sockets::{Arrival, Sockets};
use crate::runtime::shared::Shared;
use crate::shard::{Action, Backend, Lender, Message, Shard};
use crate::store::Store;

/// Under load, maintenance gets one slice in this time. An idle core gives it every turn.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(1);

/// The most rounds of jobs between two system calls. Busy peers could keep them going for ever.
const MOST_ROUNDS: usize = 16;

/// How soon to look again at a queue that was full.
const FULL_QUEUE_DELAY: Duration = Duration::from_micros(200);

/// After this much quiet, receive buffers that grew give their memory back.
const QUIET: Duration = Duration::from_secs(1);

/// How long a stopping server still reads, so that a client just accepted gets its answer.
const LAST_CALL: Duration = Duration::from_millis(50);

/// How often a stopping core looks whether it is to halt.
const HALT_INTERVAL: Duration = Duration::from_millis(1);

/// What one core sends to another.
pub enum Envelope<S> {
    Shard(Message),
    Connection(Box<Arrival<S>>),
}

#[derive(Clone, Copy)]
enum Life {
    Serving,
    LastCall {
        until: Time,
    },
    Draining,
    /// Its clients are cut off. It still finishes the runs of writes that are between their two
    /// rounds.
    Settling,
    /// It has nothing left to finish, but runs its peers' jobs until they have all settled too.
    Settled,
    Halted,
}

pub struct Driver<I: Io> {
    id: ShardId,
    shared: Arc<Shared<I::Socket>>,
    io: I,
    shard: Shard,
    /// Has the shard's backend, which only under `--lend` is ever away.
    lender: Lender,
    channels: Channels<Envelope<I::Socket>>,
    /// Swapped with the shard's list of outgoing messages, so that neither is allocated again.
    outgoing: Vec<(ShardId, Message)>,
    borrower: Borrower,
    acceptor: Acceptor,
    sockets: Sockets<I>,
    reloads: Reloads,
    orders: Option<Orders<I::Socket>>,
    backoff: YieldBackoff,
    polling: Polling,
    /// Whether it was idle before the latest turn.
    slept: bool,
    life: Life,
    /// Dropped when the core has no connection left. It goes on serving its keys to the others.
    draining_token: Option<Sender<()>>,
    /// Without it, the core runs until the process ends.
    halt: Option<Arc<Halt>>,
    now: Time,
    last_busy: Time,
    last_maintained: Time,
    buffers_released: bool,
}

impl<I: Io> Driver<I> {
    pub fn new(
        id: ShardId,
        io: I,
        (shard, backend): (Shard, Backend),
        shared: Arc<Shared<I::Socket>>,
        channels: Channels<Envelope<I::Socket>>,
        draining_token: Sender<()>,
    ) -> Self {
        Self {
            id,
            acceptor: Acceptor::new(shared.listeners.len()),
            shared,
            io,
            shard,
            lender: Lender::new(backend),
            channels,
            borrower: Borrower::new(id),
            sockets: Sockets::new(),
            reloads: Reloads::default(),
            orders: None,
            backoff: YieldBackoff::default(),
            polling: Polling::default(),
            outgoing: Vec::new(),
            slept: false,
            life: Life::Serving,
            draining_token: Some(draining_token),
            halt: None,
            now: Time::START,
            last_busy: Time::START,
            last_maintained: Time::START,
            buffers_released: true,
        }
    }

    pub fn taking(self, orders: Orders<I::Socket>) -> Self {
        Self { orders: Some(orders), ..self }
    }

    pub(super) fn halting_on(self, halt: Option<Arc<Halt>>) -> Self {
        Self { halt, ..self }
    }

    /// Cuts its clients off, and begins to halt. Every core must be told.
    pub fn halt(&mut self) {
        if !matches!(self.life, Life::Settling | Life::Settled | Life::Halted) {
            self.life = Life::Settling;
            self.sockets.cut_off();
        }
    }

    /// Whether it must have no further turn.
    #[inline]
    pub fn has_halted(&self) -> bool {
        matches!(self.life, Life::Halted)
    }

    pub fn io(&mut self) -> &mut I {
        &mut self.io
    }

    /// Runs one turn, and returns whether maintenance should have a slice before the next.
    #[inline]
    pub fn turn(&mut self) -> io::Result<bool> {
        let wait = self.plan_wait();
        let completions = self.io.enter(wait)?;
        self.slept = wait != Some(Duration::ZERO);
        if self.slept {
            self.channels.receiver().unpark();
        }
        let clock = self.io.clock();
        self.now = clock.now;
        self.shard.handle_time(clock, self.slept);
        // First, since an ack frees its connection for the request that may have woken us.
        let mut messages = self.receive();
        for _ in 0..completions {
            if let Some(event) = self.io.next_event() {
                self.handle(event);
            }
        }
        self.reloads.deliver(&mut self.shard);
        match self.lender.backend() {
            Some(backend) => self.shard.schedule(backend),
            None => self.shard.schedule_connections(),
        }
        messages += self.exchange();
        while let Some(action) = self.shard.coordinator.poll_action() {
            self.act(action);
        }

        if self.shared.is_pinned_apart {
            self.polling.end_turn(self.now, messages > 0);
            self.backoff.review_slices(self.now, &mut self.io);
        }
        self.backoff.note_events(completions + messages);
        self.tend(completions + messages > 0);
        let frontend = &mut self.shard.frontend;
        self.sockets.update(frontend, &mut self.io, || self.shared.census.leave(self.id));
        self.draining_token
            .take_if(|_| matches!(self.life, Life::Draining) && self.sockets.are_drained(frontend));

        let may_maintain = self.last_busy < self.now
            || self.now.since(self.last_maintained) >= MAINTENANCE_INTERVAL;
        let maintain = may_maintain && self.is_maintenance_due();
        if maintain {
            self.last_maintained = self.now;
            self.io.flush_wake_ups();
        }
        Ok(maintain)
    }

    /// Does one short slice of the store's background work.
    pub fn maintain(&mut self) {
        self.lender.backend().into_iter().for_each(|backend| self.shard.maintain(backend));
    }

    /// Grants no more intents and starts no more admin commands, and says whether none is left. A
    /// server halts only once that holds for all its shards, or it would keep a part of a run of
    /// writes or of a `flush_all`.
    pub fn settle(&mut self) -> bool {
        if self.lender.backend().is_none() {
            self.shard.call_owner(self.id);
        }
        self.shard.coordinator.settle() & self.lender.backend().is_some_and(Backend::settle)
    }

    /// Gives up the store, once every core has halted.
    pub fn take_store(&mut self) -> Store {
        self.reclaim_backend();
        self.lender.take().expect("a core that has halted borrows nothing").into_store()
    }

    /// Panics if the store's accounts are off, or if anything is still held with no connection left.
    pub fn check(&mut self) {
        self.reclaim_backend();
        self.lender.backend().into_iter().for_each(|backend| backend.store().check());
        self.shard.frontend.check();
    }

    fn reclaim_backend(&mut self) {
        if let Some(slots) = &self.shared.slots {
            slots.reclaim(self.id, &mut self.lender, &mut self.shard);
        }
    }

    #[inline]
    fn is_maintenance_due(&mut self) -> bool {
        self.lender.backend().and_then(|it| it.attention_due()).is_some_and(|due| due <= self.now)
    }

    /// Runs jobs in rounds, for as long as windows can go on without waiting for a peer. Returns the
    /// count of messages read.
    #[inline]
    fn exchange(&mut self) -> usize {
        let mut messages = 0;
        for round in 0..=MOST_ROUNDS {
            // Peers get their jobs first, so that they work while we do.
            self.publish();
            messages += self.receive();
            if self.lender.is_missed(&self.shard) {
                self.reclaim_backend();
            }
            let (backend, shard) = (self.lender.backend(), &mut self.shard);
            if round == MOST_ROUNDS
                || !(shard.has_events() || backend.is_some() && shard.has_jobs())
            {
                break;
            }
            self.io.flush_wake_ups();
            match backend {
                Some(backend) => shard.run(backend),
                None => self.lender.run_without_backend(shard),
            }
        }
        messages
    }

    #[cold]
    fn act(&mut self, action: Action) {
        let services = &self.shared.services;
        match action {
            Action::Reload(conn) => self.reloads.add(conn, services.reload()),
            Action::SetVerbosity(level) => services.set_verbosity(level),
            Action::ShutDown => services.shut_down(),
        }
    }

    /// Decides how long the core may sleep, where `None` is until it is woken. Unless that is
    /// zero, the core is parked, and peers with messages for it will wake it.
    fn plan_wait(&mut self) -> Option<Duration> {
        let mut has_work = self.shard.has_work();
        if let Some(backend) = self.lender.backend() {
            while let Some(request) = backend.store().poll_disk() {
                self.io.transfer(request);
            }
            has_work |= self.shard.has_jobs() || backend.has_runnable();
        }
        let spinning = self.now.since(self.last_busy) < self.shared.spin;
        if spinning || has_work || self.sockets.has_starved() {
            return Some(Duration::ZERO);
        }
        let expects_events = self.io.expects_events();
        if self.polling.is_under_way() {
            // Clients that share this CPU can use the time that the peer takes.
            if !expects_events {
                self.backoff.give_way(self.now, &mut self.io);
            }
            return Some(Duration::ZERO);
        }
        // An idle core lends its backend even before it sends, since a send may cost it the CPU.
        if let Some(slots) = self.shared.slots.as_ref().filter(|_| self.slept || !expects_events) {
            slots.lay_out(self.id, &mut self.lender, self.now);
        }
        if expects_events || self.give_way() {
            return Some(Duration::ZERO);
        }
        let deadlines = [
            self.shard.frontend.poll_timeout(),
            match self.lender.backend() {
                Some(backend) => backend.attention_due(),
                None => self.lender.next_deadline(&self.shard),
            },
            self.acceptor.next_deadline(),
            self.sockets.next_deadline(),
            self.reloads.next_deadline(self.now),
            self.orders.as_ref().and_then(|orders| orders.next_deadline(self.now)),
            self.channels.is_holding().then(|| self.now + FULL_QUEUE_DELAY),
            (!self.buffers_released).then(|| self.last_busy + QUIET),
            match self.life {
                Life::Serving | Life::Halted => None,
                Life::LastCall { until } => Some(until),
                Life::Draining => self.halt.as_ref().map(|_| self.now + HALT_INTERVAL),
                Life::Settling | Life::Settled => Some(self.now + HALT_INTERVAL),
            },
        ];
        let wait = deadlines.into_iter().flatten().min().map(|deadline| deadline.since(self.now));
        let least = if self.shard.frontend.awaits_acks() { Urgency::Ack } else { Urgency::Urgent };
        if wait != Some(Duration::ZERO) && self.channels.receiver().park(least) {
            return wait;
        }
        self.channels.receiver().unpark();
        Some(Duration::ZERO)
    }

    /// Yields the CPU to other threads after a busy spell, and between slices of maintenance.
    /// Yielding after a lone request would only delay the next one.
    fn give_way(&mut self) -> bool {
        let was_busy = self.backoff.end_spell();
        (was_busy || self.is_maintenance_due()) && self.backoff.give_way(self.now, &mut self.io)
    }

    #[inline]
    fn handle(&mut self, event: Event<I>) {
        let frontend = &mut self.shard.frontend;
        match event {
            Event::Received { conn, result, last } => {
                self.sockets.received(conn, result, last, frontend, &mut self.io)
            }
            Event::Sent { conn, payload, result } => {
                self.sockets.sent(conn, payload, result, frontend, &mut self.io)
            }
            Event::Accepted { listener, result, last } => {
                if last {
                    self.acceptor.ended(listener);
                }
                match self.acceptor.accepted(listener, result, self.now, &self.shared) {
                    Accepted::For(core, arrival) if core == self.id => {
                        self.sockets.adopt(arrival, frontend);
                    }
                    Accepted::For(core, arrival) => self.channels.send(
                        core,
                        Urgency::Urgent,
                        Envelope::Connection(Box::new(arrival)),
                    ),
                    Accepted::Rejected => frontend.handle_rejection(),
                    Accepted::Nothing => {}
                }
            }
            Event::Stop if matches!(self.life, Life::Serving) => {
                self.acceptor.stop(&self.shared, &mut self.io);
                self.life = Life::LastCall { until: self.now + LAST_CALL };
            }
            Event::HungUp { conn, .. } => frontend.handle_hang_up(conn),
            Event::Transferred { request, result } => {
                let backend =
                    self.lender.backend().expect("a backend that awaits the disk is not lent");
                self.shard.handle_disk(request, result, backend)
            }
            Event::Stop | Event::Nothing => {}
        }
    }

    fn receive(&mut self) -> usize {
        self.channels.receiver().receive(|envelope| match envelope {
            Envelope::Shard(message) => {
                self.polling.expect_message(message.has_several_steps());
                self.shard.handle_message(message)
            }
            Envelope::Connection(arrival) => {
                _ = self.sockets.adopt(*arrival, &mut self.shard.frontend)
            }
        })
    }

    /// Sends the shard's messages. Under `--lend`, a job whose backend can be borrowed runs here
    /// instead, and may lead to more messages.
    #[inline]
    fn publish(&mut self) {
        let shard = &mut self.shard;
        while shard.poll_messages(&mut self.outgoing) {
            for (to, message) in self.outgoing.drain(..) {
                let message = match &self.shared.slots {
                    Some(slots) => self.borrower.try_borrow(to, message, slots, shard),
                    None => Some(message),
                };
                let Some(message) = message else { continue };
                self.polling.expect_message(message.has_several_steps());
                let urgency = if message.is_ack() { Urgency::Ack } else { Urgency::Urgent };
                self.channels.send(to, urgency, Envelope::Shard(message));
            }
            if let Some(slots) = &self.shared.slots {
                self.channels.flush(|peer| self.io.wake(peer));
                self.borrower.run(slots, shard);
            }
        }
        self.channels.flush(|peer| self.io.wake(peer));
    }

    /// Does what is due by the clock.
    fn tend(&mut self, busy: bool) {
        if let Some(orders) = self.orders.as_mut().filter(|orders| orders.are_pending()) {
            let (acceptor, sockets, io) = (&mut self.acceptor, &mut self.sockets, &mut self.io);
            let frontend = &mut self.shard.frontend;
            orders.carry_out(
                Core { shared: &self.shared, acceptor, sockets, frontend, io },
                self.now,
            );
        }
        self.acceptor.resume(self.now, &self.shared, &mut self.io);
        self.sockets.tend(self.now, &mut self.io);
        if busy {
            (self.last_busy, self.buffers_released) = (self.now, !self.io.buffers().have_grown());
        } else if !self.buffers_released && self.now.since(self.last_busy) >= QUIET {
            self.buffers_released = self.io.release_buffers();
        }
        let life = self.life;
        match life {
            Life::LastCall { until } if until <= self.now => {
                self.life = Life::Draining;
                self.sockets.drain(&self.shard.frontend);
            }
            Life::Draining if self.halt.as_deref().is_some_and(Halt::is_due) => self.halt(),
            Life::Settling if self.settle() => {
                self.life = Life::Settled;
                self.channels.settle();
            }
            Life::Settled if self.channels.are_all_settled() => self.life = Life::Halted,
            _ => {}
        }
    }
}
