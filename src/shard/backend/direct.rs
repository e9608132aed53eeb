//! A large value goes from the slab straight to the client's socket, to spare copying it.
//!
//! Such a send does not wait, so an item needs no pin. Whatever the socket does not take at once
//! goes the usual way.

use std::io::IoSlice;

use crate::op::{Clock, ItemInfo, Value};
use crate::protocol::{Call, Output, Writer};
use crate::shard::host::Network;
use crate::shard::ids::SocketId;

/// A shorter value is cheaper to copy than to give a system call of its own.
pub const SHORTEST_VALUE_BYTES: u32 = 32 << 10;

/// Enough for a value of 1 MiB, and the bound on how long one send holds the core.
const MOST_PIECES: usize = 80;

/// Sends what it can of the reply to a hit, appends the rest to `out`, and returns how much it sent.
pub fn send(
    (network, socket): (&dyn Network, SocketId),
    call: &Call,
    (item, value): (ItemInfo, &impl Value),
    clock: Clock,
    out: &mut Writer,
) -> usize {
    let mut frame = [0; Call::MOST_OVERHEAD_BYTES];
    send_pieces(network, socket, call.frame(item, clock, &mut frame), value, out)
}

fn send_pieces(
    network: &dyn Network,
    socket: SocketId,
    (before, behind): (&[u8], &[u8]),
    value: &impl Value,
    out: &mut impl Output,
) -> usize {
    let mut pieces = [IoSlice::new(&[]); MOST_PIECES];
    let (mut count, mut len) = (0, 0);
    each_piece(before, value, behind, |piece| {
        len += piece.len();
        if let Some(place) = pieces.get_mut(count) {
            *place = IoSlice::new(piece);
            count += 1;
        }
    });
    let sent = network.send_now(socket, &pieces[..count]);
    if sent == len {
        return sent;
    }

    let mut skip = sent;
    each_piece(before, value, behind, |piece| {
        out.value(&piece.get(skip..).unwrap_or_default());
        skip = skip.saturating_sub(piece.len());
    });
    sent
}

fn each_piece<'a>(
    before: &'a [u8],
    value: &'a impl Value,
    behind: &'a [u8],
    mut each: impl FnMut(&'a [u8]),
) {
    each(before);
    value.pieces(&mut each);
    each(behind);
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;

    use super::*;

    struct Takes(usize);

    impl Network for Takes {
        fn send_now(&self, _: SocketId, pieces: &[IoSlice]) -> usize {
            self.0.min(pieces.iter().map(|piece| piece.len()).sum())
        }
    }

    struct Bytewise(Vec<u8>);

    impl Value for Bytewise {
        fn pieces<'v>(&'v self, each: impl FnMut(&'v [u8])) {
            self.0.chunks(1).for_each(each);
        }
    }

    #[test]
    fn exactly_what_the_socket_did_not_take_is_copied() {
        for len in [3, 2 * MOST_PIECES as u8] {
            let value = Bytewise((0..len).collect());
            let whole = [b"head", &value.0[..], b"tail"].concat();
            for takes in 0..=whole.len() {
                let mut out = BytesMut::new();
                let sent =
                    send_pieces(&Takes(takes), SocketId(0), (b"head", b"tail"), &value, &mut out);
                assert!(sent == takes || len > 3 && sent >= MOST_PIECES);
                assert_eq!(out, whole[sent..]);
            }
        }
    }
}
