//! A snapshot of one store's figures, or the sum of several, under memcached's names.

use std::fmt;

use super::class::{Class, PAGE_BYTES, ShownClass};
use super::flash;
use super::item::Header;
use super::items::Items;
use super::lru::{Moves, Segment};
use super::slab::PAGE_COST_BYTES;
use super::tally::{self, ClassEvent, Event, Sizes, Tally};
use crate::op::Time;

type Row<'a> = &'a mut dyn FnMut(fmt::Arguments<'_>, u64);

#[derive(Clone, Copy, Debug, Default)]
struct Occupancy {
    pages: u64,
    free_chunks: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    tally: Box<Tally>,
    sizes: Box<Sizes>,
    /// By the id that clients see, then by [`Segment`].
    items: Vec<[u64; Segment::COUNT]>,
    /// By [`Class`].
    classes: Vec<Occupancy>,
    moves: Moves,
    buckets: u64,
    index_bytes: u64,
    history_bytes: u64,
    committed_pages: u64,
    free_pages: u64,
    /// Of the item that has been idle longest at the old end of any queue.
    oldest_idle_secs: u32,
    flash: Option<flash::Report>,
}

impl Report {
    pub(super) fn of(items: &Items, now: Time) -> Self {
        let occupancy = |class| Occupancy {
            pages: items.slab.pages_of(class) as u64,
            free_chunks: items.slab.free_chunks(class) as u64,
        };
        let epoch = items.epoch.at(now);
        let oldest = Segment::ALL.into_iter().filter_map(|segment| items.lru.oldest(segment));
        let live =
            oldest.map(|at| items.slab.get::<Header>(at)).filter(|h| epoch.death(h).is_none());
        Self {
            tally: items.tally.clone(),
            sizes: items.sizes.clone(),
            items: items.lru.census().iter().map(|counts| counts.map(u64::from)).collect(),
            classes: Class::all().map(occupancy).collect(),
            moves: items.lru.moves,
            buckets: items.index.buckets() as u64,
            index_bytes: items.index.bytes(&items.slab) as u64,
            history_bytes: items.history.bytes() as u64,
            committed_pages: items.slab.pages().top() as u64,
            free_pages: items.slab.pages().holes() as u64,
            oldest_idle_secs: live.map(|header| epoch.idle_secs(header)).max().unwrap_or(0),
            flash: items.flash.as_ref().map(|tier| {
                tier.report(items.lru.len(Segment::Flash), items.tail().map(|(_, span)| span))
            }),
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.tally.merge(&other.tally);
        self.sizes.merge(&other.sizes);
        self.items.resize(ShownClass::END, [0; Segment::COUNT]);
        tally::add(self.items.as_flattened_mut(), other.items.as_flattened());
        self.classes.resize(Class::COUNT, Occupancy::default());
        for (mine, theirs) in self.classes.iter_mut().zip(&other.classes) {
            mine.pages += theirs.pages;

            mine.free_chunks += theirs.free_chunks;
        }
        self.moves.to_cold += other.moves.to_cold;
        self.moves.to_warm += other.moves.to_warm;
        self.moves.within_warm += other.moves.within_warm;
        self.buckets += other.buckets;
        self.index_bytes += other.index_bytes;
        self.history_bytes += other.history_bytes;
        self.committed_pages += other.committed_pages;
        self.free_pages += other.free_pages;
        self.oldest_idle_secs = self.oldest_idle_secs.max(other.oldest_idle_secs);
        if let Some(theirs) = &other.flash {
            self.flash.get_or_insert_default().merge(theirs);
        }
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
        self.tally.of_all(ClassEvent::Evicted)
    }

    /// The store's rows of `stats`.
    pub fn general(&self, row: Row<'_>) {
        let (of, of_all) = (|event| self.tally.of(event), |event| self.tally.of_all(event));
        let rows = [
            ("cmd_get", of_all(ClassEvent::GetHit) + of(Event::GetMiss)),
            ("cmd_set", of_all(ClassEvent::Put)),
            ("cmd_touch", of_all(ClassEvent::TouchHit) + of(Event::TouchMiss)),
            ("get_hits", of_all(ClassEvent::GetHit)),
            ("get_misses", of(Event::GetMiss)),
            ("get_expired", of(Event::GetExpired)),
            ("get_flushed", of(Event::GetFlushed)),
            ("delete_misses", of(Event::DeleteMiss)),
            ("delete_hits", of_all(ClassEvent::DeleteHit)),
            ("incr_misses", of(Event::IncrMiss)),
            ("incr_hits", of_all(ClassEvent::IncrHit)),
            ("decr_misses", of(Event::DecrMiss)),
            ("decr_hits", of_all(ClassEvent::DecrHit)),
            ("cas_misses", of(Event::CasMiss)),
            ("cas_hits", of_all(ClassEvent::CasHit)),
            ("cas_badval", of_all(ClassEvent::CasMismatch)),
            ("touch_hits", of_all(ClassEvent::TouchHit)),
            ("touch_misses", of(Event::TouchMiss)),
            ("store_too_large", of(Event::TooLarge)),
            ("store_no_memory", of_all(ClassEvent::NoMemory)),
            ("store_postponed", of(Event::Postponed)),
            ("hash_power_level", self.buckets.next_power_of_two().ilog2().into()),
            ("hash_bytes", self.index_bytes),
            ("eviction_history_bytes", self.history_bytes),
            ("slab_reassign_rescues", of(Event::ItemMoved)),
            ("slabs_moved", of(Event::PageMoved)),
            ("slab_global_page_pool", self.free_pages),
            ("bytes", self.bytes()),
            ("curr_items", self.item_count()),
            ("total_items", of(Event::Stored)),
            ("expired_unfetched", of_all(ClassEvent::ExpiredUnfetched)),
            ("evicted_unfetched", of_all(ClassEvent::EvictedUnfetched)),
            ("evictions", self.evictions()),
            ("reclaimed", of_all(ClassEvent::Reclaimed)),
            ("moves_to_cold", self.moves.to_cold),
            ("moves_to_warm", self.moves.to_warm),
            ("moves_within_lru", self.moves.within_warm),
        ];
        rows.into_iter().for_each(|(name, value)| row(format_args!("{name}"), value));
        self.flash.iter().for_each(|flash| flash.general(row));
    }

    /// `stats extstore`.
    pub fn extstore(&self, row: Row<'_>) {
        self.flash.iter().for_each(|flash| flash.logs(row));
    }

    /// `stats slabs`. Two classes that share an id show the chunk size of the one with more pages.
    pub fn slabs(&self, row: Row<'_>) {
        let mut active = 0;
        for (id, items) in self.items.iter().enumerate() {
            let members = || {
                let all = Class::all().zip(&self.classes);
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
            let of = |event| self.tally.of_class(id, event);
            let rows = [
                ("chunk_size", main.chunk_bytes() as u64),
                ("chunks_per_page", main.chunks_per_page() as u64),
                ("total_pages", pages),
                ("total_chunks", chunks),
                ("used_chunks", chunks - free_chunks),
                ("free_chunks", free_chunks),
                ("get_hits", of(ClassEvent::GetHit)),
                ("cmd_set", of(ClassEvent::Put)),
                ("delete_hits", of(ClassEvent::DeleteHit)),
                ("incr_hits", of(ClassEvent::IncrHit)),
                ("decr_hits", of(ClassEvent::DecrHit)),
                ("cas_hits", of(ClassEvent::CasHit)),
                ("cas_badval", of(ClassEvent::CasMismatch)),
                ("touch_hits", of(ClassEvent::TouchHit)),
            ];
            rows.into_iter().for_each(|(name, value)| row(format_args!("{id}:{name}"), value));
            active += 1;
        }
        row(format_args!("active_slabs"), active);
        row(format_args!("total_malloced"), self.committed_pages * PAGE_BYTES as u64);
    }

    /// `stats items`. All classes share the queues, and so have the same `age`.
    pub fn items(&self, row: Row<'_>) {
        for (id, items) in
            self.items.iter().enumerate().filter(|(_, items)| **items != [0; Segment::COUNT])
        {
            let of = |event| self.tally.of_class(id, event);
            let rows = [
                ("number", items.iter().sum()),
                ("number_hot", items[Segment::Hot as usize]),
                ("number_warm", items[Segment::Warm as usize]),
                (
                    "number_cold",
                    [Segment::Cold, Segment::Flash, Segment::Retained]
                        .map(|queue| items[queue as usize])
                        .iter()
                        .sum(),
                ),
                ("number_temp", items[Segment::Temp as usize]),
                ("age", self.oldest_idle_secs.into()),
                ("mem_requested", self.sizes.bytes_by_class[id]),
                ("evicted", of(ClassEvent::Evicted)),
                ("evicted_nonzero", of(ClassEvent::EvictedWithTtl)),
                ("evicted_time", self.tally.evicted_idle_secs[id].into()),
                ("outofmemory", of(ClassEvent::NoMemory)),
                ("reclaimed", of(ClassEvent::Reclaimed)),
                ("expired_unfetched", of(ClassEvent::ExpiredUnfetched)),
                ("evicted_unfetched", of(ClassEvent::EvictedUnfetched)),
            ];
            rows.into_iter()
                .for_each(|(name, value)| row(format_args!("items:{id}:{name}"), value));
        }
    }

    /// `stats sizes`.
    pub fn sizes(&self, row: Row<'_>) {
        self.sizes.rows().for_each(|(bytes, items)| row(format_args!("{bytes}"), items));
    }
}
