//! One shard's dealings with one source.

use std::time::Duration;

use super::ledger::{Ledger, State};
use super::prefixes::DeletedPrefixes;
use super::{Counters, saved};
use crate::op::{Clock, Get, KeyHash, Lease, Op, Outcome, Put, PutMode, Request, ShardId, Time};
use crate::protocol::follow::{Ending, Item, Record};
use crate::shard::ids::ConnId;
use crate::store::Store;

/// The longest wait for a fetch, and for any room in a full ledger.
const PATIENCE: Duration = Duration::from_millis(500);

/// The first shard calls for a round this often, so that the source always has one to confirm.
const HEARTBEAT: Duration = Duration::from_millis(50);
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, Debug)]
pub struct Attachment {
    /// Tells this source's commands from the late ones of an earlier source.
    pub session: u64,
    /// The connection that takes the orders.
    pub stream: (ShardId, ConnId),
}

/// What became of a record from the source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    Stored,
    /// The shard has the key, or knows that the item is out of date.
    Superseded,
    NoRoom,
    /// It is no item.
    Ignored,
    /// The store is making room: offer it again.
    Postponed,
}

pub struct Follower {
    attachment: Attachment,
    /// The first shard speaks for all, in the log and in `stats`.
    is_first: bool,
    ledger: Ledger,
    prefixes: DeletedPrefixes,
    /// For the next round that comes by.
    orders: Vec<u8>,
    /// The last round that the source has confirmed.
    done: u64,
    deadlines: Deadlines,
    news: Reminder,
    /// Whether the calls that wait should try again.
    wakes: bool,
    ending: Option<Ending>,
    is_detached: bool,
    counters: Counters,
}

#[derive(Default)]
struct Deadlines {
    /// Of the first fetch that a call waits for.
    fetch: Option<Time>,
    /// Of the wait for room in the ledger.
    room: Option<Time>,
    heartbeat: Option<Time>,
    silence: Option<Time>,
    flush: Option<Time>,
}

/// Whether the source's connection knows that it should come for another round.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Reminder {
    None,
    Untold,
    Told,
}

impl Follower {
    pub fn new(attachment: Attachment, counters: Counters, store: &Store, now: Time) -> Self {
        let (flush, silence) = (store.pending_flush(now), Some(now + LONGEST_SILENCE));
        let is_first = store.settings().shard == ShardId(0);
        Self {
            attachment,
            is_first,
            ledger: Ledger::new(store.settings().shards),
            prefixes: DeletedPrefixes::default(),
            orders: Vec::new(),
            done: 0,
            deadlines: Deadlines { flush, silence, ..Deadlines::default() },
            news: if is_first { Reminder::Untold } else { Reminder::None },
            // Calls may still wait for the source before this one.
            wakes: true,
            ending: None,
            is_detached: false,
            counters,
        }
    }

    #[inline(never)]
    pub fn must_wait(&mut self, store: &Store, request: &Request, now: Time) -> bool {
        self.handle_time(now);
        if self.ending.is_some() {
            return false;
        }
        if self.lacks_item(store, request, now) {
            let asked_at = match self.ledger.get(request.hash) {
                Some(State::Missing | State::Deleted) => None,
                Some(State::Asked(at)) => Some(at),
                None if self.ledger.is_full() => return self.await_room(now),
                None => Some(self.ask(request, now)),
            };
            match asked_at.map(|at| at + PATIENCE) {
                Some(due) if due > now => {
                    self.deadlines.fetch = Some(self.deadlines.fetch.map_or(due, |at| at.min(due)));
                    return true;
                }
                // The client is about to see a miss, which no late answer may take back.
                Some(_) => {
                    self.counters.timeouts += 1;
                    self.delete(request.key, request.hash, now);
                }
                None => {}
            }
        }
        !request.op.is_read() && self.ledger.is_full() && self.await_room(now)
    }

    pub fn read_ahead(&mut self, store: &Store, request: &Request, now: Time) -> bool {
        let has_room = self.ending.is_none() && !self.ledger.is_full();
        if has_room
            && self.lacks_item(store, request, now)
            && self.ledger.get(request.hash).is_none()
        {
            self.ask(request, now);
        }
        has_room
    }

    #[inline(never)]
    pub fn delete(&mut self, key: &[u8], hash: KeyHash, now: Time) {
        if self.ending.is_none() {
            self.counters.deletes += 1;
            self.order(Record::Delete(key));
            self.note(hash, State::Deleted, now);
        }
    }

    pub fn receive(
        &mut self,
        store: &mut Store,
        record: &Record,
        hash: KeyHash,
        clock: Clock,
    ) -> Arrival {
        let state = self.ledger.get(hash);
        let is_asked = matches!(state, Some(State::Asked(_)));
        match record {
            Record::Item(_) if state.is_some() && !is_asked => return Arrival::Superseded,
            Record::Item(item) => return self.adopt(store, item, hash, is_asked, clock),
            Record::Missing(_) if is_asked => self.note(hash, State::Missing, clock.now),
            Record::Delete(key) if is_asked => self.delete(key, hash, clock.now),
            _ => {}
        }
        Arrival::Ignored
    }

    /// Only an item that a client waits for is worth the life of another.
    fn adopt(
        &mut self,
        store: &mut Store,
        item: &Item<&[u8]>,
        hash: KeyHash,
        is_asked: bool,
        clock: Clock,
    ) -> Arrival {
        let outcome = match self.prefixes.covers(item.key) {
            true => Outcome::NotStored,
            false => store.adopt(&saved::from_wire(item, clock), hash, is_asked, clock.now),
        };
        match outcome {
            Outcome::Postponed(_) => Arrival::Postponed,
            Outcome::Stored { .. } if is_asked => {
                self.counters.hits += 1;
                self.ledger.remove(hash);
                self.wakes = true;
                Arrival::Stored
            }
            Outcome::Stored { .. } => {
                self.counters.copied += 1;
                Arrival::Stored
            }
            Outcome::OutOfMemory | Outcome::TooLarge => {
                self.counters.refused += 1;
                if is_asked {
                    self.delete(item.key, hash, clock.now);
                }
                Arrival::NoRoom
            }
            _ => {
                if is_asked {
                    self.note(hash, State::Missing, clock.now);
                }
                Arrival::Superseded
            }
        }
    }

    pub fn collect(&mut self, round: u64, orders: &mut Vec<u8>, now: Time) -> Option<Ending> {
        self.handle_time(now);
        orders.append(&mut self.orders);
        self.ledger.leave_in(round);
        self.news = Reminder::None;
        if self.is_first {
            self.deadlines.heartbeat.get_or_insert(now + HEARTBEAT);
        }
        self.ending
    }

    pub fn confirm(&mut self, done: u64, now: Time) -> bool {
        self.handle_time(now);
        if done > self.done {
            (self.done, self.deadlines.silence) = (done, Some(now + LONGEST_SILENCE));
        }
        if self.ledger.retire(self.done, now) {
            self.wakes |= self.deadlines.room.take().is_some();
        }
        self.ending.is_none()
    }

    pub fn handle_time(&mut self, now: Time) {
        let Deadlines { fetch, room, heartbeat, silence, flush } = &mut self.deadlines;
        let fires = |deadline: &mut Option<Time>| deadline.take_if(|at| *at <= now).is_some();
        self.wakes |= fires(fetch);
        if fires(flush) {
            self.end(Ending::Flushed);
        } else if fires(silence) {
            self.end(Ending::Silent);
        } else if fires(room) {
            self.end(Ending::Behind);
        } else if fires(heartbeat) {
            self.announce();
        }
    }

    pub fn handle_flush(&mut self, at: Time, now: Time) {
        // An earlier flush that is due has happened, and this one cannot replace it.
        self.handle_time(now);
        self.deadlines.flush = Some(at);
        self.handle_time(now);
    }

    pub fn handle_deleted_prefix(&mut self, prefix: &[u8]) {
        if self.ending.is_none() && !self.prefixes.add(prefix) {
            self.end(Ending::Prefixes);
        }
    }

    pub fn end(&mut self, ending: Ending) {
        if self.ending.is_some() {
            return;
        }
        (self.ending, self.wakes) = (Some(ending), true);
        self.announce();
        if self.is_first && ending.is_failure() {
            self.counters.failures += 1;
            tracing::warn!("stopped following: {}; its other items are lost", ending.cause());
        } else if self.is_first {
            tracing::info!("stopped following: {}", ending.cause());
        }
    }

    pub fn detach(&mut self, ending: Ending, orders: &mut Vec<u8>) {
        self.end(ending);
        orders.append(&mut self.orders);
        (self.is_detached, self.news) = (true, Reminder::None);
    }

    pub fn take_wake_up(&mut self) -> bool {
        std::mem::take(&mut self.wakes)
    }

    pub fn poll_news(&mut self) -> Option<(ShardId, ConnId)> {
        (self.news == Reminder::Untold).then(|| {
            self.news = Reminder::Told;
            self.attachment.stream
        })
    }

    pub fn next_deadline(&self) -> Option<Time> {
        if self.wakes || self.news == Reminder::Untold || self.is_detached {
            return Some(Time::START);
        }
        let Deadlines { fetch, room, heartbeat, silence, flush } = self.deadlines;
        let first = [fetch, room, heartbeat, silence, flush].into_iter().flatten().min();
        first.filter(|_| self.ending.is_none())
    }

    pub fn session(&self) -> u64 {
        self.attachment.session
    }

    pub fn is_first(&self) -> bool {
        self.is_first
    }

    pub fn ending(&self) -> Option<Ending> {
        self.ending
    }

    pub fn is_detached(&self) -> bool {
        self.is_detached
    }

    pub fn backlog(&self) -> usize {
        self.ledger.len()
    }

    pub fn counters(&mut self) -> &mut Counters {
        &mut self.counters
    }

    /// Whether the request's outcome depends on an item that only the source can have.
    fn lacks_item(&self, store: &Store, request: &Request, now: Time) -> bool {
        !matches!(request.op, Op::Put(Put { mode: PutMode::Set, .. }) | Op::Oversize { .. })
            && !store.contains(request.key, request.hash, now)
            && !self.prefixes.covers(request.key)
    }

    fn ask(&mut self, request: &Request, now: Time) -> Time {
        self.counters.fetches += 1;
        self.order(Record::Fetch(request.key));
        self.ledger.set(request.hash, State::Asked(now), now);
        now
    }

    /// Settles a key, and with it any fetch of it.
    fn note(&mut self, hash: KeyHash, state: State, now: Time) {
        self.wakes |= matches!(self.ledger.get(hash), Some(State::Asked(_)));
        self.ledger.set(hash, state, now);
    }

    fn await_room(&mut self, now: Time) -> bool {
        self.deadlines.room.get_or_insert(now + PATIENCE);
        true
    }

    fn order(&mut self, record: Record) {
        record.write(&mut self.orders);
        self.announce();
    }

    fn announce(&mut self) {
        if self.news == Reminder::None {
            self.news = Reminder::Untold;
        }
    }
}

/// Whether a request has left the source's item of its key out of date.
pub fn is_write<V>(op: &Op, outcome: &Outcome<V>) -> bool {
    match (op, outcome) {
        (_, Outcome::Postponed(_) | Outcome::Exists) => false,
        // These take the old value with them even when they fail.
        (Op::Put(Put { mode: PutMode::Set, .. }) | Op::Oversize { evict: true }, _) => true,
        (Op::Delete(_), _) | (Op::Get(Get { touch: Some(_), .. }), Outcome::Found(..)) => true,
        (_, Outcome::Found(item, _)) => item.lease == Lease::Won,
        (_, outcome) => matches!(outcome, Outcome::Stored { .. } | Outcome::Counted { .. }),
    }
}
