//! Keeping the log's tail ahead of its head. A live record at the tail is either dropped, which
//! needs no I/O, or *rescued*: read and written again at the head.

use std::ops::Range;
use std::{io, iter};

use super::{evict, is_worth_writing, tail, tail_span, tier};
use crate::op::Time;
use crate::store::arena::item::{Field, Item};
use crate::store::eviction::lru::Segment;
use crate::store::flash::tier::Rescue;
use crate::store::flash::{Counter, DiskRequest};
use crate::store::items::Items;
use crate::store::work::Work;

/// When the tier next needs maintenance, for its tail or for its timeouts.
#[inline]
pub fn maintenance_due(items: &Items) -> Option<Time> {
    let tier = items.tier()?;
    let is_due = is_due(items) || tier.has_spent_rescue_read(tail_span(items));
    if is_due { Some(Time::START) } else { tier.next_tick() }
}

fn is_due(items: &Items) -> bool {
    items.tier().zip(tail_span(items)).is_some_and(|(tier, span)| tier.must_free(span))
}

/// Frees the record at the tail, if that is due and nothing has to be waited for.
pub fn free_tail(items: &mut Items, work: &mut Work) -> bool {
    let oldest = tail_span(items);
    items.tier_mut().into_iter().for_each(|tier| tier.follow_tail(oldest));
    let Some((chunk, old)) = tail(items).filter(|_| is_due(items)) else { return false };
    let (header, now) = (*items.header(chunk), items.now());
    let (is_alive, has_future) =
        (items.epoch().is_alive(&header), is_worth_writing(items, &header));
    let (slab, log) = items.slab_and_tier();
    let rescue = if has_future && log.should_rescue(old, header.is(Field::HITS), now) {
        log.rescue(old, Item::at(slab, chunk).key(), now)
    } else {
        log.counters().add(Counter::NotRescued, is_alive.into());
        Rescue::Failed
    };
    work.spend(Work::ITEM);
    match rescue {
        Rescue::Waiting => return false,
        Rescue::Failed => evict(items, chunk, old),
        Rescue::Moved(new) => {
            log.forget(old);
            items.repoint(chunk, new);
            work.spend(old.len as usize / Work::COPIED_BYTES_PER_UNIT);
        }
    }
    true
}

pub fn handle_disk(items: &mut Items, request: DiskRequest, result: io::Result<usize>) {
    tier(items).complete(request, result);
    while let Some(lost) = tier(items).poll_lost() {
        evict_lost(items, lost);
    }
}

/// Evicts the stubs of a write that failed. They are among the few buffers' worth of newest.
fn evict_lost(items: &mut Items, lost: Range<u64>) {
    let older = |&chunk: &_| items.header(chunk).older.some();
    let stubs: Vec<_> = iter::successors(items.lru().newest(Segment::Flash), older)
        .map_while(|chunk| Some((chunk, items.item(chunk).span()?)))
        .skip_while(|(_, span)| span.position >= lost.end)
        .take_while(|(_, span)| span.position >= lost.start)
        .collect();
    stubs.into_iter().for_each(|(chunk, span)| evict(items, chunk, span));
}
