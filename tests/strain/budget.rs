//! The buffer budget: who waits, who is dropped and who is kept.

use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use crate::common::binary::{Packet, SET};
use crate::common::{Client, eventually};
use crate::rig::{
    LARGE_BYTES, MIB, PAST_GRACE, RESERVATIONS, Rig, SMALL_BUDGET, Transport, Upload,
    expect_service, expect_value, on_each_transport, value,
};

/// More replies than any kernel buffers for a client that does not read.
const UNREAD_REPLIES: usize = 64;

fn stalled_reader(rig: &Rig) -> Client {
    let mut client = rig.connect_narrow();
    client.send("get large\r\n".repeat(UNREAD_REPLIES));
    client
}

fn stalled_writer(rig: &Rig) -> Upload {
    Upload::begin(rig.connect(), "stalled", value(1, LARGE_BYTES))
}

#[test]
fn a_healthy_client_is_served_beside_stalled_readers_and_writers() {
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 2, &["--buffer-budget", "8m"]);
        let keys: Vec<_> = (0..50).map(|index| format!("resident{index}")).collect();
        (0..).zip(&keys).for_each(|(seed, key)| rig.observer.set(key, value(seed, 1000)));
        rig.observer.set("large", value(0, LARGE_BYTES));
        let readers: Vec<_> = (0..20).map(|_| stalled_reader(&rig)).collect();
        let writers: Vec<_> = (0..20).map(|_| stalled_writer(&rig)).collect();
        eventually("the budget has run out", || rig.stat("buffer_waits") > 0);

        expect_service(&mut rig.connect());
        let stats = rig.observer.stats();
        assert!(stats.number("buffer_bytes") <= stats.number("buffer_limit_bytes"), "{stats:?}");
        for (seed, key) in (0..).zip(&keys) {
            assert_eq!(rig.observer.get(key).as_deref(), Some(value(seed, 1000)));
        }
        assert_eq!(rig.observer.get("stalled"), None);
        drop((readers, writers));
        rig.wait_until_left_alone();
    });
}

#[test]
fn a_newcomer_does_not_sit_out_a_crowd_of_stalled_writers() {
    const CROWD: usize = 40;
    let mut rig = Rig::start(Transport::Plain, 1, &SMALL_BUDGET);
    let holders: Vec<_> = (0..RESERVATIONS).map(|_| stalled_writer(&rig)).collect();
    holders.iter().for_each(|holder| rig.wait_for_state(&holder.client, "conn_nread"));
    let _crowd: Vec<_> = (0..CROWD).map(|_| stalled_writer(&rig)).collect();
    eventually("the crowd is in line", || rig.stat("buffer_waits") >= CROWD as u64);

    expect_service(&mut rig.connect());
    let stats = rig.observer.stats();
    assert!(stats.number("buffer_waiters") > CROWD as u64 / 2, "{stats:?}");
}

#[test]
fn stalled_writers_are_dropped_and_counted_only_while_another_client_waits() {
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 1, &SMALL_BUDGET);
        let mut holders: Vec<_> = (0..RESERVATIONS).map(|_| stalled_writer(&rig)).collect();
        holders.iter().for_each(|holder| rig.wait_for_state(&holder.client, "conn_nread"));
        sleep(PAST_GRACE);
        rig.observer.set("small", "needs no reservation");
        assert_eq!((rig.stat("slow_kicks"), rig.stat("buffer_waits")), (0, 0));

        rig.observer.set("large", value(0, LARGE_BYTES));
        let dropped = holders.iter_mut().map(Upload::finish).filter(|stored| !stored).count();
        assert!(dropped > 0 && rig.stat("buffer_waits") > 0);
        assert_eq!(rig.stat("slow_kicks"), dropped as u64);
        drop(holders);
        rig.wait_until_left_alone();
    });
}

#[test]
fn stalled_readers_keep_nobody_waiting_and_get_their_values_whatever_is_written() {
    on_each_transport(|transport| {
        let mut rig =
            Rig::start(transport, 2, &[&SMALL_BUDGET[..], &["-I", "16m", "-m", "256"]].concat());
        let header = format!("VALUE huge 0 {HUGE_BYTES}\r\n");
        let mut begin = |seed| {
            rig.observer.set("huge", value(seed, HUGE_BYTES));
            let mut reader = rig.connect_narrow();
            reader.check("get huge\r\n", &header);
            reader
        };
        let readers = [0, 1, 2].map(&mut begin);
        rig.observer.check("flush_all\r\n", "OK\r\n");
        expect_service(&mut rig.connect());
        assert_eq!((rig.stat("pins"), rig.stat("buffer_waits")), (3, 0));
        for (seed, mut reader) in (0..).zip(readers) {
            assert!(reader.read(HUGE_BYTES) == value(seed, HUGE_BYTES));
            reader.expect("\r\nEND\r\n");
        }
        rig.wait_for("orphan_bytes", 0);
    });
}

#[test]
fn the_kernel_is_given_little_for_clients_that_do_not_read() {
    const READERS: usize = 20;
    let mut rig = Rig::start(Transport::Plain, 1, &[]);
    rig.observer.set("large", value(0, LARGE_BYTES));
    let _readers: Vec<_> = (0..READERS).map(|_| stalled_reader(&rig)).collect();
    rig.wait_for("pins", READERS);
    assert!(rig.stat("bytes_written") < (READERS * MIB / 2) as u64);
}

/// One such value takes the whole of a small budget, and far more than a socket holds.
const HUGE_BYTES: usize = 16 * MIB;

fn rig_for_huge_values(transport: Transport) -> Rig {
    Rig::start(transport, 1, &[&SMALL_BUDGET[..], &["-I", "16m"]].concat())
}

/// Lets a client wait behind one that holds the whole budget, and that moves a MiB in each `step`
/// for longer than the grace. Returns the waiter, which must still be waiting.
fn dawdle_before_a_waiter(rig: &mut Rig, mut step: impl FnMut(usize)) -> Upload {
    const STEPS: u32 = 8;
    // Too large for the headroom, in which it would not have to wait.
    let waiter = Upload::begin(rig.connect(), "waiter", value(1, 2 * MIB));
    rig.wait_for("buffer_waiters", 1);
    let start = Instant::now();
    for index in 0..STEPS {
        step(index as usize);
        sleep((PAST_GRACE / STEPS * (index + 1)).saturating_sub(start.elapsed()));
    }
    assert_eq!((rig.stat("buffer_waiters"), rig.stat("slow_kicks")), (1, 0));
    waiter
}

#[test]
fn a_slow_but_steady_writer_is_kept_while_another_client_waits() {
    on_each_transport(|transport| {
        let mut rig = rig_for_huge_values(transport);
        let mut steady = Upload::begin(rig.connect(), "huge", value(0, HUGE_BYTES));
        rig.wait_for_state(&steady.client, "conn_nread");
        let mut waiter = dawdle_before_a_waiter(&mut rig, |_| assert!(steady.send(MIB)));
        assert!(steady.finish() && waiter.finish());
        steady.client.send("get huge\r\n");
        expect_value(&mut steady.client, "huge", value(0, HUGE_BYTES));
    });
}

#[test]
fn five_hundred_clients_that_write_and_read_a_megabyte_at_once_all_succeed() {
    const CLIENTS: usize = 500;
    const KEYS: usize = 50;
    crate::crowds::raise_descriptor_limit();
    let mut rig = Rig::start(Transport::Plain, 2, &["-m", "256"]);
    let clients: Vec<_> = (0..CLIENTS).map(|_| rig.connect()).collect();
    // Every request has begun before the server sees the first.
    rig.freeze();
    thread::scope(|scope| {
        for (seed, client) in (0..KEYS).cycle().zip(clients) {
            let (key, value) = (format!("key{seed}"), value(seed, LARGE_BYTES));
            let mut upload = Upload::begin(client, &key, value);
            scope.spawn(move || {
                assert!(upload.finish());
                upload.client.send(format!("get {key}\r\n"));
                expect_value(&mut upload.client, &key, value);
            });
        }
        rig.thaw();
    });
    assert!(rig.stat("buffer_waits") > 0);
    assert_eq!(rig.stat("slow_kicks"), 0);
    rig.wait_until_left_alone();
}

#[test]
fn a_burst_of_buffers_goes_back_to_the_system() {
    const SLACK_BYTES: usize = 4 * MIB;
    let mut rig = Rig::start(Transport::Plain, 1, &[]);
    let before = rig.memory_bytes("RssAnon");
    let mut uploads: Vec<_> = (0..20).map(|_| stalled_writer(&rig)).collect();
    assert!(uploads.iter_mut().all(|upload| upload.send(900_000)));
    eventually("the values are in memory", || rig.memory_bytes("RssAnon") > before + 16 * MIB);
    assert!(uploads.iter_mut().all(Upload::finish));
    // The clients stay, and nobody asks the server anything.
    eventually("the memory is back", || rig.memory_bytes("RssAnon") < before + SLACK_BYTES);
    assert_eq!(rig.stat("buffer_bytes"), 0);
}

#[test]
fn a_declared_length_past_the_limit_is_refused_at_once_and_takes_no_memory() {
    const DECLARED_BYTES: u32 = 1_000_000_000;
    const TOO_LARGE: &str = "SERVER_ERROR object too large for cache\r\n";
    let mut rig = Rig::start(Transport::Plain, 1, &[]);
    let mapped_before = rig.memory_bytes("VmPeak");
    let mut clients = [rig.connect(), rig.connect(), Client::connect(rig.addr())];
    clients[0].check(format!("set k 0 0 {DECLARED_BYTES}\r\n"), TOO_LARGE);
    clients[1].check(format!("ms k {DECLARED_BYTES}\r\n"), TOO_LARGE);
    let mut packet = Packet::store(SET, "k", "").encode();
    packet[8..12].copy_from_slice(&DECLARED_BYTES.to_be_bytes());
    clients[2].send(packet);
    assert_eq!(clients[2].packet().value, b"Too large.");

    clients.iter_mut().for_each(|client| client.send(value(0, 16 * MIB)));
    eventually("the values are swallowed", || rig.stat("bytes_read") > 48 * MIB as u64);
    rig.wait_for("buffer_bytes", 0);
    assert!(rig.memory_bytes("VmPeak") < mapped_before + DECLARED_BYTES as usize / 4);
    assert_eq!(rig.stat("curr_connections"), 4);
}

#[test]
fn a_greedy_pipeline_does_not_keep_its_neighbour_waiting() {
    const COMMANDS: u64 = 4000;
    let mut rig = Rig::start(Transport::Plain, 1, &[]);
    let (mut greedy, mut neighbour) = (rig.connect(), rig.connect());
    rig.observer.set("n", "0");
    // The whole pipeline is there first, and the counter tells how far it had run at the `get`.
    rig.freeze();
    greedy.send("incr n 1 noreply\r\n".repeat(COMMANDS as usize) + "mn\r\n");
    neighbour.send("mg n v\r\n");
    sleep(Duration::from_millis(50));
    rig.thaw();
    neighbour.line();
    let ahead = neighbour.number().unwrap();
    assert!(ahead <= COMMANDS / 4, "{ahead} commands went first");
    greedy.expect("MN\r\n");
    assert_eq!(rig.observer.get("n").unwrap(), COMMANDS.to_string().as_bytes());
}

#[test]
fn a_pipeline_that_is_never_read_is_taken_up_to_its_limit_and_then_closed() {
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 2, &[]);
        rig.observer.set("k", value(0, 1000));
        let mut greedy = rig.connect_narrow();
        let commands = "get k\r\n".repeat(10_000);
        let read_before = rig.stat("bytes_read");
        thread::scope(|scope| {
            scope.spawn(|| while greedy.try_send(&commands).is_ok() {});
            eventually("16 MiB are read", || rig.stat("bytes_read") > read_before + (16 << 20));
            expect_service(&mut rig.connect());
            assert!(rig.stat("buffer_bytes") <= rig.stat("buffer_limit_bytes"));
        });
        assert_eq!(rig.stat("slow_kicks"), 1);
        rig.wait_until_left_alone();
    });
}
