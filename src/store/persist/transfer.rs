//! Items on their way between two stores that are both running. None of this counts as a request.

use std::num::NonZeroU64;

use super::drain::describe;
use super::saved::{Queue, SavedItem};
use crate::op::{Deadline, KeyHash, Op, Outcome, Request, Time};
use crate::store::arena::slab::{Chunk, PAGE_COST_BYTES};
use crate::store::eviction::lru::Segment;
use crate::store::items::compact::Compactor;
use crate::store::items::{Content, Draft};
use crate::store::ops::write::write;
use crate::store::work::Work;
use crate::store::{DumpCursor, Store, StoredValue};

/// The queues whose values are in memory, hottest first.
const HOTTEST_FIRST: [Segment; 7] = {
    use Segment::*;
    [Lock, Warm, Hot, Temp, Spared, Cold, Retained]
};

/// Memory goes back to the kernel once this many pages are free.
const RELEASED_AT_ONCE: usize = 64;

impl Store {
    pub fn contains(&self, key: &[u8], hash: KeyHash, now: Time) -> bool {
        self.live(key, hash, now).is_some()
    }

    /// The key's item, unless its value is on flash.
    pub fn peek(
        &mut self,
        key: &[u8],
        hash: KeyHash,
        now: Time,
    ) -> Option<SavedItem<'_, StoredValue<'_>>> {
        self.advance(now);
        let item = describe(&self.items, self.live(key, hash, now)?);
        (item.queue != Queue::Flash).then_some(item)
    }

    pub fn discard(&mut self, key: &[u8], hash: KeyHash, now: Time) {
        if let Some(chunk) = self.live(key, hash, now) {
            self.items.delete(chunk, hash);
        }
    }

    /// Adds an item with its CAS and marks, unless it has expired or the key has one.
    ///
    /// One that `is_wanted` now enters as a new item does. Any other joins the old end of its
    /// queue, and takes no live item's place, except by sending that to flash.
    pub fn adopt(
        &mut self,
        item: &SavedItem<'_, &[u8]>,
        hash: KeyHash,
        is_wanted: bool,
        now: Time,
    ) -> Outcome<()> {
        self.advance(now);
        let deadline = item.expiry.map_or(Deadline::NEVER, Deadline::at);
        let Self { items, reclaimer, .. } = self;
        if let Some(chunk) = items.index().find(items.slab(), hash, item.key) {
            if items.epoch().death(items.header(chunk)).is_none() {
                return Outcome::NotStored;
            }
            items.reclaim(chunk, hash);
        }
        if items.epoch().has_passed(deadline) {
            return Outcome::Miss;
        }
        if item.value.len() > items.settings().max_value_bytes {
            return Outcome::TooLarge;
        }

        let request = Request { key: item.key, hash, op: &Op::Inspect, value: item.value };
        let draft = Draft::new(item.flags, deadline, items.choose_cas(NonZeroU64::new(item.cas)));
        let evicts = items.settings().evict;
        items.allow_evictions(evicts && (is_wanted || items.tier().is_some()));
        let written = write(items, reclaimer, &request, None, &draft, Content::Whole(item.value));
        items.allow_evictions(evicts);
        let chunk = match written {
            Ok(chunk) => chunk,
            Err(shortage) => return shortage.into(),
        };
        items.set_marks(chunk, |header| item.marks.set_in(header));
        if !is_wanted {
            let queue = if item.queue == Queue::Flash { Queue::Cold } else { item.queue };
            items.make_oldest(chunk, queue.segment());
        }
        Outcome::Stored { cas: draft.cas, len: item.value.len() as u32 }
    }

    /// Removes up to `most` items, hottest first, and gives their memory back to the kernel. `take`
    /// gets each live one, and says whether it wants more. Returns whether any are left in memory.
    pub fn take_hottest(
        &mut self,
        most: usize,
        now: Time,
        mut take: impl FnMut(SavedItem<'_, StoredValue<'_>>, KeyHash) -> bool,
    ) -> bool {
        self.advance(now);
        let mut taken_bytes = 0;
        for _ in 0..most {
            let Some(chunk) = self.hottest() else { break };
            let items = &mut self.items;
            let (hash, item) = (items.prepare_to_unlink(chunk), items.item(chunk));
            taken_bytes += item.footprint_bytes();
            let wants_more =
                items.epoch().death(item.header).is_some() || take(describe(items, chunk), hash);
            items.remove(chunk, hash);
            if !wants_more {
                break;
            }
        }

        // The steps keep ahead of what was freed, and are few enough not to hold up the core.
        let steps = 2 * RELEASED_AT_ONCE + taken_bytes / PAGE_COST_BYTES;
        let (items, mut compactor, work) = (&mut self.items, Compactor::new(), &mut Work::slice());
        let _ = (0..steps).all(|_| compactor.pack(items, work));
        if items.slab().pages().holes() >= RELEASED_AT_ONCE {
            for _ in 0..steps {
                if items.slab().pages().holes() > 0 {
                    compactor.lower_top(items, work);
                }
            }
        }
        self.hottest().is_some()
    }

    /// Has the store's own CAS values go on above `floor`.
    pub fn raise_cas(&mut self, floor: u64) {
        self.items.continue_cas_after(floor);
    }

    /// Gives a new CAS to a few items whose own is at most `floor`, and returns where to go on
    /// unless that was all.
    pub fn renew_cas(&mut self, floor: u64, from: DumpCursor, now: Time) -> Option<DumpCursor> {
        let mut chunks = Vec::new();
        let next = self.dump(from, now, |key, item| {
            chunks.extend(self.live(key, self.hash(key), now).filter(|_| item.cas <= floor));
        });
        for chunk in chunks {
            let cas = self.items.choose_cas(None);
            self.items.set_cas(chunk, cas);
        }
        next
    }

    pub fn last_cas(&self) -> u64 {
        self.items.last_cas()
    }

    pub fn pending_flush(&self, now: Time) -> Option<Time> {
        self.items.epoch().at(now).pending_flush()
    }

    fn live(&self, key: &[u8], hash: KeyHash, now: Time) -> Option<Chunk> {
        let items = &self.items;
        let chunk = items.index().find(items.slab(), hash, key)?;
        items.epoch().at(now).death(items.header(chunk)).is_none().then_some(chunk)
    }

    fn hottest(&self) -> Option<Chunk> {
        HOTTEST_FIRST.into_iter().find_map(|segment| self.items.lru().newest(segment))
    }
}
