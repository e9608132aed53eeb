//! `utsuwa copy` between two running servers.

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::time::{Duration, Instant};

use crate::common::{self, Server};
use crate::{fill, present, ttl};

/// The exit status, and all that the tool wrote.
pub fn copy(from: &Server, to: &Server, flags: &[&str]) -> (i32, String) {
    let mut command = common::command();
    command.args(["copy", &from.addr().to_string(), &to.addr().to_string()]).args(flags);
    let output = command.env("UTSUWA_TO_PASSWORD", "of the target").output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

#[track_caller]
pub fn assert_ends((status, text): (i32, String), wanted: i32, words: &str) {
    assert!(status == wanted && text.contains(words), "{status}: {text}");
}

#[test]
fn items_arrive_with_their_flags_and_ttls_and_the_targets_own_win() {
    let (from, to) = (Server::with_shards(16, &[]), Server::with_shards(2, &[]));
    let (mut source, mut target) = (from.connect(), to.connect());
    fill(&mut source, 0..5000, 100);
    fill(&mut source, 5000..5010, 500_000);
    let far = source.stats().number("time") + 40 * 86_400;
    for command in ["brief 1 F7 T500", &format!("far 1 T{far}"), "YSBiDQo= 1 b", "both 1"] {
        source.check(format!("ms {command}\r\nx\r\n"), "HD\r\n");
    }
    source.set("100%", "percent");
    target.set("both", "newer");

    assert_ends(copy(&from, &to, &[]), 1, "restart it empty, or pass --merge");
    assert_eq!(target.stats().number("curr_items"), 1);
    let counts = "5014 copied, 1 skipped (1 already there, 0 gone meanwhile, 0 stale), 0 failed";
    assert_ends(copy(&from, &to, &["--merge"]), 0, counts);
    assert_eq!(present(&mut target, 0..5000, 100).len(), 5000);
    assert_eq!(present(&mut target, 5000..5010, 500_000).len(), 10);
    assert_eq!(
        (target.get("both").unwrap(), target.get("100%").unwrap()),
        (b"newer".into(), b"percent".into())
    );
    target.check("mg brief f\r\nmg YSBiDQo= b v\r\n", "HD f7\r\nVA 1\r\nx\r\n");
    assert_eq!(ttl(&mut target, "key:0"), -1);
    assert!((400..=500).contains(&ttl(&mut target, "brief")));
    assert!((-100..=1).contains(&(ttl(&mut target, "far") - 40 * 86_400)));
    // The copy was no use of the source's items.
    assert_eq!(source.ask("mg brief h"), "HD h0");
}

#[test]
fn stale_items_and_placeholders_stay_behind_and_their_leases_stay_to_be_won() {
    let (from, to) = (Server::with_shards(2, &[]), Server::with_shards(2, &[]));
    let mut source = from.connect();
    source.set("stale", "old");
    source.check("md stale I\r\nmg awaited N100\r\n", "HD\r\nHD W\r\n");
    assert_ends(copy(&from, &to, &[]), 0, "0 copied, 2 skipped");
    assert_eq!(to.connect().stats().number("curr_items"), 0);
    assert!(source.ask("mg stale").contains('W'));
}

#[test]
fn a_prefix_chooses_the_keys_and_a_rate_slows_the_copy() {
    let (from, to) = (Server::with_shards(2, &[]), Server::with_shards(2, &[]));
    fill(&mut from.connect(), 0..100, 10);
    let begun = Instant::now();
    let flags = ["--prefix", "key:1", "--prefix", "key:99", "--rate", "40"];
    assert_ends(copy(&from, &to, &flags), 0, "12 copied, 0 skipped, 0 failed");
    assert!(begun.elapsed() >= Duration::from_millis(300));
    let wanted: Vec<_> = [1].into_iter().chain(10..20).chain([99]).collect();
    assert_eq!(present(&mut to.connect(), 0..100, 10), wanted);
}

#[test]
fn an_item_that_the_target_cannot_hold_fails_alone_and_harms_nothing() {
    let (from, to) = (Server::with_shards(2, &[]), Server::with_shards(2, &["-I", "2k"]));
    fill(&mut from.connect(), 0..10, 10);
    fill(&mut from.connect(), 10..11, 5000);
    fill(&mut to.connect(), 10..11, 10);
    let end = copy(&from, &to, &["--merge"]);
    assert_ends(end.clone(), 1, "10 copied, 0 skipped, 1 failed");
    assert_ends(end, 1, "key:10 is larger than the target's -I");
    assert_eq!(present(&mut to.connect(), 0..11, 10).len(), 11);
}

#[test]
fn each_side_has_its_own_login_and_errors_name_its_flags() {
    let folder = tempfile::tempdir().unwrap();
    let [ann, bob] = [("ann", "secret"), ("bob", "of the target")].map(|(user, password)| {
        let path = folder.path().join(user);
        fs::write(&path, format!("{user}:{password}\n")).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let (from, to) = (Server::with_shards(2, &["-Y", &ann]), Server::with_shards(2, &["-Y", &bob]));
    let mut source = from.connect();
    source.set("auth", "ann secret");
    source.set("key", "value");

    let flags = ["--from-user", "ann", "--from-password-file", &ann, "--to-user", "bob"];
    assert_ends(copy(&from, &to, &[]), 1, "pass --from-user, with --from-password-file");
    assert_ends(copy(&from, &to, &flags[..4]), 1, "--to-password-file or UTSUWA_TO_PASSWORD");
    assert_ends(copy(&from, &to, &["--to-tls-cert", &ann]), 64, "--to-tls-ca");
    assert_ends(copy(&from, &to, &flags), 0, "1 copied");
}

#[test]
fn a_source_that_hides_its_keys_is_named_with_the_cure() {
    let (from, to) = (Server::with_shards(2, &["-X"]), Server::with_shards(2, &[]));
    assert_ends(copy(&from, &to, &[]), 1, "without -X");
}

#[test]
fn a_copy_stops_before_the_target_would_evict_unless_it_may() {
    let (from, to) = (Server::with_shards(2, &[]), Server::with_shards(2, &["-m", "16"]));
    let mut target = to.connect();
    fill(&mut from.connect(), 1000..1600, 50_000);
    fill(&mut target, 0..200, 5000);
    assert_ends(copy(&from, &to, &["--merge"]), 1, "is full, and would evict its own items");
    let stats = target.stats();
    assert_eq!((stats.number("evictions"), present(&mut target, 0..200, 5000).len()), (0, 200));
    assert!(stats.number("bytes") > 12 << 20, "it used the room that there was");

    assert_ends(copy(&from, &to, &["--merge", "--evict"]), 0, "0 failed");
    assert!(target.stats().number("evictions") > 0);
}

#[test]
fn the_hottest_items_are_the_ones_that_a_small_target_ends_up_with() {
    let from = Server::with_shards(2, &[]);
    let mut source = from.connect();
    fill(&mut source, 0..600, 50_000);
    std::thread::sleep(Duration::from_secs(3));
    fill(&mut source, 600..700, 50_000);
    for (flags, status) in [(&[][..], 1), (&["--evict"], 0)] {
        let to = Server::with_shards(2, &["-m", "16"]);
        assert_ends(copy(&from, &to, flags), status, "0 failed");
        assert_eq!(present(&mut to.connect(), 600..700, 50_000).len(), 100, "{flags:?}");
    }
}

#[test]
fn a_server_that_is_too_old_is_named_with_the_cure() {
    let (old, new) = (TcpListener::bind("127.0.0.1:0").unwrap(), Server::with_shards(2, &[]));
    let [old_address, new_address] =
        [old.local_addr().unwrap(), new.addr()].map(|it| it.to_string());
    std::thread::spawn(move || {
        for stream in old.incoming().map(Result::unwrap) {
            for _ in BufReader::new(&stream).lines().map_while(Result::ok) {
                (&stream).write_all(b"STAT version 1.6.9\r\nEND\r\n").unwrap();
            }
        }
    });
    for addresses in [[&old_address, &new_address], [&new_address, &old_address]] {
        let output = common::command().arg("copy").args(addresses).output().unwrap();
        let end = (output.status.code().unwrap(), String::from_utf8(output.stderr).unwrap());
        assert_ends(end, 1, "1.6.9, which is too old: upgrade it to 1.6.10");
    }
}
