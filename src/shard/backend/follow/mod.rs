//! Following a source: while one is attached, a shard acts as if it held the source's items too.
//!
//! A call that needs a key's old state, and finds no item, waits while the source is asked. Every
//! write orders its key deleted at the source, and until that is confirmed the [`ledger`] keeps out
//! whatever arrives for it. So no old value comes back, and nothing is remembered for long.
//!
//! Orders leave in numbered *rounds*, which `admin/follow` collects from all shards.

mod follower;
mod giver;
mod ledger;
mod prefixes;
mod saved;

pub use self::follower::{Arrival, Attachment};
pub use self::giver::Giver;

use self::follower::Follower;
use crate::op::{Clock, KeyHash, Outcome, Request, ShardId, Ticket, Time};
use crate::protocol::follow::{Ending, Record};
use crate::shard::ids::ConnId;
use crate::store::Store;

/// Since start-up or `stats reset`.
#[derive(Clone, Copy, Debug, Default)]
struct Counters {
    fetches: u64,
    hits: u64,
    timeouts: u64,
    deletes: u64,
    copied: u64,
    refused: u64,
    failures: u64,
}

/// With no source attached, each method on the request path is one branch.
#[derive(Default)]
pub struct Following {
    follower: Option<Box<Follower>>,
    /// The follower has them while there is one.
    counters: Counters,
}

impl Following {
    /// The ticket that a request must wait for, if it cannot run yet.
    #[inline(always)]
    pub fn before(&mut self, store: &Store, request: &Request, now: Time) -> Option<Ticket> {
        self.follower.as_mut()?.must_wait(store, request, now).then_some(Ticket::SOURCE)
    }

    /// Must see the outcome of every request.
    #[inline(always)]
    pub fn after<V>(&mut self, request: &Request, outcome: &Outcome<V>, now: Time) {
        if let Some(follower) = &mut self.follower
            && follower::is_write(request.op, outcome)
        {
            follower.delete(request.key, request.hash, now);
        }
    }

    /// Starts the fetch that a request will need. Returns false if there is no use in doing so for
    /// more requests.
    pub fn read_ahead(&mut self, store: &Store, request: &Request, now: Time) -> bool {
        self.follower.as_mut().is_some_and(|follower| follower.read_ahead(store, request, now))
    }

    /// Whether all that wait for the source should try again.
    #[inline]
    pub fn poll_ticket(&mut self) -> Option<Ticket> {
        let follower = self.follower.as_mut()?;
        let wakes = follower.take_wake_up();
        if follower.is_detached() {
            self.counters = *follower.counters();
            self.follower = None;
        }
        wakes.then_some(Ticket::SOURCE)
    }

    /// The source's connection, if it should come for another round.
    #[inline]
    pub fn poll_news(&mut self) -> Option<(ShardId, ConnId)> {
        self.follower.as_mut()?.poll_news()
    }

    /// When [`Self::handle_time`] or a poll next has something to do.
    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        self.follower.as_ref()?.next_deadline()
    }

    #[inline]
    pub fn handle_time(&mut self, now: Time) {
        self.follower.iter_mut().for_each(|follower| follower.handle_time(now));
    }

    /// A flush ends the source's items too, and with them all reason to follow.
    pub fn handle_flush(&mut self, at: Time, now: Time) {
        self.follower.iter_mut().for_each(|follower| follower.handle_flush(at, now));
    }

    pub fn handle_deleted_prefix(&mut self, prefix: &[u8]) {
        self.follower.iter_mut().for_each(|follower| follower.handle_deleted_prefix(prefix));
    }

    #[inline]
    pub fn is_active(&self) -> bool {
        self.follower.as_ref().is_some_and(|follower| follower.ending().is_none())
    }

    /// Takes the place of any earlier source.
    pub fn attach(&mut self, attachment: Attachment, store: &Store, now: Time) {
        self.follower = Some(Box::new(Follower::new(attachment, *self.counters(), store, now)));
    }

    /// Hands over the orders for `round`. Returns why the session has ended, if it has.
    pub fn collect(
        &mut self,
        session: u64,
        round: u64,
        orders: &mut Vec<u8>,
        now: Time,
    ) -> Option<Ending> {
        self.session(session)
            .map_or(Some(Ending::Silent), |follower| follower.collect(round, orders, now))
    }

    /// Notes that the orders up to round `done` have been carried out, and says whether the session
    /// goes on.
    pub fn confirm(&mut self, session: u64, done: u64, now: Time) -> bool {
        self.session(session).is_some_and(|follower| follower.confirm(done, now))
    }

    /// Takes a record of the session that was last confirmed.
    pub fn receive(
        &mut self,
        store: &mut Store,
        record: &Record,
        hash: KeyHash,
        clock: Clock,
    ) -> Arrival {
        let follower = self.follower.as_mut();
        follower.map_or(Arrival::Ignored, |follower| follower.receive(store, record, hash, clock))
    }

    pub fn end(&mut self, session: u64, ending: Ending) {
        self.session(session).into_iter().for_each(|follower| follower.end(ending));
    }

    /// Ends the session if need be, hands over its last orders, and forgets it.
    pub fn detach(&mut self, session: u64, ending: Ending, orders: &mut Vec<u8>) {
        self.session(session).into_iter().for_each(|follower| follower.detach(ending, orders));
    }

    /// This shard's part of the rows of `stats`.
    pub fn figures(&mut self) -> [(&'static str, u64); 9] {
        let Counters { fetches, hits, timeouts, deletes, copied, refused, failures } =
            *self.counters();
        let follower = self.follower.as_ref().filter(|_| self.is_active());
        [
            ("following", follower.is_some_and(|follower| follower.is_first()).into()),
            ("follow_fetches", fetches),
            ("follow_hits", hits),
            ("follow_timeouts", timeouts),
            ("follow_deletes", deletes),
            ("follow_copied", copied),
            ("follow_refused", refused),
            ("follow_backlog", follower.map_or(0, |follower| follower.backlog() as u64)),
            ("follow_failures", failures),
        ]
    }

    pub fn reset_counters(&mut self) {
        *self.counters() = Counters::default();
    }

    fn counters(&mut self) -> &mut Counters {
        self.follower.as_mut().map_or(&mut self.counters, |follower| follower.counters())
    }

    fn session(&mut self, session: u64) -> Option<&mut Follower> {
        self.follower.as_deref_mut().filter(|follower| follower.session() == session)
    }
}
