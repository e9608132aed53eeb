//! Bytes on their way in or out, and the account of a core's budget that they are charged to.

use std::ops::Range;

use super::spares::BufferSize;
use crate::op::bulk;

/// A part of a core's budget. All but `Unreserved` hold *reservations*, each of which is the buffer
/// for one large value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Account {
    /// Small buffers, which are never refused.
    #[default]
    Unreserved,
    /// Given out in the order of asking.
    Main,
    /// Kept for the newest waiters, so that a huge value or many stalled clients cannot block them.
    Headroom,
    /// One reservation past the budget, for a client that has hung up.
    Overdraft,
}

/// A buffer of fixed size, which must go back to the budget that it came from. The default one has
/// no memory.
#[derive(Debug, Default)]
pub struct Buffer {
    memory: Box<[u8]>,
    /// The bytes that have yet to be dealt with.
    pending: Range<u32>,
    account: Account,
    /// The index of its [`BufferSize`].
    size_index: u8,
}

impl Buffer {
    #[inline]
    pub(super) fn new(memory: Box<[u8]>, size: BufferSize, account: Account) -> Self {
        Self { memory, pending: 0..0, account, size_index: size.index }
    }

    /// The bytes not dealt with yet.
    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.memory[self.pending_range()]
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        assert!(len <= self.pending.len(), "more bytes were dealt with than there are");
        self.pending.start += len as u32;
    }

    /// The space behind the pending bytes.
    #[inline]
    pub fn spare_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.pending.end as usize..]
    }

    /// Takes in `len` bytes that were written to [`Self::spare_mut`].
    #[inline]
    pub fn extend(&mut self, len: usize) {
        assert!(len <= self.free_bytes(), "more bytes were written than fit");
        self.pending.end += len as u32;
    }

    /// Drops the pending bytes from `end` on, which is an index into [`Self::whole`].
    pub(in crate::shard) fn truncate(&mut self, end: usize) {
        self.pending.end = (end as u32).clamp(self.pending.start, self.pending.end);
    }

    /// Appends what fits, and returns the rest.
    #[inline]
    pub(in crate::shard) fn fill<'a>(&mut self, bytes: &'a [u8]) -> &'a [u8] {
        let (fitting, rest) = bytes.split_at(bytes.len().min(self.free_bytes()));
        bulk::copy(&mut self.spare_mut()[..fitting.len()], fitting);
        self.pending.end += fitting.len() as u32;
        rest
    }

    #[inline]
    pub(in crate::shard) fn whole(&self) -> &[u8] {
        &self.memory
    }

    pub(in crate::shard) fn whole_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }

    #[inline]
    pub(in crate::shard) fn pending_range(&self) -> Range<usize> {
        self.pending.start as usize..self.pending.end as usize
    }

    #[inline]
    pub(in crate::shard) fn free_bytes(&self) -> usize {
        self.size() - self.pending.end as usize
    }

    #[inline]
    pub(in crate::shard) fn size(&self) -> usize {
        self.memory.len()
    }

    #[inline]
    pub(in crate::shard) fn account(&self) -> Account {
        self.account
    }

    #[inline]
    pub(in crate::shard) fn is_reserved(&self) -> bool {
        self.account != Account::Unreserved
    }

    /// Moves what is pending to the front, if that makes space for `more`. It copies no more bytes
    /// than it frees, so the cost cannot add up.
    pub(super) fn compact_for(&mut self, more: usize) -> bool {
        let pending = self.pending_range();
        let helps = pending.len() + more <= self.size() && pending.len() <= pending.start;
        if helps {
            self.pending = 0..pending.len() as u32;
            self.memory.copy_within(pending, 0);
        }
        helps
    }

    /// Makes the buffer unreserved, and returns the account that it was charged to before.
    pub(super) fn unreserve(&mut self) -> Account {
        std::mem::take(&mut self.account)
    }

    #[inline]
    pub(super) fn into_memory(self) -> (BufferSize, Box<[u8]>) {
        (BufferSize { index: self.size_index, bytes: self.size() }, self.memory)
    }
}

impl AsMut<[u8]> for Buffer {
    fn as_mut(&mut self) -> &mut [u8] {
        &mut self.memory
    }
}
