//! Counted work, which bounds a step without reading a clock.
//!
//! A unit is about 6 ns in a store far larger than the processor's caches.

#[derive(Debug)]
pub struct Work {
    left: isize,
}

impl Work {
    /// Reading one header in a pass over a page.
    pub const LOOK: usize = 1;
    /// Following a link to memory that is unlikely to be cached.
    pub const HOP: usize = 12;
    /// Removing or moving an item: its bucket, its neighbours and its page.
    pub const ITEM: usize = 24;
    /// Returning one page to the kernel.
    pub const RELEASE: usize = 256;
    pub const COPIED_BYTES_PER_UNIT: usize = 32;

    const SLICE: isize = 8 << 10;
    const REQUEST: isize = 64 << 10;

    /// What one slice of maintenance may do.
    pub fn slice() -> Self {
        Self { left: Self::SLICE }
    }

    /// What one try of a request may do to reclaim memory.
    pub fn request() -> Self {
        Self { left: Self::REQUEST }
    }

    #[inline]
    pub fn spend(&mut self, units: usize) {
        self.left -= units as isize;
    }

    #[inline]
    pub fn is_spent(&self) -> bool {
        self.left <= 0
    }

    /// What a request has spent so far.
    #[inline]
    pub fn spent_by_request(&self) -> usize {
        (Self::REQUEST - self.left) as usize
    }

    /// Whether at most half of a request's allowance of work is left.
    #[inline]
    pub fn is_short(&self) -> bool {
        self.left <= Self::REQUEST / 2
    }
}

/// All the work that requests have caused, in units of about one byte copied.
#[derive(Debug, Default)]
pub struct Meter(u64);

impl Meter {
    pub fn read(&self) -> u64 {
        self.0
    }

    #[inline]
    pub fn add_bytes(&mut self, bytes: usize) {
        self.0 += bytes as u64;
    }

    /// Adds units of [`Work`].
    #[inline]
    pub fn add_work(&mut self, units: usize) {
        self.add_bytes(units * Work::COPIED_BYTES_PER_UNIT);
    }
}
