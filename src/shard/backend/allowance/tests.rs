//! Several real stores with their allowances, and notes that arrive when the test says so.

use std::ops::Range;

use fastrand::Rng;

use super::*;
use crate::op::{Delete, KeyHasher, Op, Outcome, Postponed, Put, PutMode, Request, Ttl};
use crate::store::Report;

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;
const SHARE_BYTES: usize = 4 * MIB;

static VALUE: [u8; MIB] = [0; MIB];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum PutResult {
    Yes,
    No,
    Later,
}

struct Cache {
    shards: Vec<(Store, Allowance)>,
    /// From whom, to whom and what, oldest first.
    under_way: VecDeque<(ShardId, ShardId, Note)>,
    sent: usize,
    hasher: KeyHasher,
    now: Time,
}

fn set(ttl: Ttl) -> Op {
    Op::Put(Put { mode: PutMode::Set, flags: 0, ttl, new_cas: None, binary_key: false })
}

impl Cache {
    fn new(shards: u16, share_bytes: usize, evict: bool) -> Self {
        let hasher = KeyHasher::new(3);
        let shard = |id| {
            let (shard, limit_bytes) = (ShardId(id), share_bytes);
            let settings = Settings { shard, shards, limit_bytes, evict, ..Settings::default() };
            let mut store = Store::new(settings, hasher.clone()).unwrap();
            let allowance = Allowance::new(share_bytes, &mut store);
            (store, allowance)
        };
        let shards = (0..shards).map(shard).collect();
        Self { shards, under_way: VecDeque::new(), sent: 0, hasher, now: Time::START }
    }

    fn review(&mut self, shard: usize) {
        let (store, allowance) = &mut self.shards[shard];
        allowance.review(store, self.now);
        while let Some((to, note)) = allowance.poll_note() {
            self.under_way.push_back((ShardId(shard as u16), to, note));
            self.sent += 1;
        }
    }

    /// Delivers the oldest note between the same two shards as the one at `place`.
    fn deliver(&mut self, place: usize) {
        let (from, to, _) = self.under_way[place];
        let first = self.under_way.iter().position(|note| (note.0, note.1) == (from, to));
        let (.., note) = self.under_way.remove(first.unwrap()).unwrap();
        let (store, allowance) = &mut self.shards[to.index()];
        allowance.handle_note(from, note, store, self.now);
        self.review(to.index());

        let granted = self.under_way.iter().map(|(.., note)| match note {
            Note::Grant { bytes, .. } => *bytes as isize,
            _ => 0,
        });
        let held = self.shards.iter().map(|(_, allowance)| allowance.bytes - allowance.share_bytes);
        assert_eq!(granted.chain(held).sum::<isize>(), 0);
    }

    fn maintain(&mut self, shard: usize) -> bool {
        let is_due = self.shards[shard].0.maintenance_due().is_some_and(|due| due <= self.now);
        if is_due {
            self.shards[shard].0.maintain(self.now);
            self.review(shard);
        }
        is_due
    }

    fn come_to_rest(&mut self) {
        for _ in 0..100_000 {
            if !self.under_way.is_empty() {
                self.deliver(0);
            } else if !(0..self.shards.len()).any(|shard| self.maintain(shard)) {
                return;
            }
        }
        panic!("the shards never come to rest");
    }

    fn try_once(&mut self, shard: usize, id: usize, op: Op, len: usize) -> PutResult {
        let key = format!("{id:020}").into_bytes();
        let request =
            Request { key: &key, hash: self.hasher.hash(&key), op: &op, value: &VALUE[..len] };
        let answer = match self.shards[shard].0.execute(request, MIB, self.now) {
            Outcome::Postponed(Postponed::Evicting | Postponed::Pending(_)) => PutResult::Later,
            Outcome::OutOfMemory | Outcome::Miss => PutResult::No,
            _ => PutResult::Yes,
        };
        self.review(shard);
        answer
    }

    fn run(&mut self, shard: usize, id: usize, op: Op, len: usize) -> bool {
        for _ in 0..100 {
            let answer = self.try_once(shard, id, op, len);
            while !self.under_way.is_empty() {
                self.deliver(0);
            }
            if answer != PutResult::Later {
                return answer == PutResult::Yes;
            }
        }
        panic!("a write never ends");
    }

    fn fill(&mut self, shard: usize, ids: Range<usize>, len: usize, ttl: Ttl) {
        ids.for_each(|id| assert!(self.run(shard, id, set(ttl), len), "{id} was refused"));
    }

    fn set_share(&mut self, shard: usize, share_bytes: usize) {
        let (store, allowance) = &mut self.shards[shard];
        assert!(allowance.set_share(share_bytes, store));
        self.review(shard);
    }

    fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    fn total(&self, of: impl Fn(&Report) -> u64) -> usize {
        self.shards.iter().map(|(store, _)| of(&store.report(self.now)) as usize).sum()
    }
}

#[test]
fn one_shard_can_fill_nine_tenths_of_the_whole_cache_without_loss() {
    for (len, evict) in [(1_000_000, true), (1_000_000, false), (1000, true), (20_000, false)] {
        let mut cache = Cache::new(8, 2 * SHARE_BYTES, evict);
        cache.fill(5, 0..64 * MIB * 9 / 10 / (len + 100), len, Ttl::FOREVER);
        assert_eq!(cache.total(Report::evictions), 0);
        assert!(cache.sent < 500, "{} notes", cache.sent);
    }
}

#[test]
fn memory_that_a_full_cache_frees_in_any_way_is_used_before_anything_more_is_evicted() {
    let ways: [fn(&mut Cache); 3] = [
        |cache| cache.wait(101_000),
        |cache| cache.shards[1].0.flush(None, cache.now),
        |cache| {
            (0..3600)
                .filter(|id| id % 4 > 0)
                .for_each(|id| _ = cache.run(1, id, Op::Delete(Delete::default()), 0))
        },
    ];
    for free in ways {
        let mut cache = Cache::new(2, SHARE_BYTES, true);
        cache.fill(1, 0..3600, 1000, Ttl::Secs(100));
        cache.fill(0, 0..5000, 1000, Ttl::FOREVER);
        let evictions = cache.total(Report::evictions);
        assert!(evictions > 0);
        free(&mut cache);
        cache.come_to_rest();
        cache.fill(0, 5000..7200, 1000, Ttl::FOREVER);
        assert_eq!(cache.total(Report::evictions), evictions);
    }
}

#[test]
fn a_shard_that_gave_all_away_still_takes_the_largest_value_when_the_cache_is_full() {
    let mut cache = Cache::new(4, SHARE_BYTES, true);
    cache.fill(0, 0..2000, 10_000, Ttl::FOREVER);
    assert!(cache.shards[3].1.bytes < MIB as isize);
    cache.fill(3, 0..3, MIB, Ttl::FOREVER);
    assert!(cache.run(3, 2, Op::READ, 0));
    assert!(cache.total(Report::committed_bytes) <= 4 * SHARE_BYTES);
}

#[test]
fn in_a_full_cache_memory_drifts_until_the_victims_are_about_as_old_everywhere() {
    for (rates, expected) in [([10, 10], 0.9..1.1), ([10, 20], 1.5..2.1), ([0, 20], 2.8..3.1)] {
        let mut cache = Cache::new(2, SHARE_BYTES, true);
        (0..2).for_each(|shard| cache.fill(shard, 0..1000, 4000, Ttl::FOREVER));
        for second in 50..550 {
            for (shard, rate) in rates.into_iter().enumerate() {
                cache.fill(shard, second * 20..second * 20 + rate, 4000, Ttl::FOREVER);
            }
            cache.wait(1000);
        }
        let ratio = cache.shards[1].1.bytes as f64 / cache.shards[0].1.bytes as f64;
        assert!(expected.contains(&ratio), "{ratio} at {rates:?}");
    }
}

#[test]
fn a_lower_limit_takes_unused_memory_first_wherever_it_is() {
    let mut cache = Cache::new(4, 4 * SHARE_BYTES, true);
    cache.fill(2, 0..120, 100_000, Ttl::FOREVER);
    (0..4).for_each(|shard| cache.set_share(shard, SHARE_BYTES));
    cache.come_to_rest();
    assert_eq!(cache.total(Report::evictions), 0);
}

#[test]
fn sixteen_small_shards_keep_nine_tenths_of_the_mix_that_two_large_ones_keep() {
    let [few, many] = [2, 16].map(|shards| {
        let mut cache = Cache::new(shards, 64 * MIB / usize::from(shards), true);
        let mut rng = Rng::with_seed(1);
        for id in 0..45_000 {
            let len = (10.0 * 1638.4_f64.powf(rng.f64())) as usize;
            cache.fill(rng.usize(..usize::from(shards)), id..id + 1, len, Ttl::FOREVER);
        }
        cache.total(Report::bytes)
    });
    assert!(many * 10 > few * 9, "{many} of {few} bytes");
}

#[test]
fn the_limit_holds_and_every_write_ends_whatever_the_notes_delay_and_however_it_changes() {
    for seed in 0..6 {
        let (mut rng, evict) = (Rng::with_seed(seed), seed % 3 > 0);
        let mut cache = Cache::new(4, SHARE_BYTES, evict);
        for _ in 0..6 {
            let (share_bytes, busy) = (rng.usize(2 * MIB..3 * SHARE_BYTES), rng.usize(..4));
            let mut unchanged = vec![3, 2, 1, 0];
            for step in 0..600 {
                let shard = if rng.u32(..4) > 0 { busy } else { rng.usize(..4) };
                let (id, len) = (rng.usize(..300), rng.usize(..=MIB) >> rng.u32(..8));
                match rng.u32(..10) {
                    0..4 if !cache.under_way.is_empty() => {
                        cache.deliver(rng.usize(..cache.under_way.len()))
                    }
                    0..6 => _ = cache.try_once(shard, id, set(Ttl::Secs(rng.u32(1..200))), len),
                    6 => _ = cache.try_once(shard, id, Op::Delete(Delete::default()), 0),
                    7 => cache.wait(rng.u64(..2000)),
                    _ => _ = cache.maintain(shard),
                }
                if step % 20 == 0
                    && let Some(shard) = unchanged.pop()
                {
                    cache.set_share(shard, share_bytes);
                }
            }
            cache.wait(1000);
            cache.come_to_rest();
            for shard in 0..4 {
                assert!(cache.run(shard, 0, set(Ttl::Secs(1)), 900 * KIB) || !evict);
                cache.shards[shard].0.check();
            }
            cache.come_to_rest();
            let limits: usize = cache.shards.iter().map(|(store, _)| store.limit_bytes()).sum();
            let most = limits.max(cache.total(Report::committed_bytes));
            assert!(most <= 4 * share_bytes || !evict, "seed {seed}");
        }
    }
}
