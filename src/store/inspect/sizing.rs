//! What the misses would have been with other amounts of memory.
//!
//! A sample of the keys, chosen by hash, runs through miniatures of the store that are scaled down
//! by the same rate (Waldspurger and others: SHARDS, FAST 2015; miniature simulations, ATC 2017).
//! The real misses are known, so only each miniature's difference from the one of the real size is
//! used. That cancels most of the sampling error, and all the hits of a heavy key.
//!
//! Whether the sample has one very large value or none would decide how full a miniature is. So
//! large values are sampled more often, in proportion to their size, and weigh that much less.
//!
//! The miniatures have no flash tier, so a store with one samples nothing and gives no estimate.

use super::miniature::{Key, Miniature};
use crate::op::{Deadline, Get, KeyHash, Op, Outcome, Put, PutMode, Request};
use crate::store::arena::item::Shape;
use crate::store::arena::slab::Chunk;
use crate::store::items::{ChunkOutcome, Items};
use crate::store::settings::Settings;

/// The amounts of memory, in percent of the real one.
pub const PERCENTS: [usize; 4] = [50, 100, 200, 400];
pub const REAL: usize = 1;

/// About how many keys the miniatures of the real size hold on all shards together, and the fewest
/// on one. The rate of sampling follows from that and from the items' mean size.
const SAMPLED_KEYS: usize = 2048;
const LEAST_SAMPLED_KEYS: usize = 128;

/// A value is large from about this many times the mean size.
const LARGE_IN_MEANS: usize = 4;

/// The mean size starts as if the store held these items. They are large, so sampling starts dense:
/// thinning a sample loses nothing, while a key that joins it later has no history.
const PRIOR_ITEMS: usize = 2;
const PRIOR_BYTES: usize = PRIOR_ITEMS * 4096;

/// Each key's hash gives it a *draw* below this. A key is sampled if its draw is small enough.
const DRAWS: u64 = 1 << 32;

/// The largest factor by which chance can set a sample's misses apart from the real ones. A greater
/// difference comes from a few keys that are never stored, which more memory would not help.
const MOST_LUCK: f64 = 1.25;

/// The miniatures' misses, scaled to all keys.
#[derive(Clone, Copy, Debug, Default)]
pub struct Misses(pub [u64; PERCENTS.len()]);

impl Misses {
    /// The misses for each of [`PERCENTS`]. Less memory adds what the sample adds, and more memory
    /// saves the part that the sample saves.
    pub fn estimate(&self, real: u64) -> [u64; PERCENTS.len()] {
        let (real, sampled) = (real as f64, self.0[REAL] as f64);
        let luck = (real / sampled.max(1.0)).clamp(MOST_LUCK.recip(), MOST_LUCK);
        self.0.map(|misses| {
            let extra = misses as f64 - sampled;
            (real + if extra < 0.0 { extra * luck } else { extra }) as u64
        })
    }
}

#[derive(Debug)]
pub struct Sizing {
    /// One key in `2^shift` is sampled whatever its size: those whose draw is below `threshold`.
    shift: u32,
    threshold: u64,
    /// So is a key whose draw is below its value's length times this.
    draws_per_byte: u64,
    keys: usize,
    limit_bytes: usize,
    /// Made for the first sampled request.
    miniatures: Vec<Miniature>,
    misses: Misses,
}

#[inline(always)]
fn draw(id: u64) -> u64 {
    id >> 16
}

#[inline(always)]
fn len_in(outcome: &ChunkOutcome) -> u32 {
    match *outcome {
        Outcome::Found(item, _) => item.len,
        Outcome::Stored { len, .. } => len,
        _ => 0,
    }
}

/// What an item takes of the limit, with its rounding and its part of the tables.
fn cost_bytes(footprint_bytes: usize) -> usize {
    footprint_bytes + footprint_bytes / 32 + 12
}

impl Sizing {
    pub fn new(settings: &Settings) -> Self {
        let keys = (SAMPLED_KEYS / usize::from(settings.shards)).max(LEAST_SAMPLED_KEYS);
        let mut sizing = Self {
            shift: 0,
            threshold: 0,
            draws_per_byte: 0,
            keys,
            limit_bytes: 0,
            miniatures: Vec::new(),
            misses: Default::default(),
        };
        if settings.flash.is_none() {
            sizing.review(settings.limit_bytes, 0, 0);
        }
        sizing
    }

    /// Says whether the miniatures are there. If they cannot be made, sampling ends.
    fn make_miniatures(&mut self, items: &Items) -> bool {
        if self.miniatures.is_empty() {
            let entries = PERCENTS.map(|percent| 3 * self.keys * percent / 100);
            let new = |entries| Miniature::new(entries, items.settings(), items.hasher().clone());
            match entries.into_iter().map(new).collect() {
                Ok(miniatures) => self.miniatures = miniatures,
                Err(error) => {
                    tracing::warn!("stats sizing leaves a shard out, for lack of memory ({error})");
                    (self.threshold, self.draws_per_byte) = (0, 0);
                }
            }
            self.scale_miniatures();
        }
        !self.miniatures.is_empty()
    }

    pub fn misses(&self) -> Misses {
        self.misses
    }

    pub fn reset_counters(&mut self) {
        self.misses = Default::default();
    }

    /// Takes note of a request that the store has run.
    #[inline(always)]
    pub fn observe(&mut self, items: &Items, request: &Request<'_>, outcome: &ChunkOutcome) {
        if self.is_sampled(request.hash, len_in(outcome)) {
            self.simulate(items, request, outcome);
        }
    }

    #[inline(always)]
    pub fn is_sampled(&self, hash: KeyHash, len: u32) -> bool {
        draw(hash.store_bits()) < self.threshold.max(self.draws_per_byte * u64::from(len))
    }

    /// Takes note of a plain read of a key that [is sampled](Self::is_sampled).
    #[cold]
    pub fn observe_read(&mut self, items: &Items, hash: KeyHash, found: Option<Chunk>) {
        let outcome = found.map_or(Outcome::Miss, |at| Outcome::Found(items.describe(at), None));
        let id = hash.store_bits();
        if self.make_miniatures(items) {
            self.get(items, &Key::new(id, items.hasher()), id, &Get::READ, &outcome);
        }
    }

    #[cold]
    fn simulate(&mut self, items: &Items, request: &Request<'_>, outcome: &ChunkOutcome) {
        // A packed value is sampled by the memory that it takes.
        let outcome = &items.with_stored_sizes(request.key, request.hash, *outcome);
        if !self.is_sampled(request.hash, len_in(outcome)) || !self.make_miniatures(items) {
            return;
        }
        let (id, epoch) = (request.hash.store_bits(), items.epoch());
        let key = &Key::new(id, items.hasher());
        match (*request.op, *outcome) {
            (_, Outcome::Postponed(_)) => {}
            (Op::Read { .. }, _) => self.get(items, key, id, &Get::READ, outcome),
            (Op::Get(get @ Get { bump: true, counted: true, .. }), _) => {
                self.get(items, key, id, &get, outcome)
            }
            (Op::Count(_) | Op::Put(Put { mode: PutMode::Concat { .. }, .. }), _) => {
                self.miniatures.iter_mut().for_each(|cache| _ = cache.get(key, None, epoch));
            }
            (Op::Put(put), Outcome::Stored { len, .. }) => {
                self.review(
                    items.settings().limit_bytes,
                    items.index().items(),
                    items.lru().bytes(),
                );
                if self.is_sampled(request.hash, len) {
                    let footprint = Shape::footprint(request.key.len(), put.flags, len as usize);
                    let (bytes, deadline) = (self.weigh(footprint), items.deadline(put.ttl));
                    for cache in &mut self.miniatures {
                        cache.put(key, (bytes, put.mode == PutMode::Add), deadline, epoch);
                    }
                }
            }
            (Op::Delete(delete), Outcome::Deleted | Outcome::Miss) if !delete.invalidate => {
                self.miniatures.iter_mut().for_each(|cache| cache.delete(key, epoch));
            }
            _ => {}
        }
    }

    /// Where only a miniature misses, the client would have stored the item again.
    fn get(&mut self, items: &Items, key: &Key, id: u64, get: &Get, outcome: &ChunkOutcome) {
        let touch: Option<Deadline> = get.touch.map(|ttl| items.deadline(ttl));
        let weight = u64::from(touch.is_none() && draw(id) < self.threshold) << self.shift;
        let refill = match outcome {
            Outcome::Found(item, _) => {
                Some((self.weigh(item.footprint_bytes as usize), touch.unwrap_or(item.deadline)))
            }
            _ => None,
        };
        for (cache, misses) in self.miniatures.iter_mut().zip(&mut self.misses.0) {
            if !cache.get(key, touch, items.epoch()) {
                *misses += weight;
                if let Some((bytes, deadline)) = refill {
                    cache.put(key, (bytes, false), deadline, items.epoch());
                }
            }
        }
    }

    /// What a sampled item takes in a miniature: less, if it was more likely to be sampled.
    fn weigh(&self, footprint_bytes: usize) -> usize {
        let bytes = cost_bytes(footprint_bytes);
        let large_bytes = (self.threshold / self.draws_per_byte) as usize;
        bytes.min(large_bytes).max(bytes >> self.shift)
    }

    /// Adjusts the rate of sampling when the limit changes, or when the sample is over 1.5 times or
    /// under half its intended size.
    fn review(&mut self, limit_bytes: usize, items: usize, bytes: usize) {
        let capacity = limit_bytes / cost_bytes((bytes + PRIOR_BYTES) / (items + PRIOR_ITEMS));
        let is_too_large = capacity >> self.shift > self.keys * 3 / 2;
        let is_too_small = capacity >> self.shift < self.keys / 2 && self.shift > 0;
        if !is_too_large && !is_too_small && limit_bytes == self.limit_bytes {
            return;
        }
        self.shift = (capacity * 4 / 3 / self.keys).max(1).ilog2();
        (self.threshold, self.limit_bytes) = (DRAWS >> self.shift, limit_bytes);
        self.draws_per_byte =
            (DRAWS * (self.keys / LARGE_IN_MEANS) as u64).div_ceil(limit_bytes as u64);
        self.scale_miniatures();
    }

    fn scale_miniatures(&mut self) {
        for (cache, percent) in self.miniatures.iter_mut().zip(PERCENTS) {
            cache.set_capacity((self.limit_bytes >> self.shift) * percent / 100);
            cache.retain(|id| draw(id) < self.threshold);
        }
    }
}
