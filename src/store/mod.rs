//! One shard's items: a slab, an index, a segmented LRU and expiry, within one memory limit.
//!
//! The store has no clock and no source of chance, so the same calls give the same results. Every
//! call does a bounded amount of work, whatever the store's size. `docs/memory.md` has the design.

// Memory.
mod class;
mod pages;
mod region;
mod slab;

// What lives in it.
mod balance;
mod chain;
mod deadlines;
mod epoch;
mod history;
mod index;
mod item;
mod lru;
mod table;

// Operations.
mod count;
mod get;
mod put;
mod write;

// Finding and giving back room.
mod maintain;
mod moves;
mod room;
mod sweep;
mod work;

// Looking inside.
mod check;
mod dump;
mod report;
mod tally;

mod settings;
#[cfg(test)]
mod tests;

use std::io;

pub use chain::StoredValue;
pub use dump::DumpCursor;
pub use report::Report;
pub use settings::Settings;

use self::deadlines::Deadlines;
use self::epoch::Epoch;
use self::history::History;
use self::index::Index;
use self::lru::{Lru, Moves};
use self::room::Waiter;
use self::slab::{Chunk, PAGE_COST_BYTES, Slab};
use self::sweep::Sweep;
use self::tally::{Sizes, Tally};
use self::work::Work;
use crate::op::{KeyHash, KeyHasher, MAX_KEY_BYTES, Op, Outcome, Request, Time};

/// From this limit on, the 2 MiB that a huge page commits at once are too little to matter.
const HUGE_PAGES_FROM_BYTES: usize = 64 << 20;

/// Enough of an item for its header and most keys.
const LEAST_PREFETCHED_BYTES: usize = 80;

type Reply<'a> = Outcome<StoredValue<'a>>;

#[derive(Debug)]
pub struct Store {
    settings: Settings,
    hasher: KeyHasher,
    epoch: Epoch,
    last_cas: u64,

    slab: Slab,
    index: Index,
    lru: Lru,
    history: History,
    deadlines: Deadlines,

    /// The item that a write is about to replace: not to be evicted, and followed if it moves.
    spared: Option<Chunk>,
    /// Postponed writes, oldest first.
    waiters: Vec<Waiter>,
    evictions_to_review: u32,
    /// Guesses for prefetching: the hashes of the next two victims, and the size of the next hit.
    next_victims: [KeyHash; 2],
    last_hit_bytes: usize,
    sweep: Sweep,
    sweeps_first: bool,
    is_trimming: bool,

    tally: Box<Tally>,
    sizes: Box<Sizes>,

    /// Scratch space for one page's items, and for the end of a value that is being extended.
    batch: Vec<(Chunk, KeyHash)>,
    loose_bytes: Vec<u8>,
}

impl Store {
    /// Reserves address space for the limit, and commits one page of it.
    pub fn new(mut settings: Settings, hasher: KeyHasher) -> io::Result<Self> {
        settings.limit_bytes = settings.nearest_limit(settings.limit_bytes);
        let limit_pages = settings.limit_bytes / PAGE_COST_BYTES;
        let mut slab = Slab::new(limit_pages)?;
        slab.use_huge_pages(wants_huge_pages(&settings));
        let mut store = Self {
            next_victims: [hasher.hash(&[]); 2],
            last_hit_bytes: 0,
            hasher,
            epoch: Epoch::default(),
            last_cas: settings.shard.0.into(),
            index: Index::new(&mut slab, settings.expected_items),
            slab,
            lru: Lru::new(&settings),
            history: History::new(),
            deadlines: Deadlines::new(limit_pages)?,
            spared: None,
            waiters: Vec::new(),
            evictions_to_review: 0,
            sweep: Sweep::default(),
            sweeps_first: false,
            is_trimming: false,
            tally: Box::default(),
            sizes: Box::default(),
            batch: Vec::with_capacity(class::Class::holding(0).chunks_per_page()),
            loose_bytes: Vec::with_capacity(class::PAGE_BYTES),
            settings,
        };
        store.set_limit(store.settings.limit_bytes);
        Ok(store)
    }

    /// The first pass over a batch of requests.
    #[inline]
    pub fn prefetch_bucket(&self, hash: KeyHash) {
        self.index.prefetch_bucket(&self.slab, hash);
    }

    /// The second pass, by which time the bucket has arrived.
    #[inline]
    pub fn prefetch_item(&self, hash: KeyHash) {
        match self.index.likely_item(&self.slab, hash) {
            Some(chunk) => {
                self.slab.prefetch_bytes(chunk, self.last_hit_bytes.max(LEAST_PREFETCHED_BYTES))
            }
            None => self.history.prefetch(&self.slab, hash),
        }
    }

    /// Runs one request. A value longer than `room_bytes` is not returned but postponed.
    #[inline(always)]
    pub fn execute(
        &mut self,
        request: Request<'_>,
        room_bytes: usize,
        now: Time,
    ) -> Outcome<StoredValue<'_>> {
        debug_assert!((1..=MAX_KEY_BYTES).contains(&request.key.len()));
        debug_assert_eq!(request.hash, self.hasher.hash(request.key));
        self.advance(now);
        match request.op {
            Op::Read { leases } => self.read(&request, *leases, room_bytes),
            Op::Get(get) => self.get(&request, get, room_bytes),
            Op::Put(put) => self.put(&request, put),
            Op::Delete(delete) => self.delete(&request, delete),
            Op::Count(count) => self.count(&request, count),
            Op::Inspect => self.inspect(&request),
            Op::Oversize { evict } => self.refuse_oversize(&request, *evict),
        }
    }

    /// Ends every item stored before `at`, or before now. It replaces a flush that is pending.
    pub fn flush(&mut self, at: Option<Time>, now: Time) {
        self.advance(now);
        self.epoch.plan_flush(at.unwrap_or(now));
        self.advance(now);
    }

    /// A lower limit is reached by maintenance. If the kernel has no address space for a higher
    /// one, the limit stays as it is.
    pub fn set_limit(&mut self, limit_bytes: usize) {
        let limit_bytes = self.settings.nearest_limit(limit_bytes);
        let pages = limit_bytes / PAGE_COST_BYTES;
        if self.deadlines.grow(pages).and_then(|()| self.slab.set_limit(pages)).is_ok() {
            self.settings.limit_bytes = limit_bytes;
            self.slab.use_huge_pages(wants_huge_pages(&self.settings));
            self.index.set_limit(limit_bytes);
            self.lru.set_limit(limit_bytes);
            self.history.set_limit(limit_bytes);
        }
    }

    pub fn reset_counters(&mut self) {
        *self.tally = Tally::default();
        self.lru.moves = Moves::default();
    }

    #[inline(always)]
    fn advance(&mut self, now: Time) {
        if self.epoch.advance(now) {
            self.begin_flush();
        }
    }

    #[cold]
    fn begin_flush(&mut self) {
        self.sweep.visit_all(self.slab.pages().top());
        self.history.aim_for(0);
        self.lru.balance.reset(self.settings.limit_bytes);
        self.is_trimming = true;
        // A page for every flush: the sweep goes round long before the stamps can.
        self.sweep_flushed(&mut Work::slice());
    }
}

fn wants_huge_pages(settings: &Settings) -> bool {
    settings.huge_pages || settings.limit_bytes >= HUGE_PAGES_FROM_BYTES
}
