//! Starts a thread for each shard, and stops them all.

use std::io::{self, PipeWriter};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Duration;

use core_affinity::CoreId;
use socket2::Socket;

use super::Plan;
use super::driver::{Driver, Mail};
use super::executor::Executor;
use super::host::{self, Machine};
use super::io::{Common, Ring};
use super::lanes::{self, Lanes};
use super::shared::{Census, Shared};
use super::sockets::Arrival;
use crate::op::{KeyHasher, ShardId};
use crate::shard::{self, Shard};

/// How long a client may take over its last replies before the server exits without it.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("cannot pin a shard to CPU {0}: choose others with --cpus, or use --no-pin")]
    Pin(usize),
    #[error(
        "cannot set up io_uring for a shard: {0}; raise `ulimit -l` and `ulimit -n`, or lower -t"
    )]
    Ring(io::Error),
    #[error("cannot reserve a shard's memory: {0}; raise `ulimit -v`, or lower -m or -t")]
    Memory(io::Error),
    #[error("cannot start a shard: {0}; raise `ulimit -u` and `ulimit -n`, or lower -t")]
    Thread(io::Error),
}

/// The running cores. They end with the process.
pub struct Cores {
    stop: PipeWriter,
    /// Disconnects when no core has a connection left.
    drained: Receiver<()>,
}

/// What one core's thread starts from.
struct Seed {
    id: ShardId,
    cpu: Option<usize>,
    settings: shard::Settings,
    hasher: KeyHasher,
    shared: Arc<Shared>,
    common: Arc<Common>,
    lanes: Lanes<Mail<Socket>>,
    draining_token: Sender<()>,
}

impl Cores {
    /// Returns once every shard serves.
    pub fn start(plan: Plan) -> Result<Self, StartError> {
        let Plan { shard: settings, cpus, listeners, internal, spin, services } = plan;
        let cores = settings.store.shards;
        assert_eq!(cpus.len(), usize::from(cores), "each shard has a place");
        host::tune_allocator();
        for listener in &listeners {
            // Accepted sockets inherit this. A Unix socket has no such option and needs none.
            let _ = listener.socket.set_tcp_nodelay(true);
        }

        let (stop_reader, stop) = io::pipe().map_err(StartError::Thread)?;
        let hasher = KeyHasher::new(
            getrandom::u64()
                .map_err(|error| StartError::Thread(io::Error::other(error.to_string())))?,
        );
        let common = Arc::new(Common::new(cores, stop_reader));
        let census = Census::new(settings.max_connections, cores);
        let shared = Arc::new(Shared { listeners, services, spin, census });

        let mut mesh = lanes::mesh(cores);
        for socket in internal {
            mesh[0].send(
                ShardId(0),
                Mail::Connection(Box::new(Arrival {
                    socket: socket.into(),
                    tls: None,
                    internal: true,
                })),
            );
        }
        let (draining_token, drained) = mpsc::channel();
        let all_ready = Arc::new(Barrier::new(usize::from(cores) + 1));
        for ((id, cpu), lanes) in (0..).map(ShardId).zip(cpus).zip(mesh) {
            let (settings, hasher, shared) = (settings.clone(), hasher.clone(), shared.clone());
            let seed = Seed {
                id,
                cpu,
                settings,
                hasher,
                shared,
                common: common.clone(),
                lanes,
                draining_token: draining_token.clone(),
            };
            let ((report, outcome), all_ready) = (mpsc::channel(), all_ready.clone());
            let thread = thread::Builder::new().name(format!("shard-{}", id.0));
            thread.spawn(move || seed.run(report, &all_ready)).map_err(StartError::Thread)?;
            outcome.recv().map_or(Ok(()), Err)?;
        }
        all_ready.wait();
        Ok(Self { stop, drained })
    }

    /// Stops accepting, and waits until the replies in flight have gone out.
    pub fn stop(self) {
        drop(self.stop);
        let _ = self.drained.recv_timeout(DRAIN_LIMIT);
    }
}

impl Seed {
    /// Sends `report` the reason why the core cannot start, or hangs up on it.
    fn run(self, report: Sender<StartError>, all_ready: &Barrier) {
        match self.set_up() {
            Err(error) => drop(report.send(error)),
            Ok((executor, driver, shard)) => {
                drop(report);
                all_ready.wait();
                // The keys of a stopped shard would leave every other core's clients hanging.
                tracing::error!("a shard's io_uring failed: {}", executor.run(driver, shard));
                std::process::abort();
            }
        }
    }

    /// Pins the thread first, so that all its memory comes from its own NUMA node.
    fn set_up(self) -> Result<(Executor, Driver<Ring>, Shard), StartError> {
        if let Some(cpu) = self.cpu.filter(|&id| !core_affinity::set_for_current(CoreId { id })) {
            return Err(StartError::Pin(cpu));
        }
        let machine = Box::new(Machine(self.shared.clone()));
        let ring = Ring::new(self.id, self.common).map_err(StartError::Ring)?;
        let driver = Driver::new(self.id, ring, self.shared, self.lanes, self.draining_token);
        // glommio starts a thread of its own and panics if it cannot, so try that first.
        drop(thread::Builder::new().spawn(|| {}).map_err(StartError::Thread)?.join());
        let executor = Executor::new().map_err(StartError::Ring)?;
        let shard =
            Shard::new(self.id, self.settings, self.hasher, machine).map_err(StartError::Memory)?;
        Ok((executor, driver, shard))
    }
}
