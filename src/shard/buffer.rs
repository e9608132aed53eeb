//! Bytes on their way in or out, and the account of a core's budget that they are charged to.

use bytes::BytesMut;

/// A part of a core's budget. All but the first hold *reservations*, each for one large value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    /// Small buffers, which are never refused.
    Unreserved,
    /// Given out in the order of asking.
    Main,
    /// Kept for newcomers, so that neither a huge value nor a stalled crowd shuts them out.
    Headroom,
    /// One reservation past the budget, for a client that has hung up.
    Overdraft,
}

/// It must go back to the shard that it came from.
#[derive(Debug)]
pub struct Buffer {
    bytes: BytesMut,
    /// How much of `bytes` has been dealt with.
    start: usize,
    /// The size that the account was charged.
    size: u32,
    account: Account,
}

impl Buffer {
    #[inline]
    pub(super) fn new(bytes: BytesMut, size: usize, account: Account) -> Self {
        Self { bytes, start: 0, size: size as u32, account }
    }

    /// The bytes not dealt with yet.
    #[inline]
    pub fn pending(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    pub fn advance(&mut self, len: usize) {
        assert!(len <= self.pending().len(), "more bytes were dealt with than there are");
        self.start += len;
    }

    /// Keeps only the first `len` pending bytes.
    pub(super) fn truncate(&mut self, len: usize) {
        self.bytes.truncate(self.start + len);
    }

    /// Where to append, up to [`Self::free_bytes`].
    #[inline]
    pub(super) fn tail(&mut self) -> &mut BytesMut {
        &mut self.bytes
    }

    #[inline]
    pub(super) fn free_bytes(&self) -> usize {
        self.size().saturating_sub(self.bytes.len())
    }

    /// Moves what is pending to the front, if that makes room for `more`. It copies no more bytes
    /// than it frees, so the cost cannot add up.
    pub(super) fn compact_for(&mut self, more: usize) -> bool {
        let pending = self.pending().len();
        let helps = pending + more <= self.size() && pending <= self.start;
        if helps {
            self.bytes.copy_within(self.start.., 0);
            self.bytes.truncate(pending);
            self.start = 0;
        }
        helps
    }

    #[inline]
    pub(super) fn size(&self) -> usize {
        self.size as usize
    }

    #[inline]
    pub(super) fn account(&self) -> Account {
        self.account
    }

    #[inline]
    pub(super) fn is_reserved(&self) -> bool {
        self.account != Account::Unreserved
    }

    /// Returns the account that it was charged to.
    pub(super) fn unreserve(&mut self) -> Account {
        std::mem::replace(&mut self.account, Account::Unreserved)
    }

    #[inline]
    pub(super) fn into_memory(mut self) -> BytesMut {
        self.bytes.clear();
        self.bytes
    }
}
