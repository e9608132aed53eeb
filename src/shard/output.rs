//! From returned batches to a connection's output, in request order.

use super::batch::{Batch, State};
use super::buffers::Buffers;
use super::calls::Calls;
use super::conn::Phase;
use super::stock::Stock;
use super::window::{Slot, Window, returns_value, weight_of, without_value};
use super::{Buffer, ConnId, Shard};
use crate::protocol::Call;

/// Sorts a window's replies into those that can be sent and those behind a postponed call.
struct Sorter<'a> {
    output: Buffer,
    /// From the first postponed call on.
    rest: Option<Box<Window>>,
    buffers: &'a mut Buffers,
    windows: &'a mut Stock<Box<Window>>,
}

impl Sorter<'_> {
    #[inline]
    fn add(&mut self, replies: &[u8]) {
        match &mut self.rest {
            None => self.buffers.append(&mut self.output, replies),
            Some(rest) => rest.add_replies(|out| out.extend_from_slice(replies)),
        }
    }

    fn park(&mut self, from: &mut Calls, index: usize, need: u32) {
        let rest = self.rest.get_or_insert_with(|| self.windows.take().unwrap_or_default());
        rest.park(from, index, need, self.buffers);
    }
}

impl Shard {
    /// The bytes to send next. Hand them back to [`Self::sent`] or [`Self::send_failed`]; no more
    /// output comes before that.
    #[inline]
    pub fn take_output(&mut self, id: ConnId) -> Option<Buffer> {
        self.conns[id].outbox.take()
    }

    /// Notes that the socket took `len` bytes of the output.
    #[inline]
    pub fn count_sent(&mut self, id: ConnId, len: usize) {
        let now = self.now();
        let conn = &mut self.conns[id];
        conn.pace.add(len);
        conn.last_active = now;
        self.counters.bytes_written += if conn.internal { 0 } else { len as u64 };
    }

    /// Takes back output that has all gone out.
    #[inline]
    pub fn sent(&mut self, id: ConnId, output: Buffer) {
        self.buffers.put(output);
        if self.conns[id].phase != Phase::Closed {
            self.relax_queue(id);
            self.proceed(id);
        }
    }

    /// Takes back output that the client will never read. Its remaining commands still run.
    pub fn send_failed(&mut self, id: ConnId, output: Buffer) {
        self.conns[id].deaf = true;
        self.sent(id, output);
    }

    /// Sends off the calls that were added to `window`.
    pub(super) fn dispatch(&mut self, id: ConnId, mut window: Box<Window>) {
        let room_bytes = 2 * self.pressure.share_bytes();
        self.router.end_window(id, &self.conns[id], &mut window, room_bytes, self.context.clock);
        window.awaited = window.batches.len();
        if window.awaited == 0 {
            return self.settle(id, window);
        }
        self.conns[id].window = Some(window);
        self.conns.enter(id, Phase::Running);
    }

    /// Takes back a batch, and settles the windows that waited for no other.
    pub(super) fn collect(&mut self, batch: Box<Batch>) {
        let (batch_id, runs) = (batch.id, batch.runs.len());
        self.router.dock(batch);
        let mut start = 0;
        for index in 0..runs {
            let batch = self.router.docked(batch_id);
            let run = batch.runs[index];
            let returned_bytes = batch.replies_to(start..run.end as usize).len();
            start = run.end as usize;
            if run.sent_bytes > 0 {
                self.count_sent(run.conn, run.sent_bytes as usize);
            }
            let complete = self.conns[run.conn].window.take_if(|window| {
                window.returned_bytes += returned_bytes;
                window.sent_bytes += run.sent_bytes as usize;
                window.awaited -= 1;
                window.awaited == 0
            });
            if let Some(window) = complete {
                self.settle(run.conn, window);
            }
        }
    }

    /// Turns a complete window into output, and keeps what is left of it for another trip.
    fn settle(&mut self, id: ConnId, mut window: Box<Window>) {
        let output = self.take_bulk_reply(&window);
        let value_bytes = window.returned_bytes
            + window.sent_bytes
            + output.as_ref().map_or(0, |bulk| bulk.pending().len());
        let output = output
            .unwrap_or_else(|| self.buffers.loose(window.returned_bytes + window.replies.len()));
        let mut sorter =
            Sorter { output, rest: None, buffers: &mut self.buffers, windows: &mut self.windows };
        for slot in &window.slots {
            match *slot {
                Slot::Ready(ref bytes) => {
                    sorter.add(&window.replies[bytes.start as usize..bytes.end as usize])
                }
                Slot::Parked { call, need } => sorter.park(&mut window.parked, call.into(), need),
                Slot::Sent { batch, ref calls } => {
                    let (batch, calls) =
                        (self.router.docked(batch), calls.start.into()..calls.end.into());
                    let done = batch.done_until(calls.clone());
                    sorter.add(batch.replies_to(calls.start..done));
                    for index in done..calls.end {
                        let State::Postponed { need } = batch.answers[index].state else {
                            continue;
                        };
                        window.reads -= u32::from(returns_value(&batch.calls.get(index).1.op));
                        sorter.park(&mut batch.calls, index, need);
                    }
                }
            }
        }
        let Sorter { output, mut rest, .. } = sorter;
        if let Some(rest) = &mut rest {
            rest.charge(&mut self.buffers);
        }
        let conn = &mut self.conns[id];
        conn.window = rest;
        conn.reply_hint_bytes =
            (value_bytes as u32).checked_div(window.reads).unwrap_or(conn.reply_hint_bytes);
        for &batch in &window.batches {
            self.router.release(batch, &mut self.buffers);
        }
        self.recycle(window);
        self.offer(id, output);
    }

    /// The reply to a window's first call, if that has a buffer of its own.
    #[inline]
    fn take_bulk_reply(&mut self, window: &Window) -> Option<Buffer> {
        let Some(Slot::Sent { batch, calls }) = window.slots.first() else { return None };
        let (batch, first) = (self.router.docked(*batch), usize::from(calls.start));
        batch.calls.bulk(first)?;
        let is_reply = batch.answers[first].state == State::Done
            && returns_value(&batch.calls.get(first).1.op);
        is_reply.then(|| batch.calls.take_bulk(first)).flatten()
    }

    /// Hands output to the caller, or goes on without if there is nothing to say or nobody to hear.
    pub(super) fn offer(&mut self, id: ConnId, output: Buffer) {
        if output.pending().is_empty() || self.conns[id].deaf {
            self.buffers.put(output);
            if self.conns[id].window.is_none() && self.conns[id].is_caught_up() {
                return self.conns.enter(id, Phase::Reading { need: 1 });
            }
            return self.proceed_next_turn(id);
        }
        self.conns.enter(id, Phase::Sending { granted: output.is_granted() });
        self.conns[id].outbox = Some(output);
    }

    /// Sends off the first share of a connection's parked calls. The very first is sure to fit.
    pub(super) fn retry(&mut self, id: ConnId) {
        let share_bytes = self.pressure.share_bytes();
        let Some(mut parked) = self.conns[id].window.take() else { return };
        let (deaf, hint_bytes) = (self.conns[id].deaf, self.conns[id].reply_hint_bytes);
        let expected_bytes = |need| if need == 0 { hint_bytes } else { need } as usize;

        let mut room = None;
        if let Some(&Slot::Parked { call, need }) = parked.slots.first()
            && expected_bytes(need) > share_bytes
            && returns_value(&parked.parked.get(call.into()).1.op)
            && !deaf
        {
            room = self.grant_or_wait(id, expected_bytes(need) + Call::REPLY_OVERHEAD_BYTES);
            if room.is_none() {
                self.conns[id].window = Some(parked);
                return;
            }
        }

        let mut window: Box<Window> = self.windows.take().unwrap_or_default();
        for slot in &parked.slots {
            match *slot {
                Slot::Parked { call, need } if window.weight < share_bytes => {
                    let bulk = parked.parked.take_bulk(call.into()).or_else(|| room.take());
                    let (hash, mut call) = parked.parked.get(call.into());
                    if deaf {
                        call.op = without_value(call.op);
                    }
                    let weight = weight_of(&call.op, expected_bytes(need), share_bytes);
                    window.send(&mut self.router, hash, &call, weight, bulk);
                }
                Slot::Parked { call, need } => {
                    window.park(&mut parked.parked, call.into(), need, &mut self.buffers)
                }
                Slot::Ready(ref bytes) => {
                    window.add_replies(|out| {
                        out.extend_from_slice(
                            &parked.replies[bytes.start as usize..bytes.end as usize],
                        )
                    });
                }
                Slot::Sent { .. } => debug_assert!(false, "a parked window has no calls out"),
            }
        }
        window.charge(&mut self.buffers);
        self.recycle(parked);
        self.dispatch(id, window);
    }
}
