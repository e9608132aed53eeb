//! A core's queue of messages, which all its peers write to, and by which they wake it.
//!
//! A sender claims a run of slots with one atomic operation, and fills them. It never waits: if the
//! queue is full, it gets fewer slots than it asked for.
//!
//! The sender fills its slots and then looks whether the core sleeps; the core says that it sleeps
//! and then looks at its next slot. With a fence between the two steps on each side, at least one
//! sees the other, so no core sleeps on a message.
#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::Arc;

// By way of the parent, so that tests/queue.rs can put loom's types in their place.
use super::atomic::{AtomicU8, AtomicU64, Ordering, fence};
use super::cell::UnsafeCell;

/// What ends a core's sleep.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// A message that can wait, unless the core has said that it is waiting for it.
    Ack = 1,
    Urgent = 2,
}

const AWAKE: u8 = u8::MAX;

/// Keeps what different cores write off the same cache line, and off a prefetched pair of them.
#[repr(align(128))]
struct Padded<T>(T);

struct QueueSlot<T> {
    /// One more than the position of the message that was last put here.
    stamp: AtomicU64,
    message: UnsafeCell<MaybeUninit<T>>,
}

/// Positions count every message that the queue has had, and never wrap.
pub struct Queue<T> {
    /// The first position that no sender has claimed, and the least urgency that wakes the core.
    door: Padded<(AtomicU64, AtomicU8)>,
    /// The first position whose message has not been taken.
    head: Padded<AtomicU64>,
    slots: Box<[QueueSlot<T>]>,
}

// SAFETY: a slot is written by the one sender that has claimed it, and then read by the one receiver.
unsafe impl<T: Send> Sync for Queue<T> {}

/// One sender's end of a queue.
pub struct Sender<T> {
    queue: Arc<Queue<T>>,
    /// The slots that it has claimed and not filled.
    claimed: Range<u64>,
    /// A position up to which the slots are known to be free. It spares reading the head.
    free_until: u64,
}

pub struct Receiver<T> {
    queue: Arc<Queue<T>>,
    head: u64,
}

impl<T> Receiver<T> {
    /// `slots` must be a power of two.
    pub fn new(slots: usize) -> Self {
        assert!(slots.is_power_of_two(), "a position's low bits name its slot");
        let slot = |_| QueueSlot {
            stamp: AtomicU64::new(0),
            message: UnsafeCell::new(MaybeUninit::uninit()),
        };
        let door = Padded((AtomicU64::new(0), AtomicU8::new(AWAKE)));
        let slots = (0..slots).map(slot).collect();
        Self { queue: Arc::new(Queue { door, head: Padded(AtomicU64::new(0)), slots }), head: 0 }
    }

    pub fn sender(&self) -> Sender<T> {
        Sender { queue: self.queue.clone(), claimed: 0..0, free_until: 0 }
    }

    /// Shows `each` the messages that are there, at most a queue's worth, and counts them.
    #[inline]
    pub fn receive(&mut self, mut each: impl FnMut(T)) -> usize {
        let first = self.head;
        while self.has_next() {
            let place = self.queue.slot(self.head).message.get();
            self.head += 1;
            // SAFETY: the stamp says that the message is there. The head has moved past it, so it is
            // read only once, and no sender claims the slot before the new head is published below.
            each(unsafe { (*place).assume_init_read() });
        }
        if self.head > first {
            self.queue.head.0.store(self.head, Ordering::Release);
        }
        (self.head - first) as usize
    }

    /// Asks to be woken by a message of this urgency, and returns whether it is safe to sleep until
    /// then. Call [`Self::unpark`] afterwards in either case.
    #[must_use]
    pub fn park(&self, least: Urgency) -> bool {
        let (tail, sleep) = &self.queue.door.0;
        sleep.store(least as u8, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        match least {
            Urgency::Ack => !self.has_next(),
            // An urgent message may stand behind an ack that is still being written.
            Urgency::Urgent => tail.load(Ordering::Relaxed) == self.head || self.park(Urgency::Ack),
        }
    }

    pub fn unpark(&self) {
        self.queue.door.0.1.store(AWAKE, Ordering::Relaxed);
    }

    #[inline]
    fn has_next(&self) -> bool {
        self.queue.slot(self.head).stamp.load(Ordering::Acquire) == self.head + 1
    }
}

impl<T> Sender<T> {
    /// Claims up to `wanted` slots. All must be filled at once: the receiver cannot pass them.
    #[inline]
    pub fn claim(&mut self, wanted: usize) {
        assert!(self.claimed.is_empty(), "every claimed slot is filled");
        let Queue { door: Padded((tail, _)), head, slots } = &*self.queue;
        let mut end = 0;
        let extend = |start: u64| {
            if start + wanted as u64 > self.free_until {
                self.free_until = head.0.load(Ordering::Acquire) + slots.len() as u64;
            }
            end = (start + wanted as u64).min(self.free_until);
            (end > start).then_some(end)
        };
        if let Ok(start) = tail.fetch_update(Ordering::Relaxed, Ordering::Relaxed, extend) {
            self.claimed = start..end;
        }
    }

    /// Fills the next claimed slot, or gives the message back if there is none.
    #[inline]
    pub fn send(&mut self, message: T) -> Result<(), T> {
        let Some(position) = self.claimed.next() else { return Err(message) };
        let slot = self.queue.slot(position);
        // SAFETY: this sender alone has claimed the position, and the head that allowed the claim
        // was published after the slot's last message had been taken.
        unsafe { (*slot.message.get()).write(message) };
        slot.stamp.store(position + 1, Ordering::Release);
        Ok(())
    }

    /// Call it after the sends and a [`publish`]. If it returns true, the caller must wake the
    /// core; of several callers, only one is told to.
    #[must_use]
    #[inline]
    pub fn ring(&self, urgency: Urgency) -> bool {
        let sleep = &self.queue.door.0.1;
        sleep.load(Ordering::Relaxed) <= urgency as u8
            && sleep.swap(AWAKE, Ordering::Relaxed) != AWAKE
    }
}

/// Call it once after a round of sends, to any number of queues, and before [`Sender::ring`].
#[inline]
pub fn publish() {
    fence(Ordering::SeqCst);
}

impl<T> Queue<T> {
    #[inline]
    fn slot(&self, position: u64) -> &QueueSlot<T> {
        &self.slots[position as usize & (self.slots.len() - 1)]
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        self.receive(drop);
    }
}
