//! The calls that one shard has for another at one moment, and on the way back their replies.
//!
//! A batch belongs to the shard that filled it. The owner of the keys only answers it.

use std::io::IoSlice;

use super::calls::Calls;
use super::replies::Replies;
use crate::op::{Clock, KeyHash, ShardId, Time};
use crate::shard::host::Network;
use crate::shard::ids::{ConnId, SocketId};

/// Names a batch within its origin, while it is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchId(pub(super) u16);

/// Where a step stands in its window.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Only,
    /// Another step follows as soon as it is back.
    Leading,
    Last,
}

/// What the owner of a key must know of the connection that calls.
#[derive(Clone, Copy, Debug)]
pub struct Caller {
    pub conn: ConnId,
    pub socket: SocketId,
    pub place: Place,
    /// Whether the first reply may go straight to the socket, since no other comes before it.
    pub may_send: bool,
    /// Whether these calls are all that the connection has to do.
    pub is_whole: bool,
    /// Whether its other calls may run in any order with these, so that none may change an item.
    pub is_parallel: bool,
}

/// One step's calls in a batch. They run in order, and if one is postponed so are the rest.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub caller: Caller,
    /// The index behind its last call.
    pub end: u32,
    /// Its replies may take this much in any case.
    pub assured_bytes: u32,
    /// And this much while the batch has space.
    pub allowed_bytes: u32,
    /// How much went straight to the socket.
    pub sent_bytes: u32,
}

#[derive(Debug, Default)]
pub struct Batch {
    pub(super) id: BatchId,
    pub(super) origin: ShardId,
    pub(super) clock: Clock,
    pub(super) reply_limit_bytes: usize,
    pub(super) calls: Calls,
    pub(super) runs: Vec<Run>,
    pub(super) replies: Replies,
    /// When its replies were handed to their sockets, if it is an ack.
    pub(super) acked_at: Option<Time>,
    /// Its size when its origin last looked.
    pub(super) counted_bytes: usize,
}

impl Batch {
    pub fn origin(&self) -> ShardId {
        self.origin
    }

    /// When its origin sent it.
    pub fn clock(&self) -> Clock {
        self.clock
    }

    pub fn call_count(&self) -> usize {
        self.calls.len()
    }

    /// The connection that all its calls are from, if there is only one.
    pub fn lone_caller(&self) -> Option<Caller> {
        if let [run] = self.runs[..] { Some(run.caller) } else { None }
    }

    #[inline]
    pub fn hashes(&self) -> impl Iterator<Item = KeyHash> {
        self.calls.hashes(0, usize::MAX)
    }

    pub fn only_reads(&self) -> bool {
        (0..self.calls.len()).all(|index| self.calls.get(index).1.op.is_read())
    }

    /// Past this, the replies grow only by what runs are assured of.
    pub fn reply_limit_bytes(&self) -> usize {
        self.reply_limit_bytes
    }

    #[inline]
    pub fn parts(&mut self) -> (&mut Calls, &mut [Run], &mut Replies) {
        (&mut self.calls, &mut self.runs, &mut self.replies)
    }

    /// Whether all its replies have reached their clients, so that no client waits for its return.
    pub fn is_ack(&self) -> bool {
        self.acked_at.is_some()
    }

    pub fn acked_at(&self) -> Option<Time> {
        self.acked_at
    }

    /// Makes an ack of a batch that has run, if its origin can be left with nothing to do. Only a
    /// core with `time_to_spare` sends replies to that end.
    pub fn try_to_ack(&mut self, network: &dyn Network, time_to_spare: bool) {
        if (time_to_spare || self.replies.is_silent())
            && self.runs.iter().all(|run| run.caller.is_whole && run.caller.may_send)
            && self.replies.are_all_done()
            && !self.calls.holds_a_reply()
        {
            let now = network.now();
            let runs = self.runs.iter_mut().map(|run| (run.end as usize, run));
            self.replies.drain(runs, |run, replies| {
                let sent = network.send_now(run.caller.socket, &[IoSlice::new(replies)]);
                run.sent_bytes += sent as u32;
                sent
            });
            self.acked_at = self.replies.is_silent().then_some(now);
        }
    }

    pub(super) fn footprint_bytes(&self) -> usize {
        self.calls.footprint_bytes()
            + self.runs.capacity() * size_of::<Run>()
            + self.replies.footprint_bytes()
    }
}
