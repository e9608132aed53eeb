//! The keys that are wanted, in batches, and no faster than `--rate` allows.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;

use super::listing::Listing;
use crate::monitor::Error;

/// A batch's commands, and the target's replies, fit the smallest buffers that sockets have.
const BATCH_KEYS: usize = 1000;
const BATCH_KEY_BYTES: usize = 24 << 10;

/// Under `--rate`, batches are small enough for this many a second.
const PACED_BATCHES_PER_SEC: u32 = 50;

pub struct Batches<'a> {
    listing: Option<Listing>,
    prefixes: &'a [OsString],
    rate: Option<NonZeroU32>,
    not_before: Instant,
    bar: &'a ProgressBar,
}

impl<'a> Batches<'a> {
    pub fn new(
        listing: Listing,
        prefixes: &'a [OsString],
        rate: Option<NonZeroU32>,
        bar: &'a ProgressBar,
    ) -> Self {
        Self { listing: Some(listing), prefixes, rate, not_before: Instant::now(), bar }
    }

    /// Waits for the next batch. After an error there is none.
    pub fn next(&mut self) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let keys = self.read().inspect_err(|_| self.end())?;
        if let Some(rate) = self.rate {
            // Time that was lost is not made up for by a burst.
            let due = self.not_before + Duration::from_secs(keys.len() as u64) / rate.get();
            self.not_before = due.max(Instant::now());
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(Some(keys).filter(|keys| !keys.is_empty()))
    }

    pub fn end(&mut self) {
        self.listing = None;
    }

    fn read(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let is_wanted = |key: &[u8]| {
            self.prefixes.is_empty()
                || self.prefixes.iter().any(|text| key.starts_with(text.as_encoded_bytes()))
        };
        let paced_keys = self.rate.map(|rate| rate.get().div_ceil(PACED_BATCHES_PER_SEC) as usize);
        let most_keys = BATCH_KEYS.min(paced_keys.unwrap_or(BATCH_KEYS));
        let (mut keys, mut key_bytes) = (Vec::with_capacity(most_keys), 0);
        while keys.len() < most_keys
            && key_bytes < BATCH_KEY_BYTES
            && let Some(listing) = &mut self.listing
            && let Some(key) = listing.next_key()?
        {
            self.bar.inc(1);
            if is_wanted(&key) {
                key_bytes += key.len();
                keys.push(key);
            }
        }
        Ok(keys)
    }
}
