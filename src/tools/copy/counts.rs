//! What became of the source's items.

use std::{fmt, thread};

use crate::client::Error;

#[derive(Debug, Default)]
pub struct Counts {
    pub copied: u64,
    /// The target has a value of its own, or has deleted the key.
    pub present: u64,
    /// They expired, or were removed, between the listing and the read.
    pub gone: u64,
    /// Their values are marked stale, or only hold a place for a lease.
    pub stale: u64,
    pub failed: u64,
    first_failure: Option<String>,
}

impl Counts {
    pub(super) fn fail(&mut self, items: u64, why: impl FnOnce() -> String) {
        if items > 0 {
            self.failed += items;
            self.first_failure.get_or_insert_with(why);
        }
    }

    /// Any failed item makes it an error.
    pub(super) fn verdict(&self) -> Result<(), Error> {
        let failure = |why| Err(Error(format!("some items failed; first, {why}")));
        self.first_failure.as_ref().map_or(Ok(()), failure)
    }

    fn add(&mut self, other: Self) {
        self.copied += other.copied;
        self.present += other.present;
        self.gone += other.gone;
        self.stale += other.stale;
        self.failed += other.failed;
        self.first_failure = self.first_failure.take().or(other.first_failure);
    }
}

impl fmt::Display for Counts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { copied, present, gone, stale, failed, .. } = self;
        let skipped = present + gone + stale;
        write!(f, "{copied} copied, {skipped} skipped")?;
        if skipped > 0 {
            write!(f, " ({present} already there, {gone} gone meanwhile, {stale} stale)")?;
        }
        write!(f, ", {failed} failed")
    }
}

/// Runs each worker on a thread of its own. Returns the sum of their counts, and the first error.
pub fn in_parallel<W: Send>(
    workers: Vec<W>,
    work: impl Fn(W, &mut Counts) -> Result<(), Error> + Sync,
) -> (Counts, Result<(), Error>) {
    let run = &|worker| {
        let mut counts = Counts::default();
        let result = work(worker, &mut counts);
        (counts, result)
    };
    thread::scope(|scope| {
        let threads = Vec::from_iter(workers.into_iter().map(|one| scope.spawn(move || run(one))));
        let (mut sum, mut first) = (Counts::default(), Ok(()));
        for thread in threads {
            let (counts, result) = thread.join().expect("a panic ends the process");
            sum.add(counts);
            first = first.and(result);
        }
        (sum, first)
    })
}
