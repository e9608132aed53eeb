//! What a driver asks of a shard when connections pass from one server to the next. The methods of
//! the same names in `connection/detach.rs` explain each step.

use super::{ClientPause, ConnId, Detached, Obstacle, Shard};

impl Shard {
    pub fn set_pause(&mut self, pause: ClientPause) -> Option<Obstacle> {
        self.frontend.set_pause(pause)
    }

    /// The driver must have no receive or send under way on the connection's socket.
    pub fn detach(&mut self, id: ConnId, is_late: bool) -> Option<Detached> {
        self.frontend.detach(id, is_late)
    }

    pub fn attach(&mut self, id: ConnId, detached: Detached) {
        self.frontend.attach(id, detached);
    }
}
