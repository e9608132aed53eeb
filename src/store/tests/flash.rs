//! The flash tier.

use std::num::NonZeroU64;

use super::disk::{Tiered, settings};
use super::{KIB, MIB, Rig, key, pattern, put, rows};
use crate::op::{
    Count, Delete, Direction, End, Get, ItemInfo, Missing, Op, Outcome, Postponed, PutMode,
    Request, Ticket, Ttl,
};

fn concat(end: End, if_cas: u64) -> Op {
    put(PutMode::Concat { end, if_cas: NonZeroU64::new(if_cas), vivify: false }, Ttl::FOREVER)
}

fn increment(if_cas: u64) -> Op {
    Op::Count(Count {
        direction: Direction::Up,
        delta: 1,
        signed: false,
        missing: Missing::Miss,
        if_cas: NonZeroU64::new(if_cas),
        new_cas: None,
        touch: None,
    })
}

fn begin_read(tiered: &mut Tiered, id: usize) -> Ticket {
    match tiered.rig.run(&key('f', id), Op::READ, &[]) {
        Outcome::Postponed(Postponed::Pending(ticket)) => ticket,
        answer => panic!("{answer:?}"),
    }
}

fn read_ahead(tiered: &mut Tiered, id: usize, space_bytes: &mut usize) -> bool {
    let (key, op) = (&key('f', id), &Op::READ);
    let hash = tiered.rig.hasher.hash(key);
    tiered.rig.store.read_ahead(Request { key, hash, op, value: &[] }, space_bytes)
}

#[test]
fn values_up_to_half_of_the_log_are_kept() {
    let mut tiered = Tiered::new(settings(4 * MIB, &[2 * MIB + 8 * KIB]));
    for id in 0..16 {
        tiered.fill('f', id..id + 1, MIB);
        assert_eq!(tiered.hits('f', 0..id + 1, MIB), (id + 1).min(4), "three fit in memory");
    }
    assert!(tiered.reads > 10);
}

#[test]
fn a_pinned_value_outlives_its_move_to_flash_and_its_record() {
    const LEN: usize = 100_000;
    let mut tiered = Tiered::new(settings(MIB, &[4 * MIB]));
    let key = &key('f', 0);
    let hash = tiered.rig.hasher.hash(key);
    let pin = |tiered: &mut Tiered| {
        loop {
            let Rig { store, now, .. } = &mut tiered.rig;
            let prepared = store.prepare_pin(key, hash, *now);
            match prepared.err().unwrap_or_else(|| tiered.rig.run(key, Op::READ, &[])) {
                Outcome::Postponed(Postponed::Pending(ticket)) => tiered.wait_for(ticket),
                Outcome::Postponed(_) => {}
                _ => return tiered.rig.store.pin(key, hash, &[]),
            }
        }
    };
    tiered.fill('f', 0..1, LEN);
    let in_memory = pin(&mut tiered);
    for id in 1..30 {
        tiered.fill('f', id..id + 1, LEN);
        tiered.hits('f', [id; 3].into_iter(), LEN);
    }
    let reads = tiered.reads;
    let from_flash = pin(&mut tiered);
    assert!(tiered.reads > reads);
    tiered.set(key, b"new");
    tiered.fill('f', 30..100, LEN);

    let store = &mut tiered.rig.store;
    for pin in [in_memory, from_flash] {
        store.check();
        assert!(Vec::from_iter(store.unread(pin).unwrap()).concat() == pattern(0, LEN));
        store.unpin(pin);
    }
    assert_eq!(store.items.pins().orphan_bytes(), 0);
}

#[test]
fn reading_ahead_stops_where_the_replies_would_not_fit() {
    let (mut tiered, mut space_bytes) = (Tiered::filled(), 15_000);
    // One value is in memory, and one key has none.
    let went_on = [0, 999, 5000, 1, 2].map(|id| read_ahead(&mut tiered, id, &mut space_bytes));
    tiered.collect();
    assert_eq!((went_on, space_bytes), ([true, true, true, true, false], 3000));
    assert_eq!(tiered.requests.len(), 2);
}

#[test]
fn a_long_queue_before_a_slow_disk_is_served_in_order_and_loses_nothing() {
    let mut tiered = Tiered::filled();
    assert!(read_ahead(&mut tiered, 600, &mut { usize::MAX }));
    let tickets: Vec<_> = (0..200).map(|id| begin_read(&mut tiered, id)).collect();
    assert!(!read_ahead(&mut tiered, 601, &mut { usize::MAX }), "it would jump the queue");

    // The disk takes 0.2 s for each read, and so over 3 s for those that it has at one time.
    for id in [600].into_iter().chain(0..200) {
        tiered.collect();
        for _ in 0..4 {
            tiered.rig.wait(50);
            tiered.rig.settle();
        }
        let mut request = tiered.requests.remove(0);
        let result = tiered.transfer(&mut request);
        tiered.rig.store.handle_disk(request, result);
        assert_eq!(tiered.rig.store.poll_ticket(), tickets.get(id).copied());
        // The client that read ahead had to queue for an earlier key.
        for id in [id].into_iter().filter(|&id| id != 600).chain((id == 180).then_some(600)) {
            let answer = tiered.rig.run(&key('f', id), Op::READ, &[]);
            assert!(matches!(answer, Outcome::Found(_, Some(value)) if value == pattern(id, 4000)));
        }
    }
    let lost = ["get_aborted_extstore", "extstore_io_timeouts"].map(|name| tiered.rig.stat(name));
    assert_eq!((lost, tiered.reads), ([0, 0], 201));
}

#[test]
fn finished_reads_of_keys_that_have_changed_make_way_at_once() {
    let mut tiered = Tiered::filled();
    (0..32).for_each(|id| _ = begin_read(&mut tiered, id));
    tiered.settle();
    assert_eq!(tiered.reads, 16);
    for id in 0..16 {
        let op = [Op::Delete(Delete::default()), put(PutMode::Set, Ttl::FOREVER)][id % 2];
        tiered.rig.run(&key('f', id), op, &[]);
    }
    tiered.settle();
    assert_eq!(tiered.reads, 32);
}

#[test]
fn evicted_stubs_count_in_the_ages_and_as_the_next_victims() {
    let mut tiered = Tiered::new(settings(MIB, &[32 * MIB]));
    tiered.fill('o', 0..5000, 600);
    tiered.rig.wait(30_000);
    for id in (0..).step_by(100) {
        tiered.fill('n', id..id + 100, 600);
        if tiered.rig.stat("evictions") > 1000 {
            break;
        }
    }
    let (store, evictions) = (&tiered.rig.store, tiered.rig.stat("evictions"));
    assert_eq!(store.victims_idle_secs(tiered.rig.now), 30);
    assert_eq!(store.evicted_bytes(), evictions * (28 + 20 + 12));
    let sizing = rows(|row| tiered.rig.report().sizing(row));
    assert!(sizing.contains(&("eviction_age:le_60".into(), evictions)));
    assert!(sizing.contains(&("eviction_age:sum".into(), 30 * evictions)));
}

#[test]
fn no_misses_are_predicted_for_other_amounts_of_memory() {
    let mut tiered = Tiered::filled();
    assert_eq!(tiered.hits('f', 990..1003, 4000), 10);
    let mut sizing = rows(|row| tiered.rig.report().sizing(row));
    sizing.retain(|(name, _)| !name.starts_with("eviction_age"));
    assert_eq!(sizing, [("100:gets".into(), 13), ("100:misses".into(), 3)]);
}

#[test]
fn values_of_every_size_come_back_from_several_files() {
    for len in [600, 4000, 4068, 70_000, 400_000] {
        let mut tiered = Tiered::new(settings(2 * MIB, &[4 * MIB, 12 * MIB + 777]));
        let count = 11 * MIB / len;
        tiered.fill('f', 0..count, len);
        assert_eq!(tiered.hits('f', 0..count, len), count, "{len}");
        assert!(tiered.files.iter().all(|file| file[MIB..2 * MIB].iter().any(|&byte| byte != 0)));
    }
}

#[test]
fn every_operation_answers_as_in_memory_and_reads_only_if_it_needs_the_value() {
    let swap = |cas| put(PutMode::Swap { cas, allow_stale: false }, Ttl::FOREVER);
    let cases = [
        (Op::READ, 1),
        (Op::Get(Get { touch: Some(Ttl::Secs(9)), ..Get::READ }), 1),
        (Op::Get(Get { bump: false, ..Get::READ }), 1),
        (Op::Get(Get { with_value: false, touch: Some(Ttl::Secs(9)), ..Get::READ }), 0),
        (Op::Get(Get { unless_cas: Some(1), ..Get::READ }), 0),
        (Op::Inspect, 0),
        (concat(End::Back, 0), 1),
        (concat(End::Front, 1), 1),
        (concat(End::Back, 2), 0),
        (increment(0), 1),
        (increment(2), 0),
        (put(PutMode::Set, Ttl::FOREVER), 0),
        (put(PutMode::Add, Ttl::FOREVER), 0),
        (swap(1), 0),
        (swap(2), 0),
        (Op::Delete(Delete::default()), 0),
        (Op::Delete(Delete { invalidate: true, ..Delete::default() }), 0),
        (Op::Delete(Delete { empty: Some(3), ..Delete::default() }), 0),
    ];
    // A stub shows the class and size of the memory that it takes.
    let classless = |answer| match answer {
        Outcome::Found(item, value) => {
            Outcome::Found(ItemInfo { class: 0, footprint_bytes: 0, ..item }, value)
        }
        other => other,
    };
    for (op, reads) in cases {
        let (mut tiered, mut plain) =
            (Tiered::new(settings(MIB, &[4 * MIB])), Rig::with_limit(4 * MIB));
        let number = format!("{:<4000}", 41).into_bytes();
        tiered.set(b"k", &number);
        plain.set(b"k", &number, Ttl::FOREVER);
        tiered.fill('f', 0..400, 4000);
        plain.fill('f', 0..400, 4000, Ttl::FOREVER);
        // A write that was postponed has used up a CAS.
        plain.store.items.continue_cas_after(tiered.rig.store.items.last_cas());
        // As long as a span, to tempt a write in place.
        let value: &[u8] = if matches!(op, Op::Put(_)) { b"twelve bytes" } else { b"" };
        assert_eq!(classless(tiered.run(b"k", op, value)), classless(plain.run(b"k", op, value)));
        assert_eq!(tiered.reads, reads, "{op:?}");
        let after = [tiered.run(b"k", Op::READ, &[]), plain.run(b"k", Op::READ, &[])];
        let [on_flash, in_memory] = after.map(classless);
        assert_eq!(on_flash, in_memory, "{op:?}");
        tiered.rig.store.check();
    }
}

#[test]
fn a_read_that_is_overtaken_never_returns_the_old_value() {
    let mut tiered = Tiered::filled();
    let tickets = [0, 1, 2].map(|id| begin_read(&mut tiered, id));
    tiered.collect();
    tiered.rig.set(&key('f', 0), b"new", Ttl::FOREVER);
    tiered.rig.run(&key('f', 1), Op::Delete(Delete::default()), &[]);
    tiered.settle();
    let done: Vec<_> = std::iter::from_fn(|| tiered.rig.store.poll_ticket()).collect();
    assert!(tickets.iter().all(|ticket| done.contains(ticket)));
    assert_eq!(tiered.read(&key('f', 0)), Some(b"new".to_vec()));
    assert_eq!(tiered.read(&key('f', 1)), None);
    tiered.rig.store.flush(None, tiered.rig.now);
    assert_eq!(tiered.read(&key('f', 2)), None);
    tiered.settle();
    assert!(!tiered.rig.store.is_disk_busy());
}

#[test]
fn reads_ahead_go_out_together_within_their_half_of_the_budget() {
    let mut tiered = Tiered::filled();
    let started = (1..700).take_while(|&id| read_ahead(&mut tiered, id, &mut { usize::MAX }));
    assert_eq!(started.count(), 128 * KIB / (8 * KIB));
    begin_read(&mut tiered, 600);
    tiered.collect();
    assert_eq!(tiered.requests.len(), 17, "a read that is waited for is not kept out");
    tiered.settle();
    assert_eq!((tiered.hits('f', 1..17, 4000), tiered.reads), (16, 17));
}

#[test]
fn more_readers_than_the_budget_holds_take_turns_even_if_some_have_gone() {
    let mut tiered = Tiered::filled();
    let tickets: Vec<_> = (0..40).map(|id| begin_read(&mut tiered, id)).collect();
    tiered.wait_for(tickets[39]);
    assert_eq!((tiered.hits('f', 39..40, 4000), tiered.reads), (1, 40));
    assert_eq!(tiered.rig.stat("miss_from_extstore"), 0);
}

#[test]
fn a_second_read_brings_an_item_back_only_if_it_comes_soon() {
    let mut tiered = Tiered::filled();
    assert_eq!(tiered.hits('f', (0..500).chain(0..500), 4000), 1000);
    assert_eq!(tiered.rig.stat("recache_from_extstore"), 0);
    for _ in 0..10 {
        assert_eq!(tiered.hits('f', 7..8, 4000), 1);
        tiered.settle();
    }
    assert_eq!((tiered.rig.stat("recache_from_extstore"), tiered.reads), (1, 1002));
}

#[test]
fn a_full_log_drops_its_oldest_items_and_rescues_those_that_were_read() {
    let mut tiered = Tiered::filled();
    assert_eq!(tiered.hits('f', 100..150, 4000), 50);
    (1000..3000).step_by(10).for_each(|id| tiered.fill('f', id..id + 10, 4000));
    assert_eq!(tiered.hits('f', 0..100, 4000), 0);
    assert_eq!(tiered.hits('f', 100..150, 4000), 50);
    assert_eq!(tiered.hits('f', 1000..3000, 4000), 2000);
}

#[test]
fn overwrites_lose_nothing_in_a_log_that_is_half_full() {
    let mut tiered = Tiered::new(settings(MIB, &[8 * MIB]));
    let mut rng = fastrand::Rng::with_seed(1);
    tiered.fill('f', 0..1200, 4000);
    (0..800).for_each(|_| tiered.fill('f', (0..10).map(|_| rng.usize(..1200)), 4000));
    assert_eq!(tiered.hits('f', 0..1200, 4000), 1200);
    assert!(tiered.rig.stat("extstore_compact_rescues") > 0);
    assert!(tiered.written_bytes < 9200 * 4000 * 13 / 10, "{}", tiered.written_bytes);
}

#[test]
fn stubs_take_most_of_the_memory_and_then_the_oldest_go() {
    let mut tiered = Tiered::new(settings(2 * MIB, &[32 * MIB]));
    tiered.fill('f', 0..40_000, 600);
    let held = tiered.rig.report().item_count() as usize;
    assert!(2 * MIB / held < 90, "{held}");
    assert_eq!(tiered.hits('f', 40_000 - held..40_000, 600), held);
}

#[test]
fn small_items_outlast_a_stream_of_large_ones_and_inherit_its_memory() {
    let mut tiered = Tiered::new(settings(MIB, &[16 * MIB]));
    tiered.fill('f', 0..400, 4000);
    tiered.fill('s', 0..500, 100);
    tiered.fill('f', 400..3000, 4000);
    assert!(tiered.rig.share_held('s', 0..500) > 0.95);
    assert_eq!(tiered.rig.share_held('f', 0..3000), 1.0);
    for id in (0..40_000).step_by(1000) {
        tiered.rig.wait(1000);
        tiered.fill('t', id..id + 1000, 100);
    }
    assert_eq!(tiered.rig.stat("extstore_objects_used"), 0);
    assert_eq!(tiered.hits('t', 35_000..40_000, 100), 5000);
}

#[test]
fn items_about_to_expire_are_not_written() {
    let mut tiered = Tiered::new(settings(MIB, &[8 * MIB]));
    tiered.rig.fill('f', 0..1000, 4000, Ttl::Secs(3));
    assert_eq!(tiered.rig.stat("extstore_objects_written"), 0);
}

#[test]
fn scattered_damage_costs_only_the_items_that_it_hits() {
    let mut tiered = Tiered::filled();
    tiered.files[0].iter_mut().step_by(100_003).for_each(|byte| *byte ^= 1);
    let lost = 1000 - tiered.hits('f', 0..1000, 4000) as u64;
    assert!((20..40).contains(&lost), "{lost}");
    assert_eq!(tiered.rig.stat("badcrc_from_extstore"), lost);
    assert_eq!(tiered.rig.stat("extstore_shards_off"), 0);
}

#[test]
fn a_write_that_never_arrived_does_not_bring_back_an_earlier_lap() {
    let mut tiered = Tiered::filled();
    let before = tiered.files.clone();
    let mut again = settings(MIB, &[8 * MIB]);
    again.flash.as_mut().unwrap().run += 1 << 40;
    let mut tiered_again = Tiered::new(again);
    tiered_again.fill('f', 0..1000, 4000);
    tiered_again.files = before;
    assert_eq!((tiered.hits('f', 0..9, 4000), tiered_again.hits('f', 0..9, 4000)), (9, 0));
}

#[test]
fn a_cut_or_full_disk_turns_the_tier_off_and_memory_serves_on() {
    let mut cut = Tiered::filled();
    cut.files[0].truncate(40 * KIB);
    assert_eq!(cut.hits('f', 20..700, 4000), 0);
    let mut full = Tiered::filled();
    full.fails_writes = true;
    for mut tiered in [cut, full] {
        tiered.fill('g', 0..2000, 4000);
        assert_eq!(tiered.rig.stat("extstore_shards_off"), 1);
        assert_eq!(tiered.rig.stat("extstore_objects_used"), 0);
        assert_eq!(tiered.hits('g', 1900..2000, 4000), 100);
    }
}

#[test]
fn a_disk_that_hangs_gives_misses_and_holds_sets_only_briefly() {
    let mut tiered = Tiered::filled();
    tiered.hangs = true;
    let start = tiered.rig.now;
    tiered.fill('g', 0..2000, 4000);
    assert!(tiered.rig.now.since(start).as_millis() <= 300);
    assert_eq!(tiered.read(&key('f', 0)), None);
    assert_eq!(tiered.hits('g', 1900..2000, 4000), 100);

    tiered.hangs = false;
    assert_eq!(tiered.hits('f', 0..10, 4000), 9, "a pause does not turn the tier off");
    tiered.hangs = true;
    assert_eq!(tiered.read(&key('f', 10)), None);
    for _ in 0..620 {
        tiered.rig.wait(50);
        tiered.settle();
    }
    assert_eq!(tiered.rig.stat("extstore_shards_off"), 1);
}

#[test]
fn the_write_rate_stays_under_its_cap() {
    let mut settings = settings(MIB, &[16 * MIB]);
    settings.flash.as_mut().unwrap().write_rate = Some(MIB as u64);
    let mut tiered = Tiered::new(settings);
    for id in 0..5000 {
        tiered.set(&key('f', id), &pattern(id, 4000));
        tiered.rig.wait(1);
    }
    tiered.settle();
    assert!((5 * MIB..=6 * MIB).contains(&tiered.written_bytes), "{}", tiered.written_bytes);
}

#[test]
fn a_lower_limit_moves_values_to_flash() {
    let mut tiered = Tiered::new(settings(4 * MIB, &[16 * MIB]));
    tiered.fill('f', 0..2000, 4000);
    assert!(tiered.rig.store.set_limit(2 * MIB));
    tiered.settle();
    assert!(tiered.rig.report().committed_bytes() <= 2 * MIB as u64);
    assert!(tiered.hits('f', 0..2000, 4000) >= 1995);
}
