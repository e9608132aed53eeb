//! Admin commands. Each is a *broadcast*: one message that visits the shards in order, and comes
//! home with what it has gathered.
//!
//! One message under way bounds what a command can cost, and since all broadcasts take the same
//! way, every shard sees two settings in the same order. A long listing comes home whenever it has
//! a slice of output, and goes on from where it was once that has been sent.

mod broadcast;
mod clients;
mod follow;
mod listings;
mod memory_limit;
mod parts;
mod prefix_figures;
mod prefixes;
mod rankings;
mod stats;
mod stream;
mod watch;

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::Duration;

pub use self::broadcast::Broadcast;
pub use self::parts::{Activity, Parts};

use self::broadcast::{Pass, Visit};
use self::follow::{Assembler, Job};
use self::parts::{Controls, WatchCounts};
use self::stream::Stage;
use crate::op::{ShardId, Time, Ttl};
use crate::protocol::{Admin, AdminError, DetailCommand, Group};
use crate::shard::frontend::{AdminEvent, Frontend};
use crate::shard::host::{Action, Host};
use crate::shard::ids::ConnId;
use crate::shard::settings::Settings;

/// How a command goes on after its own shard has looked at it.
enum Start {
    Broadcast,
    /// It stays at home, until the driver or its connection reports back.
    Await,
    Done,
}

/// One shard's part in admin commands: it starts and ends those of its own connections, and lets
/// all of them visit.
pub struct Coordinator {
    controls: Controls,
    /// The commands of this shard's connections that are not on their way at present.
    at_home: HashMap<ConnId, Box<Broadcast>>,
    /// The watchers for which a shard has lines.
    with_news: HashSet<ConnId>,
    blocks: Assembler,
    actions: VecDeque<Action>,
}

impl Coordinator {
    pub fn new(id: ShardId, settings: Settings) -> Self {
        let controls =
            Controls { id, settings, automove: 1, cmd_flush: 0, watched: WatchCounts::default() };
        Self {
            controls,
            at_home: HashMap::new(),
            with_news: HashSet::new(),
            blocks: Assembler::default(),
            actions: VecDeque::new(),
        }
    }

    /// Returns a broadcast that is to leave.
    pub fn handle_event(
        &mut self,
        event: AdminEvent,
        frontend: &mut Frontend,
    ) -> Option<Box<Broadcast>> {
        match event {
            AdminEvent::Read(conn, admin, format, prefix) => {
                self.at_home
                    .insert(conn, Broadcast::new(self.controls.id, conn, admin, format, prefix));
            }
            AdminEvent::Connection(_) => {}
            AdminEvent::Abandoned(conn) => {
                // Only a watch and a source leave anything on the shards.
                let mut broadcast = self.at_home.remove(&conn)?;
                let stage = std::mem::replace(&mut broadcast.gathered.stream.stage, Stage::Closing);
                let leaves = match broadcast.gathered.follow.as_deref_mut() {
                    Some(Job::Attach(orders)) => orders.abandon(),
                    _ => stage == Stage::Collecting,
                };
                broadcast.leave_home(frontend.clock());
                return leaves.then_some(broadcast);
            }
            AdminEvent::Due(conn) => {
                let mut broadcast = self.at_home.remove(&conn)?;
                let start = match broadcast.admin {
                    _ if !broadcast.has_started() => self.start(&mut broadcast, frontend),
                    Admin::Watch(_) => {
                        let (counts, take_news) =
                            (&mut self.controls.watched, || self.with_news.remove(&conn));
                        let leaves = watch::proceed(&mut broadcast, frontend, counts, take_news);
                        Ok(if leaves { Start::Broadcast } else { Start::Await })
                    }
                    _ if let Some(Job::Attach(orders)) =
                        broadcast.gathered.follow.as_deref_mut() =>
                    {
                        let take_news = || self.with_news.remove(&conn);
                        let leaves = orders.proceed(&mut broadcast.output, frontend, take_news);
                        Ok(if leaves { Start::Broadcast } else { Start::Await })
                    }
                    _ => Ok(Start::Broadcast),
                };
                match start {
                    Ok(Start::Broadcast) => {
                        broadcast.leave_home(frontend.clock());
                        return Some(broadcast);
                    }
                    Ok(Start::Await) => drop(self.at_home.insert(conn, broadcast)),
                    Ok(Start::Done) => answer(&mut broadcast, frontend),
                    Err(refusal) => refuse(&mut broadcast, &refusal, frontend),
                }
            }
        }
        None
    }

    /// Notes that a shard has lines for a watcher, which may have gone since.
    pub fn handle_news(&mut self, conn: ConnId, frontend: &mut Frontend) {
        self.with_news.insert(conn);
        frontend.handle_resume(conn);
    }

    /// Does this shard's part of a command.
    pub fn handle_visit(&mut self, broadcast: &mut Broadcast, parts: &mut Parts) {
        let visit = self.visit(broadcast, parts);
        broadcast.move_on(visit, self.controls.settings.store.shards);
    }

    /// Takes back a broadcast, with its result or with a slice of it.
    pub fn handle_return(
        &mut self,
        mut broadcast: Box<Broadcast>,
        frontend: &mut Frontend,
        host: &dyn Host,
    ) {
        if !broadcast.has_ended() {
            if frontend.handle_admin_reply(broadcast.conn, &broadcast.output, true) {
                broadcast.output.clear();
                self.at_home.insert(broadcast.conn, broadcast);
            }
            return;
        }
        match broadcast.gathered.follow.as_deref_mut() {
            Some(Job::Attach(orders)) => {
                if orders.end_round(&mut broadcast.output, frontend) {
                    self.at_home.insert(broadcast.conn, broadcast);
                }
                return;
            }
            Some(job) => {
                job.conclude(&mut broadcast.output);
                return answer(&mut broadcast, frontend);
            }
            None => {}
        }
        let Broadcast { admin, format, pass, ref gathered, ref mut output, .. } = *broadcast;
        match admin {
            Admin::Stats(group) => {
                stats::conclude(group, &mut broadcast, &self.controls, host, frontend.clock())
            }
            Admin::Detail(DetailCommand::Dump) => {
                gathered
                    .detail
                    .rows()
                    .for_each(|(prefix, tally)| format.prefix_row(prefix, tally, output));
                format.end_rows(output);
            }
            Admin::Watch(_) => {
                if watch::end_round(&mut broadcast, frontend) {
                    self.at_home.insert(broadcast.conn, broadcast);
                }
                return;
            }
            Admin::DeletePrefix => format.deleted(gathered.deleted, output),
            Admin::Dump { listing, .. } => output.extend_from_slice(listing.ending()),
            Admin::MemoryLimit { .. } if pass == Pass::Undo => {
                format.refuse(&memory_limit::NO_ADDRESS_SPACE, output)
            }
            admin => format.done(admin, output),
        }
        answer(&mut broadcast, frontend);
    }

    pub fn handle_reloaded(
        &mut self,
        conn: ConnId,
        result: Result<(), String>,
        frontend: &mut Frontend,
    ) {
        let Some(mut broadcast) = self.at_home.remove(&conn) else { return };
        match result {
            Ok(()) => {
                broadcast.format.done(broadcast.admin, &mut broadcast.output);
                answer(&mut broadcast, frontend);
            }
            Err(cause) => refuse(&mut broadcast, &AdminError::Reload(cause), frontend),
        }
    }

    #[inline]
    pub fn poll_action(&mut self) -> Option<Action> {
        self.actions.pop_front()
    }

    /// Does the part of a command that its own shard can.
    fn start(
        &mut self,
        broadcast: &mut Broadcast,
        frontend: &mut Frontend,
    ) -> Result<Start, AdminError> {
        let (settings, admin, conn) = (&self.controls.settings, broadcast.admin, broadcast.conn);
        self.controls.cmd_flush += u64::from(matches!(admin, Admin::Flush(_)));
        let allowed = match admin {
            Admin::Flush(_) | Admin::DeletePrefix => settings.allow_flush,
            Admin::Watch(filter) => {
                settings.allow_watch && (settings.allow_dumps || !filter.topics.show_keys())
            }
            Admin::Shutdown { .. } => settings.allow_shutdown,
            Admin::Follow(command) => {
                frontend.connections()[conn].origin().internal
                    || follow::is_allowed(command, settings)
            }
            Admin::Dump { .. }
            | Admin::Detail(_)
            | Admin::Stats(Group::HotKeys | Group::Prefixes) => settings.allow_dumps,
            _ => true,
        };
        match admin {
            _ if !allowed => return Err(admin.forbidden()),
            Admin::RefreshCerts => {
                self.actions.push_back(Action::Reload(conn));
                return Ok(Start::Await);
            }
            Admin::Follow(command) => {
                let job = self.blocks.add((self.controls.id, conn), command, &broadcast.prefix)?;
                let Some(job) = job else { return Ok(Start::Done) };
                broadcast.gathered.follow = Some(Box::new(job));
            }
            Admin::Shutdown { valid_mode: false } => return Err(AdminError::BadShutdownMode),
            Admin::Shutdown { valid_mode: true } => {
                frontend.quit(conn);
                self.actions.push_back(Action::ShutDown);
                return Ok(Start::Done);
            }
            Admin::Flush(_) => {
                tracing::info!(peer = %frontend.connections()[conn].peer(), "flush_all")
            }
            Admin::DeletePrefix => {
                tracing::info!(peer = %frontend.connections()[conn].peer(), "delete_prefix")
            }
            Admin::MemoryLimit { mebibytes } => memory_limit::check(mebibytes, &settings.store)?,
            Admin::Dump { listing, .. } => broadcast.output.extend_from_slice(listing.opening()),
            _ => {}
        }
        Ok(Start::Broadcast)
    }

    fn visit(&mut self, broadcast: &mut Broadcast, parts: &mut Parts) -> Visit {
        let (controls, now) = (&mut self.controls, parts.backend.clock().now);
        match broadcast.admin {
            Admin::Flush(delay) => {
                let at = delay.map(|delay| flush_time(delay, broadcast.clock().now));
                parts.backend.flush(at.filter(|&at| at > now));
            }
            Admin::Follow(_) => {
                let Broadcast { gathered, output, .. } = broadcast;
                let job = gathered.follow.as_mut();
                return job.map_or(Visit::Complete, |job| job.visit(parts.backend, output));
            }
            Admin::DeletePrefix => return prefixes::delete(broadcast, parts),
            Admin::Watch(filter) => return watch::visit(filter, broadcast, parts),
            Admin::Stats(group) => return stats::gather(group, broadcast, controls, parts),
            Admin::ResetStats => {
                parts.backend.store().reset_counters();
                parts.backend.observers().reset();
                parts.backend.following().0.reset_counters();
                parts.frontend.reset_counters();
                controls.watched = WatchCounts::default();
                (controls.cmd_flush, *parts.activity) = (0, Activity::default());
            }
            Admin::Detail(DetailCommand::Dump) => {
                broadcast.gathered.detail.merge(&parts.backend.observers().detail)
            }
            Admin::Detail(switch) => {
                parts.backend.observers().set_detailed(switch == DetailCommand::On)
            }
            Admin::Dump { .. } => return listings::items(broadcast, parts),
            Admin::MemoryLimit { mebibytes } => {
                return memory_limit::visit(
                    mebibytes,
                    &mut broadcast.pass,
                    controls,
                    parts.backend,
                );
            }
            Admin::Automove(level) => controls.automove = level,
            // The log is the whole process's, and with one writer its level needs no lock.
            Admin::Verbosity(level) if controls.id == ShardId(0) => {
                self.actions.push_back(Action::SetVerbosity(level))
            }
            Admin::CheckLogins => clients::disconnect_removed_users(parts.frontend, parts.host),
            Admin::Crawl | Admin::Verbosity(_) | Admin::RefreshCerts | Admin::Shutdown { .. } => {}
        }
        Visit::Complete
    }
}

fn answer(broadcast: &mut Broadcast, frontend: &mut Frontend) {
    frontend.handle_admin_reply(broadcast.conn, &broadcast.output, false);
}

fn refuse(broadcast: &mut Broadcast, refusal: &AdminError, frontend: &mut Frontend) {
    broadcast.format.refuse(refusal, &mut broadcast.output);
    answer(broadcast, frontend);
}

/// A delay in seconds is kept exactly, and not rounded as an item's deadline may be.
fn flush_time(delay: Ttl, now: Time) -> Time {
    match delay {
        Ttl::Secs(secs) => now + Duration::from_secs(secs.into()),
        Ttl::Until(deadline) => deadline.time(),
    }
}
