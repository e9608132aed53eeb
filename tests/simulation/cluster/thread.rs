//! Threads that run only when they are told to: coroutines, which any depth of calls can suspend.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;

use corosensei::{Coroutine, Yielder};

thread_local! {
    /// The way out of the [`Thread`] that is running, if one is.
    static RUNNING: Cell<Option<NonNull<Yielder<(), ()>>>> = const { Cell::new(None) };
}

/// Dropping it unwinds its stack.
pub struct Thread(Coroutine<(), (), ()>);

impl Thread {
    pub fn new(body: impl FnOnce() + 'static) -> Self {
        struct Exit;
        impl Drop for Exit {
            fn drop(&mut self) {
                RUNNING.set(None);
            }
        }
        // A coroutine starts with at most a kilobyte of captures.
        let body = Box::new(body);
        Self(Coroutine::new(|yielder, ()| {
            let _exit = Exit;
            RUNNING.set(Some(yielder.into()));
            body();
        }))
    }

    /// Runs until it calls [`suspend`] or ends.
    pub fn resume(&mut self) {
        assert!(RUNNING.get().is_none(), "threads do not nest");
        self.0.resume(());
    }
}

/// Returns to whoever resumed the running thread. Outside of a thread it does nothing.
pub fn suspend() {
    let Some(yielder) = RUNNING.take() else { return };
    // SAFETY: `RUNNING` is set only while its thread's body runs, and a yielder outlives the body.
    unsafe { yielder.as_ref() }.suspend(());
    RUNNING.set(Some(yielder));
}
