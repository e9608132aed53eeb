//! The audit: no page, chunk or index entry is lost or counted twice.

use super::item::Item;
use super::pages::PageId;
use super::slab::PageUse;
use super::tally::Sizes;
use super::{Store, chain};

impl Store {
    /// Panics unless all accounting adds up. It reads the whole store, so it is for tests.
    pub fn check(&self) {
        let in_use = self.slab.check();
        let (mut items, mut owned, index_pages) = self.index.check(&self.slab, &self.hasher);
        let mut queued = self.lru.check(&self.slab);
        items.sort_unstable();
        queued.sort_unstable();
        assert!(items == queued, "the index and the queues hold different items");

        let mut sizes = Sizes::default();
        for &chunk in &items {
            let item = Item::at(&self.slab, chunk);
            chain::check(&self.slab, chunk, &mut owned);
            sizes.add(item.footprint_bytes());
            assert!(self.deadlines.of(chunk.page()) <= item.header.deadline());
            let is_dead = self.epoch.death(item.header).is_some();
            assert!(!is_dead || self.sweep_will_reach(chunk.page()), "a dead item would stay");
        }
        assert!(sizes == *self.sizes, "the sizes that were counted are not those stored");
        self.deadlines.check();

        owned.extend(items);
        owned.sort_unstable();
        assert!(owned == in_use, "a chunk is lost or has two owners");

        let pages = (0..self.slab.pages().top()).map(PageId::from_index);
        let in_tables =
            pages.filter(|&page| matches!(self.slab.use_of(page), PageUse::Table { .. }));
        assert_eq!(in_tables.count(), index_pages + self.history.check(&self.slab));
        assert_eq!(self.spared, None);
    }
}
