//! Patterns that applications build on memcached, which must hold under seeded faults.

use std::cell::Cell;

use utsuwa::shard::Settings;

use super::peer::{Peer, Speaker};
use super::settings;
use super::stage::{Stage, crowd};
use crate::cluster::host::login;
use crate::history::{Action, Answer, Key, Mode, Value};
use crate::wire::{Command, Dialect};

#[test]
fn no_update_is_lost_under_a_lock_that_is_freed_without_waiting_for_the_write() {
    const CLIENTS: usize = 4;
    const UPDATES: usize = 25;
    let (lock, count) = (Key(4), Key(9));
    let command = |key, action, quiet| Command::Single { key: Some(key), action, quiet };
    let put = |mode, number| Action::Put { mode, value: Value::Number(number), exptime: 0 };
    let read = async |client: &mut Speaker| match client
        .call(command(count, Action::Get { touch: None }, false))
        .await
    {
        Answer::Hit { value: Value::Number(number), .. } => number,
        _ => 0,
    };
    for dialect in Dialect::ALL {
        for stage in Stage::rough_in_both_modes(settings(8)) {
            stage.play(crowd(CLIENTS, &async |_| {
                let mut client = Speaker::connect(&stage, dialect);
                for _ in 0..UPDATES {
                    let add = || command(lock, put(Mode::Add, 1), false);
                    while client.call(add()).await == Answer::Refused {}
                    let update = put(Mode::Set, read(&mut client).await + 1);
                    client
                        .send([command(count, update, true), command(lock, Action::Delete, true)]);
                }
                read(&mut client).await;
            }));
            let total = stage.solo(read(&mut Speaker::connect(&stage, dialect)));
            assert_eq!(total as usize, CLIENTS * UPDATES, "{dialect:?}");
            stage.finish();
        }
    }
}

#[test]
fn of_a_herd_that_finds_a_key_missing_or_stale_exactly_one_wins_the_lease() {
    for stage in Stage::rough_in_both_modes(settings(4)) {
        for (version, spoil) in
            ["md page", "md page I", "flush_all", "md page I"].iter().enumerate()
        {
            let (fresh, wins) = (version.to_string(), Cell::new(0));
            stage.solo(Peer::connect(&stage).ask(spoil));
            stage.play(crowd(30, &async |_| {
                let client = Peer::connect(&stage);
                loop {
                    let head = client.ask("mg page v N30").await.unwrap();
                    let value = client.line().await.unwrap();
                    if head.contains(" W") {
                        wins.set(wins.get() + 1);
                        let set = format!("ms page 1\r\n{fresh}");
                        assert_eq!(client.ask(&set).await.unwrap(), "HD");
                    } else if !head.contains(" Z") {
                        return assert_eq!((head, value), ("VA 1".into(), fresh.clone()));
                    }
                }
            }));
            assert_eq!(wins.get(), 1, "after {spoil}");
        }
        stage.finish();
    }
}

#[test]
fn a_login_is_not_inherited_with_a_reused_descriptor() {
    for stage in Stage::rough_in_both_modes(Settings { require_login: true, ..settings(2) }) {
        stage.play(crowd(4, &async |number| {
            for round in 0..20 {
                let client = Peer::connect(&stage);
                if (number + round) % 2 == 0 {
                    client.send(login() + "get k\r\n");
                    client.expect("STORED\r\nEND\r\n").await;
                } else {
                    client.send("add k 0 0 1\r\nx\r\n");
                    client.expect("CLIENT_ERROR unauthenticated\r\n").await;
                }
            }
        }));
        stage.finish();
    }
}
