//! What a core does when buffers run short, and its other timed chores.
//!
//! Connections that need a grant wait in line. While any does, a holder of a grant that moves less
//! than [`LEAST_PROGRESS_BYTES`] in a second is dropped. The second is counted in patrols, so time
//! in which the server itself stood still or lagged behind the client is held against nobody.

use std::collections::VecDeque;
use std::time::Duration;

use super::conn::Phase;
use super::{Buffer, ConnId, Shard};
use crate::op::Time;
use crate::protocol::LONGEST_BUFFERED_LINE_BYTES;

const SHARE_BYTES: usize = 64 << 10;
const TIGHT_SHARE_BYTES: usize = LONGEST_BUFFERED_LINE_BYTES;

const LEAST_PROGRESS_BYTES: u64 = 512 << 10;
const PATROL_INTERVAL: Duration = Duration::from_millis(100);
const PATROLS_OF_GRACE: u8 = 10;

/// With this much of its input unread, a client is waiting for the server.
const BACKLOG_BYTES: usize = 16 << 10;

/// What the socket of a client that has had to wait may hold unsent. With the usual megabytes, one
/// that never reads would finish grant after grant, and join the line as a newcomer each time.
const QUEUE_LIMIT_BYTES: u32 = 128 << 10;

/// A spare buffer goes back to the system after one to two of these without use.
const TRIM_INTERVAL: Duration = Duration::from_millis(500);
const IDLE_CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// How fast a connection moves bytes, as far as the patrols have seen.
#[derive(Clone, Copy, Debug, Default)]
pub struct Pace {
    moved_bytes: u64,
    /// How far it had got when a patrol last found it in order.
    mark: u64,
    /// Patrols since then; 0 if none has seen it with its present grant.
    patrols: u8,
    /// Whether its socket is held to [`QUEUE_LIMIT_BYTES`].
    queue_limited: bool,
}

impl Pace {
    #[inline]
    pub fn add(&mut self, bytes: usize) {
        self.moved_bytes += bytes as u64;
    }

    /// Starts afresh, for a new grant.
    pub fn restart(&mut self) {
        self.patrols = 0;
    }

    fn is_too_slow(&mut self, queued_bytes: usize) -> bool {
        let position = self.moved_bytes.saturating_sub(queued_bytes as u64);
        if self.patrols == 0 || position >= self.mark + LEAST_PROGRESS_BYTES {
            (self.mark, self.patrols) = (position, 0);
        }
        self.patrols += 1;
        self.patrols > PATROLS_OF_GRACE
    }
}

#[derive(Debug, Default)]
pub struct Pressure {
    tight: bool,
    /// Served from both ends in turn. The oldest cannot starve, and a newcomer need not sit out
    /// the grace of a whole crowd of stalled clients.
    waiters: VecDeque<(ConnId, usize)>,
    newest_next: bool,
    patrol_at: Time,
    trim_at: Time,
    idle_check_at: Time,
}

impl Pressure {
    #[inline]
    pub fn is_tight(&self) -> bool {
        self.tight
    }

    /// What one window may take in and is expected to give out. A larger value needs a grant.
    #[inline]
    pub fn share_bytes(&self) -> usize {
        if self.tight { TIGHT_SHARE_BYTES } else { SHARE_BYTES }
    }

    pub fn waiters(&self) -> usize {
        self.waiters.len()
    }

    fn next_waiter(&self) -> Option<(ConnId, usize)> {
        if self.newest_next { self.waiters.back() } else { self.waiters.front() }.copied()
    }
}

impl Shard {
    /// A grant of `bytes`, or else the connection is put in line and advanced when its turn comes.
    pub(super) fn grant_or_wait(&mut self, id: ConnId, bytes: usize) -> Option<Buffer> {
        let its_turn = self.pressure.waiters.is_empty() || self.conns[id].phase == Phase::Waiting;
        let grant = its_turn.then(|| self.buffers.grant(bytes)).flatten();
        self.conns[id].pace.restart();
        if grant.is_none() {
            self.counters.buffer_waits += 1;
            self.pressure.waiters.push_back((id, bytes));
            self.conns.enter(id, Phase::Waiting);
            self.limit_queue(id, true);
        }
        grant
    }

    /// Gives a client's socket its full size back, once nobody waits.
    #[inline]
    pub(super) fn relax_queue(&mut self, id: ConnId) {
        if self.pressure.waiters.is_empty() {
            self.limit_queue(id, false);
        }
    }

    #[inline]
    fn limit_queue(&mut self, id: ConnId, limited: bool) {
        let conn = &mut self.conns[id];
        if std::mem::replace(&mut conn.pace.queue_limited, limited) != limited {
            self.host.limit_queue(conn.socket, limited.then_some(QUEUE_LIMIT_BYTES));
        }
    }

    /// Advances the waiters for whom there is room now, and tightens or relaxes the core.
    pub(super) fn admit_waiters(&mut self) {
        while let Some(id) = self.admissible_waiter() {
            let pressure = &mut self.pressure;
            if pressure.newest_next {
                pressure.waiters.pop_back()
            } else {
                pressure.waiters.pop_front()
            };
            pressure.newest_next ^= true;
            self.advance(id);
        }
        if self.pressure.tight != self.buffers.is_short(self.pressure.tight) {
            self.pressure.tight ^= true;
            self.conns.ids().for_each(|id| self.conns.mark_changed(id));
        }
    }

    pub(super) fn admissible_waiter(&self) -> Option<ConnId> {
        let (id, bytes) = self.pressure.next_waiter()?;
        (self.buffers.can_grant(bytes) && self.router.has_room()).then_some(id)
    }

    pub(super) fn next_chore(&self) -> Option<Time> {
        let has_spares =
            self.buffers.has_spares() || self.router.has_spares() || !self.windows.is_empty();
        // A batch that is out may have come back as a receipt, for which nobody wakes us.
        let has_spares = has_spares || self.router.batches_out() > 0;
        let may_idle = self.settings.idle_timeout.is_some() && self.conns.clients() > 0;
        let Pressure { patrol_at, trim_at, idle_check_at, .. } = self.pressure;
        let chores = [
            (self.pressure.waiters() > 0, patrol_at),
            (has_spares, trim_at),
            (may_idle, idle_check_at),
        ];
        chores.into_iter().filter_map(|(wanted, at)| wanted.then_some(at)).min()
    }

    pub(super) fn do_chores(&mut self) {
        let now = self.now();
        let is_due = |at: &mut Time, interval| (*at <= now).then(|| *at = now + interval).is_some();
        if self.pressure.waiters() > 0 && is_due(&mut self.pressure.patrol_at, PATROL_INTERVAL) {
            self.drop_slow_holders();
        }
        if is_due(&mut self.pressure.trim_at, TRIM_INTERVAL)
            && self.buffers.trim() + self.router.trim() + self.windows.trim() > 0
        {
            self.host.release_memory();
        }
        if let Some(timeout) = self.settings.idle_timeout
            && is_due(&mut self.pressure.idle_check_at, IDLE_CHECK_INTERVAL)
        {
            self.drop_idle(timeout);
        }
    }

    fn drop_slow_holders(&mut self) {
        for id in self.conns.ids() {
            let conn = &mut self.conns[id];
            let queued_bytes = match conn.phase {
                Phase::Reading { .. } if conn.inbox.as_ref().is_some_and(Buffer::is_granted) => {
                    match self.host.unread_bytes(conn.socket) {
                        Some(BACKLOG_BYTES..) => continue,
                        _ => 0,
                    }
                }
                // A full socket asks for more only in large steps, so look at how it drains.
                Phase::Sending { granted: true } => match self.host.queued_bytes(conn.socket) {
                    Some(0) => continue,
                    bytes => bytes.unwrap_or(0),
                },
                _ => continue,
            };
            if conn.pace.is_too_slow(queued_bytes) {
                tracing::debug!(
                    "dropping connection {}: too slow while others wait for buffers",
                    conn.socket.0
                );
                self.counters.slow_kicks += 1;
                self.close(id);
            }
        }
    }

    fn drop_idle(&mut self, timeout: Duration) {
        for id in self.conns.ids() {
            let conn = &self.conns[id];
            if matches!(conn.phase, Phase::Reading { .. })
                && !conn.internal
                && self.now().since(conn.last_active) > timeout
            {
                tracing::debug!("dropping connection {}: idle", conn.socket.0);
                self.counters.idle_kicks += 1;
                self.close(id);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::{Clock, KeyHasher, ShardId};
    use crate::shard::{Host, Settings, SocketId};

    /// Sockets that all hold this much, in both directions.
    struct Queues(usize);

    impl Host for Queues {
        fn queued_bytes(&self, _socket: SocketId) -> Option<usize> {
            Some(self.0)
        }

        fn unread_bytes(&self, _socket: SocketId) -> Option<usize> {
            Some(self.0)
        }
    }

    /// Whether a holder that has sent `request`, and moves no more, is dropped for a waiter's sake.
    fn is_dropped(request: &[u8], queues: Queues) -> bool {
        let settings = Settings { buffer_budget_bytes: 1 << 20, ..Settings::default() };
        let mut shard =
            Shard::new(ShardId(0), settings, KeyHasher::new(1), Box::new(queues)).unwrap();
        let set = [b"set k 0 0 1000000 noreply\r\n", &[b'v'; 1_000_000][..], b"\r\n"].concat();
        let [setter, holder, waiter] = [1, 2, 3].map(|socket| shard.open(SocketId(socket)));
        let mut clock = Clock::default();
        for (id, input) in [(setter, &set[..]), (holder, request), (waiter, &set[..100])] {
            shard.receive(id, input);
            for _ in 0..3 * PATROLS_OF_GRACE {
                clock.now = clock.now + PATROL_INTERVAL;
                shard.begin_turn(clock);
                shard.seal();
                shard.run_own();
            }
        }
        assert_eq!(shard.counters.buffer_waits, 1);
        shard.is_closed(holder)
    }

    #[test]
    fn a_writer_is_not_dropped_for_input_that_the_server_has_yet_to_read() {
        assert!(is_dropped(b"set k 0 0 1000000\r\n", Queues(BACKLOG_BYTES - 1)));
        assert!(!is_dropped(b"set k 0 0 1000000\r\n", Queues(BACKLOG_BYTES)));
    }

    #[test]
    fn a_reader_is_not_dropped_for_output_that_the_server_has_yet_to_send() {
        assert!(is_dropped(b"get k\r\n", Queues(1)));
        assert!(!is_dropped(b"get k\r\n", Queues(0)));
    }
}
