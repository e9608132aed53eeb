//! Talks to whatever supervises the process: signals in, systemd's notifications out.
//!
//! Signals are blocked in every thread and collected by the first, so no core is ever interrupted.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sd_notify::NotifyState;

use crate::client::Client;

/// How much more time systemd is asked for, whenever a load or a save has made progress.
const EXTENSION_MICROS: u32 = 30_000_000;

pub struct Signals(SignalFd);

/// What ends a wait.
#[derive(PartialEq, Eq)]
pub enum Wakeup {
    Timeout,
    Reload,
    Stop,
    Input,
}

impl Signals {
    /// Must come before the first thread starts, since threads inherit the mask.
    pub fn block() -> io::Result<Self> {
        // SIGUSR1 is memcached's graceful stop.
        let set = Signal::SIGTERM | Signal::SIGINT | Signal::SIGUSR1 | Signal::SIGHUP;
        // Without SIGXFSZ, a write past `ulimit -f` fails as it would on a full disk.
        (set | Signal::SIGXFSZ).thread_block()?;
        Ok(Self(SignalFd::with_flags(&set, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?))
    }

    /// Waits for a signal, or for input on `watched`. A signal goes first.
    pub fn wait(&self, limit: Option<Duration>, watched: Option<BorrowedFd>) -> Wakeup {
        let all = [self.0.as_fd()].into_iter().chain(watched);
        let mut ready: Vec<_> = all.map(|fd| PollFd::new(fd, PollFlags::POLLIN)).collect();
        match ppoll(&mut ready, limit.map(Into::into), None).and_then(|_| self.0.read_signal()) {
            Ok(None) if ready.get(1).is_some_and(|fd| fd.any() == Some(true)) => Wakeup::Input,
            Ok(None) | Err(Errno::EINTR) => Wakeup::Timeout,
            Ok(Some(signal)) if signal.ssi_signo == Signal::SIGHUP as u32 => Wakeup::Reload,
            Ok(Some(_)) => Wakeup::Stop,
            Err(error) => {
                tracing::error!("stopping, since signals cannot be read ({error})");
                Wakeup::Stop
            }
        }
    }
}

/// Tells systemd to supervise the process `pid` in place of this one.
pub fn announce_successor(pid: u32) {
    notify(&[NotifyState::MainPid(pid)]);
}

pub fn reloading(reload: impl FnOnce()) {
    let now = NotifyState::monotonic_usec_now().ok();
    notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
    reload();
    notify(&[NotifyState::Ready]);
}

pub fn announce_stop() {
    notify(&[NotifyState::Stopping]);
}

pub fn announce_ready(status: &str) {
    notify(&[NotifyState::Ready, NotifyState::Status(status)]);
}

pub fn extend_timeout(status: &str) {
    notify(&[NotifyState::ExtendTimeoutUsec(EXTENSION_MICROS), NotifyState::Status(status)]);
}

/// Feeds systemd's watchdog for as long as `server` answers `stats`, which takes every shard.
pub fn spawn_watchdog(server: UnixStream, timeout: Duration) -> io::Result<()> {
    let feed = move || {
        let mut client = Client::new(server);
        while client.stats("").is_ok() {
            notify(&[NotifyState::Watchdog]);
            std::thread::sleep(timeout / 4);
        }
    };
    std::thread::Builder::new().name("watchdog".into()).spawn(feed).map(drop)
}

/// Does nothing unless systemd listens.
fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!("cannot notify systemd ({error}): check NOTIFY_SOCKET");
    }
}
