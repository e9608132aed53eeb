//! What becomes of a victim in a store with a flash tier.
//!
//! A large one is *demoted*: its value goes to the log. A small one would gain nothing by that, and
//! if it were evicted instead, a stream of large values would push small items out in seconds while
//! the large ones stay for hours. So it is *retained* in a queue of its own. Stubs and retained
//! items give way once they leave too little memory to the other queues.

use super::stub;
use crate::store::arena::chain::StoredValue;
use crate::store::arena::item::Item;
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::flash::{Refusal, Span};
use crate::store::items::Items;
use crate::store::work::Work;

/// Pages that are kept free, since a stub needs its chunk before any page has been emptied.
const SPARE_PAGES: usize = 4;

/// The other queues keep this part of the limit, however many stubs there are.
const LEAST_RESIDENT_SHARE: usize = 8;

/// A shorter value takes hardly more memory than the span that would replace it.
const LEAST_VALUE_BYTES: usize = 32;

/// The most victims that are retained before something is freed.
const RETAINED_PER_STEP: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// An item was demoted, or a stub evicted.
    Done,
    /// The caller is to evict this item, which is no stub.
    Evict(Chunk),
}

#[inline(always)]
pub fn spare_pages(items: &Items) -> usize {
    if items.flash.is_some() { SPARE_PAGES } else { 0 }
}

/// Whether a victim would be lost now, and saved after a short wait.
#[inline]
pub fn is_congested(items: &Items) -> bool {
    items.flash.as_ref().is_some_and(|tier| tier.is_congested())
}

/// `None` if there is no item but the spared one.
pub fn step(items: &mut Items, item_bytes: usize, work: &mut Work) -> Option<Step> {
    for _ in 0..RETAINED_PER_STEP {
        if is_crowded(items)
            && let Some(step) = give_way(items, work)
        {
            return Some(step);
        }
        let Some(victim) = items.lru.victim(&mut items.slab, items.spared, work) else { break };
        let item = Item::at(&items.slab, victim);
        if items.epoch.death(item.header).is_some() || stub::is_about_to_expire(items, item.header)
        {
            return Some(Step::Evict(victim));
        } else if item.footprint_bytes() >= item_bytes && item.len() >= LEAST_VALUE_BYTES {
            return Some(demote(items, victim, work));
        } else if items.tail().is_none() {
            return Some(Step::Evict(victim));
        }
        items.lru.relink(&mut items.slab, victim, Segment::Retained);
        work.spend(Work::HOP);
    }
    give_way(items, work)
}

fn is_crowded(items: &Items) -> bool {
    let (lru, resident_bytes) = (&items.lru, items.lru.resident_bytes());
    resident_bytes < lru.limit_bytes() / LEAST_RESIDENT_SHARE
        || resident_bytes < lru.bytes_in(Segment::Retained)
        || lru.oldest(Segment::Flash).is_none()
}

/// Frees the oldest stub or retained item, whichever has held more memory for longer unused.
fn give_way(items: &mut Items, work: &mut Work) -> Option<Step> {
    let oldest = [Segment::Flash, Segment::Retained]
        .into_iter()
        .filter_map(|queue| items.lru.oldest_but(&items.slab, queue, items.spared));
    let chunk = oldest.max_by_key(|&chunk| {
        let item = Item::at(&items.slab, chunk);
        (u64::from(items.epoch.idle_secs(item.header)) + 1) * item.footprint_bytes() as u64
    })?;
    let Some(span) = Item::at(&items.slab, chunk).span() else { return Some(Step::Evict(chunk)) };
    stub::evict(items, chunk, span);
    work.spend(Work::ITEM);
    Some(Step::Done)
}

fn demote(items: &mut Items, victim: Chunk, work: &mut Work) -> Step {
    let class = stub::shape_with(items, victim, Span::ENCODED_BYTES).head;
    if items.slab.free_chunks(class) + items.slab.pages().available() == 0 {
        return Step::Evict(victim);
    }
    let (item, tail) = (Item::at(&items.slab, victim), items.tail());
    let value = (&StoredValue::of(&items.slab, item), item.len());
    let tier = stub::tier(&mut items.flash);
    match (tier.append(item.key(), value, tail.map(|(_, span)| span), items.epoch.now()), tail) {
        (Ok(span), _) => {
            work.spend(2 * Work::ITEM + item.len() / Work::COPIED_BYTES_PER_UNIT);
            let hash = items.hasher.hash(item.key());
            stub::refill(items, victim, hash, &span.encode(), Segment::Flash);
        }
        (Err(Refusal::LogFull), Some((oldest, span))) if items.spared != Some(oldest) => {
            stub::evict(items, oldest, span);
            work.spend(Work::ITEM);
        }
        (Err(_), _) => return Step::Evict(victim),
    }
    Step::Done
}
