//! What a frontend counts, and what it shows of itself to `stats`.

/// Counts since start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    pub total_connections: u64,
    pub rejected_connections: u64,
    pub auth_cmds: u64,
    pub auth_errors: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub idle_kicks: u64,
    pub slow_kicks: u64,
    pub buffer_waits: u64,
    pub buffer_failures: u64,
    /// Windows that were full before the input ran out.
    pub conn_yields: u64,
}

/// What one connection has done since it opened.
#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub requests: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    /// The name under which it has logged in.
    pub user: Option<Box<[u8]>>,
}

/// How things stand at present.
#[derive(Clone, Copy, Debug)]
pub struct Gauges {
    pub clients: usize,
    pub buffer_bytes: usize,
    pub buffer_waiters: usize,
    pub under_pressure: bool,
}
