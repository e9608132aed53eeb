//! A server that serves, and its stop. The thread that started it takes signals and reloads files.

use std::time::Duration;

use super::access::Reloader;
use super::contention::Contention;
use super::flash::FlashFiles;
use super::listen::Listening;
use super::memory_file::MemoryFile;
use super::placement::CpuClaims;
use super::process::OwnedFile;
use super::supervisor::{self, Request, Signals};
use crate::runtime::core::Cores;
use crate::runtime::plan::Origin;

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
    pub memory_file: Option<MemoryFile>,
    pub flash_files: Option<FlashFiles>,
    pub cpu_claims: CpuClaims,
    pub pid_file: Option<OwnedFile>,
}

impl Server {
    /// Returns when a signal or the `shutdown` command has stopped the server.
    pub fn run(mut self) {
        loop {
            match self.signals.wait(self.contention.next_sample_in()) {
                None => self.contention.sample(),
                Some(Request::Reload) => supervisor::reloading(|| self.reloader.reload()),
                Some(Request::Stop) => return self.stop(),
            }
        }
    }

    /// Waits until the replies in flight have gone out, and saves the cache if there is a file
    /// for it. A successor may start meanwhile.
    fn stop(mut self) {
        supervisor::announce_stop();
        drop((self.reloader, self.cpu_claims));
        let memory_file = self.memory_file.and_then(MemoryFile::announce_stop);
        self.cores.drain(PORT_LIMIT);
        self.listening.close();
        self.cores.drain(DRAIN_LIMIT - PORT_LIMIT);
        if let Some(memory_file) = memory_file {
            let mut stores = self.cores.halt();
            if let Some(flash_files) = &self.flash_files {
                stores.iter_mut().for_each(|store| flash_files.finish_writes(store));
            }
            memory_file.save(stores, self.origin, &self.cpus);
        }
        drop(self.pid_file);
    }
}
