//! Getting a stub's value before a request runs that needs it.
//!
//! A request that must wait is postponed, and looks its key up again when it comes back. Bytes are
//! used only if the stub still points at them, which settles every race with an overwrite, a
//! delete, a flush or a rescue.

use super::{evict, tier};
use crate::op::{Get, Op, Outcome, Postponed, Put, PutMode, Request};
use crate::store::arena::slab::Chunk;
use crate::store::flash::Counter;
use crate::store::flash::tier::Fetch;
use crate::store::items::{ChunkOutcome, Items};
use crate::store::reclaim::{Need, Reclaimer};

/// An item returns to memory if it is read twice before `limit / REREAD_SHARE` bytes are read from
/// flash.
const REREAD_SHARE: usize = 16;

/// What a request does with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Use {
    /// Sends it, without counting as a use of the item.
    Peek,
    Read,
    Change,
}

/// What the request needs the value of its item for, if anything.
fn use_of(items: &Items, request: &Request<'_>, chunk: Chunk) -> Option<Use> {
    let item = items.item(chunk);
    let cas = item.header.cas;
    let matches = |wish: Option<std::num::NonZeroU64>| wish.is_none_or(|wish| wish.get() == cas);
    let fits = item.value_len() + request.value.len() <= items.settings().max_value_bytes;
    match *request.op {
        Op::Read { .. } => Some(Use::Read),
        Op::Get(Get { with_value: true, unless_cas, bump, .. }) if unless_cas != Some(cas) => {
            Some(if bump { Use::Read } else { Use::Peek })
        }
        Op::Count(count) if matches(count.if_cas) => Some(Use::Change),
        Op::Put(Put { mode: PutMode::Concat { if_cas, .. }, .. }) if matches(if_cas) && fits => {
            Some(Use::Change)
        }
        _ => None,
    }
}

/// Starts the read that a request will need. Returns false if no more should be started.
pub fn read_ahead(items: &mut Items, request: &Request<'_>, space_bytes: &mut usize) -> bool {
    let found = items.index().find(items.slab(), request.hash, request.key);
    let live = found.filter(|&chunk| items.epoch().is_alive(items.header(chunk)));
    let Some((item, usage)) =
        live.and_then(|at| Some((items.item(at), use_of(items, request, at)?)))
    else {
        return true;
    };
    let sent_bytes = if usage == Use::Change { 0 } else { item.value_len() };
    let Some(left) = space_bytes.checked_sub(sent_bytes) else { return false };
    *space_bytes = left;
    item.span().is_none_or(|span| tier(items).read_ahead(span))
}

/// Prepares a live stub for a request, or gives the reply if that cannot run yet. Afterwards the
/// key's item is gone, or in memory, or a stub whose value [`Items::value`] can give if need be.
pub fn fetch(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    stub: Chunk,
    space_bytes: usize,
) -> Result<Option<Chunk>, ChunkOutcome> {
    let item = items.item(stub);
    let Some((span, usage)) = item.span().zip(use_of(items, request, stub)) else {
        return Ok(Some(stub));
    };
    let len = item.value_len();
    if usage != Use::Change && len > space_bytes {
        return Err(Outcome::Postponed(Postponed::NeedsSpace(len as u32)));
    }
    let need = Need::new(&item.shape_with(item.stored_len()), Some(item.shape()), false);
    match tier(items).fetch(span, request.key) {
        Fetch::Ready => items.meter().add_bytes(len),
        Fetch::Pending(ticket) => return Err(Outcome::Postponed(Postponed::Pending(ticket))),
        Fetch::Lost => {
            evict(items, stub, span);
            return Ok(None);
        }
    }

    let (window_bytes, now) = (items.limit_bytes() / REREAD_SHARE, items.now());
    let (stub, comes_back) = match usage {
        Use::Change => {
            let moved = reclaimer.reclaim_for(items, &need, request.hash, Some(stub))?;
            (moved.unwrap_or(stub), true)
        }
        // A read brings the item back only if memory can be had at once, and flash can take a
        // victim.
        Use::Read if tier(items).is_reread(span, window_bytes) && tier(items).admits(now) => {
            reclaimer.try_reclaim_for(items, &need, stub)
        }
        Use::Read | Use::Peek => (stub, false),
    };
    tier(items).release(span);
    if !comes_back {
        return Ok(Some(stub));
    }
    tier(items).counters().count(Counter::Recached);
    Ok(Some(items.move_to_memory(stub, request.hash, span)))
}
