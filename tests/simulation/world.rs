//! The scheduler: gives cores and clients their steps in seeded order, and moves the clocks.
//!
//! A step takes a microsecond or two. Time leaps only when nobody has anything to do, and then the
//! server may owe no reply unless a stalled client, a frozen core or a request that the disk
//! has under way explains it. So no reply ever waits for a timer.

use std::time::Duration;

use fastrand::Rng;
use utsuwa::store::Settings;

use crate::client::{Client, Surroundings};
use crate::cluster::{Cluster, figure};
use crate::history::{History, Key, Micros, SECOND};
use crate::mover::Mover;
use crate::restart;
use crate::scenario::{CLIENTS_PER_GROUP, Scenario, pick};
use crate::weather::Weather;
use crate::workload::{Role, SHORTEST_RUN, Workload};

/// How long one stalled client may keep the buffer that others wait for.
const LONGEST_HOLD_UP: Micros = 4 * SECOND;

/// How long a slow disk may take over all the reads and writes of one burst, and how long a slow
/// source that is also frozen twice.
const LONGEST_DISK_WAIT: Micros = 20 * SECOND;
const LONGEST_SOURCE_WAIT: Micros = 300 * SECOND;
const MOST_ROUNDS: usize = 10_000_000;

/// A place for one connection after another.
struct Seat {
    role: Role,
    stalls: bool,
    connections_left: usize,
    client: Option<Client>,
}

#[derive(Clone, Copy)]
enum Actor {
    Core(usize),
    SourceCore(usize),
    Seat(usize),
    Mover,
}

pub struct World {
    scenario: Scenario,
    at: Surroundings,
    seats: Vec<Seat>,
    connections: usize,
    mover: Option<Mover>,
    /// For each core, the odds that it gets a step which it wants.
    speeds: Vec<f32>,
    /// For each core, until when the system does not run it.
    thaws: Vec<Micros>,
    /// The rounds until the next restart, once that is in sight.
    rounds_to_restart: Option<u32>,
    /// How many clients were handed over with unparsed input, and how many with unsent output.
    handed_over: (usize, usize),
}

impl World {
    pub fn new(scenario: &Scenario, mut rng: Rng) -> Self {
        let weather = Weather::draw(&mut rng);
        let weather = if scenario.flash_files > 0 {
            weather.with_disk(scenario.is_faultless)
        } else {
            weather
        };
        let cluster =
            Cluster::new(&scenario.settings(), scenario.entry_cores, rng.u64(..), weather);
        let history = History {
            wall_offsets: vec![(0, cluster.clock().unix_micros - cluster.clock().now.micros())],
            servers: vec![restart::describe(&cluster, scenario)],
            may_refuse: !scenario.evicts && !scenario.ample_memory,
            ..History::default()
        };
        Self {
            speeds: draw_speeds(scenario, &mut rng),
            at: Surroundings {
                weather: Weather::draw(&mut rng),
                workload: Workload::new(scenario, rng.fork()),
                cluster,
                source: None,
                may_drop_clients: false,
                history,
                rng,
                next_beat: 0,
            },
            scenario: scenario.clone(),
            seats: Vec::new(),
            connections: 0,
            mover: None,
            thaws: vec![0; scenario.shards.into()],
            rounds_to_restart: None,
            handed_over: (0, 0),
        }
    }

    /// Returns the history, and the server's `stats` at the end.
    pub fn run(mut self) -> (History, String) {
        let Scenario { clients, stallers, keys_per_group, .. } = self.scenario;
        for index in 0..clients {
            let first = index / CLIENTS_PER_GROUP * keys_per_group;
            let connections = (32 / clients).clamp(2, 6);
            self.seat(Role::Mixer(first..first + keys_per_group), index < stallers, connections);
        }
        for _ in 0..self.scenario.runners {
            self.seat(Role::Runner { written: Vec::new() }, false, 3);
        }
        if self.scenario.runners > 0 {
            let first = self.scenario.keys_of_runs().start;
            self.seat(Role::Mixer(first..first + SHORTEST_RUN), false, 2);
            self.seat(Role::Trailer, false, 4);
        }
        self.seat(Role::Loader(self.scenario.filler_keys()), false, 1);
        self.scenario.greedy_keys().for_each(|key| self.seat(Role::Greedy(Key(key)), false, 1));
        self.seat(Role::Prober, false, 2);
        self.seat(Role::Watcher, false, 3);
        self.play();
        while self.scenario.restarts_left > 0 {
            self.restart();
            // The sweeper meets the last server while it follows.
            if self.scenario.restarts_left > 0 {
                self.play();
            }
        }
        (0..self.scenario.crowd).for_each(|index| self.seat(Role::Visitor, index < stallers, 1));
        if self.scenario.crowd > 0 {
            self.play();
        }
        self.seat(Role::Sweeper, false, 1);
        self.play();
        self.come_to_rest();

        let Surroundings { cluster, mut history, .. } = self.at;
        let (input, output) = self.handed_over;
        let stats = format!("STAT with_input {input}\r\nSTAT with_output {output}\r\n")
            + &cluster.report("stats\r\nstats utsuwa");
        check_allowances(&cluster, figure(&stats, "limit_maxbytes"), self.scenario.evicts);
        check_time_outs(&stats, &self.scenario, cluster.had_disk_trouble());
        if self.scenario.follows {
            // Clients read no figures while there are two servers.
            let shards = cluster.report("stats shards");
            let evictions =
                (0..cluster.cores()).map(|it| figure(&shards, &format!("{it}:evictions")));
            history.servers.last_mut().expect("a server is running").last_evictions =
                evictions.collect();
        }
        history.halts_between_rounds = cluster.halts_between_rounds();
        cluster.finish();
        (history, stats)
    }

    fn seat(&mut self, role: Role, stalls: bool, connections_left: usize) {
        self.seats.push(Seat { role, stalls, connections_left, client: None });
    }

    fn play(&mut self) {
        for _ in 0..MOST_ROUNDS {
            self.seats.retain(|seat| seat.client.is_some() || seat.connections_left > 0);
            if self.seats.is_empty() && self.mover.is_none() {
                return;
            }
            if self.at.next_beat <= self.at.now() {
                self.beat();
            }
            match &mut self.rounds_to_restart {
                Some(_) if self.mover.is_some() => {}
                Some(0) => self.restart(),
                Some(rounds) => *rounds -= 1,
                None => {}
            }
            let mut actors = self.ready_actors();
            if actors.is_empty() {
                self.leap();
            }
            self.at.rng.shuffle(&mut actors);
            actors.into_iter().for_each(|actor| self.step(actor));
        }
        panic!("the run does not end");
    }

    fn ready_actors(&self) -> Vec<Actor> {
        let now = self.at.now();
        let is_running = self.mover.as_ref().is_none_or(|it| it.follower_thaws_at <= now);
        let cores = (0..self.at.cluster.cores() * usize::from(is_running))
            .filter(|&core| self.thaws[core] <= now && self.at.cluster.is_runnable(core));
        let seats = (0..self.seats.len())
            .filter(|&at| self.seats[at].client.as_ref().is_none_or(|it| it.can_step(&self.at)));
        let mover = self.mover.iter().filter(|it| it.can_step(&self.at)).map(|_| Actor::Mover);
        let is_source_running = self.mover.as_ref().is_some_and(|it| it.source_thaws_at <= now);
        let source = self.at.source.iter().filter(|_| is_source_running);
        let source = source.flat_map(|it| (0..it.cores()).filter(|&core| it.is_runnable(core)));
        let cores = cores.map(Actor::Core).chain(source.map(Actor::SourceCore));
        cores.chain(seats.map(Actor::Seat)).chain(mover).collect()
    }

    fn step(&mut self, actor: Actor) {
        let at = &mut self.at;
        at.cluster.pass(Duration::from_micros(at.rng.u64(1..=2)));
        at.synchronise_clocks();
        match actor {
            Actor::Core(core) if at.rng.f32() < self.speeds[core] => {
                at.cluster.run(core);
                if at.rng.u8(..50) == 0 {
                    self.thaws[core] = at.now() + at.rng.u64(..500);
                }
            }
            Actor::Core(_) => {}
            Actor::SourceCore(core) => at.source.iter().for_each(|source| source.run(core)),
            Actor::Mover => self.step_mover(),
            Actor::Seat(index) => {
                let seat = &mut self.seats[index];
                let client = seat.client.get_or_insert_with(|| {
                    seat.connections_left -= 1;
                    self.connections += 1;
                    let may_use_source =
                        self.mover.as_ref().is_some_and(|it| at.now() < it.switch_at);
                    let is_on_source = may_use_source && at.rng.bool();
                    Client::connect(
                        (self.connections, seat.role.clone()),
                        seat.stalls,
                        is_on_source,
                        at,
                    )
                });
                let was_amid_run = client.is_amid_run();
                if client.step(at) {
                    seat.client = None;
                    self.consider_restart(100);
                } else if client.is_amid_run() && !was_amid_run {
                    self.consider_restart(12);
                }
            }
        }
        self.at.synchronise_clocks();
    }

    fn step_mover(&mut self) {
        let mut clients = self.seats.iter_mut().filter_map(|seat| seat.client.as_mut());
        let is_source_in_use = clients.any(|client| client.is_on_source);
        let mover = self.mover.as_mut().expect("it is an actor");
        let Some(stats) = mover.step(is_source_in_use, &mut self.at) else { return };
        self.mover = None;
        restart::conclude_following(&stats, &self.scenario, &mut self.at);
        if std::mem::take(&mut self.at.may_drop_clients) {
            self.seats
                .iter_mut()
                .filter_map(|seat| seat.client.as_mut())
                .for_each(Client::expect_loss);
        }
    }

    /// Restarts are tied to the ends of connections, so that they fall all over a run of any length,
    /// and to the starts of long runs of writes.
    fn consider_restart(&mut self, most_rounds: u32) {
        let (left, rng) = (self.scenario.restarts_left, &mut self.at.rng);
        let to_come: usize = self.seats.iter().map(|seat| 1 + seat.connections_left).sum();
        if left > 0 && self.rounds_to_restart.is_none() && rng.usize(..to_come) < left {
            self.rounds_to_restart = Some(rng.u32(..most_rounds));
        }
    }

    fn restart(&mut self) {
        if self.scenario.hands_over {
            self.hand_over()
        } else {
            self.replace_server()
        }
        self.rounds_to_restart = None;
    }

    /// Detaches the clients amid whatever is under way. Either the next server goes on with them, or
    /// the same one, as when a successor gives up.
    fn hand_over(&mut self) {
        let Surroundings { cluster, rng, .. } = &mut self.at;
        let (input, output) = cluster.detach(|cores| rng.usize(..cores));
        self.handed_over = (self.handed_over.0 + input, self.handed_over.1 + output);
        if rng.u8(..3) > 0 {
            self.replace_server();
        } else {
            self.scenario.restarts_left -= 1;
            let now = self.at.now();
            self.at.history.failed_handovers.push(now);
        }
        self.at.cluster.resume();
        let now = self.at.now();
        let clients = self.seats.iter_mut().filter_map(|seat| seat.client.as_mut());
        clients.for_each(|client| client.last_progress = now);
    }

    /// Halts the server amid whatever is under way. The clients that it cuts off connect again.
    fn replace_server(&mut self) {
        let Surroundings { cluster, history, workload, rng, .. } = &mut self.at;
        let mut stores = cluster.halt(|cores| rng.usize(..cores));
        let now = cluster.clock().now.micros();
        history.servers.last_mut().expect("a server was running").halted = Some(now);
        for seat in self.seats.iter_mut().filter(|_| !self.scenario.hands_over) {
            if let Some(client) = &mut seat.client
                && client.cut_off(now)
            {
                (seat.role, seat.connections_left) =
                    (client.role.clone(), seat.connections_left + 1);
            }
        }
        if self.scenario.flash_files > 0 {
            cluster.finish_writes(&mut stores);
        }
        let next = self.scenario.after_restart(rng);
        workload.follow(&next);
        self.speeds = draw_speeds(&next, rng);
        if next.follows {
            self.mover = Some(restart::follow(stores, [&self.scenario, &next], &mut self.at));
        } else {
            restart::save_and_load(cluster, stores, &next, (history, rng));
        }
        self.scenario = next;
        self.thaws = vec![0; self.scenario.shards.into()];
    }

    /// Sets the next beat, and brings about the rarer events.
    fn beat(&mut self) {
        let (now, Surroundings { cluster, history, rng, next_beat, .. }) =
            (self.at.now(), &mut self.at);
        *next_beat = now + rng.u64(1000..SECOND / 2);
        if self.scenario.wall_jumps && rng.u8(..3) == 0 {
            let (jump, wall) =
                (pick(rng, &[SECOND / 3, 3600 * SECOND]), cluster.clock().unix_micros);
            cluster.set_wall_clock(if rng.bool() { wall + jump } else { wall - jump });
            history.wall_offsets.push((now, cluster.clock().unix_micros - now));
        }
        let core = rng.usize(..cluster.cores());
        match rng.u8(..8) {
            0 | 1 => self.thaws[core] = now + rng.u64(..SECOND / 20),
            2 => cluster.audit(core),
            _ => {}
        }
    }

    fn leap(&mut self) {
        let now = self.at.now();
        let clients = || self.seats.iter().filter_map(|seat| seat.client.as_ref());
        let thaw = self.thaws.iter().copied().filter(|&thaw| thaw > now).min();
        let longest_wait = SECOND + self.scenario.stallers as Micros * LONGEST_HOLD_UP;
        let longest_wait = longest_wait
            + u64::from(self.scenario.flash_files > 0) * LONGEST_DISK_WAIT
            + u64::from(self.scenario.follows) * LONGEST_SOURCE_WAIT;
        let is_hindered = thaw.is_some()
            || self.at.cluster.is_disk_busy()
            || self.at.cluster.end_of_nap().is_some()
            || self.mover.as_ref().is_some_and(|mover| mover.may_hinder(&self.at))
            || clients().any(|client| client.stalled_until > now);
        for client in clients().filter(|client| client.is_waiting()) {
            assert!(is_hindered, "at {now}, every core sleeps while a client waits");
            let is_overdue = now > client.last_progress.max(client.stalled_until) + longest_wait;
            assert!(!(client.is_healthy() && is_overdue), "at {now}, a healthy client still waits");
        }
        let timers = clients().flat_map(|client| [client.stalled_until, client.rests_until]);
        let timers = timers.chain(self.mover.iter().flat_map(Mover::timers));
        let alarms = self.at.source.iter().chain([&self.at.cluster]).flat_map(Cluster::alarms);
        let moments = alarms.map(|time| time.micros()).chain(timers).chain(thaw);
        let next = moments.filter(|&moment| moment > now).fold(self.at.next_beat, Micros::min);
        // The time that a restart takes may have passed the next beat.
        self.at.cluster.pass(Duration::from_micros(next.saturating_sub(now)));
        self.at.synchronise_clocks();
    }

    /// Without clients, the cores must run out of things to do.
    fn come_to_rest(&self) {
        let cluster = &self.at.cluster;
        for _ in 0..10_000 {
            cluster.settle();
            let Some(next) = cluster.alarms().min() else { return };
            cluster.pass(next.since(cluster.clock().now));
        }
        panic!("an idle core keeps waking");
    }
}

fn draw_speeds(scenario: &Scenario, rng: &mut Rng) -> Vec<f32> {
    (0..scenario.shards).map(|_| pick(rng, &[1.0, 0.7, 0.25])).collect()
}

/// Without a fault, nothing ends by a time-out, and no read is thrown away.
fn check_time_outs(stats: &str, scenario: &Scenario, had_disk_trouble: bool) {
    let has_sound_disk = scenario.flash_files > 0 && !had_disk_trouble;
    let rules = [
        ("extstore_io_timeouts", has_sound_disk),
        ("get_aborted_extstore", scenario.is_faultless),
        ("slow_kicks", scenario.stallers == 0),
    ];
    for (name, _) in rules.into_iter().filter(|&(_, applies)| applies) {
        assert_eq!(figure(stats, name), 0, "{name} has risen without a fault");
    }
}

/// At rest, the shards have neither lost nor made up any of the memory that they passed around.
fn check_allowances(cluster: &Cluster, memory_bytes: u64, evicts: bool) {
    let (shards, count) = (cluster.report("stats shards"), cluster.cores() as u64);
    let limits = (0..count).map(|shard| figure(&shards, &format!("{shard}:limit_bytes")));
    let (sum, whole) = (limits.clone().sum::<u64>(), memory_bytes / count * count);
    // Under a lowered limit that nobody may evict for, a shard still keeps the least that works.
    let may_owe = !evicts && limits.min() == Some(Settings::LEAST_LIMIT_BYTES as u64);
    assert!(sum == whole || may_owe && sum > whole, "the allowances add up to {sum}, not {whole}");
}
