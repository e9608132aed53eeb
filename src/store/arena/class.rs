//! Size classes: what a page is cut into.
//!
//! There is an item class for every way of dividing a page evenly into 7 to 512 chunks of a
//! multiple of 8 bytes. Larger values are chained, so three more classes cover all the rest.
//!
//! Classes of similar size form a group, and clients see only the groups.

pub const PAGE_BYTES: usize = 16 << 10;

/// Chunks are aligned to this, which lets a 32-bit handle address 32 GiB.
pub const GRAIN_BYTES: usize = 8;

const SMALLEST_BYTES: usize = 32;

/// The largest item chunk: a block's worth of value beside the longest key and header.
pub const LARGEST_HEAD_BYTES: usize = 2336;

pub const BLOCK_BYTES: usize = 2 << 10;
pub const BUCKET_BYTES: usize = 64;

/// A page or a block that is a link in a value's chain begins with two handles.
pub const LINK_BYTES: usize = 8;
pub const PAGE_DATA_BYTES: usize = PAGE_BYTES - LINK_BYTES;
pub const BLOCK_DATA_BYTES: usize = BLOCK_BYTES - LINK_BYTES;

/// A group's largest class exceeds its smallest by no more than one part in this many.
const GROUP_SPREAD: u16 = 5;

const ITEM_CLASSES: usize = {
    let (mut count, mut bytes) = (0, SMALLEST_BYTES);
    while bytes <= LARGEST_HEAD_BYTES {
        (count, bytes) = (count + 1, next_size(bytes));
    }
    count
};

/// The largest size of which a page holds as many as of the next size after `bytes`.
const fn next_size(bytes: usize) -> usize {
    PAGE_BYTES / (PAGE_BYTES / (bytes + GRAIN_BYTES)) / GRAIN_BYTES * GRAIN_BYTES
}

/// Each class's chunk size and chunks per page.
static GEOMETRY: [(u16, u16); SizeClass::COUNT] = {
    let mut table = [(0, 0); SizeClass::COUNT];
    let (mut class, mut item_bytes) = (0, SMALLEST_BYTES);
    while class < SizeClass::COUNT {
        let bytes = match SizeClass(class as u8) {
            SizeClass::BLOCK => BLOCK_BYTES,
            SizeClass::WHOLE_PAGE => PAGE_BYTES,
            SizeClass::OVERFLOW => BUCKET_BYTES,
            _ => item_bytes,
        };
        table[class] = (bytes as u16, (PAGE_BYTES / bytes) as u16);
        (class, item_bytes) = (class + 1, next_size(item_bytes));
    }
    table
};

static CLASS_BY_GRAINS: [SizeClass; LARGEST_HEAD_BYTES / GRAIN_BYTES + 1] = {
    let mut table = [SizeClass(0); LARGEST_HEAD_BYTES / GRAIN_BYTES + 1];
    let (mut grains, mut class) = (0, 0);
    while grains < table.len() {
        if grains * GRAIN_BYTES > GEOMETRY[class].0 as usize {
            class += 1;
        }
        table[grains] = SizeClass(class as u8);
        grains += 1;
    }
    table
};

/// Each class's group, which is numbered from 1. A link's class is a group of its own.
static GROUPS: [ShownClass; SizeClass::COUNT] = {
    let mut table = [ShownClass(0); SizeClass::COUNT];
    let (mut class, mut group, mut most_bytes) = (0, 0, 0);
    while class < SizeClass::COUNT {
        let bytes = GEOMETRY[class].0;
        if bytes > most_bytes || class >= ITEM_CLASSES {
            (group, most_bytes) = (group + 1, bytes + bytes / GROUP_SPREAD);
        }
        table[class] = ShownClass(group);
        class += 1;
    }
    table
};

/// Indexed by the item's size in grains, less one. The last entry serves all items longer than a
/// page.
static SHOWN_BY_LAST_GRAIN: [ShownClass; PAGE_BYTES / GRAIN_BYTES + 1] = {
    let mut table = [GROUPS[SizeClass::BLOCK.index()]; PAGE_BYTES / GRAIN_BYTES + 1];
    table[PAGE_BYTES / GRAIN_BYTES] = GROUPS[SizeClass::WHOLE_PAGE.index()];
    let mut grains = 1;
    while grains < CLASS_BY_GRAINS.len() {
        table[grains - 1] = GROUPS[CLASS_BY_GRAINS[grains].index()];
        grains += 1;
    }
    table
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SizeClass(u8);

impl SizeClass {
    /// The short links of a value's chain.
    pub const BLOCK: Self = Self(ITEM_CLASSES as u8);
    /// The long links of a value's chain.
    pub const WHOLE_PAGE: Self = Self(ITEM_CLASSES as u8 + 1);
    /// Index buckets that continue a full one.
    pub const OVERFLOW: Self = Self(ITEM_CLASSES as u8 + 2);
    pub const COUNT: usize = ITEM_CLASSES + 3;
    pub const MOST_PER_PAGE: usize = PAGE_BYTES / SMALLEST_BYTES;

    /// The smallest item class that holds `bytes`, at most [`LARGEST_HEAD_BYTES`].
    #[inline]
    pub fn holding(bytes: usize) -> Self {
        CLASS_BY_GRAINS[bytes.div_ceil(GRAIN_BYTES)]
    }

    pub fn all() -> impl Iterator<Item = Self> {
        (0..Self::COUNT).map(Self::from_index)
    }

    pub const fn from_index(index: usize) -> Self {
        Self(index as u8)
    }

    pub const fn index(self) -> usize {
        self.0 as usize
    }

    /// The classes of its group, largest first.
    #[inline]
    pub fn group(self) -> impl Iterator<Item = Self> + Clone {
        let is_member = move |index: &usize| GROUPS[*index] == GROUPS[self.index()];
        let end = self.index() + (self.index()..Self::COUNT).take_while(is_member).count();
        (0..end).rev().take_while(is_member).map(Self::from_index)
    }

    /// Whether an item that would fit this class may be in a chunk of `class`.
    #[inline]
    pub fn can_take(self, class: Self) -> bool {
        class == self || self.group().next() == Some(class)
    }

    pub const fn holds_items(self) -> bool {
        self.index() < ITEM_CLASSES
    }

    #[inline]
    pub fn chunk_bytes(self) -> usize {
        GEOMETRY[self.index()].0.into()
    }

    #[inline]
    pub fn chunks_per_page(self) -> usize {
        GEOMETRY[self.index()].1.into()
    }
}

/// A group of classes, which clients see as one class.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShownClass(u8);

impl ShownClass {
    /// Ids are below this, and 0 is not used.
    pub const END: usize = 32;

    /// Overflow buckets are part of the index, and not shown as a class.
    pub fn of_class(class: SizeClass) -> Option<Self> {
        (class != SizeClass::OVERFLOW).then(|| GROUPS[class.index()])
    }

    /// A chained item counts under the class of its links.
    #[inline(always)]
    pub fn of_item(footprint_bytes: usize) -> Self {
        SHOWN_BY_LAST_GRAIN[(footprint_bytes - 1).min(PAGE_BYTES) / GRAIN_BYTES]
    }

    pub const fn id(self) -> u8 {
        self.0
    }

    pub const fn index(self) -> usize {
        self.0 as usize % Self::END
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_smallest_class_that_holds_it() {
        for bytes in 1..=LARGEST_HEAD_BYTES {
            let smallest = SizeClass::all().find(|class| class.chunk_bytes() >= bytes);
            assert_eq!(Some(SizeClass::holding(bytes)), smallest);
            assert!(SizeClass::holding(bytes).holds_items());
        }
    }

    #[test]
    fn clients_see_ids_that_count_up_from_1() {
        let mut ids: Vec<_> =
            SizeClass::all().filter_map(ShownClass::of_class).map(|c| c.0).collect();
        ids.dedup();
        assert!(ids.len() < ShownClass::END && ids.into_iter().zip(1..).all(|(id, n)| id == n));
    }
}
