//! What one shard sends to another, or to itself. Messages between two shards keep their order.

use std::collections::VecDeque;

use super::admin::Broadcast;
use super::backend::Note;
use super::exchange::{Batch, Place};
use super::ids::ConnId;
use crate::op::{KeyHash, ShardId};
use crate::protocol::watch::ConnectionEvent;

/// A larger batch is worth a wake-up, and would keep its owner from its store for too long.
const MOST_CALLS_TO_BORROW_FOR: usize = 64;

/// A message that a core may do better to poll for than to sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expected {
    Replies,
    Calls,
}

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

    /// Whether it is a batch on its way home.
    pub fn is_reply(&self) -> bool {
        matches!(self.0, Kind::Replies(_))
    }

    /// What its sender will hear next, if that is bound to be soon and a lone client waits for it.
    pub(super) fn heralds(&self) -> Option<Expected> {
        match &self.0 {
            Kind::Calls(batch) if batch.lone_caller()?.place != Place::Only => {
                Some(Expected::Replies)
            }
            Kind::Replies(batch) if batch.lone_caller()?.place == Place::Leading => {
                Some(Expected::Calls)
            }
            _ => None,
        }
    }

    /// Whether its sender may run it on the receiver's backend, if it can borrow that.
    pub fn is_worth_borrowing_for(&self) -> bool {
        matches!(&self.0, Kind::Calls(batch) if batch.call_count() <= MOST_CALLS_TO_BORROW_FOR)
    }

    /// The hashes of its calls, if it has any.
    #[inline]
    pub(super) fn hashes(&self) -> impl Iterator<Item = KeyHash> {
        let batch = if let Kind::Calls(batch) = &self.0 { Some(batch) } else { None };
        batch.into_iter().flat_map(|batch| batch.hashes())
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
    expected: Option<Expected>,
}

impl Outbox {
    pub fn new(id: ShardId) -> Self {
        Self { id, own: VecDeque::new(), foreign: VecDeque::new(), expected: None }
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
        let next = self.foreign.pop_front()?;
        self.expected = next.1.heralds().or(self.expected);
        Some(next)
    }

    /// What the messages sent since the last call make likely.
    #[inline]
    pub fn take_expected(&mut self) -> Option<Expected> {
        self.expected.take()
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
