//! The Pass phase: the source answers every call, and this server stores nothing.
//!
//! Keys are not routed to shards in this phase. A whole window goes down the link of its own core,
//! which keeps its commands in order.

use std::collections::VecDeque;

use bytes::BytesMut;

use super::counters::FollowCounters;
use super::link::Link;
use crate::op::Clock;
use crate::protocol::SourceReply;
use crate::shard::ids::ConnId;
use crate::shard::window::{Effect, Entry, Window};

/// Nothing more is sent while commands of this many bytes await their replies.
const MOST_COMMAND_BYTES: usize = 4 << 20;

/// Work of one connection that the source must run.
pub enum Errand {
    Window(Window),
    /// An admin command that acts on items, as the source should get it.
    Admin(ConnId, BytesMut),
}

/// An errand on its way back to its connection. Calls that have no reply yet are run again.
pub enum Passed {
    /// The window, the number of its calls that were answered, and their replies.
    Window(Window, usize, BytesMut),
    /// The source has gone, and may or may not have run its writes. To run them again could bring
    /// back what another client has deleted since, so the connection ends, as in a crash.
    Lost(Window),
    Admin(ConnId, Option<SourceReply>),
}

/// An errand whose commands have been sent.
struct Trip {
    errand: Errand,
    /// How many of a window's calls it covers.
    calls: usize,
    values: usize,
    command_bytes: usize,
}

#[derive(Default)]
pub struct Passer {
    waiting: VecDeque<Errand>,
    trips: VecDeque<Trip>,
    /// The sums over all trips.
    values: usize,
    command_bytes: usize,
    /// How many calls of the first trip have their replies, and those replies.
    answered: usize,
    replies: BytesMut,
    is_holding: bool,
}

impl Passer {
    pub fn add(&mut self, errand: Errand) {
        self.waiting.push_back(errand);
    }

    pub fn set_holding(&mut self, is_holding: bool) {
        self.is_holding = is_holding;
    }

    /// Whether it sends nothing, and has the replies to all that it has sent.
    pub fn is_at_rest(&self) -> bool {
        self.is_holding && self.trips.is_empty()
    }

    /// Sends what the link has room for, and returns an errand that has its replies.
    pub fn poll(
        &mut self,
        link: &mut Link,
        counters: &mut FollowCounters,
        clock: Clock,
    ) -> Option<Passed> {
        while !self.is_holding
            && self.values < link.most_values().0
            && self.command_bytes < MOST_COMMAND_BYTES
            && let Some(errand) = self.waiting.pop_front()
        {
            self.send(errand, link, clock);
        }
        let Some(trip) = self.trips.front() else {
            // Only a heartbeat can be answered now.
            return link.poll_reply().and(None);
        };
        let Errand::Window(window) = &trip.errand else {
            let reply = link.poll_reply()?;
            return self.end_trip(Some(reply));
        };
        let (calls, is_deaf) = (window.body().calls(), window.body().caller().is_deaf);
        for entry in &window.unanswered()[self.answered..trip.calls] {
            if entry.effect == Effect::Answered {
                calls.reply(entry).write(&mut self.replies);
            } else {
                let call = calls.call(entry);
                let reply =
                    if call.can_pass(link.kind()) { Some(link.poll_reply()?) } else { None };
                call.answer_passed(reply.as_ref(), clock, &mut self.replies);
                counters.passed += 1;
                counters.counted +=
                    u64::from(reply.is_some_and(|it| call.is_counted(&it, link.kind())));
            }
            self.answered += 1;
            if is_deaf {
                self.replies.clear();
            }
        }
        self.end_trip(None)
    }

    /// Hands back the next errand, with the replies that it has so far.
    pub fn release(&mut self) -> Option<Passed> {
        if self.trips.is_empty() {
            let errand = self.waiting.pop_front()?;
            self.trips.push_back(Trip { errand, calls: 0, values: 0, command_bytes: 0 });
        }
        let (answered, sent) = (self.answered, self.trips[0].calls);
        let may_write = |entry: &Entry| !entry.is_read() && entry.effect != Effect::Answered;
        Some(match self.end_trip(None)? {
            Passed::Window(window, ..)
                if window.unanswered()[answered..sent].iter().any(may_write) =>
            {
                Passed::Lost(window)
            }
            passed => passed,
        })
    }

    /// Sends only as many of a window's calls as stay within one client's limit on values. The
    /// window comes again for the rest, once its client has taken those replies.
    fn send(&mut self, errand: Errand, link: &mut Link, clock: Clock) {
        let (mut calls, mut values, start) = (0, 0, link.send(0).len());
        match &errand {
            Errand::Admin(_, command) => link.send(1).extend_from_slice(command),
            Errand::Window(window) => {
                for entry in window.unanswered() {
                    if entry.returns_value() && values == link.most_values().1 {
                        break;
                    }
                    (calls, values) = (calls + 1, values + usize::from(entry.returns_value()));
                    let call = (entry.effect != Effect::Answered)
                        .then(|| window.body().calls().call(entry));
                    if let Some(call) = call.filter(|call| call.can_pass(link.kind())) {
                        call.pass(clock, link.send(1));
                    }
                }
            }
        }
        let command_bytes = link.send(0).len() - start;
        (self.values, self.command_bytes) =
            (self.values + values, self.command_bytes + command_bytes);
        self.trips.push_back(Trip { errand, calls, values, command_bytes });
    }

    fn end_trip(&mut self, reply: Option<SourceReply>) -> Option<Passed> {
        let Trip { errand, values, command_bytes, .. } = self.trips.pop_front()?;
        (self.values, self.command_bytes) =
            (self.values - values, self.command_bytes - command_bytes);
        Some(match errand {
            Errand::Admin(conn, _) => Passed::Admin(conn, reply),
            Errand::Window(window) => {
                Passed::Window(window, std::mem::take(&mut self.answered), self.replies.split())
            }
        })
    }
}
