//! What became of the listed items.

use std::fmt;

use crate::client::Error;

#[derive(Default)]
pub struct CopyCounts {
    pub copied: u64,
    /// TO had an item under the key already.
    pub present: u64,
    /// They expired, or were removed, between the listing and the read.
    pub gone: u64,
    /// Their values are marked stale, or only hold a place for a lease.
    pub stale: u64,
    failed: u64,
    first_failure: Option<Error>,
}

impl CopyCounts {
    pub fn fail(&mut self, items: u64, why: Error) {
        self.failed += items;
        self.first_failure.get_or_insert(why);
    }

    /// An error if any item has failed.
    pub fn verdict(self) -> Result<(), Error> {
        let failure = |why| Err(Error(format!("some items failed; first, {why}")));
        self.first_failure.map_or(Ok(()), failure)
    }

    pub fn add(&mut self, other: Self) {
        self.copied += other.copied;
        self.present += other.present;
        self.gone += other.gone;
        self.stale += other.stale;
        other.first_failure.into_iter().for_each(|why| self.fail(other.failed, why));
    }
}

impl fmt::Display for CopyCounts {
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
