//! Keeping the log's tail ahead of its head. A live record at the tail is either dropped, which
//! needs no I/O, or *rescued*: read and written again at the head.

use std::ops::Range;
use std::{io, iter};

use super::stub;
use crate::op::Time;
use crate::store::arena::item::{self, Field, Header, Item};
use crate::store::eviction::lru::Segment;
use crate::store::flash::{Counter, DiskRequest, Rescue};
use crate::store::items::Items;
use crate::store::work::Work;

/// When the tier next needs maintenance, for its tail or for its timeouts.
#[inline]
pub fn due(items: &Items) -> Option<Time> {
    let tier = items.flash.as_ref()?;
    if is_due(items) { Some(Time::START) } else { tier.next_tick() }
}

fn is_due(items: &Items) -> bool {
    let tail = items.flash.as_ref().zip(items.tail());
    tail.is_some_and(|(tier, (_, span))| tier.must_free(span))
}

/// Frees the record at the tail, if that is due and nothing has to be waited for.
pub fn step(items: &mut Items, work: &mut Work) -> bool {
    let Some((chunk, old)) = items.tail().filter(|_| is_due(items)) else { return false };
    let (item, now) = (Item::at(&items.slab, chunk), items.epoch.now());
    let is_alive = items.epoch.death(item.header).is_none();
    let has_future = is_alive && !stub::is_about_to_expire(items, item.header);
    let tier = stub::tier(&mut items.flash);
    let rescue = if has_future && tier.should_rescue(old, item.header.is(Field::HITS), now) {
        tier.rescue(old, item.key(), now)
    } else {
        tier.counters.add(Counter::NotRescued, is_alive.into());
        Rescue::Failed
    };
    work.spend(Work::ITEM);
    match rescue {
        Rescue::Waiting => return false,
        Rescue::Failed => stub::evict(items, chunk, old),
        Rescue::Moved(new) => {
            tier.forget(old);
            item::inline_mut(&mut items.slab, chunk).copy_from_slice(&new.encode());
            items.slab.get_mut::<Header>(chunk).set(Field::HITS, 0_u32);
            items.lru.relink(&mut items.slab, chunk, Segment::Flash);
            work.spend(old.len as usize / Work::COPIED_BYTES_PER_UNIT);
        }
    }
    let tail = items.tail().map(|(_, span)| span);
    stub::tier(&mut items.flash).follow_tail(tail);
    true
}

pub fn handle_disk(items: &mut Items, request: DiskRequest, result: io::Result<usize>) {
    stub::tier(&mut items.flash).complete(request, result);
    while let Some(lost) = stub::tier(&mut items.flash).poll_lost() {
        evict_lost(items, lost);
    }
}

/// Evicts the stubs of a write that failed. They are among the few buffers' worth of newest.
fn evict_lost(items: &mut Items, lost: Range<u64>) {
    let older = |&chunk: &_| items.slab.get::<Header>(chunk).older.some();
    let stubs: Vec<_> = iter::successors(items.lru.newest(Segment::Flash), older)
        .map_while(|chunk| Some((chunk, Item::at(&items.slab, chunk).span()?)))
        .skip_while(|(_, span)| span.position >= lost.end)
        .take_while(|(_, span)| span.position >= lost.start)
        .collect();
    stubs.into_iter().for_each(|(chunk, span)| stub::evict(items, chunk, span));
}

/// Checks that the stubs are in the order of their records, and that the tier counts them right.
pub fn check(items: &Items) {
    let newer = |&chunk: &_| items.slab.get::<Header>(chunk).newer.some();
    let spans: Vec<_> = iter::successors(items.lru.oldest(Segment::Flash), newer)
        .map(|chunk| Item::at(&items.slab, chunk).span().expect("FLASH holds only stubs"))
        .collect();
    assert!(spans.is_sorted_by(|older, newer| older.end() <= newer.position));
    let live_bytes: u64 = spans.iter().map(|span| u64::from(span.len)).sum();
    assert_eq!(live_bytes, items.flash.as_ref().map_or(0, |tier| tier.live_bytes()));
}
