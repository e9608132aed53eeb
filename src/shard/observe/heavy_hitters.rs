//! Recent counts for the heaviest names of a stream, in a table of fixed size, which is made
//! when the first name comes.
//!
//! The table is 16-way set-associative. A new name replaces the lightest one of its set with
//! probability `new / (new + lightest)` (Ben Basat and others: Randomized Admission Policy), so
//! names that come only once seldom displace anything. A name is counted only while it is in the
//! table, and all counts decay every second.

use std::time::Duration;

use crate::op::{MAX_KEY_BYTES, Time};
use crate::protocol::find_any;

const WAYS: usize = 16;
const SETS: usize = 16;
const PLACES: usize = SETS * WAYS;

/// What is left of a count after a second.
const KEPT_PER_SEC: f64 = 0.7;

/// The shortest time that a rate is taken over.
const LEAST_SECS: f64 = 0.1;

/// What is counted for each name.
pub trait FadingCounts: Copy + Default {
    fn fade(&mut self, kept: f64);
}

/// The places that a name may have, laid out so that each search takes a few vector instructions.
#[derive(Clone, Copy, Debug, Default)]
struct Set {
    /// A byte of each hash.
    tags: [u8; WAYS],
    hashes: [u32; WAYS],
    weights: [f32; WAYS],
}

impl Set {
    #[inline]
    fn find(&self, hash: u32) -> Option<usize> {
        let first = find_any(&self.tags, [hash as u8])?;
        (first..WAYS).find(|&way| self.hashes[way] == hash)
    }

    #[inline]
    fn least_weight(&self) -> f32 {
        let lesser = |a: f32, b: f32| if a < b { a } else { b };
        let column =
            |at: usize| (1..4).map(|row| self.weights[4 * row + at]).fold(self.weights[at], lesser);
        let [a, b, c, d] = std::array::from_fn(column);
        lesser(lesser(a, c), lesser(b, d))
    }
}

#[derive(Debug)]
pub struct HeavyHitters<C> {
    sets: Vec<Set>,
    counts: Vec<C>,
    name_lens: Vec<u8>,
    names: Vec<u8>,
    total: C,
    sec_began: Time,
    /// The seconds before this one, faded as the counts are.
    faded_secs: f64,
    rng: fastrand::Rng,
}

impl<C: FadingCounts> HeavyHitters<C> {
    pub fn new() -> Self {
        Self {
            sets: Vec::new(),
            counts: Vec::new(),
            name_lens: Vec::new(),
            names: Vec::new(),
            total: C::default(),
            sec_began: Time::START,
            faded_secs: 0.0,
            rng: fastrand::Rng::with_seed(0),
        }
    }

    /// Applies `count` to the total, and to the name's counts if the name is in the table or enters
    /// it. Returns whether it is there.
    #[inline]
    pub fn add(
        &mut self,
        hash: u64,
        name: &[u8],
        weight: f64,
        now: Time,
        count: impl Fn(&mut C),
    ) -> bool {
        if self.sets.is_empty() {
            self.allocate();
        }
        self.fade(now);
        count(&mut self.total);
        let (index, hash, weight) = (hash as usize % SETS, (hash >> 8) as u32, weight as f32);
        let set = &mut self.sets[index];
        let way = match set.find(hash) {
            Some(way) => way,
            None => {
                let least = set.least_weight();
                if self.rng.f32() * (least + weight) > weight {
                    return false;
                }
                let way = set.weights.iter().position(|&it| it == least).unwrap_or(0);
                let place = index * WAYS + way;
                self.names[place * MAX_KEY_BYTES..][..name.len()].copy_from_slice(name);
                (self.name_lens[place], self.counts[place]) = (name.len() as u8, C::default());
                way
            }
        };
        (set.tags[way], set.hashes[way]) = (hash as u8, hash);
        set.weights[way] += weight;
        count(&mut self.counts[index * WAYS + way]);
        true
    }

    /// The seconds that the counts cover, their total, and each name with its own, in no order.
    pub fn list(&mut self, now: Time) -> (f64, C, impl Iterator<Item = (&[u8], C)>) {
        self.fade(now);
        let secs = (self.faded_secs + now.since(self.sec_began).as_secs_f64()).max(LEAST_SECS);
        let used =
            (0..self.counts.len()).filter(|at| self.sets[at / WAYS].weights[at % WAYS] > 0.0);
        let names = used.map(|place| {
            let name = &self.names[place * MAX_KEY_BYTES..][..self.name_lens[place].into()];
            (name, self.counts[place])
        });
        (secs, self.total, names)
    }

    #[cold]
    fn allocate(&mut self) {
        (self.sets, self.counts) = (vec![Set::default(); SETS], vec![C::default(); PLACES]);
        (self.name_lens, self.names) = (vec![0; PLACES], vec![0; PLACES * MAX_KEY_BYTES]);
    }

    #[inline]
    fn fade(&mut self, now: Time) {
        if now >= self.sec_began + Duration::from_secs(1) {
            self.fade_by(now.since(self.sec_began).as_secs());
        }
    }

    #[cold]
    fn fade_by(&mut self, secs: u64) {
        let kept = KEPT_PER_SEC.powi(secs.min(100) as i32);
        self.sets.iter_mut().flat_map(|set| &mut set.weights).for_each(|it| *it *= kept as f32);
        self.counts.iter_mut().chain([&mut self.total]).for_each(|counts| counts.fade(kept));
        self.faded_secs =
            self.faded_secs * kept + KEPT_PER_SEC * (1.0 - kept) / (1.0 - KEPT_PER_SEC);
        self.sec_began = self.sec_began + Duration::from_secs(secs);
    }
}
