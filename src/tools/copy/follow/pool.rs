//! One or more sources that speak the meta protocol. Each is asked for every key, since only the
//! clients know which one it belongs to.

use super::quiet::OwnDeletes;
use super::relay::{Sink, Upstream};
use crate::client::Error;
use crate::protocol::follow::{Expiry, Item, Record, mark};
use crate::tools::copy::Args;
use crate::tools::copy::meta::{self, Answer, Found, Reader};
use crate::tools::copy::source::Source;

pub struct Pool<'a> {
    readers: Vec<Reader>,
    most_reads: usize,
    args: &'a Args,
    own_deletes: &'a OwnDeletes,
    asked: u64,
    found: u64,
}

impl<'a> Pool<'a> {
    pub fn connect(
        sources: &[Source],
        args: &'a Args,
        own_deletes: &'a OwnDeletes,
    ) -> Result<Self, Error> {
        let readers = sources.iter().map(|source| source.endpoint.connect().map(Reader::new));
        let readers = readers.collect::<Result<_, _>>()?;
        let most_reads = sources.iter().map(Source::most_reads).min().unwrap_or(1);
        Ok(Self { readers, most_reads, args, own_deletes, asked: 0, found: 0 })
    }

    /// How many fetches found an item, and how many there were.
    pub fn hits(&self) -> (u64, u64) {
        (self.found, self.asked)
    }

    /// Takes each source's answer for one key. If they differ, nobody can tell which is current.
    fn answer<'r>(&'r mut self, key: &'r [u8]) -> Result<Record<'r>, Error> {
        let mut record = Record::Missing(key);
        for reader in &mut self.readers {
            record = match (reader.answer(key)?, record) {
                (Answer::Missing, _) => record,
                (Answer::Found(found), Record::Missing(_)) => {
                    Record::Item(item(key, found, reader.value()))
                }
                (Answer::Found(_), Record::Item(first)) if first.value == reader.value() => record,
                _ => Record::Delete(key),
            };
        }
        self.asked += 1;
        self.found += u64::from(matches!(record, Record::Item(_)));
        Ok(record)
    }
}

impl Upstream for Pool<'_> {
    fn most_reads(&self) -> usize {
        self.most_reads
    }

    fn fetch(&mut self, keys: &[&[u8]], sink: Sink) -> Result<(), Error> {
        let (keys, unwanted): (Vec<_>, Vec<_>) = keys.iter().partition(|key| self.args.wants(key));
        self.readers.iter_mut().try_for_each(|reader| reader.ask(&keys))?;
        unwanted.iter().try_for_each(|key| sink(&Record::Missing(key)))?;
        keys.iter().try_for_each(|key| sink(&self.answer(key)?))?;
        self.readers.iter_mut().try_for_each(Reader::finish)
    }

    fn delete(&mut self, keys: &[&[u8]]) -> Result<(), Error> {
        let keys = Vec::from_iter(keys.iter().copied().filter(|key| self.args.wants(key)));
        let mut own_deletes = self.own_deletes.lock();
        self.readers.iter_mut().try_for_each(|reader| reader.begin_deleting(&keys))?;
        for reader in &mut self.readers {
            *own_deletes += reader.finish_deleting(&keys)?;
        }
        Ok(())
    }
}

pub fn item<'a>(key: &'a [u8], found: Found, value: &'a [u8]) -> Item<'a, &'a [u8]> {
    let marks = [
        (found.was_fetched, mark::FETCHED),
        (found.is_stale, mark::STALE),
        (found.is_leased, mark::LEASED),
        (meta::needs_base64(key), mark::BINARY_KEY),
    ];
    let after = |secs| Expiry::After(u64::from(secs) * 1_000_000);
    Item {
        key,
        value,
        value_bytes: found.len,
        flags: found.flags,
        cas: found.cas,
        expiry: found.ttl_secs.map_or(Expiry::Never, after),
        marks: marks.into_iter().map(|(is_set, bit)| u8::from(is_set) * bit).sum(),
        queue: 0,
        hits: 0,
    }
}
