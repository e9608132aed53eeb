//! The store as its caller sees it, on a virtual clock.

mod compression;
mod disk;
mod flash;
mod memory;
mod model;
mod policy;
mod random;
#[path = "../../../tests/common/records.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod records;
mod rules;
mod sizing;
mod survey;

use std::ops::Range;
use std::time::Duration;

use super::{DumpCursor, Report, Settings, Store};
use crate::op::{
    ItemInfo, KeyHasher, Op, Outcome, Postponed, Put, PutMode, Request, Time, Ttl, Value,
};

const KIB: usize = 1 << 10;
const MIB: usize = 1 << 20;

type Answer = Outcome<Vec<u8>>;

fn put(mode: PutMode, ttl: Ttl) -> Op {
    Op::Put(Put { mode, flags: 0, ttl, new_cas: None, binary_key: false })
}

fn key(family: char, id: usize) -> Vec<u8> {
    format!("{family}{id:019}").into_bytes()
}

/// Bytes that differ by place and by `id`, so that a misplaced piece shows.
fn pattern(id: usize, len: usize) -> Vec<u8> {
    let period: Vec<u8> = (0..len.min(251)).map(|at| (id + at) as u8).collect();
    let mut bytes = period.repeat(len.div_ceil(251));
    bytes.truncate(len);
    bytes
}

struct Rig {
    store: Store,
    hasher: KeyHasher,
    now: Time,
}

impl Rig {
    fn new(settings: Settings) -> Self {
        let hasher = KeyHasher::new(7);
        Self { store: Store::new(settings, hasher.clone()).unwrap(), hasher, now: Time::START }
    }

    fn with_limit(limit_bytes: usize) -> Self {
        Self::new(Self::settings(limit_bytes))
    }

    fn settings(limit_bytes: usize) -> Settings {
        Settings { limit_bytes, max_value_bytes: MIB.min(limit_bytes / 2), ..Settings::default() }
    }

    fn try_once(&mut self, key: &[u8], op: Op, value: &[u8], space_bytes: usize) -> Answer {
        let hash = self.hasher.hash(key);
        self.store.prefetch_items(&[self.store.prefetch_bucket(hash)]);
        let request = Request { key, hash, op: &op, value };
        self.store.execute(request, space_bytes, self.now).map_value(|value| {
            let mut bytes = Vec::new();
            value.pieces(|piece| bytes.extend_from_slice(piece));
            bytes
        })
    }

    /// Runs a request as a direct set, unless the store declines. If it `fails`, the value's pages
    /// are filled but never stored.
    fn try_directly(&mut self, key: &[u8], op: Op, value: &[u8], fails: bool) -> Option<Answer> {
        let mut left = value.to_vec();
        let request = Request { key, hash: self.hasher.hash(key), op: &op, value };
        let mut set = match self.store.begin_direct_set(&request, self.now) {
            Ok(set) => set?,
            Err(why) => return Some(Outcome::Postponed(why)),
        };
        let mut front = &mut left[..];
        for page in set.pages() {
            page.fill(0);
            page.swap_with_slice(front.split_off_mut(..page.len()).unwrap());
        }
        (!fails).then(|| set.finish(&Request { value: &left, ..request }).map_value(|()| vec![]))
    }

    fn run(&mut self, key: &[u8], op: Op, value: &[u8]) -> Answer {
        (0..1000)
            .map(|_| self.try_once(key, op, value, usize::MAX))
            .find(|answer| *answer != Outcome::Postponed(Postponed::Evicting))
            .expect("retries finish")
    }

    fn set(&mut self, key: &[u8], value: &[u8], ttl: Ttl) -> bool {
        matches!(self.run(key, put(PutMode::Set, ttl), value), Outcome::Stored { .. })
    }

    fn read(&mut self, key: &[u8]) -> Option<Vec<u8>> {
        match self.run(key, Op::READ, &[]) {
            Outcome::Found(_, value) => value,
            _ => None,
        }
    }

    fn inspect(&mut self, key: &[u8]) -> Option<ItemInfo> {
        match self.run(key, Op::Inspect, &[]) {
            Outcome::Found(item, _) => Some(item),
            _ => None,
        }
    }

    fn fill(&mut self, family: char, ids: Range<usize>, len: usize, ttl: Ttl) {
        let value = pattern(0, len);
        ids.for_each(|id| assert!(self.set(&key(family, id), &value, ttl)));
    }

    /// The share of these keys that the store holds, found without using them.
    fn share_held(&mut self, family: char, ids: Range<usize>) -> f64 {
        ids.clone().filter(|&id| self.inspect(&key(family, id)).is_some()).count() as f64
            / ids.len() as f64
    }

    /// Runs maintenance until none is due, and says how many slices that took.
    fn settle(&mut self) -> usize {
        let mut slices = 0;
        while self.store.maintenance_due().is_some_and(|due| due <= self.now) {
            self.store.maintain(self.now);
            slices += 1;
            assert!(slices < 100_000, "maintenance never ends");
        }
        slices
    }

    fn wait(&mut self, millis: u64) {
        self.now = self.now + Duration::from_millis(millis);
    }

    fn dump_slice(&self, from: DumpCursor, keys: &mut Vec<Vec<u8>>) -> Option<DumpCursor> {
        self.store.dump(from, self.now, |key, _| keys.push(key.to_vec()))
    }

    fn report(&self) -> Report {
        self.store.report(self.now)
    }

    fn stat(&self, name: &str) -> u64 {
        let rows = rows(|row| {
            [Report::general, Report::own].iter().for_each(|list| list(&self.report(), row))
        });
        rows.into_iter().find(|(found, _)| found == name).expect(name).1
    }
}

fn rows(list: impl FnOnce(&mut dyn FnMut(std::fmt::Arguments<'_>, u64))) -> Vec<(String, u64)> {
    let mut rows = Vec::new();
    list(&mut |name, value| rows.push((name.to_string(), value)));
    rows
}
