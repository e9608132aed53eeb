//! Families of items that can be stored, and later read back and checked, by index alone.

use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use crate::Result;
use crate::client::{self, Client};

pub const MAX_VALUE_BYTES: usize = 1 << 20;

/// Incompressible bytes, the same for the same `seed`. `bytes` is at most [`MAX_VALUE_BYTES`].
pub fn noise(seed: usize, bytes: usize) -> &'static [u8] {
    static NOISE: LazyLock<Vec<u8>> = LazyLock::new(|| {
        let mut noise = vec![0; 2 * MAX_VALUE_BYTES];
        fastrand::Rng::with_seed(0).fill(&mut noise);
        noise
    });
    &NOISE[seed.wrapping_mul(7919) % MAX_VALUE_BYTES..][..bytes]
}

/// Holds a loop to a rate.
pub struct Pace {
    start: Instant,
    per_sec: f64,
    done: usize,
}

impl Pace {
    pub fn new(per_sec: f64) -> Self {
        Self { start: Instant::now(), per_sec, done: 0 }
    }

    pub fn flat_out() -> Self {
        Self::new(f64::INFINITY)
    }

    /// Sleeps until it is time to have done `count` more.
    pub fn did(&mut self, count: usize) {
        self.done += count;
        let due = Duration::from_secs_f64(self.done as f64 / self.per_sec);
        thread::sleep(due.saturating_sub(self.start.elapsed()));
    }
}

/// Sizes and TTLs cycle with the item's index.
pub struct Items {
    pub prefix: char,
    pub key_bytes: usize,
    pub value_bytes: Vec<usize>,
    pub ttl_secs: Vec<u32>,
}

impl Items {
    pub fn new(prefix: char, value_bytes: usize) -> Self {
        Self { prefix, key_bytes: 20, value_bytes: vec![value_bytes], ttl_secs: vec![0] }
    }

    pub fn key(&self, index: usize) -> String {
        format!("{}{index:01$}", self.prefix, self.key_bytes - 1)
    }

    fn value(&self, index: usize) -> &'static [u8] {
        noise(index, self.value_bytes[index % self.value_bytes.len()])
    }

    pub fn ttl_secs(&self, index: usize) -> u32 {
        self.ttl_secs[index % self.ttl_secs.len()]
    }

    /// The bytes of an item's key and value.
    pub fn payload_bytes(&self, index: usize) -> usize {
        self.key_bytes + self.value(index).len()
    }

    /// The first indexes, as many as have this much payload together.
    pub fn filling(&self, payload_bytes: f64) -> Vec<usize> {
        let mean = self.value_bytes.iter().sum::<usize>() as f64 / self.value_bytes.len() as f64;
        (0..(payload_bytes / (self.key_bytes as f64 + mean)) as usize).collect()
    }

    /// Sets the items, and returns how many the server refused.
    pub fn store(&self, client: &mut Client, indexes: &[usize], mut pace: Pace) -> Result<usize> {
        let (mut requests, mut refused) = (Vec::new(), 0);
        for batch in indexes.chunks(200) {
            requests.clear();
            for &index in batch {
                client::write_set(
                    &mut requests,
                    &self.key(index),
                    self.ttl_secs(index),
                    "",
                    self.value(index),
                );
            }
            client.send(&requests)?;
            refused += client.refusals(batch.len())?;
            pace.did(batch.len());
        }
        Ok(refused)
    }

    /// The indexes that read back. A wrong value is an error.
    pub fn present(&self, client: &mut Client, indexes: &[usize]) -> Result<Vec<usize>> {
        let mut found = Vec::new();
        for batch in indexes.chunks(100) {
            let keys: Vec<String> = batch.iter().map(|&index| self.key(index)).collect();
            for (&index, value) in batch.iter().zip(client.get(&keys)?) {
                match value {
                    Some(value) if value == self.value(index) => found.push(index),
                    Some(_) => return Err(format!("wrong value for {}", self.key(index)).into()),
                    None => {}
                }
            }
        }
        Ok(found)
    }

    pub fn share_present(&self, client: &mut Client, indexes: &[usize]) -> Result<f64> {
        Ok(self.present(client, indexes)?.len() as f64 / indexes.len() as f64)
    }
}
