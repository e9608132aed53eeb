//! What an admin command does on each shard, and what it may look at and change there.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;

use bytes::BytesMut;

use crate::op::{Clock, ShardId, Time};
use crate::protocol::{AdminError, ReplyFormat};
use crate::shard::backend::Backend;
use crate::shard::connection::Frontend;
use crate::shard::follow::LinkId;
use crate::shard::host::{Action, Host};
use crate::shard::ids::ConnId;
use crate::shard::settings::Settings;

/// The state of one command. A *round* visits every shard and then concludes. Most commands make
/// one round; a *stream*, such as `watch`, makes more for as long as its client stays.
pub trait Task: Send {
    fn visit(
        &mut self,
        parts: &mut Parts,
        controls: &mut Controls,
        response: &mut Response,
    ) -> Visit;

    /// The first shard at or after `from` that the round must visit. A task that skips shards may
    /// overtake other tasks.
    fn skip_to(&self, from: ShardId) -> Option<ShardId> {
        Some(from)
    }

    /// Ends a round, on the shard of the connection.
    fn conclude(&mut self, home: &Home, response: &mut Response) -> Conclusion;

    /// Lets a stream write its next output, once the last has been sent. If it writes none, the
    /// result says whether it starts a round or waits.
    fn resume(
        &mut self,
        _controls: &mut Controls,
        _now: Time,
        _response: &mut Response,
    ) -> StreamStep {
        StreamStep::AwaitNews
    }

    /// Tells a stream which shards have more for its next round.
    fn handle_news(&mut self, _from: BTreeSet<ShardId>, _now: Time) {}

    /// Tells a stream that its client has gone. In its next round, which is its last, it must
    /// remove what it has left on the shards.
    fn hang_up(&mut self) {}
}

/// Where a task goes after a visit.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visit {
    /// On to the next shard.
    Complete,
    /// Home with its output, and back to this shard once that has been sent.
    Partial,
    /// To the first shard again.
    Again,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Conclusion {
    Done,
    /// The task is a stream, and will be resumed.
    Open,
    /// A stream is done, and its connection closes.
    Close,
    /// The connection becomes this link.
    Link(LinkId),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamStep {
    Round,
    /// Makes its next round when a shard says that it has more.
    AwaitNews,
}

/// The parts of a shard that a visiting task can use.
pub struct Parts<'a> {
    pub frontend: &'a mut Frontend,
    pub backend: &'a mut Backend,
    pub activity: &'a mut Activity,
    pub host: &'a dyn Host,
}

/// What a task can see of its connection's shard when it concludes.
pub struct Home<'a> {
    pub controls: &'a Controls,
    pub host: &'a dyn Host,
    pub clock: Clock,
}

/// The messages that a core has sent, and the batches that it has run on borrowed backends, since
/// start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Activity {
    pub messages: u64,
    pub borrowed_batches: u64,
}

/// What admin commands have set, counted or asked for on one shard.
pub struct Controls {
    pub id: ShardId,
    /// As at start-up, but for the memory limit.
    pub settings: Settings,
    /// What `slabs automove` last chose. Pages move as needed at any level.
    pub automove: u8,
    pub counts: AdminCounts,
    /// In the old process of an upgrade, the memory that each new shard has reported in use.
    pub heirs_bytes: Vec<u64>,
    pub actions: VecDeque<Action>,
}

impl Controls {
    pub fn new(id: ShardId, settings: Settings) -> Self {
        Self {
            id,
            settings,
            automove: 1,
            counts: AdminCounts::default(),
            heirs_bytes: Vec::new(),
            actions: VecDeque::new(),
        }
    }
}

/// Counts for the commands of a shard's own connections, since start-up or `stats reset`.
#[derive(Default)]
pub struct AdminCounts {
    pub flushes: u64,
    pub watch_lines_sent: u64,
    pub watch_lines_skipped: u64,
}

/// The part of a command's reply that has not been sent yet.
pub struct Response {
    pub format: ReplyFormat,
    pub output: BytesMut,
}

impl Response {
    pub fn new(format: ReplyFormat) -> Self {
        Self { format, output: BytesMut::new() }
    }

    pub fn row(&mut self, name: impl Display, value: impl Display) {
        self.format.row(name, value, &mut self.output);
    }

    /// A row about one of many things, such as a shard, a connection or a rank.
    pub fn row_of(&mut self, which: impl Display, name: impl Display, value: impl Display) {
        self.row(format_args!("{which}:{name}"), value);
    }

    pub fn end_rows(&mut self) -> Conclusion {
        self.status("END");
        Conclusion::Done
    }

    pub fn status(&mut self, line: &str) {
        self.format.success(line, &mut self.output);
    }

    pub fn error(&mut self, error: &AdminError) {
        self.format.failure(error, &mut self.output);
    }

    /// Sends the output. If `more` will follow, returns whether the connection still wants it.
    pub(super) fn send(&mut self, conn: ConnId, more: bool, frontend: &mut Frontend) -> bool {
        let wants_more = frontend.handle_admin_reply(conn, &self.output, more);
        self.output.clear();
        wants_more
    }
}

/// A task that makes one change on each shard, and then answers with `status`.
pub fn on_each_shard(
    status: &'static str,
    change: impl Fn(&mut Parts, &mut Controls) + Send + 'static,
) -> Box<dyn Task> {
    Box::new(Change { status, change })
}

struct Change<F> {
    status: &'static str,
    change: F,
}

impl<F: Fn(&mut Parts, &mut Controls) + Send> Task for Change<F> {
    fn visit(&mut self, parts: &mut Parts, controls: &mut Controls, _: &mut Response) -> Visit {
        (self.change)(parts, controls);
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        response.status(self.status);
        Conclusion::Done
    }
}
