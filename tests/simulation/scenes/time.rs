//! Idle timeouts and TTLs, beside cores that do not always run.

use std::time::Duration;

use utsuwa::shard::Settings;

use super::peer::Peer;
use super::stage::{Stage, actor, crowd};
use super::{millis, settings};

#[test]
fn a_pause_of_the_server_makes_no_client_idle_and_a_silent_one_still_goes() {
    let stage = Stage::rough(&Settings { idle_timeout: Some(millis(2000)), ..settings(2) }, 1);
    let active = async |_| {
        let client = Peer::connect(&stage);
        for _ in 0..30 {
            assert_eq!(client.ask("get none").await.as_deref(), Some("END"));
            stage.sleep(millis(200)).await;
        }
    };
    let pause = actor(async {
        let silent = Peer::connect(&stage);
        for (wait, frozen) in [(1100, true), (3000, false)] {
            stage.sleep(millis(wait)).await;
            (0..stage.cores()).for_each(|core| stage.set_frozen(core, frozen));
        }
        stage.sleep(millis(3000)).await;
        assert!(silent.is_dropped());
    });
    stage.play(crowd(50, &active).chain([pause]));
    assert_eq!(stage.stat("idle_kicks"), 1);
    stage.finish();
}

#[test]
fn an_item_ends_on_time_although_its_owner_last_read_the_clock_earlier() {
    const READERS: usize = 20;
    let (ttl, grace) = (millis(1000), Duration::from_micros(100));
    for stage in Stage::rough_in_both_modes(settings(4)) {
        let clients = [(); READERS].map(|()| Peer::connect(&stage));
        for _ in 0..30 {
            let earliest = stage.now() + ttl;
            stage.solo(clients[0].ask("ms k 1 T1\r\nx"));
            let latest = stage.now() + ttl + grace;
            // The readers come one after another, around the item's end.
            stage.play(crowd(READERS, &async |nth| {
                let delay = Duration::from_micros(40) * nth as u32;
                stage.sleep(latest.since(stage.now()) - 4 * grace + delay).await;
                let start = stage.now();
                match &*clients[nth].ask("mg k").await.unwrap() {
                    "HD" => assert!(start <= latest, "a hit {:?} late", start.since(latest)),
                    miss => assert!(miss == "EN" && stage.now() >= earliest, "an early {miss}"),
                }
            }));
        }
    }
}
