//! Everything that counts, samples or reports the calls that a backend runs.
//!
//! Unless somebody watches or `stats detail` is on, a call costs two counters and one countdown.

use super::call_entries::entries;
use super::detail::{DetailCounts, DetailStats};
use super::feeds::{Feeds, Watcher};
use super::hot_keys::HotKeys;
use super::prefixes::{BusyPrefixes, PrefixEvents};
use super::sampler::Sampler;
use crate::op::{Clock, ItemInfo, KeyHash, Op, Outcome, Request, Time};
use crate::protocol::watch::{ConnectionEvent, Filter, LogEntry, Topic, Topics};
use crate::protocol::{Call, Style};
use crate::shard::ids::SocketId;
use crate::shard::settings::Settings;
use crate::store::{EvictionLog, Store};

/// The samples that each shard takes in a second.
///
/// The server has one budget, so that sampling costs no more when the same load is spread wider. A
/// key is no harder to find for it, since its share of its own shard's requests grows in step.
pub(super) fn samples_per_sec(shards: u16) -> u32 {
    (16_384 / u32::from(shards)).clamp(256, 8192)
}

/// Prefixes get one sample for this many of keys, since a busy prefix has far more traffic than a
/// hot key.
const KEYS_PER_PREFIX: u32 = 4;

/// From this many evictions a second on, only a sample of them is looked at.
const EVICTIONS_NOTED_PER_SEC: f64 = 1024.0;

pub struct Observers {
    pub hot_keys: HotKeys,
    pub prefixes: BusyPrefixes,
    pub detail: DetailStats,
    pub feeds: Feeds,
    requests: u64,
    meta_requests: u64,
    sampler: Sampler,
    /// Chooses among the samples those that count for their prefixes.
    prefix_sampler: Sampler,
    /// Whether `stats detail` or a watcher needs every call.
    sees_all: bool,
    is_detailed: bool,
    watched: Topics,
    /// What the key of the running call held, while somebody watches.
    old_item: Option<ItemInfo>,
    delimiter: u8,
    /// The current second, and the evictions so far in it and in the one before.
    eviction_secs: (u64, [f64; 2]),
}

impl Observers {
    pub fn new(settings: &Settings) -> Self {
        Self {
            hot_keys: HotKeys::new(),
            prefixes: BusyPrefixes::new(settings.prefix_delimiter),
            detail: DetailStats::default(),
            feeds: Feeds::new(settings.store.shard, settings.store.shards),
            requests: 0,
            meta_requests: 0,
            sampler: Sampler::new(samples_per_sec(settings.store.shards)),
            prefix_sampler: Sampler::new(samples_per_sec(settings.store.shards) / KEYS_PER_PREFIX),
            sees_all: settings.detail,
            is_detailed: settings.detail,
            watched: Topics::NONE,
            old_item: None,
            delimiter: settings.prefix_delimiter,
            eviction_secs: (0, [0.0; 2]),
        }
    }

    #[inline]
    pub fn handle_time(&mut self, now: Time) {
        self.sampler.handle_time(now);
    }

    /// Call this before any call but a plain read. The outcome of a write does not say what the
    /// key held, which watchers are told.
    #[inline(always)]
    pub fn before_call(&mut self, call: &Call, store: &mut Store, now: Time) {
        if self.watched != Topics::NONE {
            self.note_old_item(call, store, now);
        }
    }

    #[cold]
    fn note_old_item(&mut self, call: &Call, store: &mut Store, now: Time) {
        if let Op::Put(_) | Op::Count(_) | Op::Delete(_) = call.op {
            let (key, hash) = (call.key, store.hash(call.key));
            let request = Request { key, hash, op: &Op::Inspect, value: &[] };
            self.old_item = match store.execute(request, 0, now) {
                Outcome::Found(item, _) => Some(item),
                _ => None,
            };
        }
    }

    pub fn observe_connection(&mut self, event: ConnectionEvent, clock: Clock) {
        self.feeds.publish(&LogEntry::Connection(event), clock);
    }

    /// Notes a call that has run.
    #[inline(always)]
    pub fn observe<V: Copy>(
        &mut self,
        hash: KeyHash,
        call: &Call,
        outcome: &Outcome<V>,
        socket: SocketId,
        clock: &Clock,
    ) {
        self.requests += 1;
        self.meta_requests += u64::from(matches!(call.style, Style::Meta(_)));
        let value_bytes = match outcome {
            Outcome::Found(item, Some(_)) => item.len as usize,
            _ => call.value.len(),
        };
        let bytes = call.key.len() + value_bytes;
        let is_sample = self.sampler.chooses(bytes);
        if is_sample || self.sees_all {
            let (call, outcome) = (*call, outcome.map_value(drop));
            let sample = is_sample.then_some((hash, bytes));
            self.examine(&call, outcome, sample, socket, *clock);
        }
    }

    /// Whether every call must be shown to [`Self::observe`].
    #[inline(always)]
    pub fn see_all(&self) -> bool {
        self.sees_all
    }

    /// A cheaper [`Self::observe`] for a plain get, unless [`Self::see_all`]. `found` is the
    /// value's length.
    #[inline(always)]
    pub fn observe_read(&mut self, hash: KeyHash, key: &[u8], found: Option<usize>, now: Time) {
        self.requests += 1;
        let bytes = key.len() + found.unwrap_or(0);
        if self.sampler.chooses(bytes) {
            self.sample((hash, key), bytes, [1, found.is_some().into(), 0, 0], now);
        }
    }

    /// Call this as well if that get was an `mg`.
    #[inline(always)]
    pub fn count_meta_read(&mut self) {
        self.meta_requests += 1;
    }

    /// Drains the store's log of evictions, and sets how densely it samples from now on.
    #[cold]
    pub fn observe_evictions(&mut self, log: &mut EvictionLog, clock: Clock) {
        let (sec, [this, last]) = &mut self.eviction_secs;
        if *sec != clock.now.secs() {
            (*sec, *this, *last) = (clock.now.secs(), 0.0, *this);
        }
        let missed = log.drain(|key, item, evictions| {
            *this += evictions;
            self.prefixes.add(
                key,
                PrefixEvents { evictions, ..PrefixEvents::default() },
                1.0,
                clock.now,
            );
            self.feeds.publish(&LogEntry::Eviction { key, item }, clock);
        });
        self.feeds.skip(Topic::Evictions, missed);
        let stride = this.max(*last) / EVICTIONS_NOTED_PER_SEC;
        log.set_stride(if self.watches(Topic::Evictions) { 1 } else { stride as u32 });
    }

    #[inline]
    pub fn watches(&self, topic: Topic) -> bool {
        self.watched.contains(topic)
    }

    pub fn is_detailed(&self) -> bool {
        self.is_detailed
    }

    pub fn set_detailed(&mut self, is_detailed: bool) {
        self.is_detailed = is_detailed;
        self.review();
    }

    /// Says whether there was room for another watcher.
    pub fn add_watcher(&mut self, watcher: Watcher, filter: Filter, prefix: &[u8]) -> bool {
        let is_added = self.feeds.open(watcher, filter, prefix);
        self.review();
        is_added
    }

    pub fn remove_watcher(&mut self, watcher: Watcher) {
        self.feeds.close(watcher);
        self.review();
    }

    pub fn requests(&self) -> u64 {
        self.requests
    }

    pub fn meta_requests(&self) -> u64 {
        self.meta_requests
    }

    pub fn reset(&mut self) {
        (self.requests, self.meta_requests, self.detail) = (0, 0, DetailStats::default());
    }

    fn review(&mut self) {
        self.watched = self.feeds.topics();
        self.sees_all = self.is_detailed
            || self.watches(Topic::Fetchers)
            || self.watches(Topic::Mutations)
            || self.watches(Topic::Deletions);
    }

    #[cold]
    fn sample(
        &mut self,
        (hash, key): (KeyHash, &[u8]),
        bytes: usize,
        counts: DetailCounts,
        now: Time,
    ) {
        let (sample, [gets, hits, sets, _]) = (self.sampler.take(bytes, now), counts);
        self.hot_keys.add(hash, key, bytes, sample, now);
        self.prefix_sampler.handle_time(now);
        if !self.prefix_sampler.chooses(0) {
            return;
        }
        let samples = self.prefix_sampler.take(0, now).requests;
        let count = |calls: u64| f64::from(calls as u32) * sample.requests * samples;
        let [gets, misses, sets] = [gets, gets - hits, sets].map(count);
        let events = PrefixEvents { gets, misses, sets, evictions: 0.0 };
        self.prefixes.add(key, events, sample.weight * samples, now);
    }

    /// `sample` has the key's hash and the call's bytes, if the sampler chose it.
    #[cold]
    fn examine(
        &mut self,
        call: &Call,
        outcome: Outcome<()>,
        sample: Option<(KeyHash, usize)>,
        SocketId(fd): SocketId,
        clock: Clock,
    ) {
        let is_hit = matches!(outcome, Outcome::Found(item, _) if !item.created);
        let counts = match call.op {
            Op::Read { .. } | Op::Get(_) => [1, is_hit.into(), 0, 0],
            Op::Put(_) | Op::Oversize { .. } => [0, 0, 1, 0],
            Op::Delete(_) => [0, 0, 0, 1],
            Op::Count(_) | Op::Inspect => [0; 4],
        };
        if let Some((hash, bytes)) = sample {
            self.sample((hash, call.key), bytes, counts, clock.now);
        }
        if self.is_detailed
            && counts != [0; 4]
            && let Some(end) = memchr::memchr(self.delimiter, call.key)
        {
            self.detail.add(Some(&call.key[..end]), counts);
        }
        if self.watched != Topics::NONE {
            let entries = entries(call, self.old_item.take(), outcome, fd, clock.now);
            entries.iter().flatten().for_each(|entry| self.feeds.publish(entry, clock));
        }
    }
}
