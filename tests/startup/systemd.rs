//! The protocols that the server speaks with systemd, against a stand-in. tests/deploy uses the real one.

use std::fs;
use std::net::{TcpListener, UdpSocket};
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixDatagram;
use std::process::Command;
use std::time::Duration;

use nix::sys::ptrace;
use nix::sys::signal::Signal;
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

use crate::common::{Client, PATIENCE, Port, Server};
use crate::{assert_refused, status_field, through_shell, utsuwa};

struct Supervised {
    server: Server,
    notifications: UnixDatagram,
    _dir: tempfile::TempDir,
}

impl Supervised {
    fn start(mut command: Command) -> Self {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("notify");
        let notifications = UnixDatagram::bind(&path).unwrap();
        notifications.set_read_timeout(Some(PATIENCE)).unwrap();
        command.env("NOTIFY_SOCKET", path);
        Self { server: Server::spawn(command), notifications, _dir: dir }
    }

    fn next(&self) -> String {
        let mut message = [0; 1024];
        let len = self.notifications.recv(&mut message).unwrap();
        String::from_utf8_lossy(&message[..len]).lines().next().unwrap().to_owned()
    }

    /// Takes the messages that have already arrived.
    fn count_waiting(&self) -> usize {
        self.notifications.set_nonblocking(true).unwrap();
        let count = std::iter::from_fn(|| self.notifications.recv(&mut [0; 64]).ok()).count();
        self.notifications.set_nonblocking(false).unwrap();
        count
    }
}

/// The first such thread: those that it starts inherit its name.
fn thread_named(pid: u32, name: &str) -> Pid {
    let tasks = fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let mut ids = tasks.map(|task| task.unwrap().file_name().to_str().unwrap().parse().unwrap());
    Pid::from_raw(ids.find(|id| status_field(id, "Name") == name).unwrap())
}

/// The server with `socket` as its descriptor 3, which travels there as standard output.
fn activated(socket: impl Into<OwnedFd>) -> Command {
    let script = "export LISTEN_FDS=1 LISTEN_PID=$$; exec 3>&1 >/dev/null";
    let mut command = through_shell(script, &utsuwa(&[]));
    command.stdout(socket.into());
    command
}

#[test]
fn readiness_reloading_and_stopping_are_announced() {
    let supervised = Supervised::start(utsuwa(&[]));
    assert_eq!(supervised.next(), "READY=1");
    supervised.server.connect().set("k", "v");
    supervised.server.signal(Signal::SIGHUP);
    assert_eq!([supervised.next(), supervised.next()], ["RELOADING=1", "READY=1"]);
    supervised.server.signal(Signal::SIGTERM);
    assert_eq!(supervised.next(), "STOPPING=1");
}

#[test]
fn the_watchdog_is_fed_whatever_is_demanded_of_clients() {
    let logins = tempfile::NamedTempFile::new().unwrap();
    fs::write(&logins, "ann:secret").unwrap();
    let command = utsuwa(&["-B", "binary", "-c", "1", "-Y", logins.path().to_str().unwrap()]);
    let script = "export WATCHDOG_USEC=100000 WATCHDOG_PID=$$; exec";
    let supervised = Supervised::start(through_shell(script, &command));
    let messages = [(); 4].map(|()| supervised.next());
    assert!(messages.iter().filter(|message| *message == "WATCHDOG=1").count() >= 3);
}

#[test]
fn the_watchdog_starves_while_one_shard_hangs() {
    let script = "export WATCHDOG_USEC=100000 WATCHDOG_PID=$$; exec";
    let supervised = Supervised::start(through_shell(script, &utsuwa(&["-t", "3"])));
    while supervised.next() != "READY=1" {}
    let shard = thread_named(supervised.server.pid(), "shard-2");
    ptrace::seize(shard, ptrace::Options::empty()).unwrap();
    ptrace::interrupt(shard).unwrap();
    waitpid(shard, Some(WaitPidFlag::__WALL)).unwrap();

    supervised.count_waiting();
    std::thread::sleep(Duration::from_millis(500));
    let fed = supervised.count_waiting();
    ptrace::detach(shard, None).unwrap();
    // One question may have been answered just before the shard stopped.
    assert!(fed <= 1, "fed {fed} times");
    assert_eq!(supervised.next(), "WATCHDOG=1");
}

#[test]
fn a_passed_socket_outlives_the_server_and_keeps_its_waiting_clients() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    for _ in 0..2 {
        let mut early = Client::connect(listener.local_addr().unwrap());
        let mut server =
            Server::spawn_on(Port::reserve(), activated(listener.try_clone().unwrap()));
        early.set("k", "v");
        server.wait_for_log("from systemd");
        server.signal(Signal::SIGTERM);
        assert!(server.wait().success());
    }
}

#[test]
fn a_passed_socket_of_another_kind_is_refused() {
    assert_refused(activated(UdpSocket::bind("127.0.0.1:0").unwrap()), 71, &["ListenStream="]);
}

#[test]
fn the_template_is_the_unit_under_another_name() {
    let template = include_str!("../../deploy/utsuwa@.service");
    assert_eq!(template, include_str!("../../deploy/utsuwa.service"));
}
