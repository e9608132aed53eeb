//! A core never sleeps on work. If it did, a timer would end that sleep, but late.

use utsuwa::shard::Settings;

use super::peer::{Item, Peer};
use super::stage::Stage;
use super::{MIB, millis, settings};

#[test]
fn a_waiter_is_admitted_when_a_buffer_comes_free_without_a_reply() {
    let stage = Stage::calm(&Settings { buffer_budget_bytes: MIB, ..settings(2) });
    for shard in 0..stage.cores() {
        let item = Item::on(&stage, shard, 400_000);
        stage.solo(async {
            let (holder, waiter) = (Peer::connect(&stage), Peer::connect(&stage));
            holder.send(format!("set {} 0 0 400000 noreply\r\n{}", item.key, "v".repeat(400_000)));
            stage.sleep(millis(5)).await;
            waiter.send(&item.set);
            stage.sleep(millis(5)).await;
            holder.send("\r\n");
            assert!(stage.within(millis(5), waiter.expect("STORED\r\n")).await.is_some());
        });
    }
    assert_eq!(stage.stat("buffer_waits"), 2);
    stage.finish();
}

#[test]
fn a_lone_client_never_waits_for_a_timer() {
    for stage in Stage::rough_in_both_modes(settings(3)) {
        let items = [0, 1, 2].map(|shard| Item::on(&stage, shard, 10));
        stage.solo(async {
            let client = Peer::connect(&stage);
            for (round, item) in items.iter().cycle().take(1500).enumerate() {
                let request = async {
                    if round % 10 < 3 { client.store(item).await } else { client.fetch(item).await }
                };
                assert!(stage.within(millis(20), request).await.is_some(), "in round {round}");
            }
        });
        stage.finish();
    }
}

#[test]
fn an_item_that_a_borrower_wrote_is_reclaimed_unread() {
    let stage = Stage::calm(&Settings { lend: true, ..settings(8) });
    stage.solo(async {
        let client = Peer::connect(&stage);
        stage.sleep(millis(2000)).await;
        for key in 0..8 {
            assert_eq!(client.ask(&format!("set k{key} 0 1 1\r\nx")).await.unwrap(), "STORED");
        }
        stage.sleep(millis(3000)).await;
        assert_eq!(client.stat("stats", "curr_items").await, 0);
    });
    assert!(stage.stat("borrowed_batches") > 0);
    stage.finish();
}
