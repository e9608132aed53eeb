//! Signals that find the server in the middle of its work.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, sleep};

use nix::sys::signal::Signal;

use crate::common::eventually;
use crate::rig::{
    LARGE_BYTES, MIB, PAST_GRACE, RESERVATIONS, Rig, SMALL_BUDGET, Transport, Upload,
    expect_service, expect_value, on_each_transport, value,
};

#[test]
fn stopping_and_continuing_under_traffic_loses_no_reply_and_no_wake_up() {
    const CLIENTS: usize = 4;
    on_each_transport(|transport| {
        let rig = Rig::start(transport, 4, &[]);
        let (done, rounds) = (AtomicBool::new(false), [const { AtomicU64::new(0) }; CLIENTS]);
        thread::scope(|scope| {
            for (index, count) in rounds.iter().enumerate() {
                let (mut client, done) = (rig.connect(), &done);
                scope.spawn(move || {
                    while !done.load(Ordering::Relaxed) {
                        let round = count.fetch_add(1, Ordering::Relaxed) as usize % 100;
                        let key = format!("{index}:{round}");
                        client.set(&key, value(round, round * 1000));
                        assert!(client.get(&key).unwrap() == value(round, round * 1000));
                    }
                });
            }
            for _ in 0..10 {
                rig.freeze();
                let stood_at = rounds.each_ref().map(|count| count.load(Ordering::Relaxed));
                rig.thaw();
                eventually("every client goes on", || {
                    rounds
                        .iter()
                        .zip(stood_at)
                        .all(|(now, then)| now.load(Ordering::Relaxed) > then + 1)
                });
            }
            done.store(true, Ordering::Relaxed);
        });
        expect_service(&mut rig.connect());
    });
}

#[test]
fn time_in_which_the_server_was_stopped_is_not_held_against_a_holder() {
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 1, &SMALL_BUDGET);
        let begin = |rig: &Rig| Upload::begin(rig.connect(), "k", value(0, LARGE_BYTES));
        let mut uploads: Vec<_> = (0..RESERVATIONS).map(|_| begin(&rig)).collect();
        uploads.iter().for_each(|holder| rig.wait_for_state(&holder.client, "conn_nread"));
        uploads.push(begin(&rig));
        rig.wait_for("buffer_waiters", 1);
        rig.freeze();
        thread::scope(|scope| {
            for upload in &mut uploads {
                scope.spawn(|| assert!(upload.finish()));
            }
            sleep(PAST_GRACE);
            rig.thaw();
        });
        assert_eq!(rig.stat("slow_kicks"), 0);
        drop(uploads);
        rig.wait_until_left_alone();
    });
}

/// More than a socket holds.
const REPLY_BYTES: usize = 5 * MIB;

#[test]
fn sigterm_lets_a_large_reply_in_flight_finish() {
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 2, &["-I", "8m"]);
        rig.observer.set("huge", value(0, REPLY_BYTES));
        let mut reader = rig.connect_narrow();
        reader.send("get huge\r\nmn\r\n");
        rig.wait_for_state(&reader, "conn_mwrite");
        rig.signal(Signal::SIGTERM);
        // An idle client's close shows that the drain has begun.
        rig.observer.expect_closed();
        expect_value(&mut reader, "huge", value(0, REPLY_BYTES));
        assert_eq!(reader.rest(), b"MN\r\n");
        assert!(rig.wait().success());
    });
}

#[test]
fn stalled_clients_cannot_keep_the_server_from_ending() {
    let mut rig = Rig::start(Transport::Plain, 1, &[&SMALL_BUDGET[..], &["-I", "8m"]].concat());
    rig.observer.set("huge", value(0, REPLY_BYTES));
    let mut reader = rig.connect_narrow();
    reader.send("get huge\r\n".repeat(10));
    rig.wait_for_state(&reader, "conn_mwrite");
    rig.signal(Signal::SIGTERM);
    assert!(rig.wait().success());
    assert!(reader.rest().len() < 10 * REPLY_BYTES);
}
