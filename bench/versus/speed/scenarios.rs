//! The named scenarios, in groups that can share their preloaded servers.

use std::num::NonZeroU32;

use super::kinds::{self, Kind};
use crate::Result;
use crate::load::workload::{Protocol, Workload};

/// The floor copies each value that it sends, so for longer ones it would be no floor.
const LONGEST_FLOOR_VALUE_BYTES: u32 = 4096;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Load {
    Lean,
    Memtier,
    /// The lean load at a fixed rate: half of what the peer reaches flat out.
    HalfRate,
    /// The lean load, while a busy neighbour wants the first of the servers' CPUs.
    BesideNeighbour,
    /// The same, while six busy programs want any of the servers' CPUs.
    OnBusyHost,
    /// The lean load, while eight other clients write values of 5 MB.
    BesideWriters,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Against {
    Peer,
    PeerAndFloor,
    /// utsuwa itself, on the same workload in the text protocol.
    Text,
}

pub struct Scenario {
    pub name: String,
    pub workload: Workload,
    pub load: Load,
    pub against: Against,
}

impl Scenario {
    fn new(name: &str, workload: Workload) -> Self {
        let has_floor = workload.value_bytes <= LONGEST_FLOOR_VALUE_BYTES;
        let against = if has_floor { Against::PeerAndFloor } else { Against::Peer };
        Self { name: name.to_owned(), workload, load: Load::Lean, against }
    }

    fn without_floor(name: &str, workload: Workload) -> Self {
        Self { against: Against::Peer, ..Self::new(name, workload) }
    }
}

pub struct Group {
    pub threads: u32,
    pub megabytes: u32,
    /// Whose keys are stored before the first scenario.
    pub preload: Workload,
    /// Whether the keys overflow memory. If not, every get must hit.
    pub evicts: bool,
    /// More flags for utsuwa and memcached alike, and for utsuwa alone.
    pub common_args: &'static [&'static str],
    pub utsuwa_args: &'static [&'static str],
    pub scenarios: Vec<Scenario>,
}

/// Every scenario, for servers of `threads` threads under `connections` connections.
pub fn all(threads: u32, connections: u32) -> Vec<Group> {
    let usual = Workload { connections, ..Workload::default() };
    let group = |scenarios: Vec<Scenario>| Group {
        threads,
        megabytes: (32 * threads).max(1024),
        preload: scenarios[0].workload.clone(),
        evicts: false,
        common_args: &[],
        utsuwa_args: &[],
        scenarios,
    };
    let alone = |name, workload| group(vec![Scenario::new(name, workload)]);
    let twitter = |name, keys, key_bytes, value_bytes, set_percent, zipf| {
        alone(name, Workload { keys, key_bytes, value_bytes, set_percent, zipf, ..usual.clone() })
    };
    let ping_pong = Workload { connections: 1, ..usual.clone() };

    let mut main = shapes("lean", Load::Lean, &usual);
    main.extend([
        Scenario::new("hot-key", Workload { keys: 1, ..usual.clone() }),
        Scenario::new("hot-key-pipeline", Workload { keys: 1, pipeline: 16, ..usual.clone() }),
        Scenario::new("connections-5000", Workload { connections: 5000, ..usual.clone() }),
        Scenario::new("ping-pong", ping_pong.clone()),
    ]);
    for (name, protocol) in [("meta", Protocol::Meta), ("binary", Protocol::Binary)] {
        for (shape, pipeline) in [("plain", 1), ("pipeline", 16)] {
            let workload = Workload { protocol, pipeline, ..usual.clone() };
            let scenario = Scenario::new(&format!("{name}-{shape}"), workload);
            main.push(Scenario { against: Against::Text, ..scenario });
        }
    }
    let [gets, pipeline, _, _, set_many] = everyday_shapes().map(|(_, workload, _)| workload);
    let bulk_load =
        |name: &str| Scenario::without_floor(name, Workload { pipeline: 1000, ..set_many.clone() });
    let hindered = |name, load, connections, workload: &Workload| Scenario {
        load,
        ..Scenario::without_floor(name, Workload { connections, ..workload.clone() })
    };
    let lone = vec![
        Scenario::without_floor("lone-pipeline", pipeline.clone()),
        Scenario::without_floor("lone-set-many", set_many.clone()),
        bulk_load("bulk-load"),
        hindered("neighbour", Load::BesideNeighbour, 8, &gets),
        hindered("busy-host", Load::OnBusyHost, 2, &pipeline),
    ];
    let beside_writers = vec![hindered("beside-writers", Load::BesideWriters, 1, &gets)];
    let many = |threads| {
        let mut scenarios = everyday(&format!("many{threads}"));
        scenarios.push(bulk_load(&format!("many{threads}-bulk-load")));
        Group { threads, megabytes: 32 * threads, utsuwa_args: &["--no-pin"], ..group(scenarios) }
    };
    let kind = |kind: Kind| Scenario::without_floor(&kind.name, kind.workload);
    let kinds = kinds::all().into_iter().map(|kinds| group(kinds.into_iter().map(kind).collect()));
    let groups = [
        Group { threads: 1, ..group(shapes("single", Load::Lean, &usual)) },
        group(main),
        // Apart, because its sets store values that the lean load would reject.
        group(shapes("memtier", Load::Memtier, &usual)),
        Group { utsuwa_args: &["--spin-us", "50"], ..alone("ping-pong-spin", ping_pong) },
        group(lone),
        Group { common_args: &["-I", "8m"], ..group(beside_writers) },
        many(16),
        many(64),
        evicting(threads, &usual),
        twitter("twitter-52", 1_000_000, 20, 273, 9, 1.21),
        twitter("twitter-18", 1_000_000, 18, 37, 4, 2.10),
        twitter("twitter-12", 400_000, 44, 1030, 80, 0.30),
        twitter("twitter-37", 20_000, 72, 20_134, 37, 0.43),
        alone("large-100kb", Workload { keys: 2000, value_bytes: 100_000, ..usual.clone() }),
        alone("large-1mb", Workload { keys: 200, value_bytes: 1_000_000, ..usual.clone() }),
    ];
    groups.into_iter().chain(kinds).collect()
}

pub fn leave_out_floor(groups: &mut [Group]) {
    let scenarios = groups.iter_mut().flat_map(|group| &mut group.scenarios);
    scenarios
        .filter(|s| s.against == Against::PeerAndFloor)
        .for_each(|s| s.against = Against::Peer);
}

fn shapes(family: &str, load: Load, usual: &Workload) -> Vec<Scenario> {
    let shape = |(shape, pipeline, keys_per_get)| {
        let workload = Workload { pipeline, keys_per_get, ..usual.clone() };
        Scenario { load, ..Scenario::new(&format!("{family}-{shape}"), workload) }
    };
    [("plain", 1, 1), ("pipeline", 16, 1), ("multiget", 1, 32)].map(shape).into()
}

/// What one connection of an application sends, and how many such round trips a second are light.
fn everyday_shapes() -> [(&'static str, Workload, u32); 5] {
    let gets = Workload { keys: 100_000, set_percent: 0, connections: 1, ..Workload::default() };
    [
        ("get", gets.clone(), 2000),
        ("pipeline", Workload { pipeline: 16, set_percent: 10, ..gets.clone() }, 1000),
        ("multiget", Workload { keys_per_get: 32, ..gets.clone() }, 1000),
        ("sets", Workload { pipeline: 16, set_percent: 100, ..gets.clone() }, 1000),
        ("set-many", Workload { pipeline: 100, set_percent: 100, ..gets }, 100),
    ]
}

/// Loads that leave most of a large host asleep.
fn everyday(family: &str) -> Vec<Scenario> {
    let loads = [("c1", 1, false), ("c4", 4, false), ("light", 4, true)];
    let scenarios = loads.map(|(load, connections, is_light)| {
        everyday_shapes().map(|(shape, workload, trips_per_sec)| {
            let rate = NonZeroU32::new(trips_per_sec * workload.pipeline).filter(|_| is_light);
            let workload = Workload { connections, rate, ..workload };
            Scenario::without_floor(&format!("{family}-{load}-{shape}"), workload)
        })
    });
    scenarios.into_iter().flatten().collect()
}

fn evicting(threads: u32, usual: &Workload) -> Group {
    let megabytes = (32 * threads).max(64);
    // The keys and values alone come to nearly twice the memory.
    let preload = Workload { keys: (megabytes * 16_000).min(45_000_000), ..usual.clone() };
    // Items that never expire keep the cache evicting while the others expire.
    let tail = Workload { set_percent: 30, ttl_secs: vec![0, 1], ..preload.clone() };
    let sets = Workload { keys: 90_000_000, set_percent: 100, pipeline: 16, ..usual.clone() };
    let scenarios = vec![
        Scenario { load: Load::HalfRate, ..Scenario::new("half-rate", tail) },
        Scenario::new("evicting-sets", sets),
    ];
    Group {
        threads,
        megabytes,
        preload,
        evicts: true,
        common_args: &[],
        utsuwa_args: &[],
        scenarios,
    }
}

/// Keeps the scenarios that `wanted` names. A word that is no scenario's whole name is a prefix.
pub fn select(mut groups: Vec<Group>, wanted: &[String]) -> Result<Vec<Group>> {
    let names = || groups.iter().flat_map(|group| &group.scenarios).map(|s| s.name.clone());
    let mut chosen: Vec<String> = if wanted.is_empty() { names().collect() } else { Vec::new() };
    for word in wanted.iter().map(|word| word.to_lowercase()) {
        let exact = names().any(|name| name == word);
        let before = chosen.len();
        chosen.extend(
            names().filter(|name| if exact { *name == word } else { name.starts_with(&word) }),
        );
        if chosen.len() == before {
            return Err(format!("no scenario's name starts with {word}: see speed --list").into());
        }
    }
    groups.iter_mut().for_each(|group| group.scenarios.retain(|s| chosen.contains(&s.name)));
    groups.retain(|group| !group.scenarios.is_empty());
    Ok(groups)
}
