//! Rounds into figures, and figures into tables. Every ratio is utsuwa's figure over its peer's.

use std::fmt;

use super::steal;
use crate::driver::Sample;
use crate::table::Table;
use crate::units;

pub type Metric = fn(&Sample) -> f64;

pub const PER_CPU_SEC: Metric = |sample| sample.per_cpu_sec;
pub const OPS_PER_SEC: Metric = |sample| sample.report.ops_per_sec;
pub const P50: Metric = |sample| sample.report.p50_us;
pub const P99: Metric = |sample| sample.report.p99_us;
const CPU_MICROS: Metric = |sample| 1e6 / sample.per_cpu_sec;
const WAKE_UPS: Metric = |sample| sample.wake_ups_per_request;
const HIT_RATIO: Metric = |sample| sample.report.hit_ratio();

#[derive(Clone, Copy, PartialEq, Debug)]
pub struct Spread {
    pub min: f64,
    pub median: f64,
    pub max: f64,
}

impl Spread {
    pub fn of(figures: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut sorted: Vec<f64> = figures.into_iter().collect();
        sorted.sort_by(f64::total_cmp);
        let (min, max) = (*sorted.first()?, *sorted.last()?);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self { min, median, max })
    }
}

impl fmt::Display for Spread {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.2} ({:.2}..{:.2})", self.median, self.min, self.max)
    }
}

/// The samples of one pairing in one scenario, a round each. There is at least one round.
#[derive(Default)]
pub struct Outcome {
    pub label: String,
    pub peer_name: &'static str,
    /// Requests in a round trip.
    pub pipeline: u32,
    /// Whether the load ran on any of the servers' CPUs.
    pub shares_cpus: bool,
    pub subject: Vec<Sample>,
    pub peer: Vec<Sample>,
    /// Empty if the floor was not measured.
    pub floor: Vec<Sample>,
    /// The share of the machine's CPU time that a hypervisor took, in the worst round.
    pub steal: f64,
}

impl Outcome {
    pub fn is_spoiled(&self) -> bool {
        self.steal > steal::SPOILING
    }

    pub fn ratio(&self, metric: Metric) -> Spread {
        Spread::of(ratios(&self.subject, &self.peer, metric)).expect("one round")
    }

    pub fn summary(&self) -> String {
        let [cpu, ops, p50, p99] = [PER_CPU_SEC, OPS_PER_SEC, P50, P99].map(|m| self.ratio(m));
        format!(
            "  {:32} / {:9}  per CPU-s {cpu}  ops/s {ops}  p50 {p50}  p99 {p99}  \
             wake-ups a trip {}  steal {}{}",
            self.label,
            self.peer_name,
            self.wake_ups_per_trip(),
            units::percent(self.steal),
            if self.is_spoiled() { " SPOILED" } else { "" },
        )
    }

    pub fn wake_ups_per_trip(&self) -> String {
        self.both(WAKE_UPS, |wake_ups| units::brief(wake_ups * f64::from(self.pipeline)))
    }

    /// The medians of utsuwa, its peer and the floor.
    fn medians(&self, metric: Metric, show: impl Fn(f64) -> String) -> [String; 3] {
        [&self.subject, &self.peer, &self.floor].map(|samples| {
            Spread::of(samples.iter().map(metric)).map_or_else(String::new, |s| show(s.median))
        })
    }

    pub fn both(&self, metric: Metric, show: impl Fn(f64) -> String) -> String {
        let [ours, theirs, _] = self.medians(metric, show);
        if ours.is_empty() { ours } else { format!("{ours} / {theirs}") }
    }
}

/// One for each round.
pub fn ratios(ours: &[Sample], theirs: &[Sample], metric: Metric) -> Vec<f64> {
    ours.iter().zip(theirs).map(|(ours, theirs)| metric(ours) / metric(theirs)).collect()
}

/// Tables for each peer. Spoiled rows are only named, so that nobody can copy their figures.
pub fn report(outcomes: &[Outcome]) -> String {
    let (spoiled, mut sound): (Vec<_>, Vec<_>) = outcomes.iter().partition(|row| row.is_spoiled());
    sound.sort_by_key(|row| row.peer_name);
    let mut report: String =
        sound.chunk_by(|a, b| a.peer_name == b.peer_name).map(tables).collect();
    for Outcome { label, peer_name, steal, .. } in spoiled {
        let steal = units::percent(*steal);
        report += &format!("\nSpoiled by {steal} steal, and left out: {label} / {peer_name}\n");
    }
    report
}

fn tables(outcomes: &[&Outcome]) -> String {
    let mut throughput = Table::new([
        "Scenario",
        "Requests per CPU-second",
        "Ratio",
        "Floor",
        "Requests per second",
        "Ratio",
        "Floor",
        "CPU µs a request",
        "Wake-ups a request",
        "A round trip",
        "Hits",
        "Load's CPUs",
        "Steal",
    ]);
    let mut latency = Table::new(["Scenario", "p50 µs", "Ratio", "p99 µs", "Ratio"]);
    for outcome in outcomes {
        let rates = [PER_CPU_SEC, OPS_PER_SEC].into_iter().flat_map(|metric| {
            let [.., floor] = outcome.medians(metric, units::count);
            [outcome.both(metric, units::count), outcome.ratio(metric).to_string(), floor]
        });
        let rest = [
            outcome.both(CPU_MICROS, units::brief),
            outcome.both(WAKE_UPS, units::brief),
            outcome.wake_ups_per_trip(),
            outcome.both(HIT_RATIO, units::percent),
            if outcome.shares_cpus { "shared" } else { "apart" }.to_owned(),
            units::percent(outcome.steal),
        ];
        throughput.row([outcome.label.clone()].into_iter().chain(rates).chain(rest));
        let quantiles = [P50, P99].into_iter().flat_map(|metric| {
            [outcome.both(metric, units::brief), outcome.ratio(metric).to_string()]
        });
        latency.row([outcome.label.clone()].into_iter().chain(quantiles));
    }
    let peer = outcomes[0].peer_name;
    format!("\nPairs and ratios are the row's utsuwa / {peer}.\n\n{throughput}\n{latency}")
}
