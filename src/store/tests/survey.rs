//! What a survey and the log of evictions tell of a store.

use super::{KIB, MIB, Rig};
use crate::op::Ttl;
use crate::store::Survey;

/// The items and bytes of the family `a`, as a survey with this seed estimates them.
fn estimate(rig: &Rig, seed: u64) -> (f64, f64) {
    let (mut survey, mut items, mut bytes) = (Survey::new(16384, seed), 0.0, 0.0);
    let mut add = |key: &[u8], count: f64, bytes_each: usize| {
        if key[0] == b'a' {
            items += count;
            bytes += count * bytes_each as f64;
        }
    };
    while !rig.store.survey(&mut survey, rig.now, &mut add) {}
    (items, bytes)
}

#[test]
fn a_tenth_of_the_memory_is_estimated_within_a_tenth_whatever_the_size_of_its_items() {
    for len in [10, 3 * KIB, 100 * KIB, MIB] {
        let mut rig = Rig::with_limit(64 * MIB);
        let count = 3 * MIB / (len + 50) + 1;
        rig.fill('a', 0..count, len, Ttl::FOREVER);
        let truth = rig.report().bytes() as f64;
        rig.fill('b', 0..60_000, 400, Ttl::FOREVER);
        for (items, bytes) in (0..5).map(|seed| estimate(&rig, seed)) {
            assert!((bytes / truth - 1.0).abs() < 0.1, "{len}: {bytes} for {truth}");
            assert!((items / count as f64 - 1.0).abs() < 0.1, "{len}: {items} for {count}");
        }
    }
}

#[test]
fn a_small_store_is_counted_exactly_without_its_dead_items() {
    let mut rig = Rig::with_limit(8 * MIB);
    rig.fill('a', 0..100, 10, Ttl::FOREVER);
    rig.fill('a', 100..103, 40 * KIB, Ttl::FOREVER);
    let truth = rig.report().bytes() as f64;
    rig.fill('a', 200..300, 10, Ttl::Secs(1));
    rig.now = rig.now + std::time::Duration::from_secs(2);
    let (items, bytes) = estimate(&rig, 0);
    assert_eq!((items.round(), bytes.round()), (103.0, truth));
}

#[test]
fn the_notes_on_evictions_stand_for_all_of_them_even_when_the_log_overflows() {
    for stride in [1, 8] {
        let mut rig = Rig::with_limit(2 * MIB);
        rig.store.eviction_log().set_stride(stride);
        rig.fill('a', 0..30_000, 100, Ttl::FOREVER);
        let mut evictions = 0.0;
        let missed = rig.store.eviction_log().drain(|key, item, weight| {
            assert_eq!((key.len(), item.len), (20, 100));
            evictions += weight;
        });
        assert_eq!(missed > 0, stride == 1);
        assert!((evictions / rig.stat("evictions") as f64 - 1.0).abs() < 0.1);
    }
}
