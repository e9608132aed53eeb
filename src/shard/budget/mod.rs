//! Every byte that a core holds for its clients.
//!
//! | Account | Share | When it is used up |
//! |---|---|---|
//! | Main | A half, or any one value | The client waits in line |
//! | Headroom | A quarter, for values of moderate size | The same |
//! | Unreserved | A quarter, and what nobody wants of Main | The core is under pressure |
//!
//! Unreserved buffers are never refused, so that small requests always go on. Under pressure the
//! core keeps them small.

mod buffer;
mod pool;
mod queue;
mod spares;

pub use self::buffer::{Account, Buffer};
pub use self::pool::Pool;
pub use self::queue::ReservationQueue;

use self::spares::{BufferSize, Spares};
use crate::protocol::LONGEST_BUFFERED_LINE_BYTES;

const SHARE_BYTES: usize = 64 << 10;
const WIDE_SHARE_BYTES: usize = 256 << 10;
pub const LEAST_SHARE_BYTES: usize = LONGEST_BUFFERED_LINE_BYTES;

/// The headroom takes a value of up to a quarter of its size, or one of the default `-I`.
const ALWAYS_MODERATE_BYTES: usize = 5 << 18;

#[derive(Debug)]
pub struct Budget {
    limit_bytes: usize,
    /// Indexed by [`Account`].
    held_bytes: [usize; 4],
    /// The size of all unreserved buffers above which the core is under pressure.
    unreserved_limit_bytes: usize,
    under_pressure: bool,
    spares: Spares,
}

impl Budget {
    pub fn new(limit_bytes: usize) -> Self {
        Self {
            limit_bytes,
            held_bytes: [0; 4],
            unreserved_limit_bytes: limit_bytes / 4,
            under_pressure: false,
            spares: Spares::default(),
        }
    }

    /// An unreserved buffer for at least `len` bytes.
    #[inline(always)]
    pub fn take(&mut self, len: usize) -> Buffer {
        // Rounding up keeps the sizes few, and so the spare buffers too.
        let size = BufferSize::holding(len.next_power_of_two());
        let memory = self.spares.take(size).unwrap_or_else(|| self.allocate(size));
        self.issue(memory, size, Account::Unreserved)
    }

    #[inline]
    pub fn copy_of(&mut self, bytes: &[u8]) -> Buffer {
        let mut buffer = self.take(bytes.len());
        buffer.fill(bytes);
        buffer
    }

    /// Whether `account` has space for a value of `len` bytes.
    pub fn fits(&self, account: Account, len: usize) -> bool {
        let (held, size) = (self.held(account), BufferSize::holding(len).bytes);
        match account {
            Account::Unreserved => true,
            Account::Main => held == 0 || size <= self.free_main_bytes(),
            Account::Headroom => self.is_moderate(len) && held + size <= self.limit_bytes / 4,
            Account::Overdraft => held == 0,
        }
    }

    /// Whether an empty headroom would take a value of `len` bytes.
    pub fn is_moderate(&self, len: usize) -> bool {
        let headspace_bytes = self.limit_bytes / 4;
        BufferSize::holding(len).bytes
            <= (headspace_bytes / 4).max(ALWAYS_MODERATE_BYTES).min(headspace_bytes)
    }

    pub fn free_main_bytes(&self) -> usize {
        let overflow = self.unreserved_bytes().saturating_sub(self.limit_bytes / 4);
        (self.limit_bytes / 2).saturating_sub(self.held(Account::Main) + overflow)
    }

    /// A buffer for one value of `len` bytes, unless the system has no memory for it.
    pub fn reserve(&mut self, account: Account, len: usize) -> Option<Buffer> {
        let size = BufferSize::holding(len);
        let memory = self.spares.take(size).or_else(|| {
            self.shed_spares(size);
            size.try_allocate().or_else(|| {
                self.spares.shrink_to(0);
                size.try_allocate()
            })
        })?;
        Some(self.issue(memory, size, account))
    }

    /// Ends a buffer's reservation, once the value that it was for has left it.
    pub fn unreserve(&mut self, buffer: &mut Buffer) {
        self.held_bytes[buffer.unreserve() as usize] -= buffer.size();
        self.charge(buffer.size());
    }

    #[inline(always)]
    pub fn put(&mut self, buffer: Buffer) {
        if buffer.size() > 0 {
            self.held_bytes[buffer.account() as usize] -= buffer.size();
            let (size, memory) = buffer.into_memory();
            self.spares.put(size, memory);
        }
    }

    /// Appends to a buffer. An unreserved one is exchanged for a larger if it must be.
    #[inline]
    pub fn append(&mut self, buffer: &mut Buffer, bytes: &[u8]) {
        if bytes.len() > buffer.free_bytes() && !buffer.compact_for(bytes.len()) {
            assert!(!buffer.is_reserved(), "a reservation never grows");
            let larger = self.take(buffer.pending().len() + bytes.len());
            self.move_into(buffer, larger);
        }
        buffer.fill(bytes);
    }

    /// Moves what is pending to the front of `other`, which takes the buffer's place.
    pub fn move_into(&mut self, buffer: &mut Buffer, mut other: Buffer) {
        assert!(other.fill(buffer.pending()).is_empty(), "the bytes fit their new buffer");
        self.put(std::mem::replace(buffer, other));
    }

    /// Counts memory that a connection holds outside any buffer as unreserved.
    #[inline]
    pub fn charge(&mut self, bytes: usize) {
        self.held_bytes[Account::Unreserved as usize] += bytes;
    }

    #[inline]
    pub fn refund(&mut self, bytes: usize) {
        self.held_bytes[Account::Unreserved as usize] -= bytes;
    }

    pub fn held_bytes(&self) -> usize {
        self.held_bytes.iter().sum()
    }

    /// Decides whether the core is under pressure, and returns whether that has changed. Pressure
    /// ends only well below the point where it began.
    #[inline]
    pub fn review(&mut self, has_waiters: bool) -> bool {
        let unwanted = (self.limit_bytes / 2).saturating_sub(self.held(Account::Main));
        self.unreserved_limit_bytes = self.limit_bytes / 4 + if has_waiters { 0 } else { unwanted };
        let under_pressure = match self.under_pressure {
            true => self.excess_bytes() > 0,
            false => self.unreserved_bytes() > self.unreserved_limit_bytes,
        };
        std::mem::replace(&mut self.under_pressure, under_pressure) != under_pressure
    }

    #[inline]
    pub fn is_under_pressure(&self) -> bool {
        self.under_pressure
    }

    /// How much would have to be freed for the pressure to end.
    #[inline]
    pub fn excess_bytes(&self) -> usize {
        let excess = self.unreserved_bytes().saturating_sub(self.unreserved_limit_bytes / 2);
        if self.under_pressure { excess } else { 0 }
    }

    /// The input that one window may take. A larger value needs a reservation.
    #[inline]
    pub fn share_bytes(&self) -> usize {
        if self.under_pressure { LEAST_SHARE_BYTES } else { SHARE_BYTES }
    }

    /// The space for one window's replies. A window that `wants_more` gets four times as much while
    /// the core has memory to spare.
    #[inline]
    pub fn reply_share_bytes(&self, wants_more: bool) -> usize {
        let is_ample = || self.unreserved_bytes() < self.limit_bytes / 4 && !self.under_pressure;
        if wants_more && is_ample() { WIDE_SHARE_BYTES } else { self.share_bytes() }
    }

    pub fn has_spares(&self) -> bool {
        !self.spares.is_empty()
    }

    /// Frees the spares that were not needed since the last call.
    pub fn trim(&mut self) {
        self.spares.trim();
    }

    #[inline]
    fn held(&self, account: Account) -> usize {
        self.held_bytes[account as usize]
    }

    #[inline]
    fn unreserved_bytes(&self) -> usize {
        self.held(Account::Unreserved)
    }

    #[inline]
    fn issue(&mut self, memory: Box<[u8]>, size: BufferSize, account: Account) -> Buffer {
        self.held_bytes[account as usize] += size.bytes;
        Buffer::new(memory, size, account)
    }

    #[cold]
    fn allocate(&mut self, size: BufferSize) -> Box<[u8]> {
        self.shed_spares(size);
        vec![0; size.bytes].into()
    }

    /// Frees spares of other sizes, so that they and a new buffer stay within the budget.
    fn shed_spares(&mut self, wanted: BufferSize) {
        self.spares.prepare(wanted);
        self.spares.shrink_to(self.limit_bytes.saturating_sub(self.held_bytes() + wanted.bytes));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn fill(budget: &mut Budget, account: Account, len: usize) -> Vec<Buffer> {
        let next = || budget.fits(account, len).then(|| budget.reserve(account, len)).flatten();
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn reservations_stop_at_three_quarters_of_the_budget() {
        let mut budget = Budget::new(32 * MIB);
        assert_eq!(fill(&mut budget, Account::Main, MIB).len(), 16);
        assert_eq!(fill(&mut budget, Account::Headroom, MIB).len(), 8);
    }

    #[test]
    fn one_value_of_any_size_fits_and_leaves_the_headroom_to_others() {
        let mut budget = Budget::new(4 * MIB);
        assert_eq!(fill(&mut budget, Account::Main, 30 * MIB).len(), 1);
        assert_eq!(fill(&mut budget, Account::Headroom, 2 * MIB).len(), 0);
        assert_eq!(fill(&mut budget, Account::Headroom, 200_000).len(), 4);
    }

    #[test]
    fn unreserved_buffers_may_use_the_main_account_until_somebody_waits_for_it() {
        let mut budget = Budget::new(32 * MIB);
        let mut buffers: Vec<_> = (0..200).map(|_| budget.take(60_000)).collect();
        assert!(!budget.review(false) && !budget.is_under_pressure());
        assert!(budget.review(true) && budget.is_under_pressure());
        buffers.drain(64..).for_each(|buffer| budget.put(buffer));
        assert!(budget.review(true) && !budget.is_under_pressure());
    }
}
