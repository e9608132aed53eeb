//! Where passwords come from.

use std::fs;
use std::io::Write;

use tempfile::NamedTempFile;

use crate::common::Server;
use crate::common::binary::Packet;
use crate::{started, utsuwa};

const SASL_AUTH: u8 = 0x21;

fn logs_in(server: &Server, user: &str, password: &str) -> bool {
    let login = Packet::new(SASL_AUTH).key("PLAIN").value(format!("\0{user}\0{password}"));
    server.connect().call(login).status == 0
}

#[test]
fn zulips_sasl_database_lets_a_user_in_with_or_without_a_realm() {
    let (file, system) = (NamedTempFile::new().unwrap(), nix::sys::utsname::uname().unwrap());
    fs::write(&file, format!("app@{}:pw\napp@localhost:pw\n", system.nodename().display()))
        .unwrap();
    let mut command = utsuwa(&["-S"]);
    command.env("MEMCACHED_SASL_PWDB", file.path());
    let server = started(command);
    assert!(logs_in(&server, "app", "pw") && logs_in(&server, "app@localhost", "pw"));
    assert!(!logs_in(&server, "app", "other") && !logs_in(&server, "app@elsewhere", "pw"));
    assert_eq!(server.connect().ask("get k"), "CLIENT_ERROR unauthenticated");
}

#[test]
fn a_comment_behind_a_password_gets_a_notice_that_does_not_show_it() {
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, "ann:one\nbob:hunter2 # until May\n").unwrap();
    let server = started(utsuwa(&["-Y", file.path().to_str().unwrap()]));
    let log = server.stderr();
    assert!(
        log.contains("notice: ") && log.contains("line 2") && !log.contains("hunter2"),
        "{log}"
    );
    assert!(logs_in(&server, "bob", "hunter2 # until May"));
}

#[test]
fn a_core_serves_on_while_a_reload_waits_for_its_file() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("logins");
    fs::write(&path, "ann:old\n").unwrap();
    let server = started(utsuwa(&["-t1", "-Y", path.to_str().unwrap()]));
    fs::remove_file(&path).unwrap();
    nix::unistd::mkfifo(&path, nix::sys::stat::Mode::S_IRWXU).unwrap();

    let mut client = server.connect();
    client.set("login", "ann old");
    client.send("refresh_certs\r\nmn\r\n");
    // This returns once the server has opened the other end, and so waits to read it.
    let mut fifo = fs::File::options().write(true).open(&path).unwrap();
    assert!(logs_in(&server, "ann", "old"));
    fifo.write_all(b"ann:new\n").unwrap();
    drop(fifo);
    client.expect("OK\r\nMN\r\n");
    assert!(logs_in(&server, "ann", "new") && !logs_in(&server, "ann", "old"));
}
