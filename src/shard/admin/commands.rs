//! How each admin command starts: whether the flags allow it, its line in the log, and its task.

use std::fmt;
use std::time::Duration;

use bytes::BytesMut;

use super::clients::{ClientList, disconnect_removed_users};
use super::follow;
use super::listings::{ConnectionList, DetailList, ItemList};
use super::memory_limit::MemoryLimit;
use super::prefixes::{PrefixDeletion, PrefixSurvey};
use super::rankings::{HotKeyRanking, LatencyRanking};
use super::stats::{SettingsRows, ShardRows, Sums};
use super::task::{Controls, Response, Task, on_each_shard};
use super::watch::Watch;
use crate::op::{Clock, ShardId, Time, Ttl};
use crate::protocol::{
    Admin, AdminError, DetailCommand, Escaped, Follow, Group, Output, ReplyFormat, SOURCE_CANNOT,
    SourceKind, exptime,
};
use crate::shard::connection::{Connection, Frontend};
use crate::shard::host::Action;
use crate::shard::ids::ConnId;
use crate::shard::settings::Settings;

pub struct AdminRequest {
    pub conn: ConnId,
    pub admin: Admin,
    pub format: ReplyFormat,
    /// A prefix of keys.
    pub argument: Box<[u8]>,
}

/// What happens next, once the connection's own shard has accepted a command.
pub enum Start {
    Broadcast(Box<dyn Task>),
    /// It waits for the outcome of an [`Action::Reload`].
    Reload,
    Done,
}

impl AdminRequest {
    pub fn start(
        self,
        controls: &mut Controls,
        frontend: &mut Frontend,
        response: &mut Response,
    ) -> Result<Start, AdminError> {
        let Self { conn, admin, argument, .. } = self;
        controls.counts.flushes += u64::from(matches!(admin, Admin::Flush(_)));
        let (client, now) = (&frontend.connections[conn], frontend.clock().now);
        // A handover's own `follow` commands are allowed even where the flags forbid them.
        let is_handover = client.origin().internal && matches!(admin, Admin::Follow(_));
        if !is_handover && !is_enabled(admin, &controls.settings) {
            return Err(admin.disabled());
        }
        Ok(Start::Broadcast(match admin {
            Admin::Flush(delay) => {
                let at = delay.map(|delay| flush_time(delay, now));
                match at.map(|at| at.since(now).as_secs()) {
                    None | Some(0) => log_loss(client, format_args!("flush_all")),
                    Some(secs) => log_loss(client, format_args!("flush_all in {secs} s")),
                }
                on_each_shard("OK", move |parts, _| {
                    let now = parts.backend.clock().now;
                    parts.backend.flush(at.filter(|&at| at > now));
                })
            }
            Admin::DeletePrefix => {
                log_loss(client, format_args!("delete_prefix {}", Escaped::lightly(&argument)));
                Box::new(PrefixDeletion::new(argument))
            }
            Admin::MemoryLimit { mebibytes } => {
                let task = MemoryLimit::new(mebibytes, &controls.settings.store)?;
                let before = controls.settings.memory_bytes >> 20;
                log_loss(client, format_args!("cache_memlimit {mebibytes}, from {before}"));
                Box::new(task)
            }
            Admin::Shutdown { valid_mode: false } => return Err(AdminError::BadShutdownMode),
            Admin::Shutdown { valid_mode: true } => {
                log_loss(client, format_args!("shutdown"));
                frontend.quit(conn);
                controls.actions.push_back(Action::ShutDown);
                return Ok(Start::Done);
            }
            Admin::RefreshCerts => {
                controls.actions.push_back(Action::Reload(conn));
                return Ok(Start::Reload);
            }
            Admin::Crawl => {
                response.status("OK");
                return Ok(Start::Done);
            }
            Admin::CheckLogins => on_each_shard("OK", |parts, _| disconnect_removed_users(parts)),
            Admin::Watch(filter) => Box::new(Watch::new((controls.id, conn), filter, argument)),
            Admin::Follow(it) => {
                let asker = (controls.id, &mut frontend.connections[conn]);
                follow::task(it, asker, controls.settings.store.shards)?
            }
            Admin::Stats(group) => stats(group, &argument, &controls.settings),
            Admin::ResetStats => on_each_shard("RESET", |parts, controls| {
                parts.backend.store().reset_counters();
                parts.backend.observers().reset();
                *parts.backend.intent_counts() = Default::default();
                parts.backend.following().0.reset_counters();
                parts.frontend.journal.reset();
                (controls.counts, *parts.activity) = Default::default();
            }),
            Admin::Detail(DetailCommand::Dump) => Box::new(DetailList::default()),
            Admin::Detail(switch) => on_each_shard("OK", move |parts, _| {
                parts.backend.observers().set_detailed(switch == DetailCommand::On)
            }),
            Admin::Dump { listing, classes, limit } => {
                Box::new(ItemList::begin(listing, classes, limit, response))
            }
            Admin::Automove(level) => {
                on_each_shard("OK", move |_, controls| controls.automove = level)
            }
            // The log level is global, and only one thread may set it at a time.
            Admin::Verbosity(level) => on_each_shard("OK", move |_, controls| {
                if controls.id == ShardId(0) {
                    controls.actions.push_back(Action::SetVerbosity(level));
                }
            }),
        }))
    }

    /// Rewrites the command for the source, or gives the refusal if the source lacks it. Returns
    /// `None` if the command changes no items, or if the flags forbid it.
    pub fn word_for_source(
        &self,
        kind: Option<SourceKind>,
        settings: &Settings,
        clock: Clock,
    ) -> Option<Result<BytesMut, &'static [u8]>> {
        let mut command = BytesMut::new();
        match (self.admin, kind) {
            _ if !is_enabled(self.admin, settings) => return None,
            (Admin::Flush(_), Some(SourceKind::Proxy))
            | (Admin::DeletePrefix, Some(SourceKind::Proxy | SourceKind::Memcached)) => {
                return Some(Err(SOURCE_CANNOT));
            }
            (Admin::Flush(delay), _) => {
                command.bytes(b"flush_all ").number(delay.map_or(0, |it| exptime(it, clock).max(0)))
            }
            (Admin::DeletePrefix, _) => command.bytes(b"delete_prefix ").bytes(&self.argument),
            _ => return None,
        };
        command.bytes(b"\r\n");
        Some(Ok(command))
    }
}

/// Whether `-F`, `-W`, `-X` and `-A` allow a command. The parser has checked the login's role.
fn is_enabled(admin: Admin, settings: &Settings) -> bool {
    match admin {
        Admin::Flush(_) | Admin::DeletePrefix => settings.allow_flush,
        Admin::Watch(filter) => {
            settings.allow_watch && (settings.allow_dumps || !filter.topics.show_keys())
        }
        // `follow` reveals keys and values, and `follow list` can also evict items.
        Admin::Follow(Follow::List(_)) => settings.allow_dumps && settings.allow_flush,
        Admin::Follow(_) => settings.allow_dumps,
        Admin::Shutdown { .. } => settings.allow_shutdown,
        Admin::Dump { .. } | Admin::Detail(_) | Admin::Stats(Group::HotKeys | Group::Prefixes) => {
            settings.allow_dumps
        }
        _ => true,
    }
}

fn stats(group: Group, prefix: &[u8], settings: &Settings) -> Box<dyn Task> {
    match group {
        Group::General
        | Group::Utsuwa
        | Group::Items
        | Group::Slabs
        | Group::Sizes
        | Group::Extstore
        | Group::Sizing => Box::new(Sums::new(group)),
        Group::Settings => Box::new(SettingsRows::default()),
        Group::Shards => Box::new(ShardRows),
        Group::Conns => Box::new(ConnectionList::default()),
        Group::Clients => Box::new(ClientList::default()),
        Group::HotKeys => Box::new(HotKeyRanking::default()),
        Group::Latency => Box::new(LatencyRanking::default()),
        Group::Prefixes => Box::new(PrefixSurvey::new(prefix, settings.prefix_delimiter)),
    }
}

/// Logs who ran a command that can destroy items.
fn log_loss(client: &Connection, command: fmt::Arguments) {
    let user = client.totals.user_name().map(tracing::field::display);
    tracing::info!(user, peer = %client.peer(), "{command}");
}

/// A delay in seconds is kept exactly, and not rounded as an item's deadline may be.
fn flush_time(delay: Ttl, now: Time) -> Time {
    match delay {
        Ttl::Secs(secs) => now + Duration::from_secs(secs.into()),
        Ttl::Until(deadline) => deadline.time(),
    }
}
