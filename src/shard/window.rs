//! The commands of one connection that are under way, in request order.
//!
//! A window's *weight* is the reply bytes expected of it. It stops taking commands at the weight
//! of one *share*, and its replies may come to two. Calls whose replies would pass that are
//! postponed: they are parked in the window and go out again when all before them has been sent.

use std::ops::Range;

use bytes::BytesMut;

use super::Buffer;
use super::batch::BatchId;
use super::buffers::Buffers;
use super::calls::Calls;
use super::router::Router;
use crate::op::{Get, KeyHash, Op};
use crate::protocol::Call;

/// The least that a command weighs, which limits how many a window holds.
pub const LEAST_WEIGHT: usize = 256;

/// The source of the next replies.
#[derive(Clone, Debug)]
pub enum Slot {
    /// These calls of a batch.
    Sent { batch: BatchId, calls: Range<u16> },
    /// These bytes of the window's own `replies`.
    Ready(Range<u32>),
    /// One of the window's `parked` calls, with the length of its value if that is known.
    Parked { call: u16, need: u32 },
}

#[derive(Debug, Default)]
pub struct Window {
    pub slots: Vec<Slot>,
    pub replies: BytesMut,
    pub parked: Calls,
    pub batches: Vec<BatchId>,
    /// How many of `batches` have not come back.
    pub awaited: usize,
    /// The size of the replies in those that have.
    pub returned_bytes: usize,
    /// What has gone to the client directly.
    pub sent_bytes: usize,
    pub weight: usize,
    /// The weight of the commands that needed no call.
    pub ready_weight: usize,
    /// How many of the calls that were sent may bring a value.
    pub reads: u32,
    /// What the budget was charged for parking.
    charged_bytes: usize,
}

impl Window {
    /// Sends a call on its way, and returns the batch that took it.
    #[inline(always)]
    pub fn send(
        &mut self,
        router: &mut Router,
        hash: KeyHash,
        call: &Call,
        weight: usize,
        bulk: Option<Buffer>,
    ) -> BatchId {
        let (batch, calls) = router.calls_for(hash, weight);
        let index = calls.len() as u16;
        calls.push(hash, call);
        if let Some(bulk) = bulk {
            calls.attach(bulk);
        }
        self.weight += weight;
        self.reads += u32::from(returns_value(&call.op));
        match self.slots.last_mut() {
            Some(Slot::Sent { batch: last, calls }) if (*last, calls.end) == (batch, index) => {
                calls.end += 1
            }
            _ => self.slots.push(Slot::Sent { batch, calls: index..index + 1 }),
        }
        batch
    }

    /// Adds replies that are already known.
    pub fn add_replies(&mut self, write: impl FnOnce(&mut BytesMut)) {
        let start = self.replies.len() as u32;
        write(&mut self.replies);
        let end = self.replies.len() as u32;
        match self.slots.last_mut() {
            Some(Slot::Ready(last)) => last.end = end,
            _ if start < end => self.slots.push(Slot::Ready(start..end)),
            _ => {}
        }
    }

    /// Moves a call here to wait. Room that it had for its reply is given up meanwhile.
    pub fn park(&mut self, from: &mut Calls, index: usize, need: u32, buffers: &mut Buffers) {
        let bulk = from.take_bulk(index);
        let (hash, call) = from.get(index);
        self.slots.push(Slot::Parked { call: self.parked.len() as u16, need });
        self.parked.push(hash, &call);
        match bulk {
            Some(value) if matches!(call.op, Op::Put(_)) => self.parked.attach(value),
            Some(room) => buffers.put(room),
            None => {}
        }
    }

    /// Charges the budget for a window that may stay parked for long.
    pub fn charge(&mut self, buffers: &mut Buffers) {
        self.charged_bytes = self.footprint_bytes();
        buffers.charge(self.charged_bytes);
    }

    pub fn clear(&mut self, buffers: &mut Buffers) {
        self.slots.clear();
        self.replies.clear();
        self.batches.clear();
        (self.returned_bytes, self.sent_bytes) = (0, 0);
        (self.weight, self.ready_weight, self.reads) = (0, 0, 0);
        if self.charged_bytes > 0 {
            self.parked.clear(buffers);
            buffers.refund(std::mem::take(&mut self.charged_bytes));
        }
    }

    fn footprint_bytes(&self) -> usize {
        self.slots.capacity() * size_of::<Slot>()
            + self.replies.capacity()
            + self.parked.footprint_bytes()
    }
}

#[inline]
pub fn returns_value(op: &Op) -> bool {
    matches!(op, Op::Read { .. } | Op::Get(Get { with_value: true, .. }))
}

/// The same operation for a client that will not hear the answer.
pub fn without_value(op: Op) -> Op {
    match op {
        Op::Read { leases } => Op::Get(Get { with_value: false, leases, ..Get::READ }),
        Op::Get(get) => Op::Get(Get { with_value: false, ..get }),
        other => other,
    }
}

/// The weight of a call, if values of `expected_bytes` are likely.
#[inline]
pub fn weight_of(op: &Op, expected_bytes: usize, share_bytes: usize) -> usize {
    if returns_value(op) { expected_bytes.clamp(LEAST_WEIGHT, share_bytes) } else { LEAST_WEIGHT }
}
