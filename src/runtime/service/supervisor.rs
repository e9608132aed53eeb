//! Talks to whatever supervises the process: signals in, systemd's notifications out.
//!
//! Signals are blocked in every thread and collected by the first, so no core is ever interrupted.

use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{SigSet, Signal};
use sd_notify::NotifyState;

use super::access::Reloader;
use crate::monitor;

/// What a load or a save that has just made progress asks for. It asks again every few seconds.
const EXTENSION_MICROS: u32 = 30_000_000;

pub struct Signals(SigSet);

impl Signals {
    /// Must come before the first thread starts, since threads inherit the mask.
    pub fn block() -> io::Result<Self> {
        // SIGUSR1 is memcached's graceful stop.
        let set = Signal::SIGTERM | Signal::SIGINT | Signal::SIGUSR1 | Signal::SIGHUP;
        set.thread_block()?;
        Ok(Self(set))
    }

    /// Reloads at each SIGHUP, and returns when the process is to stop.
    pub fn wait_for_stop(&self, reloader: Reloader) {
        while self.0.wait() == Ok(Signal::SIGHUP) {
            let now = NotifyState::monotonic_usec_now().ok();
            notify(&[NotifyState::Reloading].into_iter().chain(now).collect::<Vec<_>>());
            reloader.reload();
            notify(&[NotifyState::Ready]);
        }
        notify(&[NotifyState::Stopping]);
    }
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
