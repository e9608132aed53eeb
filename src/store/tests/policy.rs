//! What eviction keeps. The same defaults must pass all of these.

use super::*;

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
