//! How the rest of a large value comes in, once its connection has a reservation.
//!
//! A set's value *gathers* in the socket until all of it is there. Its owner then reads it straight
//! into the store, which is a *direct set*. Any other value, and any that is slow to come, is read
//! into the reservation.

use std::io::IoSliceMut;

use super::Frontend;
use super::state::{Phase, Reads};
use crate::shard::ids::ConnId;
use crate::shard::window::{MOST_DIRECT_BYTES, Window};

/// To copy fewer bytes costs less than to leave them to the owner, or to wait for all of them.
const LEAST_DIRECT_BYTES: usize = 32 << 10;

/// What one turn reads of a large value, so that a few of them do not make every turn long.
const LONGEST_RECEIVE_BYTES: usize = 256 << 10;

impl Frontend {
    /// Goes on with the large value that a connection awaits, if any. Call it only for a plain
    /// socket with no receive under way, and ask for [`Self::intake`] afterwards.
    ///
    /// Returns how many bytes the socket should gather before the next receive, if that is worth
    /// waiting for. `has_gathered` says that the last receive was such a wait. What has arrived is
    /// then read in any case, since the kernel may have no space for more.
    #[inline]
    pub fn receive_value(&mut self, id: ConnId, has_gathered: bool) -> Option<usize> {
        let Phase::Reading { need: need @ 2.. } = self.connections[id].phase() else { return None };
        self.receive_rest(id, need, has_gathered)
    }

    fn receive_rest(&mut self, id: ConnId, need: usize, has_gathered: bool) -> Option<usize> {
        let (now, conn) = (self.clock().now, &mut self.connections[id]);
        let socket = conn.origin().socket;
        let may_be_direct = matches!(conn.reads(), Reads::Short { .. });
        let front = conn.inbox.reserved_front(need)?;
        let missing_bytes = need.checked_sub(front.pending().len())?;
        if may_be_direct
            && (LEAST_DIRECT_BYTES..=MOST_DIRECT_BYTES).contains(&missing_bytes)
            && let Some(owner) = self.windows.owner_of_set(front, need, conn.parser)
            && let Some(unread_bytes) = self.host.unread_bytes(socket)
        {
            if unread_bytes >= missing_bytes {
                conn.set_reads(Reads::ByOwner { missing_bytes: missing_bytes as u32 });
                self.queue(id);
                // Another core can then answer without waking this one, which sleeps until there is
                // input behind the value. That core lowers the mark once it has read the value.
                return (owner != self.windows.id()).then_some(missing_bytes + 1);
            } else if !has_gathered {
                return Some(missing_bytes);
            }
        }
        let space = &mut front.spare_mut()[..missing_bytes.min(LONGEST_RECEIVE_BYTES)];
        let len = self.host.receive_now(socket, &mut [IoSliceMut::new(space)]);
        if len == 0 {
            return None;
        }
        front.extend(len);
        self.journal.note_read(conn, len, now);
        self.review_input(id);
        Some((missing_bytes - len).min(LONGEST_RECEIVE_BYTES))
            .filter(|&bytes| bytes >= LEAST_DIRECT_BYTES)
    }

    /// Notes that the driver does not watch a socket that is [`Intake::ByOwner`](super::Intake::ByOwner).
    /// The window's return must then wake this core.
    pub fn handle_unwatched(&mut self, id: ConnId) {
        self.connections.note_pending(id);
    }

    /// Opens the window of a set whose last `missing_bytes` its owner is to read.
    #[inline(never)]
    pub(super) fn open_direct_set(&mut self, id: ConnId, missing_bytes: usize) -> Window {
        let (now, conn) = (self.clock().now, &mut self.connections[id]);
        conn.inbox.anticipate(missing_bytes);
        self.journal.note_read(conn, missing_bytes, now);
        let opened = self.windows.open((id, conn), &mut self.budget, &mut self.journal);
        let mut window = opened.expect("the command was parsed once before");
        window.set_missing(missing_bytes);
        window
    }
}
