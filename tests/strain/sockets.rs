//! Connections that fill up, half close or vanish with operations in flight.

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{Shutdown, TcpStream};

use crate::common::{Client, eventually};
use crate::rig::{
    LARGE_BYTES, MIB, Rig, Transport, Upload, expect_service, expect_value, on_each_transport,
    reset, value,
};

#[test]
fn a_reply_that_the_socket_takes_in_parts_arrives_whole_and_in_order() {
    const LEN: usize = 16 * MIB;
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 2, &["-I", "16m", "-m", "128"]);
        rig.observer.set("huge", value(0, LEN));
        let mut client = rig.connect_narrow();
        client.send("get huge\r\nmn\r\n");
        eventually("a part is sent", || rig.stat("bytes_written") > 64 << 10);
        rig.wait_for_state(&client, "conn_mwrite");
        assert!(rig.stat("bytes_written") < LEN as u64);
        expect_value(&mut client, "huge", value(0, LEN));
        client.expect("MN\r\n");
    });
}

#[test]
fn a_client_that_half_closes_behind_a_long_pipeline_gets_every_reply() {
    const REPLIES: usize = 16;
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 2, &[]);
        rig.observer.set("large", value(0, LARGE_BYTES));
        let mut client = rig.connect_narrow();
        client.send("get large\r\n".repeat(REPLIES) + "set last 0 0 1\r\nx\r\nset half 0 0 9\r\nx");
        client.socket().shutdown(Shutdown::Write).unwrap();
        rig.wait_for_state(&client, "conn_mwrite");
        // A stop interrupts whatever waits in the kernel.
        for _ in 0..2 {
            rig.freeze();
            rig.thaw();
            rig.wait_for_state(&client, "conn_mwrite");
        }
        (0..REPLIES).for_each(|_| expect_value(&mut client, "large", value(0, LARGE_BYTES)));
        client.expect("STORED\r\n");
        client.expect_closed();
        assert_eq!(rig.observer.get("half"), None);
        rig.wait_until_left_alone();
    });
}

#[test]
fn half_closed_clients_with_unread_replies_take_no_threads_and_hold_up_nobody() {
    const CLIENTS: usize = 12;
    let mut rig = Rig::start(Transport::Plain, 2, &["--buffer-budget", "64m"]);
    rig.observer.set("large", value(0, LARGE_BYTES));
    let tasks = format!("/proc/{}/task", rig.pid());
    let threads = || std::fs::read_dir(&tasks).unwrap().count();
    let at_first = threads();
    let mut clients: Vec<_> = (0..CLIENTS).map(|_| rig.connect_narrow()).collect();
    for client in &mut clients {
        client.send("get large\r\n".repeat(8));
        client.socket().shutdown(Shutdown::Write).unwrap();
    }
    clients.iter().for_each(|client| rig.wait_for_state(client, "conn_mwrite"));
    // io_uring gives a send to a thread after 128 vain tries, and may make only one a turn.
    (0..300).for_each(|_| rig.observer.check("mn\r\n", "MN\r\n"));
    expect_service(&mut rig.connect());
    assert!(threads() <= at_first, "{} threads after {at_first}", threads());
    for mut client in clients {
        (0..8).for_each(|_| expect_value(&mut client, "large", value(0, LARGE_BYTES)));
    }
}

/// Leaves a client with some operation in flight, and ends its connection in one of several ways.
fn vanish(mut client: Client, rng: &mut fastrand::Rng) {
    match rng.u8(..4) {
        0 => client.send("get secret\r\n".repeat(rng.usize(1..40))),
        // Enough input behind blocked replies that the server cancels its receive.
        1 => client.send("get secret\r\n".repeat(40) + &"mn\r\n".repeat(20_000)),
        2 => client = Upload::begin(client, "secret", value(2, LARGE_BYTES)).client,
        _ => client.send("get secret\r\nquit\r\nget sec"),
    }
    match rng.u8(..3) {
        0 => reset(client),
        1 => drop(client.socket().shutdown(Shutdown::Write)),
        _ => {}
    }
}

#[test]
fn a_client_on_a_reused_descriptor_gets_nothing_that_was_meant_for_the_last() {
    const ROUNDS: usize = 40;
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 2, &[]);
        rig.observer.set("secret", value(1, 200_000));
        let at_first = rig.descriptors();
        let mut rng = fastrand::Rng::with_seed(3);
        let (mut vacated, mut reuses) = (BTreeSet::new(), 0);
        for round in 0..ROUNDS {
            let client = rig.connect_narrow();
            vacated.insert(rig.look_up(&client).unwrap().0);
            vanish(client, &mut rng);

            let mut successor = rig.connect();
            successor.set("own", value(round, 100));
            assert_eq!(successor.get("own").as_deref(), Some(value(round, 100)));
            reuses += usize::from(vacated.contains(&rig.look_up(&successor).unwrap().0));
            assert_eq!(successor.finish(), b"");
        }
        assert!(reuses > 0);
        assert!(rig.observer.get("secret").unwrap() == value(1, 200_000));
        rig.wait_until_left_alone();
        eventually("every descriptor is closed", || rig.descriptors() <= at_first);
    });
}

#[test]
fn streams_that_outrun_the_receive_buffers_are_not_mixed_up() {
    const CLIENTS: usize = 64;
    const LEN: usize = 50_000;
    on_each_transport(|transport| {
        let mut rig = Rig::start(transport, 1, &[]);
        let mut clients: Vec<_> = (0..CLIENTS).map(|_| rig.connect()).collect();
        // The core has 16 buffers of 16 KiB, and wakes to twelve times as much.
        rig.freeze();
        for (seed, client) in clients.iter_mut().enumerate() {
            let header = format!("set {seed} 0 0 {LEN} noreply\r\n");
            let get = format!("\r\nget {seed}\r\n");
            client.send([header.as_bytes(), value(seed, LEN), get.as_bytes()].concat());
        }
        rig.thaw();
        for (seed, mut client) in clients.into_iter().enumerate() {
            expect_value(&mut client, &seed.to_string(), value(seed, LEN));
        }
        rig.wait_until_left_alone();
    });
}

#[test]
fn handshakes_that_stall_or_break_off_cost_only_their_own_connections() {
    const EACH: usize = 20;
    /// A handshake record that announces 512 bytes, and the first of them.
    const HALF_A_HELLO: &[u8] = b"\x16\x03\x01\x02\x00\x01";
    let mut rig = Rig::start(Transport::Tls, 2, &[]);
    let open = |bytes: &[u8]| {
        let mut stream = TcpStream::connect(rig.addr()).unwrap();
        stream.write_all(bytes).unwrap();
        Client::over(stream)
    };
    let stalled: Vec<_> = (0..EACH).flat_map(|_| [open(b""), open(HALF_A_HELLO)]).collect();
    for _ in 0..EACH {
        reset(open(HALF_A_HELLO));
        open(HALF_A_HELLO).finish();
        open(b"get key\r\n").rest();
    }
    rig.wait_for("curr_connections", stalled.len() + 1);
    expect_service(&mut rig.connect());
    drop(stalled);
    rig.wait_until_left_alone();
}

#[test]
fn a_broken_record_in_the_middle_of_a_value_stores_nothing_and_frees_its_grant() {
    let mut rig = Rig::start(Transport::Tls, 1, &[]);
    let mut upload = Upload::begin(rig.connect(), "k", value(0, LARGE_BYTES));
    eventually("the value has its room", || rig.stat("buffer_bytes") >= LARGE_BYTES as u64);
    upload.client.socket().send(&[b"\x17\x03\x03\x00\x40", value(0, 0x40)].concat()).unwrap();
    upload.client.expect_closed();
    rig.wait_until_left_alone();
    assert_eq!(rig.observer.get("k"), None);
}

#[test]
fn endless_streams_cannot_keep_the_receive_buffers_from_their_neighbours() {
    const STREAMS: usize = 47;
    /// A turn reads at most the 2 MiB that receive buffers grow to, and `stats` takes a few turns.
    const MOST_FIRST_BYTES: usize = 5 * 2 * MIB;
    let rig = Rig::start(Transport::Plain, 1, &[]);
    let mut streams: Vec<_> = (0..STREAMS).map(|_| rig.connect()).collect();
    let mut neighbours: Vec<_> = (0..4).map(|_| rig.connect()).collect();
    for stream in &mut streams {
        // The server swallows a refused value as fast as it comes, and never pauses its sender.
        assert!(stream.ask("set k 0 0 1000000000").starts_with("SERVER_ERROR"));
    }
    rig.freeze();
    let offer = |stream: &Client| {
        stream.socket().send_with_flags(value(0, MIB), libc::MSG_DONTWAIT).unwrap()
    };
    let offered: usize = streams.iter().map(offer).sum();
    neighbours.iter_mut().for_each(|neighbour| neighbour.send("stats\r\n"));
    rig.thaw();
    for neighbour in &mut neighbours {
        let stats = neighbour.lines_until("END");
        let read = stats.iter().find_map(|line| line.strip_prefix("STAT bytes_read ")).unwrap();
        let read: usize = read.parse().unwrap();
        assert!(read < MOST_FIRST_BYTES, "{read} of {offered} bytes went first");
    }
    assert!(offered > 2 * MOST_FIRST_BYTES, "the sockets took too little to show anything");
}

/// The kernel loses such a reset only now and then, so the clients are many and race each other.
#[test]
fn a_reset_close_behind_part_of_a_value_ends_its_connection() {
    let mut rig = Rig::start(Transport::Plain, 2, &[]);
    let descriptors = rig.descriptors();
    for round in 0..40 {
        let clients: Vec<_> = (0..16).map(|_| rig.connect()).collect();
        std::thread::scope(|scope| {
            for (index, mut client) in clients.into_iter().enumerate() {
                scope.spawn(move || {
                    client.send("mn\r\n");
                    client.expect("MN\r\n");
                    client.send("set k 0 0 1000000\r\n");
                    client.send(value(0, 1 + (16 * round + index) * 997));
                    reset(client);
                });
            }
        });
    }
    rig.wait_until_left_alone();
    eventually("the descriptors are closed", || rig.descriptors() == descriptors);
}
