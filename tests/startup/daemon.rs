//! `-d` and `-P`.

use std::fs;

use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getsid};

use crate::common::{Client, Port, eventually};
use crate::{STARTED, started, utsuwa};

/// Kills the daemon if a test fails before it has stopped.
struct Daemon(Pid);

impl Drop for Daemon {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let _ = kill(self.0, Signal::SIGKILL);
        }
    }
}

#[test]
fn the_command_returns_once_the_daemon_serves_and_relative_paths_keep_their_meaning() {
    let (dir, port) = (tempfile::tempdir().unwrap(), Port::reserve());
    let (pid_file, logins) = (dir.path().join("pid"), dir.path().join("logins"));
    fs::write(&logins, "ann:old\n").unwrap();
    let mut command = utsuwa(&["-d", "-P", "pid", "-Y", "logins", "-l", &port.addr().to_string()]);
    // This returns only if the daemon has let go of both pipes.
    let output = command.current_dir(&dir).output().unwrap();
    let daemon =
        Daemon(Pid::from_raw(fs::read_to_string(&pid_file).unwrap().trim().parse().unwrap()));
    assert!(output.status.success() && String::from_utf8_lossy(&output.stderr).contains(STARTED));
    assert_eq!(getsid(Some(daemon.0)), Ok(daemon.0));

    let mut client = Client::connect(port.addr());
    client.set("login", "ann old");
    assert_eq!(client.stats().text("pid"), daemon.0.to_string());
    fs::write(&logins, "ann:new\n").unwrap();
    assert_eq!(client.ask("refresh_certs"), "OK");
    Client::connect(port.addr()).set("login", "ann new");

    kill(daemon.0, Signal::SIGTERM).unwrap();
    eventually("the pid file is gone", || !pid_file.exists());
}

#[test]
fn a_pid_file_that_cannot_be_written_is_a_warning() {
    let dir = tempfile::tempdir().unwrap();
    let server = started(utsuwa(&["-P", dir.path().join("absent/pid").to_str().unwrap()]));
    assert!(server.stderr().contains("warning: cannot write the pid file"));
}

#[test]
fn a_successors_pid_file_is_left_alone() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let flags = ["-P", file.path().to_str().unwrap()];
    let (mut first, second) = (started(utsuwa(&flags)), started(utsuwa(&flags)));
    first.signal(Signal::SIGTERM);
    first.wait();
    assert_eq!(fs::read_to_string(&file).unwrap(), format!("{}\n", second.pid()));
}
