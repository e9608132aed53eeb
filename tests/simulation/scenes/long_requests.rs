//! Clients that write all of a long request before they read any of its reply.

use super::peer::{Item, Peer, Speaker};
use super::stage::{Stage, crowd};
use super::{MIB, millis, settings};
use crate::history::{Action, Answer, Key, Mode, Part, Value};
use crate::wire::{Command, Dialect};

/// Its name has 250 bytes.
const KEY: Key = Key(3);

/// Stores the key, and then asks for it in one multiget of at least `bytes`. Returns how often.
async fn ask_at_length(client: &mut Speaker<'_>, dialect: Dialect, bytes: usize) -> usize {
    let value = Value::Parts { flags: 0, parts: vec![Part { id: 1, len: 100 }] };
    let action = Action::Put { mode: Mode::Set, value, exptime: 0 };
    client.call(Command::Single { key: Some(KEY), action, quiet: false }).await;
    let times = bytes.div_ceil(match dialect {
        Dialect::Text => 251,
        Dialect::Meta => 271,
        Dialect::Binary => 274,
    });
    assert!(client.send([Command::Fetch { keys: vec![KEY; times], touch: None }]) >= bytes);
    times
}

async fn hits(client: &mut Speaker<'_>) -> usize {
    let answers = client.answers().await.expect("the client was dropped");
    answers.iter().filter(|answer| matches!(answer, Answer::Hit { .. })).count()
}

#[test]
fn sixteen_mebibytes_of_requests_may_precede_the_first_read() {
    for dialect in Dialect::ALL {
        let stage = Stage::calm(&settings(2));
        stage.solo(async {
            let mut client = Speaker::connect(&stage, dialect);
            let times = ask_at_length(&mut client, dialect, 16 * MIB).await;
            client.peer.flush().await;
            assert_eq!(hits(&mut client).await, times, "{dialect:?}");
        });
        stage.finish();
    }
}

#[test]
fn past_that_a_client_that_takes_no_reply_for_five_seconds_is_closed_and_counted() {
    for dialect in Dialect::ALL {
        let stage = Stage::calm(&settings(2));
        stage.solo(async {
            let mut client = Speaker::connect(&stage, dialect);
            ask_at_length(&mut client, dialect, 18 * MIB).await;
            stage.sleep(millis(5000)).await;
            assert!(!client.peer.is_dropped(), "{dialect:?}");
            stage.sleep(millis(1000)).await;
            assert!(client.peer.is_dropped(), "{dialect:?}");
        });
        assert_eq!(stage.stat("slow_kicks"), 1);
        stage.finish();
    }
}

#[test]
fn several_such_clients_are_all_served_although_together_they_pass_the_budget() {
    let stage = Stage::calm(&utsuwa::shard::Settings { buffer_budget_bytes: MIB, ..settings(2) });
    let (item, times) = (Item::new(&KEY.name(), 100), 4000);
    stage.solo(Peer::connect(&stage).store(&item));
    stage.play(crowd(6, &async |_| {
        let client = Peer::connect(&stage);
        client.send(item.get.repeat(times));
        client.flush().await;
        client.expect(item.hit.repeat(times)).await;
    }));
    stage.finish();
}
