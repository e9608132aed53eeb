//! A server that serves, and its stop. The thread that started it takes signals and reloads files.

use std::time::Duration;

use tokio::task::AbortHandle;

use super::access::Reloader;
use super::contention::Contention;
use super::error::Error;
use super::flash::FlashFiles;
use super::handover::{Handover, Holdings, Items};
use super::listen::Listening;
use super::memory_file::{self, MemoryFile};
use super::placement::CpuClaims;
use super::process::OwnedFile;
use super::supervisor::{self, Signals, Wakeup};
use crate::runtime::Cores;
use crate::runtime::Origin;
use crate::store::Store;

/// How long a client may take over its last replies before the server exits without it.
pub const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// How long a stopping server keeps its ports. A successor waits longer than this for them.
const PORT_LIMIT: Duration = Duration::from_millis(100);

pub struct Server {
    pub cores: Cores,
    pub origin: Origin,
    pub cpus: Vec<Option<usize>>,
    pub reloader: Reloader,
    pub signals: Signals,
    pub contention: Contention,
    pub listening: Listening,
    pub metrics: Option<AbortHandle>,
    pub watchdog: Option<Duration>,
    pub handover: Option<Handover>,
    pub memory_file: Option<MemoryFile>,
    pub flash_files: Option<FlashFiles>,
    pub cpu_claims: CpuClaims,
    pub pid_file: Option<OwnedFile>,
}

impl Server {
    /// Returns when a signal or the `shutdown` command has stopped the server, or a successor has
    /// all its items.
    pub fn run(mut self) -> Result<(), Error> {
        loop {
            let descriptors = self.handover.as_ref().map(Handover::descriptors).unwrap_or_default();
            match self.signals.wait(self.contention.next_sample_in(), &descriptors) {
                Wakeup::Timeout => self.contention.sample(),
                Wakeup::Reload => supervisor::reloading(|| self.reloader.reload()),
                Wakeup::Stop => break,
                Wakeup::Input(descriptor) => {
                    if let Some(items) = self.attend_to_successor(descriptor) {
                        return self.retire(items);
                    }
                }
            }
        }
        self.stop();
        Ok(())
    }

    fn attend_to_successor(&mut self, descriptor: usize) -> Option<Items> {
        let holdings = Holdings {
            listening: &self.listening,
            flash_files: &self.flash_files.as_ref().map(FlashFiles::files).unwrap_or_default(),
            memory_file: self.memory_file.as_ref().and_then(MemoryFile::file),
            origin: self.origin,
            watchdog: self.watchdog,
        };
        self.handover.as_mut()?.handle_input(descriptor, holdings)
    }

    /// Gives its items to the successor. They are out of date without it, so none go to `-e`.
    fn retire(self, items: Items) -> Result<(), Error> {
        self.handover.into_iter().for_each(Handover::leave);
        self.metrics.iter().for_each(AbortHandle::abort);
        self.listening.leave();
        drop((self.memory_file, self.cpu_claims));
        self.signals.end_at_once();
        let outcome = match items {
            Items::Move(moving) => {
                moving.run().map(|counts| counts.to_string()).map_err(|error| error.to_string())
            }
            Items::Save(file, channel) => {
                let stores = halt(self.cores, self.flash_files.as_ref());
                let (items, saved) = memory_file::save(&file, stores, self.origin, &self.cpus);
                drop(channel);
                saved.map(|()| format!("{items} saved")).map_err(|error| error.to_string())
            }
        };
        let counts = outcome.map_err(|error| {
            Error::new(format!("the successor has not had all items ({error})"), "see its log")
        })?;
        tracing::info!("handed all items over: {counts}");
        Ok(())
    }

    /// Waits until the replies in flight have gone out, and saves the cache if there is a file
    /// for it. A successor may start meanwhile.
    fn stop(mut self) {
        supervisor::announce_stop();
        drop((self.handover, self.reloader, self.cpu_claims));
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

/// Returns the stores, with all their values for flash on the disk.
fn halt(cores: Cores, flash_files: Option<&FlashFiles>) -> Vec<Store> {
    let mut stores = cores.halt();
    if let Some(flash_files) = flash_files {
        stores.iter_mut().for_each(|store| flash_files.finish_writes(store));
    }
    stores
}
