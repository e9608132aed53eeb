//! The ring against the real kernel, in states that no client can see it reach.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use super::buffers::BUFFER_BYTES;
use super::*;
use crate::runtime::io::Buffers;
use crate::runtime::io::rig::{CONN, PATIENCE, WaitForEvents, noise, ring, tcp_pair, unix_pair};

impl Ring {
    /// Leaves the completion queue full, and more completions in the kernel's overflow list.
    fn overflow(&mut self) {
        (0..COMPLETION_SLOTS + 100).for_each(|_| self.cancel_receive(ConnId(u32::MAX)));
        assert_eq!(self.poll(), COMPLETION_SLOTS as usize);
        assert!(self.ring.submission().cq_overflow());
    }

    /// Counts the buffers that the kernel has, by using them all up.
    fn count_lent_buffers(&mut self) -> usize {
        let (server, mut client) = unix_pair();
        client.write_all(&[0; 1024]).unwrap();
        (0..)
            .take_while(|_| {
                self.receive_once(CONN, &server, 1);
                matches!(self.event(), Event::Received { result: Received::Data(_), .. })
            })
            .count()
    }
}

#[test]
fn many_small_requests_run_the_buffers_out_and_make_them_grow() {
    let Some(mut ring) = ring() else { return };
    let at_first = ring.buffers().count();
    let pairs: Vec<_> = (0..4 * at_first).map(|_| unix_pair()).collect();
    for (index, (server, client)) in pairs.iter().enumerate() {
        client.send(&[index as u8]).unwrap();
        ring.receive(ConnId(index as u32), server);
    }
    let (mut input, mut refusals) = (Vec::new(), 0);
    while input.len() < pairs.len() {
        match ring.receipt(&mut input) {
            (conn, None, false) => assert_eq!(input.last(), Some(&(conn.0 as u8))),
            (conn, Some(Received::NoBuffer), true) => {
                refusals += 1;
                ring.buffers().ran_out(1);
                ring.receive(conn, &pairs[conn.index()].0);
            }
            other => panic!("unexpected {other:?}"),
        }
    }
    assert!(refusals >= 3 * at_first);
    assert!(ring.buffers().have_grown());
}

#[test]
fn a_stream_that_runs_the_buffers_out_arrives_whole() {
    let Some(mut ring) = ring() else { return };
    let stream = noise(2 * ring.buffers().count() * BUFFER_BYTES);
    let (server, mut client) = tcp_pair();
    // Buffers that are never handed back are sure to run out, however the bytes are timed.
    let (mut held, mut input) = (Vec::new(), Vec::new());
    std::thread::scope(|scope| {
        scope.spawn(|| client.write_all(&stream).and_then(|()| client.shutdown(Shutdown::Write)));
        let mut refusals = 0;
        ring.receive(CONN, &server);
        loop {
            let Event::Received { result, last, .. } = ring.event() else { panic!("no receipt") };
            if let Received::Data(filled) = result {
                assert!(!last);
                held.push(filled);
                continue;
            }
            for filled in held.drain(..) {
                ring.buffers().consume(filled, |bytes| input.extend_from_slice(bytes));
            }
            match (result, last) {
                (Received::End, true) => break assert!(refusals >= 2),
                (Received::NoBuffer, true) => refusals += 1,
                other => panic!("unexpected {other:?}"),
            }
            ring.receive(CONN, &server);
        }
    });
    assert!(input == stream);
}

#[test]
fn the_tail_of_the_buffer_ring_wraps_round() {
    let Some(mut ring) = ring() else { return };
    let (server, mut client) = unix_pair();
    let (stream, mut input) = (noise(usize::from(u16::MAX) + 1000), Vec::new());
    for piece in stream.chunks(ring.buffers().count()) {
        client.write_all(piece).unwrap();
        piece.iter().for_each(|_| ring.receive_once(CONN, &server, 1));
        for _ in piece {
            assert!(matches!(ring.receipt(&mut input), (CONN, None, true)));
        }
    }
    assert!(input == stream);
}

#[test]
fn buffers_are_not_released_while_one_holds_unread_bytes() {
    let Some(mut ring) = ring() else { return };
    let (server, client) = unix_pair();
    let mut input = Vec::new();
    ring.receive(CONN, &server);
    for word in ["before", "after"] {
        client.send(word.as_bytes()).unwrap();
        assert_eq!(ring.enter(Some(PATIENCE)).unwrap(), 1);
        assert!(!ring.release_buffers());
        ring.receipt(&mut input);
        assert!(ring.release_buffers());
    }
    assert_eq!(input, b"beforeafter");
}

#[test]
fn a_full_completion_queue_ends_a_receive_and_loses_no_bytes() {
    let Some(mut ring) = ring() else { return };
    let (server, client) = unix_pair();
    let mut input = Vec::new();
    ring.receive(CONN, &server);
    ring.overflow();
    client.send(b"during").unwrap();
    ring.poll();
    assert!(matches!(ring.receipt(&mut input), (CONN, None, true)));

    client.send(b" after").unwrap();
    ring.receive(CONN, &server);
    assert!(matches!(ring.receipt(&mut input), (CONN, None, false)));
    assert_eq!(input, b"during after");
}

#[test]
fn a_full_completion_queue_ends_an_accept_and_loses_no_client() {
    let Some(mut ring) = ring() else { return };
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let socket = Socket::from(listener.try_clone().unwrap());
    ring.accept(0, &socket);
    ring.overflow();
    let connect = |_| TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let clients: Vec<_> = (0..5).map(connect).collect();
    ring.poll();
    let mut restarts = 0;
    for client in &clients {
        let Event::Accepted { result, last, .. } = ring.event() else { panic!("no accept") };
        let accepted = TcpStream::from(result.unwrap());
        assert_eq!(accepted.peer_addr().unwrap(), client.local_addr().unwrap());
        if last {
            restarts += 1;
            ring.accept(0, &socket);
        }
    }
    assert!(restarts > 0);
}

#[test]
fn more_sends_than_both_queues_hold_all_complete_in_order() {
    let Some(mut ring) = ring() else { return };
    let (server, mut client) = tcp_pair();
    let stream = noise((2 * COMPLETION_SLOTS) as usize);
    for (conn, &byte) in (0..).map(ConnId).zip(&stream) {
        ring.send(conn, &server, Payload::Records(vec![byte], 0));
    }
    ring.poll();
    assert!(ring.ring.submission().cq_overflow());
    for (index, &byte) in stream.iter().enumerate() {
        let Event::Sent { conn, payload, result } = ring.event() else { panic!("no send") };
        assert_eq!((conn.index(), payload.pending(), result.unwrap()), (index, &[byte][..], 1));
    }
    let mut output = vec![0; stream.len()];
    client.read_exact(&mut output).unwrap();
    assert!(output == stream);
}

#[test]
fn a_receive_ends_once_and_keeps_no_buffer_whether_a_cancellation_or_a_close_wins() {
    let Some(mut ring) = ring() else { return };
    let mut rng = fastrand::Rng::with_seed(2);
    let (mut cancelled, mut closed) = (0, 0);
    for conn in (0..300).map(ConnId) {
        let (server, client) = tcp_pair();
        ring.receive(conn, &server);
        let mut steps = ["data", "cancel", "close", "shutdown", "submit", "submit"];
        rng.shuffle(&mut steps);
        for step in steps {
            // Each call on a socket may find that an earlier step has ended the connection.
            match step {
                "data" => drop(client.send_with_flags(b"data", libc::MSG_NOSIGNAL)),
                "close" => drop(client.shutdown(Shutdown::Write)),
                "shutdown" => drop(server.shutdown(Shutdown::Both)),
                "cancel" => ring.cancel_receive(conn),
                _ => drop(ring.poll()),
            }
        }
        loop {
            let (named, result, last) = ring.receipt(&mut Vec::new());
            assert_eq!(named, conn, "a completion came after its operation's last");
            match (result, last) {
                (None, false) => continue,
                (Some(Received::Nothing), true) => break cancelled += 1,
                (Some(Received::End), true) => break closed += 1,
                other => panic!("unexpected {other:?}"),
            }
        }
    }
    assert!(cancelled > 0 && closed > 0, "{cancelled} cancelled, {closed} closed");
    assert_eq!(ring.count_lent_buffers(), ring.buffers().count());
}

#[test]
fn a_late_cancellation_spares_the_next_user_of_the_descriptor_and_the_id() {
    let Some(mut ring) = ring() else { return };
    let (server, client) = tcp_pair();
    let mut input = Vec::new();
    ring.receive(CONN, &server);
    drop(client);
    assert_eq!(ring.enter(Some(PATIENCE)).unwrap(), 1);
    ring.cancel_receive(CONN);
    assert!(matches!(ring.receipt(&mut input), (CONN, Some(Received::End), true)));

    let (successor, client) = tcp_pair();
    let mut server = server.into();
    nix::unistd::dup2(successor, &mut server).unwrap();
    let server = Socket::from(server);
    ring.receive(CONN, &server);
    assert_eq!(ring.poll(), 1);
    assert!(matches!(ring.next_event(), Some(Event::Nothing)), "the cancellation missed");
    client.send(b"new").unwrap();
    assert!(matches!(ring.receipt(&mut input), (CONN, None, false)));
    assert_eq!(input, b"new");
}

#[test]
fn a_watch_outlasts_a_full_completion_queue() {
    let Some(mut ring) = ring() else { return };
    let (server, client) = unix_pair();
    ring.watch_hang_up(CONN, &server);
    ring.overflow();
    client.shutdown(Shutdown::Write).unwrap();
    assert!(matches!(ring.event(), Event::HungUp { how: HangUp::InputClosed, .. }));
    drop(client);
    while !matches!(ring.event(), Event::HungUp { how: HangUp::Gone, .. }) {}
}
