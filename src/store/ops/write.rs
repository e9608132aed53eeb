//! A write reclaims its memory first and cannot fail after that, so it happens whole or not at all.

use std::mem;

use crate::op::{End, Request};
use crate::store::arena::item::Shape;
use crate::store::arena::slab::Chunk;
use crate::store::compression::PACKING_WORK;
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
    match items.compression() {
        None => write_as_given(items, reclaimer, request, old, draft, content),
        Some(_) => write_packed(items, reclaimer, request, old, draft, content),
    }
}

/// Packs a whole value if that pays. The result of an append is not packed, since each further
/// append would have to pack it all again.
#[inline(never)]
fn write_packed(
    items: &mut Items,
    reclaimer: &mut Reclaimer,
    request: &Request<'_>,
    old: Option<Chunk>,
    draft: &Draft,
    content: Content<'_>,
) -> Result<Chunk, Shortage> {
    let (now, mut slot, mut bytes) = (items.now(), None, Vec::new());
    let mut content = content;
    match content {
        Content::Whole(value) => {
            let compression = items.enable_compression();
            slot = compression.pack(request.hash, value, now);
            if slot.is_some() {
                bytes = mem::take(compression.buffer());
                items.meter().add_work(value.len() * PACKING_WORK);
                content = Content::Whole(&bytes);
            }
        }
        Content::Joined(end, more) => {
            if let Some((old, trailer)) =
                old.and_then(|old| Some((old, items.item(old).trailer()?)))
            {
                let old = items.unpack(old, trailer).1;
                bytes = if end == End::Front { [more, old] } else { [old, more] }.concat();
                content = Content::Whole(&bytes);
            }
        }
        Content::Number(_) => {}
    }
    let written = write_as_given(items, reclaimer, request, old, draft, content);
    if let Some(slot) = slot {
        items.finish_packing(written.ok(), slot, bytes);
    }
    written
}

#[inline(always)]
fn write_as_given(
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

/// [`build`], compiled separately for a new key, so that the code for an old item drops out.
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
    let len = |old_len| match content {
        Content::Whole(value) | Content::Number(value) => value.len(),
        Content::Joined(_, more) => more.len() + old_len,
    };
    let (shape, old_shape) = shapes(items, (request.key, draft.flags), old, len);
    let need = match old {
        Some(old) if items.is_pinned(old) => Need::beside_orphan(&shape, old_shape),
        _ => Need::new(&shape, old_shape, matches!(content, Content::Joined(End::Front, _))),
    };
    let old = reclaimer.reclaim_for(items, &need, request.hash, old)?;
    Ok(items.insert((request.key, request.hash), old, &shape, draft, content))
}

/// The shapes of a new item and of the `old` one. `len` gives the new value's length from the old's.
#[inline(always)]
pub fn shapes(
    items: &Items,
    (key, flags): (&[u8], u32),
    old: Option<Chunk>,
    len: impl FnOnce(usize) -> usize,
) -> (Shape, Option<Shape>) {
    let slab = items.slab();
    let old_shape = old.map(|old| Shape { head: slab.class_of(old), ..items.item(old).shape() });
    let mut shape = Shape::new(key.len(), flags, len(old_shape.map_or(0, |old| old.len)));
    let old_head = old_shape.map(|old| old.head).filter(|&old| shape.head.can_take(old));
    shape.head = old_head.unwrap_or_else(|| slab.class_for(shape.head));
    (shape, old_shape)
}
