//! The side of a shard that owns keys: it runs the steps of windows against the store.
//!
//! A backend is tied to no thread, so `--lend` can move it. It never blocks: a job that cannot go
//! on stays here, and runs again when it can.

mod allowance;
mod call_log;
mod deletions;
mod intents;
mod runner;
mod stream;
mod waiters;

use std::collections::VecDeque;
use std::io;

pub use self::allowance::Note;
pub use self::intents::IntentCounts;

use self::allowance::Allowance;
use self::intents::Intents;
use self::runner::{Pause, Runner};
use self::waiters::Waiters;
use crate::op::{Clock, ShardId, Ticket, Time};
use crate::protocol::watch::{ConnectionEvent, Filter};
use crate::shard::follow::Following;
use crate::shard::host::Network;
use crate::shard::ids::ConnId;
use crate::shard::observe::{Observers, Watcher};
use crate::shard::settings::Settings;
use crate::shard::window::{Job, PinNote, Window};
use crate::store::{DumpCursor, Probe, Store};

/// Buckets and then items are fetched into the CPU's cache for about this many calls at a time. A
/// prefetch that misses the TLB holds up what follows it, so they overlap only in a tight loop.
const PREFETCH_GROUP: usize = 48;

/// A message that a backend wants sent. Its own core sends it, even if a borrower caused it.
#[derive(Clone, Copy, Debug)]
pub enum Notice {
    /// There are lines for a connection to stream.
    News(ShardId, News),
    /// For a peer's allowance.
    Note(ShardId, Note),
}

/// Tells a connection that a shard has more lines for its stream.
#[derive(Clone, Copy, Debug)]
pub struct News {
    pub from: ShardId,
    pub conn: ConnId,
}

pub struct Backend {
    store: Store,
    allowance: Allowance,
    observers: Observers,
    following: Following,
    intents: Intents,
    waiters: Waiters<Job>,
    /// The jobs that go on in the next turn.
    runnable: Vec<Job>,
    /// Jobs that waited for a run of writes that has just ended. They go first, or the next run
    /// could claim their keys again.
    unblocked: VecDeque<Job>,
    /// The keys of the group that is being prefetched.
    probes: Vec<Probe>,
    /// The latest time that any core has told it, so that time never runs backwards in the store.
    clock: Clock,
}

impl Backend {
    pub fn new(mut store: Store, settings: &Settings) -> Self {
        store.eviction_log().set_stride(1);
        Self {
            allowance: Allowance::new(settings.store.limit_bytes, &mut store),
            following: Following::new(store.summary(Time::START).items > 0),
            store,
            observers: Observers::new(settings),
            intents: Intents::default(),
            waiters: Waiters::new(),
            runnable: Vec::new(),
            unblocked: VecDeque::new(),
            probes: Vec::new(),
            clock: Clock::default(),
        }
    }

    #[inline]
    pub fn handle_time(&mut self, clock: Clock) {
        if clock.now >= self.clock.now {
            self.clock = clock;
        }
    }

    /// Runs and removes all `jobs`. `pass_on` gets each window whose step is then complete.
    #[inline]
    pub(super) fn run(
        &mut self,
        jobs: &mut Vec<Job>,
        network: &dyn Network,
        mut pass_on: impl FnMut(Window, Clock),
    ) {
        for job in jobs.iter_mut() {
            // The job's clock may be later than this core's last reading.
            self.handle_time(job.body().clock());
            job.prefetch();
        }
        let Self { store, observers, following, intents, waiters, unblocked, clock, .. } = self;
        let mut runner = Runner::new(store, observers, following, intents, network, *clock);
        let (mut jobs, mut prefetched) = (jobs.drain(..), 0);
        loop {
            if prefetched == 0 {
                prefetched = prefetch(runner.store(), jobs.as_slice(), &mut self.probes);
            }
            let next = || jobs.next().inspect(|_| prefetched -= 1);
            let Some(mut job) = unblocked.pop_front().or_else(next) else { break };
            match runner.run(&mut job) {
                Ok(ended_run) => {
                    if let Some(ticket) = ended_run.filter(|_| !waiters.is_empty()) {
                        waiters.wake(ticket, unblocked);
                    }
                    job.finish().into_iter().for_each(|window| pass_on(window, *clock));
                }
                Err(Pause::Until(ticket)) => waiters.add(ticket, job),
                Err(Pause::Yield) => self.runnable.push(job),
            }
        }
        self.observe_evictions();
    }

    /// Puts the paused jobs that can continue in front of `jobs`. Call this once a turn.
    #[inline]
    pub(super) fn resume(&mut self, jobs: &mut Vec<Job>) {
        if self.has_runnable() {
            self.runnable.append(jobs);
            std::mem::swap(&mut self.runnable, jobs);
        }
    }

    #[inline]
    pub fn has_runnable(&self) -> bool {
        !self.runnable.is_empty()
    }

    /// For a halt: grants no more intents, and returns whether all have been released.
    pub fn settle(&mut self) -> bool {
        self.intents.close();
        self.intents.is_empty()
    }

    pub(super) fn intent_counts(&mut self) -> &mut IntentCounts {
        &mut self.intents.counts
    }

    pub(super) fn handle_note(&mut self, from: ShardId, note: Note) {
        self.allowance.handle_note(from, note, &mut self.store, self.clock.now);
        self.observe_evictions();
    }

    pub(super) fn handle_pin_note(&mut self, note: PinNote) {
        match note {
            PinNote::Stalled(pin, is_stalled) => self.store.set_stalled(pin, is_stalled),
            PinNote::Closed(pin) => self.store.unpin(pin),
        }
    }

    /// Asks for memory or offers it, and wakes the jobs whose wait is over. Call it after any use.
    #[inline]
    pub(super) fn review(&mut self) {
        let is_following = self.following.is_active();
        if is_following {
            self.advance_following();
        }
        self.allowance.review(&self.store, self.clock.now);
        if is_following || !self.waiters.is_empty() {
            if !self.allowance.is_asking() {
                self.wake(Ticket::MEMORY);
            }
            if self.store.take_pin_change() {
                self.wake(Ticket::PINS);
            }
        }
        while let Some(ticket) = self.store.poll_ticket() {
            self.wake(ticket);
        }
    }

    pub(super) fn reserve_share(&mut self, share_bytes: usize) -> io::Result<()> {
        self.allowance.reserve(share_bytes, &mut self.store)
    }

    pub(super) fn set_share(&mut self, share_bytes: usize) -> bool {
        self.allowance.set_share(share_bytes, &mut self.store)
    }

    #[inline]
    pub(super) fn poll_notice(&mut self) -> Option<Notice> {
        if let Some((peer, note)) = self.allowance.poll_note() {
            return Some(Notice::Note(peer, note));
        }
        let news = self.observers.feeds.poll_news();
        news.map(|(to, conn)| Notice::News(to, News { from: self.store.settings().shard, conn }))
    }

    /// When its own core must next attend to it, for maintenance or to pass on notices.
    #[inline]
    pub fn attention_due(&self) -> Option<Time> {
        if self.has_runnable() || self.allowance.has_notes() || self.observers.feeds.have_news() {
            Some(Time::START)
        } else {
            self.store.maintenance_due().into_iter().chain(self.following.next_deadline()).min()
        }
    }

    /// Does one short slice of the store's background work.
    pub(super) fn maintain(&mut self) {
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
        self.store.flush(at, now);
        self.following.handle_flush(at.unwrap_or(now), &mut self.store, now);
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

    pub fn store(&mut self) -> &mut Store {
        &mut self.store
    }

    pub(super) fn following(&mut self) -> (&mut Following, &mut Store) {
        (&mut self.following, &mut self.store)
    }

    pub(super) fn observers(&mut self) -> &mut Observers {
        &mut self.observers
    }

    pub fn into_store(mut self) -> Store {
        self.store.unpin_all();
        self.store
    }

    #[cold]
    fn advance_following(&mut self) {
        if self.following.advance(&mut self.store, self.clock) {
            self.wake(Ticket::SOURCE);
        }
        self.observe_evictions();
    }

    /// Lets the jobs that wait for `ticket` try again, and likewise an item from a source.
    fn wake(&mut self, ticket: Ticket) {
        self.waiters.wake(ticket, &mut self.runnable);
        self.following.handle_ticket(ticket);
    }

    #[inline]
    fn observe_evictions(&mut self) {
        if !self.store.eviction_log().is_empty() {
            self.observers.observe_evictions(self.store.eviction_log(), self.clock);
        }
    }
}

/// Fetches the buckets and then the items of the first jobs, and says how many jobs that covers.
#[inline]
fn prefetch(store: &Store, jobs: &[Job], probes: &mut Vec<Probe>) -> usize {
    let mut covered = 0;
    while let Some(job) = jobs.get(covered).filter(|_| probes.len() < PREFETCH_GROUP) {
        job.each_call(store.settings().shard, |call| {
            job.body().calls().prefetch_key(call);
            probes.push(store.prefetch_bucket(call.hash));
        });
        covered += 1;
    }
    store.prefetch_items(probes);
    probes.clear();
    covered
}
