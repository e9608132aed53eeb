//! What a frontend counts, and what it shows of itself to `stats`.

use std::sync::Arc;

use crate::protocol::Escaped;
use crate::shard::host::Peer;

/// Counts since start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct FrontendCounters {
    pub total_connections: u64,
    pub rejected_connections: u64,
    pub auth_cmds: u64,
    pub auth_errors: u64,
    pub auth_denied: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub idle_kicks: u64,
    pub slow_kicks: u64,
    pub buffer_waits: u64,
    pub buffer_failures: u64,
    /// Windows that were full before the input ran out.
    pub conn_yields: u64,
    /// The calls of its own connections, and those of them whose keys other shards own.
    pub received_calls: u64,
    pub forwarded_calls: u64,
}

/// What one connection has done since it opened.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub requests: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// Commands that its role may not run.
    pub denied: u64,
    /// The name under which it has logged in.
    pub user: Option<Arc<[u8]>>,
}

impl Totals {
    /// The user, as logs and `stats` show it.
    pub fn user_name(&self) -> Option<Escaped<'_>> {
        self.user.as_deref().map(Escaped::lightly)
    }

    #[cold]
    pub fn note_denial(&mut self, peer: Peer) {
        self.denied += 1;
        let user = self.user_name().map(tracing::field::display);
        tracing::warn!(user, %peer, "denied a command that the login's role may not run");
    }
}

/// A frontend's current figures.
#[derive(Clone, Copy, Debug)]
pub struct Gauges {
    pub clients: usize,
    pub buffer_bytes: usize,
    pub buffer_waiters: usize,
    pub under_pressure: bool,
}
