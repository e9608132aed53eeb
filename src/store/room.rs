//! Making room for a write, in the order that loses least: dead items, gaps, oversized tables,
//! and only then live items.
//!
//! One try does a bounded amount of work. A write that needs more joins a line, and the pages freed
//! so far are kept from everyone behind it, so each retry gets further than the last.

use std::time::Duration;

use super::Store;
use super::balance::Standing;
use super::class::{Class, ShownClass};
use super::item::{Field, Header, Item, Shape};
use super::lru::Segment;
use super::slab::Slab;
use super::tally::{ClassEvent, Event};
use super::work::Work;
use crate::op::{Deadline, KeyHash, Outcome, Postponed, Time};

/// A postponed write that stays away this long loses its place.
const PATIENCE: Duration = Duration::from_secs(1);

/// The history's size is reconsidered once in this many evictions.
const EVICTIONS_PER_REVIEW: u32 = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Another try will get further.
    Unfinished,
    /// Only live items are left, and they may not be evicted.
    Full,
}

impl<V> From<Shortage> for Outcome<V> {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Unfinished => Self::Postponed(Postponed::Evicting),
            Shortage::Full => Self::OutOfMemory,
        }
    }
}

/// What a write takes beyond what the item it replaces gives back.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    head: Option<Class>,
    blocks: usize,
    pages: usize,
    pages_returned: usize,
    is_new_key: bool,
    footprint_bytes: usize,
}

impl Need {
    /// A prepend `shifts` the old pages, and is one page ahead of those that it has freed.
    #[inline(always)]
    pub fn new(new: &Shape, old: Option<Shape>, shifts: bool) -> Self {
        let (old_blocks, pages_returned) = old.map_or((0, 0), |old| (old.blocks, old.pages));
        Self {
            head: old.is_none_or(|old| old.head != new.head).then_some(new.head),
            blocks: new.blocks.saturating_sub(old_blocks),
            pages: new.pages + usize::from(shifts && pages_returned > 0),
            pages_returned,
            is_new_key: old.is_none(),
            footprint_bytes: new.footprint_bytes,
        }
    }

    /// The free pages that it takes, given the free chunks there are.
    #[inline(always)]
    fn free_pages(&self, slab: &Slab) -> usize {
        let lacks = |class, chunks| usize::from(slab.free_chunks(class) < chunks);
        let for_chunks = self.head.map_or(0, |class| lacks(class, 1))
            + lacks(Class::BLOCK, self.blocks)
            + lacks(Class::OVERFLOW, self.is_new_key.into());
        (self.pages + for_chunks).saturating_sub(self.pages_returned)
    }
}

/// A postponed write, known by its key's hash and its size.
#[derive(Clone, Copy, Debug)]
pub struct Waiter {
    write: (KeyHash, usize),
    pages: usize,
    last_try: Time,
}

impl Store {
    #[inline(always)]
    pub(super) fn make_room(&mut self, need: &Need, hash: KeyHash) -> Result<(), Shortage> {
        if self.waiters.is_empty() {
            let room = self.free_enough(need, 0);
            if room.is_ok() {
                return room;
            }
            return self.note_try(need, hash, room);
        }
        let now = self.epoch.now();
        self.waiters.retain(|waiter| now.since(waiter.last_try) < PATIENCE);
        let ahead = self.waiters.iter().take_while(|w| w.write != (hash, need.footprint_bytes));
        let room = self.free_enough(need, ahead.map(|waiter| waiter.pages).sum());
        self.note_try(need, hash, room)
    }

    /// Frees what `need` takes, beside up to `promised_pages` of those that are free already.
    #[inline(always)]
    fn free_enough(&mut self, need: &Need, promised_pages: usize) -> Result<(), Shortage> {
        let pages = self.slab.pages();
        let set_aside = pages.available().min(promised_pages + pages.excess());
        let wanted = set_aside + self.pages_for_tables();
        let mut work = Work::request();
        while self.slab.pages().available() < wanted + need.free_pages(&self.slab) {
            if work.is_spent() {
                return Err(Shortage::Unfinished);
            }
            // Rather than wait for a sweep that finds little, a small write evicts.
            let hurries = self.settings.evict && need.pages == 0 && work.is_short();
            if !(!hurries && self.sweep_for_room(&mut work) || self.free_some(&mut work)) {
                let fits = self.slab.pages().available() >= need.free_pages(&self.slab);
                return if fits { Ok(()) } else { Err(Shortage::Full) };
            }
        }
        Ok(())
    }

    /// Keeps a postponed write's place in the line, and gives up any other's.
    #[cold]
    fn note_try(
        &mut self,
        need: &Need,
        hash: KeyHash,
        room: Result<(), Shortage>,
    ) -> Result<(), Shortage> {
        let write = (hash, need.footprint_bytes);
        if room == Err(Shortage::Unfinished) {
            let pages = need.free_pages(&self.slab) + self.pages_for_tables();
            let waiter = Waiter { write, pages, last_try: self.epoch.now() };
            match self.waiters.iter_mut().find(|waiter| waiter.write == write) {
                Some(place) => *place = waiter,
                None => self.waiters.push(waiter),
            }
            self.tally.count(Event::Postponed);
        } else {
            self.waiters.retain(|waiter| waiter.write != write);
        }
        if room == Err(Shortage::Full) {
            self.tally.count_in(ShownClass::of_item(need.footprint_bytes), ClassEvent::NoMemory);
        }
        room
    }

    /// Takes one step towards a free page by other means than a sweep, if any is left.
    #[inline]
    pub(super) fn free_some(&mut self, work: &mut Work) -> bool {
        self.pack(work) || self.shrink_tables(work) || self.settings.evict && self.evict(work)
    }

    #[inline]
    fn evict(&mut self, work: &mut Work) -> bool {
        let Some(chunk) = self.lru.victim(&mut self.slab, self.spared, work) else { return false };
        let item = Item::at(&self.slab, chunk);
        let (header, class, hash) =
            (*item.header, item.shown_class(), self.hasher.hash(item.key()));
        let links = if self.epoch.death(&header).is_some() {
            self.reclaim(chunk, hash)
        } else {
            self.count_eviction(&header, class);
            let standing =
                if header.is(Field::VETERAN) { Standing::Veteran } else { Standing::Newcomer };
            if self.lru.balance.note_eviction(standing) {
                self.history.remember(&mut self.slab, hash, standing);
            }
            self.remove(chunk, hash)
        };
        work.spend(Work::ITEM + links * Work::HOP);
        self.prefetch_victims();
        true
    }

    #[inline(always)]
    fn count_eviction(&mut self, header: &Header, class: ShownClass) {
        self.tally.count_in(class, ClassEvent::Evicted);
        self.tally.evicted_idle_secs[class.index()] = self.epoch.idle_secs(header);
        if header.deadline() != Deadline::NEVER {
            self.tally.count_in(class, ClassEvent::EvictedWithTtl);
        }
        if !header.is(Field::FETCHED) {
            self.tally.count_in(class, ClassEvent::EvictedUnfetched);
        }
        if self.evictions_to_review == 0 {
            self.evictions_to_review = EVICTIONS_PER_REVIEW;
            self.history.aim_for(self.lru.capacity_in_newcomers());
        }
        self.evictions_to_review -= 1;
    }

    /// Starts loading what later evictions need, a stage for each: the fourth victim from now, the
    /// buckets of the third, and the overflow bucket of the next.
    #[inline(always)]
    fn prefetch_victims(&mut self) -> Option<()> {
        let slab = &self.slab;
        let newer = |chunk| slab.get::<Header>(chunk).newer.some();
        let third = newer(newer(self.lru.oldest(Segment::Cold)?)?)?;
        let fourth = newer(third)?;
        slab.prefetch(fourth, 2);
        slab.prefetch(third.extrapolate(fourth), 3);
        slab.prefetch_page_of(third);
        let hash = self.hasher.hash(Item::at(slab, third).key());
        self.index.prefetch_bucket(slab, hash);
        self.history.prefetch(slab, hash);
        let [next, second] = self.next_victims;
        self.next_victims = [second, hash];
        self.index.prefetch_overflow(slab, next);
        Some(())
    }

    /// The pages that the tables' next step of growth takes.
    #[inline(always)]
    fn pages_for_tables(&self) -> usize {
        let index = self.index.pages_to_split() > 0 && self.index.is_too_small();
        let history = self.history.is_too_small() && self.history.pages_to_grow() > 0;
        usize::from(index) + usize::from(history)
    }

    /// Adds a bucket to each table that wants one. A bucket for every write is several times what
    /// either needs to keep up.
    #[inline(always)]
    pub(super) fn grow_tables(&mut self) {
        if self.index_can_grow() {
            self.index.split(&mut self.slab, &self.hasher);
        }
        if self.history.is_too_small()
            && self.slab.pages().available() >= self.history.pages_to_grow()
        {
            self.history.grow(&mut self.slab);
        }
    }

    #[inline(always)]
    pub(super) fn index_can_grow(&self) -> bool {
        self.index.is_too_small() && self.slab.pages().available() >= self.index.pages_to_split()
    }

    #[inline(always)]
    pub(super) fn index_can_shrink(&self) -> bool {
        self.index.is_too_large()
            && self.slab.free_chunks(Class::OVERFLOW) + self.slab.pages().available() > 0
    }

    #[inline(always)]
    pub(super) fn shrink_tables(&mut self, work: &mut Work) -> bool {
        if self.history.is_too_large() {
            self.history.shrink(&mut self.slab);
        } else if self.index_can_shrink() {
            self.index.merge(&mut self.slab);
        } else {
            return false;
        }
        work.spend(Work::HOP);
        true
    }
}
