//! Lifetimes and `flush_all`. A slow machine can only make an item late, so the tests that wait
//! assert that nothing goes early and that it does go.

use std::time::{Duration, Instant, SystemTime};

use crate::common::{Client, Server, eventually};
use crate::table::{converse, play};

const KEYS: usize = 32;

fn unix_secs() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

/// Requests that store enough keys to reach every shard.
fn quiet_sets(exptime: u64) -> String {
    (0..KEYS).map(|n| format!("set k{n} 0 {exptime} 1 noreply\r\nx\r\n")).collect()
}

/// Waits until all of those keys are gone. None may go before `earliest`.
fn watch_them_go(client: &mut Client, earliest: Instant) {
    let multiget = (0..KEYS).fold("get".to_owned(), |line, n| format!("{line} k{n}")) + "\r\n";
    eventually("all keys are gone", || {
        client.send(&multiget);
        let left = client.lines_until("END").len() / 2;
        let early = earliest.saturating_duration_since(Instant::now());
        assert!(left == KEYS || early.is_zero(), "a key went {early:?} early");
        left == 0
    });
}

#[test]
fn an_exptime_is_relative_up_to_30_days_and_a_date_beyond() {
    play(&[
        ("set c 0 2592000 1|x|get c|", "STORED|VALUE c 0 1|x|END|"),
        ("mg c t|", "HD t~2592000|"),
        ("set c 0 2592001 1|x|get c|", "STORED|END|"),
    ]);
}

#[test]
fn a_date_is_reported_as_the_time_left() {
    let set = format!("set k 0 {} 1|a|", unix_secs() + 5000);
    converse(&mut Server::start(&[]).connect(), &[(&set, "STORED|"), ("mg k t|", "HD t~5000|")]);
}

#[test]
fn a_negative_exptime_expires_at_once() {
    play(&[
        ("set k 0 0 1|a|set k 0 -1 1|b|get k|", "STORED|STORED|END|"),
        ("set d 0 0 1|x|touch d -1|get d|", "STORED|TOUCHED|END|"),
        ("set k 0 0 1|a|gat -1 k|get k|", "STORED|VALUE k 0 1|a|END|END|"),
        ("ms k 1 T-1|a|add k 0 0 1|b|", "HD|STORED|"),
        ("mg k T-1 t|mg k|", "HD t0|EN|"),
    ]);
}

#[test]
fn a_far_date_stays_far() {
    let server = Server::start(&[]);
    let mut client = server.connect();
    for date in [2_147_483_648_u64, 4_294_967_396] {
        converse(&mut client, &[(&format!("set k 0 {date} 1|a|"), "STORED|")]);
        let reply = client.ask("mg k t");
        let ttl_secs: i64 = reply.strip_prefix("HD t").unwrap().parse().unwrap();
        assert!(ttl_secs == -1 || ttl_secs > 365 * 86_400, "{date} gave {reply}");
    }
}

#[test]
fn touch_and_gat_set_a_new_lifetime() {
    play(&[
        ("touch k 100|", "NOT_FOUND|"),
        ("set k 0 100 1|a|", "STORED|"),
        ("touch k 1000|mg k t|", "TOUCHED|HD t~1000|"),
        ("gat 2000 k|mg k t|", "VALUE k 0 1|a|END|HD t~2000|"),
        ("touch k 0|mg k t|", "TOUCHED|HD t-1|"),
        ("touch k x|", "CLIENT_ERROR invalid exptime argument|"),
        ("gat x k|", "CLIENT_ERROR invalid exptime argument|"),
    ]);
}

#[test]
fn an_item_lives_its_whole_second() {
    let server = Server::with_shards(8, &[]);
    let mut client = server.connect();
    let earliest = Instant::now() + Duration::from_secs(1);
    client.send(quiet_sets(1));
    watch_them_go(&mut client, earliest);
}

#[test]
fn expired_items_go_without_being_read() {
    let server = Server::with_shards(8, &[]);
    let mut client = server.connect();
    client.send(quiet_sets(1));
    client.set("lasting", "x");
    eventually("only the lasting item is left", || client.stats().number("curr_items") == 1);
    assert_eq!(client.stats().number("expired_unfetched"), KEYS as u64);
}

#[test]
fn flush_all_takes_what_came_before_and_spares_what_follows() {
    play(&[
        ("set a 0 0 1|a|flush_all|set b 0 0 1|b|", "STORED|OK|STORED|"),
        ("get a b|", "VALUE b 0 1|b|END|"),
        ("flush_all -1|get b|", "OK|END|"),
        ("ms c 1 E18446744073709551615|c|flush_all 0|get c|", "HD|OK|END|"),
        ("flush_all x|", "CLIENT_ERROR invalid exptime argument|"),
    ]);
}

#[test]
fn a_delayed_flush_waits_and_then_takes_what_was_written_meanwhile() {
    let server = Server::with_shards(8, &[]);
    let mut client = server.connect();
    loop {
        let earliest = Instant::now() + Duration::from_secs(1);
        client.check(format!("flush_all 1\r\n{}mn\r\n", quiet_sets(0)), "OK\r\nMN\r\n");
        // On a stalled machine the writes may have missed the wait, and prove nothing.
        if Instant::now() < earliest {
            watch_them_go(&mut client, earliest);
            break;
        }
    }
    client.set("later", "x");
    assert_eq!(client.get("later").unwrap(), b"x");
}

#[test]
fn flush_all_takes_a_date() {
    let server = Server::with_shards(2, &[]);
    let mut client = server.connect();
    client.check(quiet_sets(0) + "mn\r\n", "MN\r\n");
    let earliest = Instant::now() + Duration::from_secs(1);
    client.check(format!("flush_all {}\r\n", unix_secs() + 2), "OK\r\n");
    watch_them_go(&mut client, earliest);
}
