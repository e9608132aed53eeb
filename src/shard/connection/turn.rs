//! One connection's turn: from the end of one wait to the start of the next.

use super::Frontend;
use super::detach::ClientPause;
use super::journal::AdminEvent;
use super::state::{Input, Phase, Reads};
use crate::protocol::watch::CloseReason;
use crate::shard::budget::{Account, Buffer};
use crate::shard::ids::ConnId;
use crate::shard::window::{PinNote, Window};

impl Frontend {
    /// Gives a connection its turn, and returns its window if that is ready to run. If it has
    /// waited for a reservation, `admitted` is the account that now has space.
    #[inline]
    pub(super) fn take_turn(&mut self, id: ConnId, admitted: Option<Account>) -> Option<Window> {
        let conn = &mut self.connections[id];
        let is_paused = self.pause != ClientPause::Off && !conn.origin().internal;
        let mut window = if is_paused && self.pause.holds(conn) {
            self.suspend(id);
            return None;
        } else if let Some(window) = conn.parked.take() {
            window
        } else if conn.has_admin() {
            self.connections.enter(id, Phase::Running);
            self.journal.tell(AdminEvent::Due(id));
            return None;
        } else if conn.input() == Input::Quit {
            self.close(id);
            return None;
        } else if let Reads::ByOwner { missing_bytes } = conn.reads() {
            self.open_direct_set(id, missing_bytes as usize)
        } else {
            let opened = self.windows.open((id, conn), &mut self.budget, &mut self.journal);
            opened.map_err(|need| self.await_input(id, need, admitted)).ok()?
        };
        self.windows.fit_out(&mut window, (id, &self.connections[id]), &mut self.budget);
        if is_paused {
            window.confine_to_stream();
        }
        self.connections.enter(id, Phase::Running);
        Some(window)
    }

    /// Keeps a window that has come home unfinished, until its `output` is sent.
    #[inline(never)]
    pub(super) fn park(&mut self, id: ConnId, window: Window, mut output: Buffer) {
        let conn = &mut self.connections[id];
        if conn.parked.insert(window).lacks_value() {
            // Its direct set has failed. The ordinary way finds out why.
            self.windows.rewind(conn, &mut self.budget);
            conn.set_reads(Reads::Full);
        } else if conn.stream().is_some_and(|stream| stream.is_revoked) {
            self.journal.note_slow_kick(conn, "it stalled on an old value while memory was short");
            self.abandon(id);
        } else if conn.stream().is_some() {
            self.slow_clients.note_pin();
            // Its client may be slow, so it keeps no more than it needs.
            if output.pending().len() <= output.size() / 2 {
                let smaller = self.budget.take(output.pending().len());
                self.budget.move_into(&mut output, smaller);
            }
        }
        self.send(id, output);
    }

    /// Offers output to the driver, unless it is empty or the client no longer reads.
    #[inline(always)]
    pub(super) fn send(&mut self, id: ConnId, output: Buffer) {
        if output.pending_range().is_empty() || self.connections[id].is_write_closed() {
            self.budget.put(output);
            return self.end_turn(id);
        }
        self.connections.enter(id, Phase::Sending { size: output.size() as u32 });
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
            let front = if need > share_bytes {
                let Some(reservation) = self.reserve(id, need, admitted) else { return };
                reservation
            } else {
                // Take room for the buffered input too, or all of that would run in very small
                // windows.
                self.budget.take(conn.inbox.len().clamp(need, share_bytes))
            };
            self.connections[id].inbox.move_front(front, &mut self.budget);
        }
        let inbox = &mut self.connections[id].inbox;
        inbox.gather(&mut self.budget);
        match inbox.front_len() >= need {
            true => self.queue(id),
            false => self.connections.enter(id, Phase::Reading { need }),
        }
    }

    /// Reserves the buffer for a large value. If the budget is full, the connection waits for
    /// space. If the system has no memory, the connection is queued to refuse the value.
    fn reserve(&mut self, id: ConnId, bytes: usize, admitted: Option<Account>) -> Option<Buffer> {
        let conn = &mut self.connections[id];
        conn.note_large_value();
        let Some(account) = admitted.or_else(|| self.waiting.admit(bytes, &self.budget)) else {
            self.journal.counters.buffer_waits += 1;
            self.waiting.push(id, bytes, conn.input() > Input::Open);
            self.connections.enter(id, Phase::Waiting);
            return None;
        };
        let reservation = self.budget.reserve(account, bytes);
        if reservation.is_none() {
            self.journal.counters.buffer_failures += 1;
            conn.refuse_next_value();
            self.queue(id);
        }
        reservation
    }

    pub(super) fn close(&mut self, id: ConnId) {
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
        if let Some(stream) = conn.stream() {
            self.journal.tell(AdminEvent::Pin(stream.owner, PinNote::Closed(stream.pin)));
        }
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
