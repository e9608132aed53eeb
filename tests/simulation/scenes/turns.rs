//! No client keeps the others from their turn, and neither does a core that has stopped.

use std::cell::Cell;
use std::rc::Rc;

use utsuwa::shard::Settings;

use super::peer::{Item, Peer};
use super::stage::{Stage, crowd};
use super::{MIB, millis, settings};
use crate::cluster::Cluster;
use crate::cluster::chance::Chance;
use crate::cluster::figure;

#[test]
fn a_pipeline_of_costly_calls_lets_another_client_in_after_a_few() {
    const CALLS: usize = 256;
    let spaces = format!("set k 0 0 900000\r\n{}", " ".repeat(900_000));
    for costly in ["incr k 1\r\n", "prepend k 0 0 1\r\n \r\n"] {
        let stage = Stage::calm(&settings(1));
        stage.solo(async {
            let (hog, other) = (Peer::connect(&stage), Peer::connect(&stage));
            assert_eq!(hog.ask(&spaces).await.unwrap(), "STORED");
            hog.send(costly.repeat(CALLS));
            assert_eq!(other.ask("get none").await.unwrap(), "END");
            let calls_run = other.stat("stats shards", "0:requests").await;
            assert!(calls_run < 20, "{calls_run} calls of {costly:?} came first");
            for _ in 0..CALLS {
                hog.line().await.unwrap();
            }
        });
        stage.finish();
    }
}

#[test]
fn clients_that_wait_for_buffers_are_served_while_others_want_every_batch() {
    const WAITERS: usize = 6;
    let stage = Stage::calm(&Settings { buffer_budget_bytes: MIB, ..settings(2) });
    let (large, small) = (Item::on(&stage, 1, 300_000), Item::on(&stage, 1, 100));
    stage.solo(Peer::connect(&stage).store(&small));
    let (requests, replies) = (small.get.repeat(100), small.hit.repeat(100));
    let served = Cell::new(0);
    let greedy = async |_| {
        let client = Peer::connect(&stage);
        client.send(&requests);
        for round in 0.. {
            if served.get() == WAITERS {
                break;
            }
            assert!(round < 100, "the waiters starve");
            client.send(&requests);
            client.expect(&replies).await;
        }
    };
    let waiter = async |_| {
        let client = Peer::connect(&stage);
        client.store(&large).await;
        client.fetch(&large).await;
        served.set(served.get() + 1);
    };
    stage.play(crowd(200, &greedy).chain(crowd(WAITERS, &waiter)));
    assert!(stage.stat("buffer_waits") > 0);
    stage.finish();
}

/// Preempts the first core that sends a value straight from a store.
struct Trap {
    has_sprung: Rc<Cell<bool>>,
}

impl Chance for Trap {
    fn preempts_sender(&mut self) -> bool {
        !self.has_sprung.replace(true)
    }
}

#[test]
fn a_borrower_that_is_frozen_with_a_backend_holds_up_only_that_backends_keys() {
    let (borrower, owner, bystander) = (0, 1, 2);
    let has_sprung = Rc::new(Cell::new(true));
    let trap = Trap { has_sprung: has_sprung.clone() };
    let stage = Stage::around(Cluster::new(&Settings { lend: true, ..settings(3) }, 3, 1, trap), 1);
    let [lent, other] = [owner, bystander].map(|shard| Item::on(&stage, shard, 100));
    let large = Item::on(&stage, owner, 40_000);
    stage.solo(async {
        // Connections go to the cores in turn.
        let clients = [(); 6].map(|()| Peer::connect(&stage));
        for item in [&lent, &other, &large] {
            clients[owner].store(item).await;
        }
        stage.sleep(millis(100)).await;
        has_sprung.set(false);
        clients[borrower].send(&large.get);
        stage.until(|| has_sprung.get()).await;
        stage.set_frozen(borrower, true);

        let held_up = &clients[3 + owner..];
        held_up.iter().for_each(|client| client.send(&lent.get));
        stage.sleep(millis(1000)).await;
        assert!(held_up.iter().all(|client| client.socket(|socket| socket.replies.is_empty())));
        for core in [owner, bystander] {
            assert!(!stage.is_runnable(core), "core {core} spins while it waits");
            assert!(stage.within(millis(1), clients[core].fetch(&other)).await.is_some());
        }

        stage.set_frozen(borrower, false);
        for (client, item) in held_up.iter().zip([&lent; 2]).chain([(&clients[borrower], &large)]) {
            assert!(stage.within(millis(1), client.expect(&item.hit)).await.is_some());
        }
    });
    stage.finish();
}

#[test]
fn a_long_run_of_sets_crosses_between_cores_a_few_times_however_its_input_is_cut() {
    const SETS: usize = 3000;
    for value_bytes in (60..200).step_by(7) {
        let stage = Stage::calm(&settings(2));
        let value = "v".repeat(value_bytes);
        let sets = (0..SETS).map(|key| format!("set k{key} 0 0 {value_bytes}\r\n{value}\r\n"));
        let sets = String::from_iter(sets);
        stage.solo(async {
            let client = Peer::connect(&stage);
            client.send(&sets);
            client.expect(&"STORED\r\n".repeat(SETS)).await;
        });
        let shards = stage.report("stats shards");
        let messages = figure(&shards, "0:batches") + figure(&shards, "1:batches");
        assert!(messages < SETS as u64 / 15, "{messages} messages with values of {value_bytes}");
        stage.finish();
    }
}
