//! One connection of the load: it writes a batch of requests and checks their replies.
//!
//! A value passes if it answers a key that was asked for, in order, has the workload's length, and
//! bears that key's stamp at both ends. Its middle is skipped where it lies, never copied.

use std::mem;

use fastrand::Rng;

use super::keys::{Popularity, STAMP_BYTES, Stamp};
use super::wire::{Head, Wire};
use super::workload::Workload;
use crate::Result;
use crate::client::unexpected;

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub struct Tally {
    pub requests: u64,
    pub hits: u64,
    pub misses: u64,
    pub refused: u64,
}

/// What the sessions of one thread share.
pub struct Traffic {
    workload: Workload,
    wire: Wire,
    popularity: Popularity,
    rng: Rng,
    /// Keys that were missed and wait to be set, if the workload refills.
    missed: Vec<Stamp>,
    pub tally: Tally,
}

impl Traffic {
    pub fn new(workload: &Workload, rng: Rng) -> Self {
        Self {
            workload: workload.clone(),
            wire: Wire::new(workload),
            popularity: Popularity::new(workload.keys, workload.zipf),
            rng,
            missed: Vec::new(),
            tally: Tally::default(),
        }
    }

    fn draw_key(&mut self) -> Stamp {
        Stamp::of(self.popularity.draw(&mut self.rng))
    }

    /// The key to set, if the next request is a set.
    fn draw_set(&mut self) -> Option<Stamp> {
        let missed = self.missed.pop();
        missed.or_else(|| (self.rng.u8(..100) < self.workload.set_percent).then(|| self.draw_key()))
    }

    fn miss(&mut self, key: Stamp) {
        self.tally.misses += 1;
        if self.workload.refill {
            self.missed.push(key);
        }
    }
}

#[derive(Clone, Copy)]
enum Expected {
    Stored,
    /// A value, or nothing.
    Key(Stamp),
    End,
    /// A value or a miss, either of which is the whole reply.
    LoneKey(Stamp),
}

/// The rest of a value whose head has been read.
#[derive(Clone, Copy)]
struct OpenValue {
    stamp: Stamp,
    middle_bytes: usize,
    ends_reply: bool,
}

#[derive(Default)]
pub struct Session {
    expected: Vec<Expected>,
    /// How much of `expected` has come.
    answered: usize,
    value: Option<OpenValue>,
    /// The start of a head, or of a value's end, that was cut short.
    carried: Vec<u8>,
}

impl Session {
    pub fn is_idle(&self) -> bool {
        self.answered == self.expected.len() && self.value.is_none()
    }

    /// Writes the next batch. The session must be idle.
    pub fn ask(&mut self, traffic: &mut Traffic, output: &mut Vec<u8>) {
        self.expected.clear();
        self.answered = 0;
        for _ in 0..traffic.workload.pipeline {
            if let Some(key) = traffic.draw_set() {
                let ttl_index = traffic.rng.usize(..traffic.workload.ttl_secs.len());
                traffic.wire.write_set(key, ttl_index, output);
                self.expected.push(Expected::Stored);
                continue;
            }
            let Traffic { wire, popularity, rng, workload, .. } = traffic;
            let status_lines = workload.verb.status_lines();
            if status_lines > 0 {
                wire.write_update(Stamp::of(popularity.draw(rng)), output);
                self.expected.extend(std::iter::repeat_n(Expected::Stored, status_lines));
                continue;
            }
            let expect = if wire.gets_have_end { Expected::Key } else { Expected::LoneKey };
            let keys = (0..workload.keys_per_get).map(|_| Stamp::of(popularity.draw(rng)));
            wire.write_get(keys.inspect(|&key| self.expected.push(expect(key))), output);
            self.expected.extend(wire.gets_have_end.then_some(Expected::End));
        }
    }

    /// Checks the next bytes from the server, which may be cut anywhere, and counts the replies.
    pub fn receive(&mut self, bytes: &[u8], traffic: &mut Traffic) -> Result<()> {
        if self.carried.is_empty() {
            let rest = self.check(bytes, traffic)?;
            self.carried.extend_from_slice(rest);
        } else {
            let mut joined = mem::take(&mut self.carried);
            joined.extend_from_slice(bytes);
            let checked = joined.len() - self.check(&joined, traffic)?.len();
            joined.drain(..checked);
            self.carried = joined;
        }
        Ok(())
    }

    /// Returns what cannot be judged until more has come.
    fn check<'a>(&mut self, mut bytes: &'a [u8], traffic: &mut Traffic) -> Result<&'a [u8]> {
        loop {
            if let Some(value) = &mut self.value {
                let skipped = value.middle_bytes.min(bytes.len());
                value.middle_bytes -= skipped;
                bytes = &bytes[skipped..];
                let has_lines = traffic.wire.has_lines();
                let end_bytes = if has_lines { STAMP_BYTES + 2 } else { STAMP_BYTES };
                let Some((end, rest)) = bytes.split_at_checked(end_bytes) else { return Ok(bytes) };
                if Stamp::at(end, 0) != Some(value.stamp) || (has_lines && !end.ends_with(b"\r\n"))
                {
                    return Err(unexpected(bytes));
                }
                traffic.tally.hits += 1;
                traffic.tally.requests += u64::from(value.ends_reply);
                (self.value, bytes) = (None, rest);
            }
            if bytes.is_empty() {
                return Ok(bytes);
            }
            let Some((head, length)) = traffic.wire.head(bytes)? else { return Ok(bytes) };
            if !self.accept(head, traffic) {
                return Err(unexpected(bytes));
            }
            bytes = &bytes[length..];
        }
    }

    /// Whether `head` can come next. Keys that it passes over were misses.
    fn accept(&mut self, head: Head, traffic: &mut Traffic) -> bool {
        while let Some(&expected) = self.expected.get(self.answered) {
            self.answered += 1;
            match (expected, head) {
                (Expected::Key(key) | Expected::LoneKey(key), Head::Value(stamp))
                    if key == stamp =>
                {
                    let middle_bytes = traffic.wire.value_bytes - 2 * STAMP_BYTES;
                    let ends_reply = matches!(expected, Expected::LoneKey(_));
                    self.value = Some(OpenValue { stamp, middle_bytes, ends_reply });
                    return true;
                }
                (Expected::Key(key), _) => {
                    traffic.miss(key);
                    continue;
                }
                (Expected::LoneKey(key), Head::End) => traffic.miss(key),
                (Expected::Stored, Head::Refused) => traffic.tally.refused += 1,
                (Expected::Stored, Head::Stored) | (Expected::End, Head::End) => {}
                _ => return false,
            }
            traffic.tally.requests += 1;
            return true;
        }
        false
    }
}
