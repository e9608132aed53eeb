//! The audit: no page, chunk or index entry is lost or counted twice.

use crate::op::Deadline;
use crate::store::arena::chain;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::PageUse;
use crate::store::expiry::epoch::Death;
use crate::store::flash;
use crate::store::items::Items;
use crate::store::items::stats::Sizes;
use crate::store::reclaim::Reclaimer;

pub fn check(items: &Items, reclaimer: &Reclaimer) {
    let in_use = items.slab().check();
    let (mut indexed, mut owned, index_pages) = items.index().check(items.slab(), items.hasher());
    let mut queued = items.lru().check(items.slab());
    indexed.sort_unstable();
    queued.sort_unstable();
    assert!(indexed == queued, "the index and the queues hold different items");

    let mut sizes = Sizes::default();
    for &chunk in &indexed {
        let item = items.item(chunk);
        chain::check(items.slab(), chunk, &mut owned);
        sizes.add(item.footprint_bytes());
        let will_go = match items.epoch().death(item.header) {
            Some(Death::Flushed) => {
                reclaimer.will_sweep_flushed(chunk.page())
                    || items.deadlines().covers(chunk.page(), Deadline::at(items.now()))
            }
            _ => items.deadlines().covers(chunk.page(), items.epoch().deadline(item.header)),
        };
        assert!(will_go, "a dead item would stay");
    }
    assert!(sizes == *items.sizes(), "the sizes that were counted are not those stored");
    items.deadlines().check();
    flash::check(items);
    items.compression().inspect(|it| it.check(indexed.iter().map(|&chunk| items.item(chunk))));

    items.pins().check(items.slab(), &mut owned);
    owned.extend(indexed);
    owned.sort_unstable();
    assert!(owned == in_use, "a chunk is lost or has two owners");

    let pages = (0..items.slab().pages().top()).map(PageId::from_index);
    let in_tables =
        pages.filter(|&page| matches!(items.slab().use_of(page), PageUse::Table { .. }));
    assert_eq!(in_tables.count(), index_pages + items.ghosts().check(items.slab()));
    assert_eq!(items.exempt(), None);
}
