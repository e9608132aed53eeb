//! The rows that a user decides by, and their tables.

use crate::speed::kinds::{self, Kind};
use crate::speed::results::{self, Metric, OPS_PER_SEC, Outcome, P50, P99, PER_CPU_SEC};
use crate::table::Table;
use crate::units;

/// What stands in place of a figure whose run failed or was spoiled.
const MISSING: &str = "not measured";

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

pub struct Row {
    load: String,
    pub scenario: String,
    /// More flags for utsuwa.
    pub variant: &'static str,
    figure: Figure,
}

/// A server under three loads: no pipeline, a pipeline and a multiget.
struct Setting {
    name: &'static str,
    /// Its row in the README, if it has one.
    headline: Option<&'static str>,
    scenarios: [&'static str; 3],
    variant: &'static str,
}

const SINGLE: [&str; 3] = ["single-plain", "single-pipeline", "single-multiget"];
const MANY: [&str; 3] = ["many16-c1-get", "many16-c1-pipeline", "many16-c1-multiget"];

const SETTINGS: [Setting; 5] = [
    Setting {
        name: "1 shard",
        headline: Some("One busy shard, with the clients on another core"),
        scenarios: SINGLE,
        variant: "",
    },
    Setting { name: "1 shard on epoll", headline: None, scenarios: SINGLE, variant: "--io epoll" },
    Setting {
        name: "2 shards under memtier_benchmark",
        headline: Some("Two busy shards that share their cores with memtier_benchmark"),
        scenarios: ["memtier-plain", "memtier-pipeline", "memtier-multiget"],
        variant: "",
    },
    Setting {
        name: "16 idle shards",
        headline: Some("16 shards, one connection"),
        scenarios: MANY,
        variant: "",
    },
    Setting {
        name: "16 idle shards with `--lend`",
        headline: Some("The same with `--lend`"),
        scenarios: MANY,
        variant: "--lend",
    },
];

impl Setting {
    fn rows(&self) -> impl Iterator<Item = Row> {
        let shapes = ["no pipeline", "pipeline", "multiget"].into_iter().zip(self.scenarios);
        shapes.map(|(shape, scenario)| Row {
            variant: self.variant,
            ..Row::new(&format!("{}, {shape}", self.name), scenario, CPU)
        })
    }
}

pub fn all() -> Vec<Row> {
    let lent = |row| Row { variant: "--lend", ..row };
    let others = [
        Row::new("16 idle shards, a run of 16 sets", "many16-c1-sets", CPU),
        lent(Row::new("The same with `--lend`", "many16-c1-sets", CPU)),
        Row::new("Pipelined sets that evict", "evicting-sets", CPU),
        Row::new("Bulk load on one connection", "bulk-load", RATE),
        Row::new("Beside six busy programs", "busy-host", RATE),
        Row::new("One request at a time", "ping-pong", MEDIAN),
        Row::new("Beside writers of 5 MB values", "beside-writers", TAIL),
    ];
    SETTINGS.iter().flat_map(Setting::rows).chain(others).collect()
}

impl Row {
    fn new(load: &str, scenario: &str, figure: Figure) -> Self {
        Self { load: load.to_owned(), scenario: scenario.to_owned(), variant: "", figure }
    }

    fn outcome<'a>(&self, outcomes: &'a [Outcome]) -> Option<&'a Outcome> {
        let label = format!("{} {}", self.scenario, self.variant);
        outcomes.iter().find(|outcome| outcome.label == label.trim_end())
    }
}

pub fn table(outcomes: &[Outcome]) -> Table {
    let mut table = Table::new([
        "Load",
        "Scenario",
        "Figure",
        "utsuwa / peer",
        "Ratio",
        "utsuwa is",
        "Wake-ups a round trip",
    ]);
    for row in all() {
        let Figure { name, metric, lower_is_better } = row.figure;
        let figures = row.outcome(outcomes).map(|outcome| {
            let ratios = results::ratios(&outcome.subject, &outcome.peer, metric);
            [
                outcome.both(metric, units::count),
                outcome.ratio(metric).to_string(),
                verdict(&ratios, lower_is_better).to_owned(),
                outcome.wake_ups_per_trip(),
            ]
        });
        let figures = figures.unwrap_or(["", MISSING, "", ""].map(str::to_owned));
        let labels = [row.load, format!("`{}`", row.scenario), name.to_owned()];
        table.row(labels.into_iter().chain(figures));
    }
    table
}

/// The README's table, which has only medians.
pub fn headline_table(outcomes: &[Outcome]) -> Table {
    let mut table = Table::new(["Load", "No pipeline", "Pipeline 16", "32-key get"]);
    for setting in &SETTINGS {
        let Some(headline) = setting.headline else { continue };
        let ratios = setting.rows().map(|row| match row.outcome(outcomes) {
            Some(outcome) => match outcome.ratio(PER_CPU_SEC).median {
                ratio @ ..1.0 => format!("{ratio:.2}×"),
                ratio => format!("{ratio:.1}×"),
            },
            None => MISSING.to_owned(),
        });
        table.row([headline.to_owned()].into_iter().chain(ratios));
    }
    table
}

/// Each kind's ratio on one shard and on two. The kind whose lower ratio is highest stands first.
pub fn kinds_table(outcomes: [&[Outcome]; 2]) -> Table {
    let with_outcomes = |kind: Kind| {
        (outcomes.map(|outcomes| outcomes.iter().find(|it| it.label == kind.name)), kind)
    };
    let lower_ratio = |outcomes: &[Option<&Outcome>; 2]| {
        outcomes.iter().flatten().map(|it| it.ratio(PER_CPU_SEC).median).fold(f64::MAX, f64::min)
    };
    let mut kinds: Vec<_> = kinds::all().into_iter().flatten().map(with_outcomes).collect();
    kinds.sort_by(|(a, _), (b, _)| lower_ratio(b).total_cmp(&lower_ratio(a)));
    let mut table = Table::new(["A round trip", "Scenario", "1 shard", "2 shards"]);
    for (outcomes, kind) in kinds {
        let ratios = outcomes.map(|outcome| {
            let Some(outcome) = outcome else { return MISSING.to_owned() };
            let ratios = results::ratios(&outcome.subject, &outcome.peer, PER_CPU_SEC);
            let stars = if verdict(&ratios, false) == BEHIND { "**" } else { "" };
            format!("{stars}{}{stars}", outcome.ratio(PER_CPU_SEC))
        });
        table.row([kind.description, format!("`{}`", kind.name)].into_iter().chain(ratios));
    }
    table
}

const BEHIND: &str = "**behind**";

/// A difference counts only if five rounds in six agree on its direction.
pub fn verdict(ratios: &[f64], lower_is_better: bool) -> &'static str {
    let wins = ratios.iter().filter(|&&ratio| (ratio < 1.0) == lower_is_better).count();
    match [wins, ratios.len() - wins].map(|rounds| 6 * rounds >= 5 * ratios.len()) {
        [true, _] => "ahead",
        [_, true] => BEHIND,
        _ => "level",
    }
}
