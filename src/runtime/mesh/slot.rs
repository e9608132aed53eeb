//! The place where a core leaves something for its peers to borrow, one at a time.
//!
//! Nobody ever waits. A peer that finds the slot empty sends a message instead. An owner that finds
//! it borrowed marks it as wanted, and the borrower is then told to notify the owner when it gives
//! the thing back. Nobody else can borrow a wanted thing, so the owner cannot starve.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ptr;

// By way of the parent, so that tests/lending.rs can put loom's atomics in their place.
use super::atomic::{AtomicPtr, Ordering};

/// What the slot's pointer says when it does not point to the thing.
const AT_HOME: usize = 0;
const BORROWED: usize = 2;
const WANTED: usize = 4;

/// Set in a pointer to the thing, if it has come back for its owner alone.
const HELD: usize = 1;

pub struct Slot<T> {
    /// One of the three values above, or a `Box<T>` that the slot owns.
    state: AtomicPtr<T>,
    owns: PhantomData<Box<T>>,
}

// SAFETY: a slot only moves its `T` between threads, and never shares it.
unsafe impl<T: Send> Sync for Slot<T> {}

impl<T> Slot<T> {
    pub fn new() -> Self {
        const { assert!(align_of::<T>() > WANTED, "no address of a `T` may look like a state") };
        Self { state: AtomicPtr::new(ptr::without_provenance_mut(AT_HOME)), owns: PhantomData }
    }

    /// For the owner, which has had the thing since it was made or reclaimed.
    pub fn lay_out(&self, thing: Box<T>) {
        self.state.store(Box::into_raw(thing), Ordering::Release);
    }

    /// For the owner. If the thing is borrowed, try again when the borrower calls.
    pub fn reclaim(&self) -> Option<Box<T>> {
        self.take(|state| match state {
            AT_HOME | WANTED => None,
            BORROWED => Some(WANTED),
            _ => Some(AT_HOME),
        })
    }

    pub fn borrow(&self) -> Option<Box<T>> {
        self.take(|state| (state > WANTED && state & HELD == 0).then_some(BORROWED))
    }

    /// For the borrower. If this returns true, it must call the owner.
    #[must_use]
    pub fn give_back(&self, thing: Box<T>) -> bool {
        let (thing, borrowed) = (Box::into_raw(thing), ptr::without_provenance_mut(BORROWED));
        let is_wanted = self
            .state
            .compare_exchange(borrowed, thing, Ordering::Release, Ordering::Relaxed)
            .is_err();
        if is_wanted {
            self.state.store(thing.map_addr(|address| address | HELD), Ordering::Release);
        }
        is_wanted
    }

    /// Moves to the state that `next` chooses, and returns the thing if that left the slot.
    fn take(&self, next: impl Fn(usize) -> Option<usize>) -> Option<Box<T>> {
        let next = |state: *mut T| next(state.addr()).map(ptr::without_provenance_mut);
        let before = self.state.fetch_update(Ordering::Acquire, Ordering::Relaxed, next).ok()?;
        // SAFETY: any larger value came from `Box::into_raw`. This thread alone has replaced it,
        // with an acquire that pairs with the release that stored it.
        (before.addr() > WANTED).then(|| unsafe { Box::from_raw(before.map_addr(|it| it & !HELD)) })
    }
}

impl<T> Drop for Slot<T> {
    fn drop(&mut self) {
        drop(self.reclaim());
    }
}
