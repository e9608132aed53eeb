//! The connections that wait for a reservation, and which of them goes next.
//!
//! The main account serves them in order. The headroom serves only *newcomers*, the newest first.
//! If it served the oldest, the stalled clients that fill the main account would soon fill it too.

use std::collections::VecDeque;

use super::spares::BufferSize;
use super::{Account, Budget};
use crate::shard::ids::ConnId;

/// A waiter is a newcomer until this many slow-client checks have passed.
const NEWCOMER_CHECKS: u8 = 2;

#[derive(Clone, Copy, Debug)]
struct WaitingConnection {
    conn: ConnId,
    bytes: usize,
    newcomer_checks: u8,
    hung_up: bool,
}

#[derive(Debug, Default)]
pub struct ReservationQueue {
    waiters: VecDeque<WaitingConnection>,
    /// How many are newcomers, and how many have hung up.
    newcomers: usize,
    hung_up: usize,
    headroom_was_used: bool,
}

impl ReservationQueue {
    #[inline]
    pub fn len(&self) -> usize {
        self.waiters.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.waiters.is_empty()
    }

    /// The account from which a connection may have `bytes` without waiting.
    pub fn admit(&mut self, bytes: usize, budget: &Budget) -> Option<Account> {
        if self.is_empty() && budget.fits(Account::Main, bytes) {
            return Some(Account::Main);
        }
        let fits = budget.fits(Account::Headroom, bytes);
        self.headroom_was_used |= fits;
        fits.then_some(Account::Headroom)
    }

    pub fn push(&mut self, conn: ConnId, bytes: usize, hung_up: bool) {
        let entry = WaitingConnection { conn, bytes, newcomer_checks: NEWCOMER_CHECKS, hung_up };
        self.waiters.push_back(entry);
        self.newcomers += 1;
        self.hung_up += usize::from(hung_up);
    }

    /// Lets a waiter go ahead on the overdraft. Its client has closed its side, and only serving it
    /// shows whether the client is gone or still listens.
    pub fn note_hang_up(&mut self, conn: ConnId) {
        if let Some(entry) = self.waiters.iter_mut().find(|entry| entry.conn == conn) {
            self.hung_up += usize::from(!std::mem::replace(&mut entry.hung_up, true));
        }
    }

    /// Whether [`Self::pop`] has anything.
    #[inline]
    pub fn has_next(&self, budget: &Budget) -> bool {
        !self.is_empty() && self.next_waiter(budget).is_some()
    }

    /// The connection to go next, with the account that has space for it.
    #[inline]
    pub fn pop(&mut self, budget: &Budget) -> Option<(ConnId, Account)> {
        self.waiters.front()?;
        let (index, account) = self.next_waiter(budget)?;
        let entry = self.waiters.remove(index)?;
        self.newcomers -= usize::from(entry.newcomer_checks > 0);
        self.hung_up -= usize::from(entry.hung_up);
        self.headroom_was_used |= account == Account::Headroom;
        Some((entry.conn, account))
    }

    /// The bytes that waiters lack, and how many of them the headroom could take.
    pub fn shortfall(&self, budget: &Budget) -> (usize, usize) {
        let waiters = || self.waiters.iter();
        let wanted: usize = waiters().map(|entry| BufferSize::holding(entry.bytes).bytes).sum();
        let moderate = waiters().filter(|entry| budget.is_moderate(entry.bytes)).count();
        (wanted.saturating_sub(budget.free_main_bytes()), moderate)
    }

    /// Ages the newcomers after a slow-client check. Some of the newest waiters become newcomers
    /// again: one for each client that lost its headroom, or one if nobody has used the headroom.
    pub fn note_check(&mut self, dropped_from_headroom: usize, budget: &Budget) {
        let was_idle = !std::mem::take(&mut self.headroom_was_used);
        let mut renewals = dropped_from_headroom.max(usize::from(was_idle));
        self.newcomers = 0;
        for entry in self.waiters.iter_mut().rev() {
            entry.newcomer_checks = entry.newcomer_checks.saturating_sub(1);
            if renewals > 0 && budget.is_moderate(entry.bytes) {
                (entry.newcomer_checks, renewals) = (NEWCOMER_CHECKS, renewals - 1);
            }
            self.newcomers += usize::from(entry.newcomer_checks > 0);
        }
    }

    #[inline]
    fn next_waiter(&self, budget: &Budget) -> Option<(usize, Account)> {
        let oldest = self.waiters.front()?;
        if budget.fits(Account::Main, oldest.bytes) {
            return Some((0, Account::Main));
        }
        let waiters = || self.waiters.iter().enumerate();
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
    use crate::shard::budget::Buffer;

    const MIB: usize = 1 << 20;

    /// A budget whose three places are taken, and five waiters that are newcomers no more.
    fn crowded() -> (ReservationQueue, Budget, Vec<Buffer>) {
        let (mut queue, mut budget) = (ReservationQueue::default(), Budget::new(4 * MIB));
        let next = || queue.admit(MIB, &budget).and_then(|it| budget.reserve(it, MIB));
        let held: Vec<_> = std::iter::from_fn(next).collect();
        (0..5).for_each(|conn| queue.push(ConnId(conn), MIB, false));
        for _ in 0..NEWCOMER_CHECKS {
            queue.headroom_was_used = true;
            queue.note_check(0, &budget);
        }
        (queue, budget, held)
    }

    #[test]
    fn the_oldest_waiter_gets_the_first_place_that_comes_free() {
        let (mut queue, mut budget, mut held) = crowded();
        assert_eq!(queue.pop(&budget), None);
        budget.put(held.remove(0));
        assert_eq!(queue.pop(&budget), Some((ConnId(0), Account::Main)));
    }

    #[test]
    fn freed_headroom_is_kept_for_newcomers_until_it_lies_idle() {
        let (mut queue, mut budget, mut held) = crowded();
        budget.put(held.remove(2));
        assert_eq!(queue.pop(&budget), None);
        queue.note_check(0, &budget);
        assert_eq!(queue.pop(&budget), Some((ConnId(4), Account::Headroom)));
    }

    #[test]
    fn a_waiter_that_has_hung_up_goes_ahead_on_the_overdraft() {
        let (mut queue, budget, _held) = crowded();
        queue.note_hang_up(ConnId(3));
        assert_eq!(queue.pop(&budget), Some((ConnId(3), Account::Overdraft)));
        assert_eq!(queue.pop(&budget), None);
    }
}
