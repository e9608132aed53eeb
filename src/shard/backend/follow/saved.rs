//! Between an item as the store gives and takes it, and as it travels.

use crate::op::Clock;
use crate::protocol::follow::{Expiry, Item, mark};
use crate::store::{Marks, Queue, SavedItem};

pub fn to_wire<'a, V>(item: SavedItem<'a, V>, clock: Clock) -> Item<'a, V> {
    let Marks { fetched, stale, leased, binary_key, was_warm, hits } = item.marks;
    let marks = [
        (fetched, mark::FETCHED),
        (stale, mark::STALE),
        (leased, mark::LEASED),
        (binary_key, mark::BINARY_KEY),
        (was_warm, mark::WAS_WARM),
    ];
    Item {
        key: item.key,
        value: item.value,
        value_bytes: item.value_bytes as u32,
        flags: item.flags,
        cas: item.cas,
        expiry: Expiry::of(item.expiry, clock),
        marks: marks.into_iter().map(|(is_set, bit)| u8::from(is_set) * bit).sum(),
        queue: match item.queue {
            Queue::Cold | Queue::Flash => 0,
            Queue::Hot => 1,
            Queue::Warm => 2,
            Queue::Temp => 3,
        },
        hits,
    }
}

pub fn from_wire<'a>(item: &Item<'a, &'a [u8]>, clock: Clock) -> SavedItem<'a, &'a [u8]> {
    let has = |bit| item.marks & bit != 0;
    SavedItem {
        key: item.key,
        value: item.value,
        value_bytes: item.value.len(),
        flags: item.flags,
        cas: item.cas,
        expiry: item.expiry.time(clock),
        idle_secs: 0,
        queue: match item.queue {
            1 => Queue::Hot,
            2 => Queue::Warm,
            3 => Queue::Temp,
            _ => Queue::Cold,
        },
        marks: Marks {
            fetched: has(mark::FETCHED),
            stale: has(mark::STALE),
            leased: has(mark::LEASED),
            binary_key: has(mark::BINARY_KEY),
            was_warm: has(mark::WAS_WARM),
            hits: item.hits,
        },
    }
}
