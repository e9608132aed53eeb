//! The rules for reading and touching items.

use super::write::write;
use crate::op::{Deadline, Get, ItemInfo, Lease, Outcome, Postponed, Request, Ttl};
use crate::store::arena::item::Field;
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::items::stats::{ClassStat, Stat};
use crate::store::items::{ChunkOutcome, Content, Draft, Items, describe_unpacked};
use crate::store::reclaim::{Reclaimer, Shortage};

#[inline(always)]
pub fn read(
    items: &mut Items,
    found: Option<Chunk>,
    leases: bool,
    space_bytes: usize,
) -> ChunkOutcome {
    let Some(chunk) = found else { return miss(items, Some(Stat::GetMiss)) };
    let mut info = items.describe(chunk);
    if info.len as usize > space_bytes {
        return Outcome::Postponed(Postponed::NeedsSpace(info.len));
    }
    items.count_hit(Segment::of(items.header(chunk)), info.footprint_bytes as usize);
    if leases && info.stale {
        claim_lease(items, chunk, &mut info);
    }
    items.note_fetch(chunk);
    Outcome::Found(info, Some(chunk))
}

pub fn get(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    found: Option<Chunk>,
    get: &Get,
    space_bytes: usize,
) -> ChunkOutcome {
    let missed = if get.touch.is_some() { Stat::TouchMiss } else { Stat::GetMiss };
    let missed = get.counted.then_some(missed);
    let (chunk, mut info) = match (found, get.vivify) {
        (Some(chunk), _) => (chunk, items.describe(chunk)),
        (None, None) => return miss(items, missed),
        (None, Some(_)) if get.defers_writes => return Outcome::Postponed(Postponed::Write),
        (None, Some(ttl)) => {
            let draft = Draft::lock(items.deadline(ttl), items.choose_cas(get.new_cas));
            match write(items, reclaimer, request, None, &draft, Content::Whole(&[])) {
                Ok(chunk) => (chunk, items.describe_created(chunk)),
                Err(Shortage::Full) => return miss(items, missed),
                Err(shortage) => return shortage.into(),
            }
        }
    };
    let touched = get.touch.filter(|_| !info.created).map(|ttl| items.deadline(ttl));
    let deadline = touched.filter(|_| get.recache_after_touch).unwrap_or(info.deadline);
    let is_due = get.recache.is_some_and(|ttl| expires_within(items, deadline, ttl));
    let wins = info.lease == Lease::Free && (info.created || is_due || get.leases && info.stale);
    if get.defers_writes && (wins || get.ends_item(info.deadline, items.now())) {
        return Outcome::Postponed(Postponed::Write);
    }
    let with_value = get.with_value && get.unless_cas != Some(info.cas);
    if with_value && info.len as usize > space_bytes {
        return Outcome::Postponed(Postponed::NeedsSpace(info.len));
    }
    if get.counted && get.touch.is_some() {
        items.count_in(items.item(chunk).shown_class(), ClassStat::TouchHit);
        items.expect_hits_of(if with_value { info.footprint_bytes as usize } else { 0 });
    } else if get.counted {
        items.count_hit(Segment::of(items.header(chunk)), info.footprint_bytes as usize);
    }

    if let Some(deadline) = touched {
        items.set_deadline(chunk, deadline);
    }
    if wins {
        claim_lease(items, chunk, &mut info);
    }
    if get.bump && info.created {
        // To the LRU, the miss that makes an item is not yet a use of it.
        items.mark(chunk, Field::FETCHED, true);
    } else if get.bump {
        items.note_fetch(chunk);
    }
    Outcome::Found(info, with_value.then_some(chunk))
}

pub fn inspect(items: &Items, found: Option<Chunk>) -> ChunkOutcome {
    let info = found.map(|chunk| describe_unpacked(items.item(chunk), items.epoch()));
    info.map_or(Outcome::Miss, |info| Outcome::Found(info, None))
}

#[inline(always)]
fn claim_lease(items: &mut Items, chunk: Chunk, info: &mut ItemInfo) {
    if info.lease == Lease::Free {
        info.lease = Lease::Won;
        items.mark(chunk, Field::LEASED, true);
    }
}

/// Seconds are compared as they are reported, so an item that shows `t30` is not within 30.
fn expires_within(items: &Items, deadline: Deadline, ttl: Ttl) -> bool {
    deadline.secs_left(items.now()).is_some_and(|left| match ttl {
        Ttl::Secs(secs) => left < secs.into(),
        Ttl::Until(limit) => deadline < limit,
    })
}

#[inline]
fn miss(items: &mut Items, stat: Option<Stat>) -> ChunkOutcome {
    stat.inspect(|&stat| items.count(stat));
    Outcome::Miss
}
