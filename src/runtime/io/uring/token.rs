//! The `user_data` of an operation: from the top, 16 bits for the serial number of a poll, 16 for
//! the kind of operation, and 32 for its subject.

use super::polls::PollId;
use crate::op::ShardId;
use crate::shard::ConnId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RingToken {
    Nothing,
    Receive(ConnId),
    Send(ConnId),
    Accept(usize),
    Wake(ShardId),
    Bell,
    Writable(PollId),
    HangUp(PollId),
    Transfer(u32),
}

impl From<RingToken> for u64 {
    #[inline]
    fn from(token: RingToken) -> Self {
        let (kind, subject) = match token {
            RingToken::Nothing => (0, 0),
            RingToken::Receive(conn) => (1, conn.0),
            RingToken::Send(conn) => (2, conn.0),
            RingToken::Accept(listener) => (3, listener as u32),
            RingToken::Wake(peer) => (4, peer.0.into()),
            RingToken::Bell => (5, 0),
            RingToken::Writable(poll) => (Self::from(poll.serial) << 16 | 6, poll.conn.0),
            RingToken::HangUp(poll) => (Self::from(poll.serial) << 16 | 7, poll.conn.0),
            RingToken::Transfer(slot) => (8, slot),
        };
        kind << 32 | Self::from(subject)
    }
}

impl From<u64> for RingToken {
    #[inline]
    fn from(user_data: u64) -> Self {
        let subject = user_data as u32;
        let poll = PollId { conn: ConnId(subject), serial: (user_data >> 48) as u16 };
        match (user_data >> 32) as u16 {
            1 => Self::Receive(ConnId(subject)),
            2 => Self::Send(ConnId(subject)),
            3 => Self::Accept(subject as usize),
            4 => Self::Wake(ShardId(subject as u16)),
            5 => Self::Bell,
            6 => Self::Writable(poll),
            7 => Self::HangUp(poll),
            8 => Self::Transfer(subject),
            _ => Self::Nothing,
        }
    }
}
