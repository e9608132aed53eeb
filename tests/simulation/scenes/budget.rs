//! Clients that compete for one core's buffers.

use utsuwa::shard::Settings;

use super::peer::{Item, Peer};
use super::stage::{Stage, actor, crowd};
use super::{MIB, millis, settings};
use crate::cluster::Socket;

const LARGE_BYTES: usize = 1_000_000;

fn with_budget(buffer_budget_bytes: usize) -> Stage {
    Stage::calm(&Settings { buffer_budget_bytes, ..settings(2) })
}

/// Clients that each begin to set `item`, until the last of them has to wait for a buffer.
async fn use_up_budget<'a>(stage: &'a Stage, item: &Item) -> Vec<Peer<'a>> {
    let (observer, mut writers) = (Peer::connect(stage), Vec::new());
    while observer.stat("stats utsuwa", "buffer_waiters").await == 0 {
        writers.push(Peer::connect(stage));
        writers[writers.len() - 1].send(&item.set[..100]);
        stage.sleep(millis(1)).await;
    }
    writers
}

#[test]
fn uploads_of_the_largest_size_do_not_hold_up_other_large_values() {
    let mut settings = settings(2);
    let max_value_bytes = 32 * MIB;
    settings.store.max_value_bytes = max_value_bytes;
    settings.protocol.max_value_bytes = max_value_bytes;
    settings.buffer_budget_bytes = Settings::default_buffer_budget(max_value_bytes);
    let stage = Stage::calm(&settings);
    let (upload, page) = (Item::new("upload", 30_000_000), Item::new("page", 200_000));
    stage.solo(Peer::connect(&stage).store(&page));
    let uploader = async |_| {
        let client = Peer::connect(&stage);
        client.send_slowly(&upload.set, 4_000_000).await;
        client.expect("STORED\r\n").await;
    };
    let reader = async |_| {
        for _ in 0..14 {
            stage.sleep(millis(500)).await;
            let fetched = stage.within(millis(10), Peer::connect(&stage).fetch(&page)).await;
            assert!(fetched.is_some(), "a get had to wait for an upload");
        }
    };
    stage.play(crowd(3, &uploader).chain(crowd(50, &reader)));
    stage.finish();
}

#[test]
fn a_close_is_noticed_whatever_the_connection_waits_for() {
    for leave in [Socket::close, Socket::reset] {
        let stage = with_budget(4 * MIB);
        let (large, small) = (Item::on(&stage, 0, LARGE_BYTES), Item::on(&stage, 1, 1000));
        stage.solo(async {
            for item in [&large, &small] {
                Peer::connect(&stage).store(item).await;
            }
            let _holders = use_up_budget(&stage, &large).await;
            let flood = small.get.repeat(20_000);
            let waits: [(&str, &[u8]); 7] = [
                ("a command", b""),
                ("the rest of a small value", &small.set[..100]),
                ("a buffer for its value", &large.set[..100]),
                ("a buffer, with input unread", &large.set[..500_000]),
                ("room for a large value", large.get.as_bytes()),
                ("room in its socket", flood.as_bytes()),
                ("another shard", small.get.as_bytes()),
            ];
            for (awaited, request) in waits {
                stage.set_frozen(1, awaited == "another shard");
                let client = Peer::connect(&stage);
                client.send(request);
                stage.sleep(millis(10)).await;
                client.socket(leave);
                stage.sleep(millis(10)).await;
                stage.set_frozen(1, false);
                let noticed = stage.within(millis(100), stage.until(|| client.is_dropped())).await;
                assert!(noticed.is_some(), "a client that waited for {awaited} is still counted");
            }
        });
        assert_eq!(stage.stat("slow_kicks"), 0, "no buffer came free by a drop");
        stage.finish();
    }
}

#[test]
fn clients_that_move_64_kib_a_second_are_never_dropped_for_those_that_wait() {
    for (clients, budget_bytes, rate) in [(64, 32 * MIB, 400 << 10), (6, 4 * MIB, 64 << 10)] {
        let (stage, item) = (with_budget(budget_bytes), Item::new("k", LARGE_BYTES));
        stage.play(crowd(clients, &async |_| {
            let client = Peer::connect(&stage);
            client.send_slowly(&item.set, rate).await;
            client.expect("STORED\r\n").await;
            client.send(&item.get);
            assert!(client.read_slowly(item.hit.len(), rate).await.as_ref() == Some(&item.hit));
        }));
        assert!(stage.stat("buffer_waits") > 0);
        stage.finish();
    }
}

#[test]
fn clients_that_pause_for_two_seconds_are_never_dropped_for_those_that_wait() {
    let (stage, item) = (with_budget(4 * MIB), Item::new("k", LARGE_BYTES));
    stage.play(crowd(8, &async |_| {
        let client = Peer::connect(&stage);
        for piece in item.set.chunks(300_000) {
            stage.sleep(millis(2000)).await;
            client.send(piece);
            client.flush().await;
        }
        client.expect("STORED\r\n").await;
        client.send(&item.get);
        for piece in item.hit.chunks(300_000) {
            client.expect(piece).await;
            stage.sleep(millis(2000)).await;
        }
    }));
    assert!(stage.stat("buffer_waits") > 0);
    stage.finish();
}

#[test]
fn of_stalled_clients_only_as_many_go_as_the_waiters_need() {
    let (stage, item) = (with_budget(32 * MIB), Item::new("k", LARGE_BYTES));
    stage.solo(async {
        let mut stalled = use_up_budget(&stage, &item).await;
        let waiter = stalled.pop().unwrap();
        waiter.send(&item.set[100..]);
        assert!(stage.within(millis(4000), waiter.expect("STORED\r\n")).await.is_some());
        stage.sleep(millis(60_000)).await;
        assert!(stalled.len() > 10);
        assert_eq!(stalled.iter().filter(|client| client.is_dropped()).count(), 1);
    });
    assert_eq!(stage.stat("slow_kicks"), 1);
    stage.finish();
}

#[test]
fn sets_that_were_begun_and_left_do_not_keep_a_core_under_pressure() {
    for (clients, causes_pressure) in [(129, false), (600, true)] {
        let (stage, item) = (with_budget(32 * MIB), Item::new("k", 60_000));
        stage.solo(async {
            let quiet: Vec<_> = (0..clients).map(|_| Peer::connect(&stage)).collect();
            quiet.iter().for_each(|client| client.send(&item.set[..1000]));
            stage.sleep(millis(100)).await;
            let observer = Peer::connect(&stage);
            let is_pressed =
                async || observer.stat("stats utsuwa", "shards_under_pressure").await == 1;
            assert_eq!(is_pressed().await, causes_pressure);
            stage.sleep(millis(5000)).await;
            assert!(!is_pressed().await);
            assert_eq!(quiet.iter().any(Peer::is_dropped), causes_pressure);
            assert!(stage.within(millis(10), observer.store(&item)).await.is_some());
        });
        stage.finish();
    }
}

#[test]
fn a_thousand_multiget_clients_stay_within_the_budget_and_their_floors() {
    const CLIENTS: usize = 1000;
    const BUDGET_BYTES: usize = 4 * MIB;
    /// What `docs/limits.md` lets each connection hold beyond the budget.
    const FLOOR_BYTES: usize = 32 << 10;
    let (stage, item) = (with_budget(BUDGET_BYTES), Item::new("k", 4000));
    stage.solo(Peer::connect(&stage).store(&item));
    let request = format!("get{}\r\n", " k".repeat(50));
    let reply = [&item.hit[..item.hit.len() - 5].repeat(50)[..], b"END\r\n"].concat();
    let reader = async |_| {
        let client = Peer::connect(&stage);
        client.socket(|socket| socket.capacity_bytes = 16 << 10);
        client.send(&request);
        stage.sleep(millis(500)).await;
        client.expect(&reply).await;
    };
    let observer = actor(async {
        let (observer, mut peak_bytes) = (Peer::connect(&stage), 0);
        while stage.now().micros() < 600_000 {
            peak_bytes =
                peak_bytes.max(observer.stat("stats utsuwa", "buffer_bytes").await as usize);
            stage.sleep(millis(1)).await;
        }
        let allowed = BUDGET_BYTES / 2..=BUDGET_BYTES + CLIENTS * FLOOR_BYTES;
        assert!(allowed.contains(&peak_bytes), "{peak_bytes} bytes were held");
    });
    stage.play(crowd(CLIENTS, &reader).chain([observer]));
    stage.finish();
}

#[test]
fn a_source_never_drops_the_link_of_a_stopped_follower() {
    let idle_timeout = Some(millis(2000));
    let stage =
        Stage::calm(&Settings { buffer_budget_bytes: 4 * MIB, idle_timeout, ..settings(2) });
    let item = Item::new("k", LARGE_BYTES);
    stage.solo(async {
        let link = Peer::connect(&stage);
        assert_eq!(link.ask("follow serve").await.as_deref(), Some("OK"));
        link.send(&item.set[..100]);
        let mut stalled = use_up_budget(&stage, &item).await;
        let waiter = stalled.pop().unwrap();
        waiter.send(&item.set[100..]);
        stage.sleep(millis(60_000)).await;
        assert!(stalled.iter().all(Peer::is_dropped));
        link.send(&item.set[100..]);
        link.expect("STORED\r\n").await;
    });
    stage.finish();
}
