//! The commands that go through a shard's clients: `stats clients` and `check_logins`.

use super::parts::Row;
use crate::op::Time;
use crate::protocol::Escaped;
use crate::shard::frontend::{Frontend, Phase};
use crate::shard::host::Host;
use crate::shard::observe::Clients;

/// Takes one shard in one go, so that a connection that closes meanwhile counts exactly once.
pub fn gather(clients: &mut Clients, frontend: &Frontend) {
    clients.merge(frontend.past_clients());
    let connections = frontend.connections();
    for conn in connections.ids().filter_map(|id| connections.get(id)) {
        if !conn.origin().internal {
            clients.add_connection(conn.peer(), &conn.totals, conn.last_active(), true);
        }
    }
}

pub fn rows(clients: &Clients, now: Time, row: Row) {
    for (rank, (client, usage)) in (1..).zip(clients.ranked()) {
        match client.map(|client| client.host) {
            Some(Some(host)) => row(&format_args!("{rank}:host"), &host),
            Some(None) => row(&format_args!("{rank}:host"), &"local"),
            None => row(&format_args!("{rank}:host"), &"%other"),
        }
        if let Some(user) = client.and_then(|client| client.user.as_deref()) {
            row(&format_args!("{rank}:user"), &Escaped::lightly(user));
        }
        for (name, figure) in [
            ("curr_connections", usage.open_connections),
            ("total_connections", usage.connections),
            ("requests", usage.requests),
            ("bytes_read", usage.bytes_read),
            ("bytes_written", usage.bytes_written),
            ("auth_denied", usage.denied),
            ("secs_since_last_cmd", now.since(usage.last_active).as_secs()),
        ] {
            row(&format_args!("{rank}:{name}"), &figure);
        }
    }
}

pub fn disconnect_removed_users(frontend: &mut Frontend, host: &dyn Host) {
    for id in frontend.connections().ids() {
        if let Some(conn) = frontend.connections().get(id)
            && let Some(user) = &conn.totals.user
            && conn.phase() != Phase::Closed
            && host.role(user).is_none()
        {
            let user = Escaped::lightly(user);
            tracing::info!(%user, peer = %conn.peer(), "closed the connection of a removed user");
            frontend.disconnect(id);
        }
    }
}
