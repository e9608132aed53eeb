//! What a shard is asked to do for a window.

use super::calls::Entry;
use super::share::Share;
use super::{Body, Window};
use crate::op::ShardId;
use crate::op::prefetch::prefetch;
use crate::shard::budget::Buffer;

/// What all the shards of a parallel step do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Round {
    /// Run consecutive reads, whose order does not matter.
    Read,
    /// Record intents on the keys of a run of writes, and change nothing.
    Intend,
    /// Run those writes, and drop the intents.
    Commit,
    /// Drop the intents, since some shard has refused them.
    Withdraw,
}

pub enum Job {
    /// Run the next calls, as far as they are this shard's.
    Whole(Window),
    Part(Part),
}

/// One shard's calls in a parallel step.
pub struct Part {
    pub(super) share: Share<Body, Buffer>,
    pub(super) round: Round,
    pub(super) first: u16,
    /// The first call that has yet to run, and how many are left.
    pub(super) next: u16,
    pub(super) calls: u16,
}

impl Job {
    #[inline]
    pub fn body(&self) -> &Body {
        match self {
            Self::Whole(window) => window.body(),
            Self::Part(part) => part.body(),
        }
    }

    /// Starts loading its first call and the space for the reply, which another core has written.
    #[inline(always)]
    pub fn prefetch(&mut self) {
        let (calls, next, space) = match self {
            Self::Whole(window) => {
                let (calls, _, replies) = window.parts();
                (calls, replies.next, replies.space())
            }
            Self::Part(Part { share, next, .. }) => {
                let (body, space) = share.open();
                (&body.calls, usize::from(*next), space)
            }
        };
        prefetch(calls.entries.as_ptr().wrapping_add(next));
        (0..3).for_each(|line| prefetch(space.as_ptr().wrapping_add(64 * line)));
    }

    /// Shows `each` the calls that this job has left for `shard`.
    #[inline(always)]
    pub fn each_call(&self, shard: ShardId, each: impl FnMut(&Entry)) {
        match self {
            Self::Whole(window) => {
                let Body { calls, replies, .. } = window.body();
                calls.owned_from(replies.next, shard).for_each(each)
            }
            Self::Part(part) => part.calls().for_each(each),
        }
    }

    /// Returns the window, unless other parts of its step have yet to finish.
    #[inline]
    pub fn finish(self) -> Option<Window> {
        match self {
            Self::Whole(window) => Some(window),
            Self::Part(part) => part.share.finish().map(Window),
        }
    }

    /// Whether running it stores nothing, and so touches no new page.
    pub fn only_reads(&self, shard: ShardId) -> bool {
        let mut only_reads = true;
        self.each_call(shard, |call| only_reads &= call.is_read());
        only_reads || matches!(self, Self::Part(Part { round: Round::Read, .. }))
    }

    pub fn call_count(&self, shard: ShardId) -> usize {
        let mut count = 0;
        self.each_call(shard, |_| count += 1);
        count
    }
}

impl Part {
    #[inline]
    pub fn body(&self) -> &Body {
        self.share.value()
    }

    #[inline]
    pub fn round(&self) -> Round {
        self.round
    }

    /// Whether it has the first call of its step.
    pub fn leads(&self) -> bool {
        usize::from(self.first) == self.body().replies.next
    }

    /// The calls that have yet to run.
    #[inline]
    pub fn calls(&self) -> impl Iterator<Item = &Entry> {
        self.body().calls.linked(self.next)
    }

    /// All its calls, including those that have run.
    pub fn all_calls(&self) -> impl Iterator<Item = &Entry> {
        self.body().calls.linked(self.first)
    }

    /// The next call, with the space for its reply.
    #[inline(always)]
    pub fn next_call(&mut self) -> Option<(&Body, &Entry, &mut [u8])> {
        let (body, space) = self.share.open();
        Some((body, body.calls.entries.get(usize::from(self.next))?, space))
    }

    /// Ends the next call, whose reply lies at the front of its space.
    #[inline(always)]
    pub fn push_reply(&mut self, len: usize) {
        let at = self.share.keep(len);
        let entry = &self.body().calls.entries[usize::from(self.next)];
        entry.slot.fill(at, len);
        (self.next, self.calls) = (entry.next, self.calls - 1);
    }

    /// Finds space for the next reply, which has a value of this length, and if it can for those
    /// behind it too. If there is none, the call is left for a later step.
    pub fn find_space(&mut self, value_bytes: u32) -> bool {
        let calls = &self.body().calls;
        let entry = &calls.entries[usize::from(self.next)];
        entry.slot.leave(value_bytes);
        let len = value_bytes as usize + calls.overhead_bytes(entry);
        self.share.claim(len * usize::from(self.calls)) || self.share.claim(len)
    }
}
