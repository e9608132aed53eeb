//! Where a shard's backend is: at home, or laid out for other cores to borrow.

use super::Backend;
use crate::op::Time;
use crate::shard::window::Job;

/// A backend on its way between cores.
pub struct Loan {
    backend: Backend,
    /// When its own core will next look at it unasked.
    attention_due: Option<Time>,
}

impl Loan {
    /// The first pass over a job's keys.
    #[inline]
    pub fn prefetch_buckets(&self, job: &Job) {
        let store = &self.backend.store;
        job.each_call(store.settings().shard, |call| store.prefetch_bucket(call.hash));
    }

    /// The second pass, by which time the buckets have arrived.
    #[inline]
    pub fn prefetch_items(&self, job: &Job) {
        let store = &self.backend.store;
        job.each_call(store.settings().shard, |call| store.prefetch_items(&[call.hash]));
    }

    pub(in crate::shard) fn backend(&mut self) -> &mut Backend {
        &mut self.backend
    }

    /// Whether it needs its own core sooner than that core knows. The caller must tell it.
    pub(in crate::shard) fn take_alarm(&mut self) -> bool {
        // Only its own core can give requests to the disk.
        let needs_disk = self.backend.store.is_disk_busy();
        let due = if needs_disk { Some(Time::START) } else { self.backend.attention_due() };
        let is_sooner = due.is_some_and(|due| self.attention_due.is_none_or(|known| due < known));
        if is_sooner {
            self.attention_due = due;
        }
        is_sooner
    }
}

pub struct Lender {
    /// Boxed, so that lending moves a pointer.
    home: Option<Box<Loan>>,
    /// What was due when it left.
    attention_due: Option<Time>,
}

impl Lender {
    pub fn new(backend: Backend) -> Self {
        Self { home: Some(Box::new(Loan { backend, attention_due: None })), attention_due: None }
    }

    #[inline]
    pub fn backend(&mut self) -> Option<&mut Backend> {
        self.home.as_mut().map(|loan| &mut loan.backend)
    }

    #[inline]
    pub fn is_home(&self) -> bool {
        self.home.is_some()
    }

    #[inline]
    pub fn has_runnable(&self) -> bool {
        self.home.as_ref().is_some_and(|loan| loan.backend.has_runnable())
    }

    #[inline]
    pub fn attention_due(&self) -> Option<Time> {
        self.home.as_ref().map_or(self.attention_due, |loan| loan.backend.attention_due())
    }

    /// Gives the backend away, unless it has work to do here, waits for the disk or follows a source.
    pub fn lend(&mut self, now: Time) -> Option<Box<Loan>> {
        self.attention_due = self.attention_due();
        let is_idle = self.attention_due.is_none_or(|due| due > now);
        let mut loan = self.home.take_if(|loan| {
            is_idle && !loan.backend.store.is_disk_busy() && !loan.backend.following.is_active()
        })?;
        loan.attention_due = self.attention_due;
        Some(loan)
    }

    pub fn take_back(&mut self, loan: Box<Loan>) {
        self.home = Some(loan);
    }

    pub fn into_backend(self) -> Option<Backend> {
        self.home.map(|loan| loan.backend)
    }
}
