//! Running one job for each shard, and telling the log and the supervisor when that takes long.

use std::fmt;
use std::io;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

use core_affinity::CoreId;

const INTERVAL: Duration = Duration::from_secs(2);

pub struct Jobs {
    cpus: Vec<Option<usize>>,
    /// Asks the supervisor for more time, with a line that says what for.
    extend_timeout: fn(&str),
    last_line: Instant,
}

impl Jobs {
    pub fn new(cpus: &[Option<usize>], extend_timeout: fn(&str)) -> Self {
        Self { cpus: cpus.to_vec(), extend_timeout, last_line: Instant::now() }
    }

    pub fn len(&self) -> usize {
        self.cpus.len()
    }

    /// Starts a new piece of work, which says nothing unless it is long.
    pub fn restart(&mut self) {
        self.last_line = Instant::now();
    }

    pub fn tick(&mut self, line: fmt::Arguments<'_>) {
        if self.last_line.elapsed() >= INTERVAL {
            self.restart();
            tracing::info!("{line}");
            (self.extend_timeout)(&line.to_string());
        }
    }

    /// Runs `job` on all `inputs` at once, each on its shard's CPU and so with its shard's memory.
    /// If a thread cannot be had, no job begins. `done` counts the items so far, of `total`.
    pub fn run<I: Send, O: Send>(
        &mut self,
        inputs: Vec<I>,
        job: impl Fn(I) -> O + Sync,
        (verb, total, done): (&str, u64, impl Fn() -> u64),
    ) -> io::Result<Vec<O>> {
        thread::scope(|scope| {
            let (job, (running, all_done)) = (&job, mpsc::channel::<()>());
            let spawn = |&cpu: &Option<usize>| {
                let ((inbox, input), running) = (mpsc::channel(), running.clone());
                let thread = thread::Builder::new().spawn_scoped(scope, move || {
                    let _running = running;
                    cpu.map(|id| core_affinity::set_for_current(CoreId { id }));
                    input.recv().ok().map(job)
                });
                Ok((inbox, thread?))
            };
            let threads = self.cpus.iter().map(spawn).collect::<io::Result<Vec<_>>>()?;
            threads.iter().zip(inputs).for_each(|((inbox, _), input)| drop(inbox.send(input)));
            drop(running);

            // Work that stands still gets no more time.
            let mut before = 0;
            while all_done.recv_timeout(INTERVAL / 4) == Err(RecvTimeoutError::Timeout) {
                if std::mem::replace(&mut before, done()) < before {
                    self.tick(format_args!("{verb} the cache: {before} of {total} items"));
                }
            }
            Ok(threads.into_iter().filter_map(|(_, thread)| thread.join().ok()?).collect())
        })
    }
}
