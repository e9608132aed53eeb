//! All that a core asks of the kernel, behind one interface.
//!
//! The interface has the shape of io_uring: the caller starts operations, enters the kernel once a
//! turn, and then takes the events that came of them. Starting an operation never waits and never
//! fails; a failure comes back as an event.

mod disk;
mod epoll;
mod event;
mod kernel;
#[cfg(test)]
pub(super) mod rig;
#[cfg(test)]
mod tests;
mod time_slice;
mod uring;

use std::io;
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

pub(super) use disk::AttachFiles;
pub(crate) use disk::transfer_now;
pub(super) use epoll::Epoll;
pub use event::{Event, HangUp, Payload, Received};
pub use kernel::Bell;
pub(super) use kernel::Common;
pub use uring::Refusal;
pub(super) use uring::{Ring, unregister_buffers_made_by};

use crate::op::{Clock, ShardId, Time};
use crate::shard::{ConnId, SocketId};
use crate::store::flash::DiskRequest;

/// One core's operations on sockets and the flash tier, its clock, and its way to sleep and to wake its peers.
///
/// A connection has at most one receive and one send under way. The caller keeps its socket until
/// both have ended, and then gives it to [`Io::close`].
pub trait Io: Sized {
    type Socket: Socket;
    type Buffers: Buffers;

    fn now(&self) -> Time;

    /// The same as [`Io::now`], with the wall clock beside it.
    fn clock(&self) -> Clock;

    /// Lets other threads that want this CPU go first.
    fn yield_now(&mut self) {
        std::thread::yield_now();
    }

    /// With short time slices, the core preempts other threads on its CPU when it wakes.
    fn set_short_slices(&mut self, are_short: bool) {
        time_slice::set_short(are_short);
    }

    /// Accepts connections until an [`Event::Accepted`] says that it is the last.
    fn accept(&mut self, listener: usize, socket: &Self::Socket);

    fn cancel_accept(&mut self, listener: usize);

    /// Receives until an [`Event::Received`] says that it is the last.
    fn receive(&mut self, conn: ConnId, socket: &Self::Socket);

    fn receive_once(&mut self, conn: ConnId, socket: &Self::Socket, most_bytes: usize);

    /// A receive that reads nothing. It ends in [`Received::Nothing`] once the socket is readable,
    /// which [`Socket::set_low_water`] puts off.
    fn await_input(&mut self, conn: ConnId, socket: &Self::Socket);

    /// Ends a receive, which may still deliver bytes first.
    fn cancel_receive(&mut self, conn: ConnId);

    /// Sends some of `payload`, and gives it back in [`Event::Sent`].
    fn send(&mut self, conn: ConnId, socket: &Self::Socket, payload: Payload);

    /// Ends a send that waits for its socket to have space, and returns what is left of it.
    fn take_blocked_send(&mut self, conn: ConnId) -> Option<Payload>;

    /// Reports, without reading, that the peer has hung up, whether before this call or after it.
    /// The same [`Event::HungUp`] may come more than once.
    fn watch_hang_up(&mut self, conn: ConnId, socket: &Self::Socket);

    /// No [`Event::HungUp`] follows this call.
    fn unwatch_hang_up(&mut self, conn: ConnId);

    fn close(&mut self, _conn: ConnId, _socket: Self::Socket) {}

    /// As [`Io::close`], for a socket that stays open.
    fn forget(&mut self, _conn: ConnId, _socket: &Self::Socket) {}

    /// Reads or writes a file of the flash tier, and gives the request back in
    /// [`Event::Transferred`]. Requests may end in any order.
    fn transfer(&mut self, request: DiskRequest);

    /// Ends a peer's sleep, at the latest in the next [`Io::flush_wake_ups`] or [`Io::enter`].
    fn wake(&mut self, peer: ShardId);

    fn flush_wake_ups(&mut self) {}

    /// Whether the next [`Io::enter`] is likely to have events at once.
    fn expects_events(&self) -> bool;

    /// Runs the operations that have been started. Unless `wait` is zero, sleeps until there is an
    /// event or a wake-up, for at most that long. Returns how many events there are.
    fn enter(&mut self, wait: Option<Duration>) -> io::Result<usize>;

    fn next_event(&mut self) -> Option<Event<Self>>;

    fn buffers(&mut self) -> &mut Self::Buffers;

    /// Gives the receive buffers' memory back to the system, unless one may hold unread bytes.
    fn release_buffers(&mut self) -> bool {
        true
    }
}

/// The buffers that all of a core's connections receive into.
pub trait Buffers {
    /// A buffer with bytes from a client.
    type Filled;

    /// Shows `read` the bytes, and frees the buffer.
    fn consume(&mut self, filled: Self::Filled, read: impl FnOnce(&[u8]));

    fn count(&self) -> usize;

    /// Notes that a receive has ended in [`Received::NoBuffer`].
    fn ran_out(&mut self, _sockets_waiting: usize) {}

    /// Whether [`Io::release_buffers`] has memory to give back.
    fn have_grown(&self) -> bool {
        false
    }
}

/// The calls on a socket that never wait. Each fails only if the client is gone, which the
/// operations under way then report.
pub trait Socket {
    fn id(&self) -> SocketId;

    /// The address of a TCP client, for the log.
    fn peer(&self) -> Option<SocketAddr> {
        None
    }

    /// Also ends the operations in that direction, and unlike a cancellation it cannot miss one.
    fn shut_down(&self, direction: Shutdown);

    /// Has the close discard unsent bytes and reset the connection.
    fn reset_on_close(&self);

    /// Makes the socket count as readable only once it holds this many bytes. That is a hint, which
    /// the kernel ignores if it has no space for them, or at the end of the input.
    fn set_low_water(&self, bytes: usize);

    /// False once the connection has been reset.
    fn is_connected(&self) -> bool;

    /// Sends as much as the socket takes without waiting, and forgets the rest.
    fn send_last_words(&self, bytes: &[u8]);
}
