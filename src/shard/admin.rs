//! Admin commands, which *tour* the shards in order and come home with what they found.
//!
//! One message under way bounds what a command can cost, and since all tours take the same way,
//! every shard sees two settings in the same order. A long listing comes home whenever it has a
//! slice of output, and goes on from where it was once that has been sent.

use std::time::Duration;

use bytes::BytesMut;

use super::conn::Phase;
use super::stats::{Counters, Findings};
use super::{ConnId, Parcel, Shard};
use crate::op::{Clock, ShardId, Time, Ttl};
use crate::protocol::{Admin, Classes, Detail, Group, Listing, Refusal, Voice};
use crate::store::{self, DumpCursor};

/// A listing comes home when it has this much output, or has made this many steps through a store.
pub const SLICE_BYTES: usize = 16 << 10;
const SLICE_STEPS: usize = 16;

const MEBIBYTE: usize = 1 << 20;

#[derive(Debug)]
pub struct Tour {
    origin: ShardId,
    conn: ConnId,
    admin: Admin,
    pub voice: Voice,
    /// When it last left home.
    pub clock: Clock,
    started: bool,
    homeward: bool,
    /// The shard that it visits next; one past the last when it has seen them all.
    next: ShardId,
    /// Where a listing stands within that shard.
    cursor: DumpCursor,
    pub conns_listed: usize,
    pub findings: Findings,
    pub output: BytesMut,
}

impl Tour {
    pub fn new(origin: ShardId, conn: ConnId, admin: Admin, voice: Voice) -> Box<Self> {
        Box::new(Self {
            origin,
            conn,
            admin,
            voice,
            clock: Clock::default(),
            started: false,
            homeward: false,
            next: ShardId(0),
            cursor: DumpCursor::default(),
            conns_listed: 0,
            findings: Findings::default(),
            output: BytesMut::new(),
        })
    }
}

/// Whether a tour is done with a shard.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Visit {
    Complete,
    Partial,
}

impl Shard {
    /// Starts or resumes a connection's admin command.
    pub(super) fn send_on_tour(&mut self, mut tour: Box<Tour>) {
        if !std::mem::replace(&mut tour.started, true) {
            match self.prepare(&mut tour) {
                Ok(true) => {}
                Ok(false) => return self.say(tour.conn, &tour.output),
                Err(refusal) => {
                    tour.voice.refuse(&refusal, &mut tour.output);
                    return self.say(tour.conn, &tour.output);
                }
            }
        }
        (tour.clock, tour.homeward) = (self.context.clock, false);
        self.conns.enter(tour.conn, Phase::Running);
        self.router.send(tour.next, Parcel::Tour(tour));
    }

    /// Handles a tour that has arrived, to visit or to come home.
    pub(super) fn host_tour(&mut self, mut tour: Box<Tour>) {
        if tour.homeward {
            return self.welcome(tour);
        }
        let visit = self.visit(&mut tour);
        if visit == Visit::Complete {
            (tour.next.0, tour.cursor, tour.conns_listed) =
                (tour.next.0 + 1, DumpCursor::default(), 0);
        }
        tour.homeward = visit == Visit::Partial || self.has_ended(&tour);
        self.router.send(if tour.homeward { tour.origin } else { tour.next }, Parcel::Tour(tour));
    }

    /// Does the part of a command that its own shard can, and says whether a tour is needed.
    fn prepare(&mut self, tour: &mut Tour) -> Result<bool, Refusal> {
        let settings = &self.settings;
        self.counters.cmd_flush += u64::from(matches!(tour.admin, Admin::Flush(_)));
        let allowed = match tour.admin {
            Admin::Flush(_) => settings.allow_flush,
            Admin::Shutdown { .. } => settings.allow_shutdown,
            Admin::Dump { .. } | Admin::Detail(_) | Admin::Stats(Group::HotKeys) => {
                settings.allow_dumps
            }
            _ => true,
        };
        match tour.admin {
            _ if !allowed => return Err(tour.admin.forbidden()),
            Admin::RefreshCerts => self.host.reload().map_err(Refusal::Reload)?,
            Admin::Shutdown { valid_mode: false } => return Err(Refusal::BadShutdownMode),
            Admin::Shutdown { valid_mode: true } => {
                self.conns[tour.conn].quitting = true;
                self.host.shut_down();
                return Ok(false);
            }
            Admin::MemoryLimit { mebibytes } => {
                return self.check_memory_limit(mebibytes).and(Ok(true));
            }
            Admin::Dump { listing, .. } => {
                tour.output.extend_from_slice(listing.opening());
                return Ok(true);
            }
            _ => return Ok(true),
        }
        tour.voice.done(tour.admin, &mut tour.output);
        Ok(false)
    }

    fn check_memory_limit(&self, mebibytes: u32) -> Result<(), Refusal> {
        let store::Settings { shards, max_value_bytes, .. } = self.settings.store;
        let least_bytes = match usize::from(shards) {
            1 => store::Settings::min_limit_bytes(max_value_bytes),
            shards => shards * store::Settings::min_share_bytes(max_value_bytes),
        };
        let (least, most) = (
            least_bytes.div_ceil(MEBIBYTE),
            usize::from(shards) * store::Settings::MAX_LIMIT_BYTES / MEBIBYTE,
        );
        match mebibytes as usize {
            asked if asked < least => Err(Refusal::MemoryBelow { mebibytes: least }),
            asked if asked > most => Err(Refusal::MemoryAbove { mebibytes: most }),
            _ => Ok(()),
        }
    }

    fn visit(&mut self, tour: &mut Tour) -> Visit {
        let now = self.now();
        match tour.admin {
            Admin::Flush(delay) => {
                let at = delay.map(|delay| flush_time(delay, tour.clock.now));
                self.owner.store.flush(at.filter(|&at| at > now), now);
            }
            Admin::Stats(group) => return self.contribute(group, tour),
            Admin::ResetStats => {
                self.owner.store.reset_counters();
                (self.owner.requests, self.owner.meta_requests) = (0, 0);
                (self.counters, self.router.traffic, self.owner.prefixes.counts) =
                    (Counters::default(), Default::default(), Default::default());
            }
            Admin::Detail(Detail::Dump) => {
                tour.findings.prefixes.merge(&self.owner.prefixes.counts)
            }
            Admin::Detail(switch) => self.owner.prefixes.enabled = switch == Detail::On,
            Admin::Dump { listing, classes, .. } => return self.list_items(listing, classes, tour),
            Admin::MemoryLimit { mebibytes } => {
                self.settings.memory_bytes = mebibytes as usize * MEBIBYTE;
                self.settings.store.limit_bytes =
                    self.settings.memory_bytes / usize::from(self.settings.store.shards);
                self.owner.store.set_limit(self.settings.store.limit_bytes);
            }
            Admin::Automove(level) => self.automove = level,
            // The log is the whole process's, and with one writer its level needs no lock.
            Admin::Verbosity(level) if self.id == ShardId(0) => self.host.set_verbosity(level),
            Admin::Verbosity(_) | Admin::RefreshCerts | Admin::Shutdown { .. } => {}
        }
        Visit::Complete
    }

    fn list_items(&mut self, listing: Listing, classes: Classes, tour: &mut Tour) -> Visit {
        let (clock, store) = (self.context.clock, &self.owner.store);
        let Admin::Dump { limit, .. } = &mut tour.admin else { return Visit::Complete };
        if !(1..=63).any(|class| classes.contains(class) && store.has_class(class)) {
            return Visit::Complete;
        }
        for _ in 0..SLICE_STEPS {
            let next = store.dump(tour.cursor, clock.now, |key, item| {
                if *limit > 0 && classes.contains(item.class) {
                    *limit -= 1;
                    listing.item(key, &item, clock, &mut tour.output);
                }
            });
            let Some(next) = next.filter(|_| *limit > 0) else { return Visit::Complete };
            tour.cursor = next;
            if tour.output.len() >= SLICE_BYTES {
                break;
            }
        }
        Visit::Partial
    }

    fn has_ended(&self, tour: &Tour) -> bool {
        tour.next.0 == self.settings.store.shards
    }

    fn welcome(&mut self, mut tour: Box<Tour>) {
        let id = tour.conn;
        if !self.has_ended(&tour) {
            let slice = self.buffers.copy_of(&tour.output);
            tour.output.clear();
            // Before the offer, which goes straight on if the slice is empty. A deaf client would
            // not read the rest.
            self.conns[id].tour = Some(tour).filter(|_| !self.conns[id].deaf);
            return self.offer(id, slice);
        }
        match tour.admin {
            Admin::Stats(group) => self.conclude(group, &mut tour),
            Admin::Detail(Detail::Dump) => {
                for (prefix, counts) in &tour.findings.prefixes.0 {
                    tour.voice.prefix_row(prefix, *counts, &mut tour.output);
                }
                tour.voice.end_rows(&mut tour.output);
            }
            Admin::Dump { listing, .. } => tour.output.extend_from_slice(listing.ending()),
            admin => tour.voice.done(admin, &mut tour.output),
        }
        self.say(id, &tour.output);
    }

    fn say(&mut self, id: ConnId, bytes: &[u8]) {
        let output = self.buffers.copy_of(bytes);
        self.offer(id, output);
    }
}

/// A delay in seconds is kept exactly, and not rounded to a tick as an item's deadline is.
fn flush_time(delay: Ttl, now: Time) -> Time {
    match delay {
        Ttl::Secs(secs) => now + Duration::from_secs(secs.into()),
        Ttl::Until(deadline) => deadline.time(),
    }
}
