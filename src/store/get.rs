//! Finding and reading items.

use super::chain::StoredValue;
use super::epoch::{Death, Epoch};
use super::item::{Field, Header, Item};
use super::room::Shortage;
use super::slab::Chunk;
use super::tally::{ClassEvent, Event};
use super::write::{Content, Draft};
use super::{Reply, Store};
use crate::op::{Deadline, Get, ItemInfo, Lease, Outcome, Postponed, Request, Ttl};

#[inline(always)]
pub fn describe(item: Item<'_>, epoch: &Epoch) -> ItemInfo {
    let header = item.header;
    ItemInfo {
        len: item.len() as u32,
        flags: item.flags(),
        cas: header.cas,
        deadline: header.deadline(),
        idle_secs: epoch.idle_secs(header),
        fetched: header.is(Field::FETCHED),
        stale: header.is(Field::STALE),
        lease: if header.is(Field::LEASED) { Lease::Taken } else { Lease::Free },
        created: false,
        binary_key: header.is(Field::BINARY_KEY),
        class: item.shown_class().id(),
        footprint_bytes: item.footprint_bytes() as u32,
    }
}

impl Store {
    /// The key's live item. A dead one is removed on the way, and the error says how it died.
    #[inline(always)]
    pub(super) fn find(&mut self, request: &Request<'_>) -> Result<Chunk, Option<Death>> {
        let chunk = self.index.find(&self.slab, request.hash, request.key).ok_or(None)?;
        match self.epoch.death(self.slab.get(chunk)) {
            None => Ok(chunk),
            death => {
                self.reclaim(chunk, request.hash);
                Err(death)
            }
        }
    }

    #[inline(always)]
    pub(super) fn read(
        &mut self,
        request: &Request<'_>,
        leases: bool,
        room_bytes: usize,
    ) -> Reply<'_> {
        let chunk = match self.find(request) {
            Ok(chunk) => chunk,
            Err(death) => return self.miss(Event::GetMiss, death),
        };
        let item = Item::at(&self.slab, chunk);
        let mut info = describe(item, &self.epoch);
        if info.len as usize > room_bytes {
            return Outcome::Postponed(Postponed::NeedsRoom(info.len));
        }
        self.tally.count_in(item.shown_class(), ClassEvent::GetHit);
        self.last_hit_bytes = item.footprint_bytes();
        if leases && info.stale {
            self.claim_lease(chunk, &mut info);
        }
        self.note_fetch(chunk);
        Outcome::Found(info, Some(self.value(chunk)))
    }

    pub(super) fn get(&mut self, request: &Request<'_>, get: &Get, room_bytes: usize) -> Reply<'_> {
        let miss = if get.touch.is_some() { Event::TouchMiss } else { Event::GetMiss };
        let (chunk, mut info) = match (self.find(request), get.vivify) {
            (Ok(chunk), _) => (chunk, describe(Item::at(&self.slab, chunk), &self.epoch)),
            (Err(death), None) => return self.miss(miss, death),
            (Err(death), Some(ttl)) => {
                let draft = Draft::new(0, self.deadline(ttl), self.choose_cas(get.new_cas));
                match self.write(request, None, &draft, Content::Whole(&[])) {
                    Ok(chunk) => (chunk, self.describe_created(chunk)),
                    Err(Shortage::Full) => return self.miss(miss, death),
                    Err(shortage) => return shortage.into(),
                }
            }
        };
        let with_value = get.with_value && get.unless_cas != Some(info.cas);
        if with_value && info.len as usize > room_bytes {
            return Outcome::Postponed(Postponed::NeedsRoom(info.len));
        }
        let hit = if get.touch.is_some() { ClassEvent::TouchHit } else { ClassEvent::GetHit };
        self.tally.count_in(Item::at(&self.slab, chunk).shown_class(), hit);

        self.last_hit_bytes = info.footprint_bytes as usize;

        let touched = get.touch.filter(|_| !info.created).map(|ttl| self.deadline(ttl));
        if let Some(deadline) = touched {
            self.set_deadline(chunk, deadline);
        }
        let deadline = touched.filter(|_| get.recache_after_touch).unwrap_or(info.deadline);
        let is_due = get.recache.is_some_and(|ttl| self.expires_within(deadline, ttl));
        if info.created || is_due || get.leases && info.stale {
            self.claim_lease(chunk, &mut info);
        }
        if get.bump && info.created {
            // To the LRU, the miss that makes an item is not yet a use of it.
            self.slab.get_mut::<Header>(chunk).set(Field::FETCHED, true);
        } else if get.bump {
            self.note_fetch(chunk);
        }
        Outcome::Found(info, with_value.then(|| self.value(chunk)))
    }

    pub(super) fn inspect(&mut self, request: &Request<'_>) -> Reply<'_> {
        self.find(request).map_or(Outcome::Miss, |chunk| {
            Outcome::Found(describe(Item::at(&self.slab, chunk), &self.epoch), None)
        })
    }

    pub(super) fn describe_created(&self, chunk: Chunk) -> ItemInfo {
        let info = describe(Item::at(&self.slab, chunk), &self.epoch);
        ItemInfo { created: true, deadline: Deadline::NEVER, ..info }
    }

    #[inline(always)]
    pub(super) fn value(&self, chunk: Chunk) -> StoredValue<'_> {
        StoredValue::of(&self.slab, Item::at(&self.slab, chunk))
    }

    #[inline(always)]
    fn claim_lease(&mut self, chunk: Chunk, info: &mut ItemInfo) {
        if info.lease == Lease::Free {
            info.lease = Lease::Won;
            self.slab.get_mut::<Header>(chunk).set(Field::LEASED, true);
        }
    }

    /// Seconds are compared as they are reported, so an item that shows `t30` is not within 30.
    fn expires_within(&self, deadline: Deadline, ttl: Ttl) -> bool {
        deadline.secs_left(self.epoch.now()).is_some_and(|left| match ttl {
            Ttl::Secs(secs) => left < secs.into(),
            Ttl::Until(limit) => deadline < limit,
        })
    }

    /// Writes only what changes, so that reading a busy item leaves its cache line clean.
    #[inline(always)]
    fn note_fetch(&mut self, chunk: Chunk) {
        let header: &mut Header = self.slab.get_mut(chunk);
        if !header.is(Field::FETCHED) {
            header.set(Field::FETCHED, true);
        }
        self.note_use(chunk);
    }

    #[inline(always)]
    pub(super) fn note_use(&mut self, chunk: Chunk) {
        let header: &mut Header = self.slab.get_mut(chunk);
        if header.stamp != self.epoch.stamp() {
            header.stamp = self.epoch.stamp();
        }
        self.lru.note_use(&mut self.slab, chunk);
    }

    #[inline]
    fn miss(&mut self, event: Event, death: Option<Death>) -> Reply<'static> {
        self.tally.count(event);
        match death {
            Some(Death::Expired) => self.tally.count(Event::GetExpired),
            Some(Death::Flushed) => self.tally.count(Event::GetFlushed),
            None => {}
        }
        Outcome::Miss
    }
}
