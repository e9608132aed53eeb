//! Turning an item into a stub and back, and dropping one.

use crate::op::{KeyHash, MAX_KEY_BYTES};
use crate::store::arena::item::{Header, Item, Shape};
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::flash::{Counter, Span, Tier};
use crate::store::items::counters::ClassEvent;
use crate::store::items::{Content, Items};

/// An item that ends sooner than this is not worth a write.
const LEAST_SECS_LEFT: u64 = 5;

/// Only a store with a tier has stubs, or makes any.
pub fn tier(flash: &mut Option<Box<Tier>>) -> &mut Tier {
    flash.as_mut().expect("the store has a flash tier")
}

pub fn is_about_to_expire(items: &Items, header: &Header) -> bool {
    let secs_left = items.epoch.deadline(header).secs_left(items.epoch.now());
    secs_left.is_some_and(|secs| secs < LEAST_SECS_LEFT)
}

/// The shape of the item in `chunk` with a value of `len` bytes.
pub fn shape_with(items: &Items, chunk: Chunk, len: usize) -> Shape {
    let item = Item::at(&items.slab, chunk);
    Shape::new(item.key().len(), item.flags(), len)
}

/// Gives an item other bytes in place of its value, and changes nothing that a client can see.
/// There must be room for them.
pub fn refill(items: &mut Items, old: Chunk, hash: KeyHash, bytes: &[u8], queue: Segment) -> Chunk {
    let (item, shape) = (Item::at(&items.slab, old), shape_with(items, old, bytes.len()));
    let (header, flags) = (*item.header, item.flags());
    let key = &mut [0; MAX_KEY_BYTES][..item.key().len()];
    key.copy_from_slice(item.key());

    let new = items.lay_out(key, Some(old), &shape, flags, Content::Whole(bytes));
    items.slab.get_mut::<Header>(new).inherit(&header);
    items.index.replace(&mut items.slab, hash, old, new);
    items.lru.push(&mut items.slab, new, shape.footprint_bytes, queue);
    items.sizes.add(shape.footprint_bytes);
    items.deadlines.note(new.page(), items.epoch.deadline(&header));
    new
}

/// Removes a stub whose record is lost, or is about to be.
pub fn evict(items: &mut Items, chunk: Chunk, span: Span) {
    let item = Item::at(&items.slab, chunk);
    let hash = items.hasher.hash(item.key());
    if items.epoch.death(item.header).is_some() {
        items.reclaim(chunk, hash);
        return;
    }
    items.tally.count_in(item.shown_class(), ClassEvent::Evicted);
    items.log_eviction(chunk, hash);
    let counters = &mut tier(&mut items.flash).counters;
    counters.count(Counter::ItemEvicted);
    counters.add(Counter::BytesEvicted, span.len.into());
    items.remove(chunk, hash);
}
