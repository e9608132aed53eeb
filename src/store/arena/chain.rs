//! Values too large for one chunk.
//!
//! A value runs through whole pages, then 2 KiB blocks, and ends in its item's own chunk. Every
//! link is full, so only the item's chunk is ever rounded up, and an append keeps the whole pages
//! where they are. Each link points both ways, so that it can be moved.

use std::fmt;

use bytemuck::{Pod, Zeroable};

use super::class::{BLOCK_BYTES, LINK_BYTES, PAGE_BYTES, PAGE_DATA_BYTES, SizeClass};
use super::item::{self, Item, Shape};
use super::slab::{Chunk, LINE_BYTES, PageUse, Slab};
use crate::op::{Value, bulk};

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
struct ChainLink {
    /// The previous link, or the item for the first link. An orphan's first link has none.
    prev: Chunk,
    next: Chunk,
}

const _: () = assert!(size_of::<ChainLink>() == LINK_BYTES);

/// A value where it lies in the store.
#[derive(Clone, Copy)]
pub struct StoredValue<'a> {
    slab: &'a Slab,
    first: Option<Chunk>,
    len: u32,
    inline: &'a [u8],
}

impl<'a> StoredValue<'a> {
    #[inline(always)]
    pub(in crate::store) fn of(slab: &'a Slab, item: Item<'a>) -> Self {
        Self { slab, first: item.first_link(), len: item.len() as u32, inline: item.inline() }
    }

    /// A value that lies outside the slab.
    pub(in crate::store) fn elsewhere(slab: &'a Slab, bytes: &'a [u8]) -> Self {
        Self { slab, first: None, len: bytes.len() as u32, inline: bytes }
    }
}

impl Value for StoredValue<'_> {
    #[inline]
    fn pieces<'v>(&'v self, mut each: impl FnMut(&'v [u8])) {
        if let Some(first) = self.first {
            prefetch_blocks(self.slab, first);
            for link in links(self.slab, self.first) {
                // The processor would begin to load the next link only once its copy has begun.
                self.slab.prefetch(self.slab.get::<ChainLink>(link).next, BLOCK_BYTES / LINE_BYTES);
                each(data(self.slab, link));
            }
        }
        each(self.inline);
    }
}

impl fmt::Debug for StoredValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "StoredValue({} bytes)", self.len)
    }
}

#[inline]
pub(super) fn links(slab: &Slab, first: Option<Chunk>) -> impl Iterator<Item = Chunk> {
    std::iter::successors(first, |&link| next(slab, link).some())
}

/// The link after `link`, or none. Each step costs a cache miss, so this also starts loading the
/// places where later links are likely to be.
#[inline]
pub(super) fn next(slab: &Slab, link: Chunk) -> Chunk {
    let next = slab.get::<ChainLink>(link).next;
    if next.some().is_some_and(|next| next.page() != link.page()) {
        slab.prefetch(link.extrapolate(next), 1);
        prefetch_blocks(slab, next);
    }
    next
}

/// The blocks of one value mostly share a page.
#[inline]
fn prefetch_blocks(slab: &Slab, link: Chunk) {
    if slab.class_of(link) == SizeClass::BLOCK {
        let offsets = (0..PAGE_BYTES).step_by(BLOCK_BYTES);
        offsets.for_each(|offset| slab.prefetch(Chunk::at(link.page(), offset), 1));
    }
}

/// The part of its value that a link holds.
#[inline]
pub(super) fn data(slab: &Slab, link: Chunk) -> &[u8] {
    &slab.bytes(link)[LINK_BYTES..slab.class_of(link).chunk_bytes()]
}

/// Frees `first` and the links after it, and says how many they were.
#[inline]
pub(super) fn free(slab: &mut Slab, first: Option<Chunk>) -> usize {
    let (mut rest, mut count) = (first, 0);
    while let Some(link) = rest {
        (rest, count) = (next(slab, link).some(), count + 1);
        slab.free(link);
    }
    count
}

/// Fills the chain that begins with `first` from the front of `value`, and returns the rest.
pub fn overwrite<'v>(slab: &mut Slab, first: Chunk, mut value: &'v [u8]) -> &'v [u8] {
    prefetch_blocks(slab, first);
    let mut rest = Some(first);
    while let Some(link) = rest {
        let end = slab.class_of(link).chunk_bytes();
        let piece;
        (piece, value) = value.split_at(end - LINK_BYTES);
        bulk::copy(&mut slab.bytes_mut(link)[LINK_BYTES..end], piece);
        rest = next(slab, link).some();
    }
    value
}

/// Makes an orphan of the chain that begins with `first`.
pub(super) fn disown(slab: &mut Slab, first: Chunk) {
    slab.get_mut::<ChainLink>(first).prev = Chunk::NONE;
}

/// Copies the whole pages of `value` to a new orphan. Returns its first link and the rest.
pub(super) fn write_orphan<'v>(slab: &mut Slab, value: &'v [u8]) -> (Chunk, &'v [u8]) {
    let (pages, rest) = value.as_chunks::<PAGE_DATA_BYTES>();
    let orphan = take_pages(slab, pages.len());
    fill_pages(slab, orphan).zip(pages).for_each(|(to, from)| bulk::copy(to, from));
    (orphan.first, rest)
}

/// Chains `count` free pages, which belong to no item yet.
pub fn take_pages(slab: &mut Slab, count: usize) -> KeptPages {
    let mut pages = KeptPages { count, ..KeptPages::default() };
    for _ in 0..count {
        let link = slab.allocate(SizeClass::WHOLE_PAGE);
        *slab.get_mut(link) = ChainLink { prev: pages.last, next: Chunk::NONE };
        match std::mem::replace(&mut pages.last, link).some() {
            Some(prev) => slab.get_mut::<ChainLink>(prev).next = link,
            None => pages.first = link,
        }
    }
    pages
}

/// The space for data in each of the pages from [`take_pages`]. The lowest free page is always taken
/// first, so they lie in order of address.
pub fn fill_pages(slab: &mut Slab, pages: KeptPages) -> impl Iterator<Item = &mut [u8]> {
    let mut arena = slab.bytes_mut(Chunk::NONE).as_chunks_mut::<PAGE_BYTES>().0.iter_mut();
    let (mut passed, mut next) = (0, pages.first);
    std::iter::from_fn(move || {
        let index = next.some()?.page().index();
        let (link, data) = arena.nth(index - passed)?.split_at_mut(LINK_BYTES);
        (passed, next) = (index + 1, bytemuck::from_bytes::<ChainLink>(link).next);
        Some(data)
    })
}

/// Frees the pages from [`take_pages`].
pub fn free_pages(slab: &mut Slab, pages: KeptPages) {
    free(slab, pages.first.some());
}

/// Updates the chain of an item that was copied to `new`.
pub fn item_moved(slab: &mut Slab, new: Chunk) {
    if let Some(first) = Item::at(slab, new).first_link() {
        slab.get_mut::<ChainLink>(first).prev = new;
    }
}

/// Updates the neighbours of a link that was copied to `new`.
pub fn link_moved(slab: &mut Slab, new: Chunk) {
    let ChainLink { prev, next } = *slab.get(new);
    if let Some(prev) = prev.some() {
        point(slab, prev, new);
    }
    if let Some(next) = next.some() {
        slab.get_mut::<ChainLink>(next).prev = new;
    }
}

/// Walks from a chunk in use back along its chain, to the item if there still is one.
pub fn toward_item(slab: &Slab, from: Chunk) -> impl Iterator<Item = Chunk> {
    let before =
        |&chunk: &Chunk| (!is_item(slab, chunk)).then(|| slab.get::<ChainLink>(chunk).prev)?.some();
    std::iter::successors(Some(from), before)
}

pub fn is_item(slab: &Slab, chunk: Chunk) -> bool {
    matches!(slab.use_of(chunk.page()), PageUse::Chunks(class) if class.holds_items())
}

/// Makes `link` the one that follows an item or another link.
fn point(slab: &mut Slab, from: Chunk, link: Chunk) {
    match is_item(slab, from) {
        true => item::set_first_link(slab, from, link),
        false => slab.get_mut::<ChainLink>(from).next = link,
    }
}

/// The whole pages of a value that has no item.
#[derive(Clone, Copy, Debug, Default)]
pub struct KeptPages {
    first: Chunk,
    last: Chunk,
    count: usize,
}

/// Takes a value apart: its whole pages stay, and the rest is appended to `rest` and freed.
pub fn dismantle(slab: &mut Slab, chunk: Chunk, rest: &mut Vec<u8>) -> KeptPages {
    let item = Item::at(slab, chunk);
    let (first, count) = (item.first_link(), item.shape().pages);
    let last = links(slab, first).take(count).last();
    let blocks = last.map_or(first, |last| slab.get::<ChainLink>(last).next.some());
    links(slab, blocks).for_each(|block| rest.extend_from_slice(data(slab, block)));
    rest.extend_from_slice(item.inline());
    free(slab, blocks);
    KeptPages { first: first.unwrap_or_default(), last: last.unwrap_or_default(), count }
}

/// Fills in the value of a newly laid out item, taking links as it reaches them.
#[derive(Debug)]
pub struct ChainWriter {
    item: Chunk,
    /// The last link so far, or the item.
    last: Chunk,
    pages_left: usize,
    blocks_left: usize,
    /// What is still empty of the last link.
    space: std::ops::Range<usize>,
    inline_written: usize,
}

impl ChainWriter {
    pub fn new(item: Chunk, shape: &Shape) -> Self {
        let (pages_left, blocks_left) = (shape.pages, shape.blocks);
        Self { item, last: item, pages_left, blocks_left, space: 0..0, inline_written: 0 }
    }

    pub fn write(&mut self, slab: &mut Slab, mut data: &[u8]) {
        while !data.is_empty() && (!self.space.is_empty() || self.extend(slab)) {
            let (now, later) = data.split_at(data.len().min(self.space.len()));
            bulk::copy(&mut slab.bytes_mut(self.last)[self.space.start..][..now.len()], now);
            self.space.start += now.len();
            data = later;
        }
        item::inline_mut(slab, self.item)[self.inline_written..][..data.len()]
            .copy_from_slice(data);
        self.inline_written += data.len();
    }

    /// Begins the value with `pages`, as they are.
    pub fn adopt(&mut self, slab: &mut Slab, pages: KeptPages) {
        if pages.count > 0 {
            item::set_first_link(slab, self.item, pages.first);
            item_moved(slab, self.item);
            slab.get_mut::<ChainLink>(pages.last).next = Chunk::NONE;
            self.last = pages.last;
            self.pages_left -= pages.count;
        }
    }

    /// Writes what `pages` hold and frees each as it goes, so a value never takes memory twice.
    pub fn drain(&mut self, slab: &mut Slab, pages: KeptPages) {
        let mut page = pages.first;
        for _ in 0..pages.count {
            let data: [u8; PAGE_BYTES] = *slab.bytes(page).first_chunk().expect("a whole page");
            let next = slab.get::<ChainLink>(page).next;
            slab.free(std::mem::replace(&mut page, next));
            self.write(slab, &data[LINK_BYTES..]);
        }
    }

    fn extend(&mut self, slab: &mut Slab) -> bool {
        let (class, left) = match (self.pages_left, self.blocks_left) {
            (0, 0) => return false,
            (0, _) => (SizeClass::BLOCK, &mut self.blocks_left),
            _ => (SizeClass::WHOLE_PAGE, &mut self.pages_left),
        };
        *left -= 1;
        let link = slab.allocate(class);
        *slab.get_mut(link) = ChainLink { prev: self.last, next: Chunk::NONE };
        point(slab, self.last, link);
        (self.last, self.space) = (link, LINK_BYTES..class.chunk_bytes());
        true
    }
}

/// Checks that an item's chunks are those of its shape, and adds its links to `owned`.
pub fn check(slab: &Slab, chunk: Chunk, owned: &mut Vec<Chunk>) {
    let item = Item::at(slab, chunk);
    let shape = item.shape();
    assert!(shape.head.can_take(slab.class_of(chunk)));
    assert_eq!(
        (item.inline().len(), item.footprint_bytes()),
        (shape.inline_len, shape.footprint_bytes)
    );
    let (mut prev, mut count) = (chunk, 0);
    for link in links(slab, item.first_link()) {
        let class = if count < shape.pages { SizeClass::WHOLE_PAGE } else { SizeClass::BLOCK };
        assert_eq!(
            (slab.use_of(link.page()), slab.get::<ChainLink>(link).prev),
            (PageUse::Chunks(class), prev)
        );
        owned.push(link);
        (prev, count) = (link, count + 1);
    }
    assert_eq!(count, shape.pages + shape.blocks);
}
