//! The connections of one core that serve as links, for its own shard or for others.
//!
//! To the frontend such a connection runs an admin command that never ends: whenever it has sent
//! all its output, it is *due* for more. Unlike a client, it reads while it sends.

use bytes::BytesMut;

use super::link::{LinkId, LinkInput, LinkOutput};
use crate::shard::connection::{AdminEvent, Frontend};
use crate::shard::ids::ConnId;

struct LinkSocket {
    id: LinkId,
    conn: ConnId,
    unsent: BytesMut,
    /// Whether the shard has asked for more input.
    may_deliver: bool,
}

#[derive(Default)]
pub struct LinkSockets(Vec<LinkSocket>);

impl LinkSockets {
    /// Takes over a connection whose `follow link` has been granted, and answers that command.
    pub fn add(&mut self, id: LinkId, conn: ConnId, frontend: &mut Frontend) {
        self.0.push(LinkSocket { id, conn, unsent: "OK\r\n".into(), may_deliver: true });
        frontend.turn_into_link(conn);
    }

    pub fn contains(&self, conn: ConnId) -> bool {
        self.0.iter().any(|socket| socket.conn == conn)
    }

    /// Returns input for the link's shard, if there is any.
    pub fn handle_output(
        &mut self,
        LinkOutput { id, bytes, wants_input, closes }: LinkOutput,
        frontend: &mut Frontend,
    ) -> Option<LinkInput> {
        let socket = self.0.iter_mut().find(|socket| socket.id == id)?;
        socket.may_deliver |= wants_input;
        if closes {
            frontend.disconnect(socket.conn);
        } else if !bytes.is_empty() {
            socket.unsent.unsplit(bytes);
            frontend.handle_resume(socket.conn);
        }
        socket.deliver(frontend)
    }

    /// Handles an event of a link's connection. Returns input for the link's shard, if there is
    /// any.
    pub fn handle_event(
        &mut self,
        conn: ConnId,
        event: &AdminEvent,
        frontend: &mut Frontend,
    ) -> Option<LinkInput> {
        let index = self.0.iter().position(|socket| socket.conn == conn)?;
        let (socket, mut bytes) = (&mut self.0[index], Vec::new());
        match event {
            AdminEvent::Due(_) if !frontend.connections[conn].is_open() => {
                bytes = frontend.take_link_input(conn);
                frontend.quit(conn);
                frontend.handle_admin_reply(conn, &[], false);
            }
            AdminEvent::Due(_) if socket.unsent.is_empty() => {
                frontend.suspend(conn);
                return None;
            }
            AdminEvent::Due(_) => {
                frontend.handle_admin_reply(conn, &socket.unsent.split(), true);
                return None;
            }
            AdminEvent::Abandoned(_) => {}
            _ => return socket.deliver(frontend),
        }
        Some(LinkInput { id: self.0.swap_remove(index).id, bytes, is_last: true })
    }
}

impl LinkSocket {
    fn deliver(&mut self, frontend: &mut Frontend) -> Option<LinkInput> {
        let bytes = self.may_deliver.then(|| frontend.take_link_input(self.conn))?;
        self.may_deliver = bytes.is_empty();
        (!bytes.is_empty()).then_some(LinkInput { id: self.id, bytes, is_last: false })
    }
}
