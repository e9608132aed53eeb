//! What else goes on while a load is measured: busy programs, and writers of large values.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{hint, thread};

use crate::cpus::CpuList;
use crate::server::Server;
use crate::{Result, client};

pub const LARGE_VALUE_BYTES: usize = 5_000_000;

/// Runs `work` while `count` threads each want all of a CPU among `cpus`.
pub fn beside_spinners<T>(
    count: usize,
    cpus: &CpuList,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let spin = |_, goes_on: &dyn Fn() -> bool| {
        cpus.confine_thread()?;
        while goes_on() {
            hint::black_box(());
        }
        Ok(())
    };
    beside(count, spin, work)
}

/// Runs `work` while `count` clients each set one large value after another.
pub fn beside_writers<T>(
    count: usize,
    server: &Server,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    let write = |number, goes_on: &dyn Fn() -> bool| {
        let (mut client, mut set) = (server.client()?, Vec::new());
        client::write_set(
            &mut set,
            &format!("large{number}"),
            0,
            "",
            &vec![b'v'; LARGE_VALUE_BYTES],
        );
        while goes_on() {
            client.send(&set)?;
            if client.refusals(1)? > 0 {
                return Err(format!("{} refused a large value", server.name).into());
            }
        }
        Ok(())
    };
    beside(count, write, work)
}

/// Each neighbour is told its number, and how to learn whether `work` still goes on.
fn beside<T>(
    count: usize,
    neighbour: impl Fn(usize, &dyn Fn() -> bool) -> Result<()> + Sync,
    work: impl FnOnce() -> Result<T>,
) -> Result<T> {
    /// Sends the neighbours away even if `work` panics.
    struct Notice<'a>(&'a AtomicBool);
    impl Drop for Notice<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (done, neighbour) = (&AtomicBool::new(false), &neighbour);
    thread::scope(|scope| {
        let notice = Notice(done);
        let start =
            |number| scope.spawn(move || neighbour(number, &|| !done.load(Ordering::Relaxed)));
        let neighbours: Vec<_> = (0..count).map(start).collect();
        let result = work();
        drop(notice);
        neighbours.into_iter().try_for_each(|it| it.join().expect("a neighbour panicked"))?;
        result
    })
}
