//! How a core learns that a lane has mail, and how its peers learn that it must be woken.
//!
//! The sender sets its bit and then looks at `parked`; the receiver sets `parked` and then looks
//! at the bits. With a fence between the two steps on each side, at least one sees the other, so
//! no core sleeps on mail.

// By way of the parent, so that tests/doorbell.rs can put loom's atomics in their place.
use super::atomic::{AtomicBool, AtomicU16, AtomicU64, Ordering, fence};

const WORD_BITS: usize = u64::BITS as usize;

/// Aligned so that no two cores' doorbells share a cache line or a prefetched pair of them.
#[repr(align(128))]
pub struct Doorbell<const WORDS: usize> {
    parked: AtomicBool,
    /// Whether a soft ring should wake the parked core too.
    sleeps_lightly: AtomicBool,
    /// How many senders must have rung before a reply wakes it.
    quorum: AtomicU16,
    words_used: u16,
    /// One bit for each sender.
    rung: [AtomicU64; WORDS],
}

impl<const WORDS: usize> Doorbell<WORDS> {
    pub fn new(senders: usize) -> Self {
        let rung = std::array::from_fn(|_| AtomicU64::new(0));
        Self {
            parked: AtomicBool::new(false),
            sleeps_lightly: AtomicBool::new(true),
            quorum: AtomicU16::new(1),
            words_used: senders.div_ceil(WORD_BITS) as u16,
            rung,
        }
    }

    /// Announces mail that `sender` has put in its lane. If this returns true, the caller must
    /// wake the core; of several callers, only one is told to.
    #[must_use]
    pub fn ring(&self, sender: usize) -> bool {
        self.mark(sender);
        self.claim_wake_up()
    }

    /// The same for a reply, of which the core may need several before it can do anything.
    #[must_use]
    pub fn ring_with_reply(&self, sender: usize) -> bool {
        self.mark(sender);
        let rung = self.words().iter().map(|word| word.load(Ordering::Relaxed).count_ones());
        rung.sum::<u32>() >= self.quorum.load(Ordering::Relaxed).into() && self.claim_wake_up()
    }

    /// The same for mail that can wait, unless the core has said that it is waiting for it.
    #[must_use]
    pub fn ring_softly(&self, sender: usize) -> bool {
        self.mark(sender);
        self.sleeps_lightly.load(Ordering::Relaxed) && self.claim_wake_up()
    }

    /// Shows `each` the senders that have rung since the last call.
    pub fn answer(&self, mut each: impl FnMut(usize)) {
        for (index, word) in self.words().iter().enumerate() {
            // Looking first keeps the cache line shared while nobody rings.
            let mut bits =
                if word.load(Ordering::Relaxed) == 0 { 0 } else { word.swap(0, Ordering::Acquire) };
            while bits != 0 {
                each(index * WORD_BITS + bits.trailing_zeros() as usize);
                bits &= bits - 1;
            }
        }
    }

    /// Asks to be woken by the next ring, and returns whether it is safe to sleep until then.
    /// Call [`Self::unpark`] afterwards in either case.
    #[must_use]
    pub fn park(&self) -> bool {
        self.parked.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        self.words().iter().all(|word| word.load(Ordering::Relaxed) == 0)
    }

    /// Says whether a soft ring should end the sleep of the next [`Self::park`].
    pub fn sleep_lightly(&self, lightly: bool) {
        self.sleeps_lightly.store(lightly, Ordering::Relaxed);
    }

    /// Says how many senders' replies should end the sleep of the next [`Self::park`].
    pub fn set_quorum(&self, senders: u16) {
        self.quorum.store(senders, Ordering::Relaxed);
    }

    pub fn unpark(&self) {
        self.parked.store(false, Ordering::Relaxed);
    }

    fn mark(&self, sender: usize) {
        self.rung[sender / WORD_BITS].fetch_or(1 << (sender % WORD_BITS), Ordering::Release);
        fence(Ordering::SeqCst);
    }

    fn claim_wake_up(&self) -> bool {
        self.parked.load(Ordering::Relaxed) && self.parked.swap(false, Ordering::Relaxed)
    }

    fn words(&self) -> &[AtomicU64] {
        &self.rung[..self.words_used.into()]
    }
}
