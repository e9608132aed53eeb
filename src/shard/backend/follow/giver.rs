//! The other end of following, in a server that hands its items to a successor.
//!
//! Items leave the store in *parcels*, hottest first. A parcel is kept until its connection comes
//! for the next, which it does only once this one has arrived. So a fetch never misses an item
//! that is on its way.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use foldhash::fast::FixedState;

use super::saved;
use crate::op::{Clock, KeyHash, ShardId};
use crate::protocol::follow::Record;
use crate::shard::ids::ConnId;
use crate::store::Store;

/// A parcel ends with the item that reaches either of these.
const PARCEL_BYTES: usize = 128 << 10;
const PARCEL_ITEMS: usize = 1024;
const MOST_PARCELS: usize = 8;

#[derive(Default)]
struct Parcel {
    taker: (ShardId, ConnId),
    records: Vec<u8>,
    places: HashMap<KeyHash, Range<usize>, FixedState>,
}

#[derive(Default)]
pub struct Giver {
    /// Oldest first.
    parcels: VecDeque<Parcel>,
}

impl Giver {
    /// Carries out one of the follower's orders. A fetch leaves no trace on the item.
    pub fn serve(
        &mut self,
        store: &mut Store,
        (order, hash): (&Record, KeyHash),
        clock: Clock,
        out: &mut Vec<u8>,
    ) {
        match *order {
            Record::Fetch(key) => match (store.peek(key, hash, clock.now), self.on_its_way(hash)) {
                (Some(item), _) => saved::to_wire(item, clock).write(out),
                (None, Some(record)) => out.extend_from_slice(record),
                (None, None) => Record::Missing(key).write(out),
            },
            Record::Delete(key) => {
                store.discard(key, hash, clock.now);
                self.parcels.iter_mut().for_each(|parcel| _ = parcel.places.remove(&hash));
            }
            Record::Missing(_) | Record::Item(_) => {}
        }
    }

    /// Appends the taker's next parcel, which may be empty. Returns whether any items are left.
    pub fn give(
        &mut self,
        store: &mut Store,
        taker: (ShardId, ConnId),
        clock: Clock,
        out: &mut Vec<u8>,
    ) -> bool {
        let own = self.parcels.iter().position(|parcel| parcel.taker == taker);
        let spare = own.or((self.parcels.len() == MOST_PARCELS).then_some(0));
        let mut parcel = spare.and_then(|index| self.parcels.remove(index)).unwrap_or_default();
        let Parcel { records, places, .. } = &mut parcel;
        records.clear();
        places.clear();
        let has_more = store.take_hottest(PARCEL_ITEMS, clock.now, |item, hash| {
            let start = records.len();
            saved::to_wire(item, clock).write(records);
            places.insert(hash, start..records.len());
            records.len() < PARCEL_BYTES
        });
        out.extend_from_slice(records);
        if !records.is_empty() {
            self.parcels.push_back(Parcel { taker, ..parcel });
        }
        has_more
    }

    fn on_its_way(&self, hash: KeyHash) -> Option<&[u8]> {
        let mut parcels = self.parcels.iter();
        parcels.find_map(|parcel| Some(&parcel.records[parcel.places.get(&hash)?.clone()]))
    }
}
