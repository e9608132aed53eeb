//! A plain copy: `mg` each batch of keys from the source, and `ms` each item in add mode to the
//! target.

use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::batches::Batches;
use super::counts::Counts;
use super::meta::{self, Answer, Found, Reader};
use super::room::Room;
use super::server::{Endpoint, Server, quote};
use super::source::Source;
use super::{Args, say};
use crate::client::Error;

/// One connection's writes take effect in order, so only several can keep many shards busy.
const WORKERS: usize = 8;

/// A worker waits for the target's replies once it has sent about this much.
const ROUND_BYTES: u64 = 64 << 10;

/// A longer TTL must be given as a Unix time.
const LONGEST_RELATIVE_SECS: u32 = 30 * 24 * 60 * 60;

pub fn copy(from: &Endpoint, to: &Endpoint, args: &Args) -> Result<(), Error> {
    let (source, begun) = (Source::inspect(from)?, Instant::now());
    let target = &Target::inspect(to, args.evict)?;
    source.check_listing()?;
    let batches = Batches::list(&source, args)?;
    let worker = |_| Ok((Reader::new(from.connect()?), Adder::new(to.connect()?, target)));
    let workers = (0..source.workers(WORKERS)).map(worker).collect::<Result<_, Error>>()?;
    let (counts, result) = batches.share(workers, |(reader, adder), keys, counts| {
        copy_batch(reader, adder, keys, counts).map(|()| true)
    });
    say(format_args!("{counts}, in {:.1} s", begun.elapsed().as_secs_f64()));
    source.report_evictions();
    result.map_err(|error| Error(format!("{error}. Another run keeps what has arrived")))?;
    counts.verdict()
}

fn copy_batch(
    reader: &mut Reader,
    adder: &mut Adder,
    keys: &[&[u8]],
    counts: &mut Counts,
) -> Result<(), Error> {
    let mut added = Vec::new();
    reader.ask(keys)?;
    for &key in keys {
        match reader.answer(key)? {
            Answer::Missing => counts.gone += 1,
            Answer::Refused(error) => counts.fail(1, || error.to_string()),
            Answer::Found(found) if found.is_stale || found.is_leased && found.len == 0 => {
                counts.stale += 1
            }
            Answer::Found(found) if found.len > adder.target.max_value_bytes => {
                counts.fail(1, || too_large(key))
            }
            Answer::Found(found) => {
                added.push(key);
                if adder.add(key, found, reader.value()) >= ROUND_BYTES {
                    adder.send(&std::mem::take(&mut added), counts)?;
                }
            }
        }
    }
    reader.finish()?;
    adder.send(&added, counts)
}

pub fn too_large(key: &[u8]) -> String {
    format!("the value of {} is larger than the target's -I", quote(key))
}

struct Target {
    /// Its Unix time, and when it was that.
    clock: (u64, Instant),
    /// Offering a larger value would cost it its own.
    max_value_bytes: u32,
    room: Option<Mutex<Room>>,
}

impl Target {
    fn inspect(endpoint: &Endpoint, may_evict: bool) -> Result<Self, Error> {
        let mut server = endpoint.connect()?;
        let (stats, settings) = (server.ask("stats")?, server.ask("stats settings")?);
        let is_guarded = !may_evict && settings.get("evictions") != Some("off");
        Ok(Self {
            clock: (server.number(&stats, "time")?, Instant::now()),
            max_value_bytes: server.number(&settings, "item_size_max")? as u32,
            room: is_guarded.then(|| Room::new(server, &stats)).transpose()?.map(Mutex::new),
        })
    }

    fn room(&self) -> Option<MutexGuard<'_, Room>> {
        self.room.as_ref().map(|room| room.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn exptime(&self, ttl_secs: Option<u32>) -> u64 {
        let (unix_secs, then) = self.clock;
        match ttl_secs.unwrap_or(0) {
            secs @ ..=LONGEST_RELATIVE_SECS => secs.into(),
            secs => (unix_secs + then.elapsed().as_secs() + u64::from(secs)).min(i32::MAX as u64),
        }
    }
}

/// One connection to the target.
struct Adder<'a> {
    server: Server,
    target: &'a Target,
    /// What the items that have yet to be sent will take there.
    cost_bytes: u64,
    line: Vec<u8>,
}

impl<'a> Adder<'a> {
    fn new(server: Server, target: &'a Target) -> Self {
        Self { server, target, cost_bytes: 0, line: Vec::new() }
    }

    /// Returns the cost of all that has yet to be sent.
    fn add(&mut self, key: &[u8], found: Found, value: &[u8]) -> u64 {
        let (Found { len, flags, .. }, exptime) = (found, self.target.exptime(found.ttl_secs));
        let output = self.server.output();
        meta::write_command("ms", key, format_args!(" {len} ME F{flags} T{exptime}"), output);
        output.extend(value);
        output.extend(b"\r\n");
        self.cost_bytes += Room::cost_bytes(key, value);
        self.cost_bytes
    }

    fn send(&mut self, keys: &[&[u8]], counts: &mut Counts) -> Result<(), Error> {
        let cost_bytes = std::mem::take(&mut self.cost_bytes);
        self.target.room().map_or(Ok(()), |mut room| room.claim(cost_bytes))?;
        self.server.send()?;
        for key in keys {
            match self.server.read_line(&mut self.line)? {
                b"HD" | b"OK" => counts.copied += 1,
                b"NS" => counts.present += 1,
                line if line.starts_with(b"SERVER_ERROR") => {
                    counts.fail(1, || self.server.refused(key, line).to_string())
                }
                line => return Err(self.server.unexpected(line, "a reply to ms")),
            }
        }
        self.target.room().into_iter().for_each(|mut room| room.release(cost_bytes));
        Ok(())
    }
}
