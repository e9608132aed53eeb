//! What the clients ask for, a burst of pipelined commands at a time.

use std::ops::Range;

use fastrand::Rng;
use foldhash::HashMap;

use crate::history::{Action, Key, Mode, Part, Value};
use crate::scenario::{FIRST_FILLER, MAX_VALUE_BYTES, Scenario, pick};
use crate::wire::{Command, Dialect};

/// The first exptime that is a date, and one long past.
pub const PAST: u32 = 2_592_001;

pub const SHORTEST_RUN: usize = 8;
const LONGEST_RUN: usize = 300;

/// A run writes no key more often. Many more would make the search for an order too long.
const MOST_PASSES: usize = 3;

#[derive(Clone, Debug)]
pub enum Role {
    /// Does everything to these keys, as do the others of its group.
    Mixer(Range<usize>),
    /// Pipelines a long run of writes. Then it mostly reads those keys, which shows who wrote last.
    Runner { written: Vec<Key> },
    /// Reads the keys of the latest run backwards, and so meets any write that jumps ahead.
    Trailer,
    /// Writes these fillers, and deletes some, so that pages grow sparse.
    Loader(Range<usize>),
    /// Writes a large value to this key, and asks for it several times.
    Greedy(Key),
    /// Asks for a few of the fillers.
    Visitor,
    /// Reads a key as soon as a reply has proved a quiet write to it.
    Prober,
    /// Reads the shards' figures, which tell when each has evicted.
    Watcher,
    /// Reads every key once all others are done.
    Sweeper,
}

pub struct Workload {
    scenario: Scenario,
    rng: Rng,
    last_id: u32,
    /// The latest CAS that anybody read for each key, with its value.
    pub tokens: HashMap<usize, (u64, Value)>,
    /// The key of the latest quiet write that was proved, until the prober takes it.
    pub proved: Option<Key>,
    /// The keys of the latest run in its order, until a trailer takes them.
    pub latest_run: Vec<Key>,
    /// Each of these commands concerns every key, so a run has few.
    flushes_left: u32,
    dumps_left: u32,
    pub unix_secs: u32,
    /// Whether clients are on two servers, so that neither has the figures of all calls.
    pub is_passing: bool,
}

impl Workload {
    pub fn new(scenario: &Scenario, rng: Rng) -> Self {
        Self {
            flushes_left: if scenario.flushes { 4 } else { 0 },
            // A dump lists only what has left the source.
            dumps_left: if scenario.follows { 0 } else { 2 },
            scenario: scenario.clone(),
            rng,
            last_id: 0,
            tokens: HashMap::default(),
            proved: None,
            latest_run: Vec::new(),
            unix_secs: 0,
            is_passing: false,
        }
    }

    /// Goes on with another server.
    pub fn follow(&mut self, scenario: &Scenario) {
        self.scenario = scenario.clone();
    }

    pub fn is_faultless(&self) -> bool {
        self.scenario.is_faultless
    }

    /// What a connection must say first.
    pub fn greeting(&self) -> Option<Command> {
        self.scenario.logins.then(|| Command::general(Action::Login, false))
    }

    pub fn burst(&mut self, role: &mut Role, dialect: Dialect) -> Vec<Command> {
        match role {
            Role::Mixer(keys) if self.rng.u8(..6) == 0 => {
                let key = Key(self.rng.usize(keys.clone()));
                let action = self.put(key, Mode::Set);
                let write = Command::Single { key: Some(key), action, quiet: self.scenario.evicts };
                vec![write, Command::general(Action::Ping, false)]
            }
            Role::Mixer(keys) => {
                let len = self.rng.usize(1..=self.scenario.longest_burst);
                (0..len).map(|_| self.mixed(keys.clone(), dialect)).collect()
            }
            Role::Runner { written } if !written.is_empty() && self.rng.u8(..4) > 0 => {
                let mut keys = std::mem::take(written);
                keys.sort_unstable_by_key(|key| key.0);
                keys.dedup();
                vec![Command::Fetch { keys, touch: None }]
            }
            Role::Runner { written } => {
                *written = self.keys_for_run();
                self.latest_run = written.clone();
                self.run(written)
            }
            Role::Trailer => self.trail(),
            Role::Loader(keys) => self.load(keys),
            &mut Role::Greedy(key) => {
                let len = self.rng.u32(5000..100_000);
                let set = Action::Put { mode: Mode::Set, value: self.value(key, len), exptime: 0 };
                let gets = std::iter::repeat_n(Action::Get { touch: None }, 3);
                let command = |action| Command::Single { key: Some(key), action, quiet: false };
                [set].into_iter().chain(gets).map(command).collect()
            }
            Role::Visitor => {
                let len = pick(&mut self.rng, &[4, 4, 16]);
                let keys = self.rng.choose_multiple(self.scenario.filler_keys().map(Key), len);
                vec![Command::Fetch { keys, touch: None }]
            }
            Role::Prober => vec![match self.proved.take() {
                Some(key) => Command::Fetch { keys: vec![key], touch: None },
                None => Command::general(Action::Ping, false),
            }],
            Role::Watcher => vec![self.stats()],
            Role::Sweeper => {
                let fillers = FIRST_FILLER..self.scenario.greedy_keys().end;
                let keys = (0..self.scenario.shared_keys()).chain(self.scenario.keys_of_runs());
                let keys = keys.chain(fillers).map(Key).collect();
                vec![Command::Fetch { keys, touch: None }, self.stats()]
            }
        }
    }

    fn mixed(&mut self, keys: Range<usize>, dialect: Dialect) -> Command {
        let key = Key(self.rng.usize(keys.clone()));
        let quiet = self.rng.f32() < self.scenario.quiet;
        let touch = (self.rng.u8(..8) == 0).then(|| self.exptime());
        let action = match self.rng.u8(..100) {
            0..10 if dialect == Dialect::Meta && !key.is_counter() => {
                let action = Action::Lease(pick(&mut self.rng, &[1, 100]));
                return Command::Single { key: Some(key), action, quiet: false };
            }
            0..25 => Action::Get { touch },
            25..35 => {
                let mut keys: Vec<_> = keys.map(Key).collect();
                self.rng.shuffle(&mut keys);
                keys.truncate(self.rng.usize(1..=keys.len()));
                return Command::Fetch { keys, touch };
            }
            35..60 => self.put(key, Mode::Set),
            60..64 => self.put(key, Mode::Add),
            64..67 => self.put(key, Mode::Replace),
            67..74 => match self.tokens.get(&key.0).cloned() {
                Some((cas, of)) => self.put(key, Mode::Swap { cas, of }),
                None => Action::Get { touch },
            },
            74..84 if key.is_counter() => Action::Incr(self.rng.u64(1..1000)),
            74..80 => self.put(key, Mode::Append),
            80..84 => self.put(key, Mode::Prepend),
            84..89 => Action::Delete,
            89..93 => Action::Touch(self.exptime()),
            93 if self.scenario.large > 0.0 => {
                let action = Action::Oversize(MAX_VALUE_BYTES + self.rng.usize(1..3));
                return Command::Single { key: Some(key), action, quiet: false };
            }
            _ => return self.general(dialect, quiet),
        };
        Command::Single { key: Some(key), action, quiet }
    }

    fn general(&mut self, dialect: Dialect, quiet: bool) -> Command {
        let has_lines = dialect != Dialect::Binary;
        let spend = |left: &mut u32| left.checked_sub(1).map(|fewer| *left = fewer).is_some();
        match self.rng.u8(..12) {
            0 | 1 if spend(&mut self.flushes_left) => Command::general(
                Action::Flush { delay_secs: pick(&mut self.rng, &[0, 0, 1]) },
                quiet,
            ),
            2 if has_lines && spend(&mut self.dumps_left) => Command::general(Action::Dump, false),
            3 if has_lines && self.scenario.may_resize() && !self.is_passing => {
                let shards = usize::from(self.scenario.shards);
                let least = if shards == 1 { 1 } else { 4 };
                let each = if self.scenario.ample_memory { 48..=60 } else { least..=least + 2 };
                Command::general(Action::Resize { mebibytes: shards * self.rng.usize(each) }, quiet)
            }
            4 | 5 => self.stats(),
            _ => Command::general(Action::Ping, false),
        }
    }

    fn stats(&self) -> Command {
        Command::general(if self.is_passing { Action::Ping } else { Action::Stats }, false)
    }

    fn keys_for_run(&mut self) -> Vec<Key> {
        let longest = pick(&mut self.rng, &[20, 70, LONGEST_RUN]);
        let len = self.rng.usize(SHORTEST_RUN..=longest);
        let mut keys = Vec::new();
        for _ in 0..MOST_PASSES {
            let pass = keys.len();
            keys.extend(self.scenario.keys_of_runs().map(Key));
            self.rng.shuffle(&mut keys[pass..]);
        }
        keys.truncate(len);
        keys
    }

    fn run(&mut self, keys: &[Key]) -> Vec<Command> {
        let quiet = if self.scenario.evicts { pick(&mut self.rng, &[0.0, 0.5, 1.0]) } else { 0.0 };
        let most_bytes = pick(&mut self.rng, &[Part::LEAST_BYTES, 60, 60, 1500]);
        let has_only_sets = self.rng.bool();
        let write = |&key: &Key| {
            let len = self.rng.u32(Part::LEAST_BYTES..=most_bytes);
            let (value, exptime) = (self.value(key, len), self.exptime());
            let put = |mode| Action::Put { mode, value, exptime };
            let action = match if has_only_sets { 0 } else { self.rng.u8(..20) } {
                0..10 => put(Mode::Set),
                10..13 => put(Mode::Add),
                13..17 => Action::Delete,
                17 => put(Mode::Replace),
                18 => Action::Touch(exptime),
                _ if key.is_counter() => Action::Incr(1),
                _ => put(Mode::Append),
            };
            Command::Single { key: Some(key), action, quiet: self.rng.f32() < quiet }
        };
        keys.iter().map(write).chain([Command::general(Action::Ping, false)]).collect()
    }

    /// A write between each two reads makes them run in order.
    fn trail(&mut self) -> Vec<Command> {
        let keys = std::mem::take(&mut self.latest_run);
        let stride = keys.len().div_ceil(12).max(1);
        let command = |key, action| Command::Single { key: Some(key), action, quiet: false };
        let unused = Key(FIRST_FILLER - 1);
        let read =
            |key| [command(key, Action::Get { touch: None }), command(unused, Action::Delete)];
        let reads = keys.into_iter().rev().step_by(stride).flat_map(read);
        reads.chain([Command::general(Action::Ping, false)]).collect()
    }

    fn load(&mut self, keys: &mut Range<usize>) -> Vec<Command> {
        let (mut burst, quiet) = (Vec::new(), self.scenario.evicts);
        for key in keys.by_ref().take(self.scenario.fillers / 4 + 1) {
            // The last few must push out many small items at once.
            let len = match self.scenario.filler_keys().end - key {
                ..=3 => MAX_VALUE_BYTES as u32,
                _ => self.rng.u32(Part::LEAST_BYTES..=self.scenario.filler_bytes),
            };
            let (value, exptime) = (self.value(Key(key), len), self.exptime());
            let action = Action::Put { mode: Mode::Set, value, exptime };
            burst.push(Command::Single { key: Some(Key(key)), action, quiet });
            if self.rng.u8(..4) == 0 {
                let key = Some(Key(self.rng.usize(FIRST_FILLER..=key)));
                burst.push(Command::Single { key, action: Action::Delete, quiet });
            }
        }
        burst.push(Command::general(Action::Ping, false));
        burst
    }

    fn put(&mut self, key: Key, mode: Mode) -> Action {
        let most = if self.rng.f32() < self.scenario.large {
            pick(&mut self.rng, &[20_000, 70_000, MAX_VALUE_BYTES as u32])
        } else {
            pick(&mut self.rng, &[Part::LEAST_BYTES, 60, 300, 3000])
        };
        let len = self.rng.u32((most / 3).max(Part::LEAST_BYTES)..=most);
        Action::Put { mode, value: self.value(key, len), exptime: self.exptime() }
    }

    fn value(&mut self, key: Key, len: u32) -> Value {
        self.last_id += 1;
        let id = self.last_id;
        if key.is_counter() {
            return Value::Number(u64::from(id) << 32);
        }
        Value::Parts { flags: id * (id % 2), parts: vec![Part { id, len }] }
    }

    fn exptime(&mut self) -> u32 {
        let now = self.unix_secs;
        let expires = self.rng.f32() < self.scenario.expiring;
        if expires { pick(&mut self.rng, &[1, 1, 1, 2, 100, now + 1, now + 2, PAST]) } else { 0 }
    }
}
