//! From a step's returned batches to its connection's output, in request order.

use std::ops::Range;

use super::budget::Budget;
use super::step::{Returned, Slot, Step, amend, returns_value};
use crate::op::{Get, Op};
use crate::protocol::Call;
use crate::shard::buffer::Buffer;
use crate::shard::exchange::{Calls, Payload, Reason, Router};
use crate::shard::pool::Pool;

/// What becomes of a read that has run, if it stands behind a postponed call.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum LaterReads {
    /// Its reply stands, since reads may run in any order.
    Stand,
    /// The same for now, but the postponed call may yet win a lease.
    MayRepeat,
    /// The postponed call wins a lease, which is a write, so it must run again afterwards.
    Repeat,
}

pub struct Sorted {
    /// Everything from the first postponed call on.
    pub rest: Option<Box<Step>>,
    /// How many backends will say when to try again.
    pub pending: i16,
    /// The mean size of the replies that may have had a value.
    pub mean_reply_bytes: Option<u32>,
}

struct Sorter<'a> {
    output: &'a mut Option<Buffer>,
    expected_bytes: usize,
    rest: Option<Box<Step>>,
    later_reads: LaterReads,
    budget: &'a mut Budget,
    steps: &'a mut Pool<Box<Step>>,
}

/// Appends to `output` the replies that can be sent, and parks the others.
#[inline]
pub fn sort(
    step: &mut Step,
    output: &mut Option<Buffer>,
    router: &mut Router,
    budget: &mut Budget,
    steps: &mut Pool<Box<Step>>,
) -> Sorted {
    let Returned { slots, replies, parked, returned_bytes, sent_bytes, mut reads } =
        step.returned();
    let mut value_bytes = returned_bytes + sent_bytes;
    if let Some(room) = take_room(slots, router) {
        value_bytes += room.pending().len();
        assert!(output.replace(room).is_none(), "room is sent along only for a first reply");
    }
    let expected_bytes = returned_bytes + replies.len();
    let later_reads = LaterReads::Stand;
    let mut sorter = Sorter { output, expected_bytes, rest: None, later_reads, budget, steps };
    let own = |range: &Range<u32>| &replies[range.start as usize..range.end as usize];
    let mut pending = 0;
    for slot in slots {
        match slot {
            Slot::Ready(reply) => sorter.add(own(reply)),
            Slot::Answered { call, reply } => sorter.add_read(parked, (*call).into(), own(reply)),
            Slot::Parked { call, reason } => sorter.park(parked, (*call).into(), *reason),
            Slot::Sent { batch, calls: range } => {
                let (calls, _, replies) = router.returned(*batch).parts();
                let (start, end) = (range.start.into(), range.end.into());
                let done = replies.done_until(start..end);
                if sorter.later_reads == LaterReads::Stand {
                    sorter.add(replies.to(start..done));
                } else {
                    (start..done).for_each(|at| sorter.add_read(calls, at, replies.to(at..at + 1)));
                }
                for index in done..end {
                    let Some(reason) = replies.postponed(index) else { continue };
                    reads -= u32::from(returns_value(&calls.get(index).1.op));
                    pending += i16::from(reason == Reason::Pending);
                    sorter.park(calls, index, reason);
                }
            }
        }
    }
    let Sorter { mut rest, budget, .. } = sorter;
    if let Some(rest) = &mut rest {
        rest.charge(budget);
    }
    Sorted { rest, pending, mean_reply_bytes: (value_bytes as u32).checked_div(reads) }
}

/// The reply to a step's first call, if that has a buffer of its own.
#[inline]
fn take_room(slots: &[Slot], router: &mut Router) -> Option<Buffer> {
    let Slot::Sent { batch, calls: range } = slots.first()? else { return None };
    let (calls, ..) = router.returned(*batch).parts();
    let place = calls.payload(range.start.into())?;
    let is_reply = matches!(place, Payload::Room(room) if !room.pending().is_empty());
    is_reply.then(|| std::mem::take(place).into_buffer()).flatten()
}

impl Sorter<'_> {
    #[inline]
    fn add(&mut self, replies: &[u8]) {
        if replies.is_empty() {
            return;
        }
        let is_full = |output: &Buffer| output.is_reserved() && output.free_bytes() < replies.len();
        if self.rest.is_some() || self.output.as_ref().is_some_and(is_full) {
            return self.rest().reply(|out| out.extend_from_slice(replies));
        }
        let output = self.output.get_or_insert_with(|| self.budget.take(self.expected_bytes));
        self.budget.append(output, replies);
    }

    fn add_read(&mut self, from: &Calls, index: usize, reply: &[u8]) {
        let (hash, call) = from.get(index);
        match self.later_reads {
            LaterReads::Stand => self.add(reply),
            LaterReads::MayRepeat => self.rest().keep(hash, &call, reply),
            LaterReads::Repeat => {
                let call = Call { op: uncounted(call.op), ..call };
                self.rest().park(hash, &call, Payload::Inline, Reason::Turn)
            }
        }
    }

    /// Room that the call had for its reply is given up while it waits.
    fn park(&mut self, from: &mut Calls, index: usize, reason: Reason) {
        let payload = match from.take_payload(index) {
            Payload::Room(room) => {
                self.budget.put(room);
                Payload::Inline
            }
            Payload::Unavailable if returns_value(&from.get(index).1.op) => Payload::Inline,
            other => other,
        };
        let (hash, mut call) = from.get(index);
        if reason == Reason::Lease {
            (call.op, self.later_reads) = (uncounted(call.op), LaterReads::Repeat);
        } else if matches!(call.op, Op::Read { leases: true } | Op::Get(Get { leases: true, .. })) {
            self.later_reads = self.later_reads.max(LaterReads::MayRepeat);
        }
        self.rest().park(hash, &call, payload, reason);
    }

    fn rest(&mut self) -> &mut Step {
        self.rest.get_or_insert_with(|| self.steps.take().unwrap_or_default())
    }
}

/// A read that has been counted once already.
fn uncounted(op: Op) -> Op {
    amend(op, |get| Get { counted: false, ..get })
}
