//! One client of the soak. It connects, sends pipelined batches in one protocol, checks every reply
//! against its model, leaves politely or not, and connects again.

use std::net::SocketAddr;
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::Instant;

use fastrand::Rng;

use super::Progress;
use super::commands::{self, Written};
use super::model::{Model, Piece};
use crate::Result;
use crate::client::{self, Client};
use crate::items::Pace;
use crate::load::workload::Protocol;

const LARGEST_VALUE_BYTES: f64 = 1e6;
const MOST_KEYS_A_GET: usize = 8;

enum Step {
    Get(Range<usize>),
    Set { slot: usize, piece: Piece, ttl_secs: u32 },
    Append { slot: usize, piece: Piece },
    Delete { slot: usize },
}

pub(super) struct Visitor<'a> {
    model: Model,
    rng: Rng,
    pace: Pace,
    progress: &'a Progress,
}

impl<'a> Visitor<'a> {
    pub(super) fn new(owner: u32, keys: usize, pace: Pace, progress: &'a Progress) -> Self {
        Self { model: Model::new(owner, keys), rng: Rng::new(), pace, progress }
    }

    pub(super) fn run(mut self, address: SocketAddr) -> Result<()> {
        while !self.is_stopping() {
            let protocol = [Protocol::Text, Protocol::Meta, Protocol::Binary][self.rng.usize(..3)];
            self.progress.connections.fetch_add(1, Ordering::Relaxed);
            self.visit(protocol, Client::connect(address)?)
                .map_err(|e| format!("{protocol:?}: {e}"))?;
        }
        Ok(())
    }

    fn is_stopping(&self) -> bool {
        self.progress.stopping.load(Ordering::Relaxed)
    }

    fn visit(&mut self, protocol: Protocol, mut client: Client) -> Result<()> {
        for _ in 0..self.rng.u32(..200) {
            if self.is_stopping() {
                break;
            }
            let (steps, asked) = (self.draw_batch(), Instant::now());
            client.send(&self.encode(protocol, &steps))?;
            steps.iter().try_for_each(|step| self.check(protocol, step, asked, &mut client))?;
            self.progress.requests.fetch_add(steps.len() as u64, Ordering::Relaxed);
            self.pace.did(steps.len());
        }
        if self.rng.bool() {
            client::reset_on_close(client.socket())?;
        }
        match self.rng.u8(..3) {
            0 => self.leave_mid_set(protocol, &mut client),
            1 => self.leave_mid_batch(protocol, &mut client),
            _ => Ok(()),
        }
    }

    /// A set that never ends must never show, so the model stays as it is.
    fn leave_mid_set(&mut self, protocol: Protocol, client: &mut Client) -> Result<()> {
        let (slot, piece) = (self.draw_slot(), self.draw_piece(LARGEST_VALUE_BYTES));
        let request = self.encode(protocol, &[Step::Set { slot, piece, ttl_secs: 0 }]);
        client.send(&request[..self.rng.usize(1..request.len())])
    }

    fn leave_mid_batch(&mut self, protocol: Protocol, client: &mut Client) -> Result<()> {
        let steps = self.draw_batch();
        client.send(&self.encode(protocol, &steps))?;
        for step in steps {
            if let Step::Set { slot, .. } | Step::Append { slot, .. } | Step::Delete { slot } = step
            {
                self.model.abandon(slot);
            }
        }
        Ok(())
    }

    /// Only the first step may be large. A later one could leave us blocked in a write while the
    /// server waits for us to read.
    fn draw_batch(&mut self) -> Vec<Step> {
        let first_bytes = if self.rng.u8(..4) == 0 { LARGEST_VALUE_BYTES } else { 16e3 };
        let length = self.rng.usize(1..=16);
        (0..length).map(|nth| self.draw_step(if nth == 0 { first_bytes } else { 2e3 })).collect()
    }

    fn draw_step(&mut self, most_bytes: f64) -> Step {
        let slot = self.draw_slot();
        match self.rng.u8(..100) {
            0..40 => Step::Get(slot..slot + 1),
            40..50 => Step::Get(slot..self.model.keys().min(slot + MOST_KEYS_A_GET)),
            50..90 => {
                let ttl_secs = [0, 0, 0, 0, 1, 2, 30, 3600][self.rng.usize(..8)];
                Step::Set { slot, piece: self.draw_piece(most_bytes), ttl_secs }
            }
            90..95 => Step::Append { slot, piece: self.draw_piece(2e3) },
            _ => Step::Delete { slot },
        }
    }

    /// Skewed, so that some keys are rewritten within a batch and others wait to be evicted.
    fn draw_slot(&mut self) -> usize {
        (self.rng.f64().powi(3) * self.model.keys() as f64) as usize
    }

    /// Every order of magnitude is as likely as any other.
    fn draw_piece(&mut self, most_bytes: f64) -> Piece {
        self.model.new_piece(most_bytes.powf(self.rng.f64()) as usize)
    }

    fn keys(&self, slots: &Range<usize>) -> Vec<String> {
        slots.clone().map(|slot| self.model.key(slot)).collect()
    }

    fn encode(&self, protocol: Protocol, steps: &[Step]) -> Vec<u8> {
        let (mut requests, key) = (Vec::new(), |slot| self.model.key(slot));
        for step in steps {
            match *step {
                Step::Get(ref slots) => {
                    commands::write_get(protocol, &self.keys(slots), &mut requests)
                }
                Step::Set { slot, piece, ttl_secs } => {
                    commands::write_set(
                        protocol,
                        &key(slot),
                        ttl_secs,
                        &piece.bytes(),
                        &mut requests,
                    );
                }
                Step::Append { slot, piece } => {
                    commands::write_append(protocol, &key(slot), &piece.bytes(), &mut requests);
                }
                Step::Delete { slot } => {
                    commands::write_delete(protocol, &key(slot), &mut requests)
                }
            }
        }
        requests
    }

    fn check(
        &mut self,
        protocol: Protocol,
        step: &Step,
        asked: Instant,
        client: &mut Client,
    ) -> Result<()> {
        if let Step::Get(slots) = step {
            let values = commands::read_values(protocol, &self.keys(slots), client)?;
            let hits = values.iter().flatten().count();
            self.progress.values_checked.fetch_add(hits as u64, Ordering::Relaxed);
            let mut read = slots.clone().zip(values);
            return read
                .try_for_each(|(slot, value)| self.model.read(slot, value.as_deref(), asked));
        }
        match (step, commands::read_written(protocol, client)?) {
            (&Step::Set { slot, piece, ttl_secs }, Written::Done) => {
                self.model.stored(slot, piece, ttl_secs, Instant::now());
            }
            (&Step::Append { slot, piece }, Written::Done) => self.model.appended(slot, piece)?,
            (&Step::Delete { slot }, Written::Done | Written::Declined) => self.model.deleted(slot),
            (Step::Set { .. }, Written::OutOfMemory) | (Step::Append { .. }, _) => {}
            (_, reply) => return Err(format!("a set or a delete was answered {reply:?}").into()),
        }
        Ok(())
    }
}
