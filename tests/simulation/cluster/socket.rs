//! Both ends of a TCP connection, without the network between them.

use std::net::Shutdown;

use utsuwa::runtime::io::HangUp;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Peer {
    Present,
    /// Writes no more, but reads.
    HungUp,
    /// Looks the same to the server until that sends something.
    Closed,
    Reset,
}

pub struct Socket {
    /// What the client has yet to read.
    pub replies: Vec<u8>,
    /// A send waits while `replies` is this long.
    pub capacity_bytes: usize,
    requests: Vec<u8>,
    received_bytes: usize,
    pub(super) low_water_bytes: usize,
    peer: Peer,
    read_shut: bool,
    write_shut: bool,
    pub(super) released: bool,
}

/// The client's end.
impl Socket {
    /// Never waits. A client that should can watch [`Self::unreceived_bytes`].
    pub fn write(&mut self, bytes: &[u8]) {
        if self.unreceived_bytes() == 0 {
            self.requests.clear();
            self.received_bytes = 0;
        }
        self.requests.extend_from_slice(bytes);
    }

    pub fn unreceived_bytes(&self) -> usize {
        self.requests.len() - self.received_bytes
    }

    /// Writes no more, but goes on reading.
    pub fn hang_up(&mut self) {
        self.peer = self.peer.max(Peer::HungUp);
    }

    /// What was written still arrives, but no reply does.
    pub fn close(&mut self) {
        let peer = if self.replies.is_empty() { Peer::Closed } else { Peer::Reset };
        self.peer = self.peer.max(peer);
    }

    /// Closes, and loses what the server has not received.
    pub fn reset(&mut self) {
        self.requests.truncate(self.received_bytes);
        self.peer = Peer::Reset;
    }

    /// Whether the server has ended only its own direction, and the client has yet to end its own.
    pub fn is_half_closed(&self) -> bool {
        self.write_shut && !self.read_shut && self.peer == Peer::Present
    }

    /// Whether the server has closed its descriptor.
    pub fn is_released(&self) -> bool {
        self.released
    }
}

/// The server's end.
impl Socket {
    pub(super) fn new() -> Self {
        Self {
            replies: Vec::new(),
            capacity_bytes: usize::MAX,
            requests: Vec::new(),
            received_bytes: 0,
            low_water_bytes: 1,
            peer: Peer::Present,
            read_shut: false,
            write_shut: false,
            released: false,
        }
    }

    pub(super) fn is_readable(&self) -> bool {
        self.unreceived_bytes() >= self.low_water_bytes
            || self.read_shut
            || self.peer != Peer::Present
    }

    /// What has arrived can be read even after a shutdown.
    pub(super) fn has_input_ended(&self) -> bool {
        (self.read_shut || self.peer != Peer::Present) && self.unreceived_bytes() == 0
    }

    pub(super) fn take_input(&mut self, len: usize) -> &[u8] {
        self.received_bytes += len;
        &self.requests[self.received_bytes - len..self.received_bytes]
    }

    /// How much a send may move, or `None` if it fails.
    pub(super) fn room_bytes(&self) -> Option<usize> {
        match self.peer {
            _ if self.write_shut => None,
            Peer::Reset => None,
            Peer::Closed => Some(usize::MAX),
            _ => Some(self.capacity_bytes.saturating_sub(self.replies.len())),
        }
    }

    pub(super) fn put_output(&mut self, bytes: &[u8]) {
        match self.peer {
            Peer::Present | Peer::HungUp => self.replies.extend_from_slice(bytes),
            Peer::Closed | Peer::Reset => self.peer = Peer::Reset,
        }
    }

    pub(super) fn how_hung_up(&self) -> Option<HangUp> {
        match self.peer {
            Peer::Present => None,
            Peer::HungUp | Peer::Closed => Some(HangUp::InputClosed),
            Peer::Reset => Some(HangUp::Gone),
        }
    }

    pub(super) fn shut_down(&mut self, direction: Shutdown) {
        self.read_shut |= direction != Shutdown::Write;
        self.write_shut |= direction != Shutdown::Read;
    }
}
