//! A window whose one call is a set with the end of its value still in the socket.
//!
//! Home has seen that all of it has arrived, and reads nothing until the window is back. The input
//! has space for the missing bytes, and the command was parsed as if they were there.

use std::io::IoSliceMut;

use super::{Body, Window};
use crate::op::bulk;
use crate::shard::host::Network;

/// The most that an owner reads in one call, which bounds how long that holds its core. It is
/// enough for a value of the default `-I`.
pub const MOST_DIRECT_BYTES: usize = (1 << 20) + (8 << 10);

/// Enough for that many bytes, in the store's pages.
const MOST_PIECES: usize = 68;

impl Window {
    /// Notes that the last `missing_bytes` of its input are still in the socket.
    pub fn set_missing(&mut self, missing_bytes: usize) {
        self.0.calls.missing_bytes = missing_bytes as u32;
    }

    /// Whether its call cannot run before [`Self::receive_value`].
    #[inline]
    pub fn lacks_value(&self) -> bool {
        self.0.calls.missing_bytes > 0
    }

    /// Completes the value. Its front goes to `pages`, if there are any, and the rest to the input.
    ///
    /// Returns false if the socket has failed, or the value does not end as it should. The input
    /// then holds all that was read, and the window goes home to have that parsed again.
    pub fn receive_value<'p>(
        &mut self,
        network: &dyn Network,
        pages: impl IntoIterator<Item = &'p mut [u8]>,
    ) -> bool {
        let Body { calls, caller, replies, .. } = &mut *self.0;
        let (value, end) = (calls.entries[0].value_range(), calls.input.pending_range().end);
        let missing_bytes = calls.missing_bytes as usize;
        let (arrived, missing) = calls.input.whole_mut()[..end].split_at_mut(end - missing_bytes);

        let mut pieces: [_; MOST_PIECES] = std::array::from_fn(|_| IoSliceMut::new(&mut []));
        let (mut arrived, mut count, mut paged_bytes) = (&arrived[value.start..], 0, 0);
        for page in pages {
            let (front, back) = page.split_at_mut(arrived.len().min(page.len()));
            bulk::copy(front, arrived.split_off(..front.len()).unwrap_or_default());
            if !back.is_empty() {
                paged_bytes += back.len();
                (pieces[count], count) = (IoSliceMut::new(back), count + 1);
            }
        }
        let (mut skipped, tail) = missing.split_at_mut(paged_bytes);
        pieces[count] = IoSliceMut::new(tail);
        let len = network.receive_now(caller.socket, &mut pieces[..=count]);
        if calls.entries[0].owner != caller.home {
            network.reset_low_water(caller.socket);
        }

        let ending = &pieces[count][pieces[count].len() - (end - value.end)..];
        if len == missing_bytes && matches!(ending, b"" | b"\r\n") {
            calls.missing_bytes = 0;
            return true;
        }
        for piece in &pieces[..count] {
            bulk::copy(skipped.split_off_mut(..piece.len()).unwrap_or_default(), piece);
        }
        calls.input.truncate(end - missing_bytes + len);
        replies.set_full(0);
        false
    }
}
