//! How a store's items were spread over size classes, and the size of its index.
//!
//! Both depend on the order in which the items came. A store that is full and may not evict has no
//! page to spare, so its items are only sure to fit again if they are laid out as before.

use crate::store::arena::class::SizeClass;
use crate::store::arena::slab::{PAGE_COST_BYTES, Slab};
use crate::store::items::Items;

#[derive(Clone, Debug)]
pub struct SavedLayout {
    pages: u32,
    buckets: u32,
    /// The items of each class that are yet to be placed.
    items: [u32; SizeClass::COUNT],
}

impl SavedLayout {
    pub(in crate::store) fn of(items: &Items) -> Self {
        let slab = items.slab();
        let in_use = |class: SizeClass| {
            (slab.pages_of(class) * class.chunks_per_page() - slab.free_chunks(class)) as u32
        };
        Self {
            pages: (slab.pages().used() - slab.pages_to_compact()) as u32,
            buckets: items.index().buckets() as u32,
            items: std::array::from_fn(|index| in_use(SizeClass::from_index(index))),
        }
    }

    /// `docs/memory-file.md` describes the bytes.
    pub fn encode(&self) -> Vec<u8> {
        let classes = SizeClass::all().filter(|class| class.holds_items());
        let pairs = classes.map(|class| [class.chunk_bytes() as u32, self.items[class.index()]]);
        let numbers = [[self.pages, self.buckets]].into_iter().chain(pairs).flatten();
        numbers.flat_map(u32::to_le_bytes).collect()
    }

    /// `None` unless the classes are this release's.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let mut numbers = bytes.as_chunks().0.iter().map(|&number| u32::from_le_bytes(number));
        let (pages, buckets) = (numbers.next()?, numbers.next()?);
        let mut items = [0; SizeClass::COUNT];
        for class in SizeClass::all().filter(|class| class.holds_items()) {
            numbers.next().filter(|&bytes| bytes as usize == class.chunk_bytes())?;
            items[class.index()] = numbers.next()?;
        }
        Some(Self { pages, buckets, items })
    }

    /// The limit that the store would just fit.
    pub fn limit_bytes(&self) -> usize {
        self.pages as usize * PAGE_COST_BYTES
    }

    pub(super) fn buckets(&self) -> usize {
        self.buckets as usize
    }

    /// The class for the next item that would fit `least`: that one or its group's largest,
    /// whichever the saved layout still has a place in.
    pub(super) fn take_place(&mut self, least: SizeClass, slab: &Slab) -> SizeClass {
        let mut choices = [Some(least), least.group().next()].into_iter().flatten();
        let open = choices.find(|class| self.items[class.index()] > 0);
        open.inspect(|class| self.items[class.index()] -= 1)
            .unwrap_or_else(|| slab.class_for(least))
    }
}
