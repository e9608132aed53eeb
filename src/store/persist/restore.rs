//! Filling an empty store with saved items, hottest first.
//!
//! Each item joins the old end of its queue, and nothing is evicted. The store starts from the
//! least memory that it can have, and asks for more a page at a time.

use std::num::NonZeroU64;

use super::saved::{Queue, SavedItem};
use crate::op::{Deadline, KeyHash, Time};
use crate::store::arena::item::Shape;
use crate::store::arena::slab::PAGE_COST_BYTES;
use crate::store::flash;
use crate::store::items::tables;
use crate::store::items::{Draft, Items};
use crate::store::reclaim::Need;
use crate::store::settings::Settings;

/// Why a saved item stays out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotRestored {
    Expired,
    NoMemory,
    TooLarge,
    /// Its value is on a flash tier that the store lacks.
    NoFlash,
    Duplicate,
}

/// `G` is asked for more memory, in bytes, and says whether it grants that.
pub struct Restore<'s, G> {
    items: &'s mut Items,
    grant: G,
}

/// The memory that a store has before it asks for any.
pub fn least_restore_bytes(settings: &Settings) -> usize {
    settings.nearest_limit(0) / PAGE_COST_BYTES * PAGE_COST_BYTES
}

impl<'s, G: FnMut(usize) -> bool> Restore<'s, G> {
    pub(in crate::store) fn new(items: &'s mut Items, grant: G, now: Time) -> Self {
        debug_assert_eq!(items.index().items(), 0);
        items.advance(now);
        let pages = least_restore_bytes(items.settings()) / PAGE_COST_BYTES;
        items.set_page_limit(pages).expect("a lower limit needs no address space");
        Self { items, grant }
    }

    /// Has the store's own CAS values go on above `last_cas`, and takes over a flush.
    pub fn inherit(&mut self, last_cas: u64, pending_flush: Option<Time>) {
        self.items.continue_cas_after(last_cas);
        if let Some(at) = pending_flush {
            self.items.plan_flush(at);
        }
    }

    /// Grows the index while it is empty, which spares hashing the keys again at every split.
    pub fn expect(&mut self, items: usize) {
        while self.items.index().is_too_small_for(items)
            && find_pages(self.items, &mut self.grant, self.items.index().pages_to_split())
        {
            tables::grow_index(self.items);
        }
    }

    #[inline]
    pub fn prefetch(&self, hash: KeyHash) {
        self.items.prefetch_bucket(hash);
    }

    pub fn add(&mut self, item: &SavedItem<'_, &[u8]>, hash: KeyHash) -> Result<(), NotRestored> {
        let deadline = item.expiry.map_or(Deadline::NEVER, Deadline::at);
        if self.items.epoch().has_passed(deadline) {
            return Err(NotRestored::Expired);
        }
        let mut insert = |items: &mut Items, value_len| {
            if value_len > items.settings().max_value_bytes {
                return Err(NotRestored::TooLarge);
            }
            insert(items, &mut self.grant, (item, hash), deadline)
        };
        match item.queue {
            Queue::Flash => flash::adopt(self.items, (item.key, item.value), insert)
                .unwrap_or(Err(NotRestored::NoFlash)),
            _ => insert(self.items, item.value.len()),
        }
    }

    /// Takes over the log that `state` describes, if it is still on the disk. Until then, stubs
    /// are refused.
    pub fn resume_flash(&mut self, state: &[u8]) {
        self.items.tier_mut().into_iter().for_each(|tier| tier.resume(state));
    }
}

fn insert(
    items: &mut Items,
    grant: &mut impl FnMut(usize) -> bool,
    (item, hash): (&SavedItem<'_, &[u8]>, KeyHash),
    deadline: Deadline,
) -> Result<(), NotRestored> {
    if items.index().find(items.slab(), hash, item.key).is_some() {
        return Err(NotRestored::Duplicate);
    }
    let mut shape = Shape::new(item.key.len(), item.flags, item.value.len());
    shape.head = items.slab().class_for(shape.head);
    let pages = Need::new(&shape, None, false).free_pages(items.slab());
    if !(find_pages(items, grant, pages + tables::pages_to_grow(items))
        || find_pages(items, grant, pages))
    {
        return Err(NotRestored::NoMemory);
    }
    let segment = item.queue.segment();
    let draft = Draft::new(item.flags, deadline, items.choose_cas(NonZeroU64::new(item.cas)));
    let (key, value, place) = ((item.key, hash), (&shape, item.value), (segment, item.idle_secs));
    items.insert_oldest(key, value, &draft, place, |header| item.marks.set_in(header));
    Ok(())
}

/// Sees to it that this many pages are free.
#[inline]
fn find_pages(items: &mut Items, grant: &mut impl FnMut(usize) -> bool, pages: usize) -> bool {
    let lacking = pages.saturating_sub(items.slab().pages().available());
    let limit = items.slab().pages().limit() + lacking;
    lacking == 0
        || limit * PAGE_COST_BYTES <= Settings::MAX_LIMIT_BYTES
            && grant(lacking * PAGE_COST_BYTES)
            && items.set_page_limit(limit).is_ok()
}
