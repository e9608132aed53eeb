//! Storing an item that comes from outside, whether from a file or from another server.
//!
//! The caller has it [`check`]ed, finds the memory for the shape that this returns, and then has it
//! [`place`]d.

use std::num::NonZeroU64;

use super::saved::{Queue, SavedItem};
use crate::op::{Deadline, KeyHash};
use crate::store::arena::item::Shape;
use crate::store::flash;
use crate::store::items::{Draft, Items};

/// Why a saved item stays out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotRestored {
    Expired,
    NoMemory,
    TooLarge,
    /// Its value is on a flash tier that the store lacks.
    NoFlash,
    Duplicate,
}

#[inline]
pub fn check(
    items: &mut Items,
    item: &SavedItem<'_, &[u8]>,
    hash: KeyHash,
) -> Result<Shape, NotRestored> {
    if items.epoch().has_passed(deadline(item)) {
        return Err(NotRestored::Expired);
    }
    let span = (item.queue == Queue::Flash)
        .then(|| flash::saved_span(items, item.key, item.value).ok_or(NotRestored::NoFlash))
        .transpose()?;
    let len = span.map_or(item.value.len(), |span| span.value_len(item.key.len()));
    if len > items.settings().max_value_bytes {
        return Err(NotRestored::TooLarge);
    }
    if items.index().find(items.slab(), hash, item.key).is_some() {
        return Err(NotRestored::Duplicate);
    }
    Ok(Shape::new(item.key.len(), item.flags, item.value.len()))
}

/// Stores the item at the old end of its queue, with its CAS and its marks.
#[inline]
pub fn place(items: &mut Items, item: &SavedItem<'_, &[u8]>, hash: KeyHash, shape: &Shape) {
    let cas = items.choose_cas(NonZeroU64::new(item.cas));
    items.insert_oldest(
        (item.key, hash),
        (shape, item.value),
        &Draft::new(item.flags, deadline(item), cas),
        (item.queue.segment(), item.idle_secs),
        |header| item.marks.set_in(header),
    );
}

fn deadline<V>(item: &SavedItem<'_, V>) -> Deadline {
    item.expiry.map_or(Deadline::NEVER, Deadline::at)
}
