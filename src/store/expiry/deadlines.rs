//! Each page's earliest deadline, in a three-level tree that finds a due page without a scan.
//!
//! A page's entry is never later than the coarse tick in which any item on it expires. It may be
//! earlier, which costs one needless sweep. Every node is the earliest of its children.

use std::io;

use crate::op::{Deadline, Time};
use crate::store::arena::pages::PageId;
use crate::store::arena::region::Region;

const FAN_OUT: usize = 128;

/// Coarse ticks with their bits inverted: earlier is greater, and untouched memory means never.
type Earliness = u32;

#[inline]
fn earliness_of(deadline: Deadline) -> Earliness {
    let ticks = deadline.time().micros().div_ceil(Deadline::COARSE_TICK_MICROS);
    !u32::try_from(ticks).unwrap_or(u32::MAX)
}

#[inline]
fn deadline_of(earliness: Earliness) -> Deadline {
    match earliness {
        0 => Deadline::NEVER,
        _ => Deadline::at(Time::from_micros(u64::from(!earliness) * Deadline::COARSE_TICK_MICROS)),
    }
}

#[derive(Debug)]
pub struct Deadlines {
    pages: Region<Earliness>,
    groups: Vec<Earliness>,
    regions: Vec<Earliness>,
    root: Earliness,
}

fn children(level: &[Earliness], parent: usize) -> &[Earliness] {
    level.chunks(FAN_OUT).nth(parent).unwrap_or_default()
}

fn most(nodes: &[Earliness]) -> Earliness {
    nodes.iter().fold(0, |most, &earliness| most.max(earliness))
}

impl Deadlines {
    pub fn new(pages: usize) -> io::Result<Self> {
        let mut tree =
            Self { pages: Region::new(pages)?, groups: vec![], regions: vec![], root: 0 };
        tree.grow(pages)?;
        Ok(tree)
    }

    pub fn grow(&mut self, pages: usize) -> io::Result<()> {
        self.pages.grow(pages)?;
        self.groups.resize(self.pages.len().div_ceil(FAN_OUT), 0);
        self.regions.resize(self.groups.len().div_ceil(FAN_OUT), 0);
        Ok(())
    }

    #[inline]
    pub fn earliest(&self) -> Deadline {
        deadline_of(self.root)
    }

    /// Whether the page will be swept by the tick in which this deadline passes.
    pub fn covers(&self, page: PageId, deadline: Deadline) -> bool {
        self.pages[page.index()] >= earliness_of(deadline)
    }

    /// A page with the earliest deadline of all.
    pub fn earliest_page(&self) -> PageId {
        let find = |level, parent| {
            let before = children(level, parent).iter().take_while(|&&child| child != self.root);
            parent * FAN_OUT + before.count()
        };
        PageId::from_index(find(&self.pages, find(&self.groups, find(&self.regions, 0))))
    }

    /// Notes an item's deadline on its page.
    #[inline(always)]
    pub fn note(&mut self, page: PageId, deadline: Deadline) {
        if deadline != Deadline::NEVER {
            self.bring_forward(page, deadline);
        }
    }

    fn bring_forward(&mut self, page: PageId, deadline: Deadline) {
        let (page, earliness) = (page.index(), earliness_of(deadline));
        if earliness > self.pages[page] {
            self.pages[page] = earliness;
            let (group, region) = (page / FAN_OUT, page / FAN_OUT / FAN_OUT);
            for node in [&mut self.groups[group], &mut self.regions[region], &mut self.root] {
                *node = earliness.max(*node);
            }
        }
    }

    pub fn set(&mut self, page: PageId, deadline: Deadline) {
        if self.pages[page.index()] != earliness_of(deadline) {
            let (group, region) = (page.index() / FAN_OUT, page.index() / FAN_OUT / FAN_OUT);
            self.pages[page.index()] = earliness_of(deadline);
            self.groups[group] = most(children(&self.pages, group));
            self.regions[region] = most(children(&self.groups, region));
            self.root = most(&self.regions);
        }
    }

    /// Forgets the pages that were the arena's highest, and frees their entries' memory.
    pub fn release(&mut self, pages: std::ops::Range<usize>) {
        pages.clone().for_each(|page| self.set(PageId::from_index(page), Deadline::NEVER));
        self.pages.release(pages);
    }

    pub fn check(&self) {
        assert!(self.pages.chunks(FAN_OUT).map(most).eq(self.groups.iter().copied()));
        assert!(self.groups.chunks(FAN_OUT).map(most).eq(self.regions.iter().copied()));
        assert_eq!(most(&self.regions), self.root);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::arena::class::PAGE_BYTES;
    use crate::store::settings::Settings;

    #[test]
    fn pages_of_the_largest_store_come_up_in_order_of_deadline() {
        let pages = Settings::MAX_LIMIT_BYTES / PAGE_BYTES;
        let mut tree = Deadlines::new(pages).unwrap();
        let order = [pages - 1, 0, FAN_OUT * FAN_OUT, FAN_OUT - 1, FAN_OUT].map(PageId::from_index);
        let after = |secs: u64| Deadline::at(Time::from_micros(secs * 1_000_000));
        for (secs, page) in (1..).zip(order) {
            tree.note(page, after(secs));
            tree.note(page, after(100));
        }
        for (secs, page) in (1..).zip(order) {
            assert_eq!((tree.earliest(), tree.earliest_page()), (after(secs), page));
            tree.set(page, Deadline::NEVER);
        }
        assert_eq!(tree.earliest(), Deadline::NEVER);
    }
}
