//! One core's glommio executor, with its two tasks: the driver, and maintenance on a queue of
//! few shares.
//!
//! Shares alone would let maintenance run for milliseconds at a time, and the driver sleeps in its
//! own ring, where glommio cannot interrupt it. So the two pass a baton, one slice at a time.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::rc::Rc;
use std::task::{Poll, Waker};
use std::time::Duration;

use glommio::{Latency, LocalExecutor, LocalExecutorBuilder, Placement, Shares};

use super::driver::Driver;
use super::io::Ring;
use crate::shard::Shard;

const MAINTENANCE_SHARES: usize = 50;

/// Both tasks yield by themselves, so the timer would only cost system calls.
const PREEMPT_TIMER: Duration = Duration::from_secs(3600);

/// glommio's own rings and buffers carry none of our I/O, so they are as small as they go.
const RING_DEPTH: usize = 8;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Task {
    #[default]
    Driver,
    Maintenance,
}

#[derive(Default)]
struct Baton {
    holder: Cell<Task>,
    /// The task that does not hold it.
    waiter: Cell<Option<Waker>>,
}

impl Baton {
    fn pass_to(&self, task: Task) {
        self.holder.set(task);
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    fn reaches(&self, task: Task) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            if self.holder.get() == task {
                return Poll::Ready(());
            }
            self.waiter.set(Some(context.waker().clone()));
            Poll::Pending
        })
    }
}

pub struct Executor(LocalExecutor);

impl Executor {
    /// Makes an executor for the calling thread, wherever that has been pinned.
    pub fn new() -> io::Result<Self> {
        let builder = LocalExecutorBuilder::new(Placement::Unbound).preempt_timer(PREEMPT_TIMER);
        builder
            .io_memory(0)
            .ring_depth(RING_DEPTH)
            .make()
            .map(Self)
            .map_err(|error| io::Error::other(error.to_string()))
    }

    /// Serves until the process ends, or the ring fails.
    pub fn run(self, mut driver: Driver<Ring>, shard: Shard) -> io::Error {
        let (shard, baton) = (Rc::new(RefCell::new(shard)), Rc::new(Baton::default()));
        self.0.run(async move {
            let shares = Shares::Static(MAINTENANCE_SHARES);
            let queue =
                glommio::executor().create_task_queue(shares, Latency::NotImportant, "maintenance");
            match glommio::spawn_local_into(maintain(shard.clone(), baton.clone()), queue) {
                Ok(task) => drop(task.detach()),
                Err(error) => return io::Error::other(error.to_string()),
            }
            loop {
                let turn = driver.turn(&mut shard.borrow_mut());
                match turn {
                    Ok(false) => {}
                    Ok(true) => {
                        baton.pass_to(Task::Maintenance);
                        baton.reaches(Task::Driver).await;
                    }
                    Err(error) => return error,
                }
            }
        })
    }
}

async fn maintain(shard: Rc<RefCell<Shard>>, baton: Rc<Baton>) {
    loop {
        baton.reaches(Task::Maintenance).await;
        shard.borrow_mut().maintain();
        baton.pass_to(Task::Driver);
    }
}
