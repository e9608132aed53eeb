//! Starts a thread for each shard, and stops them all.

use std::io::{self, PipeWriter};
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use super::driver::Mail;
use super::lending::Slots;
use super::plan::Plan;
use super::seed::Seed;
use super::shared::{Census, Shared};
use super::sockets::Arrival;
use super::start_error::StartError;
use super::threads::Threads;
use super::{host, lanes};
use crate::op::{KeyHasher, ShardId};

/// How long a client may take over its last replies before the server exits without it.
const DRAIN_LIMIT: Duration = Duration::from_secs(2);

/// The running cores. They end with the process.
pub struct Cores {
    stop: PipeWriter,
    /// Disconnects when no core has a connection left.
    drained: Receiver<()>,
    notice: Option<String>,
}

impl Cores {
    /// Returns once every shard serves.
    pub fn start(plan: Plan) -> Result<Self, StartError> {
        let Plan { shard: mut settings, cpus, listeners, internal, io, spin, services } = plan;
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
        let Threads { io_driver, notice, inboxes } = Threads::start(&cpus, io, &stop_reader)?;
        settings.reported.push(("io_driver", io_driver.into()));
        let census = Census::new(settings.max_connections, cores);
        let slots = settings.lend.then(|| Slots::new(cores));
        let shared = Arc::new(Shared { listeners, services, spin, census, slots });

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
        for ((id, inbox), lanes) in (0..).map(ShardId).zip(inboxes).zip(mesh) {
            let (report, outcome) = mpsc::channel();
            let seed = Seed {
                id,
                is_pinned: cpus[id.index()].is_some(),
                settings: settings.clone(),
                hasher: hasher.clone(),
                shared: shared.clone(),
                lanes,
                draining_token: draining_token.clone(),
                report,
                all_ready: all_ready.clone(),
            };
            inbox.send(seed).expect("each thread waits for its seed");
            outcome.recv().map_or(Ok(()), Err)?;
        }
        all_ready.wait();
        Ok(Self { stop, drained, notice })
    }

    /// What the operator should know about the way they were started.
    pub fn notice(&self) -> Option<&String> {
        self.notice.as_ref()
    }

    /// Stops accepting, and waits until the replies in flight have gone out.
    pub fn stop(self) {
        drop(self.stop);
        let _ = self.drained.recv_timeout(DRAIN_LIMIT);
    }
}
