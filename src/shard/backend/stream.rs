//! Streams a large value from its pin to the client.
//!
//! The owner hands the pages straight to the socket, in a send that does not wait. If the socket is
//! full, a short piece is copied to the window's output, and the window goes home. Once home has
//! sent that piece the socket has space again, and the window comes back for more. Under TLS only
//! home can write to the socket, so each trip fills the whole output.

use std::io::IoSlice;

use crate::op::bulk;
use crate::shard::budget::LEAST_SHARE_BYTES;
use crate::shard::host::Network;
use crate::shard::window::{Caller, Replies};
use crate::store::Store;

/// Enough for a value of 1 MiB, and the bound on how long one send holds the core.
const MOST_PIECES: usize = 80;

/// What the kernel passes down its stack as one packet. Shorter values gain by sharing one, while
/// longer ones would only make the kernel pace its sends with a timer.
const PACKET_BYTES: usize = 64 << 10;

/// Passes on as much of the stream in `replies` as it can, and returns whether the next call may run.
/// `has_more` says that other calls follow in the window.
#[inline(never)]
pub fn advance(
    store: &mut Store,
    network: &dyn Network,
    caller: &Caller,
    replies: &mut Replies,
    has_more: bool,
) -> bool {
    let Some(mut stream) = replies.stream else { return true };
    stream.is_revoked = store.unread(stream.pin).is_none();
    if caller.is_deaf {
        stream.left_bytes = 0;
    } else if !stream.is_revoked {
        if caller.may_send {
            let pieces = store.unread(stream.pin).into_iter().flatten();
            let shares_packet = has_more && stream.left_bytes < PACKET_BYTES;
            let sent_bytes = send(pieces, network, caller, replies, shares_packet);
            store.mark_read(stream.pin, sent_bytes);
            stream.left_bytes -= sent_bytes;
        }
        let space = replies.space();
        let len = match stream.left_bytes {
            all if all <= space.len() => all,
            _ if caller.may_send => space.len().min(LEAST_SHARE_BYTES),
            _ => space.len(),
        };
        copy(store.unread(stream.pin).into_iter().flatten(), &mut space[..len]);
        replies.extend(len);
        store.mark_read(stream.pin, len);
        stream.left_bytes -= len;
    }
    if stream.left_bytes == 0 {
        store.unpin(stream.pin);
        replies.stream = None;
        replies.push(0);
    } else {
        replies.stream = Some(stream);
    }
    let goes_on = stream.left_bytes == 0 && !stream.ends_trip;
    if !goes_on {
        replies.set_full(0);
    }
    goes_on
}

/// Sends the unsent replies and then `pieces`. Returns how much of `pieces` the socket has taken.
fn send<'a>(
    pieces: impl Iterator<Item = &'a [u8]>,
    network: &dyn Network,
    caller: &Caller,
    replies: &mut Replies,
    shares_packet: bool,
) -> usize {
    let mut slices = [IoSlice::new(replies.unsent()); MOST_PIECES];
    let (mut count, mut last) = (1, &[][..]);
    for (slice, piece) in slices[1..].iter_mut().zip(pieces.filter(|piece| !piece.is_empty())) {
        (*slice, count, last) = (IoSlice::new(piece), count + 1, piece);
    }
    // The kernel then waits to fill its last packet. The calls that follow may have no reply, so
    // one byte is kept back, whose send ends that wait.
    if shares_packet {
        slices[count - 1] = IoSlice::new(&last[..last.len() - 1]);
    }
    let sent_bytes = network.send_now(caller.socket, &slices[..count], shares_packet);
    replies.note_sent(sent_bytes)
}

/// Fills `space` from the front of `pieces`.
fn copy<'a>(mut pieces: impl Iterator<Item = &'a [u8]>, mut space: &mut [u8]) {
    while !space.is_empty()
        && let Some(piece) = pieces.next()
    {
        let len = piece.len().min(space.len());
        bulk::copy(&mut space[..len], &piece[..len]);
        space = &mut space[len..];
    }
}
