//! The side of a shard that owns keys: it runs batches against the store and words their replies.
//!
//! A backend holds nothing of the thread that it runs on, so it can be lent to another core. It
//! never waits: a call that it cannot finish now is postponed, and its connection sends it again.

mod allowance;
mod call_log;
mod deletions;
mod direct;
mod follow;
mod suspended;

use std::io;
use std::ops::Range;

use bytes::BytesMut;

pub use self::allowance::Note;
pub use self::follow::{Arrival, Attachment};

use self::allowance::Allowance;
use self::follow::{Following, Giver};
use self::suspended::Suspended;
use crate::op::{
    Clock, Get, KeyHash, Lease, Op, Outcome, Postponed, Request, ShardId, Ticket, Time,
};
use crate::protocol::Call;
use crate::protocol::watch::{ConnectionEvent, Filter};
use crate::shard::exchange::{Batch, Calls, Payload, Reason, Run};
use crate::shard::host::Network;
use crate::shard::ids::ConnId;
use crate::shard::observe::{Observers, Watcher};
use crate::shard::settings::Settings;
use crate::store::{DumpCursor, Store};

/// Buckets and then items are fetched into the CPU's cache for this many calls at a time. A
/// prefetch that misses the TLB holds up what follows it, so they overlap only in a tight loop.
const PREFETCH_GROUP: usize = 32;

/// What a batch may cost, in the store's unit of about one byte copied. Past it, each further run
/// still gets the lesser amount, so that a costly client cannot starve those behind it.
const BATCH_WORK: u64 = 1 << 20;
const LEAST_RUN_WORK: u64 = 32 << 10;

/// What a backend has to tell. Its own core passes that on, whoever ran it.
#[derive(Clone, Copy, Debug)]
pub enum Event {
    /// A connection whose call was pending may try again.
    Resume(ShardId, ConnId),
    /// There are lines for a watcher.
    News(ShardId, ConnId),
    /// For a peer's allowance.
    Note(ShardId, Note),
}

pub struct Backend {
    store: Store,
    allowance: Allowance,
    observers: Observers,
    following: Following,
    giver: Giver,
    suspended: Suspended,
    /// The latest time that any core has told it, so that time never runs backwards in the store.
    clock: Clock,
    /// Scratch space for what stands around a value that is sent directly.
    frame: BytesMut,
}

/// Where one reply goes.
struct Target<'a> {
    out: &'a mut BytesMut,
    /// The longest value that it can take.
    room_bytes: usize,
    run: &'a mut Run,
    is_first: bool,
    origin: ShardId,
    network: &'a dyn Network,
}

impl Backend {
    pub fn new(mut store: Store, settings: &Settings) -> Self {
        store.eviction_log().set_stride(1);
        Self {
            allowance: Allowance::new(settings.store.limit_bytes, &mut store),
            store,
            observers: Observers::new(settings),
            following: Following::default(),
            giver: Giver::default(),
            suspended: Suspended::default(),
            clock: Clock::default(),
            frame: BytesMut::new(),
        }
    }

    #[inline]
    pub fn handle_time(&mut self, clock: Clock) {
        if clock.now >= self.clock.now {
            self.clock = clock;
        }
    }

    /// Answers or postpones every call of a batch.
    pub(super) fn run(&mut self, batch: &mut Batch, network: &dyn Network) {
        // The calls may have arrived after this core last read its clock.
        self.handle_time(batch.clock());
        self.observers.begin_batch(self.clock.now);
        let (origin, reply_limit_bytes) = (batch.origin(), batch.reply_limit_bytes());
        let (calls, runs, replies) = batch.parts();
        let (mut first, batch_work) = (0, self.store.work_done() + BATCH_WORK);
        for run in runs {
            let start = replies.tail().len();
            let allowed_end = (start + run.allowed_bytes as usize).min(reply_limit_bytes);
            let end = allowed_end.max(start + run.assured_bytes as usize);
            let work_limit = batch_work.max(self.store.work_done() + LEAST_RUN_WORK);
            let mut postponed = None;
            for index in first..run.end as usize {
                if index % PREFETCH_GROUP == 0 {
                    self.prefetch(calls, index);
                }
                let out = replies.tail();
                let (room_bytes, is_first) = (end.saturating_sub(out.len()), index == first);
                let target = Target { out, room_bytes, run, is_first, origin, network };
                postponed = if postponed.is_some() {
                    // Running on would let a set overtake a get.
                    Some(Reason::Turn)
                } else if let Some((hash, call)) = calls.get_read(index) {
                    self.call(hash, &call, target)
                } else if self.store.work_done() < work_limit {
                    self.call_any(calls, index, target)
                } else {
                    Some(Reason::Turn)
                };
                if let Some(Reason::Pending | Reason::Room(_)) = postponed {
                    self.read_ahead(calls, index..run.end as usize);
                }
                replies.finish(postponed);
            }
            first = run.end as usize;
        }
        self.observe_evictions();
    }

    /// Lets the connections whose ticket `is_done` try again. A needless try does no harm.
    pub fn resume(&mut self, is_done: impl FnMut(Ticket) -> bool) {
        self.suspended.resume(is_done);
    }

    pub(super) fn handle_note(&mut self, from: ShardId, note: Note) {
        self.allowance.handle_note(from, note, &mut self.store, self.clock.now);
        self.observe_evictions();
    }

    /// Asks for memory or offers it, as the store now calls for. Call it after any use.
    #[inline]
    pub(super) fn review_allowance(&mut self) {
        self.allowance.review(&self.store, self.clock.now);
        if !self.allowance.is_asking() {
            self.suspended.resume(|ticket| ticket == Ticket::MEMORY);
        }
    }

    pub(super) fn reserve_share(&mut self, share_bytes: usize) -> io::Result<()> {
        self.allowance.reserve(share_bytes, &mut self.store)
    }

    pub(super) fn set_share(&mut self, share_bytes: usize) -> bool {
        self.allowance.set_share(share_bytes, &mut self.store)
    }

    #[inline]
    pub(super) fn poll_event(&mut self) -> Option<Event> {
        if let Some((peer, note)) = self.allowance.poll_note() {
            return Some(Event::Note(peer, note));
        }
        while let Some(done) = self.store.poll_ticket().or_else(|| self.following.poll_ticket()) {
            self.suspended.resume(|ticket| ticket == done);
        }
        if let Some((shard, conn)) =
            self.observers.feeds.poll_news().or_else(|| self.following.poll_news())
        {
            return Some(Event::News(shard, conn));
        }
        self.suspended.poll_resumed().map(|(shard, conn)| Event::Resume(shard, conn))
    }

    /// When its own core must next attend to it, for maintenance or to pass on events.
    #[inline]
    pub(super) fn attention_due(&self) -> Option<Time> {
        if self.suspended.has_resumed()
            || self.allowance.has_notes()
            || self.observers.feeds.have_news()
        {
            Some(Time::START)
        } else {
            self.store.maintenance_due().into_iter().chain(self.following.next_deadline()).min()
        }
    }

    /// Does one short slice of the store's background work.
    pub(super) fn maintain(&mut self) {
        self.following.handle_time(self.clock.now);
        self.store.maintain(self.clock.now);
        self.observe_evictions();
    }

    /// Says whether there was room for another watcher.
    pub(super) fn add_watcher(&mut self, watcher: Watcher, filter: Filter, prefix: &[u8]) -> bool {
        let is_added = self.observers.add_watcher(watcher, filter, prefix);
        self.observers.observe_evictions(self.store.eviction_log(), self.clock);
        is_added
    }

    pub(super) fn handle_connection(&mut self, event: ConnectionEvent) {
        self.observers.observe_connection(event, self.clock);
    }

    /// Ends every item stored before `at`, or before now.
    pub(super) fn flush(&mut self, at: Option<Time>) {
        let now = self.clock.now;
        self.following.handle_flush(at.unwrap_or(now), now);
        self.store.flush(at, now);
    }

    /// Does one slice, and returns how many items it took and where to go on.
    pub(super) fn delete_prefix(
        &mut self,
        prefix: &[u8],
        from: DumpCursor,
    ) -> (u64, Option<DumpCursor>) {
        self.following.handle_deleted_prefix(prefix);
        deletions::delete_prefix(&mut self.store, &mut self.observers, prefix, from, self.clock)
    }

    pub(super) fn clock(&self) -> Clock {
        self.clock
    }

    pub(super) fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    pub(super) fn following(&mut self) -> (&mut Following, &mut Store) {
        (&mut self.following, &mut self.store)
    }

    pub(super) fn giver(&mut self) -> (&mut Giver, &mut Store) {
        (&mut self.giver, &mut self.store)
    }

    pub(super) fn observers(&mut self) -> &mut Observers {
        &mut self.observers
    }

    pub(super) fn into_store(self) -> Store {
        self.store
    }

    #[inline]
    fn observe_evictions(&mut self) {
        if !self.store.eviction_log().is_empty() {
            self.observers.observe_evictions(self.store.eviction_log(), self.clock);
        }
    }

    /// Fetches the items of the group that starts at `index`, and the buckets of the next.
    #[inline(never)]
    fn prefetch(&self, calls: &Calls, index: usize) {
        let buckets = |index| {
            calls.hashes(index, PREFETCH_GROUP).for_each(|hash| self.store.prefetch_bucket(hash))
        };
        if index == 0 {
            buckets(0);
        }
        calls.hashes(index, PREFETCH_GROUP).for_each(|hash| self.store.prefetch_item(hash));
        buckets(index + PREFETCH_GROUP);
    }

    /// Starts the fetches and disk reads of calls that were postponed, so that they go out together.
    #[cold]
    fn read_ahead(&mut self, calls: &Calls, indexes: Range<usize>) {
        for (hash, call) in indexes.map(|index| calls.get(index)) {
            let request = Request { key: call.key, hash, op: &call.op, value: call.value };
            let fetches = self.following.read_ahead(&self.store, &request, self.clock.now);
            if !self.store.read_ahead(request, &mut { usize::MAX }) && !fetches {
                return;
            }
        }
    }

    /// Runs any call, whatever its payload.
    #[inline(never)]
    fn call_any(&mut self, calls: &mut Calls, index: usize, target: Target) -> Option<Reason> {
        let mut room = match calls.payload(index) {
            Some(Payload::Unavailable) => return self.refuse(calls.get(index), target.out),
            Some(place @ Payload::Room(_)) => std::mem::take(place).into_buffer(),
            _ => None,
        };
        let target = match &mut room {
            Some(room) => Target {
                room_bytes: room.free_bytes() - Call::REPLY_OVERHEAD_BYTES,
                out: room.tail(),
                ..target
            },
            None => target,
        };
        let (hash, call) = calls.get(index);
        self.observers.before_call(&call, &mut self.store, self.clock.now);
        let postponed = self.call(hash, &call, target);
        if let (Some(room), Some(place)) = (room, calls.payload(index)) {
            *place = Payload::Room(room);
        }
        postponed
    }

    /// Fails a call for which there was no buffer. A set still takes the old value with it.
    #[cold]
    fn refuse(&mut self, (hash, call): (KeyHash, Call), out: &mut BytesMut) -> Option<Reason> {
        if matches!(call.op, Op::Oversize { .. }) {
            let request = Request { key: call.key, hash, op: &call.op, value: &[] };
            let outcome = self.store.execute(request, 0, self.clock.now);
            self.following.after(&request, &outcome, self.clock.now);
        }
        call.answer(&Outcome::<&[u8]>::OutOfMemory, self.clock, out);
        None
    }

    #[inline(always)]
    fn call(&mut self, hash: KeyHash, call: &Call, target: Target) -> Option<Reason> {
        let Target { out, room_bytes, run, is_first, origin, network } = target;
        let harmless = run.caller.is_parallel.then(|| without_leases(&call.op)).flatten();
        let op = harmless.as_ref().unwrap_or(&call.op);
        let request = Request { key: call.key, hash, op, value: call.value };
        let outcome = match self.following.before(&self.store, &request, self.clock.now) {
            Some(ticket) => Outcome::Postponed(Postponed::Pending(ticket)),
            None => self.store.execute(request, room_bytes, self.clock.now),
        };
        self.following.after(&request, &outcome, self.clock.now);
        if !matches!(outcome, Outcome::Postponed(_))
            && !matches!(call.op, Op::Get(Get { counted: false, .. }))
        {
            call_log::note(call, &outcome, network, run.caller.socket);
            self.observers.observe(hash, call, &outcome, &run.caller, &self.clock);
        }
        match outcome {
            Outcome::Postponed(Postponed::NeedsRoom(len)) => return Some(Reason::Room(len)),
            Outcome::Postponed(Postponed::Evicting) => return Some(Reason::Turn),
            Outcome::Postponed(Postponed::Pending(ticket)) => {
                self.suspended.add(ticket, origin, run.caller.conn);
                return Some(Reason::Pending);
            }
            Outcome::Found(item, _)
                if harmless.is_some() && item.stale && item.lease == Lease::Free =>
            {
                return Some(Reason::Lease);
            }
            Outcome::Found(item, Some(value))
                if item.len >= direct::SHORTEST_VALUE_BYTES && is_first && run.caller.may_send =>
            {
                self.frame.clear();
                let gap = call.frame(item, self.clock, &mut self.frame);
                let around = self.frame.split_at(gap);
                run.sent_bytes =
                    direct::send(network, run.caller.socket, around, &value, out) as u32;
            }
            _ => call.answer(&outcome, self.clock, out),
        }
        None
    }
}

/// A read that could win a lease, as one that cannot.
#[inline(always)]
fn without_leases(op: &Op) -> Option<Op> {
    match *op {
        Op::Read { leases: true } => Some(Op::READ),
        Op::Get(get) if get.leases => Some(Op::Get(Get { leases: false, ..get })),
        _ => None,
    }
}
