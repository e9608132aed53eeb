//! `watch`: a broadcast that goes round whenever a shard has lines for it, for as long as its
//! client listens.
//!
//! It goes round again only when the lines of the last round have been sent, so a slow watcher's
//! feeds fill up on the shards, and lose lines there.

use super::broadcast::{Broadcast, Visit};
use super::parts::{Parts, WatchCounts};
use super::stream::Stage;
use crate::protocol::AdminError;
use crate::protocol::watch::{Filter, Topic};
use crate::shard::frontend::Frontend;

const TOO_MANY: AdminError = AdminError::Fixed("WATCHER_TOO_MANY log watcher limit reached");

pub fn visit(filter: Filter, broadcast: &mut Broadcast, parts: &mut Parts) -> Visit {
    let (watcher, stream) = ((broadcast.origin, broadcast.conn), &mut broadcast.gathered.stream);
    match stream.stage {
        Stage::Opening if parts.backend.add_watcher(watcher, filter, &broadcast.prefix) => {}
        Stage::Opening | Stage::Refused => stream.stage = Stage::Refused,
        Stage::Collecting => {
            stream.collect(|lines| parts.backend.observers().feeds.collect(watcher, lines))
        }
        Stage::Closing => parts.backend.observers().remove_watcher(watcher),
    }
    parts.frontend.report_connections(parts.backend.observers().watches(Topic::Connections));
    Visit::Complete
}

/// Takes back a round, and says whether the watch goes on.
pub fn end_round(broadcast: &mut Broadcast, frontend: &mut Frontend) -> bool {
    let left_at = broadcast.clock().now;
    let Broadcast { conn, admin, format, gathered, output, .. } = broadcast;
    match gathered.stream.stage {
        Stage::Opening => format.done(*admin, output),
        Stage::Collecting => gathered.stream.end_round(left_at),
        Stage::Refused => {
            format.refuse(&TOO_MANY, output);
            return frontend.handle_admin_reply(*conn, output, false);
        }
        Stage::Closing => return false,
    }
    gathered.stream.stage = Stage::Collecting;
    frontend.handle_admin_reply(*conn, &[], true)
}

/// Goes on once the connection has sent all it had, and says whether the broadcast is to leave.
/// `take_news` tells whether a shard has called since it was last asked.
pub fn proceed(
    broadcast: &mut Broadcast,
    frontend: &mut Frontend,
    counts: &mut WatchCounts,
    take_news: impl FnOnce() -> bool,
) -> bool {
    let Broadcast { conn, gathered, output, .. } = broadcast;
    if !frontend.connections()[*conn].is_open() {
        gathered.stream.stage = Stage::Closing;
        frontend.quit(*conn);
        frontend.handle_admin_reply(*conn, output, false);
        return true;
    }
    gathered.stream.write(counts, output);
    if !output.is_empty() {
        frontend.handle_admin_reply(*conn, output, true);
        output.clear();
        return false;
    }
    let leaves = take_news() || gathered.stream.holds_lines();
    if !leaves {
        frontend.suspend(*conn);
    }
    leaves
}
