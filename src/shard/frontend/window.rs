//! The commands that a connection runs before it sends their replies and lets others have a turn.
//!
//! A window is cut into steps, of which one is under way at a time. Its replies gather here and
//! are sent once. It stops taking commands at the weight of one *share*, and its replies may come
//! to two.

use super::budget::Budget;
use super::sorter::{self, Sorted};
use super::step::{Returned, Slot, Step, returns_value, weight_of, without_value};
use crate::protocol::Call;
use crate::shard::buffer::Buffer;
use crate::shard::exchange::{Caller, Payload, Place, Reason, Router};
use crate::shard::pool::Pool;

/// What the steps of a window have used up so far.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extent {
    pub commands: u32,
    pub input_bytes: u32,
    pub weight: u32,
}

/// What all the windows of a core draw on.
pub struct Resources {
    pub router: Router,
    pub budget: Budget,
    pub steps: Pool<Box<Step>>,
    pub commands_per_window: usize,
}

impl Resources {
    #[inline]
    pub fn recycle(&mut self, mut step: Box<Step>) {
        step.clear(&mut self.router, &mut self.budget);
        self.steps.put(step);
    }
}

#[derive(Debug, Default)]
pub struct Window {
    /// The step that is out, or else what had to be parked of it.
    step: Option<Box<Step>>,
    output: Option<Buffer>,
    /// Set if another step follows before the output is sent, until that is sent off.
    so_far: Option<Extent>,
    /// The mean size of the latest replies with values: the guess for the next ones.
    reply_hint_bytes: u32,
    /// Backends that have said "later", less those that have said "now". That may come first.
    pending: i16,
}

impl Window {
    #[inline]
    pub fn has_calls_out(&self) -> bool {
        self.step.as_ref().is_some_and(|step| step.is_out())
    }

    /// Whether a step is out or parked.
    #[inline]
    pub fn has_step(&self) -> bool {
        self.step.is_some()
    }

    #[inline]
    pub fn has_output(&self) -> bool {
        self.output.is_some()
    }

    /// Whether another step is to be read before the output is sent.
    #[inline]
    pub fn goes_on(&self) -> bool {
        self.so_far.is_some()
    }

    #[inline]
    pub fn is_pending(&self) -> bool {
        self.pending > 0
    }

    #[inline]
    pub fn reply_hint_bytes(&self) -> usize {
        self.reply_hint_bytes as usize
    }

    pub fn step(&self) -> Option<&Step> {
        self.step.as_deref()
    }

    pub fn parked_bytes(&self) -> usize {
        self.step.as_ref().map_or(0, |step| step.charged_bytes())
    }

    /// What the steps before the next one have used.
    #[inline]
    pub fn extent(&self) -> Extent {
        self.so_far.unwrap_or_default()
    }

    /// Sends off a step. `so_far` is set if the window has room for the step behind it.
    #[inline]
    pub fn dispatch(
        &mut self,
        mut step: Box<Step>,
        so_far: Option<Extent>,
        mut caller: Caller,
        resources: &mut Resources,
    ) {
        assert!(self.step.is_none(), "a connection has one step under way at a time");
        let share_bytes = resources.budget.share_bytes();
        caller.may_send &= self.output.is_none();
        caller.place = match (self.so_far, so_far) {
            (_, Some(_)) => Place::Leading,
            (Some(_), None) => Place::Last,
            (None, None) => Place::Only,
        };
        step.dispatch(
            &mut resources.router,
            caller,
            2 * share_bytes - self.output_len().min(share_bytes),
        );
        (self.step, self.so_far) = (Some(step), so_far);
    }

    #[inline]
    pub fn note_return(&mut self, returned_bytes: usize, sent_bytes: usize) {
        let step = self.step.as_mut().expect("a batch returns only to a step that awaits it");
        step.note_return(returned_bytes, sent_bytes);
    }

    /// Notes that a backend is ready for the calls that it left pending. One that comes late, or
    /// was meant for an earlier connection, costs at most a needless try.
    pub fn note_resume(&mut self) {
        self.pending = self.pending.saturating_sub(i16::from(self.step.is_some()));
    }

    /// Turns a step that is back into output, and keeps what is left of it for another trip.
    #[inline]
    pub fn settle(&mut self, resources: &mut Resources) {
        let Some(mut step) = self.step.take() else { return };
        let Resources { router, budget, steps, .. } = resources;
        let Sorted { rest, pending, mean_reply_bytes } =
            sorter::sort(&mut step, &mut self.output, router, budget, steps);
        self.reply_hint_bytes = mean_reply_bytes.unwrap_or(self.reply_hint_bytes);
        self.pending = if rest.is_some() { self.pending + pending } else { 0 };
        let is_full = |output: &Buffer| {
            output.is_reserved() || output.pending().len() >= budget.share_bytes()
        };
        if rest.is_some() || self.output.as_ref().is_some_and(is_full) {
            self.so_far = None;
        }
        self.step = rest;
        resources.recycle(step);
    }

    /// The room that the first parked call needs for its reply, if that is more than a share, and
    /// whether that is known or only guessed.
    pub fn room_wanted(&self, share_bytes: usize) -> Option<(usize, bool)> {
        let (op, reason) = self.step.as_ref()?.first_parked()?;
        let expected_bytes = self.expected_bytes(reason);
        (returns_value(&op) && expected_bytes > share_bytes).then_some((
            expected_bytes + Call::REPLY_OVERHEAD_BYTES,
            matches!(reason, Reason::Room(_)),
        ))
    }

    /// Makes a step of the first share of the parked calls. The very first is sure to fit, and
    /// gets `room` as its payload. Nobody will read the replies if `write_closed`.
    pub fn unpark(
        &mut self,
        room: Payload,
        write_closed: bool,
        resources: &mut Resources,
    ) -> Box<Step> {
        let mut old = self.step.take().expect("only parked calls are sent again");
        let mut step: Box<Step> = resources.steps.take().unwrap_or_default();
        let (share_bytes, router) = (resources.budget.share_bytes(), &mut resources.router);
        let Returned { slots, replies, parked, .. } = old.returned();
        let (mut room, mut is_open, mut weight) = (Some(room), true, 0);
        for slot in slots {
            match *slot {
                Slot::Parked { call, reason } => {
                    let payload = match (parked.take_payload(call.into()), room.take()) {
                        (Payload::Inline, Some(room)) => room,
                        (payload, _) => payload,
                    };
                    let (hash, mut call) = parked.get(call.into());
                    if write_closed {
                        call.op = without_value(call.op);
                    }
                    // Whatever follows a lease has been parked to run behind it, so nothing else
                    // in the step may be running in parallel.
                    let is_read = call.op.is_read() && reason != Reason::Lease;
                    is_open &= weight < share_bytes && (reason != Reason::Lease || step.is_empty());
                    is_open = is_open && step.admits(router.owner(hash), is_read);
                    if is_open {
                        let own = weight_of(&call.op, self.expected_bytes(reason), share_bytes);
                        step.send(router, hash, &call, own, payload);
                        weight += own;
                    } else {
                        step.park(hash, &call, payload, reason);
                    }
                }
                Slot::Answered { call, ref reply } => {
                    let (hash, call) = parked.get(call.into());
                    step.keep(hash, &call, &replies[reply.start as usize..reply.end as usize]);
                }
                Slot::Ready(ref reply) => {
                    let reply = &replies[reply.start as usize..reply.end as usize];
                    step.reply(|out| out.extend_from_slice(reply));
                }
                Slot::Sent { .. } => unreachable!("a parked step has no calls out"),
            }
        }
        step.charge(&mut resources.budget);
        resources.recycle(old);
        step
    }

    /// Adds the reply to an admin command, which stands alone.
    pub fn say(&mut self, bytes: &[u8], budget: &mut Budget) {
        assert!(self.output.is_none(), "earlier replies have been sent");
        self.output = (!bytes.is_empty()).then(|| budget.copy_of(bytes));
    }

    #[inline]
    pub fn output(&self) -> Option<&Buffer> {
        self.output.as_ref()
    }

    #[inline]
    pub fn take_output(&mut self) -> Option<Buffer> {
        self.output.take()
    }

    pub fn clear(&mut self, resources: &mut Resources) {
        let Self { step, output, .. } = std::mem::take(self);
        step.into_iter().for_each(|step| resources.recycle(step));
        output.into_iter().for_each(|output| resources.budget.put(output));
    }

    #[inline]
    fn output_len(&self) -> usize {
        self.output.as_ref().map_or(0, |output| output.pending().len())
    }

    fn expected_bytes(&self, reason: Reason) -> usize {
        match reason {
            Reason::Room(len) => len as usize,
            _ => self.reply_hint_bytes(),
        }
    }
}
