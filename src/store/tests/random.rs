//! Seeded runs of every operation against the model, with an audit after every step.
//!
//! The store may lose an item only by an eviction that it counted. `UTSUWA_STORE_SEEDS=1000` runs
//! more seeds than the quick default.

use std::collections::BTreeSet;
use std::num::NonZeroU64;
use std::time::Duration;

use fastrand::Rng;

use super::model::{Model, plain};
use super::*;
use crate::op::{Count, Delete, Direction, End, Get, Missing, ShardId, Ticket};
use crate::store::PinId;
use crate::store::arena::class::{BLOCK_DATA_BYTES, PAGE_DATA_BYTES};
use crate::store::compression::LONGEST_VALUE_BYTES;

const LEAST_BYTES: usize = 512 * KIB;
const MAX_VALUE_BYTES: usize = LEAST_BYTES / 2;

/// A dump under way: where it is, what it has listed, and what has lived since it began.
struct Dump {
    cursor: DumpCursor,
    listed: Vec<Vec<u8>>,
    survivors: BTreeSet<Vec<u8>>,
}

/// A client in the middle of a large value.
struct SlowReader {
    pin: PinId,
    unread: Vec<u8>,
    is_stalled: bool,
}

struct Run {
    rig: Rig,
    model: Model,
    rng: Rng,
    evicts: bool,
    limit_bytes: usize,
    last_cas: u64,
    /// The evictions up to the last comparison, and the items found missing since.
    lost: u64,
    dump: Option<Dump>,
    readers: Vec<SlowReader>,
}

impl Run {
    fn new(initial: u64, evicts: bool) -> Self {
        println!("initial {initial}");
        let has_cas = initial % 4 != 3;
        let rig = Rig::new(Settings {
            shard: ShardId(2),
            shards: 3,
            limit_bytes: LEAST_BYTES,
            max_value_bytes: MAX_VALUE_BYTES,
            evict: evicts,
            cas: has_cas,
            expected_items: initial as usize % 3 * 5000,
            ..Settings::default()
        });
        let model = Model { max_value_bytes: MAX_VALUE_BYTES, has_cas, ..Model::default() };
        let rng = Rng::with_seed(initial);
        let (limit_bytes, readers) = (LEAST_BYTES, Vec::new());
        Self { rig, model, rng, evicts, limit_bytes, last_cas: 0, lost: 0, dump: None, readers }
    }

    fn compresses(&self) -> bool {
        self.rig.store.items.compression().is_some()
    }

    /// Each dictionary has other tokens, and packs values better or worse than the last.
    fn retrain(&mut self) {
        let (first, len) = (self.rng.usize(..251), self.rng.usize(150..600));
        self.rig.teach(std::iter::repeat_n(pattern(first, len), 2));
    }

    fn maybe<T>(&mut self, one_in: u32, make: impl FnOnce(&mut Self) -> T) -> Option<T> {
        (self.rng.u32(..one_in) == 0).then(|| make(self))
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    fn ttl(&mut self) -> Ttl {
        let secs = Ttl::Secs(self.rng.u32(1..100));
        self.pick(&[
            Ttl::EXPIRED,
            Ttl::Secs(1),
            secs,
            secs,
            Ttl::FOREVER,
            Ttl::FOREVER,
            Ttl::FOREVER,
        ])
    }

    /// Lengths cluster at the edges between layouts.
    fn value(&mut self) -> Vec<u8> {
        let near = |rng: &mut Rng, edge: usize| edge + rng.usize(..5) - 2;
        let len = match self.rng.u32(..40) {
            0..8 => return self.pick(&["0", "9", " 12 x", "-3", "18446744073709551615"]).into(),
            8 => return [b"41 ".into(), pattern(0, 90)].concat(),
            9..14 => self.pick(&[0, 100]),
            14..28 => self.rng.usize(..400),
            28..32 => self.rng.usize(2000..2400),
            32..35 => self.rng.usize(..40_000),
            35..37 => self.rng.usize(1..9) * BLOCK_DATA_BYTES + self.rng.usize(..5) - 2,
            37..39 => self.rng.usize(..3) * PAGE_DATA_BYTES + near(&mut self.rng, PAGE_DATA_BYTES),
            _ => near(&mut self.rng, MAX_VALUE_BYTES) / self.rng.usize(1..4),
        };
        pattern(self.rng.usize(..256), len)
    }

    fn op(&mut self, key: &[u8]) -> Op {
        let right = self.model.entries.get(key).map_or(1, |entry| entry.info.cas);
        let cas = self.pick(&[right, right, right + 1, right.saturating_sub(1), 0]);
        let new_cas = self.maybe(6, |run| run.rng.u64(1..1000)).and_then(NonZeroU64::new);
        let if_cas = self.maybe(4, |_| cas);
        let (ttl, touch, flags) =
            (self.ttl(), self.maybe(3, Self::ttl), self.pick(&[0, 0, u32::MAX]));
        let [a, b, c] = [(); 3].map(|()| self.rng.bool());
        let put = |mode| Op::Put(Put { mode, flags, ttl, new_cas, binary_key: c });
        let end = if a { End::Front } else { End::Back };
        match self.rng.u32(..20) {
            0..3 => Op::Read { leases: c },
            3..6 => Op::Get(Get {
                with_value: a,
                unless_cas: if_cas,
                bump: b,
                touch,
                vivify: self.maybe(3, Self::ttl),
                new_cas,
                recache: self.maybe(3, Self::ttl),
                recache_after_touch: self.rng.bool(),
                leases: c,
                defers_writes: false,
                counted: true,
            }),
            6..11 => put(PutMode::Set),
            11 => put(if a { PutMode::Add } else { PutMode::Replace }),
            12 => put(PutMode::Swap { cas, allow_stale: a }),
            13..16 => {
                put(PutMode::Concat { end, if_cas: if_cas.and_then(NonZeroU64::new), vivify: b })
            }
            16 => Op::Delete(Delete {
                if_cas,
                empty: a.then_some(flags),
                invalidate: b,
                ttl: touch,
                new_cas,
            }),
            17 | 18 => Op::Count(Count {
                direction: if a { Direction::Up } else { Direction::Down },
                delta: self.pick(&[0, 1, 95, 1 << 63, u64::MAX]),
                signed: b,
                missing: self.pick(&[
                    Missing::Miss,
                    Missing::Initial(10, ttl),
                    Missing::FromZero(ttl),
                ]),
                if_cas: if_cas.and_then(NonZeroU64::new),
                new_cas,
                touch,
            }),
            _ => self.pick(&[Op::Inspect, Op::Oversize { evict: a }]),
        }
    }

    fn random_request(&mut self, keys: usize) {
        let id = self.rng.usize(..keys);
        let key = format!("{id:0width$}", width = [1, 20, 20, 250][id % 4]).into_bytes();
        let op = self.op(&key);
        let value = if matches!(op, Op::Put(_)) { self.value() } else { Vec::new() };
        let readers = self.readers.len();
        self.request(&key, op, &value);
        // Writes that meet a pin would otherwise be rare.
        if self.readers.len() > readers && self.rng.bool() {
            let len = self.readers[readers].unread.len().min(MAX_VALUE_BYTES);
            self.request(&key, put(PutMode::Set, Ttl::FOREVER), &pattern(id, len));
        }
    }

    fn request(&mut self, key: &[u8], op: Op, value: &[u8]) {
        if self.model.entries.contains_key(key) && self.rig.inspect(key).is_none() {
            self.model.entries.remove(key);
            self.lost += 1;
        }
        let space_bytes = self.maybe(10, |_| 50).unwrap_or(usize::MAX);
        let is_direct = value.len() > PAGE_DATA_BYTES && self.rng.bool();
        let direct = is_direct.then(|| self.rig.try_directly(key, op, value, self.rng.bool()));
        let answer = direct.flatten();
        let answer = match answer.unwrap_or_else(|| self.rig.try_once(key, op, value, space_bytes))
        {
            Outcome::Found(item, value) => Outcome::Found(plain(item), value),
            Outcome::Counted { number, item } => Outcome::Counted { number, item: plain(item) },
            other => other,
        };
        if let Outcome::Found(_, Some(value)) = &answer
            && value.len() > PAGE_DATA_BYTES
            && (value.len() > LONGEST_VALUE_BYTES || !self.compresses())
        {
            let pin = self.rig.store.pin(key, self.rig.hasher.hash(key), b"end");
            self.readers.push(SlowReader {
                pin,
                unread: [value, &b"end"[..]].concat(),
                is_stalled: false,
            });
        }
        match (&answer, op) {
            (Outcome::Postponed(Postponed::NeedsSpace(len)), _) => {
                assert!(*len > 50 && *len as usize == self.model.entries[key].value.len());
            }
            (Outcome::Postponed(Postponed::Evicting), _) => {}
            (Outcome::Postponed(Postponed::Pending(Ticket::PINS)), _) => {
                assert!(self.evicts && !self.readers.is_empty(), "nobody will end this wait");
            }
            (Outcome::Miss, Op::Get(_)) if !self.evicts => {
                assert!(!self.model.entries.contains_key(key))
            }
            (Outcome::OutOfMemory, _) => {
                assert!(!self.evicts, "a store that evicts always finds room");
                if matches!(op, Op::Put(Put { mode: PutMode::Set, .. })) {
                    self.model.entries.remove(key);
                }
            }
            _ => {
                self.follow_cas();
                assert_eq!(answer, self.model.run(key, op, value), "{op:?}");
            }
        }
        if let Some(dump) = self.dump.as_mut().filter(|_| !self.model.entries.contains_key(key)) {
            dump.survivors.remove(key);
        }
    }

    /// Lets the model use the CAS that the store just chose, and no earlier one.
    fn follow_cas(&mut self) {
        let last = self.rig.store.items.last_cas();
        assert!(last >= self.last_cas && last % 3 == 2);
        self.model.chosen_cas = if last > self.last_cas { last } else { u64::MAX };
        self.last_cas = last;
    }

    /// Every reader still has its value, unless it has stalled. One of them goes on.
    fn read_on(&mut self) {
        let store = &mut self.rig.store;
        self.readers.retain(|reader| {
            let unread = store.unread(reader.pin).map(|pieces| Vec::from_iter(pieces).concat());
            assert!(unread.as_ref().map_or(reader.is_stalled, |unread| *unread == reader.unread));
            unread.is_some()
        });
        let Some(at) = self.rng.choice(0..self.readers.len()) else { return };
        let reader = &mut self.readers[at];
        match self.rng.u32(..8) {
            0 => store.unpin(self.readers.swap_remove(at).pin),
            1 | 2 => {
                reader.is_stalled = !reader.is_stalled;
                store.set_stalled(reader.pin, reader.is_stalled);
            }
            _ => {
                let len = self.rng.usize(..=reader.unread.len().min(2 * PAGE_DATA_BYTES));
                store.mark_read(reader.pin, len);
                reader.unread.drain(..len);
            }
        }
    }

    fn disturb(&mut self) {
        self.read_on();
        match self.rng.u32(..40) {
            0..8 => self.rig.wait(self.rng.u64(..1500)),
            8..20 => self.rig.store.maintain(self.rig.now),
            20 if self.rng.u32(..4) == 0 => {
                let at =
                    self.maybe(2, |run| run.rig.now + Duration::from_millis(run.rng.u64(..3000)));
                self.rig.store.flush(at, self.rig.now);
                self.model.pending_flush = at.or(Some(self.rig.now));
            }
            21 | 22 => {
                self.limit_bytes = self.rng.usize(LEAST_BYTES..3 * LEAST_BYTES);
                assert!(self.rig.store.set_limit(self.limit_bytes));
            }
            23 => {
                self.rig.settle();
                let committed = self.rig.report().committed_bytes() as usize;
                let is_pinned = self.rig.store.items.pins().orphan_bytes() > self.limit_bytes / 2;
                assert!(committed <= self.limit_bytes || !self.evicts || is_pinned);
            }
            _ => self.go_on_dumping(),
        }
        self.model.advance(self.rig.now);
        if let Some(dump) = &mut self.dump {
            dump.survivors.retain(|key| self.model.entries.contains_key(key));
        }
    }

    fn go_on_dumping(&mut self) {
        self.compare();
        let mut dump = self.dump.take().unwrap_or_else(|| Dump {
            cursor: DumpCursor::default(),
            listed: Vec::new(),
            survivors: self.model.entries.keys().cloned().collect(),
        });
        dump.survivors.retain(|key| self.model.entries.contains_key(key));
        for _ in 0..=self.model.entries.len() / 100 {
            let Some(cursor) = self.rig.dump_slice(dump.cursor, &mut dump.listed) else {
                let listed: BTreeSet<_> = dump.listed.iter().cloned().collect();
                assert_eq!(listed.len(), dump.listed.len(), "a key was listed twice");
                assert!(listed.is_superset(&dump.survivors), "a dump missed a key");
                return;
            };
            dump.cursor = cursor;
        }
        self.dump = Some(dump);
    }

    /// The store lists what the model holds, less at most the items that it says it evicted.
    fn compare(&mut self) {
        let mut unlisted = std::mem::take(&mut self.model.entries);
        let mut cursor = Some(DumpCursor::default());
        while let Some(from) = cursor {
            cursor = self.rig.store.dump(from, self.rig.now, |key, item| {
                let (key, entry) = unlisted.remove_entry(key).expect("a dead item is listed");
                assert_eq!(plain(item), self.model.info(&entry));
                self.model.entries.insert(key, entry);
            });
        }
        let evictions = self.rig.report().evictions();
        assert!(self.lost + unlisted.len() as u64 <= evictions, "an item vanished");
        assert!(self.evicts || evictions == 0);
        self.lost = evictions;
    }

    fn finish(mut self) -> Rig {
        self.compare();
        for key in self.model.entries.keys().cloned().collect::<Vec<_>>() {
            self.request(&key, Op::READ, &[]);
        }
        self.read_on();
        self.readers.iter().for_each(|reader| self.rig.store.unpin(reader.pin));
        assert_eq!(self.rig.store.items.pins().orphan_bytes(), 0);
        self.rig.store.check();
        self.rig
    }
}

fn seeds(quick: u64) -> Range<u64> {
    0..std::env::var("UTSUWA_STORE_SEEDS").map_or(quick, |count| count.parse().unwrap())
}

fn mixed_steps(initial: u64, evicts: bool, compresses: bool) -> Rig {
    let mut run = Run::new(initial, evicts);
    for _ in 0..1000 {
        match run.rng.u32(..8) {
            0 => run.disturb(),
            1 if compresses && run.rng.bool() => run.retrain(),
            _ => run.random_request(if initial.is_multiple_of(2) { 8 } else { 100 }),
        }
        run.rig.store.check();
    }
    run.finish()
}

/// A step is a burst here, so that thousands of items make the index grow and shrink.
fn crowded_steps(initial: u64, evicts: bool) -> Rig {
    let mut run = Run::new(initial, evicts);
    for _ in 0..40 {
        let (first, len, ttl) =
            (run.rng.usize(..12_000), run.pick(&[0, 0, 10, 60, 700]), run.ttl());
        match run.rng.u32(..5) {
            0..3 => (first..first + 1500).for_each(|id| {
                run.request(id.to_string().as_bytes(), put(PutMode::Set, ttl), &pattern(id, len));
            }),
            3 => (first % 3..12_000).step_by(3).for_each(|id| {
                run.request(id.to_string().as_bytes(), Op::Delete(Delete::default()), &[]);
            }),
            _ => (0..100).for_each(|_| run.random_request(12_000)),
        }
        run.disturb();
        run.disturb();
        run.rig.store.check();
    }
    run.finish()
}

fn assert_all_occur(rigs: impl Iterator<Item = Rig>, events: &[&str]) {
    let mut report = Report::default();
    rigs.for_each(|rig| report.merge(&rig.report()));
    let rows = rows(|row| report.general(row));
    for event in events {
        assert!(rows.iter().any(|(name, count)| name == event && *count > 0), "no {event}");
    }
}

#[test]
fn every_operation_follows_the_model_through_eviction_flushes_and_resizing() {
    let events = ["evictions", "reclaimed", "slabs_moved", "incr_hits", "cas_hits", "cas_badval"];
    assert_all_occur(seeds(4).map(|initial| mixed_steps(initial, true, false)), &events);
}

#[test]
fn a_store_that_may_not_evict_follows_the_model_and_loses_nothing() {
    assert_all_occur(
        seeds(4).map(|initial| mixed_steps(initial, false, false)),
        &["store_no_memory"],
    );
}

#[test]
fn every_operation_follows_the_model_while_values_are_packed_with_ever_new_dictionaries() {
    let rigs = Vec::from_iter(seeds(6).map(|initial| mixed_steps(initial, initial % 3 > 0, true)));
    assert!(rigs.iter().any(|rig| rig.own("compress_dictionaries") > 2));
    assert_all_occur(rigs.into_iter(), &["evictions", "store_no_memory", "incr_hits", "cas_hits"]);
}

#[test]
fn thousands_of_items_follow_the_model_while_the_index_grows_and_shrinks() {
    let rigs = seeds(2).map(|initial| crowded_steps(initial, initial.is_multiple_of(2)));
    assert_all_occur(rigs, &["evictions", "slab_reassign_rescues"]);
}
