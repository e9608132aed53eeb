//! Model-checks a core's queue: loom runs the real one under the interleavings and the stale reads
//! that the memory model allows. A lost wake-up shows as a deadlock, and two users of one slot as a
//! race on its cell.
#![allow(unsafe_code)]

#[path = "../src/runtime/mesh/queue.rs"]
mod queue;

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::rc::Rc;

use loom::cell::UnsafeCell;
use loom::sync::atomic::Ordering;
use loom::thread;

use crate::queue::{Receiver, Sender, Urgency};

/// The `AtomicU64`s of a queue of one slot, in the order in which it makes them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Atomic {
    Tail,
    Stamp,
    Head,
}

thread_local! {
    /// An ordering that one atomic replaces with `Relaxed`, to show that the models would notice.
    static WEAKENED: Cell<Option<(Atomic, Ordering)>> = const { Cell::new(None) };
    static ATOMICS_MADE: Cell<usize> = const { Cell::new(0) };
}

/// What the queue takes for `std::cell`.
mod cell {
    pub struct UnsafeCell<T>(loom::cell::UnsafeCell<T>);

    impl<T> UnsafeCell<T> {
        pub fn new(value: T) -> Self {
            Self(loom::cell::UnsafeCell::new(value))
        }

        /// loom counts the access here. The queue uses the pointer before its next atomic operation.
        pub fn get(&self) -> *mut T {
            self.0.with_mut(|pointer| pointer)
        }
    }
}

/// What the queue takes for `std::sync::atomic`.
mod atomic {
    pub use loom::sync::atomic::{Ordering, fence};

    use crate::{ATOMICS_MADE, Atomic, WEAKENED};

    pub struct AtomicU64(loom::sync::atomic::AtomicU64, Atomic);

    impl AtomicU64 {
        pub fn new(value: u64) -> Self {
            let made = ATOMICS_MADE.replace(ATOMICS_MADE.get() + 1);
            Self(value.into(), [Atomic::Tail, Atomic::Stamp, Atomic::Head][made % 3])
        }

        pub fn load(&self, order: Ordering) -> u64 {
            self.0.load(self.weaken(order))
        }

        pub fn store(&self, value: u64, order: Ordering) {
            self.0.store(value, self.weaken(order));
        }

        pub fn fetch_update(
            &self,
            set: Ordering,
            fetch: Ordering,
            update: impl FnMut(u64) -> Option<u64>,
        ) -> Result<u64, u64> {
            self.0.fetch_update(set, fetch, update)
        }

        fn weaken(&self, order: Ordering) -> Ordering {
            if WEAKENED.get() == Some((self.1, order)) { Ordering::Relaxed } else { order }
        }
    }

    pub struct AtomicU8(loom::sync::atomic::AtomicU8);

    impl AtomicU8 {
        pub fn new(value: u8) -> Self {
            Self(value.into())
        }

        pub fn load(&self, order: Ordering) -> u8 {
            self.0.load(order)
        }

        pub fn swap(&self, value: u8, order: Ordering) -> u8 {
            self.0.swap(value, order)
        }

        /// loom lets a plain store fall between the read and the write of another thread's swap,
        /// which the memory model forbids. It keeps swaps in one order.
        pub fn store(&self, value: u8, order: Ordering) {
            self.0.swap(value, order);
        }
    }
}

/// Sends as `Channels::flush` does, and says whether the core must be woken.
fn send<T>(sender: &mut Sender<T>, urgency: Urgency, mut message: T) -> bool {
    loop {
        sender.claim(1);
        let Err(refused) = sender.send(message) else { break };
        message = refused;
        thread::yield_now();
    }
    queue::publish();
    sender.ring(urgency)
}

/// The senders are joined by nobody, since a join would order their writes before the core's reads.
/// As with a ring's completion, a wake-up that comes before the sleep is kept for it.
fn spawn_sender(receiver: &Receiver<u8>, messages: &'static [(Urgency, u8)]) {
    let (mut sender, core) = (receiver.sender(), thread::current());
    thread::spawn(move || {
        for &(urgency, message) in messages {
            if send(&mut sender, urgency, message) {
                core.unpark();
            }
        }
    });
}

/// Takes turns as the driver does, until `is_done`. Returns what came.
fn listen(receiver: &mut Receiver<u8>, least: Urgency, is_done: fn(&[u8]) -> bool) -> Vec<u8> {
    let mut heard = Vec::new();
    while !is_done(&heard) {
        match receiver.park(least) {
            true => thread::park(),
            false => thread::yield_now(),
        }
        receiver.unpark();
        receiver.receive(|message| heard.push(message));
    }
    heard
}

/// For models of several turns, whose interleavings are too many to try all.
fn model_with_preemptions(most: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(most);
    builder.check(model);
}

#[test]
fn no_core_sleeps_on_messages_from_two_senders() {
    model_with_preemptions(2, || {
        let mut receiver = Receiver::new(2);
        spawn_sender(&receiver, &[(Urgency::Urgent, 1)]);
        spawn_sender(&receiver, &[(Urgency::Urgent, 2)]);
        let heard = listen(&mut receiver, Urgency::Urgent, |heard| heard.len() == 2);
        assert!(heard == [1, 2] || heard == [2, 1]);
    });
}

#[test]
fn one_senders_messages_keep_their_order_through_a_full_queue() {
    model_with_preemptions(2, || {
        let mut receiver = Receiver::new(1);
        spawn_sender(&receiver, &[(Urgency::Urgent, 1), (Urgency::Urgent, 2)]);
        assert_eq!(listen(&mut receiver, Urgency::Urgent, |heard| heard.len() == 2), [1, 2]);
    });
}

/// The second message goes into the slot of the first, and nothing but the queue orders the two.
fn reuse_a_slot() {
    model_with_preemptions(2, || {
        // It must not be dropped after loom has failed, since its drop uses loom.
        let mut receiver = ManuallyDrop::new(Receiver::new(1));
        let mut sender = receiver.sender();
        thread::spawn(move || {
            for message in [1, 2] {
                sender.claim(1);
                _ = sender.send(message);
            }
        });
        let mut heard = Vec::new();
        for _ in 0..2 {
            thread::yield_now();
            receiver.receive(|message| heard.push(message));
        }
        assert!([1, 2].starts_with(&heard));
        drop(ManuallyDrop::into_inner(receiver));
    });
}

#[test]
fn a_slot_is_reused_only_after_its_message_was_taken() {
    reuse_a_slot();
}

#[test]
fn that_model_finds_a_race_if_any_acquire_or_release_is_weakened() {
    for atomic in [Atomic::Stamp, Atomic::Head] {
        for order in [Ordering::Acquire, Ordering::Release] {
            let run = std::thread::spawn(move || {
                WEAKENED.set(Some((atomic, order)));
                reuse_a_slot();
            });
            let failure = run.join().expect_err(&format!("{order:?} of {atomic:?} is not needed"));
            let message = failure.downcast_ref::<String>().expect("loom says why it fails");
            assert!(message.contains("Concurrent"), "{order:?} of {atomic:?}: {message}");
        }
    }
}

#[test]
fn an_urgent_message_is_heard_behind_an_ack_that_is_still_being_written() {
    model_with_preemptions(2, || {
        let mut receiver = Receiver::new(2);
        spawn_sender(&receiver, &[(Urgency::Ack, 1)]);
        spawn_sender(&receiver, &[(Urgency::Urgent, 2)]);
        let heard = listen(&mut receiver, Urgency::Urgent, |heard| heard.contains(&2));
        assert!(matches!(heard[..], [2] | [1, 2] | [2, 1]), "{heard:?}");
    });
}

#[test]
fn a_core_that_awaits_acks_does_not_sleep_through_one() {
    model_with_preemptions(3, || {
        let mut receiver = Receiver::new(2);
        spawn_sender(&receiver, &[(Urgency::Ack, 1)]);
        assert_eq!(listen(&mut receiver, Urgency::Ack, |heard| !heard.is_empty()), [1]);
    });
}

#[test]
fn what_a_message_points_to_is_visible_to_a_busy_core() {
    loom::model(|| {
        let mut receiver = Receiver::new(2);
        for _ in 0..2 {
            let (mut sender, cell) = (receiver.sender(), Rc::new(UnsafeCell::new(0)));
            thread::spawn(move || {
                // SAFETY: loom fails the test unless this write happens before the read below.
                cell.with_mut(|value| unsafe { *value = 7 });
                assert!(!send(&mut sender, Urgency::Urgent, cell), "the core never parks");
            });
        }
        // SAFETY: as above.
        receiver.receive(|cell| assert_eq!(cell.with(|value| unsafe { *value }), 7));
    });
}

#[test]
fn of_two_senders_exactly_one_wakes_a_core_that_goes_to_sleep() {
    model_with_preemptions(3, || {
        let receiver = Receiver::new(2);
        let senders = [receiver.sender(), receiver.sender()]
            .map(|mut sender| thread::spawn(move || send(&mut sender, Urgency::Urgent, ())));
        let sleeps = receiver.park(Urgency::Ack);
        let wake_ups: u8 = senders.into_iter().map(|sender| u8::from(sender.join().unwrap())).sum();
        assert!((u8::from(sleeps)..=1).contains(&wake_ups), "{wake_ups} wake-ups");
    });
}
