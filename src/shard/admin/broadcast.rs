//! The message that carries a task through the shards.

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::op::{Clock, ShardId};
use crate::shard::ids::ConnId;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Lap {
    First,
    /// A later round. Only a stream, such as `watch`, has more than one.
    Streaming,
    /// The round in which a stream cleans up, after its connection has closed.
    Abandoned,
}

pub struct Broadcast {
    pub(super) conn: ConnId,
    pub(super) task: Box<dyn Task>,
    pub(super) response: Response,
    home: ShardId,
    round: Lap,
    left_home_at: Clock,
    /// The shard that it visits next, until it has seen them all.
    next: Option<ShardId>,
    is_homeward: bool,
}

impl Broadcast {
    pub(super) fn new(
        home: ShardId,
        conn: ConnId,
        task: Box<dyn Task>,
        response: Response,
    ) -> Box<Self> {
        let (round, left_home_at) = (Lap::First, Clock::default());
        Box::new(Self {
            conn,
            task,
            response,
            home,
            round,
            left_home_at,
            next: None,
            is_homeward: false,
        })
    }

    pub fn clock(&self) -> Clock {
        self.left_home_at
    }

    pub fn is_homeward(&self) -> bool {
        self.is_homeward
    }

    /// The shard to send it to.
    pub fn destination(&self) -> ShardId {
        self.next.filter(|_| !self.is_homeward).unwrap_or(self.home)
    }

    pub(super) fn has_seen_all_shards(&self) -> bool {
        self.next.is_none()
    }

    pub(super) fn is_stream(&self) -> bool {
        self.round == Lap::Streaming
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.round == Lap::Abandoned
    }

    pub(super) fn abandon(mut self: Box<Self>) -> Box<Self> {
        self.task.hang_up();
        (self.round, self.next) = (Lap::Abandoned, None);
        self
    }

    /// Prepares to leave the home shard, to continue the current round or to start a new one.
    pub(super) fn leave_home(&mut self, clock: Clock) {
        self.next.get_or_insert_with(|| self.task.skip_to(ShardId(0)).unwrap_or(self.home));
        (self.left_home_at, self.is_homeward) = (clock, false);
    }

    pub(super) fn visit(&mut self, parts: &mut Parts, controls: &mut Controls) {
        let visit = self.task.visit(parts, controls, &mut self.response);
        let (id, shards) = (controls.id, controls.settings.store.shards);
        self.next = match visit {
            Visit::Complete => self.task.skip_to(ShardId(id.0 + 1)).filter(|next| next.0 < shards),
            Visit::Partial => Some(id),
            Visit::Again => self.task.skip_to(ShardId(0)),
        };
        self.is_homeward = visit == Visit::Partial || self.has_seen_all_shards();
    }

    pub(super) fn conclude(&mut self, home: &Home) -> Conclusion {
        let conclusion = self.task.conclude(home, &mut self.response);
        if conclusion == Conclusion::Open {
            self.round = Lap::Streaming;
        }
        conclusion
    }
}
