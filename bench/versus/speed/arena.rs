//! A group's servers, and the rounds that they run.
//!
//! A ratio is only ever taken between two runs of the same round, and every other round runs in
//! reverse order, so that a machine's drift falls on all alike.

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use super::contestants::{Contestants, PEER, UTSUWA};
use super::results::Outcome;
use super::scenarios::{Against, Group, Load, Scenario};
use super::{neighbours, steal};
use crate::cpus::CpuList;
use crate::driver::{Driver, Placement, Sample};
use crate::load::workload::{Protocol, Workload};
use crate::load::{self, Timing};
use crate::server::{Kind, Program, Server, Setup};
use crate::{Result, units};

/// A run warms up for this fraction of its window.
const WARM_UP_DIVISOR: u32 = 5;

/// How every scenario is run.
#[derive(clap::Args)]
pub struct Method {
    /// Rounds kept of each scenario
    #[arg(long, default_value = "9")]
    pub rounds: NonZeroU32,
    /// Most rounds to run again because a hypervisor disturbed them [default: twice --rounds]
    #[arg(long, value_name = "N")]
    spare_rounds: Option<u16>,
    /// Seconds measured on each server in each round
    #[arg(long, default_value = "1", value_parser = units::seconds)]
    pub seconds: Duration,
    /// The memtier_benchmark binary
    #[arg(long, value_name = "PATH", default_value = "memtier_benchmark")]
    pub memtier: PathBuf,
    #[command(flatten)]
    pub contestants: Contestants,
    #[command(flatten)]
    pub placement: Placement,
}

impl Method {
    pub fn describe(&self) -> String {
        format!(
            "Median and range of {} paired rounds of {} s",
            self.rounds,
            self.seconds.as_secs_f64()
        )
    }
}

/// A group's servers, preloaded and at rest.
pub struct Arena<'a> {
    method: &'a Method,
    contestants: &'a Contestants,
    group: &'a Group,
    driver: Driver,
    server_cpus: CpuList,
    /// In the order of the contestants' programs.
    servers: Vec<Server>,
    floor: Option<Server>,
}

impl<'a> Arena<'a> {
    pub fn open(
        method: &'a Method,
        contestants: &'a Contestants,
        group: &'a Group,
    ) -> Result<Self> {
        let (mut setup, driver) = method.placement.place(group.megabytes, group.threads)?;
        let server_cpus = setup.cpus.clone().expect("placed servers have CPUs");
        eprintln!(
            "servers: -t {} -m {} on CPUs {server_cpus}; load: {} threads on CPUs {}",
            setup.threads,
            setup.megabytes,
            driver.threads,
            driver.cpus.as_ref().map_or("any".to_owned(), ToString::to_string),
        );
        let wants_floor = group.scenarios.iter().any(|s| s.against == Against::PeerAndFloor);
        // Room for the last run's connections too, which may not all be closed yet.
        let room = 2 * group.scenarios.iter().fold(0, |n, s| s.workload.connections.max(n));
        let floor_setup = Setup { connections: room + 8, ..setup.clone() };
        let floor =
            wants_floor.then(|| Program::floor(group.preload.value_bytes)?.start(&floor_setup));
        setup.connections += room;
        let (programs, setup) = (contestants.programs(), &setup);
        let servers = thread::scope(|scope| {
            let start = |program| scope.spawn(move || prepare(program, setup, group));
            let started: Vec<_> = programs.iter().map(start).collect();
            let joined =
                started.into_iter().map(|start| start.join().expect("preloading panicked"));
            joined.collect::<Result<_>>()
        })?;
        Ok(Self {
            method,
            contestants,
            group,
            driver,
            server_cpus,
            servers,
            floor: floor.transpose()?,
        })
    }

    /// Runs a scenario, and returns an outcome for each pairing.
    pub fn contest(&self, scenario: &Scenario) -> Result<Vec<Outcome>> {
        let mut workload = scenario.workload.clone();
        if scenario.load == Load::HalfRate {
            let top = self.sample(&self.servers[PEER], scenario.load, &workload)?;
            workload.rate = NonZeroU32::new((top.report.ops_per_sec / 2.0) as u32);
        }
        let row = Outcome {
            label: scenario.name.clone(),
            pipeline: workload.pipeline,
            shares_cpus: self.driver.shares(&self.server_cpus),
            ..Outcome::default()
        };
        if scenario.against == Against::Text {
            let text = Workload { protocol: Protocol::Text, ..workload.clone() };
            let sides = [&workload, &text].map(|workload| (&self.servers[UTSUWA], workload));
            let (steal, samples) = self.rounds(scenario.load, &sides)?;
            let [subject, peer] = [0, 1].map(|side| samples[side].clone());
            let (label, peer_name) = (format!("{} vs text", row.label), "utsuwa");
            return Ok(vec![Outcome { label, peer_name, subject, peer, steal, ..row }]);
        }
        let floor = self.floor.iter().filter(|_| scenario.against == Against::PeerAndFloor);
        let sides: Vec<_> = self.servers.iter().chain(floor).map(|s| (s, &workload)).collect();
        let (steal, samples) = self.rounds(scenario.load, &sides)?;
        let outcomes = self.contestants.pairings().into_iter().map(|pairing| Outcome {
            label: format!("{} {}", row.label, pairing.variant).trim_end().to_owned(),
            peer_name: self.servers[pairing.peer].name,
            subject: samples[pairing.subject].clone(),
            peer: samples[pairing.peer].clone(),
            floor: samples.get(self.servers.len()).cloned().unwrap_or_default(),
            steal,
            ..row
        });
        Ok(outcomes.collect())
    }

    /// The steal of the worst round that was kept, and each side's samples, a round each.
    fn rounds(
        &self,
        load: Load,
        sides: &[(&Server, &Workload)],
    ) -> Result<(f64, Vec<Vec<Sample>>)> {
        let round = |number: usize| {
            let run = |&(server, workload): &(_, _)| self.sample(server, load, workload);
            if number.is_multiple_of(2) {
                return sides.iter().map(run).collect();
            }
            let mut samples = sides.iter().rev().map(run).collect::<Result<Vec<_>>>()?;
            samples.reverse();
            Ok(samples)
        };
        let (wanted, spare) = (self.method.rounds.get() as usize, self.method.spare_rounds);
        let most = wanted + spare.map_or(2 * wanted, usize::from);
        let kept = steal::calmest(wanted, most, |number| steal::watch(|| round(number)))?;
        let samples_of = |side: usize| kept.iter().map(|(_, samples)| samples[side]).collect();
        let steal = kept.iter().fold(0.0, |worst, (steal, _)| steal.max(worst));
        Ok((steal, (0..sides.len()).map(samples_of).collect()))
    }

    /// One run, checked for being what the scenario says it is.
    fn sample(&self, server: &Server, load: Load, workload: &Workload) -> Result<Sample> {
        let is_floor = self.floor.as_ref().is_some_and(|floor| floor.address == server.address);
        let evicts = self.group.evicts && !is_floor;
        let evictions = || evicts.then(|| server.client()?.stat("evictions")).transpose();
        let evictions_before = evictions()?;
        // Items must already be expiring when the window opens.
        let longest_ttl_secs = workload.ttl_secs.iter().fold(0, |a, &b| b.max(a));
        let window = self.method.seconds;
        let warm_up = window / WARM_UP_DIVISOR + Duration::from_secs(longest_ttl_secs.into());
        let lean = || self.driver.lean(server, workload, Timing { warm_up, window });
        let sample = match load {
            Load::Memtier => self.driver.memtier(&self.method.memtier, server, workload, window)?,
            Load::BesideNeighbour => {
                neighbours::beside_spinners(1, &self.server_cpus.first(1), lean)?
            }
            Load::OnBusyHost => neighbours::beside_spinners(6, &self.server_cpus, lean)?,
            Load::BesideWriters => neighbours::beside_writers(8, server, lean)?,
            Load::Lean | Load::HalfRate => lean()?,
        };
        if evicts && evictions()? == evictions_before {
            eprintln!("warning: {} evicted nothing in this round", server.name);
        }
        let may_miss = self.group.evicts || workload.keys > self.group.preload.keys;
        if !may_miss && sample.report.misses_per_sec > 0.0 {
            eprintln!("warning: {} missed keys that were preloaded", server.name);
        }
        if sample.report.refused_per_sec > 0.0 {
            eprintln!(
                "warning: {} refused {} sets a second",
                server.name, sample.report.refused_per_sec
            );
        }
        Ok(sample)
    }
}

/// Starts a server, stores the group's keys, and lets it finish what that set off.
fn prepare(program: &Program, setup: &Setup, group: &Group) -> Result<Server> {
    const GLANCE: Duration = Duration::from_millis(100);
    const MOST_REST: Duration = Duration::from_secs(3);
    // memcached doubles its table once a second at most, and would still be at it in the first
    // rounds. It starts with the size at which it would stop: up to 1.5 keys a bucket.
    let hashpower = (group.preload.keys / 3 * 2).next_power_of_two().ilog2().max(16);
    let server = match program.kind {
        Kind::Memcached => program
            .with_args(&["-o", &format!("hashpower={hashpower}")])
            .with_args(group.common_args),
        Kind::Utsuwa => program.with_args(group.utsuwa_args).with_args(group.common_args),
        Kind::Pogocache | Kind::Floor => program.clone(),
    }
    .start(setup)?;
    load::preload(&mut server.client()?, &group.preload)?;
    let loaded = Instant::now();
    loop {
        let before = server.process().cpu_time()?;
        thread::sleep(GLANCE);
        let busy = server.process().cpu_time()?.saturating_sub(before);
        if busy < GLANCE / 20 || loaded.elapsed() > MOST_REST {
            return Ok(server);
        }
    }
}
