//! `--compress`: values are packed with dictionaries that the server learns from its own data.
//!
//! `docs/compression-internals.md` has the design. The store meets this folder at these points:
//!
//! | Where | What |
//! |---|---|
//! | `ops/write.rs`, `persist/` | Pack a new value, and unpack the old one for an append |
//! | `items/packed.rs` | Unpacks a value for a read, and counts the users of each dictionary |
//! | `reclaim/retire.rs` | Packs the items of an old dictionary anew, to free its slot |
//! | `Reclaimer::begin_flush`, `Store::maintain` | Forget all that was learned; send the samples |

mod dictionary;
mod forecast;
mod packing;
mod sampler;
mod samples;
mod slots;
mod trainer;
mod training;

use std::sync::{Arc, Weak};
use std::time::Duration;
use std::{fmt, mem};

pub use self::dictionary::LONGEST_VALUE_BYTES;
pub use self::forecast::{Forecast, TrainingSet};
pub use self::samples::TrainerLink;
pub use self::slots::SavedDictionaries;
pub use self::trainer::Trainer;

use self::dictionary::{Dictionary, Unpacked};
use self::sampler::ValueSampler;
use self::slots::{DictionarySlots, SLOTS};
use crate::op::{KeyHash, ShardId, Time, Value};
use crate::store::arena::item::{Item, Trailer};

/// About the [`Work`](super::work::Work) of packing one byte.
pub(super) const PACKING_WORK: usize = 1;

/// Writes look for the trainer's messages this often. Nothing else needs a new dictionary.
const POLL_INTERVAL: Duration = Duration::from_millis(1);

/// Another server's dictionaries are kept for this long after the last item that came from it.
const ADOPTION: Duration = Duration::from_secs(60);

/// What `stats` shows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Savings {
    items: u64,
    bytes: u64,
    dictionaries: u64,
}

impl Savings {
    /// Shards share their dictionaries, so those are not added up.
    pub fn merge(&mut self, other: &Self) {
        (self.items, self.bytes) = (self.items + other.items, self.bytes + other.bytes);
        self.dictionaries = self.dictionaries.max(other.dictionaries);
    }

    pub fn rows(&self) -> [(&'static str, u64); 3] {
        [
            ("compress_saved_bytes", self.bytes),
            ("compress_items", self.items),
            ("compress_dictionaries", self.dictionaries),
        ]
    }
}

pub struct Compression {
    slots: DictionarySlots,
    /// `None` in a store that packs nothing, and only reads the packed items that it has loaded.
    sampler: Option<ValueSampler>,
    next_poll: Time,
    /// The trainer's newest dictionary, while it waits for a free slot.
    waiting: Option<Arc<Dictionary>>,
    /// The dictionaries of the server whose items are moving in, and when to drop them.
    adopted: Option<(SavedDictionaries, Time)>,
    saved_bytes: u64,
    /// The stored form of the value that is being written.
    buffer: Vec<u8>,
    /// The joined pieces of a chained value, or a trial packing to compare with `buffer`.
    scratch: Vec<u8>,
    unpacked: Box<Unpacked>,
}

impl Default for Compression {
    fn default() -> Self {
        Self {
            slots: DictionarySlots::default(),
            sampler: None,
            next_poll: Time::START,
            waiting: None,
            adopted: None,
            saved_bytes: 0,
            buffer: Vec::new(),
            scratch: Vec::new(),
            unpacked: dictionary::zeroes(),
        }
    }
}

impl Compression {
    pub fn start_learning(&mut self, link: TrainerLink, shard: ShardId) {
        self.sampler = Some(ValueSampler::new(link, shard));
    }

    #[inline]
    pub fn slots(&self) -> &DictionarySlots {
        &self.slots
    }

    /// The packed value. The caller takes the buffer while it stores the item, and then puts it
    /// back.
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Samples a client's value, and packs it into [`Self::buffer`] if that pays. Its slot is then
    /// acquired.
    #[inline]
    pub fn pack(&mut self, hash: KeyHash, value: &[u8], now: Time) -> Option<u8> {
        self.sampler.as_mut().filter(|_| packing::is_packable(value))?.offer(hash, value, now);
        if now >= self.next_poll {
            self.poll(now);
        }
        let (slot, dictionary) = self.slots.current()?;
        packing::pack(dictionary, slot, value, &mut self.buffer)
            .then(|| self.slots.acquire(slot))?;
        Some(slot)
    }

    /// The same for a value from a file or another server, which any adopted dictionary may suit.
    pub fn pack_imported(&mut self, hash: KeyHash, value: &[u8], now: Time) -> Option<u8> {
        // No maintenance runs while a file is loaded.
        if self.sampler.as_ref()?.is_full() {
            self.send_samples(now);
        }
        let Some((_, until)) = &mut self.adopted else { return self.pack(hash, value, now) };
        *until = now + ADOPTION;
        self.pack_best(value, None)
    }

    /// Packs a value into [`Self::buffer`] with whichever dictionary does best, but for the one in
    /// slot `except`. Its slot is then acquired.
    pub fn pack_best(&mut self, value: &[u8], except: Option<u8>) -> Option<u8> {
        let Self { slots, adopted, buffer, scratch, .. } = self;
        let own = slots.iter().filter(|&(slot, _)| Some(slot) != except).map(|(_, own)| own);
        let is_new = |other: &&Arc<Dictionary>| slots.iter().all(|(_, own)| own != *other);
        let adopted = adopted.iter().flat_map(|(adopted, _)| adopted.iter().filter(is_new));
        let mut best = None;
        for dictionary in own.chain(adopted).filter(|_| packing::is_packable(value)) {
            let packs = packing::pack(dictionary, 0, value, scratch);
            if packs && (best.is_none() || scratch.len() < buffer.len()) {
                mem::swap(buffer, scratch);
                best = Some(dictionary);
            }
        }
        let best = best?.clone();
        let slot = self.slots.install(&best)?;
        Trailer::set_slot(&mut self.buffer, slot);
        self.slots.acquire(slot);
        Some(slot)
    }

    /// The real bytes of a live item.
    #[inline]
    pub fn unpack(&mut self, stored: &impl Value, stored_len: usize, trailer: Trailer) -> &[u8] {
        let mut whole = None;
        self.scratch.clear();
        stored.pieces(|piece| match piece.len() == stored_len {
            true => whole = Some(piece),
            false => self.scratch.extend_from_slice(piece),
        });
        let dictionary = self.slots.get(trailer.slot).expect("a live item has its dictionary");
        dictionary.unpack(whole.unwrap_or(&self.scratch), trailer.len.into(), &mut self.unpacked);
        &self.unpacked[..trailer.len.into()]
    }

    /// Acquires the slot here for the dictionary that had `slot` in a store that was saved.
    pub fn acquire_saved(&mut self, saved: &SavedDictionaries, slot: u8) -> Option<u8> {
        self.slots.install(saved.get(slot)?).inspect(|&slot| self.slots.acquire(slot))
    }

    pub fn acquire(&mut self, slot: u8) {
        self.slots.acquire(slot);
    }

    /// Gives back a slot that was acquired for an item which then was not stored.
    pub fn release(&mut self, slot: u8) {
        self.slots.release(slot);
    }

    /// Counts an item that holds an acquired slot.
    #[inline]
    pub fn add_item(&mut self, saved_bytes: usize) {
        self.saved_bytes += saved_bytes as u64;
    }

    #[inline]
    pub fn remove_item(&mut self, slot: u8, saved_bytes: usize) {
        self.saved_bytes -= saved_bytes as u64;
        self.slots.release(slot);
    }

    /// Goes on packing with the current dictionary of an earlier store, unless there is one here.
    pub fn inherit(&mut self, saved: &SavedDictionaries) {
        let lacks_one = self.sampler.is_some() && self.slots.current().is_none();
        if let Some(dictionary) = saved.iter().next().filter(|_| lacks_one) {
            self.slots.make_current(dictionary);
        }
    }

    /// Prepares for the items of a running server that has these dictionaries.
    pub fn adopt(&mut self, saved: SavedDictionaries, now: Time) {
        self.inherit(&saved);
        self.adopted = self.sampler.is_some().then(|| (saved, now + ADOPTION));
    }

    pub fn flush(&mut self, now: Time) {
        self.slots.flush();
        (self.waiting, self.adopted) = (None, None);
        self.sampler.iter_mut().for_each(|sampler| sampler.flush(now));
    }

    #[inline]
    pub fn maintenance_due(&self) -> Option<Time> {
        let adoption_end = self.adopted.as_ref().map(|&(_, until)| until);
        self.sampler.as_ref()?.due().into_iter().chain(adoption_end).min()
    }

    pub fn maintain(&mut self, now: Time) {
        self.adopted.take_if(|(_, until)| *until <= now);
        if self.sampler.as_ref().and_then(ValueSampler::due).is_some_and(|due| due <= now) {
            self.send_samples(now);
        }
    }

    /// Whether a dictionary must be retired before the store can take another.
    #[inline]
    pub fn needs_slot(&self) -> bool {
        self.sampler.is_some() && self.slots.are_full()
    }

    pub fn savings(&self) -> Savings {
        Savings {
            items: self.slots.users().iter().sum::<usize>() as u64,
            bytes: self.saved_bytes,
            dictionaries: self.slots.iter().count() as u64,
        }
    }

    /// Panics unless the counts are those of these items.
    pub fn check<'a>(&self, items: impl Iterator<Item = Item<'a>>) {
        let (mut users, mut saved_bytes) = ([0; SLOTS], 0);
        for (item, trailer) in items.filter_map(|item| Some((item, item.trailer()?))) {
            users[usize::from(trailer.slot)] += 1;
            saved_bytes += item.saved_bytes() as u64;
        }
        assert_eq!((&users, saved_bytes), (self.slots.users(), self.saved_bytes));
        let current = self.slots.current().map(|(slot, _)| slot);
        let is_needed = |slot| users[usize::from(slot)] > 0 || Some(slot) == current;
        assert!(
            self.slots.iter().all(|(slot, _)| is_needed(slot)),
            "a dictionary outlives its items"
        );
    }

    #[cold]
    fn poll(&mut self, now: Time) {
        self.next_poll = now + POLL_INTERVAL;
        let newest = self.sampler.as_mut().and_then(ValueSampler::receive);
        self.waiting = newest.or(self.waiting.take()).filter(|new| !self.slots.make_current(new));
    }

    fn send_samples(&mut self, now: Time) {
        self.poll(now);
        let current = self.slots.current().map_or_else(Weak::new, |(_, own)| Arc::downgrade(own));
        self.sampler.iter_mut().for_each(|sampler| sampler.send(current.clone(), now));
    }
}

/// Leaves the buffers out, since they hold clients' values.
impl fmt::Debug for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.savings().fmt(f)
    }
}

#[cfg(test)]
impl Compression {
    /// Trains on `values`, and takes the result as if the trainer had sent it.
    pub fn teach(&mut self, values: &[Vec<u8>]) {
        self.waiting = Some(Arc::new(training::train(values.iter().map(Vec::as_slice))));
        self.poll(Time::START);
    }
}
