//! The `speed` command: each scenario on utsuwa and on its peers, in paired rounds.

mod arena;
pub mod chart;
pub mod contestants;
mod neighbour;
pub mod results;
pub mod scenarios;
pub mod steal;

use std::fs;
use std::path::PathBuf;

use clap::value_parser;

use self::arena::{Arena, Method};
use self::contestants::{PEER, UTSUWA};
use self::scenarios::{Group, Load, Scenario};
use crate::Result;
use crate::server::{self, Kind, Program};
use crate::table::Table;

#[derive(clap::Args)]
pub struct Args {
    /// Scenarios, by name or by the start of their names [default: all]
    scenarios: Vec<String>,
    /// Describe the scenarios instead of running them
    #[arg(long)]
    list: bool,
    /// The servers' threads, except in the scenarios that are about their number
    #[arg(short, long, default_value_t = 2, value_parser = value_parser!(u32).range(1..=1024))]
    threads: u32,
    /// Connections, except in the scenarios that are about their number
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..=25_000))]
    connections: u32,
    /// Draw the ratios to the first peer into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    method: Method,
}

pub fn run(args: &Args) -> Result<()> {
    let groups =
        scenarios::select(scenarios::all(args.threads, args.connections), &args.scenarios)?;
    if args.list {
        print!("{}", listing(&groups));
        return Ok(());
    }
    let programs = args.method.contestants.programs();
    let title = check_tools(args, &programs, &groups)?;
    let (mut outcomes, mut failures) = (Vec::new(), 0);
    for group in &groups {
        // One failure should not cost the rest of a long run.
        let measured = Arena::open(&args.method, group).and_then(|arena| {
            group.scenarios.iter().try_for_each(|scenario| {
                let new = arena.contest(scenario).map_err(|e| format!("{}: {e}", scenario.name))?;
                new.iter().for_each(|outcome| eprintln!("{}", outcome.summary()));
                outcomes.extend(new);
                Ok(())
            })
        });
        if let Err(error) = measured {
            eprintln!("versus: {error}");
            failures += 1;
        }
    }
    if !outcomes.is_empty() {
        let (rounds, secs) = (args.method.rounds, args.method.seconds.as_secs_f64());
        let method = format!("Median and range of {rounds} paired rounds of {secs} s");
        print!("{title}. {method}.\n{}", results::report(&outcomes));
        if let Some(path) = &args.chart {
            outcomes.retain(|row| row.peer_name == programs[PEER].name && !row.is_spoiled());
            fs::write(path, chart::draw(&title, &method, &outcomes))
                .map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        }
    }
    if failures > 0 { Err(format!("{failures} groups of scenarios failed").into()) } else { Ok(()) }
}

/// Fails at once for what would fail minutes later, and returns who is compared with whom.
fn check_tools(args: &Args, programs: &[Program], groups: &[Group]) -> Result<String> {
    let versions = programs.iter().map(Program::version).collect::<Result<Vec<_>>>()?;
    let against_memcached = programs[PEER].kind == Kind::Memcached;
    if against_memcached {
        server::require_current_memcached(&versions[PEER])?;
    }
    if groups.iter().flat_map(|group| &group.scenarios).any(|s| s.load == Load::Memtier) {
        args.method.placement.place(0, args.threads)?.1.require_memtier(&args.method.memtier)?;
    }
    let peer = if against_memcached { &versions[PEER] } else { "the baseline" };
    let second = programs.iter().position(|program| program.kind == Kind::Pogocache);
    let second = second.map_or_else(String::new, |place| format!(" and {}", versions[place]));
    Ok(format!("{} against {peer}{second}", versions[UTSUWA]))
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
        "Requests a second",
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
                workload.rate.map_or_else(String::new, |rate| rate.to_string()),
            ]);
        }
    }
    table
}
