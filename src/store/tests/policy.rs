//! What eviction keeps. The same defaults must pass all of these.

use super::disk::{self, Tiered};
use super::*;
use crate::op::Get;

const LIMIT_BYTES: usize = 2 * MIB;

/// The keys whose items, with values of `len` bytes, take `percent` of the limit.
fn taking(percent: usize, len: usize) -> Range<usize> {
    0..LIMIT_BYTES * percent / 100 / (len + 60)
}

/// Reads each key, stores those that miss, and returns the share of hits.
fn pass(rig: &mut Rig, family: char, ids: Range<usize>, len: usize, ttl: Ttl) -> f64 {
    let value = pattern(0, len);
    let misses = ids.clone().map(|id| key(family, id));
    let misses = misses.filter(|key| rig.read(key).is_none() && rig.set(key, &value, ttl)).count();
    1.0 - misses as f64 / ids.len() as f64
}

#[test]
fn a_hot_set_outlives_writes_of_three_times_the_memory() {
    for (full_percent, scan_ttl) in [(0, Ttl::FOREVER), (100, Ttl::FOREVER), (100, Ttl::Secs(30))] {
        let mut rig = Rig::with_limit(LIMIT_BYTES);
        rig.fill('f', taking(full_percent, 1000), 1000, Ttl::FOREVER);
        for _ in 0..2 {
            pass(&mut rig, 'h', taking(25, 1000), 1000, Ttl::FOREVER);
        }
        rig.fill('s', taking(300, 1000), 1000, scan_ttl);
        assert_eq!(rig.share_held('h', taking(25, 1000)), 1.0);
    }
}

#[test]
fn memory_follows_a_shift_in_size_within_one_pass() {
    for (before, after) in [(100, 8192), (8192, 100)] {
        let mut rig = Rig::with_limit(LIMIT_BYTES);
        rig.fill('o', taking(120, before), before, Ttl::FOREVER);
        pass(&mut rig, 'n', taking(80, after), after, Ttl::FOREVER);
        assert_eq!(pass(&mut rig, 'n', taking(80, after), after, Ttl::FOREVER), 1.0);
    }
}

#[test]
fn a_new_working_set_takes_over_from_a_well_read_one_within_a_few_passes() {
    for (before, after) in [(1000, 1000), (100, 4000), (8000, 100)] {
        for percent in [30, 75] {
            let mut rig = Rig::with_limit(LIMIT_BYTES);
            for _ in 0..5 {
                pass(&mut rig, 'o', taking(90, before), before, Ttl::FOREVER);
            }
            let hits =
                [(); 4].map(|()| pass(&mut rig, 'n', taking(percent, after), after, Ttl::FOREVER));
            assert!(hits[3] > 0.95, "{hits:?} going from {before} to {after} bytes at {percent}%");
        }
    }
}

#[test]
fn a_loop_somewhat_larger_than_memory_still_hits() {
    let mut rig = Rig::with_limit(LIMIT_BYTES);
    let hits = [(); 8].map(|()| pass(&mut rig, 'k', taking(130, 1000), 1000, Ttl::FOREVER));
    assert!(hits[4..].iter().sum::<f64>() / 4.0 > 0.3, "{hits:?}");
}

#[test]
fn warm_gives_way_when_keys_are_used_again_soon_and_then_never() {
    let mut rig = Rig::with_limit(LIMIT_BYTES);
    let (mut rng, reach) = (fastrand::Rng::with_seed(1), taking(35, 1000).end);
    let mut due = vec![Vec::new(); 20 * reach];
    let mut hits = Vec::new();
    for id in 0..19 * reach {
        rig.fill('k', id..id + 1, 1000, Ttl::FOREVER);
        due[id + rng.usize(..reach)].push(id);
        hits.extend(
            due[id].iter().map(|&old| pass(&mut rig, 'k', old..old + 1, 1000, Ttl::FOREVER)),
        );
    }
    let late = &hits[hits.len() - 2 * reach..];
    assert!(late.iter().sum::<f64>() > 0.9 * late.len() as f64);
}

#[test]
fn short_lived_items_may_use_all_memory_but_cannot_hold_on_to_it() {
    let mut rig = Rig::with_limit(LIMIT_BYTES);
    rig.fill('t', taking(85, 1000), 1000, Ttl::Secs(60));
    assert_eq!(rig.share_held('t', taking(85, 1000)), 1.0);
    rig.fill('k', taking(75, 1000), 1000, Ttl::FOREVER);
    assert_eq!(rig.share_held('k', taking(75, 1000)), 1.0);
}

#[test]
fn a_busy_item_stays_although_every_use_rewrites_it() {
    let mut rig = Rig::with_limit(LIMIT_BYTES);
    rig.set(b"busy", b"", Ttl::FOREVER);
    for id in taking(300, 1000) {
        rig.fill('s', id..id + 1, 1000, Ttl::FOREVER);
        if id % 500 == 0 {
            assert!(rig.read(b"busy").is_some());
            rig.set(b"busy", &pattern(0, id), Ttl::FOREVER);
        }
    }
}

/// A store without flash, one whose log soon wraps, and one that fills up with stubs.
fn every_kind_of_store() -> [Tiered; 3] {
    let with_flash = |bytes| Tiered::new(disk::settings(LIMIT_BYTES, &[bytes]));
    let plain = Tiered { rig: Rig::with_limit(LIMIT_BYTES), ..with_flash(2 * LIMIT_BYTES) };
    [plain, with_flash(2 * LIMIT_BYTES), with_flash(32 * LIMIT_BYTES)]
}

/// Writes keys of `family` that take `percent` of the limit, and lets the disk keep up.
fn flood(tiered: &mut Tiered, family: char, percent: usize, len: usize, ttl: Ttl) {
    for id in taking(percent, len) {
        tiered.rig.fill(family, id..id + 1, len, ttl);
        tiered.rig.wait(3);
        tiered.settle();
    }
}

/// Fills the store with items that are read often, which leaves new ones the least room.
fn fill_with_popular_items(tiered: &mut Tiered) {
    flood(tiered, 'o', 1500, 1000, Ttl::FOREVER);
    for _ in 0..4 {
        tiered.hits('p', taking(90, 1000), 1000);
        let absent = taking(90, 1000).filter(|&id| tiered.rig.inspect(&key('p', id)).is_none());
        let absent: Vec<_> = absent.collect();
        tiered.fill('p', absent.into_iter(), 1000);
    }
}

#[test]
fn a_size_that_holds_little_outlives_a_flood_of_another() {
    for (rare, common) in
        [(400, 100_000), (400, 700), (1000, 600), (30_000, 600), (80_000, 200_000)]
    {
        for mut tiered in every_kind_of_store() {
            flood(&mut tiered, 'r', 4, rare, Ttl::Secs(1800));
            flood(&mut tiered, 'f', 500, common, Ttl::FOREVER);
            assert_eq!(tiered.rig.share_held('r', taking(4, rare)), 1.0, "{rare} among {common}");
            tiered.rig.store.check();
        }
    }
}

#[test]
fn a_size_that_holds_little_outlives_popular_items_of_many_sizes() {
    let (mut rig, mut rng) = (Rig::with_limit(8 * LIMIT_BYTES), fastrand::Rng::with_seed(1));
    rig.fill('r', taking(8, 400), 400, Ttl::Secs(1800));
    for _ in 0..20_000 {
        let id = (8000.0 * rng.f64().powi(4)) as usize;
        pass(&mut rig, 'p', id..id + 1, 4000 + id * 7919 % 20_000, Ttl::FOREVER);
    }
    assert!(rig.store.evicted_bytes() as usize > 3 * 8 * LIMIT_BYTES);
    assert_eq!(rig.share_held('r', taking(8, 400)), 1.0);
    rig.store.check();
}

#[test]
fn a_size_keeps_its_shelter_in_a_store_that_has_given_memory_away() {
    let mut rig = Rig::with_limit(LIMIT_BYTES);
    rig.fill('r', taking(4, 400), 400, Ttl::FOREVER);
    rig.store.set_allowance(LIMIT_BYTES / 2);
    rig.fill('f', taking(300, 9000), 9000, Ttl::FOREVER);
    assert_eq!(rig.share_held('r', taking(4, 400)), 1.0);
}

#[test]
fn a_size_that_nobody_uses_keeps_a_twentieth_of_the_memory_for_a_day() {
    let mut rig = Rig::with_limit(LIMIT_BYTES);
    rig.fill('o', taking(100, 400), 400, Ttl::FOREVER);
    for (family, share) in [('a', 0.045..0.055), ('b', 0.045..0.055), ('c', 0.0..0.001)] {
        rig.fill(family, taking(300, 1000), 1000, Ttl::FOREVER);
        assert!(share.contains(&rig.share_held('o', taking(100, 400))), "after {family}");
        rig.wait(13 * 3_600_000);
    }
}

#[test]
fn a_write_does_not_wait_while_a_long_run_of_rare_items_is_spared() {
    let mut rig = Rig::with_limit(16 * MIB);
    rig.fill('r', 0..12_000, 1, Ttl::FOREVER);
    rig.fill('f', 0..5000, 8000, Ttl::FOREVER);
    assert_eq!((rig.stat("store_postponed"), rig.share_held('r', 0..12_000)), (0, 1.0));
}

#[test]
fn a_new_value_outlives_writes_of_a_quarter_of_the_memory() {
    for mut tiered in every_kind_of_store() {
        fill_with_popular_items(&mut tiered);
        // New keys, keys that were evicted lately, and keys at every place in every queue.
        let old = taking(1500, 1000).rev().step_by(50).take(40).map(|id| key('o', id));
        let popular = taking(90, 1000).step_by(50).map(|id| key('p', id));
        let keys: Vec<_> = (0..10).map(|id| key('n', id)).chain(old).chain(popular).collect();
        for (key, ttl) in keys.iter().zip([Ttl::FOREVER, Ttl::Secs(4)].into_iter().cycle()) {
            assert!(tiered.rig.set(key, &[1; 1000], ttl));
            tiered.settle();
        }
        // Reads of all other items must not hasten their end.
        for family in ['a', 'b', 'c'] {
            tiered.hits('p', taking(90, 1000).filter(|id| id % 50 > 0), 1000);
            flood(&mut tiered, family, 7, 1000, Ttl::Secs(30));
        }
        assert_eq!(keys.iter().position(|key| tiered.rig.inspect(key).is_none()), None);
    }
}

#[test]
fn a_lock_outlives_any_flood_until_it_stops_being_one() {
    let (ttl, value) = (Ttl::Secs(30), [1; 1000]);
    let lease = Op::Get(Get { vivify: Some(ttl), ..Get::READ });
    let persist = Op::Get(Get { touch: Some(Ttl::FOREVER), ..Get::READ });
    let (add, set) = (put(PutMode::Add, ttl), put(PutMode::Set, Ttl::Secs(300)));
    let histories: [(&[Op], bool); 6] = [
        (&[add], true),
        (&[add, put(PutMode::Replace, Ttl::Secs(300))], true),
        (&[add, persist], false),
        (&[put(PutMode::Add, Ttl::FOREVER)], false),
        (&[lease, set], false),
        (&[set, add], false),
    ];
    for flood_ttl in [Ttl::FOREVER, ttl] {
        let mut rig = Rig::with_limit(LIMIT_BYTES);
        for (id, (ops, _)) in histories.iter().enumerate() {
            for op in *ops {
                rig.run(&key('l', id), *op, if *op == lease { &[] } else { &value });
            }
        }
        // The flood is read, so that it displaces items from WARM as well.
        for id in taking(300, 1000) {
            (0..3).for_each(|_| _ = pass(&mut rig, 'f', id..id + 1, 1000, flood_ttl));
        }
        for (id, (ops, is_kept)) in histories.iter().enumerate() {
            assert_eq!(rig.inspect(&key('l', id)).is_some(), *is_kept, "{ops:?}");
        }
    }
}

#[test]
fn a_lock_outlives_a_flood_that_fills_the_store_with_stubs() {
    for mut tiered in every_kind_of_store() {
        fill_with_popular_items(&mut tiered);
        for id in taking(4, 1000) {
            tiered.run(&key('l', id), put(PutMode::Add, Ttl::Secs(30)), &[1; 1000]);
        }
        flood(&mut tiered, 'f', 300, 1000, Ttl::FOREVER);
        assert_eq!(tiered.rig.share_held('l', taking(4, 1000)), 1.0);
    }
}

#[test]
fn items_made_by_add_cannot_hold_on_to_more_than_a_twentieth_of_the_memory() {
    let mut rig = Rig::with_limit(LIMIT_BYTES);
    for id in taking(85, 1000) {
        rig.run(&key('l', id), put(PutMode::Add, Ttl::Secs(3600)), &[1; 1000]);
    }
    assert_eq!(rig.share_held('l', taking(85, 1000)), 1.0);
    rig.fill('k', taking(85, 1000), 1000, Ttl::FOREVER);
    assert_eq!(rig.share_held('k', taking(85, 1000)), 1.0);
}
