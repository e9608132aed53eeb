//! The misses that a store predicts for other amounts of memory, beside those of real stores.

use fastrand::Rng;

use super::*;

const LIMIT_BYTES: usize = 4 * MIB;
const REQUESTS: usize = 60_000;

/// Gives a key's id, its value's length and its TTL.
type Workload = fn(&mut Rng) -> (usize, usize, Ttl);

/// Reads as a look-aside client would, and returns `stats sizing`.
fn replay(limit_bytes: usize, workload: Workload) -> Vec<(String, u64)> {
    let mut rig = Rig::new(Settings { shards: 2, ..Rig::settings(limit_bytes) });
    let (mut rng, value) = (Rng::with_seed(1), vec![0; MIB]);
    for _ in 0..REQUESTS {
        let (id, len, ttl) = workload(&mut rng);
        if rig.read(&key('k', id)).is_none() {
            rig.set(&key('k', id), &value[..len], ttl);
        }
        rig.wait(1);
    }
    rows(|row| rig.report().sizing(row))
}

fn value_of(rows: &[(String, u64)], name: &str) -> u64 {
    rows.iter().find(|(found, _)| found == name).expect(name).1
}

fn assert_predicts(workload: Workload) {
    let predicted = replay(LIMIT_BYTES, workload);
    for percent in [50, 200] {
        let real = value_of(&replay(LIMIT_BYTES * percent / 100, workload), "100:misses");
        let guess = value_of(&predicted, &format!("{percent}:misses"));
        assert_eq!(value_of(&predicted, &format!("{percent}:gets")), REQUESTS as u64);
        assert!(real.abs_diff(guess) < REQUESTS as u64 / 50, "{guess} for {real} at {percent}%");
    }
}

fn skewed(rng: &mut Rng, keys: f64) -> usize {
    (keys * rng.f64().powi(3)) as usize
}

#[test]
fn misses_are_predicted_beside_a_key_with_half_of_the_traffic() {
    assert_predicts(|rng| (skewed(rng, 12e3) * rng.usize(..2), 1000, Ttl::FOREVER));
}

#[test]
fn misses_are_predicted_where_a_few_values_take_most_of_the_memory() {
    assert_predicts(|rng| {
        let id = skewed(rng, 12e3);
        (id, if id % 40 == 39 { 30_000 } else { 200 }, Ttl::FOREVER)
    });
}

#[test]
fn misses_are_predicted_where_half_of_the_items_expire() {
    assert_predicts(|rng| {
        let id = skewed(rng, 16e3);
        (id, 1000, [Ttl::FOREVER, Ttl::Secs(2)][id % 2])
    });
}

#[test]
fn evictions_are_counted_by_age_until_a_reset() {
    let mut rig = Rig::with_limit(MIB);
    rig.fill('o', 0..500, 1000, Ttl::FOREVER);
    rig.wait(30_000);
    rig.fill('n', 0..2000, 1000, Ttl::FOREVER);
    let (ages, all) = (rows(|row| rig.report().sizing(row)), rig.report().evictions());
    let found = ["le_15", "le_60", "count", "sum"]
        .map(|row| value_of(&ages, &format!("eviction_age:{row}")));
    assert_eq!(found, [all - 500, all, all, 500 * 30]);
    rig.store.reset_counters();
    assert!(rows(|row| rig.report().sizing(row)).iter().all(|(_, value)| *value == 0));
}
