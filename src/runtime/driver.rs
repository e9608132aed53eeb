//! One core's event loop: a turn is one system call, and all the work that it brings.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::acceptor::{Accepted, Acceptor};
use super::courtesy::Courtesy;
use super::io::{Buffers, Event, Io};
use super::lanes::Lanes;
use super::shared::Shared;
use super::sockets::{Arrival, Sockets};
use crate::op::{ShardId, Time};
use crate::shard::{Message, Shard};

/// Under load, maintenance gets one slice in this time. An idle core gives it every turn.
const MAINTENANCE_INTERVAL: Duration = Duration::from_millis(1);

/// How soon to look again at a lane that was full.
const FULL_LANE_DELAY: Duration = Duration::from_micros(200);

/// After this much quiet, receive buffers that grew give their memory back.
const QUIET: Duration = Duration::from_secs(1);

/// How long a stopping server still reads, so that a client just accepted gets its answer.
const LAST_CALL: Duration = Duration::from_millis(50);

/// This many events without a rest are about three requests.
const BUSY_SPELL_EVENTS: usize = 6;

pub enum Mail<S> {
    Shard(Message),
    Connection(Box<Arrival<S>>),
}

#[derive(Clone, Copy)]
enum Life {
    Serving,
    LastCall { until: Time },
    Draining,
}

pub struct Driver<I: Io> {
    id: ShardId,
    shared: Arc<Shared<I::Socket>>,
    io: I,
    lanes: Lanes<Mail<I::Socket>>,
    acceptor: Acceptor,
    sockets: Sockets<I>,
    courtesy: Courtesy,
    /// Completions and mail since the core last ran out of work.
    events_in_spell: usize,
    life: Life,
    /// Dropped when the core has no connection left. It goes on serving its keys to the others.
    draining_token: Option<Sender<()>>,
    now: Time,
    last_busy: Time,
    last_maintained: Time,
    buffers_released: bool,
}

impl<I: Io> Driver<I> {
    pub fn new(
        id: ShardId,
        io: I,
        shared: Arc<Shared<I::Socket>>,
        lanes: Lanes<Mail<I::Socket>>,
        draining_token: Sender<()>,
    ) -> Self {
        Self {
            id,
            acceptor: Acceptor::new(shared.listeners.len()),
            shared,
            io,
            lanes,
            sockets: Sockets::new(),
            courtesy: Courtesy::default(),
            events_in_spell: 0,
            life: Life::Serving,
            draining_token: Some(draining_token),
            now: Time::START,
            last_busy: Time::START,
            last_maintained: Time::START,
            buffers_released: true,
        }
    }

    pub fn io(&mut self) -> &mut I {
        &mut self.io
    }

    /// Runs one turn, and returns whether maintenance should have a slice before the next.
    #[inline]
    pub fn turn(&mut self, shard: &mut Shard) -> io::Result<bool> {
        let wait = self.plan_wait(shard);
        self.finish_turn(wait, shard)
    }

    /// The second half of a turn: enters the kernel with the result of [`Self::plan_wait`], and
    /// handles what comes.
    pub fn finish_turn(&mut self, wait: Option<Duration>, shard: &mut Shard) -> io::Result<bool> {
        let completions = self.io.enter(wait)?;
        let slept = wait != Some(Duration::ZERO);
        if slept {
            self.lanes.doorbell().unpark();
        }
        let clock = self.io.clock();
        self.now = clock.now;
        shard.begin_turn(clock);
        shard.set_at_leisure(slept);
        // First, since a receipt frees its connection for the request that may have woken us.
        let mut mail = self.read_mail(shard);
        for _ in 0..completions {
            if let Some(event) = self.io.next_event() {
                self.handle(event, shard);
            }
        }

        // Peers get their calls first, and their replies next, so that they work while we do.
        shard.seal();
        self.publish(shard);
        mail += self.read_mail(shard);
        self.publish(shard);
        shard.run_own();
        self.publish(shard);

        self.events_in_spell += completions + mail;
        self.tend(completions + mail > 0);
        self.sockets.update(shard, &mut self.io, || self.shared.census.leave(self.id));
        self.draining_token
            .take_if(|_| matches!(self.life, Life::Draining) && self.sockets.is_empty());

        let may_maintain = self.last_busy < self.now
            || self.now.since(self.last_maintained) >= MAINTENANCE_INTERVAL;
        let maintain = may_maintain && shard.is_maintenance_due();
        if maintain {
            self.last_maintained = self.now;
            self.io.flush_wake_ups();
        }
        Ok(maintain)
    }

    /// The first half of a turn: decides how long the core may sleep, where `None` is until it is
    /// woken. Unless that is zero, the core is parked, and peers with mail for it will wake it.
    pub fn plan_wait(&mut self, shard: &Shard) -> Option<Duration> {
        let spinning = self.now.since(self.last_busy) < self.shared.spin;
        if spinning
            || self.io.expects_events()
            || shard.has_work()
            || self.sockets.has_starved()
            || self.give_way(shard)
        {
            return Some(Duration::ZERO);
        }
        let deadlines = [
            shard.next_deadline(),
            self.acceptor.next_deadline(),
            self.sockets.next_deadline(),
            self.lanes.is_holding().then(|| self.now + FULL_LANE_DELAY),
            (!self.buffers_released).then(|| self.last_busy + QUIET),
            if let Life::LastCall { until } = self.life { Some(until) } else { None },
        ];
        let wait = deadlines.into_iter().flatten().min().map(|deadline| deadline.since(self.now));
        self.lanes.doorbell().sleep_lightly(shard.awaits_receipts());
        if wait != Some(Duration::ZERO) && self.lanes.doorbell().park() {
            return wait;
        }
        self.lanes.doorbell().unpark();
        Some(Duration::ZERO)
    }

    /// Offers the CPU to its other threads after a busy spell, and between slices of maintenance.
    /// After a lone request that would only delay the next.
    fn give_way(&mut self, shard: &Shard) -> bool {
        let was_busy = std::mem::take(&mut self.events_in_spell) >= BUSY_SPELL_EVENTS;
        (was_busy || shard.is_maintenance_due()) && self.courtesy.give_way(self.now, &mut self.io)
    }

    #[inline]
    fn handle(&mut self, event: Event<I>, shard: &mut Shard) {
        match event {
            Event::Received { conn, result, last } => {
                self.sockets.received(conn, result, last, shard, &mut self.io)
            }
            Event::Sent { conn, payload, result } => {
                self.sockets.sent(conn, payload, result, shard, &mut self.io)
            }
            Event::Accepted { listener, result, last } => {
                if last {
                    self.acceptor.ended(listener);
                }
                match self.acceptor.accepted(listener, result, self.now, &self.shared) {
                    Accepted::For(core, arrival) if core == self.id => {
                        self.sockets.adopt(arrival, shard)
                    }
                    Accepted::For(core, arrival) => {
                        self.lanes.send(core, Mail::Connection(Box::new(arrival)))
                    }
                    Accepted::Rejected => shard.count_rejection(),
                    Accepted::Nothing => {}
                }
            }
            Event::Stop => {
                self.acceptor.stop(&self.shared, &mut self.io);
                self.life = Life::LastCall { until: self.now + LAST_CALL };
            }
            Event::HungUp { .. } | Event::Nothing => {}
        }
    }

    fn read_mail(&mut self, shard: &mut Shard) -> usize {
        self.lanes.receive(|mail| match mail {
            Mail::Shard(message) => shard.deliver(message),
            Mail::Connection(arrival) => self.sockets.adopt(*arrival, shard),
        })
    }

    #[inline]
    fn publish(&mut self, shard: &mut Shard) {
        while let Some((to, message)) = shard.next_message() {
            let send = if message.is_receipt() { Lanes::send_softly } else { Lanes::send };
            send(&mut self.lanes, to, Mail::Shard(message));
        }
        self.lanes.announce(|peer| self.io.wake(peer));
    }

    /// Does what is due by the clock.
    fn tend(&mut self, busy: bool) {
        self.acceptor.resume(self.now, &self.shared, &mut self.io);
        self.sockets.recheck(self.now);
        if busy {
            (self.last_busy, self.buffers_released) = (self.now, !self.io.buffers().have_grown());
        } else if !self.buffers_released && self.now.since(self.last_busy) >= QUIET {
            self.buffers_released = self.io.release_buffers();
        }
        if matches!(self.life, Life::LastCall { until } if until <= self.now) {
            self.life = Life::Draining;
            self.sockets.drain();
        }
    }
}
