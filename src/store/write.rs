//! Putting an item into the slab, the index and the queues, and taking it out again.
//!
//! A write makes room first and cannot fail after that, so it happens whole or not at all. The old
//! item is freed before the new one is built: a value never needs room for two copies.

use std::num::NonZeroU64;

use super::Store;
use super::balance::Standing;
use super::chain::{self, Writer};
use super::item::{self, Field, Header, Item, Shape};
use super::lru::Segment;
use super::room::{Need, Shortage};
use super::slab::Chunk;
use super::tally::{ClassEvent, Event};
use crate::op::{Deadline, End, KeyHash, Request, Ttl};

/// All of a new item but its key and value.
#[derive(Clone, Copy, Debug)]
pub struct Draft {
    pub flags: u32,
    pub deadline: Deadline,
    pub cas: u64,
    pub fetched: bool,
    pub stale: bool,
    pub leased: bool,
    pub binary_key: bool,
}

impl Draft {
    #[inline]
    pub fn new(flags: u32, deadline: Deadline, cas: u64) -> Self {
        Self {
            flags,
            deadline,
            cas,
            fetched: false,
            stale: false,
            leased: false,
            binary_key: false,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Content<'a> {
    Whole(&'a [u8]),
    /// A counter's next value, which does not count as a new item.
    Number(&'a [u8]),
    /// The old value with this at one end.
    Joined(End, &'a [u8]),
}

impl Store {
    #[inline]
    pub(super) fn deadline(&self, ttl: Ttl) -> Deadline {
        ttl.deadline(self.epoch.now())
    }

    #[inline]
    pub(super) fn choose_cas(&mut self, wish: Option<NonZeroU64>) -> u64 {
        match wish {
            _ if !self.settings.cas => 0,
            Some(cas) => cas.get(),
            None => {
                self.last_cas += u64::from(self.settings.shards);
                self.last_cas
            }
        }
    }

    /// Stores an item under the request's key, in place of `old`.
    #[inline]
    pub(super) fn write(
        &mut self,
        request: &Request<'_>,
        old: Option<Chunk>,
        draft: &Draft,
        content: Content<'_>,
    ) -> Result<Chunk, Shortage> {
        let chunk = match (old, content) {
            (Some(old), Content::Whole(value) | Content::Number(value))
                if self.fits_in_place(old, draft, value) =>
            {
                item::inline_mut(&mut self.slab, old).copy_from_slice(value);
                self.renew(old, draft.deadline);
                old
            }
            _ => self.build(request, old, draft, content)?,
        };
        let header: &mut Header = self.slab.get_mut(chunk);
        (header.cas, header.stamp) = (draft.cas, self.epoch.stamp());
        header.set_deadline(draft.deadline);
        header.set(Field::FETCHED, draft.fetched);
        header.set(Field::STALE, draft.stale);
        header.set(Field::LEASED, draft.leased);
        header.set(Field::BINARY_KEY, draft.binary_key);
        self.deadlines.note(chunk.page(), draft.deadline);
        if !matches!(content, Content::Number(_)) {
            self.tally.count(Event::Stored);
        }
        Ok(chunk)
    }

    #[inline(always)]
    fn fits_in_place(&self, old: Chunk, draft: &Draft, value: &[u8]) -> bool {
        let old = Item::at(&self.slab, old);
        (old.len(), old.inline().len(), old.flags()) == (value.len(), value.len(), draft.flags)
    }

    /// Sends a rewritten item back to where new ones enter, unless it is there or in WARM.
    #[inline(always)]
    fn renew(&mut self, chunk: Chunk, deadline: Deadline) {
        let (segment, entrance) = (Segment::of(self.slab.get(chunk)), self.entrance(deadline));
        if segment != Segment::Warm && segment != entrance {
            let bytes = self.lru.remove(&mut self.slab, chunk);
            self.lru.admit(&mut self.slab, chunk, bytes, entrance);
        }
    }

    /// The queue for an item that has not yet shown its worth.
    #[inline(always)]
    fn entrance(&self, deadline: Deadline) -> Segment {
        let longest = self.settings.temporary_ttl_secs;
        if longest > 0
            && deadline != Deadline::NEVER
            && deadline <= self.deadline(Ttl::Secs(longest))
        {
            Segment::Temp
        } else {
            Segment::Hot
        }
    }

    fn build(
        &mut self,
        request: &Request<'_>,
        old: Option<Chunk>,
        draft: &Draft,
        content: Content<'_>,
    ) -> Result<Chunk, Shortage> {
        let old_shape = old.map(|old| Item::at(&self.slab, old).shape());
        let len = match content {
            Content::Whole(value) | Content::Number(value) => value.len(),
            Content::Joined(_, more) => more.len() + old_shape.map_or(0, |old| old.len),
        };
        let shape = Shape::new(request.key.len(), draft.flags, len);
        let need = Need::new(&shape, old_shape, matches!(content, Content::Joined(End::Front, _)));
        self.spared = old;
        let room = self.make_room(&need, request.hash);
        let old = self.spared.take();
        room?;

        let past: Option<Header> = old.map(|old| *self.slab.get(old));
        let chunk = self.lay_out(request.key, old, &shape, draft.flags, content);
        match old {
            Some(old) => self.index.replace(&mut self.slab, request.hash, old, chunk),
            None => self.index.insert(&mut self.slab, request.hash, chunk),
        }
        // A new value does not cost a key the standing that it has earned.
        let is_proven = match past {
            Some(past) => {
                self.slab.get_mut::<Header>(chunk).set(Field::HITS, past.get(Field::HITS));
                Segment::of(&past) == Segment::Warm
            }
            None => self.was_evicted_too_soon(request.hash, shape.footprint_bytes),
        };
        let segment = if is_proven { Segment::Warm } else { self.entrance(draft.deadline) };
        self.lru.admit(&mut self.slab, chunk, shape.footprint_bytes, segment);
        self.sizes.add(shape.footprint_bytes);
        self.grow_tables();
        Ok(chunk)
    }

    /// A veteran that returns has had its time in WARM and wasted it, so it starts over. That is
    /// what lets part of a loop stay when the whole of it does not fit.
    #[inline(always)]
    fn was_evicted_too_soon(&mut self, hash: KeyHash, bytes: usize) -> bool {
        let Some(memory) = self.history.recall(&mut self.slab, hash) else { return false };
        if memory.is_fresh {
            self.lru.balance.note_return(memory.standing, bytes);
        }
        memory.standing == Standing::Newcomer
    }

    /// Frees `old`, which stays in the index, and writes the new item's key, flags and value.
    #[inline(always)]
    fn lay_out(
        &mut self,
        key: &[u8],
        old: Option<Chunk>,
        shape: &Shape,
        flags: u32,
        content: Content<'_>,
    ) -> Chunk {
        let (Content::Whole(value) | Content::Number(value) | Content::Joined(_, value)) = content;
        let mut kept = None;
        if let Some(old) = old {
            if let Content::Joined(end, _) = content {
                kept = Some((end, chain::dismantle(&mut self.slab, old, &mut self.loose_bytes)));
            } else {
                let first = Item::at(&self.slab, old).first_link();
                chain::free(&mut self.slab, first);
            }
            self.free_head(old);
        }
        let slab = &mut self.slab;
        let chunk = slab.allocate(shape.head);
        item::format(slab, chunk, shape, key, flags);
        let mut writer = Writer::new(chunk, shape);
        match kept {
            None if !shape.is_chained() => item::inline_mut(slab, chunk).copy_from_slice(value),
            None => writer.write(slab, value),
            Some((End::Back, pages)) => {
                writer.adopt(slab, pages);
                writer.write(slab, &self.loose_bytes);
                writer.write(slab, value);
            }
            Some((End::Front, pages)) => {
                writer.write(slab, value);
                writer.drain(slab, pages);
                writer.write(slab, &self.loose_bytes);
            }
        }
        chunk
    }

    pub(super) fn set_deadline(&mut self, chunk: Chunk, deadline: Deadline) {
        let header: &mut Header = self.slab.get_mut(chunk);
        header.set_deadline(deadline);
        // TEMP moves only when it overflows, so an item that no longer expires soon must leave.
        if Segment::of(header) == Segment::Temp && self.entrance(deadline) == Segment::Hot {
            self.lru.relink(&mut self.slab, chunk, Segment::Hot);
        }
        self.deadlines.note(chunk.page(), deadline);
    }

    /// Removes an item, and says how many links it had.
    #[inline]
    pub(super) fn remove(&mut self, chunk: Chunk, hash: KeyHash) -> usize {
        self.index.remove(&mut self.slab, hash, chunk);
        let first = Item::at(&self.slab, chunk).first_link();
        self.free_head(chunk);
        chain::free(&mut self.slab, first)
    }

    /// Removes an item that has expired or was flushed, and says how many links it had.
    pub(super) fn reclaim(&mut self, chunk: Chunk, hash: KeyHash) -> usize {
        let item = Item::at(&self.slab, chunk);
        self.tally.count_in(item.shown_class(), ClassEvent::Reclaimed);
        if !item.header.is(Field::FETCHED) {
            self.tally.count_in(item.shown_class(), ClassEvent::ExpiredUnfetched);
        }
        self.remove(chunk, hash)
    }

    #[inline(always)]
    fn free_head(&mut self, chunk: Chunk) {
        self.sizes.remove(self.lru.remove(&mut self.slab, chunk));
        self.slab.free(chunk);
    }
}
