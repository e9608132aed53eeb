//! A set whose large value is read from its socket straight into the pages that will keep it.
//!
//! The old item stays until the whole value is there, so a read that fails harms nothing. A
//! [`DirectSet`] borrows the store, so no half-filled page outlasts a request.

use std::mem;

use super::Store;
use super::arena::chain::{self, KeptPages};
use super::arena::item::Shape;
use super::arena::slab::Chunk;
use super::ops::{put, write};
use super::reclaim::Need;
use crate::op::{Op, Outcome, Postponed, Put, PutMode, Request, Time};

/// The old value and the new one take memory at the same time. A full store evicts for that only
/// if the value is at most its limit divided by this.
const LIMIT_PARTS: usize = 64;

/// Empty pages for the front of a value. They are freed again unless [`Self::finish`] is called.
pub struct DirectSet<'s> {
    store: &'s mut Store,
    old: Option<Chunk>,
    put: Put,
    shape: Shape,
    pages: KeptPages,
}

impl Store {
    /// Takes the pages for a request's value, of which only the length is read. Gives `None` for a
    /// request that needs its value in one piece, and must go to [`Self::execute`].
    pub fn begin_direct_set(
        &mut self,
        request: &Request<'_>,
        now: Time,
    ) -> Result<Option<DirectSet<'_>>, Postponed> {
        self.advance(now);
        let (items, len) = (&mut *self.items, request.value.len());
        let Op::Put(put @ Put { mode: PutMode::Set, .. }) = *request.op else { return Ok(None) };
        if items.compression().is_some()
            || len > items.settings().max_value_bytes
            || items.epoch().has_passed(items.deadline(put.ttl))
        {
            return Ok(None);
        }
        let old = items.find(request.key, request.hash);
        let (shape, old_shape) = write::shapes(items, (request.key, put.flags), old, |_| len);
        let need = match old {
            Some(old) if items.is_pinned(old) => Need::beside_orphan(&shape, old_shape),
            _ => Need::new(&shape, old_shape.map(|old| Shape { pages: 0, ..old }), false),
        };
        let may_evict = items.settings().evict && len <= items.limit_bytes() / LIMIT_PARTS;
        if !may_evict && need.free_pages(items.slab()) > items.slab().pages().available() {
            return Ok(None);
        }
        let reclaimed = self.reclaimer.reclaim_for(items, &need, request.hash, old);
        let old = match reclaimed.map_err(Outcome::<()>::from) {
            Ok(old) => old,
            Err(Outcome::Postponed(why)) => return Err(why),
            Err(_) => return Ok(None),
        };
        let pages = chain::take_pages(items.slab_mut(), shape.pages);
        Ok(Some(DirectSet { store: self, old, put, shape, pages }))
    }
}

impl DirectSet<'_> {
    /// Where the front of the value goes, in order.
    pub fn pages(&mut self) -> impl Iterator<Item = &mut [u8]> {
        chain::fill_pages(self.store.items.slab_mut(), self.pages)
    }

    /// Stores the item. Of the request's value, only the part behind [`Self::pages`] is read.
    pub fn finish(mut self, request: &Request<'_>) -> Outcome<()> {
        let (Store { items, sizing, .. }, pages) = (&mut *self.store, mem::take(&mut self.pages));
        let draft = put::draft(items, &self.put);
        items.insert_with_pages(request, self.old, &self.shape, &draft, pages);
        put::count_direct_set(items, request, &self.put);
        let outcome = Outcome::Stored { cas: draft.cas, len: self.shape.len as u32 };
        sizing.observe(items, request, &outcome);
        outcome.map_value(drop)
    }
}

impl Drop for DirectSet<'_> {
    fn drop(&mut self) {
        chain::free_pages(self.store.items.slab_mut(), self.pages);
    }
}
