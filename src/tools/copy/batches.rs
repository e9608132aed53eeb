//! The bulk copy: the listed keys go to several workers in batches, no faster than `--rate` allows.

use std::ffi::OsString;
use std::num::NonZeroU32;
use std::sync::{Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};

use super::counts::CopyCounts;
use super::listing::{KeyBands, SortedKeys};
use super::prompt::{REPORT_INTERVAL, say};
use super::remote::Remote;
use super::source::SourceServer;
use crate::client::Error;

/// No reply is read until a batch is sent, so its commands must fit the smallest socket buffers.
const MOST_KEY_BYTES: usize = 24 << 10;
const MOST_ITEM_BYTES: u64 = 512 << 10;

/// Workers, and keys in a batch. One connection's writes take effect in order, so only several can
/// keep many shards busy.
const WIDTH: (usize, usize) = (8, 1000);

/// memcached takes memory for each value that it reads from extstore, and evicts to get it.
const EXTSTORE_WIDTH: (usize, usize) = (2, 4);

/// Under `--rate`, batches are small enough for this many a second.
const PACED_BATCHES_PER_SEC: u32 = 50;

const BAR: &str = "{wide_bar} {human_pos} of {human_len} keys, {eta} left";

/// Which keys to copy, how fast and in which order.
pub struct BulkOptions {
    pub prefixes: Vec<OsString>,
    pub rate: Option<NonZeroU32>,
    pub hottest_last: bool,
}

pub struct Batches {
    keys: SortedKeys,
    pub workers: usize,
    most_keys: usize,
    rate: Option<NonZeroU32>,
    not_before: Instant,
    bar: ProgressBar,
    reported_at: Instant,
}

impl Batches {
    pub fn list(source: &SourceServer, options: &BulkOptions) -> Result<Self, Error> {
        let BulkOptions { ref prefixes, rate, hottest_last } = *options;
        let wants = |key: &[u8]| {
            prefixes.is_empty() || prefixes.iter().any(|it| key.starts_with(it.as_encoded_bytes()))
        };
        let bands = KeyBands::list(&mut Remote::connect(source.connector)?, wants)?;
        let keys = bands.into_sorted(hottest_last)?;
        let has_extstore = source.stats.count("extstore_limit_maxbytes") > 0;
        let (workers, most_keys) =
            if has_extstore && source.is_memcached() { EXTSTORE_WIDTH } else { WIDTH };
        let paced_keys = rate.map(|rate| rate.get().div_ceil(PACED_BATCHES_PER_SEC) as usize);
        let most_keys = most_keys.min(paced_keys.unwrap_or(usize::MAX));
        let style = ProgressStyle::with_template(BAR).expect("the template is valid");
        let (bar, now) = (ProgressBar::new(keys.total).with_style(style), Instant::now());
        Ok(Self { keys, workers, most_keys, rate, not_before: now, bar, reported_at: now })
    }

    /// Has each worker copy batches on a thread of its own. All stop when one fails.
    pub fn share<W: Send>(
        self,
        workers: Vec<W>,
        copy: impl Fn(&mut W, &[Vec<u8>], &mut CopyCounts) -> Result<(), Error> + Sync,
    ) -> (CopyCounts, Result<(), Error>) {
        let batches = Mutex::new(self);
        let batches = || batches.lock().unwrap_or_else(PoisonError::into_inner);
        let work = &|mut worker| {
            let mut counts = CopyCounts::default();
            let mut copy_all = || loop {
                let keys = batches().next()?;
                if keys.is_empty() {
                    return Ok(());
                }
                copy(&mut worker, &keys, &mut counts)?;
            };
            let result = copy_all();
            batches().keys = SortedKeys::default();
            (counts, result)
        };
        let (mut sum, mut first) = (CopyCounts::default(), None);
        thread::scope(|scope| {
            let threads = workers.into_iter().map(|worker| scope.spawn(move || work(worker)));
            for thread in Vec::from_iter(threads) {
                let (counts, result) = thread.join().expect("a panic ends the process");
                sum.add(counts);
                first = first.take().or(result.err());
            }
        });
        batches().bar.finish_and_clear();
        (sum, first.map_or(Ok(()), Err))
    }

    /// Waits for the next batch, which is empty at the end.
    fn next(&mut self) -> Result<Vec<Vec<u8>>, Error> {
        let (mut keys, mut key_bytes, mut item_bytes) = (Vec::new(), 0, 0);
        while keys.len() < self.most_keys
            && key_bytes < MOST_KEY_BYTES
            && item_bytes < MOST_ITEM_BYTES
            && let Some((key, size)) = self.keys.next()?
        {
            (key_bytes, item_bytes) = (key_bytes + key.len(), item_bytes + u64::from(size));
            keys.push(key);
        }
        self.bar.inc(keys.len() as u64);
        if self.bar.is_hidden() && self.reported_at.elapsed() >= REPORT_INTERVAL {
            self.reported_at = Instant::now();
            say(format_args!("{} of {} keys", self.bar.position(), self.bar.length().unwrap_or(0)));
        }
        if let Some(rate) = self.rate {
            // Time that was lost is not made up for by a burst.
            let due = self.not_before + Duration::from_secs(keys.len() as u64) / rate.get();
            self.not_before = due.max(Instant::now());
            thread::sleep(due.saturating_duration_since(Instant::now()));
        }
        Ok(keys)
    }
}
