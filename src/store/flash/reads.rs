//! Reads from the log: those that wait for memory, those under way, and those whose bytes wait for
//! a request to come back for them.
//!
//! Half of the budget is for reads that a request waits for, in order of arrival. The other half is
//! for reads ahead, whose bytes may have to be kept until their client's earlier requests have run.
//! No read ahead starts while another read waits for memory. An empty half admits one read of any
//! size.
//!
//! A request mostly fetches its read as soon as that ends. But it may first have to wait for a run
//! of writes, which may need a read of its own. So a few finished reads can be set aside.

use std::collections::{HashMap, VecDeque};

use foldhash::fast::FixedState;

use super::buffer::{AlignedBuffer, BufferPool};
use super::counters::{Counter, FlashCounters};
use super::disk::{DiskRequest, Transfer};
use super::layout::{Layout, Span};
use crate::op::Ticket;

/// A read fails once neither it nor any earlier read has ended for this many ticks.
const TIMEOUT_TICKS: u32 = 20;

/// How many reads may lie outside both halves of the budget.
const MOST_SET_ASIDE: usize = 4;

#[derive(Debug)]
enum ReadState {
    /// Waits for its share of the budget.
    Queued,
    Reading,
    /// Counts as failed, but the disk still has the buffer.
    Overdue,
    Done(AlignedBuffer),
    Failed,
}

#[derive(Clone, Copy, Debug)]
enum Purpose {
    Awaited,
    Ahead,
    /// A finished read that no longer counts against the budget, so that queued reads can start.
    SetAside,
}

impl Purpose {
    /// Bytes that nobody fetches are dropped after this long. Their client has probably gone.
    fn kept_ticks(self) -> u32 {
        match self {
            Self::Awaited | Self::SetAside => 10,
            // By then, any read that the client was waiting for has ended.
            Self::Ahead => TIMEOUT_TICKS + 5,
        }
    }
}

#[derive(Debug)]
struct DiskRead {
    state: ReadState,
    purpose: Purpose,
    /// Rises from one read to the next.
    ticket: Ticket,
    /// The requests that were told to come back for it.
    claims: u32,
    /// Its item has gone or moved.
    is_obsolete: bool,
    /// The time in this state, less any in which it only had to wait its turn.
    age_ticks: u32,
}

impl DiskRead {
    fn new(purpose: Purpose, ticket: Ticket) -> Self {
        Self {
            state: ReadState::Queued,
            purpose,
            ticket,
            claims: 0,
            is_obsolete: false,
            age_ticks: 0,
        }
    }

    fn enter(&mut self, state: ReadState) {
        (self.state, self.age_ticks) = (state, 0);
    }
}

#[derive(Clone, Copy, Debug)]
pub enum ReadProgress<'a> {
    Pending,
    Done(&'a [u8]),
    Failed,
}

fn cost_bytes(span: Span) -> usize {
    AlignedBuffer::capacity_for(span.blocks().len as usize)
}

#[derive(Debug)]
pub struct Reads {
    reads: HashMap<Span, DiskRead, FixedState>,
    queued: VecDeque<Span>,
    unsubmitted: VecDeque<(Span, AlignedBuffer)>,
    /// Reads that have ended and that somebody waits for.
    ended: VecDeque<Ticket>,
    last_ticket: u64,
    /// The lowest ticket that the disk has answered since the last tick.
    first_answered: Option<u64>,
    /// The read that was served last. Its bytes stay until the reply has been written.
    served: Option<Span>,
    /// Reads that were awaited and have ended, oldest first. Some may have gone since.
    unfetched: Vec<Span>,
    /// Indexed by [`Purpose`].
    held_bytes: [usize; 3],
    half_budget_bytes: usize,
    pool: BufferPool,
}

impl Reads {
    pub fn new(budget_bytes: usize) -> Self {
        Self {
            reads: HashMap::default(),
            queued: VecDeque::new(),
            unsubmitted: VecDeque::new(),
            ended: VecDeque::new(),
            last_ticket: 0,
            first_answered: None,
            served: None,
            held_bytes: [0; 3],
            unfetched: Vec::new(),
            half_budget_bytes: budget_bytes / 2,
            pool: BufferPool::new(budget_bytes),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.reads.is_empty() && self.ended.is_empty()
    }

    pub fn in_flight(&self) -> usize {
        let has_ended =
            |read: &&DiskRead| matches!(read.state, ReadState::Done(_) | ReadState::Failed);
        self.reads.len() - self.reads.values().filter(has_ended).count()
    }

    /// `None` if nobody has asked for the span, or its bytes have been dropped.
    pub fn progress(&self, span: Span) -> Option<ReadProgress<'_>> {
        Some(match &self.reads.get(&span)?.state {
            ReadState::Queued | ReadState::Reading => ReadProgress::Pending,
            ReadState::Done(buffer) => {
                ReadProgress::Done(&buffer[span.within(span.blocks().position)])
            }
            ReadState::Overdue | ReadState::Failed => ReadProgress::Failed,
        })
    }

    /// Starts or joins a read that has not ended. [`Self::poll_ticket`] will report it.
    pub fn claim(&mut self, span: Span, counters: &mut FlashCounters) -> Ticket {
        let read = self.reads.entry(span).or_insert_with(|| {
            self.queued.push_back(span);
            self.last_ticket += 1;
            DiskRead::new(Purpose::Awaited, Ticket(self.last_ticket))
        });
        read.claims += 1;
        let ticket = read.ticket;
        self.start_queued(counters);
        ticket
    }

    /// Starts a read that nobody waits for yet. Returns false if it cannot start now.
    pub fn read_ahead(&mut self, span: Span, counters: &mut FlashCounters) -> bool {
        self.start_queued(counters);
        if self.reads.contains_key(&span) {
            return true;
        }
        let can_start = self.queued.is_empty() && self.can_afford(Purpose::Ahead, span);
        if can_start {
            self.last_ticket += 1;
            self.reads.insert(span, DiskRead::new(Purpose::Ahead, Ticket(self.last_ticket)));
            self.start(span, counters);
        }
        can_start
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
            ReadState::Reading | ReadState::Overdue => read.is_obsolete = true,
            ReadState::Queued => {
                self.ended.push_back(read.ticket);
                self.remove(span);
            }
            ReadState::Done(_) | ReadState::Failed => self.remove(span),
        }
    }

    pub fn poll_request(
        &mut self,
        layout: &Layout,
        counters: &mut FlashCounters,
    ) -> Option<DiskRequest> {
        self.start_queued(counters);
        if !self.unfetched.is_empty() && self.ended.is_empty() {
            self.set_aside();
            self.start_queued(counters);
        }
        let (span, buffer) = self.unsubmitted.pop_front()?;
        Some(DiskRequest::new(layout, span, Transfer::Read(buffer)))
    }

    pub fn poll_ticket(&mut self) -> Option<Ticket> {
        self.ended.pop_front()
    }

    pub fn complete(&mut self, span: Span, buffer: AlignedBuffer, succeeded: bool) {
        let read = self.reads.get_mut(&span).expect("a read stays until the disk has answered");
        self.first_answered = Some(self.first_answered.unwrap_or(u64::MAX).min(read.ticket.0));
        if read.claims > 0 {
            self.ended.push_back(read.ticket);
        }
        if succeeded {
            read.enter(ReadState::Done(buffer));
            if matches!(read.purpose, Purpose::Awaited) {
                self.unfetched.push(span);
            }
        } else {
            read.enter(ReadState::Failed);
            self.held_bytes[read.purpose as usize] -= cost_bytes(span);
            self.pool.give(buffer);
        }
        if read.is_obsolete {
            self.remove(span);
        }
    }

    /// Gives up on what has taken too long, and returns the age of the longest overdue read.
    ///
    /// A long queue before a healthy disk is not a failure. It is one only behind an overdue read.
    pub fn tick(&mut self, counters: &mut FlashCounters) -> u32 {
        self.drop_served();
        let overdue = self.reads.values().filter(|read| matches!(read.state, ReadState::Overdue));
        let longest = overdue.map(|read| read.age_ticks).max();
        let (first_answered, has_queue) = (self.first_answered.take(), !self.queued.is_empty());
        self.reads.retain(|&span, read| {
            let waits_its_turn = match read.state {
                ReadState::Queued | ReadState::Reading => {
                    first_answered.is_some_and(|it| it < read.ticket.0)
                }
                // Its client may be waiting for a queued read, and nothing else could use this
                // memory yet.
                ReadState::Done(_) => has_queue && matches!(read.purpose, Purpose::Ahead),
                ReadState::Overdue | ReadState::Failed => false,
            };
            read.age_ticks = if waits_its_turn { 0 } else { read.age_ticks + 1 };
            let is_late = read.age_ticks > TIMEOUT_TICKS;
            let failure = match &mut read.state {
                ReadState::Reading if is_late => ReadState::Overdue,
                ReadState::Queued if is_late && longest.is_some() => ReadState::Failed,
                ReadState::Done(buffer) if read.age_ticks > read.purpose.kept_ticks() => {
                    self.held_bytes[read.purpose as usize] -= cost_bytes(span);
                    self.pool.give(std::mem::take(buffer));
                    counters.count(Counter::Abandoned);
                    return false;
                }
                ReadState::Failed => return !is_late,
                _ => return true,
            };
            read.enter(failure);
            self.ended.push_back(read.ticket);
            counters.count(Counter::Timeout);
            true
        });
        longest.unwrap_or(0)
    }

    fn set_aside(&mut self) {
        let is_done = |read: &DiskRead| matches!(read.state, ReadState::Done(_));
        self.unfetched.retain(|span| self.reads.get(span).is_some_and(is_done));
        for &span in self.unfetched.iter().take(MOST_SET_ASIDE) {
            let read = self.reads.get_mut(&span).expect("it was just found");
            self.held_bytes[read.purpose as usize] -= cost_bytes(span);
            read.purpose = Purpose::SetAside;
            self.held_bytes[read.purpose as usize] += cost_bytes(span);
        }
    }

    fn start_queued(&mut self, counters: &mut FlashCounters) {
        self.drop_served();
        while let Some(&span) = self.queued.front() {
            if self.reads.get(&span).is_some_and(|read| matches!(read.state, ReadState::Queued)) {
                if !self.can_afford(Purpose::Awaited, span) {
                    break;
                }
                self.start(span, counters);
            }
            self.queued.pop_front();
        }
    }

    fn can_afford(&self, purpose: Purpose, span: Span) -> bool {
        let held = self.held_bytes[purpose as usize];
        held == 0 || held + cost_bytes(span) <= self.half_budget_bytes
    }

    fn start(&mut self, span: Span, counters: &mut FlashCounters) {
        let read = self.reads.get_mut(&span).expect("a read is entered before it starts");
        if let Some(buffer) = self.pool.take(span.blocks().len as usize) {
            read.enter(ReadState::Reading);
            self.held_bytes[read.purpose as usize] += cost_bytes(span);
            self.unsubmitted.push_back((span, buffer));
        } else {
            read.enter(ReadState::Failed);
            self.ended.push_back(read.ticket);
            counters.count(Counter::NoMemory);
        }
    }

    fn drop_served(&mut self) {
        let is_spent =
            |read: &DiskRead| read.claims == 0 && matches!(read.state, ReadState::Done(_));
        if let Some(span) = self.served.take()
            && self.reads.get(&span).is_some_and(is_spent)
        {
            self.remove(span);
        }
    }

    fn remove(&mut self, span: Span) {
        if let Some(DiskRead { state: ReadState::Done(buffer), purpose, .. }) =
            self.reads.remove(&span)
        {
            self.held_bytes[purpose as usize] -= cost_bytes(span);
            self.pool.give(buffer);
        }
    }
}
