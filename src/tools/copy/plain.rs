//! A plain copy: `mg` each batch of keys from FROM, and `ms` each item in add mode to TO.

use std::mem::take;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::batches::{Batches, BulkOptions};
use super::counts::CopyCounts;
use super::prompt::say;
use super::reading::{ReadItem, read_items};
use super::remote::{Remote, quote};
use super::room::FreeMemory;
use super::source::SourceServer;
use crate::client::{Connector, Error, Stats};

/// A worker waits for TO's replies once it has queued about this much.
const ROUND_BYTES: u64 = 64 << 10;

/// A longer TTL must be given as a Unix time.
const LONGEST_RELATIVE_SECS: u64 = 30 * 24 * 60 * 60;

pub fn run(source: &SourceServer, target: &CopyTarget, options: &BulkOptions) -> Result<(), Error> {
    source.check_listing()?;
    let (begun, batches) = (Instant::now(), Batches::list(source, options)?);
    let worker = |_| Ok((Remote::connect(source.connector)?, Remote::connect(target.connector)?));
    let workers = (0..batches.workers).map(worker).collect::<Result<_, Error>>()?;
    let (counts, result) = batches
        .share(workers, |(from, to), keys, counts| copy_batch(from, to, target, keys, counts));
    say(format_args!("{counts}, in {:.1} s", begun.elapsed().as_secs_f64()));
    result.map_err(|error| Error(format!("{error}. To go on from here, run it with --merge")))?;
    source.report_evictions(&Remote::connect(source.connector)?.ask("stats")?);
    counts.verdict()
}

fn copy_batch(
    from: &mut Remote,
    to: &mut Remote,
    target: &CopyTarget,
    keys: &[Vec<u8>],
    counts: &mut CopyCounts,
) -> Result<(), Error> {
    let (mut queued, mut cost_bytes) = (Vec::new(), 0);
    read_items(from, keys, |index, item| {
        let key = &keys[index][..];
        match item {
            ReadItem::Gone => counts.gone += 1,
            ReadItem::Stale => counts.stale += 1,
            ReadItem::Refused(error) => counts.fail(1, error),
            ReadItem::Found { value, .. } if value.len() as u64 > target.max_value_bytes => {
                let why = format!("the value of {} is larger than the target's -I", quote(key));
                counts.fail(1, Error(why));
            }
            ReadItem::Found { value, flags, ttl_secs } => {
                let (len, exptime) = (value.len(), target.exptime(ttl_secs.into()));
                to.queue("ms", key, format_args!(" {len} ME F{flags} T{exptime}"));
                to.connection.output().extend(value);
                to.connection.output().extend(b"\r\n");
                queued.push(key);
                cost_bytes += FreeMemory::cost_bytes(key.len() + len);
            }
        }
        if cost_bytes >= ROUND_BYTES {
            target.store(to, &take(&mut queued), take(&mut cost_bytes), counts)?;
        }
        Ok(())
    })?;
    target.store(to, &queued, cost_bytes, counts)
}

pub struct CopyTarget<'a> {
    connector: &'a Connector,
    /// Its Unix time, and when it was that.
    clock: (u64, Instant),
    /// A larger value is never offered, since refusing it would make TO drop its own.
    max_value_bytes: u64,
    /// `None` if TO may evict, or cannot.
    memory: Option<Mutex<FreeMemory>>,
}

impl<'a> CopyTarget<'a> {
    pub fn inspect(connector: &'a Connector, merge: bool, evict: bool) -> Result<Self, Error> {
        let mut to = Remote::connect(connector)?;
        let (stats, settings) = to.inspect()?;
        if stats.count("following") > 0 {
            return Err(to.error("follows another server: wait until that has ended"));
        }
        let guess = || stats.sum(Stats::WRITE_COUNTERS) + stats.count("curr_items") > 0;
        if !merge && stats.get("written").map_or_else(guess, |written| written != "0") {
            return Err(to.error(
                "has been written to, so a copy could bring back what clients deleted there: \
                 restart it empty, or pass --merge",
            ));
        }
        let is_guarded = !evict && settings.get("evictions") != Some("off");
        Ok(Self {
            connector,
            clock: (stats.count("time"), Instant::now()),
            max_value_bytes: settings.count("item_size_max"),
            memory: is_guarded.then(|| Mutex::new(FreeMemory::new(to, &stats))),
        })
    }

    /// Sends the `ms` commands that are queued for `keys`, if there is room for their items.
    fn store(
        &self,
        to: &mut Remote,
        keys: &[&[u8]],
        cost_bytes: u64,
        counts: &mut CopyCounts,
    ) -> Result<(), Error> {
        self.memory().map_or(Ok(()), |mut memory| memory.claim(cost_bytes))?;
        for key in keys {
            match &to.line()?[..] {
                [b'H', b'D', ..] => counts.copied += 1,
                [b'N', b'S', ..] => counts.present += 1,
                line if line.starts_with(b"SERVER_ERROR") => counts.fail(1, to.refused(key, line)),
                line => return Err(to.refused(key, line)),
            }
        }
        self.memory().into_iter().for_each(|mut memory| memory.release(cost_bytes));
        Ok(())
    }

    fn memory(&self) -> Option<MutexGuard<'_, FreeMemory>> {
        self.memory.as_ref().map(|memory| memory.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn exptime(&self, ttl_secs: u64) -> u64 {
        let (unix_secs, then) = self.clock;
        match ttl_secs {
            ..=LONGEST_RELATIVE_SECS => ttl_secs,
            _ => (unix_secs + then.elapsed().as_secs() + ttl_secs).min(i32::MAX as u64),
        }
    }
}
