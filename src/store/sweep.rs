//! Removing dead items that nobody asks for, a page at a time.
//!
//! Expiry visits only pages whose earliest deadline has passed. A flush visits every page once.

use std::time::Duration;

use super::Store;
use super::item::Header;
use super::pages::PageId;
use super::slab::PageUse;
use super::work::Work;
use crate::op::{Deadline, Time};

/// Background sweeps start at most this often, so that one visit to a page finds several dead
/// items and an idle core is seldom woken. A write that needs room does not wait for it.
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
}

impl Sweep {
    pub fn visit_all(&mut self, pages: usize) {
        (self.cursor, self.span, self.pages_left) = (self.cursor % pages, pages, pages);
    }
}

impl Store {
    #[inline]
    pub(super) fn sweep_due(&self) -> Option<Time> {
        let earliest = self.deadlines.earliest();
        if self.sweep.pages_left > 0 || earliest.has_passed(self.sweep.round) {
            return Some(Time::START);
        }
        (earliest != Deadline::NEVER)
            .then(|| earliest.time().max(self.sweep.round + ROUND_INTERVAL))
    }

    /// Sweeps one page if the background sweep is due.
    pub(super) fn sweep_in_rounds(&mut self, work: &mut Work) -> bool {
        let now = self.epoch.now();
        match self.sweep_due() {
            Some(Time::START) => {}
            Some(due) if due <= now => self.sweep.round = now,
            _ => return false,
        }
        self.sweep_for_room(work)
    }

    /// Sweeps one page if any may hold a dead item.
    #[inline(always)]
    pub(super) fn sweep_for_room(&mut self, work: &mut Work) -> bool {
        if self.epoch.has_passed(self.deadlines.earliest()) {
            self.sweep_page(self.deadlines.earliest_page(), work);
            work.spend(4 * Work::HOP);
            return true;
        }
        self.sweep_flushed(work)
    }

    #[inline(always)]
    pub(super) fn sweep_flushed(&mut self, work: &mut Work) -> bool {
        let sweep = &mut self.sweep;
        if sweep.pages_left == 0 {
            return false;
        }
        sweep.pages_left -= 1;
        sweep.cursor = (sweep.cursor + sweep.span - 1) % sweep.span;
        let page = PageId::from_index(sweep.cursor);
        if page.index() < self.slab.pages().top() {
            self.sweep_page(page, work);
        }
        work.spend(Work::LOOK);
        true
    }

    /// If the work runs out, the page is left due.
    fn sweep_page(&mut self, page: PageId, work: &mut Work) {
        let mut earliest = Deadline::NEVER;
        let mut dead = std::mem::take(&mut self.batch);
        if matches!(self.slab.use_of(page), PageUse::Chunks(class) if class.holds_items()) {
            for chunk in self.slab.chunks_on(page) {
                let header: &Header = self.slab.get(chunk);
                match self.epoch.death(header) {
                    Some(_) => dead.push((chunk, self.prepare_to_unlink(chunk))),
                    None => earliest = earliest.min(header.deadline()),
                }
                work.spend(Work::LOOK);
            }
        }
        for (done, (chunk, hash)) in dead.drain(..).enumerate() {
            if done > 0 && work.is_spent() {
                earliest = Deadline::PAST;
                break;
            }
            let links = self.reclaim(chunk, hash);
            work.spend(Work::ITEM + links * Work::HOP);
        }
        self.batch = dead;
        self.deadlines.set(page, earliest);
    }

    pub(super) fn sweep_will_reach(&self, page: PageId) -> bool {
        let Sweep { cursor, span, pages_left, .. } = self.sweep;
        self.epoch.has_passed(self.deadlines.of(page))
            || page.index() < span && (cursor + span - 1 - page.index()) % span < pages_left
    }
}
