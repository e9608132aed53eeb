//! The circumstances of one run, all drawn from its seed.

use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use utsuwa::shard::Settings;
use utsuwa::store::flash::{self, Layout};
use utsuwa::{protocol, store};

pub const MAX_VALUE_BYTES: usize = 200_000;

/// So many clients share a set of keys. Many more would make the search for an order too long.
pub const CLIENTS_PER_GROUP: usize = 4;

/// Keys from here on are those of the long runs of writes.
const FIRST_RUN_KEY: usize = 500;

/// Keys from here on belong to the loader, and then to the greedy clients.
pub const FIRST_FILLER: usize = 1000;

/// Longer than any pause of a healthy client.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);

/// When a link to the source breaks, if ever.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    None,
    InPass,
    InTake,
}

#[derive(Clone, Debug)]
pub struct Scenario {
    pub shards: u16,
    /// Clients connect to this many of the cores.
    pub entry_cores: u16,
    pub clients: usize,
    /// How many of them stop reading and writing now and then.
    pub stallers: usize,
    /// Further clients that all at once write and read a large value of their own.
    pub greedy: usize,
    /// Further clients that pipeline long runs of writes, and how many keys they share.
    pub runners: usize,
    pub run_keys: usize,
    /// Clients that come when the others are done, and all at once ask for a few cold values.
    pub crowd: usize,
    /// Whether no client stalls or leaves early, and the disk is quick and sound.
    pub is_faultless: bool,
    pub keys_per_group: usize,
    pub longest_burst: usize,
    /// Keys that a loader writes, to grow the index and fill the memory, and their longest value.
    pub fillers: usize,
    pub filler_bytes: u32,
    pub ample_memory: bool,
    /// Whether a full cache evicts, or else refuses writes as under `-M`.
    pub evicts: bool,
    pub limit_bytes: usize,
    pub buffer_budget_bytes: usize,
    pub commands_per_turn: usize,
    /// The shares of values that are large, of writes that expire and of commands that are quiet.
    pub large: f32,
    pub expiring: f32,
    pub quiet: f32,
    pub flushes: bool,
    pub wall_jumps: bool,
    pub logins: bool,
    pub idle_timeout: bool,
    pub lend: bool,
    /// Whether this server has `--compress`, and whether the next ones may.
    pub compress: bool,
    pub may_compress: bool,
    /// How many files of the least size the flash tier has.
    pub flash_files: usize,
    /// How often the server is still to save its cache and start again, and how often it has.
    pub restarts_left: usize,
    pub restarts_done: u64,
    /// Whether its restarts are handovers, which cut no client off.
    pub hands_over: bool,
    /// Whether each next server follows the last, and does not load its file.
    pub follows: bool,
    pub mishap: Mishap,
    /// Whether the server before had as many shards, and so divided the flash files alike.
    pub has_same_shards: bool,
}

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let any_count = rng.u16(1..=64);
        let shards = pick(rng, &[1, 1, 2, 2, 3, 4, 8, any_count, 64]);
        let ample_memory = rng.bool();
        let evicts = rng.u8(..5) > 0;
        let clients = pick(rng, &[2, 4, 4, 8, 12, 48]);
        let (fillers, filler_bytes) = pick(rng, &[(0, 0), (0, 0), (300, 30_000), (1500, 1500)]);
        let drawn = Self {
            shards,
            entry_cores: pick(rng, &[1, 2, 64]).min(shards),
            clients,
            stallers: rng.usize(..=(clients / 2).min(3)),
            greedy: if rng.u8(..8) == 0 { rng.usize(200..400) } else { 0 },
            runners: 0,
            run_keys: 0,
            crowd: 0,
            is_faultless: false,
            keys_per_group: pick(rng, &[2, 5, 12, 40]),
            longest_burst: if clients > 12 { 6 } else { pick(rng, &[2, 8, 40]) },
            fillers,
            filler_bytes,
            ample_memory,
            evicts,
            limit_bytes: if ample_memory { 60 << 20 } else { pick(rng, &[512, 640, 8192]) << 10 },
            buffer_budget_bytes: pick(rng, &[32 << 10, 256 << 10, 1 << 20, 32 << 20]),
            commands_per_turn: pick(rng, &[1, 5, 256, 256]),
            large: pick(rng, &[0.0, 0.05, 0.3]),
            expiring: pick(rng, &[0.0, 0.1, 0.7]),
            // Nothing tells which quiet command an out-of-memory error is for.
            quiet: if evicts { pick(rng, &[0.0, 0.3, 0.7]) } else { 0.0 },
            flushes: rng.bool(),
            wall_jumps: rng.bool(),
            logins: rng.u8(..4) == 0,
            idle_timeout: rng.bool(),
            lend: rng.bool(),
            compress: false,
            may_compress: false,
            flash_files: 0,
            restarts_left: 0,
            restarts_done: 0,
            hands_over: false,
            follows: false,
            mishap: Mishap::None,
            has_same_shards: false,
        };
        match rng.u8(..10) {
            0 => drawn.crammed(),
            1 | 2 => drawn.contended(),
            3 | 4 => drawn.with_runs(rng),
            5 => drawn.with_runs(rng).filling_up(),
            _ => drawn,
        }
    }

    /// Long runs of writes that cross shards and each other, beside few other clients.
    fn with_runs(self, rng: &mut Rng) -> Self {
        let shards = self.shards.max(2).min(pick(rng, &[3, 8, 64]));
        Self {
            shards,
            entry_cores: pick(rng, &[1, 64, 64]).min(shards),
            clients: 2,
            stallers: self.stallers.min(1),
            greedy: 0,
            runners: pick(rng, &[2, 3, 4]),
            run_keys: pick(rng, &[8, 30, 100, 300]),
            commands_per_turn: pick(rng, &[self.commands_per_turn, 256]),
            ..self
        }
    }

    /// Two shards run out of memory amid the loader's runs, and ask each other for more.
    fn filling_up(self) -> Self {
        Self {
            shards: 2,
            entry_cores: self.entry_cores.min(2),
            fillers: 2400,
            filler_bytes: 1000,
            ample_memory: false,
            limit_bytes: 512 << 10,
            buffer_budget_bytes: 1 << 20,
            commands_per_turn: 256,
            ..self
        }
    }

    /// Many large values on one core, whose few buffers stalled clients hold.
    fn contended(self) -> Self {
        Self {
            entry_cores: 1,
            clients: 8,
            stallers: 4,
            longest_burst: 8,
            buffer_budget_bytes: self.buffer_budget_bytes.min(256 << 10),
            large: 0.6,
            ..self
        }
    }

    /// A store so full of tiny items that a large write takes several tries to make room.
    fn crammed(self) -> Self {
        Self {
            shards: 1,
            entry_cores: 1,
            fillers: 12_000,
            filler_bytes: 9,
            ample_memory: false,
            limit_bytes: 512 << 10,
            large: 0.0,
            expiring: 0.0,
            flushes: false,
            ..self
        }
    }

    /// So little memory that the clients' keys keep moving to flash, and a log that soon wraps.
    pub fn with_flash(self, rng: &mut Rng) -> Self {
        let shards =
            self.shards.min(pick(rng, if self.runners > 0 { &[2, 3, 16] } else { &[1, 1, 2, 16] }));
        let on_flash = Self {
            shards,
            entry_cores: self.entry_cores.min(shards),
            flash_files: rng.usize(1..=2),
            greedy: 0,
            keys_per_group: 40,
            fillers: pick(rng, &[100, 600]),
            filler_bytes: 30_000,
            ample_memory: false,
            evicts: true,
            limit_bytes: 512 << 10,
            large: pick(rng, &[0.3, 0.8]),
            expiring: self.expiring.min(0.1),
            ..self
        };
        if rng.u8(..4) == 0 { on_flash.with_crowd(rng) } else { on_flash }
    }

    /// More reads than the shards' budgets hold, from clients that each need several shards.
    fn with_crowd(self, rng: &mut Rng) -> Self {
        let (shards, is_faultless) = (pick(rng, &[2, 2, 3, 8]), rng.u8(..3) > 0);
        Self {
            shards,
            entry_cores: pick(rng, &[1, 64]).min(shards),
            clients: 2,
            stallers: if is_faultless { 0 } else { 1 },
            crowd: pick(rng, &[30, 100, 400]),
            is_faultless,
            fillers: 100 * usize::from(shards),
            flushes: false,
            // Nobody fetches the read of an item that expires meanwhile.
            expiring: if is_faultless { 0.0 } else { self.expiring },
            ..self
        }
    }

    pub fn with_restarts(self, rng: &mut Rng) -> Self {
        Self { restarts_left: rng.usize(1..=4), ..self }
    }

    pub fn with_handovers(self, rng: &mut Rng) -> Self {
        Self { hands_over: true, ..self.with_restarts(rng) }
    }

    /// A date is passed on by the wall clock, so that must not jump.
    pub fn with_following(self, rng: &mut Rng) -> Self {
        Self { follows: true, wall_jumps: false, ..self.with_restarts(rng) }
    }

    pub fn with_upgrades(self, rng: &mut Rng) -> Self {
        Self { hands_over: true, ..self.with_following(rng) }
    }

    /// The next server has other flags. Only as many shards as before can keep a flash tier.
    pub fn after_restart(&self, rng: &mut Rng) -> Self {
        let (any_count, has_flash) = (rng.u16(1..=64), self.flash_files > 0);
        let shards = match has_flash {
            true => pick(rng, &[self.shards, self.shards, 1, 3]),
            false => pick(rng, &[self.shards, 1, 2, 3, 16, any_count]),
        };
        Self {
            shards,
            entry_cores: pick(rng, &[1, 2, 64]).min(shards),
            lend: rng.bool(),
            compress: self.may_compress && rng.u8(..4) > 0,
            restarts_left: self.restarts_left - 1,
            restarts_done: self.restarts_done + 1,
            mishap: match rng.u8(..8) {
                0 if self.follows && !self.hands_over => Mishap::InPass,
                1 if self.follows => Mishap::InTake,
                _ => Mishap::None,
            },
            has_same_shards: shards == self.shards,
            ..self.clone()
        }
    }

    /// Not before a handover, since a limit that suits these shards may be refused by the next.
    pub fn may_resize(&self) -> bool {
        self.limit_bytes >= 4 << 20 && !(self.hands_over && self.restarts_left > 0)
    }

    fn flash_settings(&self) -> Option<flash::Settings> {
        let run = (1 + self.restarts_done) << 50;
        (self.flash_files > 0).then(|| flash::Settings {
            file_bytes: vec![Layout::least_file_bytes(self.shards); self.flash_files],
            item_bytes: 64,
            write_rate: None,
            read_budget_bytes: self.buffer_budget_bytes / 8,
            run,
            previous_run: self.has_same_shards.then_some(self.restarts_done << 50),
        })
    }

    pub fn settings(&self) -> Settings {
        let (shards, limit_bytes, max_value_bytes) =
            (self.shards, self.limit_bytes, MAX_VALUE_BYTES);
        Settings {
            store: store::Settings {
                shards,
                limit_bytes,
                max_value_bytes,
                evict: self.evicts,
                flash: self.flash_settings(),
                ..Default::default()
            },
            protocol: protocol::Settings { max_value_bytes, ..Default::default() },
            memory_bytes: limit_bytes * usize::from(shards),
            commands_per_turn: self.commands_per_turn,
            buffer_budget_bytes: self.buffer_budget_bytes,
            require_login: self.logins,
            idle_timeout: self.idle_timeout.then_some(IDLE_TIMEOUT),
            lend: self.lend,
            compress: self.compress,
            ..Default::default()
        }
    }

    pub fn keys_of_runs(&self) -> Range<usize> {
        FIRST_RUN_KEY..FIRST_RUN_KEY + self.run_keys
    }

    pub fn filler_keys(&self) -> Range<usize> {
        FIRST_FILLER..FIRST_FILLER + self.fillers
    }

    /// These are the last keys.
    pub fn greedy_keys(&self) -> Range<usize> {
        self.filler_keys().end..self.filler_keys().end + self.greedy
    }

    pub fn shared_keys(&self) -> usize {
        self.clients.div_ceil(CLIENTS_PER_GROUP) * self.keys_per_group
    }
}
