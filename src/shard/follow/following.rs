//! One shard's phase of following, and the steps from one phase to the next.

use std::time::Duration;

use super::counters::FollowCounters;
use super::link::{Link, LinkId, LinkInput, LinkOutput};
use super::pass::{Errand, Passed, Passer};
use super::take::{Gate, Taker, Workplace};
use crate::op::{Clock, Op, Outcome, Request, ShardId, Ticket, Time};
use crate::protocol::{SourceKind, Step};
use crate::store::Store;

const BUSY: &str = "SERVER_ERROR already following a source";
const WRITTEN: &str = "SERVER_ERROR clients have written to this server";
const NOT_FOLLOWING: &str = "SERVER_ERROR not following";

/// A shard's state of following. With no source, each method on the request path is one branch.
pub struct Following {
    session: u64,
    link: Option<Box<Link>>,
    /// Exists from the start of Pass until all its errands are handed back, which may be after the
    /// link has closed.
    passer: Option<Box<Passer>>,
    is_releasing: bool,
    taker: Option<Box<Taker>>,
    /// Whether this server has answered a write by itself. It then never follows, since a value
    /// that a client has deleted or replaced here could come back from the source.
    is_written: bool,
    /// Whether calls must go through [`Self::before_call`]: in Take, and until the first write.
    watches_calls: bool,
    counters: FollowCounters,
}

impl Following {
    pub fn new(has_items: bool) -> Self {
        Self {
            session: 0,
            link: None,
            passer: None,
            is_releasing: false,
            taker: None,
            is_written: has_items,
            watches_calls: !has_items,
            counters: FollowCounters::default(),
        }
    }

    // The steps.

    pub fn open(&mut self, link: Link) -> Result<(), &'static str> {
        if self.is_active() {
            return Err(BUSY);
        } else if self.is_written {
            return Err(WRITTEN);
        }
        (self.session, self.link) = (link.id().session, Some(Box::new(link)));
        Ok(())
    }

    /// After [`Step::Take`] has reached every shard, each needs a [`Self::release`].
    pub fn step(
        &mut self,
        (session, step): (u64, Step),
        store: &mut Store,
        now: Time,
    ) -> Result<(), &'static str> {
        let link = self.link.as_deref_mut().filter(|_| session == self.session);
        let link = link.filter(|link| link.ending().is_none()).ok_or(NOT_FOLLOWING)?;
        match (step, &mut self.passer, &mut self.taker) {
            (Step::Pass, passer, None) => passer.get_or_insert_default().set_holding(false),
            (Step::Hold, Some(passer), None) => passer.set_holding(true),
            (Step::Take { last_cas, flush_in_millis }, Some(passer), None)
                if passer.is_at_rest() =>
            {
                let flush_at = now + Duration::from_millis(flush_in_millis);
                let taker = self.taker.insert(Box::new(Taker::new(None, link)));
                let at = &mut Workplace { link, store, counters: &mut self.counters, now };
                taker.inherit(last_cas, (flush_in_millis > 0).then_some(flush_at), at);
            }
            (Step::Inherit { offset_micros }, None, None) if link.kind() == SourceKind::Utsuwa => {
                link.wait_for_ever();
                self.taker = Some(Box::new(Taker::new(Some(offset_micros), link)));
            }
            (Step::End, _, Some(taker)) => taker.end(),
            _ => return Err(NOT_FOLLOWING),
        }
        self.is_written |= self.taker.is_some();
        Ok(())
    }

    /// Stops passing, because another shard's link has closed. Errands wait for [`Self::release`].
    pub fn cut(&mut self, session: u64) {
        if session == self.session && self.taker.is_none() {
            self.link.iter_mut().for_each(|link| link.close("the link to it was closed"));
        }
    }

    /// Hands the waiting errands back, to run on this server. Call it only once no shard is
    /// passing, or two servers would answer for one key.
    pub fn release(&mut self, session: u64) {
        self.is_releasing |= session == self.session && self.passer.is_some();
    }

    // Pass.

    /// Whether windows and admin commands on items must go to [`Self::pass`].
    #[inline]
    pub fn is_passing(&self) -> bool {
        self.passer.is_some()
    }

    pub fn source_kind(&self) -> Option<SourceKind> {
        self.link.as_ref().map(|link| link.kind())
    }

    pub fn pass(&mut self, errand: Errand) {
        self.passer.as_mut().expect("only a shard that is passing gets errands").add(errand);
    }

    pub fn poll_passed(&mut self, clock: Clock) -> Option<Passed> {
        let passer = self.passer.as_mut()?;
        if !self.is_releasing {
            let link = self.link.as_mut().filter(|_| self.taker.is_none())?;
            return passer.poll(link, &mut self.counters, clock);
        }
        let passed = passer.release();
        if passed.is_none() {
            (self.passer, self.is_releasing) = (None, false);
        }
        passed
    }

    // Take.

    #[inline]
    pub fn is_taking(&self) -> bool {
        self.taker.is_some()
    }

    #[inline(always)]
    pub fn before_call(&mut self, request: &Request, store: &mut Store, now: Time) -> Gate {
        if self.watches_calls { self.look_at(request, store, now) } else { Gate::Open }
    }

    /// Must see the outcome of every call that [`Self::before_call`] has let run.
    #[inline(always)]
    pub fn after_call<V>(&mut self, request: &Request, outcome: &Outcome<V>) {
        if let (Some(taker), Some(link)) = (&mut self.taker, &mut self.link) {
            taker.after_call(request, !matches!(outcome, Outcome::Postponed(_)), link);
        }
    }

    /// Starts the move that a later call will need, and says whether to look at further calls.
    pub fn read_ahead(&mut self, request: &Request, store: &mut Store, now: Time) -> bool {
        self.taking(store, now).is_some_and(|(taker, mut at)| taker.read_ahead(request, &mut at))
    }

    /// Call this once the store has heard of the flush.
    pub fn handle_flush(&mut self, flush_at: Time, store: &mut Store, now: Time) {
        match self.taking(store, now) {
            Some((taker, mut at)) => taker.handle_flush(flush_at, &mut at),
            None => self.note_write(),
        }
    }

    pub fn handle_deleted_prefix(&mut self, prefix: &[u8]) {
        match &mut self.taker {
            Some(taker) => taker.drop_prefix(prefix),
            None => self.note_write(),
        }
    }

    /// Notes that a wait for memory or for the disk has ended.
    pub fn handle_ticket(&mut self, ticket: Ticket) {
        self.taker.iter_mut().for_each(|taker| taker.handle_ticket(ticket));
    }

    // The link.

    /// Whether it has a link or holds errands. The backend must then not be lent to another core.
    #[inline]
    pub fn is_active(&self) -> bool {
        self.link.is_some() || self.passer.is_some()
    }

    pub fn handle_input(&mut self, input: LinkInput) {
        if let Some(link) = self.link.as_mut().filter(|link| link.id() == input.id) {
            link.handle_input(input);
        }
    }

    /// Does what the time and the link's input call for. Returns whether the calls that wait for
    /// [`Ticket::SOURCE`] should try again.
    pub fn advance(&mut self, store: &mut Store, Clock { now, unix_micros }: Clock) -> bool {
        let is_passing = self.is_passing();
        let Some(link) = self.link.as_mut() else { return false };
        link.handle_time(now);
        let Some((taker, mut at)) = self.taking(store, now) else {
            // Before Pass, only a heartbeat can be answered.
            self.link.iter_mut().filter(|_| !is_passing).for_each(|link| drop(link.poll_reply()));
            return false;
        };
        let wakes_calls = taker.advance(&mut at);
        if taker.has_finished(at.link) {
            at.link.close("all items have moved");
        } else if at.link.ending().is_some() && taker.awaits_description() {
            // The source never told its highest CAS. Jump ahead, so that no new CAS equals one of
            // its own.
            at.store.raise_cas(unix_micros);
        }
        wakes_calls || at.link.ending().is_some()
    }

    /// The next message for the link's socket. Call it after [`Self::advance`].
    pub fn poll_output(&mut self) -> Option<(ShardId, LinkOutput)> {
        let (home, output) = self.link.as_mut()?.poll_output()?;
        if let Some(link) = self.link.take_if(|_| output.closes) {
            let has_failed = self.taker.take().is_some_and(|taker| !taker.has_finished(&link));
            self.watches_calls = !self.is_written;
            self.counters.failures += u64::from(has_failed);
            let (LinkId { shard, .. }, cause) = (link.id(), link.ending().unwrap_or_default());
            if has_failed {
                tracing::warn!("lost the items that the source had left, since {cause}");
            } else if shard == ShardId(0) {
                tracing::info!("stopped following a source, since {cause}");
            }
        }
        Some((home, output))
    }

    #[inline]
    pub fn next_deadline(&self) -> Option<Time> {
        let tick = self.link.as_ref()?.next_deadline();
        tick.into_iter().chain(self.taker.as_ref().and_then(|taker| taker.next_deadline())).min()
    }

    // Figures.

    /// This shard's part of the reply to `follow hold`.
    pub fn hold_figures(&self) -> [(&'static str, u64); 3] {
        let FollowCounters { passed, counted, .. } = self.counters;
        [("unanswered", self.unanswered()), ("passed", passed), ("counted", counted)]
    }

    /// This shard's part of the sums in `stats utsuwa`.
    pub fn figures(&self) -> [(&'static str, u64); 10] {
        let FollowCounters { passed, fetches, hits, copied, refused, deletes, failures, .. } =
            self.counters;
        [
            ("following", self.is_active().into()),
            ("written", self.is_written.into()),
            ("follow_passed", passed),
            ("follow_fetches", fetches),
            ("follow_hits", hits),
            ("follow_copied", copied),
            ("follow_refused", refused),
            ("follow_deletes", deletes),
            ("follow_backlog", self.unanswered()),
            ("follow_failures", failures),
        ]
    }

    pub fn reset_counters(&mut self) {
        self.counters = FollowCounters::default();
    }

    fn unanswered(&self) -> u64 {
        self.link.as_ref().map_or(0, |link| link.unanswered() as u64)
    }

    #[cold]
    fn look_at(&mut self, request: &Request, store: &mut Store, now: Time) -> Gate {
        if let Some((taker, mut at)) = self.taking(store, now) {
            return taker.before_call(request, &mut at);
        }
        // A touch finds nothing on an empty server, but with a TTL that has passed it is a delete.
        let is_harmless = match request.op {
            Op::Get(get) => {
                get.vivify.is_none()
                    && !get.touch.is_some_and(|it| it.deadline(now).has_passed(now))
            }
            op => op.is_read(),
        };
        if !is_harmless {
            self.note_write();
        }
        Gate::Open
    }

    /// Notes a write that has not gone through [`Self::before_call`]. Not for the Take phase.
    pub fn note_write(&mut self) {
        (self.is_written, self.watches_calls) = (true, false);
        self.link.iter_mut().for_each(|link| link.close("a client has written to this server"));
    }

    fn taking<'a>(
        &'a mut self,
        store: &'a mut Store,
        now: Time,
    ) -> Option<(&'a mut Taker, Workplace<'a>)> {
        let (taker, link) = (self.taker.as_mut()?, self.link.as_mut()?);
        Some((taker, Workplace { link, store, counters: &mut self.counters, now }))
    }
}
