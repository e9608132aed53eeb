//! What a frontend counts, times, and has to tell the rest of its shard.

use std::collections::VecDeque;

use super::state::Connection;
use crate::op::{ShardId, Time};
use crate::protocol::watch::{CloseReason, ConnectionEvent};
use crate::protocol::{Admin, ReplyFormat};
use crate::shard::host::Host;
use crate::shard::ids::ConnId;
use crate::shard::observe::{Clients, FrontendCounters, Latency};
use crate::shard::window::{PinNote, Window};

/// What a frontend tells the rest of its shard, which is mostly about admin commands.
#[derive(Debug)]
pub enum AdminEvent {
    /// A connection has read an admin command, which must wait for [`AdminEvent::Due`].
    Read(ConnId, Admin, ReplyFormat, Box<[u8]>),
    /// All commands before its admin command have been answered. It now waits for
    /// `handle_admin_reply`.
    Due(ConnId),
    /// It has closed before its admin command was done.
    Abandoned(ConnId),
    /// Bytes have come on a connection that is a link to a source.
    LinkInput(ConnId),
    /// A client has come or gone while somebody watches for that.
    Connection(Box<ConnectionEvent>),
    /// For the shard that has pinned a value for a connection.
    Pin(ShardId, PinNote),
}

pub struct Journal {
    pub counters: FrontendCounters,
    pub latency: Latency,
    /// The totals of the connections that have closed, for `stats clients`.
    pub clients: Clients,
    reports_connections: bool,
    events: VecDeque<AdminEvent>,
}

impl Journal {
    pub fn new() -> Self {
        let (counters, latency) = (FrontendCounters::default(), Latency::new());
        let clients = Clients::default();
        Self { counters, latency, clients, reports_connections: false, events: VecDeque::new() }
    }

    pub fn reset(&mut self) {
        (self.counters, self.latency) = (FrontendCounters::default(), Latency::new());
        self.clients = Clients::default();
    }

    #[inline]
    pub fn note_read(&mut self, conn: &mut Connection, len: usize, now: Time) {
        conn.note_traffic(len, now);
        conn.totals.bytes_read += len as u64;
        self.counters.bytes_read += if conn.origin().internal { 0 } else { len as u64 };
    }

    #[inline]
    pub fn note_written(&mut self, conn: &mut Connection, len: usize, now: Time) {
        conn.note_traffic(len, now);
        conn.totals.bytes_written += len as u64;
        self.counters.bytes_written += if conn.origin().internal { 0 } else { len as u64 };
    }

    /// Times a window that has all its replies, if it is in the sample or was slow.
    #[inline]
    pub fn note_done(
        &mut self,
        conn: &mut Connection,
        window: &Window,
        (now, acked_at): (Time, Option<Time>),
        host: &dyn Host,
    ) {
        let stopwatch = std::mem::take(&mut conn.stopwatch);
        if self.latency.wants(&stopwatch, acked_at.unwrap_or(now))
            && let Some(largest) = window.largest()
        {
            let ended = acked_at.unwrap_or_else(|| host.now().max(now));
            self.latency.record(stopwatch, ended, largest, conn.peer());
        }
    }

    pub fn note_slow_kick(&mut self, conn: &Connection, cause: &str) {
        tracing::warn!(peer = %conn.peer(), "dropped a client: {cause}");
        self.counters.slow_kicks += 1;
    }

    pub fn note_release(&mut self, conn: &Connection) {
        if !conn.origin().internal {
            self.clients.add_connection(conn.peer(), &conn.totals, conn.last_active(), false);
        }
    }

    pub fn tell(&mut self, event: AdminEvent) {
        self.events.push_back(event);
    }

    pub fn report_connections(&mut self, is_wanted: bool) {
        self.reports_connections = is_wanted;
    }

    /// Reports a new client, or one that has `closed`, if `watch connevents` is running.
    pub fn report(&mut self, conn: &Connection, closed: Option<CloseReason>) {
        if self.reports_connections && !conn.origin().internal {
            let event = ConnectionEvent { fd: conn.origin().socket.0, peer: conn.peer().0, closed };
            self.tell(AdminEvent::Connection(event.into()));
        }
    }

    #[inline]
    pub fn has_events(&self) -> bool {
        !self.events.is_empty()
    }

    #[inline]
    pub fn poll_event(&mut self) -> Option<AdminEvent> {
        self.events.pop_front()
    }
}
