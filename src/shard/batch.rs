//! The calls that one shard has for another in one turn, and on the way back their replies.
//!
//! A batch belongs to the shard that filled it. The owner of the keys only borrows it.

use std::ops::Range;

use bytes::BytesMut;

use super::buffers::Buffers;
use super::calls::Calls;
use super::{ConnId, SocketId};
use crate::op::{Clock, ShardId};

/// Names a batch within its origin, while it is in use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct BatchId(pub u16);

/// One window's calls in a batch. They run in order, and if one is postponed so are the rest.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub conn: ConnId,
    /// The index behind its last call.
    pub end: u32,
    /// Its replies may take this much in any case.
    pub assured_bytes: u32,
    /// And this much while the batch has space.
    pub allowed_bytes: u32,
    /// Where the reply to its first call may go directly, since no other comes before it.
    pub socket: Option<SocketId>,
    /// Whether it is all that its connection has to do.
    pub is_whole: bool,
    /// How much went to the socket.
    pub sent_bytes: u32,
}

/// What became of a call.
#[derive(Clone, Copy, Debug)]
pub struct Answer {
    /// Where its reply ends in the batch's.
    pub end: u32,
    pub state: State,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Done,
    /// The length of the value that did not fit, or 0 if that was not the cause.
    Postponed {
        need: u32,
    },
}

#[derive(Debug, Default)]
pub struct Batch {
    pub id: BatchId,
    pub origin: ShardId,
    /// When the origin sent it.
    pub clock: Clock,
    pub calls: Calls,
    pub runs: Vec<Run>,
    /// Past this, `replies` grows only by what runs are assured of.
    pub reply_limit_bytes: usize,
    pub answers: Vec<Answer>,
    pub replies: BytesMut,
    /// All replies have gone to their clients directly, and no connection waits for its return.
    pub is_receipt: bool,
}

impl Batch {
    /// The index behind those of `calls` that are done. They must lie in one run.
    #[inline]
    pub fn done_until(&self, calls: Range<usize>) -> usize {
        let answers = &self.answers[calls.clone()];
        if answers.last().is_some_and(|last| last.state == State::Done) {
            return calls.end;
        }
        calls.start + answers.partition_point(|answer| answer.state == State::Done)
    }

    #[inline]
    pub fn replies_to(&self, calls: Range<usize>) -> &[u8] {
        let offset =
            |call: usize| call.checked_sub(1).map_or(0, |before| self.answers[before].end as usize);
        &self.replies[offset(calls.start)..offset(calls.end)]
    }

    pub fn clear(&mut self, buffers: &mut Buffers) {
        self.calls.clear(buffers);
        self.runs.clear();
        self.answers.clear();
        self.replies.clear();
        self.is_receipt = false;
    }
}
