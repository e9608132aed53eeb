//! What one shard sends to another, or to itself. Messages between two shards keep their order.

use std::collections::VecDeque;

use super::admin::Broadcast;
use super::backend::Note;
use super::exchange::Batch;
use super::ids::ConnId;
use crate::op::ShardId;
use crate::protocol::watch::ConnectionEvent;

/// A larger batch is worth a wake-up, and would keep its owner from its store for too long.
const MOST_CALLS_TO_BORROW_FOR: usize = 64;

pub struct Message(pub(super) Kind);

pub(super) enum Kind {
    /// Calls for the receiver to run.
    Calls(Box<Batch>),
    /// The receiver's own batch, back with its replies.
    Replies(Box<Batch>),
    Broadcast(Box<Broadcast>),
    /// One of the receiver's connections may send its pending calls again.
    Resume(ConnId),
    /// A shard has lines for this watcher of the receiver.
    News(ConnId),
    /// For the watchers of the receiver, which is also the sender.
    Connection(Box<ConnectionEvent>),
    /// From that shard's allowance of memory to the receiver's.
    Note(ShardId, Note),
    /// A borrower has left work in the receiver's backend.
    Attend,
}

impl Message {
    /// Whether it only says that all its replies have reached their clients. The receiver need
    /// not be woken for that, unless it awaits acks.
    pub fn is_ack(&self) -> bool {
        matches!(&self.0, Kind::Replies(batch) if batch.is_ack())
    }

    /// Whether its sender may run it on the receiver's backend, if it can borrow that.
    pub fn is_worth_borrowing_for(&self) -> bool {
        matches!(&self.0, Kind::Calls(batch) if batch.call_count() <= MOST_CALLS_TO_BORROW_FOR)
    }

    /// Whether running it stores nothing, and so touches no new page.
    pub fn only_reads(&self) -> bool {
        matches!(&self.0, Kind::Calls(batch) if batch.only_reads())
    }
}

/// The messages that a shard has yet to send.
pub struct Outbox {
    id: ShardId,
    own: VecDeque<Message>,
    foreign: VecDeque<(ShardId, Message)>,
}

impl Outbox {
    pub fn new(id: ShardId) -> Self {
        Self { id, own: VecDeque::new(), foreign: VecDeque::new() }
    }

    #[inline]
    pub(super) fn send(&mut self, to: ShardId, kind: Kind) {
        if to == self.id {
            self.own.push_back(Message(kind));
        } else {
            self.foreign.push_back((to, Message(kind)));
        }
    }

    #[inline]
    pub fn next_own(&mut self) -> Option<Message> {
        self.own.pop_front()
    }

    #[inline]
    pub fn next_foreign(&mut self) -> Option<(ShardId, Message)> {
        self.foreign.pop_front()
    }

    #[inline]
    pub fn has_own(&self) -> bool {
        !self.own.is_empty()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.foreign.is_empty()
    }
}
