//! Keeps each socket's operations in step with what the frontend wants of it.
//!
//! A socket has at most one receive and one send in flight, and is closed only when it has
//! neither, so a completion can never meet a reused descriptor or id.

mod detach;
mod revisits;

use std::collections::VecDeque;
use std::io;
use std::net::Shutdown;
use std::time::Duration;

pub use self::detach::Departure;
use self::detach::Unsent;
use self::revisits::Revisits;
use super::tls::Session;
use crate::op::Time;
use crate::protocol::Dialects;
use crate::runtime::io::{Buffers, Io, Payload, Received, Socket};
use crate::shard::{ConnId, Frontend, Intake, Origin};

/// How many buffers for TLS records are kept for reuse.
const SPARE_RECORDS: usize = 32;

/// The least that a metered read takes from a TLS client. No byte of a record can be used before
/// its last has come, so a smaller read would only take more turns.
const TLS_RECORD_BYTES: usize = 16 << 10;

/// How often sockets whose latest input got no answer are checked for a reset.
const RECHECK_INTERVAL: Duration = Duration::from_secs(1);

/// The longest that a socket gathers a large value. What has come by then is read, so that a slow
/// client's pace can be measured and its bytes do not stay in the kernel.
const LONGEST_GATHERING: Duration = Duration::from_millis(50);

/// A connection for a core to take on.
pub struct Arrival<S> {
    pub socket: S,
    pub tls: Option<Box<Session>>,
    pub dialects: Option<Dialects>,
    /// The index of the listener that accepted it. An internal connection has none.
    pub listener: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Receiving {
    No,
    Continuously,
    Once,
    Cancelling,
    /// The kernel had no buffer, and the socket stands in line to try again.
    Starved,
    Ended,
}

struct SocketEntry<I: Io> {
    socket: I::Socket,
    tls: Option<Box<Session>>,
    receiving: Receiving,
    sending: bool,
    /// Whether a hang-up would be reported, as it is while input is paused.
    watched: bool,
    /// Bytes have come since the last send.
    unanswered: bool,
    /// Whether its low-water mark is raised, for the receive under way or the one before.
    gathering: bool,
    shut_down: bool,
    listener: Option<usize>,
    /// The server is stopping: input that has been read still runs, but no more is read.
    draining: bool,
    leaving: Option<Box<Unsent>>,
}

pub struct Sockets<I: Io> {
    entries: Vec<Option<SocketEntry<I>>>,
    /// Sockets whose own state has changed. The frontend names further ones.
    changed: Vec<ConnId>,
    starved: VecDeque<ConnId>,
    unanswered: Revisits,
    gathering: Revisits,
    spare_records: Vec<Vec<u8>>,
    /// The server is stopping, so new connections start out draining.
    draining: bool,
}

impl<I: Io> Sockets<I> {
    pub fn new() -> Self {
        Self {
            entries: Vec::new(),
            changed: Vec::new(),
            starved: VecDeque::new(),
            unanswered: Revisits::every(RECHECK_INTERVAL),
            gathering: Revisits::every(LONGEST_GATHERING),
            spare_records: Vec::new(),
            draining: false,
        }
    }

    pub fn adopt(
        &mut self,
        Arrival { socket, tls, dialects, listener }: Arrival<I::Socket>,
        frontend: &mut Frontend,
    ) -> ConnId {
        let id = frontend.handle_open(Origin {
            socket: socket.id(),
            dialects,
            encrypted: tls.is_some(),
            internal: listener.is_none(),
        });
        self.entries.resize_with(self.entries.len().max(id.index() + 1), || None);
        self.unanswered.admit(id);
        self.gathering.admit(id);
        self.entries[id.index()] = Some(SocketEntry {
            socket,
            tls,
            receiving: Receiving::No,
            sending: false,
            watched: false,
            unanswered: false,
            gathering: false,
            shut_down: false,
            listener,
            draining: self.draining,
            leaving: None,
        });
        id
    }

    /// Whether every connection is closed, but for the links to a source.
    pub fn are_drained(&self, frontend: &Frontend) -> bool {
        (0..)
            .map(ConnId)
            .zip(&self.entries)
            .all(|(id, entry)| entry.is_none() || frontend.is_link(id))
    }

    pub fn has_starved(&self) -> bool {
        !self.starved.is_empty()
    }

    pub fn next_deadline(&self) -> Option<Time> {
        self.unanswered.next_deadline().into_iter().chain(self.gathering.next_deadline()).min()
    }

    /// Does what is due by the clock.
    #[inline]
    pub fn tend(&mut self, now: Time, io: &mut I) {
        // A continuous receive can miss a reset that comes close behind data, and then never ends. A
        // send would find that out; a socket that had nothing to send is asked.
        self.unanswered.run(now, |id| {
            let Some(entry) = &mut self.entries[id.index()] else { return };
            if std::mem::take(&mut entry.unanswered) && !entry.socket.is_connected() {
                // Fails, but wakes the receive.
                entry.socket.shut_down(Shutdown::Read);
            }
        });
        self.gathering.run(now, |id| {
            let Some(entry) = &mut self.entries[id.index()] else { return };
            if entry.gathering && entry.receiving == Receiving::Once {
                io.cancel_receive(id);
                entry.receiving = Receiving::Cancelling;
            }
        });
    }

    /// Stops reading from clients. Links stay open, or this server would begin to answer the last
    /// calls by itself while its source still answers others.
    pub fn drain(&mut self, frontend: &Frontend) {
        self.draining = true;
        for (id, entry) in (0..).map(ConnId).zip(&mut self.entries) {
            entry.iter_mut().for_each(|entry| entry.draining = !frontend.is_link(id));
        }
        self.changed.extend((0..self.entries.len() as u32).map(ConnId));
    }

    /// Tells every client that is left that no more will come, so that none waits for the whole
    /// save.
    pub fn cut_off(&self) {
        self.entries.iter().flatten().for_each(|entry| entry.socket.shut_down(Shutdown::Both));
    }

    #[inline]
    pub fn received(
        &mut self,
        id: ConnId,
        result: Received<<I::Buffers as Buffers>::Filled>,
        last: bool,
        frontend: &mut Frontend,
        io: &mut I,
    ) {
        let Some(entry) = &mut self.entries[id.index()] else { return };
        let mut next = Receiving::No;
        match result {
            Received::Data(filled) => {
                entry.unanswered = true;
                self.unanswered.add(id);
                io.buffers().consume(filled, |bytes| match &mut entry.tls {
                    None => frontend.handle_input(id, bytes),
                    Some(session) => {
                        if !session.decrypt(bytes, |plain| frontend.handle_input(id, plain)) {
                            frontend.handle_input_end(id);
                        }
                        self.changed.push(id);
                    }
                })
            }
            Received::End => {
                frontend.handle_input_end(id);
                next = Receiving::Ended;
            }
            Received::NoBuffer => {
                self.starved.push_back(id);
                io.buffers().ran_out(self.starved.len());
                next = Receiving::Starved;
            }
            Received::Nothing => {}
        }
        if last {
            entry.receiving = next;
            self.changed.push(id);
        }
    }

    #[inline]
    pub fn sent(
        &mut self,
        id: ConnId,
        mut payload: Payload,
        result: io::Result<usize>,
        frontend: &mut Frontend,
        io: &mut I,
    ) {
        let Some(entry) = &mut self.entries[id.index()] else { return };
        let len = match result {
            // Whatever the cause, the client must not wait for the rest.
            Err(_) | Ok(0) => {
                entry.socket.shut_down(Shutdown::Write);
                0
            }
            Ok(len) => len,
        };
        payload.advance(len);
        frontend.handle_progress(id, len);
        if len > 0 && !payload.pending().is_empty() {
            return io.send(id, &entry.socket, payload);
        }
        entry.sending = false;
        let output = match payload {
            Payload::Plain(output) => Some(output),
            Payload::Records(mut records, _) => {
                if self.spare_records.len() < SPARE_RECORDS {
                    records.clear();
                    self.spare_records.push(records);
                }
                entry.tls.as_mut().and_then(|session| {
                    session.output.take_if(|output| len == 0 || output.pending().is_empty())
                })
            }
        };
        if let Some(output) = output {
            frontend.handle_output_done(id, output, len > 0);
        }
        if entry.tls.is_some() || entry.shut_down || entry.receiving != Receiving::Continuously {
            self.changed.push(id);
        }
    }

    /// Starts, stops and closes what the turn calls for. `leave` is told of each client that goes,
    /// before the client can know.
    pub fn update(&mut self, frontend: &mut Frontend, io: &mut I, mut leave: impl FnMut()) {
        self.feed_starved(frontend, io);
        while let Some(id) = frontend.poll_changed().or_else(|| self.changed.pop()) {
            let Some(entry) = &mut self.entries[id.index()] else { continue };
            if entry.leaving.is_some() {
                continue;
            } else if !frontend.is_closed(id) {
                entry.send(id, &mut self.spare_records, frontend, io);
                entry.receive((id, frontend.intake(id)), &mut self.gathering, frontend, io);
            } else if entry.close(id, frontend, io, &mut leave)
                && let Some(entry) = self.entries[id.index()].take()
            {
                io.close(id, entry.socket);
                frontend.release(id);
            }
        }
    }

    /// Gives the sockets that found no buffer first claim on the next turn's, one each. Receiving
    /// continuously, the first with a long stream would take them all, turn after turn.
    fn feed_starved(&mut self, frontend: &mut Frontend, io: &mut I) {
        for _ in 0..io.buffers().count() {
            let Some(id) = self.starved.pop_front() else { return };
            let Some(entry) = &mut self.entries[id.index()] else { continue };
            if entry.receiving == Receiving::Starved && !frontend.is_closed(id) {
                let intake = match frontend.intake(id) {
                    Intake::Open if !self.starved.is_empty() => Intake::Metered(usize::MAX),
                    intake => intake,
                };
                entry.receiving = Receiving::No;
                entry.receive((id, intake), &mut self.gathering, frontend, io);
            }
        }
    }
}

impl<I: Io> SocketEntry<I> {
    #[inline]
    fn send(
        &mut self,
        id: ConnId,
        spare_records: &mut Vec<Vec<u8>>,
        frontend: &mut Frontend,
        io: &mut I,
    ) {
        if self.sending {
            return;
        }
        let payload = match &mut self.tls {
            None => frontend.poll_output(id).map(Payload::Plain),
            Some(session) => {
                session.output = session.output.take().or_else(|| frontend.poll_output(id));
                let mut records = spare_records.pop().unwrap_or_default();
                let failed = session.encrypt(&mut records).is_none();
                if let Some(output) = session.output.take_if(|_| failed || records.is_empty()) {
                    frontend.handle_output_done(id, output, false);
                }
                if records.is_empty() {
                    return spare_records.push(records);
                }
                Some(Payload::Records(records, 0))
            }
        };
        if let Some(payload) = payload {
            (self.sending, self.unanswered) = (true, false);
            io.send(id, &self.socket, payload);
        }
    }

    #[inline(always)]
    fn receive(
        &mut self,
        (id, intake): (ConnId, Intake),
        gathering: &mut Revisits,
        frontend: &mut Frontend,
        io: &mut I,
    ) {
        let draining = self.draining;
        let intake = if draining { Intake::Paused } else { intake };
        self.watch(id, intake == Intake::Paused, io);
        self.receiving = match (self.receiving, intake) {
            (Receiving::No, Intake::Open) => {
                self.gather(None);
                io.receive(id, &self.socket);
                Receiving::Continuously
            }
            (Receiving::No, Intake::Metered(most_bytes)) if self.tls.is_some() => {
                io.receive_once(id, &self.socket, most_bytes.max(TLS_RECORD_BYTES));
                Receiving::Once
            }
            (Receiving::No, Intake::Metered(most_bytes)) => {
                self.receive_metered((id, most_bytes), gathering, frontend, io)
            }
            (Receiving::No, Intake::ByOwner) => {
                frontend.handle_unwatched(id);
                Receiving::No
            }
            (Receiving::No, _) if draining => {
                frontend.handle_input_end(id);
                Receiving::Ended
            }
            (Receiving::Continuously, Intake::Metered(_) | Intake::Paused)
            | (Receiving::Once, Intake::Paused) => {
                io.cancel_receive(id);
                Receiving::Cancelling
            }
            (unchanged, _) => unchanged,
        };
    }

    /// A large value is not read in the pieces that it arrives in, since each would wake the core.
    #[inline]
    fn receive_metered(
        &mut self,
        (id, most_bytes): (ConnId, usize),
        gathering: &mut Revisits,
        frontend: &mut Frontend,
        io: &mut I,
    ) -> Receiving {
        let awaited_bytes = frontend.receive_value(id, self.gathering);
        self.gather(awaited_bytes);
        if self.gathering {
            gathering.add(id);
            io.await_input(id, &self.socket);
        } else if frontend.intake(id) == Intake::ByOwner {
            return Receiving::No;
        } else {
            io.receive_once(id, &self.socket, most_bytes);
        }
        Receiving::Once
    }

    /// Raises the socket's low-water mark, or puts it back.
    #[inline]
    fn gather(&mut self, bytes: Option<usize>) {
        if std::mem::replace(&mut self.gathering, bytes.is_some()) || bytes.is_some() {
            self.socket.set_low_water(bytes.unwrap_or(1));
        }
    }

    #[inline]
    fn watch(&mut self, id: ConnId, wanted: bool, io: &mut I) {
        match (std::mem::replace(&mut self.watched, wanted), wanted) {
            (false, true) => io.watch_hang_up(id, &self.socket),
            (true, false) => io.unwatch_hang_up(id),
            _ => {}
        }
    }

    /// Takes the next step in closing, and returns whether the descriptor can go.
    fn close(
        &mut self,
        id: ConnId,
        frontend: &mut Frontend,
        io: &mut I,
        leave: &mut impl FnMut(),
    ) -> bool {
        if !std::mem::replace(&mut self.shut_down, true) {
            if self.listener.is_some() {
                leave();
            }
            let unsent = self.tls.as_mut().and_then(|session| session.output.take());
            self.watch(id, false, io);
            if self.sending {
                // The client was dropped for not reading, so the kernel need not keep its replies.
                self.socket.reset_on_close();
            } else if let Some(session) = &mut self.tls {
                self.socket.send_last_words(&session.farewell());
            }
            if let Some(output) = unsent {
                frontend.handle_output_done(id, output, false);
            }
            self.socket.shut_down(Shutdown::Both);
        }
        !self.sending
            && matches!(self.receiving, Receiving::No | Receiving::Starved | Receiving::Ended)
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;
    use std::sync::Arc;

    use rustls::ServerConfig;
    use rustls::server::ResolvesServerCertUsingSni;

    use super::*;
    use crate::op::{KeyHasher, ShardId};
    use crate::runtime::io::Epoll;
    use crate::runtime::io::rig::{WaitForEvents, common, noise, unix_pair};
    use crate::shard::{Network, Process, Settings};

    struct NoHost;

    impl Network for NoHost {}
    impl Process for NoHost {}

    /// How much one read takes of a long input, when the shard allows 4 bytes.
    fn metered_read_bytes(tls: Option<Box<Session>>) -> usize {
        let (id, hasher) = (ShardId(0), KeyHasher::new(1));
        let mut frontend = Frontend::new(id, &Settings::default(), hasher, Rc::new(NoHost));
        let (mut io, mut sockets) = (Epoll::new(id, common()).unwrap(), Sockets::new());
        let (socket, client) = unix_pair();
        client.send(&noise(2 * TLS_RECORD_BYTES)).unwrap();
        sockets.adopt(Arrival { socket, tls, dialects: None, listener: Some(0) }, &mut frontend);
        let entry = sockets.entries[0].as_mut().unwrap();
        entry.receive(
            (ConnId(0), Intake::Metered(4)),
            &mut sockets.gathering,
            &mut frontend,
            &mut io,
        );
        let mut input = Vec::new();
        io.receipt(&mut input);
        input.len()
    }

    #[test]
    fn a_metered_read_takes_a_whole_record_from_a_tls_client_only() {
        let no_certificates = Arc::new(ResolvesServerCertUsingSni::new());
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = builder.unwrap().with_no_client_auth().with_cert_resolver(no_certificates);
        assert_eq!(metered_read_bytes(Session::new(config.into(), None)), TLS_RECORD_BYTES);
        assert_eq!(metered_read_bytes(None), 4);
    }
}
