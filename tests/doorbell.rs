//! Model-checks the park and wake handshake: loom runs the real doorbell under the interleavings
//! and the stale reads that the memory model allows. A lost wake-up shows as a deadlock.

#[path = "../src/runtime/mesh/doorbell.rs"]
mod doorbell;

use std::sync::Arc;

use loom::cell::UnsafeCell;
use loom::thread::{self, Thread};

/// What the doorbell takes for `std::sync::atomic`.
mod atomic {
    pub use loom::sync::atomic::{AtomicU16, AtomicU64, AtomicUsize, Ordering, fence};

    pub struct AtomicBool(loom::sync::atomic::AtomicBool);

    impl AtomicBool {
        pub fn new(value: bool) -> Self {
            Self(value.into())
        }

        pub fn load(&self, order: Ordering) -> bool {
            self.0.load(order)
        }

        pub fn swap(&self, value: bool, order: Ordering) -> bool {
            self.0.swap(value, order)
        }

        /// loom lets a plain store fall between the read and the write of another thread's swap,
        /// which the memory model forbids. It keeps swaps in one order.
        pub fn store(&self, value: bool, order: Ordering) {
            self.0.swap(value, order);
        }
    }
}

type Doorbell = doorbell::Doorbell<2>;

const CORES: usize = 128;

/// Rings as `Lanes::announce` does. As with a ring's completion, a wake-up that comes before the
/// sleep is kept for it.
fn ring(doorbell: &Doorbell, sender: usize, core: &Thread) {
    if doorbell.ring(sender) {
        core.unpark();
    }
}

/// One turn of the driver: sleeps if it may, and then answers.
fn turn(doorbell: &Doorbell, each: impl FnMut(usize)) {
    if doorbell.park() {
        thread::park();
    }
    doorbell.unpark();
    doorbell.answer(each);
}

/// The senders are joined by nobody, since a join would order their writes before the core's reads.
fn spawn_sender(doorbell: &Arc<Doorbell>, send: impl FnOnce(&Doorbell, &Thread) + 'static) {
    let (doorbell, core) = (doorbell.clone(), thread::current());
    thread::spawn(move || send(&doorbell, &core));
}

/// For models of several turns, whose interleavings are too many to try all.
fn model_with_preemptions(most: usize, model: impl Fn() + Send + Sync + 'static) {
    let mut builder = loom::model::Builder::new();
    builder.preemption_bound.get_or_insert(most);
    builder.check(model);
}

fn each_is_heard_once(senders: [usize; 2]) {
    model_with_preemptions(2, move || {
        let doorbell = Arc::new(Doorbell::new(CORES));
        for sender in senders {
            spawn_sender(&doorbell, move |doorbell, core| ring(doorbell, sender, core));
        }
        let mut heard = Vec::new();
        while heard.len() < senders.len() {
            turn(&doorbell, |sender| heard.push(sender));
        }
        heard.sort_unstable();
        assert_eq!(heard, senders);
    });
}

#[test]
fn no_core_sleeps_on_mail_from_two_senders_in_one_word() {
    each_is_heard_once([1, 63]);
}

#[test]
fn no_core_sleeps_on_mail_from_two_senders_in_different_words() {
    each_is_heard_once([1, 64]);
}

#[test]
fn no_core_sleeps_on_mail_that_follows_a_ring_from_the_same_sender() {
    model_with_preemptions(3, || {
        let doorbell = Arc::new(Doorbell::new(2));
        let posted = Arc::new(atomic::AtomicUsize::new(0));
        let lane = posted.clone();
        spawn_sender(&doorbell, move |doorbell, core| {
            for count in 1..=2 {
                lane.store(count, atomic::Ordering::Relaxed);
                ring(doorbell, 1, core);
            }
        });
        let mut read = 0;
        while read < 2 {
            turn(&doorbell, |_| read = posted.load(atomic::Ordering::Relaxed));
        }
    });
}

#[test]
fn mail_is_visible_to_a_busy_core_that_hears_its_ring() {
    loom::model(|| {
        let doorbell = Arc::new(Doorbell::new(2));
        let lanes = std::rc::Rc::new([UnsafeCell::new(()), UnsafeCell::new(())]);
        for sender in 0..2 {
            let lanes = lanes.clone();
            spawn_sender(&doorbell, move |doorbell, _| {
                lanes[sender].with_mut(|_| ());
                assert!(!doorbell.ring(sender), "the core never parks");
            });
        }
        // loom fails a read that the write does not happen before.
        doorbell.answer(|sender| lanes[sender].with(|_| ()));
    });
}

#[test]
fn of_two_senders_exactly_one_wakes_a_core_that_goes_to_sleep() {
    loom::model(|| {
        let doorbell = Arc::new(Doorbell::new(2));
        let senders = [0, 1].map(|sender| {
            let doorbell = doorbell.clone();
            thread::spawn(move || doorbell.ring(sender))
        });
        let sleeps = doorbell.park();
        let wake_ups: u8 = senders.into_iter().map(|sender| u8::from(sender.join().unwrap())).sum();
        assert!((u8::from(sleeps)..=1).contains(&wake_ups), "{wake_ups} wake-ups");
    });
}

#[test]
fn a_core_that_turns_to_light_sleep_does_not_sleep_through_a_soft_ring() {
    model_with_preemptions(3, || {
        let doorbell = Arc::new(Doorbell::new(2));
        doorbell.sleep_lightly(false);
        spawn_sender(&doorbell, |doorbell, core| {
            if doorbell.ring_softly(1) {
                core.unpark();
            }
        });
        doorbell.sleep_lightly(true);
        let mut heard = false;
        while !heard {
            turn(&doorbell, |_| heard = true);
        }
    });
}

#[test]
fn a_core_that_needs_two_replies_does_not_sleep_through_both() {
    model_with_preemptions(2, || {
        let doorbell = Arc::new(Doorbell::new(CORES));
        for sender in [1, 64] {
            spawn_sender(&doorbell, move |doorbell, core| {
                if doorbell.ring_with_reply(sender) {
                    core.unpark();
                }
            });
        }
        let mut needed = 2;
        while needed > 0 {
            doorbell.set_quorum(needed);
            turn(&doorbell, |_| needed -= 1);
        }
    });
}
