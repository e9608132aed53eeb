//! The simulated machine and process, as shards and drivers see them.

use std::io::{IoSlice, IoSliceMut, Read};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver};

use utsuwa::op::ShardId;
use utsuwa::protocol::Role;
use utsuwa::runtime::{ClientCertificates, Services};
use utsuwa::shard::{self, Network, SocketId};

use super::kernel::Kernel;
use super::thread;

pub const USER: &str = "user";
pub const PASSWORD: &str = "secret";

/// How a text client logs in.
pub fn login() -> String {
    format!("set login 0 0 {}\r\n{USER} {PASSWORD}\r\n", USER.len() + 1 + PASSWORD.len())
}

impl Network for Kernel {
    fn queued_bytes(&self, socket: SocketId) -> Option<usize> {
        Some(self.with(socket, |connection| connection.socket.replies.len()))
    }

    fn unread_bytes(&self, socket: SocketId) -> Option<usize> {
        Some(self.with(socket, |connection| connection.socket.unreceived_bytes()))
    }

    fn send_now(&self, socket: SocketId, pieces: &[IoSlice], _has_more: bool) -> usize {
        if self.state().chance.preempts_sender() {
            thread::suspend();
        }
        let most_bytes = self.state().chance.direct_bytes();
        let sent_bytes = self.with(socket, |connection| {
            assert!(!connection.operations.is_sending(), "two sends meet on a socket");
            let room_bytes = connection.socket.room_bytes().unwrap_or(0).min(most_bytes);
            pieces.iter().fold(0, |sent_bytes, piece| {
                let len = piece.len().min(room_bytes - sent_bytes);
                connection.socket.put_output(&piece[..len]);
                sent_bytes + len
            })
        });
        // The client may now be back with more before the socket's own core hears of this.
        self.preempt();
        sent_bytes
    }

    fn reset_low_water(&self, socket: SocketId) {
        self.preempt();
        self.with(socket, |connection| connection.socket.low_water_bytes = 1);
    }

    fn receive_now(&self, socket: SocketId, pieces: &mut [IoSliceMut]) -> usize {
        self.preempt();
        let space_bytes = pieces.iter().map(|piece| piece.len()).sum();
        let most_bytes = self.state().chance.shorten(space_bytes);
        self.with(socket, |connection| {
            assert!(!connection.operations.is_reading(), "two receives meet on a socket");
            let len = connection.socket.unreceived_bytes().min(most_bytes);
            connection.socket.take_input(len).read_vectored(pieces).unwrap()
        })
    }
}

impl shard::Process for Kernel {
    fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        Process.verify(user, password)
    }
}

/// Has one user, no certificates and no log.
pub struct Process;

impl Services for Process {
    fn tls(&self, _: ClientCertificates, _: ShardId) -> Option<Arc<rustls::ServerConfig>> {
        None
    }

    fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        (user, password) == (USER.as_bytes(), PASSWORD.as_bytes())
    }

    fn role(&self, _: &[u8]) -> Option<Role> {
        Some(Role::Admin)
    }

    fn reload(&self) -> Receiver<Result<(), String>> {
        let (reloader, outcome) = mpsc::channel();
        reloader.send(Ok(())).unwrap();
        outcome
    }

    fn stats_rows(&self) -> Vec<(&'static str, u64)> {
        Vec::new()
    }

    fn verbosity(&self) -> u32 {
        0
    }

    fn set_verbosity(&self, _level: u32) {}

    fn shut_down(&self) {}
}
