//! The `speed` command: each scenario on utsuwa and on its peer, in paired rounds.
//!
//! A ratio is only ever taken between two runs that were next to each other in time, and the order
//! of the two alternates, so that a machine's drift falls on both alike.

pub mod chart;
pub mod results;
pub mod scenarios;
pub mod steal;

use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::{Duration, Instant};
use std::{fs, thread};

use clap::value_parser;

use self::results::Outcome;
use self::scenarios::{Against, Group, Load, Scenario};
use crate::driver::{Driver, Placement, Sample};
use crate::load::workload::{Protocol, Workload};
use crate::load::{self, Timing};
use crate::server::{self, Kind, Pair, Program, Server, Setup};
use crate::table::Table;
use crate::{Result, units};

const WARM_UP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub struct Args {
    /// Scenarios, by name or by the start of their names [default: all]
    scenarios: Vec<String>,
    /// Describe the scenarios instead of running them
    #[arg(long)]
    list: bool,
    /// Rounds kept of each scenario; one that a hypervisor disturbs is run again
    #[arg(long, default_value = "9")]
    rounds: NonZeroU32,
    /// Seconds measured on each server in each round
    #[arg(long, default_value = "1", value_parser = units::seconds)]
    seconds: Duration,
    /// The servers' threads, except in the single-* scenarios
    #[arg(short, long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=1024))]
    threads: u32,
    /// Connections, except in the scenarios that are about their number
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..=25_000))]
    connections: u32,
    /// Leave out the responder with no store
    #[arg(long)]
    no_floor: bool,
    /// Draw the ratios into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// The memtier_benchmark binary
    #[arg(long, value_name = "PATH", default_value = "memtier_benchmark")]
    memtier: PathBuf,
    #[command(flatten)]
    pair: Pair,
    #[command(flatten)]
    placement: Placement,
}

pub fn run(args: &Args) -> Result<()> {
    let groups =
        scenarios::select(scenarios::all(args.threads, args.connections), &args.scenarios)?;
    if args.list {
        print!("{}", listing(&groups));
        return Ok(());
    }
    let programs = args.pair.programs();
    let title = check_tools(args, &programs, &groups)?;
    let (mut outcomes, mut failures) = (Vec::new(), 0);
    for group in &groups {
        // One failure should not cost the rest of a long run.
        let measured = Arena::open(args, &programs, group).and_then(|arena| {
            group.scenarios.iter().try_for_each(|scenario| {
                let outcome =
                    arena.contest(scenario).map_err(|e| format!("{}: {e}", scenario.name))?;
                eprintln!("{}", outcome.summary());
                outcomes.push(outcome);
                Ok(())
            })
        });
        if let Err(error) = measured {
            eprintln!("versus: {error}");
            failures += 1;
        }
    }
    if !outcomes.is_empty() {
        let method = format!(
            "Median and range of {} paired rounds of {} s, with -t {} (single-*: -t 1)",
            args.rounds,
            args.seconds.as_secs_f64(),
            args.threads
        );
        print!("{title}. {method}.\n\n{}", results::tables(&outcomes, programs[1].name));
        if let Some(path) = &args.chart {
            fs::write(path, chart::draw(&title, &method, &outcomes))
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
    }
    if failures > 0 { Err(format!("{failures} groups of scenarios failed").into()) } else { Ok(()) }
}

/// Fails at once for what would fail minutes later, and returns who is compared with whom.
fn check_tools(args: &Args, [subject, peer]: &[Program; 2], groups: &[Group]) -> Result<String> {
    let peer_version = peer.version()?;
    if peer.kind == Kind::Memcached {
        server::require_current_memcached(&peer_version)?;
    }
    if groups.iter().flat_map(|group| &group.scenarios).any(|s| s.load == Load::Memtier) {
        args.placement.place(0, args.threads)?.1.require_memtier(&args.memtier)?;
    }
    let peer = if peer.kind == Kind::Memcached { &peer_version } else { "the baseline" };
    Ok(format!("{} against {peer}", subject.version()?))
}

fn listing(groups: &[Group]) -> Table {
    let mut table = Table::new([
        "Scenario",
        "Threads",
        "-m",
        "Keys",
        "Key / value bytes",
        "Zipf",
        "Sets",
        "Keys a get",
        "Pipeline",
        "Connections",
    ]);
    for group in groups {
        for Scenario { name, workload, .. } in &group.scenarios {
            table.row([
                name.clone(),
                group.threads.to_string(),
                group.megabytes.to_string(),
                workload.keys.to_string(),
                format!("{} / {}", workload.key_bytes, workload.value_bytes),
                workload.zipf.to_string(),
                format!("{}%", workload.set_percent),
                workload.keys_per_get.to_string(),
                workload.pipeline.to_string(),
                workload.connections.to_string(),
            ]);
        }
    }
    table
}

/// A group's servers, preloaded and at rest.
struct Arena<'a> {
    args: &'a Args,
    group: &'a Group,
    driver: Driver,
    subject: Server,
    peer: Server,
    floor: Option<Server>,
}

impl<'a> Arena<'a> {
    fn open(args: &'a Args, [subject, peer]: &[Program; 2], group: &'a Group) -> Result<Self> {
        let (mut setup, driver) = args.placement.place(group.megabytes, group.threads)?;
        eprintln!(
            "servers: -t {} -m {} on CPUs {}; load: {} threads on CPUs {}",
            setup.threads,
            setup.megabytes,
            setup.cpus.as_ref().map_or("any".to_owned(), ToString::to_string),
            driver.threads,
            driver.cpus.as_ref().map_or("any".to_owned(), ToString::to_string),
        );
        let wants_floor = group.scenarios.iter().any(|s| s.against == Against::PeerAndFloor);
        // Room for the last run's connections too, which may not all be closed yet.
        let room = 2 * group.scenarios.iter().fold(0, |n, s| s.workload.connections.max(n));
        let floor_setup = Setup { connections: room + 8, ..setup.clone() };
        let floor = (wants_floor && !args.no_floor)
            .then(|| Program::floor(group.preload.value_bytes)?.start(&floor_setup));
        setup.connections += room;
        let (subject, peer) = thread::scope(|scope| {
            let subject = scope.spawn(|| prepare(subject, &setup, group));
            let peer = prepare(peer, &setup, group);
            (subject.join().expect("preloading panicked"), peer)
        });
        Ok(Self { args, group, driver, subject: subject?, peer: peer?, floor: floor.transpose()? })
    }

    fn contest(&self, scenario: &Scenario) -> Result<Outcome> {
        let mut workload = scenario.workload.clone();
        if scenario.load == Load::HalfRate {
            let top = self.sample(&self.peer, scenario.load, &workload)?.report.ops_per_sec;
            workload.rate = NonZeroU32::new((top / 2.0) as u32);
        }
        let text = Workload { protocol: Protocol::Text, ..workload.clone() };
        let mut sides = vec![(&self.subject, &workload)];
        match scenario.against {
            Against::Text => sides.push((&self.subject, &text)),
            Against::Peer => sides.push((&self.peer, &workload)),
            Against::PeerAndFloor => {
                sides.extend([&self.peer].into_iter().chain(&self.floor).map(|s| (s, &workload)));
            }
        }
        let round = |number: usize| {
            let mut samples = [None, None, None];
            for side in if number.is_multiple_of(2) { [0, 1, 2] } else { [1, 0, 2] } {
                if let Some(&(server, workload)) = sides.get(side) {
                    samples[side] = Some(self.sample(server, scenario.load, workload)?);
                }
            }
            Ok(samples)
        };
        let wanted = self.args.rounds.get() as usize;
        let mut outcome = Outcome {
            name: scenario.name.clone(),
            against_text: scenario.against == Against::Text,
            ..Outcome::default()
        };
        for (steal, [subject, peer, floor]) in
            steal::calmest(wanted, |number| steal::watch(|| round(number)))?
        {
            outcome.steal = outcome.steal.max(steal);
            outcome.subject.extend(subject);
            outcome.peer.extend(peer);
            outcome.floor.extend(floor);
        }
        Ok(outcome)
    }

    /// One run, checked for being what the scenario says it is.
    fn sample(&self, server: &Server, load: Load, workload: &Workload) -> Result<Sample> {
        let is_floor = self.floor.as_ref().is_some_and(|floor| floor.address == server.address);
        let evicts = self.group.evicts && !is_floor;
        let evictions = || evicts.then(|| server.client()?.stat("evictions")).transpose();
        let evictions_before = evictions()?;
        // Items must already be expiring when the window opens.
        let longest_ttl_secs = workload.ttl_secs.iter().fold(0, |a, &b| b.max(a));
        let warm_up = WARM_UP + Duration::from_secs(longest_ttl_secs.into());
        let window = self.args.seconds;
        let sample = match load {
            Load::Memtier => self.driver.memtier(&self.args.memtier, server, workload, window)?,
            _ => self.driver.lean(server, workload, Timing { warm_up, window })?,
        };
        if evicts && evictions()? == evictions_before {
            eprintln!("warning: {} evicted nothing in this round", server.name);
        }
        if !self.group.evicts && sample.report.misses_per_sec > 0.0 {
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
        Kind::Memcached => program.with_args(&["-o", &format!("hashpower={hashpower}")]),
        _ => program.with_args(group.utsuwa_args),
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
