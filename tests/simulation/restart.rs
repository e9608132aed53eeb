//! From one server to the next: through a real file as under `-e`, or by following.

use std::fs::File;
use std::time::Duration;

use fastrand::Rng;
use utsuwa::op::{KeyHasher, ShardId, Time};
use utsuwa::snapshot::{Gap, Header, Moment, Saver};
use utsuwa::store::{self, Store};

use crate::client::Surroundings;
use crate::cluster::{Cluster, figure};
use crate::forge;
use crate::history::{Action, Call, History, Key, Server};
use crate::mover::Mover;
use crate::scenario::{Scenario, pick};

/// From no time at all to longer than every TTL that ends during a run.
const DOWN_MICROS: [u64; 6] = [0, 1234, 400_000, 1_100_000, 5_000_000, 120_000_000];

/// Saves `stores`, which have just halted, and starts the server of `next` from the file.
pub fn save_and_load(
    cluster: &mut Cluster,
    stores: Vec<Store>,
    next: &Scenario,
    (history, rng): (&mut History, &mut Rng),
) {
    let now = cluster.uptime();
    let last = history.servers.last_mut().expect("a server was running");
    last.last_evictions = stores.iter().map(|store| store.report(now).evictions()).collect();
    let has_logs = stores.iter().all(|store| store.flash_state().is_some());

    let file = tempfile::tempfile().unwrap();
    let header = save(&file, stores, (cluster.hash_seed(), rng.u64(..)), now);
    let (down, settings) = (Duration::from_micros(pick(rng, &DOWN_MICROS)), next.settings());
    cluster.pass(down);
    let (stores, counts) = forge::load(&file, header, down, &settings.store);
    assert_eq!((counts.lost, counts.too_large), (0, 0), "{counts:?}");
    assert!(counts.no_memory == 0 || !next.ample_memory, "{counts:?}");
    assert!(counts.no_flash == 0 || !has_logs || header.shards != next.shards, "{counts:?}");

    cluster.restart(&settings, next.entry_cores, stores, Gap::after(&header, down).now);
    history.servers.push(Server { counts, ..describe(cluster, next) });
}

/// Starts the server of `next` with no item, to follow that of `last`, whose `stores` have halted.
pub fn follow(
    cluster: &mut Cluster,
    stores: Vec<Store>,
    [last, next]: [&Scenario; 2],
    (history, rng): (&mut History, &mut Rng),
) -> Mover {
    let own_use = Scenario { logins: false, idle_timeout: false, ..last.clone() };
    let (source, settings) = (cluster.revive(&own_use.settings(), stores), next.settings());
    let empty = |shard| {
        let settings = store::Settings { shard: ShardId(shard), ..settings.store.clone() };
        Store::new(settings, KeyHasher::new(cluster.hash_seed())).expect("address space")
    };
    let stores = (0..next.shards).map(empty).collect();
    cluster.restart(&settings, next.entry_cores, stores, Time::START);
    history.servers.push(describe(cluster, next));
    Mover::attach(source, cluster, rng)
}

/// Notes what following has brought and lost, by the new server's `stats`.
pub fn conclude_following(mover: Mover, stats: &str, next: &Scenario, at: &mut Surroundings) {
    let [.., last, server] = &mut at.history.servers[..] else { unreachable!("it takes two") };
    let delays_flush = |call: &Call| {
        matches!(call.action, Action::Flush { delay_secs: 1.. }) && call.end > server.started
    };
    server.outlived_source = mover.has_delayed_flush && at.history.calls.iter().any(delays_flush);
    last.last_evictions = mover.leave(&at.cluster, &mut at.rng);
    server.fetched = figure(stats, "follow_hits");
    server.counts.restored = figure(stats, "follow_copied");
    server.counts.no_memory = figure(stats, "follow_refused");
    assert!(server.counts.no_memory == 0 || !next.ample_memory, "{server:?}");
    for name in ["follow_timeouts", "follow_failures"] {
        assert_eq!(figure(stats, name), 0, "{name} has risen without a fault");
    }
}

/// The server that has just started.
pub fn describe(cluster: &Cluster, scenario: &Scenario) -> Server {
    let keys = (0..scenario.greedy_keys().end).map(Key);
    Server {
        started: cluster.clock().now.micros(),
        owners: keys.map(|key| cluster.owner(key.name().as_bytes())).collect(),
        ..Server::default()
    }
}

fn save(file: &File, stores: Vec<Store>, (seed, nonce): (u64, u64), now: Time) -> Header {
    let summaries: Vec<_> = stores.iter().map(|store| store.summary(now)).collect();
    let header = Header::new(&summaries, seed, nonce, now, Moment::default());
    let saver = Saver::begin(file, header).unwrap();
    stores.into_iter().for_each(|store| saver.save(store).unwrap());
    saver.finish().unwrap();
    Header::read(file).unwrap().expect("the file has a header")
}
