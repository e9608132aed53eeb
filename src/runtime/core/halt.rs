//! The end of a server that keeps its cache: every core leaves its loop and gives its store up.
//!
//! A reply is sent only after its command has run, and no store is given up until no core runs.
//! So the stores hold every write and delete that a client saw acknowledged.

use std::sync::Barrier;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use crate::store::Store;

pub struct Halt {
    is_due: AtomicBool,
    all_halted: Barrier,
    stores: Sender<Store>,
}

impl Halt {
    /// The receiver gets one store from each core, in any order.
    pub fn new(cores: u16) -> (Self, Receiver<Store>) {
        let (stores, received) = mpsc::channel();
        (Self { is_due: false.into(), all_halted: Barrier::new(cores.into()), stores }, received)
    }

    /// Orders the halt. A core checks for it only while it is draining.
    pub fn order(&self) {
        self.is_due.store(true, Ordering::Relaxed);
    }

    pub fn is_due(&self) -> bool {
        self.is_due.load(Ordering::Relaxed)
    }

    /// Waits until every core has halted, and only then takes the store.
    pub fn give_up_store(&self, take_store: impl FnOnce() -> Store) {
        self.all_halted.wait();
        drop(self.stores.send(take_store()));
    }
}
