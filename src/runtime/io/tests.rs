//! What [`Io`] promises, checked of each driver against the real kernel.

use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::rig::{CONN, PATIENCE, WaitForEvents, common, noise, ring, tcp_pair, unix_pair};
use super::{Common, Epoll, Event, HangUp, Io, Payload, Received, Ring, Socket as _};
use crate::op::ShardId;
use crate::shard::ConnId;

/// Long enough for an event that should not come to show itself.
const MOMENT: Duration = Duration::from_millis(50);

trait Real: Io<Socket = Socket> {
    fn open_as(core: ShardId, common: Arc<Common>) -> io::Result<Self>;

    fn open() -> Self {
        Self::open_as(ShardId(0), common()).unwrap()
    }

    /// Sends until the client's side has taken all that it will, and leaves the last send waiting.
    fn block_send(&mut self, server: &Socket) -> usize {
        let mut sent = 0;
        loop {
            self.send(CONN, server, Payload::Records(vec![0; 1 << 20], 0));
            match self.event_within(MOMENT) {
                Some(Event::Sent { result, .. }) => sent += result.unwrap(),
                other => break other.map_or(sent, |_| panic!("no send")),
            }
        }
    }
}

impl Real for Ring {
    fn open_as(core: ShardId, common: Arc<Common>) -> io::Result<Self> {
        Self::new(core, common)
    }
}

impl Real for Epoll {
    fn open_as(core: ShardId, common: Arc<Common>) -> io::Result<Self> {
        Self::new(core, common)
    }
}

macro_rules! on_each_driver {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            use super::*;

            #[test]
            fn on_epoll() {
                $test::<Epoll>();
            }

            #[test]
            fn on_io_uring() {
                if ring().is_some() {
                    $test::<Ring>();
                }
            }
        }
    )*};
}

on_each_driver![
    a_partial_send_hands_back_the_payload_to_go_on_with,
    a_shutdown_ends_a_blocked_send_and_a_waiting_receive,
    a_send_to_a_half_closed_client_waits_quietly_for_room,
    a_close_right_behind_the_last_bytes_is_reported,
    input_waits_through_a_pause_and_a_metered_receive_takes_only_its_share,
    awaiting_input_reads_nothing_and_ends_at_the_low_water_mark,
    a_hang_up_is_reported_without_reading,
    a_watch_that_has_ended_reports_nothing_to_the_next_user_of_the_id,
    a_wake_up_ends_a_peers_sleep_and_costs_its_sender_no_event,
];

fn a_partial_send_hands_back_the_payload_to_go_on_with<I: Real>() {
    for (server, mut client) in [tcp_pair(), unix_pair()] {
        let mut io = I::open();
        server.set_send_buffer_size(64 << 10).unwrap();
        let (stream, mut output) = (noise(1 << 20), Vec::new());
        let (mut payload, mut sends) = (Payload::Records(stream.clone(), 0), 0);
        while !payload.pending().is_empty() {
            io.send(CONN, &server, payload);
            let Event::Sent { payload: back, result, .. } = io.event() else { panic!("no send") };
            let len = result.unwrap();
            (payload, sends) = (back, sends + 1);
            payload.advance(len);
            (&mut client).take(len as u64).read_to_end(&mut output).unwrap();
        }
        assert!(sends > 1 && output == stream);
    }
}

fn a_shutdown_ends_a_blocked_send_and_a_waiting_receive<I: Real>() {
    for (server, _client) in [tcp_pair(), unix_pair()] {
        let mut io = I::open();
        io.receive(CONN, &server);
        io.block_send(&server);
        server.shutdown(Shutdown::Both).unwrap();
        let (mut send_ended, mut receive_ended) = (false, false);
        while !(send_ended && receive_ended) {
            match io.event() {
                Event::Sent { result: Err(error), .. } => {
                    send_ended = error.kind() == ErrorKind::BrokenPipe
                }
                Event::Received { result: Received::End, last: true, .. } => receive_ended = true,
                _ => panic!("an operation goes on"),
            }
        }
    }
}

fn a_send_to_a_half_closed_client_waits_quietly_for_room<I: Real>() {
    for (server, client) in [tcp_pair(), unix_pair()] {
        let mut io = I::open();
        client.shutdown(Shutdown::Write).unwrap();
        let sent = io.block_send(&server);
        assert_eq!(io.enter(Some(MOMENT)).unwrap(), 0, "the core cannot sleep");
        io::copy(&mut client.try_clone().unwrap().take(sent as u64), &mut io::sink()).unwrap();
        assert!(matches!(io.event(), Event::Sent { result: Ok(1..), .. }));
    }
}

fn a_close_right_behind_the_last_bytes_is_reported<I: Real>() {
    for (server, client) in [tcp_pair(), unix_pair()] {
        let (mut io, mut input) = (I::open(), Vec::new());
        io.receive(CONN, &server);
        assert_eq!(io.poll(), 0);
        client.send(b"last").unwrap();
        drop(client);
        assert!(matches!(io.receipt(&mut input), (CONN, None, false)));
        assert!(matches!(io.receipt(&mut input), (CONN, Some(Received::End), true)));
        assert_eq!(input, b"last");
    }
}

fn input_waits_through_a_pause_and_a_metered_receive_takes_only_its_share<I: Real>() {
    for (server, mut client) in [tcp_pair(), unix_pair()] {
        let (mut io, mut input) = (I::open(), Vec::new());
        io.receive(CONN, &server);
        io.cancel_receive(CONN);
        assert!(matches!(io.receipt(&mut input), (CONN, Some(Received::Nothing), true)));
        client.write_all(b"one two").unwrap();
        assert!(io.event_within(MOMENT).is_none());

        io.receive_once(CONN, &server, 3);
        assert!(matches!(io.receipt(&mut input), (CONN, None, true)));
        assert!(io.event_within(MOMENT).is_none() && input == b"one");
        io.receive(CONN, &server);
        assert!(matches!(io.receipt(&mut input), (CONN, None, false)));
        assert_eq!(input, b"one two");
    }
}

fn awaiting_input_reads_nothing_and_ends_at_the_low_water_mark<I: Real>() {
    let ((server, mut client), mut io, mut input) = (tcp_pair(), I::open(), Vec::new());
    let expect_end = |io: &mut I| {
        assert!(matches!(io.receipt(&mut Vec::new()), (CONN, Some(Received::Nothing), true)));
        io.await_input(CONN, &server);
    };
    server.set_low_water(7);
    client.write_all(b"one").unwrap();
    io.await_input(CONN, &server);
    assert!(io.event_within(MOMENT).is_none());
    io.cancel_receive(CONN);
    expect_end(&mut io);
    client.write_all(b" two").unwrap();
    expect_end(&mut io);
    server.set_low_water(100);
    while io.event_within(MOMENT).is_some() {
        io.await_input(CONN, &server);
    }
    server.set_low_water(1);
    assert!(matches!(io.receipt(&mut input), (CONN, Some(Received::Nothing), true)));
    io.receive_once(CONN, &server, 100);
    assert!(matches!(io.receipt(&mut input), (CONN, None, true)) && input == b"one two");
}

fn a_hang_up_is_reported_without_reading<I: Real>() {
    for (server, client) in [tcp_pair(), unix_pair()] {
        let (mut io, mut input) = (I::open(), Vec::new());
        io.watch_hang_up(CONN, &server);
        client.send(b"unread").unwrap();
        assert!(io.event_within(MOMENT).is_none(), "input is no hang-up");
        client.shutdown(Shutdown::Write).unwrap();
        assert!(matches!(io.event(), Event::HungUp { conn: CONN, how: HangUp::InputClosed }));
        assert!(io.event_within(MOMENT).is_none(), "the core cannot sleep");

        io.unwatch_hang_up(CONN);
        io.receive_once(CONN, &server, 100);
        assert!(matches!(io.receipt(&mut input), (CONN, None, true)) && input == b"unread");
        io.watch_hang_up(CONN, &server);
        assert!(matches!(io.event(), Event::HungUp { conn: CONN, how: HangUp::InputClosed }));
        client.set_linger(Some(Duration::ZERO)).unwrap();
        drop(client);
        while !matches!(io.event(), Event::HungUp { conn: CONN, how: HangUp::Gone }) {}
    }
}

fn a_watch_that_has_ended_reports_nothing_to_the_next_user_of_the_id<I: Real>() {
    let mut io = I::open();
    let ((server, client), (successor, _client)) = (unix_pair(), unix_pair());
    io.watch_hang_up(CONN, &server);
    drop(client);
    assert!(io.enter(Some(PATIENCE)).unwrap() > 0);
    io.unwatch_hang_up(CONN);
    io.close(CONN, server);
    io.watch_hang_up(CONN, &successor);
    assert!(io.event_within(MOMENT).is_none());
}

fn a_wake_up_ends_a_peers_sleep_and_costs_its_sender_no_event<I: Real>() {
    let common = common();
    let mut io = I::open_as(ShardId(0), common.clone()).unwrap();
    for delay in [Duration::ZERO, MOMENT] {
        let (woken, was_woken) = std::sync::mpsc::channel();
        let common = common.clone();
        let sender = std::thread::spawn(move || {
            let mut sender = I::open_as(ShardId(1), common).unwrap();
            std::thread::sleep(delay);
            sender.wake(ShardId(0));
            // As before a long batch, the sender does not enter the kernel for events.
            sender.flush_wake_ups();
            was_woken.recv().unwrap();
            sender.poll()
        });
        let start = Instant::now();
        while io.enter(Some(PATIENCE)).unwrap() == 0 {
            assert!(start.elapsed() < PATIENCE, "the wake-up was lost");
        }
        assert!(matches!(io.next_event(), Some(Event::Nothing)));
        woken.send(()).unwrap();
        assert_eq!(sender.join().unwrap(), 0);
    }
}

#[test]
fn on_epoll_each_stream_gets_a_read_before_any_gets_two_and_a_turn_is_bounded() {
    const STREAMS: u32 = 20;
    let mut io = Epoll::open();
    let pairs: Vec<_> = (0..STREAMS).map(|_| unix_pair()).collect();
    for (conn, (server, client)) in (0..).map(ConnId).zip(&pairs) {
        assert!(client.send(&noise(100_000)).unwrap() == 100_000);
        io.receive(conn, server);
    }
    let (mut order, mut turns) = (Vec::new(), 0);
    while order.len() < STREAMS as usize {
        turns += 1;
        for _ in 0..io.poll() {
            if let Some(Event::Received { conn, .. }) = io.next_event() {
                order.push(conn.0);
            }
        }
    }
    assert!(turns > 1 && order.into_iter().take(STREAMS as usize).eq(0..STREAMS));
}
