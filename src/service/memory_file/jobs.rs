//! Runs one job for each store, all at once.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;

use core_affinity::CoreId;

use crate::service::progress::Progress;
use crate::store::Store;

/// Runs `job` on each store's own CPU, and so with its own memory. If a thread cannot be had, no
/// job begins. `done` counts the items so far, of `total`.
pub fn run<O: Send>(
    cpus: &[Option<usize>],
    stores: Vec<Store>,
    job: impl Fn(Store) -> O + Sync,
    (verb, total, done): (&str, u64, impl Fn() -> u64),
) -> io::Result<Vec<O>> {
    thread::scope(|scope| {
        let (job, (running, all_done)) = (&job, mpsc::channel::<()>());
        let spawn = |&cpu: &Option<usize>| {
            let ((inbox, input), running) = (mpsc::channel(), running.clone());
            let thread = thread::Builder::new().spawn_scoped(scope, move || {
                let _running = running;
                if let Some(id) = cpu.filter(|&id| !core_affinity::set_for_current(CoreId { id })) {
                    tracing::warn!("{verb} a shard on any CPU, since CPU {id} cannot be had");
                }
                input.recv().ok().map(job)
            });
            Ok((inbox, thread?))
        };
        let threads = cpus.iter().map(spawn).collect::<io::Result<Vec<_>>>()?;
        threads.iter().zip(stores).for_each(|((inbox, _), store)| drop(inbox.send(store)));
        drop(running);

        let (mut progress, mut before) = (Progress::new(), 0);
        while all_done.recv_timeout(Progress::INTERVAL / 4) == Err(RecvTimeoutError::Timeout) {
            if std::mem::replace(&mut before, done()) < before {
                progress.tick(format_args!("{verb} the cache: {before} of {total} items"));
            }
        }
        Ok(threads.into_iter().filter_map(|(_, thread)| thread.join().ok()?).collect())
    })
}
