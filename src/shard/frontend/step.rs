//! Commands of one connection that may be under way together, in request order.
//!
//! A step is either any commands on one shard, or only reads on any shards. The next starts when
//! it is back, which is what makes commands take effect in the order sent.
//!
//! A step's *weight* is the reply bytes expected of it. A call that is postponed is *parked* in a
//! new step, with all that stands behind it, and goes out again when all before it has been sent.

use std::ops::Range;

use bytes::BytesMut;

use super::budget::Budget;
use crate::op::{Get, KeyHash, Op, ShardId};
use crate::protocol::Call;
use crate::shard::exchange::{BatchId, Caller, Calls, Payload, Reason, Router};
use crate::shard::observe::{Largest, ReadsAndWrites};

/// The least that a command weighs, which limits how many a window holds.
pub const LEAST_WEIGHT: usize = 256;

/// The source of the next replies.
#[derive(Clone, Debug)]
pub enum Slot {
    /// These calls of a batch.
    Sent { batch: BatchId, calls: Range<u16> },
    /// These bytes of the step's own replies.
    Ready(Range<u32>),
    /// One of the step's parked calls.
    Parked { call: u16, reason: Reason },
    /// The reply to a read, which is kept in case a call before it wins a lease.
    Answered { call: u16, reply: Range<u32> },
}

/// What the calls so far allow of the next.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Scope {
    #[default]
    Empty,
    Reads(ShardId),
    Writes(ShardId),
    Parallel,
}

#[derive(Debug, Default)]
pub struct Step {
    slots: Vec<Slot>,
    replies: BytesMut,
    parked: Calls,
    scope: Scope,
    batches: Vec<BatchId>,
    /// How many of `batches` have not come back.
    awaited: usize,
    /// The size of the replies in those that have, and of what went to the client directly.
    returned_bytes: usize,
    sent_bytes: usize,
    call_weight: usize,
    ready_weight: usize,
    /// How many of the calls that were sent may bring a value.
    reads: u32,
    requests: ReadsAndWrites<u32>,
    /// What the budget was charged for parking.
    charged_bytes: usize,
}

/// What is left of a step when its batches are back.
pub struct Returned<'a> {
    pub slots: &'a [Slot],
    pub replies: &'a [u8],
    pub parked: &'a mut Calls,
    /// The bytes of replies in the batches, and of those that have reached the client already.
    pub returned_bytes: usize,
    pub sent_bytes: usize,
    pub reads: u32,
}

impl Step {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    #[inline]
    pub fn weight(&self) -> usize {
        self.call_weight + self.ready_weight
    }

    #[inline]
    pub fn is_out(&self) -> bool {
        self.awaited > 0
    }

    /// Whether a call on this shard may join the step. If so, it must.
    #[inline(always)]
    pub fn admits(&mut self, shard: ShardId, is_read: bool) -> bool {
        self.scope = match self.scope {
            Scope::Parallel if is_read => return true,
            Scope::Writes(only) => return shard == only,
            Scope::Empty if is_read => Scope::Reads(shard),
            Scope::Empty => Scope::Writes(shard),
            Scope::Reads(only) if shard == only && is_read => return true,
            Scope::Reads(only) if shard == only => Scope::Writes(shard),
            Scope::Reads(_) if is_read => Scope::Parallel,
            Scope::Reads(_) | Scope::Parallel => return false,
        };
        true
    }

    /// Adds an admitted call to the batch for its shard.
    #[inline(always)]
    pub fn send(
        &mut self,
        router: &mut Router,
        hash: KeyHash,
        call: &Call,
        weight: usize,
        payload: Payload,
    ) {
        let (batch, calls) = router.calls_for(router.owner(hash), weight);
        let index = calls.len() as u16;
        calls.push(hash, call);
        calls.attach(payload);
        self.call_weight += weight;
        self.reads += u32::from(returns_value(&call.op));
        self.requests[usize::from(!call.op.is_read())] += 1;
        match self.slots.last_mut() {
            Some(Slot::Sent { batch: last, calls }) if (*last, calls.end) == (batch, index) => {
                calls.end += 1
            }
            _ => self.slots.push(Slot::Sent { batch, calls: index..index + 1 }),
        }
    }

    /// Adds the reply to a command that needs no call.
    pub fn reply(&mut self, write: impl FnOnce(&mut BytesMut)) {
        self.ready_weight += LEAST_WEIGHT;
        let added = self.write(write);
        match self.slots.last_mut() {
            Some(Slot::Ready(last)) => last.end = added.end,
            _ if !added.is_empty() => self.slots.push(Slot::Ready(added)),
            _ => {}
        }
    }

    /// Adds a call that is to be sent later.
    pub fn park(&mut self, hash: KeyHash, call: &Call, payload: Payload, reason: Reason) {
        self.slots.push(Slot::Parked { call: self.parked.len() as u16, reason });
        self.parked.push(hash, call);
        self.parked.attach(payload);
    }

    /// Adds a read that has run, with its reply.
    pub fn keep(&mut self, hash: KeyHash, call: &Call, reply: &[u8]) {
        let reply = self.write(|out| out.extend_from_slice(reply));
        self.slots.push(Slot::Answered { call: self.parked.len() as u16, reply });
        self.parked.push(hash, call);
    }

    /// The first call that is parked, if nothing stands before it.
    pub fn first_parked(&self) -> Option<(Op, Reason)> {
        let &Slot::Parked { call, reason } = self.slots.first()? else { return None };
        Some((self.parked.get(call.into()).1.op, reason))
    }

    /// Sends off the calls, whose replies may come to `room_bytes`. `caller` describes the step as
    /// a whole, and is narrowed for each batch.
    #[inline]
    pub fn dispatch(&mut self, router: &mut Router, mut caller: Caller, room_bytes: usize) {
        let has_answers = || self.slots.iter().any(|slot| matches!(slot, Slot::Answered { .. }));
        caller.is_whole &= self.slots.len() == 1;
        caller.is_parallel = match self.scope {
            Scope::Parallel => true,
            Scope::Reads(_) => self.parked.len() > 0 && has_answers(),
            Scope::Empty | Scope::Writes(_) => false,
        };
        router.end_step(self.call_weight, room_bytes, |id| {
            self.batches.push(id);
            let leads =
                matches!(self.slots.first(), Some(Slot::Sent { batch, .. }) if *batch == id);
            Caller { may_send: caller.may_send && leads, ..caller }
        });
        self.awaited = self.batches.len();
    }

    /// Notes that one of its batches is back.
    #[inline]
    pub fn note_return(&mut self, returned_bytes: usize, sent_bytes: usize) {
        assert!(self.is_out(), "a batch returns only to a step that awaits it");
        self.awaited -= 1;
        self.returned_bytes += returned_bytes;
        self.sent_bytes += sent_bytes;
    }

    #[inline]
    pub fn returned(&mut self) -> Returned<'_> {
        assert!(!self.is_out(), "replies are read only when all batches are back");
        let Self { slots, replies, parked, returned_bytes, sent_bytes, reads, .. } = self;
        let (returned_bytes, sent_bytes, reads) = (*returned_bytes, *sent_bytes, *reads);
        Returned { slots, replies, parked, returned_bytes, sent_bytes, reads }
    }

    /// How many calls it has sent.
    #[inline]
    pub fn requests(&self) -> ReadsAndWrites<u32> {
        self.requests
    }

    /// The call with the most bytes in its value and its reply, once the batches are back.
    #[cold]
    pub fn largest(&self, router: &mut Router) -> Option<Largest> {
        let (mut largest, mut sent_bytes) = (None::<Largest>, self.sent_bytes);
        for slot in &self.slots {
            let Slot::Sent { batch, calls: sent } = slot else { continue };
            let (calls, _, replies) = router.returned(*batch).parts();
            for index in sent.clone().map(usize::from) {
                let (call, reply) = (calls.get(index).1, replies.to(index..index + 1));
                let bytes = call.value.len() + reply.len() + std::mem::take(&mut sent_bytes);
                if largest.as_ref().is_none_or(|largest| bytes > largest.bytes) {
                    largest = Some(Largest::new(call.key, bytes, call.op.is_read()));
                }
            }
        }
        largest
    }

    /// Charges the budget for a step that may stay parked for long.
    pub fn charge(&mut self, budget: &mut Budget) {
        self.charged_bytes = self.slots.capacity() * size_of::<Slot>()
            + self.replies.capacity()
            + self.parked.footprint_bytes();
        budget.charge(self.charged_bytes);
    }

    pub fn charged_bytes(&self) -> usize {
        self.charged_bytes
    }

    /// Gives up all that it holds, for reuse.
    #[inline]
    pub fn clear(&mut self, router: &mut Router, budget: &mut Budget) {
        assert!(!self.is_out(), "a step with calls out is never given up");
        for batch in self.batches.drain(..) {
            router.release(batch, |buffer| budget.put(buffer));
        }
        self.slots.clear();
        self.replies.clear();
        (self.scope, self.requests) = (Scope::Empty, [0; 2]);
        (self.returned_bytes, self.sent_bytes) = (0, 0);
        (self.call_weight, self.ready_weight, self.reads) = (0, 0, 0);
        if self.charged_bytes > 0 {
            self.parked.clear(|buffer| budget.put(buffer));
            budget.refund(std::mem::take(&mut self.charged_bytes));
        }
    }

    fn write(&mut self, write: impl FnOnce(&mut BytesMut)) -> Range<u32> {
        let start = self.replies.len() as u32;
        write(&mut self.replies);
        start..self.replies.len() as u32
    }
}

#[inline]
pub fn returns_value(op: &Op) -> bool {
    matches!(op, Op::Read { .. } | Op::Get(Get { with_value: true, .. }))
}

/// A read or a get with a change, and any other operation as it is.
pub fn amend(op: Op, change: impl FnOnce(Get) -> Get) -> Op {
    match op {
        Op::Read { leases } => Op::Get(change(Get { leases, ..Get::READ })),
        Op::Get(get) => Op::Get(change(get)),
        other => other,
    }
}

/// The same operation for a client that will not hear the answer.
pub fn without_value(op: Op) -> Op {
    amend(op, |get| Get { with_value: false, ..get })
}

/// The weight of a call, if values of `expected_bytes` are likely.
#[inline]
pub fn weight_of(op: &Op, expected_bytes: usize, share_bytes: usize) -> usize {
    if returns_value(op) { expected_bytes.clamp(LEAST_WEIGHT, share_bytes) } else { LEAST_WEIGHT }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of these calls, each a shard and `r` or `w`, make the first step.
    fn first_step(calls: &str) -> usize {
        let mut step = Step::default();
        let admits = |call: &&[u8]| step.admits(ShardId(call[0].into()), call[1] == b'r');
        calls.split(' ').map(str::as_bytes).take_while(admits).count()
    }

    #[test]
    fn a_step_is_anything_on_one_shard_or_only_reads_on_any() {
        assert_eq!(first_step("0r 0w 0r 0w 1r"), 4);
        assert_eq!(first_step("0r 1r 2r 0r 0w"), 4);
        assert_eq!(first_step("0r 1w"), 1);
        assert_eq!(first_step("0w 1w"), 1);
    }
}
