//! What a `follow` command asks for.

use crate::op::ShardId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// Turns the connection into this shard's link to the source. The session is a number that
    /// keeps the commands of two tools apart.
    Link {
        session: u64,
        shard: ShardId,
        kind: SourceKind,
    },
    Step {
        session: u64,
        step: Step,
    },
    /// Tells a source that this connection is its end of a link.
    Serve,
    /// Asks a source for what its follower inherits beside the items.
    Describe,
    /// Asks the old process of an upgrade for its hottest keys.
    List(KeyRequest),
}

/// Decides which commands a link carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SourceKind {
    Memcached,
    Utsuwa,
    /// memcached's proxy, which passes on only commands with a key.
    Proxy,
}

/// Brings a follower whose shards all have links into its next phase.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// The source answers every call.
    Pass,
    /// New calls wait, so that all commands on the links get their replies.
    Hold,
    /// The follower answers, and moves items as it needs them. A `flush_in_millis` of 0 says that
    /// the source has no flush pending.
    Take { last_cas: u64, flush_in_millis: u64 },
    /// The same for an upgrade, in which the follower moves all items by itself. The old process's
    /// clock is ahead of its own by the offset.
    Inherit { offset_micros: i64 },
    /// Nothing more is moved.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KeyRequest {
    /// The shard of the new process that asks, and how many shards that process has.
    pub heir: ShardId,
    pub heirs: u16,
    /// The memory that the heir has in use.
    pub used_bytes: u64,
    /// How much the old process should evict first, to make room for new writes.
    pub evict_bytes: u32,
}
