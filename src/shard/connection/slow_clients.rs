//! The slow-client check: which clients are dropped so that others can be served.
//!
//! A stalled client is dropped only if others need its memory, and no more are dropped than that
//! takes. The check also finds the clients that write all their commands before they read, and lets
//! their connections buffer more input. It tells the owner of a pinned value when the reader has
//! stalled.

use super::journal::{AdminEvent, Journal};
use super::state::{Connection, Input, Phase};
use super::table::Connections;
use crate::shard::budget::{Account, Budget, LEAST_SHARE_BYTES, ReservationQueue};
use crate::shard::host::Network;
use crate::shard::ids::ConnId;

/// If the socket holds this much unread input, the server is the slow side and not the client.
const UNREAD_BYTES: usize = 16 << 10;

/// What any busy connection may hold under pressure. One that holds no more is not dropped for it.
const FLOOR_BYTES: usize = 4 * LEAST_SHARE_BYTES;

/// The memory that waiting connections need, which limits how many stalled ones are dropped.
struct Shortfall {
    reserved_bytes: usize,
    /// The waiters that the headroom could take.
    moderate_waiters: usize,
    unreserved_bytes: usize,
    dropped_from_headroom: usize,
}

#[derive(Debug, Default)]
pub struct SlowClients {
    /// Whether a connection may hold a pin, or have stopped reading while its client still writes.
    has_suspects: bool,
    /// Under pressure only one backlog grows at a time, so that at least one can finish.
    growing: Option<ConnId>,
}

impl SlowClients {
    /// Asks for a check, if this connection is sending and has read as far ahead as it may.
    #[inline]
    pub fn suspect(&mut self, conn: &Connection) {
        self.has_suspects |=
            conn.is_past_read_ahead() && matches!(conn.phase(), Phase::Sending { .. });
    }

    /// Asks for a check, since a connection holds a pin.
    pub fn note_pin(&mut self) {
        self.has_suspects = true;
    }

    #[inline]
    pub fn is_needed(&self, queue: &ReservationQueue, budget: &Budget) -> bool {
        self.has_suspects || !queue.is_empty() || budget.is_under_pressure()
    }

    /// Returns the connections to drop, each with the cause.
    pub fn check(
        &mut self,
        connections: &mut Connections,
        queue: &mut ReservationQueue,
        budget: &Budget,
        journal: &mut Journal,
        network: &dyn Network,
    ) -> Vec<(ConnId, &'static str)> {
        let mut to_drop = Vec::new();
        let (reserved_bytes, moderate_waiters) = queue.shortfall(budget);
        let unreserved_bytes = budget.excess_bytes();
        let mut shortfall = Shortfall {
            reserved_bytes,
            moderate_waiters,
            unreserved_bytes,
            dropped_from_headroom: 0,
        };
        self.has_suspects = false;
        self.growing
            .take_if(|&mut id| !connections.get(id).is_some_and(Connection::is_past_read_ahead));
        for id in connections.ids() {
            let Some(conn) = connections.get_mut(id).filter(|conn| conn.may_be_dropped()) else {
                continue;
            };
            self.suspect(conn);
            let is_held_back = self.review_backlog(id, conn, budget, network);
            if measure(conn, network) {
                let cause = match conn.is_backlog_full() {
                    true if conn.pace.is_silent() => Some("it sent 16 MiB and takes no reply"),
                    _ if conn.pace.is_stalled() => shortfall.claim(conn, is_held_back),
                    _ => None,
                };
                to_drop.extend(cause.map(|cause| (id, cause)));
            }
            self.has_suspects |= conn.stream().is_some();
            let is_stalled = conn.pace.is_stalled();
            if let Some((owner, note)) =
                conn.parked.as_mut().and_then(|it| it.set_stalled(is_stalled))
            {
                journal.tell(AdminEvent::Pin(owner, note));
            }
            if matches!(conn.phase(), Phase::Sending { .. }) {
                connections.mark_changed(id);
            }
        }
        queue.note_check(shortfall.dropped_from_headroom, budget);
        to_drop
    }

    /// Lets a connection whose output is stuck keep reading. Returns whether it has input that it
    /// may not read yet, in which case its client is not to blame for a stall.
    fn review_backlog(
        &mut self,
        id: ConnId,
        conn: &mut Connection,
        budget: &Budget,
        network: &dyn Network,
    ) -> bool {
        if !matches!(conn.phase(), Phase::Sending { .. }) || conn.input() >= Input::Ended {
            return false;
        }
        let has_more =
            || network.unread_bytes(conn.origin().socket).is_some_and(|unread| unread > 0);
        let is_rationed = budget.is_under_pressure() && self.growing != Some(id);
        let wants = is_rationed && !conn.is_backlog_full() && has_more();
        let takes = !is_rationed || wants && *self.growing.get_or_insert(id) == id;
        conn.set_takes_backlog(takes);
        if wants && !holds_large_value(conn) {
            conn.pace.restart();
        }
        wants
    }

    /// As pressure begins or ends, has the driver check what each connection may read. Only one
    /// backlog may go on growing.
    #[cold]
    pub fn ration(&self, connections: &mut Connections) {
        for id in connections.ids() {
            let Some(conn) = connections.get_mut(id) else { continue };
            if self.growing != Some(id) {
                conn.set_takes_backlog(false);
            }
            connections.mark_changed(id);
        }
    }
}

/// Measures the pace of a connection that holds memory while it waits for its client. Returns false
/// for any other connection.
fn measure(conn: &mut Connection, network: &dyn Network) -> bool {
    let socket = conn.origin().socket;
    let queued_bytes = match conn.phase() {
        _ if !holds_large_value(conn) && unreserved_bytes(conn) <= FLOOR_BYTES => None,
        Phase::Reading { .. } => {
            network.unread_bytes(socket).is_none_or(|unread| unread < UNREAD_BYTES).then_some(0)
        }
        // A full socket becomes writable only in large steps, so measure how its queue drains. If
        // the queue is empty, the server is the slow side.
        Phase::Sending { .. } => {
            network.queued_bytes(socket).map_or(Some(0), |it| (it > 0).then_some(it))
        }
        _ => None,
    };
    match queued_bytes {
        Some(bytes) => conn.pace.check(bytes),
        None => conn.pace.restart(),
    }
    queued_bytes.is_some()
}

fn holds_large_value(conn: &Connection) -> bool {
    conn.inbox.reservation().is_some() || conn.stream().is_some()
}

fn unreserved_bytes(conn: &Connection) -> usize {
    let output_bytes = match conn.phase() {
        Phase::Sending { size } => size as usize,
        _ => 0,
    };
    output_bytes + conn.inbox.unreserved_bytes()
}

impl Shortfall {
    /// If dropping a stalled connection would reduce the shortfall, counts that and returns the
    /// reason for the log.
    fn claim(&mut self, conn: &Connection, is_held_back: bool) -> Option<&'static str> {
        let unreserved = unreserved_bytes(conn);
        let wanted = conn.inbox.reservation().filter(|&(account, _)| {
            self.reserved_bytes > 0
                && (account != Account::Headroom
                    || self.dropped_from_headroom < self.moderate_waiters)
        });
        let cause = if let Some((account, size)) = wanted {
            self.reserved_bytes = self.reserved_bytes.saturating_sub(size);
            self.dropped_from_headroom += usize::from(account == Account::Headroom);
            "it has stalled while others wait for buffers"
        } else if self.unreserved_bytes > 0 && unreserved > FLOOR_BYTES && !is_held_back {
            "it has stalled while buffers are short"
        } else {
            return None;
        };
        self.unreserved_bytes = self.unreserved_bytes.saturating_sub(unreserved);
        Some(cause)
    }
}
