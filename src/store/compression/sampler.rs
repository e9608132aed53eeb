//! A store's side of learning: it sends samples to the trainer, and hears of new dictionaries.
//!
//! It never waits. While the trainer's queue is full, values go unsampled.

use std::mem;
use std::sync::mpsc::TrySendError;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::dictionary::Dictionary;
use super::samples::{Advice, LONGEST_SAMPLE_BYTES, SampleBatch, Samples, TrainerLink};
use crate::op::{KeyHash, ShardId, Time};

/// A batch is sent when it has this size, or when its first sample has waited this long.
const BATCH_BYTES: usize = 32 << 10;
const BATCH_DELAY: Duration = Duration::from_millis(10);

#[derive(Debug)]
pub struct ValueSampler {
    link: TrainerLink,
    shard: ShardId,
    flushes: u64,
    stride: u32,
    /// How many values to pass over before the next sample.
    skips: u32,
    rng: fastrand::Rng,
    samples: Samples,
    due: Option<Time>,
}

impl ValueSampler {
    pub fn new(link: TrainerLink, shard: ShardId) -> Self {
        let (rng, samples) = (fastrand::Rng::with_seed(shard.0.into()), Samples::default());
        Self { link, shard, flushes: 0, stride: 1, skips: 0, rng, samples, due: None }
    }

    #[inline]
    pub fn offer(&mut self, hash: KeyHash, value: &[u8], now: Time) {
        match self.skips.checked_sub(1) {
            Some(skips) => self.skips = skips,
            None if self.is_full() => {}
            None => self.take(hash, value, now),
        }
    }

    #[cold]
    fn take(&mut self, hash: KeyHash, value: &[u8], now: Time) {
        let len = value.len().min(LONGEST_SAMPLE_BYTES);
        self.samples.push(hash.store_bits(), &value[self.rng.usize(..=value.len() - len)..][..len]);
        self.skips = self.rng.u32(..2 * self.stride - 1);
        self.due = if self.is_full() { Some(now) } else { self.due.or(Some(now + BATCH_DELAY)) };
    }

    pub fn is_full(&self) -> bool {
        self.samples.memory_bytes() >= BATCH_BYTES
    }

    /// When [`Self::send`] is to be called.
    #[inline]
    pub fn due(&self) -> Option<Time> {
        self.due
    }

    pub fn send(&mut self, dictionary: Weak<Dictionary>, now: Time) {
        let (shard, flushes, samples) = (self.shard, self.flushes, mem::take(&mut self.samples));
        self.due = None;
        let sent = self.link.batches.try_send(SampleBatch { shard, flushes, samples, dictionary });
        if let Err(TrySendError::Full(batch)) = sent {
            (self.samples, self.due) = (batch.samples, Some(now + BATCH_DELAY));
        }
    }

    /// Reads the trainer's messages, and returns the newest dictionary among them.
    pub fn receive(&mut self) -> Option<Arc<Dictionary>> {
        let mut newest = None;
        for advice in self.link.advice.try_iter() {
            match advice {
                Advice::Stride(stride) => self.stride = stride,
                Advice::Pack { dictionary, flushes } if flushes >= self.flushes => {
                    (newest, self.flushes) = (dictionary.upgrade(), flushes);
                }
                Advice::Pack { .. } => {}
            }
        }
        newest
    }

    /// Drops the samples. The next batch, which is due at once, has the trainer drop its own.
    pub fn flush(&mut self, now: Time) {
        self.flushes += 1;
        (self.samples, self.due, self.stride, self.skips) = (Samples::default(), Some(now), 1, 0);
    }
}
