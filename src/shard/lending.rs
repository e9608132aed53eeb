//! `--lend`: a backend that is laid out for other cores to borrow, and what its shard can do
//! without it. Nothing else in `shard/` knows that a backend may be away.

use std::collections::VecDeque;

use super::Shard;
use super::backend::Backend;
use super::message::{Message, MessageBody};
use super::window::Job;
use crate::op::{ShardId, Time};

/// A backend on its way between cores.
pub struct Loan {
    backend: Backend,
    /// When its own core will take it back for maintenance, without being asked to.
    attention_due: Option<Time>,
}

impl Loan {
    /// Starts loading the index buckets of a job's keys.
    #[inline]
    pub fn prefetch_buckets(&mut self, job: &Job) {
        let store = self.backend.store();
        job.each_call(store.settings().shard, |call| _ = store.prefetch_bucket(call.hash));
    }

    /// Starts loading their items. Call it once the buckets have had time to arrive.
    #[inline]
    pub fn prefetch_items(&mut self, job: &Job) {
        let store = self.backend.store();
        job.each_call(store.settings().shard, |call| {
            store.prefetch_items(&[store.prefetch_bucket(call.hash)])
        });
    }

    /// Runs a message's job, which was meant for this backend, on the core of `borrower`. Returns
    /// whether the backend now needs its own core sooner than that core knows.
    pub fn run(&mut self, Message(content): Message, borrower: &mut Shard) -> bool {
        let MessageBody::Job(job) = content else { unreachable!("only jobs are borrowed for") };
        borrower.spare_jobs.push(job);
        borrower.run_jobs(&mut self.backend);
        self.backend.review();
        borrower.activity.messages -= 1;
        borrower.activity.borrowed_batches += 1;

        // Only its own core can give requests to the disk.
        let needs_disk = self.backend.store().is_disk_busy();
        let due = if needs_disk { Some(Time::START) } else { self.backend.attention_due() };
        let is_sooner = due.is_some_and(|due| self.attention_due.is_none_or(|known| due < known));
        if is_sooner {
            self.attention_due = due;
        }
        is_sooner
    }
}

/// Holds a core's backend while that is at home, which without `--lend` is always.
pub struct Lender {
    /// Boxed, so that lending moves a pointer.
    home: Option<Box<Loan>>,
    /// When the backend was due for attention as it left.
    attention_due: Option<Time>,
    /// The messages that wait for the backend to come back.
    deferred: VecDeque<MessageBody>,
}

impl Lender {
    pub fn new(backend: Backend) -> Self {
        let home = Some(Box::new(Loan { backend, attention_due: None }));
        Self { home, attention_due: None, deferred: VecDeque::new() }
    }

    #[inline]
    pub fn backend(&mut self) -> Option<&mut Backend> {
        self.home.as_mut().map(|loan| &mut loan.backend)
    }

    /// Removes the backend for good, when the core halts.
    pub fn take(&mut self) -> Option<Backend> {
        self.home.take().map(|loan| loan.backend)
    }

    /// Gives the backend away, unless it has work to do here, waits for the disk or follows a source.
    pub fn lend(&mut self, now: Time) -> Option<Box<Loan>> {
        let backend = self.backend()?;
        let due = backend.attention_due();
        let is_tied = backend.store().is_disk_busy() || backend.following().0.is_active();
        let mut loan = self.home.take_if(|_| !is_tied && due.is_none_or(|due| due > now))?;
        (self.attention_due, loan.attention_due) = (due, due);
        Some(loan)
    }

    /// Whether the backend is away, and its shard needs it back.
    #[inline]
    pub fn is_missed(&self, shard: &Shard) -> bool {
        self.home.is_none()
            && (shard.has_jobs()
                || !self.deferred.is_empty()
                || self.attention_due.is_some_and(|due| due <= shard.frontend.clock().now))
    }

    /// When the shard will next need a backend that is away. `None` if it needs it already, since a
    /// message will then announce its return.
    pub fn next_deadline(&self, shard: &Shard) -> Option<Time> {
        self.attention_due.filter(|_| !self.is_missed(shard))
    }

    pub fn take_back(&mut self, loan: Box<Loan>, shard: &mut Shard) {
        // What was put off goes first, since broadcasts and notes must keep their order.
        self.deferred.append(&mut shard.outbox.own);
        std::mem::swap(&mut shard.outbox.own, &mut self.deferred);
        shard.attend(&mut self.home.insert(loan).backend);
    }

    /// What [`Shard::run`] does, as far as that needs no backend.
    pub fn run_without_backend(&mut self, shard: &mut Shard) {
        while let Some(event) = shard.frontend.journal.poll_event() {
            shard.handle_admin_event(event);
        }
        while let Some(content) = shard.outbox.own.pop_front() {
            self.deferred.extend(shard.handle_in_frontend(content));
        }
        shard.frontend.review_pressure();
    }
}

impl Shard {
    /// Tells a shard, which may be this one, to take its backend home and attend to it.
    pub fn call_owner(&mut self, owner: ShardId) {
        self.outbox.send(owner, MessageBody::Attend);
    }
}
