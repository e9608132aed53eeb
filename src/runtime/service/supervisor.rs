//! Talks to whatever supervises the process: signals in, systemd's notifications out.
//!
//! Signals are blocked in every thread and collected by the first, so no core is ever interrupted.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use sd_notify::NotifyState;

use crate::monitor;

/// What a load or a save that has just made progress asks for. It asks again every few seconds.
const EXTENSION_MICROS: u32 = 30_000_000;

pub struct Signals(SignalFd);

/// What a signal asks for.
pub enum Request {
    Reload,
    Stop,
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

    /// Returns nothing if the time runs out first.
    pub fn wait(&self, limit: Option<Duration>) -> Option<Request> {
        let mut ready = [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)];
        match ppoll(&mut ready, limit.map(Into::into), None).and_then(|_| self.0.read_signal()) {
            Ok(None) | Err(Errno::EINTR) => None,
            Ok(Some(signal)) if signal.ssi_signo == Signal::SIGHUP as u32 => Some(Request::Reload),
            Ok(Some(_)) => Some(Request::Stop),
            Err(error) => {
                tracing::error!("stopping, since signals cannot be read ({error})");
                Some(Request::Stop)
            }
        }
    }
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
        let mut client = monitor::Client::new(server);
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
