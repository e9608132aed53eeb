//! The arena, its pages and their chunks.
//!
//! A page in use serves one class, or one of the two hash tables. A class lists exactly those of
//! its pages that have a free chunk, and gives a page up the moment its last chunk is freed.
//! Nothing here fails for lack of memory: the caller reclaims it first.

use std::io;

use bytemuck::{Pod, Zeroable};

use super::class::{GRAIN_BYTES, PAGE_BYTES, SizeClass};
use super::pages::{PageId, Pages};
use super::region::Region;

const GRAINS_PER_PAGE: usize = PAGE_BYTES / GRAIN_BYTES;

/// A page's share of the limit: itself, its [`Page`], its deadline and its place in a directory.
pub const PAGE_COST_BYTES: usize = PAGE_BYTES + 32;

pub const LINE_BYTES: usize = 64;

/// How many of a class's pages are compared in looking for a sparse one.
const SPARSE_SAMPLE: usize = 8;

/// A new item takes its own class if that has this many pages, or if its group has as many for each
/// class. Otherwise it takes the group's largest, since part-empty pages would waste more than
/// rounding up does.
const PAGES_WORTH_A_CLASS: usize = 4;

/// A place in the arena, counted in grains. No chunk is at 0, where the index begins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
#[repr(transparent)]
pub struct Chunk(u32);

impl Chunk {
    pub const NONE: Self = Self(0);
    /// The first word of every free chunk. A chunk in use begins with a handle, which never has
    /// this value.
    const VACANT: Self = Self(u32::MAX);

    #[inline]
    pub const fn at(page: PageId, offset_bytes: usize) -> Self {
        Self((page.index() * GRAINS_PER_PAGE + offset_bytes / GRAIN_BYTES) as u32)
    }

    /// A place further along the same page.
    #[inline(always)]
    pub const fn plus(self, bytes: usize) -> Self {
        Self(self.0 + (bytes / GRAIN_BYTES) as u32)
    }

    #[inline]
    pub fn some(self) -> Option<Self> {
        (self != Self::NONE).then_some(self)
    }

    #[inline]
    pub const fn page(self) -> PageId {
        PageId::from_index(self.0 as usize / GRAINS_PER_PAGE)
    }

    /// A guess at the chunk some places further along a queue in which `next` follows this one.
    /// Following links costs a cache miss each, but items of one size mostly lie in their order.
    #[inline]
    pub const fn extrapolate(self, next: Self) -> Self {
        Self(next.0.wrapping_add(next.0.wrapping_sub(self.0).wrapping_mul(4)))
    }

    #[inline]
    const fn offset(self) -> usize {
        self.0 as usize * GRAIN_BYTES
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Vacancy {
    marker: Chunk,
    next: Chunk,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct Page {
    /// Neighbours in the class's list. A table's page keeps its place in the table in `next`.
    prev: PageId,
    next: PageId,
    vacant: Chunk,
    /// Ten bits each for the chunks in use and for those ever handed out, then the class.
    counts: u32,
}

impl Page {
    const USED: u32 = 1;
    const CARVED: u32 = 1 << 10;
    const OWNER: u32 = 1 << 20;
    const TABLE: usize = 0xff;

    fn owned_by(owner: usize) -> Self {
        Self { counts: owner as u32 * Self::OWNER, ..Self::zeroed() }
    }

    fn used(&self) -> usize {
        (self.counts % Self::CARVED) as usize
    }

    fn carved(&self) -> usize {
        (self.counts % Self::OWNER / Self::CARVED) as usize
    }

    fn owner(&self) -> usize {
        (self.counts / Self::OWNER) as usize
    }
}

/// What a page below the top is used for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PageUse {
    Free,
    Chunks(SizeClass),
    Table { position: usize },
}

/// One class's pages. Chunks come from the front of the list, where a page that was full joins
/// it, so the sparse ones drift to the back.
#[derive(Clone, Copy, Debug, Default)]
struct Shelf {
    front: PageId,
    back: PageId,
    pages: u32,
    free_chunks: u32,
}

#[derive(Debug)]
pub struct Slab {
    /// Counted in grains.
    arena: Region<u64>,
    table: Region<Page>,
    pages: Pages,
    shelves: [Shelf; SizeClass::COUNT],
    /// A bit for each class with a page's worth of free chunks.
    compactable: u128,
}

const _: () = assert!(size_of::<u64>() == GRAIN_BYTES);
const _: () = assert!(SizeClass::COUNT <= u128::BITS as usize && size_of::<Page>() == 16);

impl Slab {
    pub fn new(limit_pages: usize) -> io::Result<Self> {
        let mut pages = Pages::default();
        pages.set_limit(limit_pages);
        Ok(Self {
            arena: Region::new(limit_pages * GRAINS_PER_PAGE)?,
            table: Region::new(limit_pages)?,
            pages,
            shelves: [Shelf::default(); SizeClass::COUNT],
            compactable: 0,
        })
    }

    /// Makes sure of the address space for this many pages.
    pub fn reserve(&mut self, pages: usize) -> io::Result<()> {
        self.table.grow(pages)?;
        self.arena.grow(pages * GRAINS_PER_PAGE)
    }

    /// Gives back the address space past these pages, the limit and the pages in use.
    pub fn unreserve(&mut self, kept_pages: usize) -> io::Result<()> {
        let pages = kept_pages.max(self.pages.limit()).max(self.pages.top());
        self.arena.truncate(pages * GRAINS_PER_PAGE)
    }

    pub fn set_limit(&mut self, limit_pages: usize) -> io::Result<()> {
        self.reserve(limit_pages)?;
        self.pages.set_limit(limit_pages);
        Ok(())
    }

    pub fn use_huge_pages(&mut self, wanted: bool) {
        self.arena.use_huge_pages(wanted);
    }

    #[inline]
    pub fn pages(&self) -> &Pages {
        &self.pages
    }

    /// The arena from `chunk` on.
    #[inline(always)]
    pub fn bytes(&self, chunk: Chunk) -> &[u8] {
        bytemuck::cast_slice(&self.arena[chunk.0 as usize..])
    }

    #[inline(always)]
    pub fn bytes_mut(&mut self, chunk: Chunk) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.arena[chunk.0 as usize..])
    }

    #[inline(always)]
    pub fn get<T: Pod>(&self, chunk: Chunk) -> &T {
        self.arena.view(chunk.0)
    }

    #[inline(always)]
    pub fn get_mut<T: Pod>(&mut self, chunk: Chunk) -> &mut T {
        self.arena.view_mut(chunk.0)
    }

    pub fn copy(&mut self, from: Chunk, to: Chunk, bytes: usize) {
        self.bytes_mut(Chunk::NONE).copy_within(from.offset()..from.offset() + bytes, to.offset());
    }

    /// Starts loading the first `lines` cache lines of a chunk.
    #[inline(always)]
    pub fn prefetch(&self, chunk: Chunk, lines: usize) {
        (0..lines).for_each(|line| self.arena.prefetch(chunk.0 as usize, line * LINE_BYTES));
    }

    /// Starts loading about the first `bytes` of an item: at least its header and most keys, and at
    /// most a few cache lines. The addresses are spread evenly, which needs no branch.
    #[inline(always)]
    pub fn item_prefetcher(&self, bytes: usize) -> impl Fn(Chunk) {
        let step = bytes.clamp(80, 4 * LINE_BYTES) / 4;
        move |chunk: Chunk| (0..5).for_each(|at| self.arena.prefetch(chunk.0 as usize, at * step))
    }

    /// Starts loading what freeing `chunk` will need.
    #[inline(always)]
    pub fn prefetch_page_of(&self, chunk: Chunk) {
        self.table.prefetch(chunk.page().index(), 0);
    }

    #[inline]
    pub fn free_chunks(&self, class: SizeClass) -> usize {
        self.shelves[class.index()].free_chunks as usize
    }

    pub fn pages_of(&self, class: SizeClass) -> usize {
        self.shelves[class.index()].pages as usize
    }

    /// The class for an item that would fit `least`. While its group has few items, they share the
    /// pages of the largest class.
    #[inline(always)]
    pub fn class_for(&self, least: SizeClass) -> SizeClass {
        if self.pages_of(least) >= PAGES_WORTH_A_CLASS { least } else { self.class_in_group(least) }
    }

    fn class_in_group(&self, least: SizeClass) -> SizeClass {
        let mut group = least.group();
        let pages: usize = group.clone().map(|class| self.pages_of(class)).sum();
        let is_small = pages < group.clone().count() * PAGES_WORTH_A_CLASS;
        group.next().filter(|_| is_small).unwrap_or(least)
    }

    /// The class of a chunk that is in use.
    #[inline]
    pub fn class_of(&self, chunk: Chunk) -> SizeClass {
        SizeClass::from_index(self.table[chunk.page().index()].owner())
    }

    /// How many pages compaction would free.
    pub fn pages_to_compact(&self) -> usize {
        let classes = SizeClass::all().take_while(|class| self.compactable >> class.index() != 0);
        classes.map(|class| self.free_chunks(class) / class.chunks_per_page()).sum()
    }

    pub fn use_of(&self, id: PageId) -> PageUse {
        match self.table[id.index()].owner() {
            _ if self.pages.is_hole(id) => PageUse::Free,
            Page::TABLE => PageUse::Table { position: self.table[id.index()].next.index() },
            class => PageUse::Chunks(SizeClass::from_index(class)),
        }
    }

    /// The chunks in use on a page of chunks.
    pub fn chunks_on(&self, id: PageId) -> impl Iterator<Item = Chunk> {
        self.every_nth_chunk_on(id, 0, 1)
    }

    /// The first chunk in use after `last`, or on the page if that is none.
    pub fn next_chunk_on(&self, id: PageId, last: Chunk) -> Option<Chunk> {
        let chunk_bytes = SizeClass::from_index(self.table[id.index()].owner()).chunk_bytes();
        let first = last.some().map_or(0, |last| last.offset() % PAGE_BYTES / chunk_bytes + 1);
        self.every_nth_chunk_on(id, first, 1).next()
    }

    /// The chunks in use among every `stride`th of a page, from the one at `first` on.
    #[inline]
    pub fn every_nth_chunk_on(
        &self,
        id: PageId,
        first: usize,
        stride: usize,
    ) -> impl Iterator<Item = Chunk> {
        let page = &self.table[id.index()];
        let chunk_bytes = SizeClass::from_index(page.owner()).chunk_bytes();
        (first..page.carved())
            .step_by(stride)
            .map(move |at| Chunk::at(id, at * chunk_bytes))
            .filter(|&chunk| *self.get::<Chunk>(chunk) != Chunk::VACANT)
    }

    /// The caller must write a handle to the chunk's first word, so that it no longer looks free.
    #[inline(always)]
    pub fn allocate(&mut self, class: SizeClass) -> Chunk {
        let id = self.shelves[class.index()].front.some().unwrap_or_else(|| self.add_page(class));
        let page = &mut self.table[id.index()];
        let chunk = if let Some(chunk) = page.vacant.some() {
            page.vacant = self.arena.view::<Vacancy>(chunk.0).next;
            chunk
        } else {
            page.counts += Page::CARVED;
            Chunk::at(id, (page.carved() - 1) * class.chunk_bytes())
        };
        page.counts += Page::USED;
        if page.used() == class.chunks_per_page() {
            self.unlist(class, id);
        }
        if self.free_chunks(class) == class.chunks_per_page() {
            self.flip_compactable(class);
        }
        self.shelves[class.index()].free_chunks -= 1;
        chunk
    }

    #[inline(always)]
    pub fn free(&mut self, chunk: Chunk) {
        let id = chunk.page();
        let page = &mut self.table[id.index()];
        let (class, was_used) = (SizeClass::from_index(page.owner()), page.used());
        let next = std::mem::replace(&mut page.vacant, chunk);
        page.counts -= Page::USED;
        *self.get_mut(chunk) = Vacancy { marker: Chunk::VACANT, next };
        self.shelves[class.index()].free_chunks += 1;
        if self.free_chunks(class) == class.chunks_per_page() {
            self.flip_compactable(class);
        }
        if was_used == class.chunks_per_page() {
            self.list(class, id);
        }
        if was_used == 1 {
            self.remove_page(class, id);
        }
    }

    #[inline(never)]
    fn remove_page(&mut self, class: SizeClass, id: PageId) {
        self.withdraw(class, id);
        self.pages.give(id);
    }

    pub fn take_table_page(&mut self, position: usize) -> PageId {
        let id = self.pages.take();
        self.table[id.index()] =
            Page { next: PageId::from_index(position), ..Page::owned_by(Page::TABLE) };
        id
    }

    /// Frees a table's page, or one that was withdrawn from its class.
    pub fn give_page(&mut self, id: PageId) {
        self.pages.give(id);
    }

    #[inline(always)]
    pub fn can_compact(&self) -> bool {
        self.compactable != 0
    }

    /// A sparse page whose chunks would all fit on the other pages of its class.
    #[inline]
    pub fn page_to_compact(&self) -> Option<PageId> {
        let shelf = self.shelves.get(self.compactable.trailing_zeros() as usize)?;
        std::iter::successors(shelf.back.some(), |id| self.table[id.index()].prev.some())
            .take(SPARSE_SAMPLE)
            .min_by_key(|id| self.table[id.index()].used())
    }

    /// Takes a page out of its class. Its chunks stay readable, but may not be freed.
    pub fn withdraw(&mut self, class: SizeClass, id: PageId) {
        let free = class.chunks_per_page() - self.table[id.index()].used();
        if free > 0 {
            self.unlist(class, id);
        }
        self.shelves[class.index()].pages -= 1;
        self.count_free(class, -(free as i32));
    }

    /// Returns up to `most` free pages at the top to the kernel.
    pub fn lower_top(&mut self, most: usize) {
        let old_top = self.pages.top();
        let top = old_top - (0..most).map_while(|_| self.pages.pop_hole()).count();
        self.arena.release(top * GRAINS_PER_PAGE..old_top * GRAINS_PER_PAGE);
        self.table.release(top..old_top);
    }

    fn add_page(&mut self, class: SizeClass) -> PageId {
        let id = self.pages.take();
        self.table[id.index()] = Page::owned_by(class.index());
        self.shelves[class.index()].pages += 1;
        self.count_free(class, class.chunks_per_page() as i32);
        self.list(class, id);
        id
    }

    #[inline]
    fn count_free(&mut self, class: SizeClass, change: i32) {
        let (free, per_page) = (self.free_chunks(class), class.chunks_per_page());
        let now_free = free.wrapping_add_signed(change as isize);
        self.shelves[class.index()].free_chunks = now_free as u32;
        if (free >= per_page) != (now_free >= per_page) {
            self.flip_compactable(class);
        }
    }

    #[cold]
    fn flip_compactable(&mut self, class: SizeClass) {
        self.compactable ^= 1 << class.index();
    }

    #[inline(always)]
    fn list(&mut self, class: SizeClass, id: PageId) {
        let shelf = &mut self.shelves[class.index()];
        let next = std::mem::replace(&mut shelf.front, id);
        match next.some() {
            Some(next) => self.table[next.index()].prev = id,
            None => shelf.back = id,
        }
        let page = &mut self.table[id.index()];
        (page.prev, page.next) = (PageId::NONE, next);
    }

    #[inline(always)]
    fn unlist(&mut self, class: SizeClass, id: PageId) {
        let shelf = &mut self.shelves[class.index()];
        let Page { prev, next, .. } = self.table[id.index()];
        match prev.some() {
            Some(prev) => self.table[prev.index()].next = next,
            None => shelf.front = next,
        }
        match next.some() {
            Some(next) => self.table[next.index()].prev = prev,
            None => shelf.back = prev,
        }
    }

    /// Checks every list and count, and returns the chunks in use in order of address.
    pub fn check(&self) -> Vec<Chunk> {
        self.pages.check();
        let mut in_use = Vec::new();
        let mut found = [(0, 0, 0); SizeClass::COUNT];
        for id in (0..self.pages.top()).map(PageId::from_index) {
            let PageUse::Chunks(class) = self.use_of(id) else { continue };
            let (page, before) = (&self.table[id.index()], in_use.len());
            in_use.extend(self.chunks_on(id));
            assert!(page.used() > 0 && page.carved() <= class.chunks_per_page());
            assert_eq!(in_use.len() - before, page.used());
            let vacant = std::iter::successors(page.vacant.some(), |&chunk| {
                let vacancy = self.get::<Vacancy>(chunk);
                assert_eq!((chunk.page(), vacancy.marker), (id, Chunk::VACANT));
                vacancy.next.some()
            });
            assert_eq!(vacant.take(GRAINS_PER_PAGE).count(), page.carved() - page.used());
            let (pages, free_chunks, listed) = &mut found[class.index()];
            *pages += 1;
            *free_chunks += class.chunks_per_page() - page.used();
            *listed += usize::from(page.used() < class.chunks_per_page());
        }
        for (class, found) in SizeClass::all().zip(found) {
            assert_eq!(
                (self.pages_of(class), self.free_chunks(class), self.check_list(class)),
                found
            );
            let is_compactable = self.compactable >> class.index() & 1 == 1;
            assert_eq!(is_compactable, self.free_chunks(class) >= class.chunks_per_page());
        }
        in_use
    }

    fn check_list(&self, class: SizeClass) -> usize {
        let shelf = &self.shelves[class.index()];
        let (mut len, mut prev, mut next) = (0, PageId::NONE, shelf.front);
        while let Some(id) = next.some() {
            let page = &self.table[id.index()];
            assert_eq!((self.use_of(id), page.prev), (PageUse::Chunks(class), prev));
            assert!(page.used() < class.chunks_per_page());
            (len, prev, next) = (len + 1, id, page.next);
        }
        assert_eq!(shelf.back, prev);
        len
    }
}
