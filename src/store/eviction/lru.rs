//! The order of eviction: four queues, shared by all size classes and measured in bytes.
//!
//! ```text
//! new ───────► HOT ──┬─ unused ─► COLD ─► evicted
//! short TTL ─► TEMP ─┤            │  ▲
//!                    │       used ▼  │ no hits left
//! remembered ────────┴─ used ───► WARM
//! ```
//!
//! Every item is in the one queue that its header names. Only a use in COLD relinks an item;
//! anywhere else it adds to the item's hits, which count when it reaches the queue's old end.
//!
//! With a flash tier, victims go on to two more queues, FLASH and RETAINED: see `flash/stubs/`.

use super::balance::Balance;
use crate::op::{Deadline, Time};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header, Item, STUB_SEGMENT};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::settings::Settings;
use crate::store::work::Work;

/// TEMP's share of the limit. What overflows goes the way of what leaves HOT.
const TEMP_PERCENT: usize = 10;

/// HOT and TEMP keep this many items whatever their size, up to half the limit. Otherwise a burst
/// of very large values would push each other out before anyone could read them.
const NEWEST_KEPT: u32 = 16;

/// The most items that leave HOT or TEMP, or WARM, on account of one request or eviction.
const MOVES_PER_STEP: usize = 4;

/// The most items at WARM's old end that one eviction spares before it demotes one regardless.
const SPARED_PER_STEP: usize = 256;

/// The same in a slice of maintenance, or once a request risks being postponed.
const SPARED_IN_A_HURRY: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Hot,
    Warm,
    Cold,
    Temp,
    Flash = STUB_SEGMENT as isize,
    Retained,
}

impl Segment {
    pub const COUNT: usize = 6;
    pub const ALL: [Self; Self::COUNT] =
        [Self::Hot, Self::Warm, Self::Cold, Self::Temp, Self::Flash, Self::Retained];

    pub const EVICTION_ORDER: [Self; 4] = [Self::Cold, Self::Warm, Self::Temp, Self::Hot];

    #[inline(always)]
    pub fn of(header: &Header) -> Self {
        match header.get(Field::SEGMENT) {
            0 => Self::Hot,
            1 => Self::Warm,
            2 => Self::Cold,
            3 => Self::Temp,
            STUB_SEGMENT => Self::Flash,
            _ => Self::Retained,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Queue {
    newest: Chunk,
    oldest: Chunk,
    len: u32,
    bytes: usize,
    /// The part of the limit beyond which the oldest items move on. Only HOT and TEMP have one.
    share_bytes: usize,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Moves {
    pub to_cold: u64,
    pub to_warm: u64,
    pub within_warm: u64,
}

#[derive(Debug)]
pub struct Lru {
    queues: [Queue; Segment::COUNT],
    /// The items of each class in each queue.
    census: [[u32; Segment::COUNT]; ShownClass::END],
    hot_percent: usize,
    temporary_ttl_micros: u64,
    limit_bytes: usize,
    balance: Balance,
    /// By class.
    moves: [Moves; ShownClass::END],
}

impl Lru {
    pub fn new(settings: &Settings) -> Self {
        Self {
            queues: Default::default(),
            census: [[0; Segment::COUNT]; ShownClass::END],
            hot_percent: settings.hot_percent.min(100).into(),
            temporary_ttl_micros: u64::from(settings.temporary_ttl_secs) * 1_000_000,
            limit_bytes: 0,
            balance: Balance::new(settings.warm_percent.into()),
            moves: Default::default(),
        }
    }

    pub fn set_limit(&mut self, limit_bytes: usize) {
        self.limit_bytes = limit_bytes;
        self.balance.set_limit(limit_bytes);
        for (segment, percent) in [(Segment::Hot, self.hot_percent), (Segment::Temp, TEMP_PERCENT)]
        {
            self.queues[segment as usize].share_bytes = limit_bytes * percent / 100;
        }
    }

    #[inline(always)]
    pub fn balance(&mut self) -> &mut Balance {
        &mut self.balance
    }

    pub fn moves(&self) -> [Moves; ShownClass::END] {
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
        self.queue(segment).oldest.some()
    }

    pub fn newest(&self, segment: Segment) -> Option<Chunk> {
        self.queue(segment).newest.some()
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

    /// The bytes of the items that have not yet been victims.
    pub fn resident_bytes(&self) -> usize {
        self.queues[..Segment::Flash as usize].iter().map(|queue| queue.bytes).sum()
    }

    /// The footprints of all items.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.queues.iter().map(|queue| queue.bytes).sum()
    }

    /// The queue for an item that has not yet shown its worth.
    #[inline(always)]
    pub fn entrance(&self, deadline: Deadline, now: Time) -> Segment {
        let longest = self.temporary_ttl_micros;
        if deadline.time().micros() <= now.micros() + longest && longest > 0 {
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

    /// Adds a new item, and lets older ones move on.
    #[inline(always)]
    pub fn admit(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        self.push(slab, chunk, bytes, segment);
        match segment {
            Segment::Warm => {}
            // This is where most items move on, so it gets a copy of its own.
            Segment::Hot => _ = self.move_on(slab, Segment::Hot),
            _ => _ = self.drain(slab, segment),
        }
    }

    /// Treats an item that is in a queue as a new one.
    pub fn readmit(&mut self, slab: &mut Slab, chunk: Chunk, segment: Segment) {
        let bytes = self.remove(slab, chunk);
        self.admit(slab, chunk, bytes, segment);
    }

    /// Adds an item behind all others of a queue, and moves none.
    #[inline]
    pub fn add_oldest(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        let newer = self.count_in(bytes, segment).oldest;
        let header: &mut Header = slab.get_mut(chunk);
        (header.newer, header.older) = (newer, Chunk::NONE);
        header.set(Field::SEGMENT, segment as u32);
        self.item_moved(slab, chunk);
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
        matches!(Segment::of(header), Segment::Cold | Segment::Retained)
    }

    /// The item to evict next, which is never `pinned`.
    #[inline(always)]
    pub fn victim(
        &mut self,
        slab: &mut Slab,
        pinned: Option<Chunk>,
        work: &mut Work,
    ) -> Option<Chunk> {
        let mut moved = self.drain(slab, Segment::Hot) + self.drain(slab, Segment::Temp);
        if self.is_warm_too_large() {
            let most_spared = if work.is_short() { SPARED_IN_A_HURRY } else { SPARED_PER_STEP };
            moved += self.cool(slab, most_spared);
        }
        work.spend(moved * Work::HOP);
        let oldest = |&segment: &Segment| self.oldest_but(slab, segment, pinned);
        let [first, others @ ..] = &Segment::EVICTION_ORDER;
        oldest(first).or_else(|| others.iter().find_map(oldest))
    }

    #[inline(always)]
    pub fn oldest_but(
        &self,
        slab: &Slab,
        segment: Segment,
        pinned: Option<Chunk>,
    ) -> Option<Chunk> {
        let oldest = self.oldest(segment)?;
        if Some(oldest) == pinned { slab.get::<Header>(oldest).newer.some() } else { Some(oldest) }
    }

    /// Moves on what HOT or TEMP has too much of, and says how many items that was.
    #[inline(always)]
    fn drain(&mut self, slab: &mut Slab, segment: Segment) -> usize {
        let queue = self.queue(segment);
        if queue.bytes <= queue.share_bytes { 0 } else { self.drain_excess(slab, segment) }
    }

    #[inline(never)]
    fn drain_excess(&mut self, slab: &mut Slab, segment: Segment) -> usize {
        self.move_on(slab, segment)
    }

    #[inline(always)]
    fn move_on(&mut self, slab: &mut Slab, segment: Segment) -> usize {
        for moved in 0..MOVES_PER_STEP {
            let Queue { oldest, len, bytes, share_bytes, .. } = *self.queue(segment);
            if bytes <= share_bytes || len <= NEWEST_KEPT && bytes <= self.limit_bytes / 2 {
                return moved;
            }
            // One use so soon after the write says little. It earns a place only if nobody loses one.
            let hits = slab.get::<Header>(oldest).get(Field::HITS);
            if hits > 0 && (hits > 1 || self.queue(Segment::Warm).bytes < self.limit_bytes / 2) {
                self.promote(slab, oldest);
            } else {
                self.demote(slab, oldest);
            }
            self.prefetch_second_oldest(slab, segment);
        }
        MOVES_PER_STEP
    }

    /// WARM is measured against COLD and not the limit, so that COLD keeps its part whatever else
    /// takes memory.
    #[inline(always)]
    fn is_warm_too_large(&self) -> bool {
        let (warm, cold) = (self.queue(Segment::Warm).bytes, self.queue(Segment::Cold).bytes);
        warm * (100 - self.hot_percent) > (warm + cold) * self.balance.warm_percent()
    }

    /// Moves on what WARM has too much of, and says how many items it looked at.
    #[inline(never)]
    fn cool(&mut self, slab: &mut Slab, most_spared: usize) -> usize {
        let (mut demoted, mut spared) = (0, 0);
        while demoted < MOVES_PER_STEP && spared <= most_spared && self.is_warm_too_large() {
            let oldest = self.queue(Segment::Warm).oldest;
            let header: &mut Header = slab.get_mut(oldest);
            let hits = header.get(Field::HITS);
            spared += usize::from(hits > 0);
            if hits > 0 && spared <= most_spared {
                header.set(Field::HITS, hits - 1);
                self.move_to(slab, oldest, Segment::Warm).within_warm += 1;
            } else {
                self.demote(slab, oldest);
                demoted += 1;
            }
            self.prefetch_second_oldest(slab, Segment::Warm);
        }
        demoted + spared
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

    /// Returns the counts of the item's class.
    #[inline(always)]
    fn move_to(&mut self, slab: &mut Slab, chunk: Chunk, segment: Segment) -> &mut Moves {
        let bytes = self.remove(slab, chunk);
        self.push(slab, chunk, bytes, segment);
        &mut self.moves[ShownClass::of_item(bytes).index()]
    }

    #[inline(always)]
    fn count_in(&mut self, bytes: usize, segment: Segment) -> &mut Queue {
        self.census[ShownClass::of_item(bytes).index()][segment as usize] += 1;
        let queue = &mut self.queues[segment as usize];
        (queue.len, queue.bytes) = (queue.len + 1, queue.bytes + bytes);
        queue
    }

    #[inline(always)]
    pub fn push(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        let queue = self.count_in(bytes, segment);
        let older = std::mem::replace(&mut queue.newest, chunk);
        match older.some() {
            Some(older) => slab.get_mut::<Header>(older).newer = chunk,
            None => queue.oldest = chunk,
        }
        let header: &mut Header = slab.get_mut(chunk);
        (header.newer, header.older) = (Chunk::NONE, older);
        header.set(Field::SEGMENT, segment as u32);
        if segment == Segment::Warm {
            header.set(Field::WAS_WARM, true);
        }
    }

    /// Returns the item's footprint.
    #[inline(always)]
    pub fn remove(&mut self, slab: &mut Slab, chunk: Chunk) -> usize {
        let item = Item::at(slab, chunk);
        let (header, bytes) = (*item.header, item.footprint_bytes());
        let segment = Segment::of(&header) as usize;
        self.census[ShownClass::of_item(bytes).index()][segment] -= 1;
        let queue = &mut self.queues[segment];
        (queue.len, queue.bytes) = (queue.len - 1, queue.bytes - bytes);
        self.point_neighbours(slab, &header, header.older, header.newer);
        bytes
    }

    /// Follows an item that was copied to `new`.
    pub fn item_moved(&mut self, slab: &mut Slab, new: Chunk) {
        let header = *slab.get(new);
        self.point_neighbours(slab, &header, new, new);
    }

    #[inline(always)]
    fn point_neighbours(&mut self, slab: &mut Slab, of: &Header, older: Chunk, newer: Chunk) {
        let queue = &mut self.queues[Segment::of(of) as usize];
        match of.newer.some() {
            Some(neighbour) => slab.get_mut::<Header>(neighbour).older = older,
            None => queue.newest = older,
        }
        match of.older.some() {
            Some(neighbour) => slab.get_mut::<Header>(neighbour).newer = newer,
            None => queue.oldest = newer,
        }
    }

    #[inline(always)]
    fn queue(&self, segment: Segment) -> &Queue {
        &self.queues[segment as usize]
    }

    /// Checks every link and count, and returns the items.
    pub fn check(&self, slab: &Slab) -> Vec<Chunk> {
        let (mut items, mut census) = (Vec::new(), [[0; Segment::COUNT]; ShownClass::END]);
        for (segment, queue) in Segment::ALL.into_iter().zip(&self.queues) {
            let (mut len, mut bytes, mut older, mut next) = (0, 0, Chunk::NONE, queue.oldest);
            while let Some(chunk) = next.some() {
                let item = Item::at(slab, chunk);
                assert_eq!((Segment::of(item.header), item.header.older), (segment, older));
                census[item.shown_class().index()][segment as usize] += 1;
                items.push(chunk);
                (len, bytes) = (len + 1, bytes + item.footprint_bytes());
                (older, next) = (chunk, item.header.newer);
            }
            assert_eq!((queue.len, queue.bytes, queue.newest), (len, bytes, older));
        }
        assert_eq!(census, self.census);
        items
    }
}
