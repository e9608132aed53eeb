//! The `user_data` of an operation: its kind in the high half, its subject in the low half.

use crate::op::ShardId;
use crate::shard::ConnId;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Token {
    Nothing,
    Receive(ConnId),
    Send(ConnId),
    Accept(usize),
    Wake(ShardId),
    Watch,
}

impl From<Token> for u64 {
    #[inline]
    fn from(token: Token) -> Self {
        let (kind, subject) = match token {
            Token::Nothing => (0, 0),
            Token::Receive(conn) => (1, conn.0),
            Token::Send(conn) => (2, conn.0),
            Token::Accept(listener) => (3, listener as u32),
            Token::Wake(peer) => (4, peer.0.into()),
            Token::Watch => (5, 0),
        };
        kind << 32 | Self::from(subject)
    }
}

impl From<u64> for Token {
    #[inline]
    fn from(user_data: u64) -> Self {
        let subject = user_data as u32;
        match user_data >> 32 {
            1 => Self::Receive(ConnId(subject)),
            2 => Self::Send(ConnId(subject)),
            3 => Self::Accept(subject as usize),
            4 => Self::Wake(ShardId(subject as u16)),
            5 => Self::Watch,
            _ => Self::Nothing,
        }
    }
}
