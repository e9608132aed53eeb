//! What one shard sends to another, or to itself. Messages between two shards keep their order.

use std::collections::VecDeque;

use super::admin::Broadcast;
use super::backend::{News, Note};
use super::follow::{LinkInput, LinkOutput};
use super::window::{Job, Next, PinNote, Router, Window};
use crate::op::{Clock, ShardId};
use crate::protocol::watch::ConnectionEvent;

pub struct Message(pub(super) MessageBody);

pub(super) enum MessageBody {
    Job(Job),
    /// A window of the receiver's, on its way home.
    Window(Window),
    Broadcast(Box<Broadcast>),
    /// A shard has lines for a connection of the receiver to stream.
    News(News),
    /// A client has connected or left. A shard sends this to itself, for its watchers.
    Connection(Box<ConnectionEvent>),
    /// From that shard's allowance of memory to the receiver's.
    Note(ShardId, Note),
    /// About a reader of one of the receiver's values.
    Pin(PinNote),
    /// For the socket of a link, which the receiver has.
    LinkOutput(Box<LinkOutput>),
    /// For the receiver's own link.
    LinkInput(Box<LinkInput>),
    /// A borrower has left work in the receiver's backend.
    Attend,
}

impl Message {
    /// Whether it only says that a window's replies have reached their client. The receiver need
    /// not be woken for that, unless it awaits acks.
    #[inline]
    pub fn is_ack(&self) -> bool {
        matches!(&self.0, MessageBody::Window(window) if window.is_ack())
    }

    /// Whether it is a job of a window that must visit its owners one after another.
    #[inline]
    pub fn has_several_steps(&self) -> bool {
        self.job().is_some_and(|job| job.body().has_several_steps())
    }

    /// Its job, which the sender may run on the receiver's backend if it can borrow that.
    #[inline]
    pub fn job(&self) -> Option<&Job> {
        if let MessageBody::Job(job) = &self.0 { Some(job) } else { None }
    }
}

/// The messages that a shard has yet to send, or to handle itself.
pub struct Outbox {
    id: ShardId,
    /// The jobs for this shard's backend, from any shard.
    pub jobs: Vec<Job>,
    pub(super) own: VecDeque<MessageBody>,
    pub foreign: Vec<(ShardId, Message)>,
}

impl Outbox {
    pub fn new(id: ShardId) -> Self {
        Self { id, jobs: Vec::new(), own: VecDeque::new(), foreign: Vec::new() }
    }

    /// Sends a window that is leaving home on its first step.
    #[inline(always)]
    pub fn dispatch(&mut self, window: Window, clock: Clock, router: &mut Router) {
        router.route(window, clock, |next| match next {
            Next::Job(to, job) => self.send(to, MessageBody::Job(job)),
            Next::Home(window) => self.own.push_back(MessageBody::Window(window)),
        })
    }

    #[inline(always)]
    pub(super) fn send(&mut self, to: ShardId, content: MessageBody) {
        match content {
            content if to != self.id => self.foreign.push((to, Message(content))),
            MessageBody::Job(job) => self.jobs.push(job),
            content => self.own.push_back(content),
        }
    }
}
