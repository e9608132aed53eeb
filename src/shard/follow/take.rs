//! The Take phase: this server answers, and a shard moves an item from the source when it needs it.
//!
//! Once a shard has touched a key, the source's copy is gone, or its delete is on the link ahead of
//! any later read. So no old value comes back. A call waits for as long as its move takes.

use std::time::Duration;

use super::arrival::{self, SourceClock};
use super::counters::FollowCounters;
use super::link::Link;
use super::moves::{Moves, Question};
use super::prefixes::DeletedPrefixes;
use super::upgrade::{Headroom, Upgrade};
use crate::op::{MAX_KEY_BYTES, Op, Outcome, Postponed, Put, PutMode, Request, Ticket, Time};
use crate::protocol::{SourceKind, SourceReply};
use crate::store::{Admission, Store};

/// A write waits while this many commands on the link have no reply.
const MOST_UNANSWERED: usize = 16 << 10;

/// Roughly what an item takes beside its key and value.
const ITEM_OVERHEAD_BYTES: usize = 64;

/// What a shard does with a call, before it runs it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// The call waits for [`Ticket::SOURCE`].
    Closed,
    /// It is a put that must fail for lack of memory.
    NoMemory,
}

/// What the Take phase works on.
pub struct Workplace<'a> {
    pub link: &'a mut Link,
    pub store: &'a mut Store,
    pub counters: &'a mut FollowCounters,
    pub now: Time,
}

#[derive(Default)]
pub struct Taker {
    moves: Moves,
    /// The source's items under these prefixes are deleted and not moved. A flush adds the empty
    /// prefix.
    dropped: DeletedPrefixes,
    upgrade: Option<Upgrade>,
    offset_micros: Option<i64>,
    /// Calls wait until the source has told its highest CAS.
    awaits_description: bool,
    /// The latest flush that is pending or past. It ends the source's items too.
    flush_at: Option<Time>,
    /// An item that the store cannot take yet, with the ticket that it waits for, if any.
    postponed: Option<(Question, SourceReply, Option<Ticket>)>,
    /// Whether the call that is running replaces whatever the source has under its key.
    owes_delete: bool,
    /// How many more moves the calls behind the one that waits may start.
    read_ahead_left: usize,
    wakes_calls: bool,
    is_ending: bool,
}

impl Taker {
    /// For an upgrade, the offset is how far the old process's clock is ahead.
    pub fn new(offset_micros: Option<i64>, link: &mut Link) -> Self {
        let upgrade = offset_micros.map(|_| Upgrade::new());
        let mut taker = Self { upgrade, offset_micros, ..Self::default() };
        if link.kind() == SourceKind::Utsuwa {
            link.send(1).extend_from_slice(b"follow describe\r\n");
            taker.moves.expect(Question::Description);
            taker.awaits_description = true;
        }
        taker
    }

    /// Continues above the source's highest CAS, and adopts its pending flush unless a client has
    /// asked for another since.
    pub fn inherit(&mut self, last_cas: u64, flush_at: Option<Time>, at: &mut Workplace) {
        at.store.raise_cas(last_cas);
        if flush_at.is_some() && self.flush_at.is_none() {
            at.store.flush(flush_at, at.now);
            self.flush_at = flush_at;
            // It may be due already, and items that were read before it may be next on the link.
            self.handle_time(at.now);
        }
    }

    pub fn before_call(&mut self, request: &Request, at: &mut Workplace) -> Gate {
        self.handle_time(at.now);
        self.read_ahead_left = at.link.most_values().1;
        let (is_waiting, owes_delete) = self.fetch(request, at);
        if is_waiting || self.awaits_description {
            return Gate::Closed;
        }
        let gate = self.reserve_memory(request, at);
        self.owes_delete = owes_delete && gate != Gate::Closed;
        gate
    }

    /// A write deletes at the source only once it has happened. Were it postponed after that, other
    /// clients would see neither the old value nor the new.
    pub fn after_call(&mut self, request: &Request, has_run: bool, link: &mut Link) {
        if std::mem::take(&mut self.owes_delete) && has_run {
            self.moves.delete((request.key, request.hash), link);
        }
    }

    /// Starts the move that a later call will need, and says whether to look at further calls.
    pub fn read_ahead(&mut self, request: &Request, at: &mut Workplace) -> bool {
        if self.read_ahead_left > 0 && self.fetch(request, at).0 {
            self.read_ahead_left -= 1;
        }
        self.read_ahead_left > 0
    }

    pub fn handle_flush(&mut self, flush_at: Time, at: &mut Workplace) {
        // An earlier flush that is due has happened, and this one cannot replace it.
        self.handle_time(at.now);
        self.flush_at = Some(flush_at);
        if self.upgrade.is_some() && at.store.summary(at.now).pending_flush.is_some() {
            // Replace the old process's pending flush too, or that would end items early.
            at.link.send(1).extend_from_slice(b"flush_all 2592000\r\n");
            self.moves.expect(Question::Other);
        }
    }

    pub fn drop_prefix(&mut self, prefix: &[u8]) {
        if !self.dropped.add(prefix) {
            self.dropped.add(b"");
        }
    }

    /// Starts no more moves, and closes the link once those under way have ended.
    pub fn end(&mut self) {
        (self.is_ending, self.wakes_calls, self.upgrade) = (true, true, None);
    }

    pub fn has_finished(&self, link: &Link) -> bool {
        self.is_ending && link.unanswered() == 0 && self.postponed.is_none()
    }

    /// Whether the source has yet to tell its highest CAS.
    pub fn awaits_description(&self) -> bool {
        self.awaits_description
    }

    /// Lets an item that waits for this ticket be tried again.
    pub fn handle_ticket(&mut self, ticket: Ticket) {
        self.postponed.iter_mut().for_each(|(.., awaited)| _ = awaited.take_if(|it| *it == ticket));
    }

    /// Takes the replies that have come, and completes the link's output. Returns whether the calls
    /// that wait should try again.
    pub fn advance(&mut self, at: &mut Workplace) -> bool {
        self.handle_time(at.now);
        let mut retry = self.postponed.take_if(|(.., ticket)| ticket.is_none());
        while self.postponed.is_none()
            && let Some((question, reply)) =
                (retry.take().map(|(question, reply, _)| (question, reply)))
                    .or_else(|| self.moves.poll_reply(at.link))
        {
            self.wakes_calls = true;
            if self.handle_reply(question, reply, at).is_none() {
                at.link.close("it has refused a command, or its reply was malformed");
            }
        }
        self.moves.end_batch(at.link);
        if self.upgrade.as_mut().is_some_and(|upgrade| upgrade.ask(at.link, at.store, at.now)) {
            self.moves.expect(Question::List);
        }
        std::mem::take(&mut self.wakes_calls)
    }

    pub fn next_deadline(&self) -> Option<Time> {
        match &self.postponed {
            Some((.., None)) => Some(Time::START),
            _ => self.upgrade.as_ref()?.next_deadline(),
        }
    }

    fn handle_time(&mut self, now: Time) {
        if self.flush_at.is_some_and(|at| at <= now) {
            self.dropped.add(b"");
        }
    }

    /// Starts the move that a call needs, if any. Says whether the call must wait, and whether it
    /// must be followed by a delete at the source.
    fn fetch(&mut self, request: &Request, at: &mut Workplace) -> (bool, bool) {
        // `utsuwa copy` asks for its bulk copy with `me`, so no client waits for such a move.
        let (Request { key, hash, .. }, is_needed) = (*request, *request.op != Op::Inspect);
        if self.moves.join(hash, is_needed) {
            return (true, false);
        } else if self.is_ending
            || at.store.peek(key, hash, at.now).is_some()
            || self.moves.is_absent(hash)
            || !at.link.kind().can_move(key)
        {
            return (false, false);
        }
        let is_blind = match *request.op {
            // Under `-M` the old value decides whether a set needs more memory.
            Op::Put(Put { mode: PutMode::Set, .. }) => {
                at.store.settings().evict || self.upgrade.is_none()
            }
            op => op == Op::Oversize { evict: true },
        };
        if is_blind || self.dropped.covers(key) {
            return (at.link.unanswered() >= MOST_UNANSWERED, true);
        }
        // Leave room for an upgrade's bulk moves, so that a client's move does not wait for them.
        let bulk = if self.upgrade.is_some() { Store::MOST_LISTED_KEYS } else { 0 };
        if self.moves.under_way() < at.link.most_values().0 + 2 * bulk {
            self.moves.start((key, hash), is_needed, at.link);
        }
        (true, false)
    }

    fn reserve_memory(&mut self, request: &Request, at: &mut Workplace) -> Gate {
        let (Some(upgrade), Op::Put(put)) = (&mut self.upgrade, request.op) else {
            return Gate::Open;
        };
        let old_bytes = at.store.peek(request.key, request.hash, at.now).map(|old| old.value_bytes);
        let bytes = match (put.mode, old_bytes) {
            (PutMode::Add, Some(_)) | (PutMode::Replace | PutMode::Swap { .. }, None) => 0,
            (_, None) => request.key.len() + request.value.len() + ITEM_OVERHEAD_BYTES,
            (PutMode::Concat { .. }, Some(_)) => request.value.len(),
            (_, Some(old_bytes)) => request.value.len().saturating_sub(old_bytes),
        };
        match if bytes == 0 { Headroom::Enough } else { upgrade.admit(bytes, at.store) } {
            Headroom::Enough => Gate::Open,
            Headroom::Later => Gate::Closed,
            Headroom::Refused => {
                // A set that fails leaves no old value behind.
                if put.mode == PutMode::Set {
                    at.store.discard(request.key, request.hash, at.now);
                }
                Gate::NoMemory
            }
        }
    }

    /// Returns `None` for a malformed reply or a refused delete, after which the link must close.
    fn handle_reply(
        &mut self,
        question: Question,
        reply: SourceReply,
        at: &mut Workplace,
    ) -> Option<()> {
        let clock = SourceClock { now: at.now, offset_micros: self.offset_micros };
        match &question {
            Question::Read { key, hash } => {
                let is_needed = self.moves.is_needed(*hash);
                let may_overdraw = self.upgrade.as_ref().is_some_and(Upgrade::should_fit);
                let outcome = match reply.value() {
                    None if reply.is_error() => Outcome::TooLarge,
                    Some(_) if !self.dropped.covers(key) => {
                        let item = arrival::read(at.link.kind(), key, &reply, clock)?;
                        at.store.adopt(&item, *hash, Admission { is_needed, may_overdraw }, at.now)
                    }
                    _ => Outcome::Miss,
                };
                if let Outcome::Postponed(why) = outcome {
                    let ticket = if let Postponed::Pending(it) = why { Some(it) } else { None };
                    self.postponed = Some((question, reply, ticket));
                } else {
                    self.moves.finish(*hash);
                    at.counters.count_move(outcome, is_needed);
                }
            }
            // If the source has kept the item, a later read would bring an old value back.
            Question::Delete if reply.is_error() => return None,
            Question::Delete => at.counters.deletes += 1,
            Question::Description => {
                let (last_cas, flush_in, then) =
                    (reply.number(2)?, reply.number(3)?, reply.number(4)?);
                let flush_at = clock.gap_since(then).end_of(Duration::from_micros(flush_in));
                self.inherit(last_cas, (flush_in > 0).then_some(flush_at), at);
                if self.flush_at.is_none_or(|flush_at| flush_at > at.now) {
                    at.store.adopt_dictionaries(reply.value()?, at.now);
                }
                self.awaits_description = false;
            }
            Question::List => {
                self.handle_list(reply.value()?, (reply.number(2)?, reply.number(3)?), at)?
            }
            Question::Other => {}
        }
        Some(())
    }

    /// Starts a move for each listed key, which follows its length. The next list is requested
    /// behind these moves, so it names other keys.
    fn handle_list(
        &mut self,
        mut keys: &[u8],
        (total_bytes, items_left): (u64, u64),
        at: &mut Workplace,
    ) -> Option<()> {
        let Some(upgrade) = &mut self.upgrade else { return Some(()) };
        upgrade.handle_list(total_bytes, !keys.is_empty(), at.store, at.now);
        while let Some(&len) = keys.split_off_first() {
            let key = keys
                .split_off(..len.into())
                .filter(|key| (1..=MAX_KEY_BYTES).contains(&key.len()))?;
            let hash = at.store.hash(key);
            if hash.shard(at.store.settings().shards) != at.store.settings().shard {
                return None;
            } else if self.dropped.covers(key) {
                self.moves.delete((key, hash), at.link);
            } else if !self.moves.join(hash, false) {
                self.moves.start((key, hash), false, at.link);
            }
        }
        if items_left == 0 {
            self.end();
        }
        Some(())
    }
}
