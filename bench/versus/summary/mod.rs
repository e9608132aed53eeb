//! The `summary` command: one run for the table of `docs/performance.md`, its chart and the file
//! with all the other figures.

mod instructions;
pub mod rows;
mod simulated;

use std::fs;
use std::path::PathBuf;

use crate::Result;
use crate::cpus::CpuList;
use crate::speed::arena::Method;
use crate::speed::contestants::{Contestants, EARLIER, PEER};
use crate::speed::scenarios::{self, Group};
use crate::speed::{self, chart, results};

/// In a page, the lines between which the table goes.
const MARKS: [&str; 2] = ["<!-- summary -->\n", "<!-- end of summary -->\n"];

#[derive(clap::Args)]
pub struct Args {
    /// Scenarios of `speed`, by name or by the start of their names [default: the table's]
    scenarios: Vec<String>,
    /// Also run these scenarios, for the results file alone
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    also: Vec<String>,
    /// Also count instructions, with valgrind
    #[arg(long)]
    instructions: bool,
    /// Also time this build of the `shards` benchmark, and after a comma an earlier one
    #[arg(long, value_name = "PATHS", value_delimiter = ',')]
    shards: Vec<PathBuf>,
    /// Write all figures into this file, and not to the output
    #[arg(long, value_name = "FILE")]
    results: Option<PathBuf>,
    /// Replace the table in this page
    #[arg(long, value_name = "FILE")]
    page: Option<PathBuf>,
    /// Draw the ratios to the first peer into this SVG file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    #[command(flatten)]
    method: Method,
}

pub fn run(args: &Args) -> Result<()> {
    let (method, groups) = (&args.method, args.groups()?);
    if args.shards.len() > 2 {
        return Err("--shards takes one or two paths".into());
    }
    if let Some(path) = &args.page {
        replace_table(&fs::read_to_string(path)?, "")?;
    }
    let title = speed::check_tools(method, &groups)?;
    let mut programs = method.contestants.adjusted(&[], false).programs();
    let (peer, has_earlier) = (programs[PEER].name, programs.iter().any(|it| it.name == EARLIER));
    let (mut outcomes, mut failures) =
        speed::measure(method, &groups, |group| contestants(method, group));

    let preface = format!("{title}, on {}. {}.", host()?, method.describe());
    let mut tables = format!("{preface}\n\n{}", rows::table(&outcomes, peer, has_earlier));
    programs.dedup_by_key(|program| program.name);
    let counts = args.instructions.then(|| instructions::table(&programs));
    let times = (!args.shards.is_empty()).then(|| simulated::table(&args.shards));
    for table in counts.into_iter().chain(times) {
        match table {
            Ok(table) => tables += &format!("\n{table}"),
            Err(error) => {
                eprintln!("versus: {error}");
                failures += 1;
            }
        }
    }
    print!("{tables}");

    let details = results::report(&outcomes);
    match &args.results {
        Some(path) => {
            let source = format!("Written by `cargo bench --bench versus -- {}`.", command());
            let file = format!("# Results\n\n{source}\n\n{tables}\n## Every figure\n{details}");
            speed::write(path, &file)?;
        }
        None => print!("{details}"),
    }
    if let Some(path) = &args.page {
        let table = format!("{preface}\n\n{}", rows::table(&outcomes, peer, false));
        speed::write(path, &replace_table(&fs::read_to_string(path)?, &table)?)?;
    }
    if let Some(path) = &args.chart {
        let is_row = |label: &str| rows::all().iter().any(|row| row.label() == label);
        outcomes.retain(|it| it.peer_name == peer && !it.is_spoiled() && is_row(&it.label));
        let first_peer = title.split(" and ").next().unwrap_or_default();
        speed::write(path, &chart::draw(first_peer, &method.describe(), &outcomes))?;
    }
    if failures > 0 { Err(format!("{failures} measurements failed").into()) } else { Ok(()) }
}

impl Args {
    fn groups(&self) -> Result<Vec<Group>> {
        let mut names = self.scenarios.clone();
        if names.is_empty() {
            names.extend(rows::all().into_iter().map(|row| row.scenario));
        }
        names.extend_from_slice(&self.also);
        let mut groups = scenarios::select(scenarios::all(2, 50), &names)?;
        scenarios::leave_out_floor(&mut groups);
        Ok(groups)
    }
}

/// The words of this run, without the paths of this machine.
fn command() -> String {
    let hide = |word: String| match word.split_once('=') {
        Some((flag, value)) if value.starts_with('/') => format!("{flag}=PATH"),
        _ if word.starts_with('/') => "PATH".to_owned(),
        _ => word,
    };
    let words = std::env::args().skip(1).filter(|word| word != "--bench");
    words.map(hide).collect::<Vec<_>>().join(" ")
}

/// Those whom the rows of a group's scenarios compare.
fn contestants(method: &Method, group: &Group) -> Contestants {
    let mut rows = rows::all();
    rows.retain(|row| group.scenarios.iter().any(|scenario| scenario.name == row.scenario));
    let variants: Vec<_> = rows.iter().map(|row| row.variant).collect();
    method.contestants.adjusted(&variants, rows.iter().any(|row| row.is_against_pogocache))
}

pub fn replace_table(page: &str, table: &str) -> Result<String> {
    let [start, end] = MARKS;
    let parts =
        page.split_once(start).and_then(|(before, rest)| Some((before, rest.split_once(end)?.1)));
    let (before, after) = parts.ok_or_else(|| format!("the page lacks the lines {MARKS:?}"))?;
    Ok(format!("{before}{start}\n{table}\n{end}{after}"))
}

fn host() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let linux: Vec<_> = release.split(['.', '-']).take(2).collect();
    let (count, model) = (CpuList::allowed()?.count(), model.map_or("unnamed", |(_, model)| model));
    Ok(format!("{count} CPUs ({model}) and Linux {}", linux.join(".")))
}
