//! The real binary as a process: how it starts, refuses to start, is supervised and stops.

#[path = "../common/mod.rs"]
mod common;

mod daemon;
mod drivers;
mod listeners;
mod log;
mod logins;
mod memcacheds_lines;
mod ping;
mod refusals;
mod running;
mod systemd;

use std::fs;
use std::process::Command;

use common::{Port, Server};

/// How every start-up line begins.
const STARTED: &str = "utsuwa: version ";

/// Part of the line that is logged where io_uring is refused.
const EPOLL_NOTICE: &str = "serving with epoll";

fn utsuwa(flags: &[&str]) -> Command {
    let mut command = common::command();
    command.args(flags);
    command
}

/// `command` run by the last words of a shell script, such as `ulimit -n 99; exec`.
fn through_shell(script: &str, command: &Command) -> Command {
    let mut shell = Command::new("sh");
    shell.args(["-c", &format!(r#"{script} "$@""#), "sh"]);
    shell.arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    shell
}

/// Runs `command` with a free port added, until it has logged its start-up line.
#[track_caller]
fn started(command: Command) -> Server {
    let mut server = Server::spawn(command);
    common::eventually("the start-up line is logged", || {
        assert!(server.is_running(), "the server ended at start-up");
        server.stderr().contains(STARTED)
    });
    server
}

/// Checks that `command` ends with `status` and one line, which holds each of `words`.
#[track_caller]
fn assert_refused(command: Command, status: i32, words: &[&str]) {
    let mut server = Server::spawn_on(Port::reserve(), command);
    let (ended, log) = (server.wait(), server.stderr());
    assert_eq!((ended.code(), log.lines().count()), (Some(status), 1), "{log}");
    assert!(log.starts_with("utsuwa: error: "), "{log}");
    assert!(words.iter().all(|word| log.contains(word)), "wanted {words:?} in {log}");
}

/// One field of a `status` file under /proc, such as `Uid`.
fn status_field(task: impl std::fmt::Display, field: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{task}/status")).unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
    value.unwrap().trim().to_owned()
}

/// That field for each of a process's threads.
fn thread_fields(pid: u32, field: &str) -> Vec<String> {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    tasks.map(|task| status_field(task.unwrap().file_name().display(), field)).collect()
}
