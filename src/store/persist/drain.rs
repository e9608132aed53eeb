//! Emptying a store for a save, hottest item first, while its memory goes back to the kernel.
//!
//! Each queue goes from its new end to its old end, so that a loader which adds at the old end
//! gets the same order back.

use super::saved::{Marks, SavedItem, SavedQueue};
use crate::op::{Deadline, KeyHash};
use crate::store::arena::chain::StoredValue;
use crate::store::arena::item::{Field, Header};
use crate::store::arena::slab::Chunk;
use crate::store::eviction::lru::Segment;
use crate::store::flash::LEAST_RESIDENT_SHARE;
use crate::store::items::Items;
use crate::store::items::compact::Compactor;
use crate::store::work::Work;

/// The part of a queue that a stage takes.
#[derive(Clone, Copy)]
enum QueuePart {
    /// The newest items, as many as a running store would keep in memory beside its stubs.
    BesideStubs,
    /// Those that were used since they entered, or whose keys had earned WARM before.
    Used,
    Rest,
}

/// The order of a save. Stubs go early, since one value takes the memory of many. Items in HOT or
/// TEMP that have been used are saved with WARM, and the unused ones after it.
const STAGES: [(Segment, QueuePart); 10] = [
    (Segment::Lock, QueuePart::Rest),
    (Segment::Warm, QueuePart::BesideStubs),
    (Segment::Flash, QueuePart::Rest),
    (Segment::Hot, QueuePart::Used),
    (Segment::Temp, QueuePart::Used),
    (Segment::Warm, QueuePart::Rest),
    (Segment::Hot, QueuePart::Rest),
    (Segment::Temp, QueuePart::Rest),
    (Segment::Cold, QueuePart::Rest),
    (Segment::Retained, QueuePart::Rest),
];

/// A rank has the stage in its high bits, and the progress through that stage in this many low
/// bits.
const PROGRESS_BITS: u32 = 24;

/// Items leave the index this many at a time, so that their buckets load side by side.
const GROUP: usize = 32;

/// Memory goes back once this many pages are free, or a 64th of the store if that is less.
const RELEASED_AT_ONCE: usize = 256;

pub struct Drain {
    items: Items,
    compactor: Compactor,
    /// How many items each stage has.
    lens: [usize; STAGES.len()],
    stage: usize,
    taken_in_stage: usize,
    group: Vec<(Chunk, KeyHash)>,
}

impl Drain {
    pub(in crate::store) fn new(mut items: Items) -> Self {
        gather_spared(&mut items, usize::MAX);
        let mut left = Segment::ALL.map(|segment| items.lru().len(segment));
        let lens = STAGES.map(|(segment, part)| {
            let left = &mut left[segment as usize];
            let len = match part {
                QueuePart::BesideStubs => {
                    let bytes = items.lru().bytes_in(Segment::Flash) / (LEAST_RESIDENT_SHARE - 1);
                    let mean_bytes = items.lru().bytes_in(segment) / (*left).max(1);
                    (bytes / mean_bytes.max(1)).min(*left)
                }
                QueuePart::Used => bring_used_forward(&mut items, segment),
                QueuePart::Rest => *left,
            };
            *left -= len;
            len
        });
        Self {
            items,
            compactor: Compactor::default(),
            lens,
            stage: 0,
            taken_in_stage: 0,
            group: Vec::with_capacity(GROUP),
        }
    }

    /// How cold the next item is, in a measure that compares across stores.
    pub fn rank(&self) -> u32 {
        let stage =
            self.stage + self.lens[self.stage..].iter().take_while(|&&len| len == 0).count();
        let len = self.lens.get(stage).map_or(1, |len| len + 1);
        (stage as u32) << PROGRESS_BITS | ((self.taken_in_stage << PROGRESS_BITS) / len) as u32
    }

    /// Removes live items for as long as `take` accepts them, and dead ones on the way.
    pub fn take_while(&mut self, mut take: impl FnMut(&SavedItem<'_, StoredValue<'_>>) -> bool) {
        while let Some(&len) = self.lens.get(self.stage) {
            let wanted = GROUP.min(len - self.taken_in_stage);
            let taken = self.take_group(wanted, &mut take);
            self.taken_in_stage += taken;
            if taken < wanted {
                break;
            }
            if self.taken_in_stage == len {
                (self.stage, self.taken_in_stage) = (self.stage + 1, 0);
            }
        }
        self.release_memory();
    }

    fn take_group(
        &mut self,
        wanted: usize,
        take: &mut impl FnMut(&SavedItem<'_, StoredValue<'_>>) -> bool,
    ) -> usize {
        let items = &mut self.items;
        let mut next = items.lru().newest(STAGES[self.stage].0);
        while let Some(chunk) = next.filter(|_| self.group.len() < wanted) {
            let header: &Header = items.header(chunk);
            next = header.older.some();
            items.slab().prefetch(header.older, 3);
            items.slab().prefetch(chunk.extrapolate(header.older), 3);
            if items.epoch().death(header).is_none() && !take(&describe(items, chunk)) {
                break;
            }
            items.slab().prefetch_page_of(chunk);
            self.group.push((chunk, items.prepare_to_unlink(chunk)));
        }
        self.group
            .iter()
            .for_each(|&(_, hash)| items.index().prefetch_overflow(items.slab(), hash));
        self.group.drain(..).map(|(chunk, hash)| items.remove(chunk, hash)).count()
    }

    /// Closes the gaps that the items left, which lie all over a store that has aged.
    fn release_memory(&mut self) {
        let (items, work) = (&mut self.items, &mut Work::slice());
        while self.compactor.compact(items, work) {}
        if items.slab().pages().holes() >= RELEASED_AT_ONCE.min(items.slab().pages().limit() / 64) {
            while items.slab().pages().holes() > 0 {
                self.compactor.lower_top(items, work);
            }
        }
    }
}

/// The queues from hottest to coldest, for an upgrade. That moves values and not stubs, so the
/// items on flash come last.
pub(super) fn hottest_first() -> impl Iterator<Item = Segment> {
    let whole = STAGES.into_iter().filter(|(_, part)| matches!(part, QueuePart::Rest));
    whole.map(|(segment, _)| segment).filter(|&it| it != Segment::Flash).chain([Segment::Flash])
}

/// SPARED is many lists, so up to `most` of its items are made the newest of COLD.
pub(super) fn gather_spared(items: &mut Items, most: usize) {
    for _ in 0..most {
        let Some(chunk) = items.lru().oldest(Segment::Spared) else { return };
        items.requeue(chunk, Segment::Cold);
    }
}

/// Moves a queue's used items to its new end, in their order, and counts them.
fn bring_used_forward(items: &mut Items, segment: Segment) -> usize {
    let (mut next, mut used) = (items.lru().oldest(segment), 0);
    for _ in 0..items.lru().len(segment) {
        let Some(chunk) = next else { break };
        let header: &Header = items.header(chunk);
        next = header.newer.some();
        if header.is(Field::HITS) || header.is(Field::WAS_WARM) {
            items.requeue(chunk, segment);
            used += 1;
        }
    }
    used
}

pub(super) fn describe(items: &Items, chunk: Chunk) -> SavedItem<'_, StoredValue<'_>> {
    let item = items.item(chunk);
    let header = item.header;
    SavedItem {
        key: item.key(),
        value: StoredValue::of(items.slab(), item),
        value_bytes: item.len(),
        flags: item.flags(),
        cas: header.cas,
        expiry: Some(items.epoch().deadline(header))
            .filter(|&at| at != Deadline::NEVER)
            .map(Deadline::time),
        idle_secs: items.epoch().idle_secs(header),
        queue: match Segment::of(header) {
            Segment::Hot => SavedQueue::Hot,
            Segment::Warm => SavedQueue::Warm,
            Segment::Cold | Segment::Retained | Segment::Spared => SavedQueue::Cold,
            Segment::Flash => SavedQueue::Flash,
            Segment::Temp => SavedQueue::Temp,
            Segment::Lock => SavedQueue::Lock,
        },
        marks: Marks::of(header),
    }
}
