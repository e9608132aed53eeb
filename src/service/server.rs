//! A running server as its main thread sees it, until a stop or a handover ends it.

use std::os::fd::AsFd;
use std::time::Duration;

use tokio::task::AbortHandle;

use super::duties::Duties;
use super::error::Error;
use super::flash::FlashFiles;
use super::handover::{self, Control, Door, Holdings, ItemRoute, Succession};
use super::listen::Listening;
use super::memory_file::{self, MemoryFile};
use super::placement::CpuClaims;
use super::process::{DRAIN_LIMIT, OwnedFile};
use super::supervisor::{self, Wakeup};
use crate::runtime::{Cores, StartingPoint};
use crate::store::Store;

/// How long a stopping server keeps its ports. The next server waits longer than this for them.
const PORT_LIMIT: Duration = Duration::from_millis(100);

pub struct Server {
    pub cores: Cores,
    pub origin: StartingPoint,
    pub fingerprint: u64,
    pub cpus: Vec<Option<usize>>,
    pub duties: Duties,
    pub listening: Listening,
    pub metrics: Option<AbortHandle>,
    pub watchdog: Option<Duration>,
    pub handover: Option<(Door, Control)>,
    pub memory_file: Option<MemoryFile>,
    pub flash_files: Option<FlashFiles>,
    pub cpu_claims: CpuClaims,
    pub pid_file: Option<OwnedFile>,
}

impl Server {
    /// Returns when a signal or the `shutdown` command has stopped the server, or a successor needs
    /// it no more.
    pub fn run(mut self) -> Result<(), Error> {
        while self.duties.wait_for(self.handover.as_ref().map(|(door, _)| door.as_fd())) {
            if let Some(succession) = self.answer_door() {
                return self.retire(succession);
            }
        }
        self.stop();
        Ok(())
    }

    fn answer_door(&mut self) -> Option<Succession> {
        let (door, control) = self.handover.as_mut()?;
        let flash_files = self.flash_files.as_ref().map(FlashFiles::files).unwrap_or_default();
        let memory_file = self.memory_file.as_ref().and_then(MemoryFile::file);
        let holdings = Holdings {
            listening: &self.listening,
            files: flash_files.iter().chain(memory_file).collect(),
            origin: self.origin,
            watchdog: self.watchdog,
            fingerprint: self.fingerprint,
            shards: self.cpus.len(),
        };
        handover::hand_over(door, &holdings, control, &mut self.duties)
    }

    /// Gives its items to the successor. None go to `-e`, since the successor's writes outdate them.
    ///
    /// Signals wait until the items have gone. systemd stops a service by signalling all of its
    /// processes, and the successor needs this one to save the whole cache.
    fn retire(self, Succession { items, carriers }: Succession) -> Result<(), Error> {
        let (door, mut control) = self.handover.expect("the successor came to its door");
        door.leave();
        self.metrics.iter().for_each(AbortHandle::abort);
        self.listening.leave();
        drop((self.memory_file, self.cpu_claims));
        let signals = self.duties.into_signals();
        let outcome = match items {
            ItemRoute::Move => {
                let left = control.wait_until_emptied();
                // A process that stays on must not keep its memory.
                drop(carriers.is_some().then(|| self.cores.halt()));
                Ok(left)
            }
            ItemRoute::Save(file, _channel) => {
                let stores = halt(self.cores, self.flash_files.as_ref());
                memory_file::save(&file, stores, self.origin, &self.cpus).1.map(|()| 0)
            }
        };
        match outcome {
            Ok(0) => tracing::info!("handed all items over"),
            Ok(left) => tracing::info!("the successor has gone, and left {left} items behind"),
            Err(_) => {}
        }
        if let Some(all_closed) = carriers.as_ref().map(AsFd::as_fd) {
            let mut wakeups = std::iter::repeat_with(|| signals.wait(None, Some(all_closed)));
            if wakeups.find(|it| matches!(it, Wakeup::Input | Wakeup::Stop)) == Some(Wakeup::Stop) {
                // The server may be stopping too, and its last replies come through here.
                signals.wait(Some(DRAIN_LIMIT), Some(all_closed));
            }
        }
        outcome.map(drop).map_err(|error| {
            Error::new(format!("the successor has not had all items ({error})"), "see its log")
        })
    }

    /// Waits until the replies in flight have gone out, and saves the cache if there is a file
    /// for it. The next server may start meanwhile.
    fn stop(mut self) {
        supervisor::announce_stop();
        let will_save = self.memory_file.as_ref().is_some_and(|it| it.file().is_some());
        if let Some((_, control)) = self.handover.as_mut().filter(|_| will_save) {
            control.finish_move();
        }
        drop((self.handover, self.duties, self.cpu_claims));
        let memory_file = self.memory_file.and_then(MemoryFile::announce_stop);
        self.cores.drain(PORT_LIMIT);
        self.listening.close();
        self.cores.drain(DRAIN_LIMIT - PORT_LIMIT);
        if let Some(memory_file) = memory_file {
            memory_file.save(halt(self.cores, self.flash_files.as_ref()), self.origin, &self.cpus);
        }
        drop(self.pid_file);
    }
}

/// Returns the stores, once all values that they were writing to flash are on the disk.
fn halt(cores: Cores, flash_files: Option<&FlashFiles>) -> Vec<Store> {
    let mut stores = cores.halt();
    if let Some(flash_files) = flash_files {
        stores.iter_mut().for_each(|store| flash_files.finish_writes(store));
    }
    stores
}
