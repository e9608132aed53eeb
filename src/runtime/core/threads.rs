//! Starts a thread for each shard, pins it and sets up its I/O, before any shard exists.
//!
//! All cores use the same driver. io_uring can be refused to the last of them, for want of locked
//! memory or threads, so only when all have tried is it known which.

use std::io::PipeReader;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use core_affinity::CoreId;

use super::executor::{Executor, Glommio, PlainLoop};
use super::launch::Launch;
use crate::op::ShardId;
use crate::runtime::io::Common;
use crate::runtime::plan::IoChoice;
use crate::runtime::start_error::StartError;

/// Threads that wait for their launch.
pub struct Threads {
    pub io_driver: &'static str,
    /// Why `auto` did not take io_uring.
    pub notice: Option<String>,
    pub inboxes: Vec<Sender<Launch>>,
}

impl Threads {
    pub fn start(
        cpus: &[Option<usize>],
        io: IoChoice,
        stop: &PipeReader,
        started: Instant,
    ) -> Result<Self, StartError> {
        if io == IoChoice::Epoll {
            return Self::start_on::<PlainLoop>(cpus, stop, started);
        }
        let notice = match Self::start_on::<Glommio>(cpus, stop, started) {
            Err(StartError::Uring(refusal)) if io == IoChoice::Auto => format!(
                "serving with epoll, since {}; for io_uring, which is faster, {}",
                refusal.cause, refusal.cure
            ),
            outcome => return outcome,
        };
        Ok(Self { notice: Some(notice), ..Self::start_on::<PlainLoop>(cpus, stop, started)? })
    }

    /// After a failure, no thread is left.
    fn start_on<E: Executor>(
        cpus: &[Option<usize>],
        stop: &PipeReader,
        started: Instant,
    ) -> Result<Self, StartError> {
        let stop = stop.try_clone().map_err(StartError::Thread)?;
        let common = Arc::new(Common::new(cpus.len(), stop, started));
        let (mut inboxes, mut handles) = (Vec::new(), Vec::new());
        for (id, &cpu) in (0..).map(ShardId).zip(cpus) {
            match start_one::<E>(id, cpu, common.clone(), &mut handles) {
                Ok(inbox) => inboxes.push(inbox),
                Err(error) => {
                    drop(inboxes);
                    handles.into_iter().for_each(|handle| drop(handle.join()));
                    return Err(error);
                }
            }
        }
        Ok(Self { io_driver: E::IO_DRIVER, notice: None, inboxes })
    }
}

/// The thread ends if its inbox is dropped unused.
fn start_one<E: Executor>(
    id: ShardId,
    cpu: Option<usize>,
    common: Arc<Common>,
    handles: &mut Vec<JoinHandle<()>>,
) -> Result<Sender<Launch>, StartError> {
    let ((inbox, launches), (report, outcome)) = (mpsc::channel::<Launch>(), mpsc::channel());
    // The thread is pinned first, so that all its memory comes from its own NUMA node.
    let run = move || match pin(cpu).and_then(|()| E::new(id, common).map_err(E::explain)) {
        Err(error) => drop(report.send(error)),
        Ok((executor, io)) => {
            drop(report);
            if let Ok(launch) = launches.recv() {
                launch.run(executor, io);
            }
        }
    };
    let thread = thread::Builder::new().name(format!("shard-{}", id.0));
    handles.push(thread.spawn(run).map_err(E::explain)?);
    outcome.recv().map_or(Ok(inbox), Err)
}

fn pin(cpu: Option<usize>) -> Result<(), StartError> {
    let refused = cpu.filter(|&id| !core_affinity::set_for_current(CoreId { id }));
    refused.map_or(Ok(()), |cpu| Err(StartError::Pin(cpu)))
}
