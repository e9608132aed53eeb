//! Reclaiming memory, in the order that loses least: dead items, gaps, oversized tables, and only
//! then live items.
//!
//! That happens for a write that finds no free memory, and between requests in slices of maintenance.
//! Either does a bounded amount of work. A write that needs more is postponed, and keeps its place.

pub mod evict;
mod retire;
mod sweep;
mod waiting;

use std::time::Duration;

use self::evict::Evictor;
use self::retire::Retirement;
use self::sweep::Sweep;
use self::waiting::{WaitingWrites, WriteId};
use crate::op::{KeyHash, KeyHasher, Outcome, Postponed, Ticket, Time};
use crate::store::arena::class::{ShownClass, SizeClass};
use crate::store::arena::item::Shape;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::{Chunk, PAGE_COST_BYTES, Slab};
use crate::store::flash;
use crate::store::items::compact::Compactor;
use crate::store::items::stats::{ClassStat, Stat};
use crate::store::items::{Items, tables};
use crate::store::settings::Settings;
use crate::store::work::Work;

/// A write waits this long for flash to take its victims, and then evicts them.
const LONGEST_HOLD: Duration = Duration::from_millis(200);

/// Stalled readers lose their pins once orphans take more than the limit divided by this.
const STALLED_ORPHAN_PARTS: usize = 4;

/// Once orphans take more than the limit divided by this, nothing is evicted to make another.
const ORPHAN_PARTS: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shortage {
    /// Another try will get further.
    Unfinished,
    /// The flash tier's write buffers are full.
    Congested,
    /// Other shards may have memory to give.
    Asking,
    /// Readers hold the memory, until they finish or stall.
    Pinned,
    /// Only live items are left, and they may not be evicted.
    Full,
}

impl<V> From<Shortage> for Outcome<V> {
    fn from(shortage: Shortage) -> Self {
        match shortage {
            Shortage::Unfinished => Self::Postponed(Postponed::Evicting),
            Shortage::Congested => Self::Postponed(Postponed::Pending(flash::WRITE_BUFFER)),
            Shortage::Asking => Self::Postponed(Postponed::Pending(Ticket::MEMORY)),
            Shortage::Pinned => Self::Postponed(Postponed::Pending(Ticket::PINS)),
            Shortage::Full => Self::OutOfMemory,
        }
    }
}

/// What a write takes beyond what the item it replaces gives back.
#[derive(Clone, Copy, Debug)]
pub struct Need {
    head: Option<SizeClass>,
    blocks: usize,
    pages: usize,
    pages_returned: usize,
    /// Whether the index may need an overflow bucket for it.
    may_overflow: bool,
    makes_orphan: bool,
    footprint_bytes: usize,
}

impl Need {
    /// `shifts` is for a prepend. That copies the old pages one by one, and so needs one page more.
    #[inline(always)]
    pub fn new(new: &Shape, old: Option<Shape>, shifts: bool) -> Self {
        let (old_blocks, pages_returned) = old.map_or((0, 0), |old| (old.blocks, old.pages));
        Self {
            head: old.is_none_or(|old| old.head != new.head).then_some(new.head),
            blocks: new.blocks.saturating_sub(old_blocks),
            pages: new.pages + usize::from(shifts && pages_returned > 0),
            pages_returned,
            may_overflow: old.is_none(),
            makes_orphan: false,
            footprint_bytes: new.footprint_bytes,
        }
    }

    /// For a request that replaces a pinned value. That stays as an orphan, so none of its links is
    /// freed.
    pub fn beside_orphan(new: &Shape, old: Option<Shape>) -> Self {
        let old = old.map(|old| Shape { pages: 0, blocks: 0, ..old });
        Self { makes_orphan: true, ..Self::new(new, old, false) }
    }

    /// For a caller that has looked at the index, and will change nothing before the write.
    pub fn overflowing(self, may_overflow: bool) -> Self {
        Self { may_overflow, ..self }
    }

    /// The free pages that it takes, given the free chunks there are.
    #[inline(always)]
    pub fn free_pages(&self, slab: &Slab) -> usize {
        let lacks = |class, chunks| usize::from(slab.free_chunks(class) < chunks);
        let for_chunks = self.head.map_or(0, |class| lacks(class, 1))
            + lacks(SizeClass::BLOCK, self.blocks)
            + lacks(SizeClass::OVERFLOW, self.may_overflow.into());
        (self.pages + for_chunks).saturating_sub(self.pages_returned)
    }
}

/// How far a store got in giving up memory.
#[derive(Clone, Copy, Debug)]
pub struct Shrunk {
    /// The lowest limit that it fits now.
    pub bytes: usize,
    /// False if it stopped only because its work was used up.
    pub is_final: bool,
}

#[derive(Debug)]
pub struct Reclaimer {
    sweep: Sweep,
    compactor: Compactor,
    evictor: Evictor,
    retirement: Retirement,
    waiting: WaitingWrites,
    /// Live items stay, because other shards may have memory to give.
    asks_first: bool,
    sweeps_first: bool,
    is_trimming: bool,
}

impl Reclaimer {
    pub fn new(hasher: &KeyHasher) -> Self {
        Self {
            sweep: Sweep::default(),
            compactor: Compactor::default(),
            evictor: Evictor::new(hasher),
            retirement: Retirement::default(),
            waiting: WaitingWrites::default(),
            asks_first: false,
            sweeps_first: false,
            is_trimming: false,
        }
    }

    /// While set, a write waits for memory from other shards rather than evict.
    pub fn ask_before_evicting(&mut self, asks_first: bool) {
        self.asks_first = asks_first;
    }

    /// Frees what a write needs. Its `old` item is not evicted, and may have moved afterwards.
    #[inline(always)]
    pub fn reclaim_for(
        &mut self,
        items: &mut Items,
        need: &Need,
        hash: KeyHash,
        old: Option<Chunk>,
    ) -> Result<Option<Chunk>, Shortage> {
        let write = WriteId { hash, footprint_bytes: need.footprint_bytes };
        let is_alone = self.waiting.is_empty();
        let promised = if is_alone { 0 } else { self.waiting.pages_ahead(write, items.now()) };
        let may_wait = is_alone || self.waiting.waited(write, items.now()) < LONGEST_HOLD;
        let work = &mut Work::request();
        let (old, freed) = items.with_exempt(
            old,
            #[inline(always)]
            |items| self.free_enough(items, need, (promised, may_wait), work),
        );
        if work.spent_by_request() > 0 {
            items.meter().add_work(work.spent_by_request());
            items.count_in(ShownClass::of_item(need.footprint_bytes), ClassStat::DirectReclaim);
        }
        if !(is_alone && freed.is_ok()) {
            self.note_try(items, *need, write, freed);
        }
        freed.map(|()| old)
    }

    /// Like [`Self::reclaim_for`], for optional work. It never waits, and fails if a write is
    /// waiting.
    pub fn try_reclaim_for(&mut self, items: &mut Items, need: &Need, old: Chunk) -> (Chunk, bool) {
        if !self.waiting.is_empty() {
            return (old, false);
        }
        let work = &mut Work::request();
        let (moved, freed) =
            items.with_exempt(Some(old), |items| self.free_enough(items, need, (0, true), work));
        items.meter().add_work(work.spent_by_request());
        (moved.unwrap_or(old), freed.is_ok())
    }

    /// Frees what `need` takes, beside up to `promised_pages` of those that are free already.
    #[inline(always)]
    fn free_enough(
        &mut self,
        items: &mut Items,
        need: &Need,
        (promised_pages, may_wait): (usize, bool),
        work: &mut Work,
    ) -> Result<(), Shortage> {
        let pages = items.slab().pages();
        let set_aside = pages.available().min(promised_pages + pages.excess());
        let wanted = set_aside + extra_pages(items);
        while items.slab().pages().available() < wanted + need.free_pages(items.slab()) {
            if work.is_spent() {
                return Err(Shortage::Unfinished);
            }
            if may_wait && flash::is_congested(items) {
                return Err(Shortage::Congested);
            }
            // Rather than wait for a sweep that finds little, a small write evicts.
            let hurries = items.settings().evict && need.pages == 0 && work.is_short();
            if !hurries && self.sweep.step(items, work) || self.free_unused(items, work) {
                continue;
            }
            let is_too_small = items.limit_bytes() < vital_bytes(items, need.footprint_bytes);
            if self.asks_first || items.settings().evict && is_too_small {
                return Err(Shortage::Asking);
            }
            let must_wait = need.makes_orphan && orphans_exceed(items, ORPHAN_PARTS);
            if must_wait || !(items.settings().evict && self.evictor.evict(items, work)) {
                return without_evicting(items, need, work);
            }
        }
        Ok(())
    }

    /// Records a write's try: a postponed write keeps its place in line, and any other leaves the
    /// line.
    #[cold]
    fn note_try(
        &mut self,
        items: &mut Items,
        need: Need,
        write: WriteId,
        freed: Result<(), Shortage>,
    ) {
        if let (Err(Shortage::Congested), Some(tier)) = (freed, items.tier_mut()) {
            tier.hold();
        }
        if freed.is_err_and(|shortage| shortage != Shortage::Full) {
            let pages = need.free_pages(items.slab()) + extra_pages(items);
            self.waiting.wait(write, pages, items.now());
            items.count(Stat::Postponed);
        } else {
            self.waiting.leave(write);
        }
        if freed == Err(Shortage::Full) {
            items.count_in(ShownClass::of_item(need.footprint_bytes), ClassStat::NoMemory);
        }
    }

    /// Takes one step towards a free page that needs no sweep and loses no item, if any is left.
    #[inline(always)]
    fn free_unused(&mut self, items: &mut Items, work: &mut Work) -> bool {
        self.compactor.compact(items, work)
            || tables::shrink(items, work)
            || orphans_exceed(items, STALLED_ORPHAN_PARTS) && items.revoke_pin(None, work)
    }

    #[inline(never)]
    fn evict(&mut self, items: &mut Items, work: &mut Work) -> bool {
        items.settings().evict && self.evictor.evict(items, work)
    }

    #[inline]
    pub fn has_waiting_writes(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub fn wanted_bytes(&self, items: &Items, now: Time) -> usize {
        let pages = items.slab().pages().used() - items.slab().pages_to_compact()
            + self.waiting.demand(now).0;
        pages * PAGE_COST_BYTES
    }

    pub fn vital_bytes(&self, items: &Items, now: Time) -> usize {
        vital_bytes(items, self.waiting.demand(now).1)
    }

    pub fn shrink(&mut self, items: &mut Items, target_bytes: usize, may_evict: bool) -> Shrunk {
        let (promised, _) = self.waiting.demand(items.now());
        let bytes = |items: &Items| (items.slab().pages().top() + promised) * PAGE_COST_BYTES;
        let work = &mut Work::request();
        while bytes(items) > target_bytes && !work.is_spent() {
            if items.slab().pages().holes() > 0 {
                self.compactor.lower_top(items, work);
            } else if !(self.sweep.step(items, work)
                || self.free_unused(items, work)
                || may_evict && !flash::is_congested(items) && self.evict(items, work))
            {
                break;
            }
        }
        Shrunk { bytes: bytes(items), is_final: !work.is_spent() }
    }

    pub fn is_sweeping(&self, items: &Items) -> bool {
        self.sweep.due(items) == Some(Time::START)
    }

    #[cold]
    pub fn begin_flush(&mut self, items: &mut Items) {
        self.sweep.visit_all(items.slab().pages().top());
        items.forget_evictions();
        let now = items.now();
        items.compression_mut().into_iter().for_each(|compression| compression.flush(now));
        items.count(Stat::SweepRound);
        self.is_trimming = true;
        // Each flush sweeps one page, so every flushed item is gone long before the stamps can wrap
        // around.
        self.sweep.step_after_flush(items, &mut Work::slice());
    }

    pub fn will_sweep_flushed(&self, page: PageId) -> bool {
        self.sweep.will_reach(page)
    }

    #[inline]
    pub fn maintenance_due(&self, items: &Items) -> Option<Time> {
        if self.is_trimming || self.can_approach_limit(items) || tables::can_resize(items) {
            return Some(Time::START);
        }
        let packing = items.compression().and_then(|compression| {
            compression.maintenance_due().into_iter().chain(self.retirement.due(items)).min()
        });
        let others = [items.epoch().pending_flush(), flash::maintenance_due(items), packing];
        others.into_iter().flatten().chain(self.sweep.due(items)).min()
    }

    pub fn maintain(&mut self, items: &mut Items) {
        items.count(Stat::MaintenanceSlice);
        // Neither a stream of expiries nor a long shrink may keep the other waiting.
        self.sweeps_first = !self.sweeps_first;
        let work = &mut Work::slice();
        while !work.is_spent()
            && (self.sweeps_first && self.sweep.step_if_due(items, work)
                || flash::free_tail(items, work)
                || tables::resize(items, work)
                || self.approach_limit(items, work)
                || self.sweep.step_if_due(items, work)
                || self.trim(items, work)
                || self.retire(items, work))
        {}
    }

    /// A store that may not evict stays above a lowered limit until enough items have gone.
    #[inline]
    fn can_approach_limit(&self, items: &Items) -> bool {
        let pages = items.slab().pages();
        pages.excess() > 0
            && !flash::is_congested(items)
            && (pages.holes() > 0
                || items.slab().can_compact()
                || orphans_exceed(items, STALLED_ORPHAN_PARTS)
                    && items.pins().stalled(None).is_some()
                || items.settings().evict && !self.asks_first && items.index().items() > 0)
    }

    /// Frees pages before it moves any, so that little is moved only to be evicted.
    fn approach_limit(&mut self, items: &mut Items, work: &mut Work) -> bool {
        if !self.can_approach_limit(items) {
            return false;
        }
        let pages = items.slab().pages();
        let must_free = pages.used() > pages.limit() && !pages.is_hole(pages.highest());
        if !(must_free
            && (self.sweep.step(items, work)
                || self.free_unused(items, work)
                || !self.asks_first && self.evict(items, work)))
        {
            self.compactor.lower_top(items, work);
        }
        true
    }

    /// Once a flush has been swept, closes the gaps and returns the free pages.
    fn trim(&mut self, items: &mut Items, work: &mut Work) -> bool {
        if self.is_trimming && !self.compactor.compact(items, work) {
            self.is_trimming = items.slab().pages().holes() > 0;
            if self.is_trimming {
                self.compactor.lower_top(items, work);
            }
        }
        self.is_trimming
    }
}

/// The last resort of a write for which nothing more can be evicted.
#[cold]
fn without_evicting(items: &mut Items, need: &Need, work: &mut Work) -> Result<(), Shortage> {
    if items.slab().pages().available() >= need.free_pages(items.slab()) {
        Ok(())
    } else if items.revoke_pin(items.exempt(), work) {
        Err(Shortage::Unfinished)
    } else if items.settings().evict && items.pins().count() > 0 {
        Err(Shortage::Pinned)
    } else {
        Err(Shortage::Full)
    }
}

#[inline(always)]
fn orphans_exceed(items: &Items, parts: usize) -> bool {
    items.pins().orphan_bytes() > items.limit_bytes() / parts
}

/// What a write leaves free beside its own pages.
#[inline(always)]
fn extra_pages(items: &Items) -> usize {
    tables::pages_to_grow(items) + flash::spare_pages(items)
}

/// The least limit under which evicting is sure to free enough for an item.
#[inline]
fn vital_bytes(items: &Items, footprint_bytes: usize) -> usize {
    Settings::min_limit_bytes(footprint_bytes.min(items.settings().max_value_bytes))
}
