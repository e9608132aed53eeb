//! What became of the keys that the source listed.

use std::fmt;

#[derive(Debug, Default)]
pub struct Counts {
    pub copied: u64,
    /// The target has a value of its own.
    pub present: u64,
    /// They expired, or were removed, between the listing and the read.
    pub gone: u64,
    /// Their values are marked stale, or only hold a place for a lease.
    pub stale: u64,
    failed: u64,
    first_failure: Option<String>,
}

impl Counts {
    pub fn fail(&mut self, why: impl FnOnce() -> String) {
        self.failed += 1;
        self.first_failure.get_or_insert_with(why);
    }

    pub fn add(&mut self, other: Self) {
        self.copied += other.copied;
        self.present += other.present;
        self.gone += other.gone;
        self.stale += other.stale;
        self.failed += other.failed;
        self.first_failure = self.first_failure.take().or(other.first_failure);
    }

    pub fn first_failure(&self) -> Option<&str> {
        self.first_failure.as_deref()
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
