//! The commands that go through a shard's clients: `stats clients` and `check_logins`.

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit};
use crate::protocol::Escaped;
use crate::shard::connection::Phase;
use crate::shard::observe::Clients;

#[derive(Default)]
pub struct ClientList(Clients);

impl Task for ClientList {
    /// Reads a shard in one visit, so that a connection which closes meanwhile counts exactly once.
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        self.0.merge(&parts.frontend.journal.clients);
        let connections = &parts.frontend.connections;
        for conn in connections.ids().filter_map(|id| connections.get(id)) {
            if !conn.origin().internal {
                self.0.add_connection(conn.peer(), &conn.totals, conn.last_active(), true);
            }
        }
        Visit::Complete
    }

    fn conclude(&mut self, home: &Home, response: &mut Response) -> Conclusion {
        for (rank, (client, usage)) in (1..).zip(self.0.ranked()) {
            match client.map(|client| client.host) {
                Some(Some(host)) => response.row_of(rank, "host", host),
                Some(None) => response.row_of(rank, "host", "local"),
                None => response.row_of(rank, "host", "%other"),
            }
            if let Some(user) = client.and_then(|client| client.user.as_deref()) {
                response.row_of(rank, "user", Escaped::lightly(user));
            }
            let mut row = |name, figure| response.row_of(rank, name, figure);
            row("curr_connections", usage.open_connections);
            row("total_connections", usage.connections);
            row("requests", usage.requests);
            row("bytes_read", usage.bytes_read);
            row("bytes_written", usage.bytes_written);
            row("auth_denied", usage.denied);
            row("secs_since_last_cmd", home.clock.now.since(usage.last_active).as_secs());
        }
        response.end_rows()
    }
}

pub fn disconnect_removed_users(Parts { frontend, host, .. }: &mut Parts) {
    for id in frontend.connections.ids() {
        if let Some(conn) = frontend.connections.get(id)
            && let Some(user) = &conn.totals.user
            && conn.phase() != Phase::Closed
            && host.role(user).is_none()
        {
            let user = Escaped::lightly(user);
            tracing::info!(%user, peer = %conn.peer(), "closed a removed user's connection");
            frontend.disconnect(id);
        }
    }
}
