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

use super::balance::Balance;
use super::shelter::{Band, Shelter};
use crate::op::{Deadline, Time};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header, Item, STUB_SEGMENT};
use crate::store::arena::slab::{Chunk, Slab};
use crate::store::expiry::epoch::Epoch;
use crate::store::settings::Settings;
use crate::store::work::Work;

/// TEMP's and LOCK's shares of the limit. What overflows them enters HOT.
const TEMP_PERCENT: usize = 10;
const LOCK_PERCENT: usize = 5;

/// HOT, TEMP and LOCK keep this many items whatever their size, up to half the limit. Otherwise a
/// burst of very large values would push each other out before anyone could read them.
const NEWEST_KEPT: u32 = 16;

/// A spared item loses its shelter once it has been idle for a day, plus this many times as long as
/// the item that would be evicted in its place.
const SHELTERED_SECS: u64 = 24 * 60 * 60;
const SHELTERED_AGES: u64 = 4;

/// The most items that leave one queue on account of one request or eviction.
const MOVES_PER_STEP: usize = 4;

/// The most items at the old end of WARM, or of COLD, that one eviction passes over.
const SKIPS_PER_STEP: usize = 256;

/// The same in a slice of maintenance, or once a request risks being postponed.
const SKIPS_IN_A_HURRY: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment {
    Hot,
    Warm,
    Cold,
    Temp,
    Flash = STUB_SEGMENT as isize,
    Retained,
    Spared,
    Lock,
}

impl Segment {
    pub const COUNT: usize = 8;
    pub const ALL: [Self; Self::COUNT] = {
        use Segment::*;
        [Hot, Warm, Cold, Temp, Flash, Retained, Spared, Lock]
    };

    /// A victim comes from the first of these that has an item.
    pub const EVICTION_ORDER: [Self; 6] =
        [Self::Cold, Self::Warm, Self::Hot, Self::Temp, Self::Spared, Self::Lock];

    #[inline(always)]
    pub fn of(header: &Header) -> Self {
        match header.get(Field::SEGMENT) {
            0 => Self::Hot,
            1 => Self::Warm,
            2 => Self::Cold,
            3 => Self::Temp,
            STUB_SEGMENT => Self::Flash,
            5 => Self::Retained,
            6 => Self::Spared,
            _ => Self::Lock,
        }
    }

    /// Whether the queue's items are on their way out, unless they are used.
    #[inline(always)]
    pub fn is_cold(self) -> bool {
        matches!(self, Self::Cold | Self::Retained | Self::Spared)
    }
}

/// What a value that is being written has to its credit.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    /// Clients may rely on the item's presence to exclude each other.
    pub is_lock: bool,
    /// The key has earned WARM already, and goes there from HOT even without a hit. Until then,
    /// [`Field::WAS_WARM`] records that.
    pub is_proven: bool,
}

impl Standing {
    /// What an item passes on to its key's next value. A lock stays one when it is renewed, but a
    /// lease ends with the value that it was taken for.
    #[inline(always)]
    pub fn of(header: &Header) -> Self {
        let segment = Segment::of(header);
        Self {
            is_lock: segment == Segment::Lock && !header.is(Field::LEASED),
            is_proven: header.is(Field::WAS_WARM) && !segment.is_cold() && !header.is_stub(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Ends {
    newest: Chunk,
    oldest: Chunk,
}

impl Ends {
    #[inline(always)]
    fn oldest_but(self, slab: &Slab, exempt: Option<Chunk>) -> Option<Chunk> {
        let oldest = self.oldest.some()?;
        if Some(oldest) == exempt { slab.get::<Header>(oldest).newer.some() } else { Some(oldest) }
    }

    /// Has the two neighbours of an item, or the ends in their place, point at other items.
    #[inline(always)]
    fn point_neighbours(&mut self, slab: &mut Slab, of: &Header, older: Chunk, newer: Chunk) {
        match of.newer.some() {
            Some(neighbour) => slab.get_mut::<Header>(neighbour).older = older,
            None => self.newest = older,
        }
        match of.older.some() {
            Some(neighbour) => slab.get_mut::<Header>(neighbour).newer = newer,
            None => self.oldest = newer,
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Queue {
    /// SPARED has a list for each band in place of this one.
    ends: Ends,
    len: u32,
    bytes: usize,
    /// The part of the limit beyond which the oldest items move on, in HOT, TEMP and LOCK.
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
    spared: [Ends; Band::COUNT],
    shelter: Shelter,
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
            spared: [Ends::default(); Band::COUNT],
            shelter: Shelter::new(),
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
        self.shelter.set_limit(limit_bytes);
        for (segment, percent) in [
            (Segment::Hot, self.hot_percent),
            (Segment::Temp, TEMP_PERCENT),
            (Segment::Lock, LOCK_PERCENT),
        ] {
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
        self.move_on(slab, Segment::Hot);
    }

    #[inline(never)]
    fn admit_before_hot(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        self.push(slab, chunk, bytes, segment);
        self.drain(slab, segment);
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

    /// Adds an item behind all others of a queue, and moves none.
    #[inline]
    pub fn add_oldest(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        if segment != Segment::Flash {
            *self.shelter.held_bytes(bytes) += bytes;
        }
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
        Segment::of(header).is_cold()
    }

    /// The item to evict next, which is never `exempt`. `None` if there is no other, or if `work`
    /// was spent on sparing items before one was found.
    #[inline(always)]
    pub fn victim(
        &mut self,
        slab: &mut Slab,
        exempt: Option<Chunk>,
        epoch: &Epoch,
        work: &mut Work,
    ) -> Option<Chunk> {
        // Stubs can take most of the memory, and HOT must then leave WARM its part of the rest.
        let has_stubs = self.len(Segment::Flash) > 0;
        let room_bytes = if has_stubs { self.resident_bytes() } else { self.limit_bytes };
        self.queues[Segment::Hot as usize].share_bytes = room_bytes * self.hot_percent / 100;

        let next = self.next_in_order(slab, exempt, work)?;
        let bytes = Item::at(slab, next).footprint_bytes();
        if self.len(Segment::Spared) == 0 && !self.shelter.spares(bytes) {
            return Some(next);
        }
        self.victim_beside_shelter(slab, next, exempt, epoch, work)
    }

    /// Brings the queues nearer to their shares, and returns the item at the end of them all.
    #[inline(always)]
    fn next_in_order(
        &mut self,
        slab: &mut Slab,
        exempt: Option<Chunk>,
        work: &mut Work,
    ) -> Option<Chunk> {
        let mut moved = self.drain(slab, Segment::Lock) + self.drain(slab, Segment::Temp);
        moved += self.drain(slab, Segment::Hot);
        if self.is_warm_too_large() {
            moved += self.cool(slab, most_skips(work));
        }
        work.spend(moved * Work::HOP);
        let oldest = |&segment: &Segment| self.oldest_but(slab, segment, exempt);
        let [first, others @ ..] = &Segment::EVICTION_ORDER;
        oldest(first).or_else(|| others.iter().find_map(oldest))
    }

    /// Spares the items of rare sizes from `next` on, until it finds an item that has to go.
    #[inline(never)]
    fn victim_beside_shelter(
        &mut self,
        slab: &mut Slab,
        mut next: Chunk,
        exempt: Option<Chunk>,
        epoch: &Epoch,
        work: &mut Work,
    ) -> Option<Chunk> {
        let bytes_of = |slab: &Slab, chunk| Item::at(slab, chunk).footprint_bytes();
        let idle_secs = |chunk| u64::from(epoch.idle_secs(slab.get(chunk)));
        let in_turn = self.spared[self.shelter.next_in_turn().index()].oldest_but(slab, exempt);
        if let Some(chunk) = in_turn
            && idle_secs(chunk) > SHELTERED_SECS + SHELTERED_AGES * idle_secs(next)
        {
            return in_turn;
        }
        let mut skips = 0;
        loop {
            let Self { shelter, spared, .. } = self;
            let oldest_of = |band: Band| spared[band.index()].oldest_but(slab, exempt);
            let overflow = shelter.overflow(|band| bytes_of(slab, spared[band.index()].oldest));
            if let Some(chunk) = overflow.and_then(oldest_of) {
                return Some(chunk);
            }
            let (segment, bytes) = (Segment::of(slab.get(next)), bytes_of(slab, next));
            if matches!(segment, Segment::Spared | Segment::Lock) {
                return Some(next);
            } else if !shelter.spares(bytes) {
                // What its band had spared while it held less is older, and goes first.
                return oldest_of(Band::of(bytes)).or(Some(next));
            }
            // A long run of rare items is spared a part at a time, so that no write waits for it.
            if skips >= most_skips(work) {
                let is_common = |&chunk: &Chunk| !self.shelter.spares(bytes_of(slab, chunk));
                let newest = self.newest(Segment::Cold).filter(|&chunk| Some(chunk) != exempt);
                if newest.filter(is_common).is_some() || work.is_spent() {
                    return newest.filter(is_common);
                }
            }
            self.relink(slab, next, Segment::Spared);
            work.spend(Work::HOP);
            skips += 1;
            next = self.next_in_order(slab, exempt, work)?;
        }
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

    /// Moves on what HOT, TEMP or LOCK has too much of, and says how many items that was.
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
            let Queue { ends: Ends { oldest, .. }, len, bytes, share_bytes } = *self.queue(segment);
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
        MOVES_PER_STEP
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

    /// WARM is measured against COLD and not the limit, so that COLD keeps its part whatever else
    /// takes memory.
    #[inline(always)]
    fn is_warm_too_large(&self) -> bool {
        let (warm, cold) = (self.queue(Segment::Warm).bytes, self.queue(Segment::Cold).bytes);
        warm * (100 - self.hot_percent) > (warm + cold) * self.balance.warm_percent()
    }

    /// Moves on what WARM has too much of, and says how many items it looked at.
    #[inline(never)]
    fn cool(&mut self, slab: &mut Slab, most_skips: usize) -> usize {
        let (mut demoted, mut skips) = (0, 0);
        while demoted < MOVES_PER_STEP && skips <= most_skips && self.is_warm_too_large() {
            let oldest = self.queue(Segment::Warm).ends.oldest;
            let header: &mut Header = slab.get_mut(oldest);
            let hits = header.get(Field::HITS);
            skips += usize::from(hits > 0);
            if hits > 0 && skips <= most_skips {
                header.set(Field::HITS, hits - 1);
                self.move_to(slab, oldest, Segment::Warm).within_warm += 1;
            } else {
                self.demote(slab, oldest);
                demoted += 1;
            }
            self.prefetch_second_oldest(slab, Segment::Warm);
        }
        demoted + skips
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
        let bytes = self.unlink(slab, chunk);
        self.link(slab, chunk, bytes, segment);
        &mut self.moves[ShownClass::of_item(bytes).index()]
    }

    /// Returns the list that the item is to join.
    #[inline(always)]
    fn count_in(&mut self, bytes: usize, segment: Segment) -> &mut Ends {
        self.census[ShownClass::of_item(bytes).index()][segment as usize] += 1;
        let queue = &mut self.queues[segment as usize];
        (queue.len, queue.bytes) = (queue.len + 1, queue.bytes + bytes);
        if segment == Segment::Spared {
            self.shelter.enter(bytes);
        }
        self.list(segment, bytes)
    }

    /// Adds an item that is in no queue as the newest of one, and moves none.
    #[inline(always)]
    pub fn push(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        if segment != Segment::Flash {
            *self.shelter.held_bytes(bytes) += bytes;
        }
        self.link(slab, chunk, bytes, segment);
    }

    #[inline(always)]
    fn link(&mut self, slab: &mut Slab, chunk: Chunk, bytes: usize, segment: Segment) {
        let list = self.count_in(bytes, segment);
        let older = std::mem::replace(&mut list.newest, chunk);
        match older.some() {
            Some(older) => slab.get_mut::<Header>(older).newer = chunk,
            None => list.oldest = chunk,
        }
        let header: &mut Header = slab.get_mut(chunk);
        (header.newer, header.older) = (Chunk::NONE, older);
        header.set(Field::SEGMENT, segment as u32);
        if segment == Segment::Warm {
            header.set(Field::WAS_WARM, true);
        }
    }

    /// Takes an item out of the queues, and returns its footprint.
    #[inline(always)]
    pub fn remove(&mut self, slab: &mut Slab, chunk: Chunk) -> usize {
        let is_stub = slab.get::<Header>(chunk).is_stub();
        let bytes = self.unlink(slab, chunk);
        if !is_stub {
            *self.shelter.held_bytes(bytes) -= bytes;
        }
        bytes
    }

    #[inline(always)]
    fn unlink(&mut self, slab: &mut Slab, chunk: Chunk) -> usize {
        let item = Item::at(slab, chunk);
        let (header, bytes) = (*item.header, item.footprint_bytes());
        let segment = Segment::of(&header);
        self.census[ShownClass::of_item(bytes).index()][segment as usize] -= 1;
        let queue = &mut self.queues[segment as usize];
        (queue.len, queue.bytes) = (queue.len - 1, queue.bytes - bytes);
        if segment == Segment::Spared {
            self.shelter.leave(bytes);
        }
        self.list(segment, bytes).point_neighbours(slab, &header, header.older, header.newer);
        bytes
    }

    /// Follows an item that was copied to `new`.
    pub fn item_moved(&mut self, slab: &mut Slab, new: Chunk) {
        let item = Item::at(slab, new);
        let (header, bytes) = (*item.header, item.footprint_bytes());
        self.list(Segment::of(&header), bytes).point_neighbours(slab, &header, new, new);
    }

    /// The list for a queue's items of this size.
    #[inline(always)]
    fn list(&mut self, segment: Segment, bytes: usize) -> &mut Ends {
        match segment {
            Segment::Spared => &mut self.spared[Band::of(bytes).index()],
            _ => &mut self.queues[segment as usize].ends,
        }
    }

    /// For SPARED, the ends of the band that would give way first.
    #[inline(always)]
    fn ends(&self, segment: Segment) -> Ends {
        let band = (segment == Segment::Spared).then(|| self.shelter.largest()).flatten();
        band.map_or(self.queue(segment).ends, |band| self.spared[band.index()])
    }

    #[inline(always)]
    fn queue(&self, segment: Segment) -> &Queue {
        &self.queues[segment as usize]
    }

    /// Checks every link and count, and returns the items.
    pub fn check(&self, slab: &Slab) -> Vec<Chunk> {
        let (mut items, mut recount) = (Vec::new(), Self::new(&Settings::default()));
        let queues = Segment::ALL.map(|segment| (segment, self.queue(segment).ends));
        for (segment, ends) in queues.into_iter().chain(self.spared.map(|e| (Segment::Spared, e))) {
            let (mut older, mut next) = (Chunk::NONE, ends.oldest);
            while let Some(chunk) = next.some() {
                let item = Item::at(slab, chunk);
                let bytes = item.footprint_bytes();
                assert_eq!((Segment::of(item.header), item.header.older), (segment, older));
                *recount.shelter.held_bytes(bytes) += usize::from(!item.header.is_stub()) * bytes;
                recount.count_in(bytes, segment);
                items.push(chunk);
                (older, next) = (chunk, item.header.newer);
            }
            assert_eq!(ends.newest, older);
        }
        let counts = |lru: &Self| (lru.queues.map(|queue| (queue.len, queue.bytes)), lru.census);
        assert_eq!(counts(self), counts(&recount));
        self.shelter.check(&recount.shelter);
        items
    }
}

#[inline(always)]
fn most_skips(work: &Work) -> usize {
    if work.is_short() { SKIPS_IN_A_HURRY } else { SKIPS_PER_STEP }
}
