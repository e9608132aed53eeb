//! The operations that a core has under way on one socket, and how they complete.

use std::io;

use utsuwa::runtime::io::{Buffers, HangUp, Payload, Received};

use super::chance::Chance;
use super::socket::Socket;

const RECEIVE_BUFFER_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Receive {
    Continuously,
    Once { most_bytes: usize },
    Await,
}

pub enum Completion {
    Received { result: Received<Vec<u8>>, last: bool },
    Sent { payload: Payload, result: io::Result<usize> },
    HungUp(HangUp),
}

#[derive(Default)]
pub struct Operations {
    receive: Option<Receive>,
    cancelling: bool,
    send: Option<Payload>,
    watching: bool,
    /// What the watch has reported so far.
    reported: Option<HangUp>,
}

impl Operations {
    pub fn receive(&mut self, how: Receive) {
        assert_ne!(how, Receive::Once { most_bytes: 0 }, "a read of no bytes looks like the end");
        assert!(self.receive.replace(how).is_none(), "two receives meet on a socket");
        self.cancelling = false;
    }

    pub fn cancel_receive(&mut self) {
        self.cancelling = true;
    }

    pub fn send(&mut self, payload: Payload) {
        assert!(self.send.replace(payload).is_none(), "two sends meet on a socket");
    }

    pub fn take_blocked_send(&mut self, socket: &Socket) -> Option<Payload> {
        self.send.take_if(|_| socket.room_bytes() == Some(0))
    }

    pub fn watch(&mut self, watching: bool) {
        (self.watching, self.reported) = (watching, None);
    }

    pub fn is_receiving(&self) -> bool {
        self.receive.is_some()
    }

    /// Whether a receive is under way that takes bytes.
    pub fn is_reading(&self) -> bool {
        self.receive.is_some_and(|how| how != Receive::Await)
    }

    pub fn is_sending(&self) -> bool {
        self.send.is_some()
    }

    pub fn are_under_way(&self) -> bool {
        self.is_receiving() || self.is_sending()
    }

    pub fn can_complete(&self, socket: &Socket) -> bool {
        self.receive.is_some() && (socket.is_readable() || self.cancelling)
            || self.is_sending() && socket.room_bytes() != Some(0)
            || self.watching && socket.how_hung_up() != self.reported
    }

    pub fn complete(
        &mut self,
        socket: &mut Socket,
        pool: &mut Pool,
        chance: &mut dyn Chance,
        mut each: impl FnMut(Completion),
    ) {
        if let Some(payload) = self.send.take_if(|_| socket.room_bytes() != Some(0)) {
            let room_bytes = socket.room_bytes().ok_or(io::ErrorKind::BrokenPipe.into());
            let result = room_bytes.map(|room| chance.shorten(payload.pending().len().min(room)));
            result.iter().for_each(|&len| socket.put_output(&payload.pending()[..len]));
            each(Completion::Sent { payload, result });
        }
        while let Some(how) = self.receive
            && let Some(result) = self.read(how, socket, pool, chance)
        {
            let last = how != Receive::Continuously || !matches!(result, Received::Data(_));
            self.receive.take_if(|_| last);
            each(Completion::Received { result, last });
            if chance.delays_event() {
                break;
            }
        }
        if self.watching && socket.how_hung_up() != self.reported {
            self.reported = socket.how_hung_up();
            self.reported.into_iter().for_each(|how| each(Completion::HungUp(how)));
        }
    }

    fn read(
        &self,
        how: Receive,
        socket: &mut Socket,
        pool: &mut Pool,
        chance: &mut dyn Chance,
    ) -> Option<Received<Vec<u8>>> {
        if self.cancelling
            && (socket.unreceived_bytes() == 0 || !socket.is_readable() || !chance.overshoots())
        {
            return Some(Received::Nothing);
        }
        // Every receive heeds the low-water mark here, so one that is left raised shows as a hang.
        let most_bytes = match how {
            _ if !socket.is_readable() => return None,
            Receive::Await => return Some(Received::Nothing),
            _ if socket.has_input_ended() => return Some(Received::End),
            Receive::Continuously => RECEIVE_BUFFER_BYTES,
            Receive::Once { most_bytes } => most_bytes.min(RECEIVE_BUFFER_BYTES),
        };
        let Some(mut buffer) = pool.free.pop() else { return Some(Received::NoBuffer) };
        let len = chance.shorten(socket.unreceived_bytes().min(most_bytes));
        buffer.reserve_exact(RECEIVE_BUFFER_BYTES);
        buffer.extend_from_slice(socket.take_input(len));
        Some(Received::Data(buffer))
    }
}

/// One core's receive buffers.
pub struct Pool {
    count: usize,
    free: Vec<Vec<u8>>,
}

impl Pool {
    pub fn new(count: usize) -> Self {
        Self { count, free: vec![Vec::new(); count] }
    }
}

impl Buffers for Pool {
    type Filled = Vec<u8>;

    fn consume(&mut self, mut filled: Vec<u8>, read: impl FnOnce(&[u8])) {
        read(&filled);
        filled.clear();
        self.free.push(filled);
    }

    fn count(&self) -> usize {
        self.count
    }
}
