//! The log's line for a call that has run: under `-v` if it failed, and under `-vv` always.

use tracing::Level;

use crate::op::{Count, Direction, Get, Op, Outcome};
use crate::protocol::{Call, Escaped};
use crate::shard::host::Network;
use crate::shard::ids::SocketId;

/// Costs one load while neither flag is given.
#[inline(always)]
pub fn is_on() -> bool {
    Level::DEBUG <= tracing::level_filters::LevelFilter::current()
}

#[inline(always)]
pub fn note<V>(call: &Call, outcome: &Outcome<V>, network: &dyn Network, socket: SocketId) {
    if !is_on() {
        return;
    }
    let sent_bytes = call.value.len();
    let (result, size) = match outcome {
        Outcome::Found(item, _) => (Ok("hit"), item.len as usize),
        Outcome::Counted { item, .. } => (Ok("counted"), item.len as usize),
        Outcome::Stored { .. } => (Ok("stored"), sent_bytes),
        Outcome::Deleted => (Ok("deleted"), 0),
        Outcome::Miss => (Ok("miss"), sent_bytes),
        Outcome::Exists => (Ok("exists"), sent_bytes),
        Outcome::NotStored => (Ok("not_stored"), sent_bytes),
        Outcome::NotNumeric => (Err("not_numeric"), 0),
        Outcome::Overflow => (Err("overflow"), 0),
        Outcome::TooLarge => (Err("too_large"), sent_bytes),
        Outcome::OutOfMemory => (Err("out_of_memory"), sent_bytes),
        Outcome::Postponed(_) => return,
    };
    write(call, result, size, network, socket);
}

#[cold]
fn write(
    call: &Call,
    result: Result<&str, &str>,
    size: usize,
    network: &dyn Network,
    socket: SocketId,
) {
    let (command, key) = (command(&call.op), Escaped::lightly(call.key));
    match result {
        Ok(result) => {
            tracing::trace!(peer = %network.peer(socket), "{command} {key} size={size} {result}")
        }
        Err(error) => {
            tracing::debug!(peer = %network.peer(socket), "{command} {key} size={size} {error}")
        }
    }
}

/// The text protocol's name for an operation, whichever protocol asked for it.
fn command(op: &Op) -> &'static str {
    match op {
        Op::Get(Get { touch: Some(_), with_value: true, .. }) => "gat",
        Op::Get(Get { touch: Some(_), .. }) => "touch",
        Op::Read { .. } | Op::Get(_) | Op::Inspect => "get",
        Op::Put(put) => put.mode.verb(),
        Op::Oversize { .. } => "set",
        Op::Delete(_) => "delete",
        Op::Count(Count { direction: Direction::Up, .. }) => "incr",
        Op::Count(Count { direction: Direction::Down, .. }) => "decr",
    }
}
