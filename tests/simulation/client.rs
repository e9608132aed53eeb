//! One connection as its client sees it: writes bursts, reads replies and records both.
//!
//! A healthy client moves bytes whenever it can. It rests between bursts, and pauses once at most.

use std::collections::VecDeque;
use std::ops::Range;

use fastrand::Rng;

use crate::cluster::chance::Chance;
use crate::cluster::{Cluster, Link, Socket};
use crate::history::{Action, Fate, History, Micros, NEVER, SECOND};
use crate::replies;
use crate::scenario::pick;
use crate::weather::Weather;
use crate::wire::{Command, Dialect};
use crate::workload::{Role, SHORTEST_RUN, Workload};

const LONGEST_HEALTHY_PAUSE: Micros = 2 * SECOND;

/// What a client's step works with.
pub struct Surroundings {
    pub cluster: Cluster,
    /// The server that it follows.
    pub source: Option<Cluster>,
    /// Whether it may close connections, since it has lost that server while passing calls on.
    pub may_drop_clients: bool,
    pub weather: Weather,
    pub workload: Workload,
    pub history: History,
    pub rng: Rng,
    /// Resting clients all wake at this moment, so that they meet.
    pub next_beat: Micros,
}

impl Surroundings {
    pub fn now(&self) -> Micros {
        self.cluster.clock().now.micros()
    }

    pub fn source(&self) -> &Cluster {
        self.source.as_ref().expect("the server follows a source")
    }

    /// The two servers are on one machine, so each one's clock catches up with the other's.
    pub fn synchronise_clocks(&self) {
        let Some(source) = &self.source else { return };
        for (a, b) in [(source, &self.cluster), (&self.cluster, source)] {
            a.pass(b.clock().now.since(a.clock().now));
        }
    }

    fn server(&self, is_source: bool) -> &Cluster {
        if is_source { self.source() } else { &self.cluster }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Ending {
    Quit,
    HangUp,
    Close,
    Reset,
}

/// A call without an answer yet: its place in the history, and its command's in the stream.
struct Open {
    index: usize,
    bytes: Range<usize>,
}

pub struct Client {
    number: usize,
    link: Link,
    pub is_on_source: bool,
    dialect: Dialect,
    pub role: Role,
    bursts_left: usize,
    ending: Ending,
    /// The stream may end at any byte of the last burst.
    cuts: bool,
    has_ended: bool,
    /// The latest burst, of which so much is written, and the length of all before it.
    stream: Vec<u8>,
    written_bytes: usize,
    earlier_bytes: usize,
    input: Vec<u8>,
    open: VecDeque<Open>,
    /// How many of `open` have begun to be written.
    started: usize,
    /// How many of `open` are not quiet.
    awaited: usize,
    will_stall: bool,
    has_stalled: bool,
    /// When its server halted. Whatever it asked has run by then, or never will.
    cut_off_at: Micros,
    pub stalled_until: Micros,
    pub rests_until: Micros,
    pub last_progress: Micros,
}

impl Client {
    pub fn connect(
        (number, role): (usize, Role),
        stalls: bool,
        is_on_source: bool,
        at: &mut Surroundings,
    ) -> Self {
        let capacity_bytes = pick(&mut at.rng, &[8 << 10, 64 << 10, 1 << 20]);
        let link = at.server(is_on_source).connect();
        at.server(is_on_source).client(link, |socket| socket.capacity_bytes = capacity_bytes);
        let rng = &mut at.rng;
        let (bursts_left, is_fickle) = match role {
            Role::Mixer(_) => (rng.usize(1..8), true),
            Role::Runner { .. } => (rng.usize(1..=4), true),
            Role::Trailer => (4, false),
            Role::Loader(_) | Role::Watcher => (4, false),
            Role::Visitor => (1, true),
            Role::Prober => (30, false),
            Role::Sweeper | Role::Greedy(_) => (1, false),
        };
        let is_fickle = is_fickle && !at.workload.is_faultless();
        let endings = [Ending::Quit, Ending::HangUp, Ending::Close, Ending::Reset];
        let ending = pick(rng, &endings[..if is_fickle { 4 } else { 2 }]);
        Self {
            number,
            link,
            is_on_source,
            dialect: pick(rng, &Dialect::ALL),
            role,
            bursts_left,
            ending,
            cuts: is_fickle && ending != Ending::Quit && rng.bool(),
            has_ended: false,
            stream: Vec::new(),
            written_bytes: 0,
            earlier_bytes: 0,
            input: Vec::new(),
            open: VecDeque::new(),
            started: 0,
            awaited: 0,
            will_stall: stalls,
            has_stalled: false,
            cut_off_at: NEVER,
            stalled_until: 0,
            rests_until: 0,
            last_progress: at.now(),
        }
    }

    /// Whether it has sent a run of writes, and waits for the end of it.
    pub fn is_amid_run(&self) -> bool {
        matches!(self.role, Role::Runner { .. }) && self.started >= SHORTEST_RUN
    }

    pub fn is_healthy(&self) -> bool {
        !self.has_stalled && self.cut_off_at == NEVER
    }

    /// Lets its server drop it from now on.
    pub fn expect_loss(&mut self) {
        self.has_stalled = true;
    }

    /// Tells it that its server has just halted, and returns whether that is news.
    pub fn cut_off(&mut self, now: Micros) -> bool {
        let is_news = self.cut_off_at == NEVER;
        self.cut_off_at = self.cut_off_at.min(now);
        is_news
    }

    /// Whether the next move is the server's.
    pub fn is_waiting(&self) -> bool {
        self.has_ended || self.awaited > 0
    }

    pub fn can_step(&self, at: &Surroundings) -> bool {
        self.stalled_until <= at.now()
            && (at.server(self.is_on_source).socket(self.link).is_released()
                || !at.server(self.is_on_source).socket(self.link).replies.is_empty()
                || self.written_bytes < self.stream.len()
                || self.waits_in_vain(at)
                || self.has_rested(at) && !self.is_waiting())
    }

    /// Returns whether the connection is over.
    pub fn step(&mut self, at: &mut Surroundings) -> bool {
        self.last_progress = at.now();
        self.read(at);
        if at.server(self.is_on_source).socket(self.link).is_released() {
            let has_read_all = at.server(self.is_on_source).socket(self.link).replies.is_empty();
            return has_read_all && self.conclude(at);
        }
        if self.waits_in_vain(at) {
            at.server(self.is_on_source).client(self.link, |socket| socket.hang_up());
        }
        let is_between_bursts = self.written_bytes == self.stream.len() && !self.is_waiting();
        if is_between_bursts && self.has_rested(at) {
            self.compose(at);
        }
        self.write(at);
        let is_amid_much = self.stream.len() - self.written_bytes > 8000 || self.input.len() > 4000;
        if self.will_stall && at.rng.u8(..if is_amid_much { 3 } else { 60 }) == 0 {
            let pause = pick(&mut at.rng, &[SECOND / 5, LONGEST_HEALTHY_PAUSE, 20 * SECOND]);
            (self.will_stall, self.has_stalled) = (false, pause > LONGEST_HEALTHY_PAUSE);
            self.stalled_until = at.now() + pause;
        }
        false
    }

    /// Whether it has sent everything, and the server has said that no more replies will come.
    fn waits_in_vain(&self, at: &Surroundings) -> bool {
        self.is_waiting()
            && self.written_bytes == self.stream.len()
            && at.server(self.is_on_source).socket(self.link).is_half_closed()
    }

    fn has_rested(&self, at: &Surroundings) -> bool {
        let is_called = match self.role {
            Role::Prober => at.workload.proved.is_some(),
            Role::Trailer => !at.workload.latest_run.is_empty(),
            _ => false,
        };
        is_called || self.rests_until <= at.now()
    }

    fn compose(&mut self, at: &mut Surroundings) {
        self.bursts_left -= 1;
        at.workload.unix_secs = at.cluster.clock().unix_secs() as u32;
        let mut burst = Vec::from_iter(at.workload.greeting().filter(|_| self.stream.is_empty()));
        self.earlier_bytes += std::mem::take(&mut self.written_bytes);
        self.stream.clear();
        burst.extend(at.workload.burst(&mut self.role, self.dialect));
        if self.bursts_left == 0 && self.ending == Ending::Quit {
            burst.push(Command::general(Action::Quit, true));
        }
        for command in burst {
            for sent in command.write(self.dialect, at.history.calls.len(), &mut self.stream) {
                let bytes =
                    self.earlier_bytes + sent.bytes.start..self.earlier_bytes + sent.bytes.end;
                self.open.push_back(Open { index: at.history.calls.len(), bytes });
                self.awaited += usize::from(!sent.quiet);
                at.history.calls.push(sent.into_call(self.number));
            }
        }
        if self.bursts_left == 0 && self.cuts {
            self.stream.truncate(at.rng.usize(1..=self.stream.len()));
        }
        let rests = matches!(self.role, Role::Watcher | Role::Prober | Role::Trailer)
            || at.rng.u8(..3) == 0;
        self.rests_until = if rests { at.next_beat } else { 0 };
    }

    fn write(&mut self, at: &mut Surroundings) {
        let unwritten = &self.stream[self.written_bytes..];
        if unwritten.is_empty() {
            return;
        }
        let len = at.weather.shorten(unwritten.len().min(96 << 10));
        at.server(self.is_on_source).client(self.link, |socket| socket.write(&unwritten[..len]));
        self.written_bytes += len;
        while let Some(open) = self.open.get(self.started)
            && open.bytes.start < self.earlier_bytes + self.written_bytes
        {
            at.history.calls[open.index].start = at.now();
            self.started += 1;
        }
        if self.bursts_left == 0 && self.written_bytes == self.stream.len() {
            self.has_ended = true;
            match self.ending {
                Ending::Quit => {}
                Ending::HangUp => at.server(self.is_on_source).client(self.link, Socket::hang_up),
                Ending::Close => at.server(self.is_on_source).client(self.link, Socket::close),
                Ending::Reset => at.server(self.is_on_source).client(self.link, Socket::reset),
            }
        }
    }

    fn read(&mut self, at: &mut Surroundings) {
        let available = at.server(self.is_on_source).socket(self.link).replies.len();
        if available == 0 {
            return;
        }
        let len = at.weather.shorten(available);
        at.server(self.is_on_source).client(self.link, |socket| {
            if self.input.is_empty() && len == available {
                return std::mem::swap(&mut self.input, &mut socket.replies);
            }
            self.input.extend_from_slice(&socket.replies[..len]);
            socket.replies.drain(..len);
        });
        let (now, mut taken) = (at.now().min(self.cut_off_at), 0);
        while taken < self.input.len() {
            let rest = &self.input[taken..];
            assert!(self.started > 0, "a reply to nothing: \"{}\"", rest.escape_ascii());
            let index = self.open[0].index;
            let call = &mut at.history.calls[index];
            let Some((answer, len)) = replies::read(self.dialect, call, index, rest) else { break };
            (call.answer, call.fate, call.end) = (answer, Fate::Ran, now);
            if let Some((key, (value, cas))) = call.key.zip(call.sighting()) {
                at.workload.tokens.insert(key.0, (cas, value.clone()));
            }
            if call.quiet
                && matches!((&self.role, &call.action), (Role::Mixer(_), Action::Put { .. }))
            {
                at.workload.proved = call.key;
            }
            self.awaited -= usize::from(!call.quiet);
            self.open.pop_front();
            self.started -= 1;
            taken += len;
        }
        self.input.drain(..taken);
    }

    /// Settles the calls that are still open when the server has let go.
    fn conclude(&mut self, at: &mut Surroundings) -> bool {
        self.has_stalled |= at.may_drop_clients;
        assert!(
            self.has_ended || !self.is_healthy(),
            "healthy connection {} was dropped",
            self.number
        );
        let all_arrived = self.is_healthy() && self.ending != Ending::Reset;
        let all_heard = all_arrived && self.ending != Ending::Close;
        assert!(!all_heard || self.input.is_empty(), "a reply is cut short");
        let now = at.now().min(self.cut_off_at);
        for open in self.open.drain(..self.started) {
            let call = &mut at.history.calls[open.index];
            let is_complete = open.bytes.end <= self.earlier_bytes + self.written_bytes;
            // A long retrieval streams, and too large a value is refused at its header.
            let starts_early = matches!(call.action, Action::Get { .. } | Action::Oversize(_));
            call.end = now;
            call.fate = match (is_complete, all_arrived) {
                (true, true) => Fate::Ran,
                (false, _) if !starts_early => Fate::NeverRan,
                _ => Fate::MayHaveRun,
            };
            if is_complete && all_heard {
                assert!(call.quiet, "{call:?} was never answered");
                call.answer = replies::silence(self.dialect, call);
            }
        }
        true
    }
}
