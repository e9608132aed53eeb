//! `utsuwa top` against the real server, on a pseudo-terminal whose screen the tests read.

#[path = "../common/mod.rs"]
mod common;
mod drill;
mod incident;
mod memcached;
mod secured;
mod terminal;
mod watch;

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use common::{Port, Server, eventually};
use terminal::Top;

/// The one line that `top` ends with when it cannot start.
#[track_caller]
fn refusal(args: &[&str]) -> String {
    let output = common::command().arg("top").args(args).output().unwrap();
    let message = String::from_utf8(output.stderr).unwrap();
    assert!(!output.status.success() && output.stdout.is_empty(), "{message}");
    assert_eq!(message.lines().count(), 1, "{message}");
    message
}

/// What `top --json` says of its first server.
#[track_caller]
fn snapshot(args: &[&str]) -> serde_json::Value {
    let output =
        common::command().args(["top", "--json", "-i", "0.3"]).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice::<serde_json::Value>(&output.stdout).unwrap()["servers"][0].take()
}

fn serving(shards: &str, addr: &Port) -> Command {
    let mut command = common::command();
    command.args(["-l", "127.0.0.1", "-p", &addr.number().to_string(), "-t", shards]);
    command
}

#[test]
fn it_shows_the_items_the_shards_and_a_hot_key() {
    let server = Server::with_shards(4, &[]);
    let mut client = server.connect();
    client.set("user:42%", "value");
    let top = Top::start(&[&server.addr().to_string()], None);
    top.wait_for("Shards 4");
    top.wait_for("items 1 ");
    eventually("the key shows as hot", || {
        client.check("mg user:42%\r\n".repeat(500), "HD\r\n".repeat(500));
        ["user:42%", "Hit ratio 100.0%"].iter().all(|text| top.screen().contains(text))
    });
}

#[test]
fn every_way_to_quit_restores_the_terminal() {
    let server = Server::with_shards(1, &[]);
    for keys in [Some("q"), Some("\x1b"), Some("\x03"), None] {
        let mut top = Top::start(&[&server.addr().to_string()], None);
        top.wait_for("Requests");
        match keys {
            Some(keys) => top.press(keys),
            None => top.signal(Signal::SIGTERM),
        }
        top.expect_clean_exit();
    }
}

#[test]
fn it_carries_on_through_a_restart() {
    let port = Port::reserve();
    let start = |shards| {
        // The harness gives a port up with its server, so it gets a spare and `port` stays held.
        let mut server = Server::spawn_on(Port::reserve(), serving(shards, &port));
        let connect = || std::net::TcpStream::connect(port.addr()).ok().map(common::Client::over);
        server.wait_until_serving(connect);
        server
    };
    let mut first = start("2");
    let top = Top::start(&[&port.addr().to_string()], None);
    top.wait_for("Shards 2");
    first.signal(Signal::SIGTERM);
    first.wait();
    top.wait_for("reconnecting");
    let _second = start("3");
    top.wait_for("Shards 3");
    top.wait_for("Requests 0/s");
}

#[test]
fn it_reports_a_frozen_server_and_still_quits() {
    let server = Server::with_shards(1, &[]);
    let mut top = Top::start(&[&server.addr().to_string()], None);
    top.wait_for("Requests");
    server.signal(Signal::SIGSTOP);
    top.wait_for("no reply within");
    top.press("q");
    top.expect_clean_exit();
}

#[test]
fn it_works_over_a_unix_socket_and_says_when_keys_are_hidden() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cache");
    let mut command = common::command();
    command.args(["-t", "1", "-X", "-s"]).arg(&path);
    let mut server = Server::spawn_on(Port::reserve(), command);
    let connect = || std::os::unix::net::UnixStream::connect(&path).ok().map(common::Client::over);
    server.wait_until_serving(connect);
    Top::start(&[path.to_str().unwrap()], None).wait_for("-X");
}

#[test]
fn a_snapshot_of_a_pool_comes_as_text_or_json_and_fails_if_a_server_is_down() {
    let servers = [2, 16].map(|shards| Server::with_shards(shards, &[]));
    servers.iter().for_each(|server| server.connect().set("user:1", "value"));
    let nobody = Port::reserve();
    let addresses = [servers[0].addr(), servers[1].addr(), nobody.addr()].map(|at| at.to_string());
    let top = |flag, addresses: &[String]| {
        common::command().args(["top", "-i", "0.1", flag]).args(addresses).output().unwrap()
    };

    let output = top("--once", &addresses[..2]);
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && text.contains(" 2/2 "), "{text}");
    assert!(text.contains(&format!("Shards of {}", addresses[1])), "{text}");

    let output = top("--json", &addresses);
    let pool: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert!(!output.status.success());
    assert_eq!(pool["total"]["items"], 2);
    assert_eq!(pool["servers"][1]["shards"][15]["shard"], 15);
    assert_eq!(pool["servers"][2]["state"], "down");
}

#[test]
fn it_shows_following_and_its_failure() {
    let [from, to] = [(); 2].map(|()| Server::with_shards(2, &[]));
    from.connect().set("key", "value");
    let addresses = [&from, &to].map(|server| server.addr().to_string());
    let mut copy = common::command();
    copy.args(["copy", "--follow", "--for", "10m"]).args(&addresses);
    let mut copy = copy.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(copy.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.next().unwrap().starts_with("following"));
    let top = Top::start(&[&addresses[1]], None);
    top.wait_for("passed/s");
    kill(Pid::from_raw(copy.id().cast_signed()), Signal::SIGUSR1).unwrap();
    assert!(lines.any(|line| line.contains("has taken over")));
    drop(from);
    to.connect().get("key");
    assert!(!copy.wait().unwrap().success());
    top.wait_for("ended in a failure");
}

#[test]
fn it_does_not_start_without_a_server_or_a_terminal() {
    let nobody = Port::reserve();
    assert!(refusal(&[&nobody.addr().to_string()]).contains("is a server listening"));
    let server = Server::with_shards(1, &[]);
    assert!(refusal(&[&server.addr().to_string()]).contains("needs a terminal"));
}
