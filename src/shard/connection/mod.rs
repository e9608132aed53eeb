//! The side of a shard that serves connections.
//!
//! A connection goes round one loop. In its turn it parses a window and sends it off. When that is
//! home it sends the replies, and only then parses the next. The order of replies, barriers,
//! fairness and back-pressure all follow from there being one window at a time.

mod detach;
mod inbox;
mod journal;
mod large_value;
mod link;
mod pace;
mod slow_clients;
mod state;
mod table;
mod timers;
mod turn;
mod windows;

use std::collections::VecDeque;
use std::rc::Rc;

pub use self::detach::{ClientPause, Detached, Obstacle};
pub use self::journal::AdminEvent;
pub use self::state::{Connection, Intake, Origin, Phase};
pub use self::table::Connections;

use self::journal::Journal;
use self::slow_clients::SlowClients;
use self::state::Input;
use self::timers::Timers;
use self::windows::Windows;
use crate::op::{Clock, KeyHasher, ShardId, Time};
use crate::protocol::watch::CloseReason;
use crate::shard::budget::{Budget, Buffer, ReservationQueue};
use crate::shard::host::Host;
use crate::shard::ids::ConnId;
use crate::shard::observe::Gauges;
use crate::shard::settings::Settings;
use crate::shard::window::{Return, Window};

pub struct Frontend {
    host: Rc<dyn Host>,
    pub(super) connections: Connections,
    /// The connections that are ready for a turn.
    ready: VecDeque<ConnId>,
    windows: Windows,
    budget: Budget,
    waiting: ReservationQueue,
    slow_clients: SlowClients,
    timers: Timers,
    pub(super) journal: Journal,
    pause: ClientPause,
}

impl Frontend {
    pub fn new(id: ShardId, settings: &Settings, hasher: KeyHasher, host: Rc<dyn Host>) -> Self {
        Self {
            windows: Windows::new(id, settings, hasher, host.clone()),
            host,
            connections: Connections::default(),
            ready: VecDeque::new(),
            budget: Budget::new(settings.buffer_budget_bytes),
            waiting: ReservationQueue::default(),
            slow_clients: SlowClients::default(),
            timers: Timers::new(settings.idle_timeout),
            journal: Journal::new(),
            pause: ClientPause::Off,
        }
    }

    #[inline]
    pub fn clock(&self) -> Clock {
        self.windows.context().clock
    }

    #[inline]
    pub fn handle_time(&mut self, clock: Clock) {
        if clock.now >= self.clock().now {
            self.windows.set_clock(clock);
        }
    }

    pub fn handle_open(&mut self, origin: Origin) -> ConnId {
        self.journal.counters.total_connections += u64::from(!origin.internal);
        let peer = self.host.peer(origin.socket);
        tracing::trace!(%peer, "connected");
        let id = self.connections.insert(Connection::new(origin, peer, self.windows.context()));
        self.journal.report(&self.connections[id], None);
        id
    }

    /// Counts a client that was turned away at the connection limit.
    pub fn handle_rejection(&mut self) {
        self.journal.counters.rejected_connections += 1;
    }

    /// Takes bytes from a client, whatever [`Self::intake`] says: a read cannot be stopped at once.
    #[inline]
    pub fn handle_input(&mut self, id: ConnId, bytes: &[u8]) {
        let (now, conn) = (self.clock().now, &mut self.connections[id]);
        self.journal.note_read(conn, bytes.len(), now);
        if conn.input() < Input::Ended && conn.phase() != Phase::Closed {
            conn.inbox.push(bytes, &mut self.budget);
            self.review_input(id);
        }
    }

    /// Notes that no more input will come. The commands that are complete still run.
    pub fn handle_input_end(&mut self, id: ConnId) {
        self.handle_hang_up(id);
        self.connections[id].end_input(Input::Ended);
        self.connections.note_input(id);
        if matches!(self.connections[id].phase(), Phase::Reading { .. }) {
            self.close(id);
        }
    }

    /// Notes that a client has closed its side, although its input has not all been read.
    pub fn handle_hang_up(&mut self, id: ConnId) {
        self.connections[id].end_input(Input::HungUp);
        match self.connections[id].phase() {
            Phase::Waiting => self.waiting.note_hang_up(id),
            Phase::Suspended => self.end_turn(id),
            _ => {}
        }
    }

    /// Notes that the socket took `len` bytes of the output.
    #[inline]
    pub fn handle_progress(&mut self, id: ConnId, len: usize) {
        let now = self.clock().now;
        self.journal.note_written(&mut self.connections[id], len, now);
    }

    /// Takes back output, which has all gone out if `is_sent`, and otherwise never will.
    #[inline]
    pub fn handle_output_done(&mut self, id: ConnId, output: Buffer, is_sent: bool) {
        self.budget.put(output);
        if !is_sent {
            self.connections[id].close_write();
        }
        if self.connections[id].phase() != Phase::Closed {
            self.end_turn(id);
        }
    }

    /// Takes back a window, with all its replies or as many as its output holds.
    #[inline]
    pub(super) fn handle_window(&mut self, mut window: Window) {
        let (id, now) = (window.body().caller().conn, self.clock().now);
        let Return { output, scratch, sent_bytes, acked_at } = window.arrive();
        self.budget.put(scratch);
        let conn = &mut self.connections[id];
        if sent_bytes > 0 {
            self.journal.note_written(conn, sent_bytes, now);
        }
        if window.is_done() {
            self.journal.note_done(conn, &window, (now, acked_at), &*self.host);
            if let Some(mean_bytes) = window.mean_reply_bytes() {
                conn.reply_hint_bytes = mean_bytes.max(conn.reply_hint_bytes / 2);
            }
            self.windows.close(window, conn, &mut self.budget);
        } else {
            return self.park(id, window, output);
        }
        self.send(id, output);
    }

    /// Ends a [`Self::suspend`]. It does nothing if the connection has resumed or closed since.
    pub(super) fn handle_resume(&mut self, id: ConnId) {
        if self.connections.get(id).is_some_and(|conn| conn.phase() == Phase::Suspended) {
            self.end_turn(id);
        }
    }

    /// Sends the reply to an admin command, or a part of it if there is `more`. Returns whether
    /// [`AdminEvent::Due`] will ask for the rest.
    pub(super) fn handle_admin_reply(&mut self, id: ConnId, bytes: &[u8], more: bool) -> bool {
        let conn = &mut self.connections[id];
        let wants_more = more && (bytes.is_empty() || !conn.is_write_closed());
        conn.set_admin(conn.admin().filter(|_| wants_more));
        let output = self.budget.copy_of(bytes);
        self.send(id, output);
        wants_more
    }

    /// Lets an admin command wait for [`Self::handle_resume`], or for its client to go.
    pub(super) fn suspend(&mut self, id: ConnId) {
        self.connections.enter(id, Phase::Suspended);
    }

    /// Closes a connection once its replies so far are sent.
    pub(super) fn quit(&mut self, id: ConnId) {
        self.connections[id].end_input(Input::Quit);
    }

    /// Closes a connection without waiting for its client. Only what it has started still runs.
    pub(super) fn disconnect(&mut self, id: ConnId) {
        self.quit(id);
        match self.connections[id].phase() {
            Phase::Reading { .. } | Phase::Sending { .. } => self.close_for(id, CloseReason::Error),
            _ => self.handle_hang_up(id),
        }
    }

    /// Runs the timers, and gives each ready connection one turn. `depart` gets their windows. Call
    /// it after the turn's events, since those may show that a client is neither idle nor stalled.
    #[inline]
    pub(super) fn schedule(&mut self, mut depart: impl FnMut(Window)) {
        self.run_timers();
        let mut turns = self.ready.len();
        loop {
            let (id, admitted) = match self.waiting.pop(&self.budget) {
                Some((id, account)) => (id, Some(account)),
                None if turns == 0 => return,
                None => {
                    turns -= 1;
                    (self.ready.pop_front().expect("only its turn takes a connection out"), None)
                }
            };
            self.review_pressure();
            self.take_turn(id, admitted).into_iter().for_each(&mut depart);
        }
    }

    /// Brings the core under pressure or out of it, as its buffers call for.
    #[inline]
    pub(super) fn review_pressure(&mut self) {
        if self.budget.review(!self.waiting.is_empty()) {
            self.slow_clients.ration(&mut self.connections);
        }
    }

    /// A connection for which [`Self::poll_output`], [`Self::intake`] or [`Self::is_closed`] may
    /// have a new answer.
    #[inline]
    pub fn poll_changed(&mut self) -> Option<ConnId> {
        self.connections.poll_changed()
    }

    /// The bytes to send next. No more come until they are back by [`Self::handle_output_done`].
    #[inline]
    pub fn poll_output(&mut self, id: ConnId) -> Option<Buffer> {
        self.connections[id].output.take()
    }

    /// When a turn must run at the latest.
    pub fn poll_timeout(&self) -> Option<Time> {
        // A window that is running may come back as an ack, which wakes nobody. Its buffers must
        // still be freed.
        let may_trim =
            self.budget.has_spares() || self.windows.has_spares() || self.connections.running() > 0;
        let checks_pace = self.slow_clients.is_needed(&self.waiting, &self.budget);
        self.timers.next_due(checks_pace, may_trim, self.connections.clients() > 0)
    }

    #[inline]
    pub fn intake(&self, id: ConnId) -> Intake {
        self.connections[id].intake(self.budget.is_under_pressure())
    }

    /// Whether the connection is done with, and waits for [`Self::release`].
    #[inline]
    pub fn is_closed(&self, id: ConnId) -> bool {
        self.connections[id].phase() == Phase::Closed
    }

    /// Frees the id of a closed connection, of which no more events will come.
    pub fn release(&mut self, id: ConnId) {
        self.journal.note_release(&self.connections[id]);
        self.connections.remove(id);
    }

    /// Whether [`Self::schedule`] would give a connection a turn.
    #[inline]
    pub(super) fn has_runnable(&self) -> bool {
        !self.ready.is_empty() || self.waiting.has_next(&self.budget)
    }

    /// Whether this core must be woken for an ack: a window whose replies another core has sent.
    #[inline]
    pub fn awaits_acks(&self) -> bool {
        // Under pressure a core does not read ahead, so it cannot tell that a client has more to say.
        self.budget.is_under_pressure()
            || !self.waiting.is_empty()
            || self.connections.any_input_pending()
    }

    pub(super) fn gauges(&mut self) -> Gauges {
        self.review_pressure();
        Gauges {
            clients: self.connections.clients(),
            buffer_bytes: self.budget.held_bytes(),
            buffer_waiters: self.waiting.len(),
            under_pressure: self.budget.is_under_pressure(),
        }
    }

    /// Panics if anything is still held with no connection left.
    pub fn check(&self) {
        if self.connections.is_empty() {
            assert_eq!(self.budget.held_bytes(), 0, "a buffer or a window is still held");
            assert!(self.ready.is_empty() && self.waiting.is_empty(), "a connection is queued");
        }
    }

    #[inline(always)]
    fn review_input(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        if matches!(conn.phase(), Phase::Reading { need } if conn.inbox.len() >= need) {
            return self.queue(id);
        }
        match conn.is_link() {
            true => self.journal.tell(AdminEvent::LinkInput(id)),
            false => self.slow_clients.suspect(conn),
        }
        self.connections.note_input(id);
    }

    #[inline]
    fn run_timers(&mut self) {
        let now = self.clock().now;
        if self.timers.trim.fires(now) {
            self.budget.trim();
            self.windows.trim();
        }
        if self.budget.is_under_pressure() {
            // The last buffers may have come back since the shard last had work.
            self.review_pressure();
        }
        if self.slow_clients.is_needed(&self.waiting, &self.budget) && self.timers.pace.fires(now) {
            let Self { connections, waiting, budget, journal, host, .. } = self;
            for (id, cause) in
                self.slow_clients.check(connections, waiting, budget, journal, &**host)
            {
                self.journal.note_slow_kick(&self.connections[id], cause);
                self.close_for(id, CloseReason::Error);
            }
        }
        for id in self.timers.idle_connections(&self.connections, now, &*self.host) {
            tracing::debug!(peer = %self.connections[id].peer(), "dropped a client: it was idle");
            self.journal.counters.idle_kicks += 1;
            self.close_for(id, CloseReason::IdleTimeout);
        }
    }
}
