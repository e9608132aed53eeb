//! The kinds of request that clients send, each as a load of its own.

use crate::load::keys::{MAX_KEYS, STAMP_BYTES};
use crate::load::workload::{Protocol, Verb, Workload};

/// What the names of their scenarios begin with.
pub const FAMILY: &str = "kind-";

/// The most that the values of one kind come to.
const STORED_BYTES: u32 = 200_000_000;

pub struct Kind {
    pub name: String,
    /// One round trip, in the words of the performance page.
    pub description: String,
    pub workload: Workload,
}

/// The kinds in one list use the same stored items, which are those of the first.
pub fn all() -> Vec<Vec<Kind>> {
    use {Protocol::*, Verb::*};
    let get = Workload {
        keys: 300_000,
        key_bytes: 24,
        set_percent: 0,
        connections: 32,
        ..Workload::default()
    };
    let multiget = |protocol, verb| Workload { protocol, verb, keys_per_get: 32, ..get.clone() };
    let pipeline = |verb, pipeline| Workload { verb, pipeline, ..get.clone() };
    let sets =
        |protocol, pipeline| Workload { protocol, pipeline, set_percent: 100, ..get.clone() };
    let (get32, on) = (multiget(Text, Get), |connections| Workload { connections, ..get.clone() });
    let small = vec![
        kind("get", "A get", get.clone()),
        kind("get-4conns", "A get, on 4 connections", on(4)),
        kind("get-lone", "A get, on 1 connection", on(1)),
        kind("set", "A set", sets(Text, 1)),
        kind("get32", "A get of 32 keys", get32.clone()),
        kind(
            "get32-lone",
            "A get of 32 keys, on 1 connection",
            Workload { connections: 1, ..get32.clone() },
        ),
        kind(
            "get32-miss",
            "A get of 32 keys that miss",
            Workload { keys: MAX_KEYS as u32, ..get32.clone() },
        ),
        kind("get1000", "A get of 1,000 keys", Workload { keys_per_get: 1000, ..on(8) }),
        kind("gets32", "A `gets` of 32 keys", multiget(Text, Gets)),
        kind("gat32", "A `gat` of 32 keys", multiget(Text, Gat)),
        kind("mg32", "32 `mg`", multiget(Meta, Get)),
        kind("mg32-touch", "32 `mg` with `T`", multiget(Meta, Gat)),
        kind("mg32-lease", "32 `mg` with `N` and `R`", multiget(Meta, Lease)),
        kind("binary-get32", "32 binary gets", multiget(Binary, Get)),
        kind("touch16", "16 `touch`", pipeline(Touch, 16)),
        kind("ms16", "16 `ms`", sets(Meta, 16)),
        kind("binary-set16", "16 binary sets", sets(Binary, 16)),
        kind(
            "get-set16",
            "16 gets and sets, mixed",
            Workload { set_percent: 50, ..pipeline(Get, 16) },
        ),
        kind("add-delete8", "8 `add`, each with its `delete`", pipeline(Lock, 8)),
    ];
    // A value that is only its two stamps is a number.
    let counters = Workload { value_bytes: 2 * STAMP_BYTES as u32, ..pipeline(Incr, 16) };
    let lists = Workload { value_bytes: 1000, keys: STORED_BYTES / 1000, ..pipeline(Append, 1) };
    let apart = [
        kind("incr16", "16 `incr`", counters),
        kind("append", "An `append` to 1 kB", lists),
        kind("get32-long-keys", "A get of 32 keys of 200 B", Workload { key_bytes: 200, ..get32 }),
    ];
    let large = [
        ("4k", "4 kB", 4000, Some(32)),
        ("16k", "16 kB", 16_000, Some(32)),
        ("100k", "100 kB", 100_000, Some(16)),
        ("1m", "1 MB", 1_000_000, None),
    ];
    let large = large.map(|(name, size, value_bytes, keys_per_get)| {
        let connections = if value_bytes < 100_000 { 32 } else { 8 };
        let get = Workload { value_bytes, keys: STORED_BYTES / value_bytes, ..on(connections) };
        let set = Workload { set_percent: 100, ..get.clone() };
        let multiget = keys_per_get.map(|keys_per_get| {
            let description = format!("A get of {keys_per_get} values of {size}");
            let workload = Workload { keys_per_get, ..get.clone() };
            kind(&format!("get{keys_per_get}-{name}"), &description, workload)
        });
        let get = kind(&format!("get-{name}"), &format!("A get of {size}"), get);
        let set = kind(&format!("set-{name}"), &format!("A set of {size}"), set);
        [get, set].into_iter().chain(multiget).collect()
    });
    [small].into_iter().chain(apart.map(|kind| vec![kind])).chain(large).collect()
}

fn kind(name: &str, description: &str, workload: Workload) -> Kind {
    Kind { name: format!("{FAMILY}{name}"), description: description.to_owned(), workload }
}
