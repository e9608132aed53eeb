//! The listed keys in batches, for several workers, and no faster than `--rate` allows.

use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::counts::{self, Counts};
use super::listing::Listing;
use super::meta::MOST_KEY_BYTES;
use super::source::Source;
use super::{Args, say};
use crate::client::Error;

const MOST_ITEM_BYTES: u64 = 512 << 10;

/// Under `--rate`, batches are small enough for this many a second.
const PACED_BATCHES_PER_SEC: u32 = 50;

const BAR: &str = "{wide_bar} {human_pos} of {human_len} keys, {eta} left";

/// Without a terminal, a line takes the place of the bar this often.
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);

pub struct Batches {
    listing: Option<Listing>,
    most_keys: usize,
    rate: Option<NonZeroU32>,
    not_before: Instant,
    bar: ProgressBar,
    last_line: Instant,
}

impl Batches {
    pub fn list(source: &Source, args: &Args) -> Result<Self, Error> {
        let listing = Listing::take(source.endpoint.connect()?, |key| args.wants(key))?;
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let paced_keys = args.rate.map(|rate| rate.get().div_ceil(PACED_BATCHES_PER_SEC) as usize);
        Ok(Self {
            bar: ProgressBar::new(listing.len()).with_style(style),
            listing: Some(listing),
            most_keys: source.most_reads().min(paced_keys.unwrap_or(usize::MAX)),
            rate: args.rate,
            not_before: Instant::now(),
            last_line: Instant::now(),
        })
    }

    /// Has each worker copy batches on a thread of its own. All stop when one fails or says false.
    pub fn share<W: Send>(
        self,
        workers: Vec<W>,
        copy: impl Fn(&mut W, &[&[u8]], &mut Counts) -> Result<bool, Error> + Sync,
    ) -> (Counts, Result<(), Error>) {
        let batches = Mutex::new(self);
        let batches = || batches.lock().unwrap_or_else(PoisonError::into_inner);
        let outcome = counts::in_parallel(workers, |mut worker, counts| {
            let mut work = || loop {
                let keys = batches().next()?;
                let keys = Vec::from_iter(keys.iter().map(Vec::as_slice));
                if keys.is_empty() || !copy(&mut worker, &keys, counts)? {
                    return Ok(());
                }
            };
            let result = work();
            batches().listing = None;
            result
        });
        batches().bar.finish_and_clear();
        outcome
    }

    /// Waits for the next batch, which is empty at the end.
    fn next(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let (mut keys, mut key_bytes, mut item_bytes) = (Vec::new(), 0, 0);
        while keys.len() < self.most_keys
            && key_bytes < MOST_KEY_BYTES
            && item_bytes < MOST_ITEM_BYTES
            && let Some(listing) = &mut self.listing
            && let Some((key, size)) = listing.next()?
        {
            (key_bytes, item_bytes) = (key_bytes + key.len(), item_bytes + u64::from(size));
            keys.push(key);
        }
        self.bar.inc(keys.len() as u64);
        if self.bar.is_hidden() && self.last_line.elapsed() >= PROGRESS_INTERVAL {
            self.last_line = Instant::now();
            say(format_args!("{} of {} keys", self.bar.position(), self.bar.length().unwrap_or(0)));
        }
        if let Some(rate) = self.rate {
            // Time that was lost is not made up for by a burst.
            let due = self.not_before + Duration::from_secs(keys.len() as u64) / rate.get();
            self.not_before = due.max(Instant::now());
            std::thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(keys)
    }
}
