//! `--lend`: a core that goes to sleep lays out its backend, and a peer with a small job for it
//! runs that itself instead of waking it.
//!
//! The owner takes the backend back only when it has work for it, so a busy core keeps its own.

use std::sync::OnceLock;

use super::slot::Slot;
use crate::op::{ShardId, Time};
use crate::shard::{Lender, Loan, Message, Shard};

/// A larger job is worth a wake-up, and would keep its owner from its store for too long.
const MOST_CALLS: usize = 64;

/// A core that is preempted keeps this many backends from their owners at most.
const MOST_LOANS: usize = 8;

/// Aligned so that no two cores' slots share a cache line or a prefetched pair of them.
#[repr(align(128))]
struct LendingSlot {
    slot: Slot<Loan>,
    /// The NUMA node of a core that is pinned.
    node: OnceLock<u32>,
}

/// Every core's slot.
pub struct Slots(Box<[LendingSlot]>);

impl Slots {
    pub fn new(cores: u16) -> Self {
        Self((0..cores).map(|_| LendingSlot { slot: Slot::new(), node: OnceLock::new() }).collect())
    }

    /// Notes where a core's memory lies, before any core serves.
    pub fn set_node(&self, core: ShardId, node: u32) {
        self.0[core.index()].node.get_or_init(|| node);
    }

    /// Offers a core's backend to its peers, if the core can do without it.
    #[inline]
    pub(in crate::runtime) fn lay_out(&self, core: ShardId, lender: &mut Lender, now: Time) {
        if let Some(loan) = lender.lend(now) {
            self.0[core.index()].slot.lay_out(loan);
        }
    }

    /// Brings a core's backend home. If it is borrowed, a message will come when it is free.
    pub(in crate::runtime) fn reclaim(
        &self,
        core: ShardId,
        lender: &mut Lender,
        shard: &mut Shard,
    ) {
        if let Some(loan) = self.0[core.index()].slot.reclaim() {
            lender.take_back(loan, shard);
        }
    }
}

/// The backends that one core has borrowed in one round.
///
/// A lone client's jobs are tiny, so their cache misses would come one after another. Holding
/// several backends for a moment lets their buckets and items be prefetched together.
pub(in crate::runtime) struct Borrower {
    core: ShardId,
    loans: Vec<(ShardId, Message, Box<Loan>)>,
}

impl Borrower {
    pub fn new(core: ShardId) -> Self {
        Self { core, loans: Vec::new() }
    }

    /// Keeps a message for [`Self::run`] if it can borrow for it, and otherwise returns it.
    #[inline]
    pub fn try_borrow(
        &mut self,
        owner: ShardId,
        message: Message,
        slots: &Slots,
        shard: &mut Shard,
    ) -> Option<Message> {
        let (here, there) = (&slots.0[self.core.index()], &slots.0[owner.index()]);
        // A page comes from the node of the core that touches it first, and only a write does.
        let job = message.job().filter(|job| {
            job.call_count(owner) <= MOST_CALLS
                && (here.node.get() == there.node.get() || job.only_reads(owner))
        });
        let Some((job, mut loan)) = job.and_then(|job| Some((job, there.slot.borrow()?))) else {
            return Some(message);
        };
        loan.prefetch_buckets(job);
        self.loans.push((owner, message, loan));
        if self.loans.len() == MOST_LOANS {
            self.run(slots, shard);
        }
        None
    }

    /// Runs the messages that it has kept, and gives the backends back.
    #[inline]
    pub fn run(&mut self, slots: &Slots, shard: &mut Shard) {
        for (_, message, loan) in &mut self.loans {
            message.job().inspect(|job| loan.prefetch_items(job));
        }
        for (owner, message, mut loan) in self.loans.drain(..) {
            let needs_owner = loan.run(message, shard);
            if slots.0[owner.index()].slot.give_back(loan) | needs_owner {
                shard.call_owner(owner);
            }
        }
    }
}
