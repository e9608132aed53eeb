//! One connection while it is being served: from the end of one wait to the start of the next.

use super::connection::{Input, Phase};
use super::connections::Connections;
use super::journal::{AdminEvent, Journal};
use super::reader::{Reader, Stop};
use super::scheduler::Scheduler;
use super::slow_clients::SlowClients;
use super::step::Step;
use super::window::{Extent, Resources};
use crate::op::Time;
use crate::protocol::Context;
use crate::protocol::watch::CloseReason;
use crate::shard::buffer::{Account, Buffer};
use crate::shard::exchange::Payload;
use crate::shard::host::Host;
use crate::shard::ids::ConnId;

/// What the socket of a client that has had to wait may hold unsent. With the usual megabytes, one
/// that never reads would finish reservation after reservation, and be a newcomer each time.
const QUEUE_LIMIT_BYTES: u32 = 128 << 10;

enum Reservation {
    Made(Buffer),
    /// The connection stands in line, and is served again when there is room.
    Awaited,
    /// The system has no memory for it.
    Failed,
}

/// A connection, with the parts of its frontend that serving it takes.
pub struct Serving<'a> {
    pub id: ConnId,
    pub host: &'a dyn Host,
    pub context: &'a mut Context,
    pub connections: &'a mut Connections,
    pub resources: &'a mut Resources,
    pub scheduler: &'a mut Scheduler,
    pub slow_clients: &'a mut SlowClients,
    pub journal: &'a mut Journal,
}

impl Serving<'_> {
    /// Ends a connection's wait for its client or for a backend.
    #[inline]
    pub fn wake(&mut self) {
        self.enter(Phase::ACTIVE);
        if self.scheduler.lets_through(&self.resources.router) {
            self.advance()
        } else {
            self.yield_turn()
        }
    }

    /// Lets the connection wait for its client if it has nothing else to do, and otherwise
    /// for the next turn.
    #[inline]
    fn yield_turn(&mut self) {
        let conn = &self.connections[self.id];
        if conn.is_caught_up() && !conn.window.has_step() {
            return self.enter(Phase::Reading { need: 1 });
        }
        self.enter(Phase::Queued);
        self.scheduler.push(self.id);
    }

    /// Does the next thing. The router must have batches.
    #[inline]
    pub fn advance(&mut self) {
        let conn = &mut self.connections[self.id];
        if conn.window.has_step() {
            self.send_parked();
        } else if conn.has_admin() {
            self.enter(Phase::Running);
            self.journal.tell(AdminEvent::Due(self.id));
        } else if conn.input() == Input::Quit {
            self.close();
        } else if let Some(front) = conn.inbox.take_front() {
            self.read_inbox(front);
        } else {
            self.await_input(1);
        }
    }

    /// The usual case: whole commands, parsed where the kernel put them.
    #[inline]
    pub fn read_borrowed(&mut self, bytes: &[u8]) {
        let (step, taken, stop) = self.read_step(bytes, false);
        let Resources { router, budget, .. } = &mut *self.resources;
        let (inbox, rest) = (&mut self.connections[self.id].inbox, &bytes[taken..]);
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
        self.launch(step, stop);
    }

    fn read_inbox(&mut self, front: Buffer) {
        let (step, taken, stop) = self.read_step(front.pending(), true);
        let Resources { router, budget, .. } = &mut *self.resources;
        let inbox = &mut self.connections[self.id].inbox;
        if let Stop::Value(owner, value) = &stop {
            let value = inbox.cut_out(front, taken, value.clone(), budget);
            router.open_calls(*owner).attach(Payload::Value(value));
        } else {
            inbox.consume(front, taken, budget);
        }
        self.launch(step, stop);
    }

    #[inline]
    fn read_step(&mut self, input: &[u8], owns_input: bool) -> (Box<Step>, usize, Stop) {
        review_pressure(self.connections, self.resources, self.scheduler, self.slow_clients);
        let mut step: Box<Step> = self.resources.steps.take().unwrap_or_default();
        let reader = Reader {
            conn: &mut self.connections[self.id],
            step: &mut step,
            resources: self.resources,
            context: self.context,
            process: self.host,
            owns_input,
            may_guess: self.scheduler.waiters() == 0,
        };
        let (taken, stop) = reader.read(input);
        (step, taken, stop)
    }

    /// Sets a step going that has just been read, or waits for what the parser needs.
    #[inline]
    fn launch(&mut self, step: Box<Step>, stop: Stop) {
        let conn = &mut self.connections[self.id];
        let mut so_far = None;
        match stop {
            Stop::Need(need) if step.is_empty() && !conn.window.goes_on() => {
                self.resources.recycle(step);
                return self.await_input(need);
            }
            Stop::NextStep(extent) => so_far = Some(extent),
            Stop::Login { accepted } => {
                self.journal.counters.auth_cmds += 1;
                self.journal.counters.auth_errors += u64::from(!accepted);
            }
            Stop::Denied => {
                self.journal.counters.auth_denied += 1;
                conn.totals.note_denial(conn.peer());
            }
            Stop::Admin(admin, format, prefix) => {
                tracing::trace!(peer = %conn.peer(), "{}", admin.verb());
                conn.set_has_admin(true);
                self.journal.tell(AdminEvent::Read(self.id, admin, format, prefix));
            }
            Stop::Full => self.journal.counters.conn_yields += u64::from(!conn.inbox.is_empty()),
            Stop::Need(_) | Stop::Value(..) => {}
        }
        let (requests, ready) = (step.requests(), conn.last_active());
        conn.totals.requests += u64::from(requests[0] + requests[1]);
        self.journal.latency.start_step(
            &mut conn.stopwatch,
            requests,
            ready,
            self.context.clock.now,
        );
        self.dispatch(step, so_far);
    }

    #[inline]
    fn dispatch(&mut self, step: Box<Step>, so_far: Option<Extent>) {
        let conn = &mut self.connections[self.id];
        conn.window.dispatch(step, so_far, conn.caller(self.id), self.resources);
        if conn.window.has_calls_out() {
            self.enter(Phase::Running);
        } else {
            self.settle(None);
        }
    }

    /// Takes the replies of a step that is back, and goes on with its window or ends it.
    #[inline]
    pub fn settle(&mut self, acked_at: Option<Time>) {
        let (conn, now) =
            (&mut self.connections[self.id], acked_at.unwrap_or(self.context.clock.now));
        let timed = conn.window.step().filter(|_| self.journal.latency.wants(&conn.stopwatch, now));
        let largest = timed.and_then(|step| step.largest(&mut self.resources.router));
        conn.window.settle(self.resources);
        if !conn.window.goes_on() && !conn.window.has_step() {
            let stopwatch = std::mem::take(&mut conn.stopwatch);
            if let Some(largest) = &largest {
                let ended = acked_at.unwrap_or_else(|| self.host.now().max(now));
                self.journal.latency.record(stopwatch, ended, *largest, conn.peer());
            }
        }
        match conn.window.goes_on() {
            true if self.resources.router.has_batches() => self.advance(),
            true => self.yield_turn(),
            false => self.end_window(),
        }
    }

    /// Offers the output to the driver, unless there is nothing to say or nobody to hear it.
    #[inline]
    pub fn end_window(&mut self) {
        let conn = &mut self.connections[self.id];
        if let Some(output) = conn.window.output().filter(|_| !conn.is_write_closed()) {
            let (account, size) = (output.account(), output.size() as u32);
            self.enter(Phase::Sending { account, size });
            return self.slow_clients.suspect(&self.connections[self.id]);
        }
        conn.window.take_output().into_iter().for_each(|output| self.resources.budget.put(output));
        self.yield_turn();
    }

    /// Sends postponed calls again, once their backends are ready and the first has room.
    fn send_parked(&mut self) {
        let conn = &self.connections[self.id];
        if conn.window.is_pending() {
            return self.enter(Phase::Suspended);
        }
        let write_closed = conn.is_write_closed();
        let wanted = conn.window.room_wanted(self.resources.budget.share_bytes());
        let room = match wanted.filter(|_| !write_closed) {
            None => Payload::Inline,
            Some((bytes, is_known)) => match self.reserve(bytes) {
                Reservation::Made(room) => Payload::Room(room),
                Reservation::Awaited => return,
                Reservation::Failed if is_known => Payload::Unavailable,
                Reservation::Failed => Payload::Inline,
            },
        };
        let step = self.connections[self.id].window.unpark(room, write_closed, self.resources);
        self.dispatch(step, None);
    }

    /// Waits until the inbox holds `need` bytes. A large value gets its whole room first, or many
    /// half-read ones could fill the budget with none able to finish.
    #[inline]
    fn await_input(&mut self, need: usize) {
        let (conn, share_bytes) = (&self.connections[self.id], self.resources.budget.share_bytes());
        if conn.input() >= Input::Ended && conn.inbox.len() < need {
            return self.close();
        }
        if conn.inbox.front_len() < need && !conn.inbox.suits(need, share_bytes) {
            let room = match need > share_bytes {
                true => self.reserve(need),
                false => Reservation::Made(self.resources.budget.take(need)),
            };
            match room {
                Reservation::Made(room) => {
                    self.connections[self.id].inbox.move_front(room, &mut self.resources.budget)
                }
                Reservation::Awaited => return,
                Reservation::Failed => {
                    self.connections[self.id].refuse_next_value();
                    return self.yield_turn();
                }
            }
        }
        let inbox = &mut self.connections[self.id].inbox;
        inbox.gather(&mut self.resources.budget);
        if inbox.front_len() >= need {
            return self.yield_turn();
        }
        self.enter(Phase::Reading { need });
    }

    fn reserve(&mut self, bytes: usize) -> Reservation {
        let (conn, budget) = (&self.connections[self.id], &mut self.resources.budget);
        let admitted = if let Phase::Active { admitted } = conn.phase() { admitted } else { None };
        let account = admitted.or_else(|| self.scheduler.admit(bytes, budget));
        let reservation = match account.map(|account| budget.reserve(account, bytes)) {
            Some(Some(buffer)) => Reservation::Made(buffer),
            Some(None) => {
                self.journal.counters.buffer_failures += 1;
                Reservation::Failed
            }
            None => {
                self.journal.counters.buffer_waits += 1;
                self.scheduler.push_waiter(self.id, bytes, conn.input() > Input::Open);
                self.enter(Phase::Waiting);
                Reservation::Awaited
            }
        };
        if self.scheduler.waiters() > 0 && account != Some(Account::Main) {
            self.limit_queue(true);
        }
        reservation
    }

    #[inline]
    pub fn limit_queue(&mut self, limited: bool) {
        let conn = &mut self.connections[self.id];
        if conn.set_queue_limited(limited) {
            self.host.limit_queue(conn.origin().socket, limited.then_some(QUEUE_LIMIT_BYTES));
        }
    }

    pub fn close(&mut self) {
        let has_failed = self.connections[self.id].is_write_closed();
        self.close_for(if has_failed { CloseReason::Error } else { CloseReason::Normal });
    }

    pub fn close_for(&mut self, reason: CloseReason) {
        self.journal.report(&self.connections[self.id], Some(reason));
        self.enter(Phase::Closed);
        let conn = &mut self.connections[self.id];
        tracing::trace!(peer = %conn.peer(), "disconnected");
        conn.inbox.clear(&mut self.resources.budget);
        conn.window.clear(self.resources);
        if conn.has_admin() {
            self.journal.tell(AdminEvent::Abandoned(self.id));
        }
    }

    #[inline]
    fn enter(&mut self, phase: Phase) {
        self.connections.enter(self.id, phase);
    }
}

/// Brings the core under pressure or out of it, as its buffers call for.
#[inline]
pub fn review_pressure(
    connections: &mut Connections,
    resources: &mut Resources,
    scheduler: &Scheduler,
    slow_clients: &SlowClients,
) {
    if resources.budget.review(resources.router.held_bytes(), scheduler.waiters() > 0) {
        for id in connections.ids() {
            let Some(conn) = connections.get_mut(id) else { continue };
            slow_clients.ration(id, conn);
            connections.mark_changed(id);
        }
    }
}
