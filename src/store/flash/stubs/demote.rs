//! What becomes of a victim in a store with a flash tier.
//!
//! A large one is *demoted*: its value goes to the log. A small one would gain nothing by that, and
//! if it were evicted instead, a stream of large values would push small items out in seconds while
//! the large ones stay for hours. So it is *retained* in a queue of its own, as is an item that
//! expires too soon to be worth a write. Stubs and retained items give way once they leave too
//! little memory to the other queues.

use super::{evict, is_worth_writing, tail};
use crate::store::arena::chain::StoredValue;
use crate::store::arena::item::Item;
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::flash::writes::AppendError;
use crate::store::items::Items;
use crate::store::work::Work;

/// Pages that are kept free, since a stub needs its chunk before any page has been emptied.
const SPARE_PAGES: usize = 4;

/// The other queues keep this part of the limit, however many stubs there are.
pub const LEAST_RESIDENT_SHARE: usize = 8;

/// A shorter value takes hardly more memory than the span that would replace it.
const LEAST_VALUE_BYTES: usize = 32;

/// The most victims that are retained before something is freed.
const RETAINED_PER_STEP: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Demotion {
    /// An item was demoted, or a stub evicted.
    Done,
    /// The caller is to evict this item, which is no stub.
    Evict(Chunk),
}

#[inline(always)]
pub fn spare_pages(items: &Items) -> usize {
    if items.tier().is_some() { SPARE_PAGES } else { 0 }
}

/// Whether the write buffers are full, so that a victim can go to flash only after a short wait.
#[inline]
pub fn is_congested(items: &Items) -> bool {
    items.tier().is_some_and(|tier| tier.is_congested())
}

/// Takes one step towards free memory. `None` if there is no item but the exempt one, or if `work`
/// was spent before a victim was found.
pub fn demote(items: &mut Items, work: &mut Work) -> Option<Demotion> {
    let item_bytes = items.tier()?.item_bytes();
    for _ in 0..RETAINED_PER_STEP {
        if is_crowded(items, 0)
            && let Some(chunk) = least_worth_keeping(items)
        {
            return Some(give_up(items, chunk, work));
        }
        let victim = match items.victim(work) {
            Some(victim) => victim,
            None if work.is_spent() => return None,
            None => break,
        };
        let item = items.item(victim);
        let is_large = item.footprint_bytes() >= item_bytes && item.len() >= LEAST_VALUE_BYTES;
        if is_large && is_worth_writing(items, item.header) {
            return Some(write_out(items, victim, work));
        } else if tail(items).is_none() || !items.epoch().is_alive(item.header) {
            return Some(Demotion::Evict(victim));
        }
        items.requeue(victim, Segment::Retained);
        work.spend(Work::HOP);
    }
    least_worth_keeping(items).map(|chunk| give_up(items, chunk, work))
}

/// The stub or retained item that would be evicted next, if memory is short enough for that.
pub fn next_loss(items: &Items) -> Option<Chunk> {
    // Evictions keep a full store just short of crowded, so allow a margin.
    is_crowded(items, items.limit_bytes() / 32).then(|| least_worth_keeping(items))?
}

/// Whether stubs and retained items leave too little to the other queues, or within `margin_bytes`.
fn is_crowded(items: &Items, margin_bytes: usize) -> bool {
    let (lru, resident_bytes) = (items.lru(), items.lru().resident_bytes());
    let least_bytes =
        (lru.limit_bytes() / LEAST_RESIDENT_SHARE).max(lru.bytes_in(Segment::Retained));
    resident_bytes < least_bytes + margin_bytes || lru.oldest(Segment::Flash).is_none()
}

/// The oldest stub or the oldest retained item, whichever has the greater size times idle time.
fn least_worth_keeping(items: &Items) -> Option<Chunk> {
    let oldest = [Segment::Flash, Segment::Retained]
        .into_iter()
        .filter_map(|queue| items.lru().oldest_but(items.slab(), queue, items.exempt()));
    oldest.max_by_key(|&chunk| {
        let item = items.item(chunk);
        (u64::from(items.epoch().idle_secs(item.header)) + 1) * item.footprint_bytes() as u64
    })
}

fn give_up(items: &mut Items, chunk: Chunk, work: &mut Work) -> Demotion {
    let Some(span) = items.item(chunk).span() else { return Demotion::Evict(chunk) };
    evict(items, chunk, span);
    work.spend(Work::ITEM);
    Demotion::Done
}

fn write_out(items: &mut Items, victim: Chunk, work: &mut Work) -> Demotion {
    let class = items.item(victim).shape_with(items.item(victim).stub_len()).head;
    if items.slab().free_chunks(class) + items.slab().pages().available() == 0 {
        return Demotion::Evict(victim);
    }
    let (tail, now) = (tail(items), items.now());
    let (slab, tier) = items.slab_and_tier();
    let item = Item::at(slab, victim);
    let value = (&StoredValue::of(slab, item), item.len());
    match (tier.append(item.key(), value, tail.map(|(_, span)| span), now), tail) {
        (Ok(span), _) => {
            work.spend(2 * Work::ITEM + item.len() / Work::COPIED_BYTES_PER_UNIT);
            items.move_to_flash(victim, span);
            Demotion::Done
        }
        (Err(AppendError::LogFull), Some((oldest, _))) if items.exempt() != Some(oldest) => {
            give_up(items, oldest, work)
        }
        (Err(_), _) => Demotion::Evict(victim),
    }
}
