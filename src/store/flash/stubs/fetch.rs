//! Getting a stub's value before a request runs that needs it.
//!
//! A request that must wait is postponed, and looks its key up again when it comes back. Bytes are
//! used only if the stub still points at them, which settles every race with an overwrite, a
//! delete, a flush or a rescue.

use super::stub;
use crate::op::{Get, Op, Outcome, Postponed, PutMode, Request};
use crate::store::arena::item::Item;
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::flash::{Counter, Fetch, Span};
use crate::store::items::{Items, Reply};
use crate::store::reclaim::{Need, Reclaimer};

/// An item comes back to memory if it is read twice while this part of the limit is read from flash.
const REREAD_SHARE: usize = 16;

/// What a request does with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    /// Sends it, without counting as a use of the item.
    Peek,
    Read,
    Change,
}

/// The request's item, if that is a live stub whose value the request needs.
fn wanted(items: &Items, request: &Request<'_>) -> Option<(Chunk, Span, Use)> {
    let chunk = items.index.find(&items.slab, request.hash, request.key)?;
    let item = Item::at(&items.slab, chunk);
    let span = item.span().filter(|_| items.epoch.death(item.header).is_none())?;
    let cas = item.header.cas;
    let matches = |wish: Option<std::num::NonZeroU64>| wish.is_none_or(|wish| wish.get() == cas);
    let fits = item.value_len() + request.value.len() <= items.settings.max_value_bytes;
    let usage = match request.op {
        Op::Read { .. } => Use::Read,
        Op::Get(get) if get.with_value && get.unless_cas != Some(cas) => {
            if get.bump {
                Use::Read
            } else {
                Use::Peek
            }
        }
        Op::Count(count) if matches(count.if_cas) => Use::Change,
        Op::Put(put) => match put.mode {
            PutMode::Concat { if_cas, .. } if matches(if_cas) && fits => Use::Change,
            _ => return None,
        },
        _ => return None,
    };
    Some((chunk, span, usage))
}

/// Starts the read that a request will need. Returns false if no more should be started.
pub fn read_ahead(items: &mut Items, request: &Request<'_>, room_bytes: &mut usize) -> bool {
    let sends_value = matches!(request.op, Op::Read { .. } | Op::Get(Get { with_value: true, .. }));
    if sends_value && let Some(chunk) = items.index.find(&items.slab, request.hash, request.key) {
        let len = Item::at(&items.slab, chunk).value_len();
        let Some(left) = room_bytes.checked_sub(len) else { return false };
        *room_bytes = left;
    }
    wanted(items, request).is_none_or(|(_, span, _)| stub::tier(&mut items.flash).read_ahead(span))
}

/// Returns the request's reply if it cannot run yet. Otherwise its item is in memory, or gone, or a
/// stub whose value [`Items::value`] can give.
pub fn fetch(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    room_bytes: usize,
) -> Option<Reply> {
    let (chunk, span, usage) = wanted(items, request)?;
    let len = Item::at(&items.slab, chunk).value_len();
    let (window_bytes, now) = (items.lru.limit_bytes() / REREAD_SHARE, items.epoch.now());
    let tier = stub::tier(&mut items.flash);
    if usage != Use::Change && len > room_bytes {
        return Some(Outcome::Postponed(Postponed::NeedsRoom(len as u32)));
    }
    match tier.fetch(span, request.key) {
        Fetch::Ready => items.meter.add_bytes(len),
        Fetch::Pending(ticket) => return Some(Outcome::Postponed(Postponed::Pending(ticket))),
        Fetch::Lost => {
            stub::evict(items, chunk, span);
            return None;
        }
    }

    // A read does not wait for memory, or cost another item its life.
    let is_popular = usage == Use::Read && tier.is_reread(span, window_bytes) && tier.admits(now);
    let mut recached = None;
    if is_popular || usage == Use::Change {
        let old = Item::at(&items.slab, chunk).shape();
        let need = Need::new(&stub::shape_with(items, chunk, len), Some(old), false);
        items.spared = Some(chunk);
        let room = if is_popular {
            reclaimer.try_make_room(items, &need)
        } else {
            reclaimer.make_room(items, &need, request.hash)
        };
        recached = items.spared.take().filter(|_| room.is_ok());
        if let (Err(shortage), Use::Change) = (room, usage) {
            return Some(shortage.into());
        }
    }
    stub::tier(&mut items.flash).release(span);
    if let Some(chunk) = recached {
        recache(items, chunk, span, request);
    }
    None
}

fn recache(items: &mut Items, chunk: Chunk, span: Span, request: &Request<'_>) {
    // The tier steps aside to lend the value, and so does not hear that the stub goes.
    let mut flash = items.flash.take();
    let tier = stub::tier(&mut flash);
    stub::refill(items, chunk, request.hash, tier.value(span, request.key.len()), Segment::Warm);
    tier.forget(span);
    tier.counters.count(Counter::Recached);
    items.flash = flash;
}
