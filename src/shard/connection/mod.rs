//! The side of a shard that serves connections.
//!
//! A connection goes round one loop. In its turn it parses a window and sends it off. When that is
//! home it sends the replies, and only then parses the next. The order of replies, barriers,
//! fairness and back-pressure all follow from there being one window at a time.

mod detach;
mod inbox;
mod journal;
mod pace;
mod slow_clients;
mod state;
mod table;
mod timers;
mod windows;

use std::collections::{HashMap, VecDeque};
use std::rc::Rc;

pub use self::detach::Detached;
pub use self::journal::AdminEvent;
pub use self::state::{Connection, Intake, Origin, Phase};
pub use self::table::Connections;

use self::journal::Journal;
use self::slow_clients::SlowClients;
use self::state::Input;
use self::timers::Timers;
use self::windows::{Windows, Wish};
use crate::op::{Clock, KeyHasher, ShardId, Time};
use crate::protocol::watch::CloseReason;
use crate::shard::budget::{Account, Budget, Buffer, ReservationQueue};
use crate::shard::host::Host;
use crate::shard::ids::ConnId;
use crate::shard::observe::{Clients, Counters, Gauges, Latency};
use crate::shard::settings::Settings;
use crate::shard::window::{Return, Window};

/// What the socket of a client that has had to wait may hold unsent. With the usual megabytes, one
/// that never reads would finish reservation after reservation, and be a newcomer each time.
const QUEUE_LIMIT_BYTES: u32 = 128 << 10;

pub struct Frontend {
    host: Rc<dyn Host>,
    connections: Connections,
    /// Those that need nothing but their turn.
    ready: VecDeque<ConnId>,
    windows: Windows,
    budget: Budget,
    waiting: ReservationQueue,
    slow_clients: SlowClients,
    timers: Timers,
    journal: Journal,
    /// What is left of the closed connections that are to go on elsewhere.
    detached: HashMap<ConnId, Detached>,
}

enum Reservation {
    Made(Buffer),
    /// The connection stands in line, and has another turn when there is space.
    Awaited,
    /// The system has no memory for it.
    Failed,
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
            detached: HashMap::new(),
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

    pub fn handle_rejection(&mut self) {
        self.journal.counters.rejected_connections += 1;
    }

    #[inline]
    pub fn handle_input(&mut self, id: ConnId, bytes: &[u8]) {
        let (now, conn) = (self.clock().now, &mut self.connections[id]);
        self.journal.note_read(conn, bytes.len(), now);
        if conn.input() < Input::Ended && conn.phase() != Phase::Closed {
            conn.inbox.push(bytes, &mut self.budget);
            self.review_input(id);
        }
    }

    pub fn receive_value(&mut self, id: ConnId) {
        let (now, conn) = (self.clock().now, &mut self.connections[id]);
        let (Phase::Reading { need }, socket) = (conn.phase(), conn.origin().socket) else {
            return;
        };
        let len = conn.inbox.receive_value(need, |into| self.host.receive_now(socket, into));
        if len > 0 {
            self.journal.note_read(conn, len, now);
            self.review_input(id);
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
            Phase::Waiting => self.waiting.note_hang_up(id),
            Phase::Suspended => self.end_turn(id),
            _ => {}
        }
    }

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
            if self.waiting.is_empty() {
                self.limit_queue(id, false);
            }
            self.end_turn(id);
        }
    }

    /// Takes back a window, with all its replies or as many as its output holds.
    #[inline]
    pub fn handle_window(&mut self, mut window: Window) {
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
            conn.parked = Some(window);
        }
        self.send(id, output);
    }

    /// Ends a [`Self::suspend`], unless the connection has gone on or gone since.
    pub fn handle_resume(&mut self, id: ConnId) {
        if self.connections.get(id).is_some_and(|conn| conn.phase() == Phase::Suspended) {
            self.end_turn(id);
        }
    }

    /// Sends the reply to an admin command, or a part of it if there is `more`. Returns whether
    /// [`AdminEvent::Due`] will ask for the rest.
    pub fn handle_admin_reply(&mut self, id: ConnId, bytes: &[u8], more: bool) -> bool {
        let conn = &mut self.connections[id];
        let wants_more = more && (bytes.is_empty() || !conn.is_write_closed());
        conn.set_has_admin(wants_more);
        let output = self.budget.copy_of(bytes);
        self.send(id, output);
        wants_more
    }

    /// Lets an admin command wait for [`Self::handle_resume`], or for its client to go.
    pub fn suspend(&mut self, id: ConnId) {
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
            Phase::Reading { .. } | Phase::Sending { .. } => self.close_for(id, CloseReason::Error),
            _ => self.handle_hang_up(id),
        }
    }

    /// Does what is due by the clock, and gives each connection that can go on one turn. `depart`
    /// gets their windows. Call it after the turn's events, which may show that a client is neither
    /// idle nor stalled.
    #[inline]
    pub fn schedule(&mut self, mut depart: impl FnMut(Window)) {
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
    pub fn review_pressure(&mut self) {
        if self.budget.review(!self.waiting.is_empty()) {
            self.slow_clients.ration(&mut self.connections);
        }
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
        self.connections[id].output.take()
    }

    pub fn poll_timeout(&self) -> Option<Time> {
        // A window that is away may have come back as an ack, for which nobody wakes us.
        let may_trim =
            self.budget.has_spares() || self.windows.has_spares() || self.connections.running() > 0;
        let checks_pace = self.slow_clients.is_needed(&self.waiting, &self.budget);
        self.timers.next_due(checks_pace, may_trim, self.connections.clients() > 0)
    }

    #[inline]
    pub fn intake(&self, id: ConnId) -> Intake {
        self.connections[id].intake(self.budget.is_under_pressure())
    }

    pub fn release(&mut self, id: ConnId) {
        self.journal.note_release(&self.connections[id]);
        self.connections.remove(id);
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        self.journal.has_events()
    }

    /// Whether [`Self::schedule`] would give a connection a turn.
    #[inline]
    pub fn has_runnable(&self) -> bool {
        !self.ready.is_empty() || self.waiting.has_next(&self.budget)
    }

    /// Whether anything here would stall if an ack lay unread.
    #[inline]
    pub fn awaits_acks(&self) -> bool {
        // Under pressure a core does not read ahead, so it cannot tell that a client has more to say.
        self.budget.is_under_pressure()
            || !self.waiting.is_empty()
            || self.connections.any_input_pending()
    }

    #[inline]
    pub fn connections(&self) -> &Connections {
        &self.connections
    }

    pub fn counters(&self) -> Counters {
        self.journal.counters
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
            buffer_bytes: self.budget.held_bytes(),
            buffer_waiters: self.waiting.len(),
            under_pressure: self.budget.is_under_pressure(),
        }
    }

    pub fn reset_counters(&mut self) {
        self.journal.reset();
    }

    /// Panics if anything is still held with no connection left.
    pub fn check(&self) {
        if self.connections.is_empty() {
            assert_eq!(self.budget.held_bytes(), 0, "a buffer or a window is still held");
            assert!(self.ready.is_empty() && self.waiting.is_empty(), "a connection is queued");
        }
    }

    #[inline]
    fn review_input(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        if matches!(conn.phase(), Phase::Reading { need } if conn.inbox.len() >= need) {
            return self.queue(id);
        }
        self.slow_clients.suspect(conn);
        self.connections.note_input(id);
    }

    /// Does a connection's next thing, and returns its window if that is to leave. If it has waited
    /// for a reservation, the `admitted` account has space for that.
    #[inline]
    fn take_turn(&mut self, id: ConnId, admitted: Option<Account>) -> Option<Window> {
        let conn = &mut self.connections[id];
        if let Some(window) = conn.parked.take() {
            return self.launch(id, window, admitted);
        } else if conn.has_admin() {
            self.connections.enter(id, Phase::Running);
            self.journal.tell(AdminEvent::Due(id));
        } else if conn.input() >= Input::Detached {
            self.close(id);
        } else {
            match self.windows.open((id, conn), &mut self.budget, &mut self.journal) {
                Ok(window) => return self.launch(id, window, None),
                Err(need) => self.await_input(id, need, admitted),
            }
        }
        None
    }

    #[inline]
    fn launch(&mut self, id: ConnId, mut window: Window, from: Option<Account>) -> Option<Window> {
        let (mut reservation, mut has_failed) = (None, false);
        match Windows::wish(&window, &self.connections[id], &self.budget) {
            Wish::Guessed(len)
                if self.waiting.is_empty() && self.budget.fits(Account::Main, len) =>
            {
                reservation = self.budget.reserve(Account::Main, len)
            }
            Wish::Known(len) => match self.reserve(id, len, from) {
                Reservation::Made(buffer) => reservation = Some(buffer),
                Reservation::Failed => has_failed = true,
                Reservation::Awaited => {
                    self.connections[id].parked = Some(window);
                    return None;
                }
            },
            Wish::Guessed(_) | Wish::None => {}
        }
        self.windows.fit_out(
            &mut window,
            (id, &self.connections[id]),
            reservation,
            &mut self.budget,
        );
        if has_failed {
            window.fail_next();
        }
        self.connections.enter(id, Phase::Running);
        Some(window)
    }

    /// Offers output to the driver, unless there is nothing to say or nobody to hear it.
    #[inline]
    fn send(&mut self, id: ConnId, output: Buffer) {
        if output.pending_range().is_empty() || self.connections[id].is_write_closed() {
            self.budget.put(output);
            return self.end_turn(id);
        }
        let (account, size) = (output.account(), output.size() as u32);
        self.connections.enter(id, Phase::Sending { account, size });
        let conn = &mut self.connections[id];
        conn.output = Some(output);
        self.slow_clients.suspect(conn);
    }

    /// Lets a connection wait for its client if it has nothing else to do, and otherwise for a turn.
    #[inline]
    fn end_turn(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        if conn.is_caught_up() && conn.parked.is_none() {
            self.connections.enter(id, Phase::Reading { need: 1 });
        } else {
            self.queue(id);
        }
    }

    #[inline]
    fn queue(&mut self, id: ConnId) {
        self.connections.enter(id, Phase::Queued);
        self.ready.push_back(id);
    }

    /// Waits until the inbox holds `need` bytes. A large value gets its whole buffer first, or many
    /// half-read ones could fill the budget with none able to finish.
    fn await_input(&mut self, id: ConnId, need: usize, admitted: Option<Account>) {
        let (conn, share_bytes) = (&self.connections[id], self.budget.share_bytes());
        if conn.input() >= Input::Ended && conn.inbox.len() < need {
            return self.close(id);
        }
        if conn.inbox.front_len() < need && !conn.inbox.suits(need, share_bytes) {
            let front = match need > share_bytes {
                true => self.reserve(id, need, admitted),
                false => Reservation::Made(self.budget.take(need)),
            };
            let conn = &mut self.connections[id];
            if need > share_bytes {
                conn.note_large_value();
            }
            match front {
                Reservation::Made(front) => conn.inbox.move_front(front, &mut self.budget),
                Reservation::Awaited => return,
                Reservation::Failed => {
                    conn.refuse_next_value();
                    return self.queue(id);
                }
            }
        }
        let inbox = &mut self.connections[id].inbox;
        inbox.gather(&mut self.budget);
        match inbox.front_len() >= need {
            true => self.queue(id),
            false => self.connections.enter(id, Phase::Reading { need }),
        }
    }

    fn reserve(&mut self, id: ConnId, bytes: usize, admitted: Option<Account>) -> Reservation {
        let account = admitted.or_else(|| self.waiting.admit(bytes, &self.budget));
        let reservation = match account.map(|account| self.budget.reserve(account, bytes)) {
            Some(Some(buffer)) => Reservation::Made(buffer),
            Some(None) => {
                self.journal.counters.buffer_failures += 1;
                Reservation::Failed
            }
            None => {
                self.journal.counters.buffer_waits += 1;
                self.waiting.push(id, bytes, self.connections[id].input() > Input::Open);
                self.connections.enter(id, Phase::Waiting);
                Reservation::Awaited
            }
        };
        if !self.waiting.is_empty() && account != Some(Account::Main) {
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

    fn close(&mut self, id: ConnId) {
        if self.connections[id].is_detaching() {
            self.keep_detached(id);
        }
        let has_failed = self.connections[id].is_write_closed();
        self.close_for(id, if has_failed { CloseReason::Error } else { CloseReason::Normal });
    }

    fn close_for(&mut self, id: ConnId, reason: CloseReason) {
        let phase = self.connections[id].phase();
        assert!(phase != Phase::Running, "a socket stays open while other cores may write to it");
        self.connections.enter(id, Phase::Closed);
        let conn = &mut self.connections[id];
        tracing::trace!(peer = %conn.peer(), "disconnected");
        self.journal.report(conn, Some(reason));
        if let Some(window) = conn.parked.take() {
            self.windows.close(window, conn, &mut self.budget);
        }
        conn.inbox.clear(&mut self.budget);
        self.budget.put(conn.output.take().unwrap_or_default());
        if conn.has_admin() {
            self.journal.tell(AdminEvent::Abandoned(id));
        }
    }

    #[inline]
    fn run_timers(&mut self) {
        let now = self.clock().now;
        if self.timers.trim.fires(now) {
            self.budget.trim();
            self.windows.trim();
        }
        if self.slow_clients.is_needed(&self.waiting, &self.budget) && self.timers.pace.fires(now) {
            let Self { connections, waiting, budget, host, .. } = self;
            for (id, cause) in self.slow_clients.check(connections, waiting, budget, &**host) {
                tracing::warn!(peer = %self.connections[id].peer(), "dropped a client: {cause}");
                self.journal.counters.slow_kicks += 1;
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
