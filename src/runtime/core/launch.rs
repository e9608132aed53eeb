//! What one core's thread does once it has its place and its I/O.

use std::fs::File;
use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Barrier};

use socket2::Socket;

use super::driver::{Driver, Mail};
use super::executor::Executor;
use super::halt::Halt;
use super::host::{self, Machine};
use crate::op::{KeyHasher, ShardId};
use crate::runtime::io::AttachFiles;
use crate::runtime::io::Io;
use crate::runtime::mesh::lanes::Lanes;
use crate::runtime::shared::Shared;
use crate::runtime::start_error::StartError;
use crate::shard::{self, Shard};
use crate::store::Store;

pub struct Launch {
    pub id: ShardId,
    pub is_pinned: bool,
    pub settings: shard::Settings,
    pub hasher: KeyHasher,
    /// One that was loaded from a file.
    pub store: Option<Store>,
    pub halt: Option<Arc<Halt>>,
    pub flash_files: Option<Arc<[File]>>,
    pub shared: Arc<Shared>,
    pub lanes: Lanes<Mail<Socket>>,
    pub draining_token: Sender<()>,
    /// Is sent the reason why the core cannot start, or else hung up on.
    pub report: Sender<StartError>,
    pub all_ready: Arc<Barrier>,
}

impl Launch {
    pub fn run<E: Executor>(self, executor: E, mut io: E::Io) {
        if let Some(Err(error)) = self.flash_files.map(|files| io.attach_files(files)) {
            return drop(self.report.send(StartError::Thread(error)));
        }
        if let Some(slots) = self.shared.slots.as_ref().filter(|_| self.is_pinned) {
            slots.set_node(self.id, host::numa_node());
        }
        let machine = Rc::new(Machine::new(self.shared.clone(), io.now()));
        let shard = match self.store {
            Some(store) => {
                Ok(Shard::with_store(self.id, self.settings, self.hasher, machine, store))
            }
            None => Shard::new(self.id, self.settings, self.hasher, machine),
        };
        let shard = match shard {
            Ok(shard) => shard,
            Err(error) => return drop(self.report.send(StartError::Memory(error))),
        };
        let mut driver =
            Driver::new(self.id, io, self.shared.clone(), self.lanes, self.draining_token)
                .halting_on(self.halt.clone());
        drop(self.report);
        self.all_ready.wait();
        // The keys of a stopped shard would leave every other core's clients hanging.
        let shard = executor
            .run(&mut driver, shard)
            .unwrap_or_else(|error| panic!("a shard's {} failed: {error}", E::IO_DRIVER));
        if let Some(halt) = self.halt {
            halt.hand_over(self.id, shard, self.shared.slots.as_ref());
        }
        // The kernel may still have operations on the driver's buffers.
        std::mem::forget(driver);
    }
}
