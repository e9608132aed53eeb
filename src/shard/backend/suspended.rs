//! The connections that were told "later", each with the ticket that it waits for.

use std::collections::VecDeque;

use crate::op::{ShardId, Ticket};
use crate::shard::ids::ConnId;

/// A connection has one step under way, and a run stops at its first postponed call, so each
/// connection of the process stands here about once at most.
#[derive(Debug, Default)]
pub struct Suspended {
    waiting: Vec<(Ticket, ShardId, ConnId)>,
    resumed: VecDeque<(ShardId, ConnId)>,
}

impl Suspended {
    pub fn add(&mut self, ticket: Ticket, shard: ShardId, conn: ConnId) {
        self.waiting.push((ticket, shard, conn));
    }

    pub fn resume(&mut self, mut is_done: impl FnMut(Ticket) -> bool) {
        let done = self.waiting.extract_if(.., |&mut (ticket, ..)| is_done(ticket));
        self.resumed.extend(done.map(|(_, shard, conn)| (shard, conn)));
    }

    #[inline]
    pub fn has_resumed(&self) -> bool {
        !self.resumed.is_empty()
    }

    #[inline]
    pub fn poll_resumed(&mut self) -> Option<(ShardId, ConnId)> {
        self.resumed.pop_front()
    }
}
