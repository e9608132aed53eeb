//! The example of docs/incidents.md, with the keys and connections that web frameworks make.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use socket2::{Domain, Socket, Type};

use crate::common::{self, Client, Server, eventually};
use crate::terminal::Top;

const WEB_HOST: &str = "127.0.0.2";
const JOB_HOST: &str = "127.0.0.3";

const UP: &str = "\x1b[A";
const DOWN: &str = "\x1b[B";
const ENTER: &str = "\r";
const BACKSPACE: &str = "\x7f";

/// A host that stores ever new keys, on a connection for each request, until it is dropped.
struct Application {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Application {
    /// `#` in `key` stands for a number.
    fn start(server: &Server, host: &str, key: &'static str, value_bytes: usize) -> Self {
        let (to, from) = (server.addr(), SocketAddr::new(host.parse().unwrap(), 0));
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = Arc::clone(&stop);
        let thread = thread::spawn(move || {
            for n in (0..).take_while(|_| !stopped.load(Ordering::Relaxed)) {
                let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
                socket.bind(&from.into()).and_then(|()| socket.connect(&to.into())).unwrap();
                let (mut client, key) = (Client::over(socket), key.replace('#', &n.to_string()));
                client.get(&key);
                client.set(&key, vec![b'x'; value_bytes]);
                drop(client);
                thread::sleep(Duration::from_millis(5));
            }
        });
        Self { stop, thread: Some(thread) }
    }
}

impl Drop for Application {
    fn drop(&mut self) {
        self.stop.store(true, Ordering::Relaxed);
        let outcome = self.thread.take().unwrap().join();
        assert!(outcome.is_ok() || thread::panicking());
    }
}

/// Waits until the first column of the table under `heading` begins with `names`.
#[track_caller]
fn expect_rows(top: &Top, heading: &str, names: &[&str]) {
    eventually(&format!("the rows under {heading} begin with {names:?}"), || {
        let screen = top.screen();
        let firsts = screen.lines().map(|line| line.split_whitespace().nth(1).unwrap_or_default());
        let rows = firsts.skip_while(|first| *first != heading).skip(1);
        rows.take(names.len()).eq(names.iter().copied())
    });
}

/// The host on whose connection `utsuwa watch` sees a write under `prefix`.
fn writer_of(server: &Server, prefix: &str) -> String {
    let mut tool = common::command();
    tool.args(["watch", &server.addr().to_string(), "-k", "connevents,mutations", "-p", prefix]);
    let output = tool.args(["-n", "200"]).stderr(Stdio::inherit()).output().unwrap();
    let lines: Vec<_> = BufReader::new(&*output.stdout).lines().map(Result::unwrap).collect();
    let field = |line: &str, name| {
        line.split(' ').find_map(|field| field.strip_prefix(name)).unwrap().to_owned()
    };
    let mut earlier = lines.iter().rev();
    let fd = field(earlier.find(|line| line.contains("type=item_store")).unwrap(), "cfd=");
    let opened = earlier.find(|line| line.contains("type=conn_new") && field(line, "cfd=") == fd);
    field(opened.unwrap(), "rip=")
}

/// `culprit` is the prefix of `job_key`, and `victim` that of `web_key`.
fn drill([job_key, culprit]: [&'static str; 2], [web_key, victim]: [&'static str; 2]) {
    let server = Server::with_shards(4, &["-m", "16"]);
    let _web = Application::start(&server, WEB_HOST, web_key, 1000);
    let job = Application::start(&server, JOB_HOST, job_key, 50_000);
    let top = Top::start(&[&server.addr().to_string()], None);
    top.wait_for("Requests");

    top.press("3");
    expect_rows(&top, "prefix", &[culprit, victim]);
    top.press("4");
    expect_rows(&top, "host", &[JOB_HOST]);
    top.wait_for(WEB_HOST);
    assert_eq!(writer_of(&server, &format!("{culprit}:")), JOB_HOST);

    drop(job);
    assert!(server.connect().ask(&format!("delete_prefix {culprit}:")).starts_with("DELETED "));
    top.press("3");
    expect_rows(&top, "prefix", &[victim]);
}

#[test]
fn the_drill_names_the_prefix_and_the_host_of_a_django_job() {
    drill([":1:report:#", ":1:report"], [":1:user:#", ":1:user"]);
}

#[test]
fn the_drill_names_the_prefix_and_the_host_of_a_mediawiki_job() {
    drill(
        ["WANCache:wiki:preprocess-hash:#:0|v", "WANCache:wiki:preprocess-hash"],
        ["WANCache:wiki:revision:#|v", "WANCache:wiki:revision"],
    );
}

#[test]
fn the_operator_goes_into_a_prefix_and_out_again() {
    let server = Server::with_shards(2, &[]);
    let mut client = server.connect();
    for (start, count) in [(":1:report:", 300), (":1:user:name:", 120), (":1:user:cart:", 40)] {
        (0..count).for_each(|n| client.set(&format!("{start}{n}"), vec![b'x'; 1000]));
    }
    let address = server.addr().to_string();
    let top = Top::start(&[&address], None);
    top.wait_for("Requests");
    for (keys, names) in [
        (&["3"][..], &[":1:report", ":1:user"][..]),
        (&[DOWN, DOWN, ENTER], &[":1:user:name", ":1:user:cart"]),
        (&[BACKSPACE], &[":1:report", ":1:user"]),
        (&[UP, ENTER], &[":1:report:(no"]),
        (&[ENTER, BACKSPACE, BACKSPACE], &[":1"]),
        (&[BACKSPACE, ENTER], &[":1:report", ":1:user"]),
    ] {
        top.press(&keys.concat());
        expect_rows(&top, "prefix", names);
    }

    let json = crate::snapshot(&[&address, "--prefix", ":1:user"]);
    assert_eq!(json["prefixes"][1]["prefix"], ":1:user:cart");
}

#[test]
fn the_hosts_account_for_the_requests_of_connections_that_have_closed() {
    let server = Server::with_shards(2, &[]);
    let _web = Application::start(&server, WEB_HOST, ":1:user:#", 1000);
    eventually("the host has nearly all of the server's requests", || {
        let json = crate::snapshot(&[&server.addr().to_string()]);
        let host = json["hosts"].as_array().unwrap().iter().find(|row| row["host"] == WEB_HOST);
        let rate = |field| host.and_then(|host| host[field].as_f64()).unwrap_or(0.0);
        let share = rate("requests_per_sec") / json["requests_per_sec"].as_f64().unwrap();
        let per_connection = rate("requests_per_sec") / rate("connections_per_sec");
        (0.8..1.2).contains(&share) && (1.6..2.4).contains(&per_connection)
    });
}
