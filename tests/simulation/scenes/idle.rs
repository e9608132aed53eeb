//! `-o idle_timeout`.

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
