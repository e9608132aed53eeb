//! FROM's keys, by how lately they were used. All are listed before any is copied: they must be
//! sorted, and before 1.6.19 memcached keeps its clients waiting while the reader of a listing does.

use std::collections::BTreeMap;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};
use std::time::Duration;

use percent_encoding::percent_decode;
use tempfile::SpooledTempFile;

use super::prompt::say;
use super::remote::{Remote, field, quote};
use crate::client::Error;
use crate::op::MAX_KEY_BYTES;

/// memcached has one crawler, and cannot list while its hash table grows. It is asked again after
/// this long.
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

/// A longer listing goes to temporary files.
const MOST_BYTES_IN_MEMORY: usize = 64 << 20;

/// Keys are sorted into bands of idle time, this many to each doubling.
const BANDS_PER_DOUBLING: f64 = 4.0;

/// An entry is the length of the key, the item's size in four bytes, and the key.
const ENTRY_HEAD_BYTES: usize = 5;

/// A listing that is being sorted.
#[derive(Default)]
pub struct KeyBands {
    bands: BTreeMap<u8, BufWriter<SpooledTempFile>>,
    bytes: usize,
    keys: u64,
}

impl KeyBands {
    /// Waits for as long as the server's crawler is busy.
    pub fn list(from: &mut Remote, wants: impl Fn(&[u8]) -> bool) -> Result<Self, Error> {
        // By LRU queue, which is its default, memcached would miss the items that move meanwhile.
        const COMMAND: &[u8] = b"lru_crawler metadump hash\r\n";
        let (mut bands, mut has_waited) = (Self::default(), false);
        let now = from.ask("stats")?.count("time");
        from.connection.output().extend(COMMAND);
        loop {
            let line = from.line()?;
            if let Some(rest) = line.strip_prefix(b"key=") {
                let (key, rest) = rest.split_at(memchr::memchr(b' ', rest).unwrap_or(0));
                let key = Vec::from_iter(percent_decode(key));
                if (1..=MAX_KEY_BYTES).contains(&key.len()) && wants(&key) {
                    let idle_secs = now.saturating_sub(field(rest, "la=").unwrap_or(0));
                    let size = field(rest, "size=").unwrap_or(0);
                    bands.add(&key, size, idle_secs, MOST_BYTES_IN_MEMORY).map_err(file_error)?;
                }
            } else if line == b"END" || line.starts_with(b"NOTSTARTED") {
                return Ok(bands);
            } else if line.starts_with(b"BUSY") || line.starts_with(b"ERROR locked") {
                if !std::mem::replace(&mut has_waited, true) {
                    say(from.error("has a busy crawler: waiting for it to list the keys"));
                }
                std::thread::sleep(BUSY_INTERVAL);
                from.connection.output().extend(COMMAND);
            } else if line != b"OK" {
                return Err(from.error(format_args!("does not list its keys ({})", quote(&line))));
            }
        }
    }

    fn add(&mut self, key: &[u8], size: u32, idle_secs: u64, most_bytes: usize) -> io::Result<()> {
        let band = ((idle_secs as f64 + 1.0).log2() * BANDS_PER_DOUBLING) as u8;
        let spool = || BufWriter::new(SpooledTempFile::new(usize::MAX));
        let entries = self.bands.entry(band).or_insert_with(spool);
        (self.keys, self.bytes) = (self.keys + 1, self.bytes + ENTRY_HEAD_BYTES + key.len());
        if self.bytes > most_bytes {
            entries.get_mut().roll()?;
        }
        entries.write_all(&[key.len() as u8])?;
        entries.write_all(&size.to_le_bytes())?;
        entries.write_all(key)
    }

    pub fn into_sorted(self, hottest_last: bool) -> Result<SortedKeys, Error> {
        let reader = |band: BufWriter<SpooledTempFile>| {
            let mut entries = band.into_inner()?;
            entries.rewind().map(|()| BufReader::new(entries))
        };
        let bands = self.bands.into_values().map(reader).collect::<io::Result<Vec<_>>>();
        let mut bands = bands.map_err(file_error)?;
        if !hottest_last {
            bands.reverse();
        }
        Ok(SortedKeys { bands, total: self.keys })
    }
}

#[derive(Default)]
pub struct SortedKeys {
    /// The one to read first is at the end.
    bands: Vec<BufReader<SpooledTempFile>>,
    pub total: u64,
}

impl SortedKeys {
    /// A key, and about the size of its item.
    pub fn next(&mut self) -> Result<Option<(Vec<u8>, u32)>, Error> {
        while let Some(entries) = self.bands.last_mut() {
            if !entries.fill_buf().map_err(file_error)?.is_empty() {
                let mut head = [0; ENTRY_HEAD_BYTES];
                entries.read_exact(&mut head).map_err(file_error)?;
                let [key_len, size @ ..] = head;
                let mut key = vec![0; key_len.into()];
                entries.read_exact(&mut key).map_err(file_error)?;
                return Ok(Some((key, u32::from_le_bytes(size))));
            }
            self.bands.pop();
        }
        Ok(None)
    }
}

fn file_error(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error(format!("cannot keep the list of keys in {}: {error}; set TMPDIR", folder.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_that_outgrows_memory_comes_back_whole_and_hottest_first() {
        let idle_secs = |id: u32| [86_400, 0, 300, 5][id as usize % 4];
        let entry = |id: u32| (format!("key {id}").into_bytes(), id);
        let (mut ids, mut bands) = (Vec::from_iter(0..101), KeyBands::default());
        ids.iter().for_each(|&id| bands.add(&entry(id).0, id, idle_secs(id), 300).unwrap());
        assert!(bands.bands.values().all(|band| band.get_ref().is_rolled()));
        let mut keys = bands.into_sorted(false).unwrap();
        ids.sort_by_key(|&id| idle_secs(id));
        assert!(std::iter::from_fn(|| keys.next().unwrap()).eq(ids.into_iter().map(entry)));
    }
}
