//! `utsuwa watch` on memcached 1.6.18, which the test plays.

use std::net::TcpListener;
use std::process::{Output, Stdio};

use crate::common::{self, Client};

/// `dialogue` has the `watch` commands that the tool must send, each with its reply.
fn watch(flags: &[&str], dialogue: &[(&str, &str)]) -> Output {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut tool = common::command();
    tool.args(["watch", &listener.local_addr().unwrap().to_string()]).args(flags);
    let tool = tool.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut server = Client::over(listener.accept().unwrap().0);
    let stats = ("stats", "STAT version 1.6.18\r\nEND\r\n");
    for (request, reply) in [stats, stats].iter().chain(dialogue) {
        server.expect(format!("{request}\r\n"));
        server.send(reply);
    }
    tool.wait_with_output().unwrap()
}

#[test]
fn the_tool_takes_the_kinds_that_the_server_has_and_filters_by_itself() {
    let kept = "ts=1.2 type=item_get key=%3A1%3Ab\nskipped=7\nts=1.4 type=conn_new\n";
    let stream = format!("OK\r\nts=1.1 type=item_get key=%3A1%3Aa\n{kept}");
    let dialogue = [
        ("watch fetchers mutations evictions connevents deletions", "ERROR\r\n"),
        ("watch fetchers mutations evictions connevents", &stream),
    ];
    let output = watch(&["--prefix", ":1:b", "--sample", "1", "--lines", "3"], &dialogue);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(String::from_utf8(output.stdout).unwrap(), kept);
}

#[test]
fn a_kind_that_was_asked_for_is_not_left_out_in_silence() {
    let output = watch(&["--kinds", "deletions"], &[("watch deletions", "ERROR\r\n")]);
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(
        !output.status.success() && message.contains("deletions`; without --kinds"),
        "{message}"
    );
}
