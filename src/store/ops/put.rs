//! The rules for storing and deleting: which request may change which item, and into what.

use super::write::write;
use crate::op::{Delete, Outcome, Put, PutMode, Request, Ttl};
use crate::store::arena::class::ShownClass;
use crate::store::arena::item::{Field, Shape};
use crate::store::arena::slab::Chunk;
use crate::store::items::stats::{ClassStat, Stat};
use crate::store::items::{ChunkOutcome, Content, Draft, Items};
use crate::store::reclaim::Reclaimer;

#[inline(always)]
pub fn put(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    put: &Put,
) -> ChunkOutcome {
    if request.value.len() > items.settings().max_value_bytes {
        return refuse_oversize(items, request, old, put.mode == PutMode::Set);
    }
    let draft = draft(items, put);
    if put.mode != PutMode::Set {
        return put_if(items, reclaimer, request, old, put, draft);
    }
    let outcome = carry_out(items, reclaimer, request, old, &draft, Content::Whole(request.value));
    match outcome {
        Outcome::OutOfMemory => remove_key(items, request),
        Outcome::Postponed(_) => {}
        _ => items.count_in(class_of(request, put), ClassStat::Put),
    }
    outcome
}

#[inline(always)]
pub fn draft(items: &mut Items, put: &Put) -> Draft {
    let draft = Draft::new(put.flags, items.deadline(put.ttl), items.choose_cas(put.new_cas));
    Draft { binary_key: put.binary_key, ..draft }
}

/// Counts a set that was stored without [`put`].
pub fn count_direct_set(items: &mut Items, request: &Request<'_>, put: &Put) {
    items.count(Stat::Stored);
    items.count(Stat::DirectSet);
    items.count_in(class_of(request, put), ClassStat::Put);
}

/// A put that depends on the old item.
fn put_if(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    put: &Put,
    mut draft: Draft,
) -> ChunkOutcome {
    let old_class = old.map(|old| items.item(old).shown_class());
    let outcome = match judge(items, request, put.mode, old, &mut draft) {
        Ok(content) => carry_out(items, reclaimer, request, old, &draft, content),
        Err(refusal) => refusal,
    };
    let is_swap = matches!(put.mode, PutMode::Swap { .. });
    match (outcome, old_class) {
        (Outcome::OutOfMemory | Outcome::Postponed(_), _) => return outcome,
        _ if !is_swap => {}
        (_, None) => items.count(Stat::CasMiss),
        (Outcome::Exists, Some(class)) => items.count_in(class, ClassStat::CasMismatch),
        (_, Some(class)) => items.count_in(class, ClassStat::CasHit),
    }
    // Exporters subtract a class's swaps from its puts, so both go under the same class.
    let class = old_class.filter(|_| is_swap).unwrap_or_else(|| class_of(request, put));
    items.count_in(class, ClassStat::Put);
    outcome
}

#[inline(always)]
fn class_of(request: &Request<'_>, put: &Put) -> ShownClass {
    ShownClass::of_item(Shape::footprint(request.key.len(), put.flags, request.value.len()))
}

/// Decides whether a put goes ahead, and copies to `draft` what it inherits.
#[inline(always)]
fn judge<'a>(
    items: &mut Items,
    request: &Request<'a>,
    mode: PutMode,
    old: Option<Chunk>,
    draft: &mut Draft,
) -> Result<Content<'a>, ChunkOutcome> {
    let whole = Ok(Content::Whole(request.value));
    let Some(chunk) = old else {
        draft.is_lock = mode == PutMode::Add;
        return match mode {
            PutMode::Set | PutMode::Add | PutMode::Concat { vivify: true, .. } => whole,
            PutMode::Replace | PutMode::Concat { .. } => Err(Outcome::NotStored),
            PutMode::Swap { .. } => Err(Outcome::Miss),
        };
    };
    let old = items.item(chunk);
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
            draft.deadline = items.epoch().deadline(old.header);
            (draft.stale, draft.leased) = (true, old.header.is(Field::LEASED));
            whole
        }
        PutMode::Swap { .. } => Err(Outcome::Exists),
        PutMode::Concat { if_cas: Some(cas), .. } if cas.get() != old_cas => Err(Outcome::Exists),
        PutMode::Concat { .. }
            if old.value_len() + request.value.len() > items.settings().max_value_bytes =>
        {
            Err(Outcome::NotStored)
        }
        PutMode::Concat { end, .. } => {
            *draft = Draft::new(old.flags(), items.epoch().deadline(old.header), draft.cas);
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
) -> ChunkOutcome {
    if items.epoch().has_passed(draft.deadline) {
        // Nobody could ever read it, so nothing is evicted for it.
        old.inspect(|&old| items.delete(old, request.hash));
        items.note_expired(request.hash);
        items.count(Stat::Stored);
        return Outcome::Stored { cas: draft.cas, len: request.value.len() as u32 };
    }
    let chunk = match write(items, reclaimer, request, old, draft, content) {
        Ok(chunk) => chunk,
        Err(shortage) => return shortage.into(),
    };
    let len = match content {
        Content::Joined(..) => items.item(chunk).len(),
        _ => request.value.len(),
    };
    Outcome::Stored { cas: draft.cas, len: len as u32 }
}

pub fn refuse_oversize(
    items: &mut Items,
    request: &Request<'_>,
    old: Option<Chunk>,
    evict: bool,
) -> ChunkOutcome {
    old.filter(|_| evict).inspect(|&old| items.delete(old, request.hash));
    items.count(Stat::TooLarge);
    Outcome::TooLarge
}

/// Looks the key up again, since reclaiming may have moved its item.
#[cold]
fn remove_key(items: &mut Items, request: &Request<'_>) {
    if let Some(chunk) = items.find(request.key, request.hash) {
        items.delete(chunk, request.hash);
    }
}

pub fn delete(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    found: Option<Chunk>,
    delete: &Delete,
) -> ChunkOutcome {
    let Some(mut chunk) = found else {
        items.count(Stat::DeleteMiss);
        return Outcome::Miss;
    };
    let old = items.item(chunk);
    let (old_cas, class) = (old.header.cas, old.shown_class());
    if delete.if_cas.is_some_and(|cas| cas != old_cas) {
        items.count(Stat::DeleteMiss);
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
        items.set_cas(chunk, cas);
        items.mark(chunk, Field::STALE, true);
        items.mark(chunk, Field::LEASED, false);
        if let Some(ttl) = delete.ttl {
            items.set_deadline(chunk, items.deadline(ttl));
        }
        return Outcome::Deleted;
    }
    if delete.empty.is_none() {
        items.delete(chunk, request.hash);
    }
    items.count_in(class, ClassStat::DeleteHit);
    Outcome::Deleted
}
