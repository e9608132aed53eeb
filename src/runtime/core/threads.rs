//! Starts a thread for each shard, pins it, and gets it its I/O and its store's memory.
//!
//! All cores use the same driver. io_uring can be refused to the last of them, for want of locked
//! memory or threads, so only when all have tried is it known which.

use std::fs::File;
use std::sync::Arc;
use std::sync::mpsc::{self, SyncSender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use core_affinity::CoreId;
use nix::unistd::{Pid, gettid};

use super::executor::{Executor, Glommio, PlainLoop};
use super::launch::Launch;
use crate::op::{KeyHasher, ShardId};
use crate::runtime::io::{AttachFiles, Bell, Common};
use crate::runtime::plan::IoChoice;
use crate::runtime::start_error::StartError;
use crate::store::{self, Store};

/// Threads that wait for their launch.
pub struct Threads {
    pub io_driver: &'static str,
    /// Why `auto` did not take io_uring.
    pub notice: Option<String>,
    pub all: Vec<Thread>,
}

/// A core's thread, which waits for its [`Launch`]. It ends if `inbox` is dropped first.
pub struct Thread {
    pub id: Pid,
    pub inbox: SyncSender<Launch>,
}

/// What each thread makes its store and its I/O from.
#[derive(Clone)]
pub struct Needs {
    pub store: store::Settings,
    pub hasher: KeyHasher,
    pub flash_files: Option<Arc<[File]>>,
}

impl Threads {
    pub fn start(
        cpus: &[Option<usize>],
        io: IoChoice,
        bell: &Arc<Bell>,
        started: Instant,
        needs: &Needs,
    ) -> Result<(Self, Vec<Store>), StartError> {
        let common = || Arc::new(Common::new(cpus.len(), bell.clone(), started));
        let mut notice = None;
        if io != IoChoice::Epoll {
            match Self::start_on::<Glommio>(cpus, common(), needs) {
                Err(StartError::Uring(refusal)) if io == IoChoice::Auto => {
                    notice = Some(format!(
                        "serving with epoll, since {}; for io_uring, which is faster, {}",
                        refusal.cause, refusal.cure
                    ));
                }
                outcome => return outcome,
            }
        }
        let (threads, stores) = Self::start_on::<PlainLoop>(cpus, common(), needs)?;
        Ok((Self { notice, ..threads }, stores))
    }

    /// After a failure, no thread is left.
    fn start_on<E: Executor>(
        cpus: &[Option<usize>],
        common: Arc<Common>,
        needs: &Needs,
    ) -> Result<(Self, Vec<Store>), StartError> {
        let mut handles = Vec::new();
        let started = (0..)
            .map(ShardId)
            .zip(cpus)
            .map(|(id, &cpu)| start_one::<E>(id, cpu, common.clone(), needs.clone(), &mut handles));
        match started.collect() {
            Ok((all, stores)) => Ok((Self { io_driver: E::IO_DRIVER, notice: None, all }, stores)),
            Err(error) => {
                handles.into_iter().for_each(|handle| drop(handle.join()));
                Err(error)
            }
        }
    }
}

fn start_one<E: Executor>(
    id: ShardId,
    cpu: Option<usize>,
    common: Arc<Common>,
    needs: Needs,
    handles: &mut Vec<JoinHandle<()>>,
) -> Result<(Thread, Store), StartError> {
    // An unbounded channel would take memory for dozens of stores.
    let (inbox, launches) = mpsc::sync_channel::<Launch>(1);
    let (report, outcome) = mpsc::sync_channel(1);
    // The thread is pinned first, so that all its memory comes from its own NUMA node.
    let run = move || match pin(cpu).and_then(|()| equip::<E>(id, common, needs)) {
        Err(error) => drop(report.send(Err(error))),
        Ok((executor, io, store)) => {
            drop(report.send(Ok((Thread { id: gettid(), inbox }, store))));
            if let Ok(launch) = launches.recv() {
                launch.run(executor, io);
            }
        }
    };
    let thread = thread::Builder::new().name(format!("shard-{}", id.0));
    handles.push(thread.spawn(run).map_err(E::explain)?);
    outcome.recv().expect("a thread that panics ends the process")
}

fn equip<E: Executor>(
    id: ShardId,
    common: Arc<Common>,
    needs: Needs,
) -> Result<(E, E::Io, Store), StartError> {
    let (executor, mut io) = E::new(id, common).map_err(E::explain)?;
    if let Some(files) = needs.flash_files {
        io.attach_files(files).map_err(StartError::Thread)?;
    }
    let store = Store::new(store::Settings { shard: id, ..needs.store }, needs.hasher);
    Ok((executor, io, store.map_err(StartError::Memory)?))
}

fn pin(cpu: Option<usize>) -> Result<(), StartError> {
    let refused = cpu.filter(|&id| !core_affinity::set_for_current(CoreId { id }));
    refused.map_or(Ok(()), |cpu| Err(StartError::Pin(cpu)))
}
