//! Where a shard's backend is: at home, or laid out for other cores to borrow.
//!
//! While it is away the shard goes on serving its connections. Whatever needs the backend is
//! deferred here, in order, until the driver has brought it back.

use std::collections::VecDeque;

use super::backend::Backend;
use super::message::Message;
use crate::op::Time;

/// A backend on its way between cores.
pub struct Loan {
    backend: Backend,
    /// When its own core will next look at it unasked.
    attention_due: Option<Time>,
}

impl Loan {
    /// The first pass over a message's keys.
    #[inline]
    pub fn prefetch_buckets(&mut self, message: &Message) {
        message.hashes().for_each(|hash| self.backend.store().prefetch_bucket(hash));
    }

    /// The second pass, by which time the buckets have arrived.
    #[inline]
    pub fn prefetch_items(&mut self, message: &Message) {
        message.hashes().for_each(|hash| self.backend.store().prefetch_item(hash));
    }

    pub(super) fn backend(&mut self) -> &mut Backend {
        &mut self.backend
    }

    /// Whether it needs its own core sooner than that core knows. The caller must tell it.
    pub(super) fn take_alarm(&mut self) -> bool {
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

pub struct Custody {
    /// Boxed, so that lending moves a pointer.
    home: Option<Box<Loan>>,
    /// What was due when it left.
    attention_due: Option<Time>,
    deferred: VecDeque<Message>,
}

impl Custody {
    pub fn new(backend: Backend) -> Self {
        let home = Some(Box::new(Loan { backend, attention_due: None }));
        Self { home, attention_due: None, deferred: VecDeque::new() }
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
    pub fn attention_due(&self) -> Option<Time> {
        self.home.as_ref().map_or(self.attention_due, |loan| loan.backend.attention_due())
    }

    /// Whether the backend is away, and there is work for it.
    #[inline]
    pub fn is_missed(&self, now: Time) -> bool {
        !self.is_home()
            && (!self.deferred.is_empty() || self.attention_due.is_some_and(|due| due <= now))
    }

    pub fn defer(&mut self, message: Message) {
        self.deferred.push_back(message);
    }

    /// Gives the backend away, unless it has work to do here or waits for the disk.
    pub fn lend(&mut self, now: Time) -> Option<Box<Loan>> {
        self.attention_due = self.attention_due();
        let is_idle = self.attention_due.is_none_or(|due| due > now);
        let mut loan = self.home.take_if(|loan| is_idle && !loan.backend.store().is_disk_busy())?;
        loan.attention_due = self.attention_due;
        Some(loan)
    }

    pub fn take_back(&mut self, loan: Box<Loan>) {
        self.home = Some(loan);
    }

    pub fn next_deferred(&mut self) -> Option<Message> {
        self.deferred.pop_front()
    }

    pub fn into_backend(self) -> Option<Backend> {
        self.home.map(|loan| loan.backend)
    }
}
