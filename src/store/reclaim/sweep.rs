//! Removing dead items that nobody asks for, a page at a time.
//!
//! Expiry visits only pages whose earliest deadline has passed. A flush visits every page once.

use std::time::Duration;

use crate::op::{Deadline, KeyHash, Time};
use crate::store::arena::class::{ShownClass, SizeClass};
use crate::store::arena::item::Header;
use crate::store::arena::pages::PageId;
use crate::store::arena::slab::{Chunk, PageUse};
use crate::store::items::Items;
use crate::store::items::stats::{ClassStat, Stat};
use crate::store::work::Work;

/// Background sweeps start at most this often, so that one visit to a page finds several dead
/// items and an idle core is seldom woken. A write that needs memory does not wait for it.
const ROUND_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Debug, Default)]
pub struct Sweep {
    /// The latest round takes the deadlines up to this time.
    round: Time,
    /// After a flush the cursor goes down through the `span` pages there were, wrapping around.
    /// Another flush leaves it where it is, so that no series of flushes keeps it from a page.
    cursor: usize,
    span: usize,
    pages_left: usize,
    /// Scratch space for one page's dead items.
    dead: Vec<(Chunk, KeyHash)>,
}

impl Sweep {
    pub fn visit_all(&mut self, pages: usize) {
        (self.cursor, self.span, self.pages_left) = (self.cursor % pages, pages, pages);
    }

    #[inline]
    pub fn due(&self, items: &Items) -> Option<Time> {
        let earliest = items.deadlines().earliest();
        if self.pages_left > 0 || earliest.has_passed(self.round) {
            return Some(Time::START);
        }
        (earliest != Deadline::NEVER).then(|| earliest.time().max(self.round + ROUND_INTERVAL))
    }

    /// Sweeps one page if the background sweep is due.
    pub fn step_if_due(&mut self, items: &mut Items, work: &mut Work) -> bool {
        let now = items.now();
        match self.due(items) {
            Some(Time::START) => {}
            Some(due) if due <= now => {
                self.round = now;
                items.count(Stat::SweepRound);
            }
            _ => return false,
        }
        self.step(items, work)
    }

    /// Sweeps one page if any may hold a dead item.
    #[inline(always)]
    pub fn step(&mut self, items: &mut Items, work: &mut Work) -> bool {
        if items.epoch().has_passed(items.deadlines().earliest()) {
            self.sweep_page(items, items.deadlines().earliest_page(), work);
            work.spend(4 * Work::HOP);
            return true;
        }
        self.step_after_flush(items, work)
    }

    #[inline(always)]
    pub fn step_after_flush(&mut self, items: &mut Items, work: &mut Work) -> bool {
        if self.pages_left == 0 {
            return false;
        }
        self.pages_left -= 1;
        self.cursor = (self.cursor + self.span - 1) % self.span;
        let page = PageId::from_index(self.cursor);
        if page.index() < items.slab().pages().top() {
            self.sweep_page(items, page, work);
        }
        work.spend(Work::LOOK);
        true
    }

    /// If the work runs out, the page is left due.
    fn sweep_page(&mut self, items: &mut Items, page: PageId, work: &mut Work) {
        let mut earliest = Deadline::NEVER;
        let dead = &mut self.dead;
        dead.reserve_exact(SizeClass::MOST_PER_PAGE);
        if let PageUse::Chunks(class) = items.slab().use_of(page)
            && class.holds_items()
        {
            let mut checked = 0;
            for chunk in items.slab().chunks_on(page) {
                let header: &Header = items.header(chunk);
                match items.epoch().death(header) {
                    Some(_) => dead.push((chunk, items.prepare_to_unlink(chunk))),
                    None => earliest = earliest.min(items.epoch().deadline(header)),
                }
                checked += 1;
            }
            work.spend(checked * Work::LOOK);
            items.add_in(
                ShownClass::of_item(class.chunk_bytes()),
                ClassStat::SweepChecked,
                checked,
            );
        }
        for (done, (chunk, hash)) in dead.drain(..).enumerate() {
            if done > 0 && work.is_spent() {
                earliest = Deadline::PAST;
                break;
            }
            items.count_in(items.item(chunk).shown_class(), ClassStat::Swept);
            let links = items.reclaim(chunk, hash);
            work.spend(Work::ITEM + links * Work::HOP);
        }
        items.set_page_deadline(page, earliest);
    }

    /// Whether the sweep after a flush has yet to come to this page.
    pub fn will_reach(&self, page: PageId) -> bool {
        let Self { cursor, span, pages_left, .. } = *self;
        page.index() < span && (cursor + span - 1 - page.index()) % span < pages_left
    }
}
