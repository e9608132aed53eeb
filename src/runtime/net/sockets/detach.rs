//! Takes a core's clients off it, with their sockets still open.
//!
//! Nothing here waits for a client. Half a request and the replies that a socket has not taken both
//! leave with their connection. A TLS session cannot leave, so it is closed between commands.

use super::{Arrival, Entry, Receiving, Sockets};
use crate::runtime::io::{Io, Payload};
use crate::shard::{ConnId, Detached, Shard};

/// The unsent replies that a core's clients may take along. Past that, those with more than
/// [`SMALL_OUTPUT_BYTES`] are closed.
const OUTPUT_LIMIT_BYTES: usize = 64 << 20;
const SMALL_OUTPUT_BYTES: usize = 1 << 20;

/// A client between two servers.
pub struct Departure<S> {
    pub arrival: Arrival<S>,
    pub state: Detached,
}

/// A plain connection on its way out. [`Sockets::update`] leaves it alone.
#[derive(Default)]
pub struct Leaving {
    /// Whether its receive has ended, and the shard has been told.
    is_detaching: bool,
    output: Vec<u8>,
}

impl<I: Io> Sockets<I> {
    /// Takes the next step with each client, and returns whether any is left. If it `is_late`, those
    /// that are listing keys or speak TLS are closed without waiting for them.
    #[cold]
    pub fn detach_clients(
        &mut self,
        (shard, io): (&mut Shard, &mut I),
        is_late: bool,
        output_bytes: &mut usize,
        mut depart: impl FnMut(Departure<I::Socket>),
    ) -> bool {
        let mut is_any_left = false;
        for (id, slot) in (0..).map(ConnId).zip(&mut self.entries) {
            let Some(entry) = slot.as_mut().filter(|entry| !entry.internal) else { continue };
            if !shard.is_closed(id) && entry.tls.is_some() {
                entry.draining = true;
                self.changed.push(id);
                if is_late {
                    shard.abandon(id);
                }
            } else if !shard.is_closed(id) {
                let own_bytes = entry.wind_down(id, shard, io, output_bytes);
                let is_long_listing = is_late && shard.has_admin_command(id);
                if own_bytes > SMALL_OUTPUT_BYTES
                    && (is_long_listing || *output_bytes > OUTPUT_LIMIT_BYTES)
                {
                    shard.abandon(id);
                }
            }
            let leaving = entry.leaving.take_if(|_| shard.is_closed(id));
            match leaving.map(|leaving| (shard.take_detached(id), leaving.output)) {
                Some((Some(state), output)) => {
                    let Entry { socket, dialects, .. } = slot.take().expect("it was just there");
                    io.forget(id, &socket);
                    self.open -= 1;
                    shard.release(id);
                    let arrival = Arrival { socket, tls: None, dialects, internal: false };
                    depart(Departure { arrival, state: Detached { output, ..state } });
                    continue;
                }
                Some((None, _)) => self.changed.push(id),
                None => {}
            }
            is_any_left = true;
        }
        is_any_left
    }
}

impl<I: Io> Entry<I> {
    /// Stops receiving, and then collects the output in place of sending it. Returns how much that
    /// has come to, which it also adds to `total_bytes`.
    fn wind_down(
        &mut self,
        id: ConnId,
        shard: &mut Shard,
        io: &mut I,
        total_bytes: &mut usize,
    ) -> usize {
        self.watch(id, false, io);
        let leaving = self.leaving.get_or_insert_default();
        match self.receiving {
            Receiving::Continuously | Receiving::Once | Receiving::Cancelling => {
                if std::mem::replace(&mut self.receiving, Receiving::Cancelling)
                    != Receiving::Cancelling
                {
                    io.cancel_receive(id);
                }
                return 0;
            }
            Receiving::No | Receiving::Starved | Receiving::Ended => {
                self.receiving = Receiving::Ended;
            }
        }
        if !std::mem::replace(&mut leaving.is_detaching, true) {
            shard.detach(id);
        }
        let payload = match self.sending {
            true => io.take_blocked_send(id),
            false => shard.poll_output(id).map(Payload::Plain),
        };
        if let Some(Payload::Plain(output)) = payload {
            self.sending = false;
            *total_bytes += output.pending().len();
            leaving.output.extend_from_slice(output.pending());
            shard.handle_sent(id, output);
        }
        leaving.output.len()
    }
}
