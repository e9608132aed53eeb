//! One shard's items: a slab, an index, a segmented LRU and expiry, within one memory limit.
//!
//! The store has no clock and no source of chance, so the same calls give the same results. Every
//! call does a bounded amount of work, whatever the store's size. `docs/store.md` has the design.
//!
//! Each folder builds on those above it, but for the points that `flash/` and `compression/` list.
//!
//! | Folder | Job |
//! |---|---|
//! | `arena/` | Pages, size classes, and the layout of an item |
//! | `index/` | From a key to its item |
//! | `eviction/`, `expiry/` | Which items go next, and which are dead |
//! | `compression/` | Dictionaries: packing values with them, and learning new ones |
//! | `items/` | Keeps all of those in step as items come, move and go |
//! | `reclaim/` | Frees memory for a write, and between requests |
//! | `flash/` | The log on disk, and the stubs that point into it |
//! | `ops/` | The rules of get, put, count and delete |
//! | `streaming.rs` | Large values that clients read piece by piece |
//! | `persist/`, `inspect/` | Saving and restoring; dumps, reports, sizing and the audit |

mod arena;
pub mod compression;
mod direct_set;
mod eviction;
mod expiry;
pub mod flash;
mod index;
mod inspect;
mod items;
mod ops;
mod persist;
mod reclaim;
mod settings;
mod streaming;
#[cfg(test)]
mod tests;
mod work;

use std::io;

pub use arena::chain::StoredValue;
pub use arena::pins::PinId;
pub use eviction::log::EvictionLog;
pub use index::Probe;
pub use inspect::dump::DumpCursor;
pub use inspect::report::Report;
pub use inspect::survey::Survey;
pub use persist::drain::Drain;
pub use persist::insert::NotRestored;
pub use persist::layout::SavedLayout;
pub use persist::restore::{FIRST_RESTORE_BYTES, Restore};
pub use persist::saved::{Marks, SavedItem, SavedQueue, Summary};
pub use persist::transfer::Admission;
pub use reclaim::Shrunk;
pub use settings::Settings;

use self::arena::class::ShownClass;
use self::arena::item::{Field, Shape};
use self::arena::slab::Chunk;
use self::compression::{SavedDictionaries, TrainerLink};
use self::eviction::lru::Segment;
use self::flash::DiskRequest;
use self::inspect::sizing::Sizing;
use self::inspect::{audit, dump};
use self::items::Items;
use self::items::stats::Stat;
use self::ops::{count, get, put};
use self::reclaim::{Reclaimer, evict};
use crate::op::{ItemInfo, KeyHash, KeyHasher, MAX_KEY_BYTES, Op, Outcome, Request, Ticket, Time};

/// What [`Store::read`] found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum QuickRead<'a> {
    /// A live item with no mark that a meta reply shows, whose value lies in one piece and fits.
    Hit {
        flags: u32,
        cas: u64,
        value: &'a [u8],
    },
    Miss,
    /// Nothing was changed or counted: use [`Store::execute`].
    Other,
}

#[derive(Debug)]
pub struct Store {
    /// On the heap, or each move of a store at start-up would touch another page of stack.
    items: Box<Items>,
    reclaimer: Reclaimer,
    sizing: Sizing,
}

impl Store {
    /// Reserves address space for the limit, which takes no memory until it is used.
    pub fn new(mut settings: Settings, hasher: KeyHasher) -> io::Result<Self> {
        settings.limit_bytes = settings.nearest_limit(settings.limit_bytes);
        let (reclaimer, sizing) = (Reclaimer::new(&hasher), Sizing::new(&settings));
        Ok(Self { reclaimer, sizing, items: Box::new(Items::new(settings, hasher)?) })
    }

    pub fn settings(&self) -> &Settings {
        self.items.settings()
    }

    /// Has the store pack its values, with the dictionaries that the trainer of `link` makes.
    pub fn compress(&mut self, link: TrainerLink) {
        let shard = self.settings().shard;
        self.items.enable_compression().start_learning(link, shard);
    }

    /// Encodes the dictionaries that its live items may need. The result is empty if there are
    /// none.
    pub fn export_dictionaries(&mut self, now: Time) -> Vec<u8> {
        self.advance(now);
        self.items.compression().map(|it| it.slots().encode()).unwrap_or_default()
    }

    /// Prepares for the items of a store that has exported `bytes`, so that they pack as well here.
    /// A store that does not pack ignores them, and so does any store if they are damaged.
    pub fn adopt_dictionaries(&mut self, bytes: &[u8], now: Time) {
        self.advance(now);
        let Some(compression) = self.items.compression_mut() else { return };
        SavedDictionaries::decode(bytes, &[]).into_iter().for_each(|it| compression.adopt(it, now));
    }

    /// Starts loading a key's index bucket. Call it for a whole batch before
    /// [`Self::prefetch_items`].
    #[inline(always)]
    pub fn prefetch_bucket(&self, hash: KeyHash) -> Probe {
        self.items.prefetch_bucket(hash)
    }

    /// Starts loading the keys' items, once their buckets have had time to arrive.
    #[inline(always)]
    pub fn prefetch_items(&self, probes: &[Probe]) {
        self.items.prefetch_items(probes);
    }

    /// Runs one request. A value longer than `space_bytes` is not returned but postponed.
    #[inline(always)]
    pub fn execute(
        &mut self,
        request: Request<'_>,
        space_bytes: usize,
        now: Time,
    ) -> Outcome<StoredValue<'_>> {
        debug_assert!((1..=MAX_KEY_BYTES).contains(&request.key.len()));
        debug_assert_eq!(request.hash, self.items.hash(request.key));
        self.advance(now);
        let Self { items, reclaimer, sizing } = self;
        let mut found = items.find(request.key, request.hash);
        if let Some(stub) = found.filter(|&chunk| items.header(chunk).is_stub()) {
            found = match flash::fetch(items, reclaimer, &request, stub, space_bytes) {
                Ok(found) => found,
                Err(reply) => return reply.map_value(|chunk| items.value(chunk)),
            };
        }
        let outcome = match request.op {
            Op::Read { leases } => get::read(items, found, *leases, space_bytes),
            Op::Get(get) => get::get(items, reclaimer, &request, found, get, space_bytes),
            Op::Put(put) => put::put(items, reclaimer, &request, found, put),
            Op::Delete(delete) => put::delete(items, reclaimer, &request, found, delete),
            Op::Count(count) => count::count(items, reclaimer, &request, found, count),
            Op::Inspect => get::inspect(items, found),
            Op::Oversize { evict } => put::refuse_oversize(items, &request, found, *evict),
        };
        sizing.observe(items, &request, &outcome);
        outcome.map_value(|chunk| items.value(chunk))
    }

    /// Sets the time for the calls of [`Self::read`] that follow.
    #[inline(always)]
    pub fn set_time(&mut self, now: Time) {
        self.advance(now);
    }

    /// Runs [`Op::Read`] in its usual cases, with less work than [`Self::execute`].
    #[inline(always)]
    pub fn read(&mut self, key: &[u8], hash: KeyHash, space_bytes: usize) -> QuickRead<'_> {
        let Self { items, sizing, .. } = self;
        let Some(chunk) = items.find(key, hash) else {
            items.count(Stat::GetMiss);
            if sizing.is_sampled(hash, 0) {
                sizing.observe_read(items, hash, None);
            }
            return QuickRead::Miss;
        };
        let item = items.item(chunk);
        let (header, flags) = (*item.header, item.flags());
        let is_marked =
            header.is(Field::STALE) | header.is(Field::LEASED) | header.is(Field::BINARY_KEY);
        if !header.holds_value() || is_marked || header.inline_len() > space_bytes {
            let is_packed = header.is(Field::PACKED) && !header.is_stub() && !is_marked;
            return if is_packed {
                Self::read_packed(items, sizing, chunk, hash, space_bytes)
            } else {
                QuickRead::Other
            };
        }
        let value = header.inline_range();
        items.count_hit(Segment::of(&header), value.end);
        items.note_fetch(chunk);
        if sizing.is_sampled(hash, header.inline_len() as u32) {
            sizing.observe_read(items, hash, Some(chunk));
        }
        QuickRead::Hit { flags, cas: header.cas, value: &items.slab().bytes(chunk)[value] }
    }

    /// The rest of [`Self::read`] for an item in memory whose value is packed.
    #[inline(never)]
    fn read_packed<'a>(
        items: &'a mut Items,
        sizing: &mut Sizing,
        chunk: Chunk,
        hash: KeyHash,
        space_bytes: usize,
    ) -> QuickRead<'a> {
        let item = items.item(chunk);
        let (header, flags, len) = (*item.header, item.flags(), item.len());
        let fits = item.trailer().filter(|trailer| usize::from(trailer.len) <= space_bytes);
        let Some(trailer) = fits else { return QuickRead::Other };
        items.count_hit(Segment::of(&header), item.footprint_bytes());
        items.note_fetch(chunk);
        if sizing.is_sampled(hash, len as u32) {
            sizing.observe_read(items, hash, Some(chunk));
        }
        QuickRead::Hit { flags, cas: header.cas, value: items.unpack(chunk, trailer).1 }
    }

    /// Starts the disk read that a request will need, and changes nothing else. The value that it
    /// will return, from memory or flash, is taken off `space_bytes`. Returns false if that does not
    /// fit, or if for another reason there is no use in reading further ahead.
    pub fn read_ahead(&mut self, request: Request<'_>, space_bytes: &mut usize) -> bool {
        self.items.tier().is_some() && flash::read_ahead(&mut self.items, &request, space_bytes)
    }

    /// Whether the disk has a request or is to get one, or anything waits for the disk.
    #[inline]
    pub fn is_disk_busy(&self) -> bool {
        self.items.tier().is_some_and(|tier| tier.is_busy())
    }

    /// A read or write to carry out, and to give back to [`Self::handle_disk`].
    #[inline]
    pub fn poll_disk(&mut self) -> Option<DiskRequest> {
        self.items.tier_mut()?.poll_request()
    }

    /// `result` is the count of bytes that were transferred.
    pub fn handle_disk(&mut self, request: DiskRequest, result: io::Result<usize>) {
        flash::handle_disk(&mut self.items, request, result);
    }

    /// A wait for the disk that has ended. Every ticket that a request is postponed with comes out
    /// here later, even if the disk never answers.
    #[inline]
    pub fn poll_ticket(&mut self) -> Option<Ticket> {
        self.items.tier_mut()?.poll_ticket()
    }

    /// For a store that has stopped: the writes that put the rest of its flash values on the disk.
    pub fn unfinished_writes(&mut self) -> Vec<DiskRequest> {
        self.items.tier_mut().map(|tier| tier.unfinished_writes()).unwrap_or_default()
    }

    /// What [`Restore::resume_flash`] needs, once the unfinished writes are done.
    pub fn flash_state(&self) -> Option<Vec<u8>> {
        self.items.tier()?.state()
    }

    /// The work that all requests so far have caused beyond finding their items, in units of about
    /// one byte copied. Copying a value that was found is the caller's work.
    #[inline]
    pub fn work_done(&self) -> u64 {
        self.items.work_done()
    }

    /// Ends every item stored before `at`, or before now. It replaces a flush that is pending.
    pub fn flush(&mut self, at: Option<Time>, now: Time) {
        self.advance(now);
        self.items.plan_flush(at.unwrap_or(now));
        self.advance(now);
    }

    /// Takes the address space for a limit, so that [`Self::set_limit`] cannot fail. It replaces
    /// the reservation before it, so 0 gives that back.
    pub fn reserve(&mut self, limit_bytes: usize) -> io::Result<()> {
        self.items.unreserve()?;
        self.items.reserve(self.items.settings().nearest_limit(limit_bytes))
    }

    /// A lower limit is reached by maintenance. If the kernel has no address space for a higher
    /// one, the answer is false and the limit stays as it is.
    pub fn set_limit(&mut self, limit_bytes: usize) -> bool {
        self.items.set_share(self.settings().nearest_limit(limit_bytes)).is_ok()
    }

    /// Sets the limit to an allowance, which may differ from the even share of [`Self::set_limit`].
    /// A rise needs address space. Below the share, a large write may have to wait for
    /// [`Self::vital_bytes`].
    pub fn set_allowance(&mut self, bytes: usize) {
        let items = &mut self.items;
        let bytes = bytes.clamp(Settings::LEAST_LIMIT_BYTES, Settings::MAX_LIMIT_BYTES);
        let fallback = items.limit_bytes().max(items.settings().limit_bytes);
        items.set_limit(bytes).or_else(|_| items.set_limit(fallback)).expect("a share is reserved");
    }

    #[inline]
    pub fn limit_bytes(&self) -> usize {
        self.items.limit_bytes()
    }

    /// While set, a write that would evict or be refused waits for a higher allowance instead.
    pub fn ask_before_evicting(&mut self, asks_first: bool) {
        self.reclaimer.ask_before_evicting(asks_first);
    }

    /// Whether [`Self::wanted_bytes`] can be above the limit.
    #[inline]
    pub fn may_be_short(&self) -> bool {
        self.reclaimer.has_waiting_writes() || self.items.slab().pages().excess() > 0
    }

    /// The limit that the items and the postponed writes would just fit.
    pub fn wanted_bytes(&self, now: Time) -> usize {
        self.reclaimer.wanted_bytes(&self.items, now)
    }

    /// The least limit under which every postponed write can go ahead by evicting.
    pub fn vital_bytes(&self, now: Time) -> usize {
        self.reclaimer.vital_bytes(&self.items, now)
    }

    /// Returns memory to the system until the store would fit `target_bytes`, within the work of
    /// one request.
    pub fn shrink(&mut self, target_bytes: usize, may_evict: bool, now: Time) -> Shrunk {
        self.advance(now);
        self.reclaimer.shrink(&mut self.items, target_bytes, may_evict)
    }

    /// The size of all items evicted since start-up.
    #[inline]
    pub fn evicted_bytes(&self) -> u64 {
        self.items.evicted_bytes()
    }

    /// About how long the items that would be evicted next have been idle.
    pub fn victims_idle_secs(&self, now: Time) -> u32 {
        evict::victims_idle_secs(&self.items, now)
    }

    /// When [`Self::maintain`] next has work. `None` means not before another request.
    #[inline]
    pub fn maintenance_due(&self) -> Option<Time> {
        self.reclaimer.maintenance_due(&self.items)
    }

    /// Does about 50 µs of whatever is due: sweeping, resizing the tables, and giving memory back
    /// after a flush or under a lowered limit.
    pub fn maintain(&mut self, now: Time) {
        self.advance(now);
        let now = self.items.now();
        if let Some(tier) = self.items.tier_mut() {
            tier.tick_if_due(now);
        }
        self.items.compression_mut().into_iter().for_each(|compression| compression.maintain(now));
        self.reclaimer.maintain(&mut self.items);
    }

    /// Shows `visit` the keys of a few live items, and returns where to go on unless that was all.
    pub fn dump(
        &self,
        from: DumpCursor,
        now: Time,
        visit: impl FnMut(&[u8], ItemInfo),
    ) -> Option<DumpCursor> {
        dump::dump(&self.items, from, now, visit)
    }

    /// Takes the next slice of a survey, and says whether that was the last. `visit` gets the key of
    /// each item found, how many items that stands for, and the size of one.
    pub fn survey(
        &self,
        survey: &mut Survey,
        now: Time,
        visit: impl FnMut(&[u8], f64, usize),
    ) -> bool {
        survey.advance(&self.items, now, visit)
    }

    #[inline]
    pub fn eviction_log(&mut self) -> &mut EvictionLog {
        self.items.eviction_log()
    }

    pub fn hash(&self, key: &[u8]) -> KeyHash {
        self.items.hash(key)
    }

    /// Whether any item shows this class.
    pub fn has_class(&self, class: u8) -> bool {
        self.items.lru().census().get(usize::from(class)).is_some_and(|n| n.iter().any(|&n| n > 0))
    }

    pub fn report(&self, now: Time) -> Report {
        Report::of(&self.items, &self.reclaimer, &self.sizing, now)
    }

    pub fn reset_counters(&mut self) {
        self.items.reset_counters();
        self.sizing.reset_counters();
    }

    pub fn summary(&self, now: Time) -> Summary {
        let items = &self.items;
        let pending_flush = items.epoch().at(now).pending_flush();
        let has_dictionaries =
            items.compression().is_some_and(|it| it.slots().iter().next().is_some());
        Summary {
            last_cas: items.last_cas(),
            pending_flush,
            items: items.index().items() as u64,
            has_dictionaries,
        }
    }

    /// What [`Restore::follow`] needs.
    pub fn layout(&self) -> SavedLayout {
        SavedLayout::of(&self.items)
    }

    /// Ends the store, to save the items that are alive at `now`.
    pub fn drain(mut self, now: Time) -> Drain {
        self.advance(now);
        Drain::new(*self.items)
    }

    /// Begins to fill a new store with saved items. It needs an allowance afterwards.
    pub fn restore<G: FnMut(usize) -> bool>(&mut self, grant: G, now: Time) -> Restore<'_, G> {
        Restore::new(&mut self.items, grant, now)
    }

    /// Panics unless all accounting adds up. It reads the whole store, so it is for tests.
    pub fn check(&self) {
        audit::check(&self.items, &self.reclaimer);
    }

    #[inline(always)]
    fn advance(&mut self, now: Time) {
        if self.items.advance(now) {
            self.reclaimer.begin_flush(&mut self.items);
        }
    }
}

/// The size class that clients see for an item with this key length, flags and value length.
pub fn class_of(key_len: usize, flags: u32, len: usize) -> u8 {
    ShownClass::of_item(Shape::footprint(key_len, flags, len)).id()
}
