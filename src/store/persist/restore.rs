//! Filling an empty store with saved items, hottest first.
//!
//! Each item joins the old end of its queue, and nothing is evicted. The store starts from the
//! least memory that it can have, and asks for more a page at a time.

use std::num::NonZeroU64;

use super::saved::{Queue, SavedItem};
use crate::op::{Deadline, KeyHash, Time};
use crate::store::arena::item::{Header, Shape};
use crate::store::arena::slab::PAGE_COST_BYTES;
use crate::store::eviction::lru::Segment;
use crate::store::flash::Span;
use crate::store::items::{Content, Items};
use crate::store::reclaim::Need;
use crate::store::reclaim::resize;
use crate::store::settings::Settings;

/// Why a saved item stays out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Expired,
    NoRoom,
    TooLarge,
    /// Its value is on a flash tier that the store lacks.
    NoFlash,
    Duplicate,
}

/// `G` is asked for more memory, in bytes, and says whether it grants that.
pub struct Restore<'s, G> {
    items: &'s mut Items,
    grant: G,
    /// Whether the flash tier goes on with the log that saved stubs point into.
    has_log: bool,
}

/// The memory that a store has before it asks for any.
pub fn least_restore_bytes(settings: &Settings) -> usize {
    settings.nearest_limit(0) / PAGE_COST_BYTES * PAGE_COST_BYTES
}

impl<'s, G: FnMut(usize) -> bool> Restore<'s, G> {
    pub(in crate::store) fn new(items: &'s mut Items, grant: G, now: Time) -> Self {
        debug_assert_eq!(items.index.items(), 0);
        items.epoch.advance(now);
        let pages = least_restore_bytes(&items.settings) / PAGE_COST_BYTES;
        items.slab.set_limit(pages).expect("a lower limit needs no address space");
        Self { items, grant, has_log: false }
    }

    /// Has the store's own CAS values go on above `last_cas`, and takes over a flush.
    pub fn inherit(&mut self, last_cas: u64, pending_flush: Option<Time>) {
        let Settings { shard, shards, .. } = self.items.settings;
        self.items.last_cas = last_cas.next_multiple_of(shards.into()) + u64::from(shard.0);
        if let Some(at) = pending_flush {
            self.items.epoch.plan_flush(at);
        }
    }

    /// Grows the index while it is empty, which spares hashing the keys again at every split.
    pub fn expect(&mut self, items: usize) {
        while self.items.index.is_too_small_for(items)
            && self.find_pages(self.items.index.pages_to_split())
        {
            self.items.index.split(&mut self.items.slab, &self.items.hasher);
        }
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        self.items.index.prefetch_bucket(&self.items.slab, hash);
    }

    pub fn add(&mut self, item: &SavedItem<'_, &[u8]>, hash: KeyHash) -> Result<(), Refusal> {
        let deadline = item.expiry.map_or(Deadline::NEVER, Deadline::at);
        if self.items.epoch.has_passed(deadline) {
            return Err(Refusal::Expired);
        }
        let segment = match item.queue {
            Queue::Hot => Segment::Hot,
            Queue::Warm => Segment::Warm,
            Queue::Cold => Segment::Cold,
            Queue::Temp => Segment::Temp,
            Queue::Flash => Segment::Flash,
        };
        let span = (segment == Segment::Flash).then(|| self.span_of(item)).transpose()?;
        let len = span.map_or(item.value.len(), |span| span.value_len(item.key.len()));
        if len > self.items.settings.max_value_bytes {
            return Err(Refusal::TooLarge);
        }
        if self.items.index.find(&self.items.slab, hash, item.key).is_some() {
            return Err(Refusal::Duplicate);
        }
        let mut shape = Shape::new(item.key.len(), item.flags, item.value.len());
        shape.head = self.items.slab.class_for(shape.head);
        let pages = Need::new(&shape, None, false).free_pages(&self.items.slab);
        if !(self.find_pages(pages + resize::pages_to_grow(self.items)) || self.find_pages(pages)) {
            return Err(Refusal::NoRoom);
        }

        let items = &mut *self.items;
        let cas = items.choose_cas(NonZeroU64::new(item.cas));
        let chunk = items.lay_out(item.key, None, &shape, item.flags, Content::Whole(item.value));
        let header: &mut Header = items.slab.get_mut(chunk);
        header.cas = cas;
        items.epoch.backdate(header, item.idle_secs);
        items.epoch.set_deadline(header, deadline);
        item.marks.set_in(header);
        items.deadlines.note(chunk.page(), deadline);
        items.index.insert(&mut items.slab, hash, chunk);
        items.lru.add_oldest(&mut items.slab, chunk, shape.footprint_bytes, segment);
        items.sizes.add(shape.footprint_bytes);
        if let (Some(span), Some(tier)) = (span, &mut items.flash) {
            tier.adopt(span);
        }
        resize::grow(items);
        Ok(())
    }

    /// Takes over the log that `state` describes, if it is still on the disk. Until then, stubs
    /// are refused.
    pub fn resume_flash(&mut self, state: &[u8]) {
        let previous_run = self.items.settings.flash.as_ref().and_then(|flash| flash.previous_run);
        self.has_log =
            self.items.flash.as_mut().is_some_and(|tier| tier.resume(state, previous_run));
    }

    fn span_of(&self, stub: &SavedItem<'_, &[u8]>) -> Result<Span, Refusal> {
        let tier = self.items.flash.as_ref().filter(|_| self.has_log).ok_or(Refusal::NoFlash)?;
        let tail = self.items.tail().map(|(_, span)| span);
        let span = Span::decode(stub.value);
        span.filter(|&span| tier.can_adopt(span, stub.key.len(), tail)).ok_or(Refusal::NoFlash)
    }

    /// Sees to it that this many pages are free.
    #[inline]
    fn find_pages(&mut self, pages: usize) -> bool {
        let lacking = pages.saturating_sub(self.items.slab.pages().available());
        lacking == 0 || self.raise_limit(lacking)
    }

    fn raise_limit(&mut self, more_pages: usize) -> bool {
        let pages = self.items.slab.pages().limit() + more_pages;
        pages * PAGE_COST_BYTES <= Settings::MAX_LIMIT_BYTES
            && (self.grant)(more_pages * PAGE_COST_BYTES)
            && self.items.reserve(pages * PAGE_COST_BYTES).is_ok()
            && self.items.slab.set_limit(pages).is_ok()
    }
}
