//! An admin command on its way through the shards, with what it has gathered.

use bytes::BytesMut;

use super::follow::Job;
use super::prefix_figures::PrefixFigures;
use super::rankings::{HotKeyRanking, LatencyRanking};
use super::stream::Stream;
use crate::op::{Clock, ShardId};
use crate::protocol::{Admin, ReplyFormat};
use crate::shard::ids::ConnId;
use crate::shard::observe::{Clients, Detail};
use crate::store::{DumpCursor, Report, Survey};

/// A listing comes home when it has this much output.
pub const SLICE_BYTES: usize = 16 << 10;

/// What a broadcast does after a visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visit {
    /// Goes on to the next shard.
    Complete,
    /// Brings its output home, and comes back to this shard once that has been sent.
    Partial,
    /// Starts over at the first shard, in its next [`Pass`].
    Again,
}

/// A command that can fail on one shard must first succeed on all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pass {
    #[default]
    First,
    Commit,
    Undo,
}

/// The sums of the shards that have been visited.
#[derive(Debug, Default)]
pub struct Gathered {
    pub report: Report,
    pub figures: Vec<(&'static str, u64)>,
    pub hot_keys: HotKeyRanking,
    pub latency: LatencyRanking,
    pub prefixes: PrefixFigures,
    pub clients: Clients,
    pub deleted: u64,
    pub stream: Stream,
    pub follow: Option<Box<Job>>,
    pub detail: Detail,
    pub detail_enabled: bool,
}

/// Where a listing stands within the shard that it is visiting.
#[derive(Debug, Default)]
pub struct Cursor {
    pub survey: Option<Survey>,
    pub items: DumpCursor,
    pub connections: usize,
}

#[derive(Debug)]
pub struct Broadcast {
    pub(super) origin: ShardId,
    pub(super) conn: ConnId,
    pub(super) admin: Admin,
    pub(super) format: ReplyFormat,
    /// Of the keys that it is limited to.
    pub(super) prefix: Box<[u8]>,
    pub(super) pass: Pass,
    pub(super) cursor: Cursor,
    pub(super) gathered: Gathered,
    pub(super) output: BytesMut,
    /// When it last left home, if it has.
    left_at: Option<Clock>,
    /// The shard that it visits next, until it has seen them all.
    next: Option<ShardId>,
    is_homeward: bool,
}

impl Broadcast {
    pub(super) fn new(
        origin: ShardId,
        conn: ConnId,
        admin: Admin,
        format: ReplyFormat,
        prefix: Box<[u8]>,
    ) -> Box<Self> {
        Box::new(Self {
            origin,
            conn,
            admin,
            format,
            prefix,
            pass: Pass::First,
            cursor: Cursor::default(),
            gathered: Gathered::default(),
            output: BytesMut::new(),
            left_at: None,
            next: Some(ShardId(0)),
            is_homeward: false,
        })
    }

    pub fn clock(&self) -> Clock {
        self.left_at.unwrap_or_default()
    }

    pub fn is_homeward(&self) -> bool {
        self.is_homeward
    }

    /// The shard to send it to.
    pub fn destination(&self) -> ShardId {
        self.next.filter(|_| !self.is_homeward).unwrap_or(self.origin)
    }

    pub(super) fn has_started(&self) -> bool {
        self.left_at.is_some()
    }

    pub(super) fn has_ended(&self) -> bool {
        self.next.is_none()
    }

    /// One that has ended starts another round.
    pub(super) fn leave_home(&mut self, clock: Clock) {
        self.next.get_or_insert(ShardId(0));
        (self.left_at, self.is_homeward) = (Some(clock), false);
    }

    pub(super) fn move_on(&mut self, visit: Visit, shards: u16) {
        match visit {
            Visit::Complete => {
                self.next = self.next.map(|id| ShardId(id.0 + 1)).filter(|id| id.0 < shards);
                self.cursor = Cursor::default();
            }
            Visit::Again => self.next = Some(ShardId(0)),
            Visit::Partial => {}
        }
        self.is_homeward = visit == Visit::Partial || self.has_ended();
    }
}
