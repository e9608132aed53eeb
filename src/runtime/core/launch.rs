//! What one core's thread does once it is pinned and has its I/O: it builds its shard and serves.

use std::rc::Rc;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Barrier};

use socket2::Socket;

use super::driver::{Driver, Envelope};
use super::executor::Executor;
use super::halt::Halt;
use super::host::{self, Machine};
use super::orders::Orders;
use crate::op::{KeyHasher, ShardId};
use crate::runtime::io::Io;
use crate::runtime::mesh::channels::Channels;
use crate::runtime::shared::Shared;
use crate::shard::{self, Backend, Shard};
use crate::store::Store;

pub struct Launch {
    pub id: ShardId,
    pub is_pinned: bool,
    pub settings: shard::Settings,
    pub hasher: KeyHasher,
    pub store: Store,
    pub halt: Arc<Halt>,
    pub shared: Arc<Shared>,
    pub channels: Channels<Envelope<Socket>>,
    pub orders: Orders<Socket>,
    pub draining_token: Sender<()>,
    pub all_ready: Arc<Barrier>,
}

impl Launch {
    pub fn run<E: Executor>(self, executor: E, io: E::Io) {
        if let Some(slots) = self.shared.slots.as_ref().filter(|_| self.is_pinned) {
            slots.set_node(self.id, host::numa_node());
        }
        let machine = Rc::new(Machine::new(self.shared.clone(), io.now()));
        let backend = Backend::new(self.store, &self.settings);
        let shard = Shard::new(self.id, self.settings, self.hasher, machine);
        let driver = Driver::new(
            self.id,
            io,
            (shard, backend),
            self.shared.clone(),
            self.channels,
            self.draining_token,
        )
        .taking(self.orders)
        .halting_on(Some(self.halt.clone()));
        self.all_ready.wait();
        // The keys of a stopped shard would leave every other core's clients hanging.
        let mut driver = executor
            .run(driver)
            .unwrap_or_else(|error| panic!("a shard's {} failed: {error}", E::IO_DRIVER));
        self.halt.give_up_store(|| driver.take_store());
        // The kernel may still have operations on the driver's buffers.
        std::mem::forget(driver);
    }
}
