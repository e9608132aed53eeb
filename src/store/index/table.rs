//! An array of buckets on slab pages, addressed by linear hashing.
//!
//! It grows and shrinks by one bucket at a time. With `len` buckets and `2^n >= len`, a hash lives
//! at its low `n` bits, or at its low `n - 1` bits if that bucket does not exist yet.

use std::marker::PhantomData;

use bytemuck::Pod;

use crate::store::arena::class::PAGE_BYTES;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::{Chunk, PageUse, Slab};

#[derive(Debug, Default)]
pub struct Table<B> {
    /// Where each page begins.
    directory: Vec<Chunk>,
    len: u32,
    /// `2^n - 1` and `2^(n - 1)`.
    mask: u32,
    half: u32,
    bucket: PhantomData<B>,
}

impl<B: Pod + Default> Table<B> {
    pub const PER_PAGE: usize = PAGE_BYTES / size_of::<B>();

    /// A table of zeroed buckets on the first page of a new slab, which is left untouched.
    pub fn on_first_page(slab: &mut Slab, len: usize) -> Self {
        assert!(slab.pages().top() == 0 && (1..=Self::PER_PAGE).contains(&len));
        let mut table = Self::default();
        table.directory.push(Chunk::at(slab.take_table_page(0), 0));
        table.set_len(len);
        table
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.len as usize
    }

    pub fn pages(&self) -> usize {
        self.directory.len()
    }

    /// Whether [`Self::push`] would take a page.
    #[inline]
    pub fn is_full(&self) -> bool {
        self.len().is_multiple_of(Self::PER_PAGE)
    }

    #[inline(always)]
    pub fn position(&self, hash: u64) -> usize {
        let position = hash as u32 & self.mask;
        std::hint::select_unpredictable(position < self.len, position, position ^ self.half)
            as usize
    }

    #[inline(always)]
    pub fn bucket(&self, position: usize) -> Chunk {
        self.directory[position / Self::PER_PAGE].plus(position % Self::PER_PAGE * size_of::<B>())
    }

    #[inline(always)]
    pub fn home(&self, hash: u64) -> Chunk {
        self.bucket(self.position(hash))
    }

    /// How many low bits all the hashes at `position` have in common.
    pub fn depth(&self, position: usize) -> u32 {
        let half = self.half as usize;
        self.mask.count_ones() - u32::from(position < half && position + half >= self.len())
    }

    /// The bucket that holds the hashes of `position` while that does not exist.
    pub fn parent(position: usize) -> usize {
        position.checked_ilog2().map_or(0, |top_bit| position ^ 1 << top_bit)
    }

    /// Adds a bucket. The caller moves over what belongs there from its parent.
    pub fn push(&mut self, slab: &mut Slab, bucket: B) {
        if self.is_full() {
            self.directory.push(Chunk::at(slab.take_table_page(self.directory.len()), 0));
        }
        *slab.get_mut(self.bucket(self.len())) = bucket;
        self.set_len(self.len() + 1);
    }

    pub fn truncate(&mut self, slab: &mut Slab, len: usize) {
        self.set_len(len);
        self.directory
            .drain(len.div_ceil(Self::PER_PAGE)..)
            .for_each(|at| slab.give_page(at.page()));
    }

    fn set_len(&mut self, len: usize) {
        self.len = len as u32;
        (self.mask, self.half) =
            (self.len.next_power_of_two() - 1, self.len.next_power_of_two() / 2);
    }

    /// Moves `page` to the lowest free one, if it is this table's page at `position`.
    pub fn relocate(&mut self, slab: &mut Slab, page: PageId, position: usize) {
        if let Some(entry) = self.directory.get_mut(position).filter(|entry| entry.page() == page) {
            *entry = Chunk::at(slab.take_table_page(position), 0);
            slab.copy(Chunk::at(page, 0), *entry, PAGE_BYTES);
        }
    }

    pub fn check(&self, slab: &Slab) {
        assert_eq!(self.directory.len(), self.len().div_ceil(Self::PER_PAGE));
        for (position, start) in self.directory.iter().enumerate() {
            assert_eq!(slab.use_of(start.page()), PageUse::Table { position });
        }
    }
}
