//! One core's event loop: a turn is one system call, and all the work that it brings.

use std::io;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use super::acceptor::{Accepted, Acceptor};
use super::courtesy::Courtesy;
use super::lanes::Lanes;
use super::ring::{Event, Ring};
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

pub enum Mail {
    Shard(Message),
    Connection(Box<Arrival>),
}

#[derive(Clone, Copy)]
enum Life {
    Serving,
    LastCall { until: Time },
    Draining,
}

pub struct Driver {
    id: ShardId,
    shared: Arc<Shared>,
    ring: Ring,
    lanes: Lanes<Mail>,
    acceptor: Acceptor,
    sockets: Sockets,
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

impl Driver {
    pub fn new(
        id: ShardId,
        shared: Arc<Shared>,
        lanes: Lanes<Mail>,
        draining_token: Sender<()>,
    ) -> io::Result<Self> {
        let mut ring = Ring::new()?;
        shared.rings[id.index()].get_or_init(|| ring.fd());
        ring.watch(shared.stop.as_raw_fd());
        Ok(Self {
            id,
            acceptor: Acceptor::new(&shared),
            shared,
            ring,
            lanes,
            sockets: Sockets::default(),
            courtesy: Courtesy::default(),
            events_in_spell: 0,
            life: Life::Serving,
            draining_token: Some(draining_token),
            now: Time::START,
            last_busy: Time::START,
            last_maintained: Time::START,
            buffers_released: true,
        })
    }

    /// Runs one turn, and returns whether maintenance should have a slice before the next.
    pub fn turn(&mut self, shard: &mut Shard) -> io::Result<bool> {
        let (completions, slept) = self.wait(shard)?;
        let clock = self.shared.clock();
        self.now = clock.now;
        shard.begin_turn(clock);
        shard.set_at_leisure(slept);
        // First, since a receipt frees its connection for the request that may have woken us.
        let mut mail = self.read_mail(shard);
        for _ in 0..completions {
            if let Some(event) = self.ring.next_event() {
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
        self.sockets.update(shard, &mut self.ring, || self.shared.census.leave(self.id));
        self.draining_token
            .take_if(|_| matches!(self.life, Life::Draining) && self.sockets.is_empty());

        let may_maintain = self.last_busy < self.now
            || self.now.since(self.last_maintained) >= MAINTENANCE_INTERVAL;
        let maintain = may_maintain && shard.is_maintenance_due();
        if maintain {
            self.last_maintained = self.now;
        }
        Ok(maintain)
    }

    /// Enters the kernel, and sleeps there if nothing is pending. Returns the count of completions,
    /// and whether the core was idle.
    fn wait(&mut self, shard: &Shard) -> io::Result<(usize, bool)> {
        let spinning = self.now.since(self.last_busy) < self.shared.spin;
        if spinning
            || self.ring.expects_completions()
            || shard.has_work()
            || self.sockets.has_starved()
            || self.give_way(shard)
        {
            return Ok((self.ring.enter(Some(Duration::ZERO))?, false));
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
        let sleeps = wait != Some(Duration::ZERO) && self.lanes.doorbell().park();
        let completions = self.ring.enter(if sleeps { wait } else { Some(Duration::ZERO) });
        self.lanes.doorbell().unpark();
        Ok((completions?, sleeps))
    }

    /// Offers the CPU to its other threads after a busy spell, and between slices of maintenance.
    /// After a lone request that would only delay the next.
    fn give_way(&mut self, shard: &Shard) -> bool {
        let was_busy = std::mem::take(&mut self.events_in_spell) >= BUSY_SPELL_EVENTS;
        (was_busy || shard.is_maintenance_due())
            && self.courtesy.give_way(self.now, || self.shared.now())
    }

    #[inline]
    fn handle(&mut self, event: Event, shard: &mut Shard) {
        match event {
            Event::Received { conn, result, last } => {
                self.sockets.received(conn, result, last, shard, &mut self.ring)
            }
            Event::Sent { conn, payload, result } => {
                self.sockets.sent(conn, payload, result, shard, &mut self.ring)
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
            Event::Watched => {
                self.acceptor.stop(&self.shared, &mut self.ring);
                self.life = Life::LastCall { until: self.now + LAST_CALL };
            }
            Event::WakeFailed(peer) => wake(peer, &self.shared, &mut self.ring),
            Event::Nothing => {}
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
        self.lanes.announce(|peer| wake(peer, &self.shared, &mut self.ring));
    }

    /// Does what is due by the clock.
    fn tend(&mut self, busy: bool) {
        self.acceptor.resume(self.now, &self.shared, &mut self.ring);
        self.sockets.recheck(self.now);
        if busy {
            (self.last_busy, self.buffers_released) = (self.now, !self.ring.buffers().have_grown());
        } else if !self.buffers_released && self.now.since(self.last_busy) >= QUIET {
            self.buffers_released = self.ring.release_buffers();
        }
        if matches!(self.life, Life::LastCall { until } if until <= self.now) {
            self.life = Life::Draining;
            self.sockets.drain();
        }
    }
}

fn wake(peer: ShardId, shared: &Shared, ring: &mut Ring) {
    if let Some(&ring_fd) = shared.rings[peer.index()].get() {
        ring.wake(peer, ring_fd);
    }
}
