//! Expiry, flushing, CAS and counters, by example.

use super::*;
use crate::op::{Count, Delete, Direction, End, Get, Missing, ShardId};
use crate::store::QuickRead;

#[test]
fn a_lock_with_a_ttl_of_one_lives_a_full_second_whenever_it_is_taken() {
    let mut rig = Rig::with_limit(MIB);
    let lock = put(PutMode::Add, Ttl::Secs(1));
    for _ in 0..200 {
        assert!(matches!(rig.run(b"lock", lock, b"mine"), Outcome::Stored { .. }));
        rig.wait(999);
        rig.settle();
        assert_eq!(rig.run(b"lock", lock, b"yours"), Outcome::NotStored);
        rig.wait(1);
    }
}

#[test]
fn an_item_stored_at_the_instant_of_a_flush_and_after_it_survives() {
    let mut rig = Rig::with_limit(MIB);
    for round in 0..1000 {
        rig.set(&key('k', round + 1), b"v", Ttl::FOREVER);
        assert!(rig.read(&key('k', round + 1)).is_some() && rig.read(&key('k', round)).is_none());
        rig.store.flush(None, rig.now);
    }
    rig.store.check();
}

#[test]
fn a_delayed_flush_also_ends_what_is_stored_while_it_waits() {
    let mut rig = Rig::with_limit(MIB);
    let at = rig.now + Duration::from_millis(2500);
    rig.store.flush(Some(rig.now + Duration::from_secs(1)), rig.now);
    rig.store.flush(Some(at), rig.now);
    rig.set(b"before", b"v", Ttl::FOREVER);
    rig.wait(2499);
    rig.set(b"during", b"v", Ttl::FOREVER);
    assert!(rig.read(b"before").is_some());
    assert_eq!(rig.store.maintenance_due(), Some(at));
    rig.wait(1);
    rig.set(b"after", b"v", Ttl::FOREVER);
    assert_eq!(
        [&b"before"[..], b"during", b"after"].map(|key| rig.read(key).is_some()),
        [false, false, true]
    );
}

#[test]
fn cas_values_rise_and_no_two_shards_share_one() {
    let mut seen = std::collections::BTreeSet::from([0]);
    for shard in 0..64 {
        let mut rig =
            Rig::new(Settings { shard: ShardId(shard), shards: 64, ..Settings::default() });
        let mut last = 0;
        for _ in 0..10 {
            rig.set(b"k", b"v", Ttl::FOREVER);
            let cas = rig.inspect(b"k").unwrap().cas;
            assert!(cas > last && seen.insert(cas));
            last = cas;
        }
    }
}

#[test]
fn a_read_that_needs_more_room_leaves_no_trace() {
    let mut rig = Rig::with_limit(MIB);
    rig.set(b"k", b"12345", Ttl::FOREVER);
    let (item, stats) = (rig.inspect(b"k"), rows(|row| rig.report().general(row)));
    for op in [Op::READ, Op::Get(Get { touch: Some(Ttl::EXPIRED), ..Get::READ })] {
        assert_eq!(rig.try_once(b"k", op, &[], 4), Outcome::Postponed(Postponed::NeedsSpace(5)));
    }
    assert_eq!((rig.inspect(b"k"), rows(|row| rig.report().general(row))), (item, stats));
}

#[test]
fn an_idle_store_asks_for_maintenance_only_when_something_expires() {
    let mut rig = Rig::with_limit(4 * MIB);
    rig.fill('f', 0..5000, 10, Ttl::FOREVER);
    assert_eq!(rig.store.maintenance_due(), None);
    for id in 0..80 {
        rig.set(&key('t', id), b"v", Ttl::Secs(100));
        rig.wait(125);
    }
    let mut wake_ups = 0;
    while let Some(due) = rig.store.maintenance_due() {
        assert!(due.secs() >= 100);
        rig.now = due;
        rig.settle();
        wake_ups += 1;
    }
    assert_eq!((wake_ups, rig.report().item_count()), (21, 5000));
}

#[test]
fn every_request_is_counted_once_and_a_reset_keeps_only_the_contents() {
    let mut rig = Rig::with_limit(MIB);
    let count = |direction| {
        let (missing, if_cas, new_cas, touch) = (Missing::Miss, None, None, None);
        Op::Count(Count { direction, delta: 1, signed: false, missing, if_cas, new_cas, touch })
    };
    rig.set(b"hit", b"1", Ttl::FOREVER);
    let swap = put(
        PutMode::Swap { cas: rig.inspect(b"hit").unwrap().cas, allow_stale: false },
        Ttl::FOREVER,
    );
    let touch = Op::Get(Get { touch: Some(Ttl::FOREVER), ..Get::READ });
    let delete = Op::Delete(Delete::default());
    for op in [swap, swap, Op::READ, touch, count(Direction::Up), count(Direction::Down), delete] {
        rig.run(b"hit", op, b"2");
        rig.run(b"miss", op, b"2");
    }
    rig.set(b"brief", b"v", Ttl::Secs(1));
    rig.set(b"kept", b"v", Ttl::FOREVER);
    rig.wait(1000);
    rig.read(b"brief");
    let counted = |rig: &Rig| {
        let rows = rows(|row| rig.report().general(row)).into_iter();
        let rows = rows.filter(|(name, count)| {
            *count > 0 && !name.starts_with("hash") && !name.starts_with("slab")
        });
        rows.map(|(name, count)| format!("{name}={count}")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        counted(&rig),
        "cmd_get=3 cmd_set=7 cmd_touch=2 get_hits=1 get_misses=2 get_expired=1 delete_misses=1 \
         delete_hits=1 incr_misses=1 incr_hits=1 decr_misses=1 decr_hits=1 cas_misses=2 cas_hits=1 \
         cas_badval=1 touch_hits=1 touch_misses=1 bytes=33 curr_items=1 total_items=4 \
         expired_unfetched=1 reclaimed=1"
    );
    rig.store.reset_counters();
    assert_eq!(counted(&rig), "bytes=33 curr_items=1");
}

#[test]
fn merged_reports_list_each_item_under_the_class_that_it_shows() {
    let (mut report, mut classes) = (Report::default(), Vec::new());
    for _ in 0..2 {
        let mut rig = Rig::with_limit(4 * MIB);
        for len in [0, 100, 2000, 5000, MIB] {
            rig.set(&key('k', len), &pattern(0, len), Ttl::FOREVER);
            classes.push(rig.inspect(&key('k', len)).unwrap().class);
        }
        assert!((0..=u8::MAX).all(|class| rig.store.has_class(class) == classes.contains(&class)));
        report.merge(&rig.report());
    }
    let (items, slabs) = (rows(|row| report.items(row)), rows(|row| report.slabs(row)));
    for class in classes {
        assert!((1..=63).contains(&class));
        assert!(items.contains(&(format!("items:{class}:number"), 2)));
        assert!(slabs.contains(&(format!("{class}:cmd_set"), 2)));
    }
    let per_page = |id| slabs.iter().find(|(name, _)| *name == format!("{id}:chunks_per_page"));
    assert!(slabs.contains(&("2:total_chunks".into(), 2 * per_page(2).unwrap().1)));
    let sizes = rows(|row| report.sizes(row));
    assert_eq!((sizes.len(), &sizes[1], report.item_count()), (5, &("160".into(), 2), 10));
}

#[test]
fn a_short_request_that_goes_through_a_long_value_shows_on_the_meter() {
    let mut rig = Rig::with_limit(4 * MIB);
    let (missing, if_cas, new_cas, touch) = (Missing::Miss, None, None, None);
    let direction = Direction::Up;
    let incr =
        Op::Count(Count { direction, delta: 1, signed: false, missing, if_cas, new_cas, touch });
    let concat = |end| put(PutMode::Concat { end, if_cas: None, vivify: false }, Ttl::FOREVER);
    let cases = [
        (b' ', Op::READ, 0..1),
        (b' ', incr, 400 * KIB..MIB),
        (b'0', incr, 4 * MIB..16 * MIB),
        (b'x', incr, 0..64 * KIB),
        (b'x', concat(End::Front), 900 * KIB..2 * MIB),
        (b'x', concat(End::Back), 16 * KIB..64 * KIB),
        (b'x', Op::Delete(Delete::default()), 16 * KIB..64 * KIB),
    ];
    for (byte, op, expected) in cases {
        rig.set(b"k", &vec![byte; 1_000_000], Ttl::FOREVER);
        let before = rig.store.work_done();
        rig.run(b"k", op, b"y");
        let work = (rig.store.work_done() - before) as usize;
        assert!(expected.contains(&work), "{work} for {op:?}");
    }
}

#[test]
fn any_request_for_a_dead_item_counts_once_even_if_the_sweep_was_first() {
    let mut rig = Rig::with_limit(MIB);
    rig.set(b"stillborn", b"v", Ttl::EXPIRED);
    rig.set(b"expired", b"v", Ttl::Secs(1));
    rig.set(b"flushed", b"v", Ttl::FOREVER);
    rig.wait(2000);
    rig.settle();
    rig.store.flush(None, rig.now);
    rig.settle();
    for _ in 0..2 {
        rig.read(b"stillborn");
        rig.run(b"expired", Op::Delete(Delete::default()), &[]);
        rig.read(b"flushed");
    }
    let names = ["get_expired", "get_flushed", "crawler_reclaimed", "lru_crawler_starts"];
    assert_eq!(names.map(|name| rig.stat(name)), [2, 1, 2, 2]);
}

#[test]
fn the_fast_path_of_a_read_answers_and_counts_as_the_general_one() {
    let (mut short, mut general) = (Rig::with_limit(MIB), Rig::with_limit(MIB));
    let (mut rng, mut seen) = (fastrand::Rng::with_seed(1), [0; 3]);
    for step in 0..20_000 {
        let id = rng.usize(..1500);
        let key = format!("{id:0width$}", width = [1, 9, 20, 40][id % 4]).into_bytes();
        let ttl = [Ttl::FOREVER, Ttl::Secs(2), Ttl::Secs(9000)][id % 3];
        let set =
            Put { mode: PutMode::Set, flags: id as u32 % 2, ttl, new_cas: None, binary_key: false };
        let write = match rng.u32(..20) {
            0 => Some(Op::Delete(Delete { invalidate: true, ..Delete::default() })),
            1..6 => Some(Op::Put(set)),
            _ => None,
        };
        let value = pattern(step, [0, 100, 1500, 5000][rng.usize(..4)]);
        [&mut short, &mut general].into_iter().for_each(|rig| rig.wait(1));
        if let Some(op) = write {
            assert_eq!(short.run(&key, op, &value), general.run(&key, op, &value));
            continue;
        }
        let space_bytes = [1000, usize::MAX][rng.usize(..2)];
        let expected = general.try_once(&key, Op::READ, &[], space_bytes);
        short.store.set_time(short.now);
        match (short.store.read(&key, short.hasher.hash(&key), space_bytes), expected) {
            (QuickRead::Hit { flags, cas, value }, Outcome::Found(item, Some(bytes))) => {
                assert_eq!((flags, cas, value, false), (item.flags, item.cas, &*bytes, item.stale));
                seen[0] += 1;
            }
            (QuickRead::Miss, Outcome::Miss) => seen[1] += 1,
            (QuickRead::Other, expected) => {
                assert_eq!(short.try_once(&key, Op::READ, &[], space_bytes), expected);
                seen[2] += 1;
            }
            other => panic!("{other:?}"),
        }
    }
    assert!(seen.iter().all(|&count| count > 1000), "{seen:?}");
    for list in [Report::general, Report::items, Report::sizing] {
        assert_eq!(
            rows(|row| list(&short.report(), row)),
            rows(|row| list(&general.report(), row))
        );
    }
}
