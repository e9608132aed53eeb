//! Which poll each connection has under way, so that the completions of earlier ones are ignored.
//!
//! io_uring adds `POLLRDHUP` to every poll. On a half-closed socket a single poll therefore ends at
//! once, whatever it was for. These are multishot polls, which stay and report each change.

use std::os::fd::RawFd;

use io_uring::types::Fd;
use io_uring::{opcode, squeue};

use crate::shard::ConnId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PollId {
    pub conn: ConnId,
    pub serial: u16,
}

#[derive(Clone, Copy, Default)]
struct Poll {
    serial: u16,
    fd: Option<RawFd>,
}

#[derive(Default)]
pub struct Polls(Vec<Poll>);

pub fn entry(fd: RawFd, mask: i32) -> squeue::Entry {
    opcode::PollAdd::new(Fd(fd), mask.cast_unsigned()).multi(true).build()
}

impl Polls {
    pub fn start(&mut self, conn: ConnId, fd: RawFd) -> PollId {
        self.0.resize(self.0.len().max(conn.index() + 1), Poll::default());
        let slot = &mut self.0[conn.index()];
        *slot = Poll { serial: slot.serial.wrapping_add(1), fd: Some(fd) };
        PollId { conn, serial: slot.serial }
    }

    /// Returns the poll to cancel, if there is one.
    pub fn stop(&mut self, conn: ConnId) -> Option<PollId> {
        let slot = self.0.get_mut(conn.index())?;
        slot.fd.take().map(|_| PollId { conn, serial: slot.serial })
    }

    /// The descriptor that `poll` watches, unless the poll has been stopped.
    pub fn descriptor(&self, poll: PollId) -> Option<RawFd> {
        self.0.get(poll.conn.index()).filter(|slot| slot.serial == poll.serial)?.fd
    }
}
