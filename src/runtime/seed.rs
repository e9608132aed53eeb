//! What one core's thread does once it has its place and its I/O.

use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Barrier};

use socket2::Socket;

use super::driver::{Driver, Mail};
use super::executor::Executor;
use super::host::{self, Machine};
use super::lanes::Lanes;
use super::shared::Shared;
use super::start_error::StartError;
use crate::op::{KeyHasher, ShardId};
use crate::shard::{self, Shard};

pub struct Seed {
    pub id: ShardId,
    pub is_pinned: bool,
    pub settings: shard::Settings,
    pub hasher: KeyHasher,
    pub shared: Arc<Shared>,
    pub lanes: Lanes<Mail<Socket>>,
    pub draining_token: Sender<()>,
    /// Is sent the reason why the core cannot start, or else hung up on.
    pub report: Sender<StartError>,
    pub all_ready: Arc<Barrier>,
}

impl Seed {
    pub fn run<E: Executor>(self, executor: E, io: E::Io) {
        if let Some(slots) = self.shared.slots.as_ref().filter(|_| self.is_pinned) {
            slots.set_node(self.id, host::numa_node());
        }
        let machine = Rc::new(Machine(self.shared.clone()));
        let shard = match Shard::new(self.id, self.settings, self.hasher, machine) {
            Ok(shard) => shard,
            Err(error) => return drop(self.report.send(StartError::Memory(error))),
        };
        let driver = Driver::new(self.id, io, self.shared, self.lanes, self.draining_token);
        drop(self.report);
        self.all_ready.wait();
        // The keys of a stopped shard would leave every other core's clients hanging.
        panic!("a shard's {} failed: {}", E::IO_DRIVER, executor.run(driver, shard));
    }
}
