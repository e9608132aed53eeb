//! The rules for storing and deleting: which request may change which item, and into what.

use super::write::{Draft, write};
use crate::op::{Delete, Outcome, Put, PutMode, Request, Ttl};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Header, Item, Shape};
use crate::store::arena::slab::Chunk;
use crate::store::expiry::epoch::Death;
use crate::store::items::counters::{ClassEvent, Event};
use crate::store::items::{Content, Items, Reply};
use crate::store::reclaim::{Reclaimer, Shortage};

#[inline]
pub fn put(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    put: &Put,
) -> Reply {
    if request.value.len() > items.settings.max_value_bytes {
        return refuse_oversize(items, request, put.mode == PutMode::Set);
    }
    let old = items.find(request);
    let old_class = old.map(|old| Item::at(&items.slab, old).shown_class());
    let mut draft = Draft::new(put.flags, items.deadline(put.ttl), items.choose_cas(put.new_cas));
    draft.binary_key = put.binary_key;
    let outcome = match judge(items, request, put.mode, old, &mut draft) {
        Ok(content) => carry_out(items, reclaimer, request, old, &draft, content),
        Err(refusal) => refusal,
    };
    match (outcome, put.mode, old_class) {
        (Outcome::OutOfMemory, PutMode::Set, _) => {
            remove_key(items, request);
            return outcome;
        }
        (Outcome::OutOfMemory | Outcome::Postponed(_), ..) => return outcome,
        (_, PutMode::Swap { .. }, None) => items.tally.count(Event::CasMiss),
        (Outcome::Exists, PutMode::Swap { .. }, Some(class)) => {
            items.tally.count_in(class, ClassEvent::CasMismatch);
        }
        (_, PutMode::Swap { .. }, Some(class)) => items.tally.count_in(class, ClassEvent::CasHit),
        _ => {}
    }
    // Exporters subtract a class's swaps from its puts, so both go under the same class.
    let class =
        old_class.filter(|_| matches!(put.mode, PutMode::Swap { .. })).unwrap_or_else(|| {
            let shape = Shape::new(request.key.len(), put.flags, request.value.len());
            ShownClass::of_item(shape.footprint_bytes)
        });
    items.tally.count_in(class, ClassEvent::Put);
    outcome
}

/// Decides whether a put goes ahead, and copies to `draft` what it inherits.
#[inline(always)]
fn judge<'a>(
    items: &mut Items,
    request: &Request<'a>,
    mode: PutMode,
    old: Option<Chunk>,
    draft: &mut Draft,
) -> Result<Content<'a>, Reply> {
    let whole = Ok(Content::Whole(request.value));
    let Some(chunk) = old else {
        return match mode {
            PutMode::Set | PutMode::Add | PutMode::Concat { vivify: true, .. } => whole,
            PutMode::Replace | PutMode::Concat { .. } => Err(Outcome::NotStored),
            PutMode::Swap { .. } => Err(Outcome::Miss),
        };
    };
    let old = Item::at(&items.slab, chunk);
    let old_cas = old.header.cas;
    match mode {
        PutMode::Set | PutMode::Replace => whole,
        PutMode::Add => {
            items.note_use(chunk);
            Err(Outcome::NotStored)
        }
        PutMode::Swap { cas: 0, .. } => Err(Outcome::Exists),
        PutMode::Swap { cas, .. } if cas == old_cas => whole,
        PutMode::Swap { cas, allow_stale: true } if cas < old_cas => {
            draft.deadline = items.epoch.deadline(old.header);
            (draft.stale, draft.leased) = (true, old.header.is(Field::LEASED));
            whole
        }
        PutMode::Swap { .. } => Err(Outcome::Exists),
        PutMode::Concat { if_cas: Some(cas), .. } if cas.get() != old_cas => Err(Outcome::Exists),
        PutMode::Concat { .. }
            if old.value_len() + request.value.len() > items.settings.max_value_bytes =>
        {
            Err(Outcome::NotStored)
        }
        PutMode::Concat { end, .. } => {
            *draft = Draft::new(old.flags(), items.epoch.deadline(old.header), draft.cas);
            Ok(Content::Joined(end, request.value))
        }
    }
}

#[inline(always)]
fn carry_out(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    draft: &Draft,
    content: Content<'_>,
) -> Reply {
    if items.epoch.has_passed(draft.deadline) {
        // Nobody could ever read it, so nothing is evicted for it.
        remove_key(items, request);
        items.departed.remember(request.hash, Death::Expired);
        items.tally.count(Event::Stored);
        return Outcome::Stored { cas: draft.cas, len: request.value.len() as u32 };
    }
    write(items, reclaimer, request, old, draft, content).map_or_else(Shortage::into, |chunk| {
        Outcome::Stored { cas: draft.cas, len: Item::at(&items.slab, chunk).len() as u32 }
    })
}

pub fn refuse_oversize(items: &mut Items, request: &Request<'_>, evict: bool) -> Reply {
    if evict {
        remove_key(items, request);
    }
    items.tally.count(Event::TooLarge);
    Outcome::TooLarge
}

fn remove_key(items: &mut Items, request: &Request<'_>) {
    if let Some(chunk) = items.find(request) {
        items.delete(chunk, request.hash);
    }
}

pub fn delete(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    delete: &Delete,
) -> Reply {
    let Some(mut chunk) = items.find(request) else {
        items.tally.count(Event::DeleteMiss);
        return Outcome::Miss;
    };
    let old = Item::at(&items.slab, chunk);
    let (old_cas, class) = (old.header.cas, old.shown_class());
    if delete.if_cas.is_some_and(|cas| cas != old_cas) {
        items.tally.count(Event::DeleteMiss);
        return Outcome::Exists;
    }
    if let Some(flags) = delete.empty {
        let cas = delete.new_cas.map_or(old_cas, |cas| items.choose_cas(Some(cas)));
        let draft = Draft::new(flags, items.deadline(delete.ttl.unwrap_or(Ttl::FOREVER)), cas);
        match write(items, reclaimer, request, Some(chunk), &draft, Content::Whole(&[])) {
            Ok(empty) => chunk = empty,
            Err(shortage) => return shortage.into(),
        }
    }
    if delete.invalidate {
        let cas = items.choose_cas(delete.new_cas);
        let header: &mut Header = items.slab.get_mut(chunk);
        header.cas = cas;
        header.set(Field::STALE, true);
        header.set(Field::LEASED, false);
        if let Some(ttl) = delete.ttl {
            items.set_deadline(chunk, items.deadline(ttl));
        }
        return Outcome::Deleted;
    }
    if delete.empty.is_none() {
        items.delete(chunk, request.hash);
    }
    items.tally.count_in(class, ClassEvent::DeleteHit);
    Outcome::Deleted
}
