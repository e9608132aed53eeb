//! What following needs of a frontend: connections that serve as links, and windows that a source
//! has answered.

use super::Frontend;
use super::state::Input;
use crate::shard::ids::ConnId;
use crate::shard::window::Window;

impl Frontend {
    /// Turns a connection into a link, once its `follow link` is granted. Its input is no longer
    /// parsed, but announced by [`super::AdminEvent::LinkInput`]. Like a stream, it asks for more
    /// output whenever it has sent all.
    pub(in crate::shard) fn turn_into_link(&mut self, id: ConnId) {
        self.connections[id].set_link();
        self.handle_admin_reply(id, &[], true);
    }

    /// Whether the connection carries a link, which must outlast the clients when the server stops.
    pub fn is_link(&self, id: ConnId) -> bool {
        self.connections[id].is_link()
    }

    pub(in crate::shard) fn take_link_input(&mut self, id: ConnId) -> Vec<u8> {
        let inbox = &mut self.connections[id].inbox;
        let bytes = inbox.to_vec();
        inbox.clear(&mut self.budget);
        self.connections.mark_changed(id);
        bytes
    }

    /// Takes back a window with the source's `replies` to its next `calls` calls.
    pub(in crate::shard) fn handle_passed(
        &mut self,
        mut window: Window,
        calls: usize,
        replies: &[u8],
    ) {
        window.parts().2.push_passed(calls, replies, &mut self.budget);
        self.handle_window(window);
    }

    /// Takes back a window that will never have its replies, and closes its connection.
    pub(in crate::shard) fn handle_lost(&mut self, window: Window) {
        let (conn, calls) =
            (&mut self.connections[window.body().caller().conn], window.unanswered().len());
        conn.close_write();
        conn.end_input(Input::Quit);
        self.handle_passed(window, calls, &[]);
    }
}
