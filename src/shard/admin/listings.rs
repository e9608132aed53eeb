//! Lists of items and of connections, which are made and sent a slice at a time.

use std::fmt::Display;

use super::broadcast::{Broadcast, SLICE_BYTES, Visit};
use super::parts::Parts;
use crate::op::ShardId;
use crate::protocol::{Admin, Escaped};
use crate::shard::frontend::Phase;
use crate::shard::ids::SocketId;

/// A slice makes at most this many steps through a store, however little it finds.
const SLICE_STEPS: usize = 16;

pub fn items(broadcast: &mut Broadcast, parts: &mut Parts) -> Visit {
    let Broadcast { admin: Admin::Dump { listing, classes, limit }, cursor, output, .. } =
        broadcast
    else {
        return Visit::Complete;
    };
    let (clock, store) = (parts.backend.clock(), parts.backend.store());
    if !(1..=63).any(|class| classes.contains(class) && store.has_class(class)) {
        return Visit::Complete;
    }
    for _ in 0..SLICE_STEPS {
        let next = store.dump(cursor.items, clock.now, |key, item| {
            if *limit > 0 && classes.contains(item.class) {
                *limit -= 1;
                listing.item(key, &item, clock, output);
            }
        });
        let Some(next) = next.filter(|_| *limit > 0) else { return Visit::Complete };
        cursor.items = next;
        if output.len() >= SLICE_BYTES {
            break;
        }
    }
    Visit::Partial
}

pub fn connections(broadcast: &mut Broadcast, shard: ShardId, parts: &Parts) -> Visit {
    let Broadcast { format, output, cursor, .. } = broadcast;
    let row = |socket: SocketId, name, value: &dyn Display, output: &mut _| {
        format.row(format_args!("{}:{name}", socket.0), value, output);
    };
    if shard == ShardId(0) && cursor.connections == 0 {
        for socket in parts.host.listeners() {
            parts
                .host
                .local_address(socket)
                .inspect(|address| row(socket, "addr", address, output));
            row(socket, "state", &"conn_listening", output);
        }
    }
    let (connections, now) = (parts.frontend.connections(), parts.frontend.clock().now);
    for id in connections.ids().skip(cursor.connections) {
        cursor.connections += 1;
        let Some(conn) = connections.get(id).filter(|conn| !conn.origin().internal) else {
            continue;
        };
        let state = match conn.phase() {
            Phase::Reading { .. } if conn.inbox.is_empty() => "conn_waiting",
            Phase::Reading { .. } => "conn_nread",
            Phase::Active { .. } | Phase::Queued | Phase::Running => "conn_parse_cmd",
            Phase::Waiting => "conn_buffer_wait",
            Phase::Suspended if !conn.window.has_step() => "conn_watch",
            Phase::Suspended => "conn_io_queue",
            Phase::Sending { .. } => "conn_mwrite",
            Phase::Closed => continue,
        };
        let socket = conn.origin().socket;
        let local = parts.host.local_address(socket);
        // The client of a Unix socket has no name, so it goes by the server's.
        let peer = conn
            .peer()
            .0
            .map(|peer| format!("tcp{}:{peer}", if peer.is_ipv6() { "6" } else { "" }));
        peer.or_else(|| local.clone()).inspect(|address| row(socket, "addr", address, output));
        local.inspect(|address| row(socket, "listen_addr", address, output));
        row(socket, "state", &state, output);
        row(socket, "secs_since_last_cmd", &now.since(conn.last_active()).as_secs(), output);
        row(socket, "requests", &conn.totals.requests, output);
        row(socket, "bytes_read", &conn.totals.bytes_read, output);
        row(socket, "bytes_written", &conn.totals.bytes_written, output);
        if let Some(user) = &conn.totals.user {
            row(socket, "user", &Escaped::lightly(user), output);
        }
        if output.len() >= SLICE_BYTES {
            return Visit::Partial;
        }
    }
    Visit::Complete
}
