//! Listing every item, a slice at a time, while the store goes on changing.
//!
//! A dump walks the hashes in order of their reversed bits. In that order every bucket is one
//! unbroken range at any size of the index, so no split, merge or move hides or repeats an item.

use crate::op::{ItemInfo, Time};
use crate::store::items::{Items, describe_unpacked};

/// A slice ends with the bucket in which it reaches either of these.
const SLICE_ITEMS: usize = 16;
const SLICE_BUCKETS: usize = 64;

/// The first reversed hash that a dump has yet to list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DumpCursor(u32);

pub fn dump(
    items: &Items,
    from: DumpCursor,
    now: Time,
    mut visit: impl FnMut(&[u8], ItemInfo),
) -> Option<DumpCursor> {
    let epoch = items.epoch().at(now);
    let (mut cursor, mut seen) = (from.0, 0);
    for _ in 0..SLICE_BUCKETS {
        let (chunks, depth) = items.index().neighbours(items.slab(), cursor.reverse_bits().into());
        for item in chunks.map(|chunk| items.item(chunk)) {
            let place = (items.hash(item.key()).store_bits() as u32).reverse_bits();
            if place >= cursor && epoch.death(item.header).is_none() {
                visit(item.key(), describe_unpacked(item, &epoch));
            }
            seen += 1;
        }
        cursor = (cursor | u32::MAX >> depth).checked_add(1)?;
        if seen >= SLICE_ITEMS {
            break;
        }
    }
    Some(DumpCursor(cursor))
}
