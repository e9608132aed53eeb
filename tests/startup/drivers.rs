//! Wherever io_uring is refused, `auto` says why and serves on epoll, and `uring` stops.

use std::process::Command;
use std::thread;

use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

use crate::common::{Server, say_not_run};
use crate::{EPOLL_NOTICE, assert_refused, started, through_shell, utsuwa};

/// Checks that keys of all shards are served, and returns the driver.
#[track_caller]
fn driver_of(server: &Server) -> String {
    let mut client = server.connect();
    for key in 0..200 {
        client.check(format!("set {key} 0 0 1\r\nx\r\n"), "STORED\r\n");
    }
    client.stats_of("settings").text("io_driver").into()
}

/// `command` is given the value of `--io`.
#[track_caller]
fn assert_falls_back(command: impl Fn(&str) -> Command, words: &[&str]) {
    let server = started(command("auto"));
    assert_eq!(driver_of(&server), "epoll");
    let log = server.stderr();
    let notices: Vec<_> = log.lines().filter(|line| line.contains(EPOLL_NOTICE)).collect();
    assert!(matches!(notices[..], [line] if words.iter().all(|word| line.contains(word))), "{log}");

    let mut insistent = command("uring");
    insistent.arg("-p0");
    assert_refused(insistent, 71, &[words, &["--io auto"]].concat());
}

fn can_run(needs_root: bool) -> bool {
    if started(utsuwa(&["--io=auto", "-t1"])).stderr().contains(EPOLL_NOTICE) {
        say_not_run("io_uring is refused");
    } else if needs_root && !nix::unistd::geteuid().is_root() {
        say_not_run("only root can become another user");
    } else {
        return true;
    }
    false
}

/// Limits on threads and locked memory bind all processes of a user together, and not root. So a
/// test of them runs the binary, through a descriptor, as a user that nothing else is.
fn as_stranger(limit: &str, flags: &[&str]) -> Command {
    let user = 2_000_000_000 + fastrand::u32(..1_000_000);
    let become_user = format!("setpriv --reuid={user} --regid={user} --clear-groups");
    let script =
        format!(r#"exec 9<"$1"; shift; exec prlimit {limit} {become_user} /proc/self/fd/9"#);
    through_shell(&script, &utsuwa(flags))
}

#[test]
fn the_driver_that_is_asked_for_serves_without_a_notice() {
    let mut command = utsuwa(&[]);
    command.env("UTSUWA_IO", "EPOLL");
    let server = started(command);
    assert_eq!(driver_of(&server), "epoll");
    assert!(!server.stderr().contains(EPOLL_NOTICE));
}

#[test]
fn io_uring_is_taken_where_it_works_whatever_the_kernel_calls_itself() {
    if can_run(false) {
        let script = r#"exec setarch "$(uname -m)" --uname-2.6"#;
        assert_eq!(driver_of(&started(through_shell(script, &utsuwa(&["--io=auto"])))), "io_uring");
    }
}

#[test]
fn a_seccomp_filter_or_an_old_kernel() {
    if !can_run(false) {
        return;
    }
    let (setup, enter, register) =
        (libc::SYS_io_uring_setup, libc::SYS_io_uring_enter, libc::SYS_io_uring_register);
    let filtered = ["seccomp filter", "--security-opt"];
    // Docker answers EPERM and Podman ENOSYS. A filter written by hand may miss a single call. An
    // old kernel answers EINVAL to the flags that it does not know.
    for (calls, errno, words) in [
        (vec![setup, enter, register], libc::EPERM, filtered),
        (vec![setup, enter, register], libc::ENOSYS, filtered),
        (vec![enter], libc::EPERM, filtered),
        (vec![register], libc::EPERM, filtered),
        (vec![setup], libc::EINVAL, ["too old", "6.1 or later"]),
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
            assert_falls_back(|io| utsuwa(&["--io", io]), &words);
        });
        confined.join().unwrap();
    }
}

#[test]
fn a_memlock_limit_below_what_glommio_demands() {
    if can_run(false) {
        let command = |io: &str| through_shell("ulimit -l 64; exec", &utsuwa(&["--io", io]));
        assert_falls_back(command, &["memlock limit", "ulimit -l"]);
    }
}

#[test]
fn a_limit_on_threads_that_only_the_first_shards_fit() {
    if can_run(true) {
        let command = |io: &str| as_stranger("--nproc=24", &["-t16", "--no-pin", "--io", io]);
        assert_falls_back(command, &["limit on threads", "ulimit -u"]);
    }
}

/// Only some kernels count the rings themselves, so either driver may be right.
#[test]
fn a_memlock_limit_that_only_the_first_shards_fit() {
    if can_run(true) {
        let server = started(as_stranger("--memlock=524288", &["-t16", "--no-pin", "--io=auto"]));
        assert_eq!(driver_of(&server) == "epoll", server.stderr().contains("memlock limit"));
    }
}

#[test]
fn sixty_four_shards_have_io_uring_within_the_usual_memlock_limit() {
    if can_run(true) {
        let flags = ["-t64", "-m256", "--no-pin", "--io=auto"];
        assert_eq!(driver_of(&started(as_stranger("--memlock=8388608", &flags))), "io_uring");
    }
}
