//! The lines of `watch`: where they are meant to differ from memcached's, and that they differ
//! nowhere else from those of the memcached on `PATH`.

use std::net::TcpStream;
use std::process::Command;

use fastrand::Rng;

use crate::common::binary::*;
use crate::common::{Client, Server, say_not_run};

#[derive(Debug)]
enum Request {
    Text(String),
    Binary(Packet),
}

struct Watched {
    watcher: Client,
    text: Client,
    binary: Client,
    _server: Server,
}

impl Watched {
    fn new(server: Server, topics: &str) -> Self {
        let (mut watcher, text, binary) = (server.connect(), server.connect(), server.connect());
        assert_eq!(watcher.ask(&format!("watch {topics}")), "OK");
        Self { watcher, text, binary, _server: server }
    }

    /// The lines of each request.
    fn run(&mut self, requests: &[Request]) -> Vec<Vec<String>> {
        for request in requests {
            match request {
                Request::Text(command) => {
                    self.text.send(format!("{command}\r\nmn\r\n"));
                    while self.text.line() != "MN" {}
                }
                Request::Binary(packet) => drop(self.binary.call(packet.clone())),
            }
            // Its line ends those of the request.
            assert_eq!(self.text.get("mark"), None);
        }
        let mut lines = std::iter::repeat_with(|| comparable(&self.watcher.line()));
        let mut of_one = || lines.by_ref().take_while(|line| !line.contains("key=mark ")).collect();
        requests.iter().map(|_| of_one()).collect()
    }
}

/// Leaves out what differs between servers, and rounds a TTL to the thousands that are asked for.
fn comparable(line: &str) -> String {
    let fields = line.split(' ').filter_map(|field| match field.split_once('=').unwrap() {
        ("ts" | "gid" | "cfd" | "clsid", _) => None,
        // An append that fails has no lifetime to tell.
        ("ttl", _) if line.contains("pend ") && !line.contains("=stored") => None,
        ("type", name) => Some(name.to_owned()),
        ("ttl", secs) => {
            Some(format!("ttl={}", (secs.parse::<u64>().unwrap() + 500) / 1000 * 1000))
        }
        _ => Some(field.to_owned()),
    });
    fields.collect::<Vec<_>>().join(" ")
}

#[test]
fn a_line_tells_what_the_key_held_and_what_it_holds_now() {
    let get = |key, status, size| format!("item_get key={key} status={status} size={size}");
    let store = |key, command, ttl, size| {
        format!("item_store key={key} status=stored cmd={command} ttl={ttl} size={size}")
    };
    let rows = [
        ("mg a N1000", vec![get("a", "not_found", 0), store("a", "add", 1000, 0)]),
        ("mg a N2000", vec![get("a", "found", 0)]),
        ("ma b N1000 J99", vec![get("b", "not_found", 0), store("b", "add", 1000, 2)]),
        ("incr b 1", vec![get("b", "found", 2)]),
        ("incr c 5", vec![get("c", "not_found", 0), store("c", "add", 3000, 1)]),
        ("append b 0 0 1\r\nx", vec![store("b", "append", 1000, 4)]),
        ("incr b 1", vec![get("b", "found", 4)]),
        ("ms b 1 I C1 T2000\r\nx", vec![store("b", "cas", 1000, 1)]),
        ("md b I", vec![]),
        ("md b C1", vec![]),
        ("md b x T2000", vec![store("b", "set", 2000, 0), "deleted key=b cmd=md size=1".into()]),
    ];
    let server = Server::with_shards(2, &["--counters", "create", "--counter-ttl", "3000"]);
    let mut watched = Watched::new(server, "fetchers mutations deletions");
    for (command, lines) in rows {
        assert_eq!(watched.run(&[Request::Text(command.into())])[0], lines, "{command}");
    }
}

/// A request, and whether it is a store or a delete. Older releases lack some meta flags.
fn request(rng: &mut Rng, is_recent: bool) -> (Request, bool) {
    let (key, ttl) = (format!("k{}", rng.u8(..6)), 1000 * rng.u32(..3));
    // No count makes one of these shorter, which memcached would pad.
    let value = ["5", "55", "555", "text", ""][rng.usize(..5)];
    let lookups = vec![
        "get K",
        "gets K k0",
        "gat # K",
        "gats # K",
        "touch K #",
        "incr K 7",
        "decr K 0",
        "mg K",
        "mg K v u",
        "mg K T#",
        "mg K N#",
        "me K",
        "ma K",
        "ma K N# J10",
        "ma K C1",
    ];
    let mut writes = vec![
        "set K 0 # L|V",
        "add K 0 # L|V",
        "replace K 0 # L|V",
        "append K 0 # L|V",
        "prepend K 0 # L|V",
        "cas K 0 # L 99999999|V",
        "delete K",
        "ms K L T#|V",
        "ms K L T# ME|V",
        "ms K L T# MR|V",
        "ms K L T# MA|V",
        "ms K L T# MP|V",
        "ms K L T# C99999999|V",
        "md K",
        "md K I",
        "md K C99999999",
    ];
    if is_recent {
        writes.extend(["ms K L MA N#|V", "md K x"]);
    }
    let is_write = rng.bool();
    if rng.u8(..5) == 0 {
        let secs = ttl.to_be_bytes();
        let packet = match (is_write, rng.u8(..3)) {
            (true, 0) => Packet::new([APPEND, PREPEND][rng.usize(..2)]).value(value),
            (true, _) => Packet::new([SET, ADD, REPLACE][rng.usize(..3)])
                .extras([[0; 4], secs].concat())
                .value(value),
            (false, 0) => Packet::new(GET),
            (false, 1) => Packet::new([GAT, TOUCH][rng.usize(..2)]).extras(secs),
            (false, _) => Packet::new(INCR).extras([&[0; 16][..], &secs].concat()),
        };
        return (Request::Binary(packet.key(key)), is_write);
    }
    let pattern = rng.choice(if is_write { writes } else { lookups }).unwrap();
    let words = pattern
        .replace('|', "\r\n")
        .replace('K', &key)
        .replace('V', value)
        .replace('L', &value.len().to_string());
    (Request::Text(words.replace('#', &ttl.to_string())), is_write)
}

/// Takes out the differences that are meant, each of which the test above pins.
fn reconcile(request: &Request, is_write: bool, ours: &mut Vec<String>, theirs: &mut Vec<String>) {
    // memcached logs the lookup inside every store and delete.
    let own_lookups = if is_write {
        0
    } else {
        ours.iter().filter(|line| line.starts_with("item_get")).count().max(1)
    };
    let mut lookups = 0;
    theirs.retain(|line| {
        lookups += usize::from(line.starts_with("item_get"));
        !line.starts_with("item_get") || lookups <= own_lookups
    });
    let Request::Text(command) = request else { return };
    match (&command[..2], ours.as_mut_slice(), theirs.as_mut_slice()) {
        // The keys of one retrieval are read in parallel here.
        ("ge", ours, theirs) => [ours, theirs].into_iter().for_each(<[_]>::sort),
        // It does not log the item that `mg N` creates, and logs that of `ma N` before its TTL.
        ("mg", [_, _], [_]) => drop(ours.pop()),
        ("ma", [_, store], [_, _]) => {
            *store = store.replace("ttl=1000", "ttl=0").replace("ttl=2000", "ttl=0")
        }
        // After `md x` it gives the size of the empty item, and not of the one that was taken.
        ("md", [_, deleted], [_, _]) => {
            deleted.replace_range(deleted.find("size=").unwrap().., "size=0")
        }
        _ => {}
    }
}

#[test]
fn a_seeded_stream_gives_memcacheds_lines() {
    if Command::new("memcached").arg("-V").output().is_err() {
        return say_not_run("there is no memcached on PATH");
    }
    let mut command = Command::new("memcached");
    // With one thread, its lines are in the order of the requests.
    command.args(["-l", "127.0.0.1", "-t", "1", "-u", "nobody"]);
    let mut memcached = Server::spawn(command);
    let addr = memcached.addr();
    memcached.wait_until_serving(|| TcpStream::connect(addr).ok().map(Client::over));
    let is_recent = memcached.connect().ask("watch deletions") == "OK";
    let topics = if is_recent { "fetchers mutations deletions" } else { "fetchers mutations" };
    let mut servers =
        [Server::with_shards(2, &[]), memcached].map(|server| Watched::new(server, topics));

    let (mut rng, mut compared) = (Rng::with_seed(1), 0);
    for _ in 0..10 {
        // So few at a time that no line is lost.
        let (requests, are_writes): (Vec<_>, Vec<_>) =
            (0..100).map(|_| request(&mut rng, is_recent)).unzip();
        let [ours, theirs] = servers.each_mut().map(|server| server.run(&requests));
        for (((request, is_write), mut ours), mut theirs) in
            requests.iter().zip(are_writes).zip(ours).zip(theirs)
        {
            reconcile(request, is_write, &mut ours, &mut theirs);
            assert_eq!(ours, theirs, "{request:?}");
            compared += ours.len();
        }
    }
    assert!(compared > 800, "{compared}");
}
