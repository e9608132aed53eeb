//! The order of eviction: queues that all size classes share, measured in bytes.
//!
//! ```text
//! write ─────────────┐
//! short TTL ─► TEMP ─┼─► HOT ─┬─ unused ─► COLD ─┬───────────────────► evicted
//! lock ──────► LOCK ─┘        │            │  ▲  └─ rare size ─► SPARED ─┘
//!                             │       used ▼  │ no hits left
//!                             └─ used ───► WARM
//! ```
//!
//! Every item is in the one queue that its header names. Only a use in COLD or past it relinks an
//! item; anywhere else it adds to the item's hits, which count when it reaches the queue's old end.
//! Only writes push an item through HOT, so HOT's share is the least life of a new item.
//!
//! With a flash tier, victims go on to two more queues, FLASH and RETAINED: see `flash/stubs/`.

mod links;
mod segment;
mod victim;

pub use self::segment::{Segment, Standing};
use super::balance::Balance;
use super::shelter::{Band, Shelter};
use crate::op::{Deadline, Time};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::settings::Settings;

/// TEMP's and LOCK's shares of the limit. What overflows them enters HOT.
const TEMP_PERCENT: usize = 10;
const LOCK_PERCENT: usize = 5;

/// HOT, TEMP and LOCK keep this many items whatever their size, up to half the limit. Otherwise a
/// burst of very large values would push each other out before anyone could read them.
const NEWEST_KEPT: u32 = 16;

/// The most items that leave one queue on account of one request or eviction.
const MOVES_PER_STEP: usize = 4;

/// A write moves one more item on for each so many of its bytes. Otherwise large values would pile
/// up in HOT behind small items, and take their memory from WARM.
const WRITTEN_BYTES_PER_MOVE: usize = 128;

#[derive(Clone, Copy, Debug, Default)]
struct Ends {
    newest: Chunk,
    oldest: Chunk,
}

#[derive(Clone, Copy, Debug, Default)]
struct LruQueue {
    /// SPARED has a list for each band in place of this one.
    ends: Ends,
    len: u32,
    bytes: usize,
    /// The part of the limit beyond which the oldest items move on, in HOT, TEMP and LOCK.
    share_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct MoveCounts {
    pub to_cold: u64,
    pub to_warm: u64,
    pub within_warm: u64,
}

#[derive(Debug)]
pub struct Lru {
    queues: [LruQueue; Segment::COUNT],
    spared: [Ends; Band::COUNT],
    shelter: Shelter,
    /// The items of each class in each queue.
    census: [[u32; Segment::COUNT]; ShownClass::END],
    hot_percent: usize,
    temporary_ttl_micros: u64,
    limit_bytes: usize,
    /// The size from which the shares of HOT, LOCK and SPARED are computed.
    room_bytes: usize,
    balance: Balance,
    /// Indexed by [`ShownClass`].
    moves: [MoveCounts; ShownClass::END],
}

impl Lru {
    pub fn new(settings: &Settings) -> Self {
        Self {
            queues: Default::default(),
            spared: [Ends::default(); Band::COUNT],
            shelter: Shelter::new(),
            census: [[0; Segment::COUNT]; ShownClass::END],
            hot_percent: settings.hot_percent.min(100).into(),
            temporary_ttl_micros: u64::from(settings.temporary_ttl_secs) * 1_000_000,
            limit_bytes: 0,
            room_bytes: 0,
            balance: Balance::new(settings.warm_percent.into()),
            moves: Default::default(),
        }
    }

    /// A store that has given memory to other shards still gets its part of the writes, and holds
    /// its part of the locks and of the rare sizes. So their shares follow `even_share_bytes`.
    pub fn set_limit(&mut self, limit_bytes: usize, even_share_bytes: usize) {
        self.limit_bytes = limit_bytes;
        self.room_bytes = even_share_bytes.clamp(limit_bytes, 2 * limit_bytes);
        self.balance.set_limit(limit_bytes);
        self.shelter.set_limit(limit_bytes, self.room_bytes);
        self.queues[Segment::Temp as usize].share_bytes = limit_bytes * TEMP_PERCENT / 100;
        self.queues[Segment::Lock as usize].share_bytes = self.room_bytes * LOCK_PERCENT / 100;
        self.size_hot();
    }

    /// Stubs can take most of the memory, and HOT must then leave WARM its part of the rest.
    #[cold]
    fn size_hot(&mut self) {
        let has_stubs = self.len(Segment::Flash) > 0;
        let bytes = if has_stubs { self.resident_bytes() } else { self.room_bytes };
        self.queues[Segment::Hot as usize].share_bytes = bytes * self.hot_percent / 100;
    }

    #[inline(always)]
    pub fn balance(&mut self) -> &mut Balance {
        &mut self.balance
    }

    pub fn moves(&self) -> [MoveCounts; ShownClass::END] {
        self.moves
    }

    pub fn reset_moves(&mut self) {
        self.moves = Default::default();
    }

    pub fn census(&self) -> &[[u32; Segment::COUNT]; ShownClass::END] {
        &self.census
    }

    #[inline(always)]
    pub fn oldest(&self, segment: Segment) -> Option<Chunk> {
        self.ends(segment).oldest.some()
    }

    pub fn newest(&self, segment: Segment) -> Option<Chunk> {
        self.ends(segment).newest.some()
    }

    pub fn len(&self, segment: Segment) -> usize {
        self.queue(segment).len as usize
    }

    pub fn limit_bytes(&self) -> usize {
        self.limit_bytes
    }

    pub fn bytes_in(&self, segment: Segment) -> usize {
        self.queue(segment).bytes
    }

    /// The bytes in HOT, WARM, COLD and TEMP.
    pub fn resident_bytes(&self) -> usize {
        self.queues[..Segment::Flash as usize].iter().map(|queue| queue.bytes).sum()
    }

    /// The footprints of all items.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.queues.iter().map(|queue| queue.bytes).sum()
    }

    /// The queue that a write enters. A lock without a deadline is an item like any other.
    #[inline(always)]
    pub fn entrance(&self, is_lock: bool, deadline: Deadline, now: Time) -> Segment {
        let longest = self.temporary_ttl_micros;
        if is_lock && deadline != Deadline::NEVER {
            Segment::Lock
        } else if deadline.time().micros() <= now.micros() + longest && longest > 0 {
            Segment::Temp
        } else {
            Segment::Hot
        }
    }

    /// How many items would fill the store if all were the size of those outside WARM.
    pub fn capacity_outside_warm(&self) -> usize {
        let [hot, warm, cold, temp, ..] = self.queues;
        let (len, bytes) = (hot.len + cold.len + temp.len, hot.bytes + cold.bytes + temp.bytes);
        (bytes + warm.bytes) / (bytes / len.max(1) as usize).max(1)
    }

    /// Adds an item that has just been written, and lets older ones move on.
    #[inline(always)]
    pub fn admit(
        &mut self,
        slab: &mut Slab,
        (chunk, bytes): (Chunk, usize),
        standing: Standing,
        (deadline, now): (Deadline, Time),
    ) {
        slab.get_mut::<Header>(chunk).set(Field::WAS_WARM, standing.is_proven);
        match self.entrance(standing.is_lock, deadline, now) {
            Segment::Hot => self.push(slab, chunk, bytes, Segment::Hot),
            segment => self.admit_before_hot(slab, chunk, bytes, segment),
        }
        self.move_on(slab, Segment::Hot, MOVES_PER_STEP + bytes / WRITTEN_BYTES_PER_MOVE);
    }

    #[inline(never)]
    fn admit_before_hot(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        self.push(slab, chunk, bytes, segment);
        self.move_on(slab, segment, MOVES_PER_STEP + bytes / WRITTEN_BYTES_PER_MOVE);
    }

    /// Treats an item whose value was overwritten in place as a new one.
    #[inline(never)]
    pub fn readmit(
        &mut self,
        slab: &mut Slab,
        chunk: Chunk,
        standing: Standing,
        times: (Deadline, Time),
    ) {
        let bytes = self.remove(slab, chunk);
        self.admit(slab, (chunk, bytes), standing, times);
    }

    #[inline(always)]
    pub fn note_use(&mut self, slab: &mut Slab, chunk: Chunk) {
        if Self::count_use(slab.get_mut(chunk)) {
            self.promote(slab, chunk);
        }
    }

    /// The first half of [`Self::note_use`], which says whether to [promote](Self::promote) the item.
    #[inline(always)]
    pub fn count_use(header: &mut Header) -> bool {
        header.increment(Field::HITS);
        Segment::of(header).is_cold()
    }

    #[inline(always)]
    pub fn oldest_but(
        &self,
        slab: &Slab,
        segment: Segment,
        exempt: Option<Chunk>,
    ) -> Option<Chunk> {
        self.ends(segment).oldest_but(slab, exempt)
    }

    /// Moves a few items out of HOT, TEMP or LOCK if it is over its share, and returns how many.
    #[inline(always)]
    fn drain(&mut self, slab: &mut Slab, segment: Segment) -> usize {
        let queue = self.queue(segment);
        if queue.bytes <= queue.share_bytes { 0 } else { self.drain_excess(slab, segment) }
    }

    #[inline(never)]
    fn drain_excess(&mut self, slab: &mut Slab, segment: Segment) -> usize {
        self.move_on(slab, segment, MOVES_PER_STEP)
    }

    #[inline(always)]
    fn move_on(&mut self, slab: &mut Slab, segment: Segment, most: usize) -> usize {
        for moved in 0..most {
            let LruQueue { ends: Ends { oldest, .. }, len, bytes, share_bytes } =
                *self.queue(segment);
            if bytes <= share_bytes || len <= NEWEST_KEPT && bytes <= self.limit_bytes / 2 {
                return moved;
            }
            if segment != Segment::Hot {
                self.relink(slab, oldest, Segment::Hot);
            } else if self.has_earned_warm(slab.get(oldest)) {
                self.promote(slab, oldest);
            } else {
                self.demote(slab, oldest);
            }
            self.prefetch_second_oldest(slab, segment);
        }
        most
    }

    /// One use soon after the write says little, so it counts only while WARM is well
    /// short of its share.
    #[inline(always)]
    fn has_earned_warm(&self, header: &Header) -> bool {
        let hits = header.get(Field::HITS);
        let share_bytes = || self.limit_bytes * self.balance.warm_percent() / 100;
        header.is(Field::WAS_WARM)
            || hits > 0 && (hits > 1 || self.bytes_in(Segment::Warm) < share_bytes() * 2 / 3)
    }

    #[inline(always)]
    fn prefetch_second_oldest(&self, slab: &Slab, segment: Segment) {
        if let Some(oldest) = self.oldest(segment) {
            let second = slab.get::<Header>(oldest).newer;
            slab.prefetch(second, 1);
            slab.prefetch(oldest.extrapolate(second), 1);
        }
    }

    #[inline(never)]
    pub fn promote(&mut self, slab: &mut Slab, chunk: Chunk) {
        slab.get_mut::<Header>(chunk).set(Field::HITS, 0_u32);
        self.move_to(slab, chunk, Segment::Warm).to_warm += 1;
    }

    #[inline(always)]
    fn demote(&mut self, slab: &mut Slab, chunk: Chunk) {
        self.move_to(slab, chunk, Segment::Cold).to_cold += 1;
    }

    #[inline]
    pub fn relink(&mut self, slab: &mut Slab, chunk: Chunk, segment: Segment) {
        self.move_to(slab, chunk, segment);
    }

    /// Moves an item to the new end of a queue. Returns its class's counters, for the caller to
    /// update.
    #[inline(always)]
    fn move_to(&mut self, slab: &mut Slab, chunk: Chunk, segment: Segment) -> &mut MoveCounts {
        let bytes = self.unlink(slab, chunk);
        self.link(slab, chunk, bytes, segment);
        &mut self.moves[ShownClass::of_item(bytes).index()]
    }

    #[inline(always)]
    fn queue(&self, segment: Segment) -> &LruQueue {
        &self.queues[segment as usize]
    }
}
