//! A shard's part of `-m`, which moves to the shards whose keys need the memory.
//!
//! Every shard starts with an even share. One that runs short asks its peers, one at a time, and
//! evicts only once each has answered that it is *dry*, with nothing to spare. A dry peer sends a
//! note when it has memory again. While a shard evicts, it now and then asks a peer to evict in its
//! place, in case that peer's victims are older.
//!
//! A shard gives memory back to the system before it grants it, and counts a grant only when that
//! arrives. So the allowances and the grants under way always add up to the shares. Every message
//! follows from a request or from another message, and none from a timer.

mod peers;
#[cfg(test)]
mod tests;

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use self::peers::PeerSet;
use crate::op::{ShardId, Time};
use crate::store::{Settings, Store};

/// The least that a store is left with.
const LEAST_BYTES: isize = Settings::LEAST_LIMIT_BYTES as isize;

/// Divisors of a share: what a shard keeps free for itself, the most that it grants beyond the
/// asker's need, and what it must have free before it sends [`Note::Spare`].
const KEPT_PARTS: isize = 64;
const AHEAD_PARTS: isize = 8;
const NEWS_PARTS: isize = 16;

/// A full shard asks for one step of memory each time that it has evicted a step's worth, but at
/// most once in `STEP_INTERVAL`.
const STEP_PARTS: isize = 32;
const LARGEST_STEP_BYTES: isize = 1 << 20;
const STEP_INTERVAL: Duration = Duration::from_millis(10);

/// The most that one note asks for or grants.
const LARGEST_GRANT_BYTES: isize = 1 << 30;

/// A message between the allowances of two shards. Notes must arrive in the order sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Note {
    Ask {
        needed_bytes: u32,
        claim: Entitlement,
    },
    /// The answer to an ask. A peer that `is_dry` had less than was needed, and will send `Spare`.
    Grant {
        bytes: u32,
        is_dry: bool,
    },
    Spare,
}

/// What an asker is entitled to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entitlement {
    /// Memory that holds no live item.
    Unused,
    /// Also the peer's memory above its even share, since the asker is too small to hold a value.
    Share,
    /// Also memory whose items have been idle clearly longer than the asker's victims.
    Older { idle_secs: u32, is_below_share: bool },
}

#[derive(Debug)]
pub struct Allowance {
    share_bytes: isize,
    /// The allowance. It is below the store's limit, or even negative, if `-m` was lowered after
    /// the shard had granted much. It is above that limit if the store lacks address space.
    bytes: isize,
    evicts: bool,

    /// The peers that may have memory to spare, and the peers that were told that this shard is
    /// dry.
    may_give: PeerSet,
    told_dry: PeerSet,
    all_peers: PeerSet,
    last_asked: ShardId,
    is_asking: bool,

    /// The store's count of evicted bytes at the last review, and at the last ask for a step.
    evicted_bytes: u64,
    evicted_at_step: u64,
    next_step: Time,
    /// The memory that the store's own evictions left free. It is not offered to peers.
    leftover_bytes: isize,

    outbox: VecDeque<(ShardId, Note)>,
}

impl Allowance {
    /// Starts from the store's limit, which after a restart need not be the even share.
    pub fn new(share_bytes: usize, store: &mut Store) -> Self {
        let bytes = store.limit_bytes() as isize;
        // The store was made with this share, so it has the address space.
        store.set_limit(share_bytes);
        let settings = store.settings();
        let all_peers = PeerSet::all_but(settings.shard, settings.shards);
        let allowance = Self {
            share_bytes: share_bytes as isize,
            bytes,
            evicts: settings.evict,
            may_give: all_peers,
            told_dry: PeerSet::default(),
            all_peers,
            last_asked: settings.shard,
            is_asking: false,
            evicted_bytes: store.evicted_bytes(),
            evicted_at_step: store.evicted_bytes(),
            next_step: Time::START,
            leftover_bytes: 0,
            outbox: VecDeque::with_capacity(settings.shards.into()),
        };
        allowance.apply(store);
        allowance
    }

    /// Whether an ask awaits its answer. If none does, writes that wait for memory may try again.
    #[inline]
    pub fn is_asking(&self) -> bool {
        self.is_asking
    }

    #[inline]
    pub fn has_notes(&self) -> bool {
        !self.outbox.is_empty()
    }

    #[inline]
    pub fn poll_note(&mut self) -> Option<(ShardId, Note)> {
        self.outbox.pop_front()
    }

    /// Reserves the address space for [`Self::set_share`], so that that call cannot fail.
    pub fn reserve(&self, share_bytes: usize, store: &mut Store) -> io::Result<()> {
        store.reserve(share_bytes.saturating_add_signed((self.bytes - self.share_bytes).max(0)))
    }

    /// Changes the even share. The allowance changes by as much, so past and pending grants stay
    /// valid.
    pub fn set_share(&mut self, share_bytes: usize, store: &mut Store) -> bool {
        if !store.set_limit(share_bytes) {
            return false;
        }
        self.bytes += share_bytes as isize - self.share_bytes;
        self.share_bytes = share_bytes as isize;
        self.apply(store);
        true
    }

    /// Call [`Self::review`] after it.
    pub fn handle_note(&mut self, from: ShardId, note: Note, store: &mut Store, now: Time) {
        match note {
            Note::Ask { needed_bytes, claim } => {
                let (bytes, is_exhausted) = self.free_for(needed_bytes as isize, claim, store, now);
                let is_dry = is_exhausted && bytes < needed_bytes as isize;
                if is_dry {
                    self.told_dry.insert(from);
                }
                self.bytes -= bytes;
                self.outbox.push_back((from, Note::Grant { bytes: bytes as u32, is_dry }));
            }
            Note::Grant { bytes, is_dry } => {
                if is_dry {
                    self.may_give.remove(from);
                }
                (self.bytes, self.is_asking) = (self.bytes + bytes as isize, false);
            }
            Note::Spare => self.may_give.insert(from),
        }
        self.apply(store);
    }

    /// Asks for memory or offers it. Call this after anything that may have changed the store.
    #[inline]
    pub fn review(&mut self, store: &Store, now: Time) {
        if !self.is_asking && (store.may_be_short() || self.bytes < LEAST_BYTES) {
            self.ask_for_need(store, now);
        }
        let has_evicted = store.evicted_bytes() != self.evicted_bytes;
        if has_evicted {
            self.evicted_bytes = store.evicted_bytes();
            self.ask_for_step(store, now);
        }
        if !self.told_dry.is_empty() {
            self.send_news(store, has_evicted, now);
        }
    }

    fn apply(&self, store: &mut Store) {
        store.set_allowance(self.bytes.max(LEAST_BYTES) as usize);
        store.ask_before_evicting(!self.may_give.is_empty() && self.can_grow(store));
    }

    fn can_grow(&self, store: &Store) -> bool {
        self.bytes <= store.limit_bytes() as isize
    }

    fn ask_for_need(&mut self, store: &Store, now: Time) {
        let lack = |bytes: usize| (bytes as isize).max(LEAST_BYTES) - self.bytes;
        let (needed, vital) = (lack(store.wanted_bytes(now)), lack(store.vital_bytes(now)));
        if needed > 0 && !self.may_give.is_empty() && self.can_grow(store) {
            self.ask(self.may_give, needed, Entitlement::Unused);
        } else if vital > 0 && self.evicts {
            self.ask(self.all_peers, vital, Entitlement::Share);
        }
    }

    fn ask_for_step(&mut self, store: &Store, now: Time) {
        let is_due = self.evicted_bytes - self.evicted_at_step >= self.step_bytes() as u64;
        if is_due && now >= self.next_step && !self.is_asking && self.can_grow(store) {
            (self.evicted_at_step, self.next_step) = (self.evicted_bytes, now + STEP_INTERVAL);
            let is_below_share = self.bytes + self.step_bytes() <= self.share_bytes;
            let claim =
                Entitlement::Older { idle_secs: store.victims_idle_secs(now), is_below_share };
            self.ask(self.all_peers, 0, claim);
        }
    }

    fn ask(&mut self, among: PeerSet, needed_bytes: isize, claim: Entitlement) {
        let needed_bytes = needed_bytes.min(LARGEST_GRANT_BYTES) as u32;
        if let Some(peer) = among.next_after(self.last_asked) {
            (self.last_asked, self.is_asking) = (peer, true);
            self.outbox.push_back((peer, Note::Ask { needed_bytes, claim }));
        }
    }

    /// Frees memory for a peer, within one request's work. Returns the bytes to grant, and whether
    /// more work would free nothing.
    fn free_for(
        &self,
        needed: isize,
        claim: Entitlement,
        store: &mut Store,
        now: Time,
    ) -> (isize, bool) {
        let ahead = (self.spare_bytes(store, now) / 2).min(self.share_bytes / AHEAD_PARTS);
        let (most, evicts_down_to) = match claim {
            Entitlement::Unused => (needed.max(ahead), None),
            Entitlement::Share => (needed, Some(self.share_bytes)),
            Entitlement::Older { idle_secs, is_below_share } => {
                let (own, theirs) = (u64::from(store.victims_idle_secs(now)), u64::from(idle_secs));
                let floor = if own > theirs + theirs / 4 + 1 {
                    Some(self.share_bytes / 2)
                } else {
                    (own >= theirs && is_below_share).then_some(self.share_bytes)
                };
                (self.step_bytes(), floor.filter(|&floor| floor < self.bytes))
            }
        };
        let floor = evicts_down_to.unwrap_or(0).max(LEAST_BYTES);
        let target = (self.bytes - most.min(LARGEST_GRANT_BYTES)).max(floor);
        let kept = if evicts_down_to.is_some() { 0 } else { self.share_bytes / KEPT_PARTS };
        let shrunk = store.shrink((target - kept).max(0) as usize, evicts_down_to.is_some(), now);
        let reached = target.max(shrunk.bytes as isize + kept);
        ((self.bytes - reached).max(0), shrunk.is_final)
    }

    fn send_news(&mut self, store: &Store, has_evicted: bool, now: Time) {
        let spare = self.spare_bytes(store, now).max(0);
        self.leftover_bytes = if has_evicted { spare } else { self.leftover_bytes.min(spare) };
        if spare >= self.leftover_bytes + self.share_bytes / NEWS_PARTS {
            let peers = std::mem::take(&mut self.told_dry);
            self.outbox.extend(peers.iter().map(|peer| (peer, Note::Spare)));
        }
    }

    fn spare_bytes(&self, store: &Store, now: Time) -> isize {
        self.bytes - (store.wanted_bytes(now) as isize).max(LEAST_BYTES)
    }

    fn step_bytes(&self) -> isize {
        (self.share_bytes / STEP_PARTS).min(LARGEST_STEP_BYTES)
    }
}
