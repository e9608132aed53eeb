//! The one encoding of an item that leaves a process: in a block of a file, or on a link.
//!
//! ```text
//! 0         1       2       4           8       12     16    24    32
//! | key len | queue | marks | value len | flags | idle | CAS | TTL | key | value |
//! ```

use std::time::Duration;

use bytes::{Buf, BufMut};

use super::gap::Gap;
use crate::op::{MAX_KEY_BYTES, Time, Value};
use crate::store::{Marks, SavedItem, SavedQueue};

pub const FIXED_BYTES: usize = 32;

/// Stands for the TTL of an item that never expires.
const FOREVER: u64 = u64::MAX;

/// The queues by their numbers in the file. LOCK is TEMP with a mark, which earlier releases ignore.
const QUEUES: [SavedQueue; 5] =
    [SavedQueue::Hot, SavedQueue::Warm, SavedQueue::Cold, SavedQueue::Temp, SavedQueue::Flash];

/// The marks take a bit each from 0 up. The hits are in the byte above them.
const HITS_SHIFT: u32 = 8;

pub fn len<V>(item: &SavedItem<'_, V>) -> usize {
    FIXED_BYTES + item.key.len() + item.value_bytes
}

/// Appends the record of an item that is alive at `now`.
pub fn encode(item: &SavedItem<'_, impl Value>, now: Time, out: &mut Vec<u8>) {
    out.extend_from_slice(&head(item, now));
    out.extend_from_slice(item.key);
    item.value.pieces(|piece| out.extend_from_slice(piece));
}

/// The part of that record before the key.
#[inline]
pub fn head<V>(item: &SavedItem<'_, V>, now: Time) -> [u8; FIXED_BYTES] {
    let Marks { fetched, stale, leased, binary_key, was_warm, packed, hits } = item.marks;
    let is_lock = item.queue == SavedQueue::Lock;
    let bits = (0..).zip([fetched, stale, leased, binary_key, was_warm, is_lock, packed]);
    let marks = bits.fold(u16::from(hits) << HITS_SHIFT, |all, (at, on)| all | u16::from(on) << at);
    let numbered = if is_lock { SavedQueue::Temp } else { item.queue };
    let queue = QUEUES.iter().take_while(|&&queue| queue != numbered).count();

    let mut fixed = [0; FIXED_BYTES];
    let mut fields = &mut fixed[..];
    fields.put_u8(item.key.len() as u8);
    fields.put_u8(queue as u8);
    fields.put_u16_le(marks);
    fields.put_u32_le(item.value_bytes as u32);
    fields.put_u32_le(item.flags);
    fields.put_u32_le(item.idle_secs);
    fields.put_u64_le(item.cas);
    fields.put_u64_le(item.expiry.map_or(FOREVER, |at| at.micros().saturating_sub(now.micros())));
    fixed
}

/// Takes the next record off `payload`, and ages its item by `gap`.
pub fn decode<'a>(payload: &mut &'a [u8], gap: Gap) -> Option<SavedItem<'a, &'a [u8]>> {
    let mut fields = payload.split_off(..FIXED_BYTES)?;
    let key_bytes = usize::from(fields.get_u8());
    let queue = *QUEUES.get(usize::from(fields.get_u8()))?;
    let marks = fields.get_u16_le();
    let [fetched, stale, leased, binary_key, was_warm, is_lock, packed] =
        std::array::from_fn(|at| marks >> at & 1 == 1);
    let queue = if is_lock && queue == SavedQueue::Temp { SavedQueue::Lock } else { queue };
    let value_bytes = fields.get_u32_le() as usize;
    let down_secs = gap.down.as_secs().try_into().unwrap_or(u32::MAX);
    Some(SavedItem {
        key: payload
            .split_off(..key_bytes)
            .filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()))?,
        value: payload.split_off(..value_bytes)?,
        value_bytes,
        queue,
        marks: Marks {
            fetched,
            stale,
            leased,
            binary_key,
            was_warm,
            packed,
            hits: (marks >> HITS_SHIFT) as u8,
        },
        flags: fields.get_u32_le(),
        idle_secs: fields.get_u32_le().saturating_add(down_secs),
        cas: fields.get_u64_le(),
        expiry: match fields.get_u64_le() {
            FOREVER => None,
            micros => Some(gap.end_of(Duration::from_micros(micros))),
        },
    })
}
