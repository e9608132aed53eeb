//! Which pages of the arena are free.
//!
//! Pages below `top` have been touched and count as resident; none above it has. The lowest free
//! page is always taken first, so that the top can come down again.

use bytemuck::{Pod, Zeroable};

/// Page 0 belongs to the index for good, so in a list of slab pages 0 can mean "none".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(transparent)]
pub struct PageId(u32);

impl PageId {
    pub const NONE: Self = Self(0);

    pub const fn from_index(index: usize) -> Self {
        Self(index as u32)
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }

    pub fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }
}

const WORD: usize = u64::BITS as usize;

#[derive(Debug, Default)]
pub struct Pages {
    limit: usize,
    top: usize,
    /// The number of free pages below `top`.
    holes: usize,
    /// A bit for each hole, and a bit for each word of those that is not 0.
    free: Vec<u64>,
    summary: Vec<u64>,
}

impl Pages {
    pub fn set_limit(&mut self, pages: usize) {
        self.limit = pages;
    }

    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn top(&self) -> usize {
        self.top
    }

    pub fn holes(&self) -> usize {
        self.holes
    }

    pub fn used(&self) -> usize {
        self.top - self.holes
    }

    /// How far the top is above a limit that was lowered.
    #[inline]
    pub fn excess(&self) -> usize {
        self.top.saturating_sub(self.limit)
    }

    /// How many pages [`Self::take`] can give.
    #[inline]
    pub fn available(&self) -> usize {
        self.holes + self.limit.saturating_sub(self.top)
    }

    pub fn is_hole(&self, page: PageId) -> bool {
        self.free[page.index() / WORD] >> (page.index() % WORD) & 1 == 1
    }

    pub fn take(&mut self) -> PageId {
        assert!(self.available() > 0, "memory is reclaimed before a page is taken");
        if self.holes == 0 {
            self.top += 1;
            self.free.resize(self.top.div_ceil(WORD), 0);
            self.summary.resize(self.free.len().div_ceil(WORD), 0);
            return PageId::from_index(self.top - 1);
        }
        let group = self.summary.iter().take_while(|&&words| words == 0).count();
        let word = group * WORD + self.summary[group].trailing_zeros() as usize;
        let page = PageId::from_index(word * WORD + self.free[word].trailing_zeros() as usize);
        self.fill(page);
        page
    }

    pub fn give(&mut self, page: PageId) {
        debug_assert!(!self.is_hole(page));
        let word = page.index() / WORD;
        self.free[word] |= 1 << (page.index() % WORD);
        self.summary[word / WORD] |= 1 << (word % WORD);
        self.holes += 1;
    }

    pub fn highest(&self) -> PageId {
        PageId::from_index(self.top - 1)
    }

    /// Lowers the top by one page, if that page is free.
    pub fn pop_hole(&mut self) -> Option<PageId> {
        let page = self.highest();
        self.is_hole(page).then(|| {
            self.fill(page);
            self.top -= 1;
            page
        })
    }

    fn fill(&mut self, page: PageId) {
        let word = page.index() / WORD;
        self.free[word] &= !(1 << (page.index() % WORD));
        if self.free[word] == 0 {
            self.summary[word / WORD] &= !(1 << (word % WORD));
        }
        self.holes -= 1;
    }

    pub fn check(&self) {
        assert_eq!(
            self.free.iter().map(|word| word.count_ones() as usize).sum::<usize>(),
            self.holes
        );
        for (at, &word) in self.free.iter().enumerate() {
            assert_eq!(self.summary[at / WORD] >> (at % WORD) & 1 == 1, word != 0);
        }
    }
}
