//! What is logged at each level, and that no reader of the log can hold the server up.

use std::io::{BufRead, BufReader};
use std::net::TcpStream;
use std::process::{Child, Stdio};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::common::{Client, Port, Server, eventually};
use crate::{started, utsuwa};

/// Stops the server, which writes out what it had queued.
fn whole_log(mut server: Server) -> String {
    server.signal(Signal::SIGTERM);
    server.wait();
    server.stderr()
}

/// A server whose standard error is a pipe that it has filled.
struct Clogged {
    child: Child,
    port: Port,
}

impl Clogged {
    fn start(shards: &str) -> Self {
        let port = Port::reserve();
        let mut command = utsuwa(&["-vv", "-t", shards, "-l", &port.addr().to_string()]);
        let server = Self { child: command.stderr(Stdio::piped()).spawn().unwrap(), port };
        eventually("the server listens", || TcpStream::connect(server.port.addr()).is_ok());
        let (mut client, key) = (Client::connect(server.port.addr()), "k".repeat(250));
        client.check(format!("get {key}\r\n").repeat(2000), "END\r\n".repeat(2000));
        server
    }
}

impl Drop for Clogged {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[test]
fn a_log_that_nobody_reads_holds_up_neither_clients_nor_a_stop() {
    for shards in ["2", "16"] {
        let mut server = Clogged::start(shards);
        (0..32).for_each(|_| Client::connect(server.port.addr()).set("k", "v"));
        assert!(Client::connect(server.port.addr()).stats().number("log_lines_dropped") > 0);
        kill(Pid::from_raw(server.child.id().cast_signed()), Signal::SIGTERM).unwrap();
        eventually("the server ends", || server.child.try_wait().unwrap().is_some());
    }
}

#[test]
fn a_reader_that_comes_back_gets_whole_lines_and_the_count_of_those_dropped() {
    let mut server = Clogged::start("2");
    let lines = BufReader::new(server.child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let mut lines = lines.inspect(|line| assert_eq!(line.rfind("utsuwa: "), Some(0), "{line}"));
    assert!(lines.any(|line| line.contains("lines of this log, which was read too slowly")));
}

#[test]
fn failed_logins_and_flushes_are_logged_by_default_and_a_flood_of_one_hides_no_other() {
    let logins = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&logins, "ann:secret\n").unwrap();
    let server = started(utsuwa(&["-Y", logins.path().to_str().unwrap()]));
    let mut client = server.connect();
    let peer = client.socket().local_addr().unwrap().as_socket().unwrap();
    let failure = "CLIENT_ERROR authentication failure\r\n";
    client.check("set k 0 0 11\r\nann hunter2\r\n".repeat(100), failure.repeat(100));
    client.set("k", "ann secret");
    assert_eq!(client.ask("flush_all"), "OK");
    let log = whole_log(server);
    let count = |text| log.matches(&format!("{text} peer={peer}\n")).count();
    assert_eq!((count("warning: a login failed"), count("flush_all user=ann")), (10, 1), "{log}");
    assert!(!log.contains("hunter2"));
}

#[test]
fn the_verbosity_command_changes_what_is_logged() {
    let server = started(utsuwa(&[]));
    let mut client = server.connect();
    client.get("before");
    assert_eq!(client.ask("verbosity 2"), "OK");
    client.get("during");
    assert_eq!(client.ask("verbosity 0"), "OK");
    client.get("after");
    let log = whole_log(server);
    assert_eq!(["before", "during", "after"].map(|key| log.contains(key)), [false, true, false]);
}

/// The lines that a short conversation adds to the log, without the client's address, and sorted,
/// since each core has its own queue.
fn lines_logged(flags: &[&str]) -> Vec<String> {
    let server = started(utsuwa(flags));
    let (start_bytes, mut client) = (server.stderr().len(), server.connect());
    let peer = format!(" peer={}", client.socket().local_addr().unwrap().as_socket().unwrap());
    client.send("set k 0 0 3\r\nabc\r\nget k a%\x1b\r\nincr k 1\r\nbogus\r\nstats reset\r\n");
    client.finish();
    let log = whole_log(server);
    let lines = log[start_bytes..].lines().map(|line| line.strip_suffix(&peer).expect(line));
    let mut lines: Vec<_> = lines.map(|line| line.replace("utsuwa: ", "")).collect();
    lines.sort();
    lines
}

#[test]
fn one_v_adds_errors_and_two_add_every_connection_and_command() {
    assert_eq!(lines_logged(&[]), [""; 0]);
    assert_eq!(lines_logged(&["-v"]), ["incr k size=0 not_numeric", "refused a command: ERROR"]);
    for flags in [&["-vv", "-t2"][..], &["-vv", "-t16"], &["-vv", "-t16", "--lend"]] {
        let expected = [
            "connected",
            "disconnected",
            "get a%25%1B size=0 miss",
            "get k size=3 hit",
            "incr k size=0 not_numeric",
            "refused a command: ERROR",
            "set k size=3 stored",
            "stats",
        ];
        assert_eq!(lines_logged(flags), expected);
    }
}
