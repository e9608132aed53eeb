//! The one queue that decides which connection goes next.
//!
//! Every connection in it needs a batch, and a *waiter* needs a reservation too. Waiters stand in
//! front, so a free batch goes to the first connection that can use it, and neither kind starves.
//!
//! The main account serves waiters in order. The headroom serves only *newcomers*, the newest
//! first: left to the line, it would soon be held by the same stalled crowd as the rest.

use std::collections::VecDeque;

use super::budget::Budget;
use super::spares::Class;
use crate::shard::buffer::Account;
use crate::shard::exchange::Router;
use crate::shard::ids::ConnId;

/// A waiter is a newcomer until this many slow-client checks have passed.
const NEWCOMER_CHECKS: u8 = 2;

#[derive(Clone, Copy, Debug)]
struct Entry {
    conn: ConnId,
    /// The reservation that it waits for, or 0.
    bytes: usize,
    newcomer_checks: u8,
    hung_up: bool,
}

#[derive(Debug, Default)]
pub struct Scheduler {
    queue: VecDeque<Entry>,
    /// How many at the front are waiters, and how many of those are newcomers or have hung up.
    waiters: usize,
    newcomers: usize,
    hung_up: usize,
    headroom_was_used: bool,
    /// Whether its connections have been left without batches, and so come before all others.
    is_backed_up: bool,
}

impl Scheduler {
    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub fn waiters(&self) -> usize {
        self.waiters
    }

    /// Whether a connection may start a window without queueing.
    #[inline]
    pub fn lets_through(&self, router: &Router) -> bool {
        !self.is_backed_up && router.has_batches()
    }

    #[inline]
    pub fn set_backed_up(&mut self, is_backed_up: bool) {
        self.is_backed_up = is_backed_up;
    }

    /// Queues a connection that needs nothing but its turn.
    #[inline]
    pub fn push(&mut self, conn: ConnId) {
        self.queue.push_back(Entry { conn, bytes: 0, newcomer_checks: 0, hung_up: false });
    }

    /// The account from which a connection may have `bytes` without waiting.
    pub fn admit(&mut self, bytes: usize, budget: &Budget) -> Option<Account> {
        if self.waiters == 0 && budget.fits(Account::Main, bytes) {
            return Some(Account::Main);
        }
        let fits = budget.fits(Account::Headroom, bytes);
        self.headroom_was_used |= fits;
        fits.then_some(Account::Headroom)
    }

    pub fn push_waiter(&mut self, conn: ConnId, bytes: usize, hung_up: bool) {
        let entry = Entry { conn, bytes, newcomer_checks: NEWCOMER_CHECKS, hung_up };
        self.queue.insert(self.waiters, entry);
        self.waiters += 1;
        self.newcomers += 1;
        self.hung_up += usize::from(hung_up);
    }

    /// Lets a waiter go ahead on the overdraft. Its client has closed its side, and only serving it
    /// shows whether the client is gone or still listens.
    pub fn note_hang_up(&mut self, conn: ConnId) {
        if let Some(entry) = self.queue.range_mut(..self.waiters).find(|entry| entry.conn == conn) {
            self.hung_up += usize::from(!std::mem::replace(&mut entry.hung_up, true));
        }
    }

    /// Whether [`Self::pop`] has anything.
    #[inline]
    pub fn has_next(&self, budget: &Budget) -> bool {
        self.queue.len() > self.waiters || self.next_waiter(budget).is_some()
    }

    /// The connection to go next, with the account that has room for it if it was a waiter.
    #[inline]
    pub fn pop(&mut self, budget: &Budget) -> Option<(ConnId, Option<Account>)> {
        let Some((index, account)) = self.next_waiter(budget) else {
            return self.queue.remove(self.waiters).map(|entry| (entry.conn, None));
        };
        let entry = self.queue.remove(index)?;
        self.waiters -= 1;
        self.newcomers -= usize::from(entry.newcomer_checks > 0);
        self.hung_up -= usize::from(entry.hung_up);
        self.headroom_was_used |= account == Account::Headroom;
        Some((entry.conn, Some(account)))
    }

    /// The bytes that waiters lack, and how many of them the headroom could take.
    pub fn shortfall(&self, budget: &Budget) -> (usize, usize) {
        let waiters = || self.queue.range(..self.waiters);
        let wanted: usize = waiters().map(|entry| Class::holding(entry.bytes).size).sum();
        let moderate = waiters().filter(|entry| budget.is_moderate(entry.bytes)).count();
        (wanted.saturating_sub(budget.free_main_bytes()), moderate)
    }

    /// Ages the newcomers after a slow-client check. The newest waiters become newcomers again:
    /// one for each client that was dropped from the headroom, or one if it has lain idle.
    pub fn note_check(&mut self, dropped_from_headroom: usize, budget: &Budget) {
        let was_idle = !std::mem::take(&mut self.headroom_was_used);
        let mut renewals = dropped_from_headroom.max(usize::from(was_idle));
        self.newcomers = 0;
        for entry in self.queue.range_mut(..self.waiters).rev() {
            entry.newcomer_checks = entry.newcomer_checks.saturating_sub(1);
            if renewals > 0 && budget.is_moderate(entry.bytes) {
                (entry.newcomer_checks, renewals) = (NEWCOMER_CHECKS, renewals - 1);
            }
            self.newcomers += usize::from(entry.newcomer_checks > 0);
        }
    }

    #[inline]
    fn next_waiter(&self, budget: &Budget) -> Option<(usize, Account)> {
        let oldest = self.queue.front().filter(|_| self.waiters > 0)?;
        if budget.fits(Account::Main, oldest.bytes) {
            return Some((0, Account::Main));
        }
        let waiters = || self.queue.range(..self.waiters).enumerate();
        let hung_up = || {
            let is_possible = self.hung_up > 0 && budget.fits(Account::Overdraft, 0);
            is_possible.then(|| waiters().find(|(_, entry)| entry.hung_up)).flatten()
        };
        let mut newcomers =
            waiters().rev().filter(|(_, entry)| entry.newcomer_checks > 0).take(self.newcomers);
        match newcomers.find(|(_, entry)| budget.fits(Account::Headroom, entry.bytes)) {
            Some((index, _)) => Some((index, Account::Headroom)),
            None => hung_up().map(|(index, _)| (index, Account::Overdraft)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::op::{KeyHasher, ShardId};
    use crate::shard::buffer::Buffer;

    const MIB: usize = 1 << 20;

    /// A budget whose three places are taken, and five waiters that are newcomers no more.
    fn crowded() -> (Scheduler, Budget, Vec<Buffer>) {
        let (mut scheduler, mut budget) = (Scheduler::default(), Budget::new(4 * MIB));
        let next = || scheduler.admit(MIB, &budget).and_then(|it| budget.reserve(it, MIB));
        let held: Vec<_> = std::iter::from_fn(next).collect();
        (0..5).for_each(|conn| scheduler.push_waiter(ConnId(conn), MIB, false));
        for _ in 0..NEWCOMER_CHECKS {
            scheduler.headroom_was_used = true;
            scheduler.note_check(0, &budget);
        }
        (scheduler, budget, held)
    }

    #[test]
    fn a_waiter_that_fits_goes_before_later_connections_and_one_that_does_not_holds_up_nobody() {
        let (mut scheduler, mut budget, mut held) = crowded();
        [8, 9].into_iter().for_each(|conn| scheduler.push(ConnId(conn)));
        assert_eq!(scheduler.pop(&budget), Some((ConnId(8), None)));
        budget.put(held.remove(0));
        assert_eq!(scheduler.pop(&budget), Some((ConnId(0), Some(Account::Main))));
    }

    #[test]
    fn new_input_does_not_take_the_batches_that_the_queue_has_been_waiting_for() {
        let router = Router::new(ShardId(0), 2, KeyHasher::new(1), MIB);
        let mut scheduler = Scheduler::default();
        assert!(scheduler.lets_through(&router));
        scheduler.set_backed_up(true);
        assert!(!scheduler.lets_through(&router));
    }

    #[test]
    fn freed_headroom_is_kept_for_newcomers_until_it_lies_idle() {
        let (mut scheduler, mut budget, mut held) = crowded();
        budget.put(held.remove(2));
        assert_eq!(scheduler.pop(&budget), None);
        scheduler.note_check(0, &budget);
        assert_eq!(scheduler.pop(&budget), Some((ConnId(4), Some(Account::Headroom))));
    }

    #[test]
    fn a_waiter_that_has_hung_up_goes_ahead_on_the_overdraft() {
        let (mut scheduler, budget, _held) = crowded();
        scheduler.note_hang_up(ConnId(3));
        assert_eq!(scheduler.pop(&budget), Some((ConnId(3), Some(Account::Overdraft))));
        assert_eq!(scheduler.pop(&budget), None);
    }
}
