//! Packed values, and the learning of dictionaries.

use std::collections::HashSet;

use super::disk::{self, Tiered};
use super::records::Kind;
use super::*;
use crate::op::{Delete, End};
use crate::store::compression::Trainer;

/// A store and its trainer, which runs only when told to.
struct Learner {
    rig: Rig,
    trainer: Trainer,
}

impl Learner {
    fn new(limit_bytes: usize) -> Self {
        let (mut rig, (trainer, mut links)) = (Rig::with_limit(limit_bytes), Trainer::new(1));
        rig.store.compress(links.remove(0));
        Self { rig, trainer }
    }

    fn write(&mut self, family: char, ids: Range<usize>, value: impl Fn(usize) -> Vec<u8>) {
        for id in ids {
            self.rig.set(&key(family, id), &value(id), Ttl::FOREVER);
            if id % 400 == 399 {
                self.learn();
            }
        }
        self.learn();
    }

    fn learn(&mut self) {
        self.rig.wait(10);
        self.rig.settle();
        self.trainer.work(Duration::ZERO);
        self.rig.wait(1);
    }

    fn dictionaries(&mut self) -> Vec<u8> {
        self.rig.store.export_dictionaries(self.rig.now)
    }

    /// The part of their length that new records of this kind are stored with.
    fn ratio(&mut self, kind: Kind) -> f64 {
        let ids = 1 << 30..(1 << 30) + 100;
        let stored = ids.clone().map(|id| {
            let (key, hash) = (key('?', id), self.rig.hasher.hash(&key('?', id)));
            self.rig.set(&key, &kind.record(id), Ttl::FOREVER);
            let chunk = self.rig.store.items.find(&key, hash).unwrap();
            self.rig.store.items.item(chunk).len()
        });
        stored.sum::<usize>() as f64 / ids.map(|id| kind.record(id).len()).sum::<usize>() as f64
    }
}

impl Rig {
    pub fn own(&self, name: &str) -> u64 {
        let rows = rows(|row| self.report().own(row));
        rows.into_iter().find(|(found, _)| found == name).expect(name).1
    }

    /// Has the store pack with a dictionary for these values, as if a trainer had sent it.
    pub fn teach(&mut self, values: impl Iterator<Item = Vec<u8>>) {
        if self.store.items.compression().is_none() {
            self.store.compress(Trainer::new(1).1.remove(0));
        }
        self.store.items.enable_compression().teach(&Vec::from_iter(values));
    }
}

fn records(kind: Kind, ids: Range<usize>) -> impl Iterator<Item = Vec<u8>> {
    ids.map(move |id| kind.record(id))
}

#[test]
fn values_of_every_length_come_back_and_are_packed_only_within_the_limits() {
    let mut rig = Rig::with_limit(4 * MIB);
    // Every byte and pair of bytes of this text recurs, so that any piece of it packs.
    let text = Kind::Order.record(0).repeat(60);
    rig.teach((0..40).map(|id| text[id..3000].to_vec()));
    let edges = (0..40).chain((40..32_760).step_by(97)).chain(32_760..32_772);
    for len in edges {
        assert!(rig.set(b"key", &text[..len], Ttl::FOREVER));
        assert_eq!(rig.read(b"key").unwrap(), text[..len]);
        assert_eq!(rig.own("compress_items"), u64::from((16..=32_768).contains(&len)), "{len}");
    }
}

#[test]
fn a_trailer_is_found_whatever_the_chain_takes() {
    let mut rig = Rig::with_limit(4 * MIB);
    rig.teach((0..4).map(|_| b"ab".repeat(200)));
    // Each `c` adds a code and a half, so the stored lengths pass every byte around two blocks.
    for count in 2500..2700 {
        let value = [b"ab".repeat(1000 + count % 2 * 8), b"ababababababababc".repeat(count / 2)];
        assert!(rig.set(b"key", &value.concat(), Ttl::FOREVER));
        assert_eq!((rig.read(b"key"), rig.own("compress_items")), (Some(value.concat()), 1));
        rig.store.check();
    }
}

#[test]
fn sizes_are_the_real_ones_and_the_saving_is_counted() {
    let [mut plain, mut packed] = [(); 2].map(|()| Rig::with_limit(MIB));
    packed.teach(records(Kind::Order, 1..300));
    let value = Kind::Order.record(0);
    let [plain_item, packed_item] = [&mut plain, &mut packed].map(|rig| {
        rig.set(b"key", &value, Ttl::FOREVER);
        let mut dumped = Vec::new();
        let mut cursor = Some(DumpCursor::default());
        while let Some(from) = cursor {
            cursor = rig.store.dump(from, rig.now, |_, item| dumped.push(item));
        }
        assert_eq!(dumped, [rig.inspect(b"key").unwrap()]);
        ItemInfo { class: 0, ..dumped[0] }
    });
    assert_eq!(plain_item, packed_item);
    assert_eq!(packed.own("compress_saved_bytes"), plain.stat("bytes") - packed.stat("bytes"));
    assert!(packed.stat("bytes") < plain.stat("bytes") / 2);
    let too_little = packed.try_once(b"key", Op::READ, &[], value.len() - 1);
    assert_eq!(too_little, Outcome::Postponed(Postponed::NeedsSpace(value.len() as u32)));
}

#[test]
fn a_value_that_gains_little_stays_as_it_is() {
    let mut rig = Rig::with_limit(MIB);
    rig.teach(records(Kind::Session, 1..300));
    let with_noise = |len| [Kind::Random.cut(0, len), Kind::Session.record(0)].concat();
    for (value, items) in [(with_noise(32), 1), (with_noise(300), 0), (Kind::Random.record(0), 0)] {
        rig.set(b"key", &value, Ttl::FOREVER);
        assert_eq!((rig.read(b"key"), rig.own("compress_items")), (Some(value), items));
    }
}

#[test]
fn a_store_learns_by_itself_and_again_when_its_data_changes() {
    let mut learner = Learner::new(2 * MIB);
    learner.write('a', 0..6000, |id| Kind::Session.record(id));
    assert!(learner.ratio(Kind::Session) < 0.5 && learner.ratio(Kind::Order) > 0.7);
    learner.write('b', 0..8000, |id| Kind::Order.record(id));
    assert!(learner.ratio(Kind::Order) < 0.3);

    // The first dictionaries go with their last items.
    let before = learner.rig.own("compress_dictionaries");
    for (family, id) in (0..8000).flat_map(|id| [('a', id), ('b', id), ('?', id % 100 + (1 << 30))])
    {
        learner.rig.run(&key(family, id), Op::Delete(Delete::default()), &[]);
    }
    assert!(before > 1 && learner.rig.own("compress_dictionaries") == 1);
    learner.rig.store.check();
}

#[test]
fn random_bytes_are_neither_learned_from_nor_keep_a_store_from_learning() {
    let mut learner = Learner::new(2 * MIB);
    learner.write('r', 0..8000, |id| Kind::Random.record(id));
    assert_eq!(learner.dictionaries(), b"");
    learner.write('s', 0..4000, |id| [Kind::Random, Kind::Session][id % 2].record(id));
    assert!(learner.ratio(Kind::Session) < 0.6);
}

/// Whether `bytes` hold any 8 bytes in a row of `secret`.
fn leaks(bytes: &[u8], secret: &[u8]) -> bool {
    let runs = HashSet::<_>::from_iter(secret.windows(8));
    bytes.windows(8).any(|run| runs.contains(run))
}

#[test]
fn a_dictionary_holds_nothing_of_one_key_however_often_it_is_written_or_repeated() {
    const ALONE: &[u8] = b"Zq7-ONLY-ONE-KEY-HAS-THIS-xW93";
    const SHARED: &[u8] = b"Jv2+MANY+KEYS+HAVE+THIS+pK58";
    let mut learner = Learner::new(4 * MIB);
    for round in 0..8 {
        for again in 0..50 {
            let value = [ALONE.repeat(1 + again % 20), Kind::Session.record(again)].concat();
            learner.rig.set(b"owner", &value, Ttl::FOREVER);
        }
        let shared = |id| [&Kind::Session.record(id)[..], SHARED].concat();
        learner.write('a', round * 50..round * 50 + 50, shared);
    }
    let dictionaries = learner.dictionaries();
    assert!(leaks(&dictionaries, SHARED) && !leaks(&dictionaries, ALONE));
}

#[test]
fn a_flush_drops_the_dictionaries_and_the_samples_wherever_they_are() {
    const SECRET: &[u8] = b"Jv2+MANY+KEYS+HAVE+THIS+pK58";
    let with_secret = |id| [&Kind::Session.record(id)[..], SECRET].concat();
    for trainer_runs_first in [false, true] {
        let mut learner = Learner::new(4 * MIB);
        learner.write('a', 0..300, with_secret);
        // Samples wait in the trainer's lesson, in its queue and in the store.
        for id in 300..1000 {
            learner.rig.set(&key('a', id), &with_secret(id), Ttl::FOREVER);
            learner.rig.settle();
        }
        assert!(leaks(&learner.dictionaries(), SECRET));
        if trainer_runs_first {
            // Its new dictionary is now on the way to the store.
            learner.trainer.work(Duration::ZERO);
        }
        learner.rig.store.flush(None, learner.rig.now);
        assert_eq!(learner.dictionaries(), b"");
        learner.rig.wait(1);
        learner.write('b', 0..1, with_secret);
        assert_eq!((learner.dictionaries(), learner.rig.own("compress_items")), (vec![], 0));

        learner.write('b', 1..500, |id| Kind::Session.record(id));
        assert!(learner.ratio(Kind::Session) < 0.6 && !leaks(&learner.dictionaries(), SECRET));
        learner.rig.store.check();
    }
}

#[test]
fn old_dictionaries_with_a_few_items_neither_stop_the_learning_nor_lose_them() {
    let mut rig = Rig::new(Settings { evict: false, ..Rig::settings(4 * MIB) });
    let value = |era: usize, id: usize| format!("{:x} {id}, ", era * 0x9e37_79b9_7f4a).repeat(9);
    for era in 1..50 {
        rig.teach((0..9).map(|id| value(era, id).into()));
        let saved_bytes = rig.own("compress_saved_bytes");
        (0..3).for_each(|id| {
            _ = rig.set(&key('k', era * 3 + id), value(era, id).as_bytes(), Ttl::FOREVER)
        });
        assert!(rig.own("compress_saved_bytes") > saved_bytes + 200, "era {era} is not packed");
        rig.wait(1000);
        rig.settle();
        rig.store.check();
    }
    assert_eq!(rig.own("compress_dictionaries"), 15);
    for id in 3..150 {
        assert_eq!(rig.read(&key('k', id)), Some(value(id / 3, id % 3).into()));
    }
}

#[test]
fn packed_values_go_to_flash_and_come_back() {
    let mut tiered = Tiered::new(disk::settings(MIB, &[16 * MIB]));
    tiered.rig.teach(records(Kind::Page, 0..200));
    let value = |id| Kind::Page.cut(id, 3000 + id % 4 * 2000);
    for id in 0..800 {
        tiered.set(&key('f', id), &value(id));
        tiered.settle();
    }
    assert!(tiered.written_bytes > 0);
    assert_eq!(tiered.rig.own("compress_items"), 800);
    let append = put(PutMode::Concat { end: End::Back, if_cas: None, vivify: false }, Ttl::FOREVER);
    for id in 0..800 {
        let mut expected = value(id);
        if id % 5 == 0 {
            tiered.run(&key('f', id), append, b"!");
            expected.push(b'!');
        }
        // The second read brings it back to memory.
        for _ in 0..3 {
            let Outcome::Found(_, found) = tiered.run(&key('f', id), Op::READ, &[]) else {
                panic!()
            };
            assert_eq!(found.unwrap(), expected);
        }
    }
    assert!(tiered.reads > 100 && tiered.rig.own("compress_items") == 640);
    tiered.rig.store.check();
}

#[test]
fn misses_are_predicted_by_the_packed_sizes() {
    const REQUESTS: u64 = 40_000;
    let values = Vec::from_iter(records(Kind::Order, 0..100));
    let replay = |limit_bytes, row: &str| {
        let mut rig = Rig::new(Settings { shards: 2, ..Rig::settings(limit_bytes) });
        rig.teach(values.iter().cloned());
        let mut rng = fastrand::Rng::with_seed(1);
        for id in (0..REQUESTS).map(|_| (16e3 * rng.f64().powi(3)) as usize) {
            if rig.read(&key('k', id)).is_none() {
                rig.set(&key('k', id), &values[id % 100], Ttl::FOREVER);
            }
            rig.wait(1);
        }
        rows(|row| rig.report().sizing(row)).into_iter().find(|(name, _)| name == row).unwrap().1
    };
    let (guess, real) = (replay(2 * MIB, "50:misses"), replay(MIB, "100:misses"));
    assert!(guess.abs_diff(real) < REQUESTS / 50, "{guess} for {real}");
}
