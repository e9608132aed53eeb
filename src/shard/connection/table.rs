//! A core's connections by id, and which of them the driver should look at.

use std::collections::VecDeque;
use std::ops::{Index, IndexMut};

use super::state::{Connection, Phase};
use crate::shard::ids::ConnId;

#[derive(Default)]
struct ConnectionEntry {
    connection: Option<Connection>,
    /// Whether it is in `Connections::changed`.
    changed: bool,
    /// Input or its end has come, or may have, while it was [`Phase::Running`].
    input_pending: bool,
}

#[derive(Default)]
pub struct Connections {
    entries: Vec<ConnectionEntry>,
    free: Vec<ConnId>,
    changed: VecDeque<ConnId>,
    clients: usize,
    running: usize,
    with_input_pending: usize,
}

impl Connections {
    pub fn insert(&mut self, connection: Connection) -> ConnId {
        self.clients += usize::from(!connection.origin().internal);
        let id = self.free.pop().unwrap_or_else(|| {
            self.entries.push(ConnectionEntry::default());
            ConnId(self.entries.len() as u32 - 1)
        });
        self.entries[id.index()].connection = Some(connection);
        self.mark_changed(id);
        id
    }

    pub fn remove(&mut self, id: ConnId) {
        assert!(self[id].phase() == Phase::Closed, "only a closed connection gives up its id");
        self.clients -= usize::from(!self[id].origin().internal);
        self.entries[id.index()].connection = None;
        self.free.push(id);
    }

    /// How many are open, without the process's own.
    pub fn clients(&self) -> usize {
        self.clients
    }

    /// How many are [`Phase::Running`].
    #[inline]
    pub fn running(&self) -> usize {
        self.running
    }

    pub fn is_empty(&self) -> bool {
        self.free.len() == self.entries.len()
    }

    /// Every id that is or was in use.
    pub fn ids(&self) -> impl Iterator<Item = ConnId> + use<> {
        (0..self.entries.len() as u32).map(ConnId)
    }

    #[inline]
    pub fn get(&self, id: ConnId) -> Option<&Connection> {
        self.entries.get(id.index())?.connection.as_ref()
    }

    #[inline]
    pub fn get_mut(&mut self, id: ConnId) -> Option<&mut Connection> {
        self.entries.get_mut(id.index())?.connection.as_mut()
    }

    #[inline(always)]
    pub fn enter(&mut self, id: ConnId, phase: Phase) {
        let entry = &mut self.entries[id.index()];
        let conn = entry.connection.as_mut().expect("no event comes for a released connection");
        self.running -= usize::from(conn.phase() == Phase::Running);
        self.running += usize::from(phase == Phase::Running);
        self.with_input_pending -= usize::from(std::mem::take(&mut entry.input_pending));
        // The driver has just finished that send, and starts the next read without being told.
        let is_known =
            matches!((conn.phase(), phase), (Phase::Sending { .. }, Phase::Reading { .. }));
        conn.enter(phase);
        if !is_known && !std::mem::replace(&mut entry.changed, true) {
            self.changed.push_back(id);
        }
    }

    /// Notes that input, or its end, has arrived.
    pub fn note_input(&mut self, id: ConnId) {
        self.note_pending(id);
        self.mark_changed(id);
    }

    /// Notes that a running connection has more to do once its window is back.
    #[inline]
    pub fn note_pending(&mut self, id: ConnId) {
        if self[id].phase() == Phase::Running {
            let was_pending = std::mem::replace(&mut self.entries[id.index()].input_pending, true);
            self.with_input_pending += usize::from(!was_pending);
        }
    }

    #[inline]
    pub fn any_input_pending(&self) -> bool {
        self.with_input_pending > 0
    }

    #[inline]
    pub fn mark_changed(&mut self, id: ConnId) {
        if !std::mem::replace(&mut self.entries[id.index()].changed, true) {
            self.changed.push_back(id);
        }
    }

    #[inline]
    pub fn poll_changed(&mut self) -> Option<ConnId> {
        while let Some(id) = self.changed.pop_front() {
            let entry = &mut self.entries[id.index()];
            entry.changed = false;
            if entry.connection.is_some() {
                return Some(id);
            }
        }
        None
    }
}

impl Index<ConnId> for Connections {
    type Output = Connection;

    #[inline]
    fn index(&self, id: ConnId) -> &Connection {
        self.get(id).expect("no event comes for a released connection")
    }
}

impl IndexMut<ConnId> for Connections {
    #[inline]
    fn index_mut(&mut self, id: ConnId) -> &mut Connection {
        self.get_mut(id).expect("no event comes for a released connection")
    }
}
