//! The `summary` command: one run that measures every figure of `docs/performance.md` and of the
//! README's table.

pub mod rows;

use std::fs;
use std::path::Path;

use crate::Result;
use crate::cpus::CpuList;
use crate::speed::arena::Method;
use crate::speed::contestants::{Contestants, PEER};
use crate::speed::scenarios::{self, Group};
use crate::speed::{self, kinds};

/// In a page, the lines between which the figures go.
const MARKS: [&str; 2] = ["<!-- summary -->\n", "<!-- end of summary -->\n"];

const PAGES: [&str; 2] = ["docs/performance.md", "README.md"];

#[derive(clap::Args)]
#[command(
    mut_arg("rounds", |arg| arg.default_value("6")),
    mut_arg("spare_rounds", |arg| arg.default_value("2")),
    mut_arg("seconds", |arg| arg.default_value("0.25"))
)]
pub struct Args {
    /// Also replace the figures in docs/performance.md and README.md
    #[arg(long)]
    write: bool,
    #[command(flatten)]
    method: Method,
}

pub fn run(args: &Args) -> Result<()> {
    let method = &args.method;
    let pages = PAGES.map(|page| Path::new(env!("CARGO_MANIFEST_DIR")).join(page));
    if args.write {
        // A page without its marks should not show only after minutes of measuring.
        pages
            .iter()
            .try_for_each(|page| replace_figures(&fs::read_to_string(page)?, "").map(drop))?;
    }
    let scenarios: Vec<_> = rows::all().into_iter().map(|row| row.scenario).collect();
    let kinds = [kinds::FAMILY.to_owned()];
    let runs = [groups(2, &scenarios)?, groups(1, &kinds)?, groups(2, &kinds)?];
    let title = speed::check_tools(method, &runs[0])?;
    let peer = method.contestants.programs()[PEER].name;
    let mut failures = 0;
    let [loads, on_one, on_two] = runs.map(|groups| {
        let (mut outcomes, failed) = speed::measure(method, &groups, |it| contestants(method, it));
        outcomes.retain(|outcome| outcome.peer_name == peer && !outcome.is_spoiled());
        failures += failed;
        outcomes
    });

    let preface = format!("{title}, on {}. {}.", host()?, method.describe());
    let (table, kinds) = (rows::table(&loads), rows::kinds_table([&on_one, &on_two]));
    let figures = format!("{preface}\n\n### Loads\n\n{table}\n### Kinds of request\n\n{kinds}");
    let headline = rows::headline_table(&loads).to_string();
    println!("{figures}\n{headline}");
    for (page, figures) in pages.iter().zip([figures, headline]).filter(|_| args.write) {
        fs::write(page, replace_figures(&fs::read_to_string(page)?, &figures)?)?;
    }
    if failures > 0 { Err(format!("{failures} measurements failed").into()) } else { Ok(()) }
}

fn groups(threads: u32, names: &[String]) -> Result<Vec<Group>> {
    let mut groups = scenarios::select(scenarios::all(threads, 50), names)?;
    scenarios::leave_out_floor(&mut groups);
    Ok(groups)
}

/// The contestants, with the variants of utsuwa that the rows of a group's scenarios need.
fn contestants(method: &Method, group: &Group) -> Contestants {
    let mut rows = rows::all();
    rows.retain(|row| group.scenarios.iter().any(|scenario| scenario.name == row.scenario));
    method.contestants.with_variants(rows.iter().map(|row| row.variant))
}

pub fn replace_figures(page: &str, figures: &str) -> Result<String> {
    let [start, end] = MARKS;
    let parts =
        page.split_once(start).and_then(|(before, rest)| Some((before, rest.split_once(end)?.1)));
    let (before, after) = parts.ok_or_else(|| format!("a page lacks the lines {MARKS:?}"))?;
    Ok(format!("{before}{start}\n{figures}\n{end}{after}"))
}

fn host() -> Result<String> {
    let cpus = fs::read_to_string("/proc/cpuinfo")?;
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split_once(": "));
    let release = fs::read_to_string("/proc/sys/kernel/osrelease")?;
    let linux: Vec<_> = release.split(['.', '-']).take(2).collect();
    let (count, model) = (CpuList::allowed()?.count(), model.map_or("unnamed", |(_, model)| model));
    Ok(format!("{count} CPUs ({model}) and Linux {}", linux.join(".")))
}
