//! Items on their way between two stores that are both running. None of this counts as a request.

use super::drain::{self, describe};
use super::insert::{self, NotRestored};
use super::saved::{Marks, SavedItem, SavedQueue};
use crate::op::{KeyHash, Outcome, Time};
use crate::store::Store;
use crate::store::arena::item::Header;
use crate::store::arena::slab::{Chunk, PAGE_COST_BYTES};
use crate::store::compression::SavedDictionaries;
use crate::store::items::tables;
use crate::store::reclaim::{Need, Shortage};

/// An inherited CAS is capped at this, so that the store's own values cannot overflow.
const MOST_INHERITED_CAS: u64 = 1 << 62;

/// One listing looks at this many items at most.
const MOST_SCANNED_ITEMS: usize = 8192;

/// An overdraft may exceed the limit by the even share divided by this.
const OVERDRAFT_PARTS: usize = 16;

/// What a store may do to find memory for an item from another.
#[derive(Clone, Copy, Debug)]
pub struct Admission {
    /// A client waits for it, so it may evict others. The bulk copy never evicts.
    pub is_needed: bool,
    /// If the store may not evict, it goes a little past its limit rather than lose the item.
    pub may_overdraw: bool,
}

impl Store {
    pub const MOST_LISTED_KEYS: usize = 256;

    /// The key's live item as another server would get it, without the bytes of its value.
    pub fn peek(&self, key: &[u8], hash: KeyHash, now: Time) -> Option<SavedItem<'_, ()>> {
        let chunk = self.live(key, hash, now)?;
        let SavedItem { key, flags, cas, expiry, idle_secs, queue, marks, .. } =
            describe(&self.items, chunk);
        // Another server gets the real value.
        let (value_bytes, marks) =
            (self.items.item(chunk).value_len(), Marks { packed: false, ..marks });
        let queue = if queue == SavedQueue::Flash { SavedQueue::Cold } else { queue };
        Some(SavedItem { key, value: (), value_bytes, flags, cas, expiry, idle_secs, queue, marks })
    }

    pub fn discard(&mut self, key: &[u8], hash: KeyHash, now: Time) {
        if let Some(chunk) = self.live(key, hash, now) {
            self.items.delete(chunk, hash);
        }
    }

    /// Stores an item as a load does, unless it has expired or the key has one. If a client needs
    /// it, it joins the new end of its queue.
    pub fn adopt(
        &mut self,
        item: &SavedItem<'_, &[u8]>,
        hash: KeyHash,
        admission: Admission,
        now: Time,
    ) -> Outcome<()> {
        self.advance(now);
        // This removes a dead item of the key.
        self.items.find(item.key, hash);
        let none = &SavedDictionaries::default();
        let mut checked = match insert::check(&mut self.items, item, hash, (none, true)) {
            Ok(checked) => checked,
            Err(NotRestored::TooLarge) => return Outcome::TooLarge,
            Err(_) => return Outcome::Miss,
        };
        let shape = &mut checked.shape;
        shape.head = self.items.slab().class_for(shape.head);
        let (need, limit) = (Need::new(shape, None, false), self.items.slab().pages().limit());
        let mut found = self.find_memory(&need, hash, admission.is_needed);
        let overdraws =
            found == Err(Shortage::Full) && admission.may_overdraw && !self.settings().evict;
        if overdraws {
            let extra = self.settings().limit_bytes / OVERDRAFT_PARTS / PAGE_COST_BYTES;
            let _ = self.items.set_page_limit(limit + extra);
            found = self.find_memory(&need, hash, false);
        }
        if found.is_ok() {
            insert::place(&mut self.items, item, hash, checked);
            tables::grow(&mut self.items);
        } else {
            insert::abandon(&mut self.items, checked);
        }
        if overdraws {
            self.items.set_page_limit(limit).expect("a lower limit needs no address space");
        }
        if let Some(chunk) = self.live(item.key, hash, now).filter(|_| admission.is_needed) {
            let queue = if item.queue == SavedQueue::Cold { SavedQueue::Hot } else { item.queue };
            self.items.requeue(chunk, queue.segment());
        }
        let stored = Outcome::Stored { cas: item.cas, len: item.value.len() as u32 };
        found.map_or_else(Outcome::from, |()| stored)
    }

    /// Shows `pick` the keys of the hottest items, until those that it picks reach either limit.
    /// Dead items on the way are removed, so a store whose listed keys are deleted ends up empty.
    pub fn list_hottest(
        &mut self,
        (mut keys_left, mut bytes_left): (usize, usize),
        now: Time,
        mut pick: impl FnMut(&[u8], KeyHash) -> bool,
    ) {
        self.advance(now);
        let (items, mut scans_left) = (&mut self.items, MOST_SCANNED_ITEMS);
        drain::gather_spared(items, keys_left);
        for segment in drain::hottest_first() {
            let mut next = items.lru().newest(segment);
            while let Some(chunk) = next.filter(|_| keys_left.min(bytes_left).min(scans_left) > 0) {
                let (item, header): (_, &Header) = (items.item(chunk), items.header(chunk));
                let hash = items.hash(item.key());
                (next, scans_left) = (header.older.some(), scans_left - 1);
                if items.epoch().death(header).is_some() {
                    items.reclaim(chunk, hash);
                } else if pick(item.key(), hash) {
                    (keys_left, bytes_left) =
                        (keys_left - 1, bytes_left.saturating_sub(item.value_len()));
                }
            }
        }
    }

    /// Makes the store's next CAS values greater than `floor`.
    pub fn raise_cas(&mut self, floor: u64) {
        self.items.continue_cas_after(floor.min(MOST_INHERITED_CAS));
    }

    /// The memory that it has taken from the system.
    pub fn resident_bytes(&self) -> usize {
        self.items.slab().pages().top() * PAGE_COST_BYTES
    }

    /// Reclaims memory for a moved item. With flash even the bulk copy may evict, since victims are
    /// kept there.
    fn find_memory(&mut self, need: &Need, hash: KeyHash, may_evict: bool) -> Result<(), Shortage> {
        let (evicts, items) = (self.settings().evict, &mut self.items);
        items.allow_evictions(evicts && (may_evict || items.tier().is_some()));
        let found = self.reclaimer.reclaim_for(items, need, hash, None);
        items.allow_evictions(evicts);
        found.map(drop)
    }

    fn live(&self, key: &[u8], hash: KeyHash, now: Time) -> Option<Chunk> {
        let items = &self.items;
        let chunk = items.index().find(items.slab(), hash, key)?;
        items.epoch().at(now).death(items.header(chunk)).is_none().then_some(chunk)
    }
}
