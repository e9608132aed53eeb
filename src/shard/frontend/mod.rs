//! The side of a shard that serves connections.
//!
//! A connection goes round one loop. It reads a *window* of commands, one *step* at a time; each
//! step's calls travel in batches to the shards that own their keys. When the last step is back it
//! sends the replies, and only then reads the next window. The order of effects and of replies,
//! barriers, fairness and back-pressure all follow from there being one step at a time.
//!
//! Whatever ends a connection's wait makes it [`Phase::Active`]. It is then served until it has to
//! wait again, so no connection is active between two calls of this module.

mod budget;
mod connection;
mod connections;
mod counters;
mod inbox;
mod latency;
mod pace;
mod reader;
mod scheduler;
mod slow_clients;
mod sorter;
mod spares;
mod step;
mod timers;
mod window;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

pub use self::connection::{Connection, Intake, Origin, Phase};
pub use self::connections::Connections;
pub use self::counters::{Counters, Gauges};
pub use self::latency::{ByKind, Latency, SLOWEST_KEPT, Slow, Times};

use self::budget::Budget;
use self::connection::Input;
use self::reader::{Reader, Stop};
use self::scheduler::Scheduler;
use self::slow_clients::SlowClients;
use self::step::Step;
use self::timers::{IdleTimeout, Timer};
use self::window::{Extent, Resources};
use crate::op::{Clock, KeyHasher, ShardId, Time};
use crate::protocol::watch::{CloseReason, ConnectionEvent};
use crate::protocol::{Admin, Context, Voice};
use crate::shard::buffer::{Account, Buffer};
use crate::shard::exchange::{Batch, Payload, Router, Traffic};
use crate::shard::host::Host;
use crate::shard::ids::ConnId;
use crate::shard::pool::Pool;
use crate::shard::settings::Settings;

/// What the socket of a client that has had to wait may hold unsent. With the usual megabytes, one
/// that never reads would finish reservation after reservation, and be a newcomer each time.
const QUEUE_LIMIT_BYTES: u32 = 128 << 10;

/// A spare buffer is freed after one to two of these without use.
const TRIM_INTERVAL: Duration = Duration::from_millis(500);

/// What becomes of a connection's admin command.
#[derive(Debug)]
pub enum AdminEvent {
    /// A connection has read an admin command, which must wait for [`AdminEvent::Due`].
    Read(ConnId, Admin, Voice, Box<[u8]>),
    /// All before its admin command is done and sent. It waits for `handle_admin_reply`.
    Due(ConnId),
    /// It has closed before its admin command was done.
    Abandoned(ConnId),
    /// A client has come or gone while somebody watches for that.
    Connection(Box<ConnectionEvent>),
}

enum Reservation {
    Made(Buffer),
    /// The connection stands in line, and is served again when there is room.
    Awaited,
    /// The system has no memory for it.
    Failed,
}

pub struct Frontend {
    host: Rc<dyn Host>,
    /// Also holds the time of this turn.
    context: Context,
    commands_per_window: usize,
    connections: Connections,
    resources: Resources,
    scheduler: Scheduler,
    /// Whether the scheduler's connections have been left without batches, and so come first.
    is_backed_up: bool,
    slow_clients: SlowClients,
    timers: Timers,
    counters: Counters,
    latency: Latency,
    reports_connections: bool,
    events: VecDeque<AdminEvent>,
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
            commands_per_window: settings.commands_per_turn,
            connections: Connections::default(),
            resources: Resources {
                router: Router::new(id, settings.store.shards, hasher, budget_bytes / 4),
                budget: Budget::new(budget_bytes),
                steps: Pool::default(),
            },
            scheduler: Scheduler::default(),
            is_backed_up: false,
            slow_clients: SlowClients::default(),
            timers: Timers {
                slow_clients: Timer::every(pace::CHECK_INTERVAL),
                trim: Timer::every(TRIM_INTERVAL),
                idle: settings.idle_timeout.map(IdleTimeout::new),
            },
            counters: Counters::default(),
            latency: Latency::new(),
            reports_connections: false,
            events: VecDeque::new(),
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
        self.counters.total_connections += u64::from(!origin.internal);
        let peer = self.host.peer(origin.socket);
        tracing::trace!(%peer, "connected");
        let id = self.connections.insert(Connection::new(origin, peer, &self.context));
        self.report(id, None);
        id
    }

    pub fn handle_rejection(&mut self) {
        self.counters.rejected_connections += 1;
    }

    #[inline]
    pub fn handle_input(&mut self, id: ConnId, bytes: &[u8]) {
        let may_start = self.may_start();
        let conn = &mut self.connections[id];
        conn.note_traffic(bytes.len(), self.context.clock.now);
        conn.totals.bytes_read += bytes.len() as u64;
        self.counters.bytes_read += if conn.origin().internal { 0 } else { bytes.len() as u64 };
        match conn.phase() {
            _ if conn.input() >= Input::Ended => {}
            Phase::Closed => {}
            Phase::Reading { .. } if conn.inbox.is_empty() && may_start => {
                self.connections.enter(id, Phase::ACTIVE);
                self.read_borrowed(id, bytes);
            }
            Phase::Reading { need } if conn.inbox.len() + bytes.len() >= need => {
                conn.inbox.push(bytes, &mut self.resources.budget);
                self.wake(id);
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
            self.close(id);
        }
    }

    pub fn handle_hang_up(&mut self, id: ConnId) {
        self.connections[id].end_input(Input::HungUp);
        match self.connections[id].phase() {
            Phase::Waiting => self.scheduler.note_hang_up(id),
            Phase::Suspended if !self.connections[id].window.has_step() => self.wake(id),
            _ => {}
        }
    }

    #[inline]
    pub fn handle_progress(&mut self, id: ConnId, len: usize) {
        let conn = &mut self.connections[id];
        conn.note_traffic(len, self.context.clock.now);
        conn.totals.bytes_written += len as u64;
        self.counters.bytes_written += if conn.origin().internal { 0 } else { len as u64 };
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
                self.limit_queue(id, false);
            }
            self.wake(id);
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
                self.settle(id, acked_at);
            }
        }
    }

    /// Notes that a backend is ready for the calls that it left pending.
    pub fn handle_resume(&mut self, id: ConnId) {
        let Some(conn) = self.connections.get_mut(id) else { return };
        conn.window.note_resume();
        if conn.phase() == Phase::Suspended && !conn.window.is_pending() {
            self.wake(id);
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
        self.end_window(id);
        wants_more
    }

    /// Lets a watcher wait for [`Self::handle_resume`], or for its client to go.
    pub fn suspend(&mut self, id: ConnId) {
        self.connections.enter(id, Phase::ACTIVE);
        self.connections.enter(id, Phase::Suspended);
    }

    pub fn report_connections(&mut self, is_wanted: bool) {
        self.reports_connections = is_wanted;
    }

    /// Closes a connection once its replies so far are sent.
    pub fn quit(&mut self, id: ConnId) {
        self.connections[id].end_input(Input::Quit);
    }

    /// Does what is due by the clock, and gives each connection in the scheduler one turn. Call it
    /// after the turn's events, which may show that a client is neither idle nor stalled.
    #[inline]
    pub fn schedule(&mut self) {
        self.run_timers();
        for _ in 0..self.scheduler.len() {
            if !self.resources.router.has_batches() {
                return self.is_backed_up = true;
            }
            let Some((id, admitted)) = self.scheduler.pop(&self.resources.budget) else { break };
            self.connections.enter(id, Phase::Active { admitted });
            self.advance(id);
        }
        self.is_backed_up = false;
    }

    /// Brings the core under pressure or out of it, as its buffers call for.
    #[inline]
    pub fn review_pressure(&mut self) {
        let Resources { router, budget, .. } = &mut self.resources;
        if budget.review(router.held_bytes(), self.scheduler.waiters() > 0) {
            for id in self.connections.ids() {
                let Some(conn) = self.connections.get_mut(id) else { continue };
                self.slow_clients.ration(id, conn);
                self.connections.mark_changed(id);
            }
        }
    }

    #[inline]
    pub fn poll_batch(&mut self) -> Option<(ShardId, Box<Batch>)> {
        self.resources.router.poll_batch(self.context.clock)
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<AdminEvent> {
        self.events.pop_front()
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
        let Resources { router, budget, steps } = &self.resources;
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
        self.connections.remove(id);
    }

    /// Whether it has batches or events to be polled.
    #[inline]
    pub fn has_unsent(&self) -> bool {
        self.resources.router.has_unsent() || !self.events.is_empty()
    }

    /// Whether [`Self::schedule`] would serve a connection.
    #[inline]
    pub fn has_runnable(&self) -> bool {
        self.resources.router.has_batches() && self.scheduler.has_next(&self.resources.budget)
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
        (self.counters, self.resources.router.traffic())
    }

    pub fn latency(&self) -> &Latency {
        &self.latency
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
        (self.counters, self.latency) = (Counters::default(), Latency::new());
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

    /// Whether a connection may start a window without queueing.
    #[inline]
    fn may_start(&self) -> bool {
        !self.is_backed_up && self.resources.router.has_batches()
    }

    /// Ends a connection's wait for its client or for a backend.
    #[inline]
    fn wake(&mut self, id: ConnId) {
        self.connections.enter(id, Phase::ACTIVE);
        if self.may_start() { self.advance(id) } else { self.yield_turn(id) }
    }

    /// Lets an active connection wait for its client if it has nothing else to do, and otherwise
    /// for the next turn.
    #[inline]
    fn yield_turn(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        if conn.is_caught_up() && !conn.window.has_step() {
            return self.connections.enter(id, Phase::Reading { need: 1 });
        }
        self.connections.enter(id, Phase::Queued);
        self.scheduler.push(id);
    }

    /// Does the next thing for an active connection. The router must have batches.
    #[inline]
    fn advance(&mut self, id: ConnId) {
        let conn = &mut self.connections[id];
        if conn.window.has_step() {
            self.send_parked(id);
        } else if conn.has_admin() {
            self.connections.enter(id, Phase::Running);
            self.events.push_back(AdminEvent::Due(id));
        } else if conn.input() == Input::Quit {
            self.close(id);
        } else if let Some(front) = conn.inbox.take_front() {
            self.read_inbox(id, front);
        } else {
            self.await_input(id, 1);
        }
    }

    /// The usual case: whole commands, parsed where the kernel put them.
    #[inline]
    fn read_borrowed(&mut self, id: ConnId, bytes: &[u8]) {
        let (step, taken, stop) = self.read_step(id, bytes, false);
        let Resources { router, budget, .. } = &mut self.resources;
        let (inbox, rest) = (&mut self.connections[id].inbox, &bytes[taken..]);
        match &stop {
            // A value that has begun gets its whole room now, or it would be moved there next.
            &Stop::Need(need) if !rest.is_empty() && need <= budget.share_bytes() => {
                inbox.start(budget.take(need), rest)
            }
            Stop::Value(owner, value) => {
                let value = budget.copy_of(&bytes[value.clone()]);
                router.open_calls(*owner).attach(Payload::Value(value));
                inbox.push(rest, budget);
            }
            _ => inbox.push(rest, budget),
        }
        self.launch(id, step, stop);
    }

    fn read_inbox(&mut self, id: ConnId, front: Buffer) {
        let (step, taken, stop) = self.read_step(id, front.pending(), true);
        let Resources { router, budget, .. } = &mut self.resources;
        let inbox = &mut self.connections[id].inbox;
        if let Stop::Value(owner, value) = &stop {
            let value = inbox.cut_out(front, taken, value.clone(), budget);
            router.open_calls(*owner).attach(Payload::Value(value));
        } else {
            inbox.consume(front, taken, budget);
        }
        self.launch(id, step, stop);
    }

    #[inline]
    fn read_step(
        &mut self,
        id: ConnId,
        input: &[u8],
        owns_input: bool,
    ) -> (Box<Step>, usize, Stop) {
        self.review_pressure();
        let mut step: Box<Step> = self.resources.steps.take().unwrap_or_default();
        let reader = Reader {
            conn: &mut self.connections[id],
            step: &mut step,
            resources: &mut self.resources,
            context: &mut self.context,
            process: &*self.host,
            commands_per_window: self.commands_per_window,
            owns_input,
            may_guess: self.scheduler.waiters() == 0,
        };
        let (taken, stop) = reader.read(input);
        (step, taken, stop)
    }

    /// Sets a step going that has just been read, or waits for what the parser needs.
    #[inline]
    fn launch(&mut self, id: ConnId, step: Box<Step>, stop: Stop) {
        let conn = &mut self.connections[id];
        let mut so_far = None;
        match stop {
            Stop::Need(need) if step.is_empty() && !conn.window.has_output() => {
                self.resources.recycle(step);
                return self.await_input(id, need);
            }
            Stop::NextStep(extent) => so_far = Some(extent),
            Stop::Login { accepted } => {
                self.counters.auth_cmds += 1;
                self.counters.auth_errors += u64::from(!accepted);
            }
            Stop::Admin(admin, voice, prefix) => {
                tracing::trace!(peer = %conn.peer(), "{}", admin.verb());
                conn.set_has_admin(true);
                self.events.push_back(AdminEvent::Read(id, admin, voice, prefix));
            }
            Stop::Full => self.counters.conn_yields += u64::from(!conn.inbox.is_empty()),
            Stop::Need(_) | Stop::Value(..) => {}
        }
        let (requests, ready) = (step.requests(), conn.last_active());
        conn.totals.requests += u64::from(requests[0] + requests[1]);
        self.latency.start_step(&mut conn.stopwatch, requests, ready, self.context.clock.now);
        self.dispatch(id, step, so_far);
    }

    #[inline]
    fn dispatch(&mut self, id: ConnId, step: Box<Step>, so_far: Option<Extent>) {
        let conn = &mut self.connections[id];
        conn.window.dispatch(step, so_far, conn.caller(id), &mut self.resources);
        if conn.window.has_calls_out() {
            self.connections.enter(id, Phase::Running);
        } else {
            self.settle(id, None);
        }
    }

    /// Takes the replies of a step that is back, and goes on with its window or ends it.
    #[inline]
    fn settle(&mut self, id: ConnId, acked_at: Option<Time>) {
        let (conn, now) = (&mut self.connections[id], acked_at.unwrap_or(self.context.clock.now));
        let timed = conn.window.step().filter(|_| self.latency.wants(&conn.stopwatch, now));
        let largest = timed.and_then(|step| step.largest(&mut self.resources.router));
        conn.window.settle(&mut self.resources);
        if !conn.window.goes_on() && !conn.window.has_step() {
            let stopwatch = std::mem::take(&mut conn.stopwatch);
            if let Some(largest) = &largest {
                let ended = acked_at.unwrap_or_else(|| self.host.now().max(now));
                self.latency.record(stopwatch, ended, *largest, conn.peer());
            }
        }
        match conn.window.goes_on() {
            true if self.resources.router.has_batches() => self.advance(id),
            true => self.yield_turn(id),
            false => self.end_window(id),
        }
    }

    /// Offers the output to the driver, unless there is nothing to say or nobody to hear it.
    #[inline]
    fn end_window(&mut self, id: ConnId) {
        let conn = &mut self.connections[id];
        if let Some(output) = conn.window.output().filter(|_| !conn.is_write_closed()) {
            let (account, size) = (output.account(), output.size() as u32);
            self.connections.enter(id, Phase::Sending { account, size });
            return self.slow_clients.suspect(&self.connections[id]);
        }
        conn.window.take_output().into_iter().for_each(|output| self.resources.budget.put(output));
        self.yield_turn(id);
    }

    /// Sends postponed calls again, once their backends are ready and the first has room.
    fn send_parked(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        if conn.window.is_pending() {
            return self.connections.enter(id, Phase::Suspended);
        }
        let write_closed = conn.is_write_closed();
        let wanted = conn.window.room_wanted(self.resources.budget.share_bytes());
        let room = match wanted.filter(|_| !write_closed) {
            None => Payload::Inline,
            Some((bytes, is_known)) => match self.reserve(id, bytes) {
                Reservation::Made(room) => Payload::Room(room),
                Reservation::Awaited => return,
                Reservation::Failed if is_known => Payload::Unavailable,
                Reservation::Failed => Payload::Inline,
            },
        };
        let step = self.connections[id].window.unpark(room, write_closed, &mut self.resources);
        self.dispatch(id, step, None);
    }

    /// Waits until the inbox holds `need` bytes. A large value gets its whole room first, or many
    /// half-read ones could fill the budget with none able to finish.
    #[inline]
    fn await_input(&mut self, id: ConnId, need: usize) {
        let (conn, share_bytes) = (&self.connections[id], self.resources.budget.share_bytes());
        if conn.input() >= Input::Ended && conn.inbox.len() < need {
            return self.close(id);
        }
        if conn.inbox.front_len() < need && !conn.inbox.suits(need, share_bytes) {
            let room = match need > share_bytes {
                true => self.reserve(id, need),
                false => Reservation::Made(self.resources.budget.take(need)),
            };
            match room {
                Reservation::Made(room) => {
                    self.connections[id].inbox.move_front(room, &mut self.resources.budget)
                }
                Reservation::Awaited => return,
                Reservation::Failed => {
                    self.connections[id].refuse_next_value();
                    return self.yield_turn(id);
                }
            }
        }
        let inbox = &mut self.connections[id].inbox;
        inbox.gather(&mut self.resources.budget);
        if inbox.front_len() >= need {
            return self.yield_turn(id);
        }
        self.connections.enter(id, Phase::Reading { need });
    }

    fn reserve(&mut self, id: ConnId, bytes: usize) -> Reservation {
        let (conn, budget) = (&self.connections[id], &mut self.resources.budget);
        let admitted = if let Phase::Active { admitted } = conn.phase() { admitted } else { None };
        let account = admitted.or_else(|| self.scheduler.admit(bytes, budget));
        let reservation = match account.map(|account| budget.reserve(account, bytes)) {
            Some(Some(buffer)) => Reservation::Made(buffer),
            Some(None) => {
                self.counters.buffer_failures += 1;
                Reservation::Failed
            }
            None => {
                self.counters.buffer_waits += 1;
                self.scheduler.push_waiter(id, bytes, conn.input() > Input::Open);
                self.connections.enter(id, Phase::Waiting);
                Reservation::Awaited
            }
        };
        if self.scheduler.waiters() > 0 && account != Some(Account::Main) {
            self.limit_queue(id, true);
        }
        reservation
    }

    #[inline]
    fn limit_queue(&mut self, id: ConnId, limited: bool) {
        let conn = &mut self.connections[id];
        if conn.set_queue_limited(limited) {
            self.host.limit_queue(conn.origin().socket, limited.then_some(QUEUE_LIMIT_BYTES));
        }
    }

    fn report(&mut self, id: ConnId, closed: Option<CloseReason>) {
        let conn = &self.connections[id];
        if self.reports_connections && !conn.origin().internal {
            let event = ConnectionEvent { fd: conn.origin().socket.0, peer: conn.peer().0, closed };
            self.events.push_back(AdminEvent::Connection(event.into()));
        }
    }

    fn close(&mut self, id: ConnId) {
        let has_failed = self.connections[id].is_write_closed();
        self.close_for(id, if has_failed { CloseReason::Error } else { CloseReason::Normal });
    }

    fn close_for(&mut self, id: ConnId, reason: CloseReason) {
        self.report(id, Some(reason));
        self.connections.enter(id, Phase::Closed);
        let conn = &mut self.connections[id];
        tracing::trace!(peer = %conn.peer(), "disconnected");
        conn.inbox.clear(&mut self.resources.budget);
        conn.window.clear(&mut self.resources);
        if conn.has_admin() {
            self.events.push_back(AdminEvent::Abandoned(id));
        }
    }

    #[inline]
    fn run_timers(&mut self) {
        let now = self.context.clock.now;
        let Resources { router, budget, steps } = &mut self.resources;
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
                self.counters.slow_kicks += 1;
                self.close_for(id, CloseReason::Error);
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
            self.counters.idle_kicks += 1;
            self.close_for(id, CloseReason::IdleTimeout);
        }
    }
}
