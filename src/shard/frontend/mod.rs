//! The side of a shard that serves connections.
//!
//! A connection goes round one loop. It reads a *window* of commands, one *step* at a time; each
//! step's calls travel in batches to the shards that own their keys. When the last step is back it
//! sends the replies, and only then reads the next window. The order of effects and of replies,
//! barriers, fairness and back-pressure all follow from there being one step at a time.
//!
//! Whatever ends a connection's wait makes it [`Phase::Active`]. `serving.rs` then serves it until it
//! has to wait again, so no connection is active between two calls of this module.

mod budget;
mod connection;
mod connections;
mod inbox;
mod journal;
mod pace;
mod reader;
mod scheduler;
mod serving;
mod slow_clients;
mod sorter;
mod spares;
mod step;
mod timers;
mod window;

use std::rc::Rc;
use std::time::Duration;

pub use self::connection::{Connection, Intake, Origin, Phase};
pub use self::connections::Connections;
pub use self::journal::AdminEvent;

use self::budget::Budget;
use self::connection::Input;
use self::journal::Journal;
use self::scheduler::Scheduler;
use self::serving::Serving;
use self::slow_clients::SlowClients;
use self::timers::{IdleTimeout, Timer};
use self::window::Resources;
use crate::op::{Clock, KeyHasher, ShardId, Time};
use crate::protocol::Context;
use crate::protocol::watch::CloseReason;
use crate::shard::buffer::Buffer;
use crate::shard::exchange::{Batch, Router, Traffic};
use crate::shard::host::Host;
use crate::shard::ids::ConnId;
use crate::shard::observe::{Clients, Counters, Gauges, Latency};
use crate::shard::pool::Pool;
use crate::shard::settings::Settings;

/// A spare buffer is freed after one to two of these without use.
const TRIM_INTERVAL: Duration = Duration::from_millis(500);

pub struct Frontend {
    host: Rc<dyn Host>,
    /// Also holds the time of this turn.
    context: Context,
    connections: Connections,
    resources: Resources,
    scheduler: Scheduler,
    slow_clients: SlowClients,
    timers: Timers,
    journal: Journal,
}

struct Timers {
    slow_clients: Timer,
    trim: Timer,
    idle: Option<IdleTimeout>,
}

impl Frontend {
    pub fn new(id: ShardId, settings: &Settings, hasher: KeyHasher, host: Rc<dyn Host>) -> Self {
        let budget_bytes = settings.buffer_budget_bytes;
        Self {
            host,
            context: Context::new(settings.protocol, settings.require_login),
            connections: Connections::default(),
            resources: Resources {
                router: Router::new(id, settings.store.shards, hasher, budget_bytes / 4),
                budget: Budget::new(budget_bytes),
                steps: Pool::default(),
                commands_per_window: settings.commands_per_turn,
            },
            scheduler: Scheduler::default(),
            slow_clients: SlowClients::default(),
            timers: Timers {
                slow_clients: Timer::every(pace::CHECK_INTERVAL),
                trim: Timer::every(TRIM_INTERVAL),
                idle: settings.idle_timeout.map(IdleTimeout::new),
            },
            journal: Journal::new(),
        }
    }

    #[inline]
    pub fn clock(&self) -> Clock {
        self.context.clock
    }

    #[inline]
    pub fn handle_time(&mut self, clock: Clock) {
        if clock.now >= self.context.clock.now {
            self.context.clock = clock;
        }
    }

    pub fn handle_open(&mut self, origin: Origin) -> ConnId {
        self.journal.counters.total_connections += u64::from(!origin.internal);
        let peer = self.host.peer(origin.socket);
        tracing::trace!(%peer, "connected");
        let id = self.connections.insert(Connection::new(origin, peer, &self.context));
        self.journal.report(&self.connections[id], None);
        id
    }

    pub fn handle_rejection(&mut self) {
        self.journal.counters.rejected_connections += 1;
    }

    #[inline]
    pub fn handle_input(&mut self, id: ConnId, bytes: &[u8]) {
        let may_start = self.scheduler.lets_through(&self.resources.router);
        let conn = &mut self.connections[id];
        conn.note_traffic(bytes.len(), self.context.clock.now);
        conn.totals.bytes_read += bytes.len() as u64;
        self.journal.counters.bytes_read +=
            if conn.origin().internal { 0 } else { bytes.len() as u64 };
        match conn.phase() {
            _ if conn.input() >= Input::Ended => {}
            Phase::Closed => {}
            Phase::Reading { .. } if conn.inbox.is_empty() && may_start => {
                self.connections.enter(id, Phase::ACTIVE);
                self.serve(id).read_borrowed(bytes);
            }
            Phase::Reading { need } if conn.inbox.len() + bytes.len() >= need => {
                conn.inbox.push(bytes, &mut self.resources.budget);
                self.serve(id).wake();
            }
            _ => {
                conn.inbox.push(bytes, &mut self.resources.budget);
                self.slow_clients.suspect(conn);
                self.connections.note_input(id);
            }
        }
    }

    pub fn handle_input_end(&mut self, id: ConnId) {
        self.handle_hang_up(id);
        self.connections[id].end_input(Input::Ended);
        self.connections.note_input(id);
        if matches!(self.connections[id].phase(), Phase::Reading { .. }) {
            self.serve(id).close();
        }
    }

    pub fn handle_hang_up(&mut self, id: ConnId) {
        self.connections[id].end_input(Input::HungUp);
        match self.connections[id].phase() {
            Phase::Waiting => self.scheduler.note_hang_up(id),
            Phase::Suspended if !self.connections[id].window.has_step() => self.serve(id).wake(),
            _ => {}
        }
    }

    #[inline]
    pub fn handle_progress(&mut self, id: ConnId, len: usize) {
        let conn = &mut self.connections[id];
        conn.note_traffic(len, self.context.clock.now);
        conn.totals.bytes_written += len as u64;
        self.journal.counters.bytes_written += if conn.origin().internal { 0 } else { len as u64 };
    }

    /// Takes back output, which has all gone out if `is_sent`, and otherwise never will.
    #[inline]
    pub fn handle_output_done(&mut self, id: ConnId, output: Buffer, is_sent: bool) {
        self.resources.budget.put(output);
        if !is_sent {
            self.connections[id].close_write();
        }
        if self.connections[id].phase() != Phase::Closed {
            if self.scheduler.waiters() == 0 {
                self.serve(id).limit_queue(false);
            }
            self.serve(id).wake();
        }
    }

    /// Takes back a batch, and settles the steps that waited for no other.
    pub fn handle_replies(&mut self, batch: Box<Batch>) {
        let acked_at = batch.acked_at();
        let batch = self.resources.router.take_back(batch);
        let (runs, mut start) = (self.resources.router.returned(batch).parts().1.len(), 0);
        for index in 0..runs {
            let (_, runs, replies) = self.resources.router.returned(batch).parts();
            let (run, end) = (runs[index], runs[index].end as usize);
            let returned_bytes = replies.to(std::mem::replace(&mut start, end)..end).len();
            let (id, sent_bytes) = (run.caller.conn, run.sent_bytes as usize);
            if sent_bytes > 0 {
                self.handle_progress(id, sent_bytes);
            }
            let window = &mut self.connections[id].window;
            window.note_return(returned_bytes, sent_bytes);
            if !window.has_calls_out() {
                self.connections.enter(id, Phase::ACTIVE);
                self.serve(id).settle(acked_at);
            }
        }
    }

    /// Notes that a backend is ready for the calls that it left pending.
    pub fn handle_resume(&mut self, id: ConnId) {
        let Some(conn) = self.connections.get_mut(id) else { return };
        conn.window.note_resume();
        if conn.phase() == Phase::Suspended && !conn.window.is_pending() {
            self.serve(id).wake();
        }
    }

    /// Sends the reply to an admin command, or a part of it if there is `more`. Returns whether
    /// [`AdminEvent::Due`] will ask for the rest.
    pub fn handle_admin_reply(&mut self, id: ConnId, bytes: &[u8], more: bool) -> bool {
        self.connections.enter(id, Phase::ACTIVE);
        let conn = &mut self.connections[id];
        let wants_more = more && (bytes.is_empty() || !conn.is_write_closed());
        conn.set_has_admin(wants_more);
        conn.window.say(bytes, &mut self.resources.budget);
        self.serve(id).end_window();
        wants_more
    }

    /// Lets a watcher wait for [`Self::handle_resume`], or for its client to go.
    pub fn suspend(&mut self, id: ConnId) {
        self.connections.enter(id, Phase::ACTIVE);
        self.connections.enter(id, Phase::Suspended);
    }

    pub fn report_connections(&mut self, is_wanted: bool) {
        self.journal.report_connections(is_wanted);
    }

    /// Closes a connection once its replies so far are sent.
    pub fn quit(&mut self, id: ConnId) {
        self.connections[id].end_input(Input::Quit);
    }

    /// Closes a connection without waiting for its client. Only what it has started still runs.
    pub fn disconnect(&mut self, id: ConnId) {
        self.quit(id);
        match self.connections[id].phase() {
            Phase::Reading { .. } | Phase::Sending { .. } => {
                self.serve(id).close_for(CloseReason::Error)
            }
            _ => self.handle_hang_up(id),
        }
    }

    /// Does what is due by the clock, and gives each connection in the scheduler one turn. Call it
    /// after the turn's events, which may show that a client is neither idle nor stalled.
    #[inline]
    pub fn schedule(&mut self) {
        self.run_timers();
        for _ in 0..self.scheduler.len() {
            if !self.resources.router.has_batches() {
                return self.scheduler.set_backed_up(true);
            }
            let Some((id, admitted)) = self.scheduler.pop(&self.resources.budget) else { break };
            self.connections.enter(id, Phase::Active { admitted });
            self.serve(id).advance();
        }
        self.scheduler.set_backed_up(false);
    }

    /// Brings the core under pressure or out of it, as its buffers call for.
    #[inline]
    pub fn review_pressure(&mut self) {
        serving::review_pressure(
            &mut self.connections,
            &mut self.resources,
            &self.scheduler,
            &self.slow_clients,
        );
    }

    #[inline]
    pub fn poll_batch(&mut self) -> Option<(ShardId, Box<Batch>)> {
        self.resources.router.poll_batch(self.context.clock)
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<AdminEvent> {
        self.journal.poll_event()
    }

    #[inline]
    pub fn poll_changed(&mut self) -> Option<ConnId> {
        self.connections.poll_changed()
    }

    #[inline]
    pub fn poll_output(&mut self, id: ConnId) -> Option<Buffer> {
        let conn = &mut self.connections[id];
        matches!(conn.phase(), Phase::Sending { .. }).then(|| conn.window.take_output()).flatten()
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        let Resources { router, budget, steps, .. } = &self.resources;
        // A batch that is out may have come back as an ack, for which nobody wakes us.
        let may_trim = budget.has_spares()
            || router.has_spares()
            || !steps.is_empty()
            || router.batches_out() > 0;
        let deadlines = [
            self.timers.slow_clients.due_if(self.slow_clients.is_needed(&self.scheduler, budget)),
            self.timers.trim.due_if(may_trim),
            self.timers.idle.as_ref().and_then(|idle| idle.due_if(self.connections.clients() > 0)),
        ];
        deadlines.into_iter().flatten().min()
    }

    #[inline]
    pub fn intake(&self, id: ConnId) -> Intake {
        self.connections[id].intake(self.resources.budget.is_under_pressure())
    }

    pub fn release(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        if !conn.origin().internal {
            self.journal.clients.add_connection(
                conn.peer(),
                &conn.totals,
                conn.last_active(),
                false,
            );
        }
        self.connections.remove(id);
    }

    /// Whether it has batches or events to be polled.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.resources.router.has_unsent() || self.journal.has_events()
    }

    /// Whether [`Self::schedule`] would serve a connection.
    #[inline]
    pub fn has_runnable(&self) -> bool {
        self.resources.router.has_batches() && self.scheduler.has_next(&self.resources.budget)
    }

    #[inline]
    pub fn has_calls_out(&self) -> bool {
        self.resources.router.batches_away() > 0
    }

    /// A lone step needs all its batches, and has one at most with each peer.
    #[inline]
    pub fn replies_needed(&self) -> u16 {
        if self.connections.running() == 1 {
            self.resources.router.batches_away() as u16
        } else {
            1
        }
    }

    /// Whether anything here would stall if an ack lay unread.
    #[inline]
    pub fn awaits_acks(&self) -> bool {
        // Under pressure a core does not read ahead, so it cannot tell that a client has more to say.
        self.resources.budget.is_under_pressure()
            || self.scheduler.waiters() > 0
            || self.connections.any_input_pending()
            || !self.resources.router.has_batches()
    }

    #[inline]
    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    pub fn counters(&self) -> (Counters, Traffic) {
        (self.journal.counters, self.resources.router.traffic())
    }

    pub fn latency(&self) -> &Latency {
        &self.journal.latency
    }

    /// What the connections that have been released did.
    pub fn past_clients(&self) -> &Clients {
        &self.journal.clients
    }

    pub fn gauges(&mut self) -> Gauges {
        self.review_pressure();
        Gauges {
            clients: self.connections.clients(),
            buffer_bytes: self.resources.budget.held_bytes(),
            buffer_waiters: self.scheduler.waiters(),
            under_pressure: self.resources.budget.is_under_pressure(),
        }
    }

    pub fn reset_counters(&mut self) {
        self.journal.reset();
        self.resources.router.reset_traffic();
    }

    /// Panics if anything is still held with no connection left.
    pub fn check(&mut self) {
        if self.connections.is_empty() {
            assert_eq!(self.gauges().buffer_bytes, 0, "a buffer is still held");
            assert_eq!(self.resources.router.batches_out(), 0, "a batch is still out");
            assert_eq!(self.scheduler.len(), 0, "a connection is still queued");
        }
    }

    #[inline]
    fn serve(&mut self, id: ConnId) -> Serving<'_> {
        let Self {
            host, context, connections, resources, scheduler, slow_clients, journal, ..
        } = self;
        Serving {
            id,
            host: &**host,
            context,
            connections,
            resources,
            scheduler,
            slow_clients,
            journal,
        }
    }

    #[inline]
    fn run_timers(&mut self) {
        let now = self.context.clock.now;
        let Resources { router, budget, steps, .. } = &mut self.resources;
        if self.timers.trim.fires(now) {
            budget.trim();
            router.trim();
            steps.trim(drop);
        }
        if self.slow_clients.is_needed(&self.scheduler, budget)
            && self.timers.slow_clients.fires(now)
        {
            self.slow_clients.check(
                &mut self.connections,
                &mut self.scheduler,
                budget,
                &*self.host,
            );
            while let Some((id, cause)) = self.slow_clients.poll_drop() {
                tracing::warn!(peer = %self.connections[id].peer(), "dropped a client: {cause}");
                self.journal.counters.slow_kicks += 1;
                self.serve(id).close_for(CloseReason::Error);
            }
        }
        if self.timers.idle.as_mut().is_some_and(|idle| idle.fires(now)) {
            self.connections.ids().for_each(|id| self.drop_if_idle(id, now));
        }
    }

    fn drop_if_idle(&mut self, id: ConnId, now: Time) {
        if let (Some(idle), Some(conn)) = (&self.timers.idle, self.connections.get(id))
            && idle.is_idle(conn, now, &*self.host)
        {
            tracing::debug!(peer = %conn.peer(), "dropped a client: it was idle");
            self.journal.counters.idle_kicks += 1;
            self.serve(id).close_for(CloseReason::IdleTimeout);
        }
    }
}
