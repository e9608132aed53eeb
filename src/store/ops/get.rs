//! The rules for reading and touching items.

use super::write::{Draft, write};
use crate::op::{Deadline, Get, ItemInfo, Lease, Outcome, Postponed, Request, Ttl};
use crate::store::arena::item::{Field, Header, Item};
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::items::counters::{ClassEvent, Event};
use crate::store::items::{Content, Items, Reply, describe};
use crate::store::reclaim::{Reclaimer, Shortage};

#[inline(always)]
pub fn read(items: &mut Items, request: &Request<'_>, leases: bool, room_bytes: usize) -> Reply {
    let Some(chunk) = items.find(request) else { return miss(items, Some(Event::GetMiss)) };
    let item = Item::at(&items.slab, chunk);
    let mut info = describe(item, &items.epoch);
    if info.len as usize > room_bytes {
        return Outcome::Postponed(Postponed::NeedsRoom(info.len));
    }
    items.tally.count_in(item.shown_class(), ClassEvent::hit_in(Segment::of(item.header)));
    items.last_hit_bytes = item.footprint_bytes();
    if leases && info.stale {
        claim_lease(items, chunk, &mut info);
    }
    note_fetch(items, chunk);
    Outcome::Found(info, Some(chunk))
}

pub fn get(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    get: &Get,
    room_bytes: usize,
) -> Reply {
    let missed = if get.touch.is_some() { Event::TouchMiss } else { Event::GetMiss };
    let missed = get.counted.then_some(missed);
    let (chunk, mut info) = match (items.find(request), get.vivify) {
        (Some(chunk), _) => (chunk, describe(Item::at(&items.slab, chunk), &items.epoch)),
        (None, None) => return miss(items, missed),
        (None, Some(ttl)) => {
            let draft = Draft::new(0, items.deadline(ttl), items.choose_cas(get.new_cas));
            match write(items, reclaimer, request, None, &draft, Content::Whole(&[])) {
                Ok(chunk) => (chunk, items.describe_created(chunk)),
                Err(Shortage::Full) => return miss(items, missed),
                Err(shortage) => return shortage.into(),
            }
        }
    };
    let with_value = get.with_value && get.unless_cas != Some(info.cas);
    if with_value && info.len as usize > room_bytes {
        return Outcome::Postponed(Postponed::NeedsRoom(info.len));
    }
    let segment = Segment::of(items.slab.get(chunk));
    let hit = if get.touch.is_some() { ClassEvent::TouchHit } else { ClassEvent::hit_in(segment) };
    if get.counted {
        items.tally.count_in(Item::at(&items.slab, chunk).shown_class(), hit);
    }
    items.last_hit_bytes = info.footprint_bytes as usize;

    let touched = get.touch.filter(|_| !info.created).map(|ttl| items.deadline(ttl));
    if let Some(deadline) = touched {
        items.set_deadline(chunk, deadline);
    }
    let deadline = touched.filter(|_| get.recache_after_touch).unwrap_or(info.deadline);
    let is_due = get.recache.is_some_and(|ttl| expires_within(items, deadline, ttl));
    if info.created || is_due || get.leases && info.stale {
        claim_lease(items, chunk, &mut info);
    }
    if get.bump && info.created {
        // To the LRU, the miss that makes an item is not yet a use of it.
        items.slab.get_mut::<Header>(chunk).set(Field::FETCHED, true);
    } else if get.bump {
        note_fetch(items, chunk);
    }
    Outcome::Found(info, with_value.then_some(chunk))
}

pub fn inspect(items: &mut Items, request: &Request<'_>) -> Reply {
    items.find(request).map_or(Outcome::Miss, |chunk| {
        Outcome::Found(describe(Item::at(&items.slab, chunk), &items.epoch), None)
    })
}

#[inline(always)]
fn claim_lease(items: &mut Items, chunk: Chunk, info: &mut ItemInfo) {
    if info.lease == Lease::Free {
        info.lease = Lease::Won;
        items.slab.get_mut::<Header>(chunk).set(Field::LEASED, true);
    }
}

/// Seconds are compared as they are reported, so an item that shows `t30` is not within 30.
fn expires_within(items: &Items, deadline: Deadline, ttl: Ttl) -> bool {
    deadline.secs_left(items.epoch.now()).is_some_and(|left| match ttl {
        Ttl::Secs(secs) => left < secs.into(),
        Ttl::Until(limit) => deadline < limit,
    })
}

/// Writes only what changes, so that reading a busy item leaves its cache line clean.
#[inline(always)]
fn note_fetch(items: &mut Items, chunk: Chunk) {
    let header: &mut Header = items.slab.get_mut(chunk);
    if !header.is(Field::FETCHED) {
        header.set(Field::FETCHED, true);
    }
    items.note_use(chunk);
}

#[inline]
fn miss(items: &mut Items, event: Option<Event>) -> Reply {
    event.inspect(|&event| items.tally.count(event));
    Outcome::Miss
}
