//! Once warm, gets and sets allocate nothing: on the connection's own shard or another, in any
//! protocol, at any size, and in a full cache too.
#![allow(unsafe_code)]

#[path = "simulation/cluster/mod.rs"]
mod cluster;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use utsuwa::shard::Settings;
use utsuwa::store;

use crate::cluster::Cluster;

const KEYS_PER_MULTIGET: usize = 8;

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: every call goes to the system's allocator unchanged, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[derive(Clone, Copy, Debug)]
enum Dialect {
    Text,
    Meta,
    Binary,
}

impl Dialect {
    fn set(self, key: &str, value: &str) -> Vec<u8> {
        match self {
            Self::Text => format!("set {key} 0 0 {}\r\n{value}\r\n", value.len()).into(),
            Self::Meta => format!("ms {key} {} c\r\n{value}\r\n", value.len()).into(),
            Self::Binary => packet(0x01, &[0; 8], key, value),
        }
    }

    fn get(self, keys: &[String]) -> Vec<u8> {
        let each = |get: fn(&String) -> Vec<u8>| keys.iter().flat_map(get).collect();
        match self {
            Self::Text => format!("get {}\r\n", keys.join(" ")).into(),
            Self::Meta => each(|key| format!("mg {key} v f t k\r\n").into()),
            Self::Binary => each(|key| packet(0x0d, &[], key, "")),
        }
    }
}

fn packet(opcode: u8, extras: &[u8], key: &str, value: &str) -> Vec<u8> {
    let body = [extras, key.as_bytes(), value.as_bytes()].concat();
    let front = [0x80, opcode, 0, key.len() as u8, extras.len() as u8, 0, 0, 0];
    [&front[..], &(body.len() as u32).to_be_bytes(), &[0; 12], &body].concat()
}

/// Sets and gets keys that shard `owner` has, through shard 0. Returns the count of evictions.
fn exercise(dialect: Dialect, owner: usize, value_bytes: usize, keys: usize) -> u64 {
    let store = store::Settings { shards: 2, limit_bytes: 4 << 20, ..Default::default() };
    let cluster = Cluster::calm(&Settings { store, ..Default::default() });
    let names = (0..).map(|number| format!("key:{number:06}"));
    let keys: Vec<_> =
        names.filter(|key| cluster.owner(key.as_bytes()) == owner).take(keys).collect();
    let value = "v".repeat(value_bytes);
    let mut requests = Vec::new();
    for keys in keys.chunks(KEYS_PER_MULTIGET) {
        requests.push(keys.iter().flat_map(|key| dialect.set(key, &value)).collect());
        requests.extend([dialect.get(&keys[..1]), dialect.get(keys)]);
    }

    let link = cluster.connect();
    let play = |rounds| {
        let (before, mut read_bytes) = (ALLOCATIONS.get(), 0);
        for request in std::iter::repeat_n(&requests, rounds).flatten() {
            cluster.client(link, |socket| socket.write(request));
            cluster.settle();
            read_bytes += cluster.socket(link).replies.len();
            cluster.client(link, |socket| socket.replies.clear());
        }
        assert!(read_bytes > rounds * keys.len() * value_bytes, "the gets must hit");
        ALLOCATIONS.get() - before
    };
    // Pooled lists change roles, so it takes some rounds until each has grown for all of them.
    let rounds = (200 / keys.len()).max(3);
    assert!(play(rounds) > 0, "allocations must be counted");
    assert_eq!(play(rounds), 0, "{dialect:?}, shard {owner}, {value_bytes} bytes");
    assert_eq!(cluster.stat("forwarded_requests") > 0, owner != 0);
    cluster.stat("evictions")
}

fn every_way() -> impl Iterator<Item = (Dialect, usize)> {
    [Dialect::Text, Dialect::Meta, Dialect::Binary].into_iter().flat_map(|it| [(it, 0), (it, 1)])
}

#[test]
fn small_values_allocate_nothing() {
    every_way().for_each(|(dialect, owner)| assert_eq!(exercise(dialect, owner, 100, 256), 0));
}

#[test]
fn large_values_allocate_nothing() {
    for value_bytes in [20_000, 200_000] {
        every_way().for_each(|(way, owner)| assert_eq!(exercise(way, owner, value_bytes, 8), 0));
    }
}

#[test]
fn evicting_allocates_nothing() {
    every_way().for_each(|(dialect, owner)| assert!(exercise(dialect, owner, 6000, 1500) > 0));
}
