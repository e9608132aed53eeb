//! Takes a core's clients off it with their sockets still open, and puts such clients on.
//!
//! Nothing here waits for a client. Half a request and the replies that a socket has not taken both
//! leave with their connection.

use std::net::Shutdown;

use super::{Arrival, Receiving, SocketEntry, Sockets};
use crate::protocol::Dialects;
use crate::runtime::io::{Io, Payload, Socket};
use crate::runtime::net::tls::Session;
use crate::shard::{ConnId, Detached, Frontend};

/// A client between two servers.
pub struct Departure<S> {
    pub socket: S,
    /// The index of the listener that accepted it.
    pub listener: usize,
    pub tls: Option<Box<Session>>,
    /// TLS records that the socket has not taken. They go out before the output in `state`.
    pub records: Vec<u8>,
    pub state: Detached,
}

/// What has been collected from a connection on its way out, in place of being sent.
/// [`Sockets::update`] leaves such a connection alone.
#[derive(Default)]
pub struct Unsent {
    records: Vec<u8>,
    output: Vec<u8>,
}

impl<I: Io> Sockets<I> {
    /// Takes the next step with each client of a paused shard, and returns whether any is left.
    #[cold]
    pub fn detach_clients(
        &mut self,
        (frontend, io): (&mut Frontend, &mut I),
        is_late: bool,
        mut depart: impl FnMut(Departure<I::Socket>),
    ) -> bool {
        let mut is_any_left = false;
        for (id, slot) in (0..).map(ConnId).zip(&mut self.entries) {
            let Some(entry) = slot else { continue };
            let Some(listener) = entry.listener else { continue };
            if !frontend.is_closed(id)
                && entry.wind_down(id, frontend, io)
                && let Some(state) = frontend.detach(id, is_late)
            {
                let SocketEntry { socket, tls, leaving, .. } =
                    slot.take().expect("it was just there");
                let Unsent { records, output } = *leaving.unwrap_or_default();
                if frontend.is_cut_off(id) {
                    socket.shut_down(Shutdown::Write);
                }
                io.forget(id, &socket);
                frontend.release(id);
                let state = Detached { output, ..state };
                depart(Departure { socket, listener, tls, records, state });
                continue;
            }
            if entry.leaving.take_if(|_| frontend.is_closed(id)).is_some() {
                self.changed.push(id);
            }
            is_any_left = true;
        }
        is_any_left
    }

    /// Goes on with a client that this server or another has detached.
    #[cold]
    pub fn attach(
        &mut self,
        Departure { socket, listener, tls, records, state }: Departure<I::Socket>,
        dialects: Option<Dialects>,
        (frontend, io): (&mut Frontend, &mut I),
    ) {
        let id = self.adopt(Arrival { socket, tls, dialects, listener: Some(listener) }, frontend);
        frontend.attach(id, state);
        if let Some(entry) = self.entries[id.index()].as_mut().filter(|_| !records.is_empty()) {
            entry.sending = true;
            io.send(id, &entry.socket, Payload::Records(records, 0));
        }
    }
}

impl<I: Io> SocketEntry<I> {
    /// Stops receiving, and collects the output in place of sending it. Returns whether the kernel
    /// has no more operations on the socket.
    fn wind_down(&mut self, id: ConnId, frontend: &mut Frontend, io: &mut I) -> bool {
        self.watch(id, false, io);
        self.gather(None);
        let unsent = self.leaving.get_or_insert_default();
        self.receiving = match self.receiving {
            Receiving::Continuously | Receiving::Once => {
                io.cancel_receive(id);
                Receiving::Cancelling
            }
            Receiving::Cancelling => Receiving::Cancelling,
            Receiving::No | Receiving::Starved | Receiving::Ended => Receiving::Ended,
        };
        let mut output = None;
        if self.sending {
            match io.take_blocked_send(id) {
                None => return false,
                Some(Payload::Plain(plain)) => output = Some(plain),
                Some(records) => unsent.records.extend_from_slice(records.pending()),
            }
            self.sending = false;
        }
        let output = output.or_else(|| self.tls.as_mut()?.output.take());
        if let Some(output) = output.or_else(|| frontend.poll_output(id)) {
            unsent.output.extend_from_slice(output.pending());
            frontend.handle_output_done(id, output, true);
        }
        self.receiving == Receiving::Ended
    }
}
