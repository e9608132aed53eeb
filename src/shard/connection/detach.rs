//! Takes a connection out of a server, so that another can go on with it.
//!
//! A connection that is being detached starts no further window. It finishes the one that it has,
//! and closes with all that is left of it in a [`Detached`].

use super::Frontend;
use super::state::{Input, Phase};
use crate::protocol::Position;
use crate::shard::ids::ConnId;

/// An inbox takes input in pieces, as they come from a socket.
const PIECE_BYTES: usize = 16 << 10;

/// All that a server must know of a connection that it has not served so far.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Detached {
    pub position: Position,
    /// Whom it has logged in as.
    pub user: Option<Box<[u8]>>,
    /// It is to close once its output is sent.
    pub has_quit: bool,
    /// Bytes that were received, and whose commands have not run.
    pub input: Vec<u8>,
    /// Replies that the socket has not taken. The driver collects them.
    pub output: Vec<u8>,
}

impl Frontend {
    pub fn detach(&mut self, id: ConnId) {
        self.connections[id].set_detaching(true);
        self.connections[id].end_input(Input::Detached);
        self.handle_input_end(id);
    }

    pub fn abandon(&mut self, id: ConnId) {
        self.connections[id].set_detaching(false);
        self.connections[id].close_write();
        self.disconnect(id);
    }

    pub fn take_detached(&mut self, id: ConnId) -> Option<Detached> {
        self.detached.remove(&id)
    }

    /// Its role is what this server's passwords say. A user whom they do not name is disconnected.
    pub fn attach(&mut self, id: ConnId, detached: Detached) {
        let conn = &mut self.connections[id];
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
        }
        detached
            .input
            .chunks(PIECE_BYTES)
            .for_each(|piece| conn.inbox.push(piece, &mut self.budget));
        let output = self.budget.copy_of(&detached.output);
        self.send(id, output);
    }

    /// Keeps what is left of a connection that has nothing under way, and is about to close.
    #[cold]
    pub(super) fn keep_detached(&mut self, id: ConnId) {
        let conn = &self.connections[id];
        debug_assert!(conn.parked.is_none() && conn.phase() != Phase::Running);
        let Some(position) = conn.parser.position(self.windows.context()) else { return };
        let (user, has_quit) =
            (conn.totals.user.as_deref().map(Box::from), conn.input() == Input::Quit);
        let (input, output) = (conn.inbox.to_vec(), Vec::new());
        self.detached.insert(id, Detached { position, user, has_quit, input, output });
    }
}
