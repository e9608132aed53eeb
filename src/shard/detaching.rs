//! What a driver asks of a shard when connections pass from one server to the next.

use super::{ConnId, Detached, Shard};

impl Shard {
    /// Has a connection finish its window and close, for [`Self::take_detached`]. No more input may
    /// come, and only the driver writes to the socket from now on.
    pub fn detach(&mut self, id: ConnId) {
        self.frontend.detach(id);
    }

    /// Closes a connection that would hold up the others' detaching, whatever it is still owed.
    pub fn abandon(&mut self, id: ConnId) {
        self.frontend.abandon(id);
    }

    /// What is left of a closed connection, if it was detached.
    pub fn take_detached(&mut self, id: ConnId) -> Option<Detached> {
        self.frontend.take_detached(id)
    }

    /// Has a connection that has just opened go on where it left off.
    pub fn attach(&mut self, id: ConnId, detached: Detached) {
        self.frontend.attach(id, detached);
    }

    pub fn has_admin_command(&self, id: ConnId) -> bool {
        self.frontend.connections()[id].has_admin()
    }
}
