//! What the clients asked and heard, and when. It is all that the checks get to see.

use std::fmt;

use foldhash::HashSet;
use utsuwa::snapshot::LoadCounts;

use crate::cluster::fillings::FILLINGS;

/// Virtual microseconds. No two steps of a run share one, so they also give the order of events.
pub type Micros = u64;

pub const SECOND: Micros = 1_000_000;
pub const NEVER: Micros = Micros::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key(pub usize);

impl Key {
    pub fn name(self) -> String {
        let name = format!("k{}", self.0);
        let padding = if self.0 < 1000 && self.0 % 4 == 3 { 250 - name.len() } else { 0 };
        name + &"_".repeat(padding)
    }

    pub fn parse(name: &str) -> Self {
        let number =
            name.strip_prefix('k').and_then(|rest| rest.trim_end_matches('_').parse().ok());
        Self(number.unwrap_or_else(|| panic!("no client used the key {name:?}")))
    }

    pub fn is_counter(self) -> bool {
        self.0 % 5 == 4
    }
}

/// The bytes of one write. They start with its id and length, and the rest follows from those.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Part {
    pub id: u32,
    pub len: u32,
}

impl Part {
    pub const LEAST_BYTES: u32 = 8;

    fn filling(self) -> &'static [u8] {
        let kind = if self.id.is_multiple_of(4) { 0 } else { 1 + self.id as usize / 500 % 2 };
        &FILLINGS[kind][self.id as usize % 65_521..][..(self.len - Self::LEAST_BYTES) as usize]
    }
}

/// No key ever holds the same value twice, so a read names the write that it saw. The exception is
/// [`Value::EMPTY`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Value {
    Parts { flags: u32, parts: Vec<Part> },
    Number(u64),
}

impl Value {
    /// What a lease leaves for its winner to replace.
    pub const EMPTY: Self = Self::Parts { flags: 0, parts: Vec::new() };

    pub fn flags(&self) -> u32 {
        if let Self::Parts { flags, .. } = self { *flags } else { 0 }
    }

    /// The ids of the writes that it is made of.
    pub fn writes(&self) -> Vec<u32> {
        match self {
            Self::Parts { parts, .. } => parts.iter().map(|part| part.id).collect(),
            Self::Number(number) => vec![(number >> 32) as u32],
        }
    }

    pub fn len(&self) -> usize {
        match self {
            Self::Parts { parts, .. } => parts.iter().map(|part| part.len as usize).sum(),
            Self::Number(number) => number.to_string().len(),
        }
    }

    pub fn write(&self, out: &mut Vec<u8>) {
        match self {
            Self::Parts { parts, .. } => parts.iter().for_each(|part| {
                out.extend([part.id, part.len].map(u32::to_le_bytes).as_flattened());
                out.extend_from_slice(part.filling());
            }),
            Self::Number(number) => out.extend(number.to_string().bytes()),
        }
    }

    /// Panics unless every byte is one that a client wrote there.
    pub fn parse(key: Key, flags: u32, mut bytes: &[u8]) -> Self {
        if key.is_counter() {
            let number = str::from_utf8(bytes).ok().and_then(|digits| digits.parse().ok());
            return Self::Number(number.filter(|_| flags == 0).expect("a counter is garbled"));
        }
        let mut parts = Vec::new();
        while !bytes.is_empty() {
            let word = |at| bytes.get(at..)?.first_chunk().copied().map(u32::from_le_bytes);
            let part = word(0).zip(word(4)).map(|(id, len)| Part { id, len });
            let part = part.filter(|part| bytes.get(8..part.len as usize).is_some());
            let part = part.filter(|part| bytes[8..part.len as usize] == *part.filling());
            let part = part.unwrap_or_else(|| panic!("the value of {key:?} is garbled"));
            bytes = &bytes[part.len as usize..];
            parts.push(part);
        }
        Self::Parts { flags, parts }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Mode {
    Set,
    Add,
    Replace,
    Append,
    Prepend,
    /// With a CAS that was read together with the value `of`.
    Swap {
        cas: u64,
        of: Value,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Get {
        touch: Option<u32>,
    },
    /// A meta get that on a miss creates an empty item with this exptime, and wins its lease.
    Lease(u32),
    Touch(u32),
    Put {
        mode: Mode,
        value: Value,
        exptime: u32,
    },
    /// A set of this many bytes, which are too many.
    Oversize(usize),
    Delete,
    Incr(u64),
    Flush {
        delay_secs: u32,
    },
    Dump,
    Stats,
    Resize {
        mebibytes: usize,
    },
    Login,
    /// Asks only for a reply.
    Ping,
    /// The end of a text retrieval, whose keys count as quiet gets before it.
    EndOfKeys,
    Quit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ShardFigures {
    pub requests: u64,
    pub evictions: u64,
    pub under_pressure: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// Under `noreply`, or after a disconnect.
    Unheard,
    Hit {
        value: Value,
        cas: u64,
        ttl_secs: Option<i64>,
    },
    Miss,
    Won,
    Done {
        cas: Option<u64>,
    },
    Refused,
    OutOfMemory,
    Counted(u64),
    /// Sorted.
    Listed(Vec<usize>),
    Figures(Vec<ShardFigures>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Ran,
    MayHaveRun,
    NeverRan,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Call {
    pub connection: usize,
    pub key: Option<Key>,
    pub action: Action,
    pub quiet: bool,
    pub answer: Answer,
    pub fate: Fate,
    /// When its first byte was written.
    pub start: Micros,
    /// When it or a later call was answered, or else when the server let go of the connection.
    pub end: Micros,
}

impl Call {
    /// The value that it saw, if that names a write, and its CAS.
    pub fn sighting(&self) -> Option<(&Value, u64)> {
        match &self.answer {
            Answer::Hit { value, cas, .. } if *value != Value::EMPTY => Some((value, *cas)),
            _ => None,
        }
    }
}

impl fmt::Debug for Call {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { connection, key, action, answer, fate, start, end, .. } = self;
        write!(out, "{start}..{end} connection {connection}: {key:?} {action:?}, {fate:?}: ")?;
        match answer {
            Answer::Listed(keys) => write!(out, "{} keys", keys.len()),
            answer => write!(out, "{answer:?}"),
        }
    }
}

/// One process, from the moment when it may answer by itself. A run with restarts has several.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Server {
    pub started: Micros,
    /// The shard of each key.
    pub owners: Vec<usize>,
    /// What became of the items that the server before it saved.
    pub counts: LoadCounts,
    /// The items that it fetched from that server for a client, while following it.
    pub fetched: u64,
    /// The calls that it passed on to that server.
    pub passed: u64,
    /// Whether its source has kept a delayed flush that a later one has replaced here.
    pub outlived_source: bool,
    /// Whether a link broke, so that any item may be gone.
    pub has_lost_source: bool,
    /// Whether that was in Pass. The source then still answers on the other links, until the
    /// follower has heard of the break.
    pub broke_in_pass: bool,
    /// When it had closed its last link.
    pub alone_at: Micros,
    /// Whether a tool has sent it calls of its own.
    pub has_bulk_copy: bool,
    /// When it halted, and each shard's count by then. The last server never does.
    pub halted: Option<Micros>,
    pub last_evictions: Vec<u64>,
}

#[derive(Debug, Default, PartialEq, Eq)]
pub struct History {
    /// Those of one connection stand in the order in which it sent them.
    pub calls: Vec<Call>,
    /// From each of these moments on, how far the wall clock was ahead of the monotonic one.
    pub wall_offsets: Vec<(Micros, Micros)>,
    pub servers: Vec<Server>,
    /// When a server took its clients back, because its successor had given up.
    pub failed_handovers: Vec<Micros>,
    /// Whether a full cache refuses writes, as under `-M`.
    pub may_refuse: bool,
    pub halts_between_rounds: u64,
    /// What migrations may have added to a TTL, or to the delay of a flush.
    pub transit: Micros,
}

impl History {
    /// The index of the server that had a call which started at `moment`.
    pub fn server_at(&self, moment: Micros) -> usize {
        self.servers.partition_point(|server| server.started <= moment) - 1
    }

    /// Commands take effect in the order sent. So once anybody has seen a write, all that its
    /// connection sent before it has run, even if no reply said so.
    pub fn infer_fates(&mut self) {
        let sightings = self.calls.iter().filter_map(Call::sighting);
        let seen: HashSet<u32> = sightings.flat_map(|(value, _)| value.writes()).collect();
        let mut proved = HashSet::default();
        for call in self.calls.iter_mut().rev().filter(|call| call.fate == Fate::MayHaveRun) {
            if matches!(&call.action, Action::Put { value, .. } if seen.contains(&value.writes()[0]))
            {
                proved.insert(call.connection);
            }
            if proved.contains(&call.connection) {
                call.fate = Fate::Ran;
            }
        }
    }

    pub fn was_cut_off(&self, call: &Call) -> bool {
        call.fate == Fate::MayHaveRun
            && self.servers[self.server_at(call.start)].halted == Some(call.end)
    }

    pub fn saw_pressure(&self) -> bool {
        self.calls.iter().any(|call| {
            matches!(&call.answer, Answer::Figures(shards) if shards.iter().any(|it| it.under_pressure))
        })
    }
}
