//! The state of each connection. An idle one holds no memory but this.

use std::ops::{Index, IndexMut};

use super::admin::Tour;
use super::pressure::Pace;
use super::window::Window;
use super::{Buffer, SocketId};
use crate::op::Time;
use crate::protocol::Parser;

/// Names a connection within its shard, until it is released.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ConnId(pub u32);

impl ConnId {
    pub const fn index(self) -> usize {
        self.0 as usize
    }
}

/// How much a connection may read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intake {
    Open,
    /// One read, of at most this many bytes.
    Metered(usize),
    Paused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Waits for the client, until the inbox holds `need` bytes.
    Reading {
        need: usize,
    },
    /// Stands in the shard's ready queue.
    Ready,
    /// Stands in line for a grant.
    Waiting,
    /// Its window or its tour is with other shards.
    Running,
    /// Waits for the client to take its output.
    Sending {
        granted: bool,
    },
    Closed,
    /// The id is free.
    Released,
}

pub struct Conn {
    pub phase: Phase,
    pub parser: Parser,
    /// Input that has not been parsed.
    pub inbox: Option<Buffer>,
    /// Output that the caller has not taken.
    pub outbox: Option<Buffer>,
    /// Commands under way. Outside [`Phase::Running`], those that had to be postponed.
    pub window: Option<Box<Window>>,
    /// An admin command, which starts or goes on once all before it is done and sent.
    pub tour: Option<Box<Tour>>,
    /// The mean size of its latest replies with values: the guess for the next ones.
    pub reply_hint_bytes: u32,
    pub pace: Pace,
    pub last_active: Time,
    pub socket: SocketId,
    /// No more input will come, but the commands in the inbox still run.
    pub input_ended: bool,
    /// No further command is read.
    pub quitting: bool,
    /// The client takes no more output, so none is made.
    pub deaf: bool,
    pub internal: bool,
    pub encrypted: bool,
    /// Input or its end has come while it was [`Phase::Running`].
    impatient: bool,
    changed: bool,
}

impl Conn {
    pub fn new(socket: SocketId, parser: Parser, now: Time, internal: bool) -> Self {
        Self {
            phase: Phase::Reading { need: 1 },
            parser,
            inbox: None,
            outbox: None,
            window: None,
            tour: None,
            reply_hint_bytes: 0,
            pace: Pace::default(),
            last_active: now,
            socket,
            input_ended: false,
            quitting: false,
            deaf: false,
            internal,
            encrypted: false,
            impatient: false,
            changed: false,
        }
    }

    /// Whether it has nothing to do, beyond its window, until the client sends more.
    #[inline]
    pub fn is_caught_up(&self) -> bool {
        self.inbox.is_none() && self.tour.is_none() && !self.quitting && !self.input_ended
    }

    pub fn inbox_len(&self) -> usize {
        self.inbox.as_ref().map_or(0, |inbox| inbox.pending().len())
    }
}

#[derive(Default)]
pub struct Conns {
    slots: Vec<Conn>,
    free: Vec<ConnId>,
    /// Those that the caller should look at, each once.
    changed: std::collections::VecDeque<ConnId>,
    clients: usize,
    impatient: usize,
}

impl Conns {
    pub fn insert(&mut self, conn: Conn) -> ConnId {
        self.clients += usize::from(!conn.internal);
        let id = self.free.pop().unwrap_or(ConnId(self.slots.len() as u32));
        match self.slots.get_mut(id.index()) {
            Some(slot) => *slot = Conn { changed: slot.changed, ..conn },
            None => self.slots.push(conn),
        }
        self.mark_changed(id);
        id
    }

    pub fn remove(&mut self, id: ConnId) {
        self.clients -= usize::from(!self[id].internal);
        self[id].phase = Phase::Released;
        self.free.push(id);
    }

    /// How many are open, without the process's own.
    pub fn clients(&self) -> usize {
        self.clients
    }

    /// Every id that is or was in use.
    pub fn ids(&self) -> impl Iterator<Item = ConnId> + use<> {
        (0..self.slots.len() as u32).map(ConnId)
    }

    pub fn iter(&self) -> impl Iterator<Item = (ConnId, &Conn)> {
        self.ids().zip(&self.slots).filter(|(_, conn)| conn.phase != Phase::Released)
    }

    #[inline]
    pub fn enter(&mut self, id: ConnId, phase: Phase) {
        self[id].phase = phase;
        self.impatient -= usize::from(std::mem::take(&mut self[id].impatient));
        self.mark_changed(id);
    }

    /// Notes that a connection has something new to do once it is free.
    pub fn note_input(&mut self, id: ConnId) {
        if self[id].phase == Phase::Running && !std::mem::replace(&mut self[id].impatient, true) {
            self.impatient += 1;
        }
        self.mark_changed(id);
    }

    pub fn any_impatient(&self) -> bool {
        self.impatient > 0
    }

    #[inline]
    pub fn mark_changed(&mut self, id: ConnId) {
        if !std::mem::replace(&mut self[id].changed, true) {
            self.changed.push_back(id);
        }
    }

    #[inline]
    pub fn next_changed(&mut self) -> Option<ConnId> {
        while let Some(id) = self.changed.pop_front() {
            self[id].changed = false;
            if self[id].phase != Phase::Released {
                return Some(id);
            }
        }
        None
    }
}

impl Index<ConnId> for Conns {
    type Output = Conn;

    #[inline]
    fn index(&self, id: ConnId) -> &Conn {
        &self.slots[id.index()]
    }
}

impl IndexMut<ConnId> for Conns {
    #[inline]
    fn index_mut(&mut self, id: ConnId) -> &mut Conn {
        &mut self.slots[id.index()]
    }
}
