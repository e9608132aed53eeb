//! Pairs of commands in which the second must wait for the first, on another shard.

use utsuwa::shard::Settings;

use super::peer::{Item, Peer, Speaker};
use super::stage::{Stage, crowd};
use super::{millis, settings};
use crate::cluster::figure;
use crate::history::{Action, Answer, Key, Mode, Value};
use crate::wire::{Command, Dialect};

const READ: Action = Action::Get { touch: None };

fn put(mode: Mode) -> Action {
    Action::Put { mode, value: Value::Number(1), exptime: 0 }
}

/// Commands whose answers tell whether their key was there. On a miss, a lease is a write.
fn actions(dialect: Dialect) -> Vec<Action> {
    let gat = Action::Get { touch: Some(100) };
    let writes = [put(Mode::Add), put(Mode::Replace), Action::Delete, Action::Incr(1)];
    let lease = (dialect == Dialect::Meta).then_some(Action::Lease(100));
    [READ, gat, Action::Touch(100)].into_iter().chain(writes).chain(lease).collect()
}

fn found_its_key(action: &Action, answer: &Answer) -> bool {
    match action {
        Action::Put { mode: Mode::Add, .. } => *answer == Answer::Refused,
        _ => !matches!(answer, Answer::Miss | Answer::Won | Answer::Refused),
    }
}

/// While the first command's shard is frozen, another client stores the second one's key. So the
/// second finds its key if it has waited.
async fn second_waits(stage: &Stage, dialect: Dialect, pair: [&Action; 2], keys: [Key; 2]) -> bool {
    let command = |key, action| Command::Single { key: Some(key), action, quiet: false };
    let (mut client, mut other) =
        (Speaker::connect(stage, dialect), Speaker::connect(stage, dialect));
    let first_shard = stage.owner(keys[0].name().as_bytes());
    stage.set_frozen(first_shard, true);
    client.send([0, 1].map(|nth| command(keys[nth], pair[nth].clone())));
    stage.sleep(millis(1)).await;
    other.call(command(keys[1], put(Mode::Set))).await;
    stage.set_frozen(first_shard, false);
    found_its_key(pair[1], &client.answers().await.expect("the client was dropped")[1])
}

#[test]
fn only_a_read_overtakes_and_it_overtakes_only_a_read() {
    let stage = Stage::calm(&settings(3));
    // The clients are on core 0. The second key is once that core's own, and once foreign.
    for (dialect, second_shard) in Dialect::ALL.into_iter().flat_map(|it| [(it, 0), (it, 2)]) {
        let key_on = |shard| {
            let mut counters = (0..).map(Key).filter(|key| key.is_counter());
            counters.find(|key| stage.owner(key.name().as_bytes()) == shard).expect("no end")
        };
        let (actions, keys) = (actions(dialect), [key_on(1), key_on(second_shard)]);
        for pair in
            actions.iter().flat_map(|first| actions.iter().map(move |second| [first, second]))
        {
            stage.report("flush_all");
            let has_waited = stage.solo(second_waits(&stage, dialect, pair, keys));
            assert_eq!(has_waited, pair != [&READ; 2], "{dialect:?} {pair:?}");
        }
    }
    stage.finish();
}

#[test]
fn a_plain_meta_get_that_wins_the_lease_of_a_stale_item_keeps_its_place() {
    let stage = Stage::calm(&settings(3));
    let [first, second] = [1, 2].map(|shard| Item::on(&stage, shard, 1));
    // The item that is stale, what another client does meanwhile, and the two clients' replies.
    let cases = [
        (&first, format!("ms {} 1\r\nx", second.key), "HD", "HD X W\r\nHD\r\n"),
        (&second, format!("mg {}", second.key), "HD X W", "EN\r\nHD Z X\r\n"),
    ];
    for (stale, meanwhile, other_hears, client_hears) in cases {
        stage.report("flush_all");
        stage.solo(async {
            let (client, other) = (Peer::connect(&stage), Peer::connect(&stage));
            other.store(stale).await;
            other.ask(&format!("md {} I", stale.key)).await;
            stage.set_frozen(1, true);
            client.send(format!("mg {}\r\nmg {}\r\n", first.key, second.key));
            stage.sleep(millis(1)).await;
            assert_eq!(other.ask(&meanwhile).await.unwrap(), other_hears);
            stage.set_frozen(1, false);
            client.expect(client_hears).await;
        });
    }
    stage.finish();
}

#[test]
fn all_shards_see_two_settings_in_one_order_while_their_backends_are_borrowed() {
    const SHARDS: u16 = 8;
    let stage = Stage::rough(&Settings { lend: true, ..settings(SHARDS) }, 1);
    let items = Vec::from_iter((0..stage.cores()).map(|shard| Item::on(&stage, shard, 1)));
    let clients = [(); 12].map(|()| Peer::connect(&stage));
    for _ in 0..300 {
        let script = async |number: usize| {
            if number < 4 {
                let command = format!("cache_memlimit {}", 64 * (1 + number));
                return assert_eq!(clients[number].ask(&command).await.unwrap(), "OK");
            }
            for item in items.iter().cycle().skip(number).take(12) {
                assert_eq!(clients[number].ask(&format!("mg {}", item.key)).await.unwrap(), "EN");
            }
        };
        stage.play(crowd(clients.len(), &script));
        let shards = stage.report("stats shards");
        let limit = |shard| figure(&shards, &format!("{shard}:limit_bytes"));
        assert!((0..SHARDS).all(|shard| limit(shard) == limit(0)), "{shards}");
    }
    drop(clients);
    stage.finish();
}
