//! What became of a file's items.

use crate::store::NotRestored;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct LoadCounts {
    pub restored: u64,
    pub expired: u64,
    /// Ended by a delayed `flush_all` that came due while the server was down.
    pub flushed: u64,
    pub no_memory: u64,
    pub too_large: u64,
    /// Their values were on a flash tier that did not come back.
    pub no_flash: u64,
    /// In blocks that are damaged or were never written, or packed with a dictionary in one.
    pub lost: u64,
}

impl LoadCounts {
    pub(super) fn count(&mut self, outcome: Result<(), NotRestored>) {
        *match outcome {
            Ok(()) => &mut self.restored,
            Err(NotRestored::Expired) => &mut self.expired,
            Err(NotRestored::NoMemory) => &mut self.no_memory,
            Err(NotRestored::TooLarge) => &mut self.too_large,
            Err(NotRestored::NoFlash) => &mut self.no_flash,
            Err(NotRestored::Lost) => &mut self.lost,
        } += 1;
    }

    pub(super) fn add(&mut self, other: Self) {
        self.restored += other.restored;
        self.expired += other.expired;
        self.no_memory += other.no_memory;
        self.too_large += other.too_large;
        self.no_flash += other.no_flash;
    }

    /// Counts as lost whichever of a file's `items` nothing else accounts for.
    pub(super) fn out_of(self, items: u64) -> Self {
        let Self { restored, expired, flushed, no_memory, too_large, no_flash, lost: _ } = self;
        let known = restored + expired + flushed + no_memory + too_large + no_flash;
        Self { lost: items.saturating_sub(known), ..self }
    }
}
