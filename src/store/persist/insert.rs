//! Storing an item that comes from outside, whether from a file or from another server.
//!
//! The caller has it [`check`]ed, finds the memory for the shape that this returns, and then has it
//! [`place`]d.

use std::mem;
use std::num::NonZeroU64;

use super::saved::{SavedItem, SavedQueue};
use crate::op::{Deadline, KeyHash};
use crate::store::arena::item::{Shape, Trailer};
use crate::store::compression::SavedDictionaries;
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
    /// Its key has an item already, or its dictionary is damaged.
    Lost,
}

/// An item that can be stored. It must be [`place`]d or [`abandon`]ed.
pub struct CheckedItem {
    pub shape: Shape,
    /// What to store, if that is not the value as it came.
    bytes: Option<Vec<u8>>,
    /// The slot that was acquired for it, if what is stored is packed.
    slot: Option<u8>,
}

/// `dictionaries` are those of the store that saved the item. With `may_pack`, a value that came
/// unpacked is treated like a client's.
#[inline]
pub fn check(
    items: &mut Items,
    item: &SavedItem<'_, &[u8]>,
    hash: KeyHash,
    (dictionaries, may_pack): (&SavedDictionaries, bool),
) -> Result<CheckedItem, NotRestored> {
    if items.epoch().has_passed(deadline(item)) {
        return Err(NotRestored::Expired);
    }
    let trailer = item.marks.packed.then(|| Trailer::decode(item.value).ok_or(NotRestored::Lost));
    let trailer = trailer.transpose()?;
    let body = &item.value[..item.value.len() - trailer.map_or(0, |_| Trailer::BYTES)];
    let span = (item.queue == SavedQueue::Flash)
        .then(|| flash::saved_span(items, item.key, body).ok_or(NotRestored::NoFlash))
        .transpose()?;
    let stored_len = span.map_or(item.value.len(), |span| span.value_len(item.key.len()));
    if trailer.map_or(stored_len, |trailer| trailer.len.into()) > items.settings().max_value_bytes {
        return Err(NotRestored::TooLarge);
    }
    if trailer.is_some_and(|trailer| !dictionaries.can_unpack(stored_len, trailer))
        || items.index().find(items.slab(), hash, item.key).is_some()
    {
        return Err(NotRestored::Lost);
    }

    let (mut bytes, mut slot, now) = (None, None, items.now());
    if let Some(trailer) = trailer {
        slot = items.enable_compression().acquire_saved(dictionaries, trailer.slot);
        // Several shards that are merged into one may have more dictionaries than it has slots.
        if slot.is_none() {
            let real = span.is_none().then(|| dictionaries.unpack(item.value, trailer)).flatten();
            bytes = Some(real.ok_or(NotRestored::NoFlash)?);
        }
    }
    let is_plain = slot.is_none() && span.is_none();
    if let Some(compression) = items.compression_mut().filter(|_| is_plain && may_pack) {
        slot = compression.pack_imported(hash, bytes.as_deref().unwrap_or(item.value), now);
        bytes = slot.map(|_| mem::take(compression.buffer())).or(bytes);
    }
    let len = bytes.as_deref().unwrap_or(item.value).len();
    Ok(CheckedItem { shape: Shape::new(item.key.len(), item.flags, len), bytes, slot })
}

/// Stores the item at the old end of its queue, with its CAS and its marks.
#[inline]
pub fn place(items: &mut Items, item: &SavedItem<'_, &[u8]>, hash: KeyHash, checked: CheckedItem) {
    let CheckedItem { shape, bytes, slot } = checked;
    let cas = items.choose_cas(NonZeroU64::new(item.cas));
    let chunk = items.insert_oldest(
        (item.key, hash),
        (&shape, bytes.as_deref().unwrap_or(item.value)),
        &Draft::new(item.flags, deadline(item), cas),
        (item.queue.segment(), item.idle_secs),
        |header| item.marks.set_in(header),
    );
    if let Some(slot) = slot {
        items.finish_packing(Some(chunk), slot, bytes.unwrap_or_default());
    }
}

/// For an item that has found no memory.
pub fn abandon(items: &mut Items, CheckedItem { bytes, slot, .. }: CheckedItem) {
    if let Some(slot) = slot {
        items.finish_packing(None, slot, bytes.unwrap_or_default());
    }
}

fn deadline<V>(item: &SavedItem<'_, V>) -> Deadline {
    item.expiry.map_or(Deadline::NEVER, Deadline::at)
}
