//! Pieces of values to learn from, and the messages between a store and the trainer.

use std::fmt;
use std::sync::Weak;
use std::sync::mpsc::{Receiver, SyncSender};

use super::dictionary::Dictionary;
use crate::op::ShardId;

/// A longer value gives only a piece, so that a full set of samples has hundreds of keys.
pub const LONGEST_SAMPLE_BYTES: usize = 4 << 10;

/// What a sample takes beside its bytes, in a list and in the trainer's set of keys.
const OVERHEAD_BYTES: usize = 32;

#[derive(Default)]
pub struct Samples {
    bytes: Vec<u8>,
    /// The hash of each sample's key, and where the sample ends.
    ends: Vec<(u64, usize)>,
}

impl Samples {
    pub fn push(&mut self, key: u64, sample: &[u8]) {
        self.bytes.extend_from_slice(sample);
        self.ends.push((key, self.bytes.len()));
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &[u8])> + Clone {
        self.ends.iter().scan(0, |start, &(key, end)| {
            Some((key, &self.bytes[std::mem::replace(start, end)..end]))
        })
    }

    pub fn memory_bytes(&self) -> usize {
        self.bytes.len() + self.ends.len() * OVERHEAD_BYTES
    }
}

impl fmt::Debug for Samples {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} samples", self.ends.len())
    }
}

/// From a store to the trainer.
#[derive(Debug)]
pub struct SampleBatch {
    pub shard: ShardId,
    /// How many flushes the store had seen before it took these samples.
    pub flushes: u64,
    pub samples: Samples,
    /// What the store packs with, which may come from before a restart.
    pub dictionary: Weak<Dictionary>,
}

/// From the trainer to a store.
#[derive(Debug)]
pub enum Advice {
    /// Sample one value in this many.
    Stride(u32),
    /// Pack with this, unless the store has seen more flushes than its samples had. The reference
    /// is weak, so that a message which nobody reads keeps no dictionary alive.
    Pack { dictionary: Weak<Dictionary>, flushes: u64 },
}

/// A store's end of its two queues.
#[derive(Debug)]
pub struct TrainerLink {
    pub(super) batches: SyncSender<SampleBatch>,
    pub(super) advice: Receiver<Advice>,
}
