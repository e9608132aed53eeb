//! What each pair of host and user has done, over all its connections.
//!
//! A request counts only in its connection's [`Totals`]. They come here when the connection ends,
//! and `stats clients` adds those of the open ones.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::Arc;

use foldhash::HashMap;

use super::counters::Totals;
use crate::op::Time;
use crate::shard::host::Peer;

/// When a table has this many clients, the half that was idle longest is merged into `others`.
const MOST_CLIENTS: usize = 2048;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ClientName {
    /// The client of a Unix socket has none.
    pub host: Option<IpAddr>,
    pub user: Option<Arc<[u8]>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ClientUsage {
    pub open_connections: u64,
    pub connections: u64,
    pub requests: u64,
    pub bytes_read: u64,
    pub bytes_written: u64,
    pub denied: u64,
    pub last_active: Time,
}

impl ClientUsage {
    fn add(&mut self, other: Self) {
        self.open_connections += other.open_connections;
        self.connections += other.connections;
        self.requests += other.requests;
        self.bytes_read += other.bytes_read;
        self.bytes_written += other.bytes_written;
        self.denied += other.denied;
        self.last_active = self.last_active.max(other.last_active);
    }
}

#[derive(Debug, Default)]
pub struct Clients {
    listed: HashMap<ClientName, ClientUsage>,
    others: ClientUsage,
}

impl Clients {
    pub fn add_connection(&mut self, peer: Peer, totals: &Totals, last_active: Time, open: bool) {
        let Totals { requests, bytes_read, bytes_written, denied, ref user } = *totals;
        let host = peer.0.map(|address| address.ip().to_canonical());
        let usage = ClientUsage {
            open_connections: open.into(),
            connections: 1,
            requests,
            bytes_read,
            bytes_written,
            denied,
            last_active,
        };
        self.add(ClientName { host, user: user.clone() }, usage);
    }

    pub fn merge(&mut self, other: &Self) {
        other.listed.iter().for_each(|(client, usage)| self.add(client.clone(), *usage));
        self.others.add(other.others);
    }

    /// The clients with the most requests come first. A last entry without a name sums up those
    /// that were merged.
    pub fn ranked(&self) -> Vec<(Option<&ClientName>, ClientUsage)> {
        let mut all = Vec::from_iter(self.listed.iter().map(|(who, usage)| (Some(who), *usage)));
        all.sort_unstable_by_key(|&(client, usage)| (Reverse(usage.requests), client));
        all.extend((self.others.connections > 0).then_some((None, self.others)));
        all
    }

    fn add(&mut self, client: ClientName, usage: ClientUsage) {
        if self.listed.len() == MOST_CLIENTS && !self.listed.contains_key(&client) {
            let mut all = Vec::from_iter(self.listed.drain());
            all.select_nth_unstable_by_key(MOST_CLIENTS / 2, |(_, usage)| {
                Reverse((usage.last_active, usage.requests))
            });
            all.drain(MOST_CLIENTS / 2..).for_each(|(_, usage)| self.others.add(usage));
            self.listed.extend(all);
        }
        self.listed.entry(client).or_default().add(usage);
    }
}

#[cfg(test)]
mod tests {
    use std::net::{Ipv4Addr, SocketAddr};

    use super::*;

    #[test]
    fn a_crowd_of_hosts_is_bounded_loses_no_request_and_leaves_a_steady_client_whole() {
        let (mut clients, totals) =
            (Clients::default(), Totals { requests: 1, ..Totals::default() });
        let peer = |host| Peer(Some(SocketAddr::from((Ipv4Addr::from_bits(host), 1))));
        for host in 1..=20_000 {
            let now = Time::from_micros(host.into());
            clients.add_connection(peer(host), &totals, now, false);
            if host % 100 == 0 {
                clients.add_connection(peer(0), &totals, now, false);
            }
        }
        let ranked = clients.ranked();
        assert!(ranked.len() <= MOST_CLIENTS + 1);
        assert_eq!(ranked.iter().map(|(_, usage)| usage.requests).sum::<u64>(), 20_200);
        assert_eq!(ranked[0].0.unwrap().host, Some(Ipv4Addr::UNSPECIFIED.into()));
        assert_eq!(ranked[0].1.requests, 200);
    }
}
