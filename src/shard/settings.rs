//! What every shard is told at start-up.

use std::time::Duration;

use crate::{protocol, store};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Settings {
    /// The settings of each store, with its share of the memory. A shard fills in its own id.
    pub store: store::Settings,
    pub protocol: protocol::Settings,
    /// The whole process's memory limit, as `stats` reports it.
    pub memory_bytes: usize,
    pub max_connections: usize,
    /// The most commands that one connection runs before the others get their turn.
    pub commands_per_turn: usize,
    /// What one core's connections may hold in buffers, beyond the floor that each has.
    pub buffer_budget_bytes: usize,
    /// Whether a sleeping core's backend may be borrowed.
    pub lend: bool,
    /// Whether `--compress` is on, so that each store must be given a link to the trainer.
    pub compress: bool,
    pub idle_timeout: Option<Duration>,
    pub require_login: bool,
    pub allow_flush: bool,
    pub allow_dumps: bool,
    pub allow_watch: bool,
    pub allow_shutdown: bool,
    /// Whether `stats detail` counts from the start.
    pub detail: bool,
    /// The byte that ends a key's prefix in `stats prefixes` and `stats detail`.
    pub prefix_delimiter: u8,
    /// Further rows for `stats settings`: those that only the service knows, such as `tcpport`.
    pub reported: Vec<(&'static str, String)>,
    /// Further rows for `stats`, which say how the server started.
    pub start_up_rows: Vec<(&'static str, String)>,
}

impl Settings {
    /// Leaves room for other clients beside the largest value.
    pub fn default_buffer_budget(max_value_bytes: usize) -> usize {
        (4 * max_value_bytes).max(32 << 20)
    }
}

impl Default for Settings {
    fn default() -> Self {
        let store = store::Settings::default();
        Self {
            memory_bytes: store.limit_bytes,
            store,
            protocol: protocol::Settings::default(),
            max_connections: 1024,
            commands_per_turn: 256,
            buffer_budget_bytes: Self::default_buffer_budget(0),
            lend: false,
            compress: false,
            idle_timeout: None,
            require_login: false,
            allow_flush: true,
            allow_dumps: true,
            allow_watch: true,
            allow_shutdown: false,
            detail: false,
            prefix_delimiter: b':',
            reported: Vec::new(),
            start_up_rows: Vec::new(),
        }
    }
}
