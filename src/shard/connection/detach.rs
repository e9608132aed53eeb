//! Takes client connections out of a server, so that another server can go on with them.
//!
//! The core first *pauses*: it starts no more calls of its clients. A pause can be undone. Each
//! connection that has come to rest can then be *detached*, which closes it and returns its state.
//! Calls that were parsed but have not run turn back into input, so their replies take no memory.

use std::net::SocketAddr;

use super::Frontend;
use super::state::{AdminKind, Connection, Input, Phase};
use crate::protocol::Position;
use crate::shard::host::Peer;
use crate::shard::ids::ConnId;
use crate::shard::window::LARGE_VALUE_BYTES;

/// An inbox takes input in pieces, as they come from a socket.
const PIECE_BYTES: usize = 16 << 10;

/// The rest of a large value that is half sent must be copied, to leave with its connection. A
/// core closes the connections that would take those copies past this.
const MOST_STREAMING_BYTES: usize = 64 << 20;

/// Once all clients are paused, a window that has not come back is taken to bring this much.
const UNKNOWN_REPLY_BYTES: usize = 1 << 20;

/// Which clients of a core get no turn. Large values that are half sent always go on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientPause {
    Off,
    /// Those that are likely to ask for a large value.
    LargeReads,
    All,
    /// All, and they are about to be detached.
    Final,
}

/// A reason to put off detaching.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// This many bytes of large values are still to send, and had better go out first.
    Streams(usize),
    /// A `delete_prefix`, which may take long and must not be cut short.
    Deletion,
}

/// All that another server needs to go on with a connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Detached {
    pub position: Position,
    /// The user that it has logged in as.
    pub user: Option<Box<[u8]>>,
    /// The client's address. The next server may get a socket that does not lead there directly.
    pub peer: Option<SocketAddr>,
    /// No input will follow `input`.
    pub has_ended: bool,
    /// It runs no more commands, and closes once `output` is sent.
    pub has_quit: bool,
    /// Bytes that were received, and whose commands have not run.
    pub input: Vec<u8>,
    /// Replies that the socket has not taken. The driver collects them.
    pub output: Vec<u8>,
}

impl Frontend {
    /// Sets which clients are paused, and returns any reason to put off detaching them.
    pub fn set_pause(&mut self, pause: ClientPause) -> Option<Obstacle> {
        let was_all = std::mem::replace(&mut self.pause, pause) == ClientPause::All;
        let is_eased = pause == ClientPause::Off || (was_all && pause == ClientPause::LargeReads);
        let (mut streaming_bytes, mut obstacle) = (0, None);
        for id in self.connections.ids() {
            let Some(conn) = self.connections.get(id) else { continue };
            if next_admin(conn) == Some(AdminKind::Deletion) {
                obstacle = Some(Obstacle::Deletion);
            }
            let left_bytes = match conn.stream() {
                Some(stream) => stream.left_bytes,
                // Its window is on another core, so estimate what it may be streaming.
                None if conn.phase() == Phase::Running && next_admin(conn).is_none() => {
                    let least = if pause == ClientPause::All { UNKNOWN_REPLY_BYTES } else { 0 };
                    least.max(conn.reply_hint_bytes as usize)
                }
                None => 0,
            };
            if pause == ClientPause::Final
                && conn.stream().is_some()
                && streaming_bytes + left_bytes > MOST_STREAMING_BYTES
            {
                self.journal.note_slow_kick(conn, "it was owed too much at a handover");
                self.abandon(id);
                continue;
            }
            streaming_bytes += left_bytes;
            if is_eased {
                self.handle_resume(id);
            }
        }
        obstacle.or((streaming_bytes > 0).then_some(Obstacle::Streams(streaming_bytes)))
    }

    /// Closes a connection of a paused core and returns its state, if it has come to rest. Its admin
    /// command is finished first. But a `watch`, or a listing once the detaching `is_late`, is cut
    /// off, and its client gets no more replies.
    pub fn detach(&mut self, id: ConnId, is_late: bool) -> Option<Detached> {
        let conn = &mut self.connections[id];
        let (admin, phase) = (next_admin(conn), conn.phase());
        if admin == Some(AdminKind::Listing) && (is_late || phase == Phase::Suspended) {
            conn.close_write();
        }
        if !matches!(phase, Phase::Reading { .. } | Phase::Suspended) {
            return None;
        }
        // A `quit` behind calls that have not run is parsed again with them.
        let has_quit = conn.input() == Input::Quit && conn.parked.is_none();
        self.windows.rewind(conn, &mut self.budget);
        let detached = Detached {
            position: conn.parser.position(self.windows.context()),
            user: conn.totals.user.as_deref().filter(|_| conn.parser.is_logged_in()).map(Box::from),
            peer: conn.peer().0,
            has_ended: conn.input() == Input::Ended,
            has_quit,
            input: conn.inbox.to_vec(),
            output: Vec::new(),
        };
        self.close(id);
        Some(detached)
    }

    /// Whether a connection has lost a reply. Its socket must then take no later one from any server.
    pub fn is_cut_off(&self, id: ConnId) -> bool {
        self.connections[id].is_write_closed()
    }

    /// Closes a connection at once, and drops the replies that it has not sent.
    pub(super) fn abandon(&mut self, id: ConnId) {
        self.connections[id].close_write();
        self.disconnect(id);
    }

    /// Restores the state of a detached connection into one that has just opened. This server's
    /// password file decides its role, and a user who is not in that file is disconnected.
    pub fn attach(&mut self, id: ConnId, detached: Detached) {
        let conn = &mut self.connections[id];
        conn.set_peer(Peer(detached.peer));
        conn.parser.resume(detached.position, self.windows.context());
        if let Some(user) = detached.user.filter(|_| !conn.parser.is_logged_in()) {
            match self.host.role(&user) {
                Some(role) => {
                    conn.parser.set_role(role);
                    conn.totals.user = Some(user.into());
                }
                None => conn.end_input(Input::Quit),
            }
        }
        if detached.has_quit {
            conn.end_input(Input::Quit);
        } else if detached.has_ended {
            conn.end_input(Input::Ended);
        }
        for piece in detached.input.chunks(PIECE_BYTES) {
            conn.inbox.push(piece, &mut self.budget);
        }
        let output = self.budget.copy_of(&detached.output);
        self.send(id, output);
    }
}

impl ClientPause {
    /// Whether this client gets no turn.
    #[cold]
    pub(super) fn holds(self, conn: &Connection) -> bool {
        let reads_large =
            conn.parked.is_some() || conn.reply_hint_bytes as usize > LARGE_VALUE_BYTES;
        match next_admin(conn) {
            _ if conn.stream().is_some() => false,
            Some(kind) => kind == AdminKind::Listing && conn.is_write_closed(),
            None => self != Self::LargeReads || reads_large,
        }
    }
}

/// Its admin command, unless calls before that are parked.
fn next_admin(conn: &Connection) -> Option<AdminKind> {
    conn.admin().filter(|_| conn.parked.is_none())
}
