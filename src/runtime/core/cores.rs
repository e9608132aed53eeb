//! Starts a thread for each shard, and stops them all.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, PipeWriter};
use std::net::Shutdown;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::time::{Duration, Instant};

use super::driver::Mail;
use super::halt::Halt;
use super::host;
use super::launch::Launch;
use super::threads::Threads;
use crate::op::{KeyHasher, ShardId};
use crate::runtime::io::transfer_now;
use crate::runtime::memory_file::MemoryFile;
use crate::runtime::mesh::lanes;
use crate::runtime::mesh::lending::Slots;
use crate::runtime::net::sockets::Arrival;
use crate::runtime::plan::Plan;
use crate::runtime::shared::{Census, Shared};
use crate::runtime::start_error::StartError;
use crate::store::Store;

/// How long a client may take over its last replies before the server exits without it.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// The running cores. They end with the process.
pub struct Cores {
    stop: PipeWriter,
    /// Disconnects when no core has a connection left.
    drained: Receiver<()>,
    notice: Option<String>,
    shared: Arc<Shared>,
    halt: Arc<Halt>,
    halted: Receiver<Store>,
    memory_file: Option<MemoryFile>,
    flash_files: Arc<[File]>,
}

impl Cores {
    /// Returns once every shard serves.
    pub fn start(plan: Plan) -> Result<Self, StartError> {
        let Plan {
            shard: mut settings,
            cpus,
            listeners,
            internal,
            io,
            spin,
            flash_files,
            services,
            mut memory_file,
        } = plan;
        let cores = settings.store.shards;
        assert_eq!(cpus.len(), usize::from(cores), "each shard has a place");
        host::tune_allocator();
        for listener in &listeners {
            // Accepted sockets inherit this. A Unix socket has no such option and needs none.
            let _ = listener.socket.set_tcp_nodelay(true);
        }

        let (stop_reader, stop) = io::pipe().map_err(StartError::Thread)?;
        let mut hash_seed = getrandom::u64()
            .map_err(|error| StartError::Thread(io::Error::other(error.to_string())))?;
        let started = memory_file.as_ref().map_or_else(Instant::now, MemoryFile::started);
        let Threads { io_driver, notice, inboxes } =
            Threads::start(&cpus, io, &stop_reader, started)?;
        settings.reported.push(("io_driver", io_driver.into()));
        // A load uses the file up, so it comes after all that is likely to fail.
        let mut stores = Vec::new().into_iter();
        if let Some(file) = &mut memory_file {
            hash_seed = file.choose_hash_seed(hash_seed);
            stores = file.load(&settings.store)?.into_iter();
            settings.start_up_rows = file.rows();
        }
        let (halt, halted) = Halt::new(cores);
        let (hasher, halt) = (KeyHasher::new(hash_seed), Arc::new(halt));
        let census = Census::new(settings.max_connections, cores);
        let may_poll = cpus.iter().flatten().collect::<HashSet<_>>().len() == cpus.len();
        let slots = settings.lend.then(|| Slots::new(cores));
        let shared = Arc::new(Shared { listeners, services, spin, may_poll, census, slots });

        let mut mesh = lanes::mesh(cores);
        for socket in internal {
            mesh[0].send(
                ShardId(0),
                Mail::Connection(Box::new(Arrival {
                    socket: socket.into(),
                    tls: None,
                    dialects: None,
                    internal: true,
                })),
            );
        }
        let (draining_token, drained) = mpsc::channel();
        let all_ready = Arc::new(Barrier::new(usize::from(cores) + 1));
        for ((id, inbox), lanes) in (0..).map(ShardId).zip(inboxes).zip(mesh) {
            let (report, outcome) = mpsc::channel();
            let launch = Launch {
                id,
                is_pinned: cpus[id.index()].is_some(),
                settings: settings.clone(),
                hasher: hasher.clone(),
                store: stores.next(),
                halt: memory_file.is_some().then(|| halt.clone()),
                flash_files: flash_files.clone(),
                shared: shared.clone(),
                lanes,
                draining_token: draining_token.clone(),
                report,
                all_ready: all_ready.clone(),
            };
            inbox.send(launch).expect("each thread waits for its launch");
            outcome.recv().map_or(Ok(()), Err)?;
        }
        all_ready.wait();
        let flash_files = flash_files.unwrap_or_default();
        Ok(Self { flash_files, stop, drained, notice, shared, halt, halted, memory_file })
    }

    /// What the operator should know about the way they were started.
    pub fn notice(&self) -> Option<&String> {
        self.notice.as_ref()
    }

    pub fn memory_file(&self) -> Option<&MemoryFile> {
        self.memory_file.as_ref()
    }

    /// Stops accepting, waits until the replies in flight have gone out, and saves the cache if
    /// there is a file for it. Meanwhile clients are refused, unless the listeners outlive the process.
    pub fn stop(self, listeners_outlive: bool) {
        let memory_file = self.memory_file.and_then(MemoryFile::announce_stop);
        drop(self.stop);
        let _ = self.drained.recv_timeout(DRAIN_LIMIT);
        let Some(file) = memory_file else { return };
        for listener in self.shared.listeners.iter().filter(|_| !listeners_outlive) {
            let _ = listener.socket.shutdown(Shutdown::Both);
        }
        self.halt.order();
        file.save(self.halted.iter().map(|store| finish_writes(store, &self.flash_files)));
    }
}

/// Puts the rest of a store's flash values on the disk. One that does not get there fails its
/// checksum after the restart, and is a miss.
fn finish_writes(mut store: Store, files: &[File]) -> Store {
    for mut write in store.unfinished_writes() {
        let _ = transfer_now(files, &mut write);
    }
    store
}
