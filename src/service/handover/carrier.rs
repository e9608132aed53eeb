//! Keeps TLS connections open through a handover.
//!
//! A TLS session cannot leave its process. So the old process *carries* the connection: it keeps
//! the session and the client's socket, and gives the new server one end of a socket pair, on which
//! the plain bytes travel. To later handovers that end is a plain connection like any other.

use std::collections::BTreeSet;
use std::io::{self, PipeReader};
use std::net::Shutdown;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;

use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::socket::{MsgFlags, recv, send};
use socket2::Socket;

use crate::runtime::tls::Session;
use crate::service::process::DRAIN_LIMIT;

/// The most that one step reads from a socket, which bounds what a tunnel holds.
const READ_BYTES: usize = 32 << 10;
const IDLE_BUFFER_BYTES: usize = 1 << 10;

/// One carried connection.
pub struct Tunnel {
    session: Box<Session>,
    client: CarriedSocket,
    server: CarriedSocket,
}

struct CarriedSocket {
    socket: Socket,
    /// Bytes that the socket has not taken. No more are read for it until it has.
    unsent: Vec<u8>,
    has_input_ended: bool,
}

/// Carries the tunnels on up to `threads` threads. The pipe hangs up when the last has closed.
pub fn carry(mut tunnels: Vec<Tunnel>, threads: usize) -> io::Result<PipeReader> {
    let (all_closed, token) = io::pipe()?;
    let share = tunnels.len().div_ceil(threads);
    while !tunnels.is_empty() {
        let (own, token) =
            (tunnels.split_off(tunnels.len().saturating_sub(share)), token.try_clone()?);
        std::thread::Builder::new().name("carrier".into()).spawn(move || {
            if let Err(error) = run(own.into_iter().map(Some).collect()) {
                tracing::error!("closing TLS connections that cannot be carried ({error})");
            }
            drop(token);
        })?;
    }
    Ok(all_closed)
}

fn run(mut tunnels: Vec<Option<Tunnel>>) -> nix::Result<()> {
    let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
    for (index, tunnel) in (0..).zip(tunnels.iter().flatten()) {
        let flags = EpollFlags::EPOLLIN | EpollFlags::EPOLLOUT | EpollFlags::EPOLLET;
        epoll.add(&tunnel.client.socket, EpollEvent::new(flags, index))?;
        epoll.add(&tunnel.server.socket, EpollEvent::new(flags, index))?;
    }
    let (mut events, mut buffer) = ([EpollEvent::empty(); 256], vec![0; READ_BYTES]);
    // Events are edge-triggered, so a tunnel stays active until a step moves nothing.
    let (mut open, mut active) = (tunnels.len(), BTreeSet::new());
    while open > 0 {
        let timeout = if active.is_empty() { EpollTimeout::NONE } else { EpollTimeout::ZERO };
        let count = match epoll.wait(&mut events, timeout) {
            Err(Errno::EINTR) => 0,
            count => count?,
        };
        for event in &events[..count] {
            let Some(tunnel) = &tunnels[event.data() as usize] else { continue };
            active.insert(event.data() as usize);
            if event.events().contains(EpollFlags::EPOLLHUP) {
                // The server has closed. A client that takes no replies must not keep us alive.
                let _ = tunnel.client.socket.set_tcp_user_timeout(Some(DRAIN_LIMIT));
            }
        }
        active.retain(|&index| {
            let has_moved = tunnels[index].as_mut().is_some_and(|it| it.step(&mut buffer));
            open -= usize::from(tunnels[index].take_if(|it| it.is_done()).is_some());
            has_moved
        });
    }
    Ok(())
}

impl Tunnel {
    /// `records` were encrypted earlier, and go to the client first.
    pub fn new(
        session: Box<Session>,
        client: Socket,
        records: Vec<u8>,
        server: UnixStream,
    ) -> Self {
        let end = |socket, unsent| CarriedSocket { socket, unsent, has_input_ended: false };
        Self { session, client: end(client, records), server: end(server.into(), Vec::new()) }
    }

    /// Moves bytes in both directions without waiting, and returns whether there were any.
    fn step(&mut self, buffer: &mut [u8]) -> bool {
        let Self { session, client, server } = self;
        let mut has_moved = false;
        if server.unsent.is_empty()
            && let Some(records) = client.read(buffer)
        {
            has_moved = true;
            client.has_input_ended |= !session.decrypt(records, |it| server.unsent.extend(it));
        }
        has_moved |= server.write();
        if client.has_input_ended && server.unsent.is_empty() {
            let _ = server.socket.shutdown(Shutdown::Write);
        }
        if client.unsent.is_empty() {
            // Even with no reply to send, a handshake may have records for the client.
            let replies = server.read(buffer);
            has_moved |= replies.is_some();
            match replies {
                Some([]) => client.unsent = session.farewell(),
                _ => session.encrypt_all(replies.unwrap_or_default(), &mut client.unsent),
            }
        }
        has_moved | client.write()
    }

    fn is_done(&self) -> bool {
        self.server.has_input_ended && self.client.unsent.is_empty()
    }
}

impl CarriedSocket {
    /// Returns `None` if nothing has arrived, and an empty slice once when the input ends or fails.
    fn read<'b>(&mut self, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
        if self.has_input_ended {
            return None;
        }
        let len = match recv(self.socket.as_raw_fd(), buffer, MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN) => return None,
            result => result.unwrap_or(0),
        };
        self.has_input_ended = len == 0;
        Some(&buffer[..len])
    }

    /// Returns whether any bytes have gone. Those for a peer that has left are dropped, so that the
    /// other direction can still finish.
    fn write(&mut self) -> bool {
        if self.unsent.is_empty() {
            return false;
        }
        let len = match send(self.socket.as_raw_fd(), &self.unsent, MsgFlags::MSG_DONTWAIT) {
            Err(Errno::EAGAIN) => return false,
            result => result.unwrap_or(self.unsent.len()),
        };
        self.unsent.drain(..len);
        self.unsent.shrink_to(IDLE_BUFFER_BYTES);
        true
    }
}
