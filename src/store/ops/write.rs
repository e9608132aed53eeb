//! A write reclaims its memory first and cannot fail after that, so it happens whole or not at all.

use crate::op::{End, Request};
use crate::store::arena::item::Shape;
use crate::store::arena::slab::Chunk;
use crate::store::items::stats::Stat;
use crate::store::items::{Content, Draft, Items};
use crate::store::reclaim::{Need, Reclaimer, Shortage};

/// Stores an item under the request's key, in place of `old`.
#[inline(always)]
pub fn write(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    draft: &Draft,
    content: Content<'_>,
) -> Result<Chunk, Shortage> {
    let chunk = match (old, content) {
        (None, Content::Whole(value)) => create(items, reclaimer, request, draft, value)?,
        (Some(old), Content::Whole(value) | Content::Number(value))
            if items.overwrite(old, draft, value) =>
        {
            old
        }
        _ => rebuild(items, reclaimer, request, old, draft, content)?,
    };
    if !matches!(content, Content::Number(_)) {
        items.count(Stat::Stored);
    }
    Ok(chunk)
}

/// [`build`], compiled by itself for a new key.
#[inline(never)]
fn create(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    draft: &Draft,
    value: &[u8],
) -> Result<Chunk, Shortage> {
    build(items, reclaimer, request, None, draft, Content::Whole(value))
}

#[inline(never)]
fn rebuild(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    draft: &Draft,
    content: Content<'_>,
) -> Result<Chunk, Shortage> {
    build(items, reclaimer, request, old, draft, content)
}

#[inline(always)]
fn build(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    draft: &Draft,
    content: Content<'_>,
) -> Result<Chunk, Shortage> {
    let slab = items.slab();
    let old_shape = old.map(|old| Shape { head: slab.class_of(old), ..items.item(old).shape() });
    let len = match content {
        Content::Whole(value) | Content::Number(value) => value.len(),
        Content::Joined(_, more) => more.len() + old_shape.map_or(0, |old| old.len),
    };
    let mut shape = Shape::new(request.key.len(), draft.flags, len);
    let old_head = old_shape.map(|old| old.head).filter(|&old| shape.head.can_take(old));
    shape.head = old_head.unwrap_or_else(|| slab.class_for(shape.head));
    let need = match old {
        Some(old) if items.is_pinned(old) => Need::beside_orphan(&shape, old_shape),
        _ => Need::new(&shape, old_shape, matches!(content, Content::Joined(End::Front, _))),
    };
    let old = reclaimer.reclaim_for(items, &need, request.hash, old)?;
    Ok(items.insert((request.key, request.hash), old, &shape, draft, content))
}
