//! Keeping the index and the ghost list at the sizes that they want, a bucket at a time.

use crate::store::arena::class::SizeClass;
use crate::store::items::Items;
use crate::store::work::Work;

/// A split reads the key of every item in its bucket.
const SPLIT_WORK: usize = 4 * Work::HOP;

/// The pages that the tables' next step of growth takes.
#[inline(always)]
pub fn pages_to_grow(items: &Items) -> usize {
    let index = items.index.pages_to_split() > 0 && items.index.is_too_small();
    let ghosts = items.ghosts.is_too_small() && items.ghosts.pages_to_grow() > 0;
    usize::from(index) + usize::from(ghosts)
}

/// Adds a bucket to each table that wants one. A bucket for every write is several times what
/// either needs to keep up.
#[inline(always)]
pub fn grow(items: &mut Items) {
    if index_can_grow(items) {
        grow_index(items);
    }
    if items.ghosts.is_too_small() && items.slab.pages().available() >= items.ghosts.pages_to_grow()
    {
        items.ghosts.grow(&mut items.slab);
    }
}

/// Adds a bucket to the index. A page must be free if that takes one.
pub fn grow_index(items: &mut Items) {
    items.index.split(&mut items.slab, &items.hasher);
}

#[inline(always)]
pub fn index_can_grow(items: &Items) -> bool {
    items.index.is_too_small() && items.slab.pages().available() >= items.index.pages_to_split()
}

#[inline(always)]
fn index_can_shrink(items: &Items) -> bool {
    items.index.is_too_large()
        && items.slab.free_chunks(SizeClass::OVERFLOW) + items.slab.pages().available() > 0
}

#[inline(always)]
pub fn shrink(items: &mut Items, work: &mut Work) -> bool {
    if items.ghosts.is_too_large() {
        items.ghosts.shrink(&mut items.slab);
    } else if index_can_shrink(items) {
        items.index.merge(&mut items.slab);
    } else {
        return false;
    }
    work.spend(Work::HOP);
    true
}

pub fn resize(items: &mut Items, work: &mut Work) -> bool {
    if index_can_grow(items) {
        grow_index(items);
        work.spend(SPLIT_WORK);
        return true;
    }
    shrink(items, work)
}

/// Whether [`resize`] has work.
#[inline]
pub fn can_resize(items: &Items) -> bool {
    items.ghosts.is_too_large() || index_can_shrink(items) || index_can_grow(items)
}
