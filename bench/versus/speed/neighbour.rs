//! A busy neighbour: a thread that wants all of one CPU and never waits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{hint, thread};

use core_affinity::CoreId;

use crate::Result;

/// Runs `work` while a neighbour spins on `cpu`.
pub fn beside<T>(cpu: usize, work: impl FnOnce() -> Result<T>) -> Result<T> {
    /// Sends the neighbour away even if `work` panics.
    struct Notice<'a>(&'a AtomicBool);
    impl Drop for Notice<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    thread::scope(|scope| {
        let notice = Notice(&done);
        let neighbour = scope.spawn(|| {
            let pinned = core_affinity::set_for_current(CoreId { id: cpu });
            while pinned && !done.load(Ordering::Relaxed) {
                hint::black_box(());
            }
            pinned
        });
        let result = work();
        drop(notice);
        match neighbour.join().expect("spinning cannot panic") {
            true => result,
            false => Err(format!("cannot pin the busy neighbour to CPU {cpu}").into()),
        }
    })
}
