//! `--monitor-users` and `--admin-users`, users who are removed, and what is counted for each.

use std::fs;

use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use crate::common::binary::*;
use crate::common::{self, Client, Server, eventually};
use crate::login::{handshake, plain};

const ROLES: [&str; 4] = ["--monitor-users", "mon", "--admin-users", "root"];
const DENIED: &str = "CLIENT_ERROR permission denied";
const AUTH_ERROR: u16 = 0x20;

/// Each user's password is `pw`.
struct Pool {
    server: Server,
    file: NamedTempFile,
}

impl Pool {
    fn start(shards: usize, flags: &[&str]) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, "mon:pw\napp:pw\nroot:pw\n").unwrap();
        let flags = [&["-A", "-Y", file.path().to_str().unwrap()], flags].concat();
        Self { server: Server::with_shards(shards, &flags), file }
    }

    fn text(&self, user: &str) -> Client {
        let mut client = self.server.connect();
        assert_eq!(client.ask(&handshake(user, "pw")), "STORED");
        client
    }

    fn binary(&self, user: &str) -> Client {
        let mut client = self.server.connect();
        assert_eq!(client.call(plain(user, "pw")).status, 0);
        client
    }
}

/// Every text and meta command, under the users beside `root` who may run it.
const COMMANDS: [(&[&str], &str); 4] = [
    (
        &["app", "mon"],
        "version; mn; quit; stats; stats settings; stats items; stats slabs; stats sizes; \
         stats extstore; stats utsuwa; stats shards; stats sizing",
    ),
    (
        &["app"],
        "get k; get k l m; gets k; gat 0 k l; gats 0 k; set k 0 0 9|flush_all; add k 0 0 1|x; \
         replace k 0 0 1|x; append k 0 0 1|x; prepend k 0 0 1|x; cas k 0 0 1 1|x; touch k 1; \
         incr k 1; decr k 1; delete k; mg k; mg k v q; mg n N0; ms k 1|x; md k; ma k; me k",
    ),
    (
        &["mon"],
        "stats conns; stats clients; stats hotkeys; stats prefixes; stats prefixes a:; \
         stats latency; stats detail dump; watch; watch connevents",
    ),
    (
        &[],
        "flush_all; flush_all 9; delete_prefix k; stats reset; stats detail on; stats detail off; \
         stats cachedump 1 0; lru_crawler metadump all; lru_crawler mgdump all; \
         lru_crawler crawl all; lru_crawler enable; cache_memlimit 32; slabs automove 0; \
         verbosity 0; refresh_certs; check_logins; follow describe; follow take 1 0 0; follow end 1; \
         follow serve; shutdown",
    ),
];

fn commands() -> impl Iterator<Item = (&'static [&'static str], String)> {
    let each = |(users, list): (_, &'static str)| {
        list.split("; ").map(move |command| (users, command.replace('|', "\r\n")))
    };
    COMMANDS.into_iter().flat_map(each)
}

#[test]
fn each_login_may_run_the_text_and_meta_commands_of_its_role_and_no_others() {
    let pool = Pool::start(2, &ROLES);
    let mut root = pool.text("root");
    root.set("k", "private");
    let mut denials = 0;
    for user in ["mon", "app"] {
        let mut client = pool.text(user);
        for (_, command) in commands().filter(|(users, _)| !users.contains(&user)) {
            let reply = client.ask(&command);
            assert!(reply.starts_with(DENIED), "{user}: {command}: {reply}");
            assert_eq!(client.ask("mn"), "MN", "{user}: {command}");
            denials += 1;
        }
    }
    assert_eq!(root.ask("mg k h t s"), "HD h0 t-1 s7");
    let stats = root.stats();
    assert_eq!(["auth_denied", "total_items"].map(|name| stats.number(name)), [denials, 1]);

    // The last of these stops the server.
    for (users, command) in commands() {
        for user in users.iter().chain(&["root"]) {
            let mut client = pool.text(user);
            client.send(format!("{command}\r\n"));
            let reply = String::from_utf8_lossy(&client.finish()).into_owned();
            assert!(
                !reply.starts_with(DENIED) && reply != "ERROR\r\n",
                "{user}: {command}: {reply}"
            );
        }
    }
}

#[test]
fn each_login_may_run_the_opcodes_of_its_role_and_no_others() {
    let pool = Pool::start(2, &ROLES);
    let mut requests: Vec<(&[&str], Packet)> = Vec::new();
    for opcode in 0..=u8::MAX {
        let bare = Packet::new(opcode);
        requests.push(match opcode {
            GET | GETQ | GETK | GETKQ | DELETE | DELETEQ => (&["app"], bare.key("k")),
            GAT | GATQ | GATK | GATKQ | TOUCH => (&["app"], bare.key("k").extras([0; 4])),
            SET | SETQ | ADD | ADDQ | REPLACE | REPLACEQ => {
                (&["app"], Packet::store(opcode, "k", "1"))
            }
            APPEND | APPENDQ | PREPEND | PREPENDQ => (&["app"], bare.key("k").value("1")),
            INCR | INCRQ | DECR | DECRQ => (&["app"], bare.key("k").extras([0; 20])),
            FLUSH | FLUSHQ => (&[], bare),
            NOOP | VERSION | SASL_LIST => (&["app", "mon"], bare),
            QUIT | QUITQ | SASL_AUTH | SASL_STEP | STAT => continue,
            _ => {
                assert_eq!(pool.binary("mon").call(bare).status, 0x81, "{opcode:#x} needs a role");
                continue;
            }
        });
    }
    for (users, command) in commands().filter(|(_, command)| !command.contains("cachedump")) {
        let group = command.strip_prefix("stats").map(str::trim);
        requests.extend(group.map(|group| (users, Packet::new(STAT).key(group))));
    }
    for user in ["mon", "app", "root"] {
        let mut client = pool.binary(user);
        for (users, request) in &requests {
            client.send([request.encode(), Packet::new(NOOP).opaque(1).encode()].concat());
            let replies =
                std::iter::repeat_with(|| client.packet()).take_while(|reply| reply.opaque == 0);
            let denials = replies.filter(|reply| reply.status == AUTH_ERROR).count();
            let may_run = user == "root" || users.contains(&user);
            assert_eq!(denials, usize::from(!may_run), "{user}: {request:?}");
        }
    }
}

#[test]
fn a_denied_command_is_taken_whole_however_long_and_however_quiet() {
    let pool = Pool::start(2, &ROLES);
    pool.text("app").set("k", "private");
    let mut monitor = pool.text("mon");
    for len in [100_000, 3_000_000] {
        let reply = monitor.ask(&format!("set k 0 0 {len}\r\n{}", "mn\r\n".repeat(len / 4)));
        assert!(reply.starts_with(DENIED), "{reply}");
    }
    assert!(monitor.ask(&format!("get{}", " k".repeat(50_000))).starts_with(DENIED));
    monitor.check("delete k noreply\r\nflush_all noreply\r\nversion\r\n", "VERSION 1.6.45\r\n");
    assert_eq!(monitor.stats().number("auth_denied"), 5);
    assert_eq!(pool.text("app").get("k").unwrap(), b"private");
    pool.server.wait_for_log("may not run user=mon peer=127.0.0.1:");
}

#[test]
fn a_flag_limits_only_whom_it_must_and_a_new_login_brings_its_own_role() {
    for (flags, may_flush) in [
        (&[][..], [true; 3]),
        (&ROLES[..2], [false, true, true]),
        (&ROLES[2..], [false, false, true]),
    ] {
        let pool = Pool::start(2, flags);
        let mut client = pool.binary("root");
        let flushes = ["mon", "app", "root"].map(|user| {
            assert_eq!(client.call(plain(user, "pw")).status, 0);
            client.call(Packet::new(FLUSH)).status == 0
        });
        assert_eq!(flushes, may_flush, "{flags:?}");
    }
}

#[test]
fn names_that_cannot_be_meant_are_reported() {
    let pool = Pool::start(1, &["--monitor-users", "mon, Root,"]);
    pool.server
        .wait_for_log("warning: --monitor-users names Root, who is not in the password file");
    let file = pool.file.path().to_str().unwrap();
    for (flags, cure) in [
        (&["--admin-users", "root"][..], "add -Y FILE"),
        (&["-Y", file, "--admin-users", ""], "give one or more user names"),
        (&["-Y", file, "--admin-users", "mon", "--monitor-users", "mon"], "remove it from one"),
    ] {
        let output = common::command().args(flags).output().unwrap();
        let error = String::from_utf8(output.stderr).unwrap();
        assert!(!output.status.success() && error.contains(cure), "{flags:?}: {error}");
    }
}

#[test]
fn a_reload_closes_every_connection_of_a_removed_user_and_no_other() {
    for by_signal in [false, true] {
        let pool = Pool::start(16, &ROLES);
        let mut root = pool.text("root");
        root.set("big", vec![b'x'; 500_000]);
        let mut removed =
            Vec::from_iter((0..100).flat_map(|_| [pool.text("app"), pool.binary("app")]));
        removed[0].send("set half 0 0 100\r\nxx");
        removed[2].send("get big\r\n".repeat(100));
        removed.push(pool.text("mon"));
        assert_eq!(removed[200].ask("watch evictions"), "OK");

        fs::write(&pool.file, "root:changed\n").unwrap();
        match by_signal {
            true => pool.server.signal(Signal::SIGHUP),
            false => assert_eq!(root.ask("refresh_certs"), "OK"),
        }
        eventually("only root is left", || {
            let stats = root.stats();
            ["curr_connections", "log_watchers", "reloads"].map(|name| stats.number(name))
                == [1, 0, 1]
        });
        assert!(removed.iter_mut().all(|client| client.rest().len() < 50_000_000));
    }
}

#[test]
fn a_failed_reload_shows_until_one_succeeds() {
    let pool = Pool::start(2, &ROLES);
    let mut root = pool.text("root");
    for (file, rows) in [("", [1, 1, 1]), ("root:pw", [2, 1, 0])] {
        fs::write(&pool.file, file).unwrap();
        root.ask("refresh_certs");
        let stats = root.stats();
        assert_eq!(
            ["reloads", "reload_failures", "last_reload_failed"].map(|name| stats.number(name)),
            rows
        );
    }
}

#[test]
fn whatever_destroys_items_is_logged_with_its_user_and_peer() {
    let mut pool = Pool::start(2, &ROLES);
    let mut root = pool.text("root");
    let peer = root.socket().local_addr().unwrap().as_socket().unwrap();
    for (command, line) in [
        ("flush_all", "flush_all"),
        ("flush_all 60", "flush_all in 60 s"),
        ("delete_prefix a%\u{1b}", "delete_prefix a%25%1B"),
        ("cache_memlimit 8", "cache_memlimit 8, from 64"),
        ("shutdown", "shutdown"),
    ] {
        root.send(format!("{command}\r\n"));
        pool.server.wait_for_log(&format!("utsuwa: {line} user=root peer={peer}\n"));
    }
    assert!(pool.server.wait().success());
}

#[test]
fn clients_are_counted_by_host_and_user_whether_or_not_they_stay() {
    let pool = Pool::start(16, &ROLES);
    let mut staying = pool.text("app");
    staying.set("k", "v");
    for _ in 0..100 {
        let mut visitor = pool.text("app");
        visitor.send("get k k\r\n");
        visitor.finish();
    }
    assert!(staying.ask("stats clients").starts_with(DENIED));
    let mut monitor = pool.text("mon");
    let clients = monitor.stats_of("clients");
    assert_eq!([clients.text("1:host"), clients.text("1:user")], ["127.0.0.1", "app"]);
    let names = ["curr_connections", "total_connections", "requests", "auth_denied"];
    assert_eq!(names.map(|name| clients.number(&format!("1:{name}"))), [1, 101, 201, 1]);
    let read_bytes: u64 = (1..=3).map(|rank| clients.number(&format!("{rank}:bytes_read"))).sum();
    assert_eq!(read_bytes + "stats \r\n".len() as u64, monitor.stats_of("").number("bytes_read"));
}
