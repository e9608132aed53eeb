//! The source's keys. They are all taken before any is copied, since before 1.6.19 memcached keeps
//! its clients waiting for as long as the reader of a listing does.

use std::fs::{File, OpenOptions};
use std::io::{self, BufRead, BufReader, Cursor, Read, Seek, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use percent_encoding::percent_decode;

use super::server::{Server, quote};
use crate::client::Error;
use crate::op::MAX_KEY_BYTES;

pub const CURE: &str = "it must run without -X, and with its LRU crawler";

/// memcached lists by hash bucket only if asked to. By LRU queue it misses the items that move.
const COMMAND: &[u8] = b"lru_crawler metadump hash\r\n";

/// memcached has one crawler, and cannot list while its hash table grows.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

/// A longer listing goes to a temporary file.
const MOST_BYTES_IN_MEMORY: usize = 64 << 20;

/// For each item, the length of its key, its size in four bytes, and the key.
pub struct Listing {
    entries: Box<dyn BufRead + Send>,
    len: u64,
}

impl Listing {
    pub fn take(mut server: Server, wants: impl Fn(&[u8]) -> bool) -> Result<Self, Error> {
        let (mut spool, mut len, begun) = (Spool::new(MOST_BYTES_IN_MEMORY), 0, Instant::now());
        let (mut line, mut key) = (Vec::new(), Vec::new());
        ask(&mut server)?;
        loop {
            let line = server.read_line(&mut line)?;
            let is_busy = line.starts_with(b"BUSY") || line.starts_with(b"ERROR locked");
            match line {
                [b'k', b'e', b'y', b'=', fields @ ..] => {
                    let mut fields = fields.split(|&byte| byte == b' ');
                    key.clear();
                    key.extend(percent_decode(fields.next().unwrap_or_default()));
                    let size = fields.find_map(|field| field.strip_prefix(b"size="));
                    let size = size.and_then(|size| str::from_utf8(size).ok()?.parse().ok());
                    if (1..=MAX_KEY_BYTES).contains(&key.len()) && wants(&key) {
                        spool.add(&key, size.unwrap_or(0)).map_err(spool_error)?;
                        len += 1;
                    }
                }
                b"OK" => {}
                _ if line == b"END" || line.starts_with(b"NOTSTARTED") => {
                    return Ok(Self { entries: spool.into_reader().map_err(spool_error)?, len });
                }
                _ if is_busy && begun.elapsed() < BUSY_PATIENCE => {
                    std::thread::sleep(BUSY_INTERVAL);
                    ask(&mut server)?;
                }
                _ => {
                    let cure = match line {
                        _ if is_busy => "try again later",
                        _ if line.starts_with(b"CLIENT_ERROR permission") => "log in as an admin",
                        _ => CURE,
                    };
                    let line = quote(line);
                    return Err(
                        server.error(format_args!("does not list its keys ({line}): {cure}"))
                    );
                }
            }
        }
    }

    pub fn len(&self) -> u64 {
        self.len
    }

    /// A key, and about the size of its item.
    pub fn next(&mut self) -> Result<Option<(Vec<u8>, u32)>, Error> {
        if self.entries.fill_buf().map_err(spool_error)?.is_empty() {
            return Ok(None);
        }
        let mut head = [0; 5];
        self.entries.read_exact(&mut head).map_err(spool_error)?;
        let [key_len, size @ ..] = head;
        let mut key = vec![0; key_len.into()];
        self.entries.read_exact(&mut key).map_err(spool_error)?;
        Ok(Some((key, u32::from_le_bytes(size))))
    }
}

fn ask(server: &mut Server) -> Result<(), Error> {
    server.output().extend(COMMAND);
    server.send()
}

fn spool_error(error: io::Error) -> Error {
    let folder = std::env::temp_dir();
    Error(format!("cannot keep the list of keys in {}: {error}; set TMPDIR", folder.display()))
}

struct Spool {
    /// It has no name, so it goes with the process.
    file: Option<File>,
    memory: Vec<u8>,
    most_bytes: usize,
}

impl Spool {
    fn new(most_bytes: usize) -> Self {
        Self { file: None, memory: Vec::new(), most_bytes }
    }

    fn add(&mut self, key: &[u8], size: u32) -> io::Result<()> {
        self.memory.push(key.len() as u8);
        self.memory.extend(size.to_le_bytes());
        self.memory.extend(key);
        if self.memory.len() >= self.most_bytes {
            let mut options = OpenOptions::new();
            options.read(true).write(true).mode(0o600).custom_flags(libc::O_TMPFILE);
            let file = self.file.take().map_or_else(|| options.open(std::env::temp_dir()), Ok)?;
            self.file.insert(file).write_all(&self.memory)?;
            self.memory.clear();
        }
        Ok(())
    }

    fn into_reader(self) -> io::Result<Box<dyn BufRead + Send>> {
        let newest = Cursor::new(self.memory);
        let Some(mut file) = self.file else { return Ok(Box::new(newest)) };
        file.rewind()?;
        Ok(Box::new(BufReader::new(file).chain(newest)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listing_that_outgrows_memory_comes_back_whole_and_in_order() {
        let entries =
            Vec::from_iter((0..101).map(|size| (format!("key {size}").into_bytes(), size)));
        let mut spool = Spool::new(100);
        entries.iter().for_each(|(key, size)| spool.add(key, *size).unwrap());
        assert!(spool.file.is_some() && !spool.memory.is_empty());
        let mut listing = Listing { entries: spool.into_reader().unwrap(), len: 101 };
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| listing.next().unwrap())), entries);
    }
}
