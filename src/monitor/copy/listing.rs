//! The source's keys, as it streams them. Only those of a few batches are ever held.

use std::time::{Duration, Instant};

use percent_encoding::percent_decode;

use super::link::{Link, quote};
use crate::monitor::Error;

/// memcached lists by hash bucket only if asked to. By LRU queue it misses the items that move.
const COMMAND: &[u8] = b"lru_crawler metadump hash\r\n";

/// memcached has one crawler, and cannot list while its hash table grows.
const BUSY_PATIENCE: Duration = Duration::from_secs(60);
const BUSY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Listing {
    link: Link,
    line: Vec<u8>,
    begun: Instant,
    has_ended: bool,
}

impl Listing {
    pub fn begin(mut link: Link) -> Result<Self, Error> {
        ask(&mut link)?;
        Ok(Self { link, line: Vec::new(), begun: Instant::now(), has_ended: false })
    }

    pub fn next_key(&mut self) -> Result<Option<Vec<u8>>, Error> {
        while !self.has_ended {
            let line = self.link.read_line(&mut self.line)?;
            if let Some(fields) = line.strip_prefix(b"key=") {
                let key = fields.split(|&byte| byte == b' ').next().unwrap_or_default();
                return Ok(Some(percent_decode(key).collect()));
            }
            let is_busy = line.starts_with(b"BUSY") || line.starts_with(b"ERROR locked");
            match line {
                b"OK" => {}
                b"END" => self.has_ended = true,
                _ if line.starts_with(b"NOTSTARTED") => self.has_ended = true,
                _ if is_busy && self.begun.elapsed() < BUSY_PATIENCE => {
                    std::thread::sleep(BUSY_INTERVAL);
                    ask(&mut self.link)?;
                }
                _ => {
                    let cure = if is_busy {
                        "try again later"
                    } else {
                        "it must run without -X, and with its LRU crawler"
                    };
                    return Err(self
                        .link
                        .error(format!("does not list its keys ({}): {cure}", quote(line))));
                }
            }
        }
        Ok(None)
    }
}

fn ask(link: &mut Link) -> Result<(), Error> {
    link.output.extend(COMMAND);
    link.send()
}
