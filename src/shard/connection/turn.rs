//! One connection's turn: from the end of one wait to the start of the next.

use super::Frontend;
use super::journal::AdminEvent;
use super::state::{Input, Phase};
use super::windows::{Windows, Wish};
use crate::protocol::watch::CloseReason;
use crate::shard::budget::{Account, Buffer};
use crate::shard::ids::ConnId;
use crate::shard::window::Window;

/// What the socket of a client that has had to wait may hold unsent. With the usual megabytes, one
/// that never reads would finish reservation after reservation, and be a newcomer each time.
const QUEUE_LIMIT_BYTES: u32 = 128 << 10;

enum Reservation {
    Made(Buffer),
    /// The connection stands in line, and has another turn when there is space.
    Awaited,
    /// The system has no memory for it.
    Failed,
}

impl Frontend {
    /// Does a connection's next thing, and returns its window if that is to leave. If it has waited
    /// for a reservation, the `admitted` account has space for that.
    #[inline]
    pub(super) fn take_turn(&mut self, id: ConnId, admitted: Option<Account>) -> Option<Window> {
        let conn = &mut self.connections[id];
        let (window, admitted) = if let Some(window) = conn.parked.take() {
            (window, admitted)
        } else if conn.has_admin() {
            self.connections.enter(id, Phase::Running);
            self.journal.tell(AdminEvent::Due(id));
            return None;
        } else if conn.input() >= Input::Detached {
            self.close(id);
            return None;
        } else {
            let opened = self.windows.open((id, conn), &mut self.budget, &mut self.journal);
            (opened.map_err(|need| self.await_input(id, need, admitted)).ok()?, None)
        };
        self.launch(id, window, admitted)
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
    #[inline(always)]
    pub(super) fn send(&mut self, id: ConnId, output: Buffer) {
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
    #[inline(always)]
    pub(super) fn end_turn(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        if conn.is_caught_up() && conn.parked.is_none() {
            self.connections.enter(id, Phase::Reading { need: 1 });
        } else {
            self.queue(id);
        }
    }

    #[inline]
    pub(super) fn queue(&mut self, id: ConnId) {
        self.connections.enter(id, Phase::Queued);
        self.ready.push_back(id);
    }

    /// Waits until the inbox holds `need` bytes. A large value gets its whole buffer first, or many
    /// half-read ones could fill the budget with none able to finish.
    #[inline(never)]
    fn await_input(&mut self, id: ConnId, need: usize, admitted: Option<Account>) {
        let (conn, share_bytes) = (&self.connections[id], self.budget.share_bytes());
        if conn.input() >= Input::Ended && conn.inbox.len() < need {
            return self.close(id);
        }
        if conn.inbox.front_len() < need && !conn.inbox.suits(need, share_bytes) {
            let front = match need > share_bytes {
                true => self.reserve(id, need, admitted),
                // With less, all the input behind the command would go in windows of its size.
                false => {
                    Reservation::Made(self.budget.take(conn.inbox.len().clamp(need, share_bytes)))
                }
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
    pub(super) fn limit_queue(&mut self, id: ConnId, limited: bool) {
        let conn = &mut self.connections[id];
        if conn.set_queue_limited(limited) {
            self.host.limit_queue(conn.origin().socket, limited.then_some(QUEUE_LIMIT_BYTES));
        }
    }

    pub(super) fn close(&mut self, id: ConnId) {
        if self.connections[id].is_detaching() {
            self.keep_detached(id);
        }
        let has_failed = self.connections[id].is_write_closed();
        self.close_for(id, if has_failed { CloseReason::Error } else { CloseReason::Normal });
    }

    pub(super) fn close_for(&mut self, id: ConnId, reason: CloseReason) {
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
}
