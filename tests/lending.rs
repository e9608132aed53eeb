//! Model-checks the hand-over of a lent backend: loom runs the real slot under the interleavings
//! and the stale reads that the memory model allows. Two users at once show as a race on the cell,
//! and an owner that is never called shows as a deadlock.
#![allow(unsafe_code)]

#[path = "../src/runtime/mesh/slot.rs"]
mod slot;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::sync::atomic;
use loom::thread::{self, Thread};

/// Stands for a backend, and counts the batches that it has run.
#[repr(align(8))]
struct Backend(UnsafeCell<usize>);

type Slot = slot::Slot<Backend>;

impl Backend {
    fn run(&self) -> usize {
        // SAFETY: loom fails the test unless this is the only access.
        self.0.with_mut(|batches| unsafe {
            *batches += 1;
            *batches
        })
    }
}

fn laid_out() -> Arc<Slot> {
    let slot = Arc::new(Slot::new());
    slot.lay_out(Box::new(Backend(UnsafeCell::new(0))));
    slot
}

/// Runs a batch if the backend can be had, and returns how many that made.
fn try_to_borrow(slot: &Slot, owner: &Thread) -> usize {
    let Some(backend) = slot.borrow() else { return 0 };
    backend.run();
    if slot.give_back(backend) {
        owner.unpark();
    }
    1
}

/// Sleeps whenever the backend is borrowed, as a core with nothing else to do would.
fn reclaim(slot: &Slot) -> Box<Backend> {
    loop {
        match slot.reclaim() {
            Some(backend) => return backend,
            None => thread::park(),
        }
    }
}

/// Starts peers that each try so many times, and returns how many batches they ran in the end.
fn spawn_borrowers(slot: &Arc<Slot>, tries: &[usize]) -> impl FnOnce() -> usize + use<> {
    // A channel, since loom's `join` cannot tell an `unpark` from the end of the thread.
    let (sender, receiver) = loom::sync::mpsc::channel();
    for &tries in tries {
        let (slot, owner, sender) = (slot.clone(), thread::current(), sender.clone());
        thread::spawn(move || {
            sender.send((0..tries).map(|_| try_to_borrow(&slot, &owner)).sum::<usize>())
        });
    }
    let peers = tries.len();
    move || (0..peers).map(|_| receiver.recv().unwrap()).sum()
}

#[test]
fn a_backend_has_one_user_at_a_time_and_always_comes_home() {
    loom::model(|| {
        let slot = laid_out();
        let borrowed = spawn_borrowers(&slot, &[1, 1]);
        let batches = reclaim(&slot).run();
        assert_eq!(batches, borrowed() + 1);
    });
}

#[test]
fn a_backend_can_be_laid_out_again_while_a_peer_keeps_trying() {
    loom::model(|| {
        let slot = laid_out();
        let borrowed = spawn_borrowers(&slot, &[2]);
        let backend = reclaim(&slot);
        backend.run();
        slot.lay_out(backend);
        let batches = reclaim(&slot).run();
        assert_eq!(batches, borrowed() + 2);
    });
}

#[test]
fn once_its_owner_has_asked_nobody_else_can_borrow_it() {
    loom::model(|| {
        let slot = laid_out();
        let backend = slot.borrow().unwrap();
        assert!(slot.borrow().is_none() && slot.reclaim().is_none());
        assert!(slot.give_back(backend) && slot.borrow().is_none());
        assert!(slot.reclaim().is_some());
    });
}
