//! Builds of `bench/shards.rs` at 64 shards, in paired rounds.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::speed::results::Spread;
use crate::table::Table;
use crate::{Result, units};

const ROUNDS: usize = 3;

/// The first build is today's, and the second, if there is one, an earlier one.
pub fn table(builds: &[PathBuf]) -> Result<Table> {
    let mut runs = vec![Vec::new(); builds.len()];
    for round in 0..ROUNDS {
        for turn in 0..builds.len() {
            let build = (turn + round) % builds.len();
            runs[build].push(run(&builds[build])?);
        }
    }
    let headings = ["CPU ns a request on 64 simulated shards", "utsuwa", "earlier", "Ratio"];
    let mut table = Table::new(headings.into_iter().take(2 * builds.len()));
    for (load, _) in &runs[0][0] {
        let time =
            |run: &Vec<(String, f64)>| run.iter().find(|row| row.0 == *load).map(|row| row.1);
        let times: Option<Vec<Vec<f64>>> =
            runs.iter().map(|runs| runs.iter().map(time).collect()).collect();
        // An earlier build may lack a load.
        let Some(times) = times else { continue };
        let medians = times.iter().filter_map(|times| Spread::of(times.iter().copied()));
        let ratios =
            times[1..].iter().flat_map(|earlier| times[0].iter().zip(earlier)).map(|(a, b)| a / b);
        let medians = medians.map(|spread| units::brief(spread.median));
        table.row(
            [load.clone()]
                .into_iter()
                .chain(medians)
                .chain(Spread::of(ratios).map(|it| it.to_string())),
        );
    }
    Ok(table)
}

/// Each load with its time.
fn run(build: &Path) -> Result<Vec<(String, f64)>> {
    let output = Command::new(build).args(["--uniform", "64"]).output();
    let output = output.map_err(|error| format!("cannot run {}: {error}", build.display()))?;
    let row = |line: &str| match line.split('|').map(str::trim).collect::<Vec<_>>()[..] {
        ["", "64", load, "Uniform", nanos, ..] => Some((load.to_owned(), nanos.parse().ok()?)),
        _ => None,
    };
    let rows: Vec<_> = String::from_utf8_lossy(&output.stdout).lines().filter_map(row).collect();
    if output.status.success() && !rows.is_empty() {
        return Ok(rows);
    }
    Err(format!("{} gave no times: {}", build.display(), String::from_utf8_lossy(&output.stderr))
        .into())
}
