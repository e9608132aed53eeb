//! Whatever stops a start ends in one line with the cause and the cure.

use std::{fs, thread};

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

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
fn a_seccomp_filter_that_blocks_io_uring() {
    let (setup, enter, register) =
        (libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register);
    // Docker answers EPERM and Podman ENOSYS. A filter written by hand may miss a single call.
    for (calls, errno) in [
        (vec![setup, enter, register], libc::EPERM),
        (vec![setup, enter, register], libc::ENOSYS),
        (vec![enter], libc::EPERM),
        (vec![register], libc::EPERM),
    ] {
        let filter = SeccompFilter::new(
            calls.into_iter().map(|call| (call, Vec::new())).collect(),
            SeccompAction::Allow,
            SeccompAction::Errno(errno as u32),
            std::env::consts::ARCH.try_into().unwrap(),
        );
        let program = BpfProgram::try_from(filter.unwrap()).unwrap();
        // A filter binds the thread that loads it, and the processes that this thread starts.
        let confined = thread::spawn(move || {
            seccompiler::apply_filter(&program).unwrap();
            let words = ["seccomp filter", "io_uring_setup", "--security-opt"];
            assert_refused(utsuwa(&["-p0"]), 71, &words);
        });
        confined.join().unwrap();
    }
}

#[test]
fn an_old_kernel() {
    let command = through_shell(r#"exec setarch "$(uname -m)" --uname-2.6"#, &utsuwa(&["-p0"]));
    assert_refused(command, 71, &["Linux 2.6", "6.1 or later"]);
}

#[test]
fn a_low_memlock_limit() {
    let command = through_shell("ulimit -l 64; exec", &utsuwa(&["-p0"]));
    assert_refused(command, 71, &["memlock limit is 64 KiB", "ulimit -l"]);
}

#[test]
fn a_limit_on_threads() {
    // The limit does not bind root.
    let command = through_shell("exec prlimit --nproc=1", &utsuwa(&["-p0", "-u", "nobody"]));
    assert_refused(command, 71, &["cannot start a shard", "ulimit -u"]);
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
        ("-Y /dev/zero", ["over 1 MiB", "right file"]),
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
