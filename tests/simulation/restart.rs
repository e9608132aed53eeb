//! From one server to the next: through a real file as under `-e`, or by following.

use std::fs::File;
use std::time::Duration;

use fastrand::Rng;
use utsuwa::op::{KeyHasher, ShardId, Time};
use utsuwa::snapshot::{FileHeader, Gap, Moment, Saver};
use utsuwa::store::{self, DumpCursor, Store};

use crate::client::Surroundings;
use crate::cluster::{Cluster, figure};
use crate::forge;
use crate::history::{Action, Call, History, Key, SECOND, Server};
use crate::mover::Mover;
use crate::scenario::{Mishap, Scenario, pick};
use crate::weather::Weather;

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
pub fn follow(stores: Vec<Store>, [last, next]: [&Scenario; 2], at: &mut Surroundings) -> Mover {
    // A client of the source may be idle for as long as that is frozen.
    let settings = Scenario { idle_timeout: false, ..last.clone() }.settings();
    let last_cas = stores.iter().map(|it| it.summary(at.cluster.uptime()).last_cas).max();
    let weather = Weather::draw(&mut at.rng);
    at.source = Some(at.cluster.revive(&settings, last.entry_cores, stores, weather));
    let settings = next.settings();
    let empty = |shard| {
        let settings = store::Settings { shard: ShardId(shard), ..settings.store.clone() };
        let mut store = Store::new(settings, KeyHasher::new(at.cluster.hash_seed())).unwrap();
        // After a break in Pass, CAS values start anew as after a crash. The checks tell values
        // apart by their CAS, so here they start where no earlier server has been.
        if next.mishap == Mishap::InPass {
            store.raise_cas(last_cas.unwrap_or(0) + (1 << 24));
        }
        store
    };
    let stores = (0..next.shards).map(empty).collect();
    // As in a real upgrade, the new clock's seconds begin with the old one's.
    let uptime = Time::from_micros(at.cluster.uptime().micros() % SECOND);
    at.cluster.restart(&settings, next.entry_cores, stores, uptime);
    Mover::attach(next, at)
}

/// Ends the source, and notes what following has brought and lost, by the new server's `stats`.
pub fn conclude_following(stats: &str, next: &Scenario, at: &mut Surroundings) {
    let (mut source, now) = (at.source.take().expect("the server has followed a source"), at.now());
    let [.., last, server] = &mut at.history.servers[..] else { unreachable!("it takes two") };
    let delayed = |call: &&Call| matches!(call.action, Action::Flush { delay_secs: 1.. });
    let flushes = || at.history.calls.iter().filter(delayed);
    server.outlived_source = flushes().any(|call| call.start < server.started)
        && flushes().any(|call| call.end > server.started);
    let stores = source.halt(|cores| at.rng.usize(..cores));
    let reports = Vec::from_iter(stores.iter().map(|store| store.report(source.uptime())));
    last.last_evictions = reports.iter().map(|report| report.evictions()).collect();
    (server.fetched, server.alone_at) = (figure(stats, "follow_hits"), now);
    server.passed = figure(stats, "follow_passed");
    server.counts.restored = figure(stats, "follow_copied");
    server.counts.no_memory = figure(stats, "follow_refused");
    assert!(server.counts.no_memory == 0 || !next.ample_memory, "{server:?}");
    if !server.has_lost_source {
        assert_eq!(figure(stats, "follow_failures"), 0, "a link has ended without a fault");
        let mut left = 0;
        for store in &stores {
            let mut cursor = Some(DumpCursor::default());
            while let Some(from) = cursor {
                cursor = store.dump(from, source.uptime(), |_, _| left += 1);
            }
        }
        assert_eq!(left, 0, "items have stayed on the source");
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

fn save(file: &File, stores: Vec<Store>, (seed, nonce): (u64, u64), now: Time) -> FileHeader {
    let summaries: Vec<_> = stores.iter().map(|store| store.summary(now)).collect();
    let header = FileHeader::new(&summaries, seed, nonce, now, Moment::default());
    let saver = Saver::begin(file, header).unwrap();
    stores.into_iter().for_each(|store| saver.save(store).unwrap());
    saver.finish().unwrap();
    FileHeader::read(file).unwrap().expect("the file has a header")
}
