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
            let is_read =
                |action: &&Action| matches!(action, Action::Get { .. } | Action::Touch(_));
            assert_eq!(has_waited, !pair.iter().all(is_read), "{dialect:?} {pair:?}");
        }
    }
    stage.finish();
}

/// Gives each of the keys `{1}` and `{2}` a shard of its own, away from the clients' core.
fn with_keys(stage: &Stage, lines: &str) -> String {
    let [first, second] = [1, 2].map(|shard| Item::on(stage, shard, 1).key);
    lines.replace("{1}", &first).replace("{2}", &second).replace('|', "\r\n") + "\r\n"
}

/// A client sends `batch` while the shard of `{1}` is frozen, and another acts `meanwhile` on `{2}`.
/// Each step is a request and its replies.
fn race(settings: &Settings, [before, batch, meanwhile, after]: [(&str, &str); 4]) {
    let stage = Stage::calm(settings);
    stage.solo(async {
        let (client, other) = (Peer::connect(&stage), Peer::connect(&stage));
        let check = async |peer: &Peer, replies: &str| {
            for reply in with_keys(&stage, replies).lines() {
                assert_eq!(peer.line().await.unwrap(), reply, "in {batch:?} beside {meanwhile:?}");
            }
        };
        let exchange = async |(request, replies)| {
            other.send(with_keys(&stage, request));
            check(&other, replies).await;
        };
        exchange(before).await;
        stage.set_frozen(1, true);
        client.send(with_keys(&stage, batch.0));
        stage.sleep(millis(1)).await;
        exchange(meanwhile).await;
        stage.set_frozen(1, false);
        check(&client, batch.1).await;
        exchange(after).await;
    });
    stage.finish();
}

const SECOND_STORED: (&str, &str) = ("ms {2} 1 T500|x", "HD");
const NOTHING: (&str, &str) = ("mn", "MN");

#[test]
fn a_touch_overtakes_a_read_unless_it_ends_its_item_or_there_is_no_cas() {
    let mut without_cas = settings(3);
    without_cas.store.cas = false;
    for (settings, touch, meanwhile, after) in [
        (settings(3), "touch {2} 100", "HD t100", "HD t100"),
        (settings(3), "touch {2} 5", "HD t500", "HD t5"),
        (settings(3), "touch {2} -1", "HD t500", "EN"),
        (without_cas, "touch {2} 100", "HD t500", "HD t100"),
    ] {
        let batch = (&*format!("mg {{1}}|{touch}"), "EN|TOUCHED");
        race(&settings, [SECOND_STORED, batch, ("mg {2} t", meanwhile), ("mg {2} t", after)]);
    }
}

#[test]
fn a_get_that_would_win_a_lease_waits_for_the_reads_before_it() {
    let batch = ("mg {1}|mg {2} R600", "EN|HD Z");
    race(&settings(3), [SECOND_STORED, batch, ("mg {2} R600", "HD W"), NOTHING]);
}

#[test]
fn reads_that_run_again_do_not_see_the_touches_of_their_first_run() {
    let batch = "mg {1} N30|mg {2} t h R200|mg {2} R200 t T100|mg {2} t T300";
    let replies = "HD W|HD t500 h0|HD t500|HD t100";
    race(&settings(3), [SECOND_STORED, (batch, replies), NOTHING, ("mg {2} t", "HD t300")]);
}

#[test]
fn a_touch_that_runs_again_takes_effect_once_on_the_item_that_it_returns() {
    let batch = |replies| ("mg {1} N30|mg {2} v T100", replies);
    let (touch, set) = (("mg {2} T900", "HD"), ("ms {2} 1|y", "HD"));
    race(&settings(3), [SECOND_STORED, batch("HD W|VA 1|x"), touch, ("mg {2} t", "HD t900")]);
    race(&settings(3), [SECOND_STORED, batch("HD W|VA 1|y"), set, ("mg {2} t", "HD t100")]);
}

#[test]
fn a_connection_runs_its_gets_in_order_for_as_long_as_they_write() {
    let stage = Stage::calm(&settings(3));
    stage.solo(async {
        let (client, other) = (Peer::connect(&stage), Peer::connect(&stage));
        other.send(with_keys(&stage, SECOND_STORED.0));
        other.expect("HD\r\n").await;
        // The reply to the lease, and whether the touch behind it runs ahead.
        let rounds = [("HD W", true), ("HD W", false), ("HD Z", false), ("HD Z", true)];
        for (ttl, (lease, runs_ahead)) in (600..).zip(rounds) {
            if lease == "HD W" {
                other.ask(with_keys(&stage, "md {1}").trim_end()).await;
            }
            stage.set_frozen(1, true);
            client.send(with_keys(&stage, &format!("mg {{1}} N30|mg {{2}} T{ttl}")));
            stage.sleep(millis(1)).await;
            let seen = other.ask(with_keys(&stage, "mg {2} t").trim_end()).await.unwrap();
            assert_eq!(seen == format!("HD t{ttl}"), runs_ahead, "{seen} with T{ttl}");
            stage.set_frozen(1, false);
            client.expect(format!("{lease}\r\nHD\r\n")).await;
        }
    });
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
