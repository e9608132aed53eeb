//! The rows that a user decides by, and their table.

use crate::speed::contestants::EARLIER;
use crate::speed::results::{self, Metric, OPS_PER_SEC, Outcome, P50, P99, PER_CPU_SEC, Spread};
use crate::table::Table;
use crate::units;

#[derive(Clone, Copy)]
struct Figure {
    name: &'static str,
    metric: Metric,
    lower_is_better: bool,
}

const CPU: Figure = Figure { name: "a CPU-second", metric: PER_CPU_SEC, lower_is_better: false };
const RATE: Figure = Figure { name: "a second", metric: OPS_PER_SEC, lower_is_better: false };
const MEDIAN: Figure = Figure { name: "p50 µs", metric: P50, lower_is_better: true };
const TAIL: Figure = Figure { name: "p99 µs", metric: P99, lower_is_better: true };

#[derive(Clone)]
pub struct Row {
    load: String,
    pub scenario: String,
    /// More flags for utsuwa.
    pub variant: &'static str,
    pub is_against_pogocache: bool,
    figure: Figure,
}

pub fn all() -> Vec<Row> {
    let row = |load: &str, scenario: &str, figure| Row {
        load: load.to_owned(),
        scenario: scenario.to_owned(),
        variant: "",
        is_against_pogocache: false,
        figure,
    };
    let shapes = |load: &str, family: &str, plain: &str| {
        [("no pipeline", plain), ("pipeline", "pipeline"), ("multiget", "multiget")].map(
            |(words, shape)| row(&format!("{load}, {words}"), &format!("{family}-{shape}"), CPU),
        )
    };
    let single = |load| shapes(load, "single", "plain");
    let many = |load| shapes(load, "many16-c1", "get");
    let triples = [
        single("1 shard"),
        single("1 shard on epoll").map(|row| Row { variant: "--io epoll", ..row }),
        single("1 shard over Pogocache").map(|row| Row { is_against_pogocache: true, ..row }),
        shapes("2 shards", "lean", "plain"),
        shapes("2 shards under memtier", "memtier", "plain"),
        many("16 shards, 1 client"),
        many("The same with `--lend`").map(|row| Row { variant: "--lend", ..row }),
    ];
    let others = [
        row("Pipelined sets that evict", "evicting-sets", CPU),
        row("Bulk load, 2 shards", "bulk-load", RATE),
        row("Bulk load, 16 shards", "many16-bulk-load", RATE),
        row("Values of 100 kB", "large-100kb", CPU),
        row("Values of 1 MB", "large-1mb", CPU),
        row("Beside six busy programs", "busy-host", RATE),
        row("One request at a time", "ping-pong", MEDIAN),
        row("Beside writers of 5 MB values", "beside-writers", MEDIAN),
        row("The same", "beside-writers", TAIL),
    ];
    triples.into_iter().flatten().chain(others).collect()
}

impl Row {
    /// That of its outcomes.
    pub fn label(&self) -> String {
        format!("{} {}", self.scenario, self.variant).trim_end().to_owned()
    }

    /// Its outcome against the program of this name, unless that is missing or spoiled.
    fn outcome<'a>(&self, outcomes: &'a [Outcome], peer: &str) -> Option<&'a Outcome> {
        outcomes
            .iter()
            .find(|it| it.label == self.label() && it.peer_name == peer && !it.is_spoiled())
    }
}

/// The rows that were measured. `with_earlier` adds the ratios of the earlier utsuwa and over it.
pub fn table(outcomes: &[Outcome], peer: &str, with_earlier: bool) -> Table {
    let headings = ["Load", "Scenario", "Figure", "utsuwa / peer", "Ratio", "utsuwa is"];
    let more = ["Earlier's ratio", "Over the earlier"];
    let mut table =
        Table::new(headings.into_iter().chain(more.into_iter().filter(|_| with_earlier)));
    for row in all() {
        let peer = if row.is_against_pogocache { "pogocache" } else { peer };
        let Some(outcome) = row.outcome(outcomes, peer) else { continue };
        let Figure { name, metric, lower_is_better } = row.figure;
        let ratios = results::ratios(&outcome.subject, &outcome.peer, metric);
        let mut cells = vec![
            row.load.clone(),
            format!("`{}`", row.scenario),
            name.to_owned(),
            outcome.both(metric, units::count),
            outcome.ratio(metric).to_string(),
            verdict(&ratios, lower_is_better).to_owned(),
        ];
        if let Some(earlier) = row.outcome(outcomes, EARLIER).filter(|_| with_earlier) {
            let theirs = Spread::of(results::ratios(&earlier.peer, &outcome.peer, metric));
            cells
                .extend(theirs.into_iter().chain([earlier.ratio(metric)]).map(|it| it.to_string()));
        }
        table.row(cells);
    }
    table
}

/// A difference counts only if five rounds in six agree on its direction.
pub fn verdict(ratios: &[f64], lower_is_better: bool) -> &'static str {
    let wins = ratios.iter().filter(|&&ratio| (ratio < 1.0) == lower_is_better).count();
    match [wins, ratios.len() - wins].map(|rounds| 6 * rounds >= 5 * ratios.len()) {
        [true, _] => "ahead",
        [_, true] => "**behind**",
        _ => "level",
    }
}
