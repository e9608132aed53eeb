//! Both ends of a connection, with the receive and the send that the ring would have in flight.

use utsuwa::shard::{Buffer, ConnId, Intake, Shard};

use super::Chance;

const RECEIVE_BUFFER_BYTES: usize = 16 << 10;
const RECEIVE_BUFFERS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Receiving {
    No,
    Continuously,
    Once(usize),
    Cancelling,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Life {
    Open,
    ShutDown,
    Released,
}

pub struct Socket {
    /// What the client has yet to read.
    pub replies: Vec<u8>,
    /// A send waits while `replies` is this long.
    pub capacity_bytes: usize,
    pub(super) core: usize,
    pub(super) id: Option<ConnId>,
    /// Whether it stands in its core's queue of events.
    pub(super) noticed: bool,
    requests: Vec<u8>,
    received_bytes: usize,
    hung_up: bool,
    deaf: bool,
    receiving: Receiving,
    sending: Option<Buffer>,
    life: Life,
}

/// The client's end.
impl Socket {
    pub fn write(&mut self, bytes: &[u8]) {
        if self.unreceived() == 0 {
            self.requests.clear();
            self.received_bytes = 0;
        }
        self.requests.extend_from_slice(bytes);
    }

    /// Writes no more, but goes on reading.
    pub fn hang_up(&mut self) {
        self.hung_up = true;
    }

    /// What was written still arrives, but the server's sends fail.
    pub fn close(&mut self) {
        (self.hung_up, self.deaf) = (true, true);
    }

    /// Closes, and loses what the server has not received.
    pub fn reset(&mut self) {
        self.requests.truncate(self.received_bytes);
        self.close();
    }

    /// Whether the server is done with the connection.
    pub fn is_released(&self) -> bool {
        self.life == Life::Released
    }
}

/// The server's end.
impl Socket {
    pub(super) fn new(core: usize) -> Self {
        Self {
            replies: Vec::new(),
            capacity_bytes: usize::MAX,
            core,
            id: None,
            noticed: false,
            requests: Vec::new(),
            received_bytes: 0,
            hung_up: false,
            deaf: false,
            receiving: Receiving::No,
            sending: None,
            life: Life::Open,
        }
    }

    pub(super) fn has_event(&self) -> bool {
        let receives = match self.receiving {
            Receiving::No | Receiving::Ended => false,
            Receiving::Continuously | Receiving::Once(_) => self.hung_up || self.unreceived() > 0,
            Receiving::Cancelling => true,
        };
        let sends = self.sending.is_some() && (self.deaf || self.room_bytes() > 0);
        self.id.is_none() || self.life == Life::ShutDown || receives || sends
    }

    /// Hands the shard what has completed.
    pub(super) fn complete(&mut self, shard: &mut Shard, chance: &mut impl Chance) {
        let Some(id) = self.id.filter(|_| self.life != Life::Released) else { return };
        let receiving = self.receiving;
        self.send(id, shard, chance);
        self.receive(id, shard, chance);
        if self.life == Life::ShutDown {
            self.life = Life::Released;
            shard.release(id);
        } else if receiving != Receiving::No && self.receiving == Receiving::No {
            // The driver looks at a socket whose receive has ended, named by the shard or not.
            self.steer_receive(shard.intake(id));
        }
    }

    /// Starts and stops what the shard asks for.
    pub(super) fn update(&mut self, shard: &mut Shard) {
        let Some(id) = self.id.filter(|_| self.life == Life::Open) else { return };
        if shard.is_closed(id) {
            (self.life, self.deaf) = (Life::ShutDown, true);
            return self.steer_receive(Intake::Paused);
        }
        self.sending = self.sending.take().or_else(|| shard.take_output(id));
        self.steer_receive(shard.intake(id));
    }

    pub(super) fn send_directly(&mut self, bytes: &[u8]) {
        assert!(self.life == Life::Open && self.sending.is_none(), "two sends meet on a socket");
        if !self.deaf {
            self.replies.extend_from_slice(bytes);
        }
    }

    fn steer_receive(&mut self, intake: Intake) {
        assert_ne!(intake, Intake::Metered(0), "a read of no bytes would look like the end");
        self.receiving = match (self.receiving, intake) {
            (Receiving::No, Intake::Open) => Receiving::Continuously,
            (Receiving::No, Intake::Metered(most_bytes)) => Receiving::Once(most_bytes),
            (Receiving::Continuously, Intake::Metered(_) | Intake::Paused)
            | (Receiving::Once(_), Intake::Paused) => Receiving::Cancelling,
            (unchanged, _) => unchanged,
        };
    }

    fn send(&mut self, id: ConnId, shard: &mut Shard, chance: &mut impl Chance) {
        let room_bytes = self.room_bytes();
        let Some(mut output) = self.sending.take_if(|_| self.deaf || room_bytes > 0) else {
            return;
        };
        if self.deaf {
            return shard.send_failed(id, output);
        }
        let len = chance.shorten(output.pending().len().min(room_bytes));
        self.replies.extend_from_slice(&output.pending()[..len]);
        output.advance(len);
        shard.count_sent(id, len);
        if output.pending().is_empty() {
            shard.sent(id, output)
        } else {
            self.sending = Some(output)
        }
    }

    fn receive(&mut self, id: ConnId, shard: &mut Shard, chance: &mut impl Chance) {
        for _ in 0..RECEIVE_BUFFERS {
            let most_bytes = match self.receiving {
                Receiving::No | Receiving::Ended => return,
                Receiving::Cancelling if self.unreceived() == 0 || !chance.overshoots() => break,
                Receiving::Continuously | Receiving::Cancelling => RECEIVE_BUFFER_BYTES,
                Receiving::Once(most_bytes) => most_bytes.min(RECEIVE_BUFFER_BYTES),
            };
            if self.unreceived() == 0 {
                if self.hung_up {
                    self.receiving = Receiving::Ended;
                    shard.end_input(id);
                }
                return;
            }
            let len = chance.shorten(self.unreceived().min(most_bytes));
            shard.receive(id, &self.requests[self.received_bytes..][..len]);
            self.received_bytes += len;
            if let Receiving::Once(_) = self.receiving {
                self.receiving = Receiving::No;
            } else if chance.delays_event() {
                break;
            }
        }
        if self.receiving == Receiving::Cancelling {
            self.receiving = Receiving::No;
        }
    }

    fn unreceived(&self) -> usize {
        self.requests.len() - self.received_bytes
    }

    fn room_bytes(&self) -> usize {
        self.capacity_bytes.saturating_sub(self.replies.len())
    }
}
