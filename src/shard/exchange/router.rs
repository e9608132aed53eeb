//! Sorts calls into one batch for each shard that owns any, and keeps track of batches until their
//! replies have been read. Its work follows the peers in use, not the peers there are.

use std::collections::VecDeque;

use super::batch::{Batch, BatchId, Caller, Run};
use super::calls::Calls;
use crate::op::{Clock, KeyHash, KeyHasher, ShardId};
use crate::shard::buffer::Buffer;
use crate::shard::pool::Pool;

/// The range of what the replies in one batch should come to at most.
const LEAST_REPLY_LIMIT_BYTES: usize = 16 << 10;
const MOST_REPLY_LIMIT_BYTES: usize = 128 << 10;

/// The place of a batch that is in use.
#[derive(Debug, Default)]
struct InFlight {
    /// `None` while it is being filled, or is away.
    batch: Option<Box<Batch>>,
    /// The steps that have yet to read their replies from it.
    readers: u32,
}

/// A batch that is being filled.
#[derive(Debug)]
struct Open {
    to: ShardId,
    batch: Box<Batch>,
    /// The reply bytes expected of the step that is being read, and of those before it.
    step_weight: usize,
    weight: usize,
}

pub struct Router {
    id: ShardId,
    shards: u16,
    hasher: KeyHasher,
    open: Vec<Open>,
    /// For each shard, the index of its batch in `open`, or one past any.
    open_index: Vec<u16>,
    /// The shards that the step being read has calls for.
    touched: Vec<ShardId>,
    sealed: VecDeque<(ShardId, Box<Batch>)>,
    in_flight: Vec<InFlight>,
    free_ids: Vec<BatchId>,
    /// How many batches have been sent and are not back.
    away: usize,
    spares: Pool<Box<Batch>>,
    limits: Limits,
    /// The memory of the batches in use, and of the spare ones.
    held_bytes: usize,
    spare_bytes: usize,
    traffic: Traffic,
}

struct Limits {
    batches: usize,
    reply_bytes: usize,
    /// Past this, a batch that has grown is not kept for reuse.
    memory_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Calls sent off, a postponed one again each time.
    pub calls: u64,
    pub forwarded_calls: u64,
}

impl Router {
    /// Makes a router whose batches come to about `memory_bytes` when all are in use and full.
    pub fn new(id: ShardId, shards: u16, hasher: KeyHasher, memory_bytes: usize) -> Self {
        let batches = 32 + 4 * usize::from(shards);
        let reply_bytes =
            (memory_bytes / batches).clamp(LEAST_REPLY_LIMIT_BYTES, MOST_REPLY_LIMIT_BYTES);
        Self {
            id,
            shards,
            hasher,
            open: Vec::new(),
            open_index: vec![u16::MAX; shards.into()],
            touched: Vec::new(),
            sealed: VecDeque::new(),
            in_flight: Vec::new(),
            free_ids: Vec::new(),
            away: 0,
            spares: Pool::default(),
            limits: Limits { batches, reply_bytes, memory_bytes },
            held_bytes: 0,
            spare_bytes: 0,
            traffic: Traffic::default(),
        }
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.hasher.hash(key)
    }

    #[inline]
    pub fn owner(&self, hash: KeyHash) -> ShardId {
        hash.shard(self.shards)
    }

    /// Whether another step may start. This is what bounds the batches behind a stalled peer.
    #[inline]
    pub fn has_batches(&self) -> bool {
        self.batches_out() < self.limits.batches
    }

    #[inline]
    pub fn batches_out(&self) -> usize {
        self.in_flight.len() - self.free_ids.len()
    }

    #[inline]
    pub fn batches_away(&self) -> usize {
        self.away
    }

    /// The calls to which one for this shard, with a reply of about `weight` bytes, must be added.
    #[inline(always)]
    pub fn calls_for(&mut self, to: ShardId, weight: usize) -> (BatchId, &mut Calls) {
        if usize::from(self.open_index[to.index()]) >= self.open.len() {
            self.open_batch(to);
        }
        let open = &mut self.open[usize::from(self.open_index[to.index()])];
        if open.step_weight == 0 {
            self.touched.push(to);
        }
        open.step_weight += weight;
        (open.batch.id, &mut open.batch.calls)
    }

    /// The calls that the step being read has added to for this shard.
    pub fn open_calls(&mut self, to: ShardId) -> &mut Calls {
        &mut self.open[usize::from(self.open_index[to.index()])].batch.calls
    }

    /// Ends the step being read, which weighs `weight` and whose replies may come to `room_bytes`.
    /// Shows `caller` each of its batches.
    #[inline]
    pub fn end_step(
        &mut self,
        weight: usize,
        room_bytes: usize,
        mut caller: impl FnMut(BatchId) -> Caller,
    ) {
        while let Some(to) = self.touched.pop() {
            let index = usize::from(self.open_index[to.index()]);
            let open = &mut self.open[index];
            let share = std::mem::take(&mut open.step_weight);
            open.batch.runs.push(Run {
                caller: caller(open.batch.id),
                end: open.batch.calls.len() as u32,
                assured_bytes: share as u32,
                allowed_bytes: (room_bytes * share / weight) as u32,
                sent_bytes: 0,
            });
            open.weight += share;
            if open.weight.max(open.batch.calls.inline_bytes()) >= self.limits.reply_bytes / 2 {
                self.seal(index);
            }
        }
    }

    /// The next batch to send, full or not, with the shard that is to have it.
    #[inline]
    pub fn poll_batch(&mut self, clock: Clock) -> Option<(ShardId, Box<Batch>)> {
        if self.sealed.is_empty() {
            self.seal(self.open.len().checked_sub(1)?);
        }
        let (to, mut batch) = self.sealed.pop_front()?;
        batch.clock = clock;
        self.away += 1;
        Some((to, batch))
    }

    #[inline]
    pub fn has_unsent(&self) -> bool {
        !(self.open.is_empty() && self.sealed.is_empty())
    }

    /// Takes back a batch with its replies. It stays until each of its runs has been released.
    pub fn take_back(&mut self, mut batch: Box<Batch>) -> BatchId {
        let (id, footprint_bytes) = (batch.id, batch.footprint_bytes());
        self.away -= 1;
        self.held_bytes += footprint_bytes;
        self.held_bytes -= std::mem::replace(&mut batch.counted_bytes, footprint_bytes);
        self.in_flight[usize::from(id.0)] =
            InFlight { readers: batch.runs.len() as u32, batch: Some(batch) };
        id
    }

    #[inline]
    pub fn returned(&mut self, id: BatchId) -> &mut Batch {
        let batch = self.in_flight[usize::from(id.0)].batch.as_mut();
        batch.expect("a step is read only when its batches are back")
    }

    /// Notes that one step has read its replies. The last hands `each` the buffers that are left.
    #[inline]
    pub fn release(&mut self, id: BatchId, each: impl FnMut(Buffer)) {
        let place = &mut self.in_flight[usize::from(id.0)];
        place.readers -= 1;
        let Some(mut batch) = place.batch.take_if(|_| place.readers == 0) else { return };
        batch.calls.clear(each);
        batch.runs.clear();
        batch.replies.clear();
        batch.acked_at = None;
        self.free_ids.push(id);
        let is_crowded = self.held_bytes + self.spare_bytes > self.limits.memory_bytes;
        self.held_bytes -= batch.counted_bytes;
        if !(is_crowded && batch.counted_bytes > 2 * self.limits.reply_bytes) {
            self.spare_bytes += batch.counted_bytes;
            self.spares.put(batch);
        }
    }

    /// The memory of the batches in use.
    #[inline]
    pub fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    pub fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    /// Frees the batches that were not needed since the last call.
    pub fn trim(&mut self) {
        self.spares.trim(|batch| self.spare_bytes -= batch.counted_bytes);
    }

    pub fn traffic(&self) -> Traffic {
        self.traffic
    }

    pub fn reset_traffic(&mut self) {
        self.traffic = Traffic::default();
    }

    #[inline(never)]
    fn open_batch(&mut self, to: ShardId) {
        let mut batch = self.spares.take().unwrap_or_default();
        self.spare_bytes -= batch.counted_bytes;
        self.held_bytes += batch.counted_bytes;
        batch.id = self.free_ids.pop().unwrap_or_else(|| {
            self.in_flight.push(InFlight::default());
            BatchId(self.in_flight.len() as u16 - 1)
        });
        (batch.origin, batch.reply_limit_bytes) = (self.id, self.limits.reply_bytes);
        self.open_index[to.index()] = self.open.len() as u16;
        self.open.push(Open { to, batch, step_weight: 0, weight: 0 });
    }

    fn seal(&mut self, index: usize) {
        let Open { to, batch, .. } = self.open.swap_remove(index);
        if let Some(moved) = self.open.get(index) {
            self.open_index[moved.to.index()] = index as u16;
        }
        self.open_index[to.index()] = u16::MAX;
        self.traffic.calls += batch.calls.len() as u64;
        if to != self.id {
            self.traffic.forwarded_calls += batch.calls.len() as u64;
        }
        self.sealed.push_back((to, batch));
    }
}
