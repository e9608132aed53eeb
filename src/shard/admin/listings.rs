//! Lists of items and of connections, which are made and sent a slice at a time, and
//! `stats detail dump`.

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::op::{ShardId, Time};
use crate::protocol::{Classes, Listing};
use crate::shard::connection::{Connection, Phase};
use crate::shard::host::Host;
use crate::shard::observe::DetailStats;
use crate::store::DumpCursor;

/// A listing returns to its connection to send its output whenever it has this much.
const SLICE_BYTES: usize = 16 << 10;

/// A slice makes at most this many steps through a store, however little it finds.
const SLICE_STEPS: usize = 16;

pub struct ItemList {
    listing: Listing,
    classes: Classes,
    /// How many more items may be listed.
    limit: u64,
    cursor: DumpCursor,
}

impl ItemList {
    pub fn begin(listing: Listing, classes: Classes, limit: u64, response: &mut Response) -> Self {
        response.output.extend_from_slice(listing.opening());
        Self { listing, classes, limit, cursor: DumpCursor::default() }
    }
}

impl Task for ItemList {
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, response: &mut Response) -> Visit {
        let (clock, store) = (parts.backend.clock(), parts.backend.store());
        let mut cursor = std::mem::take(&mut self.cursor);
        if !(1..=63).any(|class| self.classes.contains(class) && store.has_class(class)) {
            return Visit::Complete;
        }
        for _ in 0..SLICE_STEPS {
            let next = store.dump(cursor, clock.now, |key, item| {
                if self.limit > 0 && self.classes.contains(item.class) {
                    self.limit -= 1;
                    self.listing.item(key, &item, clock, &mut response.output);
                }
            });
            let Some(next) = next.filter(|_| self.limit > 0) else { return Visit::Complete };
            cursor = next;
            if response.output.len() >= SLICE_BYTES {
                break;
            }
        }
        self.cursor = cursor;
        Visit::Partial
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        response.output.extend_from_slice(self.listing.ending());
        Conclusion::Done
    }
}

#[derive(Default)]
pub struct ConnectionList {
    /// How many of the current shard's connection ids it has already listed.
    passed: usize,
}

impl Task for ConnectionList {
    fn visit(
        &mut self,
        parts: &mut Parts,
        controls: &mut Controls,
        response: &mut Response,
    ) -> Visit {
        if controls.id == ShardId(0) && self.passed == 0 {
            for socket in parts.host.listeners() {
                if let Some(address) = parts.host.local_address(socket) {
                    response.row_of(socket.0, "addr", address);
                }
                response.row_of(socket.0, "state", "conn_listening");
            }
        }
        let (connections, now) = (&parts.frontend.connections, parts.frontend.clock().now);
        for id in connections.ids().skip(self.passed) {
            self.passed += 1;
            if let Some(conn) = connections.get(id).filter(|conn| !conn.origin().internal) {
                connection_rows(conn, parts.host, now, response);
            }
            if response.output.len() >= SLICE_BYTES {
                return Visit::Partial;
            }
        }
        self.passed = 0;
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        response.end_rows()
    }
}

fn connection_rows(conn: &Connection, host: &dyn Host, now: Time, response: &mut Response) {
    let state = match conn.phase() {
        Phase::Reading { .. } if conn.inbox.is_empty() => "conn_waiting",
        Phase::Reading { .. } => "conn_nread",
        Phase::Queued | Phase::Running => "conn_parse_cmd",
        Phase::Waiting => "conn_buffer_wait",
        Phase::Suspended => "conn_watch",
        Phase::Sending { .. } => "conn_mwrite",
        Phase::Closed => return,
    };
    let (fd, local) = (conn.origin().socket.0, host.local_address(conn.origin().socket));
    let peer =
        conn.peer().0.map(|peer| format!("tcp{}:{peer}", if peer.is_ipv6() { "6" } else { "" }));
    // The client of a Unix socket has no name, so the server's own address is shown.
    peer.as_ref().or(local.as_ref()).inspect(|address| response.row_of(fd, "addr", address));
    local.inspect(|address| response.row_of(fd, "listen_addr", address));
    response.row_of(fd, "state", state);
    response.row_of(fd, "secs_since_last_cmd", now.since(conn.last_active()).as_secs());
    response.row_of(fd, "requests", conn.totals.requests);
    response.row_of(fd, "bytes_read", conn.totals.bytes_read);
    response.row_of(fd, "bytes_written", conn.totals.bytes_written);
    conn.totals.user_name().inspect(|user| response.row_of(fd, "user", user));
}

#[derive(Default)]
pub struct DetailList(DetailStats);

impl Task for DetailList {
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        self.0.merge(&parts.backend.observers().detail);
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        for (prefix, counts) in self.0.rows() {
            response.format.prefix_row(prefix, counts, &mut response.output);
        }
        response.end_rows()
    }
}
