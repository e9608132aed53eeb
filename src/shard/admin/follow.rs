//! The `follow` commands as tasks: those that bring a follower from phase to phase, and those that
//! a source answers. `shard/follow/` has what they do on each shard.

use std::fmt::Write;

use super::task::{Conclusion, Controls, Home, Parts, Response, Task, Visit, on_each_shard};
use crate::op::{ShardId, Time};
use crate::protocol::{AdminError, Follow, KeyRequest, Output, SourceKind, Step};
use crate::shard::connection::Connection;
use crate::shard::follow::{LIST_BYTES, Link, LinkId};
use crate::store::Store;

/// The old process of an upgrade releases a shard's memory once this much of it is free.
const RELEASED_AT_ONCE_BYTES: usize = 1 << 20;

/// The most free memory that one `follow list` releases. Moves wait behind that command on the
/// link, and compacting a nearly empty store at once could take a second.
const MOST_RELEASED_BYTES: usize = 4 << 20;

/// `conn` has sent the command, and `home` is its shard.
pub fn task(
    follow: Follow,
    (home, conn): (ShardId, &mut Connection),
    shards: u16,
) -> Result<Box<dyn Task>, AdminError> {
    Ok(match follow {
        Follow::Serve => {
            conn.set_serves_follower();
            on_each_shard("OK", |_, _| {})
        }
        Follow::Link { shard, .. } if shard.0 >= shards => {
            return Err(AdminError::Fixed("CLIENT_ERROR no such shard"));
        }
        Follow::Link { session, shard, kind } => {
            Box::new(Linking { id: LinkId { session, shard }, kind, home, result: Ok(()) })
        }
        Follow::Step { session, step } => Box::new(PhaseChange::new(session, Some(step))),
        Follow::Describe => Box::new(Description::default()),
        Follow::List(request) => Box::new(KeyList::new(request, shards)),
    })
}

/// The task that follows the close of a link. If the shards were passing, all of them stop.
pub fn cut(session: u64) -> Box<dyn Task> {
    Box::new(PhaseChange::new(session, None))
}

struct Linking {
    id: LinkId,
    kind: SourceKind,
    home: ShardId,
    result: Result<(), &'static str>,
}

impl Task for Linking {
    fn skip_to(&self, from: ShardId) -> Option<ShardId> {
        (from <= self.id.shard).then_some(self.id.shard)
    }

    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        let link = Link::new(self.id, self.kind, self.home, parts.backend.clock().now);
        self.result = parts.backend.following().0.open(link);
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        let Err(refusal) = self.result else { return Conclusion::Link(self.id) };
        response.error(&AdminError::Fixed(refusal));
        Conclusion::Done
    }
}

/// A change that ends Pass takes two rounds. In the first every shard stops passing, and only in
/// the second does any run a call by itself.
struct PhaseChange {
    session: u64,
    /// `None` means that a link has closed, so every shard must stop passing.
    step: Option<Step>,
    is_second_round: bool,
    figures: [(&'static str, u64); 3],
    result: Result<(), &'static str>,
}

impl PhaseChange {
    fn new(session: u64, step: Option<Step>) -> Self {
        Self { session, step, is_second_round: false, figures: [("", 0); 3], result: Ok(()) }
    }
}

impl Task for PhaseChange {
    fn visit(&mut self, parts: &mut Parts, controls: &mut Controls, _: &mut Response) -> Visit {
        let now = parts.backend.clock().now;
        let (following, store) = parts.backend.following();
        match self.step {
            _ if self.is_second_round => following.release(self.session),
            None => following.cut(self.session),
            Some(step) => {
                self.result = self.result.and(following.step((self.session, step), store, now))
            }
        }
        for (sum, (name, figure)) in self.figures.iter_mut().zip(following.hold_figures()) {
            *sum = (name, sum.1 + figure);
        }
        let ends_pass = matches!(self.step, None | Some(Step::Take { .. })) && self.result.is_ok();
        let is_last = controls.id.0 + 1 == controls.settings.store.shards;
        match ends_pass && is_last && !std::mem::replace(&mut self.is_second_round, true) {
            true => Visit::Again,
            false => Visit::Complete,
        }
    }

    fn conclude(&mut self, _: &Home, response: &mut Response) -> Conclusion {
        match (self.result, self.step) {
            (Err(refusal), _) => response.error(&AdminError::Fixed(refusal)),
            (Ok(()), Some(Step::Hold)) => {
                self.figures.iter().for_each(|(name, figure)| response.row(name, figure));
                response.status("END");
            }
            (Ok(()), _) => response.status("OK"),
        }
        Conclusion::Done
    }
}

/// Answers `follow describe` with
/// `VA <bytes> <highest CAS> <microseconds to a pending flush, or 0> <clock>` and the dictionaries
/// of `--compress`, without which a full cache would not fit its follower.
#[derive(Default)]
struct Description {
    last_cas: u64,
    flush_at: Option<Time>,
    dictionaries: Vec<u8>,
}

impl Task for Description {
    fn visit(&mut self, parts: &mut Parts, _: &mut Controls, _: &mut Response) -> Visit {
        let now = parts.backend.clock().now;
        let summary = parts.backend.store().summary(now);
        self.last_cas = self.last_cas.max(summary.last_cas);
        self.flush_at = summary.pending_flush;
        if self.dictionaries.is_empty() {
            self.dictionaries = parts.backend.store().export_dictionaries(now);
        }
        Visit::Complete
    }

    fn conclude(&mut self, Home { clock, .. }: &Home, response: &mut Response) -> Conclusion {
        let (last_cas, now) = (self.last_cas, clock.now.micros());
        let flush_in = self.flush_at.map_or(0, |at| at.micros().saturating_sub(now).max(1));
        let len = self.dictionaries.len();
        let _ = write!(response.output, "VA {len} {last_cas} {flush_in} {now}\r\n");
        response.output.bytes(&self.dictionaries).bytes(b"\r\n");
        Conclusion::Done
    }
}

/// Answers `follow list` with `VA <bytes> <memory of both processes> <items left>` and the hottest
/// keys for the *heir*, which is the new process's shard that asks. Each key follows its length.
/// The task also evicts as much as it is asked to, and releases free memory.
struct KeyList {
    request: KeyRequest,
    /// The shards here that own any of the heir's keys.
    owners: std::ops::Range<u16>,
    /// The size to which the store of the current shard must shrink.
    target_bytes: Option<usize>,
    keys: Vec<u8>,
    total_bytes: u64,
    items_left: u64,
}

impl KeyList {
    fn new(request: KeyRequest, shards: u16) -> Self {
        let owners = request.heir.heirs(request.heirs, shards);
        Self {
            request,
            owners,
            target_bytes: None,
            keys: Vec::new(),
            total_bytes: 0,
            items_left: 0,
        }
    }
}

impl Task for KeyList {
    fn visit(&mut self, parts: &mut Parts, controls: &mut Controls, _: &mut Response) -> Visit {
        let KeyRequest { heir, heirs, used_bytes, evict_bytes } = self.request;
        let now = parts.backend.clock().now;
        let store = parts.backend.store();
        if self.owners.contains(&controls.id.0) {
            let (share, wanted_bytes) = (self.owners.len(), store.wanted_bytes(now));
            let evict_bytes = evict_bytes as usize / share;
            if evict_bytes > 0 || store.resident_bytes() > wanted_bytes + RELEASED_AT_ONCE_BYTES {
                let least_bytes =
                    store.resident_bytes().saturating_sub(MOST_RELEASED_BYTES / share);
                let target = wanted_bytes.max(least_bytes).saturating_sub(evict_bytes);
                let target = *self.target_bytes.get_or_insert(target);
                if !store.shrink(target, evict_bytes > 0, now).is_final {
                    return Visit::Partial;
                }
            }
            self.target_bytes = None;
            let limits = (Store::MOST_LISTED_KEYS.div_ceil(share), LIST_BYTES / share);
            store.list_hottest(limits, now, |key, hash| {
                let is_heirs = hash.shard(heirs) == heir;
                if is_heirs {
                    self.keys.push(key.len() as u8);
                    self.keys.extend_from_slice(key);
                }
                is_heirs
            });
        }
        // Shard 0 remembers the memory use that each heir has last reported.
        if controls.id == ShardId(0) {
            controls.heirs_bytes.resize(heirs.into(), 0);
            controls.heirs_bytes[heir.index()] = used_bytes.min(1 << 50);
            self.total_bytes += controls.heirs_bytes.iter().sum::<u64>();
        }
        self.total_bytes += store.resident_bytes() as u64;
        self.items_left += store.summary(now).items;
        Visit::Complete
    }

    fn conclude(&mut self, _: &Home, Response { output, .. }: &mut Response) -> Conclusion {
        let Self { keys, total_bytes, items_left, .. } = self;
        let _ = write!(output, "VA {} {total_bytes} {items_left}\r\n", keys.len());
        output.bytes(keys).bytes(b"\r\n");
        Conclusion::Done
    }
}
