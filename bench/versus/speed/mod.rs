//! The `speed` command: each scenario on utsuwa and on its peers, in paired rounds.

pub mod arena;
pub mod contestants;
pub mod kinds;
mod neighbours;
pub mod results;
pub mod scenarios;
pub mod steal;

use clap::value_parser;

use self::arena::{Arena, Method};
use self::contestants::{Contestants, PEER, UTSUWA};
use self::results::Outcome;
use self::scenarios::{Group, Load, Scenario};
use crate::Result;
use crate::server::{self, Kind};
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
    /// Leave out the responder with no store
    #[arg(long)]
    no_floor: bool,
    #[command(flatten)]
    method: Method,
}

pub fn run(args: &Args) -> Result<()> {
    let mut groups =
        scenarios::select(scenarios::all(args.threads, args.connections), &args.scenarios)?;
    if args.list {
        print!("{}", listing(&groups));
        return Ok(());
    }
    if args.no_floor {
        scenarios::leave_out_floor(&mut groups);
    }
    let method = &args.method;
    let title = check_tools(method, &groups)?;
    let (outcomes, failures) = measure(method, &groups, |_| method.contestants.clone());
    if !outcomes.is_empty() {
        print!("{title}. {}.\n{}", method.describe(), results::report(&outcomes));
    }
    if failures > 0 { Err(format!("{failures} groups of scenarios failed").into()) } else { Ok(()) }
}

/// Returns what could be measured, and how many groups failed.
pub fn measure(
    method: &Method,
    groups: &[Group],
    contestants: impl Fn(&Group) -> Contestants,
) -> (Vec<Outcome>, usize) {
    let (mut outcomes, mut failures) = (Vec::new(), 0);
    for group in groups {
        // One failure should not cost the rest of a long run.
        let measured = Arena::open(method, &contestants(group), group).and_then(|arena| {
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
    (outcomes, failures)
}

/// Fails at once for what would fail minutes later, and returns who is compared with whom.
pub fn check_tools(method: &Method, groups: &[Group]) -> Result<String> {
    let programs = method.contestants.programs();
    let versions = programs.iter().map(|it| it.version()).collect::<Result<Vec<_>>>()?;
    let against_memcached = programs[PEER].kind == Kind::Memcached;
    if against_memcached {
        server::require_current_memcached(&versions[PEER])?;
    }
    if groups.iter().flat_map(|group| &group.scenarios).any(|s| s.load == Load::Memtier) {
        method.placement.place(0, 1)?.1.require_memtier(&method.memtier)?;
    }
    let mut peers =
        vec![if against_memcached { &versions[PEER] } else { "the baseline" }.to_owned()];
    let version = |name| Some(&versions[programs.iter().position(|it| it.name == name)?]);
    peers.extend(version("pogocache").cloned());
    Ok(format!("{} against {}", versions[UTSUWA], peers.join(" and ")))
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
        "Others",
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
                format!("{:?} {:?}", workload.protocol, workload.verb).to_lowercase(),
                workload.keys_per_get.to_string(),
                workload.pipeline.to_string(),
                workload.connections.to_string(),
                workload.rate.map_or_else(String::new, |rate| rate.to_string()),
            ]);
        }
    }
    table
}
