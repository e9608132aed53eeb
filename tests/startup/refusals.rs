//! Whatever stops a start ends in one line with the cause and the cure.

use std::fs;

use crate::common::Server;
use crate::{assert_refused, through_shell, utsuwa};

#[test]
fn a_bad_flag_or_variable() {
    assert_refused(utsuwa(&["-m 8", "-I 32m"]), 64, &["too small", "-m 64 or more"]);
    assert_refused(utsuwa(&["-o", "two\nlines"]), 64, &["unknown option"]);
    let mut command = utsuwa(&[]);
    command.env("UTSUWA_CONN_LIMIT", "many");
    assert_refused(command, 64, &["UTSUWA_CONN_LIMIT", "whole number"]);
}

#[test]
fn a_port_that_another_server_has() {
    let first = Server::start(&[]);
    let (port, address) = (first.port().to_string(), first.addr().to_string());
    assert_refused(utsuwa(&["-p", &port]), 71, &[&address, "in use", "-p"]);
    assert_refused(utsuwa(&["-d", "-p", &port]), 71, &[&address, "in use", "-p"]);
    let metrics = utsuwa(&["-p0", "--metrics-listen", &address]);
    assert_refused(metrics, 71, &[&address, "in use", "--metrics-listen"]);
}

#[test]
fn a_limit_on_threads() {
    // The limit does not bind root.
    let command = through_shell("exec prlimit --nproc=1", &utsuwa(&["-p0", "-u", "nobody"]));
    assert_refused(command, 71, &["cannot start", "ulimit -u"]);
}

#[test]
fn a_missing_or_unusable_secret() {
    let dir = tempfile::tempdir().unwrap();
    let file = |name: &str, contents: &str| {
        fs::write(dir.path().join(name), contents).unwrap();
    };
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed([]).unwrap());
    file("cert", &ours.cert.pem());
    file("key", &ours.signing_key.serialize_pem());
    file("other", &other.signing_key.serialize_pem());
    file("logins", "ann:secret\nbob\n");
    for (flags, words) in [
        ("-Y absent", ["absent", "check the path"]),
        ("-Y logins", ["line 2", "USER:PASSWORD"]),
        ("-Y /dev/zero", ["over 4 MiB", "right file"]),
        ("-Z -o ssl_chain_cert=logins", ["no whole certificate", "PEM"]),
        ("-Z -o ssl_chain_cert=cert", ["no private key", "ssl_key"]),
        ("-Z -o ssl_chain_cert=cert,ssl_key=other", ["other", "that key's"]),
        (
            "-Z -o ssl_chain_cert=cert,ssl_key=key,ssl_verify_mode=2,ssl_ca_cert=key",
            ["ssl_ca_cert", "no whole certificate"],
        ),
    ] {
        let mut command = utsuwa(&["-p0"]);
        command.args(flags.split(' ')).current_dir(&dir);
        assert_refused(command, 71, &words);
    }
}
