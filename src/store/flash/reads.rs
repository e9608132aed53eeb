//! Reads from the log: those that wait for memory, those under way, and those whose bytes wait for
//! a request to come back for them.
//!
//! Reads that a request waits for have one half of the budget and take turns at it. Reads ahead
//! have the other half, so they can never keep out the read that their own client needs first.
//! Each half admits one read of any size when it is empty.

use std::collections::{HashMap, VecDeque};

use foldhash::fast::FixedState;

use super::buffer::{Buffer, Pool};
use super::counters::{Counter, Counters};
use super::disk::{DiskRequest, Transfer};
use super::layout::{Layout, Span};
use crate::op::Ticket;

/// A read that takes this long is a miss.
const TIMEOUT_TICKS: u32 = 20;

/// Bytes that nobody fetches are dropped after this long. Their client has probably gone.
const KEPT_TICKS: u32 = 10;

#[derive(Debug)]
enum State {
    /// Waits for its share of the budget.
    Queued,
    Reading,
    /// Counts as failed, but the disk still has the buffer.
    Overdue,
    Done(Buffer),
    Failed,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Awaited,
    Ahead,
}

#[derive(Debug)]
struct Read {
    state: State,
    kind: Kind,
    /// The requests that were told to come back for it.
    claims: u32,
    /// Its item has gone or moved.
    is_obsolete: bool,
    /// The time in this state.
    age_ticks: u32,
}

impl Read {
    fn new(kind: Kind) -> Self {
        Self { state: State::Queued, kind, claims: 0, is_obsolete: false, age_ticks: 0 }
    }

    fn enter(&mut self, state: State) {
        (self.state, self.age_ticks) = (state, 0);
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Progress<'a> {
    Pending,
    Done(&'a [u8]),
    Failed,
}

fn cost_bytes(span: Span) -> usize {
    Buffer::capacity_for(span.blocks().len as usize)
}

#[derive(Debug)]
pub struct Reads {
    reads: HashMap<Span, Read, FixedState>,
    queued: VecDeque<Span>,
    unsubmitted: VecDeque<(Span, Buffer)>,
    /// Reads that have ended and that somebody waits for.
    ended: VecDeque<Span>,
    /// The read that was served last. Its bytes stay until the reply has been written.
    served: Option<Span>,
    /// By [`Kind`].
    held_bytes: [usize; 2],
    half_budget_bytes: usize,
    pool: Pool,
}

impl Reads {
    pub fn new(budget_bytes: usize) -> Self {
        Self {
            reads: HashMap::default(),
            queued: VecDeque::new(),
            unsubmitted: VecDeque::new(),
            ended: VecDeque::new(),
            served: None,
            held_bytes: [0; 2],
            half_budget_bytes: budget_bytes / 2,
            pool: Pool::new(budget_bytes),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.reads.is_empty() && self.ended.is_empty()
    }

    pub fn in_flight(&self) -> usize {
        let has_ended = |read: &&Read| matches!(read.state, State::Done(_) | State::Failed);
        self.reads.len() - self.reads.values().filter(has_ended).count()
    }

    /// `None` if nobody has asked for the span, or its bytes have been dropped.
    pub fn progress(&self, span: Span) -> Option<Progress<'_>> {
        Some(match &self.reads.get(&span)?.state {
            State::Queued | State::Reading => Progress::Pending,
            State::Done(buffer) => Progress::Done(&buffer[span.within(span.blocks().position)]),
            State::Overdue | State::Failed => Progress::Failed,
        })
    }

    /// Starts or joins a read that has not ended. [`Self::poll_ticket`] will report it.
    pub fn claim(&mut self, span: Span) -> Ticket {
        let read = self.reads.entry(span).or_insert_with(|| {
            self.queued.push_back(span);
            Read::new(Kind::Awaited)
        });
        read.claims += 1;
        Ticket(span.position)
    }

    /// Starts a read that nobody waits for yet. Returns false if the budget has no room for it.
    pub fn read_ahead(&mut self, span: Span, counters: &mut Counters) -> bool {
        if self.reads.contains_key(&span) {
            return true;
        }
        let has_room = self.has_room(Kind::Ahead, span);
        if has_room {
            self.reads.insert(span, Read::new(Kind::Ahead));
            self.start(span, counters);
        }
        has_room
    }

    /// Ends one claim. The bytes stay readable until the next call that changes anything.
    pub fn release(&mut self, span: Span) {
        if self.served != Some(span) {
            self.drop_served();
        }
        if let Some(read) = self.reads.get_mut(&span) {
            read.claims = read.claims.saturating_sub(1);
            self.served = Some(span);
        }
    }

    /// Nobody will ask for the span again.
    pub fn forget(&mut self, span: Span) {
        let Some(read) = self.reads.get_mut(&span) else { return };
        match read.state {
            State::Reading | State::Overdue => read.is_obsolete = true,
            State::Queued => {
                self.ended.push_back(span);
                self.remove(span);
            }
            State::Done(_) | State::Failed => self.remove(span),
        }
    }

    pub fn poll_request(
        &mut self,
        layout: &Layout,
        counters: &mut Counters,
    ) -> Option<DiskRequest> {
        self.drop_served();
        while let Some(&span) = self.queued.front() {
            if self.reads.get(&span).is_some_and(|read| matches!(read.state, State::Queued)) {
                if !self.has_room(Kind::Awaited, span) {
                    break;
                }
                self.start(span, counters);
            }
            self.queued.pop_front();
        }
        let (span, buffer) = self.unsubmitted.pop_front()?;
        Some(DiskRequest::new(layout, span, Transfer::Read(buffer)))
    }

    pub fn poll_ticket(&mut self) -> Option<Ticket> {
        self.ended.pop_front().map(|span| Ticket(span.position))
    }

    pub fn complete(&mut self, span: Span, buffer: Buffer, succeeded: bool) {
        let read = self.reads.get_mut(&span).expect("a read stays until the disk has answered");
        if read.claims > 0 {
            self.ended.push_back(span);
        }
        if succeeded {
            read.enter(State::Done(buffer));
        } else {
            read.enter(State::Failed);
            self.held_bytes[read.kind as usize] -= cost_bytes(span);
            self.pool.give(buffer);
        }
        if read.is_obsolete {
            self.remove(span);
        }
    }

    /// Gives up on what has taken too long, and returns the age of the longest overdue read.
    ///
    /// A long queue before a healthy disk is not a failure. It is one only behind an overdue read.
    pub fn tick(&mut self, counters: &mut Counters) -> u32 {
        self.drop_served();
        let overdue = self.reads.values().filter(|read| matches!(read.state, State::Overdue));
        let longest = overdue.map(|read| read.age_ticks).max();
        self.reads.retain(|&span, read| {
            read.age_ticks += 1;
            let is_late = read.age_ticks > TIMEOUT_TICKS;
            let failure = match &mut read.state {
                State::Reading if is_late => State::Overdue,
                State::Queued if is_late && longest.is_some() => State::Failed,
                State::Done(buffer) if read.age_ticks > KEPT_TICKS => {
                    self.held_bytes[read.kind as usize] -= cost_bytes(span);
                    self.pool.give(std::mem::take(buffer));
                    counters.count(Counter::Abandoned);
                    return false;
                }
                State::Failed => return !is_late,
                _ => return true,
            };
            read.enter(failure);
            self.ended.push_back(span);
            counters.count(Counter::Timeout);
            true
        });
        longest.unwrap_or(0)
    }

    fn has_room(&self, kind: Kind, span: Span) -> bool {
        let held = self.held_bytes[kind as usize];
        held == 0 || held + cost_bytes(span) <= self.half_budget_bytes
    }

    fn start(&mut self, span: Span, counters: &mut Counters) {
        let read = self.reads.get_mut(&span).expect("a read is entered before it starts");
        if let Some(buffer) = self.pool.take(span.blocks().len as usize) {
            read.enter(State::Reading);
            self.held_bytes[read.kind as usize] += cost_bytes(span);
            self.unsubmitted.push_back((span, buffer));
        } else {
            read.enter(State::Failed);
            self.ended.push_back(span);
            counters.count(Counter::NoMemory);
        }
    }

    fn drop_served(&mut self) {
        let is_spent = |read: &Read| read.claims == 0 && matches!(read.state, State::Done(_));
        if let Some(span) = self.served.take()
            && self.reads.get(&span).is_some_and(is_spent)
        {
            self.remove(span);
        }
    }

    fn remove(&mut self, span: Span) {
        if let Some(Read { state: State::Done(buffer), kind, .. }) = self.reads.remove(&span) {
            self.held_bytes[kind as usize] -= cost_bytes(span);
            self.pool.give(buffer);
        }
    }
}
