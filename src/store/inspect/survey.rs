//! Estimates what the memory holds from a sample of it, a slice at a time.
//!
//! Probes fall evenly on the pages, so an item is found the more often the larger it is, and a few
//! large values cannot hide among many small ones. A store with fewer chunks than probes is counted
//! exactly.

use crate::op::Time;
use crate::store::arena::chain;
use crate::store::arena::class::{BLOCK_BYTES, PAGE_BYTES, SizeClass};
use crate::store::arena::item::Item;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::PageUse;
use crate::store::items::Items;
use crate::store::work::Work;

/// A probe that lands further along a value than this is dropped, and the nearer ones count more.
const MOST_LINKS_FOLLOWED: usize = 32;

#[derive(Clone, Debug)]
pub struct Survey {
    probes: usize,
    /// The first page that has yet to be sampled.
    next_page: usize,
    rng: fastrand::Rng,
}

impl Survey {
    /// One that takes about this many probes, at places that the seed chooses.
    pub fn new(probes: usize, seed: u64) -> Self {
        Self { probes: probes.max(1), next_page: 0, rng: fastrand::Rng::with_seed(seed) }
    }

    pub(in crate::store) fn advance(
        &mut self,
        items: &Items,
        now: Time,
        mut visit: impl FnMut(&[u8], f64, usize),
    ) -> bool {
        let (slab, epoch, mut work) = (items.slab(), items.epoch().at(now), Work::slice());
        let top = slab.pages().top();
        let (page_stride, probes_per_page) =
            ((top / self.probes).max(1), self.probes.div_ceil(top));
        while self.next_page < top && !work.is_spent() {
            let pages = self.next_page..top.min(self.next_page + page_stride);
            self.next_page = pages.end;
            work.spend(Work::HOP);
            let page = PageId::from_index(self.rng.usize(pages.clone()));
            let PageUse::Chunks(class) = slab.use_of(page) else { continue };
            let stride = class.chunks_per_page().div_ceil(probes_per_page);
            let bytes_per_probe = (pages.len() * stride * class.chunk_bytes()) as f64;
            for chunk in slab.every_nth_chunk_on(page, self.rng.usize(..stride), stride) {
                let head = match class {
                    SizeClass::OVERFLOW => break,
                    _ => chain::toward_item(slab, chunk)
                        .take(1 + MOST_LINKS_FOLLOWED)
                        .inspect(|_| work.spend(Work::ITEM))
                        .find(|&chunk| chain::is_item(slab, chunk)),
                };
                let Some(item) = head.map(|head| Item::at(slab, head)) else { continue };
                if epoch.death(item.header).is_none() {
                    let count = bytes_per_probe / findable_bytes(item) as f64;
                    visit(item.key(), count, item.footprint_bytes());
                }
            }
        }
        self.next_page >= top
    }
}

/// The memory in which a probe finds this item.
fn findable_bytes(item: Item<'_>) -> usize {
    let shape = item.shape();
    let pages = shape.pages.min(MOST_LINKS_FOLLOWED);
    let blocks = shape.blocks.min(MOST_LINKS_FOLLOWED - pages);
    shape.head.chunk_bytes() + pages * PAGE_BYTES + blocks * BLOCK_BYTES
}
