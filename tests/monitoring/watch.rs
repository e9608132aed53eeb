//! The `watch` command, and `utsuwa watch`.

use std::process::Stdio;

use crate::common::{self, Client, Server, eventually};

fn watch(server: &Server, arguments: &str) -> Client {
    let mut watcher = server.connect();
    assert_eq!(watcher.ask(&format!("watch {arguments}")), "OK");
    watcher
}

/// The next line, which ends in a bare newline.
fn line(watcher: &mut Client) -> String {
    let bytes = std::iter::repeat_with(|| watcher.read(1)[0]).take_while(|&byte| byte != b'\n');
    String::from_utf8(bytes.collect()).unwrap()
}

/// The next line without the fields that differ from run to run.
fn event(watcher: &mut Client) -> String {
    let varies = |field: &&str| ["ts=", "gid=", "cfd=", "la="].iter().any(|f| field.starts_with(f));
    Vec::from_iter(line(watcher).split(' ').filter(|field| !varies(field))).join(" ")
}

/// Sends one more event, and returns the lines before it.
fn lines_so_far(watcher: &mut Client, client: &mut Client, last_key: &str) -> Vec<String> {
    client.get(last_key);
    let is_last = format!("key={last_key} ");
    std::iter::repeat_with(|| line(watcher)).take_while(|line| !line.contains(&is_last)).collect()
}

#[test]
fn the_events_of_all_shards_come_in_order_in_memcacheds_words() {
    for flags in [&["-t", "1"][..], &["-t", "16"], &["-t", "16", "--lend"]] {
        let server = Server::start(flags);
        let mut client = server.connect();
        client.set("any", "hi");
        let info = client.ask("me any");
        let class = info.split(' ').find_map(|field| field.strip_prefix("cls=")).unwrap();
        let mut watcher = watch(&server, "fetchers mutations deletions");
        let rows = [
            (
                "set a%b 0 100 2\r\nhi",
                "item_store key=a%25b status=stored cmd=set ttl=100 clsid=# size=2",
            ),
            (
                "add a%b 0 0 2\r\nho",
                "item_store key=a%25b status=not_stored cmd=add ttl=0 clsid=# size=2",
            ),
            ("mg a%b", "item_get key=a%25b status=found clsid=# size=2"),
            ("get no", "item_get key=no status=not_found clsid=0 size=0"),
            ("delete no", ""),
            ("ms bbb 2\r\nhi", "item_store key=bbb status=stored cmd=set ttl=0 clsid=# size=2"),
            ("md bbb", "deleted key=bbb cmd=md clsid=# size=2"),
            ("delete_prefix a%", "deleted key=a%25b cmd=delete_prefix clsid=# size=2"),
        ];
        rows.iter().for_each(|(request, _)| drop(client.ask(request)));
        for (_, expected) in rows.iter().filter(|(_, expected)| !expected.is_empty()) {
            assert_eq!(event(&mut watcher), format!("type={expected}").replace('#', class));
        }

        (0..200).for_each(|n| drop(client.get(&format!("key{n}"))));
        for n in 0..200 {
            let line = line(&mut watcher);
            assert!(line.contains(&format!(" gid={} type=item_get key=key{n} ", n + 8)), "{line}");
        }
    }
}

#[test]
fn every_eviction_and_every_connection_is_told() {
    let server = Server::with_shards(2, &["-m", "8"]);
    let mut client = server.connect();
    let mut watcher = watch(&server, "evictions connevents");
    (0..100).for_each(|n| client.set(&format!("big{n}"), vec![b'x'; 100_000]));
    let evictions = client.stats().number("evictions");
    assert!(evictions > 0);
    for _ in 0..evictions {
        let event = event(&mut watcher);
        assert!(event.starts_with("type=eviction key=big") && event.ends_with(" size=100000"));
        assert!(event.contains(" fetch=no ttl=-1 clsid="), "{event}");
    }

    let visitor = server.connect();
    let port = visitor.socket().local_addr().unwrap().as_socket().unwrap().port();
    let peer = format!("rip=127.0.0.1 rport={port} transport=tcp");
    assert_eq!(event(&mut watcher), format!("type=conn_new {peer}"));
    drop(visitor);
    assert_eq!(event(&mut watcher), format!("type=conn_close {peer} reason=normal"));
}

#[test]
fn each_watcher_has_its_own_prefix_and_sample() {
    let server = Server::with_shards(4, &[]);
    let mut client = server.connect();
    let (mut prefixed, mut sampled) = (watch(&server, "prefix=a-"), watch(&server, "sample=10"));
    client.check("mg a-1 q\r\nmg b-1 q\r\n".repeat(500) + "mn\r\n", "MN\r\n");
    let lines = lines_so_far(&mut prefixed, &mut client, "a-last");
    assert!(lines.len() == 500 && lines.iter().all(|line| line.contains("key=a-1 ")));

    client.check("mg last q\r\n".repeat(500) + "mn\r\n", "MN\r\n");
    let lines = lines_so_far(&mut sampled, &mut client, "last");
    assert!((50..150).contains(&lines.len()), "{}", lines.len());
}

#[test]
fn a_watcher_that_does_not_read_holds_nobody_up_and_is_told_what_it_lost() {
    const GETS: u64 = 60_000;
    let server = Server::with_shards(2, &[]);
    let (mut watcher, mut client) = (watch(&server, "fetchers"), server.connect());
    let gets = format!("mg {} q\r\n", "%".repeat(250)).repeat(1000) + "mn\r\n";
    (0..GETS / 1000).for_each(|_| client.check(&gets, "MN\r\n"));

    let mut lines = std::io::BufRead::lines(std::io::BufReader::new(watcher.socket()));
    let (mut seen, mut skipped) = (0, 0);
    while seen + skipped < GETS {
        match lines.next().unwrap().unwrap().strip_prefix("skipped=") {
            Some(count) => skipped += count.parse::<u64>().unwrap(),
            None => seen += 1,
        }
    }
    assert!(seen + skipped == GETS && skipped > 0, "{seen} and {skipped}");
    assert_eq!(client.stats().number("log_watcher_skipped"), skipped);
    assert_eq!(lines_so_far(&mut watcher, &mut client, "again"), [""; 0]);
}

#[test]
fn twenty_may_watch_and_one_that_leaves_makes_room() {
    let server = Server::with_shards(4, &[]);
    let mut watchers: Vec<_> = (0..20).map(|_| watch(&server, "")).collect();
    let mut client = server.connect();
    assert_eq!(client.ask("watch"), "WATCHER_TOO_MANY log watcher limit reached");
    watchers[0].send("set ignored 0 0 1\r\nx\r\n");
    assert_eq!(watchers[0].finish(), b"");
    watchers.truncate(5);
    eventually("the watchers are gone", || client.stats().number("log_watchers") == 4);
    assert_eq!(client.get("ignored"), None);
    assert_eq!(client.ask("watch"), "OK");
}

#[test]
fn bad_arguments_and_the_flags_that_forbid_it_are_answered() {
    let forbidden = "CLIENT_ERROR watch commands not allowed";
    for (flag, command, reply) in [
        ("-A", "watch everything", "ERROR"),
        ("-A", "watch prefix=", "CLIENT_ERROR a prefix is one word of 1 to 250 bytes"),
        ("-A", "watch sample=0", "CLIENT_ERROR sample= takes a whole number from 1"),
        ("-W", "watch connevents", forbidden),
        ("-X", "watch evictions", forbidden),
        ("-X", "watch connevents", "OK"),
    ] {
        assert_eq!(Server::with_shards(2, &[flag]).connect().ask(command), reply);
    }
}

#[test]
fn the_tool_prints_the_stream() {
    let server = Server::with_shards(2, &[]);
    let mut tool = common::command();
    tool.args(["watch", &server.addr().to_string(), "-k", "Mutations", "-p", "b", "-n", "1"]);
    let tool = tool.stdout(Stdio::piped()).spawn().unwrap();
    let mut client = server.connect();
    eventually("it watches", || client.stats().number("log_watchers") == 1);
    ["a", "b"].iter().for_each(|key| client.set(key, "x"));
    let output = tool.wait_with_output().unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success() && text.contains(" type=item_store key=b "), "{text}");
}
