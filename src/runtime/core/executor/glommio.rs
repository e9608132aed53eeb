//! One core's glommio executor, with its two tasks: the driver, and maintenance on a queue of
//! few shares.
//!
//! Shares alone would let maintenance run for milliseconds at a time, and the driver sleeps in its
//! own ring, where glommio cannot interrupt it. So the two pass a baton, one slice at a time.

use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::io;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::thread;
use std::time::Duration;

use glommio::{GlommioError, Latency, LocalExecutor, LocalExecutorBuilder, Placement, Shares};
use nix::sys::mman::{MmapAdvise, madvise};
use nix::sys::resource::{Resource, getrlimit};
use nix::unistd::{SysconfVar, sysconf};

use super::Executor;
use crate::op::ShardId;
use crate::runtime::core::driver::Driver;
use crate::runtime::io::{Common, Refusal, Ring, unregister_buffers_made_by};
use crate::runtime::start_error::StartError;

const MAINTENANCE_SHARES: usize = 50;

/// Both tasks yield by themselves, so the timer would only cost system calls.
const PREEMPT_TIMER: Duration = Duration::from_secs(3600);

/// glommio's own rings and buffers carry none of our I/O, so they are as small as they go.
const RING_DEPTH: usize = 8;

/// glommio refuses to start with less, even as root.
const LEAST_MEMLOCK_BYTES: u64 = 512 << 10;

/// With this much of the memlock limit for each core, glommio may keep its buffers. Unregistering
/// them is slow on older kernels, which wait for an RCU grace period each time.
const AMPLE_MEMLOCK_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum ExecutorTask {
    #[default]
    Driver,
    Maintenance,
}

#[derive(Default)]
struct Baton {
    holder: Cell<ExecutorTask>,
    /// The task that does not hold it.
    waiter: Cell<Option<Waker>>,
}

impl Baton {
    fn pass_to(&self, task: ExecutorTask) {
        self.holder.set(task);
        if let Some(waiter) = self.waiter.take() {
            waiter.wake();
        }
    }

    fn reaches(&self, task: ExecutorTask) -> impl Future<Output = ()> {
        poll_fn(move |context| {
            if self.holder.get() == task {
                return Poll::Ready(());
            }
            self.waiter.set(Some(context.waker().clone()));
            Poll::Pending
        })
    }
}

pub struct Glommio(LocalExecutor);

impl Executor for Glommio {
    type Io = Ring;
    const IO_DRIVER: &str = "io_uring";

    fn new(id: ShardId, common: Arc<Common>) -> io::Result<(Self, Ring)> {
        let (memlock_bytes, _) = getrlimit(Resource::RLIMIT_MEMLOCK)?;
        let is_ample = memlock_bytes / common.cores() as u64 >= AMPLE_MEMLOCK_BYTES;
        // glommio panics where it cannot enter a ring or start its helper thread, so try both first.
        let ring = Ring::new(id, common)?;
        if memlock_bytes < LEAST_MEMLOCK_BYTES {
            return Err(io::Error::from_raw_os_error(libc::ENOMEM));
        }
        drop(thread::Builder::new().spawn(|| {})?.join());
        let executor = if is_ample { make() } else { unregister_buffers_made_by(make) }?;
        if !is_ample {
            executor.run(async { free_buffers() });
        }
        Ok((Self(executor), ring))
    }

    fn explain(error: io::Error) -> StartError {
        StartError::Uring(Refusal::of(&error))
    }

    fn run(self, driver: Driver<Ring>) -> io::Result<Driver<Ring>> {
        let (driver, baton) = (Rc::new(RefCell::new(driver)), Rc::new(Baton::default()));
        self.0.run(async move {
            let shares = Shares::Static(MAINTENANCE_SHARES);
            let queue =
                glommio::executor().create_task_queue(shares, Latency::NotImportant, "maintenance");
            let maintenance =
                glommio::spawn_local_into(maintain(Rc::downgrade(&driver), baton.clone()), queue)
                    .map_err(|error| io::Error::other(error.to_string()))?;
            while !driver.borrow().has_halted() {
                let wants_maintenance = driver.borrow_mut().turn()?;
                if wants_maintenance {
                    baton.pass_to(ExecutorTask::Maintenance);
                    baton.reaches(ExecutorTask::Driver).await;
                }
            }
            drop(maintenance);
            Ok(Rc::into_inner(driver).expect("maintenance holds it only for a slice").into_inner())
        })
    }
}

fn make() -> io::Result<LocalExecutor> {
    let builder = LocalExecutorBuilder::new(Placement::Unbound).preempt_timer(PREEMPT_TIMER);
    builder.io_memory(0).ring_depth(RING_DEPTH).make().map_err(|error| match error {
        GlommioError::IoError(error) => error,
        other => io::Error::other(other.to_string()),
    })
}

/// Takes glommio's buffers out of use for good, and returns their memory. No ring may have them.
#[allow(unsafe_code)]
fn free_buffers() {
    const BUFFERS: usize = 15;
    const BUFFER_BYTES: usize = 4096;
    if sysconf(SysconfVar::PAGE_SIZE) != Ok(Some(BUFFER_BYTES as _)) {
        return;
    }
    for _ in 0..BUFFERS {
        let mut buffer = ManuallyDrop::new(glommio::allocate_dma_buffer(BUFFER_BYTES));
        let page = NonNull::from(buffer.as_bytes_mut()).cast();
        // SAFETY: the buffer is one whole page of the heap, and is never used or freed again.
        if let Err(error) = unsafe { madvise(page, BUFFER_BYTES, MmapAdvise::MADV_DONTNEED) } {
            return tracing::debug!("glommio keeps its buffers ({error})");
        }
    }
}

async fn maintain(driver: Weak<RefCell<Driver<Ring>>>, baton: Rc<Baton>) {
    loop {
        baton.reaches(ExecutorTask::Maintenance).await;
        if let Some(driver) = driver.upgrade() {
            driver.borrow_mut().maintain();
        }
        baton.pass_to(ExecutorTask::Driver);
    }
}
