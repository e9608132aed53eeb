//! Passwords from `-Y`: the text handshake, SASL PLAIN, and reloading the file.

use std::fs;

use nix::sys::signal::Signal;
use tempfile::NamedTempFile;

use crate::common::binary::*;
use crate::common::{Client, Server, eventually};
use crate::table::converse;

const PASSWORD: &str = "s3cret-horse";
const FAILURE: &str = "CLIENT_ERROR authentication failure";
const AUTH_ERROR: u16 = 0x20;

/// A server that knows two users and holds the item `k`.
struct Guarded {
    server: Server,
    file: NamedTempFile,
}

impl Guarded {
    fn start(flags: &[&str]) -> Self {
        let file = NamedTempFile::new().unwrap();
        fs::write(&file, format!("alice:{PASSWORD}\nbob:with:colon\n")).unwrap();
        let flags = [&["-Y", file.path().to_str().unwrap()], flags].concat();
        let guarded = Self { server: Server::with_shards(2, &flags), file };
        assert_eq!(guarded.binary_session().call(Packet::store(SET, "k", "private")).status, 0);
        guarded
    }

    fn session(&self) -> Client {
        let mut client = self.server.connect();
        assert_eq!(client.ask(&handshake("alice", PASSWORD)), "STORED");
        client
    }

    fn binary_session(&self) -> Client {
        let mut client = self.server.connect();
        assert_eq!(
            client.call(plain("alice", PASSWORD)),
            Packet::new(SASL_AUTH).value("Authenticated")
        );
        client
    }

    fn admits(&self, user: &str, password: &str) -> bool {
        let by_text = self.server.connect().ask(&handshake(user, password)) == "STORED";
        by_text && self.server.connect().call(plain(user, password)).status == 0
    }

    #[track_caller]
    fn assert_untouched(&self) {
        let mut client = self.session();
        converse(&mut client, &[("mg k t h v|", "VA 7 t-1 h0|private|")]);
        let stats = client.stats();
        assert_eq!((stats.number("total_items"), stats.number("limit_maxbytes")), (1, 64 << 20));
    }
}

/// memcached's text login: a `set` whose value is the user and the password.
pub fn handshake(user: &str, password: &str) -> String {
    format!("set auth 0 0 {}\r\n{user} {password}", user.len() + 1 + password.len())
}

pub fn plain(user: &str, password: &str) -> Packet {
    Packet::new(SASL_AUTH).key("PLAIN").value(format!("\0{user}\0{password}"))
}

fn wrong_logins() -> Vec<(&'static str, String)> {
    vec![
        ("alice", "wrong".into()),
        ("alice", String::new()),
        ("alice", PASSWORD[1..].into()),
        ("alice", PASSWORD[..PASSWORD.len() - 1].into()),
        ("alice", format!("{PASSWORD}x")),
        ("bob", PASSWORD.into()),
        ("mallory", PASSWORD.into()),
        ("", String::new()),
    ]
}

#[test]
fn a_text_login_opens_the_connection_for_what_is_pipelined_behind_it() {
    let guarded = Guarded::start(&[]);
    let login = handshake("bob", "with:colon");
    converse(
        &mut guarded.server.connect(),
        &[(&format!("{login}|get k auth|mn|"), "STORED|VALUE k 0 7|private|END|MN|")],
    );
}

#[test]
fn a_wrong_text_login_is_counted_and_may_be_tried_again() {
    let guarded = Guarded::start(&[]);
    let mut client = guarded.server.connect();
    for (user, password) in wrong_logins() {
        assert_eq!(client.ask(&handshake(user, &password)), FAILURE, "{user} {password}");
        assert_eq!(client.ask("get k"), "CLIENT_ERROR unauthenticated");
    }
    assert_eq!(client.ask(&handshake("alice", PASSWORD)), "STORED");
    let (stats, wrong) = (client.stats(), wrong_logins().len() as u64);
    assert_eq!((stats.number("auth_errors"), stats.number("auth_cmds")), (wrong, wrong + 2));
}

#[test]
fn before_a_text_login_only_version_and_quit_work() {
    let mut guarded = Guarded::start(&["-A"]);
    let streamed_get = format!("get{}", " k".repeat(10_000));
    let commands = [
        "get k",
        "gets k",
        "gat 9 k",
        "gats 9 k",
        &streamed_get,
        "touch k 9",
        "incr k 1",
        "delete k",
        "delete k noreply",
        "set k 0 0 1|x",
        "set k 0 0 3 noreply|x y",
        "add n 0 0 1|x",
        "append k 0 0 1|x",
        "mg k v",
        "mg n N9",
        "ms k 1|x",
        "md k",
        "ma n N0",
        "me k",
        "mn",
        "flush_all",
        "stats",
        "stats reset",
        "stats cachedump 1 0",
        "stats hotkeys",
        "lru_crawler metadump all",
        "cache_memlimit 32",
        "verbosity 1",
        "refresh_certs",
        "shutdown",
    ];
    for before in [String::new(), handshake("alice", "wrong") + "|"] {
        for command in commands {
            let mut client = guarded.server.connect();
            // The server may hang up in the middle of a long line.
            let _ = client.try_send(format!("{before}{command}|").replace('|', "\r\n"));
            let replies = String::from_utf8(client.finish()).unwrap();
            assert!(
                replies.lines().all(|line| line.starts_with("CLIENT_ERROR ")),
                "{command:.30}: {replies}"
            );
        }
        let mut client = guarded.server.connect();
        client.send(format!("{before}version|quit|").replace('|', "\r\n"));
        assert!(client.rest().ends_with(b"VERSION 1.6.45\r\n"));
    }
    guarded.assert_untouched();
    assert!(guarded.server.is_running());
}

#[test]
fn a_too_large_set_before_login_deletes_nothing() {
    let guarded = Guarded::start(&["-I", "1k"]);
    let value = "x".repeat(2000);
    for request in
        [format!("set k 0 0 2000\r\n{value}\r\n").into(), Packet::store(SET, "k", value).encode()]
    {
        let mut client = guarded.server.connect();
        client.send(request);
        assert!(!client.finish().is_empty());
    }
    guarded.assert_untouched();
}

#[test]
fn a_login_is_not_inherited_by_the_next_connection() {
    let guarded = Guarded::start(&[]);
    for _ in 0..10 {
        guarded.session().finish();
        assert_eq!(guarded.server.connect().ask("get k"), "CLIENT_ERROR unauthenticated");
    }
}

#[test]
fn sasl_plain_opens_the_connection_for_what_is_pipelined_behind_it() {
    let guarded = Guarded::start(&["-S"]);
    let mut client = guarded.server.connect();
    assert_eq!(client.call(Packet::new(VERSION)).value, b"1.6.45");
    assert_eq!(client.call(Packet::new(SASL_LIST)), Packet::new(SASL_LIST).value("PLAIN"));
    // Some clients name the user twice, as the one to act for too.
    let login = plain("", "").value(format!("alice\0alice\0{PASSWORD}"));
    client.send([login.encode(), Packet::new(GET).key("k").encode()].concat());
    assert_eq!(client.packet().status, 0);
    assert_eq!(client.packet().value, b"private");
}

#[test]
fn a_wrong_sasl_login_is_refused_and_may_be_tried_again() {
    let guarded = Guarded::start(&["-S"]);
    let mut client = guarded.server.connect();
    let wrong = wrong_logins().into_iter().map(|(user, password)| plain(user, &password));
    let malformed = [
        plain("alice", PASSWORD).key("CRAM-MD5"),
        plain("", "").value(format!("alice {PASSWORD}")),
        plain("", "").value(""),
    ];
    for login in wrong.chain(malformed) {
        assert_eq!(client.call(login.clone()).status, AUTH_ERROR, "{login:?}");
    }
    assert_eq!(client.call(plain("alice", PASSWORD)).status, 0);
}

#[test]
fn before_a_sasl_login_only_version_and_quit_work() {
    let guarded = Guarded::start(&[]);
    let on_k = |opcode| Packet::new(opcode).key("k");
    let requests = [
        [GET, GETQ, GETK, GETKQ, DELETE, DELETEQ].map(on_k).to_vec(),
        [SET, SETQ, ADD, REPLACE].map(|opcode| Packet::store(opcode, "k", "x")).to_vec(),
        [APPEND, PREPENDQ].map(|opcode| on_k(opcode).value("x")).to_vec(),
        [TOUCH, GAT, GATKQ].map(|opcode| on_k(opcode).extras([0, 0, 0, 9])).to_vec(),
        [INCR, DECRQ].map(|opcode| Packet::new(opcode).key("n").extras([0; 20])).to_vec(),
        [FLUSH, FLUSHQ, STAT, NOOP].map(Packet::new).to_vec(),
    ];
    for request in requests.concat() {
        assert_eq!(
            guarded.server.connect().call(request.clone()).status,
            AUTH_ERROR,
            "{request:?}"
        );

        let mut client = guarded.server.connect();
        client.send([plain("alice", "wrong").encode(), request.encode()].concat());
        assert_eq!(
            [client.packet().status, client.packet().status],
            [AUTH_ERROR; 2],
            "{request:?}"
        );
    }
    let mut client = guarded.server.connect();
    assert_eq!(client.call(Packet::new(QUIT)), Packet::new(QUIT));
    client.expect_closed();
    guarded.assert_untouched();
}

#[test]
fn refresh_certs_and_sighup_reload_the_passwords() {
    let guarded = Guarded::start(&[]);
    let mut session = guarded.session();

    fs::write(&guarded.file, "alice:new\ncarol:second\n").unwrap();
    assert_eq!(session.ask("refresh_certs"), "OK");
    assert!(guarded.admits("carol", "second") && !guarded.admits("alice", PASSWORD));

    fs::write(&guarded.file, "alice:new\ndave:third\n").unwrap();
    guarded.server.signal(Signal::SIGHUP);
    eventually("the new password works", || guarded.admits("dave", "third"));
    assert!(!guarded.admits("carol", "second"));
    assert_eq!(session.get("k").unwrap(), b"private");
}

#[test]
fn a_bad_password_file_leaves_the_old_passwords_in_force() {
    let guarded = Guarded::start(&[]);
    let mut session = guarded.session();
    for content in ["", "carol:second\nno-colon-s3cret\n"] {
        fs::write(&guarded.file, content).unwrap();
        let reply = session.ask("refresh_certs");
        assert!(reply.contains("ERROR") && !reply.contains("s3cret"), "{reply}");

        let logged = guarded.server.stderr().len();
        guarded.server.signal(Signal::SIGHUP);
        eventually("the failure is logged", || guarded.server.stderr().len() > logged);
        assert!(guarded.admits("alice", PASSWORD) && !guarded.admits("carol", "second"));
    }
    assert!(!guarded.server.stderr().contains("s3cret"));
}

#[test]
fn no_password_reaches_the_log_or_the_statistics() {
    let guarded = Guarded::start(&["-vvv"]);
    // People mistype: the password as the user, or as a command.
    for (user, password) in [("alice", PASSWORD), ("alice", "s3cret-typo"), (PASSWORD, "alice")] {
        guarded.server.connect().ask(&handshake(user, password));
        guarded.server.connect().call(plain(user, password));
        guarded.server.connect().ask(&format!("{user} {password}"));
    }
    let mut session = guarded.session();
    for group in ["", "settings", "conns", "hotkeys", "detail dump"] {
        session.send(format!("stats {group}\r\n"));
    }
    session.send("lru_crawler metadump all\r\n");
    let shown = String::from_utf8(session.finish()).unwrap() + &guarded.server.stderr();
    assert!(shown.contains("STAT pid") && !shown.contains("s3cret"), "{shown}");
}
