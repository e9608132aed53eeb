//! Memory goes where it is needed: between sizes, from the dead to the living, and back to the
//! system.

use super::*;
use crate::op::{Delete, End, MAX_KEY_BYTES};

const EVICTING: Answer = Outcome::Postponed(Postponed::Evicting);

fn without_eviction(limit_bytes: usize) -> Rig {
    Rig::new(Settings { evict: false, ..Rig::settings(limit_bytes) })
}

/// Stores until the store refuses, and says how many it took.
fn fill_up(rig: &mut Rig, family: char, len: usize, ttl: impl Fn(usize) -> Ttl) -> usize {
    (0..).take_while(|&id| rig.set(&key(family, id), &pattern(id, len), ttl(id))).count()
}

#[test]
fn a_full_store_is_mostly_keys_and_values() {
    for (len, least) in [(32, 0.55), (300, 0.85), (3000, 0.93), (20_000, 0.95)] {
        let mut rig = Rig::with_limit(4 * MIB);
        rig.fill('k', 0..4 * MIB / (20 + len), len, Ttl::FOREVER);
        let report = rig.report();
        let density = (report.item_count() as usize * (20 + len)) as f64 / (4 * MIB) as f64;
        assert!(density > least, "{density} for values of {len} bytes");
        assert!(report.committed_bytes() as usize <= 4 * MIB);
    }
}

#[test]
fn the_smallest_store_takes_overwrites_and_extends_the_largest_value() {
    let mut rig = Rig::with_limit(2 * MIB);
    let long_key = [b'k'; MAX_KEY_BYTES];
    for end in [End::Back, End::Front] {
        rig.fill('t', 0..40_000, 0, Ttl::FOREVER);
        for (mode, len) in
            [(PutMode::Set, MIB), (PutMode::Replace, MIB), (PutMode::Replace, MIB - 9)]
        {
            let op = Op::Put(Put {
                mode,
                flags: 1,
                ttl: Ttl::FOREVER,
                new_cas: None,
                binary_key: false,
            });
            assert!(matches!(rig.run(&long_key, op, &pattern(len, len)), Outcome::Stored { .. }));
        }
        let concat = put(PutMode::Concat { end, if_cas: None, vivify: false }, Ttl::FOREVER);
        rig.run(&long_key, concat, b"nine more");
        let mut parts = [pattern(MIB - 9, MIB - 9), b"nine more".to_vec()];
        parts.rotate_left(usize::from(end == End::Front));
        assert!(rig.read(&long_key) == Some(parts.concat()));
        rig.store.check();
    }
}

#[test]
fn eight_overlapping_large_values_are_all_kept_even_among_well_read_items() {
    let mut rig = Rig::with_limit(20 * MIB);
    for id in 0..25_000 {
        rig.fill('s', id..id + 1, 1000, Ttl::FOREVER);
        rig.read(&key('s', id));
    }
    let mut waiting: Vec<_> = (0..8).collect();
    while !waiting.is_empty() {
        let set = put(PutMode::Set, Ttl::FOREVER);
        waiting.retain(|&id| rig.try_once(&key('l', id), set, &pattern(id, MIB), 0) == EVICTING);
    }
    assert!((0..8).all(|id| rig.read(&key('l', id)) == Some(pattern(id, MIB))));
}

#[test]
fn a_postponed_write_finishes_although_others_keep_wanting_its_room() {
    let mut rig = Rig::with_limit(4 * MIB);
    rig.fill('t', 0..80_000, 0, Ttl::FOREVER);
    let (set, large) = (put(PutMode::Set, Ttl::FOREVER), pattern(1, MIB));
    assert_eq!(rig.try_once(b"abandoned", set, &large, 0), EVICTING);
    let mut tries = 0;
    while rig.try_once(b"large", set, &large, 0) == EVICTING {
        for id in 0..2000 {
            assert_ne!(rig.try_once(&key('u', tries * 2000 + id), set, b"", 0), EVICTING);
        }
        rig.wait(100);
        tries += 1;
        assert!(tries < 30);
    }
    assert!(rig.read(b"large") == Some(large));
    assert_eq!(rig.stat("cmd_set"), 80_001 + tries as u64 * 2000);
    rig.store.check();
}

#[test]
fn unread_items_are_swept_within_a_second_of_expiring() {
    let mut rig = Rig::with_limit(4 * MIB);
    for id in 0..3000 {
        rig.set(&key('k', id), &pattern(id, 1000), Ttl::Secs([3600, 1, 600, 2][id % 4]));
    }
    for _ in 0..30 {
        rig.wait(100);
        rig.settle();
    }
    assert_eq!((rig.report().item_count(), rig.stat("expired_unfetched")), (1500, 1500));
}

#[test]
fn new_items_of_any_size_take_the_room_of_dead_ones_before_that_of_live_ones() {
    for (len, flushes) in [(1000, false), (4000, false), (50_000, false), (1000, true)] {
        let mut rig = Rig::with_limit(4 * MIB);
        for id in 0..3400 {
            rig.set(&key('k', id), &pattern(id, 1000), Ttl::Secs([3600, 100][id % 2]));
        }
        if flushes {
            rig.store.flush(None, rig.now);
        } else {
            rig.wait(100_000);
        }
        rig.fill('n', 0..1_900_000 / len, len, Ttl::FOREVER);
        assert_eq!(rig.report().evictions(), 0);
        rig.store.check();
    }
}

#[test]
fn without_eviction_a_write_is_refused_only_when_dead_items_and_gaps_are_used_up() {
    let mut rig = without_eviction(2 * MIB);
    let small =
        fill_up(&mut rig, 's', 100, |id| [Ttl::FOREVER, Ttl::FOREVER, Ttl::Secs(1)][id % 3]);
    for id in (1..small).step_by(3) {
        rig.run(&key('s', id), Op::Delete(Delete::default()), &[]);
    }
    rig.wait(1000);
    let large = fill_up(&mut rig, 'l', 8000, |_| Ttl::FOREVER);
    assert!(large * 8000 > small * 2 / 3 * 148 * 95 / 100, "{large} after {small}");
    assert!((0..small).step_by(3).all(|id| rig.read(&key('s', id)) == Some(pattern(id, 100))));
    assert_eq!((rig.stat("evictions"), rig.stat("store_no_memory")), (0, 2));
}

#[test]
fn without_eviction_a_full_store_still_overwrites_and_a_failed_set_drops_the_old_value() {
    let mut rig = without_eviction(MIB);
    fill_up(&mut rig, 'k', 40_000, |_| Ttl::FOREVER);
    assert!(rig.set(&key('k', 0), &pattern(9, 40_000), Ttl::FOREVER));
    let larger = pattern(0, 400_000);
    assert_eq!(
        rig.run(&key('k', 0), put(PutMode::Replace, Ttl::FOREVER), &larger),
        Outcome::OutOfMemory
    );
    assert_eq!(rig.read(&key('k', 0)), Some(pattern(9, 40_000)));
    assert!(!rig.set(&key('k', 0), &larger, Ttl::FOREVER));
    assert_eq!(rig.read(&key('k', 0)), None);
}

#[test]
fn a_flush_does_little_at_once_and_its_memory_comes_back_in_slices() {
    let mut rig = Rig::with_limit(4 * MIB);
    rig.fill('k', 0..60_000, 30, Ttl::FOREVER);
    let items = rig.report().item_count();
    rig.store.flush(None, rig.now);
    assert!(rig.report().item_count() > items - 512);
    rig.set(b"new", b"v", Ttl::FOREVER);
    assert!(rig.settle() > 100);
    assert_eq!((rig.report().item_count(), rig.read(b"new")), (1, Some(b"v".to_vec())));
    assert!(rig.report().committed_bytes() as usize <= 64 * KIB);
    assert_eq!(rig.store.maintenance_due(), None);
}

#[test]
fn a_lowered_limit_is_reached_under_load_with_the_useful_items_kept_and_can_be_raised_again() {
    let mut rig = Rig::with_limit(8 * MIB);
    rig.fill('k', 0..30_000, 200, Ttl::FOREVER);
    for id in 0..20 {
        rig.set(&key('l', id), &pattern(id, 40_000), Ttl::FOREVER);
        rig.read(&key('l', id));
    }
    assert!(rig.store.set_limit(2 * MIB));
    for turn in 0..400 {
        rig.fill('n', turn * 50..(turn + 1) * 50, 200, Ttl::FOREVER);
        rig.store.maintain(rig.now);
    }
    assert!(rig.report().committed_bytes() as usize <= 2 * MIB);
    assert!(rig.store.set_limit(32 * MIB));
    let evictions = rig.report().evictions();
    rig.fill('m', 0..25, MIB, Ttl::FOREVER);
    assert_eq!(rig.report().evictions(), evictions);
    assert!((0..20).all(|id| rig.read(&key('l', id)) == Some(pattern(id, 40_000))));
    rig.store.check();
}

#[test]
fn a_store_that_may_not_evict_rests_above_a_lowered_limit_until_items_go() {
    let mut rig = without_eviction(4 * MIB);
    rig.fill('k', 0..3000, 1000, Ttl::Secs(100));
    assert!(rig.store.set_limit(2 * MIB));
    rig.settle();
    assert!(!rig.set(b"new", &pattern(0, 50_000), Ttl::FOREVER));
    assert_eq!(rig.report().item_count(), 3000);
    rig.wait(100_000);
    rig.settle();
    assert!(rig.report().committed_bytes() as usize <= 2 * MIB);
}

#[test]
fn churning_sizes_and_ttls_leave_the_store_as_roomy_as_a_new_one() {
    let bytes_held = |rig: &mut Rig| {
        rig.fill('k', 0..20_000, 300, Ttl::FOREVER);
        rig.settle();
        rig.report().bytes()
    };
    let (mut rig, mut rng) = (Rig::with_limit(4 * MIB), fastrand::Rng::with_seed(1));
    let new = bytes_held(&mut rig);
    for round in 0..20 {
        let most = 50 << rng.u32(..12);
        for id in 0..(8 * MIB / most).min(10_000) {
            let ttl = [Ttl::FOREVER, Ttl::Secs(rng.u32(1..120))][id % 2];
            rig.set(&key('c', round * MIB + id), &pattern(id, rng.usize(..most)), ttl);
        }
        rig.wait(30_000);
        rig.store.maintain(rig.now);
    }
    // Rare sizes are sheltered for a day.
    rig.wait(25 * 3_600_000);
    let old = bytes_held(&mut rig);
    // The tables shrink with a margin, which is a few of these 255 pages.
    assert!(old * 100 > new * 96, "{old} bytes where there were {new}");
}

#[test]
fn the_index_is_sized_ahead_for_expected_items_as_far_as_the_limit_makes_sense_of_it() {
    let mut rig = Rig::new(Settings { expected_items: usize::MAX, ..Rig::settings(8 * MIB) });
    rig.settle();
    assert!((128 * KIB..256 * KIB).contains(&(rig.stat("hash_bytes") as usize)));
}

#[test]
fn the_largest_store_costs_nothing_until_it_is_used() {
    let mut rig = Rig::with_limit(usize::MAX);
    assert!(rig.set(b"k", b"v", Ttl::Secs(1)));
    assert!(rig.report().committed_bytes() as usize <= 64 * KIB);
}
