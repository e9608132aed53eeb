//! Sorts a turn's calls into one batch for each shard that owns any, and keeps track of batches
//! until their replies have been read. Its work follows the peers in use, not the peers there are.

use std::collections::VecDeque;

use super::batch::{Batch, BatchId, Run};
use super::buffers::Buffers;
use super::calls::Calls;
use super::conn::Conn;
use super::stock::Stock;
use super::window::{Slot, Window};
use super::{ConnId, Parcel};
use crate::op::{Clock, KeyHash, KeyHasher, ShardId};

/// What the replies in all of a core's batches should come to at most.
const REPLY_SPACE_BYTES: usize = 8 << 20;

/// A batch in use.
#[derive(Debug, Default)]
struct Berth {
    /// `None` while it is away.
    batch: Option<Box<Batch>>,
    /// The windows that have yet to read their replies from it.
    readers: u32,
}

/// A batch that is being filled.
#[derive(Debug)]
struct Open {
    to: ShardId,
    batch: Box<Batch>,
    /// The reply bytes expected of the window that is being read, and of those before it.
    window_weight: usize,
    weight: usize,
}

pub struct Router {
    id: ShardId,
    shards: u16,
    hasher: KeyHasher,
    open: Vec<Open>,
    /// For each shard, the index of its batch in `open`, or one past any.
    open_index: Vec<u16>,
    /// The shards that the window being read has calls for.
    touched: Vec<ShardId>,
    berths: Vec<Berth>,
    free_berths: Vec<BatchId>,
    spares: Stock<Box<Batch>>,
    most_batches: usize,
    reply_limit_bytes: usize,
    own: VecDeque<Parcel>,
    foreign: VecDeque<(ShardId, Parcel)>,
    pub traffic: Traffic,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    /// Calls sent off, a postponed one again each time.
    pub calls: u64,
    pub forwarded_calls: u64,
    pub messages: u64,
}

impl Router {
    pub fn new(id: ShardId, shards: u16, hasher: KeyHasher) -> Self {
        let most_batches = 32 + 4 * usize::from(shards);
        Self {
            id,
            shards,
            hasher,
            open: Vec::new(),
            open_index: vec![u16::MAX; shards.into()],
            touched: Vec::new(),
            berths: Vec::new(),
            free_berths: Vec::new(),
            spares: Stock::default(),
            most_batches,
            reply_limit_bytes: (REPLY_SPACE_BYTES / most_batches).clamp(32 << 10, 128 << 10),
            own: VecDeque::new(),
            foreign: VecDeque::new(),
            traffic: Traffic::default(),
        }
    }

    #[inline]
    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.hasher.hash(key)
    }

    /// Whether a new window may start. This is what bounds the batches behind a stalled peer.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.batches_out() < self.most_batches
    }

    #[inline]
    pub fn batches_out(&self) -> usize {
        self.berths.len() - self.free_berths.len()
    }

    /// The calls to which one with this hash, and a reply of about `weight` bytes, must be added.
    #[inline(always)]
    pub fn calls_for(&mut self, hash: KeyHash, weight: usize) -> (BatchId, &mut Calls) {
        let to = hash.shard(self.shards);
        if usize::from(self.open_index[to.index()]) >= self.open.len() {
            self.open_batch(to);
        }
        let open = &mut self.open[usize::from(self.open_index[to.index()])];
        if open.window_weight == 0 {
            self.touched.push(to);
        }
        open.window_weight += weight;
        (open.batch.id, &mut open.batch.calls)
    }

    /// The calls of a batch that the window being read has added to.
    pub fn open_calls(&mut self, id: BatchId) -> &mut Calls {
        let open = self.open.iter_mut().find(|open| open.batch.id == id);
        &mut open.expect("a batch is sealed only between windows").batch.calls
    }

    /// Ends the window being read, whose replies may come to `room_bytes`, and tells it its batches.
    pub fn end_window(
        &mut self,
        id: ConnId,
        conn: &Conn,
        window: &mut Window,
        room_bytes: usize,
        clock: Clock,
    ) {
        while let Some(to) = self.touched.pop() {
            let index = usize::from(self.open_index[to.index()]);
            let open = &mut self.open[index];
            let share = std::mem::take(&mut open.window_weight);
            let leads = matches!(window.slots.first(), Some(Slot::Sent { batch, .. }) if *batch == open.batch.id);
            open.batch.runs.push(Run {
                conn: id,
                end: open.batch.calls.len() as u32,
                assured_bytes: share as u32,
                allowed_bytes: (room_bytes * share / window.weight) as u32,
                socket: (leads && !conn.encrypted).then_some(conn.socket),
                is_whole: window.slots.len() == 1 && conn.is_caught_up(),
                sent_bytes: 0,
            });
            open.weight += share;
            window.batches.push(open.batch.id);
            if open.weight.max(open.batch.calls.inline_bytes()) >= self.reply_limit_bytes / 2 {
                self.seal(index, clock);
            }
        }
    }

    pub fn seal_all(&mut self, clock: Clock) {
        for index in (0..self.open.len()).rev() {
            self.seal(index, clock);
        }
    }

    pub fn send(&mut self, to: ShardId, parcel: Parcel) {
        if to == self.id {
            self.own.push_back(parcel);
        } else {
            self.traffic.messages += 1;
            self.foreign.push_back((to, parcel));
        }
    }

    pub fn next_own(&mut self) -> Option<Parcel> {
        self.own.pop_front()
    }

    pub fn next_foreign(&mut self) -> Option<(ShardId, Parcel)> {
        self.foreign.pop_front()
    }

    pub fn has_unsent(&self) -> bool {
        !(self.open.is_empty() && self.own.is_empty() && self.foreign.is_empty())
    }

    /// Takes back a batch with its replies. It stays until each of its runs has been released.
    pub fn dock(&mut self, batch: Box<Batch>) {
        let id = usize::from(batch.id.0);
        self.berths[id] = Berth { readers: batch.runs.len() as u32, batch: Some(batch) };
    }

    /// A batch that has come back.
    #[inline]
    pub fn docked(&mut self, id: BatchId) -> &mut Batch {
        self.berths[usize::from(id.0)]
            .batch
            .as_mut()
            .expect("a window is read only when its batches are back")
    }

    /// Notes that one window has read its replies.
    #[inline]
    pub fn release(&mut self, id: BatchId, buffers: &mut Buffers) {
        let berth = &mut self.berths[usize::from(id.0)];
        berth.readers -= 1;
        if let Some(mut batch) = berth.batch.take_if(|_| berth.readers == 0) {
            batch.clear(buffers);
            self.spares.put(batch);
            self.free_berths.push(id);
        }
    }

    pub fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    pub fn trim(&mut self) -> usize {
        self.spares.trim()
    }

    #[inline(never)]
    fn open_batch(&mut self, to: ShardId) {
        let mut batch = self.spares.take().unwrap_or_default();
        batch.id = self.free_berths.pop().unwrap_or_else(|| {
            self.berths.push(Berth::default());
            BatchId(self.berths.len() as u16 - 1)
        });
        (batch.origin, batch.reply_limit_bytes) = (self.id, self.reply_limit_bytes);
        self.open_index[to.index()] = self.open.len() as u16;
        self.open.push(Open { to, batch, window_weight: 0, weight: 0 });
    }

    fn seal(&mut self, index: usize, clock: Clock) {
        let Open { to, mut batch, .. } = self.open.swap_remove(index);
        if let Some(moved) = self.open.get(index) {
            self.open_index[moved.to.index()] = index as u16;
        }
        self.open_index[to.index()] = u16::MAX;
        self.traffic.calls += batch.calls.len() as u64;
        if to != self.id {
            self.traffic.forwarded_calls += batch.calls.len() as u64;
        }
        batch.clock = clock;
        self.send(to, Parcel::Calls(batch));
    }
}
