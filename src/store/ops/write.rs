//! Putting an item into the slab, the index and the queues.
//!
//! A write makes room first and cannot fail after that, so it happens whole or not at all. The old
//! item is freed before the new one is built: a value never needs room for two copies.

use crate::op::{Deadline, End, Request};
use crate::store::arena::item::{self, Field, Header, Item, Shape};
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::items::counters::Event;
use crate::store::items::{Content, Items};
use crate::store::reclaim::resize;
use crate::store::reclaim::{Need, Reclaimer, Shortage};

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

/// Stores an item under the request's key, in place of `old`.
#[inline]
pub fn write(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    draft: &Draft,
    content: Content<'_>,
) -> Result<Chunk, Shortage> {
    let chunk = match (old, content) {
        (Some(old), Content::Whole(value) | Content::Number(value))
            if fits_in_place(items, old, draft, value) =>
        {
            item::inline_mut(&mut items.slab, old).copy_from_slice(value);
            items.meter.add_bytes(value.len());
            items.renew(old, draft.deadline);
            old
        }
        _ => build(items, reclaimer, request, old, draft, content)?,
    };
    let header: &mut Header = items.slab.get_mut(chunk);
    (header.cas, header.stamp) = (draft.cas, items.epoch.stamp());
    items.epoch.set_deadline(header, draft.deadline);
    header.set(Field::FETCHED, draft.fetched);
    header.set(Field::STALE, draft.stale);
    header.set(Field::LEASED, draft.leased);
    header.set(Field::BINARY_KEY, draft.binary_key);
    items.deadlines.note(chunk.page(), draft.deadline);
    if !matches!(content, Content::Number(_)) {
        items.tally.count(Event::Stored);
    }
    Ok(chunk)
}

#[inline(always)]
fn fits_in_place(items: &Items, old: Chunk, draft: &Draft, value: &[u8]) -> bool {
    let old = Item::at(&items.slab, old);
    (old.len(), old.inline().len(), old.flags()) == (value.len(), value.len(), draft.flags)
        && !old.header.is_stub()
}

fn build(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    draft: &Draft,
    content: Content<'_>,
) -> Result<Chunk, Shortage> {
    let slab = &items.slab;
    let old_shape =
        old.map(|old| Shape { head: slab.class_of(old), ..Item::at(slab, old).shape() });
    let len = match content {
        Content::Whole(value) | Content::Number(value) => value.len(),
        Content::Joined(_, more) => more.len() + old_shape.map_or(0, |old| old.len),
    };
    let mut shape = Shape::new(request.key.len(), draft.flags, len);
    let old_head = old_shape.map(|old| old.head).filter(|&old| shape.head.can_take(old));
    shape.head = old_head.unwrap_or_else(|| slab.class_for(shape.head));
    let need = Need::new(&shape, old_shape, matches!(content, Content::Joined(End::Front, _)));
    items.spared = old;
    let room = reclaimer.make_room(items, &need, request.hash);
    let old = items.spared.take();
    room?;

    let past: Option<Header> = old.map(|old| *items.slab.get(old));
    let chunk = items.lay_out(request.key, old, &shape, draft.flags, content);
    match old {
        Some(old) => items.index.replace(&mut items.slab, request.hash, old, chunk),
        None => items.index.insert(&mut items.slab, request.hash, chunk),
    }
    // A new value does not cost a key the standing that it has earned.
    let is_proven = match past {
        Some(past) => {
            items.slab.get_mut::<Header>(chunk).set(Field::HITS, past.get(Field::HITS));
            Segment::of(&past) == Segment::Warm
        }
        None => {
            let Items { history, slab, lru, .. } = items;
            history.was_evicted_too_soon(
                slab,
                &mut lru.balance,
                request.hash,
                shape.footprint_bytes,
            )
        }
    };
    let segment = if is_proven {
        Segment::Warm
    } else {
        items.lru.entrance(draft.deadline, items.epoch.now())
    };
    items.lru.admit(&mut items.slab, chunk, shape.footprint_bytes, segment);
    items.sizes.add(shape.footprint_bytes);
    resize::grow(items);
    Ok(chunk)
}
