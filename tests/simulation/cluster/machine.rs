//! The host that all of a cluster's shards share.

use std::cell::RefCell;
use std::io::IoSlice;
use std::ops::Range;
use std::rc::Rc;

use utsuwa::shard::{Host, SocketId};

use super::Link;

/// Has one user, `user`, whose password is `secret`.
#[derive(Clone, Default)]
pub struct Machine(Rc<RefCell<DirectSends>>);

/// What owners have sent straight to sockets in this turn.
#[derive(Default)]
struct DirectSends {
    most_bytes_each: usize,
    bytes: Vec<u8>,
    sends: Vec<(Link, Range<usize>)>,
}

impl Machine {
    pub fn limit_sends(&self, most_bytes_each: usize) {
        self.0.borrow_mut().most_bytes_each = most_bytes_each;
    }

    pub fn hand_over(&self, mut each: impl FnMut(Link, &[u8])) {
        let DirectSends { bytes, sends, .. } = &mut *self.0.borrow_mut();
        sends.drain(..).for_each(|(link, range)| each(link, &bytes[range]));
        bytes.clear();
    }
}

impl Host for Machine {
    fn send_now(&self, socket: SocketId, pieces: &[IoSlice]) -> usize {
        let DirectSends { most_bytes_each, bytes, sends } = &mut *self.0.borrow_mut();
        let start = bytes.len();
        pieces.iter().for_each(|piece| bytes.extend_from_slice(piece));
        bytes.truncate(start.saturating_add(*most_bytes_each));
        sends.push((Link(socket.0 as usize), start..bytes.len()));
        bytes.len() - start
    }

    fn verify(&self, user: &[u8], password: &[u8]) -> bool {
        (user, password) == (b"user", b"secret")
    }
}
