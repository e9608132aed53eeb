//! What the drivers' tests share: connected sockets, and ways to wait for an event.

use std::io::{self, Write};
use std::net::{TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use socket2::Socket;

use super::{Buffers, Common, Event, Io, Received, Refusal, Ring};
use crate::op::ShardId;
use crate::shard::ConnId;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const CONN: ConnId = ConnId(7);

/// A connection's two ends: the server's, then the client's.
pub type Pair = (Socket, Socket);

pub fn tcp_pair() -> Pair {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    client.set_nodelay(true).unwrap();
    (listener.accept().unwrap().0.into(), client.into())
}

pub fn unix_pair() -> Pair {
    let (server, client) = UnixStream::pair().unwrap();
    (server.into(), client.into())
}

pub fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

/// For two cores that are never told to stop.
pub fn common() -> Arc<Common> {
    Arc::new(Common::new(2, super::Bell::new().unwrap(), std::time::Instant::now()))
}

/// Where io_uring is refused, says so past the capture of the test's output.
pub fn ring() -> Option<Ring> {
    let say_not_run = |error: &io::Error| {
        let (test, cause) = (std::thread::current(), Refusal::of(error).cause);
        let line = format!("NOT RUN: {}, since {cause}\n", test.name().unwrap_or_default());
        io::stderr().write_all(line.as_bytes()).unwrap();
    };
    Ring::new(ShardId(0), common()).inspect_err(say_not_run).ok()
}

pub trait WaitForEvents: Io {
    fn poll(&mut self) -> usize {
        self.enter(Some(Duration::ZERO)).unwrap()
    }

    /// The next event that means something, unless there is none for that long.
    fn event_within(&mut self, wait: Duration) -> Option<Event<Self>> {
        let start = Instant::now();
        let mut is_over = false;
        loop {
            match self.next_event() {
                Some(Event::Nothing) => {}
                None if !is_over => {
                    is_over = start.elapsed() >= wait;
                    self.enter(Some(wait.saturating_sub(start.elapsed()))).unwrap();
                }
                event => return event,
            }
        }
    }

    fn event(&mut self) -> Event<Self> {
        self.event_within(PATIENCE).expect("an event comes")
    }

    /// Waits for a receive to report, and adds its bytes to `input`. Returns the connection, the
    /// result unless it was data, and whether the receive has ended.
    fn receipt(&mut self, input: &mut Vec<u8>) -> (ConnId, Option<Received<()>>, bool) {
        let Event::Received { conn, result, last } = self.event() else { panic!("no receipt") };
        let result = match result {
            Received::Data(filled) => {
                self.buffers().consume(filled, |bytes| input.extend_from_slice(bytes));
                None
            }
            Received::End => Some(Received::End),
            Received::NoBuffer => Some(Received::NoBuffer),
            Received::Nothing => Some(Received::Nothing),
        };
        (conn, result, last)
    }
}

impl<I: Io> WaitForEvents for I {}
