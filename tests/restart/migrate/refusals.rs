//! What the tool refuses before any client is switched. A refusal changes nothing.

use super::{Tool, for_each_pair};
use crate::common::{Server, eventually};
use crate::copy::{assert_ends, copy};
use crate::fill;

#[track_caller]
fn assert_refused(from: &Server, to: &Server, flags: &[&str], words: &str) {
    let end = copy(from, to, &[&["--follow"], flags].concat());
    assert!(!end.1.starts_with("following"));
    assert_ends(end, 1, words);
}

#[test]
fn a_server_that_clients_have_written_to_does_not_follow() {
    for_each_pair(&[], |_, from, to| {
        let mut target = to.connect();
        from.connect().set("session", "in");
        let tool = Tool::start(from, to, &[]);
        assert_eq!(target.stats().number("following"), 1);
        drop(tool);
        eventually("following ends", || target.stats().number("following") == 0);
        assert_eq!(target.ask("delete session"), "NOT_FOUND");
        assert_refused(from, to, &[], "restart it empty");
        fill(&mut target, 0..100, 10);
        assert_eq!(target.stats().number("written"), 1);
        assert_refused(from, to, &[], "restart it empty");
        assert_eq!(target.get("session"), None);
    });
}

#[test]
fn servers_that_cannot_take_part_are_named_with_the_cure() {
    let [from, to, closed, large] =
        [&[][..], &[], &["-X"], &["-I", "2m"]].map(|flags| Server::with_shards(2, flags));
    assert_refused(&from, &closed, &[], "without -X");
    assert_refused(&closed, &to, &[], "without -X");
    assert_refused(&closed, &to, &["--for", "1s"], "without -X");
    assert_refused(&large, &to, &[], "-I 2097152");
    assert_refused(&to, &to, &[], "TO itself");
    // Only the clients know which of several servers has the current value of a key.
    assert_refused(&from, &large, &["--for", "1s", &to.addr().to_string()], "memcached's proxy");

    eventually("the links are closed", || to.connect().stats().number("following") == 0);
    let _tool = Tool::start(&from, &to, &[]);
    assert_refused(&from, &to, &[], "already following");
    assert_refused(&to, &large, &[], "follows a source");
    assert_ends(copy(&from, &to, &["--merge"]), 1, "follows another server");
    to.connect().set("key", "value");
    assert!(from.connect().get("key").is_some());
}
