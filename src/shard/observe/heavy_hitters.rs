//! Recent counts for the heaviest names of a stream, in a table of fixed size, which is made
//! when the first name comes.
//!
//! A name has sixteen places. A newcomer takes the lightest of them with the chance of its own
//! weight against that one's (Ben Basat and others: Randomized Admission Policy), so a long tail
//! of names that come once seldom pushes anything out. A name's counts are only what it has had
//! since it came in, and all of them fade by the second.

use std::time::Duration;

use crate::op::{MAX_KEY_BYTES, Time};

const WAYS: usize = 16;
const PLACES: usize = 256;

/// What is left of a count after a second.
const KEPT_PER_SEC: f64 = 0.7;

/// The shortest time that a rate is taken over.
const LEAST_SECS: f64 = 0.1;

/// What is counted for each name.
pub trait Counts: Copy + Default {
    fn fade(&mut self, kept: f64);
}

#[derive(Debug)]
pub struct HeavyHitters<C> {
    /// Each place's hash and weight, apart from the rest so that a search reads few cache lines.
    ranks: Vec<(u64, f64)>,
    counts: Vec<C>,
    name_lens: Vec<u8>,
    names: Vec<u8>,
    total: C,
    sec_began: Time,
    /// The seconds before this one, faded as the counts are.
    faded_secs: f64,
    rng: fastrand::Rng,
}

impl<C: Counts> HeavyHitters<C> {
    pub fn new() -> Self {
        Self {
            ranks: Vec::new(),
            counts: Vec::new(),
            name_lens: Vec::new(),
            names: Vec::new(),
            total: C::default(),
            sec_began: Time::START,
            faded_secs: 0.0,
            rng: fastrand::Rng::with_seed(0),
        }
    }

    /// Applies `count` to the total, and to the name's counts if it has or gets a place, which it
    /// returns.
    pub fn add(
        &mut self,
        hash: u64,
        name: &[u8],
        weight: f64,
        now: Time,
        count: impl Fn(&mut C),
    ) -> bool {
        if self.ranks.is_empty() {
            (self.ranks, self.counts) = (vec![(0, 0.0); PLACES], vec![C::default(); PLACES]);
            (self.name_lens, self.names) = (vec![0; PLACES], vec![0; PLACES * MAX_KEY_BYTES]);
        }
        self.fade(now);
        count(&mut self.total);
        let first = hash as usize % (PLACES / WAYS) * WAYS;
        let ways = (first..).zip(&self.ranks[first..first + WAYS]);
        let place = match ways.clone().find(|(_, rank)| rank.0 == hash) {
            Some((place, _)) => place,
            None => {
                let lightest = ways.min_by(|a, b| a.1.1.total_cmp(&b.1.1));
                let (place, &(_, least)) = lightest.expect("a set has ways");
                if self.rng.f64() * (least + weight) > weight {
                    return false;
                }
                self.names[place * MAX_KEY_BYTES..][..name.len()].copy_from_slice(name);
                (self.name_lens[place], self.counts[place]) = (name.len() as u8, C::default());
                place
            }
        };
        self.ranks[place] = (hash, self.ranks[place].1 + weight);
        count(&mut self.counts[place]);
        true
    }

    /// The seconds that the counts cover, their total, and each name with its own, in no order.
    pub fn list(&mut self, now: Time) -> (f64, C, impl Iterator<Item = (&[u8], C)>) {
        self.fade(now);
        let secs = (self.faded_secs + now.since(self.sec_began).as_secs_f64()).max(LEAST_SECS);
        let used = (0..self.ranks.len()).filter(|&place| self.ranks[place].1 > 0.0);
        let names = used.map(|place| {
            let name = &self.names[place * MAX_KEY_BYTES..][..self.name_lens[place].into()];
            (name, self.counts[place])
        });
        (secs, self.total, names)
    }

    fn fade(&mut self, now: Time) {
        let secs = now.since(self.sec_began).as_secs();
        if secs == 0 {
            return;
        }
        let kept = KEPT_PER_SEC.powi(secs.min(100) as i32);
        self.ranks.iter_mut().for_each(|(_, weight)| *weight *= kept);
        self.counts.iter_mut().chain([&mut self.total]).for_each(|counts| counts.fade(kept));
        self.faded_secs =
            self.faded_secs * kept + KEPT_PER_SEC * (1.0 - kept) / (1.0 - KEPT_PER_SEC);
        self.sec_began = self.sec_began + Duration::from_secs(secs);
    }
}
