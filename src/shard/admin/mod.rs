//! Admin commands. Each is a [`Task`](task::Task) with its own state, which a [`Broadcast`] carries
//! to the shards in order and then home to the shard of its connection.
//!
//! Each command has one message under way, which bounds its cost. All broadcasts visit the shards
//! in the same order, so every shard applies two settings in the same order. A long listing returns
//! home with each slice of output, and continues once that has been sent.

mod broadcast;
mod clients;
mod commands;
mod follow;
mod listings;
mod memory_limit;
mod prefixes;
mod rankings;
mod stats;
mod task;
mod watch;

use std::collections::{BTreeSet, HashMap};

use bytes::BytesMut;

pub use self::broadcast::Broadcast;
pub use self::task::{Activity, Parts};

use self::commands::{AdminRequest, Start};
use self::task::{Conclusion, Controls, Home, Response, StreamStep};
use crate::op::{Clock, ShardId};
use crate::protocol::{AdminError, ReplyFormat, SourceKind};
use crate::shard::backend::News;
use crate::shard::connection::{AdminEvent, Frontend};
use crate::shard::follow::LinkSockets;
use crate::shard::host::{Action, Host};
use crate::shard::ids::ConnId;
use crate::shard::settings::Settings;

/// A command that waits on the shard of its connection.
enum PendingCommand {
    /// Waits for the connection's earlier commands.
    Turn(AdminRequest),
    /// Waits for the process to reload its certificates and passwords.
    Reload(ReplyFormat),
    /// Waits for its output to be sent, or for a shard to have more lines.
    Client(Box<Broadcast>),
}

/// One shard's part in admin commands: it starts and ends those of its own connections, and lets
/// all of them visit.
pub struct Coordinator {
    controls: Controls,
    waiting: HashMap<ConnId, PendingCommand>,
    /// For each stream, the shards that have more for it.
    news: HashMap<ConnId, BTreeSet<ShardId>>,
    /// How many of its broadcasts are under way.
    away: usize,
    is_closed: bool,
}

impl Coordinator {
    pub fn new(id: ShardId, settings: Settings) -> Self {
        let controls = Controls::new(id, settings);
        Self { controls, waiting: HashMap::new(), news: HashMap::new(), away: 0, is_closed: false }
    }

    /// Returns a broadcast that is to leave.
    pub fn handle_event(
        &mut self,
        event: AdminEvent,
        frontend: &mut Frontend,
    ) -> Option<Box<Broadcast>> {
        let mut broadcast = match event {
            _ if self.is_closed => return None,
            AdminEvent::Read(conn, admin, format, argument) => {
                let request = AdminRequest { conn, admin, format, argument };
                self.waiting.insert(conn, PendingCommand::Turn(request));
                return None;
            }
            AdminEvent::Due(conn) => match self.waiting.remove(&conn)? {
                PendingCommand::Turn(request) => self.start(request, frontend)?,
                PendingCommand::Client(stream) if stream.is_stream() => {
                    self.resume(stream, frontend)?
                }
                PendingCommand::Client(listing) => listing,
                PendingCommand::Reload(_) => return None,
            },
            AdminEvent::Abandoned(conn) => match self.waiting.remove(&conn)? {
                PendingCommand::Client(stream) if stream.is_stream() => stream.abandon(),
                _ => return None,
            },
            AdminEvent::Connection(_) | AdminEvent::Pin(..) | AdminEvent::LinkInput(_) => {
                return None;
            }
        };
        broadcast.leave_home(frontend.clock());
        self.away += 1;
        Some(broadcast)
    }

    /// For a halt: starts no more broadcasts, and returns whether all have come back.
    pub fn settle(&mut self) -> bool {
        self.is_closed = true;
        self.away == 0
    }

    /// Notes that a shard has more for a stream, whose client may have gone since.
    pub fn handle_news(&mut self, News { from, conn }: News, frontend: &mut Frontend) {
        self.news.entry(conn).or_default().insert(from);
        frontend.handle_resume(conn);
    }

    /// Does this shard's part of a command.
    pub fn handle_visit(&mut self, broadcast: &mut Broadcast, parts: &mut Parts) {
        broadcast.visit(parts, &mut self.controls);
    }

    /// Takes back a broadcast, with its result or with a slice of it.
    pub fn handle_return(
        &mut self,
        mut broadcast: Box<Broadcast>,
        frontend: &mut Frontend,
        (host, link_sockets): (&dyn Host, &mut LinkSockets),
    ) {
        self.away -= 1;
        let conn = broadcast.conn;
        let goes_on = if broadcast.is_abandoned() {
            false
        } else if !broadcast.has_seen_all_shards() {
            broadcast.response.send(conn, true, frontend)
        } else {
            let clock = frontend.clock();
            match broadcast.conclude(&Home { controls: &self.controls, host, clock }) {
                Conclusion::Done => broadcast.response.send(conn, false, frontend),
                // `resume` sends the output, after it has checked that the client is still there.
                Conclusion::Open => frontend.handle_admin_reply(conn, &[], true),
                Conclusion::Link(id) => return link_sockets.add(id, conn, frontend),
                Conclusion::Close => {
                    frontend.quit(conn);
                    broadcast.response.send(conn, false, frontend)
                }
            }
        };
        if goes_on {
            self.waiting.insert(conn, PendingCommand::Client(broadcast));
        }
    }

    /// Starts the round that follows the close of a link. No connection waits for it.
    pub fn cut(&mut self, session: u64, clock: Clock) -> Option<Box<Broadcast>> {
        let response = Response::new(ReplyFormat::Text { noreply: true });
        let cut = Broadcast::new(self.controls.id, ConnId(0), follow::cut(session), response);
        let mut cut = (!self.is_closed).then(|| cut.abandon())?;
        cut.leave_home(clock);
        self.away += 1;
        Some(cut)
    }

    /// In the Pass phase, rewrites the connection's admin command if the source must run it.
    pub fn word_for_source(
        &self,
        conn: ConnId,
        kind: Option<SourceKind>,
        clock: Clock,
    ) -> Option<Result<BytesMut, &'static [u8]>> {
        let PendingCommand::Turn(request) = self.waiting.get(&conn)? else { return None };
        request.word_for_source(kind, &self.controls.settings, clock)
    }

    /// Ends a command that was meant for the source, with `line` as its reply.
    pub fn answer_for_source(&mut self, conn: ConnId, line: &[u8], frontend: &mut Frontend) {
        let Some(PendingCommand::Turn(request)) = self.waiting.remove(&conn) else { return };
        let (mut response, line) = (Response::new(request.format), String::from_utf8_lossy(line));
        match (request.format, line.contains("ERROR")) {
            (ReplyFormat::Binary(_), true) => response.error(&AdminError::FlushDisabled),
            _ => response.status(&line),
        }
        response.send(conn, false, frontend);
    }

    pub fn handle_reloaded(
        &mut self,
        conn: ConnId,
        result: Result<(), String>,
        frontend: &mut Frontend,
    ) {
        let Some(PendingCommand::Reload(format)) = self.waiting.remove(&conn) else { return };
        let mut response = Response::new(format);
        match result {
            Ok(()) => response.status("OK"),
            Err(cause) => response.error(&AdminError::Reload(cause)),
        }
        response.send(conn, false, frontend);
    }

    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.controls.actions.pop_front()
    }

    fn start(&mut self, request: AdminRequest, frontend: &mut Frontend) -> Option<Box<Broadcast>> {
        let (conn, mut response) = (request.conn, Response::new(request.format));
        match request.start(&mut self.controls, frontend, &mut response) {
            Ok(Start::Broadcast(task)) => {
                return Some(Broadcast::new(self.controls.id, conn, task, response));
            }
            Ok(Start::Reload) => {
                self.waiting.insert(conn, PendingCommand::Reload(response.format));
                return None;
            }
            Ok(Start::Done) => {}
            Err(error) => response.error(&error),
        }
        response.send(conn, false, frontend);
        None
    }

    /// Goes on with a stream whose connection has sent all that it had.
    fn resume(
        &mut self,
        mut stream: Box<Broadcast>,
        frontend: &mut Frontend,
    ) -> Option<Box<Broadcast>> {
        let Broadcast { conn, ref mut task, ref mut response, .. } = *stream;
        if !frontend.connections[conn].is_open() {
            task.hang_up();
            return Some(stream);
        }
        let next = task.resume(&mut self.controls, frontend.clock().now, response);
        if !response.output.is_empty() {
            response.send(conn, true, frontend);
        } else if self.news.contains_key(&conn) || next == StreamStep::Round {
            task.handle_news(self.news.remove(&conn).unwrap_or_default(), frontend.clock().now);
            return Some(stream);
        } else {
            frontend.suspend(conn);
        }
        self.waiting.insert(conn, PendingCommand::Client(stream));
        None
    }
}
