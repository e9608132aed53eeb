//! What goes to the kernel, and what comes back.

use std::io;

use super::{Buffers, Io};
use crate::shard::{Buffer, ConnId};
use crate::store::flash::DiskRequest;

/// Bytes to send, which stay put on the heap while their owner moves.
#[derive(Debug)]
pub enum Payload {
    Plain(Buffer),
    /// TLS records, and how much of them has been sent.
    Records(Vec<u8>, usize),
}

impl Payload {
    #[inline]
    pub fn pending(&self) -> &[u8] {
        match self {
            Self::Plain(buffer) => buffer.pending(),
            Self::Records(records, sent) => &records[*sent..],
        }
    }

    pub fn advance(&mut self, len: usize) {
        match self {
            Self::Plain(buffer) => buffer.advance(len),
            Self::Records(_, sent) => *sent += len,
        }
    }
}

/// `last` says that the operation has ended.
pub enum Event<I: Io> {
    Accepted {
        listener: usize,
        result: io::Result<I::Socket>,
        last: bool,
    },
    Received {
        conn: ConnId,
        result: Received<<I::Buffers as Buffers>::Filled>,
        last: bool,
    },
    Sent {
        conn: ConnId,
        payload: Payload,
        result: io::Result<usize>,
    },
    HungUp {
        conn: ConnId,
        how: HangUp,
    },
    Transferred {
        request: DiskRequest,
        result: io::Result<usize>,
    },
    /// The server is to stop. This may come twice, at nearly the same time.
    Stop,
    /// A wake-up, or a step within an operation.
    Nothing,
}

#[derive(Debug)]
pub enum Received<F> {
    Data(F),
    /// The client has closed, or the connection has failed.
    End,
    NoBuffer,
    /// The receive was cancelled, or has only waited for input.
    Nothing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HangUp {
    /// The client will send no more. What it has sent can be read, and it may wait for replies.
    InputClosed,
    /// No reply can reach the client. What it has sent may still be readable.
    Gone,
}
