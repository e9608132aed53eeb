//! All cores together: on standby, serving, draining and halted.
//!
//! Whatever can keep a core from serving fails in [`Standby::new`], before any has begun.

use std::collections::HashSet;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use nix::unistd::Pid;
use socket2::Socket;

use super::halt::Halt;
use super::host;
use super::launch::Launch;
use super::orders::Commander;
use super::threads::{Needs, Threads};
use crate::op::KeyHasher;
use crate::runtime::io::Bell;
use crate::runtime::mesh::channels;
use crate::runtime::mesh::lending::Slots;
use crate::runtime::plan::Plan;
use crate::runtime::shared::{Census, Shared};
use crate::runtime::start_error::StartError;
use crate::store::Store;
use crate::store::compression::Trainer;

/// Cores that have their threads, their I/O and their memory, and wait to serve.
pub struct Standby {
    plan: Plan,
    threads: Threads,
    bell: Arc<Bell>,
}

impl Standby {
    /// Also returns each shard's empty store, for the caller to fill.
    pub fn new(plan: Plan) -> Result<(Self, Vec<Store>), StartError> {
        assert_eq!(plan.cpus.len(), usize::from(plan.shard.store.shards), "each shard has a place");
        host::tune_allocator();
        let bell = Bell::new().map_err(StartError::Thread)?;
        let needs = Needs {
            store: plan.shard.store.clone(),
            hasher: KeyHasher::new(plan.origin.hash_seed),
            flash_files: plan.flash_files.clone(),
        };
        let (threads, mut stores) =
            Threads::start(&plan.cpus, plan.io, &bell, plan.origin.started, &needs)?;
        if plan.shard.compress {
            let (trainer, links) = Trainer::new(plan.shard.store.shards);
            let thread = std::thread::Builder::new().name("trainer".into());
            thread.spawn(|| trainer.run()).map_err(StartError::Thread)?;
            stores.iter_mut().zip(links).for_each(|(store, link)| store.compress(link));
        }
        Ok((Self { plan, threads, bell }, stores))
    }

    pub fn io_driver(&self) -> &'static str {
        self.threads.io_driver
    }

    /// A notice for the operator, such as why the cores use epoll.
    pub fn notice(&self) -> Option<&String> {
        self.threads.notice.as_ref()
    }

    /// The kernel's id of each core's thread.
    pub fn thread_ids(&self) -> Vec<Pid> {
        self.threads.all.iter().map(|thread| thread.id).collect()
    }

    /// Starts serving. `start_up_rows` are the rows of `stats utsuwa` that say how `stores` were
    /// filled.
    pub fn serve(
        self,
        stores: Vec<Store>,
        start_up_rows: Vec<(&'static str, String)>,
    ) -> (Cores, Commander<Socket>) {
        let Plan { shard: mut settings, cpus, listeners, internal, spin, services, .. } = self.plan;
        let cores = settings.store.shards;
        settings.reported.push(("io_driver", self.threads.io_driver.into()));
        settings.start_up_rows = start_up_rows;
        let (halt, halted) = Halt::new(cores);
        let halt = Arc::new(halt);
        let census = Census::new(settings.max_connections, cores);
        let slots = settings.lend.then(|| Slots::new(cores));
        let has_own_cpus = HashSet::<_>::from_iter(cpus.iter().flatten()).len() == cpus.len();
        let is_pinned_apart = has_own_cpus && !settings.lend;
        let shared = Arc::new(Shared { listeners, services, spin, is_pinned_apart, census, slots });

        let (commander, orders) = Commander::new(shared.clone(), cores);
        if !self.plan.accepts {
            commander.detach();
        }
        for socket in internal {
            commander.connect(socket.into(), 0);
        }
        let (draining_token, drained) = mpsc::channel();
        let all_ready = Arc::new(Barrier::new(usize::from(cores) + 1));
        for ((thread, store), (channels, orders)) in self
            .threads
            .all
            .into_iter()
            .zip(stores)
            .zip(channels::mesh(cores).into_iter().zip(orders))
        {
            let id = store.settings().shard;
            let launch = Launch {
                id,
                is_pinned: cpus[id.index()].is_some(),
                settings: settings.clone(),
                hasher: KeyHasher::new(self.plan.origin.hash_seed),
                store,
                halt: halt.clone(),
                shared: shared.clone(),
                channels,
                orders,
                draining_token: draining_token.clone(),
                all_ready: all_ready.clone(),
            };
            thread.inbox.send(launch).expect("each thread waits for its launch");
        }
        all_ready.wait();
        (Cores { count: cores.into(), bell: self.bell, drained, halt, halted }, commander)
    }
}

/// The running cores. Unless they are halted, they end with the process.
pub struct Cores {
    count: usize,
    bell: Arc<Bell>,
    /// Disconnects when no core has a connection left.
    drained: Receiver<()>,
    halt: Arc<Halt>,
    halted: Receiver<Store>,
}

impl Cores {
    pub fn bell(&self) -> Arc<Bell> {
        self.bell.clone()
    }

    /// Stops accepting, and waits up to `limit` for the replies in flight to go out.
    pub fn drain(&mut self, limit: Duration) {
        self.bell.ring_stop();
        let _ = self.drained.recv_timeout(limit);
    }

    /// Cuts off the clients that are left, and returns the stores in the order of their shards.
    pub fn halt(self) -> Vec<Store> {
        self.bell.ring_stop();
        self.halt.order();
        let mut stores: Vec<_> = self.halted.iter().take(self.count).collect();
        stores.sort_by_key(|store| store.settings().shard);
        stores
    }
}
