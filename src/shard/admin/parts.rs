//! What an admin command may look at and change on the shard that it visits.

use std::fmt::Display;

use crate::op::ShardId;
use crate::shard::backend::Backend;
use crate::shard::frontend::Frontend;
use crate::shard::host::Host;
use crate::shard::settings::Settings;

/// Takes the name and the value of one row of `stats`.
pub type Row<'a> = &'a mut dyn FnMut(&dyn Display, &dyn Display);

/// Counts of a core's dealings with its peers, since start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub messages: u64,
    pub borrowed_batches: u64,
}

/// The lines of a shard's own watchers, since start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct WatchCounts {
    pub sent_lines: u64,
    pub skipped_lines: u64,
}

/// What admin commands have set or counted on one shard.
#[derive(Debug)]
pub struct Controls {
    pub id: ShardId,
    /// As at start-up, but for the memory limit.
    pub settings: Settings,
    /// What `slabs automove` last chose. Pages move as needed at any level.
    pub automove: u8,
    pub cmd_flush: u64,
    pub watched: WatchCounts,
}

pub struct Parts<'a> {
    pub frontend: &'a mut Frontend,
    pub backend: &'a mut Backend,
    pub activity: &'a mut Activity,
    pub host: &'a dyn Host,
}
