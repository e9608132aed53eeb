//! Runs a job's calls against the store, and writes their replies.

mod direct_set;

use super::intents::Intents;
use super::{call_log, stream};
use crate::op::{Clock, Get, Lease, Op, Outcome, Postponed, Request, Ticket};
use crate::protocol::{Call, Style, Writer};
use crate::shard::follow::{Following, Gate};
use crate::shard::host::Network;
use crate::shard::observe::Observers;
use crate::shard::window::{
    Caller, Calls, Effect, Entry, Job, LARGE_VALUE_BYTES, Part, Replies, Round, Window,
};
use crate::snapshot::record;
use crate::store::{PinId, QuickRead, Store};

/// What the jobs of one round may cost, in the store's unit of about one byte copied. Past it, each
/// further job still gets the lesser amount, so that a costly client cannot starve those behind it.
const ROUND_WORK: u64 = 1 << 20;
const LEAST_JOB_WORK: u64 = 32 << 10;

/// Why a job cannot go on at once. Its next call has changed nothing.
#[derive(Clone, Copy)]
pub enum Pause {
    /// It must wait for a disk read, for memory, for a source or for another run's intent.
    Until(Ticket),
    /// It has done its share of the turn's work.
    Yield,
}

impl Pause {
    fn of(why: Postponed) -> Self {
        if let Postponed::Pending(ticket) = why { Self::Until(ticket) } else { Self::Yield }
    }
}

/// Why a call has not run.
#[derive(Clone, Copy)]
enum Stop {
    Pause(Pause),
    /// Its reply, with a value of this length, may not fit.
    Full(u32),
    /// It has turned out to be a write, but it stands among parallel reads.
    Write,
}

/// How a call is run.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    InOrder,
    /// In order, for a call that has found a large value. The value is pinned and streamed, and not
    /// copied into the reply.
    Pinning,
    Parallel(Round),
}

/// Borrows the parts of a backend that calls need, for one round of jobs.
pub struct Runner<'a> {
    store: &'a mut Store,
    observers: &'a mut Observers,
    following: &'a mut Following,
    intents: &'a mut Intents,
    network: &'a dyn Network,
    clock: Clock,
    /// The values of `Store::work_done` at which the round, and the current job, must yield.
    round_limit: u64,
    job_limit: u64,
    /// The value that the latest call has pinned, and its length.
    pinned: Option<(PinId, u32)>,
    /// Whether `watch`, `stats detail`, following or the log must see every call. Plain gets then
    /// cannot take the fast path.
    is_watchful: bool,
}

impl<'a> Runner<'a> {
    #[inline]
    pub fn new(
        store: &'a mut Store,
        observers: &'a mut Observers,
        following: &'a mut Following,
        intents: &'a mut Intents,
        network: &'a dyn Network,
        clock: Clock,
    ) -> Self {
        store.set_time(clock.now);
        observers.handle_time(clock.now);
        let round_limit = store.work_done() + ROUND_WORK;
        let is_watchful = observers.see_all() || following.is_taking() || call_log::is_on();
        Self {
            store,
            observers,
            following,
            intents,
            network,
            clock,
            round_limit,
            job_limit: round_limit,
            pinned: None,
            is_watchful,
        }
    }

    #[inline]
    pub fn store(&self) -> &Store {
        self.store
    }

    /// Runs a job until its step is over on this shard. Gives the ticket of a run that has ended.
    #[inline]
    pub fn run(&mut self, job: &mut Job) -> Result<Option<Ticket>, Pause> {
        self.job_limit = self.round_limit.max(self.store.work_done() + LEAST_JOB_WORK);
        let part = match job {
            Job::Whole(window) => return self.run_in_order(window).map(|()| None),
            Job::Part(part) => part,
        };
        match part.round() {
            Round::Read => self.run_part(part).map(|()| None),
            Round::Intend => {
                // While items move in from a source, a run could wait for one with its intents
                // held.
                if self.following.is_taking() || !self.intents.grant(part) {
                    part.body().note_conflict();
                }
                Ok(None)
            }
            Round::Commit => self.run_part(part).map(|()| Some(self.intents.release(part))),
            Round::Withdraw => Ok(Some(self.intents.release(part))),
        }
    }

    #[inline(always)]
    fn run_in_order(&mut self, window: &mut Window) -> Result<(), Pause> {
        if window.lacks_value() && !self.run_direct_set(window)? {
            return Ok(());
        }
        let (shard, (calls, caller, replies)) = (self.store.settings().shard, window.parts());
        if replies.stream.is_some() && !self.resume_stream(calls, caller, replies)? {
            return Ok(());
        }
        loop {
            if self.may_take_fast_path() {
                replies.push_while(calls, |entry, space| {
                    (entry.owner == shard).then(|| self.read(calls, entry, space))?
                });
            }
            let Some(entry) = calls.entries.get(replies.next()) else { break };
            if entry.effect == Effect::Answered {
                match replies.push_known(calls.reply(entry)) {
                    true => continue,
                    false => break,
                }
            } else if entry.owner != shard {
                break;
            }
            match self.call(calls, entry, caller, Mode::InOrder, replies.space()) {
                Ok(len) => replies.push(len),
                Err(stop) if self.handle_stop(stop, calls, caller, replies)? => {}
                Err(_) => break,
            }
        }
        Ok(())
    }

    /// Handles a call that could not run in an ordered step. Returns true if it was answered after
    /// all, by streaming a large value.
    #[inline(never)]
    fn handle_stop(
        &mut self,
        mut stop: Stop,
        calls: &Calls,
        caller: &Caller,
        replies: &mut Replies,
    ) -> Result<bool, Pause> {
        if matches!(stop, Stop::Full(value_bytes) if value_bytes as usize > LARGE_VALUE_BYTES) {
            match self.call_for_large_value(calls, caller, replies) {
                Ok(is_complete) => return Ok(is_complete),
                Err(again) => stop = again,
            }
        }
        match stop {
            Stop::Pause(pause) => {
                let own = calls.owned_from(replies.next(), self.store.settings().shard);
                Err(self.read_ahead(pause, calls, own, replies.space().len()))
            }
            Stop::Full(value_bytes) => {
                replies.set_full(value_bytes as usize);
                Ok(false)
            }
            Stop::Write => unreachable!("a call that runs in order may write"),
        }
    }

    /// Runs the next call and starts to stream its value. Returns whether its reply is complete.
    fn call_for_large_value(
        &mut self,
        calls: &Calls,
        caller: &Caller,
        replies: &mut Replies,
    ) -> Result<bool, Stop> {
        let entry = &calls.entries[replies.next()];
        let len =
            match self.store.prepare_pin::<&[u8]>(calls.key(entry), entry.hash, self.clock.now) {
                Ok(()) => self.call(calls, entry, caller, Mode::Pinning, replies.space())?,
                Err(Outcome::Postponed(why)) => return Err(Stop::Pause(Pause::of(why))),
                Err(failure) => {
                    let mut reply = Writer::new(replies.space());
                    calls.call(entry).answer(&failure, self.clock, &mut reply);
                    reply.written_bytes()
                }
            };
        let Some((pin, value_bytes)) = self.pinned.take() else {
            replies.push(len);
            return Ok(true);
        };
        let trailer_bytes = entry.style.trailer().len();
        replies.begin_stream(
            len - trailer_bytes,
            (entry.owner, pin),
            value_bytes as usize + trailer_bytes,
        );
        Ok(self.stream(calls, caller, replies))
    }

    #[cold]
    fn resume_stream(
        &mut self,
        calls: &Calls,
        caller: &Caller,
        replies: &mut Replies,
    ) -> Result<bool, Pause> {
        if self.must_yield(0) {
            return Err(Pause::Yield);
        }
        Ok(self.stream(calls, caller, replies))
    }

    fn stream(&mut self, calls: &Calls, caller: &Caller, replies: &mut Replies) -> bool {
        let has_more = replies.next() + 1 < calls.entries.len();
        stream::advance(self.store, self.network, caller, replies, has_more)
    }

    /// Whether copying this much more would take the job past its share of the round's work.
    #[inline(always)]
    fn must_yield(&self, bytes: usize) -> bool {
        let work_done = self.store.work_done();
        work_done >= self.round_limit && work_done + bytes as u64 >= self.job_limit
    }

    #[inline(always)]
    fn run_part(&mut self, part: &mut Part) -> Result<(), Pause> {
        let (mode, may_take_fast_path) = (Mode::Parallel(part.round()), self.may_take_fast_path());
        while let Some((body, entry, space)) = part.next_call() {
            let (calls, caller, space_bytes) = (body.calls(), body.caller(), space.len());
            let ran = match may_take_fast_path.then(|| self.read(calls, entry, space)).flatten() {
                Some(len) => Ok(len),
                None => self.call(calls, entry, caller, mode, space),
            };
            match ran {
                Ok(len) => part.push_reply(len),
                Err(Stop::Pause(pause)) => {
                    let calls = part.body().calls();
                    return Err(self.read_ahead(pause, calls, part.calls(), space_bytes));
                }
                Err(Stop::Full(value_bytes)) if part.find_space(value_bytes) => {}
                Err(Stop::Full(_) | Stop::Write) => break,
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn may_take_fast_path(&self) -> bool {
        !self.is_watchful && self.intents.is_empty()
    }

    /// The fast path for a plain get. Returns the reply's length, or `None` if the call needs
    /// [`Self::call`].
    #[inline(always)]
    fn read(&mut self, calls: &Calls, entry: &Entry, space: &mut [u8]) -> Option<usize> {
        match entry.effect {
            Effect::PlainRead { leases: false } if !entry.is_repeat => {}
            Effect::PlainRead { .. } if !entry.is_repeat => {
                return self.read_meta(calls, entry, space);
            }
            _ => return None,
        }
        let key = calls.key(entry);
        let value_bytes = space.len().checked_sub(Style::hit_overhead_bytes(key.len()))?;
        let (found_bytes, len) = match self.store.read(key, entry.hash, value_bytes) {
            QuickRead::Hit { flags, cas, value } => {
                (Some(value.len()), entry.style.write_hit(key, flags, cas, value, space))
            }
            QuickRead::Miss => (None, entry.style.write_miss(key, space)),
            QuickRead::Other => return None,
        };
        self.observers.observe_read(entry.hash, key, found_bytes, self.clock.now);
        Some(len)
    }

    /// The fast path for a plain `mg`.
    #[inline(never)]
    fn read_meta(&mut self, calls: &Calls, entry: &Entry, space: &mut [u8]) -> Option<usize> {
        let Style::Meta(style) = entry.style else { return None };
        let (key, asked) = (style.is_plain.then(|| calls.key(entry))?, calls.flags(entry));
        let value_bytes = space.len().checked_sub(entry.style.overhead_bytes(key.len()))?;
        let (found_bytes, len) = match self.store.read(key, entry.hash, value_bytes) {
            QuickRead::Hit { flags, cas, value } => {
                (Some(value.len()), style.write_hit((key, asked), (flags, cas, value), space))
            }
            QuickRead::Miss => (None, style.write_miss((key, asked), space)),
            QuickRead::Other => return None,
        };
        self.observers.observe_read(entry.hash, key, found_bytes, self.clock.now);
        self.observers.count_meta_read();
        Some(len)
    }

    /// Runs any call. Returns the length of its reply in `space`.
    #[inline(never)]
    fn call(
        &mut self,
        calls: &Calls,
        entry: &Entry,
        caller: &Caller,
        mode: Mode,
        space: &mut [u8],
    ) -> Result<usize, Stop> {
        let (mut call, now) = (calls.call(entry), self.clock.now);
        if let Some(run) = self.intents.holder(entry.hash)
            && mode != Mode::Parallel(Round::Commit)
        {
            self.intents.counts.waits += 1;
            return Err(Stop::Pause(Pause::Until(run)));
        }
        if self.must_yield(call.value.len()) {
            return Err(Stop::Pause(Pause::Yield));
        }
        let value_bytes = space.len().checked_sub(calls.overhead_bytes(entry));
        let value_bytes = match (value_bytes.ok_or(Stop::Full(0))?, mode) {
            (bytes, Mode::InOrder) => bytes.min(LARGE_VALUE_BYTES),
            (_, Mode::Pinning) => usize::MAX,
            (bytes, Mode::Parallel(_)) => bytes,
        };
        let is_parallel_read = mode == Mode::Parallel(Round::Read);
        let defers_writes = is_parallel_read && !matches!(call.op, Op::READ);
        if (caller.is_deaf || entry.is_repeat || defers_writes)
            && let Some(get) = as_get(&mut call.op)
        {
            get.with_value &= !caller.is_deaf;
            (get.counted, get.defers_writes) = (!entry.is_repeat, defers_writes);
            // A touch takes effect once, and so does the check whether a lease is due.
            if entry.is_repeat && self.has_run_on_its_item(call.key, entry) {
                (get.touch, get.recache) = (None, None);
            }
        }

        let request = Request { key: call.key, hash: entry.hash, op: &call.op, value: call.value };
        match self.following.before_call(&request, self.store, now) {
            Gate::Open => {}
            Gate::Closed => return Err(Stop::Pause(Pause::Until(Ticket::SOURCE))),
            Gate::NoMemory => return Ok(self.refuse(&call, entry, caller, space)),
        }
        let record_head;
        if call.style == Style::Record
            && let Some(item) = self.store.peek(call.key, entry.hash, now)
        {
            record_head = record::head(&item, now);
            call.flags = &record_head;
        }
        self.observers.before_call(&call, self.store, now);
        let mut outcome = self.store.execute(request, value_bytes, now);
        self.following.after_call(&request, &outcome);
        match &mut outcome {
            Outcome::Postponed(Postponed::NeedsSpace(len)) => return Err(Stop::Full(*len)),
            Outcome::Postponed(Postponed::Write) => {
                calls.note_write();
                return Err(Stop::Write);
            }
            Outcome::Postponed(why) => return Err(Stop::Pause(Pause::of(*why))),
            Outcome::Found(item, _) if entry.is_repeat && entry.slot.has_seen(item) => {
                entry.slot.recall(item, now)
            }
            Outcome::Found(item, _) if is_parallel_read => entry.slot.remember(item, now),
            Outcome::Found(item, _) => {
                let ends = matches!(&call.op, Op::Get(get) if get.ends_item(item.deadline, now));
                if ends || item.lease == Lease::Won {
                    calls.note_write();
                }
            }
            Outcome::TooLarge if entry.effect == Effect::Unbuffered => {
                outcome = Outcome::OutOfMemory
            }
            _ => {}
        }
        if !entry.is_repeat {
            call_log::note(&call, &outcome, self.network, caller.socket);
            self.observers.observe(entry.hash, &call, &outcome, caller.socket, &self.clock);
        }

        let mut reply = Writer::new(space);
        match outcome {
            // If the value was lost on flash, the call may have created an empty item in its place.
            Outcome::Found(item, Some(_)) if mode == Mode::Pinning && item.len > 0 => {
                let pin = self.store.pin(call.key, entry.hash, call.style.trailer());
                self.pinned = Some((pin, item.len));
                call.answer(&Outcome::Found(item, Some(&[][..])), self.clock, &mut reply);
            }
            _ => call.answer(&outcome, self.clock, &mut reply),
        }
        Ok(reply.written_bytes())
    }

    /// Fails a write for which an upgrade has no memory, and returns the length of its reply.
    #[cold]
    fn refuse(&mut self, call: &Call, entry: &Entry, caller: &Caller, space: &mut [u8]) -> usize {
        self.observers.before_call(call, self.store, self.clock.now);
        self.conclude(call, entry, caller, Outcome::OutOfMemory, space)
    }

    /// Notes and answers a write that has not gone through [`Store::execute`]. Returns the length of
    /// its reply.
    fn conclude(
        &mut self,
        call: &Call,
        entry: &Entry,
        caller: &Caller,
        outcome: Outcome<()>,
        space: &mut [u8],
    ) -> usize {
        let (outcome, mut reply) = (outcome.map_value(|()| &[][..]), Writer::new(space));
        self.observers.observe(entry.hash, call, &outcome, caller.socket, &self.clock);
        call.answer(&outcome, self.clock, &mut reply);
        reply.written_bytes()
    }

    /// Whether a repeated get that may write has already run on the item that its key holds now.
    #[cold]
    fn has_run_on_its_item(&mut self, key: &[u8], entry: &Entry) -> bool {
        let request = Request { key, hash: entry.hash, op: &Op::Inspect, value: &[] };
        entry.may_write()
            && matches!(self.store.execute(request, 0, self.clock.now),
                Outcome::Found(item, _) if entry.slot.has_seen(&item))
    }

    /// While one call waits, starts the disk reads and moves of the calls behind it, so that they
    /// overlap. It stops where their replies would not fit, so that no finished read waits for a
    /// slow client.
    #[cold]
    fn read_ahead<'c>(
        &mut self,
        pause: Pause,
        calls: &Calls,
        entries: impl Iterator<Item = &'c Entry>,
        mut space_bytes: usize,
    ) -> Pause {
        let mut reads_disk = true;
        for entry in entries.take_while(|_| matches!(pause, Pause::Until(_))) {
            let call = calls.call(entry);
            let request =
                Request { key: call.key, hash: entry.hash, op: &call.op, value: call.value };
            let fetches = self.following.read_ahead(&request, self.store, self.clock.now);
            space_bytes = space_bytes.saturating_sub(calls.overhead_bytes(entry));
            reads_disk = reads_disk && self.store.read_ahead(request, &mut space_bytes);
            if !(fetches || reads_disk) {
                break;
            }
        }
        pause
    }
}

/// Lets the options of a get be changed. A plain read is first turned into the get that it stands for.
#[inline(always)]
fn as_get(op: &mut Op) -> Option<&mut Get> {
    if let Op::Read { leases } = *op {
        *op = Op::Get(Get { leases, ..Get::READ });
    }
    if let Op::Get(get) = op { Some(get) } else { None }
}
