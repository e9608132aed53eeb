//! What the flash tier counts since the last reset.

#[derive(Clone, Copy, Debug)]
pub enum Counter {
    /// Requests that needed a value from flash, found or not.
    Fetch,
    Miss,
    BadChecksum,
    /// Reads whose bytes nobody came back for.
    Abandoned,
    NoMemory,
    Timeout,
    IoError,
    Recached,
    ItemRead,
    BytesRead,
    ItemWritten,
    BytesWritten,
    /// How far the log's head has moved, padding and all.
    BytesAllocated,
    /// Live items at the log's tail that were written again, and that could not be read for that.
    Rescued,
    RescueFailed,
    /// Live items at the tail that were not worth writing again.
    NotRescued,
    /// Records that no stub points at any more, for whatever reason.
    BytesFreed,
    /// Live items that were dropped from flash.
    ItemEvicted,
    BytesEvicted,
    /// Items that were evicted from memory because the disk was behind, or because of the cap.
    SkippedBusy,
    SkippedThrottled,
}

#[derive(Clone, Debug, Default)]
pub struct FlashCounters([u64; Counter::SkippedThrottled as usize + 1]);

impl FlashCounters {
    pub fn count(&mut self, counter: Counter) {
        self.add(counter, 1);
    }

    pub fn add(&mut self, counter: Counter, amount: u64) {
        self.0[counter as usize] += amount;
    }

    pub fn of(&self, counter: Counter) -> u64 {
        self.0[counter as usize]
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, term)| *sum += term);
    }
}
