//! A snapshot of one store's figures, or the sum of several, under memcached's names.

use std::fmt;

use super::sizing::{Misses, PERCENTS, REAL, Sizing};
use crate::op::Time;
use crate::store::arena::class::{PAGE_BYTES, ShownClass, SizeClass};
use crate::store::arena::slab::PAGE_COST_BYTES;
use crate::store::compression::{Compression, Savings};
use crate::store::eviction::lru::{MoveCounts, Segment};
use crate::store::flash;
use crate::store::items::Items;
use crate::store::items::stats::{self, AGE_BOUNDS, ClassStat, Sizes, Stat, StoreStats};
use crate::store::items::tables;
use crate::store::reclaim::Reclaimer;

type Row<'a> = &'a mut dyn FnMut(fmt::Arguments<'_>, u64);

/// What memcached counts, and cannot happen to a store that only one core uses at a time.
const IMPOSSIBLE: [&str; 8] = [
    "lrutail_reflocked",
    "lru_bumps_dropped",
    "slab_reassign_running",
    "slab_reassign_evictions_nomem",
    "slab_reassign_inline_reclaim",
    "slab_reassign_busy_items",
    "slab_reassign_busy_deletes",
    "slab_reassign_busy_nomem",
];

#[derive(Clone, Copy, Debug, Default)]
struct Occupancy {
    pages: u64,
    free_chunks: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    stats: Box<StoreStats>,
    sizes: Box<Sizes>,
    /// By the id that clients see, then by [`Segment`].
    items: Vec<[u64; Segment::COUNT]>,
    /// By [`SizeClass`].
    classes: Vec<Occupancy>,
    moves: [MoveCounts; ShownClass::END],
    sampled_misses: Misses,
    is_sweeping: bool,
    is_index_growing: bool,
    buckets: u64,
    index_bytes: u64,
    ghost_bytes: u64,
    pins: u64,
    orphan_bytes: u64,
    committed_pages: u64,
    free_pages: u64,
    /// How long the item at the old end of each [`Segment`] has been idle.
    oldest_idle_secs: [u32; Segment::ALL.len()],
    flash: Option<flash::FlashReport>,
    savings: Option<Savings>,
}

impl Report {
    pub(in crate::store) fn of(
        items: &Items,
        reclaimer: &Reclaimer,
        sizing: &Sizing,
        now: Time,
    ) -> Self {
        let occupancy = |class| Occupancy {
            pages: items.slab().pages_of(class) as u64,
            free_chunks: items.slab().free_chunks(class) as u64,
        };
        let epoch = items.epoch().at(now);
        let oldest_idle_secs = |segment| {
            let oldest = items.lru().oldest(segment).map(|at| items.header(at));
            oldest
                .filter(|header| epoch.death(header).is_none())
                .map_or(0, |header| epoch.idle_secs(header))
        };
        Self {
            stats: Box::new(items.stats().clone()),
            sizes: Box::new(items.sizes().clone()),
            items: items.lru().census().iter().map(|counts| counts.map(u64::from)).collect(),
            classes: SizeClass::all().map(occupancy).collect(),
            moves: items.lru().moves(),
            sampled_misses: sizing.misses(),
            is_sweeping: reclaimer.is_sweeping(items),
            is_index_growing: tables::index_can_grow(items),
            buckets: items.index().buckets() as u64,
            index_bytes: items.index().bytes(items.slab()) as u64,
            ghost_bytes: items.ghosts().bytes() as u64,
            pins: items.pins().count() as u64,
            orphan_bytes: items.pins().orphan_bytes() as u64,
            committed_pages: items.slab().pages().top() as u64,
            free_pages: items.slab().pages().holes() as u64,
            oldest_idle_secs: Segment::ALL.map(oldest_idle_secs),
            flash: flash::report(items),
            savings: items.compression().map(Compression::savings),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.stats.merge(&other.stats);
        self.sizes.merge(&other.sizes);
        self.items.resize(ShownClass::END, [0; Segment::COUNT]);
        stats::add(self.items.as_flattened_mut(), other.items.as_flattened());
        self.classes.resize(SizeClass::COUNT, Occupancy::default());
        for (mine, theirs) in self.classes.iter_mut().zip(&other.classes) {
            mine.pages += theirs.pages;
            mine.free_chunks += theirs.free_chunks;
        }
        for (mine, theirs) in self.moves.iter_mut().zip(&other.moves) {
            mine.to_cold += theirs.to_cold;
            mine.to_warm += theirs.to_warm;
            mine.within_warm += theirs.within_warm;
        }
        stats::add(&mut self.sampled_misses.0, &other.sampled_misses.0);
        self.is_sweeping |= other.is_sweeping;
        self.is_index_growing |= other.is_index_growing;
        self.buckets += other.buckets;
        self.index_bytes += other.index_bytes;
        self.ghost_bytes += other.ghost_bytes;
        self.pins += other.pins;
        self.orphan_bytes += other.orphan_bytes;
        self.committed_pages += other.committed_pages;
        self.free_pages += other.free_pages;
        for (mine, theirs) in self.oldest_idle_secs.iter_mut().zip(other.oldest_idle_secs) {
            *mine = theirs.max(*mine);
        }
        if let Some(theirs) = &other.flash {
            self.flash.get_or_insert_default().merge(theirs);
        }
        other.savings.inspect(|theirs| self.savings.get_or_insert_default().merge(theirs));
    }

    pub fn item_count(&self) -> u64 {
        self.items.as_flattened().iter().sum()
    }

    /// The headers, keys and values of all items.
    pub fn bytes(&self) -> u64 {
        self.sizes.bytes_by_class.iter().sum()
    }

    /// The memory taken from the system so far, which the limit bounds.
    pub fn committed_bytes(&self) -> u64 {
        self.committed_pages * PAGE_COST_BYTES as u64
    }

    pub fn evictions(&self) -> u64 {
        self.stats.of_all(ClassStat::Evicted)
    }

    /// The store's rows of `stats`. Only names that memcached has belong here.
    pub fn general(&self, row: Row<'_>) {
        let (of, of_all) = (|stat| self.stats.of(stat), |stat| self.stats.of_all(stat));
        let moves = |count: fn(&MoveCounts) -> u64| self.moves.iter().map(count).sum();
        let rows = [
            ("cmd_get", self.stats.hits() + of(Stat::GetMiss)),
            ("cmd_set", of_all(ClassStat::Put)),
            ("cmd_touch", of_all(ClassStat::TouchHit) + of(Stat::TouchMiss)),
            ("get_hits", self.stats.hits()),
            ("get_misses", of(Stat::GetMiss)),
            ("get_expired", of(Stat::GetExpired)),
            ("get_flushed", of(Stat::GetFlushed)),
            ("delete_misses", of(Stat::DeleteMiss)),
            ("delete_hits", of_all(ClassStat::DeleteHit)),
            ("incr_misses", of(Stat::IncrMiss)),
            ("incr_hits", of_all(ClassStat::IncrHit)),
            ("decr_misses", of(Stat::DecrMiss)),
            ("decr_hits", of_all(ClassStat::DecrHit)),
            ("cas_misses", of(Stat::CasMiss)),
            ("cas_hits", of_all(ClassStat::CasHit)),
            ("cas_badval", of_all(ClassStat::CasMismatch)),
            ("touch_hits", of_all(ClassStat::TouchHit)),
            ("touch_misses", of(Stat::TouchMiss)),
            ("store_too_large", of(Stat::TooLarge)),
            ("store_no_memory", of_all(ClassStat::NoMemory)),
            ("hash_power_level", self.buckets.next_power_of_two().ilog2().into()),
            ("hash_bytes", self.index_bytes),
            ("hash_is_expanding", self.is_index_growing.into()),
            ("slab_reassign_rescues", of(Stat::ItemMoved)),
            ("slab_reassign_chunk_rescues", of(Stat::LinkMoved)),
            ("slabs_moved", of(Stat::PageMoved)),
            ("slab_global_page_pool", self.free_pages),
            ("bytes", self.bytes()),
            ("curr_items", self.item_count()),
            ("total_items", of(Stat::Stored)),
            ("expired_unfetched", of_all(ClassStat::ExpiredUnfetched)),
            ("evicted_unfetched", of_all(ClassStat::EvictedUnfetched)),
            ("evicted_active", of_all(ClassStat::EvictedActive)),
            ("evictions", self.evictions()),
            ("reclaimed", of_all(ClassStat::Reclaimed)),
            ("direct_reclaims", of_all(ClassStat::DirectReclaim)),
            ("crawler_reclaimed", of_all(ClassStat::Swept)),
            ("crawler_items_checked", of_all(ClassStat::SweepChecked)),
            ("lru_crawler_starts", of(Stat::SweepRound)),
            ("lru_crawler_running", self.is_sweeping.into()),
            ("lru_maintainer_juggles", of(Stat::MaintenanceSlice)),
            ("moves_to_cold", moves(|moves| moves.to_cold)),
            ("moves_to_warm", moves(|moves| moves.to_warm)),
            ("moves_within_lru", moves(|moves| moves.within_warm)),
        ];
        let rows = rows.into_iter().chain(IMPOSSIBLE.map(|name| (name, 0)));
        rows.for_each(|(name, value)| row(format_args!("{name}"), value));
        self.flash.iter().for_each(|flash| flash.general(row));
    }

    /// The store's rows of `stats utsuwa`.
    pub fn own(&self, row: Row<'_>) {
        row(format_args!("store_postponed"), self.stats.of(Stat::Postponed));
        row(format_args!("eviction_history_bytes"), self.ghost_bytes);
        row(format_args!("pins"), self.pins);
        row(format_args!("orphan_bytes"), self.orphan_bytes);
        row(format_args!("direct_sets"), self.stats.of(Stat::DirectSet));
        self.flash.iter().for_each(|flash| flash.own(row));
        for (name, value) in self.savings.iter().flat_map(Savings::rows) {
            row(format_args!("{name}"), value);
        }
    }

    /// `stats extstore`.
    pub fn extstore(&self, row: Row<'_>) {
        self.flash.iter().for_each(|flash| flash.logs(row));
    }

    /// `stats slabs`. A group of classes shows the chunk size of the one with the most pages.
    pub fn slabs(&self, row: Row<'_>) {
        let mut active = 0;
        for (id, items) in self.items.iter().enumerate() {
            let members = || {
                let all = SizeClass::all().zip(&self.classes);
                all.filter(|(class, _)| {
                    ShownClass::of_class(*class).is_some_and(|c| c.index() == id)
                })
            };
            let Some((main, _)) = members().max_by_key(|(_, held)| held.pages) else { continue };
            let pages = members().map(|(_, held)| held.pages).sum();
            let free_chunks = members().map(|(_, held)| held.free_chunks).sum();
            let chunks =
                members().map(|(class, held)| held.pages * class.chunks_per_page() as u64).sum();
            if pages == 0 && *items == [0; Segment::COUNT] {
                continue;
            }
            let of = |stat| self.stats.of_class(id, stat);
            let rows = [
                ("chunk_size", main.chunk_bytes() as u64),
                ("chunks_per_page", main.chunks_per_page() as u64),
                ("total_pages", pages),
                ("total_chunks", chunks),
                ("used_chunks", chunks - free_chunks),
                ("free_chunks", free_chunks),
                ("free_chunks_end", 0),
                ("mem_requested", self.sizes.bytes_by_class[id]),
                ("get_hits", self.stats.hits_of_class(id).iter().sum()),
                ("cmd_set", of(ClassStat::Put)),
                ("delete_hits", of(ClassStat::DeleteHit)),
                ("incr_hits", of(ClassStat::IncrHit)),
                ("decr_hits", of(ClassStat::DecrHit)),
                ("cas_hits", of(ClassStat::CasHit)),
                ("cas_badval", of(ClassStat::CasMismatch)),
                ("touch_hits", of(ClassStat::TouchHit)),
            ];
            rows.into_iter().for_each(|(name, value)| row(format_args!("{id}:{name}"), value));
            active += 1;
        }
        row(format_args!("active_slabs"), active);
        row(format_args!("total_malloced"), self.committed_pages * PAGE_BYTES as u64);
    }

    /// `stats items`. All classes share the queues, and so have the same ages.
    pub fn items(&self, row: Row<'_>) {
        for (id, items) in
            self.items.iter().enumerate().filter(|(_, items)| **items != [0; Segment::COUNT])
        {
            let of = |stat| self.stats.of_class(id, stat);
            let [hot, warm, cold, temp] = as_clients_see(*items);
            let hits = as_clients_see(self.stats.hits_of_class(id));
            let rows = [
                ("number", items.iter().sum()),
                ("number_hot", hot),
                ("number_warm", warm),
                ("number_cold", cold),
                ("number_temp", temp),
                ("age_hot", self.oldest_idle_secs[Segment::Hot as usize].into()),
                ("age_warm", self.oldest_idle_secs[Segment::Warm as usize].into()),
                ("age", self.oldest_idle_secs.into_iter().fold(0, u32::max).into()),
                ("mem_requested", self.sizes.bytes_by_class[id]),
                ("evicted", of(ClassStat::Evicted)),
                ("evicted_nonzero", of(ClassStat::EvictedWithTtl)),
                ("evicted_time", self.stats.evicted_idle_secs[id].into()),
                ("outofmemory", of(ClassStat::NoMemory)),
                ("tailrepairs", 0),
                ("reclaimed", of(ClassStat::Reclaimed)),
                ("expired_unfetched", of(ClassStat::ExpiredUnfetched)),
                ("evicted_unfetched", of(ClassStat::EvictedUnfetched)),
                ("evicted_active", of(ClassStat::EvictedActive)),
                ("crawler_reclaimed", of(ClassStat::Swept)),
                ("crawler_items_checked", of(ClassStat::SweepChecked)),
                ("lrutail_reflocked", 0),
                ("moves_to_cold", self.moves[id].to_cold),
                ("moves_to_warm", self.moves[id].to_warm),
                ("moves_within_lru", self.moves[id].within_warm),
                ("direct_reclaims", of(ClassStat::DirectReclaim)),
                ("hits_to_hot", hits[0]),
                ("hits_to_warm", hits[1]),
                ("hits_to_cold", hits[2]),
                ("hits_to_temp", hits[3]),
            ];
            rows.into_iter()
                .for_each(|(name, value)| row(format_args!("items:{id}:{name}"), value));
        }
    }

    /// `stats sizing`.
    pub fn sizing(&self, row: Row<'_>) {
        let misses = self.stats.of(Stat::GetMiss);
        let gets = self.stats.hits() + misses;
        let all = PERCENTS.into_iter().zip(self.sampled_misses.estimate(misses));
        let is_known = |&(percent, _): &_| percent == PERCENTS[REAL] || self.flash.is_none();
        for (percent, misses) in all.filter(is_known) {
            row(format_args!("{percent}:gets"), gets);
            row(format_args!("{percent}:misses"), misses.min(gets));
        }
        let mut younger = 0;
        for (bound, count) in AGE_BOUNDS.into_iter().zip(self.stats.evicted_by_age) {
            younger += count;
            row(format_args!("eviction_age:le_{bound}"), younger);
        }
        row(format_args!("eviction_age:count"), self.evictions());
        row(format_args!("eviction_age:sum"), self.stats.evicted_age_sum);
    }

    /// `stats sizes`.
    pub fn sizes(&self, row: Row<'_>) {
        self.sizes.rows().for_each(|(bytes, items)| row(format_args!("{bytes}"), items));
    }
}

/// Counts for HOT, WARM, COLD and TEMP. The queues past COLD count as COLD, and LOCK as TEMP.
fn as_clients_see(counts: [u64; Segment::COUNT]) -> [u64; 4] {
    let [hot, warm, cold, temp, flash, retained, spared, lock] = counts;
    [hot, warm, cold + flash + retained + spared, temp + lock]
}
