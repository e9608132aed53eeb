//! Lines with which packages, charts and test harnesses start memcached.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};
use std::process::Command;

use nix::unistd::{User, geteuid};

use crate::common::{Client, Port, Server, eventually, say_not_run};
use crate::{assert_refused, started, through_shell, utsuwa};

#[test]
fn a_redirection_that_no_shell_has_seen_gets_a_notice_but_a_mistyped_subcommand_is_refused() {
    let server = started(utsuwa(&["-U", "0", ">>", "/var/log/memcached.log", "2>&1"]));
    server.wait_for_log("notice: ignoring what belongs to no flag");
    server.connect().set("k", "v");
    assert_refused(utsuwa(&["wacth"]), 64, &["'wacth'", "'watch'"]);
}

#[test]
fn root_with_few_capabilities_reads_its_own_key_and_the_users_passwords() {
    if !geteuid().is_root() {
        return say_not_run("only root can become another user");
    }
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(&dir, Permissions::from_mode(0o755)).unwrap();
    let identity = rcgen::generate_simple_self_signed([]).unwrap();
    let nobody = User::from_name("nobody").unwrap().unwrap().uid.as_raw();
    for (name, owner, text) in [
        ("logins", nobody, "ann:secret\n".into()),
        ("key", 0, identity.cert.pem() + &identity.signing_key.serialize_pem()),
    ] {
        let path = dir.path().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(owner), None).unwrap();
    }
    let flags = "-u nobody -Y logins -Z -o ssl_chain_cert=key -l notls:127.0.0.1";
    let script = "exec setpriv --bounding-set=-all,+setuid,+setgid,+sys_resource";
    let mut command = through_shell(script, &utsuwa(&Vec::from_iter(flags.split(' '))));
    command.current_dir(&dir);
    started(command).connect().set("login", "ann secret");
}

#[test]
fn under_memcacheds_name_help_and_version_begin_with_memcacheds_version() {
    let dir = tempfile::tempdir().unwrap();
    let link = dir.path().join("memcached");
    symlink(env!("CARGO_BIN_EXE_utsuwa"), &link).unwrap();
    for flag in ["-h", "-V", "--help", "--version"] {
        let text = |mut command: Command| command.arg(flag).output().unwrap().stdout;
        assert!(text(Command::new(&link)).starts_with(b"memcached 1.6.45 (utsuwa "), "{flag}");
        assert!(!text(utsuwa(&[])).starts_with(b"memcached 1"), "{flag}");
    }
}

#[test]
fn port_minus_one_is_a_free_port_which_a_harness_reads_from_its_file() {
    let dir = tempfile::tempdir().unwrap();
    let file = dir.path().join("ports");
    let mut command = utsuwa(&["-l", "127.0.0.1", "-p", "-1", "-U", "0"]);
    command.env("MEMCACHED_PORT_FILENAME", &file);
    let _server = Server::spawn_on(Port::reserve(), command);
    eventually("the file is written", || file.exists());
    let text = fs::read_to_string(file).unwrap();
    let port: u16 = text.strip_prefix("TCP INET: ").unwrap().trim_end().parse().unwrap();
    Client::connect(([127, 0, 0, 1], port).into()).set("k", "v");
}

#[test]
fn a_sasldb_is_refused_with_the_way_to_make_a_password_file() {
    assert_refused(utsuwa(&["-S"]), 64, &["sasldb", "echo USER:PASSWORD"]);
    let database = tempfile::NamedTempFile::new().unwrap();
    fs::write(&database, b"\0\0\0\0\x01\0\0\0\0\0\0\0\x61\x15\x06\0").unwrap();
    let mut command = utsuwa(&["-S", "-p0"]);
    command.env("MEMCACHED_SASL_PWDB", database.path());
    assert_refused(command, 71, &["sasldb", "echo USER:PASSWORD"]);
}
