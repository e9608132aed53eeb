//! The log as a whole: what may be written, what a read has come to, and when to give up waiting.

use std::io;
use std::ops::Range;
use std::time::Duration;

use super::buffer::BLOCK_BYTES;
use super::counters::{Counter, FlashCounters};
use super::disk::{DiskRequest, Transfer};
use super::health::{Failure, Health};
use super::layout::{Layout, SavedState, Span};
use super::reads::{ReadProgress, Reads};
use super::record;
use super::report::FlashReport;
use super::rereads::Rereads;
use super::settings::Settings;
use super::throttle::Throttle;
use super::writes::{AppendError, RecordOrigin, Writes};
use crate::op::{ShardId, Ticket, Time, Value};

/// What a request waits for while the write buffers are full. No read's ticket comes near it.
pub const WRITE_BUFFER: Ticket = Ticket(u64::MAX >> 1);

/// Waits are counted in ticks of maintenance, so a pause of the process does not look like a slow
/// disk.
const TICK: Duration = Duration::from_millis(50);

/// Nobody waits for a write that has taken this long already.
const SLOW_WRITE_TICKS: u32 = 4;

/// A request that the disk keeps for this long turns the tier off.
const HANG_TICKS: u32 = 600;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fetch {
    /// [`Tier::value`] has it.
    Ready,
    Pending(Ticket),
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rescue {
    Moved(Span),
    /// It must wait for a read, or for a write buffer.
    Waiting,
    Failed,
}

#[derive(Debug)]
pub struct Tier {
    run: u64,
    previous_run: Option<u64>,
    /// Whether this is the log that saved stubs point into.
    is_resumed: bool,
    item_bytes: usize,
    layout: Layout,
    writes: Writes,
    reads: Reads,
    rereads: Rereads,
    throttle: Throttle,
    health: Health,
    /// The stretch at the tail that has been read to rescue records from.
    rescue_span: Option<Span>,
    rescue_waits: bool,
    /// Whether a request waits for a write buffer, and whether it is to try again.
    is_holding: bool,
    ends_hold: bool,
    next_tick: Time,
    /// The records that stubs point at.
    live_bytes: u64,
    counters: FlashCounters,
}

impl Tier {
    pub fn new(settings: &Settings, shard: ShardId, shards: u16) -> Self {
        let layout = Layout::new(&settings.file_bytes, shard, shards);
        Self {
            run: settings.run,
            previous_run: settings.previous_run,
            is_resumed: false,
            item_bytes: settings.item_bytes,
            writes: Writes::new(&layout, layout.first_position(settings.run)),
            layout,
            reads: Reads::new(settings.read_budget_bytes),
            rereads: Rereads::new(),
            throttle: Throttle::new(settings.write_rate.map(|rate| rate / u64::from(shards))),
            health: Health::default(),
            rescue_span: None,
            rescue_waits: false,
            is_holding: false,
            ends_hold: false,
            next_tick: Time::START,
            live_bytes: 0,
            counters: FlashCounters::default(),
        }
    }

    /// The smallest item that goes to flash.
    pub fn item_bytes(&self) -> usize {
        self.item_bytes
    }

    pub fn counters(&mut self) -> &mut FlashCounters {
        &mut self.counters
    }

    pub fn reset_counters(&mut self) {
        self.counters = FlashCounters::default();
    }

    pub fn is_off(&self) -> bool {
        self.health.is_off()
    }

    pub fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    /// Whether the disk has a request, or a request waits for the disk.
    pub fn is_busy(&self) -> bool {
        !self.reads.is_idle() || self.writes.in_flight() > 0 || self.is_holding
    }

    // Writing.

    /// Whether a record would be taken now.
    pub fn admits(&self, now: Time) -> bool {
        !self.is_off() && self.throttle.allows(now) && !self.writes.is_busy(RecordOrigin::Memory)
    }

    /// Whether the write buffers are full, and the disk is quick enough to be worth waiting for.
    pub fn is_congested(&self) -> bool {
        self.writes.is_busy(RecordOrigin::Memory)
            && self.writes.age_ticks() <= SLOW_WRITE_TICKS
            && !self.is_off()
    }

    /// Promises to report [`WRITE_BUFFER`] when a write ends, or else within a tick.
    pub fn hold(&mut self) {
        self.is_holding = true;
    }

    /// Adds a record. `tail` is the oldest that must not be overwritten.
    pub fn append(
        &mut self,
        key: &[u8],
        (value, value_len): (&impl Value, usize),
        tail: Option<Span>,
        now: Time,
    ) -> Result<Span, AppendError> {
        let len = record::overhead_bytes(key.len()) + value_len;
        if self.is_off() || len > self.layout.most_record_bytes() {
            return Err(AppendError::Declined);
        }
        if !self.throttle.allows(now) {
            self.counters.count(Counter::SkippedThrottled);
            return Err(AppendError::Declined);
        }
        let (head, bound) = (self.writes.head(), self.bound(tail));
        let fill = |bytes: &mut [u8], position| record::write(bytes, position, key, value);
        let appended = self.writes.append(&self.layout, len, (RecordOrigin::Memory, bound), fill);
        if appended == Err(AppendError::Busy) {
            self.counters.count(Counter::SkippedBusy);
        }
        self.count_append(appended, head, now)
    }

    /// The position at which the head would meet `tail`.
    fn bound(&self, tail: Option<Span>) -> u64 {
        tail.map_or(u64::MAX, |tail| tail.position + self.layout.log_bytes())
    }

    fn count_append(
        &mut self,
        appended: Result<Span, AppendError>,
        old_head: u64,
        now: Time,
    ) -> Result<Span, AppendError> {
        let taken = self.writes.head() - old_head;
        self.counters.add(Counter::BytesAllocated, taken);
        self.throttle.charge(taken, now);
        appended.inspect(|span| {
            self.live_bytes += u64::from(span.len);
            self.counters.count(Counter::ItemWritten);
            self.counters.add(Counter::BytesWritten, span.len.into());
        })
    }

    /// No stub points at the record any more.
    pub fn forget(&mut self, span: Span) {
        self.live_bytes -= u64::from(span.len);
        self.counters.add(Counter::BytesFreed, span.len.into());
        self.reads.forget(span);
    }

    // Reading.

    /// Finds a record for a request, or starts to. After [`Fetch::Ready`], call [`Self::release`]
    /// once the request is sure to use it.
    pub fn fetch(&mut self, span: Span, key: &[u8]) -> Fetch {
        if self.writes.get(span).is_some() {
            return Fetch::Ready;
        }
        match self.reads.progress(span) {
            Some(ReadProgress::Done(bytes)) if record::is_intact(bytes, span.position, key) => {
                self.health.note_success();
                return Fetch::Ready;
            }
            Some(ReadProgress::Done(_)) => self.note_damage(),
            Some(ReadProgress::Failed) => {}
            _ if self.is_off() => {}
            Some(ReadProgress::Pending) | None => {
                return Fetch::Pending(self.reads.claim(span, &mut self.counters));
            }
        }
        self.counters.count(Counter::Fetch);
        self.counters.count(Counter::Miss);
        Fetch::Lost
    }

    /// Returns false if no more should be read ahead.
    pub fn read_ahead(&mut self, span: Span) -> bool {
        self.writes.get(span).is_some()
            || !self.is_off() && self.reads.read_ahead(span, &mut self.counters)
    }

    /// The value of a record that was just fetched.
    pub fn value(&self, span: Span, key_len: usize) -> &[u8] {
        let record = self.writes.get(span).or_else(|| match self.reads.progress(span) {
            Some(ReadProgress::Done(bytes)) => Some(bytes),
            _ => None,
        });
        &record.expect("a value is fetched before it is used")[record::overhead_bytes(key_len)..]
    }

    /// Ends a fetch. The value stays readable for the rest of this request.
    pub fn release(&mut self, span: Span) {
        self.reads.release(span);
        self.counters.count(Counter::Fetch);
        self.counters.count(Counter::ItemRead);
        self.counters.add(Counter::BytesRead, span.len.into());
    }

    /// Notes a read, and says whether the record was read within the last `window_bytes` too.
    pub fn is_reread(&mut self, span: Span, window_bytes: usize) -> bool {
        self.rereads.note(span, window_bytes)
    }

    fn note_damage(&mut self) {
        self.counters.count(Counter::BadChecksum);
        self.health.note_failure(Failure::Read, "a record with a wrong checksum");
    }

    // Freeing the tail.

    /// Whether the record at the tail should go now, by being dropped or rescued.
    pub fn must_free(&self, tail: Span) -> bool {
        let is_read = self.rescue_span.is_some_and(|read| read.covers(tail));
        self.is_off() || !self.rescue_waits && (is_read || self.free_bytes(tail) < self.margin())
    }

    /// Whether to write the record at the tail again. One that nobody has read is worth it while
    /// the log is mostly dead, which costs at most 1.7 more bytes for each new byte. No record is
    /// rescued once the head has nearly reached the tail.
    pub fn should_rescue(&self, tail: Span, was_read: bool, now: Time) -> bool {
        (was_read || self.live_bytes < self.layout.log_bytes() / 8 * 5)
            && self.free_bytes(tail) >= self.margin() / 4
            && self.throttle.allows(now)
            && !self.is_off()
    }

    /// Copies the record at the tail to the head. The caller forgets the old one.
    pub fn rescue(&mut self, tail: Span, key: &[u8], now: Time) -> Rescue {
        let read = self.read_tail(tail);
        let old = match self.reads.progress(read) {
            Some(ReadProgress::Done(bytes)) => &bytes[tail.within(read.position)],
            Some(ReadProgress::Failed) => return self.fail_rescue(),
            Some(ReadProgress::Pending) | None => {
                self.reads.claim(read, &mut self.counters);
                self.rescue_waits = true;
                return Rescue::Waiting;
            }
        };
        if !record::is_intact(old, tail.position, key) {
            self.note_damage();
            return self.fail_rescue();
        }
        self.health.note_success();
        let value = &old[record::overhead_bytes(key.len())..];
        let (head, bound) = (self.writes.head(), self.bound(Some(tail)));
        let fill = |bytes: &mut [u8], position| record::write(bytes, position, key, &value);
        let appended =
            self.writes.append(&self.layout, old.len(), (RecordOrigin::Rescue, bound), fill);
        match self.count_append(appended, head, now) {
            Ok(span) => {
                self.counters.count(Counter::Rescued);
                Rescue::Moved(span)
            }
            Err(AppendError::Busy) => {
                self.rescue_waits = true;
                Rescue::Waiting
            }
            Err(AppendError::LogFull | AppendError::Declined) => Rescue::Failed,
        }
    }

    /// Whether the tail has left the stretch that was read for rescues. Deletes move it too.
    pub fn has_spent_rescue_read(&self, tail: Option<Span>) -> bool {
        self.rescue_span.is_some_and(|read| tail.is_none_or(|tail| !read.covers(tail)))
    }

    /// Frees the stretch that was read for rescues, once the tail has left it.
    pub fn follow_tail(&mut self, tail: Option<Span>) {
        let is_spent = self.has_spent_rescue_read(tail);
        if let Some(read) = self.rescue_span.take_if(|_| is_spent) {
            self.reads.forget(read);
        }
    }

    /// The stretch to read for `tail` and the records behind it.
    fn read_tail(&mut self, tail: Span) -> Span {
        self.follow_tail(Some(tail));
        *self.rescue_span.get_or_insert_with(|| {
            let Span { position, len } = tail.blocks();
            let end = self.layout.extent_end(position).min(self.writes.buffered_from());
            let most = end.saturating_sub(position).min(self.layout.write_bytes() as u64);
            Span { position, len: len.max(most as u32) }
        })
    }

    fn fail_rescue(&mut self) -> Rescue {
        self.counters.count(Counter::RescueFailed);
        Rescue::Failed
    }

    fn free_bytes(&self, tail: Span) -> u64 {
        self.bound(Some(tail)).saturating_sub(self.writes.head())
    }

    /// How far the tail is kept ahead of the head.
    fn margin(&self) -> u64 {
        (self.layout.log_bytes() / 32).max(2 * self.layout.write_bytes() as u64)
    }

    // The disk and the clock.

    pub fn poll_request(&mut self) -> Option<DiskRequest> {
        let read = self.reads.poll_request(&self.layout, &mut self.counters);
        read.or_else(|| self.writes.poll_request(&self.layout))
    }

    pub fn poll_ticket(&mut self) -> Option<Ticket> {
        if std::mem::take(&mut self.ends_hold) && std::mem::take(&mut self.is_holding) {
            return Some(WRITE_BUFFER);
        }
        self.reads.poll_ticket()
    }

    /// After this, call [`Self::poll_lost`] until it returns `None`.
    pub fn complete(&mut self, request: DiskRequest, result: io::Result<usize>) {
        let DiskRequest { span, transfer, .. } = request;
        let error = match result {
            Ok(len) if len == span.blocks().len as usize => None,
            Ok(_) => Some(io::Error::other("a short transfer, as from a cut file or a full disk")),
            Err(error) => Some(error),
        };
        let failure = match transfer {
            Transfer::Read(buffer) => {
                self.reads.complete(span, buffer, error.is_none());
                Failure::Read
            }
            Transfer::Write(buffer) => {
                drop(buffer);
                self.writes.complete(span, error.is_none());
                self.ends_hold = self.is_holding;
                if error.is_none() {
                    self.health.note_success();
                }
                Failure::Write
            }
        };
        if let Some(error) = error {
            self.counters.count(Counter::IoError);
            self.health.note_failure(failure, error);
        }
        self.rescue_waits = false;
    }

    /// The positions of records that never reached the disk.
    pub fn poll_lost(&mut self) -> Option<Range<u64>> {
        self.writes.retire()
    }

    pub fn next_tick(&self) -> Option<Time> {
        (self.is_busy() || self.rescue_waits).then_some(self.next_tick)
    }

    pub fn tick_if_due(&mut self, now: Time) {
        if now < self.next_tick {
            return;
        }
        self.next_tick = now + TICK;
        self.writes.tick();
        if self.reads.tick(&mut self.counters).max(self.writes.age_ticks()) >= HANG_TICKS {
            self.health.note_failure(Failure::Hang, "no answer for 30 s");
        }
        (self.ends_hold, self.rescue_waits) = (self.is_holding, false);
    }

    // Stopping and starting.

    pub fn unfinished_writes(&mut self) -> Vec<DiskRequest> {
        if self.is_off() { Vec::new() } else { self.writes.unfinished(&self.layout) }
    }

    pub fn state(&self) -> Option<Vec<u8>> {
        let head = self.writes.head().next_multiple_of(BLOCK_BYTES as u64);
        (!self.is_off()).then(|| SavedState { run: self.run, head }.encode())
    }

    /// Goes on with the log of the run that saved `state`, if that was the last to write the files.
    pub fn resume(&mut self, state: &[u8]) {
        if let Some(state) = SavedState::decode(state)
            && Some(state.run) == self.previous_run
        {
            (self.writes, self.is_resumed) = (Writes::new(&self.layout, state.head), true);
        }
    }

    /// Whether a saved stub can point at `span`, as the record before `tail`.
    pub fn can_adopt(&self, span: Span, key_len: usize, tail: Option<Span>) -> bool {
        let head = self.writes.head();
        let lens = record::overhead_bytes(key_len)..=self.layout.most_record_bytes();
        self.is_resumed
            && (head.saturating_sub(self.layout.log_bytes())..head).contains(&span.position)
            && span.end() <= tail.map_or(head, |tail| tail.position)
            && span.end() <= self.layout.extent_end(span.position)
            && lens.contains(&(span.len as usize))
    }

    pub fn adopt(&mut self, span: Span) {
        self.live_bytes += u64::from(span.len);
    }

    pub fn report(&self, items: usize, tail: Option<Span>) -> FlashReport {
        let log_bytes = self.layout.log_bytes();
        FlashReport {
            counters: self.counters.clone(),
            limit_bytes: log_bytes,
            occupied_bytes: tail.map_or(0, |tail| log_bytes - self.free_bytes(tail)),
            live_bytes: vec![self.live_bytes],
            items: items as u64,
            in_flight: (self.reads.in_flight() + self.writes.in_flight()) as u64,
            shards_off: self.is_off().into(),
        }
    }
}
